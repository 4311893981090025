"""Which files a project does not ship, by their paths."""

import re

_TEST = re.compile(
    r"(?i)(?:^|/)(?:(?:\w*[_-]tests|(?:unit_?)?tests?)/|testing/|test_|conftest\.py)|[_-]tests?\.\w+$"
)
# A file with "sample" in its name mostly draws random numbers.
_SHOWN = re.compile(
    r"(?i)(?:^|/)(?:samples|examples?)/|(?:^|[/_-])bench(?:es|marks?|marking)?[/_.-]|(?:^|/)tests?[.-]"
)
_BENCHMARK = re.compile(r"(?:^|/)benchmarks?/")


def is_test(path: str) -> bool:
    """A test or a benchmark. Unlike an example, it says little about how users call the code."""
    return bool(_TEST.search(path) or _BENCHMARK.search(path))


def is_trial(path: str) -> bool:
    """A test, a benchmark or an example."""
    return bool(_TEST.search(path) or _SHOWN.search(path))

"""Short ways to write pattern steps and the code that they work on."""

from textwrap import indent

from kernpatch import Pattern, Source, parse
from kernpatch.testing import assert_rewrites, assert_unchanged

_FUNCTIONS = {"cuda": "void run() {\n%s\n}\n", "rust": "fn run() {\n%s\n}\n", "python": "def run():\n%s\n"}


def step(language, rule, **keys):
    """`rule` is `PATTERN ==> TEMPLATE`, or a pattern alone."""
    match, arrow, replace = rule.partition(" ==> ")
    keys = {key.rstrip("_"): value for key, value in keys.items()}
    return {"language": language, "match": match, **({"replace": replace} if arrow else {}), **keys}


def in_function(language, body):
    return _FUNCTIONS[language] % indent(body, "    ")


class Refused(str):
    """In a table, in the place of the result: part of the reason."""


def check(rule, before, after, *, whole_file=False):
    """`after` is the result, None for no change and no refusal, or `Refused`."""
    wrap = (lambda code: code) if whole_file else (lambda code: in_function(rule["language"], code))
    language = rule["language"]
    if isinstance(after, Refused):
        return assert_unchanged(rule, wrap(before), refused=str(after), language=language)
    result = assert_rewrites(rule, wrap(before), wrap(before if after is None else after), language=language)
    assert not result.skipped
    return result


def document(language, code):
    name = {"cuda": "a.cu", "rust": "a.rs", "python": "a.py"}[language]
    return parse(Source(name, code.encode(), language))


def found(language, pattern, code):
    return [match.text for match in Pattern(language, pattern).matches(document(language, code))]

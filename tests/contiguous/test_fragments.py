"""Code that shows little of itself: no imports, no declarations, no shapes."""

from pathlib import Path

import pytest

from support.marked import cases, check

FRAGMENTS = [
    pytest.param(path.stem, *case.values, id=f"{path.stem}: {case.id}")
    for path in sorted((Path(__file__).parent / "fragments").glob("*.txt"))
    for case in cases(path.read_text(encoding="utf-8"))
]


@pytest.mark.parametrize(("language", "code", "finding"), FRAGMENTS)
def test_fragment(language, code, finding):
    check(language, code, finding=finding)

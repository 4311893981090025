"""Test cases for `insert-contiguous` as one text, with what it must add between ⟦ and ⟧."""

import re
from textwrap import dedent

from kernpatch import testing

STEP = "insert-contiguous"
_ADDED = re.compile(r"⟦(.*?)⟧", re.DOTALL)


def check(language, marked, *, finding=None, others=None, **settings):
    """The code gains exactly the marked text, and has one finding that holds `finding`, or none.

    `expect` with the number of changes passes on a second run too.
    """
    path = {"rust": "src/lib.rs", "python": "model.py", "cuda": "ext.cpp"}[language]
    before = {path: _ADDED.sub("", marked), **(others or {})}
    result = testing.assert_rewrites(STEP, before, {path: _ADDED.sub(r"\1", marked)}, **settings)
    messages = [note.message for note in result.findings]
    assert len(messages) == bool(finding) and all(finding in message for message in messages), messages
    if result.changes:
        again = testing.run({"codemod": STEP, "expect": len(result.changes)}, result.files, **settings)
        assert not again.errors
    return result


def cases(text):
    """Splits a text at lines `--- name` or `--- name | part of the finding` into pytest parameters."""
    import pytest

    parts = re.split(r"(?m)^--- (.*)\n", dedent(text))[1:]
    heads = [head.partition(" | ") for head in parts[::2]]
    return [
        pytest.param(code, finding or None, id=name)
        for (name, _, finding), code in zip(heads, parts[1::2], strict=True)
    ]

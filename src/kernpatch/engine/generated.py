"""Which files a program writes. An edit there is lost when it runs again."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from kernpatch.model.snapshot import Snapshot
from kernpatch.model.source import decode
from kernpatch.recipe.load import builtin_recipes
from kernpatch.recipe.model import Step

_HEAD_BYTES = 6000  # a licence may come first
_WORDS = (b"generated", b"not edit", b"not modify")
# The comments and docstring before the first code, among which guards and includes may stand.
_OPENING = re.compile(
    r'(?s)(?:\s++|//[^\n]*+|/\*.*?(?:\*/|\Z)|#[^\n]*+|""".*?(?:"""|\Z))*+',
)
_LINE_START = r"""^[\s/*#!"=<>-]*(?:(?:warning|note|caution|attention|important)\W+)?"""
_MARK = re.compile(
    r"(?im)@generated\b"
    rf"|{_LINE_START}(?:(?:this|the following) (?:\w+ )?(?:file|code|header|source|module) (?:is|was|has been) )"
    r"(?:auto(?:matically)?[- ]?|machine[- ])?generated\b"
    rf"|{_LINE_START}(?:auto(?:matically)?[- ]?|machine[- ])generated\b"
    # In lower case, it may go on with the sentence of the line before.
    rf"|{_LINE_START}(?:(?:code|file) generated|(?-i:Generated|GENERATED)) (?:automatically|by|from|with|file|code)\b"
    r"|\bdo not (?:edit|modify)(?: (?:this file|it))?(?: (?:manually|directly|by hand))?[ \t\r]*(?:[.!;*)=-]|$)"
)
_ATTRIBUTE = re.compile(r"\s([-!]?)linguist-generated(?:=(\S*))?(?!\S)")

_Rule = tuple[Callable[[str], bool], bool | None]  # None takes an earlier rule back


def spares_generated(step: Step) -> bool:
    """The catalogue does, unless the user names a function. A user's own step edits what it is told to."""
    if step.functions:
        return False
    if step.literal:
        return not step.names.isdisjoint(_builtin_names())
    return type(step.codemod).__module__.startswith("kernpatch_codemods.")


@cache
def _builtin_names() -> frozenset[str]:
    return frozenset(builtin_recipes())


class Generated:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._rules: dict[str, list[_Rule]] = {}
        self._known: dict[str, str | None] = {}

    def sign(self, path: str) -> str | None:
        """What shows that the file is generated, if it is."""
        if path not in self._known:
            marked = self._attribute(path)
            stated = "git's attributes mark it `linguist-generated`" if marked else None
            self._known[path] = self._header(path) if marked is None else stated
        return self._known[path]

    def _header(self, path: str) -> str | None:
        head = (self._snapshot.read(path) or b"")[:_HEAD_BYTES]
        hinted = any(map(head.lower().__contains__, _WORDS))
        opening = _OPENING.match(decode(head).lstrip("\ufeff")) if hinted else None
        return "its header says so" if opening and _MARK.search(opening[0]) else None

    def _attribute(self, path: str) -> bool | None:
        """The last line of the nearest `.gitattributes` decides."""
        for end in reversed([0, *(slash.end() for slash in re.finditer("/", path))]):
            if (folder := path[:end]) not in self._rules:
                self._rules[folder] = _rules(self._snapshot.read(f"{folder}.gitattributes") or b"")
            for matches, value in reversed(self._rules[folder]):
                if matches(path[end:]):
                    return value
        return None


def _rules(attributes: bytes) -> list[_Rule]:
    rules: list[_Rule] = []
    for line in decode(attributes).lstrip("\ufeff").splitlines():
        if found := _ATTRIBUTE.search(line):
            from pathspec import GitIgnoreSpec

            value = None if found[1] == "!" else not found[1] and found[2] != "false"
            with suppress(ValueError, re.error):  # to git, a malformed line matches nothing
                rules.append((GitIgnoreSpec.from_lines(line.split()[:1]).match_file, value))
    return rules

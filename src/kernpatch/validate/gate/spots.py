"""The places that a change edits, and what a compiler had to say about them."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from kernpatch.analysis.arms import arms_around
from kernpatch.analysis.host.triton import is_kernel
from kernpatch.engine.changeset import ChangeSet, Line
from kernpatch.engine.splice import FileChange
from kernpatch.syntax.document import Document, Span
from kernpatch.syntax.project import Project

Side = Literal["host", "device"]
BOTH = frozenset[Side](("host", "device"))
_SIDES: dict[str, Side] = {"host": "host", "kernel": "device", "device": "device"}
_INCLUDES = re.compile(rb"\s*(?:#\s*include.*\s*)+")
OUT_OF_TIME = "the time ran out (`--minutes`)"


@dataclass(frozen=True)
class Spot:
    """Lines of a patched file that are compiled together or not at all."""

    path: str
    lines: range
    arm: int = 0  # where the body of the innermost `#if` arm around them starts; 0 for none
    name: str = ""  # of the function or macro that holds them
    sides: frozenset[Side] = BOTH  # for which they are compiled; none if either will do
    edited: bool = True  # False for an arm that only shares a function with an edit


@dataclass(frozen=True)
class Error:
    message: str
    places: tuple[Line, ...] = ()  # where it is, then the code that led there


@dataclass(frozen=True)
class Break:
    """A build that worked before the change."""

    title: str  # such as "a.cu with -DFAST"
    files: Collection[str]  # all that it reads
    errors: Callable[[Project], Sequence[Error]]  # those of that build in some version


@dataclass(frozen=True)
class Attempt:
    """What one build of the patched code showed."""

    compiled: frozenset[Spot] = frozenset()
    broken: Break | None = None
    problem: str | None = None  # why it showed nothing


class Answer(NamedTuple):
    """What Triton's compiler said of a file. It stands here so that reading it does not import Triton."""

    errors: list[Error]  # only those that the earlier version does not have
    compiled: set[int]  # lines of the file
    files: list[str]
    problem: str | None


class Unanswered(Exception):
    """The compiler ended without a word about the code."""


def jit_spots_in(changes: ChangeSet, path: str) -> list[Spot]:
    """In the file's Triton functions."""
    change, document = changes.files[path], changes.after.document(path)
    if document is None or document.language != "python" or b"triton" not in change.after:
        return []
    return [
        Spot(path, _lines(document, *span), name=function.name)
        for span in _spans(change)
        if (function := document.function_at(span[0])) and is_kernel(changes.after, function)
    ]


def _spans(change: FileChange) -> list[Span]:
    return [(it.new_start, max(it.new_end, it.new_start + 1)) for it in change.regions]


def _lines(document: Document, start: int, end: int) -> range:
    return range(document.source.line(start), document.source.line(end - 1) + 1)


def spots_in(changes: ChangeSet, path: str) -> list[Spot]:
    """In the file's C++, also where that stands in strings."""
    spans = _spans(changes.files[path])
    found: dict[Spot, None] = {}
    for document in changes.after.documents_in(path, "cuda"):
        start, end = document.span
        for span in (it for it in spans if start <= it[0] <= end):
            found |= dict.fromkeys(_spots(document, span))
    edited = {it.arm for it in found if it.edited}
    return [it for it in found if it.edited or it.arm not in edited]


def _spots(document: Document, span: Span) -> Iterator[Spot]:
    start, end = span
    function = document.function_at(start)
    holder = document.macro_at(start) or function
    around = max((arm.body[0] for _, arm in arms_around(document, start)), default=0)
    name = holder.name if holder else ""
    sides = frozenset([_SIDES[function.space]]) if function and function.space in _SIDES else BOTH
    if _INCLUDES.fullmatch(document.source.data, start, end):
        sides = frozenset()
    yield Spot(document.path, _lines(document, start, end), around, name, sides)
    # Another arm of the function may use what the edit has changed.
    first, last = (function.node.start, function.node.end) if function else span
    for arm in (arm for conditional in document.conditionals for arm in conditional.arms):
        if min(first, start) < arm.body[0] < max(last, end):
            yield Spot(
                document.path,
                _lines(document, *arm.body),
                arm.body[0],
                name,
                sides,
                start < arm.body[0] < end,
            )

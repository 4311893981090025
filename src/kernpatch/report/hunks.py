"""Line and word differences, worked out from the edits rather than by comparing whole files."""

import io
import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from kernpatch.engine.splice import FileChange
from kernpatch.model.source import Source

_CONTEXT = 3
_MAX_ALIGNED = 300  # lines or words; aligning is quadratic
_WORD = re.compile(r"\d[\w.]*|\w+|\s+|.", re.DOTALL)


class Block(Struct, frozen=True):
    """Lines that were replaced by others. The starts count from 0."""

    old_start: int
    new_start: int
    removed: list[bytes]
    added: list[bytes]

    @property
    def old_end(self) -> int:
        return self.old_start + len(self.removed)


class Stretch(Struct, frozen=True):
    """The old lines that one hunk shows: its blocks, with the context around them."""

    start: int
    end: int
    blocks: list[Block]

    @property
    def new_start(self) -> int:
        return self.start + self.blocks[0].new_start - self.blocks[0].old_start


class Row(Struct, frozen=True):
    mark: str  # " ", "-" or "+"
    old: int | None  # line numbers, from 1
    new: int | None
    text: bytes  # with its line ending
    partner: bytes | None = None  # the line that it replaced, or that replaced it


class Hunk(Struct):
    old_start: int  # from 0
    new_start: int
    rows: list[Row]

    def count(self, mark: str) -> int:
        return len([row for row in self.rows if row.mark in (" ", mark)])


def split_lines(data: bytes) -> list[bytes]:
    """As git does: at LF alone, never at a form feed or a lone CR."""
    return io.BytesIO(data).readlines()


def lines_between(source: Source, start: int, end: int) -> bytes:
    starts = source.line_starts
    return source.data[starts[start] : starts[end] if end < len(starts) else None] if start < end else b""


def stretches(change: FileChange) -> Iterator[Stretch]:
    starts = change.before.line_starts
    count = len(starts) - (starts[-1] == len(change.before.data))
    groups: list[list[Block]] = []
    for block in _blocks(change):
        if not groups or block.old_start - groups[-1][-1].old_end > 2 * _CONTEXT:
            groups.append([])
        groups[-1].append(block)
    for blocks in groups:
        yield Stretch(
            max(0, blocks[0].old_start - _CONTEXT), min(count, blocks[-1].old_end + _CONTEXT), blocks
        )


def hunks(change: FileChange) -> list[Hunk]:
    return [Hunk(it.start, it.new_start, list(_rows(change.before, it))) for it in stretches(change)]


def _rows(source: Source, stretch: Stretch) -> Iterator[Row]:
    old, new = stretch.start, stretch.new_start

    def context(end: int) -> Iterator[Row]:
        lines = split_lines(lines_between(source, old, end))
        return (Row(" ", old + n, new + n, text) for n, text in enumerate(lines, 1))

    for block in stretch.blocks:
        yield from context(block.old_start)
        removed, added = block.removed, block.added
        paired = len(removed) == len(added)
        for n, text in enumerate(removed):
            yield Row("-", block.old_start + n + 1, None, text, added[n] if paired else None)
        for n, text in enumerate(added):
            yield Row("+", None, block.new_start + n + 1, text, removed[n] if paired else None)
        old, new = block.old_end, block.new_start + len(added)
    yield from context(stretch.end)


def _blocks(change: FileChange) -> Iterator[Block]:
    data, regions = change.before.data, change.regions
    index = shift = 0
    while index < len(regions):
        first = last = regions[index]
        start, end = data.rfind(b"\n", 0, first.old_start) + 1, first.old_start
        # Take in every region on these lines and on the line that follows at once.
        while index < len(regions) and (
            regions[index].old_start <= end or data.find(b"\n", end, regions[index].old_start) < 0
        ):
            last = regions[index]
            if last.old_end >= end:
                end = data.find(b"\n", last.old_end) + 1 or len(data)
            index += 1
        removed = split_lines(data[start:end])
        added = split_lines(
            change.after[start + first.new_start - first.old_start : end + last.new_end - last.old_end]
        )
        line = change.before.line(start) - 1
        for a, b, c, d in _differing(removed, added):
            yield Block(line + a, line + shift + c, removed[a:b], added[c:d])
        shift += len(added) - len(removed)


def _differing(
    old: Sequence[object], new: Sequence[object], limit: int = _MAX_ALIGNED
) -> list[tuple[int, int, int, int]]:
    if old == new:
        return []
    if max(len(old), len(new)) > limit or (len(old) == len(new) and set(old).isdisjoint(new)):
        return [(0, len(old), 0, len(new))]
    from difflib import SequenceMatcher

    return [
        (a, b, c, d)
        for tag, a, b, c, d in SequenceMatcher(None, old, new, False).get_opcodes()
        if tag != "equal"
    ]


def displayed(line: bytes) -> str:
    """A line for people: without its ending, and without bytes that would steer a terminal."""
    text = line.decode(errors="replace").rstrip("\r\n").removeprefix("\ufeff")
    return re.sub(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]", "\ufffd", text)


def words(row: Row) -> list[tuple[str, bool]]:
    """The row's text in pieces, each with whether it differs from the row's partner."""
    text = displayed(row.text)
    if row.partner is None:
        return [(text, False)]
    mine, other = _WORD.findall(text), _WORD.findall(displayed(row.partner))
    if row.mark == "-":
        spans = [(a, b) for a, b, _, _ in _differing(mine, other)]
    else:
        spans = [(c, d) for _, _, c, d in _differing(other, mine)]
    pieces, position = [], 0
    for start, end in spans:
        pieces += [("".join(mine[position:start]), False), ("".join(mine[start:end]), True)]
        position = end
    return [piece for piece in (*pieces, ("".join(mine[position:]), False)) if piece[0]]

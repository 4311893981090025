"""Byte splices, and the record of which bytes of the original they replaced."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from msgspec import Struct

from kernpatch.model.outcome import Edit
from kernpatch.model.source import Source


class Conflict(Exception):
    """Two edits want the same bytes."""

    def __init__(self, first: Edit, second: Edit) -> None:
        super().__init__(first, second)
        self.first = first
        self.second = second


class Region(NamedTuple):
    """Bytes of the original, and where their replacement stands."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def ordered(edits: Iterable[Edit]) -> list[Edit]:
    """Sorted and checked for overlap. Insertions at one place keep the order they came in."""
    result = sorted(edits, key=lambda edit: (edit.start, edit.end))
    for index in range(1, len(result)):
        if result[index].start < result[index - 1].end:
            raise Conflict(result[index - 1], result[index])
    return result


def splice(data: bytes, edits: Sequence[Edit]) -> bytes:
    """`data` with `ordered` edits applied."""
    parts: list[bytes] = []
    position = 0
    for edit in edits:
        parts += (data[position : edit.start], edit.text)
        position = edit.end
    parts.append(data[position:])
    return b"".join(parts)


class FileChange(Struct, frozen=True):
    """A file before the run and now. Outside `regions`, the two are the same."""

    before: Source
    after: bytes
    regions: Sequence[Region] = ()

    @classmethod
    def between(cls, before: Source, after: bytes) -> "FileChange":
        """A change that somebody else made, found by comparing lines."""
        from difflib import SequenceMatcher
        from io import BytesIO

        old, new = BytesIO(before.data).readlines(), BytesIO(after).readlines()
        at, to = ([0, *accumulate(map(len, lines))] for lines in (old, new))
        steps = SequenceMatcher(None, old, new).get_opcodes()
        return cls(
            before, after, [Region(at[a], at[b], to[c], to[d]) for tag, a, b, c, d in steps if tag != "equal"]
        )

    def edited(self, edits: Sequence[Edit]) -> "FileChange":
        """The change after further `ordered` edits to `after`."""
        # Each span in today's offsets, with the growth it has had (a region) or will have (an edit).
        spans = [
            (r.new_start, r.new_end, r.new_end - r.new_start - r.old_end + r.old_start, 0)
            for r in self.regions
        ]
        spans += [(e.start, e.end, 0, len(e.text) - e.end + e.start) for e in edits]
        spans.sort()
        regions, grown, growing, index = [], 0, 0, 0
        while index < len(spans):
            start = end = spans[index][0]
            old_start, new_start = start - grown, start + growing
            while index < len(spans) and spans[index][0] <= end:
                end = max(end, spans[index][1])
                grown += spans[index][2]
                growing += spans[index][3]
                index += 1
            regions.append(Region(old_start, end - grown, new_start, end + growing))
        return FileChange(self.before, splice(self.after, edits), regions)

    def original_offset(self, offset: int) -> int:
        """Where today's `offset` was before the run. New text counts as the text it replaced."""
        index = bisect_right(self.regions, offset, key=lambda region: region.new_start)
        if not index:
            return offset
        region = self.regions[index - 1]
        if offset >= region.new_end:
            return offset - region.new_end + region.old_end
        return min(region.old_start + offset - region.new_start, max(region.old_start, region.old_end - 1))

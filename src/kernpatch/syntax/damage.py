"""Whether edits broke the syntax of a file, which may have had parse errors before."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

from kernpatch.model.outcome import Edit
from kernpatch.syntax.document import Document, merged, overlapping
from kernpatch.syntax.node import Span


def new_damage(before: Document, after: Document, edits: Iterable[Edit]) -> int | None:
    """The offset in `after` of parse damage that `before` did not have, in embedded code too.

    Only the declarations that the edits touch are parsed.
    """
    ordered = sorted(edits, key=lambda edit: (edit.start, edit.end))
    shifts = [0, *accumulate(len(edit.text) - (edit.end - edit.start) for edit in ordered)]
    written = [
        (e.start + shift, e.start + shift + len(e.text)) for e, shift in zip(ordered, shifts, strict=False)
    ]

    def old(offset: int, side: int) -> int:
        index = bisect_right(written, offset, key=lambda span: span[0]) - 1
        if index >= 0 and offset < written[index][1]:
            return ordered[index].end if side else ordered[index].start
        return offset - shifts[index + 1]

    broken = _damage(after, written)
    if not broken:
        return None
    was = [(old(start, 0), old(end, 1)) for start, end in broken]
    known = _damage(before, [*was, *((edit.start, edit.end) for edit in ordered)])
    for (start, end), (low, high) in zip(broken, was, strict=True):
        earlier = overlapping(known, low - 1, high + 1)
        if not earlier:
            return start
        # An old error must not cover for one that has spread over an edit.
        for low, high in overlapping(written, start, end):
            if not overlapping(earlier, old(low, 0) - 1, old(high, 1) + 1):
                return low
    return None


def _damage(document: Document, places: Sequence[Span]) -> list[Span]:
    places = merged(places)
    spans: set[Span] = set()
    for part in (document, *document.embedded):
        near = places if part is document else overlapping(places, part.span[0] - 1, part.span[1] + 1)
        if near:
            found = {span for start, end in near for span in part.damage_near(start - 1, end + 1)}
            spans |= found.union(part.strays) - part.opaque
    return merged(spans)

"""Whether edits broke the syntax of a file, which may have had parse errors before."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

from kernpatch.model.outcome import Edit
from kernpatch.syntax.document import Document, Span


def new_damage(before: Document, after: Document, edits: Iterable[Edit]) -> int | None:
    """The offset in `after` of parse damage that `before` did not have, in embedded code too."""
    ordered = sorted(edits, key=lambda edit: (edit.start, edit.end))
    shifts = [0, *accumulate(len(edit.text) - (edit.end - edit.start) for edit in ordered)]
    starts = [edit.start + shift for edit, shift in zip(ordered, shifts, strict=False)]

    def old(offset: int) -> int:
        index = bisect_right(starts, offset) - 1
        if index >= 0 and offset < starts[index] + len(ordered[index].text):
            return ordered[index].start
        return offset - shifts[index + 1]

    for start, end in _damage(after, 0, len(after.source.data)):
        if not _damage(before, old(start), old(end)):
            return start
    return None


def _damage(document: Document, start: int, end: int) -> Sequence[Span]:
    return [span for part in (document, *document.embedded) for span in part.unparsed_in(start, end)]

"""Whether edits broke the syntax of a file, which may have had parse errors before."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

from kernpatch.model.outcome import Edit
from kernpatch.syntax.document import Document, merged, overlapping
from kernpatch.syntax.node import Span

# What bears on more than the grammar: on comments, strings, directives and macros, or on where a file is cut.
_STRUCTURAL = re.compile(rb"""[^ -~]|[{};"'#\\$]|!(?!=)|=>|\b(?:else|while|catch)\b""")
_LEXICAL = re.compile(rb"""//|/\*|\*/|["'#\\]""")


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

    harmless = _harmless(before, ordered)
    broken = _damage(
        after, [span for span, edit in zip(written, ordered, strict=True) if edit not in harmless]
    )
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


def _harmless(document: Document, edits: Sequence[Edit]) -> set[Edit]:
    """Edits that stay inside a statement, in a piece that parses with them. These need no new document."""
    if document.language == "python":
        return set()
    from kernpatch.syntax.treesitter import SitterNode, Tree

    data = document.source.data
    pieces: dict[Tree, list[Edit]] = {}
    for edit in edits:
        start, end = edit.start, edit.end
        old = data[start:end]
        if not start or _STRUCTURAL.search(old) or _STRUCTURAL.search(edit.text):
            return set()
        if _LEXICAL.search(data[start - 1 : start] + edit.text + data[end : end + 1]):
            return set()
        if start == end:  # an insertion goes with the token beside it
            start, end = (start, end + 1) if data[start - 1 : start].isspace() else (start - 1, end)
        node = document.node_at(start, end)
        if not isinstance(node, SitterNode) or node.tree.masked.at(start, end) != data[start:end]:
            return set()
        pieces.setdefault(node.tree, []).append(edit)
    return {
        edit for tree, own in pieces.items() if _balanced(data, own) and tree.parses_with(own) for edit in own
    }


def _balanced(data: bytes, edits: Sequence[Edit]) -> bool:
    """Whether the edits leave as many brackets open as before, or they could close the piece's context."""
    old, new = b"".join(data[e.start : e.end] for e in edits), b"".join(e.text for e in edits)
    return all(old.count(a) - old.count(b) == new.count(a) - new.count(b) for a, b in (b"()", b"[]"))


def _damage(document: Document, places: Sequence[Span]) -> list[Span]:
    if not places:
        return []
    places = merged(places)
    spans: set[Span] = set()
    for part in (document, *document.embedded):
        near = places if part is document else overlapping(places, part.span[0] - 1, part.span[1] + 1)
        if near:
            found = {span for start, end in near for span in part.damage_near(start - 1, end + 1)}
            spans |= found.union(part.strays) - part.opaque
    return merged(spans)

"""Nodes over tree-sitter, built only as far as they are visited.

The parser reads a masked copy of the code with patches of any length applied. Offsets are mapped back, and
what a patch only inserted has no width there and is left out of the tree.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

import tree_sitter

from kernpatch.syntax.node import Node, Span, holder

if TYPE_CHECKING:
    from kernpatch.syntax.document import Document

_SMALL = 160  # bytes: a node this short is damaged as a whole when a token is missing from it


@cache
def grammar(language: str) -> tree_sitter.Language:
    return tree_sitter.Language(import_module(f"tree_sitter_{language}").language())


@dataclass(frozen=True)
class Masked:
    """A document's code without comments, directives and the contents of strings, byte for byte."""

    document: "Document"
    flat: bytes
    origin: int = 0  # where `flat` starts in the file
    escapes: Mapping[int, int] = field(
        default_factory=dict
    )  # in the file: a character, where its escape starts

    def place(self, start: int, end: int) -> Span:
        start, end = start + self.origin, end + self.origin
        return self.escapes.get(start, start), self.escapes.get(end, end)


class Patch(NamedTuple):
    """Show the parser `text` in place of `start:end` of the masked copy."""

    start: int
    end: int
    text: bytes
    kind: str | None = None  # what the node in that place really is


class Tree:
    """The parse of `start:end` of a masked copy, between `before` and `after`.

    Of patches that overlap, the first counts.
    """

    __slots__ = ("_raw_ends", "_raw_starts", "_spans", "_start", "inner", "masked", "patches", "raw")

    def __init__(
        self,
        masked: Masked,
        start: int,
        end: int,
        patches: Iterable[Patch] = (),
        before: bytes = b"",
        after: bytes = b"",
    ) -> None:
        self.masked = masked
        self.inner: Node | None = None  # a body that is parsed apart
        self.patches: list[Patch] = []
        self._start = start
        self._spans: list[Span] = []  # of the patches that move what follows them
        self._raw_starts: list[int] = []
        self._raw_ends: list[int] = []
        ordered = sorted(patches, key=lambda patch: (patch.start, patch.end > patch.start, -patch.end))
        chunks, at, size = [], start, 0
        for patch in (Patch(start, start, before), *ordered, Patch(end, end, after)):
            if at <= patch.start and patch.end <= end and patch.text:
                chunks += [masked.flat[at : patch.start], patch.text]
                size += patch.start - at
                if len(patch.text) != patch.end - patch.start:
                    self._spans.append((patch.start, patch.end))
                    self._raw_starts.append(size)
                    self._raw_ends.append(size + len(patch.text))
                size += len(patch.text)
                at = patch.end
                self.patches.append(patch)
        chunks.append(masked.flat[at:end])
        parser = tree_sitter.Parser(grammar(masked.document.language))
        self.raw = parser.parse(b"".join(chunks)).root_node

    def local(self, raw: tree_sitter.Node) -> Span:
        """The place of `raw` in the masked copy."""
        start, end = raw.byte_range
        if not self._spans:
            return start + self._start, end + self._start
        return (
            self._back(start, bisect_right(self._raw_starts, start) - 1, 0),
            self._back(end, bisect_left(self._raw_starts, end) - 1, 1),
        )

    def _back(self, offset: int, index: int, side: int) -> int:
        if index < 0:
            return offset + self._start
        beyond = offset - self._raw_ends[index]
        return self._spans[index][1] + beyond if beyond >= 0 else self._spans[index][side]

    def raw_at(self, offset: int) -> tree_sitter.Node:
        """The token that the parser saw at `offset` of the masked copy."""
        index = bisect_right(self._spans, offset, key=lambda span: span[1]) - 1
        at = offset - self._start if index < 0 else self._raw_ends[index] + offset - self._spans[index][1]
        return self.raw.descendant_for_byte_range(at, at + 1) or self.raw

    def errors(self) -> list[Span]:
        """What could not be parsed, as places in the masked copy."""
        spans = []
        stack = [self.raw] if self.raw.has_error else []
        while stack:
            raw = stack.pop()
            start, end = self.local(raw)
            inner = [] if raw.is_error else [child for child in raw.children if child.has_error]
            if not inner or (end - start <= _SMALL and any(child.is_missing for child in inner)):
                start = max(min(start, end - 1), self._start)
                spans.append((start, max(end, start + 1)))
            else:
                stack += inner
        return spans

    def unparsed(self) -> list[Span]:
        placed = (self.masked.place(*span) for span in self.errors())
        return [(start, max(end, start + 1)) for start, end in placed]  # padding of an escape has no width

    def nodes(self, parent: Node, raw: tree_sitter.Node | None = None) -> list[Node]:
        """What stands directly below `raw`, or at the top."""
        if raw is None and self.raw.is_error:  # the parser gave up on the whole
            return [SitterNode(self, self.raw, *self.masked.place(*self.local(self.raw)), parent, None)]
        nodes: list[Node] = []
        raw = raw or self.raw
        shift = self._shift(raw)
        cursor = raw.walk()
        more = cursor.goto_first_child()
        while more and (child := cursor.node):
            if shift is None:
                start, end = self.masked.place(*self.local(child))
                start = max(start, nodes[-1].end) if nodes else start  # several can come of one patch
            else:
                start, end = child.start_byte + shift, child.end_byte + shift
            if start < end:
                nodes.append(SitterNode(self, child, start, end, parent, cursor.field_name))
            more = cursor.goto_next_sibling()
        return nodes

    def _shift(self, raw: tree_sitter.Node) -> int | None:
        """What to add to every offset in `raw`, unless a patch or an escape lies inside it."""
        start, end = raw.byte_range
        index = bisect_left(self._raw_starts, end) - 1
        if self.masked.escapes or (index >= 0 and start < self._raw_ends[index]):
            return None
        return self.masked.origin + (
            self._start if index < 0 else self._spans[index][1] - self._raw_ends[index]
        )


class SitterNode(Node):
    __slots__ = ("_parts", "named", "raw", "role", "tree")

    named: bool
    role: str | None

    def __init__(
        self, tree: Tree, raw: tree_sitter.Node, start: int, end: int, parent: Node, role: str | None
    ) -> None:
        self.document = tree.masked.document
        self.kind = raw.type
        self.start = start
        self.end = end
        self.parent = parent
        self.named = raw.is_named
        self.role = role
        self.tree = tree
        self.raw = raw
        self._parts: list[Node] | None = None

    @property
    def parts(self) -> list[Node]:
        if self._parts is None:
            self._parts = self.tree.nodes(self, self.raw) if self.raw.child_count else []
        return self._parts

    @property
    def damaged(self) -> bool:
        inner = self.tree.inner
        return self.raw.has_error or (inner is not None and self.contains(inner) and inner.damaged)


def smallest(nodes: Sequence[Node], start: int, end: int) -> Node | None:
    """The smallest node or token under `nodes` that holds `start:end`."""
    found, node = None, holder(nodes, start)
    while node is not None and end <= node.end:
        found, node = node, node.part_at(start)
    return found

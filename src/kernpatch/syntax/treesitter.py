"""Nodes over tree-sitter, built only as far as they are visited.

The parser reads a masked copy of the code with patches of any length applied. Offsets are mapped back, and
what a patch only inserted has no width there and is left out of the tree.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import import_module
from operator import attrgetter, itemgetter
from sys import intern
from threading import get_ident
from typing import TYPE_CHECKING, NamedTuple

import tree_sitter
from msgspec import Struct

from kernpatch.model.outcome import Edit
from kernpatch.syntax.node import Node, Span, holder, touching

if TYPE_CHECKING:
    from kernpatch.syntax.document import Document

_START, _END = attrgetter("start"), itemgetter(1)
_ERROR = 65535
_FEW_EDITS = 32  # with more, parsing afresh is faster than updating a tree
_FEW_PARTS = 12  # so many are looked through faster than bisected
_SMALL = 160  # bytes: a node this short is damaged as a whole when a token is missing from it


@cache
def grammar(language: str) -> tree_sitter.Language:
    return tree_sitter.Language(import_module(f"tree_sitter_{language}").language())


@cache
def _names(language: str) -> tuple[dict[int, tuple[str, bool]], list[str | None]]:
    """Kinds, with whether they are named, and roles, by tree-sitter's numbers. Interned, they compare at once."""
    own = grammar(language)
    kinds = {
        number: (intern(own.node_kind_for_id(number) or ""), own.node_kind_is_named(number))
        for number in (*range(own.node_kind_count), _ERROR)
    }
    return kinds, [None, *(intern(own.field_name_for_id(n + 1) or "") for n in range(own.field_count))]


@cache
def _parser(language: str, thread: int) -> tree_sitter.Parser:
    return tree_sitter.Parser(grammar(language))


class Masked(Struct, frozen=True):
    """A document's code without comments, directives and the contents of strings, byte for byte."""

    document: "Document"
    flat: bytes
    origin: int = 0  # where `flat` starts in the file
    escapes: Mapping[int, int] = {}  # in the file: a character, where its escape starts
    open_tokens: "Callable[[SitterNode], None] | None" = None  # gives a Rust `token_tree` its true parts

    def at(self, start: int, end: int) -> bytes:
        """What the parser sees of the file's `start:end`."""
        return self.flat[start - self.origin : end - self.origin]

    def place(self, start: int, end: int) -> Span:
        start, end = start + self.origin, end + self.origin
        return self.escapes.get(start, start), self.escapes.get(end, end)


class Patch(NamedTuple):
    """Show the parser `text` in place of `start:end` of the masked copy."""

    start: int
    end: int
    text: bytes
    kind: str | None = None  # what the node in that place really is


def _first_to_last(patch: Patch) -> tuple[int, bool, int]:
    return patch.start, patch.end > patch.start, -patch.end


class Tree:
    """The parse of `start:end` of a masked copy, between `before` and `after`.

    Of patches that overlap, the first counts.
    """

    __slots__ = (
        "_end",
        "_inside",
        "_kinds",
        "_raw_ends",
        "_raw_starts",
        "_roles",
        "_spans",
        "_start",
        "_text",
        "_tree",
        "broken",
        "inner",
        "masked",
        "patches",
        "raw",
    )

    def __init__(
        self,
        masked: Masked,
        start: int,
        end: int,
        patches: Sequence[Patch] = (),
        before: bytes = b"",
        after: bytes = b"",
    ) -> None:
        self.masked = masked
        self.inner: Node | None = None  # a body that is parsed apart
        self.patches: list[Patch] = []
        self._start, self._end = start, end
        self._spans: list[Span] = []  # of the patches that move what follows them
        self._raw_starts: list[int] = []
        self._raw_ends: list[int] = []
        ordered = sorted(patches, key=_first_to_last) if patches else ()
        chunks: list[bytes] = []
        at, size = start, 0
        for patch in ((start, start, before, None), *ordered, (end, end, after, None)):
            low, high, text, _ = patch
            if text and at <= low and high <= end:
                chunks += (masked.flat[at:low], text)
                size += low - at
                if len(text) != high - low:
                    self._spans.append((low, high))
                    self._raw_starts.append(size)
                    self._raw_ends.append(size + len(text))
                size += len(text)
                at = high
                if isinstance(patch, Patch):
                    self.patches.append(patch)
        chunks.append(masked.flat[at:end])
        self._text = b"".join(chunks)
        self._inside = len(before), len(self._text) - len(after)
        self._tree = _parser(masked.document.language, get_ident()).parse(self._text)
        self.raw = self._tree.root_node
        self.broken = self.raw.has_error
        self._kinds, self._roles = _names(masked.document.language)

    def parses_with(self, edits: Sequence[Edit]) -> bool:
        """Whether it is free of errors after `edits`, which are in order. False if that is not simple to tell."""
        masked, text = self.masked, self._text
        inner = (patch for patch in self.patches if self._start < patch.end and patch.start < self._end)
        if masked.escapes or self.raw.has_error or any(patch.kind or b";" in patch.text for patch in inner):
            return False  # a mask may not fit the new code
        chunks: list[bytes] = []
        tree, done = self._tree.copy(), len(text)
        for edit in reversed(edits):
            start, end = edit.start - masked.origin, edit.end - masked.origin
            low = self._forth(start)
            high, new = low + end - start, low + len(edit.text)
            left, right = start > self._start, end < self._end
            if text[low - left : high + right] != masked.flat[start - left : end + right]:
                return False
            chunks += (text[high:done], edit.text)
            done = low
            if len(edits) <= _FEW_EDITS:
                tree.edit(low, high, new, (0, low), (0, high), (0, new))  # neither grammar looks at columns
        text = b"".join([text[:done], *reversed(chunks)])
        parser = _parser(masked.document.language, get_ident())
        return not (
            parser.parse(text, tree) if len(edits) <= _FEW_EDITS else parser.parse(text)
        ).root_node.has_error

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
        at = self._forth(offset)
        return self.raw.descendant_for_byte_range(at, at + 1) or self.raw

    def _forth(self, offset: int) -> int:
        index = bisect_right(self._spans, offset, key=_END) - 1
        return offset - self._start if index < 0 else self._raw_ends[index] + offset - self._spans[index][1]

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
        if not self.broken:
            return []
        placed = (self.masked.place(*span) for span in self.errors())
        return [(start, max(end, start + 1)) for start, end in placed]  # padding of an escape has no width

    def content(self, parent: Node, opening: int | None) -> list[Node]:
        """What stands in the bracket that opens at this offset of `before`, or at the top."""
        bracket = None if opening is None else self.raw.descendant_for_byte_range(opening, opening + 1)
        raw = bracket and bracket.parent
        early = raw and raw.end_byte < self.raw.end_byte and self.local(raw)[1] < self.local(self.raw)[1]
        if raw and (raw.is_error or early):
            raw = None  # a stray bracket closed the context early
        return self.nodes(parent, raw)

    def nodes(self, parent: Node, raw: tree_sitter.Node | None = None) -> list[Node]:
        """What stands directly below `raw`, or at the top."""
        if raw is None and self.raw.is_error:  # the parser gave up on the whole
            span, below = self.masked.place(*self.local(self.raw)), self.raw if self.raw.child_count else None
            return [SitterNode(parent.document, "ERROR", True, *span, parent, None, self, True, below, None)]
        document, kinds, roles, broken = parent.document, self._kinds, self._roles, self.broken
        nodes: list[Node] = []
        cursor = (raw or self.raw).walk()  # `raw.children` would stay in memory for as long as the tree does
        more = cursor.goto_first_child()
        while more and (child := cursor.node):
            start, end = child.byte_range
            if (shift := self._shift(start, end)) is not None:
                start, end = start + shift, end + shift
            elif end <= self._inside[0] or start >= self._inside[1]:
                start = end  # it belongs to the context
            else:
                start, end = self.masked.place(*self.local(child))
                start = max(start, nodes[-1].end) if nodes else start  # several can come of one patch
            if start < end:
                (kind, named), role = kinds[child.kind_id], roles[cursor.field_id or 0]
                below, bad = child if child.child_count else None, broken and child.has_error
                nodes.append(
                    SitterNode(document, kind, named, start, end, parent, role, self, bad, below, shift)
                )
            more = cursor.goto_next_sibling()
        return nodes

    def shifted(
        self, parent: Node, raw: tree_sitter.Node, shift: int, *, members: bool, rest: bool
    ) -> list[Node]:
        """`nodes` where no patch lies: the `members` among them, the rest, or both. Most nodes are made here."""
        document, kinds, roles, broken = parent.document, self._kinds, self._roles, self.broken
        nodes: list[Node] = []
        cursor = raw.walk()
        more = cursor.goto_first_child()
        while more and (child := cursor.node):
            (kind, named), role = kinds[child.kind_id], roles[cursor.field_id or 0]
            if members if named or role else rest:
                start, end = child.byte_range
                if start < end:
                    start, end = start + shift, end + shift
                    below, bad = child if child.child_count else None, broken and child.has_error
                    nodes.append(
                        SitterNode(document, kind, named, start, end, parent, role, self, bad, below, shift)
                    )
            more = cursor.goto_next_sibling()
        return nodes

    def _shift(self, start: int, end: int) -> int | None:
        """What turns these offsets of the parsed text into the file's. None if a patch lies between them."""
        index = bisect_right(self._raw_ends, start)
        if self.masked.escapes or (index < len(self._spans) and self._raw_starts[index] < end):
            return None
        return self.masked.origin + (
            self._spans[index - 1][1] - self._raw_ends[index - 1] if index else self._start
        )


class SitterNode(Node, Struct, eq=False):
    """A `Struct`, which is made in half the time of a plain object. Punctuation waits for `parts`."""

    document: "Document"
    kind: str
    named: bool
    start: int
    end: int
    parent: Node | None
    role: str | None
    tree: Tree
    _broken: bool
    _raw: tree_sitter.Node | None  # None once `_below` holds all parts
    _shift: int | None  # from the parser's offsets to the file's, unless a patch lies inside
    _below: Sequence[Node] = ()

    @property
    def members(self) -> Sequence[Node]:
        if self._below or self._raw is None:
            return self._below
        if self._shift is not None and self.kind != "token_tree":
            self._below = self.tree.shifted(self, self._raw, self._shift, members=True, rest=False)
        return self._below or self.parts

    @property
    def parts(self) -> Sequence[Node]:
        if (raw := self._raw) is not None:
            if self._shift is None:
                self.parts = self.tree.nodes(self, raw)
            else:
                new = self.tree.shifted(self, raw, self._shift, members=not self._below, rest=True)
                self.parts = sorted([*self._below, *new], key=_START) if self._below else new
            if self.kind == "token_tree" and (open_tokens := self.tree.masked.open_tokens):
                open_tokens(self)
        return self._below

    @parts.setter
    def parts(self, parts: Sequence[Node]) -> None:
        self._below, self._raw = parts, None

    def swap(self, old: Node, new: Node) -> None:
        """Put `new` in the place of one of its `members`."""
        self._below = [new if part is old else part for part in self._below]

    def part_at(self, offset: int) -> Node | None:
        parts = self.members
        if len(parts) > _FEW_PARTS:
            parts = touching(parts, offset, offset)
        for part in parts:
            if part.start <= offset < part.end:
                return part
        return holder(self.parts, offset)

    @property
    def damaged(self) -> bool:
        inner = self.tree.inner
        return self._broken or (inner is not None and self.contains(inner) and inner.damaged)


def smallest(nodes: Sequence[Node], start: int, end: int) -> Node | None:
    """The smallest node or token under `nodes` that holds `start:end`."""
    found, node = None, holder(nodes, start)
    while node is not None and end <= node.end:
        found, node = node, node.part_at(start)
    return found

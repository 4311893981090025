"""Parsing on demand: a file is cut into declarations, and each is parsed when it is first visited.

This is the only way in which a file is parsed, so lazy and full results cannot differ. It also keeps a
syntax error inside its declaration.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING

from msgspec import Struct

from kernpatch.syntax.node import Built, Node, Span, holder

if TYPE_CHECKING:
    from kernpatch.syntax.document import Document

BLOCK = "compound_statement"
BLOCKS = (BLOCK, "block")  # in C++ and in Rust
_START, _END = attrgetter("start"), attrgetter("end")

Opaque = Callable[[int, int], Sequence[Span]]


class Parsed(Struct, frozen=True):
    nodes: Sequence[Node]
    unparsed: Sequence[Span] = ()
    inner: "Container | None" = None  # the body of a namespace, class or function, somewhere under `nodes`
    opaque: Opaque | None = None  # opens the macros between two offsets, and tells what stays unparsed


Parser = Callable[[int, int, "Container"], Parsed]


class Piece(Struct, eq=False):
    start: int
    end: int
    _owner: "Container"
    _parsed: Parsed | None = None

    @property
    def parsed(self) -> Parsed:
        if self._parsed is None:
            self._parsed = self._owner.parser(self.start, self.end, self._owner)
        return self._parsed


class Container(Node):
    """A file or a body of declarations or statements."""

    __slots__ = ("_parts", "braces", "document", "end", "kind", "parent", "parser", "pieces", "role", "start")

    role: str | None

    def __init__(
        self, document: "Document", kind: str, span: Span, pieces: Iterable[Span], parser: Parser
    ) -> None:
        self.document = document
        self.kind = kind
        self.start, self.end = span
        self.parent = None
        self.role = None
        self.parser = parser
        self.pieces = [Piece(start, end, self) for start, end in pieces]
        self.braces: list[Node] = []
        self._parts: list[Node] | None = None

    def add_braces(self, opening: Span, closing: Span) -> None:
        pairs = (("{", opening), ("}", closing))
        self.braces = [Built(self.document, kind, *span, self, named=False) for kind, span in pairs]

    @property
    def parts(self) -> list[Node]:
        if self._parts is None:
            nodes = [node for piece in self.pieces for node in piece.parsed.nodes]
            self._parts = [*self.braces[:1], *nodes, *self.braces[1:]]
        return self._parts

    @property
    def named(self) -> bool:
        return True

    @property
    def damaged(self) -> bool:
        return bool(self.damage_near(self.start, self.end))

    def part_at(self, offset: int) -> Node | None:
        piece = holder(self.pieces, offset)
        return holder(piece.parsed.nodes if piece else self.braces, offset)

    def top_at(self, offset: int) -> Node | None:
        """The declaration that holds `offset`, below namespaces and the like."""
        piece = holder(self.pieces, offset)
        if piece is None:
            return None
        nodes, inner = piece.parsed.nodes, piece.parsed.inner
        if (
            inner
            and inner.kind not in (*BLOCKS, "field_declaration_list")
            and inner.start < offset < inner.end - 1
        ):
            return inner.top_at(offset)
        return holder(nodes, offset)

    def damage_near(self, start: int, end: int) -> list[Span]:
        """Also in the pieces beside a gap that `start` or `end` lies in: a deletion there can break them."""
        spans: list[Span] = []
        first = max(bisect_right(self.pieces, start, key=_START) - 1, 0)
        last = bisect_left(self.pieces, end, first, key=_END)
        for piece in self.pieces[first : last + 1]:
            parsed = piece.parsed
            spans += parsed.unparsed
            if parsed.opaque:
                spans += parsed.opaque(start, end)
            if parsed.inner and end > parsed.inner.start:
                spans += parsed.inner.damage_near(start, end)
        return spans

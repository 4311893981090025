"""One node type for every language. Text always comes from the file, never from the parser's masked copy."""

from abc import abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Protocol, TypeVar

if TYPE_CHECKING:
    from kernpatch.syntax.document import Document

Span = tuple[int, int]


class _Placed(Protocol):
    @property
    def start(self) -> int: ...

    @property
    def end(self) -> int: ...


_P = TypeVar("_P", bound=_Placed)
_START, _END = attrgetter("start"), attrgetter("end")


def holder(items: Sequence[_P], offset: int) -> _P | None:
    """The one of the sorted, disjoint `items` that holds `offset`."""
    index = bisect_right(items, offset, key=_START) - 1
    return items[index] if index >= 0 and offset < items[index].end else None


def touching(items: Sequence[_P], start: int, end: int) -> Sequence[_P]:
    """Those of the sorted, disjoint `items` that overlap `start:end` or border on it."""
    return items[bisect_left(items, start, key=_END) : bisect_right(items, end, key=_START)]


class Node:
    """A piece of syntax. Each has one object, so nodes compare with `is` and serve as dictionary keys.

    `kind` and field names are tree-sitter's for CUDA and Rust, and LibCST's for Python.
    """

    __slots__ = ()  # so that a subclass can be a `Struct`

    document: "Document"
    kind: str
    start: int
    end: int
    parent: "Node | None"

    @property
    @abstractmethod
    def parts(self) -> Sequence["Node"]:
        """Everything directly below, in order, with keywords and punctuation but no comments."""

    @property
    @abstractmethod
    def named(self) -> bool:
        """False for keywords and punctuation."""

    @property
    @abstractmethod
    def role(self) -> str | None:
        """The field of its parent that this node fills."""

    @property
    @abstractmethod
    def damaged(self) -> bool:
        """Whether the parser failed anywhere inside."""

    @property
    def children(self) -> list["Node"]:
        """`parts` without keywords and punctuation."""
        return [part for part in self.members if part.named]

    @property
    def members(self) -> Sequence["Node"]:
        """At least those of `parts` that are named or fill a field. They are quicker to get."""
        return self.parts

    @property
    def text(self) -> str:
        return self.document.text(self.start, self.end)

    @property
    def line(self) -> int:
        return self.document.source.line(self.start)

    @property
    def where(self) -> str:
        return self.document.where(self.start)

    def field(self, name: str) -> "Node | None":
        for part in self.members:
            if part.role == name:
                return part
        return None

    def fields(self, name: str) -> list["Node"]:
        return [part for part in self.members if part.role == name]

    def walk(self) -> Iterator["Node"]:
        """This node and every named node below it, in source order."""
        stack = [self]  # no recursion: generated code has sums of thousands of terms
        while stack:
            node = stack.pop()
            yield node
            for part in node.members[::-1]:
                if part.named:
                    stack.append(part)

    def find(self, *kinds: str) -> Iterator["Node"]:
        return (node for node in self.walk() if node.kind in kinds)

    def part_at(self, offset: int) -> "Node | None":
        """The one of `parts` that holds `offset`."""
        return holder(self.parts, offset)

    def descend(self, start: int, end: int) -> "Node":
        """The smallest named node, this one or one below it, that holds `start:end`."""
        node = self
        while (part := node.part_at(start)) is not None and end <= part.end and part.named:
            node = part
        return node

    def ancestors(self) -> Iterator["Node"]:
        node = self.parent
        while node is not None:
            yield node
            node = node.parent

    def enclosing(self, *kinds: str) -> "Node | None":
        node = self.parent
        while node is not None and node.kind not in kinds:
            node = node.parent
        return node

    def contains(self, other: "Node") -> bool:
        return self.start <= other.start and other.end <= self.end

    def __repr__(self) -> str:
        return f"<{self.kind} {self.where} {self.text[:40]!r}>"


class Built(Node):
    """A node that is put together by hand."""

    __slots__ = ("document", "end", "kind", "named", "parent", "parts", "role", "start")

    named: bool
    parts: list[Node]
    role: str | None

    def __init__(
        self,
        document: "Document",
        kind: str,
        start: int,
        end: int,
        parent: Node | None = None,
        role: str | None = None,
        *,
        named: bool = True,
    ) -> None:
        self.document = document
        self.kind = kind
        self.start = start
        self.end = end
        self.parent = parent
        self.role = role
        self.named = named
        self.parts = []

    @property
    def damaged(self) -> bool:
        return bool(self.document.unparsed_in(self.start, self.end))

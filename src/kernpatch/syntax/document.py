"""A parsed file, or a piece of CUDA source held in another language's string."""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from kernpatch.model.outcome import Edit, Site
from kernpatch.model.source import Language, Source, decode, encode
from kernpatch.syntax.node import Node

Span = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Function:
    """A function or method with a body."""

    name: str
    qualified: str  # with its namespaces, classes or impl: `Scalar::load`, `Model.forward`
    node: Node
    body: Node
    parameters: Sequence[Node] = ()
    template: Sequence[Node] = ()  # template or generic parameters, its class's too
    space: Literal["kernel", "device", "both", "host"] = "host"  # "both" is `__host__ __device__`

    @property
    def on_device(self) -> bool:
        return self.space != "host"


@dataclass(frozen=True, eq=False)
class Macro:
    """A `#define`."""

    name: str
    parameters: Sequence[str] | None  # None for a macro without parentheses
    span: Span  # the whole directive
    body_span: Span
    body: Node | None  # None if it is empty or could not be parsed


@dataclass(frozen=True)
class Include:
    """An `#include`."""

    name: str  # as written, with its brackets or quotes: `<cuda_fp16.h>`
    span: Span  # the whole directive, without its line ending
    depth: int  # how many `#if`s are open around it, an include guard too


@dataclass(frozen=True)
class Arm:
    """One branch of an `#if`."""

    keyword: str  # if, ifdef, ifndef, elif or else
    condition: str
    directive: Span
    body: Span  # from the end of this directive to the start of the next


@dataclass(frozen=True)
class Conditional:
    """An `#if` with all of its arms."""

    span: Span  # from `#if` to the end of `#endif`
    arms: Sequence[Arm]


def overlapping(spans: Sequence[Span], start: int, end: int) -> Sequence[Span]:
    """Those of the sorted, disjoint `spans` that share a byte with `start:end`, or hold `start`."""
    first = bisect_right(spans, start, key=lambda span: span[1])
    return spans[first : bisect_left(spans, max(end, start + 1), first, key=lambda span: span[0])]


_WORD = frozenset(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")


def whole_words(data: bytes, words: Sequence[str], start: int, end: int) -> list[int]:
    offsets = set()
    for word in filter(None, map(encode, words)):
        left, right = word[0] in _WORD, word[-1] in _WORD
        at = data.find(word, start, end)
        while at >= 0:
            after = at + len(word)
            if not (left and at and data[at - 1] in _WORD) and not (
                right and after < end and data[after] in _WORD
            ):
                offsets.add(at)
            at = data.find(word, at + 1, end)
    return sorted(offsets)


class Document(ABC):
    """Offsets and edits refer to `source`, for embedded code too."""

    def __init__(self, source: Source, language: Language) -> None:
        self.source = source
        self.language = language

    @property
    def path(self) -> str:
        return self.source.path

    @property
    @abstractmethod
    def roots(self) -> Sequence[Node]:
        """The file's tree, then the trees parsed apart from it, such as `#define` bodies and `#if` arms."""

    @property
    @abstractmethod
    def functions(self) -> Sequence[Function]:
        """Every function in `roots`, in source order."""

    @property
    @abstractmethod
    def unparsed(self) -> Sequence[Span]:
        """Regions that could not be parsed."""

    @property
    @abstractmethod
    def comments(self) -> Sequence[Span]: ...

    @property
    def macros(self) -> Sequence[Macro]:
        return ()

    @property
    def embedded(self) -> Sequence["Document"]:
        """CUDA source in this file's strings."""
        return ()

    @property
    def includes(self) -> Sequence[Include]:
        return ()

    @property
    def conditionals(self) -> Sequence[Conditional]:
        """Every `#if`, in the order in which they open."""
        return ()

    @property
    def span(self) -> Span:
        """The part of `source` that this document covers."""
        return 0, len(self.source.data)

    def code(self) -> str:
        """The text for a compiler. Embedded code keeps the line numbers of its file."""
        return decode(self.source.data)

    def text(self, start: int, end: int) -> str:
        return decode(self.source.data[start:end])

    def find(self, *kinds: str) -> Iterator[Node]:
        for root in self.roots:
            yield from root.find(*kinds)

    def find_words(self, *words: str) -> list[int]:
        """The offsets, in order, where one of `words` stands as a whole word, maybe in a comment or string."""
        return whole_words(self.source.data, words, *self.span)

    def roots_with(self, *words: str) -> Sequence[Node]:
        """Disjoint trees that hold every use of any of the whole `words`. Parses no more than it must."""
        return self.roots if self.find_words(*words) else ()

    def functions_with(self, *words: str) -> Sequence[Function]:
        """The functions in which one of the whole `words` stands. Parses no more than it must."""
        offsets = self.find_words(*words)
        near = self._functions_near(offsets) if offsets else ()
        return [f for f in near if bisect_left(offsets, f.node.start) < bisect_left(offsets, f.node.end)]

    def node_at(self, start: int, end: int | None = None) -> Node | None:
        """The smallest named node that holds the byte at `start`, or all of `start:end`."""
        end = max(end or 0, start + 1)
        roots = (root for root in reversed(self.roots) if root.start <= start and end <= root.end)
        return next((root.descend(start, end) for root in roots), None)

    def function_at(self, offset: int) -> Function | None:
        """The innermost function that holds `offset`."""
        node = self.node_at(offset)
        while node is not None:
            if function := self.function_of(node):
                return function
            node = node.parent
        return None

    def function_of(self, node: Node) -> Function | None:
        """The function whose `node` this is."""
        return self._function_nodes.get(node)

    def on_device(self, offset: int) -> bool:
        """Whether the code at `offset` is compiled for the GPU: in such a function, or in such a lambda."""
        function = self.function_at(offset)
        return function is not None and function.on_device

    def macro_at(self, offset: int) -> Macro | None:
        return None

    def unparsed_in(self, start: int, end: int) -> Sequence[Span]:
        """Those of `unparsed` that overlap `start:end`. Parses no more than it must."""
        return overlapping(self.unparsed, start, end)

    def comments_in(self, start: int, end: int) -> Sequence[Span]:
        return overlapping(self.comments, start, end)

    def qualified_name(self, node: Node) -> str | None:
        """In Python, what a name or attribute stands for after imports: `F.relu` is `torch.nn.functional.relu`."""
        return None

    def _functions_near(self, offsets: Sequence[int]) -> Sequence[Function]:
        return self.functions

    @cached_property
    def _function_nodes(self) -> dict[Node, Function]:
        return {function.node: function for function in self.functions}

    def edit(self, start: int, end: int, text: str) -> Edit:
        """An edit that fits its place: the local line ending, a backslash before it in a `#define`,
        and the escapes of the string that holds embedded code."""
        data = encode(text).replace(b"\r\n", b"\n").replace(b"\n", self.source.newline(start))
        return Edit(self.path, start, end, data)

    def replace(self, node: Node, text: str) -> Edit:
        return self.edit(node.start, node.end, text)

    def insert(self, offset: int, text: str) -> Edit:
        return self.edit(offset, offset, text)

    def site(self, place: Node | int, message: str) -> Site:
        return Site(self.path, place if isinstance(place, int) else place.start, message)

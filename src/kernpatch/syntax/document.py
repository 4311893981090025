"""A parsed file, or a piece of CUDA source held in another language's string."""

import re
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from typing import Any, Literal, TypeVar, cast

from msgspec import Struct

from kernpatch.model.outcome import Edit, Site
from kernpatch.model.source import Language, Source, decode, encode
from kernpatch.syntax.node import Node
from kernpatch.syntax.node import Span as Span
from kernpatch.syntax.pieces import Container, Parsed

T = TypeVar("T")
_JITTED = (rb"@[\w.]*jit\b|jit\(", rb"triton|numba|cuda\.jit|\btl\.")
_START, _END = itemgetter(0), itemgetter(1)


class Function(Struct, frozen=True, eq=False):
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
    _parse: Callable[[], Parsed] = field(repr=False)

    @cached_property
    def parsed(self) -> Parsed:
        return self._parse()

    @property
    def body(self) -> Node | None:
        """A root of the kind `macro_body`; None if it is empty."""
        return next(iter(self.parsed.nodes), None)


class Include(Struct, frozen=True):
    """An `#include`."""

    name: str  # as written, with its brackets or quotes: `<cuda_fp16.h>`
    span: Span  # the whole directive, without its line ending
    depth: int  # how many `#if`s are open around it, an include guard too


class Arm(Struct, frozen=True):
    """One branch of an `#if`."""

    keyword: str  # if, ifdef, ifndef, elif or else
    condition: str
    directive: Span
    body: Span  # from the end of this directive to the start of the next


class Conditional(Struct, frozen=True):
    """An `#if` with all of its arms."""

    span: Span  # from `#if` to the end of `#endif`
    arms: Sequence[Arm]


def overlapping(spans: Sequence[Span], start: int, end: int) -> Sequence[Span]:
    """Those of the sorted, disjoint `spans` that share a byte with `start:end`, or hold `start`."""
    if not spans:
        return spans
    first = bisect_right(spans, start, key=_END)
    return spans[first : bisect_left(spans, max(end, start + 1), first, key=_START)]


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


def hints_at_cuda(data: bytes) -> bool:
    return b"__global__" in data or b"__device__" in data or b"<<<" in data


def may_define_kernel(data: bytes) -> bool:
    """In C++ or in Python, however `jit` is imported."""
    return b"__global__" in data or all(re.search(it, data) for it in _JITTED)


def merged(spans: Iterable[Span]) -> list[Span]:
    """`spans` in order, with those that overlap joined."""
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start < result[-1][1]:
            result[-1] = result[-1][0], max(end, result[-1][1])
        else:
            result.append((start, end))
    return result


class Document(ABC):
    """Offsets and edits refer to `source`, for embedded code too.

    Declarations are parsed one by one, when they are first visited. What takes an offset or a word parses no
    more than it must; `find`, `functions` and `unparsed` parse everything.
    """

    def __init__(self, source: Source, language: Language) -> None:
        self.source = source
        self.language = language
        self.opaque: set[Span] = set()  # those of `unparsed` that are valid, such as a macro's own syntax
        self._described: dict[Node, Function | None] = {}
        self._around: dict[Node, Function | None] = {}
        self._last: dict[Node, Node] = {}
        self._kept: dict[Hashable, Any] = {}

    def once(self, compute: Callable[..., T], *arguments: Hashable) -> T:
        """`compute(self, *arguments)`, kept as long as this document is. It may read no other file."""
        key = compute, *arguments
        if key not in self._kept:
            self._kept[key] = compute(self, *arguments)
        return cast(T, self._kept[key])

    @property
    def path(self) -> str:
        return self.source.path

    @property
    def span(self) -> Span:
        """The part of `source` that this document covers."""
        return 0, len(self.source.data)

    @property
    def roots(self) -> Sequence[Node]:
        """The file's tree, then the trees parsed apart from it, such as `#define` bodies and `#if` arms."""
        return [self._root]

    @cached_property
    def functions(self) -> Sequence[Function]:
        """Every function in `roots`, in source order."""
        return self._functions_under(self.roots)

    @cached_property
    def unparsed(self) -> Sequence[Span]:
        """Regions that could not be parsed, in order."""
        return merged(self.damage_near(*self.span))

    @property
    @abstractmethod
    def comments(self) -> Sequence[Span]: ...

    @property
    def macros(self) -> Sequence[Macro]:
        return ()

    @property
    def includes(self) -> Sequence[Include]:
        return ()

    @property
    def conditionals(self) -> Sequence[Conditional]:
        """Every `#if`, in the order in which they open."""
        return ()

    @property
    def directives(self) -> Sequence[Span]:
        """Every preprocessor directive. None of them is part of a tree."""
        return ()

    @property
    def alternatives(self) -> Sequence[Span]:
        """Code in `#if` arms that cannot stand beside the first arm, so that it has a root of its own."""
        return ()

    @property
    def strays(self) -> Sequence[Span]:
        """Braces without a partner and comments without an end. They are found without parsing."""
        return ()

    @property
    def embedded(self) -> Sequence["Document"]:
        """CUDA source in this file's strings."""
        return ()

    @property
    def holes(self) -> Sequence[Span]:
        """In embedded code, the places that a format string fills in at run time. They parse as names."""
        return ()

    def code(self) -> str:
        """The text for a compiler. Embedded code keeps the line numbers of its file."""
        return decode(self.source.data)

    def text(self, start: int, end: int) -> str:
        return self.source.data[start:end].decode("utf-8", "surrogateescape")

    def find(self, *kinds: str) -> Iterator[Node]:
        for root in self.roots:
            yield from root.find(*kinds)

    def find_words(self, *words: str) -> list[int]:
        """The offsets, in order, where one of `words` stands whole, maybe in a comment or string."""
        return whole_words(self.source.data, words, *self.span)

    def roots_with(self, *words: str) -> Sequence[Node]:
        """Disjoint trees that hold every use of any of the whole `words`."""
        found = dict.fromkeys(top for at in self._uses(words) for top in self._tops_at(at)[:1])
        return [top for top in found if not any(outer in found for outer in top.ancestors())]

    def functions_with(self, *words: str) -> Sequence[Function]:
        """The functions in which one of the whole `words` stands outside comments."""
        uses = self._uses(words)
        near = self._functions_under(dict.fromkeys(top for at in uses for top in self._tops_at(at)))
        return [f for f in near if bisect_left(uses, f.node.start) < bisect_left(uses, f.node.end)]

    def node_at(self, start: int, end: int | None = None) -> Node | None:
        """The smallest named node that holds the byte at `start`, or all of `start:end`."""
        end = max(end or 0, start + 1)
        for root in self._trees_at(start):
            if root.start <= start and end <= root.end:
                return self._descend(root, start, end)
        return None

    def function_at(self, offset: int) -> Function | None:
        """The innermost function that holds `offset`."""
        for root in self._trees_at(offset):
            node: Node | None = self._descend(root, offset, offset + 1)
            path = []
            while node is not None and node not in self._around and not self.function_of(node):
                path.append(node)
                node = node.parent
            function = (self.function_of(node) or self._around[node]) if node else None
            self._around.update(dict.fromkeys(path, function))
            if function:
                return function
        return None

    def function_of(self, node: Node) -> Function | None:
        """The function whose `node` this is."""
        if node.kind != self._FUNCTION:
            return None
        if node not in self._described:
            self._described[node] = self._describe(node)
        return self._described[node]

    def on_device(self, offset: int) -> bool:
        """Whether the code at `offset` is compiled for the GPU: in such a function, or in such a lambda."""
        return False

    def surely_local(self, offset: int) -> bool:
        """Whether the text alone shows `offset` to lie in a function's parameters or body. Nothing is parsed."""
        return False

    def head_before(self, offset: int, *, surely: bool = False) -> int | None:
        """The end of a loop's or an `if`'s head that may take the statement at `offset` for its body.

        It may be a macro, or stand in only one `#if` arm. With `surely`, a macro that is out of sight
        counts only if its name says so. Nothing is parsed.
        """
        return None

    def macro_at(self, offset: int) -> Macro | None:
        return None

    def unparsed_in(self, start: int, end: int) -> Sequence[Span]:
        """Those of `unparsed` that overlap `start:end`."""
        return overlapping(merged(self.damage_near(start, end)), start, end)

    def damage_near(self, start: int, end: int) -> list[Span]:
        """What could not be parsed in the declarations that touch `start:end`, in no order."""
        return [*self._root.damage_near(start, end), *overlapping(self.strays, start, end)]

    def comments_in(self, start: int, end: int) -> Sequence[Span]:
        return overlapping(self.comments, start, end)

    def directives_in(self, start: int, end: int) -> Sequence[Span]:
        return overlapping(self.directives, start, end)

    def qualified_name(self, node: Node) -> str | None:
        """In Python, what a name stands for after imports: `F.relu` is `torch.nn.functional.relu`.

        A name that the file never binds stands for itself. One that it binds otherwise gives None.
        """
        return None

    def possible_names(self, node: Node) -> list[str]:
        """Its `qualified_name`; for a name with several bindings, as under `try`, those that are imports."""
        return []

    def edit(self, start: int, end: int, text: str) -> Edit:
        """An edit that fits its place: the local line ending, a backslash before it in a `#define`,
        and the escapes of the string that holds embedded code."""
        return Edit(self.path, start, end, self._fit(start, end, encode(text).replace(b"\r\n", b"\n")))

    def replace(self, node: Node, text: str) -> Edit:
        return self.edit(node.start, node.end, text)

    def insert(self, offset: int, text: str) -> Edit:
        return self.edit(offset, offset, text)

    def where(self, offset: int) -> str:
        """`path:line`, for a message."""
        return f"{self.path}:{self.source.line(offset)}"

    def site(self, place: Node | int, message: str) -> Site:
        return Site(self.path, place if isinstance(place, int) else place.start, message)

    _FUNCTION: str  # the kind of a function's node

    @property
    @abstractmethod
    def _root(self) -> Container: ...

    @abstractmethod
    def _describe(self, node: Node) -> Function | None: ...

    @abstractmethod
    def _function_nodes(self, top: Node) -> Iterable[Node]: ...

    def _fit(self, start: int, end: int, data: bytes) -> bytes:
        return data.replace(b"\n", self.source.newline(start)) if b"\n" in data else data

    def _trees_at(self, offset: int) -> Sequence[Node]:
        """The trees in which to look for `offset`, the most particular first."""
        return [self._root]

    def _tops_at(self, offset: int) -> Sequence[Node]:
        """In each of those trees, the declaration that holds `offset`."""
        top = self._root.top_at(offset)
        return [top] if top else []

    def _descend(self, root: Node, start: int, end: int) -> Node:
        """It sets out from the last node found, or each term of a long sum would cost its whole depth."""
        node = self._last.get(root, root)
        while node.parent is not None and not (node.start <= start and end <= node.end):
            node = node.parent
        self._last[root] = found = node.descend(start, end)
        return found

    def _uses(self, words: Sequence[str]) -> list[int]:
        return [at for at in self.find_words(*words) if not self.comments_in(at, at)]

    def _functions_under(self, tops: Iterable[Node]) -> list[Function]:
        nodes = dict.fromkeys(node for top in tops for node in self._function_nodes(top))
        return sorted(filter(None, map(self.function_of, nodes)), key=lambda function: function.node.start)

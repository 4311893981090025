"""A parsed file, or a piece of CUDA source held in another language's string."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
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

    def text(self, start: int, end: int) -> str:
        return decode(self.source.data[start:end])

    def find(self, *kinds: str) -> Iterator[Node]:
        for root in self.roots:
            yield from root.find(*kinds)

    def function_at(self, offset: int) -> Function | None:
        """The innermost function that holds `offset`."""
        around = (f for f in reversed(self.functions) if f.node.start <= offset < f.node.end)
        return next(around, None)

    def macro_at(self, offset: int) -> Macro | None:
        return next((macro for macro in self.macros if macro.span[0] <= offset < macro.span[1]), None)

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

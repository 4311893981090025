"""What is known about one launch, in the same form for CUDA, Rust and Python."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from kernpatch.analysis.scalars import DataType
from kernpatch.syntax.document import Document
from kernpatch.syntax.node import Node

Api = Literal["chevrons", "runtime", "driver", "cudarc-tuple", "cudarc-builder", "cupy", "triton"]
Question = tuple[str, ...]  # what a value is read from: `size`, `$x`, `0`


@dataclass(frozen=True)
class Value:
    """A number that the host computes, as text that `evaluate` reads."""

    text: str
    variables: frozenset[str] = frozenset()  # the host values that it depends on and syntax does not decide
    constant: int | float | None = None
    bits: int = field(default=64, compare=False)  # of the narrowest integer that it passes through


@dataclass(frozen=True)
class Argument:
    node: Node | None
    type: DataType | None = None  # None unless syntax decides it
    value: Value | None = None  # None for what is known to be a buffer
    origin: Node | None = None  # the cast, literal or declaration that decides `type`
    source: str = ""  # the host's variable that it comes from; the same for the same buffer
    members: tuple[str | int, ...] = ()  # the fields or items that the host is seen to set
    member: Callable[[str | int], "Argument"] | None = field(default=None, compare=False, repr=False)
    places: tuple[Node, ...] = ()  # where the list has it, once for each branch; empty if not known
    # Of a tensor's data: how many elements it has at least, in the launch's own variables.
    least: Callable[[], Value | None] | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class ElementSize:
    """A factor of a size in bytes that stands for one element: `sizeof(float)`, `size_of::<f32>()`, `4`."""

    node: Node
    bytes: int | None
    type_node: Node | None = None  # the `float` or `f32`; None for a bare number


@dataclass(frozen=True)
class SharedSize:
    """Where the dynamic shared size is computed."""

    node: Node | None = None  # as written in the launch or its configuration; None if left out
    elements: tuple[ElementSize, ...] = ()  # one for each term of the sum, in every branch
    through: tuple[Node, ...] = ()  # the names of the variables and constants that carry the size
    problem: str | None = None  # why scaling `elements` would not scale the size


@dataclass(frozen=True)
class Hints:
    """What callers pass, where it is literal."""

    values: Mapping[str, tuple[int | float, ...]] = field(default_factory=dict)  # for free variables
    types: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # for the host's template types
    closed: frozenset[str] = frozenset()  # the variables that get no other `values`, defaults included
    outside: frozenset[str] = frozenset()  # those that no caller computes: the project's users give them
    asked: Mapping[str, Question] = field(default_factory=dict)  # the variables that are members or calls
    card: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # those that the card decides
    ranks: Mapping[Question, int] = field(default_factory=dict)  # of the tensors whose rank the host checks
    dense: frozenset[Question] = frozenset()  # the tensors that it checks to be contiguous
    equal: tuple[tuple[Question, Question], ...] = ()  # what it checks to be the same


@dataclass(frozen=True, eq=False)
class Launch:
    """One kernel name at one site. A site that chooses among kernels gives a `Launch` for each."""

    node: Node  # the call
    api: Api
    kernel: str | None  # `*` stands for a computed part; None if nothing is known
    kernel_node: Node | None = None  # where the name is written
    module: str | None = None  # what the host calls the module that it loads the kernel from
    template_arguments: tuple[str, ...] = ()  # constants folded and aliases resolved
    grid: tuple[Value, Value, Value] | None = None
    block: tuple[Value, Value, Value] | None = None
    shared: Value | None = None  # 0 if left out, None if the configuration is not understood
    shared_size: SharedSize = SharedSize()
    stream: Node | None = None
    arguments: tuple[Argument, ...] | None = None  # None if their number is not decided
    conditions: tuple[Value, ...] = ()  # all hold at the launch
    facts: tuple[Value, ...] = ()  # with those on values that only members of `arguments` use, or nothing
    certain: bool = True  # False if a condition that is not understood may rule out this name here
    via: tuple[Node, ...] = ()  # the macro uses and calls that lead to `node`, innermost first
    loops: tuple[Node, ...] = ()  # that repeat `node` or one of `via`, innermost first; of a macro, its use
    origins: tuple[Node, ...] = ()  # every node that the kernel's name passed through
    enum_places: frozenset[int] = frozenset()  # of the `template_arguments` that are members of an enum
    find_hints: Callable[[], Hints] = field(default=Hints, repr=False)

    @property
    def document(self) -> Document:
        return self.node.document

    @property
    def is_checked(self) -> bool:
        """Whether a compiler compares the arguments with the kernel's parameters."""
        by_address = self.api == "runtime" and not re.match(r"[\w:]*(?:Ex|GGL)\b", self.node.text)
        return self.api in ("chevrons", "runtime") and not by_address

    @property
    def listed_at(self) -> Node:
        """The call that gives the arguments: `node`, or a use of the wrapper that `node` stands in."""
        places = [place for argument in self.arguments or () for place in argument.places]
        for call in reversed(self.via):
            function = call.document.function_at(call.start)
            scope = function.node if function else call
            if any(place.document is call.document and scope.contains(place) for place in places):
                return call
        return self.node

    @cached_property
    def hints(self) -> Hints:
        """Found on first use, since it means reading the callers."""
        return self.find_hints()


@dataclass(frozen=True, eq=False)
class Load:
    """A kernel asked for by name, in Rust or Python, whether or not its launch can be traced."""

    node: Node  # the call
    kernel: str  # `*` stands for a computed part
    kernel_node: Node | None
    module: str | None

    @property
    def listed(self) -> bool:
        """Whether it only stands in the list of names that old cudarc's `load_ptx` takes."""
        return self.node.children[0].text.endswith("load_ptx")

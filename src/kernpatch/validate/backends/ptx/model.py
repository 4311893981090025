"""A PTX module as data."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from kernpatch.validate.backends.protocol import Unsupported


class PtxError(Unsupported):
    """The text is not PTX that this reader understands."""


TYPE_BITS = {
    **{f"{kind}{bits}": bits for kind in "bus" for bits in (8, 16, 32, 64)},
    **dict.fromkeys(("f16", "bf16", "e4m3x2", "e5m2x2"), 16),
    **dict.fromkeys(("f32", "tf32", "f16x2", "bf16x2", "u16x2", "s16x2"), 32),
    "f64": 64,
    "b128": 128,
    "pred": 8,
}


TYPES = frozenset(TYPE_BITS) | {"s4", "u4", "b1", "e4m3", "e5m2"}


@dataclass(frozen=True)
class Form:
    """An opcode taken apart."""

    name: str
    modifiers: tuple[str, ...]
    types: tuple[str, ...]

    @classmethod
    def of(cls, opcode: str) -> "Form":
        name, *words = opcode.split(".")
        return cls(name, tuple(w for w in words if w not in TYPES), tuple(w for w in words if w in TYPES))

    def __contains__(self, modifier: str) -> bool:
        return modifier in self.modifiers

    def pick(self, choices: str, default: str = "") -> str:
        return next((word for word in self.modifiers if word in choices.split("|")), default)

    @property
    def type(self) -> str:
        return self.types[-1]

    @property
    def mode(self) -> str:
        """The rounding mode, as the runtime names it."""
        return self.pick("rn|rz|rm|rp", "rn").upper()


class Name(NamedTuple):
    """A register, variable, function or label, with an offset as in `table+8`."""

    text: str
    offset: int = 0
    negated: bool = False


class Float(NamedTuple):
    bits: int
    width: int


class Address(NamedTuple):
    base: str | None
    offset: int


class Group(NamedTuple):
    """`{a, b}`, `(a, b)` or `a|b`; `bracket` is the first of those characters."""

    bracket: str
    items: tuple["Operand", ...]


Operand = Name | Float | Address | Group | int
Position = tuple[int, int]  # a `.file` number and a line


class Instruction(NamedTuple):
    opcode: str
    operands: str
    guard: Name | None


class Label(NamedTuple):
    name: str
    targets: tuple[str, ...] = ()  # of a `.branchtargets` list


class Location(NamedTuple):
    stack: tuple[Position, ...]  # the line, then the call sites through which it was inlined


class Scope(NamedTuple):
    opens: bool


@dataclass(frozen=True, eq=False)
class Variable:
    space: str
    name: str
    type: str
    size: int
    align: int
    count: int | None = None  # of registers declared as `%r<9>`
    extern: bool = False
    initialiser: str = ""


Statement = Instruction | Label | Location | Scope | Variable


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    is_entry: bool
    results: tuple[Variable, ...]
    parameters: tuple[Variable, ...]
    directives: dict[str, tuple[int, ...]]  # `maxntid`, `reqntid` and the like
    body: str | None  # parsed only when needed: a module may hold hundreds of kernels


@dataclass
class Module:
    functions: dict[str, Function] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    files: dict[int, str] = field(default_factory=dict)

    def entry(self, name: str) -> Function:
        function = self.functions.get(name)
        if function is None or not function.is_entry or function.body is None:
            raise PtxError(f"the PTX has no kernel `{name}`")
        return function


def plain_name(symbol: str) -> str:
    """The last name in a mangled one: `tile` for `_ZZ6kernelPfE4tile`."""
    symbol = re.sub(r"_\d$", "", symbol).removesuffix("E") if symbol.startswith("_Z") else symbol
    names = (symbol[-size:] for size in range(1, len(symbol)) if symbol[:-size].endswith(str(size)))
    return (
        next((name for name in names if not name[0].isdigit()), symbol) if symbol.startswith("_Z") else symbol
    )

"""What Triton's compiler is asked for, and the names of its types."""

from dataclasses import dataclass
from typing import Any, NamedTuple

# By NumPy's names: how a signature spells each.
ELEMENTS = {
    **{f"float{bits}": f"fp{bits}" for bits in (16, 32, 64)},
    "bfloat16": "bf16",
    "float8_e4m3fn": "fp8e4nv",
    "float8_e5m2": "fp8e5",
    "bool": "u1",
    **{f"{sign}int{bits}": f"{sign or 'i'}{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
# How `triton.language` does.
LANGUAGE_TYPES = {name: name for name in ELEMENTS}
LANGUAGE_TYPES |= {"float8_e4m3fn": "float8e4nv", "float8_e5m2": "float8e5", "bool": "int1"}


class TypeName(NamedTuple):
    """A constexpr that is a type."""

    name: str

    def __repr__(self) -> str:
        return self.name


class Argument(NamedTuple):
    """One that is passed at run time."""

    name: str
    dtype: str
    pointer: bool
    aligned: bool  # it is a multiple of 16, as Triton's launcher would note


@dataclass(frozen=True)
class Signature:
    arguments: tuple[Argument, ...]
    constexprs: tuple[tuple[str, Any], ...]
    num_warps: int = 4
    num_stages: int = 3
    constants: tuple[tuple[str, Any], ...] = ()  # recorded globals, for those that cannot be made


class Compiled(NamedTuple):
    ptx: str
    threads: int
    shared: int  # bytes
    marks: frozenset[tuple[str, int, int]]  # where the blocks and arms start that these constexprs leave in


class Rejected(Exception):
    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message, line)
        self.message = message
        self.line = line  # in the kernel's own file

    def __str__(self) -> str:
        return self.message

"""What the builder is asked for, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal

from kernpatch.preprocess.tokens import listed

TEXTURE = "cudaTextureObject_t"  # how the type of a texture's handle is spelled


@dataclass(frozen=True)
class KernelRef:
    path: str  # the file to compile
    name: str  # as C++ spells it, with template arguments: `attention_row<float>`

    @property
    def base(self) -> str:
        """The name without template arguments. The second overload of `scale` is `scale#2`."""
        return self.name.partition("<")[0].strip()


@dataclass(frozen=True)
class BuildOptions:
    include_dirs: tuple[str, ...] = ()  # relative to the root, or absolute
    defines: tuple[str, ...] = ()  # NAME or NAME=VALUE
    flags: tuple[str, ...] = ()
    arch: int = 80


@dataclass(frozen=True)
class CType:
    """A parameter's type, as the compiler resolved it."""

    kind: Literal["scalar", "pointer", "struct", "array", "opaque"]
    spelling: str
    size: int
    dtype: str | None = None  # of a scalar, as NumPy names it: "float32", "bfloat16", "int64", "bool"
    element: "CType | None" = None  # of a pointer or array; None for `void*`
    const: bool = False  # a pointer to const
    fields: tuple["Field", ...] = ()  # of a struct; `float4` and `half2` are structs


@dataclass(frozen=True)
class Field:
    name: str
    offset: int
    type: CType


@dataclass(frozen=True)
class Parameter:
    name: str
    type: CType


@dataclass(frozen=True)
class Symbol:
    """A `__constant__` or `__device__` variable that the kernel uses and the host has to fill."""

    name: str
    label: str  # its name in the PTX
    type: CType
    constant: bool


@dataclass(frozen=True)
class Tiling:
    """What Triton's compiler decides, and a CUDA kernel leaves to its launch."""

    threads: int
    shared: int  # bytes
    marks: frozenset[tuple[str, int, int]]  # where the blocks and arms start that the constexprs leave in


@dataclass(frozen=True)
class Binary:
    """One compiled kernel. Its PTX has line information that names the snapshot's paths and lines."""

    ptx: str
    entry: str
    parameters: tuple[Parameter, ...]  # of a twin: with the widened types
    lines: Mapping[str, frozenset[int]] = field(default_factory=dict)  # source lines that were compiled
    shared_scale: int = 1  # of a twin: how many times the dynamic shared bytes it needs
    cubin: bytes | None = None  # these three only when machine code was asked for
    registers: int | None = None
    spill_bytes: int | None = None
    symbols: tuple[Symbol, ...] = ()
    synthetic: bool = False  # it computes the texels that the source fetches
    tiling: Tiling | None = None


class BuildError(Exception):
    """The kernel gave no PTX. The message names the cause.

    `kind` is "missing" when the file has no such kernel, "compile" when the compiler rejects it,
    "headers" when it rejects a name that a header which this machine lacks may declare,
    "toolchain" when there is no compiler, and "twin" when no faithful high-precision twin exists.
    """

    def __init__(
        self, kind: Literal["missing", "compile", "headers", "toolchain", "twin"], message: str
    ) -> None:
        super().__init__(kind, message)
        self.kind = kind
        self.message = message

    def __str__(self) -> str:
        return self.message


def template_arguments(name: str) -> list[str]:
    return listed(name[name.index("<") :]) if "<" in name else []


def is_retemplated(old: KernelRef, new: KernelRef) -> bool:
    return len(template_arguments(old.name)) != len(template_arguments(new.name))


def plain_name(ref: KernelRef) -> str:
    return ref.base.partition("#")[0].rpartition("::")[2]


def is_named(ref: KernelRef, globs: Sequence[str]) -> bool:
    """Whether one of `globs`, if there are any, matches it with or without its namespace and arguments."""
    spellings = ref.name, ref.base, plain_name(ref)
    return not globs or any(fnmatchcase(it, glob) for it in spellings for glob in globs)

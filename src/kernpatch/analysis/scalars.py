"""One vocabulary for the types that cross a launch (`f32`, `i64`, `u8`), and the values of floating literals."""

import math
import re
import struct
from dataclasses import dataclass
from functools import lru_cache


@dataclass(frozen=True)
class DataType:
    scalar: str | None = None  # of the elements, for a pointer; None for `void`, structs and generic types
    pointer: bool = False

    @property
    def bytes(self) -> int | None:
        """The size of `scalar`."""
        return scalar_bytes(self.scalar)

    @property
    def floating(self) -> bool:
        return self.scalar in ("f16", "bf16", "f32", "f64")


def scalar_bytes(scalar: str | None) -> int | None:
    if scalar is None:
        return None
    return 1 if scalar == "bool" else int(scalar.lstrip("bfiu")) // 8


_WIDTHS = (8, 16, 32, 64)
# `long` and plain `char` are left out: their width or sign depends on the platform.
_C = {
    **{f"int{bits}_t": f"i{bits}" for bits in _WIDTHS},
    **{f"uint{bits}_t": f"u{bits}" for bits in _WIDTHS},
    **dict.fromkeys(("half", "__half", "nv_half", "Half"), "f16"),
    **dict.fromkeys(("__nv_bfloat16", "nv_bfloat16", "BFloat16"), "bf16"),
    **dict.fromkeys(("int", "signed", "signed int"), "i32"),
    **dict.fromkeys(("unsigned", "unsigned int", "uint"), "u32"),
    **dict.fromkeys(("short", "short int", "signed short"), "i16"),
    **dict.fromkeys(("unsigned short", "unsigned short int", "ushort"), "u16"),
    **dict.fromkeys(("long long", "long long int", "ptrdiff_t", "ssize_t", "intptr_t"), "i64"),
    **dict.fromkeys(("unsigned long long", "unsigned long long int", "size_t", "uintptr_t"), "u64"),
    "signed char": "i8",
    "unsigned char": "u8",
    "float": "f32",
    "double": "f64",
    "bool": "bool",
}
RUST_SCALARS = {
    **{f"{sign}{bits}": f"{sign}{bits}" for sign in "iu" for bits in _WIDTHS},
    **{name: name for name in ("f16", "bf16", "f32", "f64", "bool")},
    "usize": "u64",
    "isize": "i64",
    "c_int": "i32",
    "c_uint": "u32",
    "c_float": "f32",
    "c_double": "f64",
}
NUMPY_SCALARS = {
    **{f"int{bits}": f"i{bits}" for bits in _WIDTHS},
    **{f"uint{bits}": f"u{bits}" for bits in _WIDTHS},
    **{f"float{bits}": f"f{bits}" for bits in _WIDTHS[1:]},
    "intc": "i32",
    "uintc": "u32",
    "intp": "i64",
    "uintp": "u64",
    "bool_": "bool",
    "half": "f16",
    "single": "f32",
    "double": "f64",
}
_QUALIFIERS = re.compile(
    r"\b(?:const|constexpr|static|volatile|register|inline|__restrict__|__restrict|restrict|__grid_constant__"
    r"|\w*_RESTRICT|struct|typename)\b|\b(?:std|cuda|at|c10)\s*::|&"
)
_VECTOR = re.compile(r"(u?(?:char|short|int|longlong)|float|double|(?:__)?half|(?:__)?nv_bfloat16)([1-4])")


@lru_cache(maxsize=4096)
def c_base(spelling: str) -> str:
    """A C type without its qualifiers and stars."""
    return " ".join(re.sub(r"\*|\[[^\]]*\]", " ", _QUALIFIERS.sub(" ", spelling)).split())


@lru_cache(maxsize=4096)
def c_type(spelling: str) -> DataType | None:
    """None for a name that may be anything, even a pointer."""
    depth = len(re.findall(r"[*\[]", spelling.rpartition(">")[2]))
    scalar = _C.get(c_base(spelling)) if depth < 2 else None
    return DataType(scalar, depth > 0) if scalar or depth else None


def c_bytes(spelling: str) -> int | None:
    """`sizeof` of a built-in type."""
    known, base = c_type(spelling), c_base(spelling)
    if known:
        return 8 if known.pointer else known.bytes
    if vector := _VECTOR.fullmatch(base):
        element = c_bytes(vector[1].removeprefix("u").replace("longlong", "long long"))
        return element * int(vector[2]) if element else None
    return 1 if base == "char" else None


def magnitude(literal: str) -> float:
    """The absolute value of a floating literal, as a double."""
    text = re.sub(r"['\s]", "", literal).lstrip("+-").lower().removesuffix("f")
    return float.fromhex(text) if text.startswith("0x") else float(text)


def as_float(value: float) -> float:
    """`value` rounded to 32 bits."""
    try:
        return float(struct.unpack("f", struct.pack("f", value))[0])
    except OverflowError:
        return math.copysign(math.inf, value)

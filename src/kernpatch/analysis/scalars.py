"""One vocabulary for the types that cross a launch (`f32`, `i64`, `u8`), and the values of floating literals."""

import math
import re
import struct
from dataclasses import dataclass
from functools import lru_cache

from kernpatch.analysis.ctype import BFLOAT16, BOOL, DOUBLE, FLOAT, HALF, UNKNOWN, builtin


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
_OF_TORCH = {"Half": "f16", "BFloat16": "bf16"}
_BY_PLATFORM = re.compile(r"(?:(?:un)?signed |u)?long(?: unsigned)?(?: int)?[1-4]?|char")  # its width or sign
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


@lru_cache(maxsize=4096)
def c_base(spelling: str) -> str:
    """A C type without its qualifiers and stars."""
    return " ".join(re.sub(r"\*|\[[^\]]*\]", " ", _QUALIFIERS.sub(" ", spelling)).split())


@lru_cache(maxsize=4096)
def c_type(spelling: str) -> DataType | None:
    """None for a name that may be anything, even a pointer."""
    depth = len(re.findall(r"[*\[]", spelling.rpartition(">")[2]))
    scalar = _scalar(c_base(spelling)) if depth < 2 else None
    return DataType(scalar, depth > 0) if scalar or depth else None


def _scalar(base: str) -> str | None:
    known = None if _BY_PLATFORM.fullmatch(base) else builtin(base)
    if known and known.kind == "integer" and known is not BOOL:
        return f"{'i' if known.signed else 'u'}{known.bits}"
    return {BOOL: "bool", HALF: "f16", BFLOAT16: "bf16", FLOAT: "f32", DOUBLE: "f64"}.get(
        known or UNKNOWN
    ) or _OF_TORCH.get(base)


def c_bytes(spelling: str) -> int | None:
    """`sizeof` of a built-in type."""
    known, base = c_type(spelling), c_base(spelling)
    if known:
        return 8 if known.pointer else known.bytes
    other = None if base == "dim3" or ("long" in base and _BY_PLATFORM.fullmatch(base)) else builtin(base)
    return other.bits // 8 if other and other.bits else None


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

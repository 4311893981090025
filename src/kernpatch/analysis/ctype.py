"""C++ types, as far as numerical code needs them."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

Kind = Literal["float", "integer", "void", "record", "generic", "unknown"]


class CType(Struct, frozen=True):
    """`kind`, `name` and `bits` describe the element; `depth` counts the pointers and dimensions above it.

    A "generic" type is a template or macro parameter, depends on one, or differs between `#if` arms.
    """

    kind: Kind
    name: str = ""  # canonical for built-in types: "float", "half", "bfloat16", "unsigned int", "long long"
    bits: int = 0  # `long` counts as 64
    signed: bool = True
    depth: int = 0
    choices: tuple["CType", ...] = ()  # what a generic type can be, where that is known

    @property
    def is_float(self) -> bool:
        """A scalar half, bfloat16, float or double."""
        return self.kind == "float" and not self.depth

    @property
    def is_integer(self) -> bool:
        return self.kind == "integer" and not self.depth

    @property
    def is_builtin(self) -> bool:
        """A scalar that the language itself does arithmetic on. Half types are classes."""
        return self.is_integer or (self.is_float and self.bits >= 32)

    @property
    def element(self) -> "CType":
        return replace(self, depth=0) if self.depth else self

    def deeper(self, levels: int) -> "CType":
        """A pointer to it; for negative `levels`, what it points to."""
        if self.depth + levels < 0:
            return UNKNOWN
        return replace(self, depth=self.depth + levels) if levels else self


UNKNOWN = CType("unknown")
BOOL = CType("integer", "bool", 8, signed=False)
HALF, BFLOAT16 = CType("float", "half", 16), CType("float", "bfloat16", 16)
FLOAT, DOUBLE = CType("float", "float", 32), CType("float", "double", 64)


def _integer(name: str, bits: int, signed: bool = True) -> CType:
    return CType("integer", name if signed else f"unsigned {name}", bits, signed)


INT, UINT = _integer("int", 32), _integer("int", 32, False)
INT64, UINT64 = _integer("long long", 64), _integer("long long", 64, False)

_WIDTHS = {"char": 8, "short": 16, "int": 32, "long": 64, "long long": 64}
_SIZED = {8: "char", 16: "short", 32: "int", 64: "long long"}
_NAMED = {
    "void": CType("void", "void"),
    "bool": BOOL,
    "float": FLOAT,
    "double": DOUBLE,
    "long double": CType("float", "long double", 128),
    "dim3": CType("record", "dim3", 96),
    **dict.fromkeys(("half", "__half", "nv_half", "__nv_half"), HALF),
    **dict.fromkeys(("__nv_bfloat16", "nv_bfloat16", "__hip_bfloat16"), BFLOAT16),
    **dict.fromkeys(("size_t", "uintptr_t"), UINT64),
    **dict.fromkeys(("ssize_t", "ptrdiff_t", "intptr_t"), INT64),
    **{f"int{bits}_t": _integer(name, bits) for bits, name in _SIZED.items()},
    **{f"uint{bits}_t": _integer(name, bits, False) for bits, name in _SIZED.items()},
    **{f"u{name}": _integer(name, bits, False) for name, bits in _WIDTHS.items()},
    "longlong": INT64,
    "ulonglong": UINT64,
}
_VECTOR = re.compile(
    r"(u?(?:char|short|int|long|longlong)|float|double|(?:__)?half|(?:__)?nv_bfloat16)([1-4])"
)
_NUMBER = re.compile(r"(0x[\da-f]+|0b[01]+|\d+)([ulz]*)")


@lru_cache(maxsize=4096)
def builtin(spelling: str) -> CType | None:
    """The type with this name in C++ or CUDA's headers."""
    spelling = " ".join(spelling.split()).removeprefix("::").removeprefix("cuda::").removeprefix("std::")
    if spelling in _NAMED:
        return _NAMED[spelling]
    words = spelling.split()
    if words and all(word in ("signed", "unsigned", *_WIDTHS) for word in words):
        name = " ".join(word for word in words if word in ("char", "short", "long")) or "int"
        return _integer(name, _WIDTHS.get(name, 64), "unsigned" not in words)
    if (found := _VECTOR.fullmatch(spelling)) and (lane := builtin(found[1])):
        return CType("record", spelling, lane.bits * int(found[2]))
    return None


def lane_of(vector: CType) -> CType | None:
    """The type of `.x` in `float4`, `half2` or `dim3`."""
    found = _VECTOR.fullmatch(vector.name)
    return UINT if vector.name == "dim3" else builtin(found[1]) if found else None


def literal_type(text: str) -> CType:
    text = text.lower().lstrip("+- \t").replace("'", "")
    found = _NUMBER.fullmatch(text)
    if found is None:
        return FLOAT if text.endswith("f") else DOUBLE if text[-1:].isdigit() or text[-1:] == "." else UNKNOWN
    value, signed = literal_integer(text) or 0, "u" not in found[2]
    if "l" in found[2] or "z" in found[2] or value >= 2**32:
        return INT64 if signed else UINT64
    if signed and value >= 2**31:
        return UINT if text.startswith("0") else INT64
    return INT if signed else UINT


def literal_integer(text: str) -> int | None:
    found = _NUMBER.fullmatch(text.lower().lstrip("+- \t").replace("'", ""))
    if found is None:
        return None
    digits = found[1]
    octal = re.fullmatch("0[0-7]+", digits)
    value = int(digits, 8 if octal else 10 if digits.isdigit() else 0)
    return -value if text.startswith("-") else value


def promoted(type_: CType) -> CType:
    return INT if type_.is_integer and type_.bits < 32 else type_


def common_type(left: CType, right: CType) -> CType:
    """The type of `left + right`."""
    if left.depth or right.depth:
        return INT64 if left.depth and right.depth else left if left.depth else right
    if left.is_builtin and right.is_builtin:
        return max(promoted(left), promoted(right), key=lambda t: (t.is_float, t.bits, not t.signed))
    if left == right:
        return left
    other = right if left.is_builtin else left if right.is_builtin else UNKNOWN
    if other.choices and all(choice.is_builtin for choice in other.choices):
        known = left if left.is_builtin else right
        return either(common_type(known, choice) for choice in other.choices)
    if other.kind == "record":
        return other  # `vector * scalar`
    return DOUBLE if DOUBLE in (left, right) and other.kind == "generic" else UNKNOWN


def either(types: Iterable[CType], name: str = "") -> CType:
    """The one type that all of them are, or else a generic type with them as its choices."""
    distinct = tuple(dict.fromkeys(types))
    if len(distinct) == 1:
        return distinct[0]
    if not distinct or any(t.kind == "unknown" or t.depth != distinct[0].depth for t in distinct):
        return UNKNOWN
    choices = tuple(dict.fromkeys(choice for t in distinct for choice in t.choices or (t.element,)))
    return CType("generic", name, depth=distinct[0].depth, choices=choices)

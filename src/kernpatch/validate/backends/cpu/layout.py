"""Where a kernel's variables lie. The numbers are those of runtime/kernel.h."""

import re
import struct
from dataclasses import dataclass, field

from kernpatch.validate.backends.ptx.model import TYPE_BITS, Float, Function, Module, Name, PtxError, Variable
from kernpatch.validate.backends.ptx.parser import parse_atom

REGION_SHIFT = 48
SHARED_REGION, LOCAL_REGION, PARAM_REGION, GRID_REGION, FIRST_VARIABLE = range(1, 6)
HEAP_REGION, FUNCTION_REGION = 0xFFE0, 0xFFF0
WINDOW_SHIFT = 22
WINDOW_MIDDLE = 1 << 21
DYNAMIC_WINDOW = 1
PARAM_GAP = 16  # bytes of filler after each parameter, so that a read past one changes a result
MAX_ARRAYS = 510
MAX_VARIABLES = 30_000
MAX_VARIABLE_BYTES = 1 << 32
MAX_STATIC_SHARED = 1 << 20

# The driver sets this aside for cooperative groups, and clears it.
RESERVED_SHARED = Variable("shared", "reserved", "b8", 512, 16)

_BYTE_OF = re.compile(r"(0[xX][fF]{2}(?:00){0,7})\s*\((.*)\)", re.S)


def align_up(size: int, align: int) -> int:
    return -(-size // align) * align


def float_bits(value: Float | int, width: int) -> int:
    """A literal as a floating value of the given width."""
    if isinstance(value, Float) and value.width == width:
        return value.bits
    number = float(value) if isinstance(value, int) else _unpack(value)
    try:
        return int.from_bytes(struct.pack({16: "<e", 32: "<f"}.get(width, "<d"), number), "little")
    except OverflowError:
        raise PtxError(f"the literal {number} does not fit {width} bits") from None


def _unpack(value: Float) -> float:
    raw = value.bits.to_bytes(value.width // 8, "little")
    return float(struct.unpack("<f" if value.width == 32 else "<d", raw)[0])


@dataclass
class Layout:
    """Gives a variable or function its address when it is first used: unused ones cost nothing."""

    module: Module
    variables: list[Variable] = field(default_factory=list)  # global and constant, one region each
    arrays: list[tuple[Variable, int]] = field(default_factory=list)  # static shared, with their offsets
    functions: list[Function] = field(default_factory=list)
    static_shared: int = 0
    has_dynamic: bool = False
    _addresses: dict[Variable | Function, int] = field(default_factory=dict)

    @property
    def dynamic_start(self) -> int:
        """Known only when every static array has been seen."""
        return align_up(self.static_shared, 1024)

    def address(self, symbol: Variable | Function) -> int:
        if symbol not in self._addresses:
            self._addresses[symbol] = self._place(symbol)
        return self._addresses[symbol]

    def _place(self, symbol: Variable | Function) -> int:
        if isinstance(symbol, Function):
            self.functions.append(symbol)
            return FUNCTION_REGION << REGION_SHIFT | len(self.functions) - 1
        if symbol.space == "shared":
            start = align_up(self.static_shared, max(symbol.align, 16))
            if len(self.arrays) == MAX_ARRAYS or start + symbol.size > MAX_STATIC_SHARED:
                raise PtxError(f"more than {MAX_ARRAYS} shared arrays, or {MAX_STATIC_SHARED} bytes of them")
            self.arrays.append((symbol, start))
            self.static_shared = start + symbol.size
            return (DYNAMIC_WINDOW + len(self.arrays) << WINDOW_SHIFT) + WINDOW_MIDDLE + start
        if len(self.variables) == MAX_VARIABLES or symbol.size > MAX_VARIABLE_BYTES:
            raise PtxError(f"`{symbol.name}` is too large, or one of too many variables")
        self.variables.append(symbol)
        return FIRST_VARIABLE + len(self.variables) - 1 << REGION_SHIFT

    def contents(self, variable: Variable) -> bytes:
        """A variable's first bytes; the rest are zero. May give more symbols their address."""
        bits = TYPE_BITS[variable.type]
        items = re.sub(r"[{}]", "", variable.initialiser).split(",") if variable.initialiser.strip() else []
        values = (self._constant(item.strip(), variable.type) % (1 << bits) for item in items)
        return b"".join(value.to_bytes(bits // 8, "little") for value in values)[: variable.size]

    def _constant(self, text: str, type_: str) -> int:
        shift = 0
        if byte := _BYTE_OF.fullmatch(text):  # one byte of an address, in a packed struct
            shift, text = int(byte[1], 16).bit_length() - 8, byte[2]
        value = parse_atom(re.sub(r"generic\s*\(([^()]*)\)", r"\1", text))
        if isinstance(value, Name):
            symbol = self.module.variables.get(value.text) or self.module.functions.get(value.text)
            if symbol is None:
                raise PtxError(f"an initialiser names the unknown `{value.text}`")
            return self.address(symbol) + value.offset >> shift
        if type_ in ("f32", "f64"):
            return float_bits(value, TYPE_BITS[type_])
        return value.bits if isinstance(value, Float) else value

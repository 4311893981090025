"""A function's names, and its operands as C expressions."""

from dataclasses import dataclass, field

from kernpatch.validate.backends.cpu.layout import (
    GRID_REGION,
    PARAM_REGION,
    REGION_SHIFT,
    RESERVED_SHARED,
    Layout,
    float_bits,
)
from kernpatch.validate.backends.ptx.model import (
    TYPE_BITS,
    Address,
    Float,
    Function,
    Group,
    Name,
    Operand,
    PtxError,
    Variable,
)

_VECTORS = {"tid": "kp.tid[THREAD]", "ctaid": "ctaid", "ntid": "kp.ntid", "nctaid": "kp.nctaid"}
# A device with one multiprocessor, and clocks that count their own readings.
SPECIAL_REGISTERS = {
    **{
        f"%{name}.{axis}": f"{array}[{index}]"
        for name, array in _VECTORS.items()
        for index, axis in enumerate("xyz")
    },
    "%laneid": "(THREAD & 31)",
    "%warpid": "(THREAD >> 5)",
    "%nwarpid": "64",
    "%smid": "0",
    "%nsmid": "1",
    "%gridid": "1",
    "%lanemask_eq": "(1u << (THREAD & 31))",
    "%lanemask_lt": "((1u << (THREAD & 31)) - 1)",
    "%lanemask_le": "((2u << (THREAD & 31)) - 1)",
    "%lanemask_gt": "(-2u << (THREAD & 31))",
    "%lanemask_ge": "(-1u << (THREAD & 31))",
    "%dynamic_smem_size": "kp.dynamic_shared",
    "%total_smem_size": "(STATIC_SHARED + kp.dynamic_shared)",
    **dict.fromkeys(("%clock", "%clock64", "%globaltimer", "%globaltimer_lo"), "(t->clock += 1000)"),
    "%envreg1": str(GRID_REGION << REGION_SHIFT - 32),  # with %envreg2, where a grid synchronises
    "%envreg2": "0",
    "WARP_SZ": "32",
}


def c_type(type_: str) -> str:
    """The C type that holds a PTX type. Halves and packed types are held as their bits."""
    if type_ in ("f32", "f64", "s8", "s16", "s32", "s64"):
        return type_
    return f"u{TYPE_BITS[type_]}"


@dataclass(eq=False)
class Register:
    c: str
    type: str
    writes: int = 0
    escapes: bool = False  # something sees its bits, so a NaN in it must be the GPU's


@dataclass(eq=False)
class Storage:
    """A parameter or local array: C memory that has an address only if the kernel asks for one."""

    c: str
    variable: Variable
    offset: int | None = None  # of a kernel's parameter, among them all
    owned: bool = True  # False for the parameters of a function, which are its caller's memory
    addressed: bool = False


@dataclass
class Operands:
    layout: Layout
    registers: dict[tuple[Variable, str], Register] = field(default_factory=dict)
    storage: dict[Variable, Storage] = field(default_factory=dict)
    specials: set[str] = field(default_factory=set)
    reads: list[Register] = field(default_factory=list)  # these two, of the current instruction
    writes: list[Register] = field(default_factory=list)
    _scopes: list[dict[str, Variable]] = field(default_factory=lambda: [{}])

    def open_scope(self) -> None:
        self._scopes.append({})

    def close_scope(self) -> None:
        if len(self._scopes) > 1:
            self._scopes.pop()

    def declare(self, variable: Variable, offset: int | None = None, owned: bool = True) -> None:
        self._scopes[-1][variable.name + ("<>" if variable.count is not None else "")] = variable
        if variable.space in ("param", "local"):
            self.storage[variable] = Storage(f"m{len(self.storage)}", variable, offset, owned)

    def find(self, name: str) -> Register | Storage | Variable | Function | None:
        stem = name.rstrip("0123456789")
        numbered = [
            (name[:cut] + "<>", name[cut:]) for cut in range(max(len(stem), len(name) - 9), len(name))
        ]
        for scope in reversed(self._scopes):
            variable = scope.get(name)
            for key, number in numbered:
                if variable is None and key in scope and int(number) < (scope[key].count or 0):
                    variable = scope[key]
            if variable is None:
                continue
            if variable.space != "reg":
                return self.storage.get(variable, variable)
            if (variable, name) not in self.registers:
                self.registers[variable, name] = Register(f"r{len(self.registers)}", c_type(variable.type))
            return self.registers[variable, name]
        return self.layout.module.variables.get(name) or self.layout.module.functions.get(name)

    def read(self, operand: Operand, type_: str, hides_nan: bool = False) -> str:
        """The operand's value. `hides_nan` says that no NaN's bits can show in the result."""
        wanted = c_type(type_)
        if isinstance(operand, int | Float):
            return _literal(operand, type_)
        if not isinstance(operand, Name):
            raise PtxError("a value was expected")
        found = self.find(operand.text)
        if isinstance(found, Register):
            self.reads.append(found)
            found.escapes |= not (hides_nan and wanted == "f32")
            value = _convert(found.c, found.type, wanted)
        elif found is not None:
            value = _convert(self._address_of(found), "u128", wanted)
        elif operand.text == "%reserved_smem_offset_1":
            value = _convert(self._address_of(RESERVED_SHARED), "u128", wanted)
        elif operand.text in SPECIAL_REGISTERS:
            self.specials.add(operand.text)
            value = _convert(SPECIAL_REGISTERS[operand.text], "u128", wanted)
        else:
            raise PtxError(f"`{operand.text}` is unknown")
        if operand.offset:
            value = f"({wanted})({value} + {_literal(operand.offset, 'u64')})"
        return f"!{value}" if operand.negated else value

    def write(self, operand: Operand, type_: str, value: str, computed: bool = False) -> str:
        """An assignment. A `computed` float may be a NaN with the host's bits."""
        if operand == Name("_"):
            return f"(void)({value});"
        found = self.find(operand.text) if isinstance(operand, Name) else None
        if not isinstance(found, Register):
            raise PtxError("a register was expected")
        self.writes.append(found)
        found.writes += 1
        value = f"({c_type(type_)})({value})"
        if computed and type_ == "f32":
            value = f"NAN_{found.c}({value})"
        return f"{found.c} = {_convert(value, c_type(type_), found.type)};"

    def address(self, operand: Operand) -> str:
        if not isinstance(operand, Address):
            raise PtxError("an address was expected")
        if operand.base is None:
            return _literal(operand.offset, "u64")
        return self.read(Name(operand.base, operand.offset), "u64")

    def _address_of(self, symbol: Storage | Variable | Function) -> str:
        if isinstance(symbol, Storage):
            if symbol.offset is not None:
                return f"{(PARAM_REGION << REGION_SHIFT) + symbol.offset}ull"
            symbol.addressed = True
            return f"{symbol.c}_at"
        if isinstance(symbol, Variable) and symbol.space == "shared" and symbol.extern:
            self.layout.has_dynamic = True
            return "DYNAMIC_SHARED"
        return f"{self.layout.address(symbol)}ull"


def items(operand: Operand, count: int) -> tuple[Operand, ...]:
    """The elements of a vector operand; a lone value is a vector of one."""
    found = operand.items if isinstance(operand, Group) else (operand,)
    if len(found) != count:
        raise PtxError(f"{count} elements were expected")
    return found


def _literal(value: int | Float, type_: str) -> str:
    bits = TYPE_BITS[type_]
    if type_ in ("f32", "f64"):
        return f"F{bits}({float_bits(value, bits):#x}ull)"
    if isinstance(value, Float):
        value = float_bits(value, 16) if type_ == "f16" else value.bits
    return f"({c_type(type_)}){int(bool(value)) if type_ == 'pred' else value % (1 << min(bits, 64)):#x}ull"


def _convert(value: str, held: str, wanted: str) -> str:
    """Between C types, keeping the bits."""
    if held == wanted:
        return value
    if held[0] == "f":
        value = f"B{held[1:]}({value})"
    return f"F{wanted[1:]}({value})" if wanted[0] == "f" else f"({wanted}){value}"

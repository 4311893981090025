"""The C that watches an instruction's operands, or falsifies its result."""

from kernpatch.validate.backends.cpu.isa.values import decode
from kernpatch.validate.backends.cpu.operands import Operands, Register
from kernpatch.validate.backends.ptx.model import Form, Name, Operand

_SIGNS = ("abs",)
_PAIRS = ("setp", "set", "min", "max")


def watch(
    slot: int, form: Form, operands: list[Operand], guard: Name | None, names: Operands
) -> tuple[str, str]:
    """What stands before the instruction, and after it. Both are empty if it compares nothing."""
    if form.name == "bra" and guard:
        return f"WATCH({slot}, {names.read(guard, 'pred')}, 0)", ""
    if form.name == "selp":
        return f"WATCH({slot}, {names.read(operands[3], 'pred')}, 0)", ""
    if form.name == "testp" or (form.name in ("and", "or", "xor") and form.type == "pred"):
        return "", f"WATCH({slot}, {names.read(operands[0], 'pred')}, 0)"
    if form.name == "cvt" and (mode := form.pick("rni|rzi|rmi|rpi")):  # how far from where it steps
        value = decode(form, form.type, names.read(operands[1], form.type, hides_nan=True))
        value = f"((f64){value} + {0.5 * (mode == 'rni')})"
        return f"WATCH({slot}, {value}, __builtin_rint({value}))", ""
    if form.name in ("mul", "mad", "div") and form.type[0] in "su":  # whether the term is zero
        first, second = (f"(f64){names.read(it, form.type)}" for it in operands[1:3])
        quotient = f"__builtin_fabs({first}) >= __builtin_fabs({second})"
        return f"WATCH({slot}, {quotient if form.name == 'div' else f'{first} * {second}'}, 0)", ""
    if form.name not in (*_SIGNS, *_PAIRS):
        return "", ""
    inputs = [names.read(it, form.type, hides_nan=True) for it in operands[1 : 2 + (form.name in _PAIRS)]]
    lane = form.type.removesuffix("x2")
    code = ""
    for shift in ("",) if lane == form.type else (" >> 0", " >> 16"):
        values = [
            decode(form, lane, f"({'s' if lane[0] == 's' else 'u'}16)({it}{shift})" if shift else it)
            for it in inputs
        ]
        code += f"WATCH({slot}, {values[0]}, {(*values, 0)[1]})"
    return code, ""


def poke(group: int, site: int, form: Form, results: list[Register]) -> str:
    """Each site errs by another amount, so that two cannot cancel."""
    amount = 1 + site % 3
    code = ""
    for register in results:
        value = register.c
        if register.type[0] == "f":
            code += f"{value} = {value} - {value} == 0 ? {value} * 1.5f + {amount} : {amount};"
        elif form.types[:1] in (("f32",), ("f64",)):  # LLVM keeps every float in a register of bits
            kind, bits = form.types[0], f"u{form.types[0][1:]}"
            number = f"CAST({bits}, {kind}, {value})"
            code += f"{value} = CAST({kind}, {bits}, {number} - {number} == 0 ? {number} * 1.5f + {amount} : {amount});"
        elif any("f" in type_ for type_ in form.types[:1]):  # a half, held as its bits
            code += f"{value} ^= 0x4100 + {amount};"
        elif register.type != "u8":
            code += f"{value} += {amount};"
    return f"if (UNLIKELY(poke == {group})) {{ {code} }}"

"""The cases: every opcode of every rule that computes a value, and written fragments for the others."""

import zlib
from dataclasses import dataclass

from kernpatch.validate.backends.cpu.isa import RULES, find_rule
from kernpatch.validate.backends.cpu.isa.table import Error
from kernpatch.validate.backends.cpu.isa.values import operand_types
from kernpatch.validate.backends.ptx.model import TYPE_BITS, Form
from support.conformance.fragments import fragments


@dataclass(frozen=True)
class Case:
    """PTX that turns the 64-bit registers %in0 to %in3 into %out. suite.py lists what else it may use."""

    name: str
    code: str
    inputs: tuple = ("noise",) * 4
    result: str = "b64"
    error: Error | None = None


def _register(name, type_):
    return f".reg {'.pred' if type_ == 'pred' else f'.b{max(TYPE_BITS[type_], 16)}'} {name};"


def _value_case(rule, opcode):
    form = Form.of(opcode)
    result, *inputs = operand_types(rule.signature, form)
    code = [_register("d", result)]
    for i, type_ in enumerate(inputs):
        code.append(_register(f"x{i}", type_))
        if type_ == "pred":
            code.append(f"setp.ne.b64 x{i}, %in{i}, 0;")
        else:
            code.append(f"cvt.u{max(TYPE_BITS[type_], 16)}.u64 x{i}, %in{i};")
    operands = [f"x{i}" for i in range(len(inputs))]
    if form.name == "lop3":
        operands[3] = "0xd2"
    if form.name in ("addc", "subc", "madc") or "cc" in form:
        kind = "sub" if form.name[:3] == "sub" else "add"
        code += [".reg .b64 carried;", f"{kind}.cc.u64 carried, %tag, {1 << 63};"]
    has_pair = form.name == "setp" and form.type not in ("f16", "bf16")
    code += [".reg .pred q;", f"{opcode} d{'|q' * has_pair}, {', '.join(operands)};"]
    bits = TYPE_BITS[result]
    code.append("selp.b64 %out, 1, 0, d;" if result == "pred" else f"cvt.u64.u{bits} %out, d;")
    if has_pair:
        code.append("@q add.u64 %out, %out, 2;")
    if "cc" in form:
        code.append(f"{kind}c.u64 carried, 0, 0; mad.lo.u64 %out, carried, 0x123456789, %out;")
    return Case(opcode, " ".join(code), tuple(inputs), result, rule.error)


def _sampled(opcode):
    """Comparisons multiply to thousands of opcodes that differ in ways already seen."""
    form = Form.of(opcode)
    one_in = {"set": 4, "setp": 1}.get(form.name, 0) * (8 if form.pick("and|or|xor") else 1)
    return not one_in or zlib.crc32(opcode.encode()) % one_in == 0


def all_cases():
    """By name. Some are not legal PTX; the recording has only those that are."""
    cases = [
        _value_case(rule, opcode)
        for rule in RULES
        if rule.signature
        for opcode in rule.opcodes()
        if _sampled(opcode) and find_rule(opcode, rule.operands[0])[0] is rule
    ]
    cases += [Case(name, " ".join(code.split()), *rest) for name, code, *rest in fragments()]
    return {case.name: case for case in cases}

"""Comparisons and selections."""

from kernpatch.validate.backends.cpu.isa.integer import BITS, INTEGER
from kernpatch.validate.backends.cpu.isa.table import Context, Rule
from kernpatch.validate.backends.cpu.isa.values import decode, operand_types, results, value
from kernpatch.validate.backends.ptx.model import Form, Operand

_ORDERED = {
    "eq": "==",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "lo": "<",
    "ls": "<=",
    "hi": ">",
    "hs": ">=",
}
_TESTS = {
    **{name: f"({{a}} {operator} {{b}})" for name, operator in _ORDERED.items()},
    "ne": "({a} < {b} || {a} > {b})",
    "equ": "!({a} < {b} || {a} > {b})",
    "neu": "({a} != {b})",
    "ltu": "!({a} >= {b})",
    "leu": "!({a} > {b})",
    "gtu": "!({a} <= {b})",
    "geu": "!({a} < {b})",
    "num": "({a} == {a} && {b} == {b})",
    "nan": "({a} != {a} || {b} != {b})",
}
_INTEGER_TESTS = "eq|ne|lt|le|gt|ge|lo|ls|hi|hs"
_FLOAT_TESTS = "eq|ne|lt|le|gt|ge|equ|neu|ltu|leu|gtu|geu|num|nan"
_COMBINE = {"and": "&", "or": "|", "xor": "^"}
_TRUE = {"f16": 0x3C00, "bf16": 0x3F80, "f32": 1}  # what `set` gives; integers get all ones
_ANY = f"{BITS}|{INTEGER}|f32|f64"


def _outcomes(context: Context, form: Form, operands: list[Operand]) -> list[str]:
    """The comparison and its opposite, or the comparisons of a pair's two lanes."""
    a, b = (context.operands.read(operand, form.type, hides_nan=True) for operand in operands[1:3])
    name = form.pick("|".join(_TESTS))
    test = _TESTS["neu" if name == "ne" and "f" not in form.type else name]
    if form.type.endswith("x2"):
        lane = form.type[:-2]
        found = [
            test.format(a=decode(form, lane, f"{a} >> {shift}"), b=decode(form, lane, f"{b} >> {shift}"))
            for shift in (0, 16)
        ]
    else:
        test = test.format(a=decode(form, form.type, a), b=decode(form, form.type, b))
        found = [test, f"!{test}"]
    if operator := _COMBINE.get(form.pick("and|or|xor")):
        return [f"({test} {operator} {context.operands.read(operands[3], 'pred')})" for test in found]
    return found


def _setp(context: Context, form: Form, operands: list[Operand]) -> str:
    outcomes = list(zip(results(operands[0]), _outcomes(context, form, operands), strict=False))
    if len(outcomes) == 1:
        return context.operands.write(outcomes[0][0], "pred", outcomes[0][1])
    computed = "".join(f"u8 p{i} = {test};" for i, (_, test) in enumerate(outcomes))
    return computed + "".join(
        context.operands.write(to, "pred", f"p{i}") for i, (to, _) in enumerate(outcomes)
    )


def _set(context: Context, form: Form, operands: list[Operand]) -> str:
    result = operand_types("D", form)[0]
    true = _TRUE.get(result.removesuffix("x2"), -1)
    first, second = _outcomes(context, form, operands)
    code = f"{first} ? {true} : 0"
    if form.type.endswith("x2"):
        code = f"(u16)({code}) | (u32)({second} ? {true} : 0) << 16"
    return context.operands.write(operands[0], result, code)


def _comparisons(name: str, tests: str, rest: str) -> list[Rule]:
    emit, result = (_setp, "pred") if name == "setp" else (_set, "D")
    return [
        Rule(f"{name} {tests} {rest}", emit, (3,), f"{result} T T"),
        Rule(f"{name} {tests} and|or|xor {rest}", emit, (4,), f"{result} T T pred"),
    ]


RULES = [
    *_comparisons("setp", _INTEGER_TESTS, f"{BITS}|{INTEGER}"),
    *_comparisons("setp", _FLOAT_TESTS, "ftz? f32|f64|f16|bf16|f16x2|bf16x2"),
    *_comparisons("set", _INTEGER_TESTS, f"u32|s32|f32|f16|bf16 {BITS}|{INTEGER}"),
    *_comparisons("set", _FLOAT_TESTS, "ftz? u16|s16|u32|s32|f32|f16|bf16 f32|f64|f16|bf16"),
    *_comparisons("set", _FLOAT_TESTS, "ftz? u32|s32|f16x2|bf16x2 f16x2|bf16x2"),
    value(f"selp {_ANY}", "T T T pred", "{c} ? {a} : {b}", moves=True),
    value(f"slct {_ANY} s32|f32", "D D D T", "{c} >= 0 ? {a} : {b}", moves=True),
]

"""Integer arithmetic and bit manipulation."""

from kernpatch.validate.backends.cpu.isa.values import value
from kernpatch.validate.backends.ptx.model import Form

SIGNED = "s16|s32|s64"
UNSIGNED = "u16|u32|u64"
INTEGER = f"{SIGNED}|{UNSIGNED}"
WORDS = "s32|u32|s64|u64"
BITS = "b16|b32|b64"

_PRODUCT = "({W}){a} * {b}"
_HIGH = f"({_PRODUCT} >> {{bits}})"
_SATURATED = "clamp({}, -0x80000000ll, 0x7fffffff)"


def _product24(form: Form) -> str:
    a, b = (f"(s64)(({{T}})({{{name}}} << 8) >> 8)" for name in "ab")
    return f"({{T}})({a} * {b} >> {16 if 'hi' in form else 0})"


def _carrying(form: Form) -> str:
    terms = "{a}, {b}" if form.name[:3] != "mad" else f"{_HIGH if 'hi' in form else _PRODUCT}, {{c}}"
    carry = "carry" if form.name.endswith("c") else "0"
    code = f"{'SUB' if form.name[:3] == 'sub' else 'ADD'}_CARRY({{U}}, {terms}, {carry})"
    return code if "cc" in form else f"({{{{ u32 kept_ = carry; {{U}} sum = {code}; carry = kept_; sum; }}}})"


def _dot(form: Form) -> str:
    a, b = (type_[0] for type_ in form.types)
    width, first = (8, 0) if form.name == "dp4a" else (16, 16 if "hi" in form else 0)
    terms = (
        f"({a}{width})({{a}} >> {width * i}) * ({b}8)({{b}} >> {first + 8 * i})" for i in range(32 // width)
    )
    return " + ".join(["{c}", *terms])


def _funnel(form: Form) -> str:
    count = "MIN({c}, 32)" if "clamp" in form else "({c} & 31)"
    return f"((u64){{b}} << 32 | {{a}}) {f'<< {count} >> 32' if 'l' in form else f'>> {count}'}"


_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _permutation(form: Form) -> str:
    selectors = sum(selector << 16 * i for i, selector in enumerate(_PERMUTATIONS[form.modifiers[0]]))
    return f"permute({{a}}, {{b}}, {selectors:#x}ull >> 16 * ({{c}} & 3))"


def _limited(form: Form, name: str) -> str:
    return f"MIN({{{name}}}, 32)" if "clamp" in form else f"({{{name}}} & 31)"


RULES = [
    value(f"add {INTEGER}|u16x2|s16x2", "T T T", "{a} + {b}"),
    value(f"sub {INTEGER}", "T T T", "{a} - {b}"),
    value("add sat s32", "T T T", _SATURATED.format("(s64){a} + {b}")),
    value("sub sat s32", "T T T", _SATURATED.format("(s64){a} - {b}")),
    value(f"mul lo {INTEGER}", "T T T", "{a} * {b}"),
    value(f"mul hi {INTEGER}", "T T T", _HIGH),
    value("mul wide s16|u16|s32|u32", "W T T", _PRODUCT),
    value(f"mad lo {INTEGER}", "T T T T", "{a} * {b} + {c}"),
    value(f"mad hi {INTEGER}", "T T T T", f"{_HIGH} + {{c}}"),
    value("mad hi sat s32", "T T T T", _SATURATED.format(f"{_HIGH} + {{c}}")),
    value("mad wide s16|u16|s32|u32", "W T T W", f"{_PRODUCT} + {{c}}"),
    value("mul24 lo|hi s32|u32", "T T T", _product24),
    value("mad24 lo|hi s32|u32", "T T T T", lambda form: f"{_product24(form)} + {{c}}"),
    value(f"sad {INTEGER}", "T T T T", "{c} + ({a} < {b} ? {b} - {a} : {a} - {b})"),
    # The ISA leaves division by zero to the machine; Hopper gives all ones.
    value(f"div {UNSIGNED}", "T T T", "{b} ? {a} / {b} : -1"),
    value(f"div {SIGNED}", "T T T", "{b} == -1 ? -{a} : {b} ? {a} / {b} : -1"),
    value(f"rem {UNSIGNED}", "T T T", "{b} ? {a} % {b} : -1"),
    value(f"rem {SIGNED}", "T T T", "{b} == -1 ? 0 : {b} ? {a} % {b} : -1"),
    value(f"abs {SIGNED}", "T T", "{a} < 0 ? -{a} : {a}"),
    value(f"neg {SIGNED}", "T T", "-{a}"),
    value(f"min {INTEGER}|u16x2|s16x2", "T T T", "MIN({a}, {b})"),
    value(f"max {INTEGER}|u16x2|s16x2", "T T T", "MAX({a}, {b})"),
    value("min relu s32|s16x2", "T T T", "MAX(MIN({a}, {b}), 0)"),
    value("max relu s32|s16x2", "T T T", "MAX(MAX({a}, {b}), 0)"),
    value(f"add|sub cc {WORDS}", "T T T", _carrying),
    value(f"addc|subc cc? {WORDS}", "T T T", _carrying),
    value(f"mad lo|hi cc {WORDS}", "T T T T", _carrying),
    value(f"madc lo|hi cc? {WORDS}", "T T T T", _carrying),
    value("dp4a s32|u32 s32|u32", "u32 u32 u32 u32", _dot),
    value("dp2a lo|hi s32|u32 s32|u32", "u32 u32 u32 u32", _dot),
    value(f"and {BITS}|pred", "T T T", "{a} & {b}"),
    value(f"or {BITS}|pred", "T T T", "{a} | {b}"),
    value(f"xor {BITS}|pred", "T T T", "{a} ^ {b}"),
    value(f"not {BITS}", "T T", "~{a}"),
    value("not pred", "T T", "!{a}"),
    value(f"cnot {BITS}", "T T", "!{a}"),
    value("lop3 b32", "T T T T T", "lookup3({a}, {b}, {c}, {d})"),
    value(f"shl {BITS}", "T T u32", "{b} < {bits} ? {a} << {b} : 0"),
    value(f"shr {BITS}|{UNSIGNED}", "T T u32", "{b} < {bits} ? {a} >> {b} : 0"),
    value(f"shr {SIGNED}", "T T u32", "{a} >> MIN({b}, {bits} - 1)"),
    value("shf l|r clamp|wrap b32", "T T T u32", _funnel),
    value("popc b32|b64", "u32 T", "__builtin_popcountll({a})"),
    value("clz b32|b64", "u32 T", "{a} ? __builtin_clzll({a}) - (64 - {bits}) : {bits}"),
    value("brev b32|b64", "T T", "reverse_bits({a}, {bits})"),
    value(
        f"bfind shiftamt? {WORDS}",
        "u32 T",
        lambda form: f"find_bit({{a}} < 0 ? ~{{a}} : {{a}}, {{bits}}, {int('shiftamt' in form)})",
    ),
    value("fns b32", "T T u32 s32", "nth_bit({a}, {b}, {c})"),
    value(
        f"bfe {WORDS}",
        "T T u32 u32",
        "extract_bits({a}, FIELD({b}, {bits}), FIELD({c}, {bits}), {bits}, ({T})-1 < 0)",
    ),
    value("bfi b32|b64", "T T T u32 u32", "insert_bits({a}, {b}, FIELD({c}, {bits}), FIELD({d}, {bits}))"),
    value(
        "bmsk clamp|wrap b32",
        "T u32 u32",
        lambda form: f"low_bits({_limited(form, 'b')}) << {_limited(form, 'a')}",
    ),
    value(
        "szext clamp|wrap s32|u32",
        "T T u32",
        lambda form: f"extract_bits({{a}}, 0, {_limited(form, 'b')}, 32, ({{T}})-1 < 0)",
    ),
    value("prmt b32", "T T T T", "permute({a}, {b}, {c})"),
    value(f"prmt b32 {'|'.join(_PERMUTATIONS)}", "T T T T", _permutation),
]

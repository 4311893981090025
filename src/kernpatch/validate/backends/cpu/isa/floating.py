"""Floating-point arithmetic."""

from kernpatch.validate.backends.cpu.isa.table import Error
from kernpatch.validate.backends.cpu.isa.values import value
from kernpatch.validate.backends.ptx.model import Form

HALF = "f16|f16x2"
BFLOAT = "bf16|bf16x2"
MODES = "rn|rz|rm|rp"

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}


def _rounded(form: Form, nearest: str, exact: str, directed: str) -> str:
    """`nearest` is C's own operation. `exact` is a double so close that rounding it again is safe."""
    if form.type == "f64":
        return nearest if form.mode == "RN" else f"kp_directed({directed}, {{mode}})"
    can_be_tiny = "ftz" in form and form.name not in ("add", "sub")  # a tiny sum is exact
    if form.type != "f32":
        return f"unless_tiny16({exact})" if can_be_tiny else exact
    code = nearest if form.mode == "RN" else f"round32({exact}, {{mode}})"
    return f"UNLESS_TINY32({code}, {exact}, {{mode}})" if can_be_tiny else code


def _arithmetic(form: Form) -> str:
    operator = _OPERATORS.get(form.name, "/")
    a, b = ("1", "{a}") if form.name == "rcp" else ("{a}", "{b}")
    exact = f"(f64){a} {operator} {b}"
    if operator in "+-" and form.mode != "RN":
        exact = f"sum_to_odd({a}, {operator}{b}, {{mode}})"
    return _rounded(form, f"{a} {operator} {b}", exact, f"'{operator}', {a}, {b}, 0")


def _fused(form: Form) -> str:
    exact = "sum_to_odd((f64){a} * {b}, {c}, {mode})"
    return _rounded(form, "__builtin_fma{f}({a}, {b}, {c})", exact, "'f', {a}, {b}, {c}")


def _root(form: Form) -> str:
    if form.mode == "RN":
        return "__builtin_sqrt{f}({a})"
    return (
        "round32(__builtin_sqrt({a}), {mode})"
        if form.type == "f32"
        else "kp_directed('s', {a}, 0, 0, {mode})"
    )


def _extreme(form: Form) -> str:
    name = f"{form.name}{32 if form.type == 'f32' else 64}"
    code = f"{name}({{a}}, {{b}})"
    if "xorsign" in form:
        size = f"{name}(__builtin_fabs({{a}}), __builtin_fabs({{b}}))"
        code = f"(!__builtin_signbit({{a}}) == !__builtin_signbit({{b}}) ? {size} : -{size})"
    return f"__builtin_isunordered({{a}}, {{b}}) ? NAN32 : {code}" if "NaN" in form else code


_CLASSES = {
    "finite": "__builtin_isfinite({a})",
    "infinite": "!!__builtin_isinf({a})",
    "number": "{a} == {a}",
    "notanumber": "{a} != {a}",
    "normal": "__builtin_isnormal({a}) || {a} == 0",
    "subnormal": "__builtin_isfinite({a}) && !__builtin_isnormal({a}) && {a} != 0",
}

# Approximate instructions are computed more closely than a GPU does, so its error is the difference.
_SINE = Error(absolute=2**-14.7, domain=314.0)

RULES = [
    value(f"add|sub|mul {MODES}? ftz? sat? f32", "T T T", _arithmetic),
    value(f"add|sub|mul {MODES}? f64", "T T T", _arithmetic),
    value(f"add|sub|mul rn? ftz? sat? {HALF}", "T T T", _arithmetic),
    value(f"add|sub|mul rn? {BFLOAT}", "T T T", _arithmetic),
    value(f"fma|mad {MODES} ftz? sat? f32", "T T T T", _fused),
    value(f"fma|mad {MODES} f64", "T T T T", _fused),
    value(f"fma rn ftz? sat|relu? {HALF}", "T T T T", _fused),
    value(f"fma rn relu? {BFLOAT}", "T T T T", _fused),
    value(f"div {MODES} ftz? f32", "T T T", _arithmetic),
    value(f"div {MODES} f64", "T T T", _arithmetic),
    value(f"rcp {MODES} ftz? f32", "T T", _arithmetic),
    value(f"rcp {MODES} f64", "T T", _arithmetic),
    value(f"sqrt {MODES} ftz? f32", "T T", _root),
    value(f"sqrt {MODES} f64", "T T", _root),
    value(f"abs ftz? f32|{HALF}", "T T", "__builtin_fabs{f}({a})"),
    value(f"abs f64|{BFLOAT}", "T T", "__builtin_fabs({a})"),
    value(f"neg ftz? f32|{HALF}", "T T", "-{a}"),
    value(f"neg f64|{BFLOAT}", "T T", "-{a}"),
    value(f"min|max ftz? NaN? f32|{HALF}", "T T T", _extreme),
    value(f"min|max NaN? {BFLOAT}", "T T T", _extreme),
    value(f"min|max ftz? NaN? xorsign abs f32|{HALF}", "T T T", _extreme),
    value(f"min|max NaN? xorsign abs {BFLOAT}", "T T T", _extreme),
    value("min|max f64", "T T T", _extreme),
    value("copysign f32|f64", "T T T", "__builtin_copysign{f}({b}, {a})", moves=True),
    value(f"testp {'|'.join(_CLASSES)} f32|f64", "pred T", lambda form: _CLASSES[form.modifiers[0]]),
    value("div full ftz? f32", "T T T", "{a} / {b}", Error(ulp=2)),
    value(
        "div approx ftz? f32",
        "T T T",
        "__builtin_fabsf({b}) > 0x1p126f ? {a} * __builtin_copysignf(0, {b}) : {a} / {b}",
        Error(ulp=2),
    ),
    value("rcp approx ftz? f32", "T T", "1 / {a}", Error(ulp=1)),
    value("rcp approx ftz f64", "T T", "upper_word(1 / upper_word({a}))", Error(relative=2**-19)),
    value("sqrt approx ftz? f32", "T T", "__builtin_sqrtf({a})", Error(relative=2**-23, ulp=1)),
    value("rsqrt approx ftz? f32", "T T", "1 / __builtin_sqrt({a})", Error(relative=2**-22.9, ulp=1)),
    value("rsqrt approx f64", "T T", "1 / __builtin_sqrt({a})", Error(ulp=2)),
    value(
        "rsqrt approx ftz f64",
        "T T",
        "upper_word(1 / __builtin_sqrt(upper_word({a})))",
        Error(relative=2**-19),
    ),
    value("sin approx ftz? f32", "T T", "__builtin_sinf({a})", _SINE),
    value("cos approx ftz? f32", "T T", "__builtin_cosf({a})", _SINE),
    value("lg2 approx ftz? f32", "T T", "__builtin_log2f({a})", Error(absolute=2**-22, relative=2**-22)),
    value("ex2 approx ftz? f32", "T T", "__builtin_exp2f({a})", Error(ulp=2)),
    value(f"ex2 approx {HALF}", "T T", "__builtin_exp2({a})", Error(relative=2**-9.9, ulp=1)),
    value(f"ex2 approx ftz {BFLOAT}", "T T", "flush32(__builtin_exp2({a}))", Error(relative=2**-7, ulp=1)),
    value("tanh approx f32", "T T", "__builtin_tanhf({a})", Error(relative=2**-11)),
    value(f"tanh approx {HALF}", "T T", "__builtin_tanh({a})", Error(absolute=2**-10.987)),
    value(f"tanh approx {BFLOAT}", "T T", "__builtin_tanh({a})", Error(absolute=2**-8)),
]

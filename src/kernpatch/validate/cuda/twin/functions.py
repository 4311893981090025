"""The double forms of CUDA's types and functions. A twin calls `expf` and `__expf` alike `exp`."""

from collections.abc import Iterator, Mapping
from functools import cache

from kernpatch.syntax.tokens import word_set
from kernpatch.validate.cuda.signature import TWIN_PREFIX

_TYPES = {
    "_kp::Float16": "half __half nv_half __nv_half",
    "_kp::BFloat16": "__nv_bfloat16 nv_bfloat16",
    "_kp::Pair<_kp::Float16>": "half2 __half2 nv_half2 __nv_half2",
    "_kp::Pair<_kp::BFloat16>": "__nv_bfloat162 nv_bfloat162",
    "_kp::Float1": "float1",
    "_kp::Float2": "float2",
    "_kp::Float3": "float3",
    "_kp::Float4": "float4",
}
TYPES = {name: twin for twin, names in _TYPES.items() for name in names.split()}

_MATH = word_set(
    "acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh cospi cyl_bessel_i0 "
    "cyl_bessel_i1 erf erfc erfcinv erfcx erfinv exp exp10 exp2 expm1 fabs fdim floor fma fmax fmin "
    "fmod frexp hypot ilogb j0 j1 jn ldexp lgamma llrint llround log log10 log1p log2 logb lrint lround "
    "modf nearbyint norm3d norm4d normcdf normcdfinv pow rcbrt remainder remquo rhypot rint rnorm3d "
    "rnorm4d round rsqrt scalbn sin sincos sincospi sinh sinpi sqrt tan tanh tgamma trunc y0 y1 yn"
)
_FAST = word_set("cos exp exp10 exp2 log log10 log2 pow sin sincos tan tanh")
_MODES = ("_rn", "_rz", "_ru", "_rd")
_SATURATED = "fmin(fmax({}, 0.0), 1.0)"
_ROUNDED = {
    "add": "a + b",
    "sub": "a - b",
    "mul": "a * b",
    "div": "a / b",
    "maf": "fma(a, b, c)",
    "maf_ieee": "fma(a, b, c)",
    "rcp": "1.0 / a",
    "sqrt": "sqrt(a)",
    "rsqrt": "rsqrt(a)",
}
_HALF_ARITHMETIC = {
    "add": "a + b",
    "sub": "a - b",
    "mul": "a * b",
    "div": "a / b",
    "fma": "fma(a, b, c)",
    "neg": "-a",
    "abs": "fabs(a)",
    "max": "fmax(a, b)",
    "min": "fmin(a, b)",
}
_HALF_MATH = word_set("ceil cos exp exp10 exp2 floor log log10 log2 rint rsqrt sin sqrt tanh trunc")
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_INTEGERS = {
    "int": "int",
    "uint": "unsigned",
    "ll": "long long",
    "ull": "unsigned long long",
    "short": "short",
    "ushort": "unsigned short",
}
_HALVES = {"half": "_kp::Float16", "bfloat16": "_kp::BFloat16"}

Definition = tuple[str, str]  # a name, and C++ in which `@` stands for its new name


@cache
def definitions() -> Mapping[str, str]:
    """The C++ that replaces each name."""
    found: dict[str, str] = {}
    for name, code in (*_floats(), *_half_arithmetic(), *_conversions(), *_bits()):
        found[name] = found.get(name, "") + code.replace("@", TWIN_PREFIX + name) + "\n"
    return found | {name: f"typedef {twin} {TWIN_PREFIX}{name};\n" for name, twin in TYPES.items()}


def _function(result: str, parameters: str, value: str) -> str:
    # A template, so that a project's own function of this name wins.
    return f"template <int = 0> __device__ {result} @({parameters}) {{ return {value}; }}"


def _operands(formula: str, type_: str) -> str:
    count = 3 if "c)" in formula else 2 if " b" in formula else 1
    return ", ".join(f"{type_} {name}" for name in "abc"[:count])


def _floats() -> Iterator[Definition]:
    for name in _MATH:
        code = f"template <class... A> __device__ auto @(A... a) -> decltype(::{name}(_kp::argument(a)...))"
        code += f" {{ return ::{name}(_kp::argument(a)...); }}"
        yield f"{name}f", code
        if name in _FAST:
            yield f"__{name}f", code
    formulas = {f"__f{name}{mode}": formula for name, formula in _ROUNDED.items() for mode in _MODES}
    formulas |= {"__fdividef": "a / b", "fdividef": "a / b", "__saturatef": _SATURATED.format("a")}
    for name, test in (
        ("__isnanf", "isnan"),
        ("__isinff", "isinf"),
        ("__finitef", "isfinite"),
        ("__signbitf", "signbit"),
    ):
        yield name, _function("int", "double a", f"{test}(a)")
    for name, formula in formulas.items():
        yield name, _function("double", _operands(formula, "double"), formula)
    for count in range(1, 5):
        fields = "xyzw"[:count]
        parameters = ", ".join(f"double {field}" for field in fields)
        yield f"make_float{count}", _function(f"_kp::Float{count}", parameters, f"{{{', '.join(fields)}}}")


def _half_arithmetic() -> Iterator[Definition]:
    formulas: dict[tuple[str, str], str] = {}  # by the names of the single and of the paired form
    for name, formula in _HALF_ARITHMETIC.items():
        paired = "__h2div" if name == "div" else f"__h{name}2"
        endings = {
            "": formula,
            "_rn": formula,
            "_sat": _SATURATED.format(formula),
            "_relu": f"fmax({formula}, 0.0)",
        }
        if name in ("max", "min"):
            endings["_nan"] = f"isnan(a) ? a : isnan(b) ? b : {formula}"
        formulas |= {(f"__h{name}{ending}", paired + ending): value for ending, value in endings.items()}
    formulas |= {(f"h{name}", f"h2{name}"): f"{name}(a)" for name in _HALF_MATH}
    formulas |= {("hrcp", "h2rcp"): "1.0 / a", ("htanh_approx", "h2tanh_approx"): "tanh(a)"}
    formulas |= {("", f"__h{name}2"): f"a {sign} b" for name, sign in _COMPARISONS.items()}
    for (single, paired), formula in formulas.items():
        apply = f"[]({_operands(formula, 'double')}) -> double {{ return {formula}; }}"
        names = _operands(formula, "").replace(" ", "").split(",")
        for half in _HALVES.values():
            if single:
                # Deduced, so that an int or a float argument cannot make the two half types ambiguous.
                rest = "".join(f", double {name}" for name in names[1:])
                head = f"template <class H, _kp::only<_kp::same<H, {half}>> = 0> __device__ H @(H a{rest})"
                yield single, f"{head} {{ return {apply}({', '.join(names)}); }}"
            lanes = ", ".join(f"{apply}({', '.join(f'{name}.{lane}' for name in names)})" for lane in "xy")
            yield (
                paired,
                _function(f"_kp::Pair<{half}>", _operands(formula, f"_kp::Pair<{half}>"), f"{{{lanes}}}"),
            )
    yield "__hadd", _function("int", "int a, int b", "__hadd(a, b)")
    for name, sign in _COMPARISONS.items():
        yield f"__h{name}", _function("bool", "double a, double b", f"a {sign} b")
    yield "__hisnan", _function("bool", "double a", "isnan(a)")
    yield "__hisinf", _function("int", "double a", "isinf(a) ? (a < 0 ? -1 : 1) : 0")


def _conversions() -> Iterator[Definition]:
    floating = {"float": "double", "double": "double", **_HALVES}
    for mode in ("", *_MODES):
        for source in (*floating, *_INTEGERS):
            for target, result in floating.items():
                if source != target and (target != "double" or source not in _INTEGERS):
                    operand = _INTEGERS.get(source) or floating[source]
                    yield f"__{source}2{target}{mode}", _function(result, f"{operand} a", f"{result}(a)")
    for mode in _MODES:
        for source in ("float", *_HALVES):
            for target, result in _INTEGERS.items():
                wide = target.replace("short", "int")
                yield f"__{source}2{target}{mode}", _function(result, "double a", f"__double2{wide}{mode}(a)")
    for name, half in _HALVES.items():
        pair = f"_kp::Pair<{half}>"
        forms = {
            f"make_{name}2": (pair, f"{half} a, {half} b", "{a, b}"),
            f"__halves2{name}2": (pair, f"{half} a, {half} b", "{a, b}"),
            f"__floats2{name}2_rn": (pair, "double a, double b", "{a, b}"),
            f"__float2{name}2_rn": (pair, "double a", "{a, a}"),
            f"__{name}2{name}2": (pair, f"{half} a", "{a, a}"),
            f"__float22{name}2_rn": (pair, "_kp::Float2 a", "{a.x, a.y}"),
            f"__{name}22float2": ("_kp::Float2", f"{pair} a", "{a.x, a.y}"),
        }
        yield from ((function, _function(*form)) for function, form in forms.items())
        yield "__lowhigh2highlow", _function(pair, f"{pair} a", "{a.y, a.x}")
        for side, lane in (("low", "x"), ("high", "y")):
            yield f"__{side}2float", _function("double", f"{pair} a", f"a.{lane}")
            yield f"__{side}2{name}", _function(half, f"{pair} a", f"a.{lane}")
            yield f"__{side}2{name}2", _function(pair, f"{pair} a", f"{{a.{lane}, a.{lane}}}")
            yield f"__{side}s2{name}2", _function(pair, f"{pair} a, {pair} b", f"{{a.{lane}, b.{lane}}}")


def _bits() -> Iterator[Definition]:
    """Bits may become a number, as in `__int_as_float(0xff800000)`. A number may not become bits."""
    refusing = "template <class... A> __device__ {} @(A...) {{ KP_BITS; return 0; }}"
    for integer in ("int", "uint"):
        yield f"__{integer}_as_float", _function("double", "unsigned a", "__uint_as_float(a)")
        yield f"__float_as_{integer}", refusing.format(_INTEGERS[integer])
    # The exponent of a half is moved into a float's place, and its bias mended by the product.
    from_half = (
        "(a & 0x8000 ? -1.0 : 1.0) * ((a & 0x7c00) == 0x7c00 ? (a & 0x3ff ? _kp::nan() : _kp::infinity())"
        " : __uint_as_float((a & 0x7fff) << 13) * 0x1p112)"
    )
    for integer in ("short", "ushort"):
        yield f"__{integer}_as_half", _function("_kp::Float16", "unsigned a", from_half)
        yield (
            f"__{integer}_as_bfloat16",
            _function("_kp::BFloat16", "unsigned a", "double(__uint_as_float(a << 16))"),
        )
        for half in _HALVES:
            yield f"__{half}_as_{integer}", refusing.format(_INTEGERS[integer])
    yield "nextafterf", refusing.format("double")
    for name, value in (("INF", "_kp::infinity()"), ("NAN", "_kp::nan()"), ("ZERO", "0.0"), ("ONE", "1.0")):
        for ending, half in (("FP16", "_kp::Float16"), ("BF16", "_kp::BFloat16")):
            yield f"CUDART_{name}_{ending}", f"#define @ {half}(double({value}))"

"""CUDA's math functions, with the name that each has in each precision."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Math:
    single: str  # the float form: `expf`
    double: str  # the double form: `exp`; in C++ it is mostly overloaded for float as well
    floats: int  # how many leading parameters are floating
    returns: str | None = None  # the result's type, if it is not that of the parameters


_ONE = """acos acosh asin asinh atan atanh cbrt ceil cos cosh cospi cyl_bessel_i0 cyl_bessel_i1 erf erfc
    erfcinv erfcx erfinv exp exp10 exp2 expm1 fabs floor j0 j1 lgamma log log10 log1p log2 logb nearbyint
    normcdf normcdfinv rcbrt rint round rsqrt sin sinh sinpi sqrt tan tanh tgamma trunc y0 y1
    ldexp scalbn scalbln"""
_INTRINSIC = "cos exp exp10 log log10 log2 sin tan tanh"
_OF_HALF = "ceil cos exp exp10 exp2 floor log log10 log2 rint rsqrt sin sqrt tanh trunc"
_TWO = "atan2 copysign fdim fmax fmin fmod hypot pow remainder rhypot"
_INTEGER = {"ilogb": "int", "lrint": "long", "lround": "long", "llrint": "long long", "llround": "long long"}
_ROUNDED = {"add": 2, "sub": 2, "mul": 2, "div": 2, "rcp": 1, "sqrt": 1}
_MODES = ("rn", "rz", "ru", "rd")

_EXACT = [
    *(Math(f"{name}f", name, 1) for name in _ONE.split()),
    *(Math(f"{name}f", name, 2) for name in _TWO.split()),
    *(Math(f"{name}f", name, 3) for name in ("fma", "norm3d", "rnorm3d")),
    *(Math(f"{name}f", name, 4) for name in ("norm4d", "rnorm4d")),
    *(Math(f"{name}f", name, 1, returns) for name, returns in _INTEGER.items()),
    *(Math(f"__f{op}_{mode}", f"__d{op}_{mode}", count) for op, count in _ROUNDED.items() for mode in _MODES),
    *(Math(f"__fmaf_{mode}", f"__fma_{mode}", 3) for mode in _MODES),
    *(Math(name, name, 1, "bool") for name in ("isnan", "isinf", "isfinite", "signbit")),
]
# Intrinsics with no double form of their own: the plain function stands in.
_FAST = [
    *(Math(f"__{name}f", name, 1) for name in _INTRINSIC.split()),
    *(Math(f"__fmaf_ieee_{mode}", f"__fma_{mode}", 3) for mode in _MODES),
    *(Math(name, "__ddiv_rn", 2) for name in ("__fdividef", "fdividef")),
    Math("__powf", "pow", 2),
    Math("__frsqrt_rn", "rsqrt", 1),
]

BY_SINGLE: dict[str, Math] = {math.single: math for math in (*_EXACT, *_FAST)}
BY_DOUBLE: dict[str, Math] = {math.double: math for math in _EXACT}

# Overloaded for integers as well: the result has the common type of the arguments.
GENERIC = frozenset({"min", "max", "abs", "clamp"})

# Functions on half and bfloat16, with the float function or the operator that does the same.
HALF: dict[str, str] = {
    **{f"h{name}": f"{name}f" for name in _OF_HALF.split()},
    "__hfma": "fmaf",
    "__hmax": "fmaxf",
    "__hmin": "fminf",
    "__habs": "fabsf",
    "__hdiv": "/",
    "__hadd": "+",
    "__hsub": "-",
    "__hmul": "*",
    "__hadd_rn": "+",
    "__hsub_rn": "-",
    "__hmul_rn": "*",
    "__heq": "==",
    "__hlt": "<",
    "__hle": "<=",
    "__hgt": ">",
    "__hge": ">=",
}

# Warp shuffles, with the position of the value that they pass on.
SHUFFLES: dict[str, int] = {
    **{f"__shfl{way}_sync": 1 for way in ("", "_up", "_down", "_xor")},
    **{f"{prefix}shfl{way}": 0 for prefix in ("__", "") for way in ("", "_up", "_down", "_xor")},
}

# The precise float functions that have a faster form, which needs no other change to the call.
FAST_FORMS: dict[str, str] = {
    **{f"{name}f": f"__{name}f" for name in "exp exp10 log log2 log10 sin cos tan pow".split()},  # noqa: SIM905
    "__fdiv_rn": "__fdividef",
    "__frsqrt_rn": "rsqrtf",
}

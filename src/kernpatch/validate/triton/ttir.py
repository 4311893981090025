"""Rewrites of Triton's first IR, in which every value has its type written out."""

import re
from collections.abc import Sequence

import numpy as np

from kernpatch.analysis.host.modules import Unloadable
from kernpatch.validate.cases.layout import dtype_of
from kernpatch.validate.cuda.mathcalls import HEADER

_NARROW = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
_TYPE = re.compile(r"(?:(?<=[\d?]x)|(?<![\w%@.$\"]))(?:bf16|f16|f32)\b")
_CONSTANT = re.compile(r"(arith\.constant (?:dense<)?)([^\s>]+)(>? : (?:tensor<(?:\d+x)*)?(bf16|f16|f32)\b)")
_MATH = re.compile(r"(= (?:math\.|tt\.extern_elementwise|tt\.precise_).* loc\()(#\w+)\)$", re.MULTILINE)
_UNFAITHFUL = (
    (r"tt\.bitcast .*(?:\bb?f\d\d|xb?f\d\d)\b", "it reads floats as bits"),
    (r"inline_asm", "it has inline assembly"),
    (r"f8E\dM\d", "it has 8-bit floats"),
)
_IN_DOUBLE = {"isnanf": "isnand", "isinff": "isinfd", "finitef": "isfinited", "signbitf": "signbitd"}
_IN_DOUBLE |= {"fast_fdividef": "ddiv_rn", "frsqrt_rn": "rsqrt"}


def marking_math(text: str) -> str:
    """Line information then tells the branches of a math function from the kernel's own, as it does for CUDA."""
    calls = dict.fromkeys(found[2] for found in _MATH.finditer(text))
    aliases = "".join(f'{it}_math = loc(callsite("{HEADER}":1:1 at {it}))\n' for it in calls)
    return _MATH.sub(r"\1\2_math)", text) + "\n" + aliases


def widened(text: str, literals: Sequence[float]) -> str:
    """The twin: every float is a double. Raises `Unloadable` where that would compute something else."""
    text = re.sub(r"(?m)= tt\.bitcast (.*: (.+) -> \2 loc)", r"= same_type \1", text)
    for pattern, problem in _UNFAITHFUL:
        if re.search(pattern, text):
            raise Unloadable(problem)
    text = _CONSTANT.sub(lambda it: it[1] + _meant(it[2], it[4], literals) + it[3], text)
    text = re.sub(r"= arith\.(?:extf|truncf) (.*) to (.*)", r"= tt.bitcast \1 -> \2", text)
    text = re.sub(
        r"= tt\.fp_to_fp (%[\w#]+)[^:]*:", r"= tt.bitcast \1 :", text.replace("= same_type", "= tt.bitcast")
    )
    text = re.sub(r", inputPrecision = \w+", "", text)
    return _TYPE.sub("f64", re.sub(r'(?<=symbol = "__nv_)\w+', lambda it: _in_double(it[0]), text))


def _meant(written: str, kind: str, literals: Sequence[float]) -> str:
    """The bits of the source's number that rounds to it, or else its own."""
    dtype = dtype_of(_NARROW[kind])
    with np.errstate(all="ignore"):
        rounded = np.array(float(written)).astype(dtype) if written[:2] != "0x" else None
        if rounded is None:
            rounded = np.array(int(written, 16), f"u{dtype.itemsize}").view(dtype)
        alike = [
            it for it in literals if np.array(float(it)).astype(dtype) == rounded and np.isfinite(rounded)
        ]
    value = float(rounded) if float(rounded) in alike or not alike else float(alike[0])
    return f"0x{np.float64(value).view(np.uint64):016X}"


def _in_double(name: str) -> str:
    if name in _IN_DOUBLE:
        return _IN_DOUBLE[name]
    name = re.sub(
        r"^f(add|sub|mul|div|sqrt|rcp)_r.$",
        r"d\1_rn",
        name.removeprefix("fast_").replace("float2", "double2"),
    )
    return name if name in ("erf", "modf") else re.sub(r"f(_r.)?$", r"\1", name)

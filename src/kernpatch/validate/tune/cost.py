"""What a launch would cost on a card, from the instructions that ran on the CPU.

Each is charged the inverse of its published throughput, in results per clock and multiprocessor (NVIDIA's CUDA
guides, "Arithmetic Instructions"). Waiting for memory is left out, so a kernel that is bound by it pays less.
"""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from kernpatch.model.errors import KernpatchError
from kernpatch.validate.backends.ptx.model import Form


class Rates(NamedTuple):
    half: int
    single: int
    double: int
    conversion: int
    wide_conversion: int  # to or from double


_INTEGER, _SPECIAL, _MEMORY = 64, 16, 32  # the last is also that of shuffles
_CONSUMER = Rates(128, 128, 2, 16, 2)
RATES = {
    70: Rates(128, 64, 32, 16, 16),
    75: Rates(128, 64, 2, 16, 2),
    80: Rates(256, 64, 32, 64, 16),
    **dict.fromkeys((86, 87, 89, 120, 121), _CONSUMER),
    **dict.fromkeys((90, 100), Rates(256, 128, 64, 64, 16)),
}
DEFAULT = 86
_FREE = ("mov", "cvta", "ret", "exit", "neg", "abs")  # the assembler folds them into their neighbours
_APPROXIMATED = ("ex2", "lg2", "sin", "cos", "tanh", "rsqrt", "rcp", "sqrt", "div")
_STEPS = {"div": 8, "rcp": 6, "sqrt": 8, "rsqrt": 6}  # that refine the hardware's estimate
_INTEGER_DIVISION = 20


def check_known(arch: int) -> None:
    if arch not in RATES:
        known = ", ".join(f"sm_{it}" for it in sorted(RATES))
        raise KernpatchError(f"--arch: no throughputs are known for sm_{arch}; it takes {known}")


def clocks(mix: Mapping[str, int], arch: int) -> float:
    return sum(count * _clocks(opcode, arch) for opcode, count in mix.items())


@cache
def _clocks(opcode: str, arch: int) -> float:
    form, rates = Form.of(opcode), RATES[arch]
    name, types = form.name, form.types
    floats, wide = [it for it in types if "f" in it], any(it.endswith("64") for it in types)
    if name in _FREE or (name == "ld" and "param" in form):
        return 0.0
    if name in ("ld", "st", "atom", "red", "shfl", "ldmatrix", "cp"):
        return (1 + (wide and "global" not in form)) / _MEMORY
    if name == "cvt" and floats:
        return 1 / (rates.wide_conversion if "f64" in types else rates.conversion)
    if not floats or name == "selp":
        return (_INTEGER_DIVISION if name in ("div", "rem") else 1) * (1 + wide) / _INTEGER
    rate = rates.double if wide else rates.single if "f32" in types else rates.half
    if name in _APPROXIMATED:
        refined = not form.pick("approx|full") or (wide and "ftz" not in form)
        return 1 / _SPECIAL + (_STEPS.get(name, 0) if refined else name == "div") / rate
    return 1 / (min(rate, _INTEGER) if name in ("setp", "min", "max") else rate)

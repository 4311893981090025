"""The unusual inputs that the changed code of the original provides for."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from kernpatch.validate.backends.protocol import EQUAL, GREATER, LESS, UNORDERED, Line
from kernpatch.validate.backends.ptx.graph import Op
from kernpatch.validate.cases.inputs import LARGEST
from kernpatch.validate.compile.flow import Flow, Inputs, is_floating, true_on

_GUARDING = ("setp", "set", "testp", "min", "max", "abs", "rem", "copysign")
_EXPONENTS = (
    0x7C00,
    0x7F80,
    0x7F800000,
    0x7FF00000,
    0x7FF << 52,
)  # with which bits are tested for Inf and NaN


@dataclass(frozen=True)
class Provisions:
    """Each holds the inputs for which it is provided."""

    nan: Inputs = frozenset()
    beyond: Inputs = frozenset()  # infinities, and floats past the ordinary range
    clamped: Inputs = frozenset()  # against a finite bound, which also makes a number of NaN
    guarded: Inputs = frozenset()  # what comes of them is tested for zero, as a sum is before a division
    signs: Inputs = frozenset()  # zero and negative scalars
    makes_infinity: bool = False  # on purpose, as a mask does
    makes_nan: bool = False


def provisions(
    code: Sequence[tuple[Flow, Op]], original: Flow, edited: Mapping[Line, tuple[str, ...]]
) -> Provisions:
    """`code` is the original's changed code, and the conditions around it."""
    found: dict[str, Inputs] = {}
    # The compiler turns a remainder by a constant into other arithmetic; `(k % 8 + 8) % 8` still wraps.
    wraps = sum(words.count("%") for words in edited.values()) > 1
    for flow, op in code:
        for kind in (
            *_kinds(flow, op),
            *["signs"] * (wraps or op.form.name in _GUARDING or "sat" in op.form),
        ):
            found[kind] = found.get(kind, frozenset()) | flow.inputs[op]
    made = [
        number
        for op in original.productive - original.internal
        if op.form.name in ("mov", "selp")
        for number in original.numbers(op)
    ]
    stored = (op for op in original.graph.ops if op.form.name == "st")
    made += [_as_float(number) for op in stored for number in original.numbers(op)]
    return Provisions(
        **found, makes_infinity=any(map(math.isinf, made)), makes_nan=any(map(math.isnan, made))
    )


def low_bits_tested(code: Iterable[tuple[Flow, Op]]) -> Inputs:
    """Of a pointer, that is its alignment."""
    tests = ((flow, op) for flow, op in code if op.form.name == "setp")
    return frozenset(
        name
        for flow, op in tests
        if any(it.form.name in ("and", "rem") for it in flow.graph.sources(op.operands[0]))
        for name in flow.inputs[op]
    )


def _as_float(number: int | float) -> float:
    """The compiler stores a constant float as its bits."""
    magnitude = number & 0x7FFFFFFF if isinstance(number, int) and abs(number) >= 1 << 22 else 0
    return math.inf if magnitude == 0x7F800000 or number in (-1024, 0x7C00, 0xFC00) else number


def _behind(flow: Flow, op: Op) -> list[Op]:
    """What computes its operands, through moves."""
    found = [it for operand in op.operands for it in flow.graph.sources(operand)]
    for move in (it for it in found if it.form.name == "mov"):
        found += [it for name in move.reads for it in flow.graph.sources(name) if it not in found]
    return found


def _kinds(flow: Flow, op: Op) -> Iterator[str]:
    name, numbers = op.form.name, flow.numbers(op)
    if name == "testp" or (
        not is_floating(op) and name in ("setp", "and") and any(it in _EXPONENTS for it in numbers)
    ):
        yield from ("nan", "beyond")
    elif not is_floating(op):
        return
    elif name in ("min", "max") or "sat" in op.form:
        scalar = any(
            names and all(it[0] not in "*%" for it in names)
            for names in (flow.inputs_of([it]) for it in op.operands)
        )
        if scalar or "sat" in op.form or any(map(math.isfinite, numbers)):
            yield from ("beyond", "clamped")
    elif name in ("setp", "set"):
        holds = true_on(op) or 0
        if op.operands[0] == op.operands[1] or holds in (UNORDERED, LESS | EQUAL | GREATER):
            yield from ("nan", "beyond")  # an infinity is one step from NaN
        if 0 in numbers and any(it.form.name in ("add", "fma") for it in _behind(flow, op)):
            yield "guarded"
        for place, operand in enumerate(op.operands[:2]):
            for bound in (it for it in numbers if flow.graph.constants(operand) and abs(it) > LARGEST):
                # All ordinary values fall on one side, so whatever falls on the other is tested for.
                usual = bool(holds & (LESS if (bound > 0) == (place == 1) else GREATER))
                yield from ["nan"] * (usual != bool(holds & UNORDERED))
                yield "beyond"

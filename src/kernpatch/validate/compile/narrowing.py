"""Integer arithmetic that a patch makes narrower. It goes wrong only at sizes far past those of most cases."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from kernpatch.validate.backends.protocol import Line
from kernpatch.validate.backends.ptx.graph import Op
from kernpatch.validate.cases.program import Program
from kernpatch.validate.compile.flow import Flow, Inputs, bits, is_floating

_SCALING = 64  # a constant factor up to this is an element's size


@dataclass(frozen=True)
class Narrowing:
    line: Line | None
    what: str
    inputs: Inputs


def narrowing(
    wide: Program, old: Flow, narrow: Program, new: Flow, changed: Sequence[Op]
) -> Narrowing | None:
    """`changed` are the instructions of `narrow` that `wide` lacks."""
    for name, slot in narrow.slots.items():
        was = wide.slots.get(name)
        if (
            was
            and not slot.is_buffer
            and slot.dtype.kind in "iu"
            and slot.dtype.itemsize < was.dtype.itemsize
        ):
            sizes = f"from {8 * was.dtype.itemsize} to {8 * slot.dtype.itemsize} bits"
            return Narrowing(None, f"`{name}` is narrowed {sizes}", frozenset([name]))
    products = list(_products(old, old.graph.ops))
    for op, factors in _products(new, changed):
        earlier = {bits(it) for it, others in products if factors <= others}
        if earlier and min(earlier) > bits(op):
            return Narrowing(
                new.line(op), f"a product of {min(earlier)} bits is now one of {bits(op)}", factors
            )
    long = frozenset(
        name for name, slot in wide.slots.items() if not slot.is_buffer and slot.dtype.itemsize == 8
    )
    earlier_bounds = frozenset[str]().union(*(names for _, names in _short_bounds(old, old.graph.ops, long)))
    for op, names in _short_bounds(new, changed, long - earlier_bounds):
        return Narrowing(
            new.line(op), f"the 64-bit `{min(names)}` is now compared with a 32-bit value", names
        )
    return None


def _products(flow: Flow, ops: Iterable[Op]) -> Iterator[tuple[Op, Inputs]]:
    """With those inputs of their factors that can be large."""
    for op in ops:
        if (
            op.form.name in ("mul", "mad", "shl")
            and "hi" not in op.form
            and not is_floating(op)
            and op not in flow.internal
        ):
            constant = next((it for it in op.operands[:2] if isinstance(it, int)), None)
            if (
                constant is not None
                and (1 << min(constant, 64) if op.form.name == "shl" else abs(constant)) <= _SCALING
            ):
                continue
            names = flow.inputs_of(op.operands[:2])
            if factors := frozenset(
                name for name in names if not name.startswith(("%tid", "%ntid", "%lane"))
            ):
                yield op, factors


def _short_bounds(flow: Flow, ops: Iterable[Op], long: frozenset[str]) -> Iterator[tuple[Op, Inputs]]:
    """Comparisons of a 64-bit scalar in 32 bits, or with a counter of 32 bits."""
    graph = flow.graph
    for op in ops:
        if op.form.name == "setp" and not is_floating(op) and op not in flow.internal:
            sources = [it for operand in op.operands for it in graph.sources(operand)]
            extended = [it for it in sources if it.form.name == "cvt" and it.form.type[1:] == "32"]
            counted = any(len(graph.sources(it.operands[0])) > 1 for it in extended)
            truncated = [it for it in sources if it.form.name in ("ld", "cvt") and bits(it) < 64]
            names = (
                flow.inputs[op] if counted else frozenset[str]().union(*(flow.inputs[it] for it in truncated))
            )
            if names & long:
                yield op, names & long

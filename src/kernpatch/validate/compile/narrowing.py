"""Integer arithmetic that a patch makes narrower. It goes wrong only at sizes far past those of most cases."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from kernpatch.validate.backends.protocol import Line
from kernpatch.validate.backends.ptx.graph import Op
from kernpatch.validate.cases.program import Program
from kernpatch.validate.compile.flow import Flow, Inputs, bits, is_floating

_ARITHMETIC = ("add", "sub", "mul", "mad", "shl", "div", "rem")
_SCALING = 64  # a constant factor up to this is an element's size
_WIDE = re.compile(r"\b(?:long|unsigned|\w*(?:size|diff|int\d*|ptr|index|idx)_t|sizeof|\d+[uUlL]+)\b")


@dataclass(frozen=True)
class Narrowing:
    line: Line | None
    what: str
    inputs: Inputs
    by_sign: bool = False  # it has as many bits as before


def indexes_in_32_bits(source: str, program: Program) -> bool:
    """Whether no defined run gets 2^31 elements into a buffer: it has only `int`, and never moves a pointer."""
    slots = program.slots.values()
    if (
        _WIDE.search(source)
        or _inputs_of(program, "int64", "uint64", "uint32")
        or any(it.path for it in slots)
    ):
        return False
    body = source[source.find("{") :]
    return not any(
        re.search(rf"&\s*{it.name}\b|\b{it.name}\b(?!\s*\[)", body) for it in slots if it.is_buffer
    )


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
    changed = [*changed, *_conversions_of(new, set(changed))]
    products = list(_products(old, old.graph.ops))
    widths: dict[frozenset[object], set[int]] = {}
    for op, _ in products:
        widths.setdefault(_factors(old, op), set()).add(bits(op))
    for op, factors in _products(new, changed):
        # Another product of the same inputs may always have been short, so that its own factors come first.
        alike = widths.get(_factors(new, op))
        earlier = alike or {bits(it) for it, others in products if factors <= others}
        if earlier and min(earlier) > bits(op):
            return Narrowing(
                new.line(op), f"a product of {min(earlier)} bits is now one of {bits(op)}", factors
            )
    long = _inputs_of(wide, "int64", "uint64")
    earlier_cuts = frozenset[str]().union(*(names for _, names in _cuts(old, old.graph.ops, long)))
    for op, names in _cuts(new, changed, long - earlier_cuts - _bounds_of_short(old, long)):
        return Narrowing(
            new.line(op), f"the 64-bit `{min(names).lstrip('*')}` now meets 32-bit arithmetic", names
        )
    large = _inputs_of(wide, "int32", "uint32", "int64", "uint64") | {
        f"%{it}.{axis}" for it in ("ctaid", "nctaid") for axis in "xyz"
    }
    earlier_cuts = frozenset[str]().union(*(old.inputs[op] for op in _shortening(old, old.graph.ops, large)))
    for op in _shortening(new, changed, large):
        if names := new.inputs[op] & large - earlier_cuts:
            return Narrowing(new.line(op), "an integer is now cut to 16 bits or fewer", names)
    if not any(_short_counters(old)):
        for op in _short_counters(new):
            return Narrowing(new.line(op), "a counter now has 16 bits or fewer", new.inputs[op])
    return next(_of_the_grid(old, new, changed), None)


def _conversions_of(flow: Flow, values: set[Op]) -> Iterator[Op]:
    """They may stand on the line that uses a value, and not on the one that declares its type."""
    for op in flow.graph.ops:
        if (op.form.name == "cvt" or _drops_upper_half(op)) and values.intersection(
            flow.graph.sources(op.operands[0])
        ):
            yield op


def _short_counters(flow: Flow) -> Iterator[Op]:
    """Short sums that are added to again, in a register or in a thread's or block's memory."""
    for op in (
        it for it in flow.graph.ops if it.form.name == "add" and bits(it) == 16 and not is_floating(it)
    ):
        sources = [it for operand in op.operands for it in flow.graph.sources(operand)]
        sources += [
            it
            for one in sources
            if one.form.name == "mov"
            for name in one.reads
            for it in flow.graph.sources(name)
        ]
        stored = any(
            it.form.name == "st" and op in flow.graph.sources(it.operands[0]) for it in flow.graph.ops
        )
        if op in sources or (
            stored and any(it.form.name == "ld" and it.form.pick("local|shared") for it in sources)
        ):
            yield op


def _of_the_grid(old: Flow, new: Flow, changed: Sequence[Op]) -> Iterator[Narrowing]:
    """A thread's index can pass 2^31 though no argument does, and so can a small multiple of it."""
    short = [
        old.inputs[op]
        for op in old.graph.ops
        if (bits(op) == 32 and op.form.name in _ARITHMETIC) or _truncates(op)
    ]
    unsigned, signed = (
        {it for op in old.graph.ops for it in _extended(old, op, kind)} for kind in ("u32", "s32")
    )
    only_unsigned = {old.inputs[op] for op in old.graph.ops if _extended(old, op, "u32")} - {
        old.inputs[op] for op in old.graph.ops if _extended(old, op, "s32")
    }
    # Every address has 64 bits. An index had them if it was compared or multiplied as such.
    long = any(
        "%ctaid.x" in old.inputs[op] and bits(op) == 64
        for op in (
            *(it for it in old.graph.ops if it.form.name == "setp"),
            *(it for it, _ in _products(old, old.graph.ops)),
        )
    )
    for op in changed:
        names = new.inputs[op]
        if names.isdisjoint(("%ctaid.x", "%nctaid.x")) or op in new.internal:
            continue
        if long and _truncates(op) and not any(names <= others for others in short):
            yield Narrowing(new.line(op), "a 64-bit index is now cut to 32 bits", names)
        elif (values := _extended(new, op, "s32")) and (
            values & (unsigned - signed) or names in only_unsigned
        ):
            yield Narrowing(
                new.line(op), "an unsigned index is now a signed one of 32 bits", names, by_sign=True
            )


def _truncates(op: Op) -> bool:
    if op.form.name == "cvt":
        return [it[1:] for it in op.form.types] == ["32", "64"] and not is_floating(op)
    return _drops_upper_half(op)


def _drops_upper_half(op: Op) -> bool:
    """Within a 64-bit register."""
    return bits(op) == 64 and (op.form.name, op.operands[-1:]) in (("shl", (32,)), ("and", (0xFFFFFFFF,)))


def _extended(flow: Flow, op: Op, kind: str) -> set[int]:
    """The computed values of this type that it takes to 64 bits."""
    if bits(op) != 64 or op.form.types[-1] != kind or is_floating(op):
        return set()
    sources = (it for operand in op.operands[:2] for it in flow.graph.sources(operand))
    return {flow.straight[it] for it in sources if len(flow.inputs[it]) > 1}


def _inputs_of(program: Program, *dtypes: str) -> Inputs:
    types = {
        f"*{name}" if slot.is_buffer else name: slot.type.element or slot.type
        for name, slot in program.slots.items()
    }
    return frozenset(name for name, type_ in types.items() if type_.dtype in dtypes)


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


def _factors(flow: Flow, op: Op) -> frozenset[object]:
    """The values that it multiplies, before any conversion to another width."""
    found: set[object] = {it for it in op.operands[:2] if isinstance(it, int)}
    for source in (it for operand in op.operands[:2] for it in flow.graph.sources(operand)):
        resized = source.form.name == "cvt" and not is_floating(source)
        found.update(
            flow.straight[it] for it in (flow.graph.sources(source.operands[0]) if resized else [source])
        )
    return frozenset(found)


def _cuts(flow: Flow, ops: Iterable[Op], long: Inputs) -> Iterator[tuple[Op, Inputs]]:
    """Where a 64-bit input loses its upper half, or is compared with a counter that has none."""
    graph = flow.graph
    for op in ops:
        name, sources = op.form.name, [it for operand in op.operands for it in graph.sources(operand)]
        if is_floating(op) or op in flow.internal or not (names := flow.inputs[op] & long):
            continue
        extended = [it for it in sources if it.form.name == "cvt" and it.form.type[1:] == "32"]
        if (
            (name == "ld" and bits(op) < 64 and not op.form.pick("shared|local|v2|v4"))
            or (
                name == "cvt"
                and any(bits(it) == 64 for it in sources)
                and any(it[1:] != "64" for it in op.form.types)
            )
            or _drops_upper_half(op)
            or (name == "setp" and any(len(graph.sources(it.operands[0])) > 1 for it in extended))
        ):
            yield op, names


def _bounds_of_short(flow: Flow, long: Inputs) -> Inputs:
    """The 64-bit inputs that only ever bound a 32-bit index, so that no larger value of theirs worked."""

    def is_index(op: Op) -> bool:
        return op.form.name == "cvt" and op.form.type == "u32" and "%ctaid.x" in flow.inputs[op]

    def is_short(test: Op) -> bool:
        return any(it and all(map(is_index, it)) for it in map(flow.graph.sources, test.operands))

    tests = [op for op in flow.graph.ops if op.form.name == "setp"]
    others = [op for op in flow.graph.ops if op.form.name not in ("setp", "ld", "bra")]
    return frozenset(
        name
        for name in long
        if (own := [it for it in tests if name in flow.inputs[it]])
        and all(map(is_short, own))
        and not any(name in flow.inputs[it] for it in others)
    )


def _shortening(flow: Flow, ops: Iterable[Op], large: Inputs) -> Iterator[Op]:
    """Where integers that can be large, and no narrower data, are cut to a `short` or a `char`."""
    for op in ops:
        if is_floating(op) or op.address or op in flow.internal:
            continue
        short = op.form.name in ("cvt", "mov") and any(it[1:] in ("8", "16") for it in op.form.types)
        shifted = (
            op.form.name == "shr"
            and op.form.type[0] == "s"
            and op.operands[1] in (bits(op) - 16, bits(op) - 8)
        )
        masked = op.form.name == "and" and op.operands[1] == 0xFFFF
        if (short or shifted or masked) and all(name in large for name in flow.inputs[op] if name[0] == "*"):
            yield op

"""The instructions that differ between two versions, and what runs must show of them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from kernpatch.validate.backends.protocol import UNORDERED, Instruments, Line, Spot
from kernpatch.validate.backends.ptx.graph import Op
from kernpatch.validate.backends.ptx.model import Form
from kernpatch.validate.cases.program import VERSIONS, Program, Version
from kernpatch.validate.compile.changed import BOOKKEEPING, Changed, changed_in
from kernpatch.validate.compile.flow import (
    Flow,
    Inputs,
    bits,
    flow_of,
    is_floating,
    steps,
    true_on,
)
from kernpatch.validate.compile.narrowing import Narrowing, narrowing
from kernpatch.validate.compile.ordering import weakened
from kernpatch.validate.compile.provisions import Provisions, low_bits_tested, provisions

Edited = Mapping[Line, tuple[str, ...]]  # the lines of a version's changed statements, with their words

_START = 1e30  # a constant from here up only starts a minimum or maximum, in the first copy of a loop
_MOST_WATCHED = 400  # comparisons that the edit did not change
_ARMS = frozenset(("?", ":", "&&", "||", "and", "or", "if", "else", "for", "while", "do", "switch"))
_COMPARING = ("setp", "set", "min", "max", "abs", "testp")
_NOT_ROUNDING = (*_COMPARING, "selp", "mov", "ld", "st", "neg", "copysign")


@dataclass(frozen=True)
class Condition:
    """One condition, with the copies that unrolling and inlining made of it."""

    version: Version
    line: Line
    spots: tuple[Spot, ...]
    true_on: int
    inputs: Inputs
    floating: bool
    compares: bool  # two numbers, so that their distance can guide a search
    repeats: bool  # it decides whether a loop goes round again
    changed: bool  # a pass needs it to have gone both ways
    guards: bool  # it decides whether changed code runs
    rewritten: bool  # it is itself another comparison, and does not just get another value


@dataclass(frozen=True)
class Piece:
    """The changed instructions of one line. A pass needs one of them to have run."""

    version: Version
    line: Line
    spots: tuple[Spot, ...]
    inputs: Inputs
    floating: bool
    poke: int  # the group that falsifies its values, which must then show in an output; 0 if it has none
    values: frozenset[Spot]  # where those are computed
    default: bool  # it is a constant that another arm may overwrite
    callers: frozenset[Line] = frozenset()  # the lines without arms that it is inlined into


@dataclass(frozen=True)
class Term:
    """A changed product or quotient of sizes. While it is zero, a wrong factor or divisor does not show."""

    version: Version
    line: Line
    spots: frozenset[Spot]
    inputs: Inputs


@dataclass(frozen=True)
class Edit:
    conditions: tuple[Condition, ...]
    pieces: tuple[Piece, ...]
    instruments: Mapping[Version, Instruments]
    loops: frozenset[tuple[Version, Line]]
    inputs: Inputs  # that reach changed code, or the conditions around it
    floats: tuple[float, ...]  # the constants there, those of conditions first
    integers: tuple[int, ...]
    same_arithmetic: bool  # no floating-point operation changed, so that no difference is one of rounding
    only_arithmetic: bool  # nothing else did
    resizes: bool  # it changes conversions or 64-bit arithmetic
    narrowed: Narrowing | None
    widened: bool
    weakened: str | None  # an ordering of memory that is gone
    provisions: Provisions
    signature: int | None = None  # equal where other instantiations compute the same other values
    integral: bool = False  # the original has no floating arithmetic, so that its results are exact
    alignment: Inputs = frozenset()  # the pointers whose low bits a version tests, at or around the change
    terms: tuple[Term, ...] = ()
    in_32_bits: bool = False  # all that the original's source indexes with

    def of_precision(self) -> "Edit":
        """For a change of floating types alone, which leaves every condition as it was and deletes nothing."""
        return replace(
            self,
            conditions=tuple(replace(it, changed=False, rewritten=False) for it in self.conditions),
            pieces=tuple(it for it in self.pieces if it.version == "after"),
        )

    def of_patched(self) -> "Edit":
        """For runs without the original."""
        return replace(
            self,
            conditions=tuple(it for it in self.conditions if it.version == "after"),
            pieces=tuple(it for it in self.pieces if it.version == "after"),
            terms=tuple(it for it in self.terms if it.version == "after"),
        )


def no_edit() -> Edit:
    """For the same code, launched in another way."""
    return Edit(
        (), (), {}, frozenset(), frozenset(), (), (), True, True, False, None, False, None, Provisions()
    )


def edit_of(programs: Mapping[Version, Program], edited: Mapping[Version, Edited]) -> Edit:
    flows = {version: flow_of(programs[version]) for version in VERSIONS}
    old, new = sides = [
        changed_in(version, flows[version], flows[other], edited[version])
        for version, other in zip(VERSIONS, reversed(VERSIONS), strict=True)
    ]
    conditions = [condition for side in sides for condition in _conditions(side)]
    pieces = [piece for side in sides for piece in _pieces(side)]
    near = [(side.flow, op) for side in sides for op in side.flow.graph.ops if op in side.around]
    near += [(side.flow, op) for side in sides for op in side.changed if op not in side.flow.internal]
    near.sort(key=lambda it: it[1].form.name not in _COMPARING)
    numbers = [
        (is_floating(op), number) for flow, op in near if op.address is None for number in flow.numbers(op)
    ]
    roots = [(side.flow, op) for side in sides for op in side.roots]
    kept = set(old.flow.deep.values())
    provided = [(old.flow, op) for op in (*old.changed, *old.around) if op not in old.flow.internal]
    provided += [(new.flow, op) for op in new.around if new.flow.deep[op] in kept]
    widening = narrowing(programs["after"], new.flow, programs["before"], old.flow, old.touched)
    return Edit(
        tuple(conditions),
        tuple(pieces),
        {side.version: _instruments(side, conditions, pieces) for side in sides},
        frozenset(
            (it.version, line)
            for it in sides
            for op in it.flow.graph.ops
            if op.repeats and (line := it.flow.line(op))
        ),
        frozenset[str]().union(
            *(flow.inputs[op] for flow, op in near), *(flow.inputs[op] for flow, op in roots)
        ),
        tuple(dict.fromkeys(float(it) for floating, it in numbers if isinstance(it, float))),
        tuple(dict.fromkeys(it for floating, it in numbers if isinstance(it, int) and not floating)),
        not any(_rounds(op) or op in flow.internal for flow, op in roots) and not _swaps_arithmetic(sides),
        bool(roots)
        and all(
            _rounds(op) or op in flow.internal or (op.form.name == "mov" and is_floating(op))
            for flow, op in roots
        )
        and not any(side.is_default(op) for side in sides for op in side.changed),
        _resizing(old) != _resizing(new),
        narrowing(programs["before"], old.flow, programs["after"], new.flow, new.touched),
        widening is not None and not widening.by_sign,
        weakened(old.flow, new.flow),
        provisions(provided, old.flow, edited["before"]),
        _signature(sides),
        not any(map(is_floating, old.flow.graph.ops)),
        low_bits_tested(near),
        tuple(term for side in sides for term in _terms(side)),
    )


def _conditions(side: Changed) -> Iterator[Condition]:
    flow, changed = side.flow, set(filter(side.is_own, side.changed))
    changed.update(_loops_carrying(side))
    looping = {test for op in flow.graph.ops if op.repeats for test in (op, *flow.tests_behind(op.guard))}
    copies: dict[tuple[Line, int, Inputs, object], list[Op]] = defaultdict(list)
    others = 0
    for op in flow.graph.ops:
        holds, line = true_on(op), flow.line(op)
        if holds is None or line is None or op in flow.internal or op in flow.asserting:
            continue
        compares = op.form.name in _COMPARING or steps(op)
        if op not in changed and op not in side.around:
            others += compares
            if not compares or side.version == "before" or others > _MOST_WATCHED:
                continue
        tested = (
            [op.guard]
            if op.guard and op.target is not None
            else op.operands[-1:]
            if op.form.name == "selp"
            else op.operands
        )
        inputs = flow.inputs[op] if compares else flow.inputs_of(tested)
        if not compares and any(test in flow.internal for it in tested for test in flow.tests_behind(it)):
            continue
        # A test and its opposite are one condition. Unrolling moves an integer's bound, but not a float's.
        whole = 15 if is_floating(op) else 15 - UNORDERED
        kind = (
            compares,
            is_floating(op) and compares,
            op in looping,
            op.form.name not in ("setp", "set") and op.form.name,
        )
        on_data = compares and any(name[0] == "*" for name in inputs)
        constants = repr([it for it in flow.numbers(op) if abs(it) < _START]) if on_data else ""
        copies[line, min(holds, whole ^ holds), inputs, (kind, constants)].append(op)
    for (line, holds, inputs, _), ops in copies.items():
        compares = ops[0].form.name in _COMPARING or steps(ops[0])
        yield Condition(
            side.version,
            line,
            tuple(op.spot for op in ops),
            holds,
            inputs,
            compares and is_floating(ops[0]),
            compares and ops[0].form.name != "testp",
            ops[0] in looping,
            any(op in changed and op.form.name not in ("abs", "cvt") for op in ops),
            any(op in side.around for op in ops),
            any(op in side.roots and op in changed for op in ops),
        )


def _loops_carrying(side: Changed) -> Iterator[Op]:
    """The tests of loops that hand a changed value on to their next turn, which is the first to show it.

    A barrier in a loop may likewise only keep two turns apart.
    """
    graph = side.flow.graph
    jumps = [op for op in graph.ops if op.repeats]
    read_by: dict[str, list[Op]] = defaultdict(list)
    for op in graph.ops if jumps else ():
        for name in op.reads:
            read_by[name.text].append(op)
    for op in (it for it in side.changed if it not in side.flow.internal):
        later = (
            [op]
            if op.form.name in ("bar", "barrier") and side.version == "before"
            else [
                it
                for name in op.reads
                for it in graph.sources(name)
                if it.spot[0] == op.spot[0] and it.spot >= op.spot
            ]
        )
        later += [op] * any(it.spot[0] == op.spot[0] and it.spot < op.spot for it in _readers(op, read_by))
        loops = (
            jump
            for jump in jumps
            if later
            and jump.spot[0] == op.spot[0]
            and (jump.target or 0) <= op.spot[1] <= later[-1].spot[1] <= jump.spot[1]
        )
        if jump := next(loops, None):
            yield from side.flow.tests_behind(jump.guard)


def _readers(op: Op, read_by: Mapping[str, list[Op]]) -> list[Op]:
    """Of its floating results, also through moves."""
    found = [it for name in op.results if is_floating(op) for it in read_by[name]]
    for move in (it for it in found if it.form.name == "mov"):
        found += [it for name in move.results for it in read_by[name] if it not in found]
    return found


def _pieces(side: Changed) -> Iterator[Piece]:
    flow = side.flow
    groups: dict[tuple[Line, object], list[Op]] = defaultdict(list)
    straight = {line for line, words in side.edited.items() if _ARMS.isdisjoint(words)}
    for op in side.changed:
        inside_math = any(branch in flow.internal for branch, _ in op.deciders)
        if (line := side.line(op)) and not (
            op.form.name in BOOKKEEPING or op in flow.asserting or inside_math
        ):
            groups[line, side.is_default(op) or _arm(op, line, flow)].append(op)
    for number, ((line, _), ops) in enumerate(groups.items(), 1):
        # An edited helper has pieces of its own, and still shows that a line without arms ran, which calls it.
        inlined = [op for it in groups.values() for op in it if line in straight and line in op.lines[1:]]
        values = frozenset(op.spot for op in ops if op in side.values and side.version == "after")
        inputs = frozenset[str]().union(*(flow.inputs[op] for op in ops))
        yield Piece(
            side.version,
            line,
            tuple(
                op.spot for op in ([*ops, *inlined] if side.version == "after" else _with_copies(ops, flow))
            ),
            inputs,
            any(map(is_floating, ops)),
            number * bool(values),
            values,
            side.is_default(ops[0]),
            frozenset(it for op in ops for it in op.lines[1:] if it in straight),
        )


def _terms(side: Changed) -> Iterator[Term]:
    """Not those of one size, of data or of a block's other axes, which a launch may well keep at zero."""
    copies: dict[tuple[Line, bool, Inputs], list[Op]] = defaultdict(list)
    for op in side.changed:
        whole = op.form.name in ("mul", "mad", "div") and not is_floating(op) and "hi" not in op.form
        if whole and op not in side.flow.internal and (line := side.line(op)):
            inputs = side.flow.inputs_of(op.operands[-3:-1] if op.form.name == "mad" else op.operands[-2:])
            copies[line, op.form.name == "div", inputs].append(op)
    for (line, _, inputs), ops in copies.items():
        sizes = [name for name in inputs if name[0] != "%"]
        if sizes[1:] and not any(name[0] == "*" or name.endswith((".y", ".z")) for name in inputs):
            yield Term(side.version, line, frozenset(op.spot for op in ops), inputs)


def _with_copies(ops: list[Op], flow: Flow) -> list[Op]:
    """With what unrolling made of the same source, though it is not seen to differ from the other version."""

    def source(op: Op) -> object:
        return op.lines, op.form, repr(flow.numbers(op)), _arm(op, op.lines[0], flow) if op.lines else None

    lines, sources = {op.lines for op in ops}, set(map(source, ops))
    return [op for op in flow.graph.ops if op.lines in lines and source(op) in sources]


def _arm(op: Op, line: Line, flow: Flow) -> frozenset[object]:
    """The arms of a branch on data are apart, though they share its line."""
    return frozenset(
        (test.form, repr(flow.numbers(test)), taken)
        for branch, taken in op.deciders
        if flow.line(branch) == line and not branch.repeats
        for test in flow.tests_behind(branch.guard)
        if test not in flow.internal and any(name[0] == "*" for name in flow.inputs[test])
    )


def _instruments(side: Changed, conditions: list[Condition], pieces: list[Piece]) -> Instruments:
    own = [piece for piece in pieces if piece.version == side.version]
    watched = {spot for it in conditions if it.version == side.version for spot in it.spots}
    return Instruments(
        frozenset(watched.union(*(piece.spots for piece in own))),
        frozenset((spot, piece.poke) for piece in own for spot in piece.values),
    )


def _rounds(op: Op) -> bool:
    return all("f" in type_ for type_ in op.form.types or ["b"]) and op.form.name not in _NOT_ROUNDING


def _swaps_arithmetic(sides: list[Changed]) -> bool:
    """Whether one kind of operation takes another's place behind the roots, as a product does a quotient's."""
    old, new = ({op.form for op in side.flow.graph.ops if _rounds(op)} for side in sides)
    return bool(old - new and new - old)


def _signature(sides: list[Changed]) -> int | None:
    """None for a change to a store or a barrier alone, whose effect depends on all the code around it."""
    if not all(op.results for side in sides for op in side.roots):
        return None
    return hash(tuple(frozenset(side.flow.straight[op] for op in side.roots) for side in sides))


def _resizing(side: Changed) -> set[Form]:
    """The kinds of changed instruction that convert integers, or work on 64-bit ones."""
    integral = (op for op in side.touched if not (is_floating(op) or op in side.flow.internal or op.address))
    return {
        op.form
        for op in integral
        if op.form.name == "cvt" or (bits(op) == 64 and op.form.name not in ("add", "mov", "cvta"))
    }

"""What each instruction of a kernel computes, and from which of its arguments."""

import re
import struct
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from kernpatch.validate.backends.protocol import EQUAL, GREATER, LESS, UNORDERED, Line
from kernpatch.validate.backends.ptx.graph import Atom, Graph, Op, graph_of
from kernpatch.validate.backends.ptx.model import TYPE_BITS, Float, Name, plain_name
from kernpatch.validate.cases.program import Program
from kernpatch.validate.cuda import mathcalls

# A slot's name, `*name` for the data of a buffer, or a special register such as `%ctaid.x`.
Inputs = frozenset[str]

_ORDER = {
    "lt": LESS,
    "le": LESS | EQUAL,
    "gt": GREATER,
    "ge": GREATER | EQUAL,
    "eq": EQUAL,
    "ne": LESS | GREATER,
}
_TRUE_ON = {
    **_ORDER,
    **{f"{name}u": outcomes | UNORDERED for name, outcomes in _ORDER.items()},
    **{name: _ORDER[signed] for name, signed in (("lo", "lt"), ("ls", "le"), ("hi", "gt"), ("hs", "ge"))},
    "num": LESS | EQUAL | GREATER,
    "nan": UNORDERED,
}
_COMMUTING = ("add", "mul", "and", "or", "xor", "min", "max", "mad", "fma")  # in their first two operands
_SMALL_FLOATS = re.compile(r"/cuda_(?:bf16|fp16|fp8)\.h")
_HIGH_WORD = -(1 << 32)  # the compiler tests it, to divide in 32 bits where that will do


@dataclass(frozen=True)
class Flow:
    graph: Graph
    inputs: Mapping[Op, Inputs]  # of its result, or of what it stores
    straight: Mapping[Op, int]  # a hash of all that leads to it, but for the earlier turns of loops
    deep: Mapping[Op, int]  # the same with those
    internal: frozenset[Op]  # a math function's or the compiler's, which the kernel's author did not write
    asserting: frozenset[Op]  # the tests of assertions, which no permitted input fails, and their reports
    productive: frozenset[Op]  # what is stored, or where, is computed from their results
    own_files: frozenset[str]

    def line(self, op: Op) -> Line | None:
        """The innermost that is the project's."""
        return next((line for line in op.lines if line[0] in self.own_files), None)

    def inputs_of(self, operands: Iterable[Atom | None]) -> Inputs:
        return frozenset[str]().union(*(self.inputs[op] for it in operands for op in self.graph.sources(it)))

    def numbers(self, op: Op) -> list[int | float]:
        """The constants that it works with."""
        type_ = op.form.types[-1] if op.form.types else "s64"
        return [number(value, type_) for operand in op.operands for value in self.graph.constants(operand)]

    def tests_behind(self, predicate: Atom | None) -> list[Op]:
        """The comparisons that a predicate is made of."""
        return [op for op in _logic(self.graph, predicate) if op.form.types != ("pred",)]


def _logic(graph: Graph, predicate: Atom | None) -> list[Op]:
    found = list(graph.sources(predicate))
    for op in found:
        if op.form.types == ("pred",):
            found += [it for name in op.reads for it in graph.sources(name) if it not in found]
    return found


def number(value: Float | int, type_: str) -> int | float:
    if isinstance(value, Float):
        raw = value.bits.to_bytes(value.width // 8, "little")
        return float(struct.unpack("<f" if value.width == 32 else "<d", raw)[0])
    if type_ in ("f16", "bf16"):
        raw = (value & 0xFFFF).to_bytes(2, "little")
        return float(struct.unpack("<e", raw)[0] if type_ == "f16" else struct.unpack("<f", b"\0\0" + raw)[0])
    return value


def is_floating(op: Op) -> bool:
    return any("f" in type_ for type_ in op.form.types)


def bits(op: Op) -> int:
    """Of its result."""
    return TYPE_BITS.get(op.form.types[0], 0) * (1 + ("wide" in op.form)) if op.form.types else 0


def steps(op: Op) -> bool:
    """Whether it rounds to a whole number."""
    return op.form.name == "cvt" and bool(op.form.pick("rni|rzi|rmi|rpi"))


def true_on(op: Op) -> int | None:
    """The outcomes on which a condition holds, as the CPU backend watches it. None if it is no condition."""
    name = op.form.name
    if name in ("setp", "set"):
        return next(_TRUE_ON[word] for word in op.form.modifiers if word in _TRUE_ON)
    if name in ("min", "max", "abs") or steps(op):
        return LESS
    on_predicate = name in ("selp", "testp") or (name in ("and", "or", "xor") and op.form.types == ("pred",))
    return GREATER if on_predicate or (name == "bra" and op.guard) else None


def flow_of(program: Program) -> Flow:
    graph = graph_of(program.binary.ptx, program.binary.entry)
    given = {
        op: frozenset(name for it in op.reads for name in _named(program, graph, op, it)) for op in graph.ops
    }
    straight = _hashes(graph, given, {})
    return Flow(
        graph,
        _spread(program, graph, given),
        straight,
        _hashes(graph, given, straight),
        frozenset(_internal(graph)),
        frozenset(_asserting(graph)),
        _productive(graph),
        frozenset(program.binary.lines),
    )


def _named(program: Program, graph: Graph, op: Op, name: Name) -> Iterator[str]:
    """The inputs that an operand names by itself."""
    if name.text.startswith("%"):
        yield name.text
    owners = {
        it.name: own.name for it, own in zip(graph.entry.parameters, program.binary.parameters, strict=False)
    }
    owners |= {symbol.label: symbol.name for symbol in program.binary.symbols}
    if owner := owners.get(name.text):
        size = bits(op) // 8 * len(op.results)
        for slot in program.slots.values():
            loaded = name.offset < slot.offset + slot.type.size and slot.offset < name.offset + size
            if slot.owner == owner and (loaded or name is not op.address):
                yield slot.name


def _memory(op: Op) -> str | None:
    """The name of the memory through which it may hand a value on."""
    if op.address is None or op.form.pick("global|const"):
        return None
    return op.form.pick("param|local", "shared")


def _spread(program: Program, graph: Graph, given: Mapping[Op, Inputs]) -> dict[Op, Inputs]:
    buffers = {name for name, slot in program.slots.items() if slot.is_buffer}
    found = dict.fromkeys(graph.ops, frozenset[str]())
    stored: dict[str | None, Inputs] = {}
    growing = True
    while growing:
        growing = False
        for op in graph.ops:
            names = given[op].union(*(found[it] for name in op.operands for it in graph.sources(name)))
            if op.address:
                place = given[op].union(*(found[it] for it in graph.sources(op.address)))
                memory = _memory(op)
                if op.form.name != "ld" and memory:
                    copied = {f"*{name}" for name in place & buffers if op.form.name == "cp"}
                    stored[memory] = stored.get(memory, frozenset()) | names | copied
                if memory == "param":
                    names = place or stored.get(memory, names)
                elif op.results:
                    names = (
                        names - buffers | {f"*{name}" for name in place & buffers} | stored.get(memory, set())
                    )
            if not names <= found[op]:
                found[op] |= names
                growing = True
    return found


def _hashes(graph: Graph, given: Mapping[Op, Inputs], earlier: Mapping[Op, int]) -> dict[Op, int]:
    """Equal where two instructions compute the same, whatever their registers and their order."""
    found: dict[Op, int] = {}

    def of(operand: Atom | None) -> int:
        if not isinstance(operand, Name):
            return hash(repr(operand))
        if operand.text not in graph.writers:
            known = operand.text in graph.module.variables or operand.text in graph.module.functions
            return hash((plain_name(operand.text) if known else "", operand.offset))
        values = {found.get(op) or earlier.get(op) for op in graph.writers[operand.text]} - {None}
        value = values.pop() if len(values) == 1 else hash(frozenset(values))
        return hash((value, operand.offset)) if operand.offset else value or 1

    for op in graph.ops:
        parts = [of(operand) for operand in op.operands]
        if op.form.name in ("mov", "cvta") and len(parts) == len(op.results) == 1 and not given[op]:
            found[op] = parts[0]
            continue
        if op.form.name in _COMMUTING:
            parts[:2] = sorted(parts[:2])
        form = op.form.name, op.form.types, frozenset(op.form.modifiers) - {"nc", "uni"}
        # A value is the same wherever it is computed. An effect is not.
        under = (
            ()
            if op.results or op.target is not None
            else [(of(it.guard), taken) for it, taken in op.deciders]
        )
        address = None if given[op] else of(op.address)
        found[op] = hash((form, given[op], address, of(op.guard), frozenset(under), *parts))
    return found


def _internal(graph: Graph) -> Iterator[Op]:
    # CUDA's headers round a double to a small float in steps. None of their own comparisons is of doubles.
    of_doubles = (
        op.lines[0] for op in graph.ops if op.lines and op.form.name == "setp" and "f64" in op.form.types
    )
    rounding = {line for line in of_doubles if _SMALL_FLOATS.search(line[0])}
    yield from (op for op in graph.ops if op.lines and op.lines[0] in rounding and true_on(op))
    for op in graph.ops:
        if any(path == mathcalls.HEADER for path, _ in op.lines) or op.spot[0].startswith("__internal"):
            yield op
        elif op.form.name == "setp" and any(
            _HIGH_WORD in it.operands for it in graph.sources(op.operands[0])
        ):
            branches = [it for it in graph.ops if it.guard and it.guard.text in op.results]
            inside = (it for it in graph.ops if any(decider in branches for decider, _ in it.deciders))
            narrow = [it for it in inside if bits(it) < 64 or it.form.name == "cvt"]
            if any(it.form.name in ("div", "rem") for it in narrow):
                yield from (op, *branches, *narrow)


def _asserting(graph: Graph) -> Iterator[Op]:
    for report in graph.ops:
        if report.form.name == "trap" or Name("__assertfail") in report.operands:
            yield from (op for op in graph.ops if op.deciders == report.deciders)
            for branch, _ in report.deciders:
                yield from (branch, *_logic(graph, branch.guard))


def _productive(graph: Graph) -> frozenset[Op]:
    waiting = [op for op in graph.ops if op.address and op.form.name != "ld"]
    found: set[Op] = set()
    for op in waiting:
        for source in (it for name in op.reads for it in graph.sources(name)):
            if source not in found and source.form.name != "setp":
                found.add(source)
                waiting.append(source)
    return frozenset(found)


def unmatched(own: Mapping[Op, int], other: Mapping[Op, int]) -> set[Op]:
    """The instructions that the other version lacks. An effect counts also if the other has it less often."""
    mine, theirs = Counter(own.values()), Counter(other.values())
    return {
        op
        for op, value in own.items()
        if not theirs[value] or (not op.results and op.target is None and mine[value] > theirs[value])
    }

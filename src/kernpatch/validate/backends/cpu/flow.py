"""What the control flow of a translated function says about loops and barriers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kernpatch.validate.backends.cpu.operands import Register
from kernpatch.validate.backends.protocol import Line

_LONGEST_WATCHED_LOOP = 1500
_MOST_WATCHED_REGISTERS = 16


@dataclass(frozen=True)
class Load:
    """A plain load from any memory but the thread's own."""

    address: str
    base: Register | None
    offset: int
    size: int
    access: int
    shared: bool


@dataclass(eq=False)
class Step:
    """One translated instruction."""

    site: int
    opcode: str = ""
    code: str = ""
    reads: Sequence[Register] = ()
    writes: Sequence[Register] = ()
    targets: list["Block"] = field(default_factory=list)
    leaves: bool = False  # it may end the function
    external: bool = False  # its result comes from memory or other threads
    polls: bool = False
    pauses: bool = False  # a volatile access, at which other threads may catch up
    guarded: bool = False
    load: Load | None = None


@dataclass(eq=False)
class Block:
    """A basic block."""

    number: int = -1  # in the whole program; set where it is placed
    first_step: int = 0
    steps: list[Step] = field(default_factory=list)
    lines: set[Line] = field(default_factory=set)
    successors: list["Block"] = field(default_factory=list)
    barriers: int = 0  # one bit for each barrier in it
    does_work: bool = False  # more than the tail that an early `return` may share


class Loop(NamedTuple):
    kind: str  # how the runtime may judge it
    state: list[Register] | None  # the registers that hold its progress
    waits: bool = False  # it ends on a value that another thread gives


def loop_check(steps: Sequence[Step], head: int, end: int) -> Loop:
    """Of the loop `steps[head:end + 1]`."""
    body = steps[head : end + 1]
    if end - head > _LONGEST_WATCHED_LOOP:
        return Loop("LOOP_POLLS", None, any(step.polls for step in body))
    writers: dict[Register, list[Step]] = {}
    for step in body:
        for register in step.writes:
            writers.setdefault(register, []).append(step)
    deciding = {steps[end]} | {
        step for step in body if step.leaves or any(not head <= to.first_step <= end for to in step.targets)
    }
    pending = list(deciding)
    while pending:
        for register in pending.pop().reads:
            found = set(writers.get(register, ())) - deciding
            deciding |= found
            pending += found
    # PTX from a compiler writes a register twice only to carry a value round a loop or past a join.
    state = [
        register
        for register, its in writers.items()
        if register.writes > 1 and (register.type[0] != "f" or deciding.intersection(its))
    ]
    if any(step.polls for step in body):
        waits = any(step.polls for step in deciding)
        return Loop("LOOP_POLLS", state if len(state) <= _MOST_WATCHED_REGISTERS else None, waits)
    if any(step.external for step in deciding) or len(state) > _MOST_WATCHED_REGISTERS:
        return Loop("LOOP_OPAQUE", [])
    return Loop("LOOP_WATCHED", state)


def live_at_start(blocks: Sequence[Block], unless_guarded: bool = False) -> dict[Block, set[Register]]:
    """For each block, the registers that some path from its start reads before it writes them."""
    reads: dict[Block, set[Register]] = {block: set() for block in blocks}
    writes: dict[Block, set[Register]] = {block: set() for block in blocks}
    for block in blocks:
        for step in block.steps:
            reads[block].update(it for it in step.reads if it not in writes[block])
            writes[block].update(() if unless_guarded and step.guarded else step.writes)
    growing = True
    while growing:
        growing = False
        for block in reversed(blocks):
            for successor in block.successors:
                if more := reads[successor] - writes[block] - reads[block]:
                    reads[block] |= more
                    growing = True
    return reads


def read_unset(blocks: Sequence[Block]) -> dict[Register, int]:
    """The registers that some path reads before it writes them, each with the first site that reads it."""
    sites = {
        it: step.site for block in reversed(blocks) for step in reversed(block.steps) for it in step.reads
    }
    return {register: sites[register] for register in live_at_start(blocks)[blocks[0]]}


def barriers_passed(blocks: Sequence[Block]) -> dict[Block, int]:
    """For each block that does work, the barriers that lie before it and cannot be reached from it."""
    predecessors: dict[Block, list[Block]] = {block: [] for block in blocks}
    for block in blocks:
        for successor in block.successors:
            predecessors[successor].append(block)
    behind = _spread(blocks, {block: block.successors for block in blocks})
    ahead = _spread(blocks, predecessors)
    return {block: bits for block in blocks if block.does_work and (bits := behind[block] & ~ahead[block])}


def _spread(blocks: Iterable[Block], edges: dict[Block, list[Block]]) -> dict[Block, int]:
    bits = {block: block.barriers for block in blocks}
    pending = [block for block in bits if block.barriers]
    while pending:
        block = pending.pop()
        for neighbour in edges[block]:
            if bits[block] & ~bits[neighbour]:
                bits[neighbour] |= bits[block]
                pending.append(neighbour)
    return bits

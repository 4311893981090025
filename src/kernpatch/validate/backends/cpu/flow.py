"""What the control flow of a translated function says about loops and barriers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from kernpatch.validate.backends.cpu.operands import Register
from kernpatch.validate.backends.protocol import Line

_LONGEST_WATCHED_LOOP = 1500
_MOST_WATCHED_REGISTERS = 16


@dataclass(frozen=True)
class Load:
    """A plain load from global or constant memory, or through a generic address."""

    address: str
    base: Register | None
    offset: int
    size: int
    access: int


@dataclass(eq=False)
class Step:
    """One translated instruction."""

    site: int
    code: str = ""
    reads: Sequence[Register] = ()
    writes: Sequence[Register] = ()
    targets: list["Block"] = field(default_factory=list)
    leaves: bool = False  # it may end the function
    external: bool = False  # its result comes from memory or other threads
    polls: bool = False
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


def loop_check(steps: Sequence[Step], head: int, end: int) -> tuple[str, list[Register] | None]:
    """How the runtime may judge the loop `steps[head:end + 1]`, and the registers that hold its progress."""
    if end - head > _LONGEST_WATCHED_LOOP:
        return "LOOP_POLLS", None
    body = steps[head : end + 1]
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
        return "LOOP_POLLS", state if len(state) <= _MOST_WATCHED_REGISTERS else None
    if any(step.external for step in deciding) or len(state) > _MOST_WATCHED_REGISTERS:
        return "LOOP_OPAQUE", []
    return "LOOP_WATCHED", state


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

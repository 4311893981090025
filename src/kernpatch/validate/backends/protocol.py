"""What a backend is given, and what it gives back."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Dim3 = tuple[int, int, int]
Line = tuple[str, int]  # a name from the PTX's `.file` directives, and a line in that file
Spot = tuple[str, int]  # a function's name in the PTX, and the number of an instruction in it

SHARED_BY_DEFAULT = 48 << 10  # what a block may have unless the host opts in to more
MAX_SHARED = 227 << 10  # what an H100 gives a block
LESS, EQUAL, GREATER, UNORDERED = 1, 2, 4, 8  # how the operands of a comparison can stand


class Unsupported(Exception):
    """The backend cannot run this here. The message names the instruction or what is missing."""


@dataclass(frozen=True)
class Buffer:
    """Device memory with its first contents. A backend never changes `data`."""

    name: str
    data: NDArray[Any]
    skip: int = 0  # the kernel's pointer lies this many bytes into it


@dataclass(frozen=True)
class Table:
    """Device memory that holds pointers. A kernel may only read it, since addresses cannot be compared."""

    name: str
    contents: "Value"


@dataclass(frozen=True)
class Value:
    """The bytes of a variable, a table, or a parameter that is a scalar, a null pointer or a struct."""

    data: bytes
    pointers: Mapping[int, Buffer] = field(default_factory=dict)  # a struct's pointers, by byte offset
    tables: Mapping[int, Table] = field(default_factory=dict)  # its pointers to tables, likewise


@dataclass(frozen=True)
class Instruments:
    """What the CPU backend builds into a kernel. They change nothing until a launch asks for them."""

    watched: frozenset[Spot] = frozenset()
    pokes: frozenset[tuple[Spot, int]] = frozenset()  # instructions, each with the number of its group


class Seen(NamedTuple):
    """A watched instruction that ran. One that tests a predicate compares it with zero."""

    outcomes: int = 0  # of LESS, EQUAL, GREATER and UNORDERED; none if it compares nothing
    below: float = -math.inf  # the differences of its operands that came nearest to zero
    above: float = math.inf

    def __or__(self, other: "Seen") -> "Seen":
        return Seen(
            self.outcomes | other.outcomes, max(self.below, other.below), min(self.above, other.above)
        )


@dataclass(frozen=True)
class Launch:
    ptx: str
    entry: str
    grid: Dim3
    block: Dim3
    shared: int
    args: Sequence[Buffer | Value]
    cubin: bytes | None = None  # the same code, for a driver that is older than the compiler
    symbols: Mapping[str, Value] = field(default_factory=dict)  # `__constant__` and `__device__` variables
    seconds: float = 10.0  # past this, the run is a hang; compiling and copying do not count
    shared_limit: int | None = MAX_SHARED  # None lets the CPU run a twin with more memory than a GPU has
    registers: int | None = None  # of a thread
    # The rest is for the CPU alone.
    instruments: Instruments = Instruments()
    watch: bool = False
    poke: int = 0  # the group of instructions whose results are falsified, counted from 1
    thorough: bool = True  # find out, by a second run, whether an undefined value reaches an output
    counted: bool = False  # give how often each opcode ran
    tiled: bool = False  # a compiler spread tiles over the threads: it owns shared memory, and may load twice


FaultKind = Literal["bounds", "misaligned", "unwritten", "race", "barrier", "hang", "trap", "crash", "launch"]


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    message: str
    line: Line | None = None
    block: Dim3 | None = None
    thread: Dim3 | None = None
    buffer: str | None = None  # a buffer's name, or "shared" for dynamic shared memory
    offset: int | None = None  # in bytes from its start
    fatal: bool = True  # False if the kernel ran to its end all the same, as after a race
    lockstep: bool = False  # a race between lanes that a shuffle separates, which cards forgive today

    @property
    def past_the_end(self) -> bool:
        """Whether it overruns a buffer, whose length may have been a guess."""
        return self.kind == "bounds" and self.buffer not in (None, "shared") and (self.offset or 0) >= 0


@dataclass(frozen=True)
class Run:
    buffers: Mapping[str, NDArray[Any]]  # every buffer after the launch, in its own dtype and shape
    faults: Sequence[Fault] = ()
    executed: frozenset[Line] | None = None  # with the call sites of inlined code; None if unknown
    written: Mapping[str, NDArray[np.bool_]] | None = None  # by element; None if unknown
    instructions: int | None = None  # PTX instructions run by all threads: work that load does not change
    seconds: float | None = None  # what the run used of `Launch.seconds`; never a kernel's timing
    variables: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # `__device__` ones, on the CPU
    watched: Mapping[Spot, Seen] = field(default_factory=dict)
    sets_variables: bool = False
    mix: Mapping[str, int] = field(default_factory=dict)  # by opcode, over all threads


@dataclass(frozen=True)
class Extent:
    """The bytes of a buffer that a kernel touched, from the lowest to the highest."""

    read: range
    written: range
    atomic: bool

    @property
    def size(self) -> int:
        """The bytes that the buffer needs."""
        return max(self.read.stop, self.written.stop)


@dataclass(frozen=True)
class Probe:
    extents: Mapping[str, Extent]
    shared: int  # the dynamic shared bytes that the kernel needs
    faults: Sequence[Fault]
    executed: frozenset[Line]
    instructions: int
    watched: Mapping[Spot, Seen] = field(default_factory=dict)
    # Of a sample of blocks: for each buffer, the elements that were written, in order, and their values.
    stores: Mapping[str, tuple[NDArray[np.int64], NDArray[Any]]] = field(default_factory=dict)
    sets_variables: bool = False


class Backend(Protocol):
    name: str  # "gpu" or "cpu"
    device: str
    arch: int  # the compute capability to compile for, such as 90

    def prepare(self, ptx: str, entry: str) -> None:
        """Do the slow part of a first run ahead of it. Optional; callers use it to overlap compiles."""

    def run(self, launch: Launch) -> Run:
        """Run once on fresh copies of the buffers. A kernel's fault never spoils a later run."""

    def time(self, launch: Launch) -> float | None:
        """The median kernel time in milliseconds, or None where a time would mean nothing."""

    def close(self) -> None: ...

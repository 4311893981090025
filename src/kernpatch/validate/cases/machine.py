"""The backends of one validation: one that gives the numbers, and beside a GPU the CPU for its checks."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from kernpatch.model.errors import Unavailable
from kernpatch.validate.backends import open_backend
from kernpatch.validate.backends.cpu.backend import CpuBackend
from kernpatch.validate.backends.protocol import (
    Backend,
    Fault,
    Launch,
    Line,
    Probe,
    Run,
    Seen,
    Spot,
    Unsupported,
)
from kernpatch.validate.cases.layout import Planes
from kernpatch.validate.cases.plan import Side
from kernpatch.validate.cases.program import Program
from kernpatch.validate.settings import Settings

DEFAULT_ARCH = 80
SPARSE_BYTES = 1 << 37  # of a buffer that a sample of blocks runs over; more than a card has
_CHECKED_THREADS = 1 << 22
_CHECKED_VALUES = 1 << 24
_CHECKED_SECONDS = 2.0


@dataclass(frozen=True)
class How:
    """What a run is for."""

    check: bool = False  # the CPU looks for every fault, also beside a GPU
    search: bool = False  # on the CPU alone, with the kernel's conditions watched
    poke: int = 0
    counted: bool = False  # the CPU counts the instructions by opcode, also beside a GPU


@dataclass(frozen=True)
class Result:
    """One run of one version."""

    planes: Planes
    faults: Sequence[Fault] = ()
    executed: frozenset[Line] | None = frozenset()  # None where the CPU could not look
    stored: bool = False  # known to have written something, if only the values that were there
    seconds: float = 0.0
    variables: Planes = field(default_factory=dict)  # by their names in the PTX
    watched: Mapping[Spot, Seen] = field(default_factory=dict)
    work: int | None = 0  # instructions
    sets_variables: bool = False
    mix: Mapping[str, int] = field(default_factory=dict)


class Machine:
    """A missing compiler or GPU is an error only once a kernel has to run."""

    def __init__(self, settings: Settings) -> None:
        self._problem: Unavailable | None = None
        self._backends: list[Backend] = []
        self._gpu = threading.Lock()
        try:
            self._backends.append(open_backend(settings.backend, settings.cache))
            if self.on_gpu:
                self._backends.append(CpuBackend(settings.cache))
        except Unavailable as problem:
            self._problem = problem

    @property
    def backend(self) -> Backend:
        if self._problem:
            raise self._problem
        return self._backends[0]

    @property
    def cpu(self) -> CpuBackend:
        return cast(CpuBackend, self.backend and self._backends[-1])

    @property
    def arch(self) -> int:
        return self._backends[0].arch if self._backends else DEFAULT_ARCH

    @property
    def on_gpu(self) -> bool:
        return any(backend.name == "gpu" for backend in self._backends)

    def run(self, program: Program, side: Side, inputs: Planes, seconds: float, how: How) -> Result:
        if not side.threads:  # a launcher skips an empty grid
            return Result(inputs)
        launch = _asking(program.launch(side, inputs, seconds), how)
        seen: Run | None = None
        small = side.threads <= _CHECKED_THREADS and sum(a.size for a in inputs.values()) <= _CHECKED_VALUES
        if how.search or not self.on_gpu:
            run = self.cpu.run(launch)
        else:
            with suppress(Unsupported):
                seen = (
                    self.cpu.run(replace(launch, seconds=_CHECKED_SECONDS))
                    if (how.check or how.counted) and small
                    else None
                )
            if seen and any(fault.kind == "hang" for fault in seen.faults):
                seen = None  # too long for the CPU; the GPU's own limit finds a real hang
            if seen and any(not fault.lockstep for fault in real_faults(seen)):
                run = seen
            else:
                with self._gpu:
                    run = self.backend.run(launch)
        seen = seen or run
        faults = real_faults(run) or real_faults(seen)
        stored = any(mask.any() for mask in (seen.written or {}).values())
        planes = program.outputs(side, run)
        return Result(
            planes,
            faults,
            seen.executed,
            stored,
            run.seconds or 0.0,
            seen.variables,
            seen.watched,
            seen.instructions,
            seen.sets_variables,
            seen.mix,
        )

    def sample(
        self, program: Program, side: Side, inputs: Planes, seconds: float, how: How, blocks: int
    ) -> Probe:
        """A few blocks on the CPU, over buffers through which `inputs` repeat."""
        if not side.threads:
            return Probe({}, 0, [], frozenset(), 0)
        return self.cpu.probe(_asking(program.launch(side, inputs, seconds), how), SPARSE_BYTES, blocks)

    def run_twin(self, program: Program, side: Side, inputs: Planes, seconds: float, on_cpu: bool) -> Result:
        """A twin may need more registers or shared memory than a GPU has. The CPU has no such limits."""
        if not side.threads or (self.on_gpu and program.binary.cubin and not on_cpu):
            result = self.run(program, side, inputs, seconds, How())
            if not any(fault.kind == "launch" for fault in result.faults):
                return result
        run = self.cpu.run(replace(program.launch(side, inputs, seconds), shared_limit=None, thorough=False))
        return Result(program.outputs(side, run), real_faults(run))

    def prepare(self, program: Program) -> None:
        """Translate ahead of the first run, which raises what goes wrong here again."""
        with suppress(Unsupported, Unavailable):
            self.cpu.prepare(program.binary.ptx, program.binary.entry, program.instruments)

    def time(self, program: Program, side: Side, inputs: Planes, seconds: float) -> float | None:
        if not (self.on_gpu and side.threads):
            return None
        with self._gpu:
            return self.backend.time(program.launch(side, inputs, seconds))

    def close(self) -> None:
        for backend in self._backends:
            backend.close()


def _asking(launch: Launch, how: How) -> Launch:
    return replace(
        launch, watch=how.search and not how.poke, poke=how.poke, thorough=how.check, counted=how.counted
    )


def real_faults(run: Run) -> list[Fault]:
    """Threads may store one value together. Where that value is NaN, its bits can differ and mean nothing."""

    def stores_nan(fault: Fault) -> bool:
        data = run.buffers.get(fault.buffer or "")
        if fault.kind != "race" or data is None or fault.offset is None:
            return False
        return bool(np.isnan(data[fault.offset // data.itemsize :][:1]).any())

    return [fault for fault in run.faults if not stores_nan(fault)]


def describe(fault: Fault) -> str:
    place = f"{fault.line[0]}:{fault.line[1]}: " if fault.line else ""
    thread = f"thread {fault.thread} of block {fault.block} " if fault.block and fault.thread else ""
    return f"{place}{thread}{fault.message}"

"""The backends of one validation: one that gives the numbers, and beside a GPU the CPU for its checks."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from kernpatch.validate.backends import open_backend
from kernpatch.validate.backends.cpu.backend import CpuBackend
from kernpatch.validate.backends.protocol import Backend, Fault, Line, Run, Unsupported
from kernpatch.validate.cases.layout import Planes
from kernpatch.validate.cases.plan import Side
from kernpatch.validate.cases.program import Program
from kernpatch.validate.settings import Settings

DEFAULT_ARCH = 80
_CHECKED_THREADS = 1 << 22
_CHECKED_VALUES = 1 << 24
_CHECKED_SECONDS = 2.0


@dataclass(frozen=True)
class Result:
    """One run of one version."""

    planes: Planes
    faults: Sequence[Fault] = ()
    executed: frozenset[Line] | None = frozenset()  # None where the CPU could not look
    stored: bool = False  # known to have written something, if only the values that were there
    seconds: float = 0.0
    variables: Planes = field(default_factory=dict)  # by their names in the PTX


class Machine:
    def __init__(self, settings: Settings) -> None:
        self.backend: Backend | None = None
        self.cpu: CpuBackend | None = None
        self.problem = ""  # why there is no backend
        self.cpu_problem = ""
        self._gpu = threading.Lock()
        try:
            self.backend = open_backend(settings.backend, settings.cache)
        except Unsupported as error:
            self.problem = str(error)
        try:
            self.cpu = self.backend if isinstance(self.backend, CpuBackend) else CpuBackend(settings.cache)
        except Unsupported as error:
            self.cpu_problem = str(error)

    @property
    def arch(self) -> int:
        return self.backend.arch if self.backend else DEFAULT_ARCH

    @property
    def on_gpu(self) -> bool:
        return self.backend is not None and self.backend is not self.cpu

    def run(
        self, program: Program, side: Side, inputs: Planes, seconds: float, check: bool = False
    ) -> Result:
        """With `check`, a run on the GPU is also made on the CPU, which sees faults and lines."""
        assert self.backend is not None
        if not side.threads:  # a launcher skips an empty grid
            return Result(inputs)
        launch = program.launch(side, inputs, seconds)
        seen: Run | None = None
        small = side.threads <= _CHECKED_THREADS and sum(a.size for a in inputs.values()) <= _CHECKED_VALUES
        if check and self.on_gpu and self.cpu and small:
            try:
                seen = self.cpu.run(replace(launch, seconds=_CHECKED_SECONDS))
            except Unsupported:
                seen = None
            if seen and any(fault.kind == "hang" for fault in seen.faults):
                seen = None  # too long for the CPU; the GPU's own limit finds a real hang
        if seen and _real_faults(seen):
            run = seen
        elif self.on_gpu:
            with self._gpu:
                run = self.backend.run(launch)
        else:
            run = self.backend.run(launch)
        seen = seen or run
        stored = any(mask.any() for mask in (seen.written or {}).values())
        planes = program.outputs(side, run)
        return Result(planes, _real_faults(run), seen.executed, stored, run.seconds or 0.0, seen.variables)

    def run_twin(self, program: Program, side: Side, inputs: Planes, seconds: float) -> Result:
        """A twin may need more registers or shared memory than a GPU has. The CPU has no such limits."""
        if not self.cpu or not side.threads or (self.on_gpu and program.binary.cubin):
            result = self.run(program, side, inputs, seconds)
            if not self.cpu or not any(fault.kind == "launch" for fault in result.faults):
                return result
        run = self.cpu.run(replace(program.launch(side, inputs, seconds), limit_shared=False))
        return Result(program.outputs(side, run), _real_faults(run))

    def prepare(self, program: Program) -> None:
        """Translate ahead of the first run, which raises what goes wrong here again."""
        for backend in {self.backend, self.cpu}:
            with suppress(Unsupported):
                if backend:
                    backend.prepare(program.binary.ptx, program.binary.entry)

    def time(self, program: Program, side: Side, inputs: Planes, seconds: float) -> float | None:
        if not (self.backend and self.on_gpu and side.threads):
            return None
        with self._gpu:
            return self.backend.time(program.launch(side, inputs, seconds))

    def close(self) -> None:
        for backend in {self.backend, self.cpu}:
            if backend:
                backend.close()


def _real_faults(run: Run) -> list[Fault]:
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

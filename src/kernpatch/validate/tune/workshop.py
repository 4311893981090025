"""Make, compile and measure the patches of one kernel, each once."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from kernpatch.engine.changeset import ChangeSet
from kernpatch.model.errors import KernpatchError
from kernpatch.syntax.project import Project
from kernpatch.validate.backends.protocol import Unsupported
from kernpatch.validate.cases.layout import Unplannable
from kernpatch.validate.cases.program import Program
from kernpatch.validate.cuda import Binary, Builder, BuildError
from kernpatch.validate.cuda.ptx import fingerprint
from kernpatch.validate.cuda.types import plain_name
from kernpatch.validate.select.target import Target
from kernpatch.validate.tune.gauge import Gauge, Reading
from kernpatch.validate.tune.moves import Patch, Step, spots_of

Planner = Callable[[Project, Sequence[Step]], ChangeSet]
_PLANNING = threading.Lock()  # the syntax trees are parsed on demand


@dataclass(frozen=True)
class Edited:
    changes: ChangeSet
    builder: Builder

    @classmethod
    def of(cls, project: Project, steps: Sequence[Step], planner: Planner, like: Builder) -> "Edited | None":
        """None if a codemod refuses."""
        with _PLANNING:
            try:
                changes = planner(project, steps)
            except KernpatchError:
                return None
        return None if changes.errors or changes.crashes else cls(changes, Builder(changes.after, like.cache))

    def build(self, target: Target, machine_code: bool = False) -> Binary | None:
        try:
            return self.builder.build(target.ref, target.options, machine_code=machine_code)
        except BuildError:
            return None

    def factor(self, target: Target) -> int:
        names = plain_name(target.ref), target.ref.base
        return math.prod({it.factor for it in self.changes.shared if it.kernel in names})


@dataclass(frozen=True)
class Tried:
    patch: Patch
    reading: Reading
    cost: float
    estimate: float | None
    time: float | None = None
    noise: float = 0.0

    @property
    def error(self) -> float:
        return self.reading.error


class Workshop:
    """Thread-safe."""

    def __init__(self, target: Target, gauge: Gauge, planner: Planner, arch: int) -> None:
        self.target, self.gauge, self.planner, self._arch = target, gauge, planner, arch
        self.spots = spots_of(target.change.after.project, gauge.original.binary)
        self.tried: dict[
            Patch, Tried | None
        ] = {}  # None where it is refused, broken, or the same code as another
        self._codes = {fingerprint(gauge.original.binary): Patch()}
        self._programs: dict[Patch, tuple[Program, int]] = {Patch(): (gauge.original, 1)}
        self._same: dict[Patch, Patch] = {}
        self._times, self._timing = gauge.machine.on_gpu, threading.Lock()
        self.measure_again()

    @property
    def original(self) -> Tried:
        found = self.tried[Patch()]
        assert found
        return found

    def steps(self, patch: Patch, when: Mapping[str, str] | None = None) -> list[Step]:
        return self.spots.complete(patch).steps(when)

    def edited(self, patch: Patch, when: Mapping[str, str] | None = None) -> Edited | None:
        builder = self.target.change.after
        return Edited.of(builder.project, self.steps(patch, when), self.planner, builder)

    def result(self, patch: Patch) -> Tried | None:
        """Also of one that compiles to another's code."""
        return self.tried.get(self._same.get(patch, patch))

    def is_same(self, patch: Patch, other: Patch) -> bool:
        return self._same.get(patch, patch) == self._same.get(other, other)

    def attempt(self, patch: Patch) -> None:
        self.tried[patch] = None
        edited = self.edited(patch)
        if not (edited and (binary := edited.build(self.target, self.gauge.machine.on_gpu))):
            return
        if (first := self._codes.setdefault(fingerprint(binary), patch)) != patch:
            self._same[patch] = first
            return
        self._programs[patch] = self.program(binary), edited.factor(self.target)
        self._measure(patch)

    def program(self, binary: Binary) -> Program:
        return Program(binary, entries=self.gauge.original.entries)

    def measure_again(self) -> None:
        """All of them, on the gauge's present cases."""
        for patch in list(self._programs):
            self._measure(patch)

    def _measure(self, patch: Patch) -> None:
        gauge, (program, factor) = self.gauge, self._programs[patch]
        try:
            reading = gauge.read(program, factor, gauge.samples)
        except (Unsupported, Unplannable):
            reading = None
        self.tried[patch] = None
        base = self.tried[Patch()]
        if reading:
            estimate = gauge.estimate(reading, base.reading if base else reading, self._arch)
            with self._timing:
                time, noise = (self._times and gauge.time(program, factor)) or (None, 0.0)
            if not base:  # all are costed as the original is
                self._times, time = time is not None, time and 1.0
            if cost := time if self._times else estimate:
                self.tried[patch] = Tried(patch, reading, cost, estimate, time, noise)
        if not self.tried[Patch()]:
            unsteady = "the original does not give the same results each time"
            raise Unplannable("its cost can be neither timed nor counted" if reading else unsteady)

"""Builds each edited file: through which units, under which defines, and with which compiler."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache, partial

from kernpatch.engine.changeset import ChangeSet, Line
from kernpatch.model.errors import KernpatchError
from kernpatch.model.source import encode
from kernpatch.model.workers import in_threads
from kernpatch.preprocess.includes import includers
from kernpatch.syntax.project import Project
from kernpatch.validate.backends.processes import interrupting
from kernpatch.validate.cuda import BuildOptions, toolchain
from kernpatch.validate.cuda.configurations import Configuration, compiling
from kernpatch.validate.extra import install_command
from kernpatch.validate.gate.kernels import Kernels
from kernpatch.validate.gate.layout import suffix_of
from kernpatch.validate.gate.nvcc import Nvcc
from kernpatch.validate.gate.spots import (
    OUT_OF_TIME,
    Answer,
    Attempt,
    Break,
    Spot,
    Unanswered,
    jit_spots_in,
    spots_in,
)
from kernpatch.validate.settings import Settings
from kernpatch.validate.supervise import OutOfTime
from kernpatch.validate.triton.builder import apart, missing_triton

_SOURCES = (".cu", ".cpp", ".cc", ".cxx", ".c")
_MOST_UNITS = 3  # of one kind, for a header
_MOST_CONFIGURATIONS = 6  # of a unit, beside the default one
_JIT_SECONDS = 300

_Compiler = Callable[[Project, str, BuildOptions, Sequence[Spot], str], Attempt]


@dataclass
class Result:
    """About one edited file."""

    left: list[Spot]  # what no build has compiled yet
    broken: Break | None = None
    problems: list[str] = field(default_factory=list)

    def take(self, attempt: Attempt) -> None:
        self.left = [it for it in self.left if it not in attempt.compiled]
        self.broken = self.broken or attempt.broken
        self.problems += [attempt.problem] if attempt.problem else []

    @property
    def gap(self) -> tuple[Line, str] | None:
        """The first edited line that was not compiled, with the reason."""
        spot = next((it for it in self.left if it.edited), None)
        if spot is None:
            return None
        where = "an `#if` arm that no build here takes" if spot.arm else "code that no build here reaches"
        problems = list(dict.fromkeys(self.problems))[:2]
        return (spot.path, spot.lines[0]), "; ".join(problems) or f"it is in {where}"


class Survey:
    def __init__(self, before: Project, settings: Settings) -> None:
        self.deadline = time.monotonic() + settings.minutes * 60
        self._before, self._progress = before, settings.progress
        self._options = BuildOptions(settings.include_dirs, settings.defines)
        self._kernels = Kernels(before, settings.cache, self.deadline)
        self._nvcc = Nvcc(nvcc, before, self.deadline) if (nvcc := toolchain().nvcc) else None
        self._answer = cache(self._jit_answer)

    def of(self, changes: ChangeSet) -> dict[str, Result]:
        """For each file in which C++ or a Triton kernel was edited."""
        spots = {path: found for path in changes.files if (found := spots_in(changes, path))}
        paths, results = list(spots), {}

        def examine(index: int) -> Result:
            return self._cpp(changes, paths[index], spots[paths[index]])

        with closing(in_threads(examine, range(len(paths)), interrupting)) as coming:
            for index, result in coming:
                results[paths[index]] = result
                if self._progress:
                    self._progress(len(results), len(paths), "compiling")
        for path in changes.files:  # after the threads, since this forks
            if jitted := jit_spots_in(changes, path):
                result = results.setdefault(path, Result([]))
                result.left += jitted
                result.take(self._jit(changes.after, path, jitted))
        return dict(sorted(results.items()))

    def _cpp(self, changes: ChangeSet, path: str, spots: list[Spot]) -> Result:
        if time.monotonic() > self.deadline:
            return Result(spots, problems=[OUT_OF_TIME])
        result, after, groups = Result(spots), changes.after, _units(changes, path, spots)
        if after.snapshot.language(path) == "cuda":
            if self._nvcc:
                for units in groups:
                    self._through(self._nvcc.attempt, after, units, spots, result)
            else:
                result.problems.append(f"only nvcc compiles host code: {install_command('nvcc')}")
        if result.gap and not result.broken:
            self._through(self._kernels.attempt, after, groups[0], result.left, result)
        return result

    def _through(
        self, compiler: _Compiler, after: Project, units: Sequence[str], spots: list[Spot], result: Result
    ) -> None:
        """Stops at the first unit that compiles something and leaves no edit uncompiled."""
        for unit in units:
            tried, sought = [], set[tuple[str, int]]()
            configuration: Configuration | None = Configuration()
            reached = False
            while configuration is not None and not result.broken:
                tried.append(configuration)
                title = f"{unit} with {configuration}" if str(configuration) else unit
                attempt = compiler(after, unit, configuration.applied(self._options), spots, title)
                result.take(attempt)
                reached |= bool(attempt.compiled)
                others = self._configurations(after, unit, result.left, sought)
                more = len(tried) <= _MOST_CONFIGURATIONS and time.monotonic() < self.deadline
                configuration = next((it for it in others if it not in tried), None) if more else None
            if result.broken or (reached and not result.gap):
                return

    def _configurations(
        self, after: Project, unit: str, spots: Sequence[Spot], sought: set[tuple[str, int]]
    ) -> Iterator[Configuration]:
        """For the arms that hold `spots`, the edited ones first."""
        builder = self._kernels.builder(after)
        for spot in sorted(spots, key=lambda it: not it.edited):
            if (spot.path, spot.arm) in sought or (spot.path, spot.arm) == (unit, 0):
                continue
            sought.add((spot.path, spot.arm))
            left_out = {
                line
                for it in builder.readable_units(unit, self._options)
                for line in it.preprocessed.inactive
            }
            # An insertion may start on the line before its code, and a deletion leaves none.
            near = (*spot.lines, spot.lines.stop, spot.lines.start - 1)
            line = next((line for number in near if (line := (spot.path, number)) in left_out), None)
            if line and (configuration := compiling(builder, unit, line, self._options)):
                yield configuration

    def _jit(self, after: Project, path: str, spots: Sequence[Spot]) -> Attempt:
        if reason := missing_triton():
            return Attempt(problem=reason)
        ask = partial(self._answer, path, frozenset(it.name for it in spots))
        try:
            answer = ask(after)
        except Unanswered as problem:
            return Attempt(problem=str(problem))
        if answer.errors:
            return Attempt(broken=Break(path, answer.files, lambda project: ask(project).errors))
        compiled = (it for it in spots if not answer.compiled.isdisjoint(it.lines))
        return Attempt(frozenset(compiled), problem=answer.problem)

    def _jit_answer(self, path: str, edited: frozenset[str], after: Project) -> Answer:
        def work() -> Answer:
            from kernpatch.validate.gate.jit import compare  # it needs Triton

            return compare(self._before.snapshot, after.snapshot, path, edited)

        try:
            return apart(work, min(_JIT_SECONDS, self.deadline - time.monotonic()))
        except OutOfTime:
            raise Unanswered(OUT_OF_TIME) from None
        except (KernpatchError, ImportError) as error:
            raise Unanswered(f"Triton did not finish: {error}") from None


def _units(changes: ChangeSet, path: str, spots: Sequence[Spot]) -> list[list[str]]:
    """What to compile for the file: some to try in turn as CUDA, and for a header some as host code too."""
    project = changes.after
    if project.snapshot.language(path) != "cuda":
        return [[path]]
    names = {encode(it.name) for it in spots if it.name}

    def rank(unit: str) -> tuple[bool, bool, int]:
        """One that uses what was edited, then one that is compiled anyway, then a small one."""
        data = project.snapshot.read(unit) or b""
        return not any(name in data for name in names), unit not in changes.files, len(data)

    others = sorted((it for it in includers(project, path) if it.endswith(_SOURCES)), key=rank)
    cuda = [it for it in others if suffix_of(project, it) == ".cu"][:_MOST_UNITS]
    host = [it for it in others if suffix_of(project, it) != ".cu"][:_MOST_UNITS]
    if path.endswith(_SOURCES):
        return [[path, *cuda]]
    return [[*cuda, path], host] if cuda or not host else [[*host, path]]

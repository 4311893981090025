"""The audit of one kernel."""

import re
import time
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from kernpatch.model.errors import OptionError
from kernpatch.model.verdict import Origin
from kernpatch.validate.audit.errors import Reading, readings
from kernpatch.validate.audit.results import AuditedKernel, Hazard
from kernpatch.validate.backends.protocol import Fault, Unsupported
from kernpatch.validate.cases.inputs import Draw
from kernpatch.validate.cases.layout import Unplannable, is_float
from kernpatch.validate.cases.machine import Machine, describe
from kernpatch.validate.cases.program import VERSIONS
from kernpatch.validate.compile.stage import compile_kernel
from kernpatch.validate.cuda import BuildError
from kernpatch.validate.infer.geometry import variables_in
from kernpatch.validate.infer.limits import first_refused
from kernpatch.validate.infer.probe import Point
from kernpatch.validate.infer.recorded import measured_cases
from kernpatch.validate.infer.space import Scene
from kernpatch.validate.infer.stage import Cases
from kernpatch.validate.judge import compare
from kernpatch.validate.judge.accuracy import MAX_ULP
from kernpatch.validate.judge.trial import SYNTHETIC, Bench, Trial
from kernpatch.validate.observation import Observation
from kernpatch.validate.select.subject import Subject, blaming
from kernpatch.validate.settings import Settings


def audit_kernel(target: Subject, machine: Machine, settings: Settings, pool: Executor) -> AuditedKernel:
    """`target.change` is the widening."""
    row = AuditedKernel(target.reached.defined_in, target.ref.name, target.reached.line)
    original, widened = (target.build(version) for version in VERSIONS)
    if isinstance(original, BuildError):
        return replace(
            row,
            reason=f"it does not compile here: {original}"
            if original.kind in ("compile", "headers")
            else str(original),
        )
    notes = []
    if isinstance(widened, BuildError):
        notes.append(f"the widened kernel does not compile: {widened}")
        target = target.unpatched()
    compiled = compile_kernel(target, machine, pool)
    if isinstance(compiled, Observation):
        return replace(row, reason=compiled.reason)
    start = time.monotonic()
    try:
        with blaming(target.spec), np.errstate(all="ignore"):
            cases = measured_cases(compiled, machine, settings, notes)
            if isinstance(cases, Cases):
                row = _Audit(cases, Bench.of(cases.compiled, machine, settings), row).run()
                return replace(row, notes=(*notes, *row.notes))
    except (Unsupported, Unplannable, OptionError) as problem:
        return replace(row, reason=str(problem), notes=tuple(notes))
    if time.monotonic() > start + settings.seconds / 2:  # inference has half of the budget
        notes.append("time ran out, so a larger `--seconds` may help")
    origin: Origin = "inferred" if target.sites else "guessed"
    hazards = (_hazard(row, cases.fault, "the first tried", origin),) if cases.fault else ()
    return replace(row, reason=cases.reason, hazards=hazards, notes=tuple(notes))


def _hazard(row: AuditedKernel, fault: Fault, case: str, origin: Origin) -> Hazard:
    path, line = fault.line or (row.path, row.line)
    # Inference runs in buffers of a nominal length, which would only confuse.
    message = re.sub(r"(?<=`) \(\d{9,} bytes\)", "", fault.message)
    return Hazard(fault.kind, path, line, describe(replace(fault, line=None, message=message)), case, origin)


class _Audit:
    def __init__(self, cases: Cases, bench: Bench, row: AuditedKernel) -> None:
        self.cases = cases
        self.bench = bench
        self.row = row
        self.deadline = cases.deadline
        self.hazards: dict[tuple[str, str, int], Hazard] = {}
        self.notes = [SYNTHETIC] * bench.synthetic
        self.twin_agrees: bool | None = None  # in the first case that has outputs
        self.obstacles: list[str] = []  # why cases gave no error

    def run(self) -> AuditedKernel:
        scenes = self.cases.scenes
        found: list[Reading] = []
        ran = 0
        for index, scene in enumerate(scenes):
            if ran and time.monotonic() > self.deadline:
                self.notes.append(
                    f"not run, for lack of time: {'; '.join(it.plan.name for it in scenes[index:])}"
                )
                break
            try:
                found += self._case(scene)
                ran += 1
            except Unsupported as problem:
                self.notes.append(f"case `{scene.plan.name}` did not run: {problem}")
        self._other_launches()
        row = replace(self.row, backend=self.bench.machine.backend.name, launch=self.cases.origin)
        if not ran:
            row = replace(self.row, reason=self.notes.pop())
        elif not found:
            row = replace(row, status="unmeasured", reason=next(iter(self.obstacles), "it writes no output"))
        else:
            row = self._measured(row, found)
        return replace(row, hazards=tuple(self.hazards.values()), notes=tuple(self.notes))

    def _other_launches(self) -> None:
        """The faults that inference met, and a block that grows with a size past what a card allows."""
        for case, _, footprint in self.cases.faulty:
            self._record(footprint.faults[0], case, footprint.point)
        for scene in self.cases.scenes[:1]:
            if scene.space and scene.point and variables_in(*scene.point.geometry.before.block):
                for name, point, reason in first_refused(scene.space.prober, scene.point, "before"):
                    if reason.startswith(("a block has", "block.")):
                        self._record(Fault("launch", reason), f"{name}={point.values[name]}", point)

    def _record(self, fault: Fault, case: str, point: Point | None) -> None:
        hazard = _hazard(
            self.row, fault, case, "guessed" if point and point.geometry.guessed else self.cases.origin
        )
        self.hazards.setdefault((hazard.kind, hazard.path, hazard.line), hazard)

    def _case(self, scene: Scene) -> list[Reading]:
        plan = scene.plan
        for draw in (Draw("normal"), Draw("positive")):  # a logarithm makes only NaN of normal inputs
            trial = self.bench.trial(plan, draw)
            for fault in trial.before.faults:
                self._record(fault, plan.name, scene.point)
            if any(not fault.lockstep for fault in trial.before.faults):
                self.obstacles.append("it faults, so its results mean nothing")
                return []
            if trial.huge:
                self.obstacles.append(f"case `{plan.name}` is too large for a twin (`memory_mb`)")
                return []
            if not trial.outputs:
                return []
            if not any(is_float(trial.inputs[name].dtype) for name in trial.outputs):
                self.obstacles.append("it writes no floating-point output")
                return []
            twin = self._trusts_twin(trial)
            if found := readings(trial, twin, self.deadline):
                return found
        missing = f"there is no high-precision twin: {self.bench.twin_problem}"
        self.obstacles.append("it writes no finite output" if twin else missing)
        return []

    def _trusts_twin(self, trial: Trial) -> bool:
        """A twin that agrees in the first, small case is right; a gap in a long one is the kernel's error."""
        floats = [name for name in trial.outputs if is_float(trial.inputs[name].dtype)]
        near = all(compare.twin_is_near(trial, "before", name) for name in floats)
        if self.twin_agrees is None:
            self.twin_agrees = near
        return near or (self.twin_agrees and trial.twin("before") is not None)

    def _measured(self, row: AuditedKernel, found: list[Reading]) -> AuditedKernel:
        compiled = self.cases.compiled
        worst = max(found, key=lambda reading: reading.now.ulp)
        if spoiled := next((reading for reading in found if reading.overflows), None):
            self.notes.append(
                f"in case `{spoiled.case}`, `{spoiled.output}` has NaN or Inf where the reference has a number"
            )
        case = worst.case if worst.family == "normal" else f"{worst.case} (on {worst.family} inputs)"
        row = replace(
            row,
            status="measured",
            reference=worst.reference,
            case=case,
            output=worst.output,
            now=worst.now.measures,
        )
        if compiled.unchanged:
            return row
        files = {*compiled.after.binary.lines, row.path} & set(compiled.target.change.paths)
        row = replace(row, widened_files=tuple(sorted(files)))
        left = [(reading.widened, reading) for reading in found if reading.widened]
        if len(left) < len(found):
            self.notes.append("the widened kernel faults, or gives a new NaN or Inf")
            return row
        # Its own worst case: widening may mend one output and leave another as it is.
        error, reading = max(left, key=lambda pair: pair[0].ulp)
        if error.ulp > max(2 * reading.now.ulp, MAX_ULP):
            self.notes.append(f"widening makes `{reading.output}` worse at {reading.case}")
        return replace(row, widened=error.measures)

"""The audit of one kernel."""

import re
import time
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from kernpatch.model.errors import OptionError
from kernpatch.validate.audit.errors import Reading, readings
from kernpatch.validate.audit.results import AuditedKernel, Hazard, Origin
from kernpatch.validate.backends.protocol import Fault, Unsupported
from kernpatch.validate.cases.inputs import Draw
from kernpatch.validate.cases.layout import Unplannable, is_float
from kernpatch.validate.cases.machine import Machine, describe
from kernpatch.validate.cases.plan import Plan
from kernpatch.validate.cuda import BuildError
from kernpatch.validate.judge import compare
from kernpatch.validate.judge.accuracy import MAX_ULP
from kernpatch.validate.judge.trial import SYNTHETIC, Trial
from kernpatch.validate.prepare import Decided, Preparation
from kernpatch.validate.select.target import Change, Target, blaming
from kernpatch.validate.settings import Settings


def audit_kernel(target: Target, machine: Machine, settings: Settings, pool: Executor) -> AuditedKernel:
    """`target.change` is the widening."""
    row = AuditedKernel(target.reached.defined_in, target.ref.name, target.reached.line)
    original, widened = target.change.before, target.change.after
    try:
        original.build(target.ref, target.options, machine_code=True)
    except BuildError as error:
        return replace(
            row, reason=f"it does not compile here: {error}" if error.kind == "compile" else str(error)
        )
    if machine.backend is None:
        return replace(row, reason=f"it compiles, but cannot run here: {machine.problem}")
    notes = []
    try:
        widened.build(target.ref, target.options, machine_code=True)
    except BuildError as error:
        notes.append(f"the widened kernel does not compile: {error}")
        target = replace(target, change=Change(original, original, ()))
    audit = _Audit(Preparation(target, machine, settings, pool), row)
    try:
        with blaming(target.spec), np.errstate(all="ignore"):
            row = audit.run()
    except Decided as decided:
        row = replace(row, reason=decided.reason)
        if time.monotonic() > audit.deadline - settings.seconds / 2:  # inference has half of the budget
            notes.append("time ran out, so a larger `--seconds` may help")
    except (Unsupported, Unplannable, OptionError) as problem:
        row = replace(row, reason=str(problem))
    notes += [note for note in audit.work.notes if note == SYNTHETIC]
    for case, fault in audit.work.faults.items():
        # Inference runs in buffers of a nominal length, which would only confuse.
        audit.record(
            replace(fault, message=re.sub(r"(?<=`) \(\d{9,} bytes\)", "", fault.message)), case, True
        )
    return replace(row, hazards=tuple(audit.hazards.values()), notes=(*notes, *audit.notes))


class _Audit:
    def __init__(self, work: Preparation, row: AuditedKernel) -> None:
        self.work = work
        self.row = row
        self.deadline = time.monotonic() + work.settings.seconds
        self.hazards: dict[tuple[str, str, int], Hazard] = {}
        self.notes: list[str] = []
        self.twin_agrees: bool | None = None  # in the first case that has outputs
        self.obstacles: list[str] = []  # why cases gave no error

    def run(self) -> AuditedKernel:
        work = self.work
        work.start_twins()
        plans = work.plans(self.deadline)
        found: list[Reading] = []
        ran = 0
        for index, plan in enumerate(plans):
            if ran and time.monotonic() > self.deadline:
                self.notes.append(f"not run, for lack of time: {'; '.join(it.name for it in plans[index:])}")
                break
            try:
                found += self._case(plan)
                ran += 1
            except Unsupported as problem:
                self.notes.append(f"case `{plan.name}` did not run: {problem}")
        if not ran:
            raise Decided("skipped", self.notes.pop() if self.notes else "it has no case")
        assert work.machine.backend is not None
        row = replace(self.row, backend=work.machine.backend.name, launch=self._origin(plans[0].inferred))
        if not found:
            return replace(row, status="unmeasured", reason=next(iter(self.obstacles), "it writes no output"))
        return self._measured(row, found)

    def _origin(self, inferred: bool) -> Origin:
        return "stated" if not inferred else "guessed" if self.work.guessed else "inferred"

    def record(self, fault: Fault, case: str, inferred: bool) -> None:
        path, line = fault.line or (self.row.path, self.row.line)
        hazard = Hazard(
            fault.kind, path, line, describe(replace(fault, line=None)), case, self._origin(inferred)
        )
        self.hazards.setdefault((fault.kind, path, line), hazard)

    def _case(self, plan: Plan) -> list[Reading]:
        for draw in (Draw("normal"), Draw("positive")):  # a logarithm makes only NaN of normal inputs
            trial = Trial(self.work.bench, plan, draw)
            for fault in trial.before.faults:
                self.record(fault, plan.name, plan.inferred)
            if trial.before.faults:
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
        missing = f"there is no high-precision twin: {self.work.twin_problem}"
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
        work = self.work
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
        if work.unchanged:
            return row
        files = {*work.versions.after.binary.lines, row.path} & set(work.target.change.paths)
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

"""One case, on as many draws of inputs as it takes to compare its errors."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from msgspec.structs import asdict

from kernpatch.model.verdict import Measures
from kernpatch.validate.backends.protocol import Fault, Line
from kernpatch.validate.cases import measure
from kernpatch.validate.cases.inputs import FAMILIES, Draw, is_random
from kernpatch.validate.cases.program import VERSIONS, Version
from kernpatch.validate.infer.space import Scene
from kernpatch.validate.judge.accuracy import MAX_RUNS, Accuracy
from kernpatch.validate.judge.look import WRONG, Basis, Sight, look, trusted_twins
from kernpatch.validate.judge.trial import CHECKED, PLAIN, Bench, Trial


@dataclass(frozen=True, eq=False)
class Finding:
    """A sight, with where to see it again."""

    sight: Sight
    scene: Scene
    draw: Draw
    unusual: str | None = None  # what is, of an input that does not count

    @property
    def reason(self) -> str | None:
        reason = self.sight.reason
        return reason if reason is None or self.draw.but(seed=0) == Draw() else f"{reason} (on {self.draw})"


@dataclass(frozen=True)
class CaseRun:
    scene: Scene
    findings: Sequence[Finding]  # the first of each kind
    basis: Basis = field(default_factory=Basis)
    before: Measures = field(default_factory=Measures)
    after: Measures = field(default_factory=Measures)
    reference: str | None = None  # "oracle", "twin" or "tolerance"; None if no values were compared
    executed: Mapping[Version, frozenset[Line]] = field(default_factory=dict)
    original_faults: Sequence[Fault] = ()
    work: int | None = None  # of one run; None if it ran on the GPU alone
    wrote: bool = False  # a finite output
    cut_short: bool = False

    def saw(self, *kinds: str) -> bool:
        return any(finding.sight.kind in kinds for finding in self.findings)

    @property
    def hung(self) -> bool:
        return any(it.sight.fault and it.sight.fault.kind == "hang" for it in self.findings)


def run_case(bench: Bench, scene: Scene, deadline: float, measured: bool) -> CaseRun:
    """Unless it is to be `measured`, errors decide nothing, and only the first draws are made."""
    plan = scene.plan
    first = bench.trial(plan, Draw())
    second = bench.trial(plan, Draw("positive"), CHECKED if first.before.executed is not None else PLAIN)
    usable = next((it for it in (first, second) if it.clean and it.outputs), None) if first.clean else None
    basis = Basis(trusted_twins(usable, second) if usable else frozenset(VERSIONS))
    log = _Log(scene)
    cut_short = False
    for draw in _draws(first, second, log, measured):
        if cut_short := bool(log.findings) and time.monotonic() > deadline:
            break
        how = second.how if draw.seed == 0 else PLAIN
        trial = next((it for it in (first, second) if it.draw == draw), None) or bench.trial(plan, draw, how)
        basis = log.add(trial, look(trial, basis), basis)
    findings, shown = log.concluded()
    before, after = (shown.before.measures, shown.after.measures) if shown else (Measures(), Measures())
    if first.clean:
        before, after = (
            replace(before, time_ms=first.time("before")),
            replace(after, time_ms=first.time("after")),
        )
    references = {*log.references, *["oracle"] * bool(plan.reference and log.accuracy)}
    return CaseRun(
        scene,
        findings,
        basis if usable else replace(basis, trusted=frozenset()),
        before,
        after,
        next((kind for kind in ("oracle", "tolerance", "twin") if kind in references), None),
        log.executed,
        first.faults("before"),
        first.after.work and max(first.after.work, first.before.work or 0),
        log.wrote,
        cut_short,
    )


def _draws(first: Trial, second: Trial, log: "_Log", measured: bool) -> Iterator[Draw]:
    """Each is chosen when the one before it has been logged."""
    plan = first.plan
    stated = [Draw(**asdict(plan.inputs))] if plan.inputs else []
    yield from (*stated, first.draw)
    if log.ended or first.huge:
        return
    families = [Draw(family) for family in FAMILIES[: 2 if plan.degenerate else None]]
    families = families if _reads_free_data(first, second) else families[:1]
    for draw in families[1:]:
        if not log.ended and (draw == second.draw or not log.same_bits or plan.reference):
            yield draw
    scaled = len(families) == 1 and not is_random(plan.after)
    for group in (*stated, *families) if measured and not plan.degenerate else ():
        for seed in range(1, MAX_RUNS):
            if log.ended or log.settled(group.but(seed=0), seed):
                break
            yield group.but(seed=group.seed + seed, scaled=scaled)


def _reads_free_data(first: Trial, second: Trial) -> bool:
    """False if the only buffers without a `fill` are outputs."""
    free = [name for name, contents in first.plan.after.buffers.items() if contents.free]
    if not free or not first.clean or not set(free) <= set(first.outputs):
        return bool(free)
    return not second.clean or not all(
        measure.same(*(trial.before.planes[name][first.written(name)] for trial in (first, second)))
        for name in first.outputs
    )


class _Log:
    """The sights of one case's trials."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.findings: dict[str, Finding] = {}
        self.accuracy: dict[tuple[Draw, str], Accuracy] = {}
        self.references: set[str] = set()
        self.executed: dict[Version, frozenset[Line]] = dict.fromkeys(VERSIONS, frozenset())
        self.same_bits = True
        self.wrote = False
        self.ended = False

    def add(self, trial: Trial, sight: Sight, basis: Basis) -> Basis:
        """Gives the basis for the next trial."""
        plan, draw = trial.plan, trial.draw
        if draw.scaled and sight.kind not in ("same", "rounding"):
            return basis  # these inputs are not the user's: they only measure errors
        self.findings.setdefault(sight.kind, Finding(sight, self.scene, draw))
        # A difference may be a correction, which only a further draw shows. A race of both versions may hide.
        self.ended |= sight.kind in WRONG and not (
            sight.kind == "differs" and (plan.expect or plan.reference)
        )
        self.ended |= sight.fault is not None and (draw == Draw() or sight.fault.kind == "hang")
        if sight.fault and draw == Draw():
            self.findings = {
                kind: it for kind, it in self.findings.items() if kind not in ("same", "rounding")
            }
        self.same_bits &= sight.kind in ("same", "unclear")
        if not (trial.faults("after") or draw.scaled):
            self.executed = {it: self.executed[it] | (trial.result(it).executed or set()) for it in VERSIONS}
            self.wrote = self.wrote or wrote(trial)
        if sight.reference and not draw.stress:
            self.references.add(sight.reference)
        for name, sample in sight.samples.items():
            key = draw.but(seed=0, scaled=False), name
            self.accuracy.setdefault(key, Accuracy(bool(plan.tolerance))).samples.append(sample)
        fresh = [] if draw.stress else [name for name in sight.samples if name not in basis.scales]
        scales = {name: measure.typical(trial.before.planes[name][trial.written(name)]) for name in fresh}
        return replace(basis, scales={**basis.scales, **scales}, exact=self.same_bits)

    @property
    def _main(self) -> Draw:
        """The inputs whose errors are reported: normal, unless the kernel makes only NaN of them."""
        measured = {draw for (draw, _), it in self.accuracy.items() if it.after.count}
        return Draw("positive") if Draw("positive") in measured and Draw() not in measured else Draw()

    def settled(self, group: Draw, runs: int) -> bool:
        outputs = [it for (draw, _), it in self.accuracy.items() if draw == group]
        if not group.smooth:  # only a new NaN counts
            return runs >= 6 or not any(it.spoiled for it in outputs)
        return all(it.settled(main=group == self._main) for it in outputs)

    def concluded(self) -> tuple[list[Finding], Accuracy | None]:
        """With what the pooled errors show, and the errors to report."""
        findings, measured = list(self.findings.values()), not self.scene.plan.degenerate
        main = [it for (draw, _), it in self.accuracy.items() if draw == self._main and it.after.count]
        shown = max(main, key=lambda it: max(it.before.relative, it.after.relative), default=None)
        for (draw, name), it in self.accuracy.items() if "differs" not in self.findings else ():
            if finding := pooled_finding(self.scene, name, it, draw.smooth and measured):
                return [*findings, finding], it if finding.sight.kind == "worse" else shown
        if better := [it for it in main if it.improved and measured]:
            findings.insert(0, Finding(Sight("better"), self.scene, self._main))
            shown = max(better, key=lambda it: it.before.relative)
        findings += [
            Finding(
                Sight("better", f"`{name}` is finite where the original gives NaN or Inf"), self.scene, draw
            )
            for (draw, name), it in self.accuracy.items()
            if it.cured and draw.smooth
        ][:1]
        return findings, shown


def pooled_finding(scene: Scene, name: str, errors: Accuracy, errors_count: bool) -> Finding | None:
    """What is wrong with one output, over the seeds of one kind of inputs."""
    if (sample := errors.spoiled) and sample.first_spoiled:
        return Finding(
            Sight.at("spoiled", sample.first_spoiled, "there is a new NaN or Inf: "), scene, sample.draw
        )
    if errors_count and errors.regressed and (sample := errors.worst).worst:
        growth = f"the error of `{name}` grows from {errors.before.ulp:.3g} to {errors.after.ulp:.3g} ULP: "
        return Finding(Sight.at("worse", sample.worst, growth), scene, sample.draw)
    return None


def wrote(trial: Trial) -> bool:
    """Whether the patched version wrote a finite output."""
    planes = trial.after.planes
    changed = [name for name in planes if not measure.same(planes[name], trial.inputs[name])]
    if not changed:
        return trial.after.sets_variables or (
            trial.after.stored and bool(trial.plan.expect or trial.plan.reference)
        )
    return trial.huge or any(
        np.isfinite(planes[name][measure.differs(planes[name], trial.inputs[name])]).any() for name in changed
    )

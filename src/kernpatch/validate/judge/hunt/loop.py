"""Run an attempt, keep what it shows, and confirm what it only suggests."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from kernpatch.validate.backends.protocol import Line, Unsupported
from kernpatch.validate.cases.inputs import Draw
from kernpatch.validate.cases.measure import differs
from kernpatch.validate.cases.plan import Plan
from kernpatch.validate.cases.program import VERSIONS, Version
from kernpatch.validate.compile.edit import Condition, Edit
from kernpatch.validate.infer.probe import GENEROUS, LARGE
from kernpatch.validate.infer.space import Scene
from kernpatch.validate.judge.accuracy import Accuracy
from kernpatch.validate.judge.case import Finding, pooled_finding, wrote
from kernpatch.validate.judge.compare import Sample
from kernpatch.validate.judge.hunt.ledger import Attempt, Ledger, on_launch
from kernpatch.validate.judge.hunt.policy import unprovided
from kernpatch.validate.judge.look import WRONG, Basis, Sight, look
from kernpatch.validate.judge.trial import CHECKED, SEARCHING, Bench, SampledTrial, Trial

_MOST_ATTEMPTS = 1500
_SEEDS = 6  # over which a suspicious error is measured
_GROSS = 16  # times the original's error; inputs that are aimed at a weakness may well double it
_GROSS_ULP = 64
_CLEAN: Mapping[str, Version] = {"fault": "before", "mended": "after"}  # the version that has no fault
_WHOLE_RUNS = 2  # to confirm what a sample of blocks suggests


class Hunt:
    def __init__(
        self,
        bench: Bench,
        edit: Edit,
        basis: Basis,
        deadline: float,
        lines: Mapping[tuple[Version, Line], frozenset[Line]],
        corrected: bool,
        share: float,
    ) -> None:
        """`lines` are the changed ones, each with those that show it ran. A `corrected` kernel is meant to differ."""
        # A larger error may be allowed, so it must not hide a new NaN.
        self.ending = {*WRONG} - {"worse", *["differs"] * corrected}
        self._lines = lines
        self.bench = bench
        self.edit = edit
        self.basis = basis
        self.deadline = deadline
        self._share_ends = time.monotonic() + share
        self.hurried = False  # it has left out inputs, to keep to its share of the run's time
        self.ledger = Ledger(edit)
        self.findings: dict[str, Finding] = {}  # the first of each kind
        self.executed: dict[Version, frozenset[Line]] = dict.fromkeys(VERSIONS, frozenset())
        self.promising: list[Attempt] = []  # those that showed something new of the change
        self.steered: set[Condition] = set()
        self.cases: list[Plan] = []  # those that agreed in a whole run, on normal inputs
        self.attempts = 0
        self.wrote = False
        self.in_earnest = False  # the versions agreed on a whole launch with no size below 2
        self._tried: set[tuple[str, Draw]] = set()
        self._whole_runs = 0

    @property
    def late(self) -> bool:
        return time.monotonic() > self.deadline

    @property
    def over(self) -> bool:
        return (
            self.late or self.attempts >= _MOST_ATTEMPTS or any(kind in self.findings for kind in self.ending)
        )

    @property
    def enough(self) -> bool:
        """Whether to leave out further inputs of one kind. Those that a pass still needs are not left out."""
        if time.monotonic() > self._share_ends and not self._needs_other_inputs():
            self.hurried = True
            return True
        return self.over

    def _needs_other_inputs(self) -> bool:
        """A condition that the launch alone decides is left to steering, and to the long launches."""
        by_data = (it for it in self.ledger.one_way() if not on_launch(it))
        return bool(self.lines(ran=False) or self.ledger.unreached() or any(by_data))

    def lines(self, ran: bool) -> list[tuple[Version, Line]]:
        """The changed lines that ran, or those that did not."""
        return [key for key, shown in self._lines.items() if bool(shown & self.executed[key[0]]) == ran]

    @property
    def unreached(self) -> bool:
        """Whether changed code has yet to run, or a changed condition to go the other way."""
        return bool(self.lines(ran=False) or self.ledger.unreached() or any(self.ledger.one_way()))

    @property
    def lacking(self) -> bool:
        return self.unreached or not self.wrote or bool(self.ledger.unshown() or self.ledger.always_zero())

    def run(
        self,
        scene: Scene | None,
        draw: Draw,
        again: bool = False,
        permitted: bool = True,
        twins: bool = False,
    ) -> Trial | None:
        """The trial, if the patched version ran to its end in it. An input that is not `permitted` is no witness.

        With `twins`, those are compared even where the versions give the same bits.
        """
        if scene is None or self.over:
            return None
        scene = scene.but(expect={}, reference=None, degenerate=False)
        key = repr((scene.plan.before, scene.plan.after, scene.plan.sample)), draw
        if key in self._tried and not again:
            return None
        self._tried.add(key)
        self.attempts += 1
        trial, attempt = self.bench.trial(scene.plan, draw, SEARCHING), Attempt(scene, draw)
        try:
            finding = self._confirmed(Finding(look(trial, self.basis, twins), scene, draw), trial)
        except Unsupported:
            return None
        if finding is None or finding.sight.kind == "unclear":
            return None
        # It may be an overrun, which only a whole run shows; so it mends nothing and meets no demand.
        further = isinstance(trial, SampledTrial) and trial.goes_further and not self.edit.widened
        if not (further and finding.sight.kind == "mended"):
            self._keep(finding, attempt, permitted)
        if trial.faults("after"):
            return None
        if further:
            return trial
        if any([self.ledger.add(version, trial.result(version), attempt) for version in VERSIONS]):  # noqa: C419
            self.promising.append(attempt)
            if not (twins or self.edit.same_arithmetic):
                # On this new way through the change, a narrow output may round the difference away.
                self.run(_unsampled(scene), Draw(), again=True, permitted=permitted, twins=True)
        self.executed = {it: self.executed[it] | (trial.result(it).executed or set()) for it in VERSIONS}
        self.wrote = self.wrote or wrote(trial)
        if not self.in_earnest and trial.clean and scene.point and not scene.plan.sample and wrote(trial):
            sizes = scene.point.geometry.named("size")
            self.in_earnest = bool(sizes) and all(scene.point.values[name] > 1 for name in sizes)
        return trial

    def _keep(self, finding: Finding, attempt: Attempt, permitted: bool) -> None:
        kind = finding.sight.kind
        if kind not in ("same", "rounding", "gap") and (what := unprovided(attempt, self.edit, kind)):
            finding = replace(finding, sight=replace(finding.sight, kind="unusual"), unusual=what)
            if kind not in WRONG:
                finding = replace(finding, sight=Sight("rounding"))
        elif kind in WRONG and not permitted:
            reason = f"the versions differ on inputs that no spec or launch gives: {finding.reason}"
            finding = Finding(Sight("gap", reason), finding.scene, Draw())
        self.findings.setdefault(finding.sight.kind, finding)

    def _confirmed(self, finding: Finding, trial: Trial) -> Finding | None:
        """None if the trial shows nothing after all."""
        sight, scene = finding.sight, finding.scene
        # Two writes of one value are no race, so that one which both versions have can hide in either.
        if sight.fault and sight.fault.kind == "race" and (clean := _CLEAN.get(sight.kind)):
            others = (it for it in (Draw(), Draw("positive", seed=1)) if it != finding.draw)
            if any(self.bench.trial(scene.plan, it, SEARCHING).faults(clean) for it in others):
                return None
        if sight.kind in WRONG and self.edit.widened and not self.edit.narrowed and _may_overflow(trial):
            return None  # the original's integers wrapped round
        if sight.kind in WRONG and not self.edit.narrowed and _past_the_original(trial, sight):
            return None
        if sight.kind == "mended" and _overflows_too(trial, sight):
            return None
        reach = trial.reach("before") if isinstance(trial, SampledTrial) else 0
        if sight.kind in WRONG and self.edit.in_32_bits and not self.edit.narrowed and reach >= 1 << 31:
            return None  # an index overflowed, and only the way that the compiler steps a pointer hid that
        if sight.kind in ("differs", "spoiled") and isinstance(trial, SampledTrial):
            return self._whole(finding, trial)
        return self._pooled(finding) or finding if sight.kind in ("rounding", "better") else finding

    def _whole(self, finding: Finding, trial: SampledTrial) -> Finding | None:
        """The versions may share out the work differently, so that the same blocks write other elements."""
        scene, plan = finding.scene, finding.scene.plan
        known = any((it.before, it.after) == (plan.before, plan.after) for it in self.cases)
        if known and finding.draw == Draw() and _only_shared_out_otherwise(trial):
            return replace(finding, sight=Sight("same" if self.basis.exact else "rounding"))
        if self._whole_runs >= _WHOLE_RUNS:
            return None
        whole: Scene | None = scene.but(sample=0)
        if scene.space and scene.point:
            large = max(trial.reach(it) for it in VERSIONS) > LARGE.elements
            whole = (
                None
                if large
                else scene.space.whole(replace(scene.point, budget=replace(GENEROUS, seconds=LARGE.seconds)))
            )
        if whole:
            self._whole_runs += 1
            # What the other blocks add may hide it, as in a maximum, unless the ends of the data stand out.
            for draw in (finding.draw, Draw("descending"), Draw("ascending"))[
                : 3 if self._whole_runs == 1 else 1
            ]:
                sight = look(self.bench.trial(whole.plan, draw, CHECKED), self.basis, twins=False)
                if sight.kind in WRONG:
                    return Finding(sight, whole, draw)
            return Finding(sight, whole, draw) if plan.before != plan.after or not self.basis.exact else None
        alike = (plan.before.grid, plan.before.block) == (plan.after.grid, plan.after.block)
        return (
            finding
            if alike and _spoils_the_original(trial) and self._samples_agree(scene) and self.basis.exact
            else None
        )

    def _samples_agree(self, scene: Scene) -> bool:
        """At the largest sizes that could run whole, so that a difference past them comes from the size."""
        assert scene.space and scene.point
        start = scene.space.start(scene.point)
        grown = [
            name for name in start.geometry.named("size") if scene.point.values[name] > start.values[name]
        ]
        for length in (67, 1031):
            smaller = scene.space.part(
                scene.point.where({name: min(scene.point.values[name], length) for name in grown})
            )
            if (
                smaller
                and look(self.bench.trial(smaller.plan, Draw("positive"), SEARCHING), self.basis, False).kind
                in WRONG
            ):
                return False
        return True

    def _pooled(self, finding: Finding) -> Finding | None:
        """One draw with a new NaN or a gross error may be luck, so that more are made."""
        scene, draw = finding.scene, finding.draw
        suspects = [
            name for name, it in finding.sight.samples.items() if it.spoiled or (draw.smooth and _gross([it]))
        ]
        if not suspects or scene.plan.sample:
            return None
        trials = (
            self.bench.trial(scene.plan, draw.but(seed=draw.seed + seed), SEARCHING)
            for seed in range(1, _SEEDS)
        )
        sights = [finding.sight, *(look(trial, self.basis) for trial in trials)]
        for name in suspects:
            errors = Accuracy(
                bool(scene.plan.tolerance), [it.samples[name] for it in sights if name in it.samples]
            )
            measured = draw.smooth and not _degenerate(scene) and "worse" not in self.findings
            worse = measured and sum(_gross([it]) for it in errors.samples) > 1 and _gross(errors.samples)
            if found := pooled_finding(scene, name, errors, worse):
                return found
        return None

    def poke(self) -> None:
        """Find out whether each changed value reaches an output, on a few of the attempts that computed it."""
        for piece in self.ledger.unshown():
            attempts = self.ledger.ran[piece]
            fresh = [it for it in self.promising if it in attempts]
            for attempt in list(
                dict.fromkeys([*attempts[:2], *fresh[::-1][:6], *attempts[:: len(attempts) // 6 + 1]])
            ):
                key = f"poke {piece.poke} {id(attempt)}", attempt.draw
                if key in self._tried or self.over:
                    continue
                self._tried.add(key)
                try:
                    shown = self.bench.trial(attempt.scene.plan, attempt.draw, SEARCHING).shows(piece.poke)
                except Unsupported:  # it ran before, so the false value slowed it down
                    shown = True
                if shown:
                    self.ledger.shown.add(piece)
                    break


def _unsampled(scene: Scene) -> Scene | None:
    if not scene.plan.sample:
        return scene
    return scene.space.whole(scene.point) if scene.space and scene.point else None


def _spoils_the_original(trial: Trial) -> bool:
    """What only the patched version writes in a sample, other blocks of the original may write alike."""
    old, new = trial.before.planes, trial.after.planes
    return any(
        (differs(old[name], new[name]) & differs(old[name], trial.inputs[name])).any()
        for name in trial.outputs
    )


def _only_shared_out_otherwise(trial: Trial) -> bool:
    """Whether the launches differ, and agree on every element that both samples wrote."""
    plan, old, new, first = trial.plan, trial.before.planes, trial.after.planes, trial.inputs
    return (plan.before.grid, plan.before.block) != (plan.after.grid, plan.after.block) and not any(
        (differs(old[it], new[it]) & differs(old[it], first[it]) & differs(new[it], first[it])).any()
        for it in trial.outputs
    )


def _degenerate(scene: Scene) -> bool:
    """Whether the search has brought a size down to 1, where errors cancel by luck, as in a variance of one value."""
    space, point = scene.space, scene.point
    if not (space and point):
        return False
    start = space.start(point).values
    return any(point.values[name] == 1 < start.get(name, 1) for name in point.geometry.named("size"))


def _gross(samples: Sequence[Sample]) -> bool:
    errors = Accuracy(False, list(samples))
    return errors.after.ulp > max(_GROSS * errors.before.ulp, _GROSS_ULP)


def _past_the_original(trial: Trial, sight: Sight) -> bool:
    """Whether indices near 2^31 were due, and the original's did not get there: it overflowed without a fault."""
    if not isinstance(trial, SampledTrial):
        return False
    far = max(
        trial.reach("before"), trial.reach("after"), abs((sight.fault and sight.fault.offset) or 0) // 4
    )
    return far >= 1 << 28 and trial.reach("before") < 1 << 31 and trial.plan.before == trial.plan.after


def _overflows_too(trial: Trial, sight: Sight) -> bool:
    """Whether the original's index wrapped round, and the patched version only stopped short of it."""
    wrapped = (
        sight.fault is not None and (sight.fault.offset or 0) < 0 and trial.plan.before.threads >= 1 << 30
    )
    return wrapped and isinstance(trial, SampledTrial) and trial.reach("after") < 1 << 28


def _may_overflow(trial: Trial) -> bool:
    if isinstance(trial, SampledTrial):
        return trial.reach("after") >= 1 << 31 or any(
            abs(it) >= 1 << 16 for it in trial.plan.after.scalars.values()
        )
    integers = (data for data in trial.inputs.values() if data.dtype.kind in "iu" and data.size)
    return any(max(int(data.max()), -int(data.min())) >= 1 << 15 for data in integers)

"""The verdict of one case, from as many draws of inputs as it takes."""

import time
from dataclasses import dataclass, field, replace

import numpy as np

from kernpatch.model.verdict import CaseResult, Measures, Verdict
from kernpatch.validate.backends.protocol import Fault, Line, Unsupported
from kernpatch.validate.cases import measure
from kernpatch.validate.cases.inputs import EDGES, FAMILIES, Draw, Family, is_random
from kernpatch.validate.cases.machine import describe
from kernpatch.validate.cases.plan import Plan
from kernpatch.validate.judge import compare, variables
from kernpatch.validate.judge.accuracy import MAX_RUNS, Accuracy
from kernpatch.validate.judge.trial import VERSIONS, Bench, Trial, Version

SURVIVABLE = ("race", "unwritten", "barrier")  # whatever the sizes, these are faults of the code itself
_SHORT = 1024  # elements; among more, the two largest are never far apart
_SCATTERED_DRAWS = 6
_ZEROED = 3  # inputs that are each tried as the only one of zeros
_EDGE_SIZE = 1 << 16  # elements; a longer case whose bits changed is spared the edge families


@dataclass
class Evidence:
    """What the runs of a kernel have seen, over all its cases."""

    wrote: bool = False
    wrong: bool = False  # a case was `different` or `fault`, so that errors no longer decide anything
    executed: dict[Version, set[Line]] = field(default_factory=lambda: {"before": set(), "after": set()})
    doubt: str | None = None  # a difference that could not be judged
    unchecked: list[str] = field(default_factory=list)  # cases that ran on the GPU alone
    both_race: set[str | None] = field(default_factory=set)  # the buffers on which both versions do
    original_faults: dict[Fault, str] = field(default_factory=dict)  # with the case that showed each


@dataclass(frozen=True)
class Judged:
    result: CaseResult
    reference: str | None  # "oracle", "twin" or "tolerance"; None if no values were compared
    meets_claims: bool  # it has an `expect` or a `reference`, and the patched version meets them
    cut_short: bool = False
    hung: bool = False
    fault: Fault | None = None  # behind a verdict of `fault` or `fixed`
    at_edge: bool = False  # the versions differ only on the edge families


def judge_case(bench: Bench, plan: Plan, evidence: Evidence, deadline: float) -> Judged:
    with np.errstate(all="ignore"):
        try:
            return _Case(bench, plan, evidence, deadline).judge()
        except Unsupported as problem:
            return Judged(CaseResult(plan.name, "skipped", plan.size, reason=str(problem)), None, False)


class _Case:
    def __init__(self, bench: Bench, plan: Plan, evidence: Evidence, deadline: float) -> None:
        self.bench = bench
        self.plan = plan
        self.evidence = evidence
        self.deadline = deadline
        self.found: dict[str, str] = {}  # the first reason for each kind of finding
        self.faults: dict[str, Fault] = {}
        self.accuracy: dict[tuple[Family, str], Accuracy] = {}
        self.scales: dict[str, float] = {}
        self.references: set[str] = set()
        self.trusted: frozenset[Version] | None = None
        self.same_bits = True
        self.cut_short = False
        self.hung = False
        self.at_edge = False
        self.first = Trial(bench, plan, Draw())
        self.second = Trial(bench, plan, Draw("positive"), check=False)

    def judge(self) -> Judged:
        self._try(self.first)
        families = self._families()
        for family in families[1:]:
            if self._go_on():
                checked = self.first.before.executed is not None
                self._try(Trial(self.bench, self.plan, Draw(family), checked))
        for draw in self._edges() if len(families) > 2 and not self.evidence.wrong else ():
            if self._go_on():
                self._try_edge(Trial(self.bench, self.plan, draw, check=False))
        # A maximum that misses some elements cancels out of a softmax, until a missed one is far the largest.
        if len(families) > 2 and self.plan.size <= _SHORT and not (self.same_bits or self.evidence.wrong):
            for seed in range(_SCATTERED_DRAWS):
                if self._go_on():
                    self._try(Trial(self.bench, self.plan, Draw("scattered", seed), check=False))
        scaled = len(families) == 1 and not is_random(self.plan.after)
        for family in () if self.evidence.wrong or self.plan.degenerate else families:
            for seed in range(1, MAX_RUNS):
                if self._settled(family, seed) or not self._go_on():
                    break
                self._try(Trial(self.bench, self.plan, Draw(family, seed, scaled), check=False))
        verdict, reason, shown = self._verdict()
        self.evidence.wrong |= verdict in ("fault", "different") and not (
            self.plan.expect or self.plan.reference
        )
        before, after = (shown.before.measures, shown.after.measures) if shown else (Measures(), Measures())
        if not (self.first.before.faults or self.first.after.faults):
            before = replace(before, time_ms=self.first.time("before"))
            after = replace(after, time_ms=self.first.time("after"))
        return Judged(
            CaseResult(self.plan.name, verdict, self.plan.size, before, after, reason),
            next((kind for kind in ("oracle", "tolerance", "twin") if kind in self.references), None),
            bool(self.plan.expect or self.plan.reference) and "miss" not in self.found,
            self.cut_short,
            self.hung,
            self.faults.get(verdict),
            self.at_edge and "miss" not in self.found,
        )

    def _families(self) -> tuple[Family, ...]:
        """All of them, unless the only buffers without a `fill` are outputs."""
        free = [name for name, contents in self.plan.after.buffers.items() if contents.free]
        first, second = self.first, self.second
        if not free or not self._go_on():
            return FAMILIES[:1]
        if self.plan.degenerate:
            return FAMILIES[:2]
        if first.before.faults or first.after.faults or not set(free) <= set(first.outputs):
            return FAMILIES
        alike = not second.before.faults and all(
            measure.same(*(trial.before.planes[name][first.written(name)] for trial in (first, second)))
            for name in first.outputs
        )
        return FAMILIES[:1] if alike else FAMILIES

    def _edges(self) -> list[Draw]:
        """All of them only where no difference has shown yet."""
        if not self.same_bits:
            most = _SHORT if self.plan.inferred else _EDGE_SIZE  # inference has short cases too
            return [Draw("zero"), Draw("negative")] if self.plan.size <= most else []
        buffers = self.plan.after.buffers
        read = [name for name in buffers if buffers[name].free and name not in self.first.outputs]
        alone = [Draw("zero", only=name) for name in read[:_ZEROED]] if len(read) > 1 else []
        return [*map(Draw, EDGES), *alone]

    def _go_on(self) -> bool:
        if self.hung or self.first.huge or self.found.keys() & {"fault", "miss"}:
            return False
        if "twins" in self.found and not (self.plan.expect or self.plan.reference):
            return False
        self.cut_short = self.cut_short or time.monotonic() > self.deadline
        return not self.cut_short

    @property
    def _main(self) -> Family:
        """The family whose errors are reported: normal, unless the kernel makes only NaN of it."""
        measured = {family for (family, _), it in self.accuracy.items() if it.after.count}
        return "positive" if "positive" in measured and "normal" not in measured else "normal"

    def _settled(self, family: Family, runs: int) -> bool:
        groups = [it for (other, _), it in self.accuracy.items() if other == family]
        if family == "constant":  # errors on equal values are a matter of luck; only a new NaN counts
            return runs >= 6 or not any(it.spoiled for it in groups)
        return all(it.settled(main=family == self._main) for it in groups)

    def _note(self, kind: str, trial: Trial, reason: str) -> None:
        self.found.setdefault(kind, _with_family(reason, trial.draw.family))

    def _try(self, trial: Trial) -> None:
        before, after = trial.before, trial.after
        if trial.draw.scaled and (before.faults or after.faults):
            return  # these inputs are not the user's: they only measure errors
        self._witness(trial)
        if before.faults or after.faults:
            self._faults(trial)
        elif trial.draw.scaled or self._claims(trial):
            self._values(trial)

    def _try_edge(self, trial: Trial) -> None:
        """Such inputs may be none that the kernel is meant for, so they count only where the original works."""
        before = trial.before
        if before.faults:
            return
        after = trial.after
        if after.faults or not all(measure.same(before.planes[n], after.planes[n]) for n in trial.outputs):
            alike = "twins" not in self.found
            self._try(trial)
            self.at_edge |= alike and "twins" in self.found
        else:
            self._witness(trial)

    def _witness(self, trial: Trial) -> None:
        if trial.after.faults or trial.draw.scaled:
            return
        evidence = self.evidence
        evidence.executed["before"] |= trial.before.executed or set()
        evidence.executed["after"] |= trial.after.executed or set()
        if trial is self.first and trial.after.executed is None:
            evidence.unchecked.append(self.plan.name)
        if not evidence.wrote:
            planes = trial.after.planes
            changed = [name for name in planes if not measure.same(planes[name], trial.inputs[name])]
            if changed:
                evidence.wrote = trial.huge or any(
                    np.isfinite(planes[name][measure.differs(planes[name], trial.inputs[name])]).any()
                    for name in changed
                )
            else:
                evidence.wrote = trial.after.stored and bool(self.plan.expect or self.plan.reference)

    def _faults(self, trial: Trial) -> None:
        old, new = trial.before.faults, trial.after.faults
        self.hung = any(fault.kind == "hang" for fault in (*old, *new))
        for fault in old:
            self.evidence.original_faults.setdefault(fault, _with_family(self.plan.name, trial.draw.family))
        # A fault that stopped the original may hide any other, so only one that ran to its end clears it.
        finished = not any(fault.fatal for fault in old)
        added = [fault for fault in new if finished and fault.kind not in {other.kind for other in old}]
        racing = ({fault.buffer for fault in faults if fault.kind == "race"} for faults in (old, new))
        self.evidence.both_race |= next(racing) & next(racing)
        if added:
            self.faults.setdefault("fault", added[0])
            self._note("fault", trial, describe(added[0]))
        elif new:
            self._note("unclear", trial, f"both versions fault: {describe(old[0])}")
            missed = finished and not trial.draw.stress and compare.miss(trial, "after")
            if missed and not compare.miss(trial, "before"):
                self._note("miss", trial, missed)
        elif self.hung and trial.after.seconds > trial.limit / 4:
            self._note("unclear", trial, f"the original takes longer than the limit of {trial.limit:g} s")
        elif self.plan.inferred and trial is not self.first and old[0].kind not in SURVIVABLE:
            self._note("unclear", trial, f"the original faults: {describe(old[0])}")
        elif missed := compare.miss(trial, "after"):
            self._note("miss", trial, missed)
        else:
            self.faults.setdefault("fixed", old[0])
            self._note("fixed", trial, f"the original faults: {describe(old[0])}")

    def _claims(self, trial: Trial) -> bool:
        """Check `expect` and `reference`. False if that decides the trial."""
        new, old = compare.miss(trial, "after"), compare.miss(trial, "before")
        if new and not (old and trial.draw.stress):
            self._note("miss", trial, new + ("; the original misses too" if old else ""))
        elif old and not new:
            self._note("fixed", trial, f"in the original, {old}")
        else:
            return True
        if not trial.huge:
            self._sample(trial, None, set())
        return False

    def _trust(self, trial: Trial) -> frozenset[Version]:
        """The twins that stay near their versions, on this trial or on well-conditioned inputs."""
        if self.trusted is None:

            def near(version: Version, name: str) -> bool:
                second = self.second
                return compare.twin_is_near(trial, version, name) or (
                    not (second.before.faults or second.after.faults)
                    and name in second.outputs
                    and compare.twin_is_near(second, version, name)
                )

            built = [version for version in VERSIONS if trial.twin(version) is not None]
            trusted = frozenset(v for v in built if all(near(v, name) for name in trial.outputs))
            if not trial.outputs:
                return trusted
            self.trusted = trusted
        return self.trusted

    def _values(self, trial: Trial) -> None:
        twins = compare.references(trial, self._trust(trial))
        unordered: set[str] = set()
        try:
            reason, unordered = compare.difference(trial, twins, self.scales, self.same_bits)
        except compare.Unsteady as unsteady:
            self._note("unclear", trial, str(unsteady))
            return
        if trial.draw.scaled and reason:
            return
        if reason and trial.before.executed is None and not trial.check and not self.first.huge:
            # A GPU hides races, and a race that both versions have looks just like a difference.
            self._try(Trial(self.bench, self.plan, trial.draw, check=True))
            return
        if reason:
            self._note("twins", trial, reason)
        elif not trial.draw.scaled and (left := variables.difference(trial)):
            text, certain = left
            if certain:
                self._note("twins", trial, text)
            else:
                self.evidence.doubt = text
        self.same_bits &= all(
            measure.same(trial.before.planes[n], trial.after.planes[n]) for n in trial.outputs
        )
        self.found.setdefault("compared", "")
        if trial.outputs and not trial.draw.stress:
            self.references.add("twin" if twins and twins.paired else "tolerance")
        if twins and reason:
            twins = replace(twins, after=twins.before)  # the error to show is the distance from the original
        if not trial.huge:
            self._sample(trial, twins, unordered)

    def _sample(self, trial: Trial, twins: compare.References | None, unordered: set[str]) -> None:
        if trial.oracle:
            self.references.add("oracle")
        for name in trial.outputs:
            if name not in unordered:
                group = self.accuracy.setdefault(
                    (trial.draw.family, name), Accuracy(bool(self.plan.tolerance))
                )
                group.samples.append(compare.sample(trial, name, twins))
            if name not in self.scales and not trial.draw.stress:
                self.scales[name] = measure.typical(trial.before.planes[name][trial.written(name)])

    def _verdict(self) -> tuple[Verdict, str | None, Accuracy | None]:
        """With its reason, and the errors to report."""
        found = self.found
        main = {
            name: it
            for (family, name), it in self.accuracy.items()
            if family == self._main and it.after.count
        }
        usual = max(main.values(), key=lambda it: max(it.before.relative, it.after.relative), default=None)
        if "fault" in found:
            return "fault", found["fault"], usual
        if "miss" in found:
            return "different", found["miss"], usual
        if "twins" in found and not ("fixed" in found and (self.plan.expect or self.plan.reference)):
            return "different", found["twins"], usual
        for (family, name), it in self.accuracy.items():
            if it.spoiled:
                return "regressed", _with_family(f"there is a new NaN or Inf: {it.spoiled}", family), usual
            if (
                family not in ("constant", "scattered", *EDGES)
                and it.regressed
                and "twins" not in found
                and not self.plan.degenerate
            ):
                change = f"from {it.before.ulp:.3g} to {it.after.ulp:.3g} ULP"
                return (
                    "regressed",
                    _with_family(f"the error of `{name}` grows {change}: {it.worst}", family),
                    it,
                )
        if "fixed" in found:
            return "fixed", found["fixed"], usual
        if "compared" not in found:
            return "inconclusive", found["unclear"], usual
        if better := [it for it in main.values() if it.improved and not self.plan.degenerate]:
            return "improved", None, max(better, key=lambda it: it.before.relative)
        for (family, name), it in self.accuracy.items():
            if it.cured and family != "constant":
                reason = f"`{name}` is finite where the original gives NaN or Inf"
                return "improved", _with_family(reason, family), usual
        return "identical" if self.same_bits else "equivalent", None, usual


def _with_family(text: str, family: Family) -> str:
    return text if family == "normal" else f"{text} (on {family} inputs)"

"""What one trial shows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from kernpatch.validate.backends.protocol import Fault
from kernpatch.validate.cases import measure
from kernpatch.validate.cases.layout import Array, is_float
from kernpatch.validate.cases.machine import describe
from kernpatch.validate.cases.program import VERSIONS, Version
from kernpatch.validate.compile.provisions import Provisions
from kernpatch.validate.judge import compare, variables
from kernpatch.validate.judge.compare import Element, References, Sample
from kernpatch.validate.judge.trial import NeedsTwins, Trial
from kernpatch.validate.observation import Kind

WRONG: tuple[Kind, ...] = ("fault", "miss", "differs", "spoiled", "worse")


@dataclass(frozen=True)
class Basis:
    """What earlier trials have shown of the kernel."""

    trusted: frozenset[Version] = frozenset()  # the twins that compute what their versions do
    scales: Mapping[str, float] = field(default_factory=dict)  # the typical size of each output
    exact: bool = True  # the versions have always given the same bits


@dataclass(frozen=True)
class Sight:
    kind: Kind
    reason: str | None = None
    element: Element | None = None
    fault: Fault | None = None
    samples: Mapping[str, Sample] = field(default_factory=dict)  # the errors of each output
    reference: str | None = None  # "twin" or "tolerance", if values were compared

    @classmethod
    def at(cls, kind: Kind, element: Element, prefix: str = "") -> "Sight":
        return cls(kind, prefix + element.text, element)


def look(trial: Trial, basis: Basis, twins: bool = True) -> Sight:
    """Without `twins`, results that have the same bits are not looked at further."""
    sight = _look(trial, basis, twins)
    if sight.kind in ("differs", "spoiled") and not (trial.how.check or trial.huge or trial.plan.sample):
        # An unchecked run hides races and undefined values, and those look just like a difference.
        return _look(trial.bench.trial(trial.plan, trial.draw, replace(trial.how, check=True)), basis, twins)
    return sight


def _look(trial: Trial, basis: Basis, twins: bool) -> Sight:
    if not trial.clean:
        return _faults(trial)
    claim = None if trial.draw.scaled else _claims(trial)
    if claim:
        return replace(claim, samples=_samples(trial, None, set()))
    same = all(measure.same(trial.before.planes[name], trial.after.planes[name]) for name in trial.outputs)
    edit = trial.bench.edit
    rounds = (twins or not same) and not (edit and edit.integral)
    if trial.bench.sparing and rounds and not (same or trial.huge or trial.plan.sample):
        raise NeedsTwins
    references = compare.references(trial, basis.trusted) if rounds else None
    try:
        element, unordered = compare.difference(trial, references, basis.scales, basis.exact)
    except compare.Unsteady as unsteady:
        return Sight("unclear", str(unsteady))
    if not (element or same or unordered) and basis.exact and edit and edit.same_arithmetic:
        element = (
            compare.other_arm(trial) if any(it.rewritten and it.floating for it in edit.conditions) else None
        )
    sight = (
        Sight.at("differs", element)
        if element
        else None
        if same
        else _not_finite(trial, references, unordered)
    )
    if sight is None and (left := variables.difference(trial)):
        sight = Sight("differs" if left[1] else "gap", left[0])
    shown = replace(references, after=references.before) if references and element else references
    return replace(
        sight or Sight("same" if same else "rounding"),
        samples=_samples(trial, shown, unordered) if twins or not same else {},
        reference=None
        if not (trial.outputs and twins) or (trial.bench.sparing and (same or not rounds))
        else "twin"
        if references and references.paired
        else "tolerance",
    )


def _samples(trial: Trial, twins: References | None, unordered: set[str]) -> dict[str, Sample]:
    names = () if trial.huge else trial.outputs
    return {name: compare.sample(trial, name, twins) for name in names if name not in unordered}


def _claims(trial: Trial) -> Sight | None:
    new, old = compare.miss(trial, "after"), compare.miss(trial, "before")
    if new and not (old and trial.draw.stress):
        both = old and trial.before is not trial.after
        return Sight("miss", new.text + ("; the original misses too" if both else ""), new)
    return Sight.at("corrected", old, "in the original, ") if old and not new else None


def _faults(trial: Trial) -> Sight:
    old, new = trial.faults("before"), trial.faults("after")
    # A fault that stopped the original may hide any other, so only one that ran to its end clears it.
    finished = not any(fault.fatal for fault in old)
    added = [fault for fault in new if finished and fault.kind not in {other.kind for other in old}]
    if added and trial.plan.inferred and _in_a_table(trial, added[0]):
        return Sight("gap", f"it writes to a table of pointers, or needs a longer one: {describe(added[0])}")
    if added and added[0].past_the_end and added[0].buffer in trial.plan.cut:
        reason = "the recording shows only how much of that buffer the original uses"
        return Sight("gap", f"{describe(added[0])}; {reason}")
    if added and not (old and trial.how.search):
        return Sight("fault", describe(added[0]), fault=added[0])
    if added and added[0].kind == "bounds" and not (trial.draw.stress or trial.plan.sample):
        # The original's own fault may say that the input is none for it, but it did stay inside its buffers.
        return Sight("gap", f"where the original has a lesser fault, {describe(added[0])}", fault=added[0])
    if new:
        missed = compare.miss(trial, "after") if finished and not trial.draw.stress else None
        if missed and not compare.miss(trial, "before"):
            return Sight.at("miss", missed)
        who = "it faults" if trial.bench.before is trial.bench.after else "both versions fault"
        return Sight("unclear", f"{who}: {describe(old[0])}", fault=old[0])
    if old[0].kind == "hang" and trial.after.seconds > trial.limit / 4:
        return Sight(
            "unclear", f"the original takes longer than the limit of {trial.limit:g} s", fault=old[0]
        )
    if trial.plan.inferred and _ruled_out(trial, old[0]):
        return Sight("unclear", f"the original faults: {describe(old[0])}", fault=old[0])
    if missed := compare.miss(trial, "after"):
        return Sight.at("miss", missed)
    return Sight("mended", f"the original faults: {describe(old[0])}", fault=old[0])


def _ruled_out(trial: Trial, fault: Fault) -> bool:
    """Whether the fault says only that the input is none for the original: data can lead past an inferred length."""
    data_led = fault.past_the_end and (trial.draw.stress or trial.draw.family != "normal")
    return fault.kind == "trap" or data_led or _in_a_table(trial, fault)


def _in_a_table(trial: Trial, fault: Fault) -> bool:
    """A table of pointers is as long as we made it, and read-only since its addresses cannot be compared."""
    return any(fault.buffer in trial.bench.program(version).tables for version in VERSIONS)


def _not_finite(trial: Trial, twins: References | None, unordered: set[str]) -> Sight | None:
    """A NaN or Inf that comes or goes by the arithmetic itself. Those that rounding decides are counted over seeds."""
    provisions = trial.bench.edit.provisions if trial.bench.edit else Provisions()
    floats = [data for data in trial.inputs.values() if is_float(data.dtype)] if not trial.huge else []
    gained = None
    for name in trial.outputs if floats else ():
        old, new = (measure.wide(trial.result(version).planes[name]) for version in VERSIONS)
        changed = measure.differs(old, new) & ~(np.isfinite(old) & np.isfinite(new))
        if name in unordered or not changed.any():
            continue
        exact_old, exact_new = (
            (twins.before[name], twins.after[name]) if twins and twins.paired else (old, new)
        )
        changed &= measure.differs(exact_old, exact_new)
        # What came in, or is there on purpose, is a value like any other.
        nan = provisions.makes_nan or any(np.isnan(data).any() for data in floats)
        infinite = provisions.makes_infinity or any(np.isinf(data).any() for data in floats)
        meant = np.where(np.isnan(old), nan, infinite) & ~np.isfinite(exact_old)
        spoiled = np.isfinite(old) & ~np.isfinite(exact_new) & np.isfinite(exact_old)
        if (at := _first(changed & spoiled)) is not None and (
            twins or (trial.bench.edit and trial.bench.edit.same_arithmetic)
        ):
            return Sight.at("spoiled", compare.explain(trial, name, at, None), "there is a new NaN or Inf: ")
        if (
            at := _first(changed & meant & ~np.isfinite(old) & (np.isfinite(new) | np.isinf(old)))
        ) is not None:
            return Sight.at("differs", compare.explain(trial, name, at, None))
        if twins and (changed & ~np.isfinite(exact_old) & np.isfinite(new)).any():
            gained = Sight("better", f"`{name}` is finite where the original gives NaN or Inf")
    return gained


def _first(mask: Array) -> int | None:
    return int(mask.argmax()) if mask.any() else None


def trusted_twins(trial: Trial, second: Trial) -> frozenset[Version]:
    """The twins that stay near their versions, on this trial or on a second with well-conditioned inputs."""

    def near(version: Version, name: str) -> bool:
        return compare.twin_is_near(trial, version, name) or (
            second.clean and name in second.outputs and compare.twin_is_near(second, version, name)
        )

    built = [version for version in VERSIONS if trial.twin(version) is not None]
    return frozenset(version for version in built if all(near(version, name) for name in trial.outputs))

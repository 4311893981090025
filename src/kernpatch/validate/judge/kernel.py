"""One kernel's verdict, from the verdicts of its cases and the evidence that they gathered."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from kernpatch.model.errors import OptionError
from kernpatch.model.verdict import FAILING, PRECEDENCE, UNPROVEN, KernelResult, Measures, Verdict
from kernpatch.validate.backends.protocol import Line, Unsupported
from kernpatch.validate.cases.layout import Unplannable
from kernpatch.validate.cases.machine import describe
from kernpatch.validate.compile import pairing
from kernpatch.validate.compile.narrowing import narrowed
from kernpatch.validate.judge import texels
from kernpatch.validate.judge.case import Evidence, Judged, judge_case
from kernpatch.validate.judge.trial import Version
from kernpatch.validate.prepare import Decided, Preparation
from kernpatch.validate.select.target import Target, blaming


@dataclass(frozen=True)
class Row:
    """A result, with the evidence that is pooled with that of the template's other instantiations."""

    result: KernelResult
    ran: frozenset[Line] = frozenset()  # changed lines
    missed: frozenset[Line] = frozenset()


def judge_kernel(work: Preparation) -> Row:
    target = work.target
    result = KernelResult(target.reached.defined_in, target.ref.name, "skipped", line=target.reached.line)
    try:
        with blaming(target.spec):
            row = _run(work, result)
    except Decided as decided:
        row = Row(replace(result, verdict=decided.verdict, reason=decided.reason))
    except (Unsupported, Unplannable, OptionError) as problem:
        row = Row(replace(result, reason=str(problem)))
    result = row.result
    before, after = _compiled(work, "before", result.before), _compiled(work, "after", result.after)
    notes = (*work.notes, *result.notes)
    result = replace(result, before=before, after=after, notes=notes, spec=work.inferred)
    if target.reached.uncompiled:
        lines = spell_lines(target.reached.uncompiled)
        result = doubt(
            result,
            f"changed lines were never compiled: {lines}; "
            "a spec would have to state `defines`, `arch` or template arguments that select them",
        )
    if target.reached.guessed and result.verdict == "identical":
        result = doubt(
            result, "nothing instantiates this template; a spec would have to name it with its arguments"
        )
    return replace(row, result=result)


def _compiled(work: Preparation, version: Version, measures: Measures) -> Measures:
    binary = work.binary(version)
    return (
        replace(measures, registers=binary.registers, spill_bytes=binary.spill_bytes) if binary else measures
    )


def doubt(result: KernelResult, reason: str) -> KernelResult:
    """A pass without its evidence is inconclusive. Other verdicts stand."""
    if result.verdict in (*FAILING, *UNPROVEN):
        return result
    notes = (*result.notes, f"the cases that ran were {result.verdict}") if result.cases else result.notes
    return replace(result, verdict="inconclusive", reason=reason, notes=notes)


def _run(work: Preparation, result: KernelResult) -> Row:
    versions, backend, reached = work.versions, work.machine.backend, work.target.reached
    if versions.alone and not work.has_claims:
        raise Decided("skipped", versions.alone)
    if work.unchanged and not work.has_claims:
        if reached.launch_changed and not work.sites:
            raise Decided(
                "inconclusive",
                "its launch changed in a way that is not understood; "
                "a spec would have to state it, with `before`",
            )
        raise Decided("identical", None)
    if backend is None:
        raise Decided("skipped", f"both versions compile, but cannot run here: {work.machine.problem}")
    work.start_twins()
    deadline = time.monotonic() + work.settings.seconds
    plans = work.plans(deadline)
    evidence = Evidence()
    cases: list[Judged] = []
    for index, plan in enumerate(plans):
        now = time.monotonic()
        if (cases and cases[-1].hung) or (now > deadline and plan.inferred and cases):
            left = ", ".join(f"`{plan.name}`" for plan in plans[index:])
            work.notes.append(f"not run, for lack of time: {left}")
            break
        cases.append(
            judge_case(work.bench, plan, evidence, now + (deadline - now) * 1.5 / (len(plans) - index + 0.5))
        )
    cases = [_unless_both_race(case, evidence) for case in cases]
    result = replace(
        _combine(result, cases),
        backend=backend.name,
        device=backend.device,
        notes=_notes(work, cases, evidence),
    )
    for plan, case in zip(plans, cases, strict=False):
        if case.result.verdict == "skipped" and result.verdict not in FAILING:
            reason = f"case `{plan.name}`: {case.result.reason}"
            if not plan.inferred or result.verdict == "skipped":
                return Row(replace(result, verdict="skipped", reason=reason))
            work.notes.append(f"not run: {reason}")
    if any(not plan.inferred for plan in plans[len(cases) :]):
        result = doubt(result, "a case did not end, so that others were not run")
    if versions.alone:
        return Row(_alone(result, versions.alone, evidence))
    if not evidence.wrote and not work.unchanged:
        result = doubt(
            result,
            "neither version writes a finite output; "
            "a spec would have to state `args` and a launch that make it work",
        )
    if unproven := work.doubt or evidence.doubt:
        result = doubt(result, unproven)
    if work.relaunched and (problem := pairing.other_buffers(versions.before, work.sites)):
        result = doubt(result, problem)
    if not work.unchanged and (narrowing := _narrowing(work.target)):
        result = doubt(result, f"{narrowing}, and no run can show that its values always fit")
    if not work.unchanged and result.verdict not in (*FAILING, *UNPROVEN, "fixed"):
        compared = (plan for plan, it in zip(plans, cases, strict=False) if it.result.verdict not in UNPROVEN)
        if texels.are_hidden(work.bench, compared):
            result = doubt(
                result,
                "its results are the same with other synthetic textures; "
                "a spec would have to state `args` with which the texels matter",
            )
    return _with_lines(work, result, evidence)


def _narrowing(target: Target) -> str | None:
    versions = (target.change.before, target.before_ref), (target.change.after, target.ref)
    old, new = (f"{ref.name}\n{builder.source(ref, target.options)}" for builder, ref in versions)
    return narrowed(old, new)


def _unless_both_race(case: Judged, evidence: Evidence) -> Judged:
    """Two writes of one value are no race, so that a race which both versions have can hide in one of them."""
    fault = case.fault
    if fault and fault.kind == "race" and fault.buffer in evidence.both_race - {None, "shared"}:
        reason = f"both versions fault: {describe(fault)}"
        return replace(case, result=replace(case.result, verdict="inconclusive", reason=reason))
    return case


def _combine(result: KernelResult, cases: Sequence[Judged]) -> KernelResult:
    mended = any(case.result.verdict == "fixed" for case in cases)

    def verdict(case: Judged) -> Verdict:
        # A mended kernel computes something else by design, also where the original was near enough to pass.
        return (
            "equivalent"
            if mended and (case.meets_claims or case.at_edge) and case.result.verdict == "different"
            else case.result.verdict
        )

    first = min(map(verdict, cases), key=PRECEDENCE.index)
    deciding = [case for case in cases if verdict(case) == first]
    shown = (
        deciding[0]
        if first in (*FAILING, "fixed")
        else max(deciding, key=lambda it: (bool(it.result.before.error), it.result.size))
    )
    reason = shown.result.reason and f"case `{shown.result.name}`: {shown.result.reason}"
    return replace(
        result,
        verdict=first,
        before=shown.result.before,
        after=shown.result.after,
        reference=shown.reference,
        reason=reason,
        cases=tuple(replace(case.result, verdict=verdict(case)) for case in cases),
    )


def _alone(result: KernelResult, why: str, evidence: Evidence) -> KernelResult:
    """With no original, the cases ran the patched kernel against its `expect` and `reference` only."""
    result = replace(
        result, before=Measures(), cases=tuple(replace(it, before=Measures()) for it in result.cases)
    )
    if evidence.original_faults:
        fault, case = next(iter(evidence.original_faults.items()))
        return replace(result, verdict="fault", reason=f"case `{case}`: {describe(fault)}", notes=(why,))
    if result.verdict in FAILING:
        return replace(result, reason=(result.reason or "").removesuffix("; the original misses too"))
    return replace(result, verdict="skipped", reason=f"{why}; it meets its `expect` and `reference`")


def _with_lines(work: Preparation, result: KernelResult, evidence: Evidence) -> Row:
    reached = work.target.reached
    if work.unchanged:
        return Row(result)
    demands = [(change, "after") for change in reached.after]
    if result.verdict != "fixed":
        demands += [(change, "before") for change in reached.before]
    ran: set[Line] = set()
    missed: set[Line] = set()
    for change, version in demands:
        executed = evidence.executed["after" if version == "after" else "before"]
        if change.evidence:
            (ran if change.evidence & executed else missed).add(change.line)
    if missed and evidence.unchecked and result.verdict != "identical":
        # The changed bits show that the change ran, though not that every line of it did.
        return Row(replace(result, notes=(*result.notes, f"not seen to run: {spell_lines(missed)}")))
    return Row(result, frozenset(ran - missed), frozenset(missed))


def _notes(work: Preparation, cases: Sequence[Judged], evidence: Evidence) -> tuple[str, ...]:
    notes = []
    shown = {fault.kind: (fault, case) for fault, case in reversed(evidence.original_faults.items())}
    notes += [f"the original faults in case `{case}`: {describe(fault)}" for fault, case in shown.values()]
    if any(case.reference == "tolerance" for case in cases):
        notes.append(f"a tolerance decided, as there is no high-precision twin: {work.twin_problem}")
    if any(case.result.verdict == "fixed" and not case.meets_claims for case in cases):
        notes.append(
            "where the original faults, only an `expect` or a `reference` could check the patched values"
        )
    if evidence.unchecked:
        notes.append(f"run on the GPU alone, without the CPU's checks: {', '.join(evidence.unchecked)}")
    if short := [case.result.name for case in cases if case.cut_short]:
        notes.append(f"the time budget left fewer input families or seeds for: {', '.join(short)}")
    return tuple(notes)


def spell_lines(lines: Collection[Line]) -> str:
    """`a.cu:3-5, 9`"""
    parts = []
    for path, places in groupby(sorted(lines), key=lambda line: line[0]):
        runs = groupby(enumerate(number for _, number in places), key=lambda item: item[1] - item[0])
        spans = [[number for _, number in run] for _, run in runs]
        texts = [f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans]
        parts.append(f"{path}:{', '.join(texts[:8])}{', ...' * (len(texts) > 8)}")
    return "; ".join(parts)

"""Run a kernel's cases, search for a difference, and record what was seen."""

import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from msgspec.structs import replace as replace_fields

from kernpatch.model.verdict import CaseResult, Measures, Witness
from kernpatch.validate.backends.protocol import Line, Unsupported
from kernpatch.validate.cases.inputs import Draw
from kernpatch.validate.cases.machine import Machine, describe
from kernpatch.validate.cases.program import VERSIONS, Version
from kernpatch.validate.compile import pairing
from kernpatch.validate.compile.edit import no_edit
from kernpatch.validate.compile.stage import Compiled
from kernpatch.validate.infer.stage import Cases
from kernpatch.validate.judge import texels
from kernpatch.validate.judge.alone import alone
from kernpatch.validate.judge.case import CaseRun, Finding, run_case
from kernpatch.validate.judge.further import as_a_difference
from kernpatch.validate.judge.hunt import gaps
from kernpatch.validate.judge.hunt.loop import Hunt
from kernpatch.validate.judge.hunt.schedule import hunt_for_difference, hunt_for_output
from kernpatch.validate.judge.lone import beyond_doubt
from kernpatch.validate.judge.look import WRONG, Basis, Sight, look
from kernpatch.validate.judge.rules import decide
from kernpatch.validate.judge.shrink import shrunk
from kernpatch.validate.judge.trial import SYNTHETIC, Bench, NeedsTwins
from kernpatch.validate.judge.witness import witness_of
from kernpatch.validate.observation import Observation, spell_lines
from kernpatch.validate.settings import Settings


@dataclass(frozen=True)
class Observed:
    """All that is known of one kernel, but for its verdict."""

    observations: Sequence[Observation]
    cases: Sequence[CaseResult] = ()  # their verdicts are yet to be given
    references: Mapping[str, str | None] = field(default_factory=dict)  # by case
    met: frozenset[Hashable] = frozenset()  # the demands that its runs answer for other instantiations
    witness: Witness | None = None
    notes: Sequence[str] = ()
    searched: bool = False  # the search came to its end


def judge(cases: Cases, machine: Machine, settings: Settings) -> Observed:
    compiled, start = cases.compiled, time.monotonic()
    if not compiled.spares_twins:
        return _judge(cases, Bench.of(compiled, machine, settings))
    with suppress(NeedsTwins):
        return _judge(cases, replace(Bench.of(compiled, machine, settings, twins=False), sparing=True))
    bench = Bench.of(compiled, machine, settings)
    observed = _judge(replace(cases, deadline=cases.deadline + time.monotonic() - start), bench)
    if decide(observed.observations)[0] == "identical" and not observed.searched:
        late = Observation("gap", "some results differ, and the time budget (`seconds`) ran out before them")
        return replace(observed, observations=[*observed.observations, late])
    return observed


def _judge(cases: Cases, bench: Bench) -> Observed:
    compiled = cases.compiled
    with np.errstate(all="ignore"):
        runs = list(_run_cases(bench, cases))
        findings = [finding for run in runs for finding in run.findings]
        basis = _basis(runs)
        corrected = any(run.saw("corrected") for run in runs)
        edit = compiled.edit or no_edit()
        edit = edit.of_precision() if bench.same_twins else edit
        hunt = Hunt(
            bench,
            edit,
            basis,
            cases.deadline,
            _changed_lines(compiled, runs),
            corrected,
            compiled.target.share,
        )
        hunt.cases = [run.scene.plan for run in runs if run.saw("same", "rounding")]
        hunt.executed = {
            it: frozenset[Line]().union(*(run.executed.get(it, ()) for run in runs)) for it in VERSIONS
        }
        if not (compiled.unchanged or any(it.sight.kind in hunt.ending and not corrected for it in findings)):
            hunt_for_difference(hunt, cases, runs)
        elif compiled.alone and not any(run.wrote for run in runs):
            hunt_for_output(hunt, runs)
        seen = (*findings, *hunt.findings.values())
        findings = [it for found in seen if (it := _at_the_site(bench, basis, found))]
        if seen and not findings:
            reason = f"only the host's constant sizes keep the versions alike; with others {seen[0].reason}"
            findings = [Finding(Sight("gap", reason), seen[0].scene, Draw())]
        if compiled.alone:
            findings = alone(bench, cases, findings)
        else:
            findings = [as_a_difference(bench, basis, it) for it in findings]
        sources = {_observation(finding, finding in hunt.findings.values()): finding for finding in findings}
        observations = [*sources, *([compiled.alone] if compiled.alone else ())]
        if (deciding := decide(observations)[1]).kind not in WRONG:
            observations += _gaps(bench, cases, runs, hunt)
        elif cases.doubt and (sure := beyond_doubt(bench, basis, cases, sources[deciding])):
            sources = {replace(_observation(sure, False), sure=True): sure}
            observations = [*sources]
        witness = _witness(bench, compiled, basis, observations, sources)
    results = [
        CaseResult(run.scene.plan.name, "skipped", run.scene.plan.size, run.before, run.after) for run in runs
    ]
    if compiled.alone:
        results = [replace(it, before=Measures()) for it in results]
    references = {run.scene.plan.name: run.reference for run in runs}
    met = gaps.met(hunt.ledger) | {*hunt.lines(ran=True)}
    met |= {_writing(compiled)} if hunt.wrote or any(run.wrote for run in runs) else set()
    notes = list(_notes(bench, cases, runs, hunt))
    return Observed(observations, results, references, frozenset(met), witness, notes, not hunt.over)


def _run_cases(bench: Bench, cases: Cases) -> Iterator[CaseRun]:
    wrong = False
    for index, scene in enumerate(cases.scenes):
        plan, now = scene.plan, time.monotonic()
        if plan.inferred and index and (wrong or now > cases.deadline):
            return
        share = (cases.deadline - now) / (len(cases.scenes) - index + 0.5)
        try:
            run = run_case(bench, scene, now + share, measured=not wrong)
        except Unsupported as problem:
            sight = Sight("unsupported" if plan.inferred else "unrunnable", str(problem))
            run = CaseRun(scene, [Finding(sight, scene, Draw())])
        yield run
        guessed = scene.point and scene.point.geometry.instead_of
        wrong |= run.saw("fault", "differs") and not (plan.expect or plan.reference or guessed)
        if run.hung:
            return


def _basis(runs: Sequence[CaseRun]) -> Basis:
    first = next((run.basis for run in runs if run.basis.scales), Basis())
    return replace(first, exact=all(run.basis.exact for run in runs))


def _at_the_site(bench: Bench, basis: Basis, finding: Finding) -> Finding | None:
    """A scalar that the host gives as a constant keeps that value, so what other values showed is tried with it."""
    space, point = finding.scene.space, finding.scene.point
    if not (space and point and point.geometry.instead_of) or finding.sight.kind not in (
        *WRONG,
        "unusual",
    ):
        return finding
    try:
        if scene := space.at_the_site(point):
            sight = look(bench.trial(scene.plan, finding.draw), basis)
            if sight.kind == "unclear" and sight.fault and sight.fault.kind == "bounds":
                scene = scene.roomier(sight.fault.buffer)
                sight = look(bench.trial(scene.plan, finding.draw), basis)
            if sight.kind in WRONG:
                return replace(
                    finding, scene=scene, sight=replace(sight, kind="unusual") if finding.unusual else sight
                )
            if sight.kind in ("same", "rounding") and not scene.plan.sample and finding.sight.kind != "worse":
                return None
    except Unsupported:
        pass
    reason = f"the host's constant sizes cannot be run here, and with others {finding.reason}"
    return None if finding.unusual else Finding(Sight("gap", reason), finding.scene, Draw())


def _observation(finding: Finding, hunted: bool) -> Observation:
    plan = finding.scene.plan
    reason = finding.reason
    if finding.unusual:
        reason = f"with {finding.unusual}, which the original does not provide for, {finding.sight.reason}"
    return Observation(
        finding.sight.kind, reason, plan.name, by_design=hunted or bool(plan.expect or plan.reference)
    )


def _changed_lines(
    compiled: Compiled, runs: Sequence[CaseRun]
) -> dict[tuple[Version, Line], frozenset[Line]]:
    """Each with the lines that show it ran. An original that faults may never get to its own."""
    reached, mended = compiled.target.reached, any(run.saw("mended") for run in runs)
    sides = zip(VERSIONS, (() if mended or compiled.alone else reached.before, reached.after), strict=True)
    lines = {(version, it.line): it.evidence for version, changes in sides for it in changes if it.evidence}
    return {} if compiled.before is compiled.after and not compiled.edit else lines


def _writing(compiled: Compiled) -> Hashable:
    """The demand for an output. Another spec of the kernel can meet it, but no other instantiation."""
    return "output", compiled.target.ref.name


def _gaps(bench: Bench, cases: Cases, runs: Sequence[CaseRun], hunt: Hunt) -> Iterator[Observation]:
    compiled, edit = cases.compiled, hunt.edit
    compared = [run for run in runs if run.saw("same", "rounding", "better", "differs")]
    repaired = any(run.saw("mended", "corrected") for run in runs)
    faulting = [it for run in runs for it in run.findings if it.sight.kind == "unclear"]
    if faulting and not (repaired or hunt.in_earnest) and all(run.scene.plan.degenerate for run in compared):
        # What agreed, in the cases or in the search, were launches too small to fault.
        yield Observation("gap", faulting[0].reason)
        return
    if not (compared or repaired):
        if compiled.alone:
            yield Observation("gap", next((it.reason for run in runs for it in run.findings), None))
        if compiled.alone or not hunt.findings:
            return
    # Where both versions compute with an unset value, they agree only on data that hide it.
    unset = (it for run in compared for it in run.findings if it in faulting and not repaired)
    reasons = [str(it.reason) for it in unset if it.sight.fault and it.sight.fault.kind == "unwritten"][:1]
    if any(not scene.plan.inferred for scene in cases.scenes[len(runs) :]):
        reasons.append("a case did not end, so that others were not run")
    must_write = (
        not compiled.after.stores_nothing if cases.is_new else compiled.alone or not compiled.unchanged
    )
    if must_write and not (hunt.wrote or any(run.wrote for run in runs)):
        reason = (
            "neither version writes a finite output; a spec must state `args` and a launch that make it work"
        )
        yield Observation("gap", reason, demand=_writing(compiled))
    if not compared and all(run.scene.point and run.scene.point.geometry.guessed for run in runs):
        reasons.append(
            "the original faults in every case, and the launch is a guess; a spec would have to state it"
        )
    if compiled.relaunched and (
        problem := pairing.other_buffers(compiled.before, compiled.after, compiled.target.sites)
    ):
        reasons.append(problem)
    if narrowed := edit.narrowed:
        place = f"{spell_lines([narrowed.line])}: " if narrowed.line else ""
        reasons.append(f"{place}{narrowed.what}, and no run can show that its values always fit")
    if edit.weakened:
        reasons.append(f"{edit.weakened}, and no run here can show that this is safe")
    if compared and not compiled.unchanged and texels.are_hidden(bench, (run.scene.plan for run in compared)):
        reasons.append(
            "its results are the same with other synthetic textures; "
            "a spec would have to state `args` with which the texels matter"
        )
    yield from (Observation("gap", reason) for reason in reasons)
    if not (hunt.ledger.ran or hunt.basis.exact) and any(run.work is None for run in runs):
        return  # the CPU cannot run it; the changed bits show that the change ran, though not that all of it did
    if "better" in hunt.findings or any(run.saw("better") for run in runs):
        hunt.ledger.credit_guards()
    dead = gaps.ruled_out(hunt.ledger, cases.scenes, searched=not hunt.over)
    for version, line in (it for it in hunt.lines(ran=False) if not (dead and it[0] == "before")):
        reason = (
            f"changed lines were never reached: {spell_lines([line])}; a spec needs a case that runs them"
        )
        yield Observation("gap", reason, demand=(version, line))
    # The original may have stopped before its changed code, or in the arm that it never finished.
    mended = not compared or "mended" in hunt.findings or any(run.saw("mended") for run in runs)
    found = gaps.gaps(hunt.ledger, cases.scenes, searched=not hunt.over)
    yield from (it for it in found if not (mended and isinstance(it.demand, tuple) and "before" in it.demand))


def _witness(
    bench: Bench,
    compiled: Compiled,
    basis: Basis,
    observations: Sequence[Observation],
    sources: Mapping[Observation, Finding],
) -> Witness | None:
    deciding = decide(observations)[1]
    if deciding.kind not in WRONG or decide(observations)[0] == "equivalent":
        deciding = next((it for it in observations if it.kind == "unusual"), Observation("same"))
    if deciding not in sources or deciding.kind == "same":
        return None
    target = compiled.target
    finding = (
        sources[deciding] if compiled.alone or deciding.sure else shrunk(bench, basis, sources[deciding])
    )
    own = (target.reached.defined_in, target.reached.line)
    sites = (
        [(it.after.document.path, it.after.node.line) for it in target.sites if it.changed]
        if compiled.relaunched
        else []
    )
    lines = [
        *dict.fromkeys(
            (
                *(it.line for it in target.reached.after),
                *sites,
                *(it.line for it in target.reached.before),
            )
        ),
        own,
    ]
    entry = replace_fields(target.entry, kernel=target.ref.name, file=target.ref.path)
    return witness_of(bench, finding, entry, lines)


def _notes(bench: Bench, cases: Cases, runs: Sequence[CaseRun], hunt: Hunt) -> Iterator[str]:
    def names(chosen: Sequence[CaseRun]) -> str:
        return ", ".join(f"`{run.scene.plan.name}`" for run in chosen)

    yield from cases.notes
    yield from [SYNTHETIC] * bench.synthetic
    faults = {
        fault.kind: (fault, run.scene.plan.name) for run in reversed(runs) for fault in run.original_faults
    }
    faults = {**{it.faults[0].kind: (it.faults[0], name) for name, _, it in reversed(cases.faulty)}, **faults}
    for fault, case in () if cases.compiled.alone else faults.values():
        yield f"the original faults in case `{case}`: {describe(fault)}"
    if any(run.reference == "tolerance" for run in runs):
        yield f"a tolerance decided, as there is no high-precision twin: {bench.twin_problem}"
    if "mended" in hunt.findings or any(
        run.saw("mended") and not (run.scene.plan.expect or run.scene.plan.reference) for run in runs
    ):
        yield "where the original faults, only an `expect` or a `reference` could check the patched values"
    for run in runs:
        yield from (
            f"not run: case `{run.scene.plan.name}`: {it.reason}"
            for it in run.findings
            if it.sight.kind == "unsupported"
        )
    if unchecked := [run for run in runs if run.work is None and run.executed]:
        yield f"run on the GPU alone, without the CPU's checks: {names(unchecked)}"
    if short := [run for run in runs if run.cut_short]:
        yield f"the time budget left fewer input families or seeds for: {names(short)}"
    if hunt.hurried:
        yield f"a sibling passed a whole search, and this one had time for {hunt.attempts} inputs (`--minutes`)"
    if hunt.late:
        yield f"the time budget ended the search for a difference after {hunt.attempts} inputs (`seconds`)"

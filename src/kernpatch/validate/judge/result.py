"""From what was observed of each kernel to the rows of a report."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kernpatch.model.verdict import FAILING, PRECEDENCE, UNPROVEN, CaseResult, KernelResult, Measures
from kernpatch.validate.judge.rules import decide
from kernpatch.validate.judge.stage import Observed
from kernpatch.validate.observation import REPLAYED, Observation


@dataclass(frozen=True)
class Row:
    head: KernelResult  # what it is, and where it ran
    observed: Observed
    allow: tuple[str, ...] = ()


def results(rows: Sequence[Row]) -> list[KernelResult]:
    """A demand is met if it was in any instantiation of the kernel, or under any of its specs."""
    met: dict[tuple[str, str], set[Hashable]] = {}
    for row in rows:
        met.setdefault(_template(row), set()).update(row.observed.met)
    found: dict[tuple[str, str], KernelResult] = {}
    for row in rows:
        left = [it for it in row.observed.observations if it.demand not in met[_template(row)]]
        if not left and any(it.demand == REPLAYED for it in row.observed.observations):
            continue  # a guess that did not run, and that a recording makes up for
        result = _result(row, left)
        earlier = found.setdefault((result.path, result.kernel), result)
        if (
            earlier is not result
        ):  # several entries name one kernel: the one that would stop a run stands for all
            notes = tuple(dict.fromkeys((*earlier.notes, *result.notes)))
            worst = min(earlier, result, key=_gravity)
            spec = earlier.spec or result.spec if worst.launch == "recorded" else worst.spec
            found[result.path, result.kernel] = replace(
                worst, cases=earlier.cases + result.cases, notes=notes, spec=spec
            )
    return list(found.values())


def _template(row: Row) -> tuple[str, str]:
    return row.head.path, row.head.kernel.partition("<")[0]


def _gravity(result: KernelResult) -> tuple[bool, bool, bool, int]:
    gates = (not result.fails(strict) for strict in (False, True))
    return next(gates), next(gates), result.verdict in UNPROVEN, PRECEDENCE.index(result.verdict)


def _result(row: Row, observations: Sequence[Observation]) -> KernelResult:
    observed, head = row.observed, row.head
    verdict, deciding = decide(observations)
    cases = [_case(case, observations) for case in observed.cases]
    # Of the cases that only rounding tells apart, the largest gives the best times.
    like = (verdict, "identical") if verdict == "equivalent" else (verdict,)
    alike = [case for case in cases if case.verdict in like] or cases
    named = next(
        (case for case in cases if case.name == deciding.case and verdict in (*FAILING, "fixed")), None
    )
    shown = named or max(alike, key=lambda it: (bool(it.before.error), it.size), default=None)
    if verdict in ("different", "regressed") and shown and shown.before.error == shown.after.error:
        shown = replace(shown, before=Measures(), after=Measures())  # equal errors would read like a pass
    notes = [*observed.notes]
    if deciding.kind == "gap" and (ran := [case.verdict for case in cases if case.verdict not in UNPROVEN]):
        notes.append(f"the cases that ran were {min(ran, key=PRECEDENCE.index)}")
    unusual = next((it for it in observations if it.kind == "unusual" and it is not deciding), None)
    notes += [unusual.reason] if unusual and unusual.reason and verdict not in FAILING else []
    reason = deciding.reason
    if deciding.kind == "better" and shown and shown.verdict == verdict:
        deciding, reason = replace(deciding, case=shown.name), shown.reason
    return replace(
        head,
        verdict=verdict,
        before=replace(shown.before, **_compiled(head.before)) if shown else head.before,
        after=replace(shown.after, **_compiled(head.after)) if shown else head.after,
        reference=observed.references[shown.name] if shown else None,
        reason=f"case `{deciding.case}`: {reason}" if reason and deciding.case else reason,
        notes=tuple(dict.fromkeys(notes)),
        cases=tuple(cases),
        allowed=verdict in row.allow,
        witness=observed.witness,
    )


def _compiled(measures: Measures) -> dict[str, Any]:
    return {"registers": measures.registers, "spill_bytes": measures.spill_bytes}


def _case(case: CaseResult, observations: Sequence[Observation]) -> CaseResult:
    verdict, deciding = decide(observations, case.name)
    return replace(case, verdict=verdict, reason=deciding.reason)

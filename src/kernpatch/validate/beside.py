"""The verdict on a kernel's recorded launches, and how it stands beside that of its stated or inferred ones."""

from collections.abc import Sequence
from dataclasses import replace

from kernpatch.model.verdict import UNPROVEN
from kernpatch.validate.cases.machine import Machine
from kernpatch.validate.infer.recorded import Recorded
from kernpatch.validate.judge.result import Row, results
from kernpatch.validate.judge.rules import decide
from kernpatch.validate.judge.stage import Observed, judge
from kernpatch.validate.observation import REPLAYED, Observation
from kernpatch.validate.settings import Settings


def judge_recorded(found: Recorded, machine: Machine, settings: Settings) -> Observed:
    cases = found.cases(settings)
    observed = judge(cases, machine, settings)
    verdict, deciding = decide(observed.observations)
    plan = next(
        (
            it
            for it in found.plans
            if (deciding.case or "").startswith(f"{it.name} ") or deciding.case == it.name
        ),
        None,
    )
    if plan and plan.sample and verdict == "different":
        replay = found.replays[plan.name]
        others = (
            replace(replay, program=it, side=own)
            for it, own in ((cases.compiled.before, plan.before), (cases.compiled.after, plan.after))
        )
        if deciding.case == plan.name and not any(it.checked(machine, plan.sample).problem for it in others):
            # Both write what was recorded, in other places: only the whole launch can tell whether none is left out.
            whole = replace(found, plans=[replace(it, sample=0) if it is plan else it for it in found.plans])
            return judge_recorded(whole, machine, settings)
    ran = {it.name for it in observed.cases}
    late = [
        f"`{it.name}`" for it in found.plans if it.name not in ran and verdict not in ("fault", "different")
    ]
    notes = [f"not run, for lack of time (`seconds`): {', '.join(late)}"] * bool(late)
    reasons = (f"the changed launch at {it} is the same as before in every recording" for it in found.unmoved)
    gaps = [Observation("gap", it) for it in reasons]
    return replace(
        observed,
        observations=[*observed.observations, *gaps],
        met=observed.met | {REPLAYED},
        notes=(*observed.notes, *notes),
    )


def beside(recorded: Sequence[Row], others: Sequence[Row], doubted: bool) -> list[Row]:
    """Either may make up for what the other did not reach. `doubted` keeps what the others leave open."""
    ran = [it for it in recorded if it.observed.cases]
    aside = [note for it in recorded if not it.observed.cases for note in it.observed.notes]
    if not ran:
        return _noted(others, aside)
    if others and not _are_open(others):
        rows = [*(_without_gaps(it, demands=True) for it in ran), *others]
    else:
        rows = [*ran, *(it if doubted or all(map(_is_blank, ran)) else _without_gaps(it) for it in others)]
    gone = [it for it in rows if _is_blank(it) and not all(map(_is_blank, rows))]
    kept = [it for it in rows if it not in gone]
    return _noted(
        kept, [*aside, *(note for it in gone if it.head.launch == "recorded" for note in it.observed.notes)]
    )


def _are_open(rows: Sequence[Row]) -> bool:
    return results([replace(it, allow=()) for it in rows])[0].verdict in UNPROVEN


def _is_blank(row: Row) -> bool:
    """It shows nothing, and asks for nothing."""
    return all(it.kind in ("unclear", "unsupported") for it in row.observed.observations)


def _without_gaps(row: Row, demands: bool = False) -> Row:
    """Those that only say what it did not reach. One with a demand goes by itself when another row meets that."""
    kept = [
        it for it in row.observed.observations if not _is_lack(it) or (it.demand is not None and not demands)
    ]
    return replace(row, observed=replace(row.observed, observations=kept))


def _is_lack(seen: Observation) -> bool:
    return seen.kind in ("gap", "unrunnable") and not (seen.suspect or seen.case)


def as_a_guess(row: Row) -> Row:
    """Of an instantiation that nothing asks for. A recorded one that has run makes up for what it lacks."""
    seen = (
        replace(it, demand=REPLAYED) if _is_lack(it) and it.demand is None else it
        for it in row.observed.observations
    )
    return replace(row, observed=replace(row.observed, observations=list(seen)))


def _noted(rows: Sequence[Row], notes: Sequence[str]) -> list[Row]:
    return [replace(it, observed=replace(it.observed, notes=(*it.observed.notes, *notes))) for it in rows]

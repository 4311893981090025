"""Putting a plan through the compile gate."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

from kernpatch.api.planning import Plan
from kernpatch.api.repository import Progress
from kernpatch.api.validating import settings_for
from kernpatch.engine.changeset import ChangeSet, Coverage, Line, Note
from kernpatch.validate.extra import missing_extra

STEP, SUBJECT = "compile", "edited files compiled"


class Compiled(NamedTuple):
    plan: Plan  # less the edits that were held back
    coverage: list[Coverage] = []  # empty if no C++ and no Triton kernel is edited
    errors: list[str] = []  # the builds that this plan still breaks


def compile_edits(
    plan: Plan, *, hold_back: bool = True, minutes: float | None = None, progress: Progress | None = None
) -> Compiled:
    """Build each edited file, and each edited Triton kernel. Nothing is written.

    An edit that breaks what could be built before becomes a refusal; without `hold_back`, an error.
    """
    if not plan.changes.files:
        return Compiled(plan)
    if reason := missing_extra():
        paths = (path for path, change in plan.changes.files.items() if change.before.language == "cuda")
        gaps = [Note(path, 1, STEP, reason) for path in paths]
        return Compiled(plan, [Coverage(STEP, SUBJECT, 0, gaps)] if gaps else [])
    from kernpatch.validate.gate.blame import culprits, explained
    from kernpatch.validate.gate.survey import Survey

    survey = Survey(
        plan.changes.before, settings_for(plan.repository, "auto", progress, minutes, cached=False)
    )
    while True:
        results = survey.of(plan.changes)
        breaks = list({it.broken.title: it.broken for it in results.values() if it.broken}.values())
        held: dict[Line, str] = {}
        for broken in breaks if hold_back else ():
            held |= culprits(broken, plan.changes, _without(plan))
        if held.keys() <= plan.held.keys():
            break
        plan = plan.holding(held)
    changes = plan.changes
    errors = {it.title: explained(it, it.errors(changes.after)[0], changes) for it in breaks}
    gaps = []
    for path, result in results.items():
        if result.broken:
            gaps.append(Note(path, 1, STEP, errors[result.broken.title]))
        elif result.gap:
            place, reason = result.gap
            gaps.append(Note(*min(changes.original_lines([place])), STEP, f"not compiled: {reason}"))
    coverage = [Coverage(STEP, SUBJECT, len(results) - len(gaps), gaps)] if results else []
    return Compiled(plan, coverage, list(errors.values()))


def _without(plan: Plan) -> Callable[[Mapping[Line, str]], ChangeSet]:
    """A plan is made once for the same lines, so that its builds are too."""

    @cache
    def changes(lines: frozenset[Line]) -> ChangeSet:
        return plan.holding(dict.fromkeys(lines, "held back")).changes

    return lambda held: changes(frozenset(held))

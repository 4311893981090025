"""Validating a built-in's independent fixes: those that get no verdict are held back, and the others land."""

from collections.abc import Callable
from dataclasses import replace

from kernpatch.api.planning import Plan
from kernpatch.engine.changeset import ChangeSet, Line
from kernpatch.model.verdict import FAILING, UNPROVEN, KernelResult


def hold_back_unjudged(
    plan: Plan, validate: Callable[[Plan], list[KernelResult]]
) -> tuple[Plan, list[KernelResult]]:
    """The plan that is left, with the rows of its kernels and of those that were held back."""
    held: dict[Line, str] = {}
    aside: list[KernelResult] = []
    rows = validate(plan)
    while plan.without and not any(row.verdict in FAILING and not row.allowed for row in rows):
        unjudged = [row for row in rows if row.verdict in UNPROVEN and row.fails(strict=False)]
        if not unjudged:
            break
        for row in unjudged:
            reason = f"held back, since `{row.kernel}` is {row.verdict}: {(row.reason or '').partition(chr(10))[0]}"
            held |= dict.fromkeys(
                plan.changes.original_lines(row.edited or _all_of(plan.changes, row.path)), reason
            )
        rest = plan.holding(held)
        changes = rest.changes
        if len(changes.changes) == len(plan.changes.changes):
            break  # no fix is seen to be the cause, so the run is rejected
        gone = {
            (note.path, note.line) for note in set(plan.changes.changes) - set(changes.changes)
        } | held.keys()
        judged = [row for row in rows if row not in unjudged]
        # A fix in a helper is also one of the other kernels that call it. They are then judged without it.
        shared = any(
            not row.edited or not gone.isdisjoint(plan.changes.original_lines(row.edited)) for row in judged
        )
        aside += [replace(row, moot=True) for row in unjudged]
        plan = rest
        rows = validate(plan) if shared else judged
    return plan, [
        *rows,
        *(it for it in aside if all((it.path, it.kernel) != (row.path, row.kernel) for row in rows)),
    ]


def _all_of(changes: ChangeSet, path: str) -> list[Line]:
    """For a kernel whose changed lines are not known: its file, or failing that every changed one."""
    paths = [path] if path in changes.files else list(changes.files)
    return [(it, line) for it in paths for line in range(1, changes.files[it].after.count(b"\n") + 2)]

"""Validating a built-in's independent fixes: those that get no verdict are held back, and the others land."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from msgspec.structs import replace as replace_fields

from kernpatch.api.planning import Plan
from kernpatch.engine.changeset import ChangeSet
from kernpatch.model.source import Source
from kernpatch.model.verdict import FAILING, UNPROVEN, KernelResult

Line = tuple[str, int]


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
                _original(plan.changes, row.edited or _all_of(plan.changes, row.path)), reason
            )
        changes = plan.without(held)
        if len(changes.changes) == len(plan.changes.changes):
            break  # no fix is seen to be the cause, so the run is rejected
        gone = {
            (note.path, note.line) for note in set(plan.changes.changes) - set(changes.changes)
        } | held.keys()
        judged = [row for row in rows if row not in unjudged]
        # A fix in a helper is also one of the other kernels that call it. They are then judged without it.
        shared = any(
            not row.edited or not gone.isdisjoint(_original(plan.changes, row.edited)) for row in judged
        )
        aside += [replace(row, moot=True) for row in unjudged]
        plan = replace_fields(plan, changes=changes)
        rows = validate(plan) if shared else judged
    return plan, [
        *rows,
        *(it for it in aside if all((it.path, it.kernel) != (row.path, row.kernel) for row in rows)),
    ]


def _original(changes: ChangeSet, lines: Iterable[Line]) -> set[Line]:
    """Lines of the patched files, as those that they were made from."""
    found = set()
    for path, line in lines:
        if change := changes.files.get(path):
            starts = Source(path, change.after, change.before.language).line_starts
            found.add((path, change.before.line(change.original_offset(starts[min(line, len(starts)) - 1]))))
    return found


def _all_of(changes: ChangeSet, path: str) -> list[Line]:
    """For a kernel whose changed lines are not known: its file, or failing that every changed one."""
    paths = [path] if path in changes.files else list(changes.files)
    return [(it, line) for it in paths for line in range(1, changes.files[it].after.count(b"\n") + 2)]

"""Judging a plan's changes."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from kernpatch.api.planning import Plan
from kernpatch.api.repository import OnRow, Progress, Repository
from kernpatch.engine.changeset import Coverage, Note
from kernpatch.model.errors import KernpatchError
from kernpatch.model.verdict import UNPROVEN, BackendName, Interrupted, KernelResult, Verdict
from kernpatch.recipe.model import Step
from kernpatch.report.model import Report
from kernpatch.syntax.project import Project
from kernpatch.workspace.state import state_folder

if TYPE_CHECKING:
    from kernpatch.recipe.spec import Spec
    from kernpatch.validate.settings import Settings


def settings_for(
    repository: Repository,
    backend: BackendName,
    progress: Progress | None,
    minutes: float | None = None,
    on_row: OnRow | None = None,
    *,
    cached: bool = True,
    recorded: bool = True,
) -> "Settings":
    from kernpatch.validate.settings import Settings

    config = repository.config
    try:
        cache = state_folder(repository.root, "cache") if cached else None
    except KernpatchError:
        cache = None  # a read-only checkout can still be validated
    defines = (
        config.defines
        if isinstance(config.defines, list)
        else [f"{k}={v}" for k, v in config.defines.items()]
    )
    return Settings(
        backend=backend,
        include_dirs=tuple(config.include_dirs),
        defines=tuple(defines),
        cache=cache,
        recordings=tuple(repository.recordings) if recorded else (),
        memory_mb=config.memory_mb or Settings.memory_mb,
        seconds=config.seconds or Settings.seconds,
        minutes=(config.minutes if minutes is None else minutes) or math.inf,
        progress=progress,
        on_row=on_row,
    )


def validate(
    plan: Plan,
    *,
    backend: BackendName = "auto",
    allow: Sequence[Verdict] = (),
    minutes: float | None = None,
    progress: Progress | None = None,
    on_row: OnRow | None = None,
) -> list[KernelResult]:
    """Compile and run the kernels of the recipe's `validate:` entries, before and after.

    Every other kernel that the plan reaches is inferred. Raises `Unavailable` if this machine can run none.
    """
    recipe, changes = plan.recipe, plan.changes
    if not changes.files and not recipe.specs:
        return []
    settings = settings_for(plan.repository, backend, progress, minutes, on_row)
    granted = partial(_granted, plan)
    settings = replace(settings, allow=tuple(allow), granted=granted, shared=tuple(changes.shared))
    return judged(changes.before, changes.after, list(changes.files), recipe.specs, settings)


def _granted(plan: Plan, kernel: KernelResult, spoiled: bool) -> tuple[Verdict, ...]:
    """The verdicts that the recipes which changed this kernel accept."""
    edited, lines = plan.changes.edited, plan.changes.original_lines(kernel.edited)

    def covers(steps: Sequence[Step]) -> bool:
        if any(not lines.isdisjoint(edited.get(step, ())) for step in steps):
            return True
        # Without a line of theirs in it, as after a change to its launch, no other step may be the cause.
        others = {line for step, its in edited.items() if step not in steps for line in its}
        changed_here = any(path == kernel.path for its in edited.values() for path, _ in its)
        if changed_here and not lines:
            return all(path != kernel.path for path, _ in others)
        return not others

    return tuple(
        verdict
        for each in plan.recipe.allowances
        if covers(each.steps)
        for verdict in each.verdicts
        if not (each.finite and spoiled and verdict == "regressed")
    )


def judged(
    before: Project, after: Project, changed: Sequence[str], specs: "Sequence[Spec]", settings: "Settings"
) -> list[KernelResult]:
    from kernpatch.validate.extra import require_extra

    require_extra()
    from kernpatch.validate.run import validate as run

    return run(before, after, changed, specs, settings)


@contextmanager
def reporting(report: Callable[[], Report]) -> Iterator[None]:
    """Give an interruption the report of what was done."""
    try:
        yield
    except Interrupted as stop:
        stop.report = made = report()
        made.validation = [*stop.rows, *made.validation]
        made.interrupted = True
        made.reject([*failures(made.validation, made.strict), "the run was interrupted"])
        raise


def kernel_coverage(rows: Sequence[KernelResult]) -> list[Coverage]:
    gaps = [
        Note(row.path, row.line, "validate", row.reason or row.verdict, function=row.kernel)
        for row in rows
        if row.verdict in UNPROVEN
    ]
    return [Coverage("validate", "kernels judged", len(rows) - len(gaps), gaps)] if rows else []


def failures(results: Sequence[KernelResult], strict: bool) -> list[str]:
    return [
        f"{kernel.path}:{kernel.line}: the verdict on {kernel.kernel} is `{kernel.verdict}`"
        + ("" if kernel.fails(strict=False) else ", which fails under --strict")
        for kernel in results
        if kernel.fails(strict)
    ]

"""Putting a plan through its gates and into the tree, and taking it out again."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from kernpatch.api.compiling import Compiled, compile_edits
from kernpatch.api.planning import Plan
from kernpatch.api.repository import OnRow, Progress, Repository
from kernpatch.api.validating import failures, kernel_coverage, reporting
from kernpatch.api.validating import validate as run_validation
from kernpatch.model.command import CommandResult
from kernpatch.model.errors import KernpatchError, Unavailable
from kernpatch.model.source import decode
from kernpatch.model.verdict import BackendName, KernelResult, Verdict
from kernpatch.recipe.schema import Command
from kernpatch.report.model import Report
from kernpatch.workspace import transaction
from kernpatch.workspace.config import find_root
from kernpatch.workspace.journal import Journal, Run
from kernpatch.workspace.state import locked, refuse_if_busy, state_path

if TYPE_CHECKING:
    from kernpatch.workspace.verify import Verifier


def diff(plan: Plan) -> str:
    """The plan as a unified diff. Bytes that are not UTF-8 are kept as surrogate escapes."""
    from kernpatch.report.patch import render_patch

    return decode(render_patch(plan.changes.files, bool(plan.repository.prefix)))


def check(plan: Plan) -> Report:
    """The report of `kernpatch check`."""
    changes = plan.changes
    report = Report(
        "check",
        "pending" if changes.files else "clean",
        plan.recipe.name,
        changes.files,
        changes.changes,
        changes.findings,
        changes.skipped,
        changes.remarks,
        changes.tallies,
        warnings=list(changes.warnings),
        prefix=plan.repository.prefix,
        coverage=list(changes.coverage),
        crashes=changes.crashes,
    )
    if notice := plan.repository.unfinished():
        report.warnings.append(notice)
    report.reject(changes.errors)
    return report


def apply(
    plan: Plan,
    *,
    dry_run: bool = False,
    validate: bool | None = None,
    compile: bool | None = None,
    verify: bool = True,
    strict: bool = False,
    backend: BackendName = "auto",
    allow: Sequence[Verdict] = (),
    minutes: float | None = None,
    progress: Progress | None = None,
    on_row: OnRow | None = None,
) -> Report:
    """Compile, validate, write and verify. If a gate fails, the status is "rejected" and no file stays patched.

    `validate=None` leaves it to the recipe; a dry run validates only when told to.
    `compile=None` follows `validate`, and if that is None too, compiles except in a dry run or a hook.
    """
    recipe, repository = plan.recipe, plan.repository
    if not dry_run:
        # Even with nothing to write: what looks applied already may yet be rolled back.
        if not plan.hook:
            refuse_if_busy(repository.root)
        _refuse_if_unfinished(repository, holding_lock=False)
    if not dry_run and not plan.changes.errors:
        transaction.check_writable(repository.root, _files(plan))  # before validation takes its time
    rows: list[KernelResult] = []
    warnings: list[str] = []
    by_default = validate is None and not dry_run and (recipe.auto or bool(recipe.specs))
    if compile is None:
        compile = not (dry_run or plan.hook) if validate is None else validate
    built = Compiled(plan)
    if compile and not plan.changes.errors:
        # A recipe file with gates of its own lands whole or not at all.
        whole = recipe.from_file and bool(validate or by_default or (verify and recipe.verify))
        built = compile_edits(plan, hold_back=not whole, minutes=minutes, progress=progress)
        plan = built.plan
    if (validate or by_default) and not plan.changes.errors:
        judge = partial(
            run_validation, backend=backend, allow=allow, minutes=minutes, progress=progress, on_row=on_row
        )
        with reporting(lambda: replace(check(plan), command="apply", strict=strict)):
            plan, rows, warnings = _validated(plan, judge, independent=by_default and not recipe.from_file)
        if compile and plan.held != built.plan.held:  # what is left may have needed what was held back
            built = compile_edits(plan, hold_back=False, minutes=minutes, progress=progress)
    report, files = check(plan), _files(plan)
    report.command, report.strict, report.validation = "apply", strict, rows
    report.warnings += warnings
    report.coverage += [*built.coverage, *kernel_coverage(rows)]
    report.reject([*built.errors, *failures(rows, strict)])
    why_not = (
        "an earlier gate failed"
        if report.errors
        else "dry run"
        if dry_run
        else None
        if verify
        else "not asked for"
    )
    if why_not:
        report.verify = _not_run(recipe.verify, why_not)
    commands = [] if why_not else recipe.verify
    if not dry_run and not report.errors and (files or commands):
        with locked(repository.root):
            _refuse_if_unfinished(repository, holding_lock=True)
            _land(plan, report, files, commands, progress)
    if not dry_run and not report.errors:
        report.next_steps = recipe.next_steps
    return report


def _refuse_if_unfinished(repository: Repository, *, holding_lock: bool) -> None:
    if notice := repository.unfinished(holding_lock=holding_lock):
        raise KernpatchError(notice)


def _files(plan: Plan) -> transaction.Files:
    return {path: (change.before.data, change.after) for path, change in plan.changes.files.items()}


def _validated(
    plan: Plan, judge: Callable[[Plan], list[KernelResult]], independent: bool
) -> tuple[Plan, list[KernelResult], list[str]]:
    """The plan that may land, its kernels' rows, and warnings."""
    from kernpatch.api.holding import hold_back_unjudged
    from kernpatch.validate.extra import missing_extra

    if independent and plan.changes.files and (reason := missing_extra()):
        return plan, [], [f"nothing was validated: {reason}"]
    try:
        plan, rows = hold_back_unjudged(plan, judge) if independent else (plan, judge(plan))
    except Unavailable as problem:
        raise Unavailable(
            f"{problem}; nothing was written. `--no-validate` patches without validating"
        ) from None
    return (
        plan,
        rows,
        ["nothing was validated: the change reaches no kernel"] * bool(plan.changes.files and not rows),
    )


def _not_run(commands: Sequence[Command], reason: str) -> list[CommandResult]:
    return [CommandResult(command.run, "skipped", command.name, reason=reason) for command in commands]


def _land(
    plan: Plan,
    report: Report,
    files: transaction.Files,
    commands: Sequence[Command],
    progress: Progress | None,
) -> None:
    root = plan.repository.root
    verifier = None
    if commands:
        from kernpatch.workspace.verify import Verifier

        # A recipe that is already applied verifies the files that hold its fix.
        names = list(files) or sorted(plan.changes.present)
        verifier = Verifier(root, names, lambda text: progress(0, 0, text) if progress else None)
    write = transaction.Transaction(root, plan.recipe.name, files, plan.met)
    with transaction.interruptible():
        early = _run_before(verifier, commands) if verifier and files else {}
        if any(result.fails(report.strict) for result in early.values()):
            skipped = _not_run(commands, "an earlier command failed")
            report.verify = [early.get(index, result) for index, result in enumerate(skipped)]
        else:
            with write.open():
                if verifier:
                    report.verify = _run_after(verifier, commands, early, report.strict)
                    write.note_verified()
                if not any(result.fails(report.strict) for result in report.verify):
                    write.keep()
    report.reject(
        [
            f"`{r.name or r.run.strip()}` {r.result}: {r.reason}"
            for r in report.verify
            if r.fails(report.strict)
        ]
    )
    if write.rescue:
        report.warnings.append(
            f"edits made to patched files meanwhile are backed up as run {write.rescue.id}"
        )
    if write.run and not report.errors:
        report.status, report.run = "applied", write.run.id


def _run_before(verifier: "Verifier", commands: Sequence[Command]) -> dict[int, CommandResult]:
    """By position: the `before: fails` commands that do not fail on the unpatched tree."""
    results = {index: verifier.before(command) for index, command in enumerate(commands)}
    return {index: result for index, result in results.items() if result}


def _run_after(
    verifier: "Verifier", commands: Sequence[Command], early: dict[int, CommandResult], strict: bool
) -> list[CommandResult]:
    results: list[CommandResult] = []
    for index, command in enumerate(commands):
        result = verifier.after(command)
        results.append(early.get(index, result) if result.result == "passed" else result)
        if result.fails(strict):
            return results + _not_run(commands[index + 1 :], "an earlier command failed")
    return results


def undo(
    run: str | None = None, *, root: str | Path | None = None, force: bool = False
) -> transaction.Restored | None:
    """Restore the last run, or a named one. None if there is nothing to undo.

    Raises `EditedSince` if a file was edited after the run, unless `force` allows backing that up first.
    """
    folder = find_root(root)
    if not state_path(folder).exists():  # taking the lock would create it
        return transaction.undo(folder, run, force=force)
    with locked(folder):
        return transaction.undo(folder, run, force=force)


def history(
    root: str | Path | None = None, unreadable: Callable[[KernpatchError], None] | None = None
) -> list[Run]:
    """The recorded runs, newest first. A damaged or newer journal raises, or goes to `unreadable`."""
    journal = Journal(find_root(root))
    runs = []
    for run in reversed(journal.ids()):
        try:
            runs.append(journal.read(run))
        except KernpatchError as error:
            if unreadable is None:
                raise
            unreadable(error)
    return runs


def prune(keep: int, root: str | Path | None = None) -> list[str]:
    """Remove the backups of all but the newest `keep` runs, and the compile cache. Gives the runs removed."""
    from shutil import rmtree

    folder = find_root(root)
    if not state_path(folder).exists():
        return []
    with locked(folder):
        rmtree(state_path(folder, "cache"), ignore_errors=True)
        return Journal(folder).prune(keep)

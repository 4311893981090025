"""`undo` and `history`."""

from typing import Annotated

from typer import Argument, Exit, Option, style

from kernpatch.cli import options
from kernpatch.cli.options import PlainFormat
from kernpatch.cli.output import say, show, show_json
from kernpatch.model.errors import KernpatchError


def undo(
    run: Annotated[
        str | None,
        Argument(
            metavar="[RUN]", help="A run from `kernpatch history` [default: the last].", show_default=False
        ),
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Overwrite files edited since, after backing them up.")
    ] = False,
    root: options.Root = None,
    form: options.PlainOutput = PlainFormat.text,
    quiet: options.Quiet = False,
    verbose: options.IdleVerbose = False,
) -> None:
    """Restore the files of the last run, or of a named one.

    \b
    Examples:
      kernpatch undo
      kernpatch undo 3 --force
    """
    from kernpatch import api
    from kernpatch.workspace.transaction import EditedSince

    try:
        restored = api.undo(run, root=root, force=force)
    except EditedSince as error:
        say(str(error), label="error")
        raise Exit(1) from error
    rescue = restored.rescue.id if restored and restored.rescue else None
    if form is PlainFormat.json:
        paths = restored.paths if restored else []
        show_json({"version": 1, "run": restored and restored.run.id, "restored": paths, "backup": rescue})
    elif restored is None:
        show("" if quiet else "Nothing to undo.")
    elif not quiet:
        lines = [f"restored {path}" for path in restored.paths] or ["No file needed restoring."]
        lines.append(
            style(f"Run {restored.run.id} ({restored.run.recipe}) is undone.", fg="green", bold=True)
        )
        lines += [f"The overwritten edits are kept; `kernpatch undo {rescue}` brings them back."] * bool(
            rescue
        )
        show("\n".join(lines))


def history(
    prune: Annotated[
        bool, Option("--prune", help="Remove old backups and logs, and the compile cache.")
    ] = False,
    count: Annotated[int | None, Argument(min=0, hidden=True, metavar="")] = None,  # allows `--prune 5`
    keep: Annotated[int, Option(min=0, metavar="N", help="How many runs --prune keeps.")] = 10,
    root: options.Root = None,
    form: options.PlainOutput = PlainFormat.text,
    quiet: options.IdleQuiet = False,
    verbose: options.IdleVerbose = False,
) -> None:
    """List the runs that have backups, newest first.

    \b
    Examples:
      kernpatch history
      kernpatch history --prune --keep 3
    """
    from kernpatch import api
    from kernpatch.report.wording import counted

    if count is not None and not prune:
        raise KernpatchError(f"`history` takes no run; did you mean `undo {count}` or `history --prune`?")
    if prune:
        say(f"Removed {counted(len(api.prune(keep if count is None else count, root)), 'run')}.")
    faults: list[KernpatchError] = []
    runs = api.history(root, faults.append)
    for fault in faults:
        say(str(fault), label="error")
    if notice := api.Repository(root).unfinished():
        say(notice, label="warning")
    rows = [
        {
            "id": run.id,
            "time": run.time,
            "recipe": run.recipe,
            "state": "unfinished" if run.unfinished else run.state,
            "files": [entry.path for entry in run.files],
        }
        for run in runs
    ]
    if form is PlainFormat.json:
        show_json({"version": 1, "runs": rows})
        raise Exit(2 if faults else 0)
    lines = [style(f"{'run':>4}  {'time':<19}  {'state':<11}  recipe and files", bold=True)]
    for run, row in zip(runs, rows, strict=True):
        names = ", ".join(entry.path for entry in run.files[:3])
        more = f" and {len(run.files) - 3} more" if len(run.files) > 3 else ""
        time = run.time[:19].replace("T", " ")
        lines.append(
            f"{run.id:>4}  {time}  {row['state']:<11}  {run.recipe}: {style(names + more, dim=True)}"
        )
    show("\n".join(lines) if runs or faults else "No runs yet.")
    raise Exit(2 if faults else 0)

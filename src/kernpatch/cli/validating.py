"""`validate`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from kernpatch.cli import options
from kernpatch.cli.options import Backend, Format, parse_verdicts
from kernpatch.cli.output import check_destination, check_page, emit, say
from kernpatch.cli.progress import stoppable, watching
from kernpatch.model.errors import KernpatchError

if TYPE_CHECKING:
    from kernpatch.api import Report


def validate(
    paths: Annotated[
        list[Path] | None, Argument(metavar="[PATH]...", help="Only the changes here.", show_default=False)
    ] = None,
    against: Annotated[
        str | None, Option(metavar="REV|FILE|DIR", help="The earlier version [default: HEAD].")
    ] = None,
    patch: Annotated[
        Path | None, Option(metavar="FILE", help="Judge this unified diff; nothing is written.")
    ] = None,
    spec: Annotated[
        Path | None, Option(metavar="FILE", help="How to launch the kernels [default: inferred].")
    ] = None,
    write_spec: Annotated[
        Path | None, Option(metavar="FILE", help="Save the inferred launches, and each witness, as a spec.")
    ] = None,
    backend: options.BackendChoice = Backend.auto,
    strict: options.Strict = False,
    allow: options.Allow = None,
    minutes: options.Minutes = None,
    recordings: options.Recordings = None,
    root: options.Root = None,
    form: options.Output = None,
    page: options.Page = None,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Judge a change that anyone made, by running its kernels before and after.

    \b
    Examples:
      kernpatch validate
      kernpatch validate --against origin/main --report report.html
      kernpatch validate kernels/softmax.cu --against old.cu --spec spec.yaml
      kernpatch validate --patch fix.patch --allow different
    """
    from kernpatch import api

    check_page(page)
    check_destination(write_spec)
    if write_spec and write_spec.exists():
        raise KernpatchError(f"--write-spec would overwrite {write_spec}; remove it or choose another name")
    show = partial(emit, form=form or Format.text, page=page, quiet=quiet, verbose=verbose, diffs=False)
    with stoppable(show), watching(not quiet) as (progress, on_row):
        report = api.validate_change(
            paths or (),
            against=against,
            patch=patch,
            spec=spec,
            root=api.Repository(root, recordings=recordings),
            backend=backend.choice,
            allow=parse_verdicts(allow),
            strict=strict,
            minutes=minutes,
            progress=progress,
            on_row=on_row,
        )
    show(report)
    if write_spec:
        _write_spec(report, write_spec)
    raise Exit(report.exit_code)


def _write_spec(report: "Report", path: Path) -> None:
    import yaml

    entries = []
    for kernel in report.validation:
        # An unusual input would count once a spec gave it, so only the witness of a failure is saved.
        witness = kernel.witness.spec if kernel.witness and not kernel.witness.unusual else None
        entries += [dict(entry) for entry in (witness, kernel.spec) if entry]
    if not entries:
        say(f"no launch was inferred, so {path} was not written", label="warning")
        return
    path.write_text(
        yaml.safe_dump(
            {"version": 1, "validate": entries}, sort_keys=False, default_flow_style=None, width=110
        )
    )
    say(f"Wrote {path}. Edit it, then run `kernpatch validate --spec {path}`.")

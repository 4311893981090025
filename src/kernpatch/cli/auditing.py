"""`audit`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from kernpatch.cli import options
from kernpatch.cli.options import Backend, PlainFormat, parse_settings
from kernpatch.cli.output import show, show_json
from kernpatch.cli.progress import progress_bar


def audit(
    paths: Annotated[
        list[Path] | None, Argument(metavar="[PATH]...", help="Only the kernels here.", show_default=False)
    ] = None,
    spec: Annotated[
        Path | None, Option(metavar="FILE", help="Which kernels to run, and how [default: all, inferred].")
    ] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="An option of widen-accumulators.")
    ] = None,
    seconds: Annotated[
        float | None, Option(metavar="N", help="The time budget of one kernel [default: 60].")
    ] = None,
    backend: options.BackendChoice = Backend.auto,
    recordings: options.Recordings = None,
    root: options.Root = None,
    form: options.PlainOutput = PlainFormat.text,
    quiet: options.Quiet = False,
    verbose: options.IdleVerbose = False,
) -> None:
    """Rank kernels by their rounding error, and find races and stray accesses.

    Each kernel runs against its high-precision twin, as it is and as widen-accumulators would leave it.
    Nothing is written.

    \b
    Examples:
      kernpatch audit
      kernpatch audit kernels/softmax.cu --set shared=true
      kernpatch audit --spec spec.yaml --format json
    """
    from kernpatch import api
    from kernpatch.report.audit import as_data, render_text

    with progress_bar(not quiet) as progress:
        found = api.audit(
            paths or (),
            spec=spec,
            root=api.Repository(root, recordings=recordings),
            settings=parse_settings(settings),
            backend=backend.choice,
            seconds=seconds,
            progress=progress,
        )
    if form is PlainFormat.json:
        show_json(as_data(found))
    else:
        show(render_text(found, quiet=quiet))
    raise Exit(found.exit_code)

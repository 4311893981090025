"""`tune`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from kernpatch.cli import options
from kernpatch.cli.options import Backend, PlainFormat
from kernpatch.cli.output import check_destination, check_page, say, show, show_json
from kernpatch.cli.progress import progress_bar
from kernpatch.model.errors import KernpatchError


def tune(
    paths: Annotated[
        list[Path] | None, Argument(metavar="[PATH]...", help="Only the kernels here.", show_default=False)
    ] = None,
    kernels: options.Kernels = None,
    max_error: Annotated[
        float | None, Option(metavar="X", help="The relative error to reach [default: only show the front].")
    ] = None,
    arch: Annotated[
        str | None,
        Option(
            metavar="sm_NN", help="Estimate costs for this card [default: time the GPU here, else sm_86]."
        ),
    ] = None,
    spec: Annotated[
        Path | None,
        Option(metavar="FILE", help="Which kernels to run, and how [default: recorded, else inferred]."),
    ] = None,
    write_recipe: Annotated[
        Path | None, Option(metavar="FILE", help="Save the chosen patch as a recipe.")
    ] = None,
    apply: Annotated[bool, Option("--apply", help="Land the chosen patch, with a backup.")] = False,
    seconds: Annotated[
        float | None, Option(metavar="N", help="The time for one kernel's search [default: 60].")
    ] = None,
    backend: options.BackendChoice = Backend.auto,
    recordings: options.Recordings = None,
    root: options.Root = None,
    form: options.PlainOutput = PlainFormat.text,
    page: options.Page = None,
    quiet: options.Quiet = False,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Show every patch that was tried.")] = False,
) -> None:
    """Find the cheapest patch that brings a kernel's rounding error under a target.

    It widens, compensates, splits or narrows single variables and math calls. Only --apply writes to your sources.

    \b
    Examples:
      kernpatch tune kernels/attention.cu --kernel 'attention_row*'
      kernpatch tune kernels/attention.cu --kernel 'attention_row*' --max-error 2e-7 --apply
    """
    from kernpatch import api
    from kernpatch.report import tuning

    if max_error is None and (apply or write_recipe):
        raise KernpatchError(
            f"{'--apply' if apply else '--write-recipe'} needs --max-error, which chooses the patch"
        )
    check_page(page)
    check_destination(write_recipe)
    if write_recipe and write_recipe.exists():
        raise KernpatchError(
            f"--write-recipe would overwrite {write_recipe}; remove it or choose another name"
        )
    with progress_bar(not quiet) as progress:
        found = api.tune(
            paths or (),
            kernels=kernels or (),
            max_error=max_error,
            arch=arch,
            spec=spec,
            root=api.Repository(root, recordings=recordings),
            backend=backend.choice,
            seconds=seconds,
            progress=progress,
        )
        if write_recipe and found.recipe:
            write_recipe.write_text(found.recipe(write_recipe.parent), encoding="utf-8")
        if apply and found.plan and not found.missed:
            found.report = api.apply(found.plan, validate=True, backend=backend.choice, progress=progress)
    if page:
        page.write_text(tuning.render_tuning_page(found), encoding="utf-8", errors="replace")
    if form is PlainFormat.json:
        show_json(tuning.as_data(found))
    else:
        show(tuning.render_text(found, quiet=quiet, verbose=verbose))
    if apply and found.plan and found.missed:
        say(
            "nothing was applied, since a kernel misses the target; leave it out with --kernel",
            label="warning",
        )
    if write_recipe and not (quiet and found.recipe):
        wrote = f"Wrote {write_recipe}; `kernpatch apply {write_recipe}` applies it."
        say(
            wrote if found.recipe else f"no patch was chosen, so {write_recipe} was not written",
            None if found.recipe else "warning",
        )
    raise Exit(found.exit_code)

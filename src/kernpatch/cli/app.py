"""The commands, put together."""

from typing import Annotated

import typer

from kernpatch.cli import backups, doctor, patching, recipes, validating
from kernpatch.version import VERSION

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"kernpatch {VERSION}")
        raise typer.Exit


@app.callback()
def kernpatch(
    version: Annotated[
        bool, typer.Option("--version", "-V", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Patch CUDA, Rust and Python kernel code from recipes, and measure what the patch did to the numbers.

    \b
    Examples:
      kernpatch list                          the built-in recipes
      kernpatch apply recipe.yaml --dry-run   review a recipe's diff
      kernpatch apply widen-accumulators      patch, validate, keep a backup
      kernpatch validate                      judge your uncommitted edit
    """


for command in (patching.apply, patching.check, validating.validate, backups.undo, backups.history):
    app.command()(command)
app.command("list")(recipes.list_recipes)
for helper in (recipes.explain, recipes.new, recipes.test, recipes.tree, recipes.schema, doctor.doctor):
    app.command()(helper)

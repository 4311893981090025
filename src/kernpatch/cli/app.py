"""The commands, put together."""

import re
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand

from kernpatch.cli import auditing, backups, doctor, patching, recipes, recording, tuning, validating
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


class _Command(TyperCommand):
    """Shows arguments as their metavars spell them, without added brackets and Python's types."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(p.metavar for p in self.params if isinstance(p, TyperArgument) and p.metavar)]

    def get_help(self, ctx: Any) -> str:
        return re.sub(r"<(list\[\w+\]|str|path|file)>", lambda m: " " * len(m[0]), super().get_help(ctx))


def _add(command: Callable[..., None], name: str | None = None, interspersed: bool = True) -> None:
    summary = re.split(r"(?<=\.)\s", command.__doc__ or "")[0]  # or a long one is cut off
    app.command(
        name, cls=_Command, short_help=summary, context_settings={"allow_interspersed_args": interspersed}
    )(command)


for command in (patching.apply, patching.check, validating.validate, backups.undo, backups.history):
    _add(command)
_add(auditing.audit)
_add(tuning.tune)
_add(recording.record, interspersed=False)
_add(recipes.list_recipes, "list")
for helper in (recipes.explain, recipes.new, recipes.test, recipes.tree, recipes.schema, doctor.doctor):
    _add(helper)

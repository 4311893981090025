"""The commands, put together."""

import inspect
import re
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand

from kernpatch.cli import auditing, backups, doctor, patching, recipes, validating
from kernpatch.cli.parameters import Option, declared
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


def _add(command: Callable[..., None], name: str | None = None) -> None:
    """Register `command`, with Typer's declarations in place of those from `parameters`."""
    signature = inspect.signature(command)
    parameters = dict(signature.parameters)
    for key, kind, own in declared(command):
        make: Callable[..., Any] = typer.Option if isinstance(own, Option) else typer.Argument
        parameters[key] = parameters[key].replace(
            annotation=Annotated[kind, make(*own.flags, **own.settings)]
        )
    # A script may pass these to every command, also to one that has no more or less to say.
    for key in [key for key in ("quiet", "verbose") if key not in parameters]:
        flag = Annotated[bool, typer.Option(f"--{key}", f"-{key[0]}", hidden=True)]
        parameters[key] = inspect.Parameter(
            key, inspect.Parameter.KEYWORD_ONLY, default=False, annotation=flag
        )
    wrapper: Any = wraps(command)(lambda **values: command(**{k: values[k] for k in signature.parameters}))
    wrapper.__signature__ = signature.replace(parameters=list(parameters.values()))
    wrapper.__annotations__ = {key: parameter.annotation for key, parameter in parameters.items()}
    summary = re.split(r"(?<=\.)\s", command.__doc__ or "")[0]  # or a long one is cut off
    app.command(name, cls=_Command, short_help=summary)(wrapper)


for command in (patching.apply, patching.check, validating.validate, backups.undo, backups.history):
    _add(command)
_add(auditing.audit)
_add(recipes.list_recipes, "list")
for helper in (recipes.explain, recipes.new, recipes.test, recipes.tree, recipes.schema, doctor.doctor):
    _add(helper)

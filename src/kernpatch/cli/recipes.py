"""Commands for people who choose and write recipes."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, style

from kernpatch.cli import options
from kernpatch.cli.options import PlainFormat
from kernpatch.cli.output import announce, coloured, say, show, show_json, write
from kernpatch.model.errors import KernpatchError

if TYPE_CHECKING:
    from kernpatch.syntax.node import Node


def list_recipes(
    root: options.Root = None,
    codemods: options.Codemods = None,
    form: options.PlainOutput = PlainFormat.text,
    quiet: options.IdleQuiet = False,
    verbose: options.IdleVerbose = False,
) -> None:
    """List the built-in, installed and local recipes and codemods.

    \b
    Example:
      kernpatch list
    """
    from kernpatch.api import Repository
    from kernpatch.report.catalogue import headline

    repository = Repository(root, codemods or ())
    rows = {}
    for name in repository.loader().names():
        try:
            rows[name] = headline(repository.loader().description(name))
        except KernpatchError as error:  # one broken plug-in must not hide the rest
            say(str(error), label="warning")
    if form is PlainFormat.json:
        show_json(
            {"version": 1, "recipes": [{"name": name, "description": text} for name, text in rows.items()]}
        )
    else:
        width = max(map(len, rows), default=0)
        show(
            "\n".join(
                f"{style(name.ljust(width), fg='cyan', bold=True)}  {text}" for name, text in rows.items()
            )
        )


def explain(
    name: Annotated[
        str,
        Argument(
            metavar="NAME",
            help="A name from `kernpatch list`, or a recipe file.",
            autocompletion=options.complete_recipe,
        ),
    ],
    root: options.Root = None,
    codemods: options.Codemods = None,
    quiet: options.IdleQuiet = False,
    verbose: options.IdleVerbose = False,
) -> None:
    """Show what a recipe does, with its examples and near misses.

    \b
    Example:
      kernpatch explain widen-accumulators
    """
    from kernpatch.api import Repository
    from kernpatch.report.catalogue import explanation

    text = explanation(Repository(root, codemods or (), announce).loader().describe(name))
    if coloured(sys.stdout):
        from rich.console import Console
        from rich.markdown import Markdown

        Console().print(Markdown(text, code_theme="ansi_dark"))
    else:
        write(text)


def new(
    path: Annotated[Path, Argument(metavar="[FILE]", help="The recipe to write.")] = Path("recipe.yaml"),
    quiet: options.IdleQuiet = False,
    verbose: options.IdleVerbose = False,
) -> None:
    """Write a working recipe to start from.

    \b
    Example:
      kernpatch new recipes/fast-exp.yaml
    """
    import json
    import re

    from kernpatch.recipe.load import SUFFIXES

    path = path if path.suffix in SUFFIXES else Path(f"{path}.yaml")
    if path.exists():
        raise KernpatchError(f"{path} exists already; choose another name")
    name = path.stem if re.fullmatch(r"[A-Za-z][\w.-]*", path.stem) else json.dumps(path.stem)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        Path(__file__).with_name("starter.yaml").read_text().replace("NAME", name), encoding="utf-8"
    )
    show(f"Wrote {path}. Try `kernpatch test {path}`, then `kernpatch apply {path} --dry-run`.")


def test(
    recipes: Annotated[
        list[str],
        Argument(
            metavar="RECIPE...",
            help="Files, folders of them or built-in names.",
            autocompletion=options.complete_recipe,
        ),
    ],
    root: options.Root = None,
    codemods: options.Codemods = None,
    form: options.PlainOutput = PlainFormat.text,
    quiet: options.Quiet = False,
    verbose: options.IdleVerbose = False,
) -> None:
    """Run the examples inside recipes, each twice over.

    \b
    Examples:
      kernpatch test recipe.yaml
      kernpatch test recipes/
    """
    from kernpatch.api import Repository
    from kernpatch.engine.examples import check_example
    from kernpatch.recipe.load import recipes_in

    repository = Repository(root, codemods or (), announce)
    rows: list[dict[str, object]] = []
    folders = set(recipes).difference(repository.loader().names())
    inside = {name: [*map(str, recipes_in(Path(name)))] for name in folders if Path(name).is_dir()}
    for reference in (file for name in recipes for file in inside.get(name) or [name]):
        examples = repository.loader().describe(reference).examples
        if not examples:
            say(f"{reference} has no `examples`, so nothing of it was tested", label="warning")
        for number, example in enumerate(examples, 1):
            title = f"{reference}, example {number}" + (f" ({example.note})" if example.note else "")
            failure = check_example(repository.loader(example.set).load(reference), example)
            reason = failure and f"{failure.kind}: {failure.detail}"
            result = "failed" if failure else "passed"
            rows.append({"recipe": reference, "example": number, "result": result, "reason": reason})
            if form is PlainFormat.text and failure:
                show(f"{style('FAIL', fg='red', bold=True)} {title}: {reason}")
                show("\n".join(f"     {line}" for line in failure.diff().splitlines()))
            elif form is PlainFormat.text and not quiet:
                show(f"{style('ok', fg='green')}   {title}")
    failed = sum(row["result"] == "failed" for row in rows)
    good = bool(rows) and not failed
    if form is PlainFormat.json:
        show_json({"version": 1, "examples": rows})
    else:
        show(style(f"{len(rows) - failed} passed, {failed} failed", fg="green" if good else "red", bold=True))
    raise Exit(int(not good))


def tree(
    file: Annotated[Path, Argument(metavar="FILE", exists=True, dir_okay=False, help="A source file.")],
    function: Annotated[str | None, Option(metavar="NAME", help="Only this function.")] = None,
    root: options.Root = None,
    quiet: options.IdleQuiet = False,
    verbose: options.IdleVerbose = False,
) -> None:
    """Show how a file parses: the node kinds that `where: {kind: ...}` takes.

    \b
    Example:
      kernpatch tree kernels/softmax.cu --function softmax
    """
    from kernpatch.api import Repository
    from kernpatch.model.errors import did_you_mean
    from kernpatch.model.source import Source, language_of
    from kernpatch.syntax import parse, unreadable
    from kernpatch.workspace.discover import NOT_SOURCE

    language = language_of(file.name, Repository(root).extensions)
    source = language and Source(str(file), file.read_bytes(), language)
    if source is None or (reason := unreadable(source)):
        raise KernpatchError(f"{file}: {reason if source else NOT_SOURCE}")
    documents = [main := parse(source), *main.embedded]
    nodes = [node for document in documents for node in document.roots]
    if function is not None:
        known = [f for document in documents for f in document.functions]
        if not (nodes := [f.node for f in known if function in (f.name, f.qualified)]):
            raise KernpatchError(
                f"{file} has no function `{function}`{did_you_mean(function, (f.name for f in known))}"
            )
    show("\n".join(line for node in nodes for line in _outline(node)))
    for start, end in (span for document in documents for span in document.unparsed):
        say(
            f"lines {source.line(start)} to {source.line(max(start, end - 1))} could not be parsed",
            label="warning",
        )


def _outline(top: "Node") -> Iterator[str]:
    pending = [(top, 0)]
    while pending:
        node, depth = pending.pop()
        role = style(f"{node.role}: ", dim=True) if node.role else ""
        text = "" if node.children else " " + style(" ".join(node.text[:80].split()), fg="green")
        margin = style(f"{node.line:>5} ", dim=True) + "  " * min(depth, 60)
        yield f"{margin}{role}{style(node.kind, fg='cyan')}{text}"
        pending += [(child, depth + 1) for child in reversed(node.children)]


def schema(
    root: options.Root = None, quiet: options.IdleQuiet = False, verbose: options.IdleVerbose = False
) -> None:
    """Print a JSON Schema of recipes, for editors.

    \b
    Example:
      kernpatch schema > recipe.schema.json
    """
    from kernpatch.api import Repository
    from kernpatch.recipe.jsonschema import recipe_schema

    show_json(recipe_schema(Repository(root).loader().names()))

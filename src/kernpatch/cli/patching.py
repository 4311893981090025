"""`apply` and `check`."""

import os
import re
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from kernpatch.cli import options
from kernpatch.cli.options import Backend, Format, parse_settings, parse_verdicts
from kernpatch.cli.output import announce, check_page, emit
from kernpatch.cli.progress import progress_bar, stoppable, watching
from kernpatch.model.errors import KernpatchError
from kernpatch.model.source import language_of

if TYPE_CHECKING:
    from kernpatch.api import Repository

Arguments = Annotated[
    list[str] | None,
    Argument(
        metavar="[RECIPE] [PATH]...",
        help="A YAML file, a folder of them or a built-in name [default: the configured recipes], "
        "then files and folders [default: here].",
        show_default=False,
        autocompletion=options.complete_recipe,
    ),
]


def apply(
    arguments: Arguments = None,
    dry_run: Annotated[bool, Option("--dry-run", "-n", help="Show the diff and write nothing.")] = False,
    interactive: Annotated[bool, Option("--interactive", "-i", help="Ask about each fix.")] = False,
    validate: Annotated[
        bool | None,
        Option(
            "--validate/--no-validate", help="Run the kernels before and after [default: as the recipe says]."
        ),
    ] = None,
    compile: Annotated[
        bool | None,
        Option(
            "--compile/--no-compile",
            help="Hold back edits that break the build [default: yes, but not in a dry run or a hook].",
        ),
    ] = None,
    verify: Annotated[
        bool | None,
        Option("--verify/--no-verify", help="Run the recipe's commands [default: yes, but not in a hook]."),
    ] = None,
    strict: options.Strict = False,
    backend: options.BackendChoice = Backend.auto,
    allow: options.Allow = None,
    minutes: options.Minutes = None,
    recordings: options.Recordings = None,
    settings: options.Settings = None,
    since: options.Since = None,
    root: options.Root = None,
    codemods: options.Codemods = None,
    form: options.Output = None,
    page: options.Page = None,
    hook: options.Hook = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Patch, validate and verify. All of it lands or none of it.

    \b
    Examples:
      kernpatch apply recipe.yaml
      kernpatch apply widen-accumulators kernels/ --set 'function=softmax*'
      kernpatch apply check-launches --dry-run > fix.patch
      kernpatch apply recipe.yaml --interactive --report report.html
    """
    from kernpatch import api

    repository = api.Repository(root, codemods or (), announce, recordings)
    recipe, paths, hook = _read_arguments(repository, arguments or [], hook)
    verdicts = parse_verdicts(allow)
    check_page(page)
    review = None
    if interactive:
        if hook:
            raise KernpatchError("a hook never prompts; remove --interactive from its arguments")
        from kernpatch.cli.review import Reviewer

        review = Reviewer()
    with progress_bar(not quiet and not interactive) as progress:
        plan = api.plan(
            recipe,
            paths,
            root=repository,
            settings=parse_settings(settings),
            since=since,
            hook=hook,
            review=review,
            progress=progress,
        )
    if hook and not plan.changes.files:
        validate = validate or False  # a commit that the recipe has nothing to do with should not wait
    form = form or (Format.diff if dry_run and not hook and not sys.stdout.isatty() else Format.text)
    show = partial(emit, form=form, page=page, quiet=quiet, verbose=verbose, diffs=not interactive)
    with stoppable(show), watching(not quiet) as (progress, on_row):
        report = api.apply(
            plan,
            dry_run=dry_run,
            validate=validate,
            compile=compile,
            verify=not hook if verify is None else verify,
            strict=strict,
            backend=backend.choice,
            allow=verdicts,
            minutes=minutes,
            progress=progress,
            on_row=on_row,
        )
    show(report)
    # pre-commit hides what a passing hook prints.
    sys.exit(report.exit_code or int(hook and bool(report.files or report.findings or report.unread)))


def check(
    arguments: Arguments = None,
    settings: options.Settings = None,
    since: options.Since = None,
    root: options.Root = None,
    codemods: options.Codemods = None,
    form: options.Output = None,
    page: options.Page = None,
    hook: options.Hook = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Report what apply would change, and write nothing. Exits with 1 if there is something.

    \b
    Examples:
      kernpatch check
      kernpatch check launch-contract --format github
      kernpatch check recipes/ --since origin/main
    """
    from kernpatch import api

    repository = api.Repository(root, codemods or (), announce)
    recipe, paths, hook = _read_arguments(repository, arguments or [], hook)
    check_page(page)
    with progress_bar(not quiet) as progress:
        plan = api.plan(
            recipe,
            paths,
            root=repository,
            settings=parse_settings(settings),
            since=since,
            hook=hook,
            progress=progress,
        )
    report = api.check(plan)
    emit(
        report,
        form or Format.text,
        page,
        quiet=quiet,
        verbose=verbose,
        diffs=sys.stdout.isatty() and not hook,
    )
    sys.exit(report.exit_code)


def _read_arguments(
    repository: "Repository", arguments: list[str], hook: bool
) -> tuple[str | None, list[str], bool]:
    """The recipe, the paths, and whether this is a hook."""
    recipe, paths = _split(repository, arguments)
    # A `repo: local` hook lacks the flag, but pre-commit marks its environment and names the files.
    hook = hook or (os.environ.get("PRE_COMMIT") == "1" and bool(paths))
    if not hook:
        _refuse_second_recipe(repository, paths)
    return recipe, paths, hook


def _split(repository: "Repository", arguments: list[str]) -> tuple[str | None, list[str]]:
    """The recipe, if the first argument is one, and the paths."""
    if "" in arguments:  # an unset shell variable, which would stand for the whole folder
        raise KernpatchError("an argument is empty; write `.` for the current folder")
    if not arguments or _is_source(repository, arguments[0]):
        return None, arguments
    return arguments[0], arguments[1:]


def _is_source(repository: "Repository", argument: str) -> bool:
    from kernpatch.recipe.load import SUFFIXES, recipes_in

    path = Path(argument)
    if not language_of(argument, repository.extensions) and argument in repository.loader().names():
        return False
    if not os.path.isdir(path):
        other_file = repository.config.recipes and os.path.isfile(path) and path.suffix not in SUFFIXES
        return bool(language_of(argument, repository.extensions) or other_file)
    if not repository.config.recipes:
        return False
    if path.resolve() in (repository.root, Path.cwd()):
        return True
    return not any(map(_has_steps, recipes_in(path)))


def _has_steps(file: Path) -> bool:
    return file.is_file() and bool(re.search(rb"(?m)^\W{0,4}steps\W?:", file.read_bytes()))


def _refuse_second_recipe(repository: "Repository", paths: list[str]) -> None:
    """`kernpatch check recipes/*.yaml` must not pass after running the first one on no file."""
    from kernpatch.recipe.load import SUFFIXES

    for word in paths[:1]:
        named = not os.path.exists(word) and word in repository.loader().names()
        if named or (word.endswith(SUFFIXES) and _has_steps(Path(word))):
            raise KernpatchError(
                f"{word} is a recipe, where a source file or folder should stand; to run several, "
                "name their folder, or list them under `recipes` in kernpatch.toml"
            )

"""From a recipe and paths to a change set."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from kernpatch.api.repository import Paths, Progress, Repository
from kernpatch.api.since import newness
from kernpatch.engine import plan as engine
from kernpatch.engine.changeset import FILES, ChangeSet, Line, Note
from kernpatch.engine.splice import FileChange
from kernpatch.model.errors import KernpatchError
from kernpatch.recipe.model import Expectation, Recipe, expanded
from kernpatch.syntax.project import Project
from kernpatch.workspace.discover import NOT_SOURCE, Found
from kernpatch.workspace.git import changes_since, unknown_to_git
from kernpatch.workspace.journal import Journal


class Plan(Struct, frozen=True):
    """What a recipe would do. Nothing has been written."""

    repository: Repository
    recipe: Recipe
    changes: ChangeSet
    met: Sequence[str] = ()  # the keys of the expectations that were checked
    hook: bool = False
    # The changes without the fixes that edit these original lines, which are refused for the reasons given.
    without: Callable[[Mapping[Line, str]], ChangeSet] | None = None
    held: Mapping[Line, str] = {}  # what `changes` is already without

    def holding(self, lines: Mapping[Line, str]) -> "Plan":
        """This plan, less the fixes that edit these original lines."""
        held = {**lines, **self.held}
        return replace(self, changes=self.without(held), held=held) if self.without else self


def plan(
    recipe: str | Path | Recipe | None = None,
    paths: Paths = (),
    *,
    root: str | Path | Repository | None = None,
    settings: Mapping[str, Any] | None = None,
    since: str | None = None,
    hook: bool = False,
    review: engine.Review | None = None,
    progress: Progress | None = None,
) -> Plan:
    """Work out a recipe's changes in memory.

    `recipe` is a file, a folder of them or a built-in name; None means the configured recipes. `settings`
    override `function` and options. With `since` or `hook`, only part of the code is seen, so `expect`
    is not checked. `review` is asked about each fix.
    """
    repository = Repository.of(root)
    loaded = recipe if isinstance(recipe, Recipe) else _load(repository, recipe, settings)
    globs = expanded({glob: None for step in loaded.steps for each in step.globs for glob in each.files})
    found = repository.sources(paths, globs)
    project = Project(repository.snapshot(found.paths))
    selection = _selection(repository, found, expects=not hook and since is None)
    if since is not None:
        changed = changes_since(repository.root, since, found.paths)
        lines = {path: it.lines for path, it in changed.items()}
        found.skipped |= unknown_to_git(repository.root, found.paths) if paths else {}
        selection = replace(
            selection, paths=sorted(lines), lines=lines, is_new=newness(loaded, project, changed)
        )
    cache = _results_folder()
    missed: list[str] = []
    elsewhere: set[str] = set()
    if selection.expects and (wider := _counted_over(repository, loaded, found, globs)):
        whole = engine.plan(loaded, project, wider, progress=progress, cache=cache)
        missed, elsewhere = whole.errors, whole.files.keys() - found.paths.keys()
        selection = replace(selection, expects=False)
    answers: dict[tuple[Note, ...], bool] = {}

    def ask(notes: Sequence[Note], preview: Sequence[FileChange]) -> bool:
        """Once for each fix, however often the run is planned."""
        if review and tuple(notes) not in answers:
            answers[tuple(notes)] = review(notes, preview)
        return answers[tuple(notes)]

    def without(held: Mapping[Line, str]) -> ChangeSet:
        chosen = replace(selection, held=held)
        changes = engine.plan(
            loaded, project, chosen, review=ask if review else None, progress=progress, cache=cache
        )
        changes.errors = list(dict.fromkeys(missed + changes.errors))
        _note_gaps(changes, loaded, found, elsewhere, hook)
        return changes

    checked = not hook and since is None and review is None
    return Plan(
        repository, loaded, without({}), [each.key for each in loaded.expectations if checked], hook, without
    )


def _results_folder() -> Path | None:
    """In the user's cache folder, so that `check` writes nothing to the tree."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return base / "kernpatch" / "results" if base.is_absolute() else None


def _note_gaps(changes: ChangeSet, recipe: Recipe, found: Found, elsewhere: set[str], hook: bool) -> None:
    """What the run did not see."""
    if left := sorted(elsewhere.difference(changes.files)):
        more = f" and {len(left) - 1} more" if left[1:] else ""
        changes.warnings.append(
            f"`expect` also counted sites in {left[0]}{more}, outside the paths of this run"
        )
    for path, reason in found.skipped.items():
        if not (hook and reason == NOT_SOURCE) and any(step.covers(path) for step in recipe.steps):
            changes.skipped.append(Note(path, 1, recipe.name, reason))
    closed = [Note(path, 1, recipe.name, "the folder could not be read") for path in found.closed]
    changes.skipped += closed
    for each in changes.coverage:
        each.gaps += closed if each.subject == FILES else []
    if not found.paths and not found.skipped and not hook and not changes.warnings and recipe.steps:
        changes.warnings.append("no source file was found")


def _load(repository: Repository, recipe: str | Path | None, settings: Mapping[str, Any] | None) -> Recipe:
    loader = repository.loader(settings)
    if recipe is not None:
        at_root = not Path(recipe).exists() and (repository.root / recipe).is_file()
        return loader.load(recipe, base=repository.root if at_root else Path())
    if not repository.config.recipes:
        raise KernpatchError(
            "no recipe: name a YAML file or one from `kernpatch list`, or set `recipes` in kernpatch.toml"
        )
    return loader.load(*repository.config.recipes, base=repository.root)


def _selection(repository: Repository, found: Found, *, expects: bool) -> engine.Selection:
    def met_before(expectation: Expectation) -> bool:
        return Journal(repository.root).still_applied(expectation.key)

    return engine.Selection(
        list(found.paths), found.paths, closed=repository.excluded, expects=expects, met_before=met_before
    )


def _counted_over(
    repository: Repository, recipe: Recipe, found: Found, globs: list[str]
) -> engine.Selection | None:
    """`expect` counts over the recipe's `files`. This is all of those, if the paths given leave some out."""
    steps = [s for e in recipe.expectations for s in e.steps if any(each.files for each in s.globs)]
    if not steps:
        return None
    everything = repository.sources([repository.root], globs).paths
    more = {
        p: links
        for p, links in everything.items()
        if p not in found.paths and any(s.covers(p) for s in steps)
    }
    return _selection(repository, Found({**found.paths, **more}), expects=True) if more else None

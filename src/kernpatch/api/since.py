"""What a change since a revision has caused on lines that it left as they were."""

import re
from collections.abc import Callable, Hashable, Mapping
from functools import cache

from kernpatch.engine import plan as engine
from kernpatch.engine.changeset import Note
from kernpatch.model.snapshot import Snapshot
from kernpatch.recipe.model import Recipe, Step
from kernpatch.syntax.project import Project
from kernpatch.workspace.git import Since

_PLACE = re.compile(r"[^\s(]+:\d+|\blines? \d+")


def newness(recipe: Recipe, now: Project, changed: Mapping[str, Since]) -> Callable[[Step, Note], bool]:
    """Tells whether a site is one that the earlier version lacks.

    A kernel's new parameter breaks a launch that nobody touched, and a deleted line leaves none to point at.
    The earlier version is scanned only if a codemod asks: a pattern's match lies on its own lines.
    """

    @cache
    def earlier() -> set[Hashable]:
        then = now.snapshot.changed({path: it.earlier() for path, it in changed.items()})
        paths = [path for path in sorted(changed) if then.read(path) is not None]
        found = engine.plan(recipe, Project(then), engine.Selection(paths, expects=False))
        return {_identity(then, note) for note in (*found.changes, *found.findings)}

    return lambda step, note: not step.literal and _identity(now.snapshot, note) not in earlier()


def _identity(tree: Snapshot, note: Note) -> Hashable:
    """What stays the same when lines move."""
    messages = tuple(_PLACE.sub("", it.message) for it in (note, *note.related))
    line = (tree.read(note.path) or b"").split(b"\n", note.line)[note.line - 1]
    return note.step, note.path, line.strip(), messages

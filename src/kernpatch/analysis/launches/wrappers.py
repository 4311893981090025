"""What the configuration says about loaders and launchers whose code cannot be followed."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from kernpatch.model.errors import KernpatchError
from kernpatch.model.settings import Wrapper, settings_table
from kernpatch.syntax.project import Project

Wrappers = Mapping[str, Sequence[Wrapper]]


def configured(project: Project) -> Wrappers:
    """By name. Read from the snapshot, so that cached results depend on the file: `project.index(configured)`."""
    found: dict[str, list[Wrapper]] = {}
    with suppress(KernpatchError):  # today's file was checked at the start; an older revision's may be broken
        listed = settings_table(project.snapshot.read)[1].get("wrappers")
        for wrapper in map(Wrapper.parse, listed if isinstance(listed, list) else ()):
            found.setdefault(wrapper.name, []).append(wrapper)
    return found

"""A root with its configuration."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from kernpatch.codemod.registry import Registry
from kernpatch.model.errors import KernpatchError
from kernpatch.model.snapshot import Snapshot
from kernpatch.model.source import EXTENSIONS, Language
from kernpatch.model.verdict import KernelResult
from kernpatch.recipe.load import Loader
from kernpatch.recipe.model import Globs
from kernpatch.recipe.schema import listed
from kernpatch.workspace.config import find_root, load_config
from kernpatch.workspace.discover import Found, absolute, discover, disk_snapshot
from kernpatch.workspace.journal import Journal
from kernpatch.workspace.state import NAME, is_busy, state_path

Progress = Callable[[int, int, str], None]  # items done, their total (0 if unknown), and what is under way
OnRow = Callable[[KernelResult, int, int], None]  # a verdict as it comes, the kernels done, and their total
Paths = Sequence[str | Path]


class Repository:
    """`root` defaults to the enclosing git work tree, else the current folder.
    `codemods` are folders of Python codemods, beside those of the configuration.
    `on_import` is told of each of their files before it runs, which it does only if a step names it.
    `recordings` are folders of recorded launches, in place of the configured ones and those in `.kernpatch`."""

    def __init__(
        self,
        root: str | Path | None = None,
        codemods: Paths = (),
        on_import: Callable[[Path], None] | None = None,
        recordings: Paths | None = None,
    ) -> None:
        self.root = find_root(root)
        self.config = load_config(self.root)
        self.registry = Registry(
            [*(self.root / f for f in listed(self.config.codemods)), *map(Path, codemods)],
            on_import=on_import,
        )
        self.excluded = Globs(exclude=tuple(self.config.exclude))
        self._recordings = recordings
        for folder in (it for it in recordings or () if not Path(it).is_dir()):
            raise KernpatchError(f"--recordings {folder} is not a folder")

    @property
    def recordings(self) -> list[Path]:
        if self._recordings is not None:
            return list(map(Path, self._recordings))
        configured = listed(self.config.recordings)
        for folder in (it for it in configured if not (self.root / it).is_dir()):
            raise KernpatchError(f"`recordings` in the configuration names {folder}, which is not a folder")
        return [*(self.root / it for it in configured), self.root / NAME / "recordings"]

    @classmethod
    def of(cls, root: "str | Path | Repository | None") -> "Repository":
        return root if isinstance(root, Repository) else cls(root)

    @cached_property
    def extensions(self) -> Mapping[str, Language]:
        return {
            **EXTENSIONS,
            **{"." + key.lstrip("*.").lower(): value for key, value in self.config.extensions.items()},
        }

    def loader(self, settings: Mapping[str, Any] | None = None) -> Loader:
        return Loader(self.registry, settings)

    def snapshot(self, also: Iterable[str] = ()) -> Snapshot:
        return disk_snapshot(self.root, self.extensions, also)

    def sources(self, paths: Paths, globs: Sequence[str] = ()) -> Found:
        """The source files at `paths`. With none: the current folder, or the root if that lies outside it."""
        found = discover(self.root, paths or [self._here], self.extensions, globs)
        found.paths = {p: found.paths[p] for p in sorted(found.paths) if not self.excluded.excludes(p)}
        found.skipped = {p: reason for p, reason in found.skipped.items() if not self.excluded.excludes(p)}
        found.closed = [folder for folder in found.closed if not self.excluded.excludes(folder)]
        return found

    def covers(self, paths: Paths, path: str) -> bool:
        """Whether `path` lies at or below `paths`, as `sources` reads them, and is not excluded."""
        places = [absolute(self.root, it).resolve() for it in paths or [self._here]]
        return any(map((self.root / path).is_relative_to, places)) and not self.excluded.excludes(path)

    @property
    def _here(self) -> Path:
        return Path.cwd() if Path.cwd().is_relative_to(self.root) else self.root

    @property
    def prefix(self) -> str:
        """The way from the top of the git work tree to the root, with its slash. Empty if they are the same."""
        top = next((it for it in (self.root, *self.root.parents) if (it / ".git").exists()), self.root)
        return "".join(f"{part}/" for part in self.root.relative_to(top).parts)

    def unfinished(self, *, holding_lock: bool = False) -> str | None:
        """A message, if an earlier run was cut short. One that still holds the lock is merely under way."""
        if not state_path(self.root, "unfinished").exists() or (not holding_lock and is_busy(self.root)):
            return None
        if (run := Journal(self.root).unfinished()) is None:
            return None
        return f"run {run.id} ({run.recipe}) did not finish; `kernpatch undo` restores the files it touched"

"""One version of a repository, read lazily."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path

from kernpatch.model.source import EXTENSIONS, Language, Source, language_of


class Snapshot:
    """Files by their path from the root. The bytes may come from the disk, git or memory.

    A file is read once, so a snapshot does not change under its reader.
    """

    def __init__(
        self,
        root: Path,
        read: Callable[[str], bytes | None],
        paths: Callable[[], Iterable[str]],
        extensions: Mapping[str, Language] = EXTENSIONS,
    ) -> None:
        self.root = root
        self.extensions = extensions
        self._read = read
        self._paths = paths
        self._files: dict[str, bytes | None] = {}

    @classmethod
    def of(cls, files: Mapping[str, bytes], root: Path = Path()) -> "Snapshot":
        """A snapshot held in memory."""
        return cls(root, files.get, files.keys)

    @cached_property
    def paths(self) -> list[str]:
        """Every file that the project does not ignore, sorted. `read` reaches ignored ones too."""
        return sorted(self._paths())

    def read(self, path: str) -> bytes | None:
        if path not in self._files:
            self._files[path] = self._read(path)
        return self._files[path]

    def touched(self) -> tuple[set[str], bool]:
        """The paths that were asked for so far, and whether the list of them was."""
        return set(self._files), "paths" in vars(self)

    def language(self, path: str) -> Language | None:
        return language_of(path, self.extensions)

    def source(self, path: str) -> Source | None:
        language = self.language(path)
        data = self.read(path) if language else None
        return Source(path, data, language) if language and data is not None else None

    def changed(self, files: Mapping[str, bytes | None]) -> "Snapshot":
        """This snapshot with some files replaced, added or (None) removed."""
        files = dict(files)
        return Snapshot(
            self.root,
            lambda path: files[path] if path in files else self.read(path),
            lambda: [it for it in dict.fromkeys((*self.paths, *files)) if files.get(it, b"") is not None],
            self.extensions,
        )

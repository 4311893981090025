"""Where an `#include` leads. Files under the root come from the snapshot, never from the disk."""

import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from kernpatch.model.snapshot import Snapshot
from kernpatch.syntax.project import Project

# "cuda": the compiler reads it. "host": stand-ins take its place. "missing": nobody has it.
Outside = Literal["cuda", "host", "missing"]
STAND_IN = "<kernpatch>"  # the folder in the paths of our own headers

_STANDARD = re.compile(
    r"[a-z_]+|sys/.*|(assert|ctype|errno|fcntl|float|inttypes|limits|malloc|math|memory|pthread|signal"
    r"|stdarg|stdbool|stddef|stdint|stdio|stdlib|string|time|unistd)\.h"
)
_PYTORCH = re.compile(r"(torch|ATen|c10|THC|pybind11)/.*")
_WIDENED = ("math_constants.h", "cuComplex.h")  # read like the project's own, so that a twin widens them


@dataclass(frozen=True)
class File:
    path: str
    data: bytes
    embedded: bool = False  # `data` is the code in one of the file's strings


@cache
def bundled(name: str) -> File:
    """One of the headers in this package."""
    return File(f"{STAND_IN}/{name}", (Path(__file__).parents[1] / "include" / name).read_bytes())


def paths_by_name(project: Project) -> Mapping[str, Sequence[str]]:
    found: dict[str, list[str]] = {}
    for path in project.snapshot.paths:
        found.setdefault(posixpath.basename(path), []).append(path)
    return found


def in_snapshot(snapshot: Snapshot, path: str) -> str:
    """The path from the root, or the absolute path of something outside it."""
    root = os.path.abspath(snapshot.root)
    full = os.path.normpath(os.path.join(root, path))
    for base in (root, os.path.realpath(root)):
        if Path(full).is_relative_to(base):
            return Path(full).relative_to(base).as_posix()
    return full


class Headers:
    def __init__(self, project: Project, folders: Sequence[str], cuda: Sequence[Path]) -> None:
        self._project = project
        self._folders = [in_snapshot(project.snapshot, folder) for folder in folders]
        self._cuda = cuda

    def find(self, name: str, includer: str, quoted: bool) -> File | Outside:
        beside = [posixpath.dirname(includer)] if quoted else []
        of_cuda = next((folder / name for folder in self._cuda if os.path.isfile(folder / name)), None)
        replaced = of_cuda or _PYTORCH.fullmatch(name)
        for folder in (*beside, *self._folders):
            if not (replaced and os.path.isabs(folder)) and (file := self.read(posixpath.join(folder, name))):
                return file
        if of_cuda:
            return File(f"{STAND_IN}/{name}", of_cuda.read_bytes()) if name in _WIDENED else "cuda"
        if _STANDARD.fullmatch(name):
            return "host"
        return self._guess(name, includer) or "missing"

    def read(self, path: str) -> File | None:
        path = posixpath.normpath(path)
        if path.startswith("..") or os.path.isabs(path):
            path = in_snapshot(self._project.snapshot, path)
        if os.path.isabs(path):
            data = Path(path).read_bytes() if os.path.isfile(path) else None
        else:
            data = self._project.snapshot.read(path)
        return None if data is None else File(path, data)

    def _guess(self, name: str, includer: str) -> File | None:
        """The file of that name that is nearest to its includer, wherever it is in the tree."""
        tail = "/" + re.sub(r"^(\.\.?/)+", "", name)
        named = self._project.index(paths_by_name).get(posixpath.basename(name), ())
        paths = [path for path in named if f"/{path}".endswith(tail) and path != includer]

        def distance(path: str) -> tuple[int, int]:
            return -len(posixpath.commonpath([path, includer.lstrip("/")])), path.count("/")

        return self.read(min(paths, key=distance)) if paths else None

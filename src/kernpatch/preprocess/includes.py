"""Where an `#include` leads. Files come from the snapshot, never from the disk."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache

from msgspec import Struct

from kernpatch.model.source import decode
from kernpatch.preprocess.commands import in_snapshot
from kernpatch.syntax.project import Project

STANDARD = re.compile(
    r"[a-z_]+|sys/.*|(assert|ctype|errno|fcntl|float|inttypes|limits|malloc|math|memory|pthread|signal"
    r"|stdarg|stdbool|stddef|stdint|stdio|stdlib|string|time|unistd)\.h"
)
_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*\\?(["<])([^">\r\n\\]+)')
_UPWARDS = re.compile(r"^(\.\.?/)+")


class File(Struct, frozen=True):
    path: str
    data: bytes
    embedded: bool = False  # `data` is the code in one of the file's strings


class Mention(Struct, frozen=True):
    name: str
    quoted: bool
    starts_line: bool  # if not, it stands in a string or after `//`


@lru_cache(maxsize=8192)
def mentions(data: bytes) -> Sequence[Mention]:
    """Whatever looks like an `#include`, in every `#if` arm."""
    found = []
    for each in _INCLUDE.finditer(data):
        before = data[data.rfind(b"\n", 0, each.start()) + 1 : each.start()]
        found.append(Mention(decode(each[2]), each[1] == b'"', not before.strip(b" \t\xef\xbb\xbf")))
    return found


class Includes:
    """The headers of a translation unit whose build names `folders`."""

    def __init__(
        self, project: Project, folders: Iterable[str], implied: Callable[[str], Sequence[str]]
    ) -> None:
        """`implied` gives the folders that build files name for a file."""
        self._project = project
        self.implied = implied
        self._folders = [in_snapshot(project.snapshot, folder) for folder in folders]
        self._included: dict[File, list[File]] = {}

    def find(self, name: str, includer: str, quoted: bool) -> File | None:
        return self.search(name, self.folders(includer, quoted)) or self.guess(name, includer)

    def folders(self, includer: str, quoted: bool) -> list[str]:
        """Where a compiler looks, in order. Those outside the root are absolute."""
        return [posixpath.dirname(includer), *self._folders] if quoted else self._folders

    def search(self, name: str, folders: Iterable[str]) -> File | None:
        return next(filter(None, (self.read(posixpath.join(folder, name)) for folder in folders)), None)

    def guess(self, name: str, includer: str) -> File | None:
        """The file of that name in the tree. Of several, the one that a build file leads to, else the nearest."""
        named = self._project.index(_paths_by_name).get(name.rpartition("/")[2])
        if not named or STANDARD.fullmatch(name):
            return None
        paths = [path for path in named if _may_name(name, path) and path != includer]
        if len(paths) > 1:
            if file := self.search(name, self.implied(includer)):
                return file
            paths.sort(key=lambda p: (-len(posixpath.commonpath([p, includer.lstrip("/")])), p.count("/")))
        return self.read(paths[0]) if paths else None

    def read(self, path: str) -> File | None:
        path = posixpath.normpath(path)
        if path.startswith("..") or os.path.isabs(path):
            path = in_snapshot(self._project.snapshot, path)
        data = self.read_outside(path) if os.path.isabs(path) else self._project.snapshot.read(path)
        return None if data is None else File(path, data)

    def read_outside(self, path: str) -> bytes | None:
        """A file that is not under the root. Only a compiler may depend on those."""
        return None

    def included(self, file: File) -> list[File]:
        """What the file includes, in any `#if` arm."""
        if file not in self._included:
            found = (self.find(m.name, file.path, m.quoted) for m in mentions(file.data) if m.starts_line)
            self._included[file] = list(filter(None, found))
        return self._included[file]

    def reachable(self, file: File, forced: Iterable[str]) -> list[File]:
        """The `forced` headers, and all that they and the file include at any depth, nearest first."""
        found = {file.path: file}
        queue = [*self.included(file), *filter(None, map(self.read, forced))]
        for header in queue:
            if header.path not in found:
                found[header.path] = header
                queue += self.included(header)
        return list(found.values())[1:]


def includers(project: Project, *paths: str) -> list[str]:
    """The files that include any of `paths` in some build, directly or not, the direct ones first."""
    graph = project.index(_mentions_by_name) if paths else {}
    found = dict.fromkeys(paths)
    queue = list(paths)
    for path in queue:
        for includer, name in graph.get(posixpath.basename(path), ()):
            if includer not in found and _may_name(name, path):
                found[includer] = None
                queue.append(includer)
    return queue[len(paths) :]


def _may_name(name: str, path: str) -> bool:
    return f"/{path}".endswith("/" + _UPWARDS.sub("", name))


def _paths_by_name(project: Project) -> Mapping[str, Sequence[str]]:
    found = defaultdict(list)
    for path in project.snapshot.paths:
        found[posixpath.basename(path)].append(path)
    return found


def _mentions_by_name(project: Project) -> Mapping[str, Sequence[tuple[str, str]]]:
    """For a file's name: each file that includes one of that name, and how it spells it."""
    found = defaultdict(list)
    for source in project.sources("include"):
        for mention in mentions(source.data):
            found[posixpath.basename(mention.name)].append((source.path, mention.name))
    return found

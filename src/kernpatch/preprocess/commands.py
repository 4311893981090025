"""The include folders, defines and flags that `compile_commands.json` gives a file."""

import json
import os
import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from kernpatch.model.snapshot import Snapshot
from kernpatch.syntax.project import Project

_DATABASES = ("compile_commands.json", "build/compile_commands.json", "out/compile_commands.json")
_WITH_VALUE = re.compile(
    r"(-I|-D|-U|-isystem|--include-path|--define-macro|--system-include|-include|--pre-include)=?(.*)",
    re.DOTALL,
)
_SHORT = {"-isystem": "-I", "--include-path": "-I", "--system-include": "-I", "--define-macro": "-D"}
_SHORT["--pre-include"] = "-include"
_SETTING = re.compile(r"--?(std|ftz|fmad|prec-div|prec-sqrt|maxrregcount)")
_CHANGES_CODE = re.compile(
    rf"(?s:-include=.*)|{_SETTING.pattern}=.*|--?(use_fast_math|restrict|extra-device-vectorization)"
)
_split = lru_cache(maxsize=4096)(shlex.split)  # slow, and every version of a repository asks again


class Command(Struct, frozen=True):
    include_dirs: tuple[str, ...] = ()  # relative to the root, or absolute
    defines: tuple[str, ...] = ()  # NAME or NAME=VALUE
    flags: tuple[str, ...] = ()  # each in one word: `-std=c++17`, `-include=PATH`


def command_for(project: Project, path: str) -> Command:
    """The file's own command, else that of a file beside it. It holds only flags that change device code."""
    known = project.index(_commands)
    return known.get(path) or known.get(posixpath.dirname(path) + "/") or Command()


def forced_includes(flags: Iterable[str]) -> list[str]:
    """The headers that are read before the file."""
    return [flag.partition("=")[2] for flag in flags if flag.startswith("-include=")]


def in_snapshot(snapshot: Snapshot, path: str) -> str:
    """The path from the root, or the absolute path of something outside it."""
    root = os.path.abspath(snapshot.root)
    full = os.path.normpath(os.path.join(root, path))
    for base in (root, os.path.realpath(root)):
        if Path(full).is_relative_to(base):
            return Path(full).relative_to(base).as_posix()
    return full


def sort_out(arguments: Iterable[str], folder: str) -> Command:
    """A compiler's arguments, as given in `folder`."""
    folders, defines, flags = [], list[str](), []
    rest = iter(arguments)
    for argument in rest:
        if found := _WITH_VALUE.fullmatch(argument):
            option, value = _SHORT.get(found[1], found[1]), found[2] or next(rest, "")
            if option == "-I":
                folders.append(os.path.join(folder, value))
            elif option == "-D":
                defines.append(value)
            elif option == "-U":
                defines = [define for define in defines if define.partition("=")[0] != value]
            else:
                flags.append(f"-include={os.path.join(folder, value)}")
        else:
            flags.append(f"{argument}={next(rest, '')}" if _SETTING.fullmatch(argument) else argument)
    return Command(tuple(folders), tuple(defines), tuple(flags))


def _commands(project: Project) -> Mapping[str, Command]:
    """By the file's path. A folder, with a slash at its end, has the command of its first file."""
    snapshot = project.snapshot
    listed = (path for path in snapshot.paths if path.endswith("/compile_commands.json"))
    data = next(filter(None, map(snapshot.read, (*_DATABASES, *listed))), b"[]")
    found = {}
    try:
        for entry in json.loads(data):
            if entry["file"].endswith(".cu"):
                folder = entry.get("directory", "")
                arguments = entry.get("arguments") or _split(entry["command"])
                given = sort_out(_with_response_files(snapshot, arguments, folder), folder)
                path = in_snapshot(snapshot, os.path.join(folder, entry["file"]))
                flags = tuple(filter(_CHANGES_CODE.fullmatch, given.flags))
                found[path] = Command(given.include_dirs, given.defines, flags)
    except (ValueError, KeyError, TypeError, AttributeError):
        return {}  # half written by a build that is running, or no database at all
    return found | {posixpath.dirname(path) + "/": found[path] for path in reversed(found)}


def _with_response_files(snapshot: Snapshot, arguments: Sequence[str], folder: str) -> Iterable[str]:
    """CMake passes nvcc its include paths in `--options-file includes.rsp`."""
    for before, argument in zip(["", *arguments], arguments, strict=False):
        if before in ("--options-file", "-optf"):
            path = in_snapshot(snapshot, os.path.join(folder, argument))
            if not os.path.isabs(path):
                yield from _split((snapshot.read(path) or b"").decode(errors="replace"))
        else:
            yield argument

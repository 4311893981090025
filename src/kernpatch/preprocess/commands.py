"""The include folders, defines and flags that `compile_commands.json` gives a file."""

import json
import os
import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kernpatch.model.snapshot import Snapshot
from kernpatch.syntax.project import Project

_DATABASE = "compile_commands.json"
_BUILD_FOLDER = re.compile(r"build|\bout\b|cmake", re.IGNORECASE)
_DEEPEST = 3  # of build folders, and of response files that name others
_RESPONSE_FILE = re.compile(r"@(.+)|(?:--options-file|-optf)(?:=(.*))?")
_TARGET = re.compile(
    r"--?(gencode|generate-code|arch|gpu-architecture|cuda-gpu-arch|code|gpu-code)(?:=(.*))?"
)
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
    architectures: tuple[str, ...] = ()  # such as "80" and "90a"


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
    folders, defines, flags, architectures = [], list[str](), [], []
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
        elif found := _TARGET.fullmatch(argument):
            value = found[2] or next(rest, "")
            if found[1] not in ("code", "gpu-code"):  # only the virtual architecture decides what is compiled
                architectures += re.findall(r"(?:^|\barch=)(?:compute|sm)_(\d+[af]?)", value)
        else:
            flags.append(f"{argument}={next(rest, '')}" if _SETTING.fullmatch(argument) else argument)
    return Command(tuple(folders), tuple(defines), tuple(flags), tuple(architectures))


def _commands(project: Project) -> Mapping[str, Command]:
    """By the file's path. A folder, with a slash at its end, has the command of its first file."""
    found: dict[str, Command] = {}
    for database in _databases(project.snapshot):
        # It may be half written by a build that is running, or no database at all.
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            for path, command in _read(project.snapshot, database).items():
                found.setdefault(path, command)
    return found | {posixpath.dirname(path) + "/": found[path] for path in reversed(found)}


def _databases(snapshot: Snapshot) -> Iterable[str]:
    """Build folders are mostly ignored, so the snapshot does not list them."""
    folders = ("", "build/", "out/", *_build_folders(snapshot.root, ""))
    listed = (path for path in snapshot.paths if path.endswith(f"/{_DATABASE}"))
    return dict.fromkeys((*(folder + _DATABASE for folder in folders), *listed))


def _build_folders(root: Path, folder: str) -> Iterator[str]:
    """Those with a database: at the top, or further down with a build's name on the way."""
    try:
        names = sorted(entry.name for entry in os.scandir(root / folder) if entry.is_dir())
    except OSError:
        return
    for inner in (f"{folder}{name}/" for name in names if name != ".git"):
        if not folder or _BUILD_FOLDER.search(inner):
            if os.path.isfile(root / inner / _DATABASE):
                yield inner
            elif inner.count("/") < _DEEPEST:
                yield from _build_folders(root, inner)


def _read(snapshot: Snapshot, database: str) -> dict[str, Command]:
    found: dict[str, Command] = {}
    for entry in json.loads(snapshot.read(database) or b"[]"):
        if entry["file"].endswith(".cu"):
            folder = entry.get("directory", "")
            arguments = entry.get("arguments") or _split(entry["command"])
            given = sort_out(_with_response_files(snapshot, arguments, folder), folder)
            path = in_snapshot(snapshot, os.path.join(folder, entry["file"]))
            found[path] = replace(given, flags=tuple(filter(_CHANGES_CODE.fullmatch, given.flags)))
    return found


def _with_response_files(
    snapshot: Snapshot, arguments: Sequence[str], folder: str, depth: int = 0
) -> Iterator[str]:
    """CMake passes nvcc its include paths in `--options-file includes.rsp`."""
    rest = iter(arguments)
    for argument in rest:
        if not (found := _RESPONSE_FILE.fullmatch(argument)):
            yield argument
        elif depth < _DEEPEST:
            for name in (found[1] or found[2] or next(rest, "")).split(","):
                path = in_snapshot(snapshot, os.path.join(folder, name))
                data = _outside(path) if os.path.isabs(path) else snapshot.read(path)
                inner = _split((data or b"").decode(errors="replace"))
                yield from _with_response_files(snapshot, inner, folder, depth + 1)


def _outside(path: str) -> bytes | None:
    try:
        return Path(path).read_bytes() if os.path.isfile(path) else None
    except OSError:
        return None

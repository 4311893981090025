"""Include paths, defines and flags for a file: from the options, `compile_commands.json` and the build files."""

import json
import os
import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from kernpatch.syntax.project import Project
from kernpatch.validate.cuda.source.headers import in_snapshot
from kernpatch.validate.cuda.types import BuildOptions

_DATABASES = ("compile_commands.json", "build/compile_commands.json", "out/compile_commands.json")
_WITH_VALUE = re.compile(
    r"(-I|-D|-U|-isystem|--include-path|--define-macro|--system-include|-include|--pre-include)=?(.*)",
    re.DOTALL,
)
_SHORT = {"-isystem": "-I", "--include-path": "-I", "--system-include": "-I", "--define-macro": "-D"}
_SHORT["--pre-include"] = "-include"
_SETTING = re.compile(r"--?(std|ftz|fmad|prec-div|prec-sqrt|maxrregcount)")
_CHANGES_CODE = re.compile(rf"{_SETTING.pattern}=.*|--?(use_fast_math|restrict|extra-device-vectorization)")
# Usual on an nvcc command line, unknown to NVRTC, and without effect on the kernel.
_HOST_ONLY = re.compile(r"-O\d|-g|-c|--?(expt-.*|extended-lambda|lineinfo|generate-line-info|Xcompiler=.*)")
_BUILD_FILE = re.compile(r"(?:.*/)?(?:Makefile|CMakeLists\.txt|setup\.py|build\.rs|[^/]*\.(?:cmake|mk))")


def complete(project: Project, path: str, options: BuildOptions) -> BuildOptions:
    """The options with those of the file's compile command. The given ones win."""
    known = project.index(_commands)
    sibling = next((o for p, o in known.items() if posixpath.dirname(p) == posixpath.dirname(path)), None)
    recorded = known.get(path) or sibling or BuildOptions()
    given = _sort_out(options.flags, "")
    flags = (*recorded.flags, *(flag for flag in given.flags if not _HOST_ONLY.fullmatch(flag)))
    return replace(
        options,
        include_dirs=(*options.include_dirs, *given.include_dirs, *recorded.include_dirs),
        defines=(*recorded.defines, *given.defines, *options.defines),
        flags=tuple({_key(flag): flag for flag in flags}.values()),
    )


def _key(flag: str) -> str:
    return flag if flag.startswith("-include=") else flag.lstrip("-").partition("=")[0]


def _sort_out(arguments: Iterable[str], folder: str) -> BuildOptions:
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
    return BuildOptions(tuple(folders), tuple(defines), tuple(flags))


def _commands(project: Project) -> Mapping[str, BuildOptions]:
    snapshot = project.snapshot
    listed = (path for path in snapshot.paths if posixpath.basename(path) == "compile_commands.json")
    data = next(filter(None, map(snapshot.read, (*_DATABASES, *listed))), b"[]")
    found = {}
    try:
        for entry in json.loads(data):
            if entry["file"].endswith(".cu"):
                folder = entry.get("directory", "")
                arguments = entry.get("arguments") or shlex.split(entry["command"])
                options = _sort_out(_with_response_files(project, arguments, folder), folder)
                kept = (f for f in options.flags if _CHANGES_CODE.fullmatch(f) or f.startswith("-include="))
                path = in_snapshot(snapshot, os.path.join(folder, entry["file"]))
                found[path] = replace(options, flags=tuple(kept))
    except (ValueError, KeyError, TypeError, AttributeError):
        return {}  # half written by a build that is running, or no database at all
    return found


def _with_response_files(project: Project, arguments: Sequence[str], folder: str) -> Iterable[str]:
    """CMake passes nvcc its include paths in `--options-file includes.rsp`."""
    for before, argument in zip(["", *arguments], arguments, strict=False):
        if before in ("--options-file", "-optf"):
            path = in_snapshot(project.snapshot, os.path.join(folder, argument))
            if not os.path.isabs(path):
                yield from shlex.split((project.snapshot.read(path) or b"").decode(errors="replace"))
        else:
            yield argument


def defined_by_build(project: Project) -> Mapping[str, str]:
    """The constants that build files pass as `NAME=value`, for code that does not compile without them."""
    found: dict[str, str] = {}
    for path in filter(_BUILD_FILE.fullmatch, project.snapshot.paths):
        text = (project.snapshot.read(path) or b"").decode(errors="replace")
        passed = re.findall(r"-D\s?(\w+=[\w.+-]+)", text)
        for arguments in re.findall(r"compile_definitions\(([^)]*)", text):
            passed += re.findall(r"\b(\w+=[\w.+-]+)", arguments)
        for define in passed:
            found.setdefault(define.partition("=")[0], define)
    return found

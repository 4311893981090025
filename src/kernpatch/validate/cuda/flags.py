"""Include paths, defines and flags for a file: from the options, `compile_commands.json` and the build files."""

import re
from collections.abc import Mapping
from dataclasses import replace

from kernpatch.preprocess.commands import command_for, sort_out
from kernpatch.syntax.project import Project
from kernpatch.validate.cuda.types import BuildOptions

# Usual on an nvcc command line, unknown to NVRTC, and without effect on the kernel.
_HOST_ONLY = re.compile(r"-O\d|-g|-c|--?(expt-.*|extended-lambda|lineinfo|generate-line-info|Xcompiler=.*)")
_BUILD_FILE = re.compile(r"(?:.*/)?(?:Makefile|CMakeLists\.txt|setup\.py|build\.rs|[^/]*\.(?:cmake|mk))")


def complete(project: Project, path: str, options: BuildOptions) -> BuildOptions:
    """The options with those of the file's compile command. The given ones win."""
    recorded, given = command_for(project, path), sort_out(options.flags, "")
    flags = (*recorded.flags, *(flag for flag in given.flags if not _HOST_ONLY.fullmatch(flag)))
    return replace(
        options,
        include_dirs=(*options.include_dirs, *given.include_dirs, *recorded.include_dirs),
        defines=(*recorded.defines, *given.defines, *options.defines),
        flags=tuple({_key(flag): flag for flag in flags}.values()),
    )


def _key(flag: str) -> str:
    return flag if flag.startswith("-include=") else flag.lstrip("-").partition("=")[0]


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

"""Whether a project's build passes a flag to the compiler. Build files are read as text, and never run."""

import posixpath
import re

from kernpatch.analysis.mentions import is_test
from kernpatch.preprocess.commands import command_for
from kernpatch.syntax.project import Project

_BUILD_FILE = re.compile(
    r"(?:GNUm|M|m)akefile|CMakeLists\.txt|meson\.build|BUILD(?:\.bazel)?|.*\.(?:mk|cmake)"
)
# These build files from anywhere in the project.
_SHARED_BUILDER = re.compile(r"(?:^|/)(?:cmake|jit|\w*builder\w*)(?:/|\.py$)")


def flag_for(project: Project, path: str, flag: str) -> str | None:
    """What passes `flag` for `path`: the compilation database, the nearest build file above it, or a shared one."""
    command = command_for(project, path)
    if flag.lstrip("-") in (given.lstrip("-") for given in command.flags):
        return "compile_commands.json"
    if command.include_dirs or command.flags or command.architectures:
        return None  # the database knows this file, and so has the last word
    homes = project.index(_passing, flag)
    above = [it for it in homes if path.startswith(it[: it.rfind("/") + 1])]
    return max(above, key=len, default=None) or next(filter(_SHARED_BUILDER.search, homes), None)


def _passing(project: Project, flag: str) -> list[str]:
    """The build files and scripts that hold the flag outside a comment."""
    word = rb"--?%b(?![\w-])" % re.escape(flag.lstrip("-").encode())
    scripts = project.sources(flag.lstrip("-"), matching=rb"[\"']" + word, suffixes=(".py", "build.rs"))
    paths = [source.path for source in scripts if not is_test(source.path)]
    paths += [it for it in project.snapshot.paths if _BUILD_FILE.fullmatch(posixpath.basename(it))]
    passed = re.compile(rb"^(?:(?!//)[^#\n])*?(?<![\w-])" + word, re.MULTILINE)
    return [path for path in paths if passed.search(project.snapshot.read(path) or b"")]

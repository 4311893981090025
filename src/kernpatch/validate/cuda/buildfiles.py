"""What a project's build files plainly say. They are read as text, and never run."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence

from kernpatch.syntax.project import Project

_BUILD_FILE = re.compile(
    r"(?:.*/)?(?:Makefile|CMakeLists\.txt|setup\.py|build\.rs|[^/]*\.(?:cmake|mk)|[^/]*build[^/]*(?:/[^/]*)?\.py)"
)
_DEFINE = r"[A-Za-z_]\w*(?:=[\w.+-]+)?(?![\w=])"
_FOR_CUDA = re.compile(r"(\w+_)?(WITH|USE|HAVE|HAS|ENABLE)_(CUDA|GPU)")
_FOLDERS = re.compile(
    r"include_directories\(([^)]*)|include_(?:dirs|paths)\s*\+?=\s*\[([^]]*)|\s-I\s?(\S+)|[\"']-I([^\"']+)"
)
_JOINED = re.compile(r"""["']\s*/\s*["']""")
_JOIN = re.compile(r"join\(([^()]*)\)")
_VARIABLE = re.compile(r"\$?[{(]\w+[})]/?")


def _texts(project: Project) -> Iterator[tuple[str, str]]:
    for path in filter(_BUILD_FILE.fullmatch, project.snapshot.paths):
        yield path, re.sub(r"(?m)^\s*#.*", "", (project.snapshot.read(path) or b"").decode(errors="replace"))


def defines(project: Project) -> Mapping[str, str]:
    """By name, what some build passes as `NAME` or `NAME=value`."""
    found: dict[str, str] = {}
    for _, text in _texts(project):
        passed = re.findall(rf"(?<!\w)-D\s?({_DEFINE})", text)
        for arguments in re.findall(r"compile_definitions\(([^)]*)", text):
            passed += re.findall(rf"(?<![^\s\"]){_DEFINE}", arguments)
        passed += re.findall(r"""\(\s*["'](\w+)["']\s*,\s*None\s*\)""", text)  # setuptools' `define_macros`
        for define in passed:
            name = define.partition("=")[0]
            if "=" not in found.get(name, ""):
                found[name] = define
    return found


def cuda_switches(project: Project) -> list[str]:
    """Those such as `WITH_CUDA`, which are on in every build that compiles a kernel."""
    return [name for name in project.index(defines) if _FOR_CUDA.fullmatch(name)]


def include_dirs(project: Project, path: str) -> list[str]:
    """The folders that the build files above `path` name, those of the nearest first."""
    named = project.index(_folders)
    above = sorted((home for home in named if path.startswith(home)), key=len, reverse=True)
    return list(dict.fromkeys(folder for home in above for folder in named[home]))


def _folders(project: Project) -> Mapping[str, Sequence[str]]:
    """By the build file's folder, with its slash. A variable in a path is taken for that folder or the root."""
    existing = {path[: at.start()] for path in project.snapshot.paths for at in re.finditer("/", path)}
    found: dict[str, list[str]] = {}
    for path, text in _texts(project):
        home = path[: path.rfind("/") + 1]
        for listed in map("".join, _FOLDERS.findall(text)):
            listed = _JOIN.sub(lambda call: re.sub(r"""["']\s*,\s*["']""", "/", call[1]), listed)
            for word in re.findall(r"[\w./+-]+", _VARIABLE.sub("./", _JOINED.sub("/", listed))):
                folders = (posixpath.normpath(base + word) for base in (home, ""))
                found.setdefault(home, []).extend([it for it in folders if it in existing][:1])
    return found

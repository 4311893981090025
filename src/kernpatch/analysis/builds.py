"""What a project's build files plainly say. They are read as text, and never run."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence

from kernpatch.analysis.trials import is_trial
from kernpatch.model.source import decode
from kernpatch.preprocess.commands import command_for
from kernpatch.preprocess.switches import WITH_CUDA
from kernpatch.syntax.project import Project
from kernpatch.syntax.tokens import without_comments

_BUILD_FILE = re.compile(
    r"(?:.*/)?(?:(?:GNUm|M|m)akefile|CMakeLists\.txt|meson\.build|BUILD(?:\.bazel)?|setup\.py|\w*build\.rs"
    r"|[^/]*\.(?:cmake|mk)|[^/]*build[^/]*(?:/[^/]*)?\.py)"
)
# These build files from anywhere in the project.
_SHARED_BUILDER = re.compile(r"(?:^|/)(?:cmake|jit|\w*builder\w*)(?:/|\.py$)")
_COMPILES = re.compile(r"nvcc|nvrtc|cuda_cflags|cpp_extension|Raw(?:Kernel|Module)")
_PYTHON_NOTES = re.compile(r"""(?ms)^[ \t]*r?("{3}|'{3}).*?\1|("[^"\n]*"|'[^'\n]*')|#[^\n]*""")
_NOTES = re.compile(r"(?s)#\[\[.*?\]\]|(?<![$\\])#[^\n]*")
_DEFINE = r"[A-Za-z_]\w*(?:=[\w.+-]+)?(?![\w=])"
_FOLDERS = re.compile(
    r"include_directories\(([^)]*)|include_(?:dirs|paths)\s*\+?=\s*\[([^]]*)|\s-I\s?(\S+)|[\"']-I([^\"']+)"
)
_INCLUDE_LIST = re.compile(r"include\w*(?:\([^)]*\))?[^][=()]*?(?:=|return)\s*\[([^]]*)")
_QUOTED = re.compile(r"""["'](?:-I)?([\w./+-]+)["']""")
_CXX20 = re.compile(r"std[=:](?:c|gnu)\+\+2\w|(?:CUDA|CXX)_STANDARD\s+2\d|(?:cuda|cxx)_std_2\d")
_JOINED = re.compile(r"""["']\s*/\s*["']""")
_JOIN = re.compile(r"join\(([^()]*)\)")
_VARIABLE = re.compile(r"\$?[{(]\w+[})]/?")


def _texts(project: Project, flag: str) -> Iterator[tuple[str, str]]:
    """The build files, and the other scripts that quote a flag which starts so, as for a build on first use."""
    quoted = rb"[\"']--?" + re.escape(flag.encode())
    scripts = (it.path for it in project.sources(f"-{flag}", matching=quoted, suffixes=(".py",)))
    named = filter(_BUILD_FILE.fullmatch, project.snapshot.paths)
    for path in dict.fromkeys((*named, *(it for it in scripts if not is_trial(it)))):
        text = _code(project, path)
        if _BUILD_FILE.fullmatch(path) or _COMPILES.search(text):
            yield path, text


def _code(project: Project, path: str) -> str:
    data = project.snapshot.read(path) or b""
    if path.endswith(".rs"):
        return decode(without_comments(data))
    return _PYTHON_NOTES.sub(r"\2", decode(data)) if path.endswith(".py") else _NOTES.sub("", decode(data))


def flag_for(project: Project, path: str, flag: str) -> str | None:
    """What passes `flag` for `path`: the compilation database, the nearest build file above it, or a shared one."""
    command = command_for(project, path)
    if flag.lstrip("-") in (given.lstrip("-") for given in command.flags):
        return "compile_commands.json"
    if command.include_dirs or command.flags or command.architectures:
        return None  # the database knows this file, and so has the last word
    homes = project.index(_passing, flag.lstrip("-"))
    above = [it for it in homes if _is_above(it, path)]
    return max(above, key=len, default=None) or next(
        (it for it in homes if _reaches(project, it, path)), None
    )


def _is_above(build: str, path: str) -> bool:
    return path.startswith(build[: build.rfind("/") + 1])


def _reaches(project: Project, build: str, path: str) -> bool:
    """Whether a build file in another folder serves all, lists the source, or is included by one above it."""
    if is_trial(build):
        return False
    if _SHARED_BUILDER.search(build) or "/".join(path.split("/")[-2:]) in _code(project, build):
        return True
    above = (it for it in project.snapshot.paths if _is_above(it, path) and _BUILD_FILE.fullmatch(it))
    included = re.compile(rf"\binclude\b.*\b{re.escape(posixpath.basename(build))}")
    return any(included.search(_code(project, it)) for it in above)


def _passing(project: Project, flag: str) -> list[str]:
    passed = re.compile(rf"(?<![\w-])--?{re.escape(flag)}(?![\w-])")
    return [path for path, text in _texts(project, flag) if passed.search(text)]


def defines(project: Project) -> Mapping[str, str]:
    """By name, what some build passes as `NAME` or `NAME=value`."""
    found: dict[str, str] = {}
    for _, text in _texts(project, "D"):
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
    return [name for name in project.index(defines) if WITH_CUDA.fullmatch(name)]


def standard(project: Project, path: str) -> list[str]:
    """The flag for C++20, if a build file above `path` asks for that or a later one."""
    return ["-std=c++20"] * any(map(path.startswith, project.index(_homes_of_cxx20)))


def _homes_of_cxx20(project: Project) -> list[str]:
    return [path[: path.rfind("/") + 1] for path, text in _texts(project, "std=") if _CXX20.search(text)]


def include_dirs(project: Project, path: str) -> list[str]:
    """The folders that the build files name: first those that list `path`, then those above it, from the nearest."""
    named = project.index(_folders)
    above = sorted((home for home in named if path.startswith(home)), key=len, reverse=True)
    listing = project.index(_folders_by_source).get(path, ())
    return list(dict.fromkeys((*listing, *(folder for home in above for folder in named[home]))))


def _existing(project: Project) -> set[str]:
    return {path[: at.start()] for path in project.snapshot.paths for at in re.finditer("/", path)}


def _folders_by_source(project: Project) -> Mapping[str, Sequence[str]]:
    """For each source in a Python build script, the folders in that script's lists of includes."""
    existing = project.index(_existing)
    found: dict[str, list[str]] = {}
    for path, text in (it for it in _texts(project, "I") if it[0].endswith(".py")):
        bases = (path[: path.rfind("/") + 1], "")
        named = (it for listed in _INCLUDE_LIST.findall(text) for it in _QUOTED.findall(listed))
        folders = [
            it for word in named for base in bases if (it := posixpath.normpath(base + word)) in existing
        ]
        for source in (base + it for it in _QUOTED.findall(text) if it.endswith(".cu") for base in bases):
            found.setdefault(posixpath.normpath(source), []).extend(folders)
    return found


def _folders(project: Project) -> Mapping[str, Sequence[str]]:
    """By the build file's folder, with its slash. A variable in a path is taken for that folder or the root."""
    existing = project.index(_existing)
    found: dict[str, list[str]] = {}
    for path, text in _texts(project, "I"):
        home = path[: path.rfind("/") + 1]
        for listed in map("".join, _FOLDERS.findall(text)):
            listed = _JOIN.sub(lambda call: re.sub(r"""["']\s*,\s*["']""", "/", call[1]), listed)
            for word in re.findall(r"[\w./+-]+", _VARIABLE.sub("./", _JOINED.sub("/", listed))):
                folders = (posixpath.normpath(base + word) for base in (home, ""))
                found.setdefault(home, []).extend([it for it in folders if it in existing][:1])
    return found

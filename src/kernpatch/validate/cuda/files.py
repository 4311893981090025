"""Which files hold kernels, and which include which. This goes by text alone, so it errs towards more."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from kernpatch.model.source import encode, language_of
from kernpatch.syntax.project import Project
from kernpatch.validate.cuda.source.headers import File

_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*\\?["<](?:\.\.?/)*([^">\n\\]+)')
_UNITS = (".cu", ".hip", ".maca", ".mu", ".rs", ".py")


def own_code(project: Project, path: str) -> list[File] | None:
    """The file, or the CUDA source in its strings. None if there is no such file."""
    data = project.snapshot.read(path)
    if data is None:
        return None
    if language_of(path, project.snapshot.extensions) in ("cuda", None):
        return [File(path, data)]
    return [File(path, encode(document.code()), True) for document in project.documents_in(path, "cuda")]


def _includes(project: Project) -> Mapping[str, Sequence[tuple[str, str]]]:
    """For a file's name: each file that includes one of that name, and how it spells it."""
    found = defaultdict(list)
    for source in project.sources("include"):
        for name in _INCLUDE.findall(source.data):
            spelled = name.decode(errors="replace")
            found[posixpath.basename(spelled)].append((source.path, spelled))
    return found


def includers(project: Project, *paths: str) -> list[str]:
    """The files that include any of `paths`, directly or not, the direct ones first."""
    graph = project.index(_includes) if paths else {}
    found = dict.fromkeys(paths)
    queue = list(paths)
    for path in queue:
        for includer, spelled in graph.get(posixpath.basename(path), ()):
            if includer not in found and f"/{path}".endswith(f"/{spelled}"):
                found[includer] = None
                queue.append(includer)
    return queue[len(paths) :]


def is_unit(path: str) -> bool:
    """Whether a compiler is given this file, rather than finding it through an `#include`."""
    return path.endswith(_UNITS)


def compiled_with(project: Project, path: str) -> list[str]:
    """The units that include the header `path`, the nearest first."""
    if is_unit(path):
        return []
    units = filter(is_unit, includers(project, path))
    return sorted(units, key=lambda unit: -len(posixpath.commonpath([unit, path])))


def kernel_files(project: Project) -> list[str]:
    """The files that may define a kernel, by themselves or with a macro from a header."""
    direct = list(project.sources("__global__"))
    macros = [s.path for s in direct if re.search(rb"#\s*define(?:.*\\\r?\n)*.*__global__", s.data)]
    return sorted({*(source.path for source in direct), *includers(project, *macros)})

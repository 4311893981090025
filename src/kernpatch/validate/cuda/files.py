"""Which files hold kernels, and which are compiled. This goes by text alone, so it errs towards more."""

import posixpath
import re

from kernpatch.model.source import encode, language_of
from kernpatch.preprocess.includes import File, includers
from kernpatch.syntax.embedded import EmbeddedDocument
from kernpatch.syntax.project import Project

_UNITS = (".cu", ".hip", ".maca", ".mu", ".rs", ".py")


def own_code(project: Project, path: str) -> list[File] | None:
    """The file, or the CUDA source in its strings. None if there is no such file."""
    data = project.snapshot.read(path)
    if data is None:
        return None
    if language_of(path, project.snapshot.extensions) in ("cuda", None):
        return [File(path, data)]
    strings = (it for it in project.documents_in(path, "cuda") if isinstance(it, EmbeddedDocument))
    return [File(path, encode(it.code(names=True)), True) for it in strings]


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

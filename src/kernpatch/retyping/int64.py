"""What a 64-bit integer is called in a file, and the header that the name needs."""

import re

from kernpatch.analysis.facts import remembered
from kernpatch.analysis.symbols import Symbols
from kernpatch.model.outcome import Edit
from kernpatch.pattern.imports import add_import
from kernpatch.syntax.document import Document
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_STDINT = re.compile(
    rb'int64_t\b|include\s*[<"](stdint\.h|cstdint|c?inttypes|(torch|ATen|c10|cutlass|cute)/)'
)
_LOADS_NVRTC = re.compile(rb"(?i)nvrtc|compile_ptx|RawModule|RawKernel")


@remembered
def int64_name(project: Project, document: Document) -> str:
    """NVRTC has no `<stdint.h>`."""
    bare = not _has_stdint(project, document) and _is_for_nvrtc(document, project)
    return "long long" if bare else "int64_t"


def int64_include(project: Project, place: Node) -> list[Edit]:
    """Raises `CannotEdit`."""
    document = place.document
    needed = int64_name(project, document) == "int64_t" and not _has_stdint(project, document)
    return add_import(document, "#include <stdint.h>", at=place) if needed else []


@remembered
def _has_stdint(project: Project, document: Document) -> bool:
    headers = project.index(Symbols).visible(document)
    return any(_STDINT.search(header.source.data, *header.span) for header in headers)


def _is_for_nvrtc(document: Document, project: Project) -> bool:
    """Code in a string, or a file without system headers that code which runs NVRTC names."""
    if document.source.language != "cuda":
        return True
    if any(include.name.startswith("<") for include in document.includes):
        return False
    return any(
        _LOADS_NVRTC.search(source.data) for source in project.sources(document.path.rpartition("/")[2])
    )

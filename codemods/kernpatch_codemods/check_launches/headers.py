"""The project's headers that a file does not include, but safely could."""

import posixpath
import re
from collections.abc import Iterator

from kernpatch import Document, Project
from kernpatch.analysis.facts import unit_of
from kernpatch.analysis.macros import Unit
from kernpatch.analysis.symbols import Symbols

_EVERYWHERE = re.compile(r"\w+|(std\w+|assert|math|string|float|limits|cuda(_runtime\w*|_[bf]\w+16)?)\.h")
_TYPE_NAME = re.compile(rb"\b(?:struct|class|enum|union|using)\s+(\w+)\s*[:{=]|\btypedef\b[^;{]*\b(\w+)\s*;")
_CONSTANT = re.compile(rb"^(?:static\s+|inline\s+)*const(?:expr)?\s[\w\s:]*?(\w+)\s*=", re.MULTILINE)


def addable(project: Project, document: Document) -> Iterator[tuple[Document, str]]:
    """Headers that may hold a check, nearest first, each with the name by which `document` finds it."""
    unit, paths = unit_of(project, document), project.index(_with_checks)
    for path in sorted(paths, key=lambda path: -len(posixpath.commonprefix([path, document.path]))):
        header = project.document(path)
        if header and (added := unit_of(project, header)) not in unit.visible:
            name = _spelling(added, unit)
            if name and added.is_guarded and _fits(project, added, unit):
                yield header, f'"{name}"'


def _with_checks(project: Project) -> list[str]:
    return [source.path for source in project.sources("cudaSuccess", suffixes=(".h", ".cuh", ".hpp"))]


def _fits(project: Project, header: Unit, unit: Unit) -> bool:
    """Whether it brings no kernels along, needs no library that the file lacks, and defines nothing again."""
    new = [part for part in header.visible if part not in unit.visible]
    if any(b"__global__" in part.code for part in new):
        return False
    present = {include.name for part in unit.visible for include in part.document.includes}
    for part in new:
        for include in part.document.includes:
            own = unit.header(include.name, part)
            if include.name not in present and not _EVERYWHERE.fullmatch(include.name[1:-1]) and not own:
                return False
    symbols = project.index(Symbols)
    return unit not in new and not any(
        _defines_for_the_linker(part.document) or any(symbols.lookup(unit.document, n) for n in _names(part))
        for part in new
    )


def _spelling(header: Unit, unit: Unit) -> str | None:
    """Its name if it lies beside the file, or beside a header that the file includes."""
    folder, name = posixpath.split(header.document.path)
    if folder == posixpath.dirname(unit.document.path):
        return name
    for include in unit.document.includes:
        known = unit.header(include.name, unit)
        if known and posixpath.dirname(known.document.path) == folder:
            return posixpath.join(posixpath.dirname(include.name[1:-1]), name)
    return None


def _names(header: Unit) -> set[str]:
    types = (b"".join(groups) for groups in _TYPE_NAME.findall(header.code))
    declared = {name.decode() for name in (*types, *_CONSTANT.findall(header.code))}
    return {*header.defines, *declared, *(function.name for function in header.document.functions)}


def _defines_for_the_linker(header: Document) -> bool:
    """A function that is not inline, which a second file would define again."""
    return any(
        not function.template
        and not function.node.enclosing("field_declaration_list")
        and not re.search("(?i)inline|static|constexpr", function.node.text.partition("(")[0])
        for function in header.functions
    )

"""What a place can use in every build that compiles it. `Unit` lists what it can use in some build."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from kernpatch.analysis.facts import remembered, unit_of
from kernpatch.analysis.macros import Define, Unit
from kernpatch.analysis.symbols import Symbols
from kernpatch.analysis.text import code_of, define_code
from kernpatch.preprocess.conditions import Setting
from kernpatch.preprocess.switches import Condition, conditions_at, follows, with_cuda
from kernpatch.syntax.document import Document
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

# The runtime's headers define these, and code that calls CUDA has included them.
_OF_RUNTIME = re.compile(r"__(DRIVER_TYPES|CUDA_RUNTIME(_API)?)_H__|__cplusplus|CUDART_VERSION")
_NOT_ON_HOST = ("__CUDA_ARCH__", "__CUDACC_RTC__")
_ATEN_HEADER = re.compile(r'[<"](ATen/|c10/|THC/|torch/(?!csrc/stable|headeronly|csrc/inductor/aoti))')
_ATEN_NAME = re.compile(r"\b(at|c10)::|\btorch::(?!stable|headeronly)")
_MOST_WAYS = 16

_Way = frozenset[Condition]
_Places = Mapping[Unit, Sequence[int]]


def is_declared(project: Project, document: Document, offset: int, name: str) -> bool:
    """Whether the macro or function `name` exists at `offset` in each build with CUDA that compiles it."""
    since = undefined_at(document, offset, name) or 0
    ways = (way for at, way in _ways_to_name(project, document, name) if since <= at < offset)
    return _always(project, document, offset, list(ways))


def undefined_at(document: Document, offset: int, name: str) -> int | None:
    """Where the file's last `#undef` of `name` before `offset` ends."""
    undefined = re.compile(rb"#[ \t]*undef[ \t]+%b\b" % re.escape(name.encode()))
    return max((found.end() for found in undefined.finditer(document.source.data, 0, offset)), default=None)


def is_implied(project: Project, document: Document, offset: int, others: Iterable[int]) -> bool:
    """Whether each build with CUDA that compiles `offset` also compiles one of `others`."""
    return _always(project, document, offset, [frozenset(conditions_at(document, at)) for at in others])


def has_aten(project: Project, place: Node) -> bool:
    """Whether ATen's headers can be included for `place`: not for the stable ABI, nor where PyTorch is optional."""
    document = place.document
    function = document.function_at(place.start)
    if function and document.once(_names_aten, function.node.start, function.node.end):
        return True
    if ways := _ways_to_aten(project, document):
        return _always(project, document, place.start, [way for _, way in ways])
    return document.once(_names_aten, *document.span)


def _names_aten(document: Document, start: int, end: int) -> bool:
    return _ATEN_NAME.search(code_of(document, start, end)) is not None


def possible_definitions(project: Project, document: Document, name: str) -> list[Define]:
    """The definitions of a macro, without those that only builds for the device or without CUDA take."""
    return [
        define
        for define in unit_of(project, document).macros.get(name, ())
        if define.unit.embedded
        or all(c.holds(_on_host) is not False for c in conditions_at(define.unit.document, define.start))
    ]


def is_default_within(project: Project, document: Document, start: int, offset: int) -> bool:
    """Whether a build without switches that compiles `start` may also compile `offset`."""
    macros = unit_of(project, document).macros

    def setting(name: str) -> Setting:
        known = _on_host(name)
        return "undefined" if known == "unknown" and name not in macros else known

    more = set(conditions_at(document, offset)).difference(conditions_at(document, start))
    return all(condition.holds(setting) is not False for condition in more)


def _on_host(name: str) -> Setting:
    return (
        "defined" if _OF_RUNTIME.fullmatch(name) else "undefined" if name in _NOT_ON_HOST else with_cuda(name)
    )


def _always(project: Project, document: Document, offset: int, ways: list[_Way]) -> bool:
    macros = unit_of(project, document).macros

    def known(name: str) -> Setting:
        if name in ("__CUDACC__", "__NVCC__") and document.path.endswith((".cpp", ".cc", ".cxx", ".c")):
            return "unknown"
        fixed = [d for d in macros.get(name, ()) if not conditions_at(d.unit.document, d.start)]
        if not fixed:
            return _on_host(name)
        return int(value) if (value := define_code(fixed[-1])).isdecimal() else "defined"

    return follows(ways, conditions_at(document, offset), known)


@remembered
def _ways_to_name(project: Project, document: Document, name: str) -> Sequence[tuple[int, _Way]]:
    unit = unit_of(project, document)
    places = {
        part: [_place_of(define) for define in part.defines[name]]
        for part in unit.visible
        if name in part.text.may_define and name in part.defines
    }
    for function in () if places else project.index(Symbols).lookup(document, name).functions:
        node = function.declarator.node
        places.setdefault(unit_of(project, node.document), []).append(node.start)
    return _ways(unit, places)


def _place_of(define: Define) -> int:
    """A string's escapes shift the offsets of embedded code."""
    unit = define.unit
    return unit.document.find_words(define.name)[0] if unit.embedded else define.start


@remembered
def _ways_to_aten(project: Project, document: Document) -> Sequence[tuple[int, _Way]]:
    unit = unit_of(project, document)
    holders = (part for part in unit.visible if any(map(part.holds, ("torch/", "ATen/", "c10/", "THC/"))))
    places = {p: [i.span[0] for i in p.document.includes if _ATEN_HEADER.match(i.name)] for p in holders}
    return _ways(unit, {part: offsets for part, offsets in places.items() if offsets})


def _ways(root: Unit, places: _Places) -> list[tuple[int, _Way]]:
    """Each chain of includes to one of `places`: where it starts in `root`, and the conditions along it."""
    known: dict[Unit, list[_Way]] = {}

    def from_here(unit: Unit) -> Iterator[tuple[int, _Way]]:
        document = unit.document
        yield from ((at, frozenset(conditions_at(document, at))) for at in places.get(unit, ()))
        for include in document.includes:
            header = root.header(include.name, unit) if include.name[:1] in ("<", '"') else None
            if header and header not in known:
                known[header] = []  # headers may include each other
                known[header] = sorted({way for _, way in from_here(header)}, key=len)[:_MOST_WAYS]
            for way in known[header] if header else ():
                yield include.span[0], way.union(conditions_at(document, include.span[0]))

    known[root] = []
    found = list(from_here(root)) if places else []
    return found + [(0, way) for header in root.forced for _, way in from_here(header)]

"""The repository's kernels: written out, made by macros, or held in Rust and Python strings."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import translate
from functools import cached_property

from kernpatch.analysis.dynamic_shared import DynamicShared
from kernpatch.analysis.kernel_text import Declaration, Entry, Reader
from kernpatch.analysis.macros import Define, Unit, Units
from kernpatch.analysis.scalars import DataType, c_base, c_type
from kernpatch.model.outcome import Site
from kernpatch.model.source import encode
from kernpatch.preprocess.tokens import (
    Tokens,
    closing,
    closing_angle,
    compact,
    inside_angles,
    is_name,
    split,
    words,
    written,
)
from kernpatch.syntax.document import Document, Function
from kernpatch.syntax.project import Project

_Made = dict[str, list[str]]  # the files that define each
_TYPE_WORDS = frozenset(("int", "long", "short", "char", "float", "double", "unsigned", "signed", "bool"))


@dataclass(frozen=True)
class KernelParameter:
    name: str  # empty if it has none
    spelling: str  # its type, macros expanded: `const float*`
    type: DataType | None  # None for structs, template types and aliases that depend on `#if`
    default: str | None = None


@dataclass(frozen=True)
class TemplateParameter:
    name: str
    is_type: bool
    default: str | None = None


class Kernel:
    """A `__global__` function with a body. Most are only listed, so all but the name is read on demand."""

    def __init__(self, reader: Reader, entry: Entry) -> None:
        self.unit = reader.unit
        self.name = entry.name
        self.offset = entry.offset  # of its name, or of the macro use that makes it
        self._reader, self._entry = reader, entry

    def __repr__(self) -> str:
        return f"<kernel {self.name} in {self.document.path}>"

    @property
    def _declaration(self) -> Declaration:
        return self._reader.declaration(self._entry)

    @cached_property
    def qualified(self) -> str:
        """With its namespaces."""
        return "::".join([*filter(None, self._reader.scopes(self._entry)), self.name])

    @cached_property
    def extern_c(self) -> bool:
        return "" in self._reader.scopes(self._entry) or self._declaration.is_extern_c

    @cached_property
    def parameters(self) -> tuple[KernelParameter, ...]:
        it = self._declaration
        return _parameters(self.unit, it.tokens[it.opener + 1 : it.closer], self.template)

    @cached_property
    def template(self) -> tuple[TemplateParameter, ...]:
        it = self._declaration
        return _template(it.tokens[it.start : it.keyword])

    @property
    def bounds(self) -> str | None:
        """The first argument of `__launch_bounds__`, macros expanded."""
        return _bounds(self._declaration.head)

    @property
    def exact(self) -> bool:
        """False if the parameter list depends on `#if`, or has a pack or an unknown macro."""
        it = self._declaration
        listed = (
            b"" if it.is_made else self.unit.data[it.tokens[it.opener].start : it.tokens[it.closer].start]
        )
        return b"#" not in listed and not any(map(_open_ended, self.parameters))

    @property
    def expanded(self) -> tuple[Define, ...]:
        """The macros that made it, outermost first."""
        return tuple(self._declaration.used) if self._declaration.is_made else ()

    @cached_property
    def body(self) -> Tokens | None:
        """Of a macro-made kernel."""
        it = self._declaration
        return it.tokens[it.brace : closing(it.tokens, it.brace) + 1] if it.is_made else None

    @property
    def document(self) -> Document:
        return self.unit.document

    @property
    def macros(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(define.name for define in self.expanded))

    @cached_property
    def function(self) -> Function | None:
        """Its definition. For a macro-made kernel, that is in the `#define`."""
        if self.body is None:
            return self.document.function_at(self.offset)
        for define in self.expanded:
            for token in define.tokens:
                if token.text == "__global__" and self.body and token.start < self.body[0].start < define.end:
                    return define.unit.document.function_at(define.unit.offset(self.body[0]))
        return None

    @cached_property
    def calls(self) -> frozenset[str]:
        """Every name in its body: the functions, types and macros that it may use."""
        tokens = self.body
        if tokens is None:
            tokens = list(written(encode(self.function.body.text))) if self.function else []
        return frozenset(token.text for token in tokens if is_name(token.text))

    @cached_property
    def dynamic_shared(self) -> tuple[Site, ...]:
        """The `extern __shared__` declarations in it and in what it may call."""
        return self.unit.units.project.index(DynamicShared).reached(self)

    def site(self, message: str) -> Site:
        return self.document.site(self.offset, message)


def kernels_in(project: Project, path: str) -> list[Kernel]:
    """The kernels of one file, in order."""
    return project.index(_Index).within(path)


def all_kernels(project: Project) -> list[Kernel]:
    return find_kernels(project, "*")


def find_kernels(project: Project, name: str) -> list[Kernel]:
    """The kernels with this name, or that match this glob. Parses no CUDA file."""
    return project.index(_Index).named(name.rpartition("::")[2])


def kernels_among(project: Project, name: str, units: Iterable[Unit]) -> list[Kernel]:
    """Those of `find_kernels` that these units define. No other file is read."""
    name = name.rpartition("::")[2]
    made = project.cached(_Made, _made).get(name, ())
    paths = {unit.document.path for unit in units if unit.holds(name) or unit.document.path in made}
    return [kernel for path in sorted(paths) for kernel in kernels_in(project, path) if kernel.name == name]


class _Index:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._files: dict[str, list[Kernel]] = {}
        self._names: dict[str, list[Kernel]] = {}

    def within(self, path: str) -> list[Kernel]:
        if path not in self._files:
            entries = _entries(self.project, path)
            readers = _readers(self.project, path) if entries else []
            self._files[path] = [Kernel(readers[number], entry) for number, entry in entries]
        return self._files[path]

    def named(self, name: str) -> list[Kernel]:
        if name not in self._names:
            piece = max(re.split(r"[*?]|\[.*?\]", name), key=len)
            fits = re.compile(translate(name)).match
            project = self.project
            sources = (
                project.naming(name) if piece == name else project.sources(piece, matching=b"__global__")
            )
            paths = {source.path for source in sources if b"__global__" in source.data}
            for made, makers in self.project.cached(_Made, _made).items():
                paths.update(makers if piece in made and fits(made) else ())
            homes = [p for p in paths if any(fits(it.name) for _, it in _entries(self.project, p))]
            self._names[name] = [k for path in sorted(homes) for k in self.within(path) if fits(k.name)]
        return self._names[name]


def _made(project: Project) -> _Made:
    """The kernels of the files in which a macro makes one, perhaps with a name that the file does not hold."""
    makers: set[str] = set()
    for source in project.sources("__global__", matching=rb"define\b(?:[^\n]*\\\s*\n)*?[^\n]*__global__"):
        if source.language == "cuda":
            unit = project.index(Units).of(next(project.documents_in(source.path, "cuda")))
            makers |= unit.macros_with("__global__")
    users = project.sources(*makers) if makers else ()
    found: _Made = {}
    for source in users:
        for _, entry in _entries(project, source.path):
            found.setdefault(entry.name, []).append(source.path)
    return found


def _entries(project: Project, path: str) -> list[tuple[int, Entry]]:
    """A file's kernels in order, each with the number of its document."""
    return project.cached(list[tuple[int, Entry]], _read_entries, path)


def _read_entries(project: Project, path: str) -> list[tuple[int, Entry]]:
    found = [(number, it) for number, reader in enumerate(_readers(project, path)) for it in reader.entries()]
    return sorted(found, key=lambda pair: pair[1].offset)


def _readers(project: Project, path: str) -> list[Reader]:
    source = project.snapshot.source(path)
    wanted = source and (source.language == "cuda" or b"__global__" in source.data)
    return (
        [Reader(project.index(Units).of(it)) for it in project.documents_in(path, "cuda")] if wanted else []
    )


def _parameters(
    unit: Unit, tokens: Tokens, template: Sequence[TemplateParameter]
) -> tuple[KernelParameter, ...]:
    found = []
    for item in [] if compact(tokens) == "void" else split(tokens):
        declared, default = _default(item)
        last = next((i for i, t in enumerate(declared) if t.text == "["), len(declared)) - 1
        named = last > 0 and is_name(declared[last].text) and declared[last].text not in _TYPE_WORDS
        named = named and bool(c_base(compact(declared[:last]))) and bool(c_base(declared[last].text))
        spelling = compact([*declared[:last], *declared[last + 1 :]] if named else declared)
        kinds = {c_type(spelling)}
        if not any(parameter.name == c_base(spelling) for parameter in template):
            kinds = {c_type(text) for text in unit.resolve_type(spelling, _is_scalar)}
            if len(unit.macros.get(c_base(spelling), ())) > 1:
                kinds.add(None)
        kind = kinds.pop() if len(kinds) == 1 else c_type(spelling)
        found.append(KernelParameter(declared[last].text if named else "", spelling, kind, default))
    return tuple(found)


def _is_scalar(spelling: str) -> bool:
    return c_type(c_base(spelling)) is not None or c_base(spelling) in ("void", "char", "long")


def _open_ended(parameter: KernelParameter) -> bool:
    unknown_macro = not parameter.name and parameter.type is None and parameter.spelling[:2].isupper()
    return "..." in parameter.spelling or unknown_macro


def _default(item: Tokens) -> tuple[Tokens, str | None]:
    equals = next((index for index, token in enumerate(item) if token.text == "="), None)
    return (item, None) if equals is None else (item[:equals], compact(item[equals + 1 :]))


def _template(head: Tokens) -> tuple[TemplateParameter, ...]:
    texts = words(head)
    ends = [index for index, text in enumerate(texts) if text in (">", ">>", ">>>")]
    if "template" not in texts or not ends:
        return ()
    opener = texts.index("template") + 1
    found = []
    for item in split(inside_angles(head, opener, closing_angle(head, opener) or ends[-1])):
        declared, default = _default(item)
        if declared:
            is_type = declared[0].text in ("typename", "class", "template") and "::" not in compact(declared)
            found.append(TemplateParameter(declared[-1].text, is_type, default))
    return tuple(found)


def _bounds(head: Tokens) -> str | None:
    for index, token in enumerate(head[:-1]):
        if token.text == "__launch_bounds__" and head[index + 1].text == "(":
            items = split(head[index + 2 : closing(head, index + 1)])
            return " ".join(token.text for token in items[0]) if items else None
    return None

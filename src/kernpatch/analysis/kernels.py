"""The repository's kernels: written out, made by macros, or held in Rust and Python strings."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import translate
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from kernpatch.analysis.dynamic_shared import DynamicShared
from kernpatch.analysis.file_text import text_of
from kernpatch.analysis.macros import Define, Unit, Units
from kernpatch.analysis.scalars import DataType, c_base, c_type
from kernpatch.model.outcome import Site
from kernpatch.model.source import encode
from kernpatch.preprocess.tokens import (
    Token,
    Tokens,
    closing,
    closing_angle,
    compact,
    inside_angles,
    outermost,
    split,
    words,
    written,
)
from kernpatch.syntax.document import Document, Function, whole_words
from kernpatch.syntax.project import Project

_TYPE_WORDS = frozenset(("int", "long", "short", "char", "float", "double", "unsigned", "signed", "bool"))
_STRING = re.compile(rb'"(?:[^"\\\n]|\\.)*+"')
_BRACES = re.compile(_STRING.pattern + rb"|'(?:[^'\\\n]|\\.){1,4}'|[{}]")
_ATTRIBUTE = re.compile(r"__\w+__|noexcept|requires")
_OPENER = re.compile(rb'(?:(extern\s*"C")|namespace\s+([\w:]+))\s*\Z')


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


class _Entry(NamedTuple):
    """What it takes to list a kernel, and to read it again."""

    name: str
    offset: int
    start: int  # of the declaration or macro use, in the unit's `code`
    at: int  # of its `__global__` or its macro
    position: int  # among the kernels that this makes


class _Declaration(NamedTuple):
    """One kernel, with macros expanded."""

    name: Token
    place: Token  # where that is written, or else the macro's use
    head: Tokens  # up to the parameter list
    template: Tokens  # up to `__global__`
    parameters: Tokens
    conditional: bool  # a directive stands among them
    in_extern_block: bool
    expanded: tuple[Define, ...]
    body: Tokens | None


class Kernel:
    """A `__global__` function with a body. Most are only listed, so all but the name is read on demand."""

    def __init__(self, unit: Unit, entry: _Entry) -> None:
        self.unit = unit
        self.name = entry.name
        self.offset = entry.offset  # of its name, or of the macro use that makes it
        self._entry = entry

    def __repr__(self) -> str:
        return f"<kernel {self.name} in {self.document.path}>"

    @cached_property
    def _declaration(self) -> _Declaration:
        _, _, start, at, position = self._entry
        return list(_declarations(self.unit, _head(self.unit, start, at), at))[position]

    @cached_property
    def _scopes(self) -> list[str]:
        return [name for start, end, name in self.document.once(_blocks) if start < self._entry.at < end]

    @property
    def qualified(self) -> str:
        """With its namespaces."""
        return "::".join([*filter(None, self._scopes), self.name])

    @cached_property
    def extern_c(self) -> bool:
        return (
            "" in self._scopes or '"C"' in words(self._declaration.head) or self._declaration.in_extern_block
        )

    @cached_property
    def parameters(self) -> tuple[KernelParameter, ...]:
        return _parameters(self.unit, self._declaration.parameters, self.template)

    @cached_property
    def template(self) -> tuple[TemplateParameter, ...]:
        return _template(self._declaration.template)

    @property
    def bounds(self) -> str | None:
        """The first argument of `__launch_bounds__`, macros expanded."""
        return _bounds(self._declaration.head)

    @property
    def exact(self) -> bool:
        """False if the parameter list depends on `#if`, or has a pack or an unknown macro."""
        return not self._declaration.conditional and not any(map(_open_ended, self.parameters))

    @property
    def expanded(self) -> tuple[Define, ...]:
        """The macros that made it, outermost first."""
        return self._declaration.expanded

    @property
    def body(self) -> Tokens | None:
        """Of a macro-made kernel."""
        return self._declaration.body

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
        return frozenset(token.text for token in tokens if _is_name(token))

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


class _Index:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._files: dict[str, list[Kernel]] = {}
        self._names: dict[str, list[Kernel]] = {}

    def within(self, path: str) -> list[Kernel]:
        if path not in self._files:
            units, documents = self.project.index(Units), self.project.documents_in
            self._files[path] = [
                Kernel(units.of(list(documents(path, "cuda"))[number]), entry)
                for number, entry in self.project.index(_entries, path)
            ]
        return self._files[path]

    def named(self, name: str) -> list[Kernel]:
        if name not in self._names:
            piece = max(re.split(r"[*?]|\[.*?\]", name), key=len)
            fits = re.compile(translate(name)).match
            paths = {source.path for source in self.project.sources(piece, matching=b"__global__")}
            paths.update(path for made, path in self.project.index(_made) if piece in made and fits(made))
            homes = [p for p in paths if any(fits(it.name) for _, it in self.project.index(_entries, p))]
            self._names[name] = [k for path in sorted(homes) for k in self.within(path) if fits(k.name)]
        return self._names[name]


def _made(project: Project) -> list[tuple[str, str]]:
    """The kernels of each file in which a macro makes one, perhaps with a name that the file does not hold."""
    makers: set[str] = set()
    for source in project.sources("__global__", matching=rb"define\b(?:[^\n]*\\\s*\n)*?[^\n]*__global__"):
        if source.language == "cuda":
            unit = project.index(Units).of(next(project.documents_in(source.path, "cuda")))
            makers |= unit.macros_with("__global__")
    users = project.sources(*makers) if makers else ()
    return [(entry.name, it.path) for it in users for _, entry in project.index(_entries, it.path)]


def _entries(project: Project, path: str) -> list[tuple[int, _Entry]]:
    """A file's kernels in order, each with the number of its document."""
    source = project.snapshot.source(path)
    if source is None or not (source.language == "cuda" or b"__global__" in source.data):
        return []
    units = map(project.index(Units).of, project.documents_in(path, "cuda"))
    found = [(number, entry) for number, unit in enumerate(units) for entry in _entries_in(unit)]
    return sorted(found, key=lambda pair: pair[1].offset)


def _entries_in(unit: Unit) -> Iterator[_Entry]:
    """Signatures are read from tokens, which works on expanded macros and on code that does not parse."""
    starts = [word for word in ("__global__", *unit.macros_with("__global__")) if unit.holds(word)]
    done = 0
    for at in whole_words(unit.code, starts, 0, len(unit.code)) if starts else ():
        if at >= done and not _in_string(unit.code, at):
            start = max(done, *(unit.code.rfind(mark, done, at) + 1 for mark in (b";", b"{", b"}")))
            tokens = _head(unit, start, at)
            done = tokens[-1].end
            for position, it in enumerate(_declarations(unit, tokens, at)):
                yield _Entry(it.name.text, unit.offset(it.place), start, at, position)


def _in_string(code: bytes, at: int) -> bool:
    end = code.find(b"\n", at)
    strings = _STRING.finditer(code, code.rfind(b"\n", 0, at) + 1, end if end >= 0 else len(code))
    return any(found.start() < at < found.end() for found in strings)


def _head(unit: Unit, start: int, at: int) -> Tokens:
    """The declaration at `at` up to its `{` or `;`, or a use of a macro that makes whole kernels."""
    tokens = list(written(unit.code, start, at))
    word = next(written(unit.code, at))
    define = unit.macro(word.text, at) if word.text != "__global__" else None
    whole = define is not None and define.name in _whole_makers(unit)
    depth = 0
    for token in written(unit.code, at):
        tokens.append(token)
        depth += (token.text == "(") - (token.text == ")")
        if depth == 0 and token.text in ("{", ";"):
            break
        if whole and define and depth == 0 and (token.text == ")" or define.parameters is None):
            break
    return tokens


def _whole_makers(unit: Unit) -> set[str]:
    makers = unit.macros_with("__global__")
    names = {name for name in makers if any(define.words & {"{", ";"} for define in unit.macros[name])}
    return names | unit.macros_with(*sorted(names))


def _declarations(unit: Unit, source: Tokens, at: int) -> Iterator[_Declaration]:
    tokens, used = unit.expand(source, at)
    start = 0
    for index, token in enumerate(tokens):
        if token.text in (";", "{", "}"):
            start = index + 1
        elif token.text == "__global__" and (opener := _parameters_at(tokens, index)):
            end = closing(tokens, opener)
            brace = next((i for i in range(end, len(tokens)) if tokens[i].text in ("{", ";")), None)
            if brace is None or tokens[brace].text == ";":
                continue
            made = brace < len(tokens) - 1
            name = [tokens[i] for i in outermost(tokens, index, opener) if _is_name(tokens[i])][-1]
            is_written = not made and (name.text, name.start) in ((t.text, t.start) for t in source)
            yield _Declaration(
                name,
                name if is_written else next(t for t in source if t.start == at),
                tokens[start:opener],
                tokens[start:index],
                tokens[opener + 1 : end],
                not made and b"#" in unit.data[tokens[opener].start : tokens[end].start],
                _in_extern_block(tokens, start),
                tuple(used) if made else (),
                tokens[brace : closing(tokens, brace) + 1] if made else None,
            )


def _parameters(
    unit: Unit, tokens: Tokens, template: Sequence[TemplateParameter]
) -> tuple[KernelParameter, ...]:
    found = []
    for item in [] if compact(tokens) == "void" else split(tokens):
        declared, default = _default(item)
        last = next((i for i, t in enumerate(declared) if t.text == "["), len(declared)) - 1
        named = last > 0 and _is_name(declared[last]) and declared[last].text not in _TYPE_WORDS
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


def _blocks(document: Document) -> list[tuple[int, int, str]]:
    """The `extern "C"` blocks, with an empty name, and the namespaces."""
    code = text_of(document).code
    if not re.search(rb'namespace\s+[\w:]+\s*\{|extern\s*"C"\s*\{', code):
        return []
    found, stack = [], []
    for brace in _BRACES.finditer(code):
        if brace[0] == b"{":
            stack.append(brace.start())
        elif brace[0] == b"}" and stack:
            start = stack.pop()
            if opener := _OPENER.search(code, max(0, start - 200), start):
                found.append((start, brace.start(), (opener[2] or b"").decode()))
    return sorted(found)


def _is_name(token: Token) -> bool:
    """`$name` too, which Python's `string.Template` fills in."""
    return token.text.replace("$", "_").isidentifier()


def _is_scalar(spelling: str) -> bool:
    return c_type(c_base(spelling)) is not None or c_base(spelling) in ("void", "char", "long")


def _open_ended(parameter: KernelParameter) -> bool:
    unknown_macro = not parameter.name and parameter.type is None and parameter.spelling[:2].isupper()
    return "..." in parameter.spelling or unknown_macro


def _default(item: Tokens) -> tuple[Tokens, str | None]:
    equals = next((index for index, token in enumerate(item) if token.text == "="), None)
    return (item, None) if equals is None else (item[:equals], compact(item[equals + 1 :]))


def _parameters_at(tokens: Tokens, index: int) -> int | None:
    """The `(` of the parameter list, past attributes: the last one before the body."""
    before_body = takewhile(lambda at: tokens[at].text not in ("{", ";"), outermost(tokens, index))
    openers = [at for at in before_body if tokens[at].text == "("]
    return next((at for at in reversed(openers) if not _ATTRIBUTE.fullmatch(tokens[at - 1].text)), None)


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


def _in_extern_block(tokens: Tokens, at: int) -> bool:
    blocks = (i + 1 for i in range(at - 1) if tokens[i].text == '"C"' and tokens[i + 1].text == "{")
    return any(closing(tokens, opener) > at for opener in blocks)

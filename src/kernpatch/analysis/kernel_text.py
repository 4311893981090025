"""Finds kernels among a file's tokens, which works on expanded macros and on code that does not parse."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from kernpatch.analysis.file_text import text_of
from kernpatch.analysis.macros import Define, Unit
from kernpatch.preprocess.tokens import Token, Tokens, closing, is_name, outermost, words, written
from kernpatch.syntax.document import Document, whole_words

_STRING = re.compile(rb'"(?:[^"\\\n]|\\.)*+"')
_BRACES = re.compile(_STRING.pattern + rb"|'(?:[^'\\\n]|\\.){1,4}'|[{}]")
_ATTRIBUTE = re.compile(r"__\w+__|noexcept|requires")
_OPENER = re.compile(rb'(?:(extern\s*"C")|namespace\s+([\w:]+))\s*\Z')


class Entry(NamedTuple):
    """What it takes to list a kernel, and to read it again. It holds no tokens, so it is cheap to keep."""

    name: str
    offset: int
    start: int  # of the declaration or macro use, in the unit's `code`
    at: int  # of its `__global__` or its macro
    position: int  # among the kernels that this makes


class Declaration(NamedTuple):
    """One kernel, as positions in the `tokens` that its text expands to."""

    tokens: Tokens
    used: list[Define]
    name: Token
    start: int
    keyword: int  # `__global__`
    opener: int  # of the parameters
    closer: int
    brace: int

    @property
    def is_made(self) -> bool:
        """Whether its body comes from a macro. A written one is not read."""
        return self.brace < len(self.tokens) - 1

    @property
    def head(self) -> Tokens:
        return self.tokens[self.start : self.opener]

    @property
    def is_extern_c(self) -> bool:
        """Going by these tokens alone."""
        tokens, start = self.tokens, self.start
        blocks = (i + 1 for i in range(start - 1) if tokens[i].text == '"C"' and tokens[i + 1].text == "{")
        return '"C"' in words(self.head) or any(closing(tokens, opener) > start for opener in blocks)


class Reader:
    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self._read: dict[int, list[Declaration]] = {}

    def entries(self) -> Iterator[Entry]:
        unit, done = self.unit, 0
        starts = [word for word in ("__global__", *unit.macros_with("__global__")) if unit.holds(word)]
        for at in whole_words(unit.code, starts, 0, len(unit.code)) if starts else ():
            if at < done or _in_string(unit.code, at):
                continue
            start = max(done, *(unit.code.rfind(mark, done, at) + 1 for mark in (b";", b"{", b"}")))
            source = self._source(start, at)
            done, use = source[-1].end, next(token for token in source if token.start == at)
            for position, found in enumerate(self._declarations(source, at)):
                name = found.name
                stays = not found.is_made and (name.text, name.start) in ((t.text, t.start) for t in source)
                yield Entry(name.text, unit.offset(name if stays else use), start, at, position)

    def declaration(self, entry: Entry) -> Declaration:
        if entry.at not in self._read:
            self._read[entry.at] = list(self._declarations(self._source(entry.start, entry.at), entry.at))
        return self._read[entry.at][entry.position]

    def scopes(self, entry: Entry) -> list[str]:
        """The namespaces around it, and an empty name for each `extern "C"` block."""
        return [name for start, end, name in self.unit.document.once(_blocks) if start < entry.at < end]

    def _source(self, start: int, at: int) -> Tokens:
        """The declaration at `at` up to its `{` or `;`, or a use of a macro that makes whole kernels."""
        code = self.unit.code
        tokens = list(written(code, start, at))
        word = next(written(code, at))
        define = self.unit.macro(word.text, at) if word.text != "__global__" else None
        whole = define is not None and define.name in self._whole
        depth = 0
        for token in written(code, at):
            tokens.append(token)
            depth += (token.text == "(") - (token.text == ")")
            if depth == 0 and token.text in ("{", ";"):
                break
            if whole and define and depth == 0 and (token.text == ")" or define.parameters is None):
                break
        return tokens

    @cached_property
    def _whole(self) -> set[str]:
        braced = (name for name in self.unit.macros_with("__global__") if self._ends(name))
        names = set(braced)
        return names | self.unit.macros_with(*names)

    def _ends(self, name: str) -> bool:
        return any(define.words & {"{", ";"} for define in self.unit.macros[name])

    def _declarations(self, source: Tokens, at: int) -> Iterator[Declaration]:
        tokens, used = self.unit.expand(source, at)
        start = 0
        for index, token in enumerate(tokens):
            if token.text in (";", "{", "}"):
                start = index + 1
            elif token.text == "__global__" and (opener := _parameters_at(tokens, index)):
                end = closing(tokens, opener)
                brace = next((i for i in range(end, len(tokens)) if tokens[i].text in ("{", ";")), None)
                if brace is not None and tokens[brace].text == "{":
                    names = [tokens[i] for i in outermost(tokens, index, opener) if is_name(tokens[i].text)]
                    yield Declaration(tokens, used, names[-1], start, index, opener, end, brace)


def _in_string(code: bytes, at: int) -> bool:
    end = code.find(b"\n", at)
    strings = _STRING.finditer(code, code.rfind(b"\n", 0, at) + 1, end if end >= 0 else len(code))
    return any(found.start() < at < found.end() for found in strings)


def _parameters_at(tokens: Tokens, index: int) -> int | None:
    """The `(` of the parameter list, past attributes: the last one before the body."""
    before_body = takewhile(lambda at: tokens[at].text not in ("{", ";"), outermost(tokens, index))
    openers = [at for at in before_body if tokens[at].text == "("]
    return next((at for at in reversed(openers) if not _ATTRIBUTE.fullmatch(tokens[at - 1].text)), None)


def _blocks(document: Document) -> list[tuple[int, int, str]]:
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

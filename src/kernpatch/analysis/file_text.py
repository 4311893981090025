"""What the text of one CUDA document says by itself, without a parse and without any other file."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from kernpatch.model.source import decode, encode
from kernpatch.preprocess.includes import File
from kernpatch.preprocess.macros import Macro
from kernpatch.preprocess.tokens import written
from kernpatch.syntax.document import Document
from kernpatch.syntax.searches import words_in
from kernpatch.syntax.tokens import without_comments

_DIRECTIVE = re.compile(rb"^(?:\xef\xbb\xbf)?[ \t]*#[^\n\\]*+(?:\\[ \t\r]*+\n?[^\n\\]*+)*+", re.MULTILINE)
_DEFINE = re.compile(rb"#[ \t]*define[ \t]+(\w+)(?:\(([^)]*)\))?")
_BY_REFERENCE = re.compile(rb"\b(\w++)\s*\((?=[^(){};]*?\w\s*&\s*\w+\s*[,)])")
_TYPEDEF = re.compile(rb"typedef\s([^;{}()]+?)\b(\w+)\s*;|using\s+(\w+)\s*=([^;{}]+);")


class Definition(NamedTuple):
    name: str
    parameters: tuple[str, ...] | None  # a pack is `...` or `rest...`
    head: int  # where its name starts
    start: int  # of its body
    end: int


class Text:
    def __init__(self, file: File) -> None:
        self.file = file
        self._held: dict[str, bool] = {}
        self._macros: dict[Definition, Macro] = {}

    @cached_property
    def data(self) -> bytes:
        """With comments blanked."""
        return without_comments(self.file.data)

    @cached_property
    def code(self) -> bytes:
        """With the directives blanked too."""
        return _DIRECTIVE.sub(lambda found: b" " * len(found[0]), self.data)

    def holds(self, word: str) -> bool:
        if word not in self._held:
            self._held[word] = encode(word) in self.file.data
        return self._held[word]

    @cached_property
    def words(self) -> frozenset[bytes]:
        return frozenset(words_in(self.file.data))

    @cached_property
    def may_define(self) -> frozenset[str]:
        """The names of `definitions` and of those in comments, which is much quicker to find."""
        return frozenset(decode(name) for name, _ in _DEFINE.findall(self.file.data))

    @cached_property
    def definitions(self) -> Sequence[Definition]:
        found = []
        for line in _DIRECTIVE.finditer(self.data) if self.holds("define") else ():
            if head := _DEFINE.search(self.data, *line.span()):
                names = None if head[2] is None else tuple(re.findall(r"\w*\.\.\.|\w+", decode(head[2])))
                found.append(Definition(decode(head[1]), names, head.start(1), head.end(), line.end()))
        return found

    def macro(self, definition: Definition) -> Macro:
        if definition not in self._macros:
            tokens = list(written(self.data, definition.head, definition.end))
            self._macros[definition] = Macro.parse(tokens)
        return self._macros[definition]

    @cached_property
    def users(self) -> Mapping[str, Sequence[str]]:
        """For each word, the macros that hold it."""
        found = defaultdict(list)
        for each in self.definitions:
            for word in set(re.findall(rb"[A-Za-z_]\w*|<<<", self.data[each.start : each.end])):
                found[decode(word)].append(each.name)
        return found

    @cached_property
    def typedefs(self) -> Mapping[str, Sequence[tuple[str, int]]]:
        """What each `typedef` and `using` makes of a name, and where."""
        found = defaultdict(list)
        for each in _TYPEDEF.finditer(self.code) if self.holds("typedef") or self.holds("using") else ():
            found[decode(each[2] or each[3])].append((decode(each[1] or each[4]).strip(), each.start()))
        return found

    @cached_property
    def reference_takers(self) -> set[str]:
        """The functions that may take a reference. That spares parsing the others."""
        return {decode(name) for name in _BY_REFERENCE.findall(self.code)}


def text_of(document: Document) -> Text:
    return document.once(_read)


def _read(document: Document) -> Text:
    embedded = document.source.language != "cuda"
    return Text(File(document.path, encode(document.code()) if embedded else document.source.data, embedded))

"""A CUDA document whose offsets are those of the file that holds its string."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from kernpatch.model.source import Source, decode
from kernpatch.syntax.cuda import CudaDocument
from kernpatch.syntax.document import hints_at_cuda, overlapping, whole_words
from kernpatch.syntax.node import Span, holder, touching

_CODE = re.compile(rb"(?:__global__|__device__)[^;{}]*[;{]|>>>\s*\(")
_FIELD = rb"\{\{|\}\}|\{(?:[^{}]|\{[^{}]*\})*\}"
_PERCENT = rb"%%|%(?:\(\w+\))?[-+#0 ]*[\d.]*[a-zA-Z]"
_NAMED = re.compile(rb"(?:\$?\{|%\()([A-Za-z_]\w*)(?:\}|\)\w)")
_SUBSTITUTE = rb"\$\{\w+\}"
_POSITIONAL = re.compile(rb"\{(?::.*)?\}|%[^(].*")
_HEX = re.compile(rb"\\(?:x([0-9a-fA-F]{2})|u\{?([0-9a-fA-F]+)\}?|U([0-9a-fA-F]{8}))")
_SIMPLE = dict(zip(b"ntrabfv\\'\"", b"\n\t\r\a\b\f\v\\'\"", strict=True))
_LINE = re.compile(rb" *+([^\n]*+\n|[^\n]*+\Z)")
_SPECIAL = re.compile(rb"[\\\n{}%\"']")


class Style(NamedTuple):
    """How a literal is written."""

    opening: bytes  # with what joins it to a literal before it
    closing: bytes
    escapes: bytes  # a regular expression for them; empty in a raw string
    holes: str = ""  # `{` for a format string, `%` for one in the manner of printf
    one_line: bool = False


class Literal(NamedTuple):
    start: int  # of the content
    end: int
    style: Style


class _Spelling(NamedTuple):
    """Bytes of the file that stand for other code: an escape, the gap between two literals, or a hole."""

    start: int
    end: int
    code: bytes
    is_hole: bool = False


def documents(source: Source, groups: Sequence[Sequence[Literal]]) -> list["EmbeddedDocument"]:
    """A document for each run of concatenated literals that holds CUDA code, and not just talk of it."""
    hinted = (group for group in groups if hints_at_cuda(source.data[group[0].start : group[-1].end]))
    found = (EmbeddedDocument(source, group) for group in hinted)
    return [document for document in found if document.is_code()]


class EmbeddedDocument(CudaDocument):
    def __init__(self, source: Source, literals: Sequence[Literal]) -> None:
        super().__init__(source)
        self._literals = literals
        self._spellings = sorted(self._read())
        # An escape's character is parsed at its last byte, so that a token ends where the escape does.
        self._escapes = {s.end - len(s.code): s.start for s in self._spellings if s.code and not s.is_hole}

    @property
    def span(self) -> Span:
        return self._literals[0].start, self._literals[-1].end

    @property
    def holes(self) -> Sequence[Span]:
        return [(spelling.start, spelling.end) for spelling in self._spellings if spelling.is_hole]

    def is_code(self) -> bool:
        return _CODE.search(self._data) is not None

    def text(self, start: int, end: int) -> str:
        return decode(self._decoded(start, end))

    def code(self, names: bool = False) -> str:
        """With `names`, a named placeholder is spelled `$name`, which a define can give a value."""
        lines: list[bytes] = []
        origin, number = self.span[0], 1
        for line in _LINE.finditer(self._data):
            wanted = self.source.line(origin + line.start(1))
            if wanted > number and not (lines and lines[-1].rstrip().endswith(b"\\")):
                lines.append(b"\n" * (wanted - number))
                number = wanted
            lines.append(self._decoded(origin + line.start(), origin + line.end(), names))
            number += 1
        return decode(b"".join(lines))

    def find_words(self, *words: str) -> list[int]:
        origin = self.span[0]
        found = set(whole_words(self._data, words, 0, len(self._data)))
        return sorted({origin + at for at in found}.union(super().find_words(*words)))

    def damage_near(self, start: int, end: int) -> list[Span]:
        return [*super().damage_near(start, end), *overlapping(self._positional, start, end)]

    @cached_property
    def _positional(self) -> list[Span]:
        """Holes that are filled by their order, which a rewrite could change."""
        spans = [s[:2] for s in self._spellings if s.is_hole and _POSITIONAL.fullmatch(s.code)]
        self.opaque.update(spans)
        return spans

    def _read(self) -> Iterator[_Spelling]:
        for first, second in pairwise(self._literals):
            yield _Spelling(first.end, second.start, b"")
        data = self.source.data
        for start, end, style in self._literals:
            holes = {"{": _FIELD, "%": _PERCENT}.get(style.holes, _SUBSTITUTE)
            pattern = re.compile(b"|".join(filter(None, (style.escapes, holes))), re.DOTALL)
            for found in pattern.finditer(data[start:end]):
                span = start + found.start(), start + found.end()
                if found[0] in (b"{{", b"}}", b"%%"):
                    yield _Spelling(*span, found[0][:1])
                elif not found[0].startswith(b"\\"):
                    yield _Spelling(*span, data[span[0] : span[1]], is_hole=True)
                elif (code := _unescaped(found[0])) is not None:
                    yield _Spelling(*span, code)

    @cached_property
    def _data(self) -> bytes:
        origin = self.span[0]
        data = bytearray(self.source.data[origin : self.span[1]])
        backslash = None  # one that was escaped, which has to touch the character that it escapes
        for start, end, code, is_hole in self._spellings:
            width = end - start
            data[start - origin : end - origin] = (
                b"HOLE".ljust(width, b"_")[:width] if is_hole else code.rjust(width)
            )
            if backslash == start and code and not is_hole and width > len(code):
                data[start - origin - 1], data[end - origin - len(code) - 1] = b" \\"
                backslash = None
            else:
                backslash = end if code == b"\\" else None
        return bytes(data)

    def _decoded(self, start: int, end: int, names: bool = False) -> bytes:
        chunks = []
        for spelling in touching(self._spellings, start, end):
            if spelling.start < end and start < spelling.end:
                named = _NAMED.fullmatch(spelling.code) if names and spelling.is_hole else None
                chunks += [
                    self.source.data[start : max(start, spelling.start)],
                    b"$" + named[1] if named else spelling.code,
                ]
                start = spelling.end
        return b"".join([*chunks, self.source.data[start : max(start, end)]])

    def _fit(self, start: int, end: int, data: bytes) -> bytes:
        style, last = self._style(start), self._style(end)
        data = self._continued(start, end, data)
        near = touching(self._spellings, start, end) if start < end else self._spellings
        holes = sorted({s.code for s in near if s.is_hole and len(s.code) > 2}, key=len, reverse=True)
        # Where lines end in an escape, or must, a real line break would not be the local custom.
        first = holder(self._literals, start) or self._literals[0]
        broken = not style.one_line and self.source.data.find(b"\n", first.start, first.end) >= 0
        newline = self.source.newline(start) if broken or not style.escapes else b"\\n"
        pattern = re.compile(b"|".join([*map(re.escape, holes), _SPECIAL.pattern]))
        data = pattern.sub(_escaper(style, newline), data)
        return data if last == style else data + style.closing + last.opening

    def _style(self, offset: int) -> Style:
        return (touching(self._literals, offset, offset) or self._literals)[0].style


def _escaper(style: Style, newline: bytes) -> Callable[[re.Match[bytes]], bytes]:
    def escape(found: re.Match[bytes]) -> bytes:
        text = found[0]
        if text == b"\n":
            return newline
        if text in {"{": (b"{", b"}"), "%": (b"%",)}.get(style.holes, ()):
            return text * 2
        if style.escapes and text == b"\\":
            return b"\\\\"
        if style.escapes and text == style.closing[:1]:
            # Between triple quotes, one is safe unless it could join others.
            safe = len(style.closing) == 3 and found.string[found.end() : found.end() + 1] not in (text, b"")
            return text if safe else b"\\" + text
        return text

    return escape


def _unescaped(escape: bytes) -> bytes | None:
    """What an escape stands for; None if it stands for itself."""
    if escape[1] in b"\r\n":
        return b""
    if len(escape) == 2 and escape[1] in _SIMPLE:
        return bytes([_SIMPLE[escape[1]]])
    if found := _HEX.fullmatch(escape):
        number = int(found[1] or found[2] or found[3], 16)
    elif escape[1] in b"01234567":
        number = int(escape[1:], 8)
    else:
        return None
    if number == 0:  # the end of a C string
        return b""
    return chr(number).encode("utf-8", "replace") if number < 0x110000 else None

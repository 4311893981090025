"""Comments and strings, found without a parser."""

import re
from typing import NamedTuple

from kernpatch.syntax.node import Span

_LEXEME = re.compile(rb"""//[^\r\n]*+|/\*|"|'(?:[^'\\\n]|\\.)'""")
_STRING = re.compile(rb'(?:[^"\\]++|\\.)*+"', re.DOTALL)
_RAW = re.compile(rb"(?<!\w)[bc]?r(#*)\Z")
_NESTED = re.compile(rb"/\*|\*/")
_HARMLESS = bytes.maketrans(b'{}()[];,"', b"n" * 9)


class String(NamedTuple):
    start: int  # of the content
    end: int
    hashes: int | None  # None unless it is raw


class Lexed(NamedTuple):
    flat: bytes  # with comments blank and strings filled
    comments: list[Span]
    strings: list[String]
    unclosed: list[Span]


def lex(data: bytes) -> Lexed:
    flat = bytearray(data)
    if data.startswith(b"\xef\xbb\xbf"):
        flat[:3] = b"   "
    comments, strings, unclosed = [], [], []
    at = 0
    while found := _LEXEME.search(data, at):
        start, at = found.span()
        if data[start] == 39:
            flat[start:at] = found[0].translate(_HARMLESS)
            continue
        if data[start] == 34:
            string = _string(data, at)
            if string:
                strings.append(string)
                flat[at : string.end] = b"~" * (string.end - at)
                at = string.end + 1
                continue
        elif end := _comment_end(data, at) if found[0] == b"/*" else at:
            comments.append((start, end))
            flat[start:end] = b" " * (end - start)
            at = end
            continue
        unclosed.append((start, len(data)))
        flat[start:] = b" " * (len(data) - start)
        break
    return Lexed(bytes(flat), comments, strings, unclosed)


def _string(data: bytes, start: int) -> String | None:
    if start > 1 and data[start - 2] in b"r#" and (raw := _RAW.search(data, max(start - 260, 0), start - 1)):
        end = data.find(b'"' + raw[1], start)
        return String(start, end, len(raw[1])) if end >= 0 else None
    rest = _STRING.match(data, start)
    return String(start, rest.end() - 1, None) if rest else None


def _comment_end(data: bytes, start: int) -> int | None:
    depth = 1
    for found in _NESTED.finditer(data, start):
        depth += 1 if found[0] == b"/*" else -1
        if not depth:
            return found.end()
    return None

"""One pass over a file that blanks comments and directives and fills strings, keeping every offset."""

import re
from typing import NamedTuple

from kernpatch.syntax.node import Span
from kernpatch.syntax.tokens import COMMENT

# Every branch starts with a literal, which lets `re` skip to the next candidate.
_INLINE = (
    COMMENT + rb'|"(?<=R")(?P<tag>[^\s()\\"]{0,16})\((?P<raw>.*?)(?:\)(?P=tag)"|\Z)'
    rb'|"(?:[^"\\\n]++|\\\r?.)*+"?'
    rb"|'(?<!\d')(?:[^'\\\n]|\\.){1,12}+'"
)
_DIRECTIVE = (
    rb"""#[ \t]*+(?P<keyword>\w*+)(?:[^\n\\/"']++|\\[ \t]*+\r?\n|"""
    + COMMENT
    + rb"""|"(?:[^"\\\n]++|\\\r?.)*+"?|'(?:[^'\\\n]|\\.){1,12}+'|[^\n])*+"""
)
_IN_DIRECTIVE = re.compile(_INLINE + rb"|\\(?=[ \t]*+\r?\n)", re.DOTALL)
_IN_FILE = re.compile(_IN_DIRECTIVE.pattern + b"|" + _DIRECTIVE, re.DOTALL)
_HARMLESS = bytes.maketrans(b'{}()[];,"#<>', b"n" * 12)
_SLASH, _QUOTE, _HASH, _BACKSLASH = b'/"#\\'


class Directive(NamedTuple):
    start: int
    end: int  # before the line ending
    keyword: bytes
    rest: int  # where what follows the keyword starts


class Lexed(NamedTuple):
    flat: bytes
    comments: list[Span]  # not those inside directives
    directives: list[Directive]
    unclosed: list[Span]


def lex(data: bytes, *, in_directive: bool = False) -> Lexed:
    flat = bytearray(data)
    if data.startswith(b"\xef\xbb\xbf"):
        flat[:3] = b"   "
    comments, directives, unclosed = [], [], []
    for found in (_IN_DIRECTIVE if in_directive else _IN_FILE).finditer(data):
        start, end = found.span()
        first = data[start]
        if first == _SLASH:
            if data[end - 1] == 13:
                end -= 1
            flat[start:end] = b" " * (end - start)
            comments.append((start, end))
        elif first == _QUOTE:
            start, end = (start + 1, end - 1) if found["raw"] is None else found.span("raw")
            flat[start:end] = b"~" * (end - start)
        elif first == _HASH:
            if not flat[flat.rfind(b"\n", 0, start) + 1 : start].strip():
                if data[end - 1] == 13:
                    end -= 1
                flat[start:end] = b" " * (end - start)
                directives.append(Directive(start, end, found["keyword"], found.end("keyword")))
        elif first == _BACKSLASH:
            flat[start] = 32
        else:
            flat[start:end] = found[0].translate(_HARMLESS)
    if comments and data.startswith(b"/*", comments[-1][0]) and data.find(b"*/", comments[-1][0] + 2) < 0:
        unclosed.append(comments[-1])
    return Lexed(bytes(flat), comments, directives, unclosed)

"""Comments, strings and the bounds of statements, found without a parser."""

import re
from itertools import pairwise
from typing import NamedTuple

from kernpatch.syntax.node import Span

_ASCII = bytes(range(128)) + b"z" * 128
_LEXEME = re.compile(
    rb"#[^\r\n]*+"
    rb'|"""(?:[^"\\]++|\\.|"(?!""))*+"""'
    rb"|'''(?:[^'\\]++|\\.|'(?!''))*+'''"
    rb'|"(?:[^"\\\n]++|\\\r?.)*+"?'
    rb"|'(?:[^'\\\n]++|\\\r?.)*+'?",
    re.DOTALL,
)
_CLAUSE = re.compile(rb"(?:else|elif|except|finally)\b")
_DEFINITION = re.compile(rb"(?:def|class|async def)\s")


class Lexed(NamedTuple):
    text: bytes  # ASCII for the parser, byte for byte
    flat: bytes  # the same, with comments blank and strings all quotes
    comments: list[Span]
    strings: list[Span]  # from quote to quote, without a prefix


def lex(data: bytes) -> Lexed:
    text = data.translate(_ASCII)
    if data.startswith(b"\xef\xbb\xbf"):
        text = b"\n\n\n" + text[3:]
    flat = bytearray(text)
    comments: list[Span] = []
    strings: list[Span] = []
    for found in _LEXEME.finditer(text):
        start, end = span = found.span()
        is_comment = text[start] == ord("#")
        (comments if is_comment else strings).append(span)
        flat[start:end] = (b" " if is_comment else b'"') * (end - start)
    return Lexed(text, bytes(flat), comments, strings)


def statements(flat: bytes, start: int, end: int, indent: bytes = b"") -> list[Span]:
    """The statements of `start:end`, which begins a line, that stand at `indent`."""
    starts: list[int] = []
    depth, seen, decorated = 0, start, False
    line = re.compile(rb"(?:^|\n)\f*" + indent + rb"(?=[^\s)\]}])")
    for found in line.finditer(flat, max(start - 1, 0), end):
        at = found.end()
        between = flat[seen:at]
        depth += sum(map(between.count, b"([{")) - sum(map(between.count, b")]}"))
        seen = at
        if depth > 0 and not _DEFINITION.match(flat, at):  # else a bracket was left open
            continue
        depth = 0
        continued = flat.endswith((b"\\", b"\\\r"), 0, found.start())
        if not (starts and (continued or _CLAUSE.match(flat, at) or decorated)):
            starts.append(at)
        decorated = flat[at] == ord("@")
    first = end - len(flat[start:end].lstrip())
    if first < (starts[0] if starts else end):  # wrongly indented, which the parser will say
        starts.insert(0, first)
    return [(at, at + len(flat[at:after].rstrip())) for at, after in pairwise([*starts, end])]

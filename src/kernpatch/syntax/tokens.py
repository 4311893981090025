"""A scanner for C, C++ and CUDA tokens. It needs no tree, so it also sees what the parser could not."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

COMMENT = rb"//[^\n\\]*+(?:\\(?:\r?\n)?[^\n\\]*+)*+|/\*[^*]*+(?:\*(?!/)[^*]*+)*+(?:\*/)?"
_RAW = rb'"(?<=R")(?P<tag>[^\s()\\"]{0,16})\(.*?\)(?P=tag)"'
NOT_CODE = re.compile(
    b"|".join((COMMENT, _RAW, rb'"(?:[^"\\\n]|\\.)*+"', rb"'(?:[^'\\\n]|\\.){1,4}'")), re.DOTALL
)
_TOKEN = re.compile(
    rb"(?P<comment>" + COMMENT + rb")"
    rb'|(?P<string>(?:u8|[uUL])?(?:R"(?P<tag>[^\s()\\"]{0,16})\(.*?(?:\)(?P=tag)"|\Z)|"(?:[^"\\\n]|\\\r?.)*+"))'
    rb"|(?P<char>(?:u8|[uUL])?'(?:[^'\\\n]|\\.){1,12}+')"
    rb"|(?P<number>\.?\d(?:[eEpP][+-]|'?\w|\.)*+)"
    rb"|(?P<name>[A-Za-z_$\x80-\xff][\w$\x80-\xff]*+)"
    rb"|(?P<punctuation><<<|>>>|<<=|>>=|\.\.\.|->|::|##|\+\+|--|<<|>>|&&|\|\||[-+*/%&|^<>=!]=|[^\s\\])",
    re.DOTALL,
)


class Token(NamedTuple):
    kind: str  # comment, string, char, number, name or punctuation
    text: str
    start: int
    end: int


def scan(data: bytes, start: int = 0, end: int | None = None, *, comments: bool = False) -> Iterator[Token]:
    """The tokens of `data[start:end]`. White space and line continuations are none; `>>>` is always one."""
    if start == 0 and data.startswith(b"\xef\xbb\xbf"):
        start = 3
    for found in _TOKEN.finditer(data, start, len(data) if end is None else end):
        kind = found.lastgroup or ""
        if comments or kind != "comment":
            yield Token(kind, found.group().decode("utf-8", "surrogateescape"), *found.span())


@lru_cache(maxsize=1024)
def without_comments(data: bytes) -> bytes:
    """With spaces in their place."""
    return NOT_CODE.sub(lambda m: b" " * len(m[0]) if m[0].startswith(b"/") else m[0], data)


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())

"""The string literals of a Python file, with those that are concatenated as one. Docstrings are left out."""

import re
from collections.abc import Sequence

from kernpatch.model.source import Source
from kernpatch.syntax.document import Document
from kernpatch.syntax.embedded import Literal, Style, documents
from kernpatch.syntax.python.lexing import Lexed

_ESCAPE = rb"\\(?:\r?\n|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[0-7]{1,3}|[^{}%])"
_PREFIX = re.compile(rb"(?<!\w)[rRbBuUfF]{1,2}\Z")
_JOINT = re.compile(rb"[\s\\]*\+?[\s\\]*")
_FORMATTED = re.compile(rb"[\s\\]*\)?\s*(?:(\.format(?:_map)?\s*\()|%)")


def in_python(source: Source, lexed: Lexed) -> Sequence[Document]:
    flat = lexed.flat
    groups: list[list[Literal]] = []
    depth = seen = 0
    skipping = False
    for start, end in lexed.strings:
        found = _PREFIX.search(flat, max(start - 2, 0), start)
        prefix = found[0] if found else b""
        gap = flat[seen : start - len(prefix)]
        depth = max(depth + sum(map(gap.count, b"([{")) - sum(map(gap.count, b")]}")), 0)
        head, newline, indent = gap.rpartition(b"\n")
        starts_statement = (
            not depth and (newline or not seen) and not indent.strip() and not head.rstrip().endswith(b"\\")
        )
        if starts_statement or not seen or not _JOINT.fullmatch(gap):
            skipping = bool(starts_statement)
            groups.append([])
        seen = end
        if not skipping:
            quote = source.data[start : start + 1]
            quote *= 3 if end - start >= 6 and source.data.startswith(quote * 3, start) else 1
            escapes, holes = b"" if b"r" in prefix.lower() else _ESCAPE, "{" if b"f" in prefix.lower() else ""
            style = Style(b" " + prefix + quote, quote, escapes, holes, one_line=len(quote) == 1)
            groups[-1].append(Literal(start + len(quote), end - len(quote), style))
    return documents(source, [_formatted(flat, group) for group in groups if group])


def _formatted(flat: bytes, group: list[Literal]) -> list[Literal]:
    call = _FORMATTED.match(flat, group[-1].end + len(group[-1].style.closing))
    if call is None:
        return group
    return [
        literal._replace(style=literal.style._replace(holes="{" if call[1] else "%")) for literal in group
    ]

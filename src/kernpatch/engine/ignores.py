"""`kernpatch: ignore` comments."""

import re
from collections.abc import Collection

from kernpatch.syntax.document import Document, Span

_DIRECTIVE = re.compile(rb"kernpatch:[ \t]*ignore(-file)?(?:[ \t]*\[([^\]\n]*)\])?(?![\w-])")
_NOT_ATTACHED = re.compile(
    rb"[ \t]*(\r?\n|\Z|#[ \t]*(include|pragma[ \t]+once|ifndef)|use |import |from |\"\"\")"
)
_CODE = re.compile(rb"[^\s\xef\xbb\xbf]")
_PUNCTUATION = re.compile(rb"[()\[\]\n]")
_PREAMBLE = re.compile(rb'#\[|@|(template\s*<[^{;]*?>|extern[ \t]*"C")[ \t]*\r?\n')
# A line goes on if it ends with an operator or a backslash, or if the next one starts with an operator.
_OPEN_END = re.compile(rb"(?:[=\\]|&&|\|\||(?<!import) [-+*/?])[ \t\r]*\Z")
_OPEN_START = re.compile(rb"[ \t]*(?:\.[a-z_]|<<<|[-+/?:=] |&&|\|\|)")


def ignored_spans(document: Document, names: Collection[str]) -> list[Span]:
    """The parts of a file that its comments close to a step with these names."""
    data = document.source.data
    if b"kernpatch:" not in data:
        return []
    spans = []
    for part in (document, *document.embedded):
        comments = dict(part.comments)
        for start, end in comments.items():
            for found in _DIRECTIVE.finditer(data, start, end):
                listed = [name.strip() for name in (found[2] or b"").decode(errors="replace").split(",")]
                if found[2] is None or any(name in names for name in listed):
                    spans.append((0, len(data)) if found[1] else _reach(part, comments, start, end))
    return spans


def _reach(document: Document, comments: dict[int, int], start: int, end: int) -> Span:
    """What one comment covers: its own line or the next, the function that starts there, or the file."""
    data = document.source.data
    line_start = data.rfind(b"\n", 0, start) + 1
    code = _next_code(data, comments, line_start)
    alone = code > start
    if (
        alone
        and _next_code(data, comments, 0) > start
        and _NOT_ATTACHED.match(data, _line_end(data, end - 1))
    ):
        return 0, len(data)
    first = data.rfind(b"\n", 0, code) + 1
    last = _statement_end(data, code) if alone else _line_end(data, start)
    if alone:  # attributes, decorators and template heads stand between a comment and its function
        while (head := _PREAMBLE.match(data, code)) and last < len(data):
            code = _next_code(data, comments, max(last, head.end()))
            last = _statement_end(data, code)
    for function in document.functions:
        header_ends = function.body.start + (document.language != "python")
        opens_here = first <= function.node.start < last
        if opens_here or (not alone and function.node.start <= code < header_ends):
            return min(first, function.node.start), max(last, function.node.end)
    return first, last


def _next_code(data: bytes, comments: dict[int, int], offset: int) -> int:
    while found := _CODE.search(data, offset):
        if found.start() not in comments:
            return found.start()
        offset = comments[found.start()]
    return len(data)


def _line_end(data: bytes, offset: int) -> int:
    return data.find(b"\n", offset) + 1 or len(data)


def _statement_end(data: bytes, offset: int) -> int:
    """The end of the first line that does not go on, and on which the brackets since `offset` are closed."""
    depth = 0
    for found in _PUNCTUATION.finditer(data, offset):
        if found[0] != b"\n":
            depth += 1 if found[0] in b"([" else -1
        elif depth <= 0 and not _goes_on(data, found.start()):
            return found.end()
    return _line_end(data, offset)


def _goes_on(data: bytes, newline: int) -> bool:
    tail = data[max(0, newline - 16) : newline].rpartition(b"\n")[2]
    return bool(_OPEN_END.search(tail) or _OPEN_START.match(data, newline + 1))

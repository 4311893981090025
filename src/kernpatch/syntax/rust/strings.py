"""The string literals of a Rust file, with the parts of a `concat!` as one."""

import re
from collections.abc import Sequence

from kernpatch.model.source import Source
from kernpatch.syntax.document import Document
from kernpatch.syntax.embedded import Literal, Style, documents
from kernpatch.syntax.rust.lexing import Lexed

_ESCAPE = rb"\\(?:\r?\n\s*|x[0-9a-fA-F]{2}|u\{[0-9a-fA-F]+\}|.)"
_FORMAT = re.compile(
    rb"(?:(?:format|formatdoc|format_args)!\s*[({]|write(?:ln|doc)?!\s*\([^,()]*,)\s*(?:r#*)?\Z"
)
_CONCAT = re.compile(rb"concat!\s*\(\s*(?:r#*)?\Z")
_COMMA = re.compile(rb"#*\s*,\s*(?:r#*)?")
_DOC = re.compile(rb"doc\s*=\s*(?:r#*)?\Z")
_BEFORE = 200  # bytes searched for the macro that a string is given to


def in_rust(source: Source, lexed: Lexed) -> Sequence[Document]:
    groups: list[list[Literal]] = []
    concatenated = False
    for start, end, hashes in lexed.strings:
        before = lexed.flat[max(start - _BEFORE, 0) : start - 1]
        if _DOC.search(before):
            continue
        holes = "{" if _FORMAT.search(before) else ""
        if hashes is None:
            style = Style(b', "', b'"', _ESCAPE, holes)
        else:
            style = Style(b", r" + b"#" * hashes + b'"', b'"' + b"#" * hashes, b"", holes)
        if not (concatenated and _COMMA.fullmatch(lexed.flat, groups[-1][-1].end + 1, start - 1)):
            concatenated = _CONCAT.search(before) is not None
            groups.append([])
        groups[-1].append(Literal(start, end, style))
    return documents(source, groups)

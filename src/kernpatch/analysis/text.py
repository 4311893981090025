"""C++ code as text for a regex to search: without comments, strings and line continuations."""

import re

from kernpatch.analysis.macros import Define
from kernpatch.model.source import decode, encode
from kernpatch.syntax.document import Document, Function, Macro
from kernpatch.syntax.tokens import NOT_CODE

_CONTINUATION = re.compile(r"\\\r?\n")


def code_of(document: Document, start: int, end: int) -> str:
    return _code_in(encode(document.text(start, end)))


def body_code(function: Function) -> str:
    return code_of(function.body.document, function.body.start, function.body.end)


def macro_code(macro: Macro) -> str:
    return code_of(macro.body.document, *macro.body_span).strip() if macro.body else ""


def define_code(define: Define) -> str:
    return _code_in(define.unit.data[define.start : define.end]).strip()


def _code_in(data: bytes) -> str:
    code = decode(NOT_CODE.sub(lambda found: found[0] if found[0].startswith(b"'") else b" ", data))
    return _CONTINUATION.sub(" ", code).replace("<< <", "<<<")  # some formatters split it

"""C++ code as text for a regex to search: without comments, strings and line continuations."""

import re

from kernpatch.analysis.macros import Define
from kernpatch.syntax.document import Document, Function, Macro

_NOT_CODE = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|\\\r?\n', re.DOTALL)


def code_of(document: Document, start: int, end: int) -> str:
    return _code_in(document.text(start, end))


def body_code(function: Function) -> str:
    return code_of(function.body.document, function.body.start, function.body.end)


def macro_code(macro: Macro) -> str:
    return code_of(macro.body.document, *macro.body_span).strip() if macro.body else ""


def define_code(define: Define) -> str:
    return _code_in(define.unit.data[define.start : define.end].decode(errors="replace")).strip()


def _code_in(text: str) -> str:
    return _NOT_CODE.sub(" ", text).replace("<< <", "<<<")  # some formatters split it

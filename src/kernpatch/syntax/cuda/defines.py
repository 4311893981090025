"""`#define`: its name and parameters, its body as a tree, and edits inside it."""

import re
from functools import partial

from kernpatch.syntax.cuda import parsing
from kernpatch.syntax.cuda.lexing import Directive, lex
from kernpatch.syntax.cuda.vocabulary import Vocabulary
from kernpatch.syntax.document import Macro
from kernpatch.syntax.limits import MAX_DECLARATION
from kernpatch.syntax.node import Built, Span
from kernpatch.syntax.pieces import Parsed
from kernpatch.syntax.treesitter import Masked

NAME = re.compile(rb"(?:\s|\\\r?\n)*+([\w$]++)")
_HEAD = re.compile(rb"\s*+([\w$]++)(?:\(([^)]*+)\))?\s*+")
_PASTE = re.compile(rb"(?<=[\w$])\s*+##\s*+(?=[\w$])")
_NUMBER_PASTED = re.compile(rb"(?<=[\w$])\s*+##\s*+\.\w*|(?<=\.)\s*+##\s*+(?=\w)")
_STRINGIZE = re.compile(rb"#\s*+(?=[\w$])")
_OPTIONAL = re.compile(rb"__VA_OPT__\s*\((\s*,\s*)\)")
_CASE = re.compile(rb"(?:case|default)\b")
_ELSE = re.compile(rb"else\b")
_BARE_NEWLINE = re.compile(rb"(?<!\\)\n")


def flat_body(data: bytes, directive: Directive) -> tuple[re.Match[bytes], bytes] | None:
    """The name and parameters, with offsets from `directive.rest`, and the body without comments."""
    flat = lex(data[directive.rest : directive.end], in_directive=True).flat
    head = _HEAD.match(flat)
    return (head, flat[head.end() :].rstrip()) if head else None


def read_macro(file: Masked, data: bytes, directive: Directive, words: Vocabulary) -> Macro | None:
    found = flat_body(data, directive)
    if found is None:
        return None
    head, body = found
    start = directive.rest + (head.end() if body else len(head[0].rstrip()))
    names = (
        None
        if head[2] is None
        else [name.strip() for name in head[2].decode("latin-1").split(",") if name.strip()]
    )
    span = file.place(start, start + len(body))
    parse = partial(_parse, file, body, start + file.origin, span, words)
    return Macro(head[1].decode(), names, file.place(directive.start, directive.end), span, parse)


def _parse(file: Masked, body: bytes, origin: int, span: Span, words: Vocabulary) -> Parsed:
    if not body:
        return Parsed(())
    root = Built(file.document, "macro_body", *span)
    if len(body) > MAX_DECLARATION:
        return Parsed([root], [span])
    if b"#" in body:
        for pattern in (_PASTE, _NUMBER_PASTED):
            body = pattern.sub(lambda found: b"_" * len(found[0]), body)
        body = _STRINGIZE.sub(lambda found: b"_" * len(found[0]), body.replace(b"##", b"  "))
    body = _OPTIONAL.sub(lambda found: b",".rjust(len(found[0])), body)
    contexts = [parsing.BLOCK, parsing.CLASS, parsing.LIST]
    if b";" not in body or body.startswith(b"("):
        contexts = [parsing.EXPRESSION, *contexts, parsing.TYPE, parsing.SPECIFIERS]
        if body.endswith(b"}"):
            contexts[:2] = parsing.BLOCK, parsing.EXPRESSION
    if _CASE.match(body):
        contexts = [parsing.CASES]
    elif _ELSE.match(body):
        contexts = [parsing.ELSE]
    masked = Masked(file.document, body, origin, file.escapes)
    parsed = parsing.parse_piece(masked, 0, len(body), root, words, contexts)
    root.parts += parsed.nodes
    return Parsed([root], parsed.unparsed)


def continued(code: bytes) -> bytes:
    """`code` as it must be written inside a directive. A line comment would swallow the lines after it."""
    for start, end in reversed(lex(code, in_directive=True).comments):
        if code.startswith(b"//", start) and b"\n" not in code[start:end]:
            code = (
                code[:start]
                + b"/* "
                + code[start + 2 : end].strip().replace(b"*/", b"* /")
                + b" */"
                + code[end:]
            )
    return _BARE_NEWLINE.sub(rb" \\\n", code)

"""LibCST's nodes with true byte offsets.

LibCST's own positions are slow and count regenerated text. Here its code generator names the tokens, and
each is looked up in the file.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import fields
from functools import cache
from typing import Any

import libcst
from libcst._nodes.internal import CodegenState

from kernpatch.syntax.document import Document
from kernpatch.syntax.node import Built, Node
from kernpatch.syntax.tokens import word_set

_BLANK = re.compile(r"(?:[\s\\]++|#[^\r\n]*+)*+")
_LAYOUT = word_set("SimpleWhitespace ParenthesizedWhitespace TrailingWhitespace EmptyLine Newline Comment")
_PUNCTUATION = word_set(
    "Comma Dot Colon Semicolon AssignEqual LeftParen RightParen LeftSquareBracket RightSquareBracket "
    "LeftCurlyBrace RightCurlyBrace"
)
_LEAVES = frozenset(["Name", "Integer", "Float", "Imaginary", "SimpleString", "Ellipsis"])
_VERBATIM = frozenset(["FormattedStringText", "TemplatedStringText"])
_OWN_PARENTHESES = frozenset(["Tuple", "GeneratorExp"])
_NOTHING = nullcontext()
_FRAMES = 20_000  # calls between Python functions take no C stack


class LostError(Exception):
    """The generated tokens are not those of the file."""


def parse_statements(document: Document, text: str, start: int, lead: str = "") -> list[Node] | None:
    """The statements in `text`, which stands at `start`; None if it does not parse.

    With a `lead`, which opens a block and indents its first line, `text` is the content of that block.
    """
    try:
        with _deep():
            body: Any = libcst.parse_module(lead + text + "\n").body
            state = _Placer(document, text, start)
            if lead and len(body) != 1:
                return None
            for statement in body[0].body.body if lead else body:
                statement._codegen(state)
    except (
        libcst.ParserSyntaxError,
        libcst.CSTValidationError,
        libcst.CSTLogicError,
        RecursionError,
        LostError,
    ):
        return None
    return list(state.found)


@contextmanager
def _deep() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _FRAMES))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


@cache
def _field_names(kind: type[libcst.CSTNode]) -> list[str]:
    return [f.name for f in fields(kind) if "whitespace" not in f.name and f.name not in ("lpar", "rpar")]


def _roles(node: libcst.CSTNode) -> dict[int, str]:
    roles = {}
    for name in _field_names(type(node)):
        value = getattr(node, name)
        if type(value) in (tuple, list):
            for item in value:
                roles[id(item)] = name
        else:
            roles[id(value)] = name
    return roles


class _Placer(CodegenState):
    def __init__(self, document: Document, text: str, origin: int) -> None:
        super().__init__(default_indent="", default_newline="")
        self.document = document
        self.text = text
        self.origin = origin
        self.at = 0
        self.found: list[Built] = []  # the parts so far of the innermost open node
        self.open: list[tuple[str, list[Built]]] = []
        self.made_from: dict[Built, int] = {}
        self.muted = 0

    def add_indent_tokens(self) -> None:
        pass

    def record_syntactic_position(self, *_: Any, **__: Any) -> AbstractContextManager[None]:  # type: ignore[override]
        return _NOTHING

    def add_token(self, value: str) -> None:
        if self.muted:
            return
        kind = self.open[-1][0]
        for token in (value,) if kind in _LEAVES or kind in _VERBATIM else value.split():
            if not self.text.startswith(token, self.at):
                self.at = _BLANK.match(self.text, self.at).end()  # type: ignore[union-attr]
                if not self.text.startswith(token, self.at):
                    raise LostError
            start = self.origin + self.at
            self.at += len(token)
            self.found.append(Built(self.document, token, start, start + len(token), named=False))

    def before_codegen(self, node: libcst.CSTNode) -> None:
        kind = type(node).__name__
        if kind in _LAYOUT:
            self.muted += 1
        elif kind not in _PUNCTUATION:
            self.open.append((kind, self.found))
            self.found = []

    def after_codegen(self, node: libcst.CSTNode) -> None:
        kind = type(node).__name__
        if kind in _LAYOUT:
            self.muted -= 1
        elif kind not in _PUNCTUATION:
            parts, self.found = self.found, self.open.pop()[1]
            # LibCST gives a separator to the item before it; here it belongs to the list.
            separated = getattr(node, "comma", None) or getattr(node, "semicolon", None)
            separator = (
                [parts.pop()] if isinstance(separated, libcst.CSTNode) and parts[-1].kind in ",;" else []
            )
            built = self._build(node, kind, parts)
            self.made_from[built] = id(node)
            self.found += [built, *separator]

    def _build(self, node: libcst.CSTNode, kind: str, parts: list[Built]) -> Built:
        opening = getattr(node, "lpar", ())
        pairs = len(opening) if opening and type(opening) in (tuple, list) and parts[0].kind == "(" else 0
        if pairs and kind in _OWN_PARENTHESES:
            pairs -= 1
        own = parts[pairs : len(parts) - pairs]
        built = self._join(kind, own)
        if kind in _LEAVES or kind in _VERBATIM:
            built.parts = []
        else:
            roles = _roles(node)
            for part in own:
                if part.named:
                    part.role = roles.get(self.made_from.pop(part, 0))
        for index in reversed(range(pairs)):
            built.role = "value"
            built = self._join("Parenthesized", [parts[index], built, parts[-1 - index]])
        return built

    def _join(self, kind: str, parts: list[Built]) -> Built:
        here = self.origin + self.at
        built = Built(
            self.document, kind, parts[0].start if parts else here, parts[-1].end if parts else here
        )
        built.parts += parts
        for part in parts:
            part.parent = built
        return built

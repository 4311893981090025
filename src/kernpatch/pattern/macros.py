"""What C's preprocessor means for an edit: parameters stand for unknown text, and a directive needs its line."""

import re

from kernpatch.pattern.errors import CannotEdit
from kernpatch.pattern.precedence import ATOM, LIST_ITEM, binding
from kernpatch.preprocess.arguments import definitions
from kernpatch.syntax.document import Document
from kernpatch.syntax.node import Node

_CONDITIONAL = re.compile(rb"\n[ \t]*#[ \t]*(if|el|endif)")
_OPERATIONS = frozenset(
    f"{word}_expression" for word in ("binary", "unary", "pointer", "cast", "conditional", "assignment")
)


def parameters_at(node: Node) -> frozenset[str]:
    """The parameters of the `#define` that `node` stands in."""
    macro = node.document.macro_at(node.start) if node.document.language == "cuda" else None
    if macro is None or macro.parameters is None:
        return frozenset()
    return frozenset(name.strip(". ") or "__VA_ARGS__" for name in macro.parameters)


def require_own_ends(document: Document, start: int, end: int) -> None:
    """Refuse to put code right beside a loop's body that is an `#if`: a directive needs its line to itself."""
    ends = (at for at in (start, end - 1) if document.language == "cuda" and start < end)
    if any(document.directives_in(at, at) and not document.macro_at(at) for at in ends):
        raise CannotEdit("an `#if` is the body of its loop or `if`; give that body braces first")


def require_whole_conditionals(document: Document, start: int, end: int) -> None:
    """Refuse to move or remove code that holds only part of an `#if`."""
    require_own_ends(document, start, end)
    depth = 0
    for word in _CONDITIONAL.findall(document.source.data, start, end) if document.language == "cuda" else ():
        depth += (word == b"if") - (word == b"endif")
        if depth < (word == b"el"):
            depth = -1
            break
    if depth:
        raise CannotEdit("the match holds only part of an `#if`")


def expanded_level(node: Node) -> int:
    """The loosest that `node` can bind once the macro names at its surface are replaced."""
    parameters, level, stack = parameters_at(node), ATOM, [node]
    while stack:
        part = stack.pop()
        if part.kind in _OPERATIONS:
            stack.extend(part.children)
        elif part.kind == "identifier" and part.text in parameters:
            return LIST_ITEM
        elif part.kind in ("identifier", "call_expression"):
            name = part.parts[0] if part.parts else part
            for macro in definitions(node.document, name.text) if name.kind == "identifier" else ():
                if macro.body is not None and len(macro.body.children) == 1:
                    level = min(level, binding(macro.body.children[0]).level)
    return level

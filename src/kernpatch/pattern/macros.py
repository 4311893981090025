"""What C's preprocessor means for an edit: parameters stand for unknown text, and commas split arguments."""

import re
from functools import lru_cache

from kernpatch.model.source import encode
from kernpatch.pattern.errors import CannotEdit
from kernpatch.pattern.precedence import ATOM, LIST_ITEM, binding
from kernpatch.syntax.document import Document, Macro
from kernpatch.syntax.node import Node

# A check has to be a macro to report its caller's line, however it is spelt.
_MACRO_NAME = re.compile(r"_*[A-Z][A-Z0-9_]+|assert|(?i:\w*(che?c?k|assert|safe_?call)(cu\w*|err\w*)?)")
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


def definitions(document: Document, name: str) -> list[Macro]:
    """The `#define`s of `name` in this file."""
    macros = (document.macro_at(offset) for offset in _defined(document).get(encode(name), ()))
    return [macro for macro in macros if macro is not None and macro.name == name]


@lru_cache(maxsize=2)
def _defined(document: Document) -> dict[bytes, list[int]]:
    offsets: dict[bytes, list[int]] = {}
    for found in re.compile(rb"define[ \t]+(\w+)").finditer(document.source.data, *document.span):
        offsets.setdefault(found.group(1), []).append(found.start(1))
    return offsets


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


def split_arguments(document: Document, call: Node) -> list[Node]:
    """The arguments of `call`, in `document` or in a template for it, that a macro would split at a comma.

    Those that go to its `...` are put together again.
    """
    if call.kind != "call_expression" or call.parts[0].kind != "identifier":
        return []
    name, given = call.parts[0].text, call.parts[-1].children
    if macros := definitions(document, name):
        lists = [macro.parameters or () for macro in macros]
        return given[
            : max(len(p) - 1 if p and p[-1].endswith("...") else len(p) and len(given) for p in lists)
        ]
    if name.endswith("LaunchKernelGGL"):
        return given[:5]
    return given if _MACRO_NAME.fullmatch(name) else []


def in_macro_argument(node: Node) -> bool:
    """Whether a comma put at `node` would end a macro's argument."""
    for parent in node.ancestors():
        if any(part.kind == "(" and part.end <= node.start for part in parent.parts[:2]):
            closer = next((part for part in parent.parts if part.kind == ")"), None)
            if closer is not None and closer.start >= node.end:
                return parent.parent is not None and any(
                    argument.contains(node) for argument in split_arguments(node.document, parent.parent)
                )
    return False

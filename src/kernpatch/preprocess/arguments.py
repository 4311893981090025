"""Where a comma would split a macro's argument."""

import re
from collections.abc import Callable
from contextvars import ContextVar

from kernpatch.syntax.document import Document, Macro
from kernpatch.syntax.node import Node

# A check has to be a macro to report its caller's line, however it is spelt.
_MACRO_NAME = re.compile(r"_*[A-Z][A-Z0-9_]+|assert|(?i:\w*(che?c?k|assert|safe_?call)(cu\w*|err\w*)?)")


Lookup = Callable[[Document, str], list[Macro]]
# Set while a step runs. `replace` and its kin are given a node alone, which does not know its project.
VISIBLE_MACROS: ContextVar[Lookup] = ContextVar("visible macros")


def definitions(document: Document, name: str) -> list[Macro]:
    """The `#define`s of `name` in this file and, in a project, in its headers."""
    lookup = VISIBLE_MACROS.get(None)
    return lookup(document, name) if lookup else [macro for macro in document.macros if macro.name == name]


def split_arguments(document: Document, call: Node) -> list[Node]:
    """The arguments of `call`, in `document` or in a template for it, that a macro would split at a comma.

    Those that go to its `...` are put together again, unless it hands them to another macro.
    """
    if call.kind != "call_expression" or call.parts[0].kind != "identifier":
        return []
    name, given = call.parts[0].text, call.parts[-1].children
    if macros := definitions(document, name):
        if any(_forwards(document, macro) for macro in macros):
            return given
        lists = [macro.parameters or () for macro in macros]
        return given[
            : max(len(p) - 1 if p and p[-1].endswith("...") else len(p) and len(given) for p in lists)
        ]
    if name.endswith("LaunchKernelGGL"):
        return given[:5]
    return given if _MACRO_NAME.fullmatch(name) else []


def _forwards(document: Document, macro: Macro) -> bool:
    """Whether it is another name for a macro, or passes its `...` to one."""
    body = macro.body.document.text(*macro.body_span) if macro.body else ""
    if macro.parameters is None:
        names = [body.strip()]
    else:
        pack = next((it.strip(". ") or "__VA_ARGS__" for it in macro.parameters if it.endswith("...")), None)
        names = re.findall(rf"(\w+)\s*\([^()]*\b{pack}\b", body) if pack else []
    return any(_MACRO_NAME.fullmatch(it) or definitions(document, it) for it in names)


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

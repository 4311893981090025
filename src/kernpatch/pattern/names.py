"""Python names through imports: whether code means a pattern's name, and how a file spells a template's."""

import re
from functools import lru_cache

from kernpatch.model.source import decode
from kernpatch.pattern.errors import CannotEdit
from kernpatch.pattern.imports import Binding, python_imports
from kernpatch.pattern.view import dotted_name, is_member
from kernpatch.syntax.document import Document
from kernpatch.syntax.node import Node

# A pattern that starts with one of these means the module, not whatever a file imports under its name.
_MODULES = frozenset({"numpy", "cupy", "torch", "triton", "jax", "numba", "scipy", "math"})
_IMPORT = re.compile(rb"(?:\bfrom[ \t]+[\w.]++[ \t]+|\b)import[ \t]*(?:\([^)]*+\)|(?:\\\r?\n|[^\n#;])*+)")


@lru_cache(maxsize=2)
def _imports_text(document: Document) -> str:
    return decode(b" ; ".join(_IMPORT.findall(document.source.data)))


@lru_cache(maxsize=2)
def _imported_words(document: Document) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", _imports_text(document)))


def aliases(document: Document, word: str) -> list[str]:
    """The names that `word` is imported as."""
    return re.findall(rf"\b{re.escape(word)}\s+as\s+(\w+)", _imports_text(document))


def means(node: Node, wanted: str) -> bool:
    """Whether `node` is the dotted name `wanted`, as written or after imports: `np.sum` is `numpy.sum`."""
    if node.kind == "Attribute" and node.parts[-1].text != wanted.rpartition(".")[2]:
        return False
    written = dotted_name(node)
    if written is None or is_member(node) or written.partition(".")[0] not in _imported_words(node.document):
        return written == wanted
    if node.enclosing("Import", "ImportFrom"):
        return written == wanted
    meant = node.document.qualified_name(node)  # None if a local name hides the import
    if meant == wanted or written != wanted:
        return meant == wanted
    return meant is not None and wanted.partition(".")[0] not in _MODULES


@lru_cache(maxsize=16)
def _visible(document: Document, block: Node | None) -> list[Binding]:
    return python_imports(document, block.parts[-1] if block else None)


def spelling(name: str, at: Node, matched: set[str]) -> str:
    """The dotted `name` as the imports around `at` allow it. `matched` are the names in the pattern."""
    root, dot, _ = name.partition(".")
    if not dot or at.enclosing("Import", "ImportFrom") or root not in _imported_words(at.document):
        return name
    visible = _visible(at.document, at.enclosing("IndentedBlock"))
    if any(alias.partition(".")[0] == root for alias, _ in visible):
        return name
    for alias, path in sorted(visible, key=lambda binding: -len(binding[1])):
        if f"{name}.".startswith(f"{path}."):
            return alias + name[len(path) :]
    if root in matched and any(path.startswith(f"{root}.") for _, path in visible):
        raise CannotEdit(f"`{root}` itself is not imported here; add `import: import {root}` to the step")
    return name

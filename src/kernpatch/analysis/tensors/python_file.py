"""The parts of a Python file that are worth a walk. Parsing is most of the cost, so they are found in the text."""

import re
from collections.abc import Iterator

from kernpatch.analysis.host.python import owner
from kernpatch.syntax.document import Document, Function
from kernpatch.syntax.node import Node

_CONSUMER = re.compile(
    rb"\.(flat_)?view(_as)?\s*\(|view_as_complex|data_ptr|save(_file)?\s*\(|\]\s*\(|def \w*backward"
    rb"|(all_reduce|broadcast|reduce|recv|_single|_tensor)\s*\("
)
_STATEMENT = re.compile(rb"(?m)^(?!def\b|class\b|async\b|import\b|from\b)[\w(\[]")


def statements(document: Document) -> list[Node]:
    """Those of the module itself, short of definitions and imports."""
    root = document.roots[0]
    found = (root.part_at(line.start()) for line in _STATEMENT.finditer(document.source.data))
    return list(dict.fromkeys(filter(None, found)))


def with_consumers(document: Document) -> list[Function]:
    """The functions that hold a consumer, all that call those, and those that set the fields which they read."""
    found = dict.fromkeys(_matching(document, _CONSUMER.pattern))
    fresh = list(found)
    while fresh:
        names = b"|".join(re.escape(f.name.encode()) for f in fresh)
        fresh = [f for f in _matching(document, rb"(?<!def )\b(?:%s)\(" % names) if f not in found]
        found.update(dict.fromkeys(fresh))
    holders = {holder for function in found if (holder := function.node.enclosing("ClassDef"))}
    for holder in holders:
        stores = _matching(document, rb"\bself\.\w+[\w\s,.:\[\]]{0,80}=(?!=)", holder)
        found.update(dict.fromkeys(function for function in stores if owner(function)))
    return sorted(found, key=lambda function: function.node.start)


def _matching(document: Document, pattern: bytes, within: Node | None = None) -> Iterator[Function]:
    start, end = (within.start, within.end) if within else document.span
    offsets = (use.start() for use in re.compile(pattern).finditer(document.source.data, start, end))
    functions = (document.function_at(at) for at in offsets if not document.comments_in(at, at + 1))
    return iter(dict.fromkeys(filter(None, functions)))

"""Give a function the small helpers that an edit in it needs."""

import re
from collections.abc import Mapping

from kernpatch.model.outcome import Edit
from kernpatch.pattern.errors import CannotEdit
from kernpatch.syntax.document import Document, Function
from kernpatch.syntax.node import Node


def define_before(function: Function, definitions: Mapping[str, str]) -> list[Edit]:
    """Put C++ definitions, by their names, at file scope. Those that the file has further up are left out.

    All functions of one file and `#if` arm get the same edits. A guard lets several headers hold the same one.
    """
    document, top = function.node.document, _outermost(function.node)
    peers = (
        own for it in document.functions if it.on_device and (own := _outermost(it.node)).parent is top.parent
    )
    first = min((it for it in (top, *peers) if _in_sight(document, it.start, top)), key=lambda it: it.start)
    data = document.source.data
    start = data.rfind(b"\n", 0, first.start) + 1
    while start and (above := data.rfind(b"\n", 0, start - 1) + 1) < start:
        comments = document.comments_in(above, start - 1) if data[above:start].strip() else ()
        line = data.rfind(b"\n", 0, comments[0][0]) + 1 if comments else 0
        if not comments or data[line : comments[0][0]].strip():
            break
        start = line  # it belongs to the function
    start = 3 if start == 0 and data.startswith(b"\xef\xbb\xbf") else start
    start = max(start, document.span[0])
    edits = []
    for name, text in definitions.items():
        guard = f"{name.upper()}_DEFINED"
        earlier = re.compile(rb"#ifndef %s\b" % guard.encode()).finditer(data, document.span[0], top.start)
        if any(_in_sight(document, it.start(), top) for it in earlier):
            continue
        if guard.encode() not in data and any(it.name == name for it in document.functions):
            raise CannotEdit(f"the file has its own `{name}`")
        if b"SourceModule" in data:  # PyCUDA puts `extern "C"` around a whole string
            text = f'extern "C++" {{\n{text}}}\n'
        edits.append(document.insert(start, f"#ifndef {guard}\n#define {guard}\n{text}#endif\n\n"))
    return edits


def _in_sight(document: Document, offset: int, node: Node) -> bool:
    """Whether every `#if` arm around `offset` holds `node` too."""
    arms = (arm.body for it in document.conditionals for arm in it.arms)
    return all(start <= node.start < end for start, end in arms if start <= offset < end)


def _outermost(node: Node) -> Node:
    """What holds it at file scope, or in an `#if` arm there."""
    around = [node, *node.ancestors()]
    return [it for it in around if it.parent is not None and not it.kind.startswith("preproc")][-1]

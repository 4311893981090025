"""Changing the type in a declaration, which is split where only some of its names change."""

from collections.abc import Mapping
from itertools import pairwise

from kernpatch.retyping.splice import Splice
from kernpatch.syntax.node import Node

_BLOCKS = ("compound_statement", "case_statement", "labeled_statement")


def can_split(declaration: Node) -> bool:
    """False where only one declaration may stand, as in the head of a `for`."""
    return declaration.parent is not None and declaration.parent.kind in _BLOCKS


def can_redeclare(declaration: Node, types: Mapping[Node, str]) -> bool:
    distinct = {types.get(declarator) for declarator in declaration.fields("declarator")}
    return len(distinct) == 1 or can_split(declaration)


def redeclare(declaration: Node, types: Mapping[Node, str], splice: Splice, *, own_lines: bool) -> None:
    """Give the declarators in `types` their new types. The order of initialisation is kept.

    With `own_lines`, the parts of a declaration that starts its line each get one.
    """
    document, written = declaration.document, declaration.field("type")
    declarators = declaration.fields("declarator")
    if written is None:
        return
    if declarators[0] in types:
        splice.replace(written, types[declarators[0]])
    before = document.text(declaration.start, written.start)
    after = "".join(
        f" {part.text}" for part in declaration.parts if written.end <= part.start < declarators[0].start
    )
    indent = document.source.indent(declaration.start)
    line_start = document.source.data.rfind(b"\n", 0, declaration.start) + 1
    gap = f"\n{indent}" if line_start + len(indent) == declaration.start else " "
    commas = [part for part in declaration.parts if part.kind == ","]
    for (left, right), comma in zip(pairwise(declarators), commas, strict=False):
        if types.get(left) != types.get(right):
            head = f"{before}{types.get(right, written.text)}{after} "
            if not own_lines or document.comments_in(comma.end, right.start):
                splice.replace(comma, ";" if comma.end < right.start else "; ")
                splice.wrap(right, head, "")
            else:
                splice.replace_span(comma.start, right.start, f";{gap}{head}")

"""What runs after a statement."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice

from kernpatch import Node
from kernpatch.analysis.scopes import LOOPS
from kernpatch_codemods._code import arms_around

_SEQUENCES = ("compound_statement", "case_statement", "macro_body", "labeled_statement")


def following(node: Node) -> Iterator[Node]:
    """The statements that run after `node`, to the end of its function or macro.

    A lambda that is passed to a call, as in a dispatch macro, counts as run by that call.
    """
    other_arms = [(arm.body[1], whole.span[1]) for whole, arm in arms_around(node.document, node.start)]
    breaking = False
    while (parent := node.parent) is not None and parent.kind != "function_definition":
        if parent.kind == "lambda_expression" and not parent.enclosing("argument_list"):
            return
        if parent.kind in ("switch_statement", *LOOPS):
            breaking = False
        for statement in _later(parent, node) if parent.kind in _SEQUENCES and not breaking else ():
            if any(start <= statement.start < end for start, end in other_arms):
                continue
            if breaking := statement.kind in ("break_statement", "continue_statement"):
                break
            yield statement
            if statement.kind in ("return_statement", "goto_statement", "throw_statement"):
                return
        node = parent


def _later(sequence: Node, node: Node) -> Iterator[Node]:
    parts = sequence.parts
    for sibling in islice(parts, bisect_right(parts, node.start, key=lambda part: part.start), None):
        if sibling.named:
            yield from sibling.children if sibling.kind == "case_statement" else [sibling]

"""How far the width of an integer reaches in its expression, and the arithmetic that counts on 32 bits."""

import re
from itertools import islice

from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.estimates import scrambles
from kernpatch.analysis.expressions import bare, factors, operator, terms
from kernpatch.analysis.facts import remembered
from kernpatch.analysis.types import COMPARISONS, Types
from kernpatch.analysis.values import Frame
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_ARITHMETIC = ("parenthesized_expression", "binary_expression", "unary_expression", "conditional_expression")

_ALL_ONES = re.compile(r"(?i)0xf{8}u?|~0u|UINT(32)?_MAX|4294967295u?")
_NEAR = 6  # levels of an expression


def passes_on(node: Node) -> bool:
    """Whether its width follows that of its operands."""
    return node.kind in _ARITHMETIC and operator(node) not in (*COMPARISONS, "&&", "||", "!")


def widest(node: Node, known: dict[Node, Node]) -> Node:
    """The largest expression that gets wider with `node`. `known` spares each term of a long sum the climb."""
    path = []
    while node not in known and node.parent and node.role != "condition" and passes_on(node.parent):
        path.append(node)
        node = node.parent
    top = known.get(node, node)
    known.update(dict.fromkeys(path, top))
    return top


def is_hashed(frame: Frame, node: Node) -> bool:
    """Whether the arithmetic close around `node` counts on losing the bits past 32."""
    for outer in islice(node.ancestors(), _NEAR):
        op = operator(outer)
        if op in ("==", "!="):
            return any(_ALL_ONES.fullmatch(side.text) for side in outer.children if side is not node)
        if node.role == "condition" or not passes_on(outer):
            break
        if op == "*" and any(map(scrambles, outer.children)):
            return True
        if op in (">>", "/", "%") and node.role == "left" and operator(bare(node)) in ("<<", "~"):
            return not frame.types.of(node).signed
        node = outer
    return False


def may_be_negative(frame: Frame, node: Node) -> bool:
    """Whether it, or a variable that it names, holds a subtraction."""
    variables = (use.variable for use in frame.types.scopes.uses_in(node))
    return _subtracts(node) or any(_holds_difference(frame.project, frame.types, v) for v in variables)


@remembered
def _holds_difference(project: Project, types: Types, variable: Variable) -> bool:
    return any(d.value and _subtracts(d.value) for d in types.scopes.definitions(variable))


def _subtracts(node: Node) -> bool:
    return "-" in node.text.replace("->", "")


def may_wrap(frame: Frame, node: Node) -> bool:
    """Whether it is an unsigned 32-bit sum that may stand for a negative number."""
    node, kind = bare(node), frame.types.of(node)
    if (
        node.kind != "binary_expression"
        or operator(node) not in ("+", "-", "*")
        or kind.signed
        or kind.bits != 32
    ):
        return False
    parts = terms(node) if operator(node) != "*" else factors(node)
    names = (bare(part) for part in parts if bare(part).kind == "identifier")
    return _subtracts(node) or any(may_be_negative(frame, name) for name in names)

"""Which double arithmetic of the source reaches the PTX. The compiler folds or narrows the rest."""

import math
import operator as ops
from collections.abc import Callable

from kernpatch.analysis import mathlib
from kernpatch.analysis.constants import constant
from kernpatch.analysis.ctype import FLOAT
from kernpatch.analysis.destinations import destination
from kernpatch.analysis.expressions import arguments, bare, callee, cast_operand, operator
from kernpatch.analysis.scalars import as_float, magnitude
from kernpatch.analysis.types import COMPARISONS, Types, macro_expression, template_parameters
from kernpatch.syntax.node import Node

_MAX_DEPTH = 40
_INEXACT = math.pi  # stands for a constant whose value is not worked out
_OPERATORS: dict[str, Callable[[float, float], float]] = {
    "+": ops.add,
    "-": ops.sub,
    "*": ops.mul,
    "/": lambda a, b: a / b if b else math.inf,
}


def double_operation(top: Node, types: Types) -> Node | None:
    """The operation that is done in double at run time, for a whole expression that mixes doubles with floats."""
    goes = destination(top, types)
    if goes.variable and "constexpr" in goes.variable.specifiers:
        return None
    if goes.kind == "assignment" and operator(goes.node) != "=":
        return None if _is_float(top, types) and _may_be_float(goes.node.children[0], types) else goes.node
    node = _unsigned(top)
    if _folded(node, types) is not None or _is_float(node, types):
        return None
    if node.kind == "conditional_expression":
        return None if _chooses(node, types) else node
    if node.kind != "binary_expression":
        return node
    if operator(node) in COMPARISONS:
        values = [_folded(side, types) for side in node.children]
        sides = [side for side, value in zip(node.children, values, strict=True) if value is None]
        if len(sides) == 1 and types.of(sides[0]).is_integer:
            return None
    elif goes.type.is_integer or (goes.type.is_float and goes.type != FLOAT):
        return node
    # One rounding to double and one to float give what one rounding to float does.
    return None if all(_is_float(side, types) for side in node.children) else node


def _unsigned(node: Node) -> Node:
    while (node := bare(node)).kind == "unary_expression" and operator(node) in ("+", "-"):
        node = node.children[0]
    return node


def _chooses(node: Node, types: Types) -> bool:
    """Whether it only picks among floats and constants."""
    pending = [node]
    while pending:
        node = _unsigned(pending.pop())
        if node.kind == "conditional_expression":
            pending += [arm for arm in node.children if arm.role != "condition"]
        elif _folded(node, types) is None and not _is_float(node, types):
            return False
    return True


def _may_be_float(node: Node, types: Types) -> bool:
    kind = types.of(node)
    return kind == FLOAT or kind.kind in ("generic", "unknown")


def _is_float(node: Node, types: Types) -> bool:
    """Whether the compiler sees that a float holds its value. A type that is not known counts as float."""
    node = _unsigned(node)
    if (value := _folded(node, types)) is not None:
        return as_float(value) == value
    if node.kind == "binary_expression" and operator(node) == "*" and types.of(node).bits == 64:
        left, right = node.children
        one = [other for side, other in ((left, right), (right, left)) if abs(_folded(side, types) or 0) == 1]
        return bool(one) and _is_float(one[0], types)
    return _may_be_float(node, types) and not _has_double(node, types)


def _has_double(node: Node, types: Types) -> bool:
    """For arithmetic whose type is not known."""
    if types.of(node) == FLOAT or node.kind not in ("binary_expression", "conditional_expression"):
        return False
    return any(types.of(literal).bits == 64 for literal in node.find("number_literal"))


def _folded(node: Node | None, types: Types, depth: int = 0) -> float | None:
    """The value of a constant expression; None for any other."""
    if node is None or depth > _MAX_DEPTH:
        return None
    node, kind = bare(node), types.of(node)
    if kind.is_integer and (whole := constant(node, types)) is not None:
        return whole
    if node.kind == "number_literal":
        text = node.text.rstrip("lL")
        value = magnitude(text) * (-1 if text.startswith("-") else 1)
    elif (found := _computed(node, types, depth + 1)) is not None:
        value = found
    else:
        return None
    if kind.is_integer:
        return int(value) if math.isfinite(value) else None
    return as_float(value) if kind == FLOAT else value


def _computed(node: Node, types: Types, depth: int) -> float | None:
    if node.kind == "unary_expression" and operator(node) in ("+", "-"):
        value = _folded(node.children[0], types, depth)
        return -value if value and operator(node) == "-" else value
    if node.kind == "binary_expression" and operator(node) in _OPERATORS:
        right = _folded(node.children[1], types, depth)
        left = None if right is None else _folded(node.children[0], types, depth)
        return None if left is None or right is None else _OPERATORS[operator(node)](left, right)
    if types.cast_target(node) is not None:
        return _folded(cast_operand(node), types, depth)
    if callee(node) in mathlib.BY_DOUBLE or callee(node) in mathlib.BY_SINGLE:
        given = [_folded(argument, types, depth) for argument in arguments(node)]
        if not given or None in given:
            return None
        return math.sqrt(given[0]) if callee(node) == "sqrt" and given[0] and given[0] > 0 else _INEXACT
    if node.kind not in ("identifier", "qualified_identifier"):
        return None
    if variable := types.scopes.variable(node):
        return _folded(types.scopes.only_value(variable), types, depth)
    if node.text.startswith(("M_", "FLT_", "DBL_", "CUDART_")) or node.text in template_parameters(node):
        return _INEXACT
    meanings = types.lookup(node)
    values = [
        v.value if "constexpr" in v.specifiers or v.specifiers == {"const"} else None
        for v in meanings.variables
    ]
    values += map(macro_expression, meanings.macros)
    return _folded(values[0], types, depth) if len(values) == 1 else None

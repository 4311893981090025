"""The values of integer constant expressions."""

import operator as ops
from collections.abc import Callable

from kernpatch.analysis.ctype import literal_integer
from kernpatch.analysis.expressions import arguments, bare, last_name, operator
from kernpatch.analysis.types import Types, macro_expression, template_parameters
from kernpatch.syntax.node import Node

_MAX_DEPTH = 40
_OPERATORS: dict[str, Callable[[int, int], int | None]] = {
    "+": ops.add,
    "-": ops.sub,
    "*": ops.mul,
    "/": lambda a, b: a // b if a >= 0 and b > 0 else None,
    "%": lambda a, b: a % b if a >= 0 and b > 0 else None,
    "<<": lambda a, b: a << b if 0 <= b < 64 else None,
    ">>": lambda a, b: a >> b if b >= 0 else None,
    "&": ops.and_,
    "|": ops.or_,
}


def constant(node: Node | None, types: Types) -> int | None:
    """The value of `node`, through macros, constants and `sizeof`; None if there is not exactly one."""
    return _once(node, types, 0, {})


def _once(node: Node | None, types: Types, depth: int, known: dict[Node, int | None]) -> int | None:
    """Many structs may each define `ROWS = Base::ROWS`, and every way through them would take exponential time."""
    if node is None or depth > _MAX_DEPTH:
        return None
    if node not in known:
        known[node] = None  # what a definition in terms of itself sees
        known[node] = _value(bare(node), types, depth, known)
    return known[node]


def _value(node: Node, types: Types, depth: int, known: dict[Node, int | None]) -> int | None:
    if node.kind == "number_literal":
        return literal_integer(node.text)
    if node.kind == "binary_expression" and operator(node) in _OPERATORS:
        left = _once(node.field("left"), types, depth + 1, known)
        right = None if left is None else _once(node.field("right"), types, depth + 1, known)
        return None if left is None or right is None else _OPERATORS[operator(node)](left, right)
    if node.kind == "sizeof_expression" and node.children:
        inner = bare(node.children[0])
        measured = types.of(inner) if types.scopes.variable(inner) else types.named(inner)
        return measured.bits // 8 if measured.bits and not measured.depth else None
    if (target := types.cast_target(node)) is not None and target.is_integer:
        return _once(node.field("value") or next(iter(arguments(node)), None), types, depth + 1, known)
    if node.kind not in ("identifier", "qualified_identifier", "type_identifier"):
        return None
    values = {_once(value, types, depth + 1, known) for value in _values(node, types)}
    return 32 if node.text == "warpSize" else values.pop() if len(values) == 1 else None


def _values(node: Node, types: Types) -> list[Node | None]:
    if variable := types.scopes.variable(node):
        return [types.scopes.only_value(variable)]
    name = last_name(node)
    if name is None or name.text in template_parameters(node):
        return []
    meanings = types.lookup(name)
    return [
        *(v.value for v in meanings.variables if v.specifiers & {"const", "constexpr"}),
        *(enumerator.field("value") for enumerator in meanings.enumerators),
        *(macro_expression(macro) for macro in meanings.macros),
    ]

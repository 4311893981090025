"""What a function compares an integer with, also after it went into sums, variables and helpers."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.destinations import destination
from kernpatch.analysis.expressions import arguments, bare, callee, operator
from kernpatch.analysis.facts import remembered
from kernpatch.analysis.values import Frame, Value
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_MAX_HOPS = 4  # from variable to variable
_MAX_CLIMB = 40  # levels of an expression
_ORDERINGS = ("<", "<=", ">", ">=")
_ARITHMETIC = ("+", "-", "*", "/", ">>", "<<")


class Limit(NamedTuple):
    """The `n` of `i < n`, `min(i, n)` and `n - i`."""

    frame: Frame
    node: Node
    divisors: tuple[Value, ...]  # the `k` of `i / k < n`


class Holder(NamedTuple):
    """A variable that takes the value, or something computed from it."""

    frame: Frame
    variable: Variable
    divisors: tuple[Value, ...]


def reach(frame: Frame, value: Node) -> Iterator[tuple[list[Limit], list[Holder]]]:
    """The limits and holders of `value` itself, then those of its holders, and so on."""
    found = list(_follow(frame, value))
    seen: set[tuple[Frame, Variable]] = set()
    for _ in range(_MAX_HOPS + 1):
        holders = {h[:2]: h for h in found if isinstance(h, Holder) and h[:2] not in seen}
        seen.update(holders)
        yield [limit for limit in found if isinstance(limit, Limit)], list(holders.values())
        found = [
            item._replace(divisors=holder.divisors + item.divisors) if holder.divisors else item
            for holder in holders.values()
            for item in _of_variable(frame.project, holder.frame, holder.variable)
        ]


@remembered
def _of_variable(project: Project, frame: Frame, variable: Variable) -> list[Limit | Holder]:
    reads = (use for use in variable.uses if use.access == "read" and use.place is use.node)
    return [item for use in reads for item in _follow(frame, use.node)]


def _follow(frame: Frame, node: Node, divisors: tuple[Value, ...] = ()) -> Iterator[Limit | Holder]:
    for outer in islice(node.ancestors(), _MAX_CLIMB):
        op = operator(outer) if outer.kind == "binary_expression" else ""
        if op in _ORDERINGS or (op == "-" and node.role == "right"):
            yield from _limits(frame, outer.children, node, divisors)
            return
        if op in ("/", ">>", "<<") and node.role == "right":
            return
        if op == "/":
            divisors += ((frame, outer.children[1]),)
        elif op not in _ARITHMETIC and not _hands_on(frame, outer, node):
            break
        node = outer
    if node.parent is not None and node.parent.kind not in ("subscript_argument_list", "binary_expression"):
        yield from _into(frame, node, divisors)


def _limits(frame: Frame, sides: list[Node], own: Node, divisors: tuple[Value, ...]) -> Iterator[Limit]:
    for side in sides:
        if side is not own and not (kind := frame.types.of(side)).depth and kind.kind != "float":
            yield Limit(frame, side, divisors)


def _hands_on(frame: Frame, outer: Node, node: Node) -> bool:
    if outer.kind in ("parenthesized_expression", "conditional_expression"):
        return "condition" not in (outer.role, node.role)
    cast = outer.parent if outer.kind == "argument_list" and len(outer.children) == 1 else outer
    target = frame.types.cast_target(cast) if cast else None
    return target is not None and not target.depth and target.kind in ("integer", "generic")


def _into(frame: Frame, value: Node, divisors: tuple[Value, ...]) -> Iterator[Limit | Holder]:
    to = destination(value, frame.types)
    variable = to.variable
    if to.kind == "assignment":
        variable = frame.types.scopes.variable(bare(to.node.children[0]))
    elif to.kind == "result" and frame.caller and frame.call and to.node is frame.function.node:
        yield from _follow(frame.caller, frame.call, divisors)
    elif to.kind == "argument" and callee(to.node).lower() in ("min", "max"):
        if callee(to.node).lower() == "min":
            yield from _limits(frame, arguments(to.node), value, divisors)
        else:
            yield from _follow(frame, to.node, divisors)
    elif to.kind == "argument" and frame.types.of(value).depth == 0 and (inner := frame.enter(to.node)):
        given = inner.function.parameters[to.index : to.index + 1]
        yield from (
            Holder(inner, v, divisors) for v in inner.types.scopes.variables if v.declaration in given
        )
    if variable and not (kind := frame.types.of_variable(variable)).depth and kind.kind != "float":
        yield Holder(frame, variable.twins[0], divisors)

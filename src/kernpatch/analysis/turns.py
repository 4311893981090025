"""How often one thread goes round a loop, in large but real work."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from kernpatch.analysis.constants import constant
from kernpatch.analysis.control import head_of, loop_tests, loops
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import (
    arguments,
    bare,
    callee,
    cast_operand,
    factors,
    indices,
    last_name,
    operator,
    terms,
)
from kernpatch.analysis.extents import CONSTANT_NAME, FEW, by_name
from kernpatch.analysis.indices import DIVIDES
from kernpatch.analysis.instances import Instances
from kernpatch.analysis.integers import is_minimum
from kernpatch.analysis.scopes import LOOPS, Definition
from kernpatch.analysis.types import template_parameters
from kernpatch.analysis.values import Frame
from kernpatch.syntax.node import Node

ANY = 2**26  # a count of which nothing is known
WIDTH = 2**13  # of a model, and the blocks that leave a partial result each
_BLOCK = 2**8  # threads in a block, and blocks in a grid
_WARP = 2**5
_HANDFUL = 2**3  # also a compile-time constant of unknown value
_HALVINGS = 5
_MAX_DEPTH = 12

# Only a name that leaves no doubt: rows, batches and single letters may be of any length.
_SIZES = [
    (re.compile(pattern, re.IGNORECASE), size)
    for pattern, size in (
        (r"warp_?size|wave_?size|lanes$|^warp\.", _WARP),
        (r"warps|meta_group_size|peers|devices|gpus|[etd]p_size|unroll|vec_?size", _HANDFUL),
        (r"threads|block_?(size|dim)|grid_?(size|dim)|^(block|cta)\.|tb_?size", _BLOCK),
        (r"head_?(dim|size)|^[hn]?hs$", _BLOCK),
        (r"(kernel|filter|window|pool|conv)_?([hwdxy]|size|len|width|height)|kernel$", _HANDFUL),
        (r"radius|poly|coeff|^k_?([hwd]|size)$|^[hw]_k$", _HANDFUL),
        (r"splits|partitions|groups|(tile|page)_?(size|len)|expert|rank|ctas|stages|levels|layers", FEW),
        (r"hidden|embed|d_?model|blocks$", WIDTH),
    )
]
_GEOMETRIC = ("*", "/", "<<", ">>")


class Turns(NamedTuple):
    times: float
    limit: Node | None = None  # the size that it depends on, if that is known only at run time
    parts: float = 1  # what that size is divided by: the threads of a block that share it, or a tile

    def divided(self, by: float) -> "Turns":
        return Turns(self.times / by, self.limit, self.parts * by)


def turns(frame: Frame, loop: Node) -> Turns:
    """For a loop, the statement after a loop macro, or a lambda that is called more than once."""
    if loop.kind == "lambda_expression":
        return _of_lambda(frame, loop)
    if head := head_of(frame.project, loop):
        sizes = [it for it in arguments(head.use) if it.text not in head.indices]
        most = max((_size(frame, it) for it in sizes), key=_count, default=Turns(ANY, head.use))
        return most._replace(times=most.times / _BLOCK if "blockDim" in (head.words or ()) else most.times)
    if loop.kind == "for_range_loop" and (items := loop.field("right")):
        array = frame.types.scopes.variable(items)
        return _size(frame, next(filter(None, array.dimensions), items) if array else items)
    tests = [part for test in loop_tests(frame.project, loop) for part in _conjuncts(test)]
    counted = [found for test in tests if (found := _counted(frame, loop, test))]
    return min([*(counted or [Turns(ANY)]), *_of_arrays(frame, loop)], key=_count)


def nested(frame: Frame, around: list[Node]) -> Turns:
    """The turns of the innermost of some loops, counted over all of them."""
    each = [turns(frame, loop) for loop in around]
    longest = max((it for it in each if it.limit), key=_count, default=Turns(1))
    times = math.prod(max(it.times, 1) for it in each)
    return Turns(times, longest.limit, longest.parts * longest.times / times)


def _count(found: Turns) -> float:
    return found.times


def _of_lambda(frame: Frame, function: Node) -> Turns:
    """One that is handed to a helper is mostly unrolled by it."""
    name = function.parent.field("declarator") if function.parent else None
    variable = frame.types.scopes.variable(name) if name else None
    calls = [use.node for use in variable.uses] if variable else []
    around = ([it for it in loops(frame.project, call) if not it.contains(function)] for call in calls)
    return max([Turns(len(calls) or _HANDFUL), *(nested(frame, it) for it in around)], key=_count)


def _conjuncts(test: Node) -> list[Node]:
    test = bare(test.children[-1] if test.kind == "condition_clause" and test.children else test)
    if test.kind == "binary_expression" and operator(test) == "&&":
        return [part for side in test.children for part in _conjuncts(side)]
    return [test]


def _steps(frame: Frame, variable: Variable, loop: Node) -> list[Definition]:
    """What changes it once in each turn."""
    changes = (it for it in frame.types.scopes.definitions(variable) if it.use and not it.use.depth)
    return [it for it in changes if loops(frame.project, it.node)[:1] == [loop]]


def _counted(frame: Frame, loop: Node, test: Node) -> Turns | None:
    """The turns for which `test` holds, if it is about a variable that the loop steps."""
    body = loop.field("body") or loop
    for use in (it for it in frame.types.scopes.uses_in(test) if not body.contains(it.variable.node)):
        for step in _steps(frame, use.variable, loop)[:1]:
            sign, stride = step.operator.removesuffix("="), step.value
            if not sign and stride and len(sides := bare(stride).children) == 2:  # `i = i + step`
                sign, stride = operator(bare(stride)), sides[1]
            if sign in _GEOMETRIC and not frame.types.of_variable(use.variable).is_float:
                return Turns(_HALVINGS)
            if sign[:1] not in ("+", "-"):
                continue
            others = [side for side in test.children if not side.contains(use.node)]
            first, last = _start(frame, use.variable, loop), others[0] if len(others) == 1 else None
            low, high = (first, last) if sign[0] == "+" else (last, first or use.node)
            span = _span(frame, low, high, 0) if high else Turns(ANY, test)
            found = span.divided(_divisor(frame, stride, 0) if stride else 1)
            return found._replace(parts=1) if stride and _is_grid(frame, stride) else found
    return None


def _start(frame: Frame, variable: Variable, loop: Node) -> Node | None:
    header = loop.field("initializer")
    before = header.end if header else loop.start
    values = [it.value for it in frame.types.scopes.definitions(variable) if it.node.end <= before]
    return values[-1] if values else None


def _of_arrays(frame: Frame, loop: Node) -> Iterator[Turns]:
    """A counter that picks from an array of fixed size counts no further than that."""
    scopes = frame.types.scopes
    for array in (it for it in scopes.variables if len(it.dimensions) == 1 and not it.pointers):
        for use in scopes.uses_of(array, loop) if (size := array.dimensions[0]) else ():
            for index in (part for it in indices(use.place) for part in terms(bare(it))):
                counter = scopes.variable(index.children[0] if index.kind == "update_expression" else index)
                steps = _steps(frame, counter, loop) if counter else []
                if size and steps and all(step.operator in ("++", "+=") for step in steps):
                    yield Turns(_size(frame, size).times)


def _span(frame: Frame, low: Node | None, high: Node, depth: int) -> Turns:
    """`high - low`, where `high` may be `min(start + n, end)` and `low` may be `max(start, 0)`."""
    high = bare(high)
    if low is None or depth > _MAX_DEPTH:
        return _size(frame, high, depth)
    if _is_window(bare(low), high):
        return Turns(_HANDFUL, high)
    start = frame.types.scopes.variable(bare(low))
    if start and (value := frame.types.scopes.only_value(start)) and callee(bare(value)) == "max":
        lows = (low, *arguments(bare(value)))
        return min((_from(frame, it, high, depth + 1) for it in lows), key=_count)
    return _from(frame, low, high, depth)


def _from(frame: Frame, low: Node, high: Node, depth: int) -> Turns:
    shared = {bare(term).text for term in terms(bare(low))}
    if is_minimum(high):
        return min((_span(frame, low, it, depth + 1) for it in _choices(high)), key=_count)
    variable = frame.types.scopes.variable(high)
    if variable and (value := frame.types.scopes.only_value(variable)):
        return min(_size(frame, high, depth), _span(frame, low, value, depth + 1), key=_count)
    rest = [term for term in terms(high) if bare(term).text not in shared]
    if rest and len(rest) < len(terms(high)):
        return max((_size(frame, term, depth) for term in rest), key=_count)
    return _size(frame, high, depth)


def _is_window(low: Node, high: Node) -> bool:
    """From `-r` to `r`, or from `x_min` to `x_max`."""
    return low.text == f"-{high.text}" or ("min" in low.text and low.text.replace("min", "max") == high.text)


def _choices(node: Node) -> list[Node]:
    return arguments(node) or [part for part in node.children if part.role != "condition"]


def _divisor(frame: Frame, node: Node, depth: int) -> float:
    """A step that is an argument of the function, and that its name says nothing about, may be 1."""
    found = _size(frame, node, depth + 1)
    if node.kind == "identifier" and _named(node.text) == _BLOCK and not CONSTANT_NAME.fullmatch(node.text):
        return _BLOCK  # also where the block lies along y
    return 1 if found.limit and found.times > _BLOCK**2 and not _is_grid(frame, node) else max(found.times, 1)


def _is_grid(frame: Frame, node: Node) -> bool:
    variable = frame.types.scopes.variable(bare(node))
    return "grid" in ((variable and frame.types.scopes.only_value(variable)) or node).text


def _size(frame: Frame, node: Node, depth: int = 0) -> Turns:
    node, types = bare(node), frame.types
    if depth > _MAX_DEPTH:
        return Turns(ANY, node)
    if (value := constant(node, types)) is not None:
        return Turns(abs(value))
    if types.cast_target(node) is not None and (operand := cast_operand(node)):
        return _size(frame, operand, depth + 1)
    if variable := types.scopes.variable(node):
        return _of_variable(frame, node, variable, depth + 1)
    if node.kind == "binary_expression" or (DIVIDES.fullmatch(callee(node)) and len(arguments(node)) == 2):
        return _of_operation(frame, node, depth + 1)
    if node.kind == "conditional_expression" or callee(node).lower() in ("min", "max"):
        parts = [_size(frame, part, depth + 1) for part in _choices(node)]
        return (min if is_minimum(node) else max)(parts, key=_count, default=Turns(ANY, node))
    if node.text == "blockIdx.x":
        return Turns(ANY, node)
    if node.text.startswith(("threadIdx.", "blockIdx.", "blockDim.", "gridDim.")):
        return Turns(_BLOCK if node.text.endswith("x") else _HANDFUL)
    if node.text in template_parameters(node):
        return Turns(frame.project.index(Instances).largest(node) or _of_constant(node.text))
    if node.kind in ("qualified_identifier", "sizeof_expression") or CONSTANT_NAME.fullmatch(node.text):
        return Turns(_of_constant(node.text))
    if node.kind == "call_expression" and not arguments(node) and "." in node.text:  # `warp.size()`
        return Turns(_named(node.text.removesuffix("()")), node)
    word = last_name(
        node.field("function") or node.field("argument") if node.kind != "field_expression" else node
    )
    return Turns(_named((word or node).text), node)


def _of_constant(name: str) -> float:
    size = _named(name)
    return size if size <= _BLOCK else _HANDFUL


def _named(name: str) -> float:
    found = next((size for pattern, size in _SIZES if pattern.search(name)), None)
    return found or (_WARP if by_name(name) <= FEW else ANY)


def _of_variable(frame: Frame, node: Node, variable: Variable, depth: int) -> Turns:
    definitions = frame.types.scopes.definitions(variable)
    values = [
        it.value for it in definitions if it.value and it.operator == "=" and not it.value.contains(node)
    ]
    if variable.is_parameter:
        values = []  # `if (n < 0) n = 0` leaves it as large as it came
    if "constexpr" in variable.specifiers:
        return Turns(_of_constant(variable.name))
    if (around := variable.declaration.parent) and around.kind in LOOPS and not around.contains(node):
        values = []
    elif around and around.kind in LOOPS:  # the counter of an outer loop
        values += [side for it in loop_tests(frame.project, around) for side in it.children[1:]]
    elif any(it.operator != "=" and loops(frame.project, it.node) for it in definitions):
        values = []  # it counts something
    found = max((_size(frame, it, depth) for it in values), key=_count, default=Turns(ANY, node))
    if found.limit is None:
        return found
    count = min(found.times, _named(variable.name))
    if count == ANY and variable.is_parameter and (given := frame.launched(variable.name)) and given.fixed:
        return Turns(given.value)
    return Turns(count, node, found.parts)


def _of_operation(frame: Frame, node: Node, depth: int) -> Turns:
    sign = operator(node) or "/"
    left, right = arguments(node) or (node.children[0], node.children[-1])
    if sign == "-":
        return _span(frame, right, left, depth)
    if sign in ("/", ">>"):
        whole = _size(frame, left, depth)
        by = (
            _divisor(frame, right, depth)
            if sign == "/"
            else 2 ** min(_divisor(frame, right, depth), _HALVINGS)
        )
        return whole.divided(by)
    parts = [_size(frame, part, depth) for part in (factors(node) if sign == "*" else (left, right))]
    found = parts[-1] if sign == "%" else (min if sign == "&" else max)(parts, key=_count)
    if sign == "*":
        sized = any(part.limit for part in parts)
        return Turns(min(math.prod(map(_count, parts)), ANY), node if sized else None)
    return found

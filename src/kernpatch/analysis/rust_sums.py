"""The floating variables of a Rust function that a loop or a fold adds up."""

from dataclasses import dataclass

from kernpatch.analysis.expressions import operator
from kernpatch.analysis.rust import ASSIGNMENTS, Binding, elements
from kernpatch.analysis.rust_floats import Floats, inputs, is_arithmetic, repeated, taker
from kernpatch.syntax.node import Node

_LOOPS = ("for_expression", "while_expression", "loop_expression", "closure_expression")


@dataclass(frozen=True)
class Sum:
    binding: Binding
    start: Node | None  # its first value, or that of each element
    updates: tuple[Node, ...]  # assignments; for a fold, the closure's body
    fold: Node | None = None  # the call
    depth: int = 0  # of an array


def sum_in(binding: Binding, floats: Floats) -> Sum | None:
    if fold := _fold(binding):
        return fold
    holder, value = binding.holder, binding.written("value")
    places = [subscripted(use) for use in binding.uses]
    updates = [(p.parent, depth) for p, depth in places if p.parent and is_target(p)]
    for update, depth in updates:
        start = repeated(value) if depth else value
        if depth and start is None:
            continue  # memory that comes from elsewhere
        loops = [a for a in update.ancestors() if a.kind in _LOOPS and not a.contains(holder)]
        if any(_feeds_itself(update, binding, loop, floats) for loop in loops):
            return Sum(binding, start, tuple(node for node, _ in updates), depth=depth)
    start = repeated(value)
    in_place = start and any(_adds_in_place(use, holder) for use in binding.uses)
    return Sum(binding, start, (), depth=1) if in_place else None


def subscripted(use: Node) -> tuple[Node, int]:
    """The name with its subscripts, and their number."""
    depth = 0
    while use.parent and use.parent.kind == "index_expression" and use.parent.children[0] is use:
        if use.parent.children[1].kind == "range_expression":
            break
        use, depth = use.parent, depth + 1
    return use, depth


def is_target(place: Node) -> bool:
    return place.role == "left" and place.parent is not None and place.parent.kind in ASSIGNMENTS


def _feeds_itself(update: Node, binding: Binding, loop: Node, floats: Floats) -> bool:
    adds = operator(update) in ("+=", "-=", "*=", "/=")
    adds = adds or _adds_to(update.children[-1], binding, loop, floats)
    return adds and _carries(loop, update, binding, floats)


def _adds_to(value: Node, binding: Binding, loop: Node, floats: Floats) -> bool:
    """Whether arithmetic on `binding`, not a mere maximum, reaches `value`, also through `let`s."""
    stack, seen = [(value, False)], set()
    while stack:
        node, added = stack.pop()
        read = floats.resolved.get(node)
        if below := inputs(node):
            added |= is_arithmetic(node) or node.children[0].text.endswith("mul_add")
            stack += [(operand, added) for operand in below]
        elif read and read.holder.kind == "let_declaration" and loop.contains(read.node):
            if (read, added) not in seen and (source := read.written("value")):
                seen.add((read, added))
                stack.append((source, added))
        elif any(node.contains(use) for use in binding.uses) and (added or _adds(node)):
            return True
    return False


def _adds_in_place(use: Node, holder: Node) -> bool:
    """The `sums` of `for (s, v) in sums.iter_mut().zip(row) { *s += v }`, in a loop over the rows."""
    inner = use.enclosing("for_expression")
    outer = inner.enclosing(*_LOOPS) if inner else None
    if inner is None or outer is None or outer.contains(holder):
        return False
    if not getattr(use.parent, "text", "").endswith(".iter_mut"):
        return False
    return any(a.text.startswith("*") and operator(a) == "+=" for a in inner.find("compound_assignment_expr"))


def _adds(value: Node) -> bool:
    return any(is_arithmetic(node) or node.text == "mul_add" for node in value.walk())


def _carries(loop: Node, update: Node, binding: Binding, floats: Floats) -> bool:
    condition, pattern = loop.field("condition"), loop.field("pattern")
    if condition is not None and any(condition.contains(use) for use in binding.uses):
        read = filter(None, map(floats.resolved.get, update.find("identifier")))
        loads = any(update.find("index_expression", "call_expression"))
        return loads or any(loop.contains(other.node) for other in read)  # else a counter
    places, seen = [update.children[0]], {binding}
    for place in places:  # the subscripts, and the `let`s in the loop that they are computed by
        for index in filter(None, map(floats.resolved.get, place.find("identifier"))):
            if pattern is not None and pattern.contains(index.node):
                return False
            if index not in seen and loop.contains(index.node):
                seen.add(index)
                places += index.holder.fields("value")
    return True


def _fold(binding: Binding) -> Sum | None:
    called = taker(binding)
    if called is None or called.name.text != "fold" or len(called.arguments) != 2 or not binding.is_whole:
        return None
    start, closure = called.arguments
    listed, body = closure.field("parameters"), closure.parts[-1]
    first = listed is not None and any(part.contains(binding.node) for part in elements(listed)[:1])
    return Sum(binding, start, (body,), fold=called.node) if first and _adds(body) and binding.uses else None

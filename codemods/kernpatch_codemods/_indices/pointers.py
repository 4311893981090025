"""Which expressions are offsets into global memory."""

from collections.abc import Iterator

from kernpatch import Node
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import arguments, bare, indices, operator
from kernpatch_codemods._indices.frame import Frame, cast_operand, terms

_MAX_DEPTH = 20
_ADDRESSING = ("subscript_expression", "binary_expression", "assignment_expression", "call_expression")


def offsets(frame: Frame) -> Iterator[tuple[Frame, Node]]:
    """The offsets into global memory, here and in the device functions that this one calls."""
    accesses, calls = frame.bodies.once("accesses", frame.function, lambda: _accesses(frame))
    yield from ((frame, offset) for pointer, offset in accesses if _is_global(frame, pointer))
    for call in calls:
        function = call.field("function")
        receiver = function.children[:1] if function and function.kind == "field_expression" else []
        given = (*receiver, *arguments(call))
        passes = any(_is_global(frame, value) or _holds_pointers(frame, value) for value in given)
        if passes and (inner := frame.enter(call)):
            yield from offsets(inner)


def _accesses(frame: Frame) -> tuple[list[tuple[Node, Node]], list[Node]]:
    """The function's pointers, each with an offset that is added to it, and its calls."""
    accesses: list[tuple[Node, Node]] = []
    calls = []
    for node in frame.function.body.find(*_ADDRESSING):
        if node.kind == "call_expression":
            calls.append(node)
        elif node.kind == "subscript_expression":
            accesses += [
                (node.children[0], index) for index in indices(node) if index.kind != "number_literal"
            ]
        elif operator(node) in ("+", "-", "+=", "-="):
            left, right = node.children
            if _is_pointer(frame, left):
                accesses.append((terms(left)[0], right))
            elif operator(node) == "+" and _is_pointer(frame, right):
                accesses.append((right, left))
    return accesses, calls


def _is_pointer(frame: Frame, node: Node) -> bool:
    kind = frame.types.of(node)
    if kind.depth or kind.kind != "unknown":
        return kind.depth > 0
    first = terms(node)[0]
    return first.kind == "field_expression" and (frame.type_of(first).depth > 0 or first.text.endswith("ptr"))


def _is_global(frame: Frame, pointer: Node, depth: int = 0) -> bool:
    """Whether it may point to global memory."""
    node, types = bare(pointer), frame.types
    if depth > _MAX_DEPTH:
        return False
    if variable := types.scopes.variable(node):
        return frame.once("global", variable, False, lambda: _variable_is_global(frame, variable, depth + 1))
    if node.kind == "field_expression":
        return _holds_pointers(frame, node.children[0], depth + 1) and _may_point(frame, node)
    if node.kind == "identifier":
        variables = types.lookup(node).variables
        return any(v.depth and not v.specifiers & {"__shared__", "__constant__"} for v in variables)
    parts: list[Node] = []
    if types.cast_target(node) is not None:
        parts = list(filter(None, [cast_operand(node)]))
    elif node.kind == "binary_expression" and operator(node) in ("+", "-"):
        parts = [part for part in terms(node) if not types.of(part).is_integer]
    elif node.kind == "conditional_expression":
        parts = [part for part in node.children if part.role != "condition"]
    elif node.kind in ("pointer_expression", "subscript_expression"):
        parts = node.children[:1]
    return any(_is_global(frame, part, depth + 1) for part in parts)


def _may_point(frame: Frame, member: Node) -> bool:
    """Not a number, and not an array that lies in its struct."""
    kind = frame.type_of(member)
    if not kind.depth and kind.kind != "unknown":
        return False
    found = frame.fields(member)
    return not (found and all(v.dimensions and not v.pointers for v in found))


def _variable_is_global(frame: Frame, variable: Variable, depth: int) -> bool:
    kind = frame.types.of_variable(variable)
    if kind.is_builtin or "__shared__" in variable.specifiers:
        return False
    if variable.is_parameter:
        given = frame.argument(variable)
        return _is_global(frame.caller, given, depth) if frame.caller and given else kind.depth > 0
    return not variable.dimensions and any(
        d.value and d.operator == "=" and not (d.use and d.use.depth) and _is_global(frame, d.value, depth)
        for d in frame.types.scopes.definitions(variable)
    )


def _holds_pointers(frame: Frame, record: Node, depth: int = 0) -> bool:
    """A struct that came in as a parameter, such as a kernel's `params`."""
    variable = frame.types.scopes.variable(bare(record))
    if variable is None:
        return _is_global(frame, record, depth + 1)
    if frame.types.of_variable(variable).is_builtin:
        return False
    given = frame.argument(variable)
    if frame.caller and given:
        return _holds_pointers(frame.caller, given, depth + 1)
    return variable.is_parameter or _is_global(frame, record, depth + 1)

"""Which pointers lead into global memory, and which expressions are offsets into it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from kernpatch.analysis.ctype import lane_of
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import arguments, bare, cast_operand, indices, operator, terms
from kernpatch.analysis.extents import is_side_table
from kernpatch.analysis.facts import remembered
from kernpatch.analysis.integers import fields, sources, type_of
from kernpatch.analysis.values import Frame, Trail
from kernpatch.syntax.document import Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_MAX_HOPS = 4
_SHARED_NAME = re.compile(r"(?i)smem|shmem|sram|shared_?(mem|storage)")


@dataclass(frozen=True)
class Access:
    frame: Frame
    pointer: Node
    offset: Node

    @property
    def lesser(self) -> bool:
        """Whether it is into scales, or a table of rows or pages: such a buffer is far smaller than its data."""
        return _base(self.frame, self.pointer).text in _lesser(self.frame.project, self.frame.function)

    @cached_property
    def buffer(self) -> str:
        """The kernel's parameter or field that the pointer starts from, through casts and calls."""
        frame, node = self.frame, self.pointer
        for _ in range(2 * _MAX_HOPS):
            node = _base(frame, node)
            variable = frame.types.scopes.variable(node)
            if variable and (given := frame.argument(variable)):
                frame, node = given
            elif frame.types.cast_target(node) is not None and (operand := cast_operand(node)):
                node = operand
            elif node.kind in ("pointer_expression", "subscript_expression"):
                node = node.children[0]
            else:
                break
        return re.split(r"\.|->", node.text)[-1]


def is_global(frame: Frame, pointer: Node) -> bool:
    """Whether it may point into global memory, as a pointer parameter does unless a caller shows otherwise."""
    return frame.traces(pointer, _to_global_memory)


def accesses(frame: Frame) -> Iterator[Access]:
    """The offsets into global memory, here and in the device functions that this one calls."""
    own, calls = _accesses(frame.project, frame.function)
    for pointer, offset in own:
        if is_global(frame, pointer):
            yield Access(frame, pointer, offset)
    for call in calls:
        function = call.field("function")
        receiver = function.children[:1] if function and function.kind == "field_expression" else []
        given = (*receiver, *arguments(call))
        trails = (source for value in given for source in ((frame, value), *_of_record(frame, value)))
        passes = any(source is True or is_global(*source) for source in trails)
        if passes and (inner := frame.enter(call)):
            yield from accesses(inner)


def struct_offsets(frame: Frame) -> Iterator[tuple[str, Node]]:
    """Its offsets into global memory that it casts to structs, as packed formats are, with their names."""
    for pointer, offset in _accesses(frame.project, frame.function)[0]:
        if (name := cast_struct(frame, pointer)) and is_global(frame, pointer):
            yield name, offset


def cast_struct(frame: Frame, pointer: Node) -> str:
    """The struct that a pointer is cast to, unless that is a vector; else ""."""
    variable = frame.types.scopes.variable(pointer)
    value = variable.value if variable else pointer
    kind = frame.types.cast_target(terms(bare(value))[0]) if value else None
    return kind.element.name if kind and kind.element.kind == "record" and not lane_of(kind.element) else ""


@remembered
def _accesses(project: Project, function: Function) -> tuple[list[tuple[Node, Node]], list[Node]]:
    """The function's pointers, each with an offset that is added to it, and its calls."""
    accesses: list[tuple[Node, Node]] = []
    calls, frame = [], Frame(project, function)
    for node in frame.types.scopes.operations:
        if node.kind == "call_expression":
            calls.append(node)
        elif node.kind == "subscript_expression":
            accesses += [
                (node.children[0], index) for index in indices(node) if index.kind != "number_literal"
            ]
        elif operator(node) in ("+", "-", "+=", "-="):
            left, *_, right = node.children
            if right.kind == "number_literal":
                continue
            if _is_pointer(frame, left):
                accesses.append((terms(left)[0], right))
            elif operator(node) == "+" and _is_pointer(frame, right):
                accesses.append((right, left))
    return accesses, calls


@remembered
def _lesser(project: Project, function: Function) -> set[str]:
    """The tables, and the scales unless other data has the same offset and so is no larger."""
    frame = Frame(project, function)
    accesses = [(_base(frame, pointer).text, offset) for pointer, offset in _accesses(project, function)[0]]
    scales = {base for base, _ in accesses if is_side_table(base)}
    others = {offset.text for base, offset in accesses if base not in scales and "*" in offset.text}
    return _tables(frame) | (scales - {base for base, offset in accesses if offset.text in others})


def _tables(frame: Frame) -> set[str]:
    """The buffers whose elements are multiplied into an offset."""
    found = set()
    pending = [(offset, False) for _, offset in _accesses(frame.project, frame.function)[0]]
    seen = set(pending)
    while pending:
        node, scaled = pending.pop()
        if node.kind == "subscript_expression" and scaled:
            found.add(_base(frame, node.children[0]).text)
        multiplies = node.kind == "binary_expression" and operator(node) == "*"
        # A small literal picks a component, as in `xyz[3 * ids[i]]`, and the table is no shorter for that.
        scaled |= multiplies and all(part.kind != "number_literal" for part in node.children)
        fresh = {(source, scaled) for inner, source in sources(frame, node) if inner is frame} - seen
        seen |= fresh
        pending += fresh
    return found


def _base(frame: Frame, pointer: Node) -> Node:
    """The parameter or field that a local pointer starts from."""
    scopes = frame.types.scopes
    for _ in range(_MAX_HOPS):
        pointer = bare(terms(bare(pointer))[0])
        variable = scopes.variable(pointer)
        if variable is None or variable.is_parameter or variable.value is None:
            break
        pointer = variable.value
    return pointer


def _is_pointer(frame: Frame, node: Node) -> bool:
    if node.kind == "binary_expression" and operator(node) not in ("+", "-"):
        return False
    kind = frame.types.of(node)
    if kind.depth or kind.kind != "unknown":
        return kind.depth > 0
    first = terms(node)[0]
    return first.kind == "field_expression" and (
        type_of(frame, first).depth > 0 or first.text.endswith("ptr")
    )


def _to_global_memory(frame: Frame, node: Node) -> Trail:
    types = frame.types
    if variable := types.scopes.variable(node):
        return _of_variable(frame, variable)
    if node.kind == "field_expression":
        return _of_record(frame, node.children[0]) if _may_point(frame, node) else ()
    if node.kind == "identifier":
        variables = types.lookup(node).variables
        return [True for v in variables if v.depth and not v.specifiers & {"__shared__", "__constant__"}]
    parts: list[Node] = []
    if types.cast_target(node) is not None:
        parts = list(filter(None, [cast_operand(node)]))
    elif node.kind == "binary_expression" and operator(node) in ("+", "-"):
        parts = [part for part in terms(node) if not types.of(part).is_integer]
    elif node.kind == "conditional_expression":
        parts = [part for part in node.children if part.role != "condition"]
    elif node.kind in ("pointer_expression", "subscript_expression", "parenthesized_expression"):
        parts = node.children[:1]
    return [(frame, part) for part in parts]


def _may_point(frame: Frame, member: Node) -> bool:
    """Not a number, and not an array that lies in its struct."""
    kind = type_of(frame, member)
    if not kind.depth and kind.kind != "unknown":
        return False
    found = fields(frame, member)
    return not (found and all(v.dimensions and not v.pointers for v in found))


def _of_variable(frame: Frame, variable: Variable) -> Trail:
    kind = frame.types.of_variable(variable)
    if kind.is_builtin or variable.is_shared:
        return ()
    if variable.is_parameter:
        if given := frame.argument(variable):
            return [given]
        return [True] if kind.depth and _may_be_global(frame, variable) else []
    settings = () if variable.dimensions else frame.types.scopes.definitions(variable)
    return [
        (frame, d.value) for d in settings if d.value and d.operator == "=" and not (d.use and d.use.depth)
    ]


def _of_record(frame: Frame, record: Node) -> Trail:
    """A struct that came in as a parameter, such as a kernel's `params`, holds pointers to global memory."""
    variable = frame.types.scopes.variable(bare(record))
    if variable is None or not variable.is_parameter:
        return [(frame, record)]
    if frame.types.of_variable(variable).is_builtin:
        return ()
    if given := frame.argument(variable):
        return _of_record(*given)
    return [True] if _may_be_global(frame, variable) else []


def _may_be_global(frame: Frame, parameter: Variable) -> bool:
    """With no caller in sight, only the declaration says what a helper is given."""
    return frame.function.space == "kernel" or not _SHARED_NAME.search(parameter.declaration.text)

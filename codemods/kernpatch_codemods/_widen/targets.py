"""The type that a variable is widened to."""

import re
from dataclasses import dataclass

from kernpatch import Node
from kernpatch.analysis.ctype import DOUBLE, FLOAT, CType, lane_of
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import arguments, operator
from kernpatch_codemods._widen.flow import Flow, contributors, reachable

# Ends the declaration of a widened half where nothing else shows that float is its wide form.
MARK = "/* widened from half */"
_INTEGER_NAME = re.compile(r"(?i)ind(ex|ice)|idx|(?<![a-z])u?int|size|offset|count|stride|iter|ptr|key|^I$")
FLOATING_NAME = re.compile(r"(?i)acc|scalar|float|real|compute|opmath|fp\d\d|f(16|32)|half")
_INTEGER_OPERATORS = {"%", "&", "|", "^", "<<", ">>", "~"}


@dataclass(frozen=True)
class Widening:
    variable: Variable
    old: CType
    to: CType
    why: str
    marked: bool = False


def is_half(type_: CType) -> bool:
    return all(choice.kind == "float" and choice.bits == 16 for choice in type_.choices or (type_,))


def is_floating(variable: Variable, flow: Flow) -> bool:
    """Whether it holds floating values, as far as its own function shows. Vectors and structs count."""
    types = flow.types
    element = types.of_variable(variable).element
    if element.kind == "record":
        lane = lane_of(element)
        targets = (step.definition.use for step in flow.steps_of[variable])
        return lane.is_float if lane else any(use and types.of(use.place).is_float for use in targets)
    if element.kind == "float" or element.choices:
        return any(choice.kind == "float" for choice in element.choices or (element,))
    written = (
        variable.type_node.text.partition("<")[0]
        if element.kind == "unknown" and variable.type_node
        else element.name
    )
    if _INTEGER_NAME.search(written) or any(_as_integer(use.place) for use in variable.uses):
        return False
    return (element.kind == "generic" and "::" not in element.name) or bool(FLOATING_NAME.search(written))


def _as_integer(place: Node) -> bool:
    node = place
    while (parent := node.parent) is not None:
        if parent.kind == "subscript_argument_list":
            return True
        if parent.kind == "pointer_expression" or not parent.kind.endswith("_expression"):
            return False
        if operator(parent).removesuffix("=") in _INTEGER_OPERATORS:
            return True
        if operator(parent) not in ("+", "-", "*", "/") and parent.kind != "parenthesized_expression":
            return False
        node = parent
    return False


def target(variable: Variable, flow: Flow, asked: CType | None) -> CType | None:
    """The type to widen it to; None if it is wide already."""
    old = flow.types.of_variable(variable).element
    if is_half(old):
        return asked or FLOAT
    if old.kind == "float" and (old.bits > 32 or asked == FLOAT):
        return None
    if old == FLOAT and asked is None and (sums_halves(variable, flow) or _has_mark(variable)):
        return None
    return DOUBLE  # a template's type too, whatever was asked: float would narrow a double instantiation


def sums_halves(variable: Variable, flow: Flow) -> bool:
    """Whether all the data that reaches it is half or bfloat16. Scalar parameters are not data."""
    found = False
    for source in reachable([variable], flow.fed_by):
        if source.is_parameter and source is not variable:
            found |= is_half(flow.types.of_variable(source))
        for step in flow.steps_of[source]:
            parts = contributors(step.definition.value, flow.types) if step.definition.value else ()
            for loaded in filter(None, (_loaded(part, flow) for part in parts)):
                if not is_half(lane_of(loaded) or loaded):
                    return False
                found = True
    return found


def _loaded(node: Node, flow: Flow) -> CType | None:
    """The type of the data that `node` reads from memory, if it does."""
    if node.kind == "call_expression":
        pointers = [t.element for t in map(flow.types.of, arguments(node)) if t.depth]
        return pointers[0] if pointers else None
    if (node.kind != "subscript_expression" and operator(node) != "*") or node.kind == "binary_expression":
        return None
    base = flow.pointee(node)
    home = flow.home(base.variable) if base else None
    if home and not home.is_parameter and flow.steps_of[home]:
        return None  # a local array, whose own sources count
    loaded = flow.types.of(node).element
    return None if loaded.is_integer else loaded


def _has_mark(variable: Variable) -> bool:
    document, end = variable.node.document, variable.declarator.end
    return document.source.data[end : end + len(MARK) + 2].lstrip().startswith(MARK.encode())

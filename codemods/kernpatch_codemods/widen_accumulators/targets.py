"""The type that a variable is widened to."""

import re

from kernpatch import Node
from kernpatch.analysis.ctype import DOUBLE, FLOAT, CType, lane_of
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import operator
from kernpatch.analysis.flow import Flow
from kernpatch.analysis.types import template_argument

# Ends the declaration of a widened half, so that a second run does not take it on to double.
MARK = "/* widened from half */"
WIDE_IF = """\
template <bool On, class Narrow, class Wide> struct WideIf { using type = Narrow; };
template <class Narrow, class Wide> struct WideIf<true, Narrow, Wide> { using type = Wide; };
template <bool On, class Narrow = float, class Wide = double> using wide_if = typename WideIf<On, Narrow, Wide>::type;
"""
_INTEGER_NAME = re.compile(r"(?i)ind(ex|ice)|idx|(?<![a-z])u?int|size|offset|count|stride|iter|ptr|key|^I$")
FLOATING_NAME = re.compile(r"(?i)acc|scalar|float|real|compute|opmath|fp\d\d|f(16|32)|half")
_CONTAINER = re.compile(r"\b(vector|array|valarray|complex)\s*<\s*float\b")
_INTEGER_OPERATORS = {"%", "&", "|", "^", "<<", ">>", "~"}


def is_half(type_: CType) -> bool:
    return all(choice.kind == "float" and choice.bits == 16 for choice in type_.choices or (type_,))


def is_container(variable: Variable) -> bool:
    return variable.type_node is not None and _CONTAINER.search(variable.type_node.text) is not None


def is_floating(variable: Variable, flow: Flow) -> bool:
    """Whether it holds floating values, as far as its own function shows. Vectors and structs count."""
    types = flow.types
    element = types.of_variable(variable).element
    if is_container(variable):
        return True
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
    if old == FLOAT and asked is None and _has_mark(variable):
        return None
    return DOUBLE  # a template's type too, whatever was asked: float would narrow a double instantiation


def wide_if(condition: str, old: CType, to: CType) -> CType:
    """`to` where `condition` holds, and `old` elsewhere."""
    types = f", {old.name}, float" if to == FLOAT else f", {old.name}" * (old != FLOAT)
    return CType("float", f"wide_if<{template_argument(condition)}{types}>", to.bits)


def _has_mark(variable: Variable) -> bool:
    document, end = variable.node.document, variable.declarator.end
    return document.source.data[end : end + len(MARK) + 2].lstrip().startswith(MARK.encode())

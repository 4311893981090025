"""The statements by which a floating variable is added to, taken apart."""

from typing import NamedTuple

from kernpatch.analysis.carried import Carried
from kernpatch.analysis.control import loops
from kernpatch.analysis.ctype import FLOAT
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import arguments, bare, callee, factors, is_primary, operator
from kernpatch.analysis.flow import Flow
from kernpatch.analysis.instances import Instances
from kernpatch.analysis.mathlib import SHUFFLES
from kernpatch.analysis.scopes import Definition
from kernpatch.analysis.turns import nested
from kernpatch.analysis.types import Types
from kernpatch.analysis.values import Frame
from kernpatch.syntax.node import Node

_FUSED = ("fmaf", "fma", "__fmaf_rn")
_LONG = 32  # terms


class Addition(NamedTuple):
    """`place = place * factor + term`, with either part left out."""

    node: Node  # the assignment
    place: Node
    term: str | None
    factor: str | None = None
    whole: Node | None = None  # the term, where that is one expression of the source
    reads_sum: bool = False  # in the term or the factor


def addition(definition: Definition, types: Types) -> Addition | None:
    """None for any other way to set it, and for one that is no statement of its own."""
    use, value, node = definition.use, definition.value, definition.node
    if not (use and value and node.parent and node.parent.kind == "expression_statement"):
        return None
    if use.member or use.depth != use.variable.depth or any(value.find("assignment_expression")):
        return None
    place, value = use.place, bare(value)
    reads = sum(it.variable is use.variable for it in types.scopes.uses_in(value))
    if definition.operator != "=":
        parts = {
            "+=": (value.text, None, value),
            "-=": (f"-{_tight(value)}", None, None),
            "*=": (None, value.text, None),
        }
        return Addition(node, place, *found, reads > 0) if (found := parts.get(definition.operator)) else None
    found = _parts(place.text, value)
    return Addition(node, place, *found, reads > 1) if found and not (found[1] and reads > 1) else None


def _parts(place: str, value: Node) -> tuple[str | None, str | None, Node | None] | None:
    if callee(value) in _FUSED and len(given := arguments(value)) == 3:
        a, b, c = given
        if bare(c).text == place:
            return f"{_tight(a)} * {_tight(b)}", None, None
        return next(
            ((c.text, other.text, None) for own, other in ((a, b), (b, a)) if bare(own).text == place), None
        )
    first = value
    while first.kind == "binary_expression" and operator(first) in ("+", "-"):
        first = first.children[0]
    rest = value.document.text(first.end, value.end).strip().removeprefix("+").strip() or None
    rest = f"-{rest[1:].lstrip()}" if rest and rest[0] == "-" and rest[1:].lstrip()[0] != "-" else rest
    single = value.children[-1] if operator(value) == "+" and value.children[0] is first else None
    sides = [(first, rest, single)]
    if value.kind == "binary_expression" and operator(value) == "+":
        sides.append((value.children[-1], value.children[0].text, value.children[0]))
    for own, term, whole in sides:
        product = factors(bare(own))
        others = [it for it in product if bare(it).text != place]
        if len(others) == len(product) - 1 and (term or others):
            return term, " * ".join(map(_tight, others)) or None, whole
    return None


def _tight(node: Node) -> str:
    return node.text if is_primary(node) else f"({node.text})"


def shuffled(term: Node | None) -> Node | None:
    """The `s` of `__shfl_down_sync(mask, s, d)`."""
    index = SHUFFLES.get(callee(bare(term))) if term else None
    return next(iter(arguments(bare(term))[index:]), None) if term and index is not None else None


def float_sums(flow: Flow, frame: Frame, long: bool) -> dict[Variable, list[Addition]]:
    """The sums that may be floats, with the additions by which a loop brings in new terms.

    With `long`, only those to which one thread is likely to add more than a few.
    """
    types, found = flow.types, {}
    carried = Carried(flow, frame.project)
    for variable in (it for it in types.scopes.variables if it in carried.sums and _may_be_float(it, frame)):
        made = filter(None, (addition(it, types) for it in types.scopes.definitions(variable)))
        new = [
            it
            for it in made
            if it.term and not shuffled(it.whole) and not (variable.is_shared and it.reads_sum)
        ]
        around = {
            it: [own for own in loops(frame.project, it.node) if own in carried.carriers[variable]]
            for it in new
        }
        if any(own and (not long or nested(frame, own).times >= _LONG) for own in around.values()):
            found[variable] = [it for it in new if around[it]]
    return found


def _may_be_float(variable: Variable, frame: Frame) -> bool:
    element, instances = frame.types.of_variable(variable).element, frame.project.index(Instances)
    if element.kind not in ("generic", "unknown"):
        return element == FLOAT
    known = instances.floating(element, variable.node)
    return (FLOAT in known or not known) and not instances.not_floating(element.name, variable.node)

"""The statements by which a floating variable is added to, taken apart."""

from typing import NamedTuple

from kernpatch.analysis.carried import Carried
from kernpatch.analysis.control import loops
from kernpatch.analysis.ctype import DOUBLE, FLOAT
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import arguments, bare, callee, factors, is_primary, operator, terms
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
_Parts = tuple[str | None, str | None, Node | None]  # as in an `Addition`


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
    found: _Parts | None = None
    if definition.operator == "=":
        found = _fused(place.text, value, types) or _spelled(place.text, value, types)
        found = None if found and found[1] and reads > 1 else found
    elif definition.operator == "+=":
        found = value.text, None, value
    elif definition.operator == "*=":
        found = None, value.text, None
    elif definition.operator == "-=" and _is_floating(value, types):
        found = f"-{_tight(value, types)}", None, None
    elif definition.operator == "-=" and types.of_variable(use.variable).element == FLOAT:
        found = f"-float({value.text})", None, None
    return Addition(node, place, *found, reads > (definition.operator == "=")) if found else None


def _fused(place: str, value: Node, types: Types) -> _Parts | None:
    """The call converts its factors, and so must their product."""
    if callee(value) not in _FUSED or len(given := arguments(value)) != 3:
        return None
    a, b, c = given
    if bare(c).text != place:
        sides = (other for own, other in ((a, b), (b, a)) if bare(own).text == place)
        return next(((c.text, it.text, None) for it in sides), None)
    if callee(value) == "fma" and not all(_is_wide(it, types) for it in (a, b)):
        return None
    texts = (_tight(it, types) if _is_wide(it, types) else f"float({it.text})" for it in (a, b))
    return " * ".join(texts), None, None


def _spelled(place: str, value: Node, types: Types) -> _Parts | None:
    """Operands that are grouped anew must be wide already: the sum no longer converts them."""
    parts = terms(value)
    if any(_is_loose_macro(it, types) for own in parts for it in factors(own)):
        return None
    first, rest = parts[0], value.document.text(parts[0].end, value.end).strip()
    sides: list[tuple[Node, str | None, Node | None]] = []
    if len(parts) == 1:
        sides.append((first, None, None))
    elif len(parts) == 2 and operator(value) == "+":
        sides.append((first, parts[1].text, parts[1]))
    elif all(_is_wide(it, types) for it in parts[1:]) or (len(parts) == 2 and _is_floating(parts[1], types)):
        sides.append((first, rest.removeprefix("+").lstrip() if rest[0] == "+" else _negated(rest), None))
    if len(parts) > 1 and operator(value) == "+":
        sides.append((parts[-1], value.children[0].text, value.children[0]))
    for own, term, whole in sides:
        product = factors(bare(own))
        others = [it for it in product if bare(it).text != place]
        regrouped = len(others) > 1 and not all(_is_wide(it, types) for it in others)
        if len(others) == len(product) - 1 and (term or others) and not regrouped:
            return term, " * ".join(_tight(it, types) for it in others) or None, whole
    return None


def _negated(rest: str) -> str:
    after = rest[1:].lstrip()
    return rest if after[0] == "-" else f"-{after}"


def _is_wide(node: Node, types: Types) -> bool:
    return types.of(node) in (FLOAT, DOUBLE)


def _is_floating(node: Node, types: Types) -> bool:
    """So that its negative is exact, as that of an unsigned number is not."""
    own = types.of(node)
    if own.kind == "generic":
        return not types.symbols.project.index(Instances).not_floating(own.name, node)
    return own.is_float


def _is_loose_macro(node: Node, types: Types) -> bool:
    macros = types.symbols.macros(node.document, callee(node) or node.text)
    return any(it.body is None or not is_primary(it.body) for it in macros)


def _tight(node: Node, types: Types) -> str:
    return node.text if is_primary(node) and not _is_loose_macro(node, types) else f"({node.text})"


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

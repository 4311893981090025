"""The double forms of the float helpers that reduce over a warp or a block."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from kernpatch import Context, Edit, Node, Project
from kernpatch.analysis.calls import count_mentions
from kernpatch.analysis.ctype import DOUBLE, FLOAT, CType
from kernpatch.analysis.declarations import Use, Variable
from kernpatch.analysis.expressions import arguments, bare
from kernpatch.analysis.facts import remembered
from kernpatch.analysis.reductions import Helper
from kernpatch.analysis.static_shared import static_excess
from kernpatch.analysis.types import Types
from kernpatch.analysis.values import reachable
from kernpatch.retyping.floats import WiderFloats
from kernpatch.retyping.passing import Passing
from kernpatch_codemods.widen_accumulators.guards import Guards

SUFFIX = "_double"


def _in_double(helper: Helper, names: Mapping[Helper, str]) -> WiderFloats | None:
    """Its body in double, calling other helpers by `names`; None if that cannot be done."""
    values = reachable(helper.parameters.values(), helper.flow.feeds)
    passed = (use.variable for call in helper.calls for use in helper.types.scopes.uses_in(call))
    floats = [
        variable
        for variable in dict.fromkeys([*values, *(v for v in passed if v.is_shared)])
        if helper.types.of_variable(variable).element == FLOAT
    ]
    chosen = dict.fromkeys(floats, DOUBLE)
    ways, addresses = usable(helper.calls, chosen, helper.types, names)
    guards = Guards(helper.flow, helper.project)
    if static_excess(chosen, helper.types) or any(
        "extern" in variable.specifiers or guards.obstacle(variable, addresses) for variable in chosen
    ):
        return None
    rewrite = WiderFloats(helper.flow, chosen, ways, addresses, returns_wide=True)
    return None if rewrite.obstacles or rewrite.narrowings else rewrite


@remembered
def _can_widen(project: Project, helper: Helper) -> bool:
    narrow = any(helper.types.of_variable(p).element == FLOAT for p in helper.parameters.values())
    return narrow and _in_double(helper, {}) is not None


def usable(
    calls: Mapping[Node, Helper],
    chosen: Mapping[Variable, CType],
    types: Types,
    names: Mapping[Helper, str],
) -> tuple[dict[Node, Passing], set[Use]]:
    """The calls that can go to a helper's double form, and the uses that hand it an array."""
    ways, addresses = {}, set()
    for call, helper in calls.items():
        given = arguments(call)
        handed = [types.scopes.use(bare(given[index])) for index in helper.written if index < len(given)]
        if _can_widen(helper.project, helper) and all(
            use and chosen.get(use.variable) == DOUBLE for use in handed
        ):
            ways[call] = Passing("through", tuple(helper.parameters), names.get(helper), lenient=True)
            addresses |= {use for use in handed if use and use.variable.depth}
    return ways, addresses


@dataclass(frozen=True)
class HelperEdits:
    names: dict[Helper, str]  # what each double form is called
    edits: list[Edit]


def widen_helpers(calls: Iterable[Helper], context: Context) -> HelperEdits:
    """Double forms for the helpers of some calls, one entry a call.

    A helper that nothing else uses changes in place. Any other gets a copy.
    """
    counts: dict[Helper, int] = {}
    for helper in calls:
        counts[helper] = counts.get(helper, 0) + 1
    names: dict[Helper, str] = {}
    for helper in _outermost_first(counts):
        name = helper.function.name
        named = bool(context.functions) and context.selects(helper.function)  # then it has edits of its own
        in_place = not named and count_mentions(context.project, name) == counts.get(helper, 0) + 1
        names[helper] = name if in_place else name + SUFFIX
        for inner in helper.calls.values() if in_place else ():
            counts[inner] = counts.get(inner, 0) + 1
    return HelperEdits(names, [edit for helper in names for edit in _edits(helper, names)])


def _outermost_first(helpers: Iterable[Helper]) -> list[Helper]:
    order = list(helpers)
    for helper in order:
        order += [inner for inner in helper.calls.values() if _can_widen(inner.project, inner)]
    return list(reversed(dict.fromkeys(reversed(order))))


def _edits(helper: Helper, names: Mapping[Helper, str]) -> list[Edit]:
    rewrite, node = _in_double(helper, names), helper.function.node
    document, name = node.document, names[helper]
    if rewrite is None or (name != helper.function.name and helper.types.symbols.lookup(document, name)):
        return []  # an earlier run made the copy
    if name == helper.function.name:
        return rewrite.splice.edits()
    if node.parent and node.parent.kind == "template_declaration":
        node = node.parent
    rewrite.splice.replace(helper.target.declarator.node, name)
    return [document.insert(node.end, f"\n\n{document.source.indent(node.start)}{rewrite.splice.text(node)}")]

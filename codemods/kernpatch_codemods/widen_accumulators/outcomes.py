"""A function's choice of variables, as fixes, refusals and remarks."""

from collections.abc import Iterator, Mapping

from kernpatch import (
    Context,
    Edit,
    Fix,
    Function,
    Node,
    Outcome,
    Present,
    Refusal,
    Remark,
    SharedScale,
    Site,
    define_before,
    did_you_mean,
)
from kernpatch.analysis.carried import may_change
from kernpatch.analysis.ctype import FLOAT, CType
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import callee
from kernpatch.analysis.facts import facts
from kernpatch.analysis.flow import Flow
from kernpatch.analysis.reductions import Helpers
from kernpatch.analysis.values import Frame, reachable
from kernpatch_codemods.widen_accumulators.choose import STAYS_DYNAMIC, STAYS_SHARED, Choice, Settings
from kernpatch_codemods.widen_accumulators.helpers import usable, widen_helpers
from kernpatch_codemods.widen_accumulators.targets import MARK, WIDE_IF


def widen(function: Function, context: Context, settings: Settings) -> Iterator[Outcome]:
    if settings.shared and not settings.named and context.project.index(Helpers).covers(function):
        return  # it is widened for its callers
    types = facts(context.project, function)
    if not (settings.shared or settings.variables or any(map(may_change, types.scopes.variables))):
        return
    choice = Choice(Flow(types), context.project, settings)
    if context.functions == (function.name,):
        known = [variable.name for variable in choice.types.scopes.variables]
        for name in (name for name in settings.variables if name not in known):
            text = f"`{function.name}` has no variable `{name}`{did_you_mean(name, known)}"
            yield Remark(function.node.document.site(function.body, text))
    for group in _groups(choice):
        yield from _fix(choice, group, context)
    present = choice.present()
    for variable, reason in choice.refused.items():
        # Shared memory that was not asked for is not reported again, so that a second run is clean.
        if reason not in (STAYS_SHARED, STAYS_DYNAMIC) or choice.chosen or not present:
            yield Refusal(_site(variable, f"`{variable.name}` is not widened: {reason}"))
    for variable, reason in choice.harmless.items():
        if variable not in choice.chosen:
            yield Remark(_site(variable, f"`{variable.name}` stays: {reason}"))
    for variable in present:
        old = choice.types.of_variable(variable).element
        if context.counting or variable.is_shared:
            dynamic = variable.is_shared and "extern" in variable.specifiers
            scale = (SharedScale(function.name, 2),) if dynamic else ()
            yield Present(_site(variable, f"`{variable.name}` is {old.name}"), scale)
        if old == FLOAT and settings.to is None and variable in choice.wide:
            text = f"`{variable.name}` was widened from half already; `to: double` widens it further"
            yield Remark(_site(variable, text))


def unnamed_helpers(function: Function, context: Context, settings: Settings) -> Iterator[Remark]:
    """The device functions that sum for a named one, and that the step leaves out."""
    start = Frame(context.project, function)
    queue: list[tuple[Frame, Node | None]] = [(start, None)]
    seen = {function}
    for frame, first in queue:
        for call in frame.function.body.find("call_expression"):
            inner = frame.enter(call)
            if inner is None or inner.function in seen or context.selects(inner.function):
                continue
            seen.add(inner.function)
            queue.append((inner, first or call))
            if settings.shared and context.project.index(Helpers).covers(inner.function):
                continue
            chosen = Choice(Flow(inner.types), context.project, settings).chosen
            if names := ", ".join(f"`{variable.name}`" for variable in chosen):
                text = f"`{inner.function.name}` accumulates in {names}; add it to `function` to widen that"
                yield Remark(function.node.document.site(first or call, text))


def _site(variable: Variable, message: str) -> Site:
    return variable.node.document.site(variable.node, message)


def _name(call: Node) -> str:
    return callee(call) or call.children[0].text


def _groups(choice: Choice) -> list[dict[Variable, CType]]:
    """The chosen variables, parted into sets that share no statement and so can land on their own."""
    members: dict[object, list[Variable]] = {}
    for variable in choice.chosen:
        nodes = [*(twin.node for twin in variable.twins), *(use.node for use in variable.uses)]
        keys: list[object] = [_statement(node) for node in nodes]
        if choice.reduction:
            keys.append(None)  # helpers and launch sizes change once
        for key in keys:
            members.setdefault(key, []).append(variable)
    links: dict[Variable, list[Variable]] = {variable: [] for variable in choice.chosen}
    for first, *others in members.values():
        links[first] += others
        for other in others:
            links[other].append(first)
    groups, seen = [], set()
    for variable in sorted(choice.chosen, key=lambda v: v.node.start):
        if variable not in seen:
            group = sorted(reachable([variable], links), key=lambda v: v.node.start)
            seen.update(group)
            groups.append({member: choice.chosen[member] for member in group})
    return groups


def _statement(node: Node) -> Node:
    while node.parent and not node.parent.kind.endswith(("_statement", "_loop")):
        node = node.parent
    return node


def _fix(choice: Choice, group: Mapping[Variable, CType], context: Context) -> Iterator[Outcome]:
    rewrite = choice.rewrite(group, choice.helpers)
    edits: list[Edit] = []
    scales: list[SharedScale] = []
    notes = dict.fromkeys(group, "")
    old = {variable: choice.types.of_variable(variable).element for variable in group}
    if reduction := choice.reduction:
        calls = {call: reduction.calls[call] for call in choice.helpers if call in rewrite.wide}
        helpers = widen_helpers(calls.values(), context)
        for call, helper in calls.items():
            notes[rewrite.wide[call].source] = f"; it is reduced by `{helpers.names[helper]}` in double"
        ways, _ = usable(calls, group, choice.types, helpers.names)
        rewrite = choice.rewrite(group, ways)
        edits += helpers.edits
        for array in (variable for variable in group if variable in reduction.resizes):
            resize = reduction.resizes[array]
            edits += resize.edits
            scales += [SharedScale(k, group[array].bits // old[array].bits) for k in resize.kernels]
            notes[array] = f"; its size changes at {', '.join(resize.places)}"
            for node in (array.node, *(use.node for use in array.uses)) if resize.name else ():
                rewrite.splice.replace(node, resize.name or "")
    for variable, to in group.items():
        if to == FLOAT and choice.settings.to is None and variable in choice.seeds:
            for twin in variable.twins:
                rewrite.splice.wrap(twin.declarator, "", f" {MARK}")
    if choice.settings.when:
        edits += define_before(choice.types.function, {"wide_if": WIDE_IF})
        notes = {variable: f"; only where {choice.settings.when}{text}" for variable, text in notes.items()}
    stores = {n.variable: n.call for n in rewrite.narrowings.values() if not n.computes}
    for variable, call in stores.items():
        notes[variable] += f"; `{_name(call)}` narrows it again"
    sites = [
        _site(v, f"`{v.name}`: {old[v].name} to {to.name}; {choice.why[v]}{notes[v]}")
        for v, to in group.items()
        if v in choice.why
    ]
    yield Fix((*rewrite.splice.edits(), *edits), tuple(sites), tuple(scales))
    for narrowing in rewrite.narrowings.values():
        call, variable = narrowing.call, narrowing.variable
        text = f"`{_name(call)}` narrows `{variable.name}` to {old[variable].name} again"
        if not choice.reduction and call in choice.helper_calls:
            text += "; `shared: true` widens such helpers"
        site = call.document.site(call, text)
        yield Refusal(site) if narrowing.computes else Remark(site)

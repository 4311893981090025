"""`variables`: copies that the recipe asks for, whatever is known of the layout."""

from collections.abc import Iterator

from kernpatch import Finding, Outcome, Present, Refusal
from kernpatch.analysis.tensors import Value, bound_to, upstream
from kernpatch_codemods.insert_contiguous.plan import Copy, Planner


def force(planner: Planner, name: str) -> Iterator[Outcome]:
    document, graph = planner.document, planner.graph
    selected = [function for function in document.functions if planner.context.selects(function)]
    named = [v for v in graph.bindings if v.name == name and not v.frame.caller and planner.selected(v)]
    if selected and not named:
        yield Refusal(document.site(selected[0].node, f"`{selected[0].name}` has no variable `{name}`"))
    # Of several variables with this name in one function, those that consumers read are meant.
    used = {
        next((v for v in upstream(need.value) if v.name == name and not v.frame.caller), None)
        for need in graph.needs
    }
    frames = {value.frame for value in used if value}
    for value in {v.node: v for v in named if v in used or v.frame not in frames}.values():
        if outcome := _force(planner, value):
            yield outcome


def _force(planner: Planner, value: Value) -> Outcome | None:
    document, graph, name = planner.document, planner.graph, value.name
    reads = [user for read in value.users for user in read.users]
    if value.facts.literal or value.facts.number is not None:
        return None
    if all(layout.contiguous and not layout.assumed for layout in graph.layouts(value)):
        return _present(planner, value, next((v for v in upstream(value) if v.copied or v.label), value))
    if copy := next((user for user in reads if user.copied), None):
        rebound = any(v.name == name for v in bound_to(copy))
        return None if rebound else _present(planner, value, copy)
    if write := graph.write_after(value, surely=True):
        message = f"`{name}` is not copied, as line {write.line} writes through it and a copy would lose that"
        return Finding(document.site(value.node, message))
    source = value.sources[0]
    for place in (source, value):
        inline = place is value or planner.speller.is_initializer(source, value)
        if inline and (edits := planner.speller.at_source(place, named=False)):
            if reason := planner.attempt([place], None):
                return Finding(document.site(value.node, f"`{name}` is not copied, as {reason}"))
            message = f"add `{planner.speller.call_name(value)}`: the recipe names `{name}`"
            planner.copies[place.node] = Copy(place, edits, message, forced=True)
            return None
    return Refusal(
        document.site(value.node, f"`{name}` may hold no tensor, or is bound where no copy can follow")
    )


def _present(planner: Planner, value: Value, copy: Value) -> Present | None:
    if not copy.copied or copy.node in planner.copies or copy.node in planner.counted:
        return None
    planner.counted.add(copy.node)
    return Present(planner.document.site(copy.node, f"`{value.name}` is already made contiguous"))

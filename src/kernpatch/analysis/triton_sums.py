"""The variables of a Triton function that a loop sums into."""

from collections.abc import Iterator
from dataclasses import dataclass

from kernpatch.analysis.expressions import operator
from kernpatch.analysis.triton_floats import WIDE, Element, FloatTypes, block_of
from kernpatch.analysis.triton_values import Binding, conversion
from kernpatch.syntax.node import Node

_LOOPS = ("For", "While")


@dataclass(frozen=True, eq=False)
class Accumulator:
    start: Binding
    value: Node  # its first one
    element: Element
    updates: tuple[Binding, ...]  # all that it is given until its last loop or branch is over
    obstacle: str | None  # why these bindings cannot change their type on their own

    @property
    def name(self) -> str:
        return self.start.name


def accumulators(types: FloatTypes) -> Iterator[Accumulator]:
    """Those whose first value shows their type. An input's own type counts if that may be a half."""
    for own in list(types.values.bindings.values()):
        taken: set[Binding] = set()
        for position, start in enumerate(own[:-1]):
            value = start.value
            element = value and not start.updates and start not in taken and types.of(value)
            if not value or not element or element.kind in ("integer", "literal"):
                continue
            if element.kind == "own" and not any(
                types.builtin(it) in ("zeros", "full", "zeros_like") for it in terms(types, value)
            ):
                continue
            updates = _updates(types, start, element, own[position + 1 :])
            reached = [
                it for it in own if any(start in types.values.reaching(read) for read in _reads(types, it))
            ]
            summing = [it for it in (*updates, *reached) if _sums_in_loop(types, it, start)]
            helper = next(filter(None, (_summing_helper(types, it) for it in reached)), None)
            if (summing or helper) and not (element.kind == "own" and _is_no_half(types, element, updates)):
                taken.update(updates)
                reason = helper and f"it is summed in `{helper}`, whose parameter keeps its type"
                yield Accumulator(
                    start, value, element, updates, reason or _obstacle(types, start, updates, summing)
                )


def terms(types: FloatTypes, value: Node, casts: bool = False) -> list[Node]:
    """`value` and the parts that it has its type from, through temporaries that serve nothing else."""
    found = [value]
    for node in found:
        if node.kind == "Name":
            found += [
                it.value
                for it in types.latest(node)
                if it.value and it.statement.kind == "Assign" and block_of(it.statement) is block_of(node)
                if types.latest(node) == [it] and types.uses[it] == [node] and not is_shared(types, it)
            ]
        elif converted := conversion(node):
            found += converted[:1] if casts else []
        else:
            found += types.operands(node)
    return found


def is_shared(types: FloatTypes, binding: Binding) -> bool:
    """Whether a loop or a branch ties its type to that of another binding."""
    values = types.values
    return bool(values.merges[binding]) or _rival(types, binding) is not None


def _rival(types: FloatTypes, binding: Binding) -> Binding | None:
    """A binding of its name in the other arm of a run-time branch."""
    for region in types.values.regions(binding.statement):
        for arm in region.children if region.kind == "If" else ():
            others = (it for it in types.values.bindings[binding.name] if arm.contains(it.statement))
            if not arm.contains(binding.statement) and (other := next(others, None)):
                return other
    return None


def _reads(types: FloatTypes, binding: Binding) -> list[Node]:
    """Where its statement reads the variable that it sets."""
    return [it for it in types.values.mentions[binding.name] if binding.statement.contains(it)]


def _updates(
    types: FloatTypes, start: Binding, element: Element, later: list[Binding]
) -> tuple[Binding, ...]:
    block, found, tied = block_of(start.statement), [], 0
    for binding in later:
        direct = block_of(binding.statement) is block and binding.statement.kind != "For"
        anew = direct and not (_reads(types, binding) and types.of(binding) in (element, None))
        if anew or not block.contains(binding.statement):
            break
        found.append(binding)
        around = (*types.values.regions(binding.statement), binding.statement.enclosing(*_LOOPS))
        tied = len(found) if any(it and not it.contains(start.statement) for it in around) else tied
    return tuple(found[:tied])


def _sums_in_loop(types: FloatTypes, binding: Binding, start: Binding) -> bool:
    loop = binding.statement.enclosing(*_LOOPS)
    return loop is not None and not loop.contains(start.statement) and _adds(types, binding)


def _adds(types: FloatTypes, binding: Binding) -> bool:
    if binding.updates or binding.value is None:
        return operator(binding.statement) in ("+=", "-=")
    return any(
        (
            (operator(node) in ("+", "-") and node.kind == "BinaryOperation")
            or types.builtin(node) in ("dot", "fma")
        )
        and any(part.text == binding.name for part in terms(types, node, casts=True))
        for node in terms(types, binding.value, casts=True)
    )


def _summing_helper(types: FloatTypes, binding: Binding) -> str | None:
    """The helper of `acc = helper(acc, ...)`, if that has the loop."""
    call = binding.value
    helper = types.values.helper(call) if call and call.kind == "Call" else None
    if call is None or helper is None:
        return None
    inner = FloatTypes(helper)
    for value, name in helper.passed(call):
        for update in helper.bindings[name][1:] if value.text == binding.name else ():
            if _adds(inner, update) and any(it.statement.enclosing(*_LOOPS) for it in (update, binding)):
                return helper.function.name
    return None


def _is_no_half(types: FloatTypes, element: Element, updates: tuple[Binding, ...]) -> bool:
    """A loop that gives it a float32 would not compile with a half."""
    parts = (
        it
        for update in updates
        if update.value and types.replaced(update)
        for it in terms(types, update.value)
    )
    return types.is_integer(element) or any(
        types.of(it) == WIDE
        or (types.builtin(it) == "dot" and not types.operands(it) and not types.written_type(it))
        for it in parts
    )


def _obstacle(
    types: FloatTypes, start: Binding, updates: tuple[Binding, ...], summing: list[Binding]
) -> str | None:
    own = {start, *updates}
    tied = (it for binding in own for pair in types.values.merges[binding] for it in pair)
    reaching = (it for update in summing for read in _reads(types, update) for it in types.latest(read))
    others = [it for it in (*tied, *reaching, *summing, _rival(types, start)) if it and it not in own]
    if others:
        return f"it must have the type that it is given on line {min(it.statement.line for it in others)}"
    for binding in (start, *updates):
        if binding.statement.kind == "For" or (
            binding.value and len(types.values.made_by[binding.value]) > 1
        ):
            return f"line {binding.statement.line} sets it together with other variables"
    return None

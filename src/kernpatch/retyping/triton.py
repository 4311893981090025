"""Whether an integer of a Triton function can become 64-bit. Each use of it has to be known to allow that."""

import re
from collections.abc import Iterator

from kernpatch.analysis.expressions import operator
from kernpatch.analysis.host.python import argument, called
from kernpatch.analysis.messages import shown
from kernpatch.analysis.triton_values import (
    Binding,
    TritonValues,
    Widths,
    conversion,
    language_of,
    operands,
)
from kernpatch.syntax.node import Node

_HASH_NAME = re.compile(r"(?i)prime|hash|seed|golden|magic")
_ANY_WIDTH = ("device_print", "device_assert", "static_print", "print", "assume")
_CONVERTING = ("store", "load", "full")  # they convert a value to the type of the memory or the block

# A value that has become wider, and whether it went through a product and then lost its high or low bits.
_State = tuple[TritonValues, Node, bool, bool]


class _Narrow(Exception):
    def __init__(self, place: Node, reason: str) -> None:
        super().__init__(f"{reason} on line {place.line}")


def obstacle(values: TritonValues, seed: Node, converted: set[Node | Binding]) -> str | None:
    """Why `seed` cannot get `.to(tl.int64)`, beside those that are `converted` already."""
    try:
        _Spread({*converted, seed}).run(values, seed)
    except _Narrow as narrow:
        return str(narrow)
    return None


class _Spread:
    def __init__(self, converted: set[Node | Binding]) -> None:
        self.converted = converted
        self._calls: dict[TritonValues, list[tuple[TritonValues, Node]]] = {}
        self._widths: dict[TritonValues, Widths] = {}

    def run(self, values: TritonValues, seed: Node) -> None:
        pending: list[_State] = [(values, seed, False, False)]
        seen = set(pending)
        while pending:
            for state in self._step(*pending.pop()):
                if state not in seen:
                    seen.add(state)
                    pending.append(state)

    def _widths_of(self, values: TritonValues) -> Widths:
        return self._widths.setdefault(values, Widths(values, self.converted))

    def _step(self, values: TritonValues, node: Node, scaled: bool, folded: bool) -> Iterator[_State]:
        if node in values.made_by:
            for binding in values.made_by[node]:
                yield from ((values, use, scaled, folded) for use in self._bind(values, binding))
            return
        outer = node.parent
        while outer is not None and outer.kind in ("Arg", "Attribute", "Element", "ComparisonTarget"):
            if outer.kind == "Attribute" and outer.role != "func":
                if outer.children[-1].text == "shape":
                    return
                raise _Narrow(node, f"`{shown(outer)}` depends on its type")
            outer = outer.parent
        if outer is None or node.role == "test" or outer.kind in ("Expr", "BooleanOperation", "AugAssign"):
            return
        if node in operands(outer):
            yield from self._compute(values, node, outer, scaled, folded)
        elif outer.kind == "Return":
            if len(list(values.function.body.find("Return"))) > 1 or values not in self._calls:
                raise _Narrow(node, f"all that `{values.function.name}` returns must have one type")
            yield from ((caller, call, scaled, folded) for caller, call in self._calls[values])
        elif outer.kind == "Call" and (helper := values.helper(outer)):
            name = next((name for value, name in helper.passed(outer) if value is node), None)
            if name is None:
                raise _Narrow(node, f"it also goes into `{called(outer)}`")
            self._calls.setdefault(helper, []).append((values, outer))
            self.converted.add(parameter := helper.bindings[name][0])
            self._widths.pop(helper, None)
            yield from ((helper, use, scaled, folded) for use in self._bind(helper, parameter))
        elif outer.kind in ("Call", "Comparison", "UnaryOperation"):
            if outer.kind == "Call":
                _check_call(node, outer)
            if folded and outer.kind == "Call":
                raise _Narrow(node, "a product of it may be meant to wrap at 32 bits")
        else:
            taker = called(outer.enclosing("Call") or outer)
            reason = f"the offsets of `{taker}`, which must be 32-bit," if taker else f"`{shown(outer)}`"
            raise _Narrow(node, f"it also goes into {reason}")

    def _compute(
        self, values: TritonValues, node: Node, outer: Node, scaled: bool, folded: bool
    ) -> Iterator[_State]:
        op = operator(outer)
        if op in ("+", "-") and values.is_pointer(outer):
            return
        chooses = outer.kind == "IfExp" and not values.is_constant(outer.fields("test")[0])
        if chooses and not self._widths_of(values).is_wide(outer):
            raise _Narrow(node, f"both arms of `{shown(outer)}` must have one type")
        yield values, outer, *_after(op, operands(outer), node, scaled, folded)

    def _bind(self, values: TritonValues, binding: Binding) -> Iterator[Node]:
        """The mentions that get wider with a binding."""
        statement = binding.statement
        if binding.name in values.pointers:
            return
        if "constexpr" in getattr(statement.field("annotation"), "text", ""):
            raise _Narrow(statement, f"`{binding.name}` is a `constexpr`")
        uses = values.uses[binding]
        for use in uses:
            self._check_merge(values, values.reaching(use), use)
            if use.parent is not None and use.parent.kind == "AugAssign" and use.role == "target":
                _after(operator(use.parent).removesuffix("="), use.parent.fields("value"), use, False, False)
        # A loop or branch also carries what nothing reads afterwards.
        for pair in values.merges[binding]:
            self._check_merge(values, list(pair), pair[0].statement)
        yield from uses

    def _check_merge(self, values: TritonValues, bindings: list[Binding], use: Node) -> None:
        """Triton refuses a variable whose type changes in a loop or differs between branches."""
        places = [use, *(binding.statement for binding in bindings)]
        changing = [
            binding
            for binding in bindings
            if any(not all(map(region.contains, places)) for region in values.regions(binding.statement))
        ]
        if len(bindings) > 1 and changing:
            for binding in bindings:
                if not (binding.updates or self._widths_of(values).binds_wide(binding) or _is_float(binding)):
                    place = changing[-1] if binding not in changing else binding
                    raise _Narrow(place.statement, f"`{binding.name}` would change its type")


def _after(op: str, sides: list[Node], node: Node, scaled: bool, folded: bool) -> tuple[bool, bool]:
    if op in ("^", "<<", "~") or (op == "*" and any(map(_scrambles, sides))):
        raise _Narrow(node, "it also goes into arithmetic that counts on 32 bits")
    return scaled or op == "*", folded or (scaled and op in (">>", "%", "&"))


def _scrambles(factor: Node) -> bool:
    """The multiplier of a hash, which is meant to wrap."""
    if factor.kind == "Integer":
        return (value := int(factor.text, 0)) > 2**20 and value % 2 == 1
    return factor.kind == "Name" and _HASH_NAME.search(factor.text) is not None


def _check_call(value: Node, call: Node) -> None:
    name = called(call)
    if conversion(call):
        if getattr(argument(call, 2, 3, "bitcast"), "text", "False") != "False":
            raise _Narrow(value, "its bits are also read as another type")
    elif name not in _ANY_WIDTH and not (name in _CONVERTING and language_of(call) is not None):
        raise _Narrow(value, f"it also goes into `{name}`, which may need its 32 bits,")


def _is_float(binding: Binding) -> bool:
    """A value that a wider integer would not widen."""
    value = binding.value
    return value is not None and (any(value.find("Float")) or "float" in value.text)

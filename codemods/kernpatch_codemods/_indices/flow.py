"""Which integer values in device code can pass 32 bits, and which of them address global memory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from kernpatch import Function, Node
from kernpatch.analysis.constants import constant
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import arguments, bare, callee, indices, operator
from kernpatch.analysis.types import Types, macro_expression

T = TypeVar("T")

LIMIT = 2**31
_BUILT_IN = {"threadIdx": (1024, 1024, 64), "blockDim": (1024, 1024, 64), "blockIdx": (LIMIT, 65535, 65535)}
_BUILT_IN["gridDim"] = _BUILT_IN["blockIdx"]
_TILE = 1024  # what a compile-time constant of unknown value is taken for
_MAX_CALL_DEPTH = 3
EXTREMES = ("min", "max", "MIN", "MAX")


def factors(product: Node) -> list[Node]:
    """The factors of `a * b * c`, from the left."""
    found = []
    while product.kind == "binary_expression" and operator(product) == "*":
        product, right = product.children
        found.append(right)
    return [product, *reversed(found)]


def terms(total: Node) -> list[Node]:
    found = []
    while total.kind == "binary_expression" and operator(total) in ("+", "-"):
        total, right = total.children
        found.append(right)
    return [total, *reversed(found)]


@dataclass(eq=False)
class Frame:
    """A function as one call reaches it, so that its parameters stand for that call's arguments."""

    types: Types
    types_for: Callable[[Function], Types]
    caller: "Frame | None" = None
    call: Node | None = None
    _known: dict[tuple[str, object], Any] = field(default_factory=dict)

    @property
    def function(self) -> Function:
        return self.types.function

    def chain(self) -> "list[Frame]":
        return [self, *(self.caller.chain() if self.caller else ())]

    def enter(self, call: Node) -> "Frame | None":
        """The frame of the device function that `call` reaches, if that is exactly one."""

        def compute() -> Frame | None:
            if (
                self.types.scopes.variable(call.field("function") or call)
                or len(self.chain()) > _MAX_CALL_DEPTH
            ):
                return None
            bodies = [f.function for f in self.types.symbols.callees(call) if f.function]
            if len(bodies) != 1 or bodies[0].space in ("host", "kernel"):
                return None
            if any(frame.function.node is bodies[0].node for frame in self.chain()):
                return None
            return Frame(self.types_for(bodies[0]), self.types_for, self, call)

        return self._once("enter", call, None, compute)

    def argument(self, variable: Variable) -> Node | None:
        """What the call passes for a parameter."""
        parameters = list(self.function.parameters)
        if self.call is None or variable.declaration not in parameters:
            return None
        given, position = arguments(self.call), parameters.index(variable.declaration)
        return given[position] if position < len(given) else None

    def returned(self) -> list[Node]:
        statements = self.function.body.find("return_statement")
        return [s.children[0] for s in statements if s.children and not s.enclosing("lambda_expression")]

    def sources(self, node: Node) -> "list[tuple[Frame, Node]]":
        """The expressions that the value of `node` is made from, one step back."""
        kind, types = node.kind, self.types
        if variable := types.scopes.variable(node):
            if variable.depth or not self._is_integer(variable):
                return []
            found = [(self, d.value) for d in types.scopes.definitions(variable) if d.value]
            given = self.argument(variable)
            return [*found, (self.caller, given)] if self.caller and given else found
        if kind in ("parenthesized_expression", "binary_expression", "unary_expression", "initializer_list"):
            return [(self, child) for child in node.children]
        if kind == "conditional_expression":
            return [(self, child) for child in node.children if child.role != "condition"]
        if (target := types.cast_target(node)) is not None:
            value = node.field("value") or next(iter(arguments(node)), None)
            return [(self, value)] if value and (target.is_integer or target.kind == "generic") else []
        if kind == "call_expression":
            if callee(node) in EXTREMES:
                return [(self, argument) for argument in arguments(node)]
            inner = self.enter(node) if types.of(node).is_integer else None
            return [(inner, value) for value in inner.returned()] if inner else []
        return []

    def _is_integer(self, variable: Variable) -> bool:
        return self.types.of_variable(variable).kind in ("integer", "generic", "unknown")

    def reaches(self, name: str, node: Node, test: "Callable[[Frame, Node], bool | None]") -> bool:
        """Whether `test` holds for `node` or a value that it is made from. None from `test` stops there."""
        seen: set[tuple[Frame, object]] = set()
        pending: list[tuple[Frame, Node]] = [(self, node)]

        def search() -> bool:
            while pending:
                frame, value = pending.pop()
                key = frame.types.scopes.variable(value) or value
                if (frame, key) not in seen:
                    seen.add((frame, key))
                    verdict = frame._known.get((name, key))
                    if verdict or (verdict is None and (found := test(frame, value))):
                        return True
                    if verdict is None and found is not None:
                        pending.extend(frame.sources(value))
                        if (
                            name == "index" and value.kind == "subscript_expression"
                        ):  # a row looked up by index
                            pending.extend((frame, index) for index in indices(value))
            for frame, visited in seen:
                frame._known[name, visited] = False
            return False

        own = name, self.types.scopes.variable(node) or node
        if own not in self._known:
            self._known[own] = search()
        return bool(self._known[own])

    def is_index(self, node: Node) -> bool:
        """Whether it depends on the block or thread, or grows with the grid."""

        def test(frame: Frame, value: Node) -> bool:
            if value.kind == "identifier" and not frame.types.scopes.variable(value):
                bodies = (
                    macro_expression(macro)
                    for macro in frame.types.symbols.macros(value.document, value.text)
                )
                return any(body and "Idx." in body.text for body in bodies)
            return value.kind == "field_expression" and value.children[0].text in (
                "blockIdx",
                "threadIdx",
                "gridDim",
            )

        return self.reaches("index", node, test)

    def is_risky_product(self, node: Node) -> bool:
        """An index times a size or stride that can reach 2^31."""
        if node.kind != "binary_expression" or operator(node) != "*":
            return False
        parts = factors(node)
        if any(
            self.types.of(part).kind in ("float", "record") or self.types.of(part).depth for part in parts
        ):
            return False
        return any(map(self.is_index, parts)) and self.bound(node) > LIMIT

    def is_large(self, node: Node) -> bool:
        """Whether such a product flows into it."""

        def test(frame: Frame, value: Node) -> bool | None:
            target = frame.types.cast_target(value)
            narrows = target is not None and target.is_integer and target.bits <= 32
            if narrows or (
                value.kind == "binary_expression"
                and operator(value) not in ("+", "-", "*", "/", ">>", "<<", "|")
            ):
                return None
            return frame.is_risky_product(value)

        return self.reaches("large", node, test)

    def bound(self, node: Node, depth: int = 0) -> float:
        """An estimate of the largest value."""
        node = bare(node)
        key = self.types.scopes.variable(node) or node
        return (
            math.inf
            if depth > 40
            else self._once("bound", key, math.inf, lambda: self._bound(node, depth + 1))
        )

    def _bound(self, node: Node, depth: int) -> float:
        if (value := constant(node, self.types)) is not None:
            return abs(value)
        if node.kind == "field_expression" and (limits := _BUILT_IN.get(node.children[0].text)):
            return limits["xyz".find(node.text[-1])]
        if node.kind == "binary_expression":
            op = operator(node)
            if op in ("*", "+", "-"):
                parts = [self.bound(part, depth) for part in (factors if op == "*" else terms)(node)]
                return sum(parts) if op != "*" else math.prod(parts) if all(parts) else 0
            left, right = (self.bound(child, depth) for child in node.children)
            if op == "/":
                return left / max(1, constant(node.children[1], self.types) or 1)
            return min(left, right) if op in ("%", "&") else left if op == ">>" else math.inf
        if variable := self.types.scopes.variable(node):
            if any(d.operator != "=" for d in self.types.scopes.definitions(variable)):
                return self._loop_bound(variable, depth)
        elif node.kind in ("identifier", "qualified_identifier", "sizeof_expression"):
            fixed = node.kind != "identifier" or not self.types.lookup(node).variables
            return _TILE if fixed and not self.is_index(node) else math.inf
        clamp = f"min({node.text}," if variable else None  # `i = min(i, last)` never raises it
        sources = [(f, s) for f, s in self.sources(node) if not (clamp and s.text.startswith(clamp))]
        bounds = [frame.bound(source, depth) for frame, source in sources]
        smallest = node.kind == "call_expression" and callee(node).lower() == "min"
        return (min if smallest else max)(bounds, default=math.inf)

    def _loop_bound(self, variable: Variable, depth: int) -> float:
        loop = variable.declaration.parent
        condition = loop.field("condition") if loop and loop.kind == "for_statement" else None
        if condition and operator(condition) in ("<", "<=") and condition.children[0].text == variable.name:
            return self.bound(condition.children[1], depth)
        return math.inf

    def is_global(self, pointer: Node, depth: int = 0) -> bool:
        """Whether it may point to global memory."""
        node, types = bare(pointer), self.types
        if depth > 20:
            return False
        if variable := types.scopes.variable(node):
            if (variable.dimensions and not variable.is_parameter) or "__shared__" in variable.specifiers:
                return False
            if variable.is_parameter:
                given = self.argument(variable)
                return (
                    self.caller.is_global(given, depth + 1) if self.caller and given else variable.depth > 0
                )
            values = [
                d.value
                for d in types.scopes.definitions(variable)
                if d.operator == "=" and not (d.use and d.use.depth)
            ]
            return any(value and self.is_global(value, depth + 1) for value in values)
        if types.cast_target(node) is not None:
            value = node.field("value") or next(iter(arguments(node)), None)
            return value is not None and (self.is_global(value, depth + 1) or types.of(value).kind == "void")
        if node.kind == "field_expression":
            return types.of(node).depth > 0 and self._holds_pointers(node.children[0], depth)
        if node.kind in (
            "binary_expression",
            "conditional_expression",
            "pointer_expression",
            "subscript_expression",
        ):
            parts = terms(node) if node.kind == "binary_expression" else node.children
            parts = (
                parts[:1]
                if node.kind == "subscript_expression"
                else [p for p in parts if p.role != "condition"]
            )
            return any(
                part is not node and not types.of(part).is_integer and self.is_global(part, depth + 1)
                for part in parts
            )
        if node.kind == "identifier":
            variables = types.lookup(node).variables
            return any(v.depth and not v.specifiers & {"__shared__", "__constant__"} for v in variables)
        return False

    def _holds_pointers(self, record: Node, depth: int) -> bool:
        """A struct that came in as a parameter, such as a kernel's `params`."""
        variable = self.types.scopes.variable(bare(record))
        if variable is None:
            return self.is_global(record, depth + 1)
        given = self.argument(variable)
        if self.caller and given:
            return self.caller._holds_pointers(given, depth + 1)
        return variable.is_parameter

    def offsets(self) -> "Iterator[tuple[Frame, Node]]":
        """The offsets into global memory, here and in the device functions that this one calls."""
        types = self.types
        kinds = ("subscript_expression", "binary_expression", "assignment_expression", "call_expression")
        for node in self.function.body.find(*kinds):
            if node.kind == "call_expression":
                inner = self.enter(node)
                yield from inner.offsets() if inner else ()
            elif node.kind == "subscript_expression":
                base = node.children[0]
                if (types.of(base).depth or types.of(base).kind == "unknown") and self.is_global(base):
                    yield from ((self, index) for index in indices(node))
            elif operator(node) in ("+", "-", "+=", "-=") and types.of(node).depth:
                pointer, offset = sorted(node.children, key=lambda child: not types.of(child).depth)
                if self.is_global(terms(pointer)[0]):
                    yield self, offset

    def _once(self, name: str, key: object, meanwhile: T, compute: Callable[[], T]) -> T:
        if (name, key) not in self._known:
            self._known[name, key] = meanwhile  # what a definition in terms of itself sees
            self._known[name, key] = compute()
        return self._known[name, key]  # type: ignore[no-any-return]

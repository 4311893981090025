"""A device function as one call reaches it, and where its integer values come from."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar, cast

from kernpatch import Function, Node, Project
from kernpatch.analysis.ctype import CType, either
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import arguments, callee, last_name, operator
from kernpatch.analysis.symbols import owner
from kernpatch.analysis.types import Types

T = TypeVar("T")

EXTREMES = ("min", "max", "MIN", "MAX")
_MAX_CALL_DEPTH = 3
_LANES = ("x", "y", "z", "w")  # too many structs have them for the name to say anything
_WORD_SIZED = re.compile(r"\b(__u?mulhi|__u?mul24|__brev|__clz|__byte_perm|__funnelshift_\w+|asm)\b")


def factors(product: Node) -> list[Node]:
    """The factors of `a * b * c`, from the left."""
    return _chain(product, ("*",))


def terms(total: Node) -> list[Node]:
    return _chain(total, ("+", "-"))


def _chain(node: Node, operators: tuple[str, ...]) -> list[Node]:
    found = []
    while node.kind == "binary_expression" and operator(node) in operators:
        node, right = node.children
        found.append(right)
    return [node, *reversed(found)]


def cast_operand(node: Node) -> Node | None:
    return node.field("value") or next(iter(arguments(node)), None)


class Bodies:
    """What is known of each function, whoever calls it. Get it with `project.index(Bodies)`."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._types: dict[Function, Types] = {}
        self._known: dict[tuple[str, object], Any] = {}

    def types(self, function: Function) -> Types:
        if function not in self._types:
            self._types[function] = Types(function, self.project)
        return self._types[function]

    def once(self, name: str, key: object, compute: Callable[[], T]) -> T:
        if (name, key) not in self._known:
            self._known[name, key] = compute()
        return cast(T, self._known[name, key])


@dataclass(eq=False)
class Frame:
    """A function as one call reaches it, so that its parameters stand for that call's arguments."""

    function: Function
    bodies: Bodies
    caller: "Frame | None" = None
    call: Node | None = None
    known: dict[tuple[str, object], Any] = field(default_factory=dict)

    @cached_property
    def types(self) -> Types:
        return self.bodies.types(self.function)

    def once(self, name: str, key: object, meanwhile: T, compute: Callable[[], T]) -> T:
        if (name, key) not in self.known:
            self.known[name, key] = meanwhile  # what a definition in terms of itself sees
            self.known[name, key] = compute()
        return cast(T, self.known[name, key])

    def enter(self, call: Node) -> "Frame | None":
        """The frame of the device function that `call` reaches, if that is exactly one."""

        def compute() -> Frame | None:
            chain = self._functions()
            target = self.bodies.once("target", call, lambda: self._target(call))
            deep = len(chain) > _MAX_CALL_DEPTH
            return (
                None if target is None or deep or target in chain else Frame(target, self.bodies, self, call)
            )

        return self.once("enter", call, None, compute)

    def producer(self, node: Node) -> "Frame | None":
        """The helper that computes the integer `node`, unless it works on the bits of a 32-bit word."""
        if node.kind != "call_expression" or callee(node) in EXTREMES or not self.types.of(node).is_integer:
            return None
        inner = self.enter(node)
        return inner if inner and not _WORD_SIZED.search(inner.function.body.text) else None

    def argument(self, variable: Variable) -> Node | None:
        """What the call passes for a parameter."""
        parameters = list(self.function.parameters)
        if self.call is None or variable.declaration not in parameters:
            return None
        given, position = arguments(self.call), parameters.index(variable.declaration)
        return given[position] if position < len(given) else None

    def fields(self, node: Node) -> list[Variable]:
        """The struct fields in sight that have the name of the member `node`."""
        name = last_name(node) if node.kind == "field_expression" else None
        if name is None or name.text in _LANES:
            return []
        return [v for v in self.types.lookup(name).variables if owner(v.node) is not None]

    def type_of(self, node: Node) -> CType:
        """A field of a template's `Params` has the type that every field of that name has."""
        kind = self.types.of(node)
        if kind.kind == "unknown" and (found := self.fields(node)):
            return either(map(self.types.of_variable, found))
        return kind

    def sources(self, node: Node) -> "list[tuple[Frame, Node]]":
        """The expressions that the value of `node` is made from, one step back."""
        kind, types = node.kind, self.types
        if variable := types.scopes.variable(node):
            if variable.depth or types.of_variable(variable).kind not in ("integer", "generic", "unknown"):
                return []
            found = [(self, d.value) for d in types.scopes.definitions(variable) if d.value]
            given = self.argument(variable)
            return [*found, (self.caller, given)] if self.caller and given else found
        if kind in ("parenthesized_expression", "binary_expression", "unary_expression", "initializer_list"):
            return [(self, child) for child in node.children]
        if kind == "conditional_expression":
            return [(self, child) for child in node.children if child.role != "condition"]
        if (target := types.cast_target(node)) is not None:
            value = cast_operand(node)
            return [(self, value)] if value and (target.is_integer or target.kind == "generic") else []
        if kind == "call_expression" and callee(node) in EXTREMES:
            return [(self, argument) for argument in arguments(node)]
        if inner := self.producer(node):
            exits = (
                s
                for s in inner.function.body.find("return_statement")
                if not s.enclosing("lambda_expression")
            )
            return [(inner, statement.children[0]) for statement in exits if statement.children]
        return []

    def _functions(self) -> list[Function]:
        return [self.function, *(self.caller._functions() if self.caller else ())]

    def _target(self, call: Node) -> Function | None:
        if self.types.scopes.variable(call.field("function") or call):
            return None
        found = [f.function for f in self.types.symbols.callees(call) if f.function]
        return found[0] if len(found) == 1 and found[0].space in ("device", "both") else None

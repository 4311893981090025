"""One walk over a host function, in the order in which it runs.

A walker inherits from a front end, which knows a language's syntax, and from a domain, which knows what a
value is, how the arms of a branch join and what a loop does.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, ClassVar, Generic, TypeVar

from kernpatch.analysis.expressions import operator
from kernpatch.analysis.host.variables import Variables
from kernpatch.syntax.node import Node

V = TypeVar("V")


class Walk(ABC, Generic[V]):
    """A node of kind K is read by the method `on_K`, else by the one that `KINDS` names, else by `other`."""

    KINDS: ClassVar[Mapping[str, str]] = {}
    IF: ClassVar = ("condition", "consequence", "alternative")  # the fields of an `if`
    LOOP: ClassVar = ("pattern", "value", "condition")  # a loop's variable, what it runs over, and its test
    variables: Variables[Any, V]

    def read(self, node: Node) -> V:
        value: V = _handler(type(self), node.kind)(self, node)
        return value

    def other(self, node: Node) -> V:
        """Syntax without a value that matters. What it holds may still matter."""
        for child in node.children:
            self.read(child)
        return self.unknown(node)

    def part(self, node: Node, role: str) -> V:
        found = node.field(role)
        return self.read(found) if found else self.absent(node)

    def inner(self, node: Node) -> V:
        children = node.children
        return self.read(children[-1]) if children else self.absent(node)

    def infix(self, node: Node) -> V:
        return self.binary(node, operator(node), self.part(node, "left"), self.part(node, "right"))

    def prefix(self, node: Node) -> V:
        return self.unary(node, node.parts[0].text, self.inner(node))

    def arm(self, node: Node) -> tuple[V, Callable[[], V], Node | None]:
        """Reads the condition of an `if`. With it come a way to read its code, and what follows `else`."""
        test, then, otherwise = self.IF
        rest = node.field(otherwise)
        if rest and rest.kind == "else_clause" and rest.children:
            rest = rest.children[-1]
        return self.part(node, test), partial(self.part, node, then), rest

    def loop(self, node: Node) -> V:
        target, source, test = self.LOOP
        items = self.part(node, source)

        def turn() -> V:
            with self.variables.scope():
                if pattern := node.field(target):
                    self.bind(pattern, self.item(items, pattern))
                self.part(node, test)
                return self.part(node, "body")

        return self.repeat(node, turn, node.field(source))

    def run_closure(self, node: Node, arguments: Sequence[V] = ()) -> V:
        """Binds its parameters, in a scope that the caller has opened, and reads its body."""
        for position, pattern in enumerate(self.closure_parameters(node)):
            self.bind(pattern, arguments[position] if position < len(arguments) else self.unknown(pattern))
        return self.part(node, "body")

    # What a front end adds

    @abstractmethod
    def bind(self, pattern: Node, value: V, statement: Node | None = None) -> None:
        """Gives each name in a pattern or target its part of `value`."""

    @abstractmethod
    def closure_parameters(self, node: Node) -> Sequence[Node]: ...

    # What a domain adds

    @abstractmethod
    def unknown(self, node: Node) -> V: ...

    def absent(self, node: Node) -> V:
        """The value of a part that `node` leaves out."""
        return self.unknown(node)

    @abstractmethod
    def literal(self, node: Node, value: int | float, scalar: str | None = None) -> V:
        """A number, with the type that its spelling gives it."""

    @abstractmethod
    def unary(self, node: Node, symbol: str, operand: V) -> V: ...

    @abstractmethod
    def binary(self, node: Node, symbol: str, left: V, right: V) -> V: ...

    @abstractmethod
    def item(self, value: V, node: Node) -> V:
        """Any item of a collection."""

    @abstractmethod
    def unpack(self, value: V, pattern: Node, parts: Sequence[Node], exact: bool) -> Sequence[V]:
        """A value for each part of a tuple. It is not `exact` if one part stands for any number."""

    @abstractmethod
    def define(self, name: Node, value: V, declare: bool = False, statement: Node | None = None) -> object:
        """Gives a variable a value. `statement` does so, if other statements can follow it."""

    @abstractmethod
    def choose(self, node: Node) -> V:
        """An `if`, whose parts `arm` gives."""

    @abstractmethod
    def repeat(self, node: Node, turn: Callable[[], V], over: Node | None = None) -> V:
        """Code that may run any number of times."""

    @abstractmethod
    def give(self, node: Node) -> V:
        """A `return`."""

    @abstractmethod
    def jump(self, node: Node) -> V:
        """Ends this turn of a loop."""

    @abstractmethod
    def stop(self, node: Node) -> V:
        """Control does not go on, as after `raise` or `panic!`."""


@cache
def _handler(walker: Any, kind: str) -> Any:
    return getattr(walker, f"on_{kind}", None) or getattr(walker, walker.KINDS.get(kind, "other"))

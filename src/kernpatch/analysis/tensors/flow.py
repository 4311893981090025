"""Tensors as a domain of the walk. Both arms of a branch are taken, and their variables joined."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from kernpatch.analysis.host.variables import Mark, Variables
from kernpatch.analysis.host.walk import Walk
from kernpatch.analysis.tensors.builder import Builder, flatten, members
from kernpatch.analysis.tensors.graph import Facts, Value
from kernpatch.analysis.tensors.layouts import Layout
from kernpatch.analysis.tensors.rules import last_dim
from kernpatch.analysis.tensors.tables import Library
from kernpatch.syntax.node import Node

Changes = dict[Hashable, Value | None]


@dataclass
class Exit:
    """Where `return`, or `break` and `continue`, lead."""

    mark: Mark
    values: list[Value] = field(default_factory=list)
    states: list[Changes] = field(default_factory=list)


class Flow(Builder, Walk[Value]):
    library: Library

    def __init__(self) -> None:
        super().__init__()
        self._stored: dict[tuple[str, str], list[Value]] = {}  # by type and field
        self.reset()

    def reset(self) -> None:
        """Forgets the last function's variables."""
        self.dead = False  # after `return`, `break` or a panic
        self.variables: Variables[Hashable, Value] = Variables()  # by frame and name, or by object and field
        self._returns: list[Exit] = []
        self._loops: list[Exit] = []

    def unknown(self, node: Node) -> Value:
        return self.new(node)

    def literal(self, node: Node, value: int | float, scalar: str | None = None) -> Value:
        return self.number(node, value) if isinstance(value, int) else self.new(node)

    # Variables

    def variable(self, name: str) -> Value | None:
        return self.variables.get((self.frame, name))

    def define(self, name: Node, value: Value, declare: bool = False, statement: Node | None = None) -> Value:
        bound = self.alias(name, value)
        bound.name, bound.statement = name.text, statement
        self.graph.bindings.append(bound)
        put = self.variables.declare if declare else self.variables.put
        put((self.frame, bound.name), bound)
        return bound

    def use(self, node: Node) -> Value:
        """The variable at `node`. One that was never defined gets a value that outlasts the arm."""
        name = node.text
        if (value := self.variable(name)) is None:
            value = self.variables[self.frame, name] = self.new(node)
        return self.alias(node, value)

    def refine(self, value: Value, step: Callable[[Layout], Layout | None], rank: int | None = None) -> Value:
        """Notes what a check shows of the variable that `value` was read from."""
        better = self.each(self.frame.function.node, value, step)
        if rank is not None and any(layout.rank != rank for layout in self.graph.layouts(better)):
            return value
        better.facts, better.nullable = value.facts, value.nullable
        if value.sources and self.variable(value.node.text) is value.sources[0]:
            self.variables.put((self.frame, value.node.text), better)
        return better

    def of_rank(self, value: Value, rank: int) -> Value:
        return self.refine(value, lambda x: x._replace(guess=0) if x.rank == rank else None, rank)

    def assume(self, condition: Value, truth: bool) -> None:
        for tensor, when, last_only in condition.facts.checks:
            if when == truth:
                self.refine(
                    tensor, (lambda x: x if last_dim(x) else x.packed()) if last_only else Layout.packed
                )
        for tensor, rank in condition.facts.ranks if truth else ():
            self.of_rank(tensor, rank)

    def choose(self, node: Node) -> Value:
        condition, then, otherwise = self.arm(node)

        def first() -> Value | None:
            self.assume(condition, True)
            return then()

        def second() -> Value | None:
            self.assume(condition, False)
            return self.read(otherwise) if otherwise else None

        return self.branch(node, (first, second))

    def unpack(self, value: Value, pattern: Node, parts: Sequence[Node], exact: bool) -> Sequence[Value]:
        if not exact:
            return [self.item(value, part) for part in parts]
        facts, count = value.facts, len(parts)
        if facts.items is not None and len(facts.items) == count:
            return facts.items
        if facts.shape_of and facts.shape_of[1] == slice(None):
            tensor = self.of_rank(facts.shape_of[0], count)
            return [self.size_of(tensor, dim, pattern) for dim in range(count)]
        if facts.strides:
            return [self.new(pattern, Facts(strides=((facts.strides[0][0], dim),))) for dim in range(count)]
        return [self.item(value, pattern) for _ in range(count)]

    def item(self, value: Value, node: Node) -> Value:
        """Any item of a collection. A collection has the type of its items."""
        if inner := members(value):
            one = self.either(node, inner)
            item = self.alias(node, one)
            item.nullable |= one.facts.optional or any(v.facts.literal == "None" for v in inner)
            item.facts = Facts(library=one.facts.library) if one.facts.library else one.facts
            return item
        item = self.new(node, Facts(type=value.facts.type, counts=value.facts.counts))
        item.storage = value.storage
        if value.facts.range:
            item.facts.number = self.size(item)
        return item

    # Fields

    def field(
        self, node: Node, owner: Value, name: str, declared: Callable[[], Value] | None = None
    ) -> Value:
        """What this walk last put there, else whatever the file stores in that field of that type."""
        facts = owner.facts
        if (value := self.variables.get((facts, name))) is None:
            value = self._initial(node, facts, name, declared)
        return self.alias(node, value)

    def _initial(self, node: Node, facts: Facts, name: str, declared: Callable[[], Value] | None) -> Value:
        facts.fields = facts.fields or {}
        if name not in facts.fields:
            stored = self._stored.get((facts.type or "", name), [])
            if any(v.facts.library or v.facts.kernel is not None or members(v) for v in stored):
                facts.fields[name] = self.either(self.frame.function.node, stored[:8])
            else:
                facts.fields[name] = declared() if declared else self.new(node)
                facts.fields[name].facts.type = facts.fields[name].facts.type or next(
                    (value.facts.type for value in stored if value.facts.type), None
                )
        return facts.fields[name]

    def store(self, owner: Value, name: str, value: Value) -> None:
        self.escape(value)
        self.variables.put((owner.facts, name), value)
        if owner.facts.type and not self.frame.caller:
            self._stored.setdefault((owner.facts.type, name), []).append(value)

    def escape(self, value: Value) -> None:
        """candle's tensors are values that hardly anything writes to. PyTorch's are shared memory."""
        if self.library.name != "candle":
            for inner in flatten([value]):
                inner.escapes = True

    # Control flow

    def _join(self, node: Node, states: Sequence[Changes]) -> None:
        self.dead = not states
        for key in dict.fromkeys(key for state in states for key in state):
            options = [state.get(key, self.variables.get(key)) for state in states]
            if present := [option for option in options if option]:
                self.variables.put(key, self.either(node, present))

    def branch(self, node: Node, arms: Iterable[Callable[[], Value | None]]) -> Value:
        mark, was_dead, states, results = self.variables.mark(), self.dead, [], []
        for arm in arms:
            self.dead = False
            result = arm()
            changes = self.variables.undo(mark)
            if not self.dead:
                states.append(changes)
                results += [result] if result else []
        self._join(node, states)
        self.dead |= was_dead
        return self.either(node, results)

    def repeat(self, node: Node, turn: Callable[[], Value], over: Node | None = None) -> Value:
        """Runs `turn` not at all, once, and again if it leaves a view for its next turn.

        A loop `over` something of `self`, such as a model's layers, is taken to run.
        """
        results: list[Value] = []
        was_dead = self.dead
        runs = over is not None and re.search(r"\bself\.", over.text) is not None
        for count in range(2 if len(self._loops) < 3 else 1):
            end = self._until(self._loops, turn)
            self._join(node, end.states if runs and not count else [{}, *end.states])
            results += end.values
            if not any(v and self.graph.of_interest(v) for state in end.states for v in state.values()):
                break
        self.dead = was_dead
        return self.either(node, results)

    def returning(self, node: Node, body: Callable[[], Value]) -> Value:
        """The body of a function or closure."""

        def run() -> None:
            with self.variables.scope():
                result = body()
            if not self.dead:
                self._returns[-1].values.append(result)

        was_dead, loops, self._loops = self.dead, self._loops, []
        end = self._until(self._returns, run)
        self._join(node, end.states)
        self.dead, self._loops = was_dead, loops
        return self.either(node, end.values)

    def _until(self, exits: list[Exit], body: Callable[[], object]) -> Exit:
        end = Exit(self.variables.mark())
        exits.append(end)
        self.dead = False
        body()
        changes = self.variables.undo(end.mark)
        if not self.dead:
            end.states.append(changes)
        exits.pop()
        return end

    def give(self, node: Node) -> Value:
        return self._leave(node, self.inner(node), loop=False)

    def jump(self, node: Node) -> Value:
        return self._leave(node, self.inner(node), loop=True)

    def stop(self, node: Node) -> Value:
        self.dead = True
        return self.new(node)

    def _leave(self, node: Node, value: Value, loop: bool) -> Value:
        exits = self._loops if loop else self._returns
        if exits and not self.dead:
            exits[-1].values.append(value)
            # A function's own variables end with it; only fields outlast a `return`.
            changes = self.variables.changes(exits[-1].mark)
            exits[-1].states.append(changes if loop else {k: v for k, v in changes.items() if _is_field(k)})
        return self.stop(node)


def _is_field(key: Hashable) -> bool:
    return isinstance(key, tuple) and isinstance(key[0], Facts)

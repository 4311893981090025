"""Variables, fields and control flow. Both arms of a branch are taken, and their variables joined."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from kernpatch.analysis.tensors.builder import Builder, flatten, members
from kernpatch.analysis.tensors.graph import Facts, Value
from kernpatch.analysis.tensors.tables import Library
from kernpatch.syntax.node import Node

Changes = dict[Hashable, Value | None]


@dataclass
class Exit:
    """Where `return`, or `break` and `continue`, lead."""

    mark: int
    scopes: int
    values: list[Value] = field(default_factory=list)
    states: list[Changes] = field(default_factory=list)


class Flow(Builder, ABC):
    library: Library

    def __init__(self) -> None:
        super().__init__()
        self._stored: dict[tuple[str, str], list[Value]] = {}  # by type and field
        self.reset()

    def reset(self) -> None:
        """Forgets the last function's variables."""
        self.dead = False  # after `return`, `break` or a panic
        self._variables: Changes = {}
        self._log: list[tuple[Hashable, Value | None]] = []  # for undoing an arm
        self._scopes: list[Changes] = []
        self._returns: list[Exit] = []
        self._loops: list[Exit] = []

    @abstractmethod
    def evaluate(self, node: Node) -> Value: ...

    def _part(self, node: Node, role: str) -> Value:
        part = node.field(role)
        return self.evaluate(part) if part else self.new(node)

    # Variables

    def _put(self, key: Hashable, value: Value | None) -> None:
        self._log.append((key, self._variables.get(key)))
        self._variables[key] = value

    def variable(self, name: str) -> Value | None:
        return self._variables.get((self.frame, name))

    def bind(self, node: Node, value: Value, declare: bool = False, statement: Node | None = None) -> Value:
        """Gives `value` the name at `node`. A declaration lasts until the end of its `scope`."""
        name, bound = node.text, self.alias(node, value)
        bound.name, bound.statement = name, statement
        self.graph.bindings.append(bound)
        if declare and self._scopes:
            self._scopes[-1].setdefault((self.frame, name), self.variable(name))
        self._put((self.frame, name), bound)
        return bound

    def read(self, node: Node) -> Value:
        name = node.text
        if (value := self.variable(name)) is None:
            value = self._variables[self.frame, name] = self.new(node)
        return self.alias(node, value)

    @contextmanager
    def scope(self, reopened: Changes | None = None) -> Iterator[Changes]:
        """A block. Once it has ended, what it yields holds its variables, for another block to take up."""
        self._scopes.append({key: self._variables.get(key) for key in reopened or ()})
        for key, value in (reopened or {}).items():
            self._put(key, value)
        own: Changes = {}
        yield own
        for key, shadowed in self._scopes.pop().items():
            own[key] = self._variables.get(key)
            self._put(key, shadowed)

    def refine(self, value: Value, rank: int | None = None) -> Value:
        """Notes what a check shows of the variable that `value` was read from: its rank, or that it is contiguous."""
        if rank is None:
            better = self.each(self.frame.function.node, value, lambda x: x.packed())
        else:
            better = self.each(
                self.frame.function.node, value, lambda x: x._replace(guess=0) if x.rank == rank else None
            )
            if any(layout.rank != rank for layout in self.graph.layouts(better)):
                return value
        better.facts = value.facts
        if value.sources and self.variable(value.node.text) is value.sources[0]:
            self._put((self.frame, value.node.text), better)
        return better

    def assume(self, condition: Value, truth: bool) -> None:
        for tensor, when in condition.facts.checks:
            if when == truth:
                self.refine(tensor)
        for tensor, rank in condition.facts.ranks if truth else ():
            self.refine(tensor, rank)

    def choose(
        self, node: Node, condition: Value, then: Callable[[], Value | None], otherwise: Node | None
    ) -> Value:
        def first() -> Value | None:
            self.assume(condition, True)
            return then()

        def second() -> Value | None:
            self.assume(condition, False)
            return self.evaluate(otherwise) if otherwise else None

        return self.branch(node, (first, second))

    def unpack(self, value: Value, count: int, node: Node) -> list[Value]:
        facts = value.facts
        if facts.items is not None and len(facts.items) == count:
            return facts.items
        if facts.shape_of and facts.shape_of[1] == slice(None):
            tensor = self.refine(facts.shape_of[0], count)
            return [self.size_of(tensor, dim, node) for dim in range(count)]
        if facts.strides:
            return [self.new(node, Facts(strides=((facts.strides[0][0], dim),))) for dim in range(count)]
        return [self.item(value, node) for _ in range(count)]

    def item(self, value: Value, node: Node) -> Value:
        """Any item of a collection. A collection has the type of its items."""
        if inner := members(value):
            one = self.either(node, inner)
            item = self.alias(node, one)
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
        if (value := self._variables.get((facts, name))) is None:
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
        self._put((owner.facts, name), value)
        if owner.facts.type and not self.frame.caller:
            self._stored.setdefault((owner.facts.type, name), []).append(value)

    def escape(self, value: Value) -> None:
        """candle's tensors are values that hardly anything writes to. PyTorch's are shared memory."""
        if self.library.name != "candle":
            for inner in flatten([value]):
                inner.escapes = True

    # Control flow

    def _changes(self, mark: int) -> Changes:
        return {key: self._variables[key] for key, _ in self._log[mark:]}

    def _undo(self, mark: int) -> None:
        while len(self._log) > mark:
            key, old = self._log.pop()
            self._variables[key] = old

    def _join(self, node: Node, states: Sequence[Changes]) -> None:
        self.dead = not states
        for key in dict.fromkeys(key for state in states for key in state):
            options = [state.get(key, self._variables.get(key)) for state in states]
            if present := [option for option in options if option]:
                self._put(key, self.either(node, present))

    def branch(self, node: Node, arms: Iterable[Callable[[], Value | None]]) -> Value:
        mark, was_dead, states, results = len(self._log), self.dead, [], []
        for arm in arms:
            self.dead = False
            result = arm()
            if not self.dead:
                states.append(self._changes(mark))
                results += [result] if result else []
            self._undo(mark)
        self._join(node, states)
        self.dead |= was_dead
        return self.either(node, results)

    def loop(self, node: Node, body: Callable[[], object], over: Node | None = None) -> Value:
        """Runs `body` not at all, once, and again if it leaves a view for its next turn.

        A loop `over` something of `self`, such as a model's layers, is taken to run.
        """
        results: list[Value] = []
        was_dead = self.dead
        runs = over is not None and re.search(r"\bself\.", over.text) is not None
        for turn in range(2 if len(self._loops) < 3 else 1):
            end = self._until(self._loops, body)
            self._join(node, end.states if runs and not turn else [{}, *end.states])
            results += end.values
            if not any(v and self.graph.of_interest(v) for state in end.states for v in state.values()):
                break
        self.dead = was_dead
        return self.either(node, results)

    def returning(self, node: Node, body: Callable[[], Value]) -> Value:
        """The body of a function or closure."""

        def run() -> None:
            with self.scope():
                result = body()
            if not self.dead:
                self._returns[-1].values.append(result)

        was_dead, loops, self._loops = self.dead, self._loops, []
        end = self._until(self._returns, run)
        self._join(node, end.states)
        self.dead, self._loops = was_dead, loops
        return self.either(node, end.values)

    def _until(self, exits: list[Exit], body: Callable[[], object]) -> Exit:
        end = Exit(len(self._log), len(self._scopes))
        exits.append(end)
        self.dead = False
        body()
        if not self.dead:
            end.states.append(self._changes(end.mark))
        exits.pop()
        self._undo(end.mark)
        return end

    def leave(self, value: Value | None, loop: bool = False) -> None:
        exits = self._loops if loop else self._returns
        if exits and not self.dead:
            exits[-1].values += [value] if value else []
            # A function's own variables end with it; only fields outlast a `return`.
            changes = self._changes(exits[-1].mark)
            for scope in reversed(self._scopes[exits[-1].scopes :]):
                changes.update(scope)
            exits[-1].states.append(changes if loop else {k: v for k, v in changes.items() if _is_field(k)})
        self.dead = True


def _is_field(key: Hashable) -> bool:
    return isinstance(key, tuple) and isinstance(key[0], Facts)

"""Walks a host function once, in order, and keeps what each variable holds. Subclasses know the syntax."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from kernpatch.analysis.launches.terms import (
    NEVER,
    Fact,
    RawLaunch,
    Summary,
    Term,
    all_of,
    choice,
    operator,
    unknown,
)
from kernpatch.analysis.launches.types import Api
from kernpatch.syntax.document import Function
from kernpatch.syntax.node import Node

_MAX_DEPTH = 90
Action = Callable[[], Term]


class Flow:
    """A node of kind K is read by the method `on_K`, which gives its value, or NEVER if control leaves."""

    def __init__(self, function: Function | None) -> None:
        self.summary = Summary(function)
        self.variables: dict[str, Term] = {}
        self.facts: list[Fact] = []
        self.via: tuple[Node, ...] = ()
        self.returns: list[tuple[tuple[Fact, ...], Term]] = []
        self._shadowed: list[dict[str, Term | None]] = [{}]
        self._depth = 0

    def finish(self, last: Term) -> Summary:
        """`last` is the value with which the body ends."""
        for facts, value in reversed(self.returns):
            conditions = [fact.term for fact in facts if fact.kind == "branch"]
            last = choice(all_of(conditions), value, last) if conditions else value
        self.summary.result = last
        self.summary.variables = self.variables
        return self.summary

    def read(self, node: Node | None) -> Term:
        if node is None:
            return unknown(node)
        if self._depth > _MAX_DEPTH:  # it is not read, so assume that it does all that it may
            for name in set(self.changed_in(node)):
                self.forget(name, node)
            if "return" in node.text:
                self.give(unknown(node))
            return unknown(node)
        self._depth += 1
        term: Term = getattr(self, f"on_{node.kind}", self.other)(node)
        self._depth -= 1
        return term

    def other(self, node: Node) -> Term:
        """Syntax without a value that matters. It may still hold launches."""
        for child in node.children:
            self.read(child)
        return unknown(node)

    def inner(self, node: Node) -> Term:
        return self.read(node.children[-1]) if node.children else unknown(node)

    def sequence(self, nodes: Iterable[Node]) -> Term:
        """Goes on after a `return`, which may stand in one arm of an `#if`."""
        values = [self.read(node) for node in nodes]
        return NEVER if NEVER in values else values[-1] if values else unknown(None)

    @contextmanager
    def scope(self) -> Iterator[None]:
        self._shadowed.append({})
        yield
        for name, old in self._shadowed.pop().items():
            if old is None:
                self.variables.pop(name, None)
            else:
                self.variables[name] = old

    def declare(self, name: str, value: Term) -> None:
        self._shadowed[-1].setdefault(name, self.variables.get(name))
        self.variables[name] = value

    def assign(self, name: str, value: Term, node: Node | None) -> None:
        old = self.variables.get(name)
        kind, spelling = (old.type, old.spelling) if old else (None, None)
        self.variables[name] = Term("local", name, (value,), node, kind, spelling)

    def forget(self, name: str, node: Node) -> None:
        if name in self.variables:
            self.assign(name, unknown(node, name), node)

    def branch(self, node: Node, arms: Sequence[tuple[Term | None, Action]]) -> Term:
        """Runs a chain of `if`, `else if` and `else` (no condition), and joins what the arms leave."""
        before, facts = self.variables, self.facts
        passed: list[Fact] = []
        ends: list[tuple[Term | None, Term, dict[str, Term]]] = []
        after = list(facts)
        for condition, action in arms:
            own = [Fact(condition, "branch", node)] if condition else []
            self.variables, self.facts = dict(before), [*facts, *passed, *own]
            with self.scope():
                value = action()
            if value is NEVER:
                # If every earlier arm left too, that they were not taken is known already.
                way = [*(passed if ends else ()), *own]
                after.append(Fact(operator("not", all_of([f.term for f in way])), "assert", node))
            else:
                ends.append((condition, value, self.variables))
            if condition:
                passed.append(Fact(operator("not", condition), "branch", node))
        if not ends:
            self.variables, self.facts = before, facts
            return NEVER
        self.facts = after
        _, result, self.variables = ends.pop()
        for condition, value, variables in reversed(ends):
            test = condition or unknown(node)
            result = choice(test, value, result, node)
            for name, then in variables.items():
                if (otherwise := self.variables.setdefault(name, then)) is not then:
                    joined = choice(test, then, otherwise, node)
                    self.variables[name] = Term("local", name, (joined,), None, then.type, then.spelling)
        return result

    def conditional(self, node: Node, condition: Term, then: Node | None, otherwise: Node | None) -> Term:
        return self.branch(node, [(condition, lambda: self.read(then)), (None, lambda: self.read(otherwise))])

    def repeat(self, node: Node, action: Action) -> Term:
        """Runs code that may run any number of times: what it changes is unknown inside and after it."""
        changed = set(self.changed_in(node))
        for name in changed:
            self.forget(name, node)
        before, facts = self.variables, self.facts
        self.variables, self.facts = dict(before), [*facts]
        with self.scope():
            action()
        changed.update(name for name, old in before.items() if self.variables.get(name) is not old)
        self.variables, self.facts = before, facts
        for name in changed:
            self.forget(name, node)
        return unknown(node)

    def closure(self, node: Node, action: Action) -> Term:
        returns, self.returns = self.returns, []
        self.repeat(node, action)
        self.returns = returns
        return unknown(node)

    def changed_in(self, node: Node) -> Iterable[str]:
        raise NotImplementedError

    def give(self, value: Term) -> Term:
        self.returns.append((tuple(self.facts), value))
        return NEVER

    def called(self, name: str, call: Term) -> Term:
        self.summary.calls.append((name, call, tuple(self.facts)))
        return call

    def launch(
        self, node: Node, api: Api, kernel: Term, config: Term, arguments: Term, stream: Node | None
    ) -> Term:
        found = RawLaunch(node, api, kernel, config, arguments, stream, tuple(self.facts), self.via)
        self.summary.launches.append(found)
        return unknown(node)

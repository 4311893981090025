"""Terms as a domain of the walk: each function is read once, and a branch gives a choice."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from kernpatch.analysis.host.variables import Variables
from kernpatch.analysis.host.walk import Walk
from kernpatch.analysis.launches.terms import (
    C_SYMBOLS,
    NEVER,
    Fact,
    RawLaunch,
    Summary,
    Term,
    all_of,
    choice,
    number,
    operator,
    record,
    unknown,
)
from kernpatch.analysis.launches.types import Api
from kernpatch.model.settings import Wrapper
from kernpatch.syntax.document import Function
from kernpatch.syntax.node import Node

_MAX_DEPTH = 90
Action = Callable[[], Term]


class Flow(Walk[Term]):
    """The value of a statement is NEVER if control leaves."""

    def __init__(self, function: Function | None) -> None:
        self.summary = Summary(function)
        self.variables: Variables[str, Term] = Variables()
        self.facts: list[Fact] = []
        self.via: tuple[Node, ...] = ()
        self.returns: list[tuple[tuple[Fact, ...], Term]] = []
        self._depth = 0

    def finish(self, last: Term) -> Summary:
        """`last` is the value with which the body ends."""
        for facts, value in reversed(self.returns):
            conditions = [fact.term for fact in facts if fact.kind == "branch"]
            last = choice(all_of(conditions), value, last) if conditions else value
        self.summary.result = last
        self.summary.variables = dict(self.variables)
        return self.summary

    def read(self, node: Node | None) -> Term:
        if node is None:
            return unknown(node)
        if self._depth > _MAX_DEPTH:  # it is not read, so assume that it does all that it may
            for name in set(self.changed_in(node)):
                self.forget(name, node)
            if "return" in node.text:
                self.returns.append((tuple(self.facts), unknown(node)))
            return unknown(node)
        self._depth += 1
        term = super().read(node)
        self._depth -= 1
        return term

    def unknown(self, node: Node) -> Term:
        return unknown(node)

    def absent(self, node: Node) -> Term:
        return unknown(None)

    def literal(self, node: Node, value: int | float, scalar: str | None = None) -> Term:
        return number(value, node, scalar)

    def unary(self, node: Node, symbol: str, operand: Term) -> Term:
        if symbol == "~":
            return operator("-", number(-1), operand)
        return operand if symbol in "+*" else operator("neg" if symbol == "-" else "not", operand, node=node)

    def binary(self, node: Node, symbol: str, left: Term, right: Term) -> Term:
        return operator(C_SYMBOLS.get(symbol, symbol), left, right, node=node)

    def item(self, value: Term, node: Node) -> Term:
        return Term("index", None, (value, unknown(node)), node)

    def unpack(self, value: Term, pattern: Node, parts: Sequence[Node], exact: bool) -> Sequence[Term]:
        if not exact or pattern.kind == "slice_pattern":
            return [unknown(part) for part in parts]
        return [Term("field", position, (value,), part) for position, part in enumerate(parts)]

    def sequence(self, nodes: Iterable[Node]) -> Term:
        """Goes on after a `return`, which may stand in one arm of an `#if`."""
        values = [self.read(node) for node in nodes]
        return NEVER if NEVER in values else values[-1] if values else unknown(None)

    def define(self, name: Node, value: Term, declare: bool = False, statement: Node | None = None) -> None:
        put = self.variables.declare if declare else self.variables.put
        put(name.text, Term("local", name.text, (value,), name))

    def assign(self, name: str, value: Term, node: Node | None) -> None:
        old = self.variables.get(name)
        kind, spelling = (old.type, old.spelling) if old else (None, None)
        self.variables.put(name, Term("local", name, (value,), node, kind, spelling))

    def forget(self, name: str, node: Node) -> None:
        if name in self.variables:
            self.assign(name, unknown(node, name), node)

    def obscure(self, name: str, by: str, node: Node) -> None:
        """Its value is no longer known, but still shows what it was made from."""
        if name in self.variables:
            self.assign(name, Term("field", f"after {by}", (self.variables[name],), node), node)

    def choose(self, node: Node) -> Term:
        """Takes a chain of `else if` as one branch, so that a long one needs no depth."""
        arms: list[tuple[Term | None, Action]] = []
        link: Node | None = node
        while link is not None and link.kind == node.kind:
            condition, then, link = self.arm(link)
            arms.append((condition, then))
        return self.branch(node, [*arms, (None, partial(self.read, link))])

    def branch(self, node: Node, arms: Sequence[tuple[Term | None, Action]]) -> Term:
        """Runs a chain of `if`, `else if` and `else` (no condition), and joins what the arms leave."""
        before, facts = self.variables.mark(), self.facts
        passed: list[Fact] = []
        ends: list[tuple[Term | None, Term, dict[str, Term | None]]] = []
        after = list(facts)
        for condition, action in arms:
            own = [Fact(condition, "branch", node)] if condition else []
            self.facts = [*facts, *passed, *own]
            with self.variables.scope():
                value = action()
            changes = self.variables.undo(before)
            if value is NEVER:
                # If every earlier arm left too, that they were not taken is known already.
                way = [*(passed if ends else ()), *own]
                after.append(Fact(operator("not", all_of([f.term for f in way])), "assert", node))
            else:
                ends.append((condition, value, changes))
            if condition:
                passed.append(Fact(operator("not", condition), "branch", node))
        self.facts = after if ends else facts
        if not ends:
            return NEVER
        _, result, joined = ends.pop()
        for condition, value, changes in reversed(ends):
            test = condition or unknown(node)
            result = choice(test, value, result, node)
            for name in changes | joined:
                then, otherwise = (end.get(name, self.variables.get(name)) for end in (changes, joined))
                if then and otherwise and then is not otherwise:
                    either = choice(test, then, otherwise, node)
                    then = Term("local", name, (either,), None, then.type, then.spelling)
                joined[name] = then or otherwise
        for name, held in joined.items():
            self.variables.put(name, held)
        return result

    def conditional(self, node: Node, condition: Term, then: Node | None, otherwise: Node | None) -> Term:
        return self.branch(node, [(condition, lambda: self.read(then)), (None, lambda: self.read(otherwise))])

    def repeat(self, node: Node, turn: Action, over: Node | None = None) -> Term:
        """What the code changes is unknown inside and after it."""
        changed = set(self.changed_in(node))
        for name in changed:
            self.forget(name, node)
        before, facts = self.variables.mark(), self.facts
        self.facts = [*facts]
        with self.variables.scope():
            turn()
        changes, self.facts = self.variables.undo(before), facts
        changed.update(name for name, value in changes.items() if self.variables.get(name) is not value)
        for name in changed:
            self.forget(name, node)
        return unknown(node)

    def closure(self, node: Node, action: Action | None = None) -> Term:
        returns, self.returns = self.returns, []
        self.repeat(node, action or partial(self.run_closure, node))
        self.returns = returns
        return unknown(node)

    @abstractmethod
    def changed_in(self, node: Node) -> Iterable[str]: ...

    def give(self, node: Node) -> Term:
        value = self.inner(node)
        self.returns.append((tuple(self.facts), value))
        return NEVER

    def stop(self, node: Node) -> Term:
        return NEVER

    jump = stop

    def called(self, name: str, call: Term) -> Term:
        self.summary.calls.append((name, call, tuple(self.facts)))
        return call

    def load(self, node: Node, name: Term, module: Term) -> Term:
        self.summary.loads.append(Term("handle", None, (name, module), node))
        return self.summary.loads[-1]

    def wrapped(
        self, node: Node, api: Api, wrappers: Iterable[Wrapper], values: Sequence[Term]
    ) -> Term | None:
        """The value of a call that fits one of these wrappers of the configuration."""
        wrapper = next((it for it in wrappers if it.takes(len(values))), None)
        if wrapper is None:
            return None
        given = dict(zip(wrapper.roles, values, strict=False))
        kernel = given.get("kernel") or self.load(node, given["name"], Term("module"))
        if "*args" in wrapper.roles:
            given["args"] = record(values[len(wrapper.roles) - 1 :])
        config = Term("unknown", "config", (), node, spelling="LaunchConfig")
        return self.launch(node, api, kernel, config, given["args"], None) if "args" in given else kernel

    def launch(
        self, node: Node, api: Api, kernel: Term, config: Term, arguments: Term, stream: Node | None
    ) -> Term:
        found = RawLaunch(node, api, kernel, config, arguments, stream, tuple(self.facts), self.via)
        self.summary.launches.append(found)
        return unknown(node)

"""cudarc's builders as terms: what is pushed on one, here, in a helper or in a closure."""

import re
from collections.abc import Iterator, Sequence

from kernpatch.analysis import rust
from kernpatch.analysis.host.rust import RustWalk
from kernpatch.analysis.launches.flow import Flow
from kernpatch.analysis.launches.terms import Term, choice, unknown, written
from kernpatch.analysis.rust_macros import is_repeated
from kernpatch.syntax.document import Document, Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

# The number of arguments in the form that takes a tuple.
LAUNCHERS = {"launch": 2, "launch_cooperative": 2, "launch_on_stream": 3, "launch_cooperative_on_stream": 3}
LAUNCHERS |= {"launch_async": 2, "par_launch_async": 3}  # cudarc to 0.7
PUSHES = ("arg", "record_kernel_launch")
PUSH_MACROS = ("builder_arg", "barg")  # candle's
_PUSH = re.compile(rb"(?<![.\w])(?:(\w++)\s*+\.\s*arg\s*\(|b(?:uilder_)?arg!\(\s*(\w+))")
_GROWN = ("push", "extend")


def is_builder(term: Term) -> bool:
    while term.op in ("local", "if"):
        term = term.args[-1]
    return term.op in ("builder", "adopted", *_GROWN)


def as_builder(value: Term, name: str, scope: Node) -> Term:
    """The value of a variable, marked as a builder if `scope` pushes on it, whatever made it."""
    pushes = scope.document.once(_pushes).get(name, ())
    adopts = not is_builder(value) and any(scope.start <= at < scope.end for at in pushes)
    return Term("adopted", None, (value,), value.node) if adopts else value


def _pushes(document: Document) -> dict[str, list[int]]:
    """Where something is pushed on each name."""
    found: dict[str, list[int]] = {}
    for push in _PUSH.finditer(document.source.data) if b"arg" in document.source.data else ():
        found.setdefault((push[1] or push[2]).decode(), []).append(push.start())
    return found


def _unpushed(builder: Term, done: dict[Term, Term]) -> Term:
    """The builder as it was made, so that choices among arguments are not taken for choices among kernels."""
    while builder.op in _GROWN or (builder.op == "local" and is_builder(builder)):
        builder = builder.args[0]
    if builder.op == "if" and builder not in done:
        done[builder] = choice(
            builder.args[0], _unpushed(builder.args[1], done), _unpushed(builder.args[2], done)
        )
    return done.get(builder, builder)


def _as_push(node: Node) -> rust.MethodCall | None:
    call = rust.method_call(node)
    return call if call and call.name.text in PUSHES and len(call.arguments) == 1 else None


class RustBuilders(Flow, RustWalk[Term]):
    def __init__(self, function: Function | None, project: Project) -> None:
        super().__init__(function)
        self.project = project
        self.aliases: dict[str, str] = {}  # inside a macro: the builder that a metavariable names

    def changed_in(self, node: Node) -> Iterator[str]:
        for found in node.find(*rust.ASSIGNMENTS):
            yield found.children[0].text.partition(".")[0]
        if builders := {name for name, value in self.variables.items() if is_builder(value)}:
            names = (self.aliases.get(it.text, it.text) for it in node.find("identifier", "metavariable"))
            yield from builders.intersection(names)

    def forget(self, name: str, node: Node) -> None:
        if name in self.variables and is_builder(self.variables[name]):
            self.push(name, Term("many"))
        else:
            super().forget(name, node)

    def builder(self, node: Node) -> str:
        """The variable whose builder `node` is, through `&mut` and calls of `arg`; empty if none."""
        while node.kind not in ("identifier", "metavariable"):
            if node.kind in ("reference_expression", "parenthesized_expression"):
                node = node.children[-1]
            elif push := _as_push(node):
                node = push.receiver
            else:
                return ""
        name = self.aliases.get(node.text, node.text)
        return name if name in self.variables and is_builder(self.variables[name]) else ""

    def chain(self, node: Node, receiver: Node, name: str, argument: Node) -> Term:
        """`builder.arg(a).arg(b).launch(config)`, read from its start so that long chains need no depth."""
        steps = [(name, argument)]
        while push := _as_push(receiver):
            steps.append((push.name.text, push.arguments[0]))
            receiver = push.receiver
        variable = self.builder(receiver)
        builder = self.variables[variable] if variable else self.read(receiver)
        if not is_builder(builder):
            builder = Term("adopted", None, (builder,), receiver)
        for step, given in reversed(steps):
            if step == "arg":
                builder = Term("push", None, (builder, self.pushed(given)), node)
        if variable:
            self.variables.put(variable, builder)
        if name not in LAUNCHERS:
            return builder
        kernel = _unpushed(builder, {})
        stream = kernel.data if kernel.op == "builder" else None
        return self.launch(node, "cudarc-builder", kernel, self.read(argument), builder, stream)

    def push(self, variable: str, argument: Term) -> Term:
        self.variables.put(variable, Term("push", None, (self.variables[variable], argument)))
        return unknown(argument.node)

    def pushed(self, node: Node) -> Term:
        while node.kind == "reference_expression":
            node = node.children[-1]
        return self.listed(node)

    def listed(self, node: Node) -> Term:
        """An item of a list of arguments. In a macro it may stand for several."""
        value = self.read(node)
        if is_repeated(node):
            return value if value.op == "spread" else Term("many")
        return written(value, node)

    def lent(self, nodes: Sequence[Node]) -> tuple[list[Term], dict[int, str]]:
        """The arguments of a call, and the variables among them that hold builders, by position."""
        builders = {
            at: name for at, it in enumerate(nodes) if not _as_push(it) and (name := self.builder(it))
        }
        values = [
            self.variables[builders[at]] if at in builders else self.read(it) for at, it in enumerate(nodes)
        ]
        return values, builders

    def take_back(self, call: Term, builders: dict[int, str]) -> None:
        """The callee may have pushed on the builders that it was `lent`."""
        for position, name in builders.items():
            self.variables.put(name, Term("extend", position, (self.variables[name], call)))

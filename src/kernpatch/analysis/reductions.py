"""Floating values that are folded across the threads of a warp or a block, and the helpers that do it."""

import re
from collections.abc import Iterable
from functools import cached_property

from kernpatch.analysis import mathlib
from kernpatch.analysis.calls import is_writable
from kernpatch.analysis.ctype import DOUBLE, FLOAT
from kernpatch.analysis.declarations import Use, Variable, declared
from kernpatch.analysis.expressions import arguments, bare, callee, operator
from kernpatch.analysis.facts import facts
from kernpatch.analysis.flow import Flow, Step
from kernpatch.analysis.symbols import Callee, owner
from kernpatch.analysis.types import Types
from kernpatch.analysis.values import reachable
from kernpatch.syntax.document import Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project


def is_shuffle(call: Node, types: Types) -> bool:
    name = callee(call)
    bodies = (macro.body for macro in types.symbols.macros(call.document, name))
    return name in mathlib.SHUFFLES or any(body and "shfl" in body.text for body in bodies)


class Helper:
    """A device function that shuffles, or folds a shared array."""

    def __init__(self, target: Callee, function: Function, project: Project) -> None:
        self.target, self.function, self.project = target, function, project
        self.types = facts(project, function)
        self.flow = Flow(self.types, into_parameters=True)
        self.result = self.types.of_variable(target.declarator)
        own = [self.types.scopes.variable(parameter.node) for parameter in target.parameters]
        self.parameters = {
            index: parameter
            for index, parameter in enumerate(own)
            if parameter
            and self.types.of_variable(parameter).element in (FLOAT, DOUBLE)
            and not (parameter.depth and "const" in parameter.specifiers)
        }

    @cached_property
    def calls(self) -> "dict[Node, Helper]":
        return self.project.index(Helpers).in_function(self.types)

    @property
    def written(self) -> list[int]:
        """The parameters through which it changes the caller's variables."""
        return [index for index, p in self.parameters.items() if is_writable(p)]

    def precedes(self, call: Node) -> bool:
        """Whether its definition, and so whatever stands beside it, is known where `call` is."""
        name = self.target.declarator.node
        plain = name.parent is not None and name.parent.kind == "function_declarator"
        return plain and (
            name.document is not call.document or name.start < call.start or owner(name) is not None
        )

    def reduces(self) -> bool:
        """Whether it passes values between threads and hands back what it was given, reduced."""
        if self.result in (FLOAT, DOUBLE):
            given = reachable(self.parameters.values(), self.flow.feeds)
            results = self.function.body.find("return_statement")
            if not any(
                use.variable in given for result in results for use in self.types.scopes.uses_in(result)
            ):
                return False
        else:
            written = [self.parameters[index] for index in self.written]
            if self.result.name != "void" or not any(p in self.flow.feeds[p] for p in written):
                return False
        shuffles = any(is_shuffle(call, self.types) for call in self.function.body.find("call_expression"))
        shared = any(variable.is_shared for variable in self.types.scopes.variables)
        synchronised = re.search(r"\b(__sync\w+|sync|volatile)\b", self.function.node.text) is not None
        return shuffles or shared or (synchronised and bool(self.written)) or bool(self.calls)


class Helpers:
    """The helpers of a project. Use `project.index(Helpers)`."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._known: dict[Node, Helper | None] = {}

    def in_function(self, types: Types) -> dict[Node, Helper]:
        found = {}
        for call in types.function.body.find("call_expression"):
            if callee(call) not in mathlib.BY_SINGLE and not is_shuffle(call, types):
                helpers = list(filter(None, map(self.of, types.symbols.callees(call))))
                if len(helpers) == 1 and helpers[0].precedes(call):
                    found[call] = helpers[0]
        return found

    def covers(self, function: Function) -> bool:
        return any(v.signature and self.of(Callee(v)) for v in declared(function.node))

    def of(self, target: Callee) -> Helper | None:
        function = target.function
        if function is None or function.space in ("kernel", "host"):
            return None
        if function.node not in self._known:
            self._known[function.node] = None  # also the answer to a helper that calls itself
            helper = Helper(target, function, self.project)
            self._known[function.node] = helper if helper.reduces() else None
        return self._known[function.node]


class Reductions:
    """The reductions of one function."""

    def __init__(self, flow: Flow, project: Project) -> None:
        self.flow, self.types = flow, flow.types
        self.calls = project.index(Helpers).in_function(flow.types)

    def folded(self, accumulators: Iterable[Variable]) -> dict[Variable, str]:
        """What a helper, unrolled shuffles, tree steps or atomics fold, each with a phrase that says how."""
        found = {}
        for array in reachable(accumulators, self.flow.feeds):
            if array.is_shared and (use := next(filter(_adds_elements, array.uses), None)):
                found[array] = f"its elements are added up on line {use.node.line}"
        for call in self.types.function.body.find("call_expression"):
            given = arguments(call) if callee(call) == "atomicAdd" else []
            if given and (use := self.flow.pointee(given[0])) and use.variable.is_shared:
                found[use.variable.twins[0]] = f"threads add to it on line {call.line}"
        for step in self.flow.steps:
            own = [read for read in step.reads if self.flow.home(read.variable) is step.target]
            target = step.definition.use
            folds = target and step.target.is_shared and any(r.place.text != target.place.text for r in own)
            if (own and self._reduces(step)) or (folds and len(own) > 1):
                found[step.target] = f"it is reduced across threads on line {step.definition.node.line}"
        for call, helper in self.calls.items():
            for argument in (a for index, a in enumerate(arguments(call)) if index in helper.written):
                variable = self.types.scopes.variable(bare(argument))
                if variable and (home := self.flow.home(variable)):
                    found[home] = f"`{helper.function.name}` reduces in it"
        return found

    def results(self) -> list[Variable]:
        """The variables that receive what a helper returns."""
        return [step.target for step in self.flow.steps if self._reduces(step)]

    def _reduces(self, step: Step) -> bool:
        calls = step.definition.value.find("call_expression") if step.definition.value else ()
        return any(call in self.calls or is_shuffle(call, self.types) for call in calls)


def _adds_elements(use: Use) -> bool:
    """The `s[0]` of `s[0] + s[1]`."""
    parent = use.place.parent
    if parent is None or operator(parent) != "+" or use.place.role != "left" or not use.depth:
        return False
    return parent.children[-1].text.startswith(f"{use.variable.name}[")

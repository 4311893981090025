"""Float helpers that reduce over a warp or a block, and their double forms."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from kernpatch import Context, Edit, Function, Node, Project
from kernpatch.analysis import mathlib
from kernpatch.analysis.ctype import DOUBLE, FLOAT
from kernpatch.analysis.declarations import Use, Variable, declared
from kernpatch.analysis.expressions import arguments, bare, callee
from kernpatch.analysis.facts import facts
from kernpatch.analysis.symbols import Callee, owner
from kernpatch.analysis.types import Types
from kernpatch.analysis.values import reachable
from kernpatch_codemods.widen_accumulators.calls import Passing
from kernpatch_codemods.widen_accumulators.flow import Flow, is_shared
from kernpatch_codemods.widen_accumulators.guards import Guards
from kernpatch_codemods.widen_accumulators.memory import static_excess
from kernpatch_codemods.widen_accumulators.rewrite import Rewrite
from kernpatch_codemods.widen_accumulators.targets import Widening

SUFFIX = "_double"


def is_shuffle(call: Node, types: Types) -> bool:
    name = callee(call)
    bodies = (macro.body for macro in types.symbols.macros(call.document, name))
    return name in mathlib.SHUFFLES or any(body and "shfl" in body.text for body in bodies)


class Helper:
    """A device function that shuffles, or folds a shared array, in float."""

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
        return [
            index
            for index, p in self.parameters.items()
            if p.depth or (p.reference and "const" not in p.specifiers)
        ]

    @property
    def is_wide(self) -> bool:
        return all(self.types.of_variable(p).element == DOUBLE for p in self.parameters.values())

    def precedes(self, call: Node) -> bool:
        """Whether a copy beside its definition would be declared where `call` is."""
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
        shared = any(map(is_shared, self.types.scopes.variables))
        synchronised = re.search(r"\b(__sync\w+|sync|volatile)\b", self.function.node.text) is not None
        return shuffles or shared or (synchronised and bool(self.written)) or bool(self.calls)

    def rewrite(self, names: "Mapping[Helper, str]") -> Rewrite | None:
        """Its body in double, calling other helpers by `names`; None if that cannot be done."""
        values = reachable(self.parameters.values(), self.flow.feeds)
        passed = (use.variable for call in self.calls for use in self.types.scopes.uses_in(call))
        floats = [
            variable
            for variable in dict.fromkeys([*values, *filter(is_shared, passed)])
            if self.types.of_variable(variable).element == FLOAT
        ]
        chosen = {variable: Widening(variable, FLOAT, DOUBLE, "") for variable in floats}
        ways, addresses = usable(self.calls, chosen, self.types, names)
        guards = Guards(self.flow, self.project)
        if static_excess(chosen, self.types) or any(
            "extern" in variable.specifiers or guards.obstacle(variable, addresses) for variable in chosen
        ):
            return None
        rewrite = Rewrite(self.flow, chosen, ways, addresses, returns_wide=True)
        if self.result == FLOAT and (written := self.target.declarator.type_node):
            rewrite.splice.replace(written, "double")
        return None if rewrite.obstacles or rewrite.narrowings else rewrite

    @cached_property
    def can_widen(self) -> bool:
        return not self.is_wide and self.rewrite({}) is not None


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


def usable(
    calls: Mapping[Node, Helper],
    chosen: Mapping[Variable, Widening],
    types: Types,
    names: Mapping[Helper, str],
) -> tuple[dict[Node, Passing], set[Use]]:
    """The calls that can go to a helper's double form, and the uses that hand it an array."""
    ways, addresses = {}, set()
    for call, helper in calls.items():
        given = arguments(call)
        handed = [types.scopes.use(bare(given[index])) for index in helper.written if index < len(given)]
        if helper.can_widen and all(
            use and getattr(chosen.get(use.variable), "to", None) == DOUBLE for use in handed
        ):
            ways[call] = Passing("through", tuple(helper.parameters), names.get(helper), lenient=True)
            addresses |= {use for use in handed if use and use.variable.depth}
    return ways, addresses


@dataclass(frozen=True)
class HelperEdits:
    names: dict[Helper, str]  # what each double form is called
    edits: list[Edit]


def widen_helpers(calls: Iterable[Helper], context: Context) -> HelperEdits:
    """Double forms for the helpers of some calls, one entry a call.

    A helper that nothing else uses changes in place. Any other gets a copy.
    """
    counts: dict[Helper, int] = {}
    for helper in calls:
        counts[helper] = counts.get(helper, 0) + 1
    names: dict[Helper, str] = {}
    for helper in _outermost_first(counts):
        name = helper.function.name
        named = bool(context.functions) and context.selects(helper.function)  # then it has edits of its own
        in_place = not named and _mentions(name, context.project) == counts.get(helper, 0) + 1
        names[helper] = name if in_place else name + SUFFIX
        for inner in helper.calls.values() if in_place else ():
            counts[inner] = counts.get(inner, 0) + 1
    return HelperEdits(names, [edit for helper in names for edit in _edits(helper, names)])


def _outermost_first(helpers: Iterable[Helper]) -> list[Helper]:
    order = list(helpers)
    for helper in order:
        order += [inner for inner in helper.calls.values() if inner.can_widen]
    return list(reversed(dict.fromkeys(reversed(order))))


def _mentions(name: str, project: Project) -> int:
    documents = filter(None, (project.document(source.path) for source in project.sources(name)))
    return sum(not d.comments_in(at, at + 1) for d in documents for at in d.find_words(name))


def _edits(helper: Helper, names: Mapping[Helper, str]) -> list[Edit]:
    rewrite, node = helper.rewrite(names), helper.function.node
    document, name = node.document, names[helper]
    if rewrite is None or (name != helper.function.name and helper.types.symbols.lookup(document, name)):
        return []  # an earlier run made the copy
    if name == helper.function.name:
        return rewrite.splice.edits()
    if node.parent and node.parent.kind == "template_declaration":
        node = node.parent
    rewrite.splice.replace(helper.target.declarator.node, name)
    return [document.insert(node.end, f"\n\n{document.source.indent(node.start)}{rewrite.splice.text(node)}")]

"""What `shared: true` adds: shared arrays, the pointers into them, and the helpers of a reduction."""

from collections.abc import Iterable, Mapping

from kernpatch import Node, Project
from kernpatch.analysis.declarations import Use, Variable
from kernpatch.analysis.expressions import arguments, bare, callee, operator
from kernpatch.analysis.values import reachable
from kernpatch_codemods.widen_accumulators.calls import Passing
from kernpatch_codemods.widen_accumulators.dynamic import Resize, resize
from kernpatch_codemods.widen_accumulators.flow import Flow, Step, is_shared
from kernpatch_codemods.widen_accumulators.helpers import Helpers, is_shuffle, usable
from kernpatch_codemods.widen_accumulators.memory import static_excess
from kernpatch_codemods.widen_accumulators.targets import Widening


class Reduction:
    def __init__(self, flow: Flow, project: Project) -> None:
        self.flow, self.types, self.project = flow, flow.types, project
        self.calls = project.index(Helpers).in_function(flow.types)
        self.helpers: dict[Node, Passing] = {}
        self.addresses: set[Use] = set()
        self.resizes: dict[Variable, Resize] = {}

    def seeds(self, accumulators: Iterable[Variable]) -> dict[Variable, str]:
        """What is folded without a loop: by a helper, by unrolled shuffles or tree steps, or by atomics."""
        found = {}
        for array in filter(is_shared, reachable(accumulators, self.flow.feeds)):
            if use := next(filter(_adds_elements, array.uses), None):
                found[array] = f"its elements are added up on line {use.node.line}"
        for call in self.types.function.body.find("call_expression"):
            given = arguments(call) if callee(call) == "atomicAdd" else []
            if given and (use := self.flow.pointee(given[0])) and is_shared(use.variable):
                found[use.variable.twins[0]] = f"threads add to it on line {call.line}"
        for step in self.flow.steps:
            own = [read for read in step.reads if self.flow.home(read.variable) is step.target]
            target = step.definition.use
            folds = target and is_shared(step.target) and any(r.place.text != target.place.text for r in own)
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

    def complete(self, chosen: dict[Variable, Widening]) -> dict[Variable, str]:
        """Add the pointers into the shared arrays among `chosen`. Returns what cannot be widened."""
        obstacles: dict[Variable, str] = {}
        moves: set[Use] = set()
        arrays = [variable for variable in chosen if is_shared(variable)]
        for array in arrays:
            for view in self.flow.views_of(array):
                found = self._moves(view, chosen[array])
                if found is None:
                    obstacles[array] = (
                        f"`{view.name}` on line {view.node.line} uses its memory in another way"
                    )
                else:
                    moves |= found
                    chosen[view] = Widening(view, chosen[array].old, chosen[array].to, "")
        self.helpers, self.addresses = usable(self.calls, chosen, self.types, {})
        self.addresses |= moves
        for array in arrays:
            if array not in obstacles and (reason := self._size(array, chosen)):
                obstacles[array] = reason
        return obstacles

    def _size(self, array: Variable, chosen: Mapping[Variable, Widening]) -> str | None:
        if "extern" not in array.specifiers:
            return static_excess(chosen, self.types)
        self.resizes[array] = resize(array, chosen, self.types, self.project)
        return self.resizes[array].problem

    def _moves(self, view: Variable, widening: Widening) -> set[Use] | None:
        """The uses that set the pointer `view`; None unless it is a plain pointer to the same elements."""
        if view.pointers != 1 or view.dimensions or self.types.of_variable(view).element != widening.old:
            return None
        found = set()
        for definition in self.types.scopes.definitions(view):
            if definition.use and definition.use.depth:
                continue
            if definition.use:
                found.add(definition.use)
            if definition.operator == "=" and definition.value:
                base = self.flow.pointee(definition.value)
                if base is None or self.flow.home(base.variable) is not widening.variable:
                    return None
                path = [outer for outer in base.node.ancestors() if definition.value.contains(outer)]
                if any(self.types.cast_target(outer) for outer in path):
                    return None
                found.add(base)
        return found


def _adds_elements(use: Use) -> bool:
    """The `s[0]` of `s[0] + s[1]`."""
    parent = use.place.parent
    if parent is None or operator(parent) != "+" or use.place.role != "left" or not use.depth:
        return False
    return parent.children[-1].text.startswith(f"{use.variable.name}[")

"""What `shared: true` adds: shared arrays, the pointers into them, and the helpers of a reduction."""

from collections.abc import Mapping

from kernpatch import Node, Project
from kernpatch.analysis.ctype import CType
from kernpatch.analysis.declarations import Use, Variable
from kernpatch.analysis.flow import Flow
from kernpatch.analysis.reductions import Reductions
from kernpatch.analysis.static_shared import static_excess
from kernpatch.retyping.passing import Passing
from kernpatch_codemods.widen_accumulators.dynamic import Resize, resize
from kernpatch_codemods.widen_accumulators.helpers import usable


class Reduction(Reductions):
    def __init__(self, flow: Flow, project: Project) -> None:
        super().__init__(flow, project)
        self.project = project
        self.helpers: dict[Node, Passing] = {}
        self.addresses: set[Use] = set()
        self.resizes: dict[Variable, Resize] = {}

    def complete(self, chosen: dict[Variable, CType]) -> dict[Variable, str]:
        """Add the pointers into the shared arrays among `chosen`. Returns what cannot be widened."""
        obstacles: dict[Variable, str] = {}
        moves: set[Use] = set()
        arrays = [variable for variable in chosen if variable.is_shared]
        for array in arrays:
            for view in self.flow.views_of(array):
                found = self._moves(view, array)
                if found is None:
                    obstacles[array] = (
                        f"`{view.name}` on line {view.node.line} uses its memory in another way"
                    )
                else:
                    moves |= found
                    chosen[view] = chosen[array]
        self.helpers, self.addresses = usable(self.calls, chosen, self.types, {})
        self.addresses |= moves
        for array in arrays:
            if array not in obstacles and (reason := self._size(array, chosen)):
                obstacles[array] = reason
        return obstacles

    def _size(self, array: Variable, chosen: Mapping[Variable, CType]) -> str | None:
        if "extern" not in array.specifiers:
            return static_excess(chosen, self.types)
        self.resizes[array] = resize(array, chosen, self.types, self.project)
        return self.resizes[array].problem

    def _moves(self, view: Variable, array: Variable) -> set[Use] | None:
        """The uses that set the pointer `view`; None unless it is a plain pointer to the same elements."""
        same = self.types.of_variable(view).element == self.types.of_variable(array).element
        if view.pointers != 1 or view.dimensions or not same:
            return None
        found = set()
        for definition in self.types.scopes.definitions(view):
            if definition.use and definition.use.depth:
                continue
            if definition.use:
                found.add(definition.use)
            if definition.operator == "=" and definition.value:
                base = self.flow.pointee(definition.value)
                if base is None or self.flow.home(base.variable) is not array:
                    return None
                path = [outer for outer in base.node.ancestors() if definition.value.contains(outer)]
                if any(self.types.cast_target(outer) for outer in path):
                    return None
                found.add(base)
        return found

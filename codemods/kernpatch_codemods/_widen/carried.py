"""Finding the variables that carry a value from one iteration of a loop to the next."""

from collections import defaultdict
from itertools import chain

from kernpatch import Node
from kernpatch.analysis.declarations import Use, Variable
from kernpatch.analysis.expressions import bare, callee, indices, operator
from kernpatch.analysis.scopes import LOOPS, Scopes
from kernpatch.analysis.types import COMPARISONS
from kernpatch_codemods._widen.calls import updated_by_callee
from kernpatch_codemods._widen.flow import Flow, Step, reachable
from kernpatch_codemods._widen.loops import counts, macro_loops, outlives

_ALWAYS_RUN = (
    *("assignment_expression", "comma_expression", "parenthesized_expression"),
    *("expression_statement", "compound_statement", "else_clause"),
)
_LEAVES = ("continue_statement", "break_statement", "return_statement")


class Carried:
    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.scopes = flow.scopes
        self.accumulators: dict[Variable, Node] = {}  # each with a loop that carries it
        self.counters: dict[Variable, list[Node]] = {}  # each with the loops that it steers
        self._by_macro = macro_loops(flow.types)
        by_loop: dict[Node, list[Step]] = defaultdict(list)
        for step in flow.steps:
            for loop in self._loops(step.definition.node):
                by_loop[loop].append(step)
        for loop, steps in by_loop.items():
            self._search(loop, steps)
        for variable in self.scopes.variables:
            if flow.home(variable) is variable and variable not in self.accumulators:
                self._search_calls(variable)
        for counter, loops in self.counters.items():
            # One that also sums in a separate loop stays listed, so that it is refused and not passed over.
            other = self.accumulators.get(counter)
            if other and any(loop.contains(other) or other.contains(loop) for loop in loops):
                del self.accumulators[counter]

    def _loops(self, node: Node) -> list[Node]:
        """The loops around `node`, and the lambdas around it that run more than once."""
        loops = [loop for loop in self.scopes.loops(node) if not _runs_once(loop)]
        return loops + [
            outer
            for outer in node.ancestors()
            if outer in self._by_macro or (outer.kind == "lambda_expression" and self._repeats(outer))
        ]

    def _repeats(self, function: Node) -> bool:
        name = function.parent.field("declarator") if function.parent else None
        variable = self.scopes.variable(name) if name else None
        mentions = [use.node for use in variable.uses] if variable else [function]
        return len(mentions) > 1 or any(m.role != "function" or self.scopes.loops(m) for m in mentions)

    def _search(self, loop: Node, steps: list[Step]) -> None:
        feeds: dict[Variable, list[Variable]] = defaultdict(list)
        readers: dict[Variable, list[tuple[Use, Step]]] = defaultdict(list)
        writers: dict[Variable, list[Step]] = defaultdict(list)
        places: dict[tuple[Variable, str], list[Step]] = defaultdict(list)
        for step in steps:
            writers[step.target].append(step)
            if step.definition.use:
                places[step.target, step.definition.use.place.text].append(step)
            for read in step.reads:
                if source := self.flow.home(read.variable):
                    feeds[source].append(step.target)
                    readers[source].append((read, step))
        for variable, own in writers.items():
            if not outlives(variable, loop):
                continue
            if counts(variable, loop, own, self.scopes):
                self.counters.setdefault(variable, []).append(loop)
            elif variable not in self.accumulators and any(
                not self._is_copy(step, own)
                and self._reads_earlier_value(read, loop, places[variable, read.place.text], own)
                and variable in reachable([step.target], feeds)
                for read, step in readers[variable]
            ):
                self.accumulators[variable] = loop

    def _reads_earlier_value(self, read: Use, loop: Node, same_place: list[Step], own: list[Step]) -> bool:
        """Whether `read` can see what an earlier iteration wrote."""
        if same_place and self._varies(read, loop):
            return False  # `v[i] *= scale`
        return not any(_overwrites(write, read, loop) for write in chain(same_place, own))

    def _search_calls(self, variable: Variable) -> None:
        for use in variable.uses:
            loop = next((loop for loop in self._loops(use.node) if outlives(variable, loop)), None)
            if loop and not self._varies(use, loop) and updated_by_callee(use, self.flow.types):
                self.accumulators[variable] = loop
                return

    def _is_copy(self, step: Step, own: list[Step]) -> bool:
        """Whether values are only moved about, as in a sliding window."""
        return all(
            s.definition.operator == "="
            and len(s.reads) <= 1
            and _is_place(s.definition.value)
            and not (s.reads and s.definition.value and not s.definition.value.contains(s.reads[0].node))
            for s in (step, *own)
        )

    def _varies(self, use: Use, loop: Node) -> bool:
        """Whether the subscripts name a new element in every iteration."""
        stack = [index for node in use.place.find("subscript_expression") for index in indices(node)]
        if use.variable in self.flow.views and use.variable.value and loop.contains(use.variable.node):
            stack.append(use.variable.value)
        stepwise = "+=" not in getattr(loop.field("update"), "text", "")
        seen = set()
        while stack:
            node = stack.pop()
            repeats = operator(node) in (("%", "&", "/", ">>") if stepwise else ("%", "&"))
            if repeats or node.kind == "subscript_expression" or _picks(node):
                continue
            if node.kind == "identifier" and node.text == self._by_macro.get(loop):
                return True
            variable = self.scopes.variable(node)
            if variable and variable not in seen:
                seen.add(variable)
                if _is_induction(variable, loop, self.scopes):
                    return True
                if variable.value and loop.contains(variable.node):
                    stack.append(variable.value)
            stack += node.children
        return False


def _picks(index: Node) -> bool:
    """Whether an index sorts iterations into a few bins."""
    chooses = index.kind == "conditional_expression" or operator(index) in COMPARISONS
    return chooses or callee(index) in ("min", "max", "clamp")


def _runs_once(loop: Node) -> bool:
    condition = loop.field("condition")
    return loop.kind == "do_statement" and condition is not None and bare(condition).text in ("0", "false")


def _is_induction(variable: Variable, loop: Node, scopes: Scopes) -> bool:
    if variable.declaration is loop or (variable.is_parameter and loop.contains(variable.node)):
        return True
    changes = [u for u in variable.uses if u.assignment and scopes.loops(u.node)[:1] == [loop]]
    wraps = any(
        u.access == "write" and u.assignment and u.assignment.children[-1].text == "0" for u in changes
    )
    return outlives(variable, loop) and bool(changes) and not wraps


def _is_place(value: Node | None) -> bool:
    return value is not None and bare(value).kind in (
        "identifier",
        "subscript_expression",
        "field_expression",
    )


def _overwrites(write: Step, read: Use, loop: Node) -> bool:
    """Whether `write` comes before `read` in every iteration of `loop`, so that nothing older is read."""
    target = write.definition.use
    if target is None or write.definition.operator != "=" or write.definition.node.end > read.node.start:
        return False
    if target.place.text != read.place.text and (target.depth or target.member):
        subscripts = [i for node in target.place.find("subscript_expression") for i in indices(node)]
        if all(index.kind == "number_literal" for index in subscripts):
            return False
    node = write.definition.node
    while (parent := node.parent) is not None and parent is not loop:
        if parent.contains(read.node):
            return parent.kind != "if_statement"
        fills = parent.kind in LOOPS and (target.depth > 0 or node.role == "initializer")
        if parent.kind == "if_statement":
            if not _assigns(parent, target):
                return False
        elif not fills and parent.kind not in _ALWAYS_RUN:
            return False
        node = parent
    return loop.kind == "compound_statement"  # the body of a macro's loop holds both


def _assigns(statement: Node, target: Use) -> bool:
    """Whether every path through an `if` chain assigns to the variable, or leaves the iteration."""
    writes = [use.node for use in target.variable.uses if use.access == "write"]
    arm: Node | None = statement
    while arm is not None and arm.kind == "if_statement":
        taken, other = arm.field("consequence"), arm.field("alternative")
        if taken is None or not _arm_assigns(taken, writes, target):
            return False
        arm = other.children[0] if other and other.children else None
    return arm is not None and _arm_assigns(arm, writes, target)


def _arm_assigns(arm: Node, writes: list[Node], target: Use) -> bool:
    return any(
        part.kind in _LEAVES
        or (
            any(part.contains(write) for write in writes)
            and (part.kind != "if_statement" or _assigns(part, target))
        )
        for part in (arm.children if arm.kind == "compound_statement" else [arm])
    )

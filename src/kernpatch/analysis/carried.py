"""The variables that carry a value from one iteration of a loop to the next."""

from collections import defaultdict
from itertools import chain

from kernpatch.analysis import mathlib
from kernpatch.analysis.calls import is_writable
from kernpatch.analysis.control import head_of, loop_tests, loops
from kernpatch.analysis.ctype import builtin
from kernpatch.analysis.declarations import Use, Variable
from kernpatch.analysis.expressions import argument_position, bare, callee, indices, operator
from kernpatch.analysis.flow import Flow, Step, is_picked
from kernpatch.analysis.scopes import LOOPS, Scopes
from kernpatch.analysis.types import COMPARISONS, Types
from kernpatch.analysis.values import Solver
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_ALWAYS_RUN = (
    *("assignment_expression", "comma_expression", "parenthesized_expression"),
    *("expression_statement", "compound_statement", "else_clause"),
)
_LEAVES = ("continue_statement", "break_statement", "return_statement")


def may_change(variable: Variable) -> bool:
    """Whether it may be floating and get a new value. No type is looked up, so this is quick to rule out."""
    if variable.pointers or not variable.uses:
        return False  # what it points into counts instead
    written = variable.type_node and builtin(variable.type_node.text)
    if written and written.kind == "integer":
        return variable.is_shared
    escapes = variable.dimensions or any(
        use.access != "read" or _is_handed_over(use) or use.place.role == "value" for use in variable.uses
    )
    return bool(escapes) and "const" not in variable.specifiers


class Carried:
    """The floating variables that a function's loops accumulate in, and those that only steer a loop."""

    def __init__(self, flow: Flow, project: Project) -> None:
        self.flow, self.project = flow, project
        self.scopes = flow.scopes
        self.accumulators: dict[Variable, Node] = {}  # each with a loop that carries it
        self.sums: set[Variable] = set()  # the accumulators that round, unlike a running maximum
        self.carriers: dict[Variable, list[Node]] = defaultdict(list)  # all the loops in which a sum grows
        self.counters: dict[Variable, list[Node]] = {}  # each with the loops that it steers
        self._inductions: dict[tuple[Variable, Node], bool] = {}
        by_loop: dict[Node, list[Step]] = defaultdict(list)
        for step in flow.steps:
            for loop in self._loops(step.definition.node):
                by_loop[loop].append(step)
        for loop, steps in by_loop.items():
            self._search(loop, steps)
        for variable in self.scopes.variables:
            if flow.home(variable) is variable and variable not in self.sums:
                self._search_calls(variable)
        for counter, steered in self.counters.items():
            # One that also sums in a separate loop stays listed, so that it is refused and not passed over.
            other = self.accumulators.get(counter)
            if other and any(loop.contains(other) or other.contains(loop) for loop in steered):
                del self.accumulators[counter]
                self.sums.discard(counter)

    def _loops(self, node: Node) -> list[Node]:
        """The loops around `node`, and the lambdas around it that run more than once."""
        lambdas = [a for a in node.ancestors() if a.kind == "lambda_expression" and self._repeats(a)]
        return [loop for loop in loops(self.project, node) if not _runs_once(loop)] + lambdas

    def _repeats(self, function: Node) -> bool:
        name = function.parent.field("declarator") if function.parent else None
        variable = self.scopes.variable(name) if name else None
        mentions = [use.node for use in variable.uses] if variable else [function]
        return len(mentions) > 1 or any(m.role != "function" or loops(self.project, m) for m in mentions)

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
        tests, flows = loop_tests(self.project, loop), Solver[Variable](feeds.__getitem__)
        rounded = [
            source
            for source, reads in readers.items()
            if any(
                flows.in_one_cycle(source, step.target) and not is_picked(read, step, self.flow.types)
                for read, step in reads
            )
        ]
        for variable, own in writers.items():
            if not _outlives(variable, loop):
                continue
            if _counts(variable, loop, tests, own, self.scopes):
                self.counters.setdefault(variable, []).append(loop)
            else:
                copies = all(map(_is_copy, own))
                if any(
                    not (copies and _is_copy(step))
                    and flows.in_one_cycle(variable, step.target)
                    and self._reads_earlier_value(read, loop, places[variable, read.place.text], own)
                    for read, step in readers[variable]
                ):
                    self.accumulators.setdefault(variable, loop)
                    if any(flows.in_one_cycle(variable, source) for source in rounded):
                        self.sums.add(variable)
                        self.carriers[variable].append(loop)

    def _reads_earlier_value(self, read: Use, loop: Node, same_place: list[Step], own: list[Step]) -> bool:
        """Whether `read` can see what an earlier iteration wrote."""
        if same_place and self._varies(read, loop):
            return False  # `v[i] *= scale`
        return not any(_overwrites(write, read, loop, self.scopes) for write in chain(same_place, own))

    def _search_calls(self, variable: Variable) -> None:
        for use in variable.uses:
            if not _is_handed_over(use):
                continue
            around = [loop for loop in self._loops(use.node) if _outlives(variable, loop)]
            if around and not self._varies(use, around[0]) and _updated_by_callee(use, self.flow.types):
                self.accumulators.setdefault(variable, around[0])
                self.sums.add(variable)
                self.carriers[variable] += [loop for loop in around if not self._varies(use, loop)]
                return

    def _varies(self, use: Use, loop: Node) -> bool:
        """Whether the subscripts name a new element in every iteration."""
        stack = [index for node in use.place.find("subscript_expression") for index in indices(node)]
        if use.variable in self.flow.views and use.variable.value and loop.contains(use.variable.node):
            stack.append(use.variable.value)
        head, update = head_of(self.project, loop), loop.field("update") if loop.kind in LOOPS else None
        stepwise = update is None or "+=" not in update.text
        seen = set()
        while stack:
            node = stack.pop()
            repeats = operator(node) in (("%", "&", "/", ">>") if stepwise else ("%", "&"))
            if repeats or node.kind == "subscript_expression" or _picks(node):
                continue
            if node.kind == "identifier" and head and node.text in head.indices[:1]:
                return True
            variable = self.scopes.variable(node)
            if variable and variable not in seen:
                seen.add(variable)
                if self._is_induction(variable, loop):
                    return True
                if variable.value and loop.contains(variable.node):
                    stack.append(variable.value)
            stack += node.children
        return False

    def _is_induction(self, variable: Variable, loop: Node) -> bool:
        if variable.declaration is loop or (variable.is_parameter and loop.contains(variable.node)):
            return True
        if (variable, loop) not in self._inductions:
            uses = self.scopes.uses_of(variable, loop) if _outlives(variable, loop) else []
            changes = [a for u in uses if (a := u.assignment) and loops(self.project, a)[:1] == [loop]]
            wraps = any(operator(change) == "=" and change.children[-1].text == "0" for change in changes)
            self._inductions[variable, loop] = bool(changes) and not wraps
        return self._inductions[variable, loop]


def _picks(index: Node) -> bool:
    """Whether an index sorts iterations into a few bins."""
    chooses = index.kind == "conditional_expression" or operator(index) in COMPARISONS
    return chooses or callee(index) in ("min", "max", "clamp")


def _runs_once(loop: Node) -> bool:
    condition = loop.field("condition") if loop.kind == "do_statement" else None
    return condition is not None and bare(condition).text in ("0", "false")


def _is_copy(step: Step) -> bool:
    """Whether a value is only moved about, as in a sliding window."""
    value = step.definition.value
    if step.definition.operator != "=" or len(step.reads) > 1 or value is None:
        return False
    place = bare(value).kind in ("identifier", "subscript_expression", "field_expression")
    return place and all(value.contains(read.node) for read in step.reads)


def _overwrites(write: Step, read: Use, loop: Node, scopes: Scopes) -> bool:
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
            if not _assigns(parent, target, scopes):
                return False
        elif not fills and parent.kind not in _ALWAYS_RUN:
            return False
        node = parent
    return loop.kind == "compound_statement"  # the body of a macro's loop holds both


def _assigns(statement: Node, target: Use, scopes: Scopes) -> bool:
    """Whether every path through an `if` chain assigns to the variable, or leaves the iteration."""
    arm: Node | None = statement
    while arm is not None and arm.kind == "if_statement":
        taken, other = arm.field("consequence"), arm.field("alternative")
        if taken is None or not _arm_assigns(taken, target, scopes):
            return False
        arm = other.children[0] if other and other.children else None
    return arm is not None and _arm_assigns(arm, target, scopes)


def _arm_assigns(arm: Node, target: Use, scopes: Scopes) -> bool:
    return any(
        part.kind in _LEAVES
        or (
            any(use.access == "write" for use in scopes.uses_of(target.variable, part))
            and (part.kind != "if_statement" or _assigns(part, target, scopes))
        )
        for part in (arm.children if arm.kind == "compound_statement" else [arm])
    )


def _outlives(variable: Variable, loop: Node) -> bool:
    if not loop.contains(variable.node):
        return True
    header = loop.field("initializer") if loop.kind != "compound_statement" else None
    return header is not None and header.contains(variable.node)


def _counts(variable: Variable, loop: Node, tests: list[Node], own: list[Step], scopes: Scopes) -> bool:
    """Whether it steers the loop: stepped and tested in its header, or one of the two with a fixed step."""
    update = loop.field("update") if loop.kind == "for_statement" else None
    tested = any(scopes.uses_of(variable, test) for test in tests)
    in_header = update is not None and any(update.contains(step.definition.node) for step in own)
    if tested and in_header:
        return True
    if update is not None and not in_header and all(step.definition.operator == "*=" for step in own):
        return False  # a product that can end the loop early; the loop has another counter
    return (tested or in_header) and all(_steps_evenly(step, loop, scopes) for step in own)


def _steps_evenly(step: Step, loop: Node, scopes: Scopes) -> bool:
    """`t += dt` and `t = t * 2`, but neither `t += x[i]` nor `t = t * r + p`."""
    value = step.definition.value
    if value is None:
        return True
    if next(value.find("call_expression"), None):
        return False
    own = [use for use in scopes.uses_in(value) if use.variable.twins[0] is step.target]
    if own and (len(own) > 1 or step.definition.operator != "=" or not _is_step(own[0].place, bare(value))):
        return False
    return not any(_changes_in(use.variable, loop, scopes) for use in scopes.uses_in(value) if use not in own)


def _is_step(place: Node, value: Node) -> bool:
    return place.parent is value and operator(value) in ("+", "-", "*", "/")


def _changes_in(variable: Variable, loop: Node, scopes: Scopes) -> bool:
    return not _outlives(variable, loop) or any(use.assignment for use in scopes.uses_of(variable, loop))


def _is_handed_over(use: Use) -> bool:
    kind = use.place.parent.kind if use.place.parent else ""
    return use.access == "address" or kind in ("argument_list", "gnu_asm_output_operand")


def _updated_by_callee(use: Use, types: Types) -> bool:
    """Whether `use` hands its variable to a function, a macro or assembly that adds to it."""
    node = use.place.parent if use.access == "address" and use.place.parent else use.place
    if node.parent and node.parent.kind == "gnu_asm_output_operand":
        return "+" in getattr(node.parent.field("constraint"), "text", "")
    position = argument_position(node)
    if position is None or callee(position[0]) in mathlib.BY_SINGLE:
        return False
    call, index = position
    for macro in types.symbols.macros(call.document, callee(call)):
        name = macro.parameters[index] if macro.parameters and index < len(macro.parameters) else None
        if name and macro.body and _updates(macro.body, name):
            return True
    return any(
        f.function
        and index < len(f.parameters)
        and is_writable(p := f.parameters[index])
        and _updates(f.function.body, p.name)
        for f in types.symbols.callees(call)
    )


def _updates(body: Node, name: str) -> bool:
    for assignment in body.find("assignment_expression"):
        left, right = (next(iter(assignment.fields(role)), assignment) for role in ("left", "right"))
        if getattr(next(left.find("identifier"), None), "text", None) == name and (
            operator(assignment) != "=" or any(n.text == name for n in right.find("identifier"))
        ):
            return True
    return False

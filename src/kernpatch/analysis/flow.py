"""Which floating variables of a function get their values from which."""

import re
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from kernpatch.analysis import mathlib
from kernpatch.analysis.declarations import Use, Variable
from kernpatch.analysis.expressions import arguments, bare, callee, cast_operand, operator
from kernpatch.analysis.scopes import Definition
from kernpatch.analysis.types import COMPARISONS, Types
from kernpatch.syntax.node import Node

# By the texts of the two sides: the use that is compared, and the stretch of code that the result decides.
_Comparisons = dict[frozenset[str], list[tuple[Use, int, int]]]
_EXTREME = re.compile(r"(?i)(?<!soft)max|min(?!us|g|at)")
_FUNCTOR = re.compile(r"(?i)(greater|less|max|min)\w*\s*(<[^()]*>)?\s*(\(\)|\{\})\Z")
_PICKING = ("argument_list", "parenthesized_expression", "conditional_expression", "cast_expression")
_FOLLOWED = {
    "conditional_expression": ("consequence", "alternative"),
    "subscript_expression": ("argument",),
    "field_expression": ("argument",),
    "assignment_expression": ("left",),
    "comma_expression": ("right",),
    "cast_expression": ("value",),
    "lambda_expression": (),
    "sizeof_expression": (),
}


class Step(Struct, frozen=True, eq=False):
    """A definition, with the variables whose values go into it."""

    target: Variable
    definition: Definition
    reads: tuple[Use, ...]


def contributors(value: Node, types: Types) -> Iterator[Node]:
    """The parts of `value` that its number comes from: no subscripts, conditions or integers."""
    stack = [value]
    while stack:
        node = stack.pop()
        target = types.cast_target(node)
        if (target and target.is_integer) or operator(node) in (*COMPARISONS, "&&", "||", "!"):
            continue
        yield node
        if node.kind == "call_expression":
            stack += arguments(node)
        elif node.kind in _FOLLOWED:
            stack += [part for part in node.members if part.role in _FOLLOWED[node.kind]]
        else:
            stack += node.children


def is_picked(read: Use, step: Step, types: Types) -> bool:
    """Whether `step` only compares, copies or shuffles what it reads there, which rounds nothing."""
    value = step.definition.value
    if step.definition.operator != "=" or value is None:
        return False
    node = read.place
    while node is not value and value.contains(node) and (node := node.parent or value):
        if node.kind == "call_expression":
            name = callee(node)
            named = name in mathlib.SHUFFLES or "shfl" in name.lower() or _EXTREME.search(name)
            # `reduce(warp, m, greater<float>())`
            by_functor = any(_FUNCTOR.search(given.text) for given in arguments(node)[1:])
            if not (named or by_functor or types.cast_target(node)):
                return False
        elif node.kind not in _PICKING:
            return False
    return True


class Flow:
    """Value flow between variables that may be floating. Memory behind pointers is not followed."""

    def __init__(self, types: Types, *, into_parameters: bool = False) -> None:
        """With `into_parameters`, what a pointer parameter points to counts as a variable."""
        self.types = types
        self._into_parameters = into_parameters
        self.scopes = types.scopes
        self.views: dict[Variable, Variable] = {}  # local pointers and references, with what they point into
        self.carved: set[Variable] = set()  # pointers into shared memory that is declared as bytes
        self.steps: list[Step] = []
        self.feeds: dict[Variable, list[Variable]] = defaultdict(list)
        self.fed_by: dict[Variable, list[Variable]] = defaultdict(list)
        self.steps_of: dict[Variable, list[Step]] = defaultdict(list)
        self._compared: dict[Variable, _Comparisons] = {}
        variables = [v for v in self.scopes.variables if v is v.twins[0]]
        for variable in variables:
            if (variable.pointers or variable.reference) and not variable.is_parameter:
                self._find_view(variable)
        for variable in variables:
            if (definitions := self.scopes.definitions(variable)) and (target := self.home(variable)):
                for definition in definitions:
                    self._add(variable, target, definition)

    def home(self, variable: Variable) -> Variable | None:
        """The variable that holds the value: itself, or what it points into. None for integers and memory."""
        variable = variable.twins[0]
        holds = variable in self.carved or (self._into_parameters and variable.is_parameter)
        home = self.views.get(variable) or (variable if holds or not variable.pointers else None)
        return None if home is None or self.types.of_variable(variable).kind in ("integer", "void") else home

    def views_of(self, variable: Variable) -> list[Variable]:
        return [view for view, base in self.views.items() if base is variable]

    def pointee(self, value: Node) -> Use | None:
        """The `s` of `s`, `s + n`, `&s[n]` and `(float*)s`."""
        node: Node | None = value
        while node is not None and (use := self.scopes.use(node := bare(node))) is None:
            if node.kind == "call_expression" and self.types.cast_target(node):
                node = cast_operand(node)
            else:
                node = node.field("argument") or node.field("left") or node.field("value")
        return use if node else None

    def _find_view(self, variable: Variable) -> None:
        for definition in self.scopes.definitions(variable):
            moves = definition.use is None or (variable.pointers and definition.use.depth == 0)
            if moves and definition.value and (use := self.pointee(definition.value)):
                base = use.variable.twins[0]
                if base.is_shared and self.types.of_variable(base).kind == "integer":
                    self.carved.add(variable)
                elif base in self.views or not (base.pointers or base.is_parameter):
                    self.views[variable] = self.views.get(base, base)

    def _add(self, variable: Variable, target: Variable, definition: Definition) -> None:
        use = definition.use
        aliases = variable in self.views or variable in self.carved
        if aliases and (use is None or use.depth < variable.pointers):
            return  # it moves the pointer
        parts = contributors(definition.value, self.types) if definition.value else ()
        reads = [read for part in parts if (read := self.scopes.use(part)) and self.home(read.variable)]
        if use is not None:
            reads += [use] if definition.operator != "=" else self._guards(definition, use)
        step = Step(target, definition, tuple(reads))
        self.steps.append(step)
        self.steps_of[target].append(step)
        for source in filter(None, (self.home(read.variable) for read in reads)):
            self.feeds[source].append(target)
            self.fed_by[target].append(source)

    def _guards(self, definition: Definition, use: Use) -> list[Use]:
        """The first `m` of `if (x > m) m = x;`, which makes it a running maximum."""
        if definition.value is None:
            return []
        if use.variable not in self._compared:
            self._compared[use.variable] = self._comparisons(use.variable)
        sides, at = frozenset((use.place.text, bare(definition.value).text)), definition.node.start
        tests = self._compared[use.variable].get(sides, ())
        return list(dict.fromkeys(read for read, start, end in tests if start <= at < end))

    def _comparisons(self, variable: Variable) -> _Comparisons:
        found: _Comparisons = defaultdict(list)
        for use in variable.uses:
            if test := _ordering(use):
                sides = frozenset(bare(side).text for side in arguments(test) or test.children)
                found[sides] += [(use, start, end) for start, end in self._decided_by(test)]
        return found

    def _decided_by(self, test: Node) -> Iterator[tuple[int, int]]:
        """Each `if` that holds `test` or a flag made of it, with what a `continue` in it skips."""
        holder = test.enclosing("init_declarator")
        name = holder.field("declarator") if holder else None
        flag = self.scopes.variable(name) if name else None
        for node in [use.node for use in flag.uses] if flag else [test]:
            guard = node.enclosing("if_statement")
            if guard and any(condition.contains(node) for condition in guard.fields("condition")):
                yield (
                    guard.start,
                    (guard.parent if guard.parent and any(guard.find("continue_statement")) else guard).end,
                )


def _ordering(use: Use) -> Node | None:
    """The `<`, `>=` or `__hgt` that takes `use` as one side."""
    parent = use.place.parent
    if parent is not None and parent.kind == "argument_list":
        parent = parent.parent
    symbol = (mathlib.HALF.get(callee(parent)) or operator(parent)) if parent else ""
    return parent if symbol in ("<", "<=", ">", ">=") else None

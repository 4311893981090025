"""The variables of one C++ function, and which of them each name refers to."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from operator import attrgetter

from msgspec import Struct

from kernpatch.analysis.declarations import PARAMETERS, Access, Use, Variable, declared
from kernpatch.analysis.expressions import operator
from kernpatch.syntax.document import Function
from kernpatch.syntax.node import Node

LOOPS = ("for_statement", "for_range_loop", "while_statement", "do_statement")
_SCOPES = {
    *LOOPS,
    "compound_statement",
    "if_statement",
    "switch_statement",
    "lambda_expression",
    "catch_clause",
}
_START = attrgetter("node.start")
_DECLARING = {"declaration", "for_range_loop", *PARAMETERS}
_UNEVALUATED = {"sizeof_expression", "decltype", "alignof_expression"}
_FOREIGN = {"field_declaration_list", "function_definition"}  # local classes have names of their own
_ALIASES = ("alias_declaration", "type_definition")
_OPERATIONS = {"binary_expression", "assignment_expression", "subscript_expression", "call_expression"}
_NOTABLE = {*_SCOPES, *_DECLARING, *_UNEVALUATED, *_FOREIGN, *_ALIASES, "lambda_capture_initializer"}


class Definition(Struct, frozen=True, eq=False):
    """A place that gives a variable, or one of its elements, a value."""

    variable: Variable
    node: Node  # the declarator, the assignment or the `++`
    value: Node | None  # None for `++` and `--`
    operator: str  # "=" for an initialiser too
    use: Use | None  # the target; None for an initialiser


class Scopes:
    """Name resolution for a function and the lambdas in it.

    Declarations of one name in one scope stand in different `#if` arms: they are `twins` and share `uses`.
    """

    def __init__(self, function: Function) -> None:
        self.function = function
        self.variables: list[Variable] = []  # parameters first, then in source order
        self.aliases: dict[str, list[Node]] = {}  # local `using` and `typedef` declarations
        self.operations: list[Node] = []  # binary operators, assignments, subscripts and calls, in order
        self._variables: dict[Node, Variable] = {}
        self._uses: dict[Node, Use] = {}
        self._definitions: dict[Variable, list[Definition]] = {}
        self._changed: set[Variable] = set()
        self._scan()

    def variable(self, name: Node) -> Variable | None:
        """The local or parameter that `name` declares or refers to."""
        return self._variables.get(name)

    def use(self, name: Node) -> Use | None:
        return self._uses.get(name)

    def uses_in(self, node: Node) -> Iterator[Use]:
        return (self._uses[inner] for inner in node.walk() if inner in self._uses)

    def uses_of(self, variable: Variable, within: Node) -> list[Use]:
        first = bisect_left(variable.uses, within.start, key=_START)
        return variable.uses[first : bisect_left(variable.uses, within.end, first, key=_START)]

    def definitions(self, variable: Variable) -> Sequence[Definition]:
        """The initialiser and every assignment, to elements and through pointers too (see `Use.depth`)."""
        if variable not in self._definitions:
            found = [Definition(v, v.declarator, v.value, "=", None) for v in variable.twins if v.value]
            for use in variable.uses:
                if node := use.assignment:
                    found.append(Definition(variable, node, node.field("right"), operator(node), use))
            self._definitions[variable] = found
        return self._definitions[variable]

    def only_value(self, variable: Variable) -> Node | None:
        """The initialiser of a local that is not assigned to again and whose address is not taken."""
        changed = variable in self._changed
        return None if changed or variable.is_parameter or len(variable.twins) > 1 else variable.value

    def escapes(self, variable: Variable) -> list[Use]:
        """Uses that take its address, let an array decay, or bind a local reference.

        Reference parameters of callees are not among them: ask `Symbols.callees`.
        """
        return [
            use
            for use in variable.uses
            if use.access == "address"
            or (use.access == "read" and use.depth < len(variable.dimensions))
            or self._bound(use.place)
        ]

    def _bound(self, place: Node) -> bool:
        parent = place.parent
        target = parent.field("declarator") if parent and place.role in ("value", "right") else None
        return target is not None and any(True for _ in target.find("reference_declarator"))

    def _scan(self) -> None:
        visible: dict[str, list[Variable]] = {}
        scopes: list[dict[str, Variable]] = [{}]
        pending: dict[Node, Variable] = {}
        unevaluated_to = 0
        stack: list[Node | None] = [self.function.body, *reversed(self.function.parameters)]
        while stack:
            node = stack.pop()
            if node is None:
                for name in scopes.pop():
                    visible[name].pop()
                continue
            if not node.named:
                continue
            kind = node.kind
            if node in pending:
                self._declare(pending.pop(node), scopes[-1], visible)
            elif kind in ("identifier", "type_identifier"):  # the parser takes some values for types
                known = visible.get(node.text)
                if known and not (node.parent and node.parent.kind == "qualified_identifier"):
                    self._mention(known[-1], node, node.start < unevaluated_to)
            elif kind not in _NOTABLE:
                if kind in _OPERATIONS:
                    self.operations.append(node)
                stack += node.members[::-1]
            elif kind not in _FOREIGN:
                if kind in _SCOPES:
                    scopes.append({})
                    stack.append(None)
                if kind in _DECLARING and not _in_prototype(node):
                    pending.update((variable.node, variable) for variable in declared(node))
                elif kind in _UNEVALUATED:
                    unevaluated_to = max(unevaluated_to, node.end)
                elif kind in _ALIASES:
                    alias = node.field("name")
                    for name in [alias.text] if alias else [v.name for v in declared(node)]:
                        self.aliases.setdefault(name, []).append(node)
                children = node.children
                if kind == "lambda_capture_initializer" and len(children) == 2:
                    pending[children[0]] = Variable(children[0].text, children[0], node, node, children[1])
                    children.reverse()  # `[x = x]` reads the outer x
                elif kind == "for_range_loop":
                    children.sort(key=lambda child: child.role not in ("initializer", "right"))
                stack.extend(reversed(children))

    def _declare(
        self, variable: Variable, scope: dict[str, Variable], visible: dict[str, list[Variable]]
    ) -> None:
        if twin := scope.get(variable.name):
            variable.twins, variable.uses = twin.twins, twin.uses
            visible[variable.name].pop()
        variable.twins.append(variable)
        scope[variable.name] = variable
        visible.setdefault(variable.name, []).append(variable)
        self.variables.append(variable)
        self._variables[variable.node] = variable

    def _mention(self, variable: Variable, name: Node, unevaluated: bool) -> None:
        place, depth, member = name, 0, False
        while (parent := place.parent) is not None:
            if place.role == "argument" and parent.kind == "field_expression":
                depth += not member and operator(parent) == "->"
                member = True
            elif place.role == "argument" and (
                parent.kind == "subscript_expression"
                or (parent.kind == "pointer_expression" and operator(parent) == "*")
            ):
                depth += not member
            elif parent.kind != "parenthesized_expression" or parent.role == "condition":
                break
            place = parent
        use = Use(variable, name, place, "unevaluated" if unevaluated else _access(place), depth, member)
        variable.uses.append(use)
        if depth == 0 and use.access in ("write", "update", "address"):
            self._changed.add(variable)
        self._variables[name] = variable
        self._uses[name] = use


def is_in_scope(variable: Variable, place: Node) -> bool:
    """Whether `place` comes after its declaration, in the block or the statement that it belongs to."""
    scope = variable.node.enclosing(*_SCOPES, "function_definition")
    return variable.node.start < place.start and (scope is None or scope.contains(place))


def is_captured(place: Node, variable: Variable | None = None) -> bool:
    """Whether the lambdas around `place` let it use `variable`, or else a new one from outside them all."""
    listed = rf"|[^\]]*\b{variable.name}\b" if variable else ""
    return all(
        re.match(rf"\[\s*([&=]\s*[,\]]{listed})", outer.text)
        for outer in place.ancestors()
        if outer.kind == "lambda_expression" and not (variable and outer.contains(variable.node))
    )


def _in_prototype(node: Node) -> bool:
    """Whether a parameter belongs to a local function declaration, whose names go nowhere."""
    owner = node.parent.parent if node.kind in PARAMETERS and node.parent else None
    if owner is None or owner.kind != "function_declarator":
        return False
    holder = owner.enclosing("declaration", "function_definition")
    return holder is not None and holder.kind == "declaration"


def _access(place: Node) -> Access:
    parent = place.parent
    if parent is None:
        return "read"
    if parent.kind == "assignment_expression" and place.role == "left":
        return "write" if operator(parent) == "=" else "update"
    if parent.kind == "update_expression":
        return "update"
    return "address" if parent.kind == "pointer_expression" else "read"

"""Whether every thread of a warp reaches a piece of device code together."""

import re
from collections.abc import Iterator

from kernpatch import Macro, Node, Project
from kernpatch.analysis.constants import constant
from kernpatch.analysis.declarations import Use, Variable
from kernpatch.analysis.expressions import arguments, bare, callee, operator
from kernpatch.analysis.scopes import LOOPS
from kernpatch.analysis.symbols import owner
from kernpatch.analysis.types import Types, template_parameters
from kernpatch_codemods._code import body_code, callers, loop_macro, macro_code

_WARP = 32
_PER_THREAD = re.compile(
    r"threadIdx|lane_?id|thread_rank|\batomic[A-Z]|\bclock(64)?\b|curand|\basm\b", re.IGNORECASE
)
_VOTES = re.compile(r"__(any|all|ballot|syncthreads_(and|or|count))(_sync)?")
_JUMPS = ("return_statement", "break_statement", "continue_statement", "goto_statement")
_SAME_FOR_ALL = ("warpSize", "blockDim", "blockIdx", "gridDim")
_MAX_CALLERS = 4  # levels


class Divergence:
    """Takes `blockDim.x` for a multiple of the warp size, as code that shuffles does."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._types: dict[Node, Types] = {}
        self._jumps: dict[Node, list[Node]] = {}
        self._varying: dict[Variable, bool] = {}
        self._expanding: set[tuple[Macro, str]] = set()

    def cause(self, node: Node, levels: int = _MAX_CALLERS) -> Node | None:
        """A condition that lets only some threads of a warp reach `node`, here or in a caller."""
        document = node.document
        function, macro = document.function_at(node.start), document.macro_at(node.start)
        if function and function.node not in self._jumps:
            self._jumps[function.node] = list(function.body.find(*_JUMPS))
        jumps = [jump for jump in self._jumps[function.node] if _skips(jump, node)] if function else []
        for place in (node, *jumps):
            if found := next((c for c in _conditions(place) if self.varies(c)), None):
                return found
        around = function or macro
        called = around is not None and levels > 0 and not (function and function.space == "kernel")
        for call in callers(self.project, document, around.name) if around and called else ():
            if found := self.cause(call, levels - 1):
                return found
        return None

    def varies(self, expression: Node) -> bool:
        """Whether the threads of a warp may see different values."""
        types = self._types_at(expression)
        pending = [expression]
        while pending:
            node = pending.pop()
            if types and self._same_for_the_warp(node, types):
                continue
            if node.kind == "call_expression" and (_VOTES.fullmatch(callee(node)) or _is_broadcast(node)):
                continue
            variable = types.scopes.variable(node) if types else None
            if variable and types:
                if self._variable_varies(variable, types):
                    return True
            elif node.kind in ("identifier", "field_identifier") and self._name_varies(node, types):
                return True
            pending += node.children
        return False

    def _types_at(self, node: Node) -> Types | None:
        function = node.document.function_at(node.start)
        if function and function.node not in self._types:
            self._types[function.node] = Types(function, self.project)
        return self._types[function.node] if function else None

    def _name_varies(self, name: Node, types: Types | None) -> bool:
        if _PER_THREAD.search(name.text):
            return True
        if name.text in _SAME_FOR_ALL or name.text in template_parameters(name):
            return False
        value = name.kind == "identifier" and name.role not in ("function", "name", "scope")
        if types is None:
            macro = name.document.macro_at(name.start)
            return value and (macro is None or self._varies_in_macro(name.text, macro))
        meanings = types.lookup(name)
        members = [
            v for v in meanings.variables if owner(v.node) and not v.specifiers & {"static", "constexpr"}
        ]
        if value and (members or not (meanings or re.match("[A-Z]|k[A-Z]", name.text))):
            return True  # each thread has its own object; an unknown name may come from a loop macro
        bodies = [
            *map(macro_code, meanings.macros),
            *(body_code(f.function) for f in meanings.functions if f.function),
        ]
        return any(_PER_THREAD.search(body) for body in bodies)

    def _varies_in_macro(self, name: str, macro: Macro) -> bool:
        """Follows a parameter to the macro's uses, and a local of the macro's to its values."""
        if (macro, name) in self._expanding or macro.body is None:
            return False
        values: list[Node] = []
        if name in (parameters := list(macro.parameters or ())):
            for use in callers(self.project, macro.body.document, macro.name):
                values += arguments(use)[parameters.index(name) :][:1]
        elif any(node.children[0].text == name for node in macro.body.find("init_declarator")):
            settings = macro.body.find("init_declarator", "assignment_expression")
            values = [node.children[-1] for node in settings if node.children[0].text == name]
        if not values:
            return not name.isupper() or name in parameters
        self._expanding.add((macro, name))
        varies = any(map(self.varies, values))
        self._expanding.remove((macro, name))
        return varies

    def _variable_varies(self, variable: Variable, types: Types) -> bool:
        if variable not in self._varying:
            self._varying[variable] = False  # what a definition in terms of itself sees
            known = len(self._varying)
            varies = self._varying[variable] = self._defined_per_thread(variable, types)
            if varies:  # what was decided meanwhile may rest on that guess
                for later in list(self._varying)[known:]:
                    del self._varying[later]
        return self._varying[variable]

    def _defined_per_thread(self, variable: Variable, types: Types) -> bool:
        if variable.is_parameter and self._passed_per_thread(variable, types):
            return True
        if "__shared__" in variable.specifiers:
            return False
        for definition in types.scopes.definitions(variable):
            if variable.pointers and definition.use and definition.use.depth:
                continue  # a store through it
            inside = [
                c for c in _conditions(definition.node) if not (c.parent and c.parent.contains(variable.node))
            ]
            if any(map(self.varies, [*filter(None, [definition.value]), *inside])):
                return True
        return any(_may_be_written(use, types) for use in variable.uses)

    def _passed_per_thread(self, parameter: Variable, types: Types) -> bool:
        function = types.function
        if parameter.declaration not in function.parameters:
            return True  # a lambda's
        if function.space == "kernel":
            return False
        position = list(function.parameters).index(parameter.declaration)
        given = [arguments(call) for call in callers(self.project, function.node.document, function.name)]
        return not given or any(self.varies(value) for values in given for value in values[position:][:1])

    def _same_for_the_warp(self, node: Node, types: Types) -> bool:
        """`threadIdx.x / 32`, `threadIdx.x >> 5`, `threadIdx.x < 64`."""
        left, right, op = node.field("left"), node.field("right"), operator(node)
        if (
            node.kind != "binary_expression"
            or left is None
            or right is None
            or op not in ("/", ">>", "<", ">=", "<=", ">")
        ):
            return False
        value = _WARP if bare(right).text == "warpSize" else constant(right, types)
        if value is None:
            return False
        value += op in ("<=", ">")
        whole = value >= 5 if op == ">>" else value > 0 and value % _WARP == 0
        return whole and _is_thread_number(left, types)


def _is_broadcast(call: Node) -> bool:
    """A shuffle that reads one fixed lane of the whole warp."""
    lane = arguments(call)[{"__shfl": 1, "__shfl_sync": 2}.get(callee(call), len(arguments(call))) :]
    return len(lane) == 1 and lane[0].kind == "number_literal"


def _may_be_written(use: Use, types: Types) -> bool:
    """Out of sight: through its address, by inline PTX, or by a call."""
    parent = use.node.parent
    if parent is None or use.depth:
        return False
    if parent.kind == "argument_list" and parent.parent and not use.variable.is_parameter:
        position = parent.children.index(use.node)
        wanted = [p for f in types.symbols.callees(parent.parent) for p in f.parameters[position:][:1]]
        unset = not types.scopes.definitions(use.variable)
        return unset or any(p.reference and "const" not in p.specifiers for p in wanted)
    return use.access == "address" or parent.kind == "gnu_asm_output_operand"


def _is_thread_number(node: Node, types: Types, depth: int = 0) -> bool:
    """`threadIdx.x`, plus any multiples of `blockDim.x`."""
    node = bare(node)
    if (variable := types.scopes.variable(node)) and depth < 8:
        value = types.scopes.only_value(variable)
        return value is not None and _is_thread_number(value, types, depth + 1)
    terms = re.sub(r"\s", "", node.text).split("+")
    blocks = r"blockDim\.x\*\w+\.[xyz]|\w+\.[xyz]\*blockDim\.x"
    return terms.count("threadIdx.x") == 1 and all(
        t == "threadIdx.x" or re.fullmatch(blocks, t) for t in terms
    )


def _conditions(node: Node) -> Iterator[Node]:
    """The conditions that decide whether, and how often, `node` runs."""
    for outer in node.ancestors():
        condition = outer.field("condition") or loop_macro(outer)
        if outer.kind == "binary_expression" and operator(outer) in ("&&", "||") and node.role == "right":
            yield outer.children[0]
        elif (
            condition is not None
            and node.role != "initializer"
            and (node is not condition or outer.kind in LOOPS)
        ):
            yield condition
        node = outer


def _skips(jump: Node, node: Node) -> bool:
    """Whether a thread that takes `jump` can miss a run of `node`."""
    if jump.contains(node) or not _same_or_outer(jump.enclosing("lambda_expression"), node):
        return False
    if jump.kind in ("break_statement", "continue_statement"):
        target = jump.enclosing(*LOOPS, *(("switch_statement",) if jump.kind == "break_statement" else ()))
        repeats = target is not None and target.kind in LOOPS and jump.kind == "break_statement"
        return target is not None and target.contains(node) and (repeats or jump.start < node.start)
    return jump.start < node.start or any(a.kind in LOOPS and a.contains(node) for a in jump.ancestors())


def _same_or_outer(scope: Node | None, node: Node) -> bool:
    return scope is None or scope.contains(node)

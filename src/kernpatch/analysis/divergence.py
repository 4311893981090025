"""Whether every thread of a warp reaches a piece of device code together.

`blockDim.x` is taken for a multiple of the warp size, as code that shuffles does.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

from kernpatch.analysis.calls import macro_uses
from kernpatch.analysis.constants import constant
from kernpatch.analysis.control import Exit, Guard, Head, exits, guards, macro_words
from kernpatch.analysis.ctype import builtin
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import argument_position, arguments, bare, callee, operator
from kernpatch.analysis.facts import facts_at, remembered
from kernpatch.analysis.mentions import calls_of
from kernpatch.analysis.symbols import owner
from kernpatch.analysis.text import body_code, macro_code
from kernpatch.analysis.types import Types, template_parameters
from kernpatch.analysis.values import Solver
from kernpatch.analysis.writes import hidden_writes
from kernpatch.syntax.document import Document, Function, Macro
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_WARP = 32
_PER_THREAD = re.compile(
    r"threadIdx|lane_?id|thread_rank|\batomic[A-Z]|\bclock(64)?\b|curand|\basm\b", re.IGNORECASE
)
_VOTES = re.compile(r"__(any|all|ballot|syncthreads_(and|or|count))(_sync)?")
_SAME_FOR_ALL = ("warpSize", "blockDim", "blockIdx", "gridDim")
_NO_VALUES = ("for", "while", "if", "constexpr", "const", "auto", "sizeof", "_Pragma")
_MAX_CALLERS = 4  # levels

_Key = Node | Variable | Guard
_Sources = Iterator[_Key | Literal[True]]


def divergence(project: Project, node: Node, levels: int = _MAX_CALLERS) -> Node | None:
    """A condition that lets only some threads of a warp reach `node`, here or up to `levels` callers away."""
    function = node.document.function_at(node.start)
    if cause := _varying_guard(project, node):
        return cause
    for early, cause in _varying_exits(project, function) if function else ():
        if early.skips(node):
            return cause
    around = function or node.document.macro_at(node.start)
    if around is None or levels == 0 or (function and function.space == "kernel"):
        return None
    return _in_callers(project, node.document, around, levels - 1)


def _varying_guard(project: Project, node: Node) -> Node | None:
    varies = project.index(_Varying).holds
    return next((guard.test for guard in guards(project, node) if varies(guard)), None)


@remembered
def _varying_exits(project: Project, function: Function) -> Sequence[tuple[Exit, Node]]:
    causes = (
        (e, _varying_guard(project, e.jump) or _varying_macro(project, e.jump))
        for e in exits(project, function)
    )
    return [(early, cause) for early, cause in causes if cause]


def _varying_macro(project: Project, use: Node) -> Node | None:
    """Itself, if it is a macro whose jump may depend on the thread: through its arguments or the names in it."""
    if use.kind.endswith("_statement"):
        return None
    words = macro_words(project, use.document, callee(use) or use.text)
    types, varies = facts_at(project, use), project.index(_Varying).holds
    named = (it for it in (types.function.body.find("identifier") if types else ()) if it.text in words)
    return use if any(map(_PER_THREAD.search, words)) or any(map(varies, (*arguments(use), *named))) else None


@remembered
def _in_callers(project: Project, home: Document, called: Function | Macro, levels: int) -> Node | None:
    found = (
        calls_of(project, called) if isinstance(called, Function) else macro_uses(project, home, called.name)
    )
    return next(filter(None, (divergence(project, call, levels) for call in found)), None)


class _Varying(Solver[_Key]):
    """Holds for what may differ between the threads of a warp."""

    def __init__(self, project: Project) -> None:
        super().__init__(self._of)
        self.project = project

    def _of(self, key: _Key) -> _Sources:
        node = key.test if isinstance(key, Guard) else key.node if isinstance(key, Variable) else key
        types = facts_at(self.project, node)
        if isinstance(key, Variable) and types and types.scopes.variable(node) not in (key, None):
            yield True  # it was read in the tree of another `#if` arm
        if isinstance(key, Guard):
            if key.head:
                yield from _of_head(key.head, key.owner)
            elif not (types and _is_array(key.test, types)):  # `for (float& v : array)`
                yield key.test
        elif isinstance(key, Variable):
            yield from self._of_variable(key, types) if types else ()
        elif types and (variable := types.scopes.variable(key)):
            yield variable
        elif key.kind in ("identifier", "field_identifier"):
            yield from self._of_name(key, types)
        elif not _is_agreed(key) and not (types and _same_for_the_warp(key, types)):
            yield from key.children

    def _of_name(self, name: Node, types: Types | None) -> _Sources:
        text, value = name.text, name.kind == "identifier" and name.role not in ("function", "name", "scope")
        heads = (g for g in guards(self.project, name) if g.head and text in g.head.indices)
        if _PER_THREAD.search(text):
            yield True
        elif text in _SAME_FOR_ALL or text in template_parameters(name):
            return
        elif value and (loop := next(heads, None)):
            yield loop
        elif types:
            meanings = types.lookup(name)
            # Each thread has its own object, and a name that is not found may be anything.
            fields = (v for v in meanings.variables if owner(v.node))
            own = any(not v.specifiers & {"static", "constexpr"} for v in fields)
            bodies = (body_code(f.function) for f in meanings.functions if f.function)
            if (value and (own or not (meanings or re.match("[A-Z]|k[A-Z]", text)))) or any(
                map(_PER_THREAD.search, (*map(macro_code, meanings.macros), *bodies))
            ):
                yield True
        elif value:
            yield from self._in_macro(text, name.document.macro_at(name.start))

    def _in_macro(self, name: str, macro: Macro | None) -> _Sources:
        """Follows a parameter to the macro's uses, and a local of the macro's to its values."""
        if macro is None:
            yield True
            return
        values: list[Node] = []
        parameters = list(macro.parameters or ())
        if macro.body and name in parameters:
            for use in macro_uses(self.project, macro.body.document, macro.name):
                values += arguments(use)[parameters.index(name) :][:1]
        elif macro.body and any(node.children[0].text == name for node in macro.body.find("init_declarator")):
            settings = macro.body.find("init_declarator", "assignment_expression")
            values = [node.children[-1] for node in settings if node.children[0].text == name]
        if not values and (name in parameters or not name.isupper()):
            yield True
        yield from values

    def _of_variable(self, variable: Variable, types: Types) -> _Sources:
        if variable.is_parameter:
            yield from self._passed(variable, types.function)
        if variable.is_shared:
            return
        for definition in types.scopes.definitions(variable):
            if not (variable.pointers and definition.use and definition.use.depth):  # not a store through it
                yield from filter(None, [definition.value])
                around = guards(self.project, definition.node)
                yield from (guard for guard in around if not guard.owner.contains(variable.node))
        if any(hidden_writes(types, variable)) or _is_filled_by_a_call(variable, types):
            yield True

    def _passed(self, parameter: Variable, function: Function) -> _Sources:
        if parameter.declaration not in function.parameters:
            yield True  # a lambda's
        elif function.space != "kernel":
            position = function.parameters.index(parameter.declaration)
            found = calls_of(self.project, function)
            if not found:
                yield True
            yield from (given for call in found for given in arguments(call)[position:][:1])


def _of_head(head: Head, body: Node) -> _Sources:
    """Only a macro that is made of its arguments alone can be followed."""
    known = (*_NO_VALUES, *_SAME_FOR_ALL)
    if head.words is None or not all(word in known or builtin(word) for word in head.words):
        yield True
    for change in body.find("assignment_expression", "update_expression", "pointer_expression"):
        if change.children[0].text in head.indices:
            yield True
    yield from (given for given in arguments(head.use) if given.text not in head.indices)


def _is_array(node: Node, types: Types) -> bool:
    variable = types.scopes.variable(node)
    return variable is not None and bool(variable.dimensions)


def _is_agreed(call: Node) -> bool:
    """A vote, or a shuffle that reads one fixed lane of the whole warp."""
    name, given = callee(call), arguments(call)
    lane = given[{"__shfl": 1, "__shfl_sync": 2}.get(name, len(given)) :]
    return bool(_VOTES.fullmatch(name)) or (len(lane) == 1 and lane[0].kind == "number_literal")


def _same_for_the_warp(node: Node, types: Types) -> bool:
    """`threadIdx.x / 32`, `threadIdx.x >> 5`, `threadIdx.x < 64`."""
    left, right, op = node.field("left"), node.field("right"), operator(node)
    if left is None or right is None or op not in ("/", ">>", "<", ">=", "<=", ">"):
        return False
    value = constant(right, types)
    if value is None:
        return False
    value += op in ("<=", ">")
    whole = value >= 5 if op == ">>" else value > 0 and value % _WARP == 0
    return whole and _is_thread_number(left, types)


def _is_filled_by_a_call(variable: Variable, types: Types) -> bool:
    """A local that nothing sets gets its value from a callee, also from one that is out of sight."""
    unset = not (variable.is_parameter or types.scopes.definitions(variable))
    return unset and any(not use.depth and argument_position(use.node) for use in variable.uses)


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

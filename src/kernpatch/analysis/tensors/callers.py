"""The path by which a strided tensor reaches a parameter of a C++ function, through C++ and Python callers."""

import re
from collections.abc import Iterable, Iterator, Sequence

from kernpatch.analysis.calls import calls, documents_with
from kernpatch.analysis.expressions import arguments
from kernpatch.analysis.facts import remembered
from kernpatch.analysis.host import python
from kernpatch.analysis.host.bindings import (
    argument_count,
    bindings,
    bound_functions,
    is_used_in_python,
    python_calls,
)
from kernpatch.analysis.host.imports import copies_arguments, is_public
from kernpatch.analysis.mentions import mentions
from kernpatch.analysis.tensors.aten import AtenWalker, Origin
from kernpatch.analysis.tensors.aten_checks import Checks, unwrapped
from kernpatch.analysis.tensors.builder import Call
from kernpatch.analysis.tensors.extensions import demand_at, parameter_names
from kernpatch.analysis.tensors.graph import GRADIENT, Value
from kernpatch.analysis.tensors.layouts import plausible
from kernpatch.analysis.tensors.python import PythonWalker
from kernpatch.analysis.tensors.tables import Given
from kernpatch.analysis.tensors.walker import Walker
from kernpatch.analysis.trials import is_test
from kernpatch.syntax.document import Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

DEPTH = 8  # of callers
_UNTRACED = Origin(untraced=True)


def origin(project: Project, function: Function, position: int) -> Origin:
    return _of_cpp_parameter(project, function, position, 0)


def _first(origins: Iterable[Origin]) -> Origin:
    untraced = False
    for found in origins:
        if found.path:
            return found
        untraced |= found.untraced
    return Origin(untraced=untraced)


@remembered
def _walked(project: Project, function: Function) -> Walker:
    """On its own, with parameters of unknown layout."""
    document = function.node.document
    walker: Walker
    if document.language == "python":
        walker = PythonWalker(document, Given(), project)
    else:
        walker = AtenWalker(document, Given(), project, lambda *_: Origin(), pointers=False)
    walker.walk([function])
    return walker


@remembered
def _of_cpp_parameter(project: Project, function: Function, position: int, depth: int) -> Origin:
    if depth > DEPTH:
        return _UNTRACED
    return _first(_cpp_origins(project, function, position, depth))


def _cpp_origins(project: Project, function: Function, position: int, depth: int) -> Iterator[Origin]:
    name, everything = parameter_names(function)[position], project.index(bindings)
    bound = [binding for binding in everything if binding.function == function.name]
    if function.name == "forward" and "AutogradContext" in function.parameters[0].text:
        holder = function.qualified.split("::")[-2:][0]
        applied = (it for document in documents_with(project, holder) for it in calls(document, "apply"))
        uses: Sequence[Node] = [it for it in applied if holder in it.children[0].text]
        position -= 1
    else:
        uses = mentions(project, function)
    used = False
    for use in uses:
        call = use if use.kind == "call_expression" else None
        used |= not is_test(use.document.path) and (call is not None or not bound)
        if call is None:
            yield Origin(untraced=not bound)
        elif position < len(arguments(call)) <= len(function.parameters):
            yield _of_argument(project, call, position, name, depth)
    for binding in bound:
        made = python_calls(project, binding.name)
        for call in made:
            if function in bound_functions(project, binding.name, argument_count(call)):
                yield _of_argument(project, call, position, name, depth)
        if made or is_used_in_python(project, binding.name):
            yield Origin(untraced=not made)
        elif not any(is_used_in_python(project, b.name) for b in everything if b.path == binding.path):
            yield Origin(f"Python users call `{binding.name}` directly, with any layout")
    if not used and not bound:
        # Beside the bindings of an extension, a function that nothing names is dead or called by a macro.
        private = everything or re.match(r"[^(]*\bstatic\b", function.node.text)
        yield _UNTRACED if private else Origin(f"`{function.name}` is called from outside, with any layout")


@remembered
def _of_argument(project: Project, node: Node, position: int, keyword: str, depth: int) -> Origin:
    caller = node.document.function_at(node.start)
    if caller is None and node.document.language == "python":
        caller = Function("<module>", "<module>", node.document.roots[0], node.document.roots[0])
    if caller is None or caller.body.damaged:
        return _UNTRACED
    in_cpp = node.document.language == "cuda"
    if in_cpp and project.index(Checks).in_function(caller, unwrapped(arguments(node)[position].text)):
        return Origin()
    walker = _walked(project, caller)
    values = [_argument(call, position, keyword) for call in walker.calls.get(node, ())]
    found = _first(
        _of_value(project, walker, value, depth) if value else _UNTRACED for value in values or [None]
    )
    return Origin(f"{found.path} -> {node.where}") if found.path else found


def _argument(call: Call, position: int, keyword: str) -> Value | None:
    given = call.operands[call.method :][: position + 1]
    if keyword in call.keywords:
        return call.keywords[keyword]
    if len(given) <= position or any(python.is_starred(value.node) for value in given):
        return None
    return given[position]


def _of_value(project: Project, walker: Walker, value: Value, depth: int) -> Origin:
    graph = walker.graph
    in_python = walker.document.language == "python"
    if not all(layout.contiguous for layout in plausible(graph.layouts(value))):
        made = graph.producer(value)
        if in_python and made.label.startswith(GRADIENT):
            return Origin()  # `backward` is where that copy goes
        return Origin(f"{made.label or 'a view'} at {made.node.where}")
    origins = _of_python_variable if in_python else _of_cpp_variable
    roots = (root for root in graph.unknown_roots(value) if not root.facts.literal)
    return _first(origins(project, walker, root, depth + 1) if root.name else _UNTRACED for root in roots)


def _of_cpp_variable(project: Project, walker: Walker, variable: Value, depth: int) -> Origin:
    function, checks = variable.frame.function, project.index(Checks)
    if checks.in_function(function, variable.name):
        return Origin()
    if not variable.is_parameter:
        return _UNTRACED
    return _of_cpp_parameter(project, function, parameter_names(function).index(variable.name), depth)


def _of_python_variable(project: Project, walker: Walker, variable: Value, depth: int) -> Origin:
    function = variable.frame.function
    if copies_arguments(project, function) or _is_checked(project, walker, variable):
        return Origin()
    if depth > DEPTH:
        return _UNTRACED
    if not variable.is_parameter:
        return _of_saved(project, variable, depth)
    position = [name.text for _, name in python.parameters(function)].index(variable.name)
    holder = python.owner(function)
    if holder and function.name == "forward" and "staticmethod" in python.decorators(function):
        calls = _calls_in_file(function, f"{holder}.apply")
        position -= position > 0 and not python.functions_named(
            function.node.document, "setup_context"
        )  # `ctx`
    elif holder or function.node.enclosing("FunctionDef"):
        return _UNTRACED
    elif is_public(project, function):
        return Origin(f"users give the public `{function.name}` any `{variable.name}`")
    else:
        calls = _calls_in_file(function, function.name)
    origins = (_of_argument(project, call, position, variable.name, depth) for call in calls)
    return _first(origins) if calls else _UNTRACED


def _calls_in_file(function: Function, callee: str) -> Sequence[Node]:
    document = function.node.document
    names = (document.node_at(offset) for offset in document.find_words(callee.partition(".")[0]))
    calls = (name.enclosing("Call") for name in names if name)
    return [call for call in dict.fromkeys(calls) if call and call.children[0].text == callee]


def _is_checked(project: Project, walker: Walker, variable: Value) -> bool:
    """Whether another function of the extension raises for it."""
    for node, made in walker.calls.items():
        for position, value in enumerate(made[0].operands[made[0].method :]):
            if (
                value.facts is variable.facts
                and (demand := demand_at(project, node, position))
                and demand.checked
            ):
                return True
    return False


def _of_saved(project: Project, variable: Value, depth: int) -> Origin:
    """`x, y = ctx.saved_tensors` holds what `forward` gave to `save_for_backward`."""
    statement, function = variable.statement, variable.frame.function
    unpacked = (
        re.fullmatch(r"\(?([\w\s,]+)\)?\s*=\s*ctx\.saved_tensors", statement.text) if statement else None
    )
    holder = function.node.enclosing("ClassDef")
    if unpacked is None or holder is None:
        return _UNTRACED
    position = re.findall(r"\w+", unpacked[1]).index(variable.name)
    saves = [call for call in _calls_in_file(function, "ctx.save_for_backward") if holder.contains(call)]
    return _first(_of_argument(project, call, position, "", depth) for call in saves) if saves else _UNTRACED

"""Where control comes from: the places in any file that call a function, a lambda or a macro."""

import posixpath
import re
from collections.abc import Sequence

from kernpatch.analysis.calls import call_of, calls, documents_with, expansions, is_plain, names_in, users
from kernpatch.analysis.declarations import without_void
from kernpatch.analysis.expressions import argument_position, arguments, callee
from kernpatch.analysis.facts import facts, facts_at, remembered
from kernpatch.analysis.symbols import Symbols, class_of, owner, qualifier
from kernpatch.analysis.trials import is_trial
from kernpatch.syntax.document import Document, Function, Macro
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_FEW_FILES = 8
_MOST_FILES = 80  # a name in more files than this is too common to follow


def holder_of(node: Node) -> Function | Macro | Node | None:
    """The lambda, function or macro whose body holds `node`."""
    macro, function = node.document.macro_at(node.start), node.document.function_at(node.start)
    if macro and function and function.node.start < macro.span[0]:
        function = None  # the `#define` merely stands in it
    return node.enclosing("lambda_expression") or function or macro


def entries(project: Project, node: Node) -> Sequence[Node]:
    """The places that run the lambda, function or macro around `node`, or hand it on to be run."""
    holder = holder_of(node)
    if isinstance(holder, Function):
        return mentions(project, holder)
    if isinstance(holder, Macro):
        names = (
            name
            for user in users(project, node.document, holder.name)
            for name in names_in(user, holder.name)
        )
        return [call_of(name) or name for name in names]
    if holder is None:
        return []
    named = holder.parent.field("declarator") if holder.role == "value" and holder.parent else None
    types = facts_at(project, holder)
    variable = next((v for v in types.scopes.variables if v.node is named), None) if named and types else None
    return [call_of(use.node) or use.node for use in variable.uses] if variable else [holder]


def run_by_callee(project: Project, value: Node) -> list[Node]:
    """For a function or lambda that is passed as an argument, the calls of that parameter in the callee."""
    parent = value.parent
    position = argument_position(parent if parent and parent.kind == "pointer_expression" else value)
    found: list[Node] = []
    if position is None or value.kind == "call_expression":
        return found
    for function in definitions(project, position[0]):
        taken = function.parameters[position[1] :][:1]
        own = (it for it in facts(project, function).scopes.variables if it.declaration in taken)
        found += [call for it in own for use in it.uses if (call := call_of(use.node))]
    return found


@remembered
def mentions(project: Project, function: Function, *, trials: bool = False) -> Sequence[Node]:
    """Its calls, and its uses as a value. Without `trials`, those in tests count only if there are no others."""
    if function.qualified == "main":  # C++ forbids calling it, and every sample has one
        return []
    home, name = function.node.document, function.name
    documents = _documents_with(project, name)
    if len(documents) > _FEW_FILES:  # samples, each with a `runTest` of its own
        own = re.compile(rb"\n\w[\w\t :<>*&\"]*[\t *&]%b\s*\([^;{}]*\)\s*\{" % name.encode())
        documents = [d for d in documents if d is home or not own.search(d.source.data)]
    if _is_private(function) or len(documents) > _MOST_FILES:
        documents = users(project, home, name) if len(documents) <= _MOST_FILES else [home]
    found = [
        call_of(node) or node
        for document in documents
        for node in names_in(document, name)
        if not function.node.contains(node) or document is not home
        if _is_use(node) and function in _meanings(project, node, function)
    ]
    return [it for it in found if trials or it.document is home or not is_trial(it.document.path)] or found


def calls_of(project: Project, function: Function) -> list[Node]:
    """Every call that may run it, in tests and in its own body too, as a change to the function must know them."""
    near = (
        call
        for it in users(project, function.node.document, function.name)
        for call in calls(it, function.name)
    )
    linked = (it for it in mentions(project, function) if it.kind == "call_expression")
    return list(dict.fromkeys((*near, *linked)))


def callers_of(project: Project, function: Function) -> list[Node]:
    """Its `mentions` in functions, with each one in a macro followed to that macro's uses."""
    return [site for mention in mentions(project, function) for site in expansions(project, mention)]


@remembered
def definitions(project: Project, call: Node) -> Sequence[Function]:
    """The functions that `call` may run, also where its file has only their prototypes."""
    found = project.index(Symbols).callees(call)
    seen = [f.function for f in found if f.function]
    return seen if seen or not found else defined_elsewhere(project, call.document, callee(call))


@remembered
def defined_elsewhere(project: Project, document: Document, name: str) -> Sequence[Function]:
    """The functions that the linker may find for a prototype that `document` sees."""
    homes = _documents_with(project, name)[:_MOST_FILES]
    return _nearest(
        [f for home in homes for f in _defined(project, home, name) if not _is_private(f)], document
    )


def _documents_with(project: Project, name: str) -> list[Document]:
    """Operators have no name to search for, and code in strings is not linked with the host's."""
    found = documents_with(project, name) if name.isidentifier() else []
    return [document for document in found if document.source.language == "cuda"]


def _is_use(name: Node) -> bool:
    """Not a declaration, nor an explicit instantiation."""
    runs = name.enclosing("compound_statement", "macro_body", "field_initializer_list") is not None
    declarator = name.enclosing("function_declarator")
    return runs and name.role != "declarator" and declarator is None and name.kind != "type_identifier"


def _meanings(project: Project, name: Node, function: Function) -> Sequence[Function]:
    """The functions that `name` may stand for, as far as that bears on `function`."""
    symbols, call = project.index(Symbols), call_of(name)
    types = facts_at(project, name) if call is None else None
    if (types and types.scopes.variable(name)) or (call is None and name.kind == "field_identifier"):
        return []
    found = symbols.callees(call) if call else symbols.lookup(name.document, name.text).functions
    scope, arity = class_of(function), len(without_void(function.parameters))
    # Its prototype may be in a header that is not here.
    undeclared = (
        call is not None and not (found or scope) and is_plain(call) and len(arguments(call)) == arity
    )
    found = [f for f in found if (owner(f.declarator.node) or scope) == scope]
    if qualifier(name) not in (None, scope) and owner(function.node):
        return []
    if any(f.function is function for f in found):
        return [function]
    prototypes = [f for f in found if f.function is None and len(f.parameters) == arity]
    if not (prototypes or undeclared) or any(
        f.function and len(f.parameters) == arity and not f.function.template for f in found
    ):
        return []
    # Samples that stand side by side define the same names.
    rivals = (f for d in _documents_with(project, function.name) for f in _defined(project, d, function.name))
    same = [f for f in rivals if f.qualified == function.qualified and not _is_private(f)]
    return _nearest(same, name.document)


def _defined(project: Project, document: Document, name: str) -> list[Function]:
    found = (f.function for f in project.index(Symbols).lookup(document, name).functions)
    return [function for function in found if function and function.node.document is document]


def _nearest(functions: list[Function], document: Document) -> list[Function]:
    """Those beside `document`, if there are any."""
    folder = posixpath.dirname(document.path)
    return [f for f in functions if posixpath.dirname(f.node.document.path) == folder] or functions


def _is_private(function: Function) -> bool:
    """Whether only the files that see its definition can call it."""
    node = function.node
    unnamed = any(
        outer.kind == "namespace_definition" and not outer.field("name") for outer in node.ancestors()
    )
    return unnamed or (owner(node) is None and any(part.text == "static" for part in node.children))

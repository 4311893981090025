"""The calls in C++ code, and the uses of a macro. Only the code around a name is parsed."""

import re
from collections.abc import Iterator, Sequence

from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import callee
from kernpatch.analysis.facts import facts_at, remembered
from kernpatch.analysis.mathlib import FAST_FORMS
from kernpatch.analysis.symbols import Symbols
from kernpatch.syntax.document import Document, Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

LAUNCH = re.compile(rb"<<[ \t]*<")  # some formatters split it
_NAME_PARTS = (
    "qualified_identifier",
    "template_function",
    "field_expression",
    "template_method",
    "dependent_name",
)


def name_at(document: Document, offset: int) -> Node | None:
    """The name that starts at `offset`. None in comments, strings and directives."""
    node = document.node_at(offset)
    return node if node and node.start == offset and node.kind.endswith("identifier") else None


def names_in(document: Document, *names: str) -> Iterator[Node]:
    return filter(None, (name_at(document, offset) for offset in document.find_words(*names)))


def call_of(name: Node) -> Node | None:
    """The call whose function is `name`, however qualified."""
    node = name
    while node.parent and node.parent.kind in _NAME_PARTS and node.role not in ("argument", "scope"):
        node = node.parent
    return node.parent if node.role == "function" else None


def calls(document: Document, *names: str) -> Iterator[Node]:
    """The calls of functions, methods and macros with these names."""
    return filter(None, map(call_of, names_in(document, *names)))


def is_plain(call: Node) -> bool:
    """Whether it is `f(...)` or `::f(...)`, not a method or a member of some namespace."""
    function = call.field("function")
    return function is not None and function.text.partition("<")[0].strip(": ") == callee(call)


def users(project: Project, home: Document, name: str) -> list[Document]:
    """`home`, and the CUDA documents that include it, as far as they may hold the whole word `name`."""
    if stands_alone(project, home):
        return [home]
    symbols = project.index(Symbols)
    return [d for d in documents_with(project, name) if d is home or home in symbols.visible(d)]


def documents_with(project: Project, name: str) -> list[Document]:
    """The CUDA documents that may hold the whole word `name`."""
    return [d for source in project.naming(name) for d in project.documents_in(source.path, "cuda")]


def stands_alone(project: Project, home: Document) -> bool:
    """Whether it is no header, and no other file's code names it, as an `#include` would."""
    file = home.path.rpartition("/")[2]
    return not _is_header(home) and all(source.path == home.path for source in project.naming(file))


def _is_header(document: Document) -> bool:
    return document.source.language == "cuda" and not document.path.endswith((".cu", ".cpp", ".cc", ".c"))


@remembered
def macro_uses(project: Project, home: Document, name: str) -> Sequence[Node]:
    """The calls of a macro that `home` defines."""
    return [call for user in users(project, home, name) for call in calls(user, name)]


def expansions(project: Project, place: Node) -> list[Node]:
    """The calls in functions that expand to `place`, through any further macros."""
    pending, seen, found = [place], set(), []
    for node in pending:
        macro = node.document.macro_at(node.start)
        if macro is None or node.document.function_at(node.start):
            found.append(node)
        elif macro not in seen:
            seen.add(macro)
            pending += macro_uses(project, node.document, macro.name)
    return found


@remembered
def is_named_as_value(project: Project, function: Function) -> bool:
    """Whether some code takes the function as a pointer or a template argument."""
    uncalled = re.compile(rf"{re.escape(function.name)}\s*(<[^<>()]*>\s*)?[,;>)}}]".encode())
    for document in users(project, function.node.document, function.name):
        for offset in document.find_words(function.name):
            if uncalled.match(document.source.data, offset):
                node = document.node_at(offset)
                local = node and (types := facts_at(project, node)) and types.scopes.variable(node)
                if node and node.start == offset and node.kind != "field_identifier" and not local:
                    return True
    return False


def count_mentions(project: Project, name: str) -> int:
    """How often `name` stands outside comments, in any language."""
    documents = filter(None, (project.document(source.path) for source in project.sources(name)))
    return sum(not d.comments_in(at, at + 1) for d in documents for at in d.find_words(name))


def is_writable(parameter: Variable) -> bool:
    """Whether a callee may reach its caller's variables through the parameter."""
    return parameter.depth > 0 or parameter.is_mutable_reference


def launch_offsets(document: Document) -> list[int]:
    return [found.start() for found in LAUNCH.finditer(document.source.data, *document.span)]


def launch_calls(document: Document) -> Iterator[tuple[Node, Node]]:
    """Each `kernel<<<...>>>(...)` as it is written, with its configuration."""
    for offset in launch_offsets(document):
        node = document.node_at(offset)
        if node and node.kind == "kernel_call_syntax" and node.parent:
            yield node.parent, node


def swappable_calls(function: Function) -> dict[tuple[str, int], Node]:
    """The calls of math functions that have a fast form: by the precise name, and their number among its calls."""
    precise = {own: name for name, fast in FAST_FORMS.items() for own in (name, fast)}
    found: dict[tuple[str, int], Node] = {}
    for call in function.body.find("call_expression"):
        if (name := precise.get(callee(call))) and is_plain(call):
            found[name, 1 + sum(it == name for it, _ in found)] = call
    return found

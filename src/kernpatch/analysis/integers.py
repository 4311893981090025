"""What the integer values of a device function are made from."""

import posixpath
import re

from kernpatch.analysis.ctype import CType, either
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import arguments, bare, callee, cast_operand, last_name, operator
from kernpatch.analysis.facts import facts, remembered
from kernpatch.analysis.symbols import Symbols, owner
from kernpatch.analysis.values import Frame, Value
from kernpatch.syntax.document import Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

EXTREMES = ("min", "max", "MIN", "MAX")
_HEADERS = (".h", ".cuh", ".hpp")
_LANES = ("x", "y", "z", "w")  # too many structs have them for the name to say anything
_WORD_SIZED = re.compile(r"\b(__u?mulhi|__u?mul24|__brev|__clz|__byte_perm|__funnelshift_\w+|asm)\b")


def producer(frame: Frame, node: Node) -> Frame | None:
    """The helper that computes the integer `node`, unless it works on the bits of a 32-bit word."""
    if node.kind != "call_expression" or callee(node) in EXTREMES or not frame.types.of(node).is_integer:
        return None
    inner = frame.enter(node)
    return inner if inner and not _works_on_words(frame.project, inner.function) else None


@remembered
def _works_on_words(project: Project, function: Function) -> bool:
    return _WORD_SIZED.search(function.body.text) is not None


def is_minimum(node: Node) -> bool:
    """`min(a, b)`, or `a < b ? a : b`."""
    if node.kind != "conditional_expression" or len(node.children) != 3:
        return callee(node).lower() == "min"
    test, *arms = map(bare, node.children)
    sides = {"<": test.children, ">": test.children[::-1]}.get(operator(test).removesuffix("="), [])
    return [bare(side).text for side in sides] == [arm.text for arm in arms]


def fields(frame: Frame, node: Node) -> list[Variable]:
    """The struct fields in sight that have the name of the member `node`."""
    name = last_name(node) if node.kind == "field_expression" else None
    if name is None or name.text in _LANES:
        return []
    return [v for v in frame.types.lookup(name).variables if owner(v.node) is not None]


def type_of(frame: Frame, node: Node) -> CType:
    """A field of a template's `Params` has the type that every field of that name has."""
    kind = frame.types.of(node)
    if kind.kind == "unknown" and (found := fields(frame, node)):
        return either(_of_field(frame.project, field) for field in found)
    if kind.kind == "unknown" and node.kind == "field_expression" and (name := last_name(node)):
        return _of_distant_field(frame.project, posixpath.dirname(node.document.path), name.text) or kind
    return kind


@remembered
def _of_field(project: Project, field: Variable) -> CType:
    """As its struct sees it: a kernel may have an `index_t` of its own."""
    return facts(project, Function("", "", field.declaration, field.declaration)).of_variable(field)


@remembered
def _of_distant_field(project: Project, folder: str, name: str) -> CType | None:
    """A kernel's header need not include the `Params` that it gets. Those in the headers beside it count."""
    if "_" not in name and name.islower():
        return None  # too many structs have such a name
    declaration = rf"[\w,] +{name} *[;,={{]".encode()
    kinds = []
    for source in project.sources(name, matching=declaration, suffixes=_HEADERS):
        home = project.document(source.path) if posixpath.dirname(source.path) == folder else None
        for field in project.index(Symbols).lookup(home, name).variables if home else ():
            if owner(field.node) is not None:
                kinds.append(_of_field(project, field))
    return either(kinds) if kinds and all(kind.is_integer for kind in kinds) else None


def sources(frame: Frame, node: Node) -> list[Value]:
    """The expressions that the value of `node` is made from, one step back."""
    kind, types = node.kind, frame.types
    if variable := types.scopes.variable(node):
        if variable.depth or types.of_variable(variable).kind not in ("integer", "generic", "unknown"):
            return []
        found = [(frame, d.value) for d in types.scopes.definitions(variable) if d.value]
        return [*found, given] if (given := frame.argument(variable)) else found
    if kind in ("parenthesized_expression", "binary_expression", "unary_expression", "initializer_list"):
        return [(frame, child) for child in node.children]
    if kind == "conditional_expression":
        return [(frame, child) for child in node.children if child.role != "condition"]
    if (target := types.cast_target(node)) is not None:
        value = cast_operand(node)
        return [(frame, value)] if value and (target.is_integer or target.kind == "generic") else []
    if kind == "call_expression" and callee(node) in EXTREMES:
        return [(frame, argument) for argument in arguments(node)]
    return inner.results() if (inner := producer(frame, node)) else []

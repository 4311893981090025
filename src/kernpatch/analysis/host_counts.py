"""Whether a launcher counts the work in 32 bits before it divides that into blocks."""

from kernpatch.analysis.constants import constant
from kernpatch.analysis.expressions import arguments, bare, callee, cast_operand, factors, operator
from kernpatch.analysis.facts import facts_at
from kernpatch.analysis.indices import DIVIDES
from kernpatch.analysis.launches import Launch
from kernpatch.analysis.types import Types
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_MAX_DEPTH = 16


def narrow_count(project: Project, launch: Launch) -> Node | None:
    """The `rows * cols` of `k<<<ceil_div(rows * cols, 256), 256>>>` with `int` sizes."""
    setting = next(launch.node.find("kernel_call_syntax"), None) if launch.api == "chevrons" else None
    types = facts_at(project, launch.node) if setting and setting.children else None
    return _narrow_product(types, setting.children[0], divided=False) if setting and types else None


def _narrow_product(types: Types, node: Node, *, divided: bool, depth: int = 0) -> Node | None:
    node = bare(node)
    parts: list[Node] = []
    if variable := types.scopes.variable(node):
        earlier = (it for it in types.scopes.definitions(variable) if it.node.end <= node.start)
        parts = [it.value for it in earlier if it.value and it.operator == "="][-1:]
    elif node.kind == "binary_expression" and operator(node) == "*":
        kind = types.of(node)
        sizes = [part for part in factors(node) if constant(part, types) is None]
        return node if divided and kind.is_integer and kind.bits == 32 and len(sizes) > 1 else None
    elif operator(node) == "/" or DIVIDES.fullmatch(callee(node)):
        parts, divided = (arguments(node) or node.children)[:1], True
    elif node.kind == "binary_expression" and operator(node) in ("+", "-"):
        parts = node.children[:1]
    elif node.kind in ("argument_list", "initializer_list") or callee(node) == "dim3":
        parts = (arguments(node) or node.children)[:1]
    elif types.cast_target(node) is not None:
        parts = list(filter(None, [cast_operand(node)]))
    follows = parts and depth < _MAX_DEPTH
    return _narrow_product(types, parts[0], divided=divided, depth=depth + 1) if follows else None

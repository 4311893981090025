"""Which integer values in device code can pass 32 bits."""

import math
import re

from kernpatch.analysis.constants import constant
from kernpatch.analysis.control import guards
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import arguments, bare, callee, factors, indices, operator, terms
from kernpatch.analysis.integers import sources
from kernpatch.analysis.mathlib import SHUFFLES
from kernpatch.analysis.text import macro_code
from kernpatch.analysis.types import macro_expression
from kernpatch.analysis.values import Frame, Trail
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

LIMIT = 2**31
_BUILT_IN = {"threadIdx": (1024, 1024, 64), "blockDim": (1024, 1024, 64), "blockIdx": (LIMIT, 65535, 65535)}
_BUILT_IN["gridDim"] = _BUILT_IN["blockIdx"]
_TILE = 1024  # what a compile-time constant of unknown value is taken for
_MAX_DEPTH = 40
_GROWING = ("+", "-", "*", "/", ">>", "<<", "|")
_LOCAL_RANKS = ("thread_rank", "meta_group_rank")  # of cooperative groups
_RANKS = (*_LOCAL_RANKS, "block_rank", "group_index", "thread_index")


def is_index(frame: Frame, node: Node) -> bool:
    """Whether it depends on the block or thread, or grows with the grid."""
    return frame.traces(node, _to_an_index)


def is_large(frame: Frame, node: Node) -> bool:
    """Whether a product that can pass 2^31 flows into it."""
    return frame.traces(node, _to_a_product)


def _to_an_index(frame: Frame, node: Node) -> Trail:
    if node.kind == "identifier" and not frame.types.scopes.variable(node):
        return _of_free_name(frame, node)
    if node.kind == "field_expression" and node.children[0].text in ("blockIdx", "threadIdx", "gridDim"):
        return [True]
    if node.kind == "call_expression" and callee(node) in _RANKS:
        return [True]
    # A row that is looked up by an index, or computed from one out of sight, is an index too.
    return sources(frame, node) or [(frame, given) for given in (*indices(node), *arguments(node))]


def _of_free_name(frame: Frame, name: Node) -> Trail:
    if macros := frame.types.symbols.macros(name.document, name.text):
        return [True for macro in macros if "Idx." in macro_code(macro)]
    for head in (guard.head for guard in guards(frame.project, name)):
        if head and name.text in head.indices:  # `CUDA_KERNEL_LOOP(index, n)` declares it
            if head.words is None or any(word.isupper() or word.endswith("Idx") for word in head.words):
                return [True]
            return [(frame, given) for given in arguments(head.use)]
    return ()


def _to_a_product(frame: Frame, node: Node) -> Trail:
    if is_risky_product(frame, node) or _is_scaled(frame, node) or macro_factors(frame, node):
        return [True]
    target = frame.types.cast_target(node)
    narrows = target is not None and target.is_integer and target.bits <= 32
    shrinks = node.kind == "binary_expression" and operator(node) not in _GROWING
    return () if narrows or shrinks else sources(frame, node)


def is_risky_product(frame: Frame, node: Node) -> bool:
    """An index times a size or stride that can reach 2^31."""
    if node.kind != "binary_expression" or operator(node) != "*":
        return False
    parts = factors(node)
    if any((kind := frame.types.of(part)).kind in ("float", "record") or kind.depth for part in parts):
        return False
    if any(scrambles(part) for part in parts):
        return False
    return any(is_index(frame, part) for part in parts) and bound(frame, node) > LIMIT


def scrambles(factor: Node) -> bool:
    """A large odd literal: the multiplier of a hash, which is meant to wrap."""
    digits = (
        re.fullmatch(r"(0x[\da-f]+|[1-9]\d*)u?", bare(factor).text.lower())
        if factor.end - factor.start < 20
        else None
    )
    return digits is not None and (value := int(digits[1], 0)) > 2**20 and value % 2 == 1


def macro_factors(frame: Frame, call: Node) -> list[Node]:
    """The indices that a macro such as `OFFSET(row, column, stride)` multiplies by a size."""
    macros = frame.types.symbols.macros(call.document, callee(call)) if call.kind == "call_expression" else []
    body = macro_expression(macros[0]) if len(macros) == 1 else None
    if body is None or re.search(r"[^\w\s()+*-]|\w\s*\(|\+\+|--", macro_code(macros[0])):
        return []
    given = dict(zip(macros[0].parameters or (), arguments(call), strict=False))
    found = []
    for product in body.find("binary_expression"):
        parts = [given.get(bare(part).text) for part in factors(product)]
        size = math.prod(bound(frame, part) if part else _TILE for part in parts)
        if len(parts) > 1 and size > LIMIT:
            found += [part for part in parts[:2] if part and is_index(frame, part)][:1]
    return found


def bound(frame: Frame, node: Node, depth: int = 0) -> float:
    """An estimate of the largest value."""
    node = bare(node)
    if depth > _MAX_DEPTH:
        return math.inf
    known, key = frame.project.index(_Bounds), (frame, frame.types.scopes.variable(node) or node)
    if key not in known:
        known[key] = math.inf  # what a definition in terms of itself sees
        known[key] = _bound(frame, node, depth + 1)
    return known[key]


class _Bounds(dict[tuple[Frame, Node | Variable], float]):
    def __init__(self, project: Project) -> None:
        super().__init__()


def _is_scaled(frame: Frame, node: Node) -> bool:
    """`offset`, after `int offset = blockIdx.x; offset *= stride;`."""
    variable = frame.types.scopes.variable(node)
    if variable is None or variable.value is None or not frame.types.of_variable(variable).is_integer:
        return False
    scales = [d.value for d in frame.types.scopes.definitions(variable) if d.operator == "*=" and d.value]
    if not scales or any(map(scrambles, scales)) or not is_index(frame, variable.value):
        return False
    return math.prod(bound(frame, value) for value in (variable.value, *scales)) > LIMIT


def _bound(frame: Frame, node: Node, depth: int) -> float:
    types = frame.types
    if (value := constant(node, types)) is not None:
        return abs(value)
    if node.kind == "field_expression" and (limits := _BUILT_IN.get(node.children[0].text)):
        return limits["xyz".find(node.text[-1])]
    if node.kind == "binary_expression":
        return _operation_bound(frame, node, depth)
    if node.kind == "call_expression":
        if callee(node) in _LOCAL_RANKS and "grid" not in node.text:
            return _TILE
        if shuffled := arguments(node)[SHUFFLES.get(callee(node), len(arguments(node))) :]:
            return bound(frame, shuffled[0], depth)
    if variable := types.scopes.variable(node):
        if any(d.operator != "=" for d in types.scopes.definitions(variable)):
            return _loop_bound(frame, variable, depth)
    elif node.kind in ("identifier", "qualified_identifier", "sizeof_expression"):
        fixed = node.kind != "identifier" or not types.lookup(node).variables
        return _TILE if fixed and not is_index(frame, node) else math.inf
    clamp = f"min({node.text}," if variable else None  # `i = min(i, last)` never raises it
    bounds = [bound(f, s, depth) for f, s in sources(frame, node) if not (clamp and s.text.startswith(clamp))]
    smallest = node.kind == "call_expression" and callee(node).lower() == "min"
    return (min if smallest else max)(bounds, default=math.inf)


def _operation_bound(frame: Frame, node: Node, depth: int) -> float:
    op = operator(node)
    if op in ("*", "+", "-"):
        parts = [bound(frame, part, depth) for part in (factors if op == "*" else terms)(node)]
        return sum(parts) if op != "*" else math.prod(parts) if all(parts) else 0
    left, right = (bound(frame, child, depth) for child in node.children)
    if op == "/":
        return left / max(1, constant(node.children[1], frame.types) or 1)
    return min(left, right) if op in ("%", "&") else left if op == ">>" else math.inf


def _loop_bound(frame: Frame, variable: Variable, depth: int) -> float:
    loop = variable.declaration.parent
    condition = loop.field("condition") if loop and loop.kind == "for_statement" else None
    if condition and operator(condition) in ("<", "<=") and condition.children[0].text == variable.name:
        return bound(frame, condition.children[1], depth)
    return math.inf

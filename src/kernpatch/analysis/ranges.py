"""Which integer values in device code can pass 32 bits, and why."""

import math
import re
from typing import NamedTuple

from kernpatch.analysis.constants import constant
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import arguments, bare, callee, factors, last_name, operator, terms
from kernpatch.analysis.extents import EXTENT, FEW, LIMIT, LONG_ROW, TILE, by_name
from kernpatch.analysis.indices import is_index, rejoined
from kernpatch.analysis.integers import sources, type_of
from kernpatch.analysis.limits import Limit, reach
from kernpatch.analysis.mathlib import SHUFFLES
from kernpatch.analysis.messages import shown
from kernpatch.analysis.text import macro_code
from kernpatch.analysis.types import macro_expression, template_parameters
from kernpatch.analysis.values import Frame, Trail
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_MAX_DEPTH = 40
_GROWING = ("+", "-", "*", "/", ">>", "<<", "|")
_SHORT_AXIS = 65535  # blocks along y and z
_CONSTANT_NAME = re.compile(r"[A-Z][A-Z\d_]*|k[A-Z]\w*|warpSize")
_OF_A_GROUP = re.compile(r"thread_rank|meta_group_(rank|size)|num_threads|size")
_GROUP = re.compile(r"(?i)block|warp|tile|group|cta|grid")


class Estimate(NamedTuple):
    """How large a value gets in large but real work. `extents` has the sizes that it starts from."""

    value: float
    sized: bool = False  # it depends on an argument or on memory, not only on the launch and on constants
    blocks: int = 0  # the most that the hardware allows along the axes of the grid that it depends on
    reason: str = ""  # why it can pass 2^31, if an index makes it do so


_SIZE = Estimate(EXTENT, sized=True)


def is_large(frame: Frame, node: Node) -> bool:
    """Whether a product that can pass 2^31 flows into it."""
    return frame.traces(node, _to_a_product)


def _to_a_product(frame: Frame, node: Node) -> Trail:
    if is_risky_product(frame, node) or _is_scaled(frame, node) or macro_factors(frame, node):
        return [True]
    target = frame.types.cast_target(node)
    narrows = target is not None and target.is_integer and target.bits <= 32
    shrinks = node.kind == "binary_expression" and operator(node) not in _GROWING
    return () if narrows or shrinks else sources(frame, node)


def is_risky_product(frame: Frame, node: Node) -> bool:
    """An index times a size or stride, which nothing keeps below 2^31."""
    return is_large_product(frame, node) and any(is_index(frame, part) for part in factors(node))


def is_large_product(frame: Frame, node: Node) -> bool:
    """A product of integers that can pass 2^31, such as a count of elements."""
    if node.kind != "binary_expression" or operator(node) != "*":
        return False
    parts = factors(node)
    if any((kind := frame.types.of(part)).kind in ("float", "record") or kind.depth for part in parts):
        return False
    return not any(scrambles(part) for part in parts) and bound(frame, node) > LIMIT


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
        size = math.prod(bound(frame, part) if part else TILE for part in parts)
        if len(parts) > 1 and size > LIMIT:
            found += [part for part in parts[:2] if part and is_index(frame, part)][:1]
    return found


def bound(frame: Frame, node: Node) -> float:
    """An estimate of the largest value."""
    return estimate(frame, node).value


def estimate(frame: Frame, node: Node, depth: int = 0) -> Estimate:
    node = bare(node)
    if depth > _MAX_DEPTH:
        return _SIZE
    known, key = frame.project.index(_Estimates), (frame, frame.types.scopes.variable(node) or node)
    if key not in known:
        known[key] = _SIZE  # what a definition in terms of itself sees
        known[key] = _estimate(frame, node, depth + 1)
    return known[key]


class _Estimates(dict[tuple[Frame, Node | Variable], Estimate]):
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


def _largest(parts: list[Estimate]) -> Estimate:
    most = max(parts, default=_SIZE)
    sized, blocks = any(part.sized for part in parts), max((part.blocks for part in parts), default=0)
    return Estimate(most.value, sized or not parts, blocks, most.reason)


def _estimate(frame: Frame, node: Node, depth: int) -> Estimate:
    if variable := frame.types.scopes.variable(node):
        found = _of_variable(frame, variable, depth)
        return (
            found._replace(value=FEW)
            if FEW < found.value <= LIMIT and by_name(variable.name) == FEW
            else found
        )
    if node.kind == "binary_expression":
        return _of_operation(frame, node, depth)
    if node.kind == "field_expression" and (owner := node.children[0].text).endswith(("Idx", "Dim")):
        if owner in ("blockIdx", "gridDim"):
            return Estimate(EXTENT, blocks=LIMIT if node.text.endswith("x") else _SHORT_AXIS)
        if owner in ("threadIdx", "blockDim"):
            return Estimate(TILE)
    if _is_fixed(frame, node):
        return Estimate(TILE if (value := constant(node, frame.types)) is None else abs(value))
    if node.kind == "call_expression":
        name, given = callee(node), arguments(node)
        if not given and _OF_A_GROUP.fullmatch(name) and (name != "size" or _GROUP.search(node.text)):
            return Estimate(EXTENT, blocks=LIMIT) if "grid" in node.text else Estimate(TILE)
        if shuffled := given[SHUFFLES.get(name, len(given)) :]:
            return estimate(frame, shuffled[0], depth)
    if parts := [estimate(f, source, depth) for f, source in sources(frame, node)]:
        smallest = node.kind == "call_expression" and callee(node).lower() == "min"
        return _largest(parts)._replace(value=min(parts).value) if smallest else _largest(parts)
    named = last_name(node.field("function") or (node.children[0] if node.field("indices") else node))
    size = by_name(named.text) if named else EXTENT
    return Estimate(max(size, EXTENT) if node.field("indices") and size != FEW else size, sized=True)


def _is_fixed(frame: Frame, node: Node) -> bool:
    """Whether it is known while compiling."""
    if node.kind != "identifier":
        return node.kind in ("number_literal", "qualified_identifier", "sizeof_expression")
    if is_index(frame, node):
        return False
    if node.text in template_parameters(node):
        return True
    meanings = frame.types.lookup(node)
    if meanings.variables:
        return all(v.value and v.specifiers & {"const", "constexpr"} for v in meanings.variables)
    return bool(meanings.macros or meanings.enumerators or _CONSTANT_NAME.fullmatch(node.text))


def _of_variable(frame: Frame, variable: Variable, depth: int) -> Estimate:
    types = frame.types
    if "constexpr" in variable.specifiers:
        return Estimate(TILE if (value := constant(variable.value, types)) is None else abs(value))
    clamp = f"min({variable.name},"  # `i = min(i, last)` never raises it
    values = [(f, s) for f, s in sources(frame, variable.node) if not s.text.startswith(clamp)]
    if not values:
        return Estimate(by_name(variable.name), sized=True)
    found = _largest([estimate(f, source, depth) for f, source in values])
    if not _is_stepped(frame, variable):
        return found
    loop = variable.declaration.parent
    condition = loop.field("condition") if loop and loop.kind == "for_statement" else None
    if condition and operator(condition) in ("<", "<=") and condition.children[0].text == variable.name:
        end = estimate(frame, condition.children[1], depth)
        return _largest([found, end])._replace(value=end.value)
    return _largest([found, _SIZE])


def _is_stepped(frame: Frame, variable: Variable) -> bool:
    return any(d.operator != "=" for d in frame.types.scopes.definitions(variable))


def _of_operation(frame: Frame, node: Node, depth: int) -> Estimate:
    op = operator(node)
    if op == "*":
        return _of_product(frame, node, depth)
    parts = [estimate(frame, part, depth) for part in (terms(node) if op in ("+", "-") else node.children)]
    found, left, right = _largest(parts), parts[0].value, parts[-1].value
    if op in ("/", ">>"):
        return found._replace(value=max(min(left, EXTENT), left / max(right, 1)))
    if op in ("%", "&"):
        return found._replace(value=min(left, right), reason="")
    if op == "<<":
        return found._replace(value=left * 2 ** min(right, 20 if parts[-1].sized else 6))
    return found


def _of_product(frame: Frame, node: Node, depth: int) -> Estimate:
    nodes = factors(node)
    parts = [estimate(frame, part, depth) for part in nodes]
    found = _largest(parts)
    growing = [part.value for part in parts if part.sized or part.blocks]
    scale = math.prod(part.value for part in parts if not (part.sized or part.blocks))
    written = math.prod(abs(constant(part, frame.types) or 1) for part in nodes) if scale >= LONG_ROW else 1
    scale = written if written >= LONG_ROW else min(scale, TILE)
    if not growing:
        return Estimate(scale)
    if not found.sized and found.value <= LIMIT:
        return _of_position(frame, node, found._replace(value=EXTENT), scale, depth)
    value = float(min(math.prod(growing) * scale, 2**100))
    if value <= LIMIT or not (indexed := [part for part in nodes if is_index(frame, part)]):
        return found._replace(value=value)
    if found.reason:
        return found._replace(value=value)
    counts = [limit for limit in _counts(frame, node, depth) if _is_total(limit, nodes, depth)]
    whole = rejoined(frame, node)
    if (counts and not any(_passes(limit, depth) for limit in counts)) or (
        whole and not any(estimate(frame, index, depth).reason for index in whole)
    ):
        return found._replace(value=EXTENT)
    size = max((part for part in nodes if part is not indexed[0]), key=lambda part: bound(frame, part))
    reason = f"`{shown(node)}` can pass 2^31, as an index times the size `{shown(size)}`"
    return found._replace(value=value, reason=reason)


def _of_position(frame: Frame, node: Node, small: Estimate, scale: float, depth: int) -> Estimate:
    """`blockIdx.x * blockDim.x` is a place along one extent. It is large only if the code says that this is."""
    counts, why = _counts(frame, node, depth), ""
    if not counts and scale >= LONG_ROW and scale * small.blocks > LIMIT:
        why = f"from block {math.ceil(LIMIT / scale):,} on"
    elif small.blocks < LIMIT:
        return small
    elif limit := next((limit for limit in counts if _passes(limit, depth)), None):
        count = " * ".join(shown(part) for part in (limit.node, *(part for _, part in limit.divisors)))
        why = f"as it counts up to {'the 64-bit ' if _is_wide(limit) else ''}`{count}`"
    elif not counts:
        kept = (h for h in next(reach(frame, node))[1] if h.frame.types.of_variable(h.variable).bits == 64)
        why = next((f"before it is kept in the 64-bit `{holder.variable.name}`" for holder in kept), "")
    return small._replace(value=EXTENT**2, reason=f"`{shown(node)}` can pass 2^31, {why}") if why else small


def _counts(frame: Frame, product: Node, depth: int) -> list[Limit]:
    """The nearest limits that are sizes of the work. Another index or a counter says nothing."""
    for limits, _ in reach(frame, product):
        if found := [limit for limit in limits if _is_count(limit, depth)]:
            return found
    return []


def _is_count(limit: Limit, depth: int) -> bool:
    frame, node = limit.frame, bare(limit.node)
    variable = frame.types.scopes.variable(node)
    if (variable and _is_stepped(frame, variable)) or is_index(frame, node):
        return False
    found = estimate(frame, node, depth)
    return found.sized or found.value > TILE


def _is_total(limit: Limit, parts: list[Node], depth: int) -> bool:
    """Whether it can count all the work, which neither a constant nor a factor of the offset does."""
    names = {name.text for name in limit.node.find("identifier", "field_identifier")}
    return estimate(limit.frame, limit.node, depth).sized and not any(part.text in names for part in parts)


def _passes(limit: Limit, depth: int) -> bool:
    """Whether what stays below this limit can pass 2^31."""
    count = estimate(limit.frame, limit.node, depth)
    if count.sized and count.value > FEW and _is_wide(limit):
        return True
    return count.value * math.prod(estimate(f, part, depth).value for f, part in limit.divisors) > LIMIT


def _is_wide(limit: Limit) -> bool:
    kind = type_of(limit.frame, limit.node)
    return not kind.depth and any(k.bits == 64 or k.kind == "generic" for k in kind.choices or (kind,))

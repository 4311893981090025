"""How large an integer of device code gets in large but real work, and why."""

import math
import re
from collections.abc import Iterator
from itertools import islice, permutations
from typing import NamedTuple

from kernpatch.analysis import extents
from kernpatch.analysis.constants import constant
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import arguments, bare, callee, factors, last_name, operator, terms
from kernpatch.analysis.extents import EXTENT, FEW, LIMIT, LONG_ROW, SEQUENCES, SIDE, TILE, by_name
from kernpatch.analysis.footprint import footprint
from kernpatch.analysis.indices import (
    DIVIDES,
    divided,
    is_fixed,
    is_index,
    is_loaded,
    launch_variable,
    modulus,
    picks_a_length,
    rejoined,
    unpacked,
)
from kernpatch.analysis.integers import is_minimum, sources, type_of
from kernpatch.analysis.limits import Limit, reach
from kernpatch.analysis.mathlib import SHUFFLES
from kernpatch.analysis.messages import shown
from kernpatch.analysis.scopes import LOOPS
from kernpatch.analysis.types import template_parameters
from kernpatch.analysis.values import Bound, Frame
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_MAX_DEPTH = 40
_TILES_IN_BLOCK = 1024 // TILE
_SHORT_AXIS = 65535  # blocks along y and z
_OF_A_GROUP = re.compile(r"thread_rank|meta_group_(rank|size)|num_threads|size")
_GROUP = re.compile(r"(?i)block|warp|tile|group|cta|grid")


class Estimate(NamedTuple):
    """How large a value gets in large but real work. `extents` has the sizes that it starts from."""

    value: float
    sized: bool = False  # it depends on an argument or on memory, not only on the launch and on constants
    blocks: int = 0  # the most that the hardware allows along the axes of the grid that it depends on
    reason: str = ""  # why it can pass 2^31, if an index makes it do so
    tiled: bool = False  # it has been multiplied by the size of a tile
    tiles: bool = False  # it counts the tiles of an extent, so that a tile times it is that extent again


_SIZE = Estimate(EXTENT, sized=True)


def scrambles(factor: Node) -> bool:
    """A large odd literal: the multiplier of a hash, which is meant to wrap."""
    digits = (
        re.fullmatch(r"(0x[\da-f]+|[1-9]\d*)u?", bare(factor).text.lower())
        if factor.end - factor.start < 20
        else None
    )
    return digits is not None and (value := int(digits[1], 0)) > 2**20 and value % 2 == 1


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


def growth(frame: Frame, variable: Variable, depth: int) -> str:
    """Why an index passes 2^31 without a product: by `i *= stride`, or by `i += stride` once for each row."""
    steps = [d for d in frame.types.scopes.definitions(variable) if d.operator in ("*=", "+=")]
    if not steps or variable.value is None or not frame.types.of_variable(variable).is_integer:
        return ""
    if not is_index(frame, variable.value):
        return ""
    scaled = estimate(frame, variable.value, depth).value
    for step, value in ((step, step.value) for step in steps if step.value and not scrambles(step.value)):
        size = estimate(frame, value, depth)
        if step.operator == "*=":
            scaled *= size.value
        loop = step.node.enclosing(*LOOPS) if step.operator == "+=" and size.sized else None
        test = loop.field("condition") if loop and not loop.contains(variable.node) else None
        if test and operator(test) in ("<", "<=") and not any(_limits(frame, variable)):
            scaled = max(scaled, size.value * estimate(frame, test.children[1], depth).value)
        if scaled > LIMIT:
            return f"`{shown(step.node)}` can pass 2^31"
    return ""


def _limits(frame: Frame, variable: Variable) -> Iterator[Limit]:
    return (limit for use in variable.uses for limit in next(reach(frame, use.node))[0])


def _largest(parts: list[Estimate]) -> Estimate:
    most = max(parts, default=_SIZE)
    sized, blocks = any(part.sized for part in parts), max((part.blocks for part in parts), default=0)
    reason = most.reason or next((part.reason for part in parts if part.reason and part.value > LIMIT), "")
    return Estimate(most.value, sized or not parts, blocks, reason, most.tiled, most.tiles)


def _estimate(frame: Frame, node: Node, depth: int) -> Estimate:
    if variable := frame.types.scopes.variable(node):
        found, named = _of_variable(frame, variable, depth), by_name(variable.name)
        if named > SEQUENCES and found.value > SEQUENCES and picks_a_length(variable):
            named = SEQUENCES
        if named == SIDE and (given := _given(frame, node)) and given.fixed:
            return found
        return (
            found._replace(value=named)
            if named < min(found.value, EXTENT) and found.value <= LIMIT
            else found
        )
    if node.kind == "binary_expression":
        return _of_operation(frame, node, depth)
    if node.kind == "field_expression" and (owner := launch_variable(frame, node.children[0])):
        if owner in ("blockIdx", "gridDim"):
            given = frame.launched(f".{node.text[-1]}")
            most = LIMIT if node.text.endswith("x") else _SHORT_AXIS
            return Estimate(min(given.value if given else EXTENT, most), blocks=most)
        return Estimate(TILE)
    if is_fixed(frame, node):
        return _of_constant(frame, node)
    if node.kind == "call_expression":
        name, passed = callee(node), arguments(node)
        if not passed and _OF_A_GROUP.fullmatch(name) and (name != "size" or _GROUP.search(node.text)):
            return Estimate(EXTENT, blocks=LIMIT) if "grid" in node.text else Estimate(TILE)
        if shuffled := passed[SHUFFLES.get(name, len(passed)) :]:
            return estimate(frame, shuffled[0], depth)
        if len(passed) == 2 and DIVIDES.fullmatch(name):
            return _of_quotient(frame, passed[0], passed[1], depth)
    if parts := [estimate(f, source, depth) for f, source in sources(frame, node)]:
        return _largest(parts)._replace(value=min(parts).value) if is_minimum(node) else _largest(parts)
    word = last_name(node.field("function") or (node.children[0] if node.field("indices") else node))
    size = by_name(word.text) if word else EXTENT
    return Estimate(max(size, EXTENT) if node.field("indices") and size != FEW else size, sized=True)


def _of_constant(frame: Frame, node: Node) -> Estimate:
    """Finding the value of a name is costly, and is left to the few places where it decides something."""
    if node.kind == "number_literal":
        return Estimate(abs(constant(node, frame.types) or 0))
    row = extents.is_row_length(node.text) and node.text in template_parameters(node)
    return Estimate(LONG_ROW, sized=True) if row else Estimate(TILE)


def _of_variable(frame: Frame, variable: Variable, depth: int) -> Estimate:
    if "constexpr" in variable.specifiers:
        return Estimate(TILE)
    clamp = f"min({variable.name},"  # `i = min(i, last)` never raises it
    values = [(f, s) for f, s in sources(frame, variable.node) if not s.text.startswith(clamp)]
    if not values and (given := _given(frame, variable.node)):
        blocks = frame.launched(".x")
        long = given.value >= LONG_ROW or (blocks is not None and blocks.value * given.value > LIMIT)
        return Estimate(given.value, sized=long or not given.fixed)
    if not values:
        return Estimate(by_name(variable.name), sized=True)
    found = _largest([estimate(f, source, depth) for f, source in values])
    if not _is_stepped(frame, variable):
        return found
    if reason := growth(frame, variable, depth):
        return Estimate(EXTENT**2, True, found.blocks, reason)
    loop = variable.declaration.parent
    condition = loop.field("condition") if loop and loop.kind == "for_statement" else None
    if condition and operator(condition) in ("<", "<=") and condition.children[0].text == variable.name:
        end = estimate(frame, condition.children[1], depth)
        return _largest([found, end])._replace(value=end.value, tiles=end.tiles)
    return _largest([found, _SIZE])


def _given(frame: Frame, node: Node) -> Bound | None:
    """What the launches give, for a parameter of the kernel that they keep below 2^31."""
    variable = frame.types.scopes.variable(bare(node))
    return frame.launched(variable.name) if variable and variable.is_parameter and not frame.caller else None


def _is_stepped(frame: Frame, variable: Variable) -> bool:
    return any(d.operator != "=" for d in frame.types.scopes.definitions(variable))


def _of_operation(frame: Frame, node: Node, depth: int) -> Estimate:
    op = operator(node)
    if op == "*":
        return _of_product(frame, node, depth)
    if op == "/":
        return _of_quotient(frame, node.children[0], node.children[-1], depth)
    parts = [estimate(frame, part, depth) for part in (terms(node) if op in ("+", "-") else node.children)]
    found, left, right = _largest(parts), parts[0].value, parts[-1].value
    if op == ">>":
        return found._replace(value=max(min(left, EXTENT), left / max(right, 1)))
    if op in ("%", "&"):
        right = right if parts[-1].sized else constant(node.children[1], frame.types) or right
        return found._replace(value=min(left, right), reason="")
    if size := modulus(frame, node):
        return found._replace(value=min(left, estimate(frame, size, depth).value), reason="")
    if op == "<<":
        return found._replace(value=left * 2 ** min(right, 20 if parts[-1].sized else 6))
    return found


def _of_quotient(frame: Frame, dividend: Node, divisor: Node, depth: int) -> Estimate:
    whole, part = estimate(frame, dividend, depth), estimate(frame, divisor, depth)
    value = whole.value
    if value <= LIMIT:
        given = (_given(frame, factor) for factor in factors(bare(divisor)))
        value /= math.prod(max(it.least, 1) for it in given if it)
    value = max(min(value, EXTENT), value / max(part.value, 1))
    if extents.counts_heads(bare(divisor).text) and not is_index(frame, dividend):
        value = min(value, LONG_ROW)  # the size of a head
    tiles = whole.value <= EXTENT and not (part.sized or part.blocks)
    return _largest([whole, part])._replace(value=value, tiles=tiles)


def _of_product(frame: Frame, node: Node, depth: int) -> Estimate:
    nodes = factors(node)
    parts = [estimate(frame, part, depth) for part in nodes]
    found = _largest(parts)
    growing = [part.value for part in parts if part.sized or part.blocks]
    fixed = {n: part.value for n, part in zip(nodes, parts, strict=True) if not (part.sized or part.blocks)}
    scale = min(math.prod(fixed.values()), TILE)
    if not growing:
        return Estimate(scale)
    if not found.sized and found.value <= LIMIT:
        place = found._replace(value=min(math.prod(growing) * scale * _TILES_IN_BLOCK, EXTENT))
        return _of_position(frame, node, place, list(fixed), depth, math.prod(growing))
    if found.tiled and all(extents.divides_a_tile(part.text) for part in fixed):
        scale = 1  # `(tile * WARPS + warp) * 16` is still the place of a row in one tile
    if any(part.tiles for part in parts):
        scale = 1
    value, indexed = math.prod(growing) * scale, indexing(frame, node, depth)
    if indexed and math.prod(growing) >= EXTENT and value <= LIMIT:
        value = max(value, math.prod(growing) * _long_row(frame, list(fixed)))
    found = found._replace(value=min(value, LIMIT**3), tiled=found.tiled or scale == TILE, tiles=False)
    if value <= LIMIT or not indexed or found.reason:
        return found
    if (len(growing) == 1 and growing[0] > LIMIT) or _is_capped(frame, node, depth):
        return found._replace(value=EXTENT)
    sizes = ((part.value, n.start, n) for n, part in zip(nodes, parts, strict=True) if n is not indexed[0])
    return found._replace(reason=f"`{shown(node)}` can pass 2^31, as an index times `{shown(max(sizes)[2])}`")


def indexing(frame: Frame, product: Node, depth: int = 0) -> list[Node]:
    """Its factors that are indices. Else the counter `k` of `x[k * cols + col]`, which walks down a column."""
    parts, total = factors(product), product
    if found := [part for part in parts if is_index(frame, part)]:
        return found
    while total.parent and operator(total.parent) == "+":
        total = total.parent
    read = total.parent.parent if total.parent and total.parent.kind == "subscript_argument_list" else None
    pointer = frame.types.scopes.variable(read.children[0]) if read else None
    if (pointer and not pointer.is_parameter) or not is_index(frame, total):
        return []  # a local pointer has mostly been moved along an outer axis
    return [it for it in parts if _is_counter(frame, it) and estimate(frame, it, depth).value >= EXTENT]


def _is_counter(frame: Frame, node: Node) -> bool:
    variable = frame.types.scopes.variable(bare(node))
    loop = variable.declaration.parent if variable else None
    return loop is not None and loop.kind == "for_statement"


def _long_row(frame: Frame, fixed: list[Node]) -> int:
    """The product of some constants if it is too large for a tile, else 0."""
    named = (part for part in fixed if not extents.is_tile(part.text))
    value = math.prod(abs(constant(part, frame.types) or 1) for part in named)
    return value if value >= LONG_ROW else 0


def _is_capped(frame: Frame, product: Node, depth: int) -> bool:
    """Whether it is no larger than a 32-bit count, or than a small index that it is a part of."""
    outer = next((it for it in product.ancestors() if it.kind != "parenthesized_expression"), product)
    whole = outer.children[:1] if operator(outer) == "-" else []
    if product not in map(bare, whole) and any(is_index(frame, index) for index in whole):
        return estimate(frame, whole[0], depth).value <= LIMIT  # the remainder `i - row * cols`
    parts = [bare(part).text for part in factors(product)]
    if len(parts) == 2 and any(extents.numbers_tokens(*pair) for pair in permutations(parts)):
        return True
    if size := divided(frame, product):
        return not _passes(Limit(*size, ()), depth)
    counts = [limit for limit in _counts(frame, product) if _is_total(limit, factors(product), depth)]
    if counts and not any(_passes(limit, depth) for limit in counts):
        return True
    whole = rejoined(frame, product)
    return bool(whole) and not any(estimate(frame, index, depth).reason for index in whole)


def _of_position(
    frame: Frame, node: Node, small: Estimate, fixed: list[Node], depth: int, steps: float
) -> Estimate:
    """`blockIdx.x * blockDim.x` is a place along one extent. It is large only if the code says that this is."""
    counts, why = _counts(frame, node), ""
    most = steps if steps < EXTENT else small.blocks  # its launches or its name may show that it is few
    if not counts and (scale := _long_row(frame, fixed)) * most > LIMIT:
        why = f"from block {math.ceil(LIMIT / scale):,} on"
    elif small.blocks < LIMIT:
        return small
    elif limit := next((limit for limit in counts if _passes(limit, depth)), None):
        count = " * ".join(shown(part) for part in (limit.node, *(part for _, part in limit.divisors)))
        why = f"as it counts up to {'the 64-bit ' if _is_wide(limit) else ''}`{count}`"
    elif not counts:
        why = _without_count(frame, node, depth)
    if not why or footprint(frame).numbers_rows(frame, node) or _host_stops_it(frame, node, counts):
        return small
    return small._replace(value=EXTENT**2, reason=f"`{shown(node)}` can pass 2^31, {why}")


def _host_stops_it(frame: Frame, position: Node, counts: list[Limit]) -> bool:
    """Whether the grid has too few threads to get there, or the launcher's own count overflows first."""
    few = spans_threads(frame, position, "blockIdx") and frame.launched(".threads") is not None
    # With a warp for each item, the position is 32 times the count.
    ahead = any(not estimate(*by).sized for limit in counts for by in limit.divisors)
    return few or (not ahead and frame.launched(".count") is not None)


def spans_threads(frame: Frame, product: Node, grid: str) -> bool:
    """Whether it is `blockDim.x` times the `x` of `grid`, which is `blockIdx` or `gridDim`."""
    parts = [bare(part) for part in factors(product)]
    along_x = (it for it in parts if it.kind == "field_expression" and it.text.endswith("x"))
    return len(parts) == 2 and {launch_variable(frame, it.children[0]) for it in along_x} == {
        grid,
        "blockDim",
    }


def _without_count(frame: Frame, product: Node, depth: int) -> str:
    """What else shows that a position is large."""
    holders = [holder for _, found in islice(reach(frame, product), 2) for holder in found]
    for _, variable, divisors in holders:
        if _is_wide_position(frame, variable, product, depth):
            return f"before it is kept in the 64-bit `{variable.name}`"
        for inner, size in divisors:
            if (found := estimate(inner, size, depth)).sized and found.value >= EXTENT and not found.blocks:
                return f"as it runs over rows of `{shown(size)}`"
    struct = unpacked(frame, product)
    return struct and f"as each `{struct}` becomes many elements"


def _is_wide_position(frame: Frame, variable: Variable, product: Node, depth: int) -> bool:
    """Whether it is 64-bit for the sake of this product, and not of a size that is added to it."""
    if variable.value is None or not variable.value.contains(product):
        return False
    others = (term for term in terms(bare(variable.value)) if not term.contains(product))
    return frame.types.of_variable(variable).bits == 64 and not any(
        estimate(frame, term, depth).sized for term in others
    )


def _counts(frame: Frame, product: Node) -> list[Limit]:
    """The nearest limits that are sizes of the work. Another index or a counter says nothing."""
    for limits, _ in reach(frame, product):
        if found := [limit for limit in limits if _is_count(limit)]:
            return found
    return []


def _is_count(limit: Limit) -> bool:
    frame, node = limit.frame, bare(limit.node)
    if node.kind == "number_literal":
        return (constant(node, frame.types) or 0) > TILE
    variable = frame.types.scopes.variable(node)
    return not (variable and _is_stepped(frame, variable)) and is_loaded(frame, node)


def _is_total(limit: Limit, parts: list[Node], depth: int) -> bool:
    """Whether it can count all the work, which neither a constant nor a factor of the offset does."""
    names = {name.text for name in limit.node.find("identifier", "field_identifier")}
    return estimate(limit.frame, limit.node, depth).sized and not any(part.text in names for part in parts)


def _passes(limit: Limit, depth: int) -> bool:
    """Whether what stays below this limit can pass 2^31."""
    count = estimate(limit.frame, limit.node, depth)
    if count.sized and count.value >= EXTENT and _is_wide(limit) and not _given(limit.frame, limit.node):
        return bool(limit.divisors) or not extents.counts_tokens(bare(limit.node).text)
    return count.value * math.prod(estimate(f, part, depth).value for f, part in limit.divisors) > LIMIT


def _is_wide(limit: Limit) -> bool:
    kind = type_of(limit.frame, limit.node)
    return not kind.depth and any(k.bits == 64 or k.kind == "generic" for k in kind.choices or (kind,))

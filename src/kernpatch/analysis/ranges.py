"""Which integer values in device code can pass 32 bits, and why."""

import math
import re

from kernpatch.analysis.estimates import estimate, growth, indexing, scrambles, spans_threads
from kernpatch.analysis.expressions import arguments, bare, callee, factors, operator, terms
from kernpatch.analysis.extents import FEW, LIMIT, LONG_ROW, SEQUENCES, TILE
from kernpatch.analysis.footprint import footprint
from kernpatch.analysis.indices import is_index, modulus
from kernpatch.analysis.integers import sources, type_of
from kernpatch.analysis.text import macro_code
from kernpatch.analysis.types import macro_expression
from kernpatch.analysis.values import Frame, Trail
from kernpatch.syntax.node import Node

_GROWING = ("+", "-", "*", "/", ">>", "<<", "|")


def is_large(frame: Frame, node: Node) -> bool:
    """Whether a product that can pass 2^31 flows into it."""
    return frame.traces(node, _to_a_product)


def stays_large(frame: Frame, node: Node) -> bool:
    """Whether that product also makes it large, as it does not the row `i / n` or the column `i - row * n`."""
    return frame.traces(node, _to_a_whole_product)


def _to_a_whole_product(frame: Frame, node: Node) -> Trail:
    if node.kind == "binary_expression" and operator(node) in ("/", "-"):
        by_size = operator(node) == "/" and estimate(frame, node.children[-1]).sized
        if (by_size or modulus(frame, node)) and bound(frame, node) <= LIMIT:
            return ()
    return _to_a_product(frame, node)


def _to_a_product(frame: Frame, node: Node) -> Trail:
    if variable := frame.types.scopes.variable(node):
        return [True] if growth(frame, variable, 0) else sources(frame, node)
    if node.kind == "binary_expression":
        grows = operator(node) in _GROWING
        return [True] if is_risky_product(frame, node) else sources(frame, node) if grows else ()
    if macro_factors(frame, node):
        return [True]
    target = frame.types.cast_target(node)
    return () if target is not None and target.is_integer and target.bits <= 32 else sources(frame, node)


def is_risky_product(frame: Frame, node: Node) -> bool:
    """An index times a size or stride, which nothing keeps below 2^31."""
    large = multiplies(node) and bool(indexing(frame, node)) and is_large_product(frame, node)
    return large and not _is_near(frame, node) and not footprint(frame).is_third_axis(node)


def _is_near(frame: Frame, product: Node) -> bool:
    """In `token * stride + head * head_stride + lane`, only the first term spans the buffer.

    If that counts the sequences of a batch, each with one token, none does.
    """
    total = product
    while total.parent and total.parent.kind == "parenthesized_expression":
        total = total.parent
    while total.parent and total.parent.kind == "binary_expression" and operator(total.parent) in ("+", "-"):
        total = total.parent
    parts = [part for part in map(bare, terms(total)) if part is product or not type_of(frame, part).depth]
    if product not in parts:
        return False
    at = parts.index(product)
    own, *later = (_steps(frame, part) for part in parts[at:])
    if own > SEQUENCES or any(steps > LONG_ROW for steps in later):
        return False
    # Without a last term for the thread, the rows of a head may be added elsewhere.
    whole = at + 1 < len(parts) and is_index(frame, parts[-1]) and bound(frame, parts[-1]) <= LONG_ROW
    if own > FEW:
        return whole and len(later) > 1 and len(factors(product)) == 2
    outer = [part for part in parts[:at] if _steps(frame, part) > FEW and bound(frame, part) > LIMIT]
    return bool(outer) and (whole or any(type_of(frame, part).bits == 64 for part in factors(outer[0])))


def _steps(frame: Frame, term: Node) -> float:
    """How far the indices in a term of an offset count."""
    return math.prod(bound(frame, part) for part in factors(bare(term)) if is_index(frame, part))


def is_small_grid(frame: Frame, product: Node) -> bool:
    """Whether it is `blockIdx.x * blockDim.x` or its like, in a grid whose threads every launch counts in 32 bits."""
    spans = spans_threads(frame, product, "blockIdx") or spans_threads(frame, product, "gridDim")
    return spans and frame.launched(".threads") is not None


def is_large_product(frame: Frame, node: Node) -> bool:
    """A product of integers that can pass 2^31, such as a count of elements."""
    if not multiplies(node) or bound(frame, node) <= LIMIT or any(map(scrambles, parts := factors(node))):
        return False
    return not any((kind := frame.types.of(part)).kind in ("float", "record") or kind.depth for part in parts)


def multiplies(node: Node) -> bool:
    return node.kind == "binary_expression" and operator(node) == "*"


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

"""What a kernel's offsets show about the sizes of its buffers, relative to each other.

Each offset is multiplied out, so that `(b * T + t) * C` and `b * T * C + t * C` are the same two terms. A term that
several buffers share makes them grow together, and they all have to fit on the card.
"""

import re
from collections import Counter
from functools import cached_property
from itertools import islice, product
from typing import NamedTuple

from kernpatch.analysis.constants import constant
from kernpatch.analysis.ctype import CType
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import bare, last_name, operator, terms
from kernpatch.analysis.extents import CARD, LIMIT, STRIDE, by_name
from kernpatch.analysis.facts import remembered
from kernpatch.analysis.global_memory import Access, accesses
from kernpatch.analysis.indices import is_fixed, is_index
from kernpatch.analysis.integers import sources, type_of
from kernpatch.analysis.limits import reach
from kernpatch.analysis.values import Frame
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_MAX_DEPTH = 24
_MAX_TERMS = 16
_LEAST_BYTES = 2  # of a template's element: a half
_MOST_PACKED = 16  # what a division by a template's constant may divide by
_ID_TYPE = re.compile(r"Id(?![a-z])|(?i:idx|index|offset)")


class Term(NamedTuple):
    """One product in an offset that is multiplied out."""

    indices: tuple[str, ...] = ()
    sizes: tuple[str, ...] = ()  # known at run time, in the order in which they are applied
    fixed: tuple[str, ...] = ()  # known while compiling, but not here
    scale: float = 1
    via: frozenset[Node] = frozenset()  # the products that it comes from

    @property
    def shape(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return tuple(sorted(self.indices)), tuple(sorted(self.sizes))

    def numbers_rows_of(self, other: "Term") -> bool:
        """As `b * T` does for `b * T * C`. A stride is no row length, since it may be 1."""
        count = len(self.sizes)
        rest = [size for size in other.sizes[count:] if by_name(size) < STRIDE]
        return bool(rest) and other._replace(sizes=other.sizes[:count]).shape == self.shape


def footprint(frame: Frame) -> "Footprint":
    while frame.caller:
        frame = frame.caller
    return _footprint(frame.project, frame)


@remembered
def _footprint(project: Project, kernel: Frame) -> "Footprint":
    return Footprint(kernel)


class Footprint:
    """Get it from `footprint`. It covers the kernel and the helpers that this calls."""

    def __init__(self, kernel: Frame) -> None:
        self._kernel = kernel
        self._known: dict[tuple[Frame, Node | Variable], list[Term]] = {}

    @cached_property
    def accesses(self) -> list[Access]:
        return list(accesses(self._kernel))

    def is_minor(self, access: Access) -> bool:
        """Whether its buffer is far smaller than another: it has one element for each row of that, or it holds
        integers of a shape of their own beside floating-point data."""
        own = [term for term in self._terms(access.frame, access.offset) if term.indices and term.sizes]
        if not own or any(term.scale < 1 for term in own):
            return False  # `row * n / 8` is as large as `row * n` on the way
        others = [(other, term) for other, term in self._steps if other.buffer != access.buffer]
        if all(any(term.numbers_rows_of(outer) for _, outer in others) for term in own):
            return True
        if not _holds_ids(_element(access)):
            return False
        data = {term.shape for other, term in others if term.sizes and _holds_reals(_element(other))}
        return bool(data) and data.isdisjoint(term.shape for term in own)

    def fills_the_card(self, frame: Frame, node: Node) -> bool:
        """Whether the buffers that grow with a product leave no room by the time that it overflows."""
        own = self._lead(frame, node)
        if own is None or not own.scale:
            return False
        widths: dict[str, float] = {}
        for access, term in self._steps:
            if term.shape == own.shape and Counter(term.fixed) >= Counter(own.fixed):
                width = (_element(access).bits // 8 or _LEAST_BYTES) * term.scale / own.scale
                widths[access.buffer] = max(widths.get(access.buffer, 0), width)
        if sum(widths.values()) * 2 * LIMIT < CARD:
            return False
        needed = sum(width for buffer, width in widths.items() if not self._is_optional(buffer))
        return needed * ceiling(frame, node) >= CARD

    def numbers_rows(self, frame: Frame, node: Node) -> bool:
        """Whether a product is multiplied by the length of a row on its way into an offset."""
        own = self._lead(frame, node)
        return own is not None and any(node in it.via and own.numbers_rows_of(it) for _, it in self._steps)

    def is_third_axis(self, frame: Frame, node: Node, total: list[Node]) -> bool:
        """For the `h * D` of `b * T * H * D + t * H * D + h * D`, which spans one row of one sample."""
        leads = {part: Counter(lead.sizes) for part in total if (lead := self._lead(frame, part))}
        outer = [sizes for sizes in leads.values() if leads.get(node) and sizes > leads[node]]
        return any(first > second for first, second in product(outer, outer))

    @cached_property
    def _steps(self) -> list[tuple[Access, Term]]:
        return [
            (it, term) for it in self.accesses for term in self._terms(it.frame, it.offset) if term.indices
        ]

    def _is_optional(self, buffer: str) -> bool:
        """Whether the code asks if it is there."""
        name = rf"(?:\w+(?:\.|->))*{re.escape(buffer)}"
        test = re.compile(rf"(?:\bif *\(|&& *)!?{name} *(?:\)|&&)|\b{name} *(?:\?|[!=]= *(?:nullptr|NULL))")
        return any(
            test.search(function.body.text) for function in {it.frame.function for it in self.accesses}
        )

    def _lead(self, frame: Frame, node: Node) -> Term | None:
        indexed = (term for term in self._terms(frame, node) if term.indices)
        return max(indexed, key=lambda term: (len(term.sizes), len(term.fixed), term.scale), default=None)

    def _terms(self, frame: Frame, node: Node, depth: int = 0) -> list[Term]:
        node = bare(node)
        key = frame, frame.types.scopes.variable(node) or node
        if key not in self._known:
            self._known[key] = []  # what a definition in terms of itself sees
            found = self._expand(frame, node, depth + 1) if depth < _MAX_DEPTH else []
            self._known[key] = found[:_MAX_TERMS] or [_atom(frame, node)]
        return self._known[key]

    def _expand(self, frame: Frame, node: Node, depth: int) -> list[Term]:
        """Nothing, if it is no sum of products."""
        if node.kind != "binary_expression":
            values = sources(frame, node)
            variable = frame.types.scopes.variable(node)
            changes = {it.operator for it in frame.types.scopes.definitions(variable)} if variable else set()
            # Each value of an index is a term of its own, but a size that changes is no longer its first value.
            plain = changes <= {"="} and len(values) == 1
            follows = plain or (changes <= {"=", "+="} and is_index(frame, node))
            return [term for inner, it in values if follows for term in self._terms(inner, it, depth)]
        op = operator(node)
        if op in ("+", "-"):
            parts = terms(node) if is_index(frame, node) else []
            return [term for part in parts for term in self._terms(frame, part, depth)]
        if op not in ("*", "/") or len(node.children) != 2:
            return []
        left, right = (self._terms(frame, side, depth) for side in node.children)
        if op == "*":
            return [_times(a, b, node) for a, b in islice(product(left, right), _MAX_TERMS)]
        if len(right) > 1 or right[0].indices or right[0].sizes or not right[0].scale:
            return []
        divisor = right[0].scale * (_MOST_PACKED if right[0].fixed else 1)
        return [term._replace(scale=term.scale / divisor) for term in left]


def ceiling(frame: Frame, node: Node) -> int:
    """Where a 32-bit product overflows: at 2^32 if it is unsigned, and so is all that holds it."""
    kind = frame.types.of(node)
    if not kind.is_integer or kind.signed or kind.bits != 32:
        return LIMIT
    holders = (it for _, found in reach(frame, node) for it in found if not it.divisors)
    kinds = (it.frame.types.of_variable(it.variable) for it in holders)
    return 2 * LIMIT if all(it.is_integer and (it.bits == 64 or not it.signed) for it in kinds) else LIMIT


def _atom(frame: Frame, node: Node) -> Term:
    # A helper may know the kernel's `params` by another name.
    member = last_name(node) if node.kind == "field_expression" else None
    name = member.text if member and len(member.text) > 1 else node.text
    if is_index(frame, node):
        return Term(indices=(name,))
    if frame.types.scopes.variable(node) or not is_fixed(frame, node):
        return Term(sizes=(name,))
    value = constant(node, frame.types) if node.kind == "number_literal" else None
    return Term(fixed=(name,)) if value is None else Term(scale=abs(value))


def _times(left: Term, right: Term, node: Node) -> Term:
    if right.indices and not left.indices:
        left, right = right, left
    return Term(
        left.indices + right.indices,
        left.sizes + right.sizes,
        left.fixed + right.fixed,
        left.scale * right.scale,
        left.via | right.via | {node},
    )


def _element(access: Access) -> CType:
    return type_of(access.frame, access.pointer).deeper(-1)


def _holds_ids(element: CType) -> bool:
    if element.kind == "generic":
        return _ID_TYPE.search(element.name) is not None
    return element.is_integer and element.signed and element.bits >= 32


def _holds_reals(element: CType) -> bool:
    return element.is_float or (element.kind == "generic" and not _holds_ids(element))

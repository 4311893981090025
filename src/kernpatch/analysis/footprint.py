"""What a kernel's offsets show about the sizes of its buffers, relative to each other.

Each offset is multiplied out, so that `(b * T + t) * C` and `b * T * C + t * C` are the same two terms. A buffer whose
terms lack a factor of another's is far smaller than that.
"""

import re
from collections import Counter
from functools import cached_property
from itertools import islice, product
from typing import NamedTuple

from kernpatch.analysis.ctype import CType
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import bare, last_name, operator, terms
from kernpatch.analysis.extents import STRIDE, by_name, holds_ids, holds_weights
from kernpatch.analysis.facts import remembered
from kernpatch.analysis.global_memory import Access, accesses, cast_struct
from kernpatch.analysis.indices import is_fixed, is_index
from kernpatch.analysis.integers import sources, type_of
from kernpatch.analysis.values import Frame
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_MAX_DEPTH = 24
_MAX_TERMS = 16
_ID_TYPE = re.compile(r"Id(?![a-z])|(?i:idx|index|offset)")


class Term(NamedTuple):
    """One product in an offset that is multiplied out, less its constants."""

    indices: tuple[str, ...] = ()
    sizes: tuple[str, ...] = ()  # known at run time, in the order in which they are applied
    via: frozenset[Node] = frozenset()  # the products that it comes from
    divided: bool = False  # it was larger on the way, as `row * n / 8` is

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
        """Whether its offsets stay far below those of the data: it counts packs of quantised values, or it has one
        element for each row of another buffer, or it holds ids of a shape of their own beside floating-point data."""
        own = [term for term in self._terms(access.frame, access.offset) if term.indices and term.sizes]
        if not own or any(term.divided for term in own):
            return False
        if _holds_packs(access):
            return True
        others = [(other, term) for other, term in self._steps if other.buffer != access.buffer]
        if all(any(term.numbers_rows_of(outer) for _, outer in others) for term in own):
            return True
        if not (holds_ids(access.buffer) and _holds_ids(_element(access))):
            return False
        data = {term.shape for other, term in others if term.sizes and _holds_reals(_element(other))}
        return bool(data) and data.isdisjoint(term.shape for term in own)

    def numbers_rows(self, frame: Frame, node: Node) -> bool:
        """Whether a product is multiplied by the length of a row on its way into an offset."""
        own = self._lead(frame, node)
        return own is not None and any(own.numbers_rows_of(it) for _, it in self._uses.get(node, ()))

    def is_third_axis(self, node: Node) -> bool:
        """For the `h * D` of `b * T * H * D + t * H * D + h * D`, which spans one row of one sample."""
        uses = self._uses.get(node)
        return uses is not None and all(
            (access.buffer, term.sizes) in self._third_axes for access, term in uses
        )

    @cached_property
    def _third_axes(self) -> set[tuple[str, tuple[str, ...]]]:
        """The buffers and sizes of the terms that have two more outside them."""
        axes = {
            (access.buffer, term.sizes): Counter(term.sizes) for access, term in self._steps if term.sizes
        }
        inner = set(axes)
        for _ in range(2):
            inner = {it for it in inner if any(it[0] == out[0] and axes[out] > axes[it] for out in inner)}
        return inner

    @cached_property
    def _uses(self) -> dict[Node, list[tuple[Access, Term]]]:
        """The terms that each product goes into."""
        found: dict[Node, list[tuple[Access, Term]]] = {}
        for step in self._steps:
            for node in step[1].via:
                found.setdefault(node, []).append(step)
        return found

    @cached_property
    def _steps(self) -> list[tuple[Access, Term]]:
        return [
            (it, term) for it in self.accesses for term in self._terms(it.frame, it.offset) if term.indices
        ]

    def _lead(self, frame: Frame, node: Node) -> Term | None:
        indexed = (term for term in self._terms(frame, node) if term.indices)
        return max(indexed, key=lambda term: len(term.sizes), default=None)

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
        if len(right) > 1 or right[0].indices or right[0].sizes:
            return []
        return [term._replace(divided=bool(term.indices and term.sizes)) for term in left]


def _atom(frame: Frame, node: Node) -> Term:
    # A helper may know the kernel's `params` by another name.
    member = last_name(node) if node.kind == "field_expression" else None
    name = member.text if member and len(member.text) > 1 else node.text
    if is_index(frame, node):
        return Term(indices=(name,))
    if frame.types.scopes.variable(node) or not is_fixed(frame, node):
        return Term(sizes=(name,))
    return Term()


def _times(left: Term, right: Term, node: Node) -> Term:
    if right.indices and not left.indices:
        left, right = right, left
    return Term(
        left.indices + right.indices,
        left.sizes + right.sizes,
        left.via | right.via | {node},
        left.divided or right.divided,
    )


def _element(access: Access) -> CType:
    return type_of(access.frame, access.pointer).deeper(-1)


def _holds_packs(access: Access) -> bool:
    """Blocks in raw bytes, or words of several weights each: 2^31 of them are more than any one tensor has."""
    words = _element(access)
    unsigned = words.is_integer and words.bits >= 32 and not words.signed
    return (unsigned and holds_weights(access.buffer)) or bool(cast_struct(access.frame, access.pointer))


def _holds_ids(element: CType) -> bool:
    if element.kind == "generic":
        return _ID_TYPE.search(element.name) is not None
    return element.is_integer and element.signed and element.bits >= 32


def _holds_reals(element: CType) -> bool:
    return element.is_float or (element.kind == "generic" and not _holds_ids(element))

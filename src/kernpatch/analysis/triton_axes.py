"""The terms of a Triton function's addresses, as steps along the axes of its buffers.

A stride is as long as the axes inside it, and the indices of the other terms show how long those are. So only the
outer terms of an address can pass 2^31.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kernpatch.analysis.expressions import operator
from kernpatch.analysis.extents import EXTENT, LONG_ROW, TILE
from kernpatch.analysis.host.python import called, parameters
from kernpatch.analysis.triton_launches import LAST, Launched
from kernpatch.analysis.triton_values import TritonValues, conversion, operands
from kernpatch.syntax.node import Node

_HINTS = ("multiple_of", "max_contiguous", "max_constancy")


class Term(NamedTuple):
    node: Node
    steps: float  # how far its indices go
    sizes: frozenset[str]  # the names that they are multiplied by


def unwrapped(node: Node) -> Node:
    while node.kind == "Parenthesized":
        node = node.children[0]
    return node


def factors(node: Node) -> list[Node]:
    node = unwrapped(node)
    multiplies = node.kind == "BinaryOperation" and operator(node) == "*"
    return [part for side in operands(node) for part in factors(side)] if multiplies else [node]


class Axes:
    def __init__(
        self, values: TritonValues, launched: Launched, count: Callable[[Node], float | None]
    ) -> None:
        """`count` gives how far a factor goes, or None if it is a size and no index."""
        self._values, self._launched, self._count = values, launched, count
        self._order = {name.text: at for at, (_, name) in enumerate(parameters(values.function))}

    def spans(self, address: Node) -> Iterator[tuple[Node, float]]:
        """The terms whose place among the axes is known, each with how far it reaches."""
        terms = [self._term(node) for node in self._terms(address)]
        call = address.enclosing("Call")
        # A block pointer or a helper adds terms of its own.
        whole = call is not None and called(call).startswith(("load", "store", "atomic_"))
        for term in (term for term in terms if term.sizes):
            if any(map(self._launched.is_reordered, term.sizes)):
                continue
            inner: dict[frozenset[str], float] = {}
            for other in terms:
                if not other.sizes or self._is_outside(term, other):
                    inner[other.sizes] = max(inner.get(other.sizes, 1), other.steps)
            row = math.prod(inner.values()) * (1 if whole else EXTENT * TILE)
            if any(self._is_outside(other, term) for other in terms) or self._is_last(term):
                yield term.node, term.steps * (row if not self._is_last(term) else 1)
            elif stride := self._stride(term):
                vector = row == 1 and self._launched.axis(stride) is not None  # one element for each step
                yield term.node, term.steps * (1 if vector else max(row, LONG_ROW))

    def buffers(self, address: Node) -> list[str]:
        """The parameters that it starts from, and the tensors whose strides it takes."""
        terms = self._terms(address)
        axes = (self._launched.axis(part.text) for term in terms for part in factors(term))
        own = [term.text for term in terms if term.text in self._order and term.text in self._values.pointers]
        return own + [axis.tensor for axis in axes if axis]

    def _terms(self, address: Node) -> list[Node]:
        pending, seen = [address], {address}
        found = []
        while pending:
            node = pending.pop()
            converted = conversion(node)
            adds = node.kind == "BinaryOperation" and operator(node) in ("+", "-")
            passes = adds or node.kind in ("Name", "Parenthesized", "Subscript") or called(node) in _HINTS
            parts = converted[:1] if converted else self._values.sources(node) if passes else []
            given = node.kind == "Name" and any(it.value is None for it in self._values.reaching(node))
            if given or not parts:
                found.append(node)
            pending += [part for part in parts if part not in seen]
            seen.update(parts)
        return found

    def _term(self, node: Node) -> Term:
        counts = {part: self._count(part) for part in factors(node)}
        sizes = frozenset(part.text for part, count in counts.items() if count is None)
        known = [count for count in counts.values() if count is not None]
        if len(counts) == 1 and not known:
            return Term(node, 1, frozenset())  # the pointer, or a fixed distance
        return Term(node, min(math.prod(known), max([*known, EXTENT])), sizes)

    def _stride(self, term: Term) -> str | None:
        named = [size for size in term.sizes if "stride" in size.lower() or self._launched.axis(size)]
        return named[0] if len(named) == len(term.sizes) == 1 and named[0] in self._order else None

    def _is_last(self, term: Term) -> bool:
        axis = self._launched.axis(self._stride(term) or "")
        return axis is not None and axis.number == LAST - 1

    def _is_outside(self, outer: Term, inner: Term) -> bool:
        """By the launch; else strides are listed from the outside in, and `h * w` lies outside `w`."""
        first, second = self._stride(outer), self._stride(inner)
        if first and not second:
            return bool(inner.sizes) and not any("stride" in size.lower() for size in inner.sizes)
        if not first or not second:
            return outer.sizes > inner.sizes > frozenset()
        axes = self._launched.axis(first), self._launched.axis(second)
        if axes[0] and axes[1]:
            return axes[0].number < axes[1].number
        return self._order[first] < self._order[second]

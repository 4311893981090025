"""The terms of a Triton function's addresses, as steps along the axes of its buffers.

A stride is as long as the axes inside it, and the indices of the other terms show how long those are. So only the
outer terms of an address can pass 2^31.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kernpatch.analysis.expressions import operator
from kernpatch.analysis.extents import EXTENT, LONG_ROW, TILE, holds_ids
from kernpatch.analysis.host.python import called, parameters
from kernpatch.analysis.triton_launches import LAST, Launched
from kernpatch.analysis.triton_values import TritonValues, conversion, operands
from kernpatch.syntax.node import Node

_WALKS = ("program_id", "load", "arange", "range", "static_range")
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


def _is_whole(address: Node) -> bool:
    """A block pointer or a helper adds terms of its own."""
    call = address.enclosing("Call")
    return call is not None and called(call).startswith(("load", "store", "atomic_"))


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
        whole = _is_whole(address)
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

    def minor(self, addresses: list[Node]) -> set[Node]:
        """Those in a buffer of ids, or in one that lacks an axis of another, as a value for each row does."""
        own: dict[Node, frozenset[str]] = {it: self._walks(it) for it in addresses if _is_whole(it)}
        buffers = {it: frozenset(self.buffers(it)) for it in addresses}
        pointers = {it: names & self._order.keys() & self._values.pointers for it, names in buffers.items()}
        small = {
            address
            for address, walks in own.items()
            for other, more in own.items()
            if walks < more and any("arange" in it for it in more - walks)
            if pointers[address] and pointers[address].isdisjoint(pointers[other])
        }
        large = {name for it in addresses if it not in small for name in pointers[it]}
        ids = {it for it in own if pointers[it] and all(map(holds_ids, pointers[it]))}
        if not any(self._term(node).sizes for it in addresses if it not in ids for node in self._terms(it)):
            # With no other rows in sight, only a table that is looked up is taken to be small.
            ids = {it for it in ids if any(called(part) == "load" for part in self._parts(it))}
        return ids | {it for it in small if pointers[it].isdisjoint(large)}

    def _walks(self, address: Node) -> frozenset[str]:
        """All that makes it vary: program ids, tiles, loops, loaded values and what other calls give."""
        parts = self._parts(address)
        calls = (it for it in parts if it.kind == "Call" and not conversion(it))
        bindings = (binding for it in parts if it.kind == "Name" for binding in self._values.reaching(it))
        carried = (it.statement for it in bindings if it.updates and it.statement.enclosing("For", "While"))
        return frozenset(
            it.text for it in (*carried, *(c for c in calls if called(c) in _WALKS or not operands(c)))
        )

    def _parts(self, node: Node) -> set[Node]:
        pending, seen = [node], set()
        while pending:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                converted = conversion(node)
                pending += converted[:1] if converted else self._values.sources(node)
        return seen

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

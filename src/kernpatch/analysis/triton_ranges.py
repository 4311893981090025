"""Which products in the addresses of a Triton function can pass 2^31."""

from collections.abc import Iterator
from typing import NamedTuple

from kernpatch.analysis.expressions import operator
from kernpatch.analysis.extents import EXTENT, LIMIT, LONG_ROW, TILE, by_name, is_tile
from kernpatch.analysis.host.python import argument
from kernpatch.analysis.messages import shown
from kernpatch.analysis.triton_values import TritonValues, called, conversion, language_of, operands
from kernpatch.syntax.node import Node

_MAX_DEPTH = 60


class Size(NamedTuple):
    value: float
    indices: frozenset[Node] = frozenset()  # the program ids, loads and parameters that it is made from
    fixed: bool = False  # a tile, or a place in one


class Product(NamedTuple):
    node: Node
    factor: Node  # the first one that is an index
    indices: list[Node]
    reason: str


def unwrapped(node: Node) -> Node:
    while node.kind == "Parenthesized":
        node = node.children[0]
    return node


class TritonRanges:
    def __init__(self, values: TritonValues) -> None:
        self.values = values
        self.ids = [c for c in values.calls if called(c) == "program_id" and language_of(c) is not None]
        self._known: dict[Node, Size] = {}

    def products(self) -> Iterator[Product]:
        """Those that go into an address, in the order in which they are computed."""
        pending, seen = list(self.values.addresses), set()
        while pending:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                converted = conversion(node)
                if converted and "int32" not in converted[1].text:
                    pending.append(converted[0])  # `(row * n).to(tl.int64)` comes too late
                elif node.kind != "BinaryOperation" or operator(node) not in ("%", "&", "^"):
                    pending += self.values.sources(node)
        nodes = [node for node in seen if node.kind == "BinaryOperation" and operator(node) == "*"]
        flat = all(self.size(node).value <= LIMIT for node in nodes)
        for node in sorted(nodes, key=lambda node: (node.end, -node.start)):
            if reason := self._reason(node, flat=flat):
                factor = self._first_index(node)
                indices = sorted(self.size(factor).indices, key=lambda index: index.start)
                yield Product(node, factor, indices, f"`{shown(node)}` can pass 2^31, {reason}")

    def size(self, node: Node, depth: int = 0) -> Size:
        if node not in self._known:
            self._known[node] = Size(1, fixed=True)  # what a definition in terms of itself sees
            self._known[node] = self._size(node, depth + 1) if depth < _MAX_DEPTH else Size(EXTENT)
        return self._known[node]

    def _reason(self, product: Node, *, flat: bool) -> str | None:
        index, other = sorted(operands(product), key=lambda side: not self.size(side).indices)
        indices = self.size(index).indices
        if not indices or self._rejoins(index, other):
            return None
        if self.size(product).value > LIMIT:
            what = "a program id" if any(found in self.ids for found in indices) else "a loaded index"
            return f"as {what} times `{shown(other)}`"
        # A count of 2^31 or more arrives as a 64-bit argument, so nothing limits a kernel over all elements.
        whole = flat and len(self.ids) == 1 and self._origin(index) is self.ids[0]
        along_x = whole and getattr(argument(self.ids[0], 0, "axis"), "text", "") == "0"
        if along_x and unwrapped(other).kind != "Integer" and self.size(other).fixed:
            return "as it counts all the elements of a tensor"
        return None

    def _rejoins(self, index: Node, size: Node) -> bool:
        """The `b * n` of `b = pid // n`."""
        value = self._origin(index)
        return operator(value) == "//" and unwrapped(operands(value)[1]).text == unwrapped(size).text

    def _origin(self, node: Node) -> Node:
        """What a name stands for, without conversions."""
        for _ in range(_MAX_DEPTH):
            converted = conversion(node)
            named = node.kind in ("Name", "Parenthesized") and self.values.sources(node)
            if not converted and not (named and len(named) == 1):
                break
            node = converted[0] if converted else self.values.sources(node)[0]
        return node

    def _first_index(self, node: Node) -> Node:
        while (inner := unwrapped(node)).kind == "BinaryOperation" and operator(inner) == "*":
            node = next(side for side in operands(inner) if self.size(side).indices)
        return node

    def _is_tile(self, name: Node) -> bool:
        """Sizes and strides are `constexpr` as often as tiles are, so only the name tells them apart."""
        text = name.text
        given = any(binding.value is None for binding in self.values.reaching(name))
        return is_tile(text) and (text in self.values.constants or (text.isupper() and not given))

    def _size(self, node: Node, depth: int) -> Size:
        if node.kind == "Integer":
            return Size(int(node.text, 0), fixed=True)
        if node in self.ids or (called(node) == "load" and language_of(node) is not None):
            return Size(EXTENT, frozenset([node]))
        if called(node) in ("arange", "static_range") or (node.kind == "Name" and self._is_tile(node)):
            return Size(TILE, fixed=True)
        converted = conversion(node)
        parts = [
            self.size(part, depth) for part in (converted[:1] if converted else self.values.sources(node))
        ]
        if node.kind == "Name" and (not parts or any(b.value is None for b in self.values.reaching(node))):
            parts.append(Size(by_name(node.text)))
        if not parts or (called(node) == "cdiv" and max(part.value for part in parts) <= LIMIT):
            return Size(EXTENT)
        indices = frozenset().union(*(part.indices for part in parts))
        value, op = (
            max(part.value for part in parts),
            operator(node) if node.kind == "BinaryOperation" else "",
        )
        if op == "*":
            value = _multiplied(*parts)
        elif op in ("%", "&"):
            value = min(part.value for part in parts)
        elif op in ("//", ">>"):
            value = max(min(parts[0].value, EXTENT), parts[0].value / max(parts[1].value, 1))
        elif node.kind == "Name" and value <= LIMIT and by_name(node.text) < EXTENT:
            value = min(value, by_name(node.text))
        return Size(value, indices, all(part.fixed for part in parts))


def _multiplied(left: Size, right: Size) -> float:
    tiles = [side for side in (left, right) if side.fixed and side.value < LONG_ROW]
    if len(tiles) == 2:
        return min(left.value * right.value, TILE)
    other = right if left in tiles else left
    # An index times a tile is still a place along one extent.
    return (
        other.value
        if tiles and other.indices and other.value <= EXTENT
        else min(left.value * right.value, 2**100)
    )

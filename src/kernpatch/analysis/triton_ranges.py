"""Which products in the addresses of a Triton function can pass 2^31."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from kernpatch.analysis.expressions import operator
from kernpatch.analysis.extents import EXTENT, LIMIT, LONG_ROW, TILE, by_name, is_tile
from kernpatch.analysis.host.python import argument, called, parameters
from kernpatch.analysis.messages import shown
from kernpatch.analysis.triton_values import (
    TritonValues,
    conversion,
    is_wide_type,
    language_of,
    operands,
)
from kernpatch.syntax.node import Node

_MAX_DEPTH = 60
# The stride of one of the axes within a token, and what the tensor's other strides are named after.
_WITHIN_TOKEN = re.compile(r"(.+?)(?:(heads?|hn?|groups?|g)|(?:head_?)?dim|head_?size|h?d)(?:_stride)?")
_TOKEN = re.compile(r".*(bs|tokens?|seq)(_stride)?")
_NOT_ELEMENTS = re.compile(
    r"(?i)(?!\w*(elem|numel))(\w*_)?(batch(es)?|bsz?|seqs|reqs|requests|tokens?|vocab|top_?k)(_\w*)?"
)
_INDEX_NAME = re.compile(r"(?i)idx|ind(ex|ices)|(\b|_)ids?(\b|_)|page|slot|block|token")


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
        integers = self._reached(self.values.addresses, late=False)
        nodes = [
            node
            for node in self._reached(self.values.addresses, late=True)
            if node.kind == "BinaryOperation" and operator(node) == "*"
            if node in integers or self._is_whole(node, integers)
        ]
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

    def _reached(self, roots: list[Node], *, late: bool) -> set[Node]:
        """What they are made from. With `late`, also behind `(row * n).to(tl.int64)`, which comes too late."""
        pending, seen = list(roots), set()
        while pending:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                if converted := conversion(node):
                    pending += converted[:1] if late and is_wide_type(converted[1]) else ()
                elif node.kind != "BinaryOperation" or operator(node) not in ("%", "&", "^"):
                    pending += self.values.sources(node)
        return seen

    def _is_whole(self, product: Node, integers: set[Node]) -> bool:
        """Whether a product that is converted afterwards is one of integers, and no coordinate times a size."""
        parts = self._reached([product], late=False)
        for part in parts:
            converted = conversion(part)
            if (
                part.kind == "Float"
                or operator(part) == "/"
                or (converted and "int" not in converted[1].text)
            ):
                return False
            if part.kind == "Name" and "scale" in part.text.lower():
                return False
        loads = (part for part in parts - integers if called(part) == "load")
        return "stride" in product.text.lower() or all(
            any(_INDEX_NAME.search(binding.name) for binding in self.values.made_by.get(load, ()))
            for load in loads
        )

    @cached_property
    def _token_strides(self) -> set[str]:
        """Those within one token: of `stride_t, stride_h, stride_d`, only the first spans the tensor."""
        names = [name.text for _, name in parameters(self.values.function)]
        names = [name if "stride" in name else "" for name in names]
        found: set[str] = set()
        for at in reversed(range(1, len(names))):
            if axis := _WITHIN_TOKEN.fullmatch(names[at]):
                before = [name for name in names[:at] if name.startswith(axis[1])]
                after = [name for name in names[at + 1 : at + 2] if name.startswith(axis[1])]
                inner = found.issuperset(after) and bool(
                    after or not axis[2] or _TOKEN.fullmatch(names[at - 1])
                )
                # Where no outer stride is used, one index runs over the batch and the heads together.
                if inner and names[at - 1] in before and any(map(self.values.mentions.get, before)):
                    found.add(names[at])
        return found

    @cached_property
    def _column_strides(self) -> set[str]:
        """The second of a table's two strides, where a loaded index picks the row."""
        tensors = defaultdict(list)
        for _, name in parameters(self.values.function):
            if "stride" in (stem := name.text.rpartition("_")[0]):
                tensors[stem].append(name.text)
        return {
            strides[1]
            for stem, strides in tensors.items()
            if len(strides) == 2 and stem != "stride"
            for use in self.values.mentions[strides[0]]
            if use.parent and (indices := self.size(use.parent).indices) and indices.isdisjoint(self.ids)
        }

    def _counts_elements(self, index: Node) -> bool:
        """Unless it is tested against a count of requests or tokens."""
        for test in self.values.function.body.find("Comparison"):
            left, right = test.children[0], test.children[-1].children[-1]
            if index in self.size(left).indices and _NOT_ELEMENTS.fullmatch(right.text):
                return False
        return True

    def _reason(self, product: Node, *, flat: bool) -> str | None:
        index, other = sorted(operands(product), key=lambda side: not self.size(side).indices)
        indices = self.size(index).indices
        short = unwrapped(other).text in self._token_strides | self._column_strides
        if not indices or short or self._rejoins(index, other):
            return None
        if self.size(product).value > LIMIT:
            what = "a program id" if any(found in self.ids for found in indices) else "a loaded index"
            return f"as {what} times `{shown(other)}`"
        # A count of 2^31 or more arrives as a 64-bit argument, so nothing limits a kernel over all elements.
        whole = flat and len(self.ids) == 1 and self._origin(index) is self.ids[0]
        along_x = whole and getattr(argument(self.ids[0], 0, "axis"), "text", "") == "0"
        if along_x and unwrapped(other).kind != "Integer" and self.size(other).fixed:
            return "as it counts all the elements of a tensor" if self._counts_elements(self.ids[0]) else None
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

"""Which products in the addresses of a Triton function can pass 2^31."""

import math
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import permutations
from typing import NamedTuple

from kernpatch.analysis.expressions import operator
from kernpatch.analysis.extents import (
    EXTENT,
    FEW,
    LIMIT,
    LONG_ROW,
    SEQUENCES,
    TILE,
    by_name,
    holds_lengths,
    is_side_table,
    is_tile,
)
from kernpatch.analysis.host.python import argument, called, parameters
from kernpatch.analysis.messages import shown
from kernpatch.analysis.triton_axes import Axes, factors, unwrapped
from kernpatch.analysis.triton_launches import Launched
from kernpatch.analysis.triton_values import (
    TritonValues,
    conversion,
    is_wide_type,
    language_of,
    operands,
)
from kernpatch.syntax.node import Node

_MAX_DEPTH = 60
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
            for node in self._reached(self._data, late=True)
            if _multiplies(node)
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
    def _launched(self) -> Launched:
        return Launched(self.values)

    @cached_property
    def _axes(self) -> Axes:
        return Axes(self.values, self._launched, self._count)

    @cached_property
    def _spans(self) -> dict[Node, float]:
        """How far a product reaches, where the axes of its buffers show that. A part goes with its whole."""
        spans, unplaced = dict[Node, float](), set[Node]()
        for address in self._data:
            placed = dict(self._axes.spans(address))
            for term, span in placed.items():
                own = set(factors(term))
                for part in (it for it in term.find("BinaryOperation") if own.issuperset(factors(it))):
                    spans[part] = max(spans.get(part, 0), span)
            within = {part for term in placed for part in term.find("BinaryOperation")}
            unplaced |= self._reached([address], late=True) - within
        return {node: span for node, span in spans.items() if node not in unplaced}

    @cached_property
    def _data(self) -> list[Node]:
        """The addresses, less those in scales and in tables of rows or pointers, all far smaller than their data."""
        reached = self._reached(self.values.addresses, late=True)
        rows = (
            factor
            for node in filter(_multiplies, reached)
            if not self._is_innermost(node)
            for factor in factors(node)
            if any(self._count(other) is None for other in factors(node))
        )
        tables = {load for factor in rows for load in self.size(factor).indices}
        tables |= {
            unwrapped(converted[0])
            for call in self.values.calls
            if (converted := conversion(call)) and "pointer_type" in converted[1].text
        }
        kept = [it for it in self.values.addresses if it.enclosing("Call") not in tables]
        kept = [it for it in kept if not any(map(is_side_table, self._axes.buffers(it)))]
        minor = self._axes.minor(kept)
        return [it for it in kept if it not in minor]

    def _is_innermost(self, product: Node) -> bool:
        """The `index * stride` of a gather along a later axis, whose indices are as many as its results."""
        return any((axis := self._launched.axis(part.text)) and axis.number for part in factors(product))

    def _count(self, factor: Node) -> float | None:
        """How far an index or a tile goes. None for a size."""
        size, origin = self.size(factor), self._origin(factor)
        counter = called(origin) == "range"
        if not (size.indices or size.fixed or counter):
            made = self._reached([factor], late=True)
            return size.value if any(called(it) in ("arange", "range") for it in made) else None
        if origin in self._tile_numbers or (counter and self._counts_tiles(origin)):
            return min(size.value, EXTENT / TILE)
        return size.value if size.value > LIMIT else min(size.value, EXTENT)

    @cached_property
    def _tile_numbers(self) -> set[Node]:
        """The `i` of each `i * BLOCK` that is compared with a length."""
        tests = self.values.function.body.find("Comparison")
        return {
            self._origin(index)
            for node in self._reached([test.children[0] for test in tests], late=True)
            if _multiplies(node)
            for index, tile in permutations(operands(node))
            if tile.kind == "Name" and self._is_tile(tile)
        }

    def _counts_tiles(self, loop: Node) -> bool:
        """For `range(cdiv(n, BLOCK))`."""
        ends = (self._origin(end) for end in operands(loop)[:2])
        divisors = (operands(end)[1:] for end in ends if called(end) == "cdiv" or operator(end) == "//")
        return any(self.size(divisor).fixed for given in divisors for divisor in given)

    @cached_property
    def _sequence_ids(self) -> set[Node]:
        """The program ids that pick a length, as in `tl.load(seq_lens + pid)`."""
        sums = (unwrapped(it) for it in self.values.addresses)
        pairs = (operands(it) for it in sums if it.kind == "BinaryOperation" and operator(it) == "+")
        return {self._origin(index) for table, index in pairs if holds_lengths(table.text)}

    def _of_id(self, call: Node) -> float:
        axis = getattr(argument(call, 0, "axis"), "text", "")
        most = self._launched.programs(int(axis)) if axis.isdecimal() else EXTENT
        if most > 1 and call in self._sharing_ids:
            return EXTENT  # however few programs there are, their shares add up to the whole
        return min(most, SEQUENCES if call in self._sequence_ids else EXTENT)

    @cached_property
    def _sharing_ids(self) -> set[Node]:
        """The program ids that are multiplied by the length of their own loop, or by a share of `num_programs`."""
        loops = [call for call in self.values.calls if called(call) == "range"]
        ends = self._reached([end for loop in loops for end in operands(loop)[:2]], late=True)
        origins = set(map(self._origin, ends))
        return {
            self._origin(index)
            for node in self._reached(self.values.addresses, late=True)
            if _multiplies(node)
            for index, size in permutations(operands(node))
            if node in ends or (self._origin(size) in origins and "stride" not in size.text)
        }

    def _strides_the_grid(self, product: Node) -> bool:
        """For the start of `range(pid * BLOCK, n, num_programs * BLOCK)`, whose counter is as wide as `n`."""
        loops = (operands(call) for call in self.values.calls if called(call) == "range")
        return not self._launched.is_uncapped(0) and any(
            product in self._reached(given[:1], late=False)
            and any(called(it) == "num_programs" for it in self._reached(given[2:], late=False))
            for given in loops
        )

    def _is_flat_id(self, node: Node) -> bool:
        """For `program_id(1) * num_programs(0)`, which is still the number of a program."""
        return _multiplies(node) and any(called(self._origin(it)) == "num_programs" for it in operands(node))

    def _is_long(self, index: Node) -> bool:
        """Whether it is loaded from a tensor that each launch makes 64-bit."""
        load = self._origin(index)
        while load.kind == "Subscript":
            load = self._origin(load.children[0])
        address = argument(load, 0, "pointer") if called(load) == "load" else None
        if address is None or any(map(conversion, self._reached([index], late=False))):
            return False
        return any(map(self._launched.holds_longs, self._axes.buffers(address)))

    def _counts_elements(self, index: Node) -> bool:
        """Unless it is tested against a count of requests or tokens, or the length of one axis."""
        for test in self.values.function.body.find("Comparison"):
            left, right = test.children[0], test.children[-1].children[-1]
            few = _NOT_ELEMENTS.fullmatch(right.text) or self._launched.is_one_extent(right.text)
            if few and index in self.size(left).indices:
                return False
        return True

    def _reason(self, product: Node, *, flat: bool) -> str | None:
        index, other = sorted(operands(product), key=lambda side: not self.size(side).indices)
        indices = self.size(index).indices
        short = self._spans.get(product, math.inf) <= LIMIT
        if not indices or short or self._rejoins(index, other) or self._is_long(index):
            return None
        if self.size(product).value > LIMIT:
            what = "a program id" if any(found in self.ids for found in indices) else "a loaded index"
            return f"as {what} times `{shown(other)}`"
        # A count of 2^31 or more arrives as a 64-bit argument, so nothing limits a kernel over all elements.
        if not flat or unwrapped(other).kind == "Integer" or not self.size(other).fixed:
            return None
        whole = any(map(self._is_flat_id, self._reached([index], late=False)))
        if not whole and len(self.ids) == 1 and self._origin(index) is self.ids[0]:
            along_x = getattr(argument(self.ids[0], 0, "axis"), "text", "") == "0"
            whole = along_x and self._launched.programs(0) > 1 and not self._strides_the_grid(product)
        counts = whole and all(map(self._counts_elements, indices)) and not self._numbers_rows(product)
        return "as it counts all the elements of a tensor" if counts else None

    def _numbers_rows(self, product: Node) -> bool:
        """Whether it is multiplied by a tile again, so that each of its steps is a row."""
        return any(
            self._is_tile(size) and product in self._reached([index], late=False)
            for node in filter(_multiplies, self._reached(self.values.addresses, late=True))
            for index, size in permutations(operands(node))
        )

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

    def _is_window_step(self, name: str) -> bool:
        """For the `stride_h` of a convolution or a pool, which comes with a `padding_h` or a `dilation_h`."""
        kin = {name.replace("stride", word) for word in ("pad", "padding", "dilation")} - {name}
        return any(other.text in kin for _, other in parameters(self.values.function)) if kin else False

    def _size(self, node: Node, depth: int) -> Size:
        if node.kind == "Integer":
            return Size(int(node.text, 0), fixed=True)
        if node in self.ids or (called(node) == "load" and language_of(node) is not None):
            return Size(self._of_id(node) if node in self.ids else EXTENT, frozenset([node]))
        if called(node) in ("arange", "static_range") or (node.kind == "Name" and self._is_tile(node)):
            return Size(TILE, fixed=True)
        converted = conversion(node)
        parts = [
            self.size(part, depth) for part in (converted[:1] if converted else self.values.sources(node))
        ]
        if node.kind == "Name" and (not parts or any(b.value is None for b in self.values.reaching(node))):
            given = self._launched.constant(node.text)
            most = (
                by_name(node.text)
                if "stride" in node.text.lower()
                else min(by_name(node.text), self._launched.most(node.text))
            )
            most = FEW if self._is_window_step(node.text) else most
            parts.append(Size(most) if given is None else Size(given, fixed=True))
        if not parts or (called(node) == "cdiv" and max(part.value for part in parts) <= LIMIT):
            return Size(EXTENT)
        indices = frozenset().union(*(part.indices for part in parts))
        value, op = (
            max(part.value for part in parts),
            operator(node) if node.kind == "BinaryOperation" else "",
        )
        if op == "*" and self._is_flat_id(node) and indices:
            value = min(_multiplied(*parts), EXTENT)
        elif op == "*":
            value = _multiplied(*parts)
        elif op in ("%", "&"):
            value = min(part.value for part in parts)
        elif op in ("//", ">>"):
            value = max(min(parts[0].value, EXTENT), parts[0].value / max(parts[1].value, 1))
        elif node.kind == "Name" and value <= LIMIT and by_name(node.text) < EXTENT:
            value = min(value, by_name(node.text))
        return Size(value, indices, all(part.fixed for part in parts))


def _multiplies(node: Node) -> bool:
    return node.kind == "BinaryOperation" and operator(node) == "*"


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

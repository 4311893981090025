"""The kinds of call that return a view. The tables give each library's names for them."""

import re
from collections.abc import Callable, Iterator, Sequence
from math import prod

from kernpatch.analysis.tensors.builder import Builder, Call, literal
from kernpatch.analysis.tensors.graph import Facts, Layouts, Value
from kernpatch.analysis.tensors.layouts import INFERRED, Layout, Sizes, views
from kernpatch.analysis.tensors.sizes import is_literal
from kernpatch.syntax.node import Node

_INDEX_TENSOR = re.compile(r"mask|ind(ex|ices)|perm|ids$|idxs|order", re.IGNORECASE)


def _along(b: Builder, call: Call, dim: Value | int | None, step: Callable[[Layout, int], Layout]) -> Value:
    """`step` on one dim of the receiver, or on each in turn if the code does not say which."""
    known = dim if isinstance(dim, int) else literal(dim)

    def transfer(layouts: Layouts) -> Iterator[Layout]:
        for layout in layouts:
            axes = range(layout.rank) if known is None else [layout.axis(known)]
            yield from (step(layout, axis) for axis in axes if axis is not None)

    return b.derive(call.node, call.operands[:1], transfer, view=True)


def _smaller(value: Value) -> Value:
    value.shrinks = True
    return value


def same(b: Builder, call: Call) -> Value:
    return b.each(call.node, call.operands[0], lambda layout: layout)


def swap_last(b: Builder, call: Call) -> Value:
    return b.each(
        call.node, call.operands[0], lambda x: x.swap(x.rank - 2, x.rank - 1) if x.rank > 1 else None
    )


def swap_matrix(b: Builder, call: Call) -> Value:
    return b.each(call.node, call.operands[0], lambda x: x.swap(0, 1) if x.rank == 2 else None)


def reverse(b: Builder, call: Call) -> Value:
    return b.each(call.node, call.operands[0], lambda x: x.pick(reversed(range(x.rank))))


def swap(b: Builder, call: Call) -> Value | None:
    one, other = call.get(1, "dim0", "axis1"), call.get(2, "dim1", "axis2")
    if one is None or other is None or len(call.operands) > 3:
        return None
    if literal(other) is None:
        one, other = other, one
    dim = literal(other)
    second = -1 if dim is None else dim
    usable = b.each(call.node, call.operands[0], lambda x: None if x.axis(second) is None else x)
    inner = Call(call.node, call.name, call.path, [usable])
    return _along(b, inner, one, lambda x, axis: x.swap(axis, second % x.rank))


def permute(b: Builder, call: Call) -> Value:
    given = call.operands[1:] or list(call.keywords.values())
    if not given:
        return reverse(b, call)
    dims = [literal(dim) for dim in given[0].facts.items or given]
    order = [dim % len(dims) for dim in dims if dim is not None]
    if sorted(order) != list(range(len(dims))):
        return b.suspect(call.node, "", call.operands[0])
    fallback = b.graph.any_rank(b.graph.clock + 1)

    def transfer(layouts: Layouts) -> list[Layout]:
        fitting = [x for x in layouts if x.rank == len(order)] or [
            x for x in fallback if x.rank == len(order)
        ]
        return [x.pick(order)._replace(guess=0) for x in fitting]

    return b.derive(call.node, call.operands[:1], transfer, view=True)


def move(b: Builder, call: Call) -> Value:
    source, target = literal(call.get(1, "source")), literal(call.get(2, "destination"))
    if source is None or target is None:
        return b.suspect(call.node, "", call.operands[0])

    def step(layout: Layout) -> Layout | None:
        start, end = layout.axis(source), layout.axis(target)
        if start is None or end is None:
            return None
        order = [i for i in range(layout.rank) if i != start]
        return layout.pick([*order[:end], start, *order[end:]])

    return b.each(call.node, call.operands[0], step)


def narrow(b: Builder, call: Call) -> Value | None:
    if (length := call.get(3, "length")) is None:
        return None
    size = b.size(length)
    return _smaller(_along(b, call, call.get(1, "dim"), lambda x, axis: x.resize(axis, size)))


def select(b: Builder, call: Call) -> Value:
    return _smaller(_along(b, call, call.get(1, "dim") or 0, Layout.drop))


def first(b: Builder, call: Call) -> Value:
    return _smaller(_along(b, call, 0, Layout.drop))


def chunk(b: Builder, call: Call) -> Value:
    count, key = call.get(1, "chunks"), b.graph.clock

    def step(layout: Layout, axis: int) -> Layout:
        parts = b.size(count) if count and call.name == "chunk" else b.symbols.named(key)
        return layout.resize(axis, max(1, b.symbols.divide(layout.sizes[axis], parts)))

    return b.new(call.node, Facts(element=_smaller(_along(b, call, call.get(2, "dim", "axis") or 0, step))))


def unbind(b: Builder, call: Call) -> Value:
    return b.new(call.node, Facts(element=select(b, call)))


def squeeze(b: Builder, call: Call) -> Value:
    if (dim := call.get(1, "dim", "axis")) is None:
        return b.each(
            call.node, call.operands[0], lambda x: x.pick(i for i, n in enumerate(x.sizes) if n != 1)
        )
    return _along(b, call, dim, Layout.squeeze)


def unsqueeze(b: Builder, call: Call) -> Value:
    dim = literal(call.get(1, "dim", "axis")) or 0
    return b.each(
        call.node, call.operands[0], lambda x: None if (at := x.axis(dim, 1)) is None else x.unsqueeze(at)
    )


def expand(b: Builder, call: Call) -> Value:
    """Only dims known to have size 1, and new ones, are taken to grow."""
    given = (
        call.operands[1:2]
        if call.name.endswith("_as") or call.name == "broadcast_left"
        else call.operands[1:]
    )
    if given and given[0].facts.items is not None:
        given = given[:1]  # tch's `implicit` follows
    if call.name == "expand_as" and given:
        given = [b.new(call.node, Facts(shape_of=(given[0], slice(None))))]
    key = b.graph.clock

    def step(layout: Layout, sized: bool = True) -> Layout | None:
        sizes = b.shape(given, layout.guess) if sized else None
        if call.name == "broadcast_left":
            if layout.guess == 1:
                return None  # what is spread over a batch is a matrix at least
            return layout.expand((*(sizes or [b.symbols.named(key)]), *layout.sizes))
        if sizes is None:
            grown = [b.symbols.named(key, i) if n == 1 else n for i, n in enumerate(layout.sizes)]
            return layout.expand(grown if 1 in layout.sizes else [b.symbols.named(key), *grown])
        wider = layout.expand(sizes)
        if wider and wider.contiguous and layout.guess and layout.rank == len(sizes):
            return None  # a lower rank explains the call better
        return wider._replace(guess=0) if wider and INFERRED not in wider.sizes else None

    def transfer(layouts: Layouts) -> list[Layout | None]:
        # To the shape of a tensor of unknown rank, no guess may fit. Something grows all the same.
        return [*_fewest_new(list(map(step, layouts)), layouts)] or [step(x, sized=False) for x in layouts]

    return b.derive(call.node, call.operands[:1], transfer, view=True)


def _fewest_new(results: list[Layout | None], inputs: Layouts) -> list[Layout]:
    """Of an unknown rank, the highest that fits: a broadcast seldom adds more dims than it must."""
    pairs = [(x, result) for x, result in zip(inputs, results, strict=True) if result]
    if len({result.rank for _, result in pairs}) > 1:
        return [result for _, result in pairs]
    best = max((x.guess for x, _ in pairs), default=0)
    return [result for x, result in pairs if x.guess in (0, best)]


def scattered(b: Builder, call: Call) -> Value:
    """A view with strides of its own: `unfold`, `diagonal`, or a function that the caller describes."""
    return b.suspect(call.node, "", call.operands[0] if call.operands else None)


def target_shape(b: Builder, call: Call) -> Callable[[Layout], Sizes | None]:
    """The shape that a `view` or one of its kin asks for, given its receiver's layout."""
    if call.name.endswith("_as") and len(call.operands) > 1:
        other = [b.new(call.node, Facts(shape_of=(call.operands[1], slice(None))))]
        return lambda layout: b.shape(other, layout.guess)
    if call.name == "flat_view":
        return lambda layout: (*layout.sizes[:1], INFERRED)
    if call.name == "unflatten":
        dim, parts = literal(call.get(1, "dim")), call.get(2, "sizes")

        def split(layout: Layout) -> Sizes | None:
            axis, sizes = None if dim is None else layout.axis(dim), b.shape([parts]) if parts else None
            if axis is None or sizes is None:
                return None
            return (*layout.sizes[:axis], *sizes, *layout.sizes[axis + 1 :])

        return split
    if call.name.startswith("flatten"):
        return lambda layout: flattened(call, layout)
    given = call.operands[1:] or list(call.keywords.values())
    return lambda layout: b.shape(given, layout.guess)


def flattened(call: Call, layout: Layout) -> Sizes | None:
    start, end = call.get(1, "start_dim"), call.get(2, "end_dim")
    if call.name == "flatten_to":
        start, end = None, start
    first_dim, last_dim = literal(start) if start else 0, literal(end) if end else -1
    if first_dim is None or last_dim is None:
        return None
    low, high = layout.axis(first_dim), layout.axis(last_dim)
    if low is None or high is None or low > high:
        return None
    return (*layout.sizes[:low], prod(layout.sizes[low : high + 1]), *layout.sizes[high + 1 :])


def reshape(b: Builder, call: Call) -> Value:
    """PyTorch's: a view whenever there is one, else a copy. `view` gives the same once it works."""
    target, inferred = target_shape(b, call), b.symbols.named(b.graph.clock)
    keeps_guess = call.name in ("flatten", "unflatten")

    def transfer(layouts: Layouts) -> Iterator[Layout]:
        for layout in layouts:
            if (sizes := target(layout)) is not None:
                copy = layout.packed([inferred if size == INFERRED else size for size in sizes])
                for result in views(layout, sizes, inferred):
                    varies = keeps_guess or any(target(x) != sizes for x in layouts[:2])
                    guess = layout.guess if varies or (result and not result.contiguous) else 0
                    yield (result or copy)._replace(guess=guess)

    return b.derive(call.node, call.operands[:1], transfer, view=True)


def _length(b: Builder, item: Value, size: int) -> int:
    """How much a range keeps of a dim of `size`."""
    assert item.facts.range
    low, high, step = item.facts.range
    start, end = b.size(low) if low else 0, b.size(high) if high else size
    if start < 0 and (end < 0 or not high):
        length = (end if high else 0) - start
    else:
        start, end = (b.symbols.add(size, n) if n < 0 else n for n in (start, end))
        length = b.symbols.subtract(min(end, size) if is_literal(size) and is_literal(end) else end, start)
    every = abs(b.size(step)) if step else 1
    if is_literal(length) and every:
        return max(1, -(-length // every))
    return b.symbols.divide(length, every)


def index(b: Builder, node: Node, source: Value, items: Sequence[Value]) -> Value | None:
    """`x[i, a:b, ..., None]`. None if a tensor is among the indices, which makes a copy."""
    for item in items:
        facts = item.facts
        plain = facts.range or facts.literal or facts.number is not None
        if not plain and (facts.library or facts.items is not None or _INDEX_TENSOR.search(item.node.text)):
            return None
    taken = sum(item.facts.literal not in ("None", "...") for item in items)

    def step(layout: Layout) -> Layout | None:
        spare, axis = layout.rank - taken, 0
        if spare < 0:
            return None
        for item in items:
            if item.facts.literal == "...":
                axis += spare
            elif item.facts.literal == "None":
                layout, axis = layout.unsqueeze(axis), axis + 1
            elif axis >= layout.rank:
                return None
            elif item.facts.range:
                every = item.facts.range[2]
                size = _length(b, item, layout.sizes[axis])
                layout, axis = layout.resize(axis, size, b.size(every) if every else 1), axis + 1
            else:
                layout = layout.drop(axis)
        return layout

    return _smaller(b.each(node, source, step))


def index_call(b: Builder, call: Call) -> Value | None:
    if len(call.operands) != 2:
        return None
    source, indices = call.operands
    return index(b, call.node, source, indices.facts.items or [indices])


def slice_call(b: Builder, call: Call) -> Value:
    """ATen's `slice(dim, start, end, step)`."""
    low, high, every = (None if v is None or v.facts.literal else v for v in map(call.get, (2, 3, 4)))
    item, step = b.new(call.node, Facts(range=(low, high, every))), b.size(every) if every else 1
    return _smaller(
        _along(b, call, call.get(1) or 0, lambda x, at: x.resize(at, _length(b, item, x.sizes[at]), step))
    )

"""The kinds of call that return a new tensor or a fact about one, and the index of all kinds."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from math import prod

from kernpatch.analysis.tensors import orders, views
from kernpatch.analysis.tensors.builder import Builder, Call, literal, members
from kernpatch.analysis.tensors.graph import Check, Facts, Layouts, Value, upstream
from kernpatch.analysis.tensors.layouts import INFERRED, Layout, packed, solve
from kernpatch.syntax.node import Node

Producer = Callable[[Builder, Call], Value | None]  # None: not the call that the table means


def copy(b: Builder, call: Call) -> Value | None:
    if call.method and not all("contiguous_format" in value.node.text for value in call.arguments):
        return orders.in_format(b, call)
    value = b.alias(call.node, call.operands[0])
    value.facts, value.repaired = Facts(), b.graph.strided(value)
    b.graph.set_copied([value], True)
    b.graph.copies.append(value)
    return value


def fresh(b: Builder, call: Call) -> Value:
    return b.packed(call.node)


def filled(b: Builder, call: Call) -> Value:
    given = call.operands[call.method :]
    sizes = b.shape(given[:1] if given and (members(given[0]) or given[0].facts.shape_of) else given)
    if not sizes or INFERRED in sizes:
        return b.packed(call.node)
    if "order" in call.keywords and call.keywords["order"].node.text.strip("'\"") == "F":
        return b.fixed(call.node, (packed(sizes[::-1]).pick(reversed(range(len(sizes)))),))
    return b.fixed(call.node, (packed(sizes),))


def shaped(b: Builder, call: Call) -> Value:
    """candle's constructors that end in a shape and a device."""
    return filled(b, Call(call.node, call.name, call.path, call.operands[-2:-1]))


def allocate(b: Builder, call: Call) -> Value:
    value = filled(b, call)
    value.facts.fresh = True
    return value


def convert(b: Builder, call: Call) -> Value:
    """A conversion returns its input, unless the code shows that there is something to convert."""
    if call.name == "to_dtype" and (wanted := _dtype(call.node)):
        straight = takewhile(lambda value: len(value.sources) <= 1, upstream(call.operands[0]))
        typed = next((v for v in straight if v.label in ("`to_dtype`", "`zeros`", "`ones`")), None)
        if typed and _dtype(typed.node) not in (None, wanted):
            return same_shape(b, call)
    return orders.in_format(b, call) or views.same(b, call)


def _dtype(call: Node) -> str | None:
    arguments = call.field("arguments")
    found = re.search(r"\bDType::(\w+)(,|\s*\)$)", arguments.text) if arguments else None
    return found[1] if found else None


def same_shape(b: Builder, call: Call) -> Value:
    return b.each(call.node, call.operands[0], Layout.packed, view=False)


def _unrelated(b: Builder, call: Call, source: Value, dims: slice = slice(None)) -> Value:
    """Contiguous and of the rank of `source`, with other sizes in `dims`."""
    key = b.graph.clock

    def step(layout: Layout) -> Layout:
        changed = range(layout.rank)[dims]
        return layout.packed(
            [b.symbols.named(key, i) if i in changed else n for i, n in enumerate(layout.sizes)]
        )

    return b.each(call.node, source, step, view=False)


def same_rank(b: Builder, call: Call) -> Value:
    return _unrelated(b, call, call.operands[0])


def cached(b: Builder, call: Call) -> Value:
    """A key-value cache returns what it holds for each tensor that it is given."""
    return b.new(call.node, Facts(items=[_unrelated(b, call, value) for value in call.operands]))


def projection(b: Builder, call: Call) -> Value:
    return _unrelated(b, call, call.operands[0], slice(-1, None))


def _broadcast(b: Builder, layout: Layout, others: Layouts, key: int) -> list[int]:
    known = others[0].sizes if len({x.rank for x in others}) == 1 else None
    if known is None:
        return [b.symbols.named(key, i) if size == 1 else size for i, size in enumerate(layout.sizes)]
    rank = max(layout.rank, len(known))
    mine, theirs = ((1,) * (rank - len(sizes)) + sizes for sizes in (layout.sizes, known))
    return [other if size == 1 else size for size, other in zip(mine, theirs, strict=True)]


def binary(b: Builder, call: Call) -> Value:
    """candle's broadcasting arithmetic: always contiguous."""
    if len(call.operands) < 2:
        return same_shape(b, call)
    key, others = b.graph.clock, b.graph.layouts(call.operands[1])
    return b.each(call.node, call.operands[0], lambda x: x.packed(_broadcast(b, x, others, key)), view=False)


def elementwise(b: Builder, call: Call) -> Value:
    """PyTorch keeps the order of the first operand's dims, and closes its gaps."""
    if "contiguous_format" in "".join(value.facts.literal or "" for value in call.arguments):
        return same_shape(b, call)
    tensors = [value for value in call.operands[1:2] if value.facts.library]
    key, others = b.graph.clock, b.graph.layouts(tensors[0]) if tensors else None

    def step(layout: Layout) -> Layout:
        sizes = tuple(_broadcast(b, layout, others, key)) if others else layout.sizes
        return layout.dense() if sizes == layout.sizes else layout.packed(sizes)._replace(assumed=True)

    return b.each(call.node, call.operands[0], step, view=False)


def like(b: Builder, call: Call) -> Value:
    value = elementwise(b, Call(call.node, call.name, call.path, call.operands[:1], False, call.keywords))
    value.like = value.facts.fresh = True
    return value


def duplicate(b: Builder, call: Call) -> Value:
    """New memory with the old strides."""
    return b.each(call.node, call.operands[0], lambda layout: layout, view=False)


def repack(b: Builder, call: Call) -> Value:
    """candle's `reshape`: always contiguous, and a view only of what was contiguous already."""
    sizes, inferred = b.shape(call.operands[1:]), b.symbols.named(b.graph.clock)
    if sizes is None:
        value = b.packed(call.node)
    else:
        totals = {prod(layout.sizes) for layout in b.graph.layouts(call.operands[0])}
        sizes = solve(totals.pop(), sizes) if len(totals) == 1 else sizes
        value = b.fixed(call.node, (packed([inferred if size == INFERRED else size for size in sizes]),))
    value.storage = call.operands[0].storage
    return value


def repack_flat(b: Builder, call: Call) -> Value:
    """candle's `flatten`, which returns its input when no dims merge."""

    def step(layout: Layout) -> Layout | None:
        sizes = views.flattened(call, layout)
        if sizes is None or (len(sizes) == layout.rank and layout.guess):
            return None
        return layout if len(sizes) == layout.rank else layout.packed(sizes)

    return b.each(call.node, call.operands[0], step)


def repack_first(b: Builder, call: Call) -> Value:
    return b.each(call.node, call.operands[0], lambda x: x.packed(x.sizes[1:]) if x.rank else x)


def _joined(b: Builder, call: Call, parts: Sequence[Value], dim: int, stack: bool, lenient: bool) -> Value:
    """candle joins strided tensors on dim 0 and swaps that dim back. From 0.11 it copies slices directly."""
    size = b.symbols.named(b.graph.clock)

    def direct(layout: Layout, axis: int) -> bool:
        inner, outer = layout.pick(range(axis, layout.rank)), layout.pick(range(axis))
        even = all(outer.strides[i] == outer.strides[i + 1] * outer.sizes[i + 1] for i in range(axis - 1))
        return layout.contiguous or (lenient and even and inner.strides == inner.packed().strides)

    def transfer(*inputs: Layouts) -> Iterator[Layout]:
        ranks = set.intersection(*({x.rank for x in layouts} for layouts in inputs))
        sure = [x for layouts in inputs for x in layouts if not x.guess]
        for layouts in inputs:
            for layout in (x for x in layouts if x.rank in ranks):
                if (axis := layout.axis(dim, stack)) is None:
                    continue
                part = layout.unsqueeze(axis) if stack else layout
                whole = part.resize(axis, size)._replace(guess=0 if sure else part.guess)
                if axis and not direct(part, axis):
                    yield whole.swap(0, axis).packed().swap(0, axis)
                elif layouts is inputs[0]:
                    yield whole.packed()

    return b.derive(call.node, parts, transfer, view=False)


def concatenate(b: Builder, call: Call, lenient: bool = False) -> Value | None:
    if len(call.operands) < 2:
        return None
    first, dim = call.operands[0], literal(call.operands[1])
    parts = [first] if call.method else members(first)
    if not parts or dim is None:
        return b.new(call.node)
    if call.name == "cat" and first.facts.items and len(parts) == 1:
        return b.each(call.node, parts[0], lambda layout: layout)
    return _joined(b, call, parts, dim, call.name == "stack", lenient)


def tile(b: Builder, call: Call) -> Value:
    """candle's `repeat` is a `cat` for each count above 1."""
    counts, value = b.shape(call.operands[1:]), call.operands[0]
    if counts is None:
        return b.new(call.node)
    value = b.each(call.node, value, lambda x: x if x.rank >= len(counts) else x.packed((1, *x.sizes)))
    for dim in (dim for dim, count in enumerate(counts) if count != 1):
        value = _joined(b, call, [value], dim, stack=False, lenient=False)
    return value


def through_last(b: Builder, call: Call) -> Value:
    """candle's `cumsum` swaps its dim to the end and back."""
    dim = literal(call.get(1))

    def step(x: Layout) -> Layout | None:
        axis = x.axis(-1 if dim is None else dim)
        return None if axis is None else x.swap(axis, x.rank - 1).packed().swap(axis, x.rank - 1)

    return b.each(call.node, call.operands[0], step, view=False)


def through_first(b: Builder, call: Call) -> Value:
    """candle's `slice_scatter` swaps its dim to the front and back."""
    dim = literal(call.get(2)) or 0
    return b.each(
        call.node,
        call.operands[0],
        lambda x: None if (axis := x.axis(dim)) is None else x.swap(0, axis).packed().swap(0, axis),
        view=False,
    )


def rotate(b: Builder, call: Call, lenient: bool = False) -> Value:
    """candle's `roll` joins two slices."""
    key, dim = b.graph.clock, literal(call.get(2)) or 0
    if all(x.axis(dim) is not None and x.sizes[dim] == 1 for x in b.graph.layouts(call.operands[0])):
        return views.same(b, call)
    part = b.each(
        call.node,
        call.operands[0],
        lambda x: None if (axis := x.axis(dim)) is None else x.resize(axis, b.symbols.named(key)),
    )
    return _joined(b, call, [part], dim, stack=False, lenient=lenient)


def shape(b: Builder, call: Call) -> Value:
    """`size()` and `size(1)`."""
    if (dim := call.get(1, "dim")) is not None:
        return b.size_of(call.operands[0], literal(dim), call.node)
    return b.new(call.node, Facts(shape_of=(call.operands[0], slice(None)), counts="dim"))


def rank(b: Builder, call: Call) -> Value:
    return b.new(call.node, Facts(rank_of=call.operands[0]))


def count(b: Builder, call: Call) -> Value:
    return b.new(call.node, Facts(counts="elements", number=b.symbols.named(call.operands[0].facts, "count")))


def stride(b: Builder, call: Call) -> Value:
    return b.new(call.node, Facts(strides=((call.operands[0], literal(call.get(1, "dim"))),)))


def pointer(b: Builder, call: Call) -> Value:
    return b.new(call.node, Facts(pointer_to=call.operands[0]))


def check(b: Builder, call: Call) -> Value:
    call.operands[0].escapes = True  # the code looks at its layout, so a copy at its source would show
    return b.new(call.node, Facts(checks=(Check(call.operands[0], True),)))


def present(b: Builder, call: Call) -> Value:
    """A tensor that is not there has no layout to mind."""
    return b.new(call.node, Facts(checks=(Check(call.operands[0], False),)))


def ordered(b: Builder, call: Call) -> Value:
    """CuPy's calls with an `order`. It is "C" for the method `copy`; the others keep the order of the dims."""
    given = call.keywords.get("order") or (call.get(1) if call.name == "copy" else None)
    order = (
        given.node.text.strip("'\"").upper() if given else "C" if call.name == "copy" and call.method else "K"
    )
    source = call.operands[0]
    if call.name == "asarray" and order == "K" and source.facts.library != "numpy":
        return views.same(b, call)
    steps: dict[str, Callable[[Layout], Layout]] = {
        "C": Layout.packed,
        "F": lambda x: x.packed(x.sizes[::-1]).pick(reversed(range(x.rank))),
    }
    value = b.each(call.node, source, steps.get(order, Layout.dense), view=call.name == "asarray")
    value.facts.fresh = call.name.endswith("_like")
    value.like = value.facts.fresh and order not in steps
    return value


# Their results are no tensors.
QUERIES: dict[str, Producer] = {
    "shape": shape,
    "rank": rank,
    "count": count,
    "stride": stride,
    "pointer": pointer,
    "check": check,
    "present": present,
}
# A copy belongs after the last of these in a chain of calls.
VIEWS: dict[str, Producer] = {
    "same": convert,
    "swap": views.swap,
    "swap-last": views.swap_last,
    "swap-matrix": views.swap_matrix,
    "reverse": views.reverse,
    "permute": views.permute,
    "move": views.move,
    "narrow": views.narrow,
    "select": views.select,
    "first": views.first,
    "chunk": views.chunk,
    "unbind": views.unbind,
    "index": views.index_call,
    "slice": views.slice_call,
    "squeeze": views.squeeze,
    "unsqueeze": views.unsqueeze,
    "expand": views.expand,
    "strided": views.scattered,
    "duplicate": duplicate,
    "rearrange": orders.rearrange,
}
KINDS: dict[str, Producer] = {
    **QUERIES,
    **VIEWS,
    "reshape": views.reshape,
    "copy": copy,
    "contiguous": fresh,
    "allocate": allocate,
    "filled": filled,
    "shaped": shaped,
    "grid": orders.grid,
    "einsum": orders.einsum,
    "by-columns": orders.by_columns,
    "same-shape": same_shape,
    "same-rank": same_rank,
    "projection": projection,
    "cached": cached,
    "binary": binary,
    "elementwise": elementwise,
    "like": like,
    "ordered": ordered,
    "repack": repack,
    "repack-flat": repack_flat,
    "repack-first": repack_first,
    "cat": concatenate,
    "cat-0.11": partial(concatenate, lenient=True),
    "roll": rotate,
    "roll-0.11": partial(rotate, lenient=True),
    "tile": tile,
    "through-last": through_last,
    "through-first": through_first,
}

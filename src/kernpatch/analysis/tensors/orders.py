"""PyTorch calls that leave the dims of their result out of order, with no transpose in sight."""

import re
from collections.abc import Sequence

from kernpatch.analysis.tensors.builder import Builder, Call, flatten
from kernpatch.analysis.tensors.graph import Facts, Value
from kernpatch.analysis.tensors.layouts import Layout, packed

_CHANNELS_LAST = (0, 2, 3, 1)


def _stored_as(b: Builder, stored: Sequence[str], shown: Sequence[str]) -> Layout:
    """Dims that lie in memory in the order `stored`."""
    key = b.graph.clock
    return packed([b.symbols.named(key, name) for name in stored]).pick(map(stored.index, shown))


def einsum(b: Builder, call: Call) -> Value | None:
    """A batched product: the shared dims come first, then the left operand's, then the right's."""
    found = re.fullmatch(r"""["'](\w+),(\w+)->(\w+)["']""", call.operands[0].node.text.replace(" ", ""))
    if found is None:
        return None
    left, right, result = found.groups()
    if not (set(left) & set(right)) - set(result):
        return None  # nothing is summed, and the operands decide
    rows, columns = ([name for name in result if name not in other] for other in (right, left))
    if rows and columns and result.index(columns[-1]) < result.index(rows[0]):
        rows, columns = columns, rows  # PyTorch swaps the operands when that suits the result
    stored = [name for name in result if name in left and name in right] + rows + columns
    return b.fixed(call.node, (_stored_as(b, stored, result),))


def rearrange(b: Builder, call: Call) -> Value | None:
    """Of einops, where it only moves dims."""
    pattern = call.get(1, "pattern")
    found = re.fullmatch(r"""["']([\w ]+)->([\w ]+)["']""", pattern.node.text) if pattern else None
    if found is None or sorted(before := found[1].split()) != sorted(after := found[2].split()):
        return None
    order = [before.index(name) for name in after]
    return b.each(
        call.node,
        call.operands[0],
        lambda x: x.pick(order)._replace(guess=0) if x.rank == len(order) else None,
    )


def grid(b: Builder, call: Call) -> Value | None:
    """`meshgrid` expands each vector along the other dims."""
    count, key = len(flatten(call.operands)), b.graph.clock
    sizes = tuple(b.symbols.named(key, axis) for axis in range(count))
    layouts = tuple(Layout(sizes, tuple(int(i == axis) for i in range(count))) for axis in range(count))
    return b.new(call.node, Facts(element=b.fixed(call.node, layouts))) if count > 1 else None


def by_columns(b: Builder, call: Call) -> Value:
    """LAPACK's results."""

    def step(x: Layout) -> Layout | None:
        return x.packed().swap(x.rank - 2, x.rank - 1) if x.rank > 1 else None

    return b.each(call.node, call.operands[0], step, view=False)


def in_format(b: Builder, call: Call) -> Value | None:
    """A call with `memory_format=torch.channels_last`."""
    if not any(value.facts.literal == "torch.channels_last" for value in call.arguments):
        return None

    def step(x: Layout) -> Layout | None:
        return x.pick(_CHANNELS_LAST).packed().pick((0, 3, 1, 2))._replace(guess=0) if x.rank == 4 else None

    value = b.each(call.node, call.operands[0], step)
    value.escapes = True  # the format was asked for, so only a consumer may leave it
    return value

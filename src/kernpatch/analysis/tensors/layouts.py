"""Sizes and strides, and what views do to them. A size is a literal or one of the primes of `sizes`."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from math import prod
from typing import NamedTuple

from kernpatch.analysis.tensors.sizes import is_literal, is_product

RANKS = range(1, 7)  # tried for a tensor of unknown rank
USUAL_RANK = 4  # a higher one is believed only when the code rules out the lower ones
INFERRED = -1  # in a target shape

Sizes = tuple[int, ...]


class Layout(NamedTuple):
    """One way in which a tensor may lie in memory."""

    sizes: Sizes
    strides: Sizes
    guess: int = 0  # the rank that was assumed for its origin, or 0 if that is known
    assumed: bool = False  # its origin is of unknown layout, and was taken to be contiguous

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def dims(self) -> list[tuple[int, int]]:
        """Size and stride of the dims that matter: those not of size 1."""
        return [dim for dim in zip(self.sizes, self.strides, strict=True) if dim[0] != 1]

    @property
    def contiguous(self) -> bool:
        expected = 1
        for size, stride in zip(self.sizes[::-1], self.strides[::-1], strict=True):
            if size != 1 and stride != expected:
                return False
            expected *= size
        return True

    @property
    def permuted(self) -> bool:
        strides = [stride for _, stride in self.dims if stride]
        return strides != sorted(strides, reverse=True)

    def axis(self, dim: int, extra: int = 0) -> int | None:
        """`dim` counted from the front, or None if there is no such dim."""
        rank = self.rank + extra
        return dim % rank if -rank <= dim < rank else None

    def packed(self, sizes: Sequence[int] | None = None) -> "Layout":
        """A contiguous tensor of this shape, or of `sizes`."""
        return packed(self.sizes if sizes is None else sizes, self.guess)

    def dense(self) -> "Layout":
        """PyTorch's `preserve_format`: the order of the dims stays and the gaps go."""
        if not self.permuted:
            return self._replace(strides=self.packed().strides)
        movable = [i for i in range(self.rank) if self.strides[i]]
        moved = iter(sorted(movable, key=lambda i: (-self.strides[i], self.sizes[i] == 1)))
        order = [next(moved) if self.strides[i] else i for i in range(self.rank)]
        strides = dict(zip(order, packed([self.sizes[i] for i in order]).strides, strict=True))
        return self._replace(strides=tuple(strides[i] for i in range(self.rank)))

    def pick(self, order: Iterable[int]) -> "Layout":
        kept = list(order)
        return self._replace(
            sizes=tuple(self.sizes[i] for i in kept), strides=tuple(self.strides[i] for i in kept)
        )

    def swap(self, one: int, other: int) -> "Layout":
        return self.pick(other if i == one else one if i == other else i for i in range(self.rank))

    def drop(self, axis: int) -> "Layout":
        return self.pick(i for i in range(self.rank) if i != axis)

    def resize(self, axis: int, size: int, step: int = 1) -> "Layout":
        return self._replace(
            sizes=(*self.sizes[:axis], size, *self.sizes[axis + 1 :]),
            strides=(*self.strides[:axis], self.strides[axis] * step, *self.strides[axis + 1 :]),
        )

    def unsqueeze(self, axis: int) -> "Layout":
        stride = self.sizes[axis] * self.strides[axis] if axis < self.rank else 1
        return self._replace(
            sizes=(*self.sizes[:axis], 1, *self.sizes[axis:]),
            strides=(*self.strides[:axis], stride, *self.strides[axis:]),
        )

    def squeeze(self, axis: int) -> "Layout":
        """An unknown size that is squeezed is taken to be 1, in the other dims' strides too."""
        size, rest = self.sizes[axis], self.drop(axis)
        if is_literal(size):
            return rest if size == 1 else self
        inner = self.strides[axis]
        return rest._replace(
            strides=tuple(s // size if s > inner and s % size == 0 else s for s in rest.strides)
        )

    def expand(self, sizes: Sequence[int]) -> "Layout | None":
        new = len(sizes) - self.rank
        if new < 0:
            return None
        dims = [(size, 0) for size in sizes[:new]]
        for size, old, stride in zip(sizes[new:], self.sizes, self.strides, strict=True):
            dims.append((size, 0) if old == 1 and size not in (1, INFERRED) else (old, stride))
        return self._replace(sizes=tuple(d[0] for d in dims), strides=tuple(d[1] for d in dims))


def packed(sizes: Sequence[int], guess: int = 0, assumed: bool = False) -> Layout:
    strides, step = [], 1
    for size in reversed(sizes):
        strides.append(step)
        step *= size
    return Layout(tuple(sizes), tuple(reversed(strides)), guess, assumed)


def plausible(layouts: Sequence[Layout]) -> Sequence[Layout]:
    """`layouts` without those that assume an unusual rank, unless the code leaves nothing else.

    Where one branch shows the rank, the guesses of the others must agree with it.
    """
    if sure := {layout.rank for layout in layouts if not layout.guess}:
        return [layout for layout in layouts if layout.rank in sure]
    ranks = [min(layout.guess, layout.rank) for layout in layouts]
    limit = max(USUAL_RANK, min((rank for rank in ranks if rank), default=0))
    return [layout for layout, rank in zip(layouts, ranks, strict=True) if rank <= limit]


def solve(total: int, target: Sizes) -> Sizes:
    """`target` with its inferred size worked out, if the sizes around it divide `total`."""
    known = prod(size for size in target if size != INFERRED)
    if INFERRED in target and known and total % known == 0:
        return tuple(total // known if size == INFERRED else size for size in target)
    return target


Grouping = list[tuple[int, int]]  # runs of so many source dims that become so many target dims


def _matched(source: Sequence[int], target: Sequence[int]) -> Grouping:
    """The leading runs of dims that hold the same number of elements on both sides."""
    target = target[: target.index(INFERRED)] if INFERRED in target else target
    ends = {prod(target[:count]): count for count in range(1, len(target) + 1)}
    groups, before = [], (0, 0)
    for count in range(1, len(source) + 1):
        if end := ends.get(prod(source[:count])):
            groups.append((count - before[0], end - before[1]))
            before = count, end
    return groups


def _groupings(source: Sizes, target: Sizes, sure: bool, permuted: bool) -> Iterator[Grouping]:
    """How a reshape may pair its dims. Where sizes have unrelated names, the counts of dims decide."""
    head = _matched(source, target)
    source, target = source[sum(n for n, _ in head) :], target[sum(m for _, m in head) :]
    tail = _matched(source[::-1], target[::-1])[::-1]
    n, m = len(source) - sum(n for n, _ in tail), len(target) - sum(m for _, m in tail)
    wide = [j for j in range(m) if target[j] == INFERRED or is_product(target[j])]
    if min(n, m) <= 1 or all(size > 0 and is_literal(size) for size in source[:n] + target[:m]):
        middles = [[(n, m)]]
    elif m < n:
        middles = [[(1, 1)] * j + [(n - m + 1, 1)] + [(1, 1)] * (m - j - 1) for j in wide or range(m)]
        if len(wide) == n - m:  # (batch, time, heads, size) to (-1, heads * size)
            middles = [[(1 + (j in wide), 1) for j in range(m)]]
        if permuted and target[m - 2] == INFERRED:  # (height, width, anchors * 4) to (-1, 4)
            middles.append([(1, 1)] * (m - 2) + [(n - m + 2, 2)])
    else:
        middles = [[(1, 1)] * (n - 1) + [(1, m - n + 1)]]
        if sure and m == n > 2 and 0 in wide:  # (batch, time, hidden) to (-1, heads, size)
            middles.append([(2, 1)] + [(1, 1)] * (n - 3) + [(1, 2)])
        if m == n and 0 < target[0] < source[0] and source[0] % target[0] == 0:  # (b * h, d) to (b, h * d)
            middles.append([(2, 2)] + [(1, 1)] * (n - 2))
    for middle in middles:
        yield head + middle + tail


def views(layout: Layout, target: Sizes, inferred: int) -> Iterator[Layout | None]:
    """What PyTorch's `view` may give; None where it raises. `inferred` stands for a size not worked out."""
    target = solve(prod(layout.sizes), target)
    sizes = tuple(inferred if size == INFERRED else size for size in target)
    if layout.contiguous:
        yield packed(sizes, assumed=layout.assumed)
        return
    source = tuple(size for size, _ in layout.dims)
    wanted = tuple(size for size in target if size != 1)
    for grouping in _groupings(source, wanted, sure=not layout.guess, permuted=layout.permuted):
        strides = _regroup(layout.dims, [size for size in sizes if size != 1], grouping)
        if strides is None:
            yield None
        else:
            rest = iter(strides)
            yield Layout(sizes, tuple(1 if size == 1 else next(rest) for size in sizes), 0, layout.assumed)


def _regroup(dims: list[tuple[int, int]], sizes: list[int], grouping: Grouping) -> list[int] | None:
    strides: list[int] = []
    renamed = []  # runs whose size has another name in the target
    for n, m in grouping:
        run, new, dims, sizes = dims[:n], sizes[:m], dims[n:], sizes[m:]
        if any(outer[1] != inner[0] * inner[1] for outer, inner in pairwise(run)):
            return None
        step, old = run[-1][1] if run else 1, prod(size for size, _ in run)
        if step and old and old != prod(new):
            renamed.append((step * old, old, prod(new), range(len(strides), len(strides) + m)))
        strides += [step * stride for stride in packed(new).strides]
    scaled = list(strides)
    for extent, old, new_size, own in renamed:
        for i, stride in enumerate(strides):
            if i not in own and stride >= extent and scaled[i] % old == 0:
                scaled[i] = scaled[i] // old * new_size
    return scaled

"""What consumers accept. Each rule says whether an operand with a given layout works."""

from collections.abc import Callable, Collection

from kernpatch.analysis.tensors.layouts import Layout

Rule = Callable[[Layout], bool]


def contiguous(layout: Layout) -> bool:
    return layout.contiguous


def last_dim(layout: Layout) -> bool:
    return layout.rank == 0 or layout.strides[-1] == 1 or layout.sizes[-1] == 1


def attention(rank: int) -> Rule:
    """Flash attention takes one rank, and minds only the last stride."""
    return lambda layout: layout.rank != rank or last_dim(layout)


def anything(layout: Layout) -> bool:
    return True


def _batch_stride(layout: Layout) -> int | None:
    """The one step between matrices that candle needs, if there is one."""
    match layout.strides[:-2]:
        case (stride,):
            return stride
        case (outer, inner) if outer == inner * layout.sizes[1] or layout.sizes[0] == 1:
            return inner
        case (outer, _) if layout.sizes[1] == 1:
            return outer
    return None


def _row_major(layout: Layout) -> bool:
    (rows, columns), (down, across) = layout.sizes[-2:], layout.strides[-2:]
    return (across == 1 or columns == 1) and (down == columns or rows == 1)


def gemm(layout: Layout) -> bool:
    """An operand of candle's `matmul` on CUDA: whole matrices, by rows or by columns, evenly spaced."""
    if layout.rank < 2:
        return True
    if layout.rank > 2 and _batch_stride(layout) is None:
        return False
    return _row_major(layout) or _row_major(layout.swap(layout.rank - 2, layout.rank - 1))


def _batched(layout: Layout) -> bool:
    return any(size != 1 for size in layout.sizes[:-2])


def repeats_matrix(layout: Layout) -> bool:
    return _batched(layout) and _batch_stride(layout) == 0


def _one_feature(layout: Layout) -> bool:
    """A guess at the rank that leaves a product of single numbers is no plausible guess."""
    return layout.guess > 0 and layout.sizes[-1:] == (1,)


def gemm_left(layout: Layout) -> bool:
    """From 0.9, candle's CPU backend gives wrong numbers for a left operand that is broadcast over the batch."""
    return _one_feature(layout) or (gemm(layout) and not repeats_matrix(layout))


def linear(layout: Layout) -> bool:
    """Against a broadcast weight, that backend also merges the batch into the rows, whatever their stride."""
    if _one_feature(layout) or not gemm(layout):
        return _one_feature(layout)
    merged = _batched(layout) and _batch_stride(layout) == layout.sizes[-2] * layout.sizes[-1]
    return not merged or (_row_major(layout) and layout.strides[-2] == layout.sizes[-1])


def given_strides(dims: Collection[int]) -> Rule:
    """A kernel that is told the strides of `dims`, and takes the others to be packed."""

    def accepts(layout: Layout) -> bool:
        axes = {layout.axis(dim) for dim in dims}
        if None in axes:
            return True
        # With strides for the leading dims, `x.stride(0), x.stride(1)`, the kernel has one more at most.
        if layout.guess and axes and min(dims) >= 0 and layout.rank > max(dims) + 2:
            return True
        expected = 1
        for axis in reversed(range(layout.rank)):
            size, stride = layout.sizes[axis], layout.strides[axis]
            if size != 1 and axis not in axes and stride != expected:
                return False
            expected = size * stride if size != 1 or axis in axes else expected
        return True

    return accepts


BY_NAME: dict[str, Rule] = {
    "contiguous": contiguous,
    "last-dim": last_dim,
    "linear": linear,
    "weight": lambda layout: layout.rank != 2 or gemm(layout),
    "attention": attention(4),
    "packed-attention": attention(3),
}

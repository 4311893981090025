"""Seeded buffer contents that both versions and their twins can hold exactly."""

import zlib
from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from typing import Any, get_args

import numpy as np
from msgspec.structs import replace
from numpy.random import Generator

from kernpatch.model.arithmetic import FUNCTIONS, Number
from kernpatch.model.errors import OptionError
from kernpatch.recipe import expression
from kernpatch.recipe.spec import RANDOM, Family, Inputs
from kernpatch.validate.cases.layout import Array, DType, Layout, Planes, float_info, is_float
from kernpatch.validate.cases.plan import Contents, Side

FAMILIES: tuple[Family, ...] = ("normal", "positive", "cancelling", "constant", "large")
LARGEST = 65504.0  # of an ordinary input
CHUNK = 1 << 20  # long arrays are worked on in pieces, so that temporaries stay small
_PERIOD = CHUNK - 3  # a prime: a longer buffer repeats these, since drawing them takes longer than a run
_KEPT = 1 << 16  # values; a search asks for such short buffers again and again

_FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    **{
        name: getattr(np, name)
        for name in "abs floor ceil round sqrt exp log log2 sin cos tan tanh where".split()  # noqa: SIM905
    },
    "ceil_div": FUNCTIONS["ceil_div"],
    "next_power_of_two": lambda a: (2 ** np.ceil(np.log2(np.maximum(a, 1)))).astype(np.int64),
    "min": lambda *values: reduce(np.minimum, values),
    "max": lambda *values: reduce(np.maximum, values),
}


class Draw(Inputs, frozen=True):
    """One choice of inputs for a case."""

    scaled: bool = False  # given values are all scaled by one factor near 1, which changes their rounding

    @property
    def stress(self) -> bool:
        """Whether these inputs are ill-conditioned on purpose."""
        return self.family not in ("normal", "positive") or bool(self.values) or self.scale != 1

    @property
    def smooth(self) -> bool:
        """Whether errors on them say something. On ties and equal values, they are a matter of luck."""
        return self.family in ("normal", "positive", "cancelling", "large", "offset") and not self.values

    @property
    def cancels(self) -> bool:
        """Whether sums of them may lose all their digits."""
        large = any(abs(value) > 1000 for value in self.values)
        return (
            large
            or self.family in ("cancelling", "spread", "offset", "constant", "scattered")
            or self.scale > 8
        )

    def but(self, **changes: Any) -> "Draw":
        return replace(self, **changes)

    def __str__(self) -> str:
        text = f"{self.family} inputs" + (f" times {self.scale:.9g}" if self.scale != 1 else "")
        if self.values:
            shown = ", ".join(f"{value:.9g}" for value in self.values[:6]) + ", ..." * (len(self.values) > 6)
            text = f"inputs of {shown}" if self.share == 1 else f"{text} mixed with {shown}"
        return text + (f" in `{self.only}`" if self.only else "")

    def generator(self, name: str) -> Generator:
        family = get_args(Family).index(self.family)
        return np.random.default_rng([family, self.seed, zlib.crc32(name.encode())])


def is_random(side: Side) -> bool:
    fills = (contents.fill for contents in side.buffers.values() if contents.fill is not None)
    return any(expression.names(fill) & set(RANDOM) for fill in fills)


def make_inputs(side: Side, layouts: Mapping[str, tuple[Layout, ...]], draw: Draw) -> dict[str, Array]:
    planes: dict[str, Array] = {}
    pending, bound = dict(side.buffers), _index_bound(side)
    while pending:
        awaited = pending.keys() - {"i"}  # that is the index, also beside a buffer of that name
        ready = [name for name, it in pending.items() if not expression.names(it.fill or 0) & awaited]
        if not ready:
            raise OptionError(f"the fill of `{next(iter(pending))}` depends on itself", "args")
        for name in ready:
            contents = pending.pop(name)
            for index, plane in enumerate(layouts[name][0].planes):
                dtypes = [layout.planes[index].dtype for layout in layouts[name]]
                count, key = contents.count * plane.count, name + plane.suffix
                if contents.free:
                    own = Draw(seed=draw.seed) if draw.only not in (None, name) else draw
                    planes[key] = _drawn(key, dtypes, count, bound, own)
                elif contents.planes:
                    planes[key] = _narrow(contents.planes[plane.suffix], dtypes)
                elif count <= _KEPT and _is_pattern(contents):
                    planes[key] = _pattern(contents.fill, count, *dtypes)
                else:
                    rng = Draw(seed=draw.seed).generator(key)  # a fill is the same in every family
                    planes[key] = compute(contents, count, dtypes, side.values, planes, rng)
    if draw.scaled:
        factor = draw.generator("").uniform(0.75, 1)
        for name in side.buffers:
            if is_float(planes.get(name, np.empty(0, int)).dtype):
                dtypes = [layout.planes[0].dtype for layout in layouts[name]]
                planes[name] = _narrow(planes[name].astype(np.float64) * factor, dtypes)
    return planes


def _is_pattern(contents: Contents) -> bool:
    return contents.data is None and contents.fill is not None and expression.names(contents.fill) <= {"i"}


def _drawn(name: str, dtypes: list[DType], count: int, bound: int, draw: Draw) -> Array:
    bound = 0 if all(map(is_float, dtypes)) else bound
    if count <= _KEPT:
        return _kept(name, count, bound, draw, repr(draw.values), *dtypes)
    values = _choose(dtypes, min(count, _PERIOD), bound, draw, draw.generator(name))
    return np.resize(values, count) if count > _PERIOD else values


@lru_cache(maxsize=256)
def _kept(name: str, count: int, bound: int, draw: Draw, _spelled: str, *dtypes: DType) -> Array:
    """The spelling tells 1 from 1.0 and 0.0 from -0.0, which are equal as keys."""
    return _frozen(_choose(list(dtypes), count, bound, draw, draw.generator(name)))


@lru_cache(maxsize=64, typed=True)
def _pattern(fill: Number | str, count: int, *dtypes: DType) -> Array:
    return _frozen(compute(Contents((count,), fill), count, list(dtypes), {}, {}, Draw().generator("")))


def _frozen(values: Array) -> Array:
    values.flags.writeable = False
    return values


def compute(
    contents: Contents,
    count: int,
    dtypes: list[DType],
    scalars: Mapping[str, Number],
    earlier: Planes,
    rng: Generator,
) -> Array:
    """The values that a spec gives."""
    if contents.data is not None:
        return _narrow(np.asarray(contents.data), dtypes)
    fill = contents.fill
    assert fill is not None
    used = expression.names(fill)
    expression.check(fill, (*scalars, *earlier, "i", *RANDOM))

    def piece(start: int, stop: int) -> Any:
        values: dict[str, Any] = dict(scalars)
        index = np.arange(start, stop if used else start)
        for name in sorted(used):
            if name == "i":
                values[name] = index
            elif name in earlier:
                source = earlier[name]
                taken = source.take(index, mode="wrap") if source.size else np.zeros(index.size)
                values[name] = taken.astype(np.float64 if is_float(source.dtype) else np.int64)
            elif name in RANDOM and name not in values:
                values[name] = (rng.standard_normal if name == "normal" else rng.random)(index.size)
        return expression.evaluate(fill, values, _FUNCTIONS)

    return _in_pieces(piece, count, dtypes)


def _in_pieces(piece: Callable[[int, int], Any], count: int, dtypes: list[DType]) -> Array:
    result = np.empty(count, dtypes[0])
    with np.errstate(all="ignore"):
        for start in range(0, count, CHUNK):
            stop = min(start + CHUNK, count)
            result[start:stop] = _narrow(np.asarray(piece(start, stop)), dtypes)
    return result


def _narrow(values: Array, dtypes: list[DType]) -> Array:
    """Round through every version's type, ending in the first."""
    with np.errstate(all="ignore"):
        for dtype in reversed(dtypes):
            if values.dtype != dtype:
                values = (values if values.dtype.kind in "fiub" else values.astype(np.float64)).astype(dtype)
    return values


def _index_bound(side: Side) -> int:
    """Integers under this are likely to be valid indices, whatever they index."""
    lengths = [length for contents in side.buffers.values() for length in contents.shape]
    lengths += [value for value in side.scalars.values() if isinstance(value, int)]
    return min((length for length in lengths if length > 1), default=2)


def _choose(dtypes: list[DType], count: int, bound: int, draw: Draw, rng: Generator) -> Array:
    """Outputs get such values too: unlike NaN they poison a store that is lost and leave `+=` comparable."""
    dtype = min(dtypes, key=lambda dtype: dtype.itemsize)

    def piece(start: int, stop: int) -> Array:
        size = stop - start
        if draw.family == "zero":
            values = np.zeros(size)
        elif draw.family == "constant":
            values = np.full(size, level if is_float(dtype) else 1)
        elif is_float(dtype):
            values = _floats(draw.family, size, dtype, rng)
        else:
            values = _integers(draw.family, size, dtype, bound, rng)
        if draw.family in ("ascending", "descending"):
            values = np.sort(values)[:: 1 if draw.family == "ascending" else -1]
        if draw.scale != 1 and is_float(dtype):
            most = min(LARGEST, float(float_info(dtype).max))
            values = np.clip(values * draw.scale, -most, most)
        return _mixed(values.astype(np.float64 if is_float(dtype) else dtype), draw, dtype, rng)

    level = rng.uniform(0.1, 0.9) if draw.family == "constant" else 0
    return _in_pieces(piece, count, dtypes)


def _mixed(values: Array, draw: Draw, dtype: DType, rng: Generator) -> Array:
    """An integer buffer takes those of the draw's values that are integers, and a floating one the others."""
    if is_float(dtype):
        pool = [it for it in draw.values if isinstance(it, float)]
    else:
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        pool = [it % (high + 1) if it < low == 0 else it for it in draw.values if isinstance(it, int)]
        pool = [it for it in pool if low <= it <= high]
    if pool and values.size:
        luck = rng.random(values.size)
        chosen = luck <= max(draw.share, luck.min())
        values[chosen] = rng.choice(np.array(pool, values.dtype), int(chosen.sum()))
    return values


def _floats(family: Family, count: int, dtype: DType, rng: Generator) -> Array:
    if family == "positive":
        return rng.uniform(2**-6, 1, count)
    if family == "negative":
        return -rng.uniform(110, 220, count)  # expf of these is zero
    if family == "offset":
        return rng.standard_normal(count) + min(1000, float(float_info(dtype).max) / 2)
    if family == "tied":
        return rng.integers(-6, 7, count) / 2
    if family == "spread":
        most = min(LARGEST, float(float_info(dtype).max))
        return np.asarray(rng.choice([-1, 1], count) * most ** rng.uniform(-1, 1, count))
    if family == "scattered" and dtype.itemsize >= 4:
        return rng.uniform(-1000, 1000, count)  # neighbours in size are further apart than expf can bridge
    if family in ("large", "scattered"):
        limit = min(120, float(float_info(dtype).max))  # expf overflows past 88.7
        return rng.uniform(-limit, limit, count)
    values = rng.standard_normal(count)
    if family == "cancelling":
        half = count // 2
        values[half : 2 * half] = -values[:half]
        values[2 * half :] *= 0.01
        values += 1e-4 * rng.standard_normal(count)
        rng.shuffle(values)  # so that no order of summing is favoured
    return values


def _integers(family: Family, count: int, dtype: DType, bound: int, rng: Generator) -> Array:
    if dtype.kind == "b":
        return rng.integers(0, 2, count)
    if family in ("normal", "tied"):
        return rng.integers(0, min(bound, 64 if dtype.itemsize == 1 else 1 << 15), count)
    if dtype.itemsize == 1:
        # Without bit 6, bytes that are read as floating-point numbers are finite.
        return rng.integers(0, 256, count) & (0xFF if family == "large" else 0xBF)
    if family == "spread" and dtype.kind == "u":  # a signed type would overflow, which is undefined
        return rng.integers(0, 1 << 8 * dtype.itemsize, count, dtype)
    if family == "negative" and dtype.kind == "i":
        return rng.integers(-100, 0, count)
    if family == "large":
        return rng.integers(0, 1 << min(8 * dtype.itemsize - 1, 40), count)
    return rng.integers(-100 if family == "cancelling" and dtype.kind == "i" else 0, 100, count)

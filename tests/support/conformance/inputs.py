"""Edge cases and pseudo-random values for each PTX type. They never change: the recording depends on them."""

from functools import cache

import ml_dtypes
import numpy as np

ROWS = 1024
FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
BITS = {"f16": 16, "bf16": 16, "f32": 32, "f64": 64, "e4m3x2": 16, "e5m2x2": 16, "pred": 1}


def noise(seed):
    """SplitMix64, since NumPy does not promise the same stream in every version."""
    x = (np.arange(ROWS, dtype=np.uint64) + np.uint64(seed * ROWS + 1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = (x ^ x >> np.uint64(shift)) * np.uint64(factor)
    return x ^ x >> np.uint64(31)


def _float_values(type_, seed):
    info, bits = ml_dtypes.finfo(FLOATS[type_]), BITS[type_]
    tiny, least, most, step = (float(x) for x in (info.tiny, info.smallest_subnormal, info.max, info.eps))
    edges = [0.0, -0.0, 1, -1, 0.5, 1.5, -2.5, 3, 1 + step, 1 - step / 2, step / 2, tiny, -tiny, least]
    edges += [least - tiny, most, -most, np.inf, -np.inf, np.nan, 65520, 2.0**31, -(2.0**63), 255.5]
    # A quarter are any bits at all, a quarter short fractions that make ties, the rest of moderate size.
    kind = noise(seed) % 4
    whole = noise(seed + 1).astype(np.int64)
    numbers = np.where(
        kind == 1, (whole >> 51) / 8, np.ldexp(whole / 2.0**63, (noise(seed + 2) % 16).astype(int) - 8)
    )
    with np.errstate(over="ignore"):
        edges, moderate = (
            np.array(x).astype(FLOATS[type_]).view(f"u{bits // 8}").astype(np.uint64)
            for x in (edges, numbers)
        )
    return edges, np.where(kind == 0, noise(seed + 3) >> np.uint64(64 - bits), moderate)


def _integer_values(bits, seed):
    top = 1 << bits - 1
    edges = [0, 1, 2, 3, 7, 8, 15, 16, 24, 31, 32, 33, 63, 64, 255, 256, -1, -2, -128, top, top - 1, top + 1]
    edges += [(1 << 24) + 1, 0x5555555555555555]
    shifts = np.where(noise(seed) % 2 == 0, 0, noise(seed + 1) % bits).astype(np.int64)
    random = (noise(seed + 2).astype(np.int64) >> 64 - bits >> shifts).astype(np.uint64)
    return np.array([x % (1 << bits) for x in edges], np.uint64), random & np.uint64((1 << bits) - 1)


@cache
def column(type_, position):
    """One operand's value in every row. The first two operands meet in every pair of edge cases."""
    if type_ == "noise":
        return noise(90 + position)
    if type_.endswith("x2") and type_ not in BITS:
        low = column(type_[:-2], position)
        return low | low[::-1] << np.uint64(16)
    seed = 4 * position
    if type_ in FLOATS:
        edges, random = _float_values(type_, seed)
    else:
        edges, random = _integer_values(BITS.get(type_) or int(type_[1:]), seed)
    rows, count = np.arange(ROWS), len(edges)
    index = (rows % count, rows // count % count, noise(40 + position) % count)[min(position, 2)]
    return np.where(rows < count * count, edges[index], random)

"""The arithmetic of comparing arrays: tolerances, errors, and whether a ratio of errors is more than luck."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernpatch.model.verdict import Measures
from kernpatch.recipe.spec import Tolerance
from kernpatch.validate.cases.inputs import CHUNK
from kernpatch.validate.cases.layout import Array, DType, float_info, is_float

EPS32 = 2.0**-23
_SENTINEL = 1e30  # values such as -FLT_MAX mark an element; in a norm they would hide all others


def wide(values: Array) -> Array:
    return values.astype(np.float64, copy=False)


def differs(a: Array, b: Array) -> Array:
    """Where two arrays hold different bits, or different values if their types differ. NaNs are all alike,
    and so are the two zeros."""
    if not is_float(a.dtype) and not is_float(b.dtype):
        return np.asarray(a != b)
    if a.dtype == b.dtype:
        bits = f"u{a.dtype.itemsize}"
        unequal: Array = a.view(bits) != b.view(bits)
    else:
        unequal = wide(a) != wide(b)
    return unequal & ~(np.isnan(a) & np.isnan(b)) & ~((a == 0) & (b == 0)) if unequal.any() else unequal


def same(a: Array, b: Array) -> bool:
    return a is b or not any(
        differs(a[i : i + CHUNK], b[i : i + CHUNK]).any() for i in range(0, a.size, CHUNK)
    )


def typical(values: Array) -> float:
    """The median magnitude of the values that are finite and not zero."""
    sizes = np.abs(wide(values[:: values.size // 4096 | 1]))
    sizes = sizes[(sizes > 0) & (sizes < _SENTINEL)]
    return float(np.partition(sizes, (sizes.size - 1) // 2)[(sizes.size - 1) // 2]) if sizes.size else 0.0


def outside(got: Array, wanted: Array, tolerance: Tolerance) -> Array:
    if not (is_float(got.dtype) or is_float(wanted.dtype) or tolerance.rtol or tolerance.atol):
        return np.asarray(got != wanted)  # float64 cannot hold every 64-bit integer
    a, b = wide(got), wide(wanted)
    near = np.isfinite(b) & (np.abs(a - b) <= tolerance.atol + tolerance.rtol * np.abs(b))
    return np.asarray(~(near | (a == b) | (np.isnan(a) & np.isnan(b))))


def first_outside(got: Array, wanted: Array, tolerance: Tolerance) -> int | None:
    for start in range(0, got.size, CHUNK):
        a, b = got[start : start + CHUNK], wanted[start : start + CHUNK]
        if differs(a, b).any() and (bad := outside(a, b, tolerance)).any():
            return start + int(bad.argmax())
    return None


def fitting(dtype: DType, terms: int, wanted: Array, floor: float = 0.0) -> Tolerance:
    """What rounding can do to a sum of `terms` values that is stored as `dtype`."""
    if not is_float(dtype):
        return Tolerance()
    eps = float(float_info(dtype).eps)
    summing = EPS32 if eps >= EPS32 else 64 * eps
    rtol = max(4 * eps + summing * (64 + 2 * math.sqrt(min(terms, 1 << 20))), floor)
    return Tolerance(rtol, rtol * typical(wanted))


def measurable(reference: Array, dtype: DType) -> Array:
    """Where the reference is a number that `dtype` can hold with room to spare."""
    limit = min(0.99 * float(float_info(dtype).max), _SENTINEL) if is_float(dtype) else math.inf
    return np.asarray(np.abs(reference) < limit)


@dataclass(frozen=True)
class Error:
    """One version's distance from the reference, as sums that can be pooled over runs."""

    squares: float = 0.0
    reference: float = 0.0
    ulps: float = 0.0
    count: int = 0

    @classmethod
    def of(cls, got: Array, reference: Array, dtype: DType) -> "Error":
        gap = got - reference
        unit: Array | float = 1.0
        if is_float(dtype):
            # An element near zero is measured in the units of a typical one: its neighbours set the scale.
            info = float_info(dtype)
            size = np.maximum(np.abs(reference), max(typical(reference), float(info.smallest_normal)))
            unit = np.exp2(np.floor(np.log2(size))) * float(info.eps)
        ulps = np.minimum(np.abs(gap) / unit, _SENTINEL)
        return cls(float(np.sum(gap * gap)), float(np.sum(reference**2)), float(np.sum(ulps**2)), got.size)

    @classmethod
    def pooled(cls, errors: Sequence["Error"]) -> "Error":
        return cls(
            sum(error.squares for error in errors),
            sum(error.reference for error in errors),
            sum(error.ulps for error in errors),
            sum(error.count for error in errors),
        )

    @property
    def relative(self) -> float:
        """Relative L2; against a reference of zeros, the root mean square."""
        return min(math.sqrt(self.squares / (self.reference or self.count or 1)), _SENTINEL)

    @property
    def ulp(self) -> float:
        return math.sqrt(self.ulps / (self.count or 1))

    @property
    def measures(self) -> Measures:
        return Measures(self.relative, self.ulp)


def growth(before: Sequence[Error], after: Sequence[Error]) -> tuple[float, float]:
    """log2 of the pooled error after over the pooled error before, and its standard error.

    The spread is taken over runs, not elements: the elements of one softmax row share one rounding error.
    """
    old, new = (np.minimum([error.squares for error in errors], 1e300) for errors in (before, after))

    def ratio(old: Array, new: Array) -> Array:
        floor = 1e-8 * (old + new) + 1e-300
        return np.asarray(np.log2((new + floor) / (old + floor)) / 2)

    runs = len(old)
    value = float(ratio(old.sum(), new.sum()))
    if runs < 3:
        return value, 1.5 / math.sqrt(min(sum(error.count for error in after), 16) or 1)
    others = 1 - np.eye(runs)  # the jackknife: each run left out in turn
    return value, float(np.std(ratio(others @ old, others @ new)) * math.sqrt(runs - 1))

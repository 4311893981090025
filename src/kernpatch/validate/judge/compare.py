"""What one trial shows: claims missed, results that differ by more than rounding, and errors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from kernpatch.recipe.spec import Tolerance
from kernpatch.validate.cases import measure
from kernpatch.validate.cases.layout import Array, Planes, float_info, is_float
from kernpatch.validate.cases.measure import Error, wide
from kernpatch.validate.judge.trial import Trial, Version, show

_RERUNS = 4


class Unsteady(Exception):
    """The original disagrees with itself, so that the trial shows nothing."""


def miss(trial: Trial, version: Version) -> str | None:
    """How a version fails the case's `expect` or `reference`, if it does."""
    planes = trial.result(version).planes
    for label, claims in (("`expect` has", trial.expected), ("the reference gives", trial.oracle)):
        for name, wanted in claims.items():
            got = planes.get(name)
            if got is not None and got.size == wanted.size:
                index = _first_miss(trial, version, name, wanted, exact=claims is trial.expected)
                if index is not None:
                    values = f"is {show(got, index, 15)}{_stale(trial, got, name, index)}"
                    return f"{trial.element(name, index)} {values}, but {label} {show(wanted, index, 15)}"
    return None


def _first_miss(trial: Trial, version: Version, name: str, wanted: Array, exact: bool) -> int | None:
    got = trial.result(version).planes[name]
    stress, given = trial.draw.stress, trial.plan.tolerance
    if given and not stress:
        return measure.first_outside(got, wanted, given)
    if is_float(got.dtype) and not trial.huge:
        rounded = wide(wanted).astype(got.dtype)  # nothing can be nearer, and it is infinite past the range
        wanted = np.where(measure.differs(got, rounded), wanted, wide(got))
    tolerance = measure.fitting(got.dtype, trial.plan.size, wanted, floor=1e-7)
    if given:
        tolerance = Tolerance(max(tolerance.rtol, given.rtol), max(tolerance.atol, given.atol))
    index = measure.first_outside(got, wanted, tolerance)
    if index is None or trial.huge or (exact and not stress):
        return index
    # With no tolerance that the user chose for these inputs, rounding is no miss: the twin says which it is.
    bad = measure.outside(got, wanted, tolerance)
    twin = trial.twin(version)
    if twin is not None or stress:
        rounding = np.isfinite(got)
        if twin is not None:
            rounding &= ~measure.outside(twin[name], wanted, tolerance)
        if not stress:
            rounding &= ~measure.outside(got, wanted, Tolerance(1000 * tolerance.rtol, 1000 * tolerance.atol))
        bad &= ~rounding
    return int(bad.argmax()) if bad.any() else None


def _stale(trial: Trial, got: Array, name: str, index: int) -> str:
    unchanged = measure.same(got[index : index + 1], trial.inputs[name][index : index + 1])
    return " (as before the launch)" if unchanged else ""


def twin_is_near(trial: Trial, version: Version, name: str) -> bool:
    """Whether a twin computes what its version does. One that misreads its memory does not."""
    twin = trial.twin(version)
    if twin is None:
        return False
    index = trial.written(name)
    for got in (trial.before.planes[name], trial.after.planes[name]):
        a, b = wide(got[index]), wide(twin[name][index])
        usable = np.isfinite(a) & measure.measurable(b, got.dtype)
        if (np.isnan(b) & np.isfinite(a)).mean() > 0.1 or (
            not usable.any() and (np.isfinite(a) != np.isfinite(b)).any()
        ):
            continue
        error = Error.of(a[usable], b[usable], got.dtype)
        coarsest = max(
            (float(float_info(x.dtype).eps) for x in trial.inputs.values() if is_float(x.dtype)), default=0
        )
        if error.relative <= min(max(0.01, 64 * coarsest), 0.25) or (is_float(got.dtype) and error.ulp <= 1):
            return True
    return False


@dataclass(frozen=True)
class References:
    """The high-precision results of a trial's versions."""

    before: Planes
    after: Planes
    paired: bool  # False where one twin stands in for both


def references(trial: Trial, trusted: frozenset[Version]) -> References | None:
    before = trial.twin("before") if "before" in trusted else None
    after = trial.twin("after") if "after" in trusted else None
    if before is not None and after is not None:
        return References(before, after, paired=True)
    only = after if before is None else before
    if only is None:
        return None
    # A version that is all double is its own twin, and shows it by agreeing with the other's.
    own = trial.result("before" if before is None else "after").planes
    for name in trial.outputs:
        near = Tolerance(1e-10, 1e-10 * measure.typical(only[name]))
        if measure.first_outside(own[name], only[name], near) is not None:
            return References(only, only, paired=False)
    return References(only, only, paired=True)


def difference(
    trial: Trial, twins: References | None, scales: Mapping[str, float], exact: bool
) -> tuple[str | None, set[str]]:
    """How the versions differ by more than rounding, and the planes whose order is up to the scheduler.

    `exact` says that they gave the same bits on all inputs so far.
    """
    unordered = set()
    paired = twins if twins and twins.paired else None
    names = (
        [name for name in trial.inputs if name in paired.before and name in paired.after] if paired else []
    )
    for name in names or trial.outputs:
        old, new = (paired.before[name], paired.after[name]) if paired else _results(trial, name)
        if old.size != new.size or measure.same(old, new):
            continue
        if paired:
            find = _twin_test(trial, name, old, new, scales.get(name, 0.0))
        elif trial.draw.stress and any(is_float(data.dtype) for data in trial.inputs.values()):
            if not exact or trial.draw.family == "cancelling" or trial.plan.degenerate:
                continue  # no tolerance fits inputs that magnify rounding
            find = _coarse_test(trial, name)
        else:
            find = _tolerance_test(trial, name)
        index = find(old, new)
        if index is None:
            continue
        if trial.bench.before.takes_tickets and find(np.sort(wide(old)), np.sort(wide(new))) is None:
            unordered.add(name)
            continue
        noise = _noise(trial, name, old, twin=paired is not None)
        if noise and find(old, noise[0]) is not None:
            unordered.add(name)
            gap = 4 * max(float(np.nanmax(np.abs(wide(old) - wide(other)))) for other in noise)
            small = (
                gap < 0.05 * measure.typical(old) and not measure.outside(new, old, Tolerance(0, gap)).any()
            )
            if small or find(np.sort(wide(old)), np.sort(wide(new))) is None:
                continue
            if any(find(np.sort(wide(old)), np.sort(wide(other))) is not None for other in noise):
                raise Unsteady(f"the original gives other values in `{name}` each time it runs")
        return _explain(trial, name, index, paired), unordered
    return None, unordered


def _results(trial: Trial, name: str) -> tuple[Array, Array]:
    return trial.before.planes[name], trial.after.planes[name]


def _noise(trial: Trial, name: str, first: Array, twin: bool) -> list[Array]:
    """Further results of the original that differ from its first, the farthest first."""
    if trial.huge:
        return []
    runs = (trial.again(twin)[name] for _ in range(_RERUNS))
    others = [other for other in runs if not measure.same(first, other)]
    return sorted(others, key=lambda other: -float(np.nansum(np.abs(wide(first) - wide(other)))))


Test = Callable[[Array, Array], int | None]


def _twin_test(trial: Trial, name: str, old: Array, new: Array, scale: float) -> Test:
    """Double rounding is 2^-29 of float rounding, so the versions' errors say how much to expect."""
    if not is_float(old.dtype):
        return lambda a, b: measure.first_outside(b, a, Tolerance())
    before, after = map(wide, _results(trial, name))
    usable = np.isfinite(before) & np.isfinite(after) & np.isfinite(old) & np.isfinite(new)
    errors = np.minimum(np.abs(before - old), np.abs(after - new)) + np.abs(before - old)
    errors = errors[usable & measure.measurable(old, trial.inputs[name].dtype)]
    # With equal bits, a constant that is spelled with other digits is no difference.
    rtol = 2 * measure.EPS32 if measure.same(before, after) else 1e-7 if trial.draw.stress else 1e-10
    size = max(measure.typical(old[trial.written(name)]), scale)
    tolerance = Tolerance(rtol, rtol * size + 1e-5 * float(errors.max(initial=0)))
    if not trial.draw.stress:
        return lambda a, b: measure.first_outside(b, a, tolerance)
    return lambda a, b: measure.first_outside(
        np.where(usable, b, a), a, tolerance
    )  # overflow is judged apart


def _tolerance_test(trial: Trial, name: str) -> Test:
    old, new = _results(trial, name)
    coarser = min(old.dtype, new.dtype, key=lambda dtype: dtype.itemsize)
    written = old if trial.huge else old[trial.written(name)]
    tolerance = trial.plan.tolerance or measure.fitting(coarser, trial.plan.size, written)
    return lambda a, b: measure.first_outside(b, a, tolerance)


def _coarse_test(trial: Trial, name: str) -> Test:
    """Versions that round alike can differ on unusual inputs only by taking another path."""
    old, new = _results(trial, name)
    coarser = min(old.dtype, new.dtype, key=lambda dtype: dtype.itemsize)
    rtol = max(1e-3, 16 * float(float_info(coarser).eps)) if is_float(coarser) else 0.0
    tolerance = Tolerance(rtol, rtol * measure.typical(old))
    usable = np.isfinite(old) & np.isfinite(new)  # overflow is judged apart
    return lambda a, b: measure.first_outside(np.where(usable, b, a), a, tolerance)


def _explain(trial: Trial, name: str, index: int, twins: References | None) -> str:
    old, new = _results(trial, name)
    text = (
        f"{trial.element(name, index)} was {show(old, index, 15)}{_stale(trial, old, name, index)} "
        f"and is {show(new, index, 15)}{_stale(trial, new, name, index)}"
    )
    if twins and is_float(old.dtype):
        exact = (show(planes[name], index, 15) for planes in (twins.before, twins.after))
        text += f"; this is not rounding, for in double they give {' and '.join(exact)}"
    return text


@dataclass(frozen=True)
class Sample:
    """One plane in one trial. The errors are None where there is no reference."""

    before: Error | None
    after: Error | None
    beyond: bool  # the patched version is outside the tolerance that was given
    worst: str  # its worst element
    spoiled: int  # elements that were finite and are not
    cured: int
    first_spoiled: str


def sample(trial: Trial, name: str, twins: References | None) -> Sample:
    index = trial.written(name)
    old, new = (wide(values[index]) for values in _results(trial, name))
    dtype = trial.before.planes[name].dtype
    if name in trial.oracle:
        exact = [wide(trial.oracle[name][index])] * 2
    else:
        exact = [wide(planes[name][index]) for planes in (twins.before, twins.after)] if twins else []
    in_range = measure.measurable(exact[0] if exact else old, dtype)
    spoiled = in_range & np.isfinite(old) & ~np.isfinite(new)
    first = ""
    if spoiled.any():
        at = int(spoiled.argmax())
        first = f"{trial.element(name, index[at])} was {show(old, at)} and is {show(new, at)}"
    cured = int(
        (
            (measure.measurable(exact[1], dtype) if exact else True) & ~np.isfinite(old) & np.isfinite(new)
        ).sum()
    )
    usable = in_range & np.isfinite(old) & np.isfinite(new)
    if not exact or not (usable := usable & np.isfinite(exact[1])).any():
        return Sample(None, None, False, "", int(spoiled.sum()), cured, first)
    at = int(np.where(usable, np.abs(new - exact[1]), -1).argmax())
    tolerance = trial.plan.tolerance
    return Sample(
        Error.of(old[usable], exact[0][usable], dtype),
        Error.of(new[usable], exact[1][usable], dtype),
        bool(tolerance and measure.outside(new[usable], exact[1][usable], tolerance).any()),
        f"{trial.element(name, index[at])} should be {show(exact[1], at)}, "
        f"was {show(old, at)} and is {show(new, at)}",
        int(spoiled.sum()),
        cured,
        first,
    )

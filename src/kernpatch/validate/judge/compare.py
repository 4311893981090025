"""What one trial shows: claims missed, results that differ by more than rounding, and errors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernpatch.recipe.spec import Tolerance
from kernpatch.validate.cases import measure
from kernpatch.validate.cases.inputs import Draw
from kernpatch.validate.cases.layout import Array, DType, Planes, float_info, is_float
from kernpatch.validate.cases.measure import Error, wide
from kernpatch.validate.cases.program import Version
from kernpatch.validate.judge.trial import Trial, show

_RERUNS = 4


class Unsteady(Exception):
    """The original disagrees with itself, so that the trial shows nothing."""


class Element(NamedTuple):
    """One place in the outputs, and what is to be said of it."""

    plane: str
    at: int
    text: str


def miss(trial: Trial, version: Version) -> Element | None:
    """How a version fails the case's `expect` or `reference`, if it does."""
    planes = trial.result(version).planes
    for label, claims in (("`expect` has", trial.expected), ("the reference gives", trial.oracle)):
        for name, wanted in claims.items():
            got = planes.get(name)
            if got is not None and got.size == wanted.size:
                index = _first_miss(trial, version, name, wanted, exact=claims is trial.expected)
                if index is not None:
                    values = f"is {show(got, index, 15)}{_stale(trial, got, name, index)}"
                    text = f"{trial.element(name, index)} {values}, but {label} {show(wanted, index, 15)}"
                    return Element(name, index, text)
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
) -> tuple[Element | None, set[str]]:
    """Where finite results differ by more than rounding, and the planes whose order is up to the scheduler.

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
        elif (trial.draw.stress or trial.plan.sample) and any(map(is_float, _dtypes(trial))):
            rounds_alike = exact and trial.draw.family != "cancelling"
            precise = all(dtype.itemsize == 8 for dtype in _dtypes(trial) if is_float(dtype))
            if trial.plan.degenerate or not (rounds_alike or precise or not trial.draw.cancels):
                continue  # no tolerance fits inputs that magnify rounding
            find = _coarse_test(trial, name, 1e-3 if rounds_alike or precise else 0.05)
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
        return explain(trial, name, index, paired), unordered
    return None, unordered


def other_arm(trial: Trial) -> Element | None:
    """Where versions that round alike give clearly other results. The twins do not share a tie of floats."""
    for name in trial.outputs:
        if (index := _coarse_test(trial, name, 1e-3)(*_results(trial, name))) is not None:
            return explain(trial, name, index, None)
    return None


def _dtypes(trial: Trial) -> list[DType]:
    return [plane.dtype for layouts in trial.plan.layouts.values() for plane in layouts[0].planes]


def _results(trial: Trial, name: str) -> tuple[Array, Array]:
    return trial.before.planes[name], trial.after.planes[name]


def values_at(trial: Trial, element: Element) -> list[Array]:
    """Before the launch, after the original and after the patch. Each is empty if the buffer ends earlier."""
    planes = trial.inputs, trial.before.planes, trial.after.planes
    return [it[element.plane][element.at :][:1] for it in planes]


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
    if not is_float(old.dtype):  # an index that only the twins choose otherwise is no witness
        shown = measure.differs(*_results(trial, name))
        return lambda a, b: measure.first_outside(np.where(shown, b, a), a, Tolerance())
    before, after = map(wide, _results(trial, name))
    usable = np.isfinite(before) & np.isfinite(after) & np.isfinite(old) & np.isfinite(new)
    errors = np.minimum(np.abs(before - old), np.abs(after - new)) + np.abs(before - old)
    errors = errors[usable & measure.measurable(old, trial.inputs[name].dtype)]
    # With equal bits, a constant that is spelled with other digits is no difference.
    rtol = 2 * measure.EPS32 if measure.same(before, after) else 1e-7 if trial.draw.stress else 1e-10
    size = max(measure.typical(old[trial.written(name)]), scale)
    share = 1e-5
    if _rounds_on_the_host(trial):
        rtol, share = max(rtol, 4 * measure.EPS32), 4
    tolerance = Tolerance(rtol, rtol * size + share * float(errors.max(initial=0)))
    if trial.draw.stress and trial.how.search:  # on such inputs, only what a real run shows counts
        usable &= measure.differs(before, after)
    return _where(usable, tolerance)


def _rounds_on_the_host(trial: Trial) -> bool:
    """Whether arithmetic moved between the host and the kernel. What the host computes, no twin has in double."""
    old, new = (
        {it for it in side.scalars.values() if it % 1} for side in (trial.plan.before, trial.plan.after)
    )
    return old != new and trial.bench.edit is not None and not trial.bench.edit.same_arithmetic


def _where(usable: Array, tolerance: Tolerance) -> Test:
    """NaN and Inf are judged apart."""
    return lambda a, b: measure.first_outside(b if usable.all() else np.where(usable, b, a), a, tolerance)


def _tolerance_test(trial: Trial, name: str) -> Test:
    old, new = _results(trial, name)
    coarser = min(old.dtype, new.dtype, key=lambda dtype: dtype.itemsize)
    written = old if trial.huge else old[trial.written(name)]
    tolerance = trial.plan.tolerance or measure.fitting(coarser, trial.plan.size, written)
    if trial.huge:
        return lambda a, b: measure.first_outside(b, a, tolerance)
    return _where(np.isfinite(old) & np.isfinite(new), tolerance)


def _coarse_test(trial: Trial, name: str, least: float) -> Test:
    """Versions that round alike can differ on unusual inputs only by taking another path."""
    old, new = _results(trial, name)
    coarser = min(old.dtype, new.dtype, key=lambda dtype: dtype.itemsize)
    rtol = max(least, min(16 * float(float_info(coarser).eps), 0.3)) if is_float(coarser) else 0.0
    return _where(
        np.isfinite(old) & np.isfinite(new), Tolerance(rtol, rtol * measure.typical(old[trial.written(name)]))
    )


def explain(trial: Trial, name: str, index: int, twins: References | None) -> Element:
    old, new = _results(trial, name)
    text = (
        f"{trial.element(name, index)} was {show(old, index, 15)}{_stale(trial, old, name, index)} "
        f"and is {show(new, index, 15)}{_stale(trial, new, name, index)}"
    )
    if twins and is_float(old.dtype):
        exact = (show(planes[name], index, 15) for planes in (twins.before, twins.after))
        text += f"; this is not rounding, for in double they give {' and '.join(exact)}"
    return Element(name, index, text)


@dataclass(frozen=True)
class Sample:
    """One plane in one trial. The errors are None where there is no reference."""

    before: Error | None
    after: Error | None
    beyond: bool  # the patched version is outside the tolerance that was given
    draw: Draw
    worst: Element | None
    spoiled: int  # elements that were finite and are not
    cured: int
    first_spoiled: Element | None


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
    first = None
    if spoiled.any():
        at = int(spoiled.argmax())
        first = explain(trial, name, int(index[at]), None)
    cured = int(
        (
            (measure.measurable(exact[1], dtype) if exact else True) & ~np.isfinite(old) & np.isfinite(new)
        ).sum()
    )
    usable = in_range & np.isfinite(old) & np.isfinite(new)
    if not exact or not (usable := usable & np.isfinite(exact[1])).any():
        return Sample(None, None, False, trial.draw, None, int(spoiled.sum()), cured, first)
    at = int(np.where(usable, np.abs(new - exact[1]), -1).argmax())
    tolerance = trial.plan.tolerance
    worst = f"{trial.element(name, index[at])} should be {show(exact[1], at)}"
    worst += f", was {show(old, at)} and is {show(new, at)}"
    return Sample(
        Error.of(old[usable], exact[0][usable], dtype),
        Error.of(new[usable], exact[1][usable], dtype),
        bool(tolerance and measure.outside(new[usable], exact[1][usable], tolerance).any()),
        trial.draw,
        Element(name, int(index[at]), worst),
        int(spoiled.sum()),
        cured,
        first,
    )

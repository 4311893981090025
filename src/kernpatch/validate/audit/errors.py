"""The errors of a kernel, and of its widened version, in one case."""

import time
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from kernpatch.recipe.spec import Family
from kernpatch.validate.cases.inputs import Draw
from kernpatch.validate.cases.layout import Array, is_float
from kernpatch.validate.cases.measure import Error, measurable, wide
from kernpatch.validate.cases.plan import Plan
from kernpatch.validate.judge.trial import PLAIN, Trial

_ENOUGH_VALUES = 64
_MOST_DRAWS = 32


@dataclass(frozen=True)
class Reading:
    """One output in one case."""

    case: str
    output: str
    family: Family
    reference: str
    now: Error
    widened: Error | None  # None where the widened version faults, or gives a new NaN or Inf
    overflows: int  # values that are NaN or Inf where the reference is a number


def readings(first: Trial, twin: bool, deadline: float) -> list[Reading]:
    """Draws are added until each output has enough values that no single one decides its error."""
    rows: dict[str, list[Array]] = defaultdict(list)  # the reference, the kernel's values, the widened ones
    trial = first
    for seed in range(1, _MOST_DRAWS + 1):
        if all(fault.lockstep for fault in trial.before.faults):
            for name, values in _values(trial, twin).items():
                rows[name].append(values)
        counts = [sum(part.shape[1] for part in parts) for parts in rows.values()]
        if min(counts, default=_ENOUGH_VALUES) >= _ENOUGH_VALUES or time.monotonic() > deadline:
            break
        trial = first.bench.trial(first.plan, Draw(first.draw.family, seed, scaled=True), PLAIN)
    found = (_reading(first, name, np.concatenate(parts, axis=1)) for name, parts in rows.items())
    return [reading for reading in found if reading]


def _values(trial: Trial, twin: bool) -> dict[str, Array]:
    exact = {**((twin and trial.twin("before")) or {}), **trial.oracle}
    found = {}
    for name in trial.outputs:
        if name in exact and is_float(trial.inputs[name].dtype):
            index = trial.written(name)
            values = np.stack(
                [wide(it[name][index]) for it in (exact, trial.before.planes, trial.after.planes)]
            )
            if trial.faults("after"):
                values[2] = np.nan
            found[name] = values[:, measurable(values[0], trial.inputs[name].dtype)]
    return {name: values for name, values in found.items() if values.size}


def _reading(trial: Trial, name: str, values: Array) -> Reading | None:
    finite = np.isfinite(values[1])
    if not finite.any():
        return None
    exact, now, widened = values[:, finite]
    dtype = trial.inputs[name].dtype
    return Reading(
        _label(trial.plan),
        name,
        trial.draw.family,
        "oracle" if name in trial.oracle else "twin",
        Error.of(now, exact, dtype),
        Error.of(widened, exact, dtype) if np.isfinite(widened).all() else None,
        int((~finite).sum()),
    )


def _label(plan: Plan) -> str:
    """An inferred case is named after the one size that it varies, but the error depends on them all."""
    sizes = [f"{name}={value}" for name, value in plan.before.scalars.items() if isinstance(value, int)]
    return ", ".join(sizes) if plan.inferred and not plan.recorded and 0 < len(sizes) <= 6 else plan.name

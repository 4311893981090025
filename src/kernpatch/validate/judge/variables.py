"""What the two versions leave in `__device__` variables."""

import re
from itertools import filterfalse

import numpy as np

from kernpatch.validate.cases import measure
from kernpatch.validate.cases.layout import Array, dtype_of, is_float
from kernpatch.validate.cases.program import Program
from kernpatch.validate.judge.trial import Bench, Trial, show

_LITERAL = re.compile(r"\$|__unnamed_")  # the compiler numbers these, so namesakes are unrelated


def difference(trial: Trial) -> tuple[str, bool] | None:
    """How a variable differs by more than rounding, and whether its type is known, so that this is certain."""
    before, after = trial.before.variables, trial.after.variables
    for label in sorted(filterfalse(_LITERAL.match, before.keys() & after.keys())):
        name, old = _typed(trial.bench.before, label, before[label])
        _, new = _typed(trial.bench.after, label, after[label])
        if old is None or new is None or old.size != new.size:
            if not np.array_equal(before[label], after[label]):
                return f"the versions leave other bytes in `{name}`, whose values cannot be compared", False
        elif not (trial.draw.stress and _rounding_shows(trial.bench, old)):
            coarser = min(old.dtype, new.dtype, key=lambda dtype: dtype.itemsize)
            tolerance = trial.plan.tolerance or measure.fitting(coarser, trial.plan.size, old)
            if (index := measure.first_outside(new, old, tolerance)) is not None:
                place = f"{name}[{index}]" if old.size > 1 else name
                return f"`{place}` ended as {show(old, index)} and ends as {show(new, index)}", True
    return None


def _rounding_shows(bench: Bench, values: Array) -> bool:
    """No tolerance fits inputs that magnify rounding. In an integer, it shows only where precision alone changed."""
    return (
        bench.edit is not None
        and not bench.edit.same_arithmetic
        and (is_float(values.dtype) or bench.same_twins)
    )


def _typed(program: Program, label: str, data: Array) -> tuple[str, Array | None]:
    """The variable's name in the source, and its values if they have one known type."""
    for symbol in program.binary.symbols:
        if symbol.label == label:
            scalar = symbol.type
            while scalar.kind == "array" and scalar.element:
                scalar = scalar.element
            return symbol.name, data.view(dtype_of(scalar.dtype)) if scalar.dtype else None
    return label, data if data.itemsize > 1 else None

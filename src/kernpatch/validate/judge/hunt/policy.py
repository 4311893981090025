"""Which inputs are unusual, and when they count all the same."""

import math

from kernpatch.validate.cases.inputs import LARGEST
from kernpatch.validate.compile.edit import Edit
from kernpatch.validate.infer.geometry import variables_in
from kernpatch.validate.infer.probe import Point
from kernpatch.validate.judge.hunt.data import free_buffers
from kernpatch.validate.judge.hunt.ledger import Attempt
from kernpatch.validate.observation import Kind


def fed_by(point: Point, variable: str) -> set[str]:
    """The scalar arguments that a variable of the host goes into."""
    return {name for name, text in point.geometry.before.scalars.items() if variable in variables_in(text)}


def unprovided(attempt: Attempt, edit: Edit, kind: Kind) -> str | None:
    """What is unusual about the inputs, unless the host gives it or the original provides for it.

    `kind` is what the run showed: a clamp or a test for zero provides against a NaN that spreads,
    not for one that is swallowed.
    """
    provisions = edit.provisions
    draw, space, point = attempt.draw, attempt.scene.space, attempt.scene.point
    for value in (it for it in draw.values if isinstance(it, float) and not abs(it) <= LARGEST):
        provided = provisions.beyond | (provisions.guarded if kind == "spoiled" else frozenset())
        if math.isnan(value):
            provided = provisions.nan | (provisions.clamped if kind == "spoiled" else frozenset())
        for name in [draw.only] if draw.only else free_buffers(attempt.scene.plan, edit, floating=True):
            if f"*{name}" not in provided and name not in provided:
                return f"{'NaN' if math.isnan(value) else f'{value:g}'} in `{name}`"
    for name, value in point.values.items() if point and space else ():
        assert point and space
        variable = point.geometry.variables.get(name)
        if variable is None or variable.role not in ("size", "real") or value in variable.choices:
            continue
        if value == 0 and variable.role == "size" and space.prober.is_length(space.start(point), name):
            continue
        provided = provisions.signs if value <= 0 else provisions.beyond
        if (value <= 0 or (variable.role == "real" and not value <= LARGEST)) and provided.isdisjoint(
            fed_by(point, name)
        ):
            return f"`{name}` = {value:g}"
    return None

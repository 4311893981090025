"""Move a point to one that the host's asserts and guards permit."""

import re
from collections.abc import Mapping, Sequence

from kernpatch.model.arithmetic import Number
from kernpatch.validate.infer.geometry import variables_in
from kernpatch.validate.infer.probe import Point

_COUNT = re.compile(r"== ([2-9]|[1-9]\d)\b")  # of tiles, as in `ceil_div(n, 256) == 5`


def repaired(point: Point, keep: str = "") -> Point:
    """The nearest point that meets the asserts and guards around the launch, if one is found."""
    geometry = point.geometry
    numbers = {int(text) for condition in geometry.conditions for text in re.findall(r"\b\d+\b", condition)}
    while broken := geometry.distance(point.values):
        unmet = geometry.unmet(point.values)
        involved = variables_in(*unmet)
        counts = _COUNT.findall(" ".join(unmet))
        tiles = [int(count) * unit for count in counts for unit in (*numbers, 32, 128, 256, 1024)]
        if not {*involved} <= point.values.keys():  # a stride follows from the sizes
            involved = list(point.values)
        moves = (
            (
                geometry.distance({**point.values, name: value}),
                abs(value - now) / (abs(now) + 1),
                name,
                value,
            )
            for name, now in point.values.items()
            if name in involved
            and name in geometry.variables
            and geometry.variables[name].role != "fixed"
            and name != keep
            for value in _near(now, numbers, point.values, (*geometry.variables[name].choices, *tiles))
        )
        best = min(moves, default=None)
        if best is None or best[0] >= broken:
            break
        point = point.where({best[2]: best[3]})
    return point


def _near(
    now: Number, numbers: set[int], values: Mapping[str, Number], choices: Sequence[Number]
) -> set[Number]:
    units = {*numbers, *(int(value) for value in values.values()), 4, 8, 32, 128, 256} - {0}
    multiples = {-(-int(now) // unit) * unit for unit in units}
    multiples |= {3 * int(value) for value in values.values()}
    return {*choices, *multiples, *units, *(number + step for number in numbers for step in (-1, 0, 1))} - {
        -1
    }

"""Change several things of a launch at once.

A difference may need one size to reach the change, a flag to carry it to an output, and indices that do not collide.
"""

import random
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import islice

from kernpatch.model.arithmetic import Number
from kernpatch.validate.cases.inputs import Draw
from kernpatch.validate.compile.edit import Edit
from kernpatch.validate.infer.geometry import LAYOUT, LAYOUTS
from kernpatch.validate.infer.probe import SMALL, Point
from kernpatch.validate.infer.search import FILLS
from kernpatch.validate.infer.space import Space, settled
from kernpatch.validate.judge.case import wrote
from kernpatch.validate.judge.hunt import data
from kernpatch.validate.judge.hunt.launches import tested_pointers, variables
from kernpatch.validate.judge.hunt.loop import Hunt
from kernpatch.validate.judge.trial import Trial

Place = tuple[Space, Point]

_MOST_TURNS = 100
_TURNS_WHILE_LACKING = 300
_MOST_WORK = 80_000_000  # instructions, in all turns
_BUDGET = replace(SMALL, elements=1 << 18, work=4_000_000)


def combine(hunt: Hunt, places: Sequence[Place]) -> None:
    """At random. A launch that takes a new way through the kernel is a start for further ones."""
    rng = random.Random(1)
    promising = ((it.scene.space, it.scene.point) for it in hunt.promising if not it.scene.plan.sample)
    starts = [
        *places,
        *((space, point) for space, point in promising if space and point and not space.pinned),
    ]
    knobs = max((_knobs(space, point, hunt.edit) for space, point in starts), default=0)
    ways: set[Hashable] = set()
    reaching: list[Place] = []
    work = 0
    for turn in range(_TURNS_WHILE_LACKING if starts else 0):
        enough = turn >= min(4 * knobs**2, _MOST_TURNS) or work > _MOST_WORK
        if hunt.enough or (enough and not hunt.lacking) or work > 3 * _MOST_WORK:
            return
        space, point = rng.choice(reaching if reaching and rng.random() < 0.7 else starts)
        point = _moved(space, replace(point, budget=_BUDGET), hunt.edit, rng)
        scene = space.whole(point)
        aimed = islice(data.ordinary(scene.plan, hunt.edit), 30) if scene and turn % 2 else ()
        if trial := hunt.run(scene, rng.choice([Draw(), *aimed]).but(seed=turn)):
            work += trial.after.work or 0
            if (way := _way(trial)) not in ways:
                ways.add(way)
                (reaching if _ran_the_change(trial, hunt.edit) and wrote(trial) else starts).append(
                    (space, point)
                )


def _way(trial: Trial) -> Hashable:
    return tuple(
        (it.executed, frozenset((spot, seen.outcomes) for spot, seen in it.watched.items()))
        for it in (trial.before, trial.after)
    )


def _ran_the_change(trial: Trial, edit: Edit) -> bool:
    return all(not trial.result(it.version).watched.keys().isdisjoint(it.spots) for it in edit.pieces)


def _knobs(space: Space, point: Point, edit: Edit) -> int:
    """How many things may bear on the change."""
    sizes, pointers = variables(point, edit.inputs, "size", "stride"), tested_pointers(space, edit)
    return len(sizes) + len(point.geometry.named("flag", "rank")) + len(pointers) + len(point.fills)


def _moved(space: Space, point: Point, edit: Edit, rng: random.Random) -> Point:
    """What goes into the change moves most often. The rest mostly stays as the original accepts it."""
    geometry = point.geometry
    near = variables(point, edit.inputs, "size", most=len(geometry.variables))
    values: dict[str, Number] = {}
    afresh = rng.random() < 0.25  # small sizes fall in every order
    for name, variable in geometry.variables.items():
        if afresh and name in near:
            values[name] = rng.randint(1, 9)
        elif variable.role == "size" and rng.random() < (
            0.5 if name in near or not 0 < point.values[name] <= 256 else 0.15
        ):
            values[name] = _size(int(point.values[name]), rng)
        elif variable.role == "real" and not variable.attested:
            values |= {name: rng.choice((1.0, 0.5, 2.0, *variable.choices))} if rng.random() < 0.3 else {}
        elif variable.role in ("flag", "rank") or (variable.role == "block" and variable.attested):
            values |= {name: rng.choice(variable.choices)} if rng.random() < 0.5 else {}
    if geometry.named("stride") and rng.random() < 0.5:
        values[LAYOUT] = rng.randrange(LAYOUTS)
    if afresh and rng.random() < 0.3:  # whatever its name says, a stride may be the step of a window
        values |= {name: rng.randint(1, 4) for name in variables(point, edit.inputs, "stride")}
    fills = {name: rng.choice(FILLS) if rng.random() < 0.3 else it for name, it in point.fills.items()}
    flipped = {name for name in tested_pointers(space, edit) if rng.random() < 0.2}
    return settled(replace(point.where(values), fills=fills, nulls=point.nulls ^ flipped))


def _size(now: int, rng: random.Random) -> int:
    others = [rng.randint(1, 4), rng.randint(1, 40), 4 * rng.randint(1, 16), 16 << rng.randrange(8)]
    return max(rng.choice(others if now > 256 else [*others, now + 1, 2 * now, now // 2]), 1)

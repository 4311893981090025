"""Move one input until a comparison ties, guided by the operands that runs show at it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from kernpatch.validate.backends.protocol import EQUAL
from kernpatch.validate.cases.inputs import LARGEST, Draw
from kernpatch.validate.cases.layout import is_float
from kernpatch.validate.compile.edit import Condition
from kernpatch.validate.infer.probe import Point
from kernpatch.validate.infer.search import FILLS
from kernpatch.validate.infer.space import Scene, Space, settled
from kernpatch.validate.judge.hunt.launches import variables
from kernpatch.validate.judge.hunt.ledger import Attempt, distance, on_launch, seen_in
from kernpatch.validate.judge.hunt.loop import Hunt

_STEPS = 14
_MOST_KNOBS = 12
_FAR = (64, 4099, 70_001, 0, 2**22)  # what to try while the distance does not move


@dataclass(frozen=True)
class _Knob:
    """One number that a search may set."""

    start: float
    whole: bool
    low: float
    high: float
    turn: Callable[[float], tuple[Scene | None, Draw]]

    def nearest(self, value: float) -> float:
        value = min(max(value, self.low), self.high)
        return round(value) if self.whole else float(np.float32(value))


def steer(hunt: Hunt, condition: Condition, done: Callable[[], bool]) -> None:
    """From where its operands were closest, one knob after the other."""
    for index in range(_MOST_KNOBS):
        knobs = list(_knobs(hunt, condition, hunt.ledger.nearest[condition]))
        if index >= len(knobs) or done() or hunt.over:
            return
        _turn(hunt, condition, knobs[index])


def _turn(hunt: Hunt, condition: Condition, knob: _Knob) -> None:
    gaps: dict[float, float] = {}
    tried: set[float] = set()

    def measure(value: float) -> bool:
        """Whether it ties."""
        tried.add(value)
        trial = hunt.run(*knob.turn(value), again=True)
        seen = trial and seen_in(condition, trial.result(condition.version))
        if seen and math.isfinite(distance(seen)):
            gaps[value] = distance(seen)
        return bool(seen and seen.outcomes & EQUAL)

    for _ in range(_STEPS):
        value = next((it for it in map(knob.nearest, _candidates(knob, gaps)) if it not in tried), None)
        if value is None or hunt.over or measure(value):
            break
    if gaps and len(set(gaps.values())) > 1:
        best = min(gaps, key=lambda it: abs(gaps[it]))
        steps = (
            (-1, 1)
            if knob.whole
            else tuple(side * best * size for size in (2**-22, 2**-9) for side in (-1, 1))
        )
        for value in {knob.nearest(best + step) for step in steps} - tried:
            measure(value)


def _candidates(knob: _Knob, gaps: dict[float, float]) -> Iterator[float]:
    """By the secant, kept inside a change of sign once there is one."""
    yield from (knob.start, knob.start + (1 if knob.whole else abs(knob.start) or 1))
    values = sorted(gaps)
    brackets = [(a, b) for a, b in pairwise(values) if gaps[a] * gaps[b] < 0]
    near = sorted(gaps, key=lambda it: abs(gaps[it]))
    other = next((it for it in near if gaps[it] != gaps[near[0]]), None)
    guess = (
        None if other is None else near[0] - gaps[near[0]] * (other - near[0]) / (gaps[other] - gaps[near[0]])
    )
    for a, b in sorted(brackets, key=lambda it: min(abs(gaps[it[0]]), abs(gaps[it[1]])))[:1]:
        if guess is not None and a < guess < b and len(gaps) % 3:
            yield guess
        yield math.copysign(math.sqrt(a * b), a) if a * b > 0 else (a + b) / 2
        return
    if guess is not None and math.isfinite(guess):
        yield from (guess, 2 * guess - near[0])
    yield from _FAR if knob.whole else (100.0, -1.0, 1e-3, -100.0, 1e4, 1e-8, -1e4)


def _knobs(hunt: Hunt, condition: Condition, attempt: Attempt) -> Iterator[_Knob]:
    scene, draw = attempt.scene, attempt.draw
    if on_launch(condition) or not all(abs(it) <= LARGEST or isinstance(it, int) for it in draw.values):
        draw = Draw()
    space, point = scene.space, scene.point
    buffers = [name for name in scene.plan.after.buffers if f"*{name}" in condition.inputs]
    free = [name for name in buffers if scene.plan.after.buffers[name].free]
    for name in ([None] if len(free) > 1 else []) + free[:3]:
        floating = any(
            is_float(scene.plan.layouts[it][0].planes[0].dtype) for it in ([name] if name else free)
        )
        yield _level(scene, name, floating)
        if floating:
            yield _scale(scene, name)
    if space and point and not space.pinned:
        yield from (_index(space, point, draw, name) for name in buffers if name in point.fills)
        names = variables(point, condition.inputs, "size", "real", "stride", "flag", "rank", most=_MOST_KNOBS)
        yield from (_variable(space, point, draw, name) for name in names)


def _scale(scene: Scene, name: str | None) -> _Knob:
    return _Knob(1.0, False, -LARGEST, LARGEST, lambda value: (scene, Draw(only=name, scale=value)))


def _level(scene: Scene, name: str | None, floating: bool) -> _Knob:
    """Every element of a buffer, or of all."""
    most = LARGEST if floating else 2.0**62
    return _Knob(
        1,
        not floating,
        -most,
        most,
        lambda value: (scene, Draw(only=name, values=(float(value) if floating else int(value),))),
    )


def _index(space: Space, point: Point, draw: Draw, name: str) -> _Knob:
    """The first element of a buffer of indices or lengths, and every third after it."""

    def turn(value: float) -> tuple[Scene | None, Draw]:
        return space.scene(
            replace(point, fills={**point.fills, name: f"where(i % 3 == 0, {value}, {FILLS[0]})"})
        ), draw

    return _Knob(1, True, -(2**20), 2**20, turn)


def _variable(space: Space, point: Point, draw: Draw, name: str) -> _Knob:
    variable = point.geometry.variables[name]
    start = point.geometry.complete(point.values)[name]
    low, high = {"real": (-LARGEST, LARGEST), "flag": (0, 1), "rank": (1, 8)}.get(
        variable.role, (0, 2**31 - 2**21)
    )
    if variable.role == "size" and not space.prober.is_length(space.start(point), name):
        low = -high

    def turn(value: float) -> tuple[Scene | None, Draw]:
        moved = (
            point.where({name: value})
            if abs(value) < 2048 or variable.role != "size"
            else space.least(point, {name: value})
        )
        return space.scene(settled(moved, name)), draw

    return _Knob(start, variable.role != "real", low, high, turn)

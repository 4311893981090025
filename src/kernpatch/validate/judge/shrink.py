"""Make the input of a finding as small and as plain as it can be, and still show the same."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernpatch.validate.backends.protocol import Unsupported
from kernpatch.validate.cases.inputs import Draw
from kernpatch.validate.cases.layout import Array
from kernpatch.validate.cases.machine import How
from kernpatch.validate.cases.plan import Contents, Plan
from kernpatch.validate.infer.space import Scene, settled
from kernpatch.validate.judge.case import Finding
from kernpatch.validate.judge.look import WRONG, Basis, look
from kernpatch.validate.judge.trial import Bench

_MOST_TRIALS = 60
_MOST_WORK = 60_000_000  # instructions and elements, of all trials
_LISTED = 4096  # elements; the values of a longer case are left to its draw
PLAIN_VALUE = 1


class _Shrinker:
    def __init__(self, bench: Bench, basis: Basis, finding: Finding) -> None:
        self.bench, self.basis, self.best = bench, basis, finding
        self._trials, self._work = _MOST_TRIALS, _MOST_WORK

    def keeps(self, scene: Scene | None, draw: Draw) -> bool:
        """Take this input if it shows the same."""
        if scene is None or self._trials <= 0 or self._work <= 0:
            return False
        trial = self.bench.trial(scene.plan, draw, How(check=True, search=True))
        try:
            sight = look(trial, self.basis, twins=not draw.stress)
        except Unsupported:
            return False
        self._trials -= 1
        self._work -= (trial.after.work or 0) + 20 * scene.plan.size
        old = self.best.sight
        alike = sight.kind in WRONG if self.best.unusual else sight.kind == old.kind
        if alike and (sight.fault and sight.fault.kind) == (old.fault and old.fault.kind):
            self.best = replace(self.best, sight=replace(sight, kind=old.kind), scene=scene, draw=draw)
            return True
        return False

    def sizes(self) -> None:
        space, point = self.best.scene.space, self.best.scene.point
        if space is None or point is None or space.pinned:
            return
        names = [name for name in point.geometry.named("size") if point.values[name] > 1]

        def keeps(values: dict[str, int]) -> bool:
            scene = self.best.scene
            assert scene.point is not None
            moved = settled(scene.point.where(values))
            if sum(abs(moved.values[it]) for it in names) >= sum(abs(scene.point.values[it]) for it in names):
                return False
            launch_only = self.best.sight.fault is not None and scene.plan.sample
            return self.keeps(
                space.whole(moved) or (space.part(moved) if launch_only else None), self.best.draw
            )

        if keeps(dict.fromkeys(names, 1)):
            return
        for name in [name for name in names if not keeps({name: 1})]:
            assert self.best.scene.point is not None
            low, high = 1, int(self.best.scene.point.values[name])
            high = next((value for value in (2, 3, 4) if value < high and keeps({name: value})), high)
            while high - low > max(1, high // 64) and high > 4:
                middle = (low + high) // 2
                low, high = (low, middle) if keeps({name: middle}) else (middle, high)

    def values(self) -> None:
        """List the values that were drawn, then make as many of them 1 as can be."""
        plan, draw = self.best.scene.plan, self.best.draw
        free = [name for name, it in plan.after.buffers.items() if it.free]
        if plan.sample or plan.size > _LISTED or plan.before.buffers != plan.after.buffers:
            return
        inputs = self.bench.trial(plan, draw).inputs
        if not all(name in inputs for name in free) or not self._with({name: inputs[name] for name in free}):
            return
        mattering = [name for name in free if not self._with({name: np.full_like(inputs[name], PLAIN_VALUE)})]
        for name in mattering:
            data = inputs[name]
            for part in _halves(data.size):
                plainer = data.copy()
                plainer[part] = PLAIN_VALUE
                if (data[part] != PLAIN_VALUE).any() and self._with({name: plainer}):
                    data = plainer

    def _with(self, values: dict[str, Array]) -> bool:
        scene = self.best.scene
        return self.keeps(replace(scene, plan=_listing(scene.plan, values)), Draw(seed=self.best.draw.seed))


def _listing(plan: Plan, values: dict[str, Array]) -> Plan:
    def listed(name: str, contents: Contents) -> Contents:
        return (
            replace(contents, source=values[name].tobytes(), data=values[name])
            if name in values
            else contents
        )

    buffers = {name: listed(name, contents) for name, contents in plan.after.buffers.items()}
    return replace(
        plan, before=replace(plan.before, buffers=buffers), after=replace(plan.after, buffers=buffers)
    )


def _halves(size: int) -> Iterator[slice]:
    """Both halves, then each quarter, and so on."""
    width = size
    while width > 1:
        width = (width + 1) // 2
        yield from (slice(start, start + width) for start in range(0, size, width))


def shrunk(bench: Bench, basis: Basis, finding: Finding) -> Finding:
    """An error is a matter of many values and seeds, and a claim of the spec's own, so those stay as they are."""
    fault = finding.sight.fault
    if finding.sight.kind in ("worse", "miss") or (fault and fault.kind == "hang"):
        return finding
    shrinker = _Shrinker(bench, basis, replace(finding, scene=finding.scene.but(expect={}, reference=None)))
    shrinker.sizes()
    shrinker.values()
    return shrinker.best

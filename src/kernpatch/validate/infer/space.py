"""All the launches that a kernel's host permits, for a search to move in."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kernpatch.model.arithmetic import Number
from kernpatch.recipe import expression
from kernpatch.recipe.spec import Tolerance
from kernpatch.validate.backends.launching import MAX_GRID
from kernpatch.validate.backends.protocol import Dim3
from kernpatch.validate.cases.plan import Plan, Side, layouts_of, sized
from kernpatch.validate.cases.program import Version
from kernpatch.validate.infer.geometry import LAYOUT
from kernpatch.validate.infer.lengths import STRAY, Lengths, falls_short
from kernpatch.validate.infer.probe import GENEROUS, Footprint, Point, Prober
from kernpatch.validate.infer.repair import repaired

SAMPLE = 6  # blocks, of a launch that is too large to run whole
_SAMPLE_WORK = 8_000_000  # instructions
_MOST_GROWTHS = 12
_MEASURED = 1031  # the size at which the growth of a grid is measured


@dataclass(frozen=True, eq=False)
class Scene:
    """A launch, and where it lies if it was inferred."""

    plan: Plan
    space: "Space | None" = None
    point: Point | None = None

    def but(self, **changes: Any) -> "Scene":
        return replace(self, plan=replace(self.plan, **changes))

    def roomier(self, buffer: str | None) -> "Scene":
        """With that buffer longer: where the data decide how far it is filled, a probe only estimates its length."""
        before, after = (
            side.with_lengths(
                {name: it.count + it.count // 4 for name, it in side.buffers.items() if name == buffer}
            )
            for side in (self.plan.before, self.plan.after)
        )
        return self.but(before=before, after=after)

    def sampled(self) -> "Scene":
        return self.but(sample=SAMPLE, expect={}, reference=None)


class Space:
    """Around the cases that were found for one case of a spec, or for a kernel with none."""

    def __init__(
        self, prober: Prober, found: Sequence[Footprint], tolerance: Tolerance | None, pinned: bool
    ) -> None:
        self.prober = prober
        self.pinned = pinned  # an `expect` holds for these sizes only
        self._tolerance = tolerance
        self._groups: dict[int, list[Footprint]] = {}
        for footprint in found:
            self._groups.setdefault(id(footprint.point.geometry), []).append(footprint)
        self._starts = {key: group[0].point for key, group in self._groups.items()}
        self._lengths = {key: Lengths.learn(group, prober) for key, group in self._groups.items()}
        self._small: dict[Hashable, Point] = {}

    def start(self, point: Point) -> Point:
        """Where the search in that point's geometry began."""
        return self._starts.get(id(point.geometry), point)

    def lengths(self, footprint: Footprint) -> dict[str, int | str]:
        learnt = self._lengths.get(id(footprint.point.geometry)) or Lengths({}, frozenset(), frozenset())
        return learnt.of(footprint, self.prober)

    def sufficient(self, footprint: Footprint) -> dict[str, int | str]:
        """Its lengths, grown where the data of a real run take the original further than those of a probe did."""
        lengths, args = self.lengths(footprint), self.prober.said["before"].args
        learnt = self._lengths[id(footprint.point.geometry)]
        counts = {name: max(expression.integer(it, footprint.side.sizes), 0) for name, it in lengths.items()}
        counts = {name: it for name, it in counts.items() if not sized(args.get(name) or {})}
        grown: dict[str, int | str] = {}
        for _ in range(0 if footprint.faults else _MOST_GROWTHS):
            if not (short := self.prober.overrun(footprint.side.with_lengths(counts))):
                return lengths | grown
            name, needed = short
            if name not in counts or name in learnt.overrun:
                break
            # Buffers tend to be as long as each other.
            count = min((it for it in counts.values() if needed <= it), default=2 * needed)
            if count > footprint.point.budget.elements:
                break
            grown[name] = counts[name] = count
        return lengths

    def for_the_patch(self, scene: Scene) -> tuple[Scene, bool] | None:
        """With buffers as long as the patched version needs, and whether the sizes speak for those lengths.

        None for a slip, or where a length is known.
        """
        patched = self.prober.probe(scene.point, "after") if scene.point else None
        if patched is None or patched.faults:
            return None
        buffers, args = scene.plan.after.buffers, self.prober.said["after"].args
        longer = {name: it for name, it in patched.extents.items() if it > buffers[name].count}
        learnt = self._lengths.get(key := id(patched.point.geometry))
        if learnt is None or any(name in learnt.formulas or sized(args.get(name) or {}) for name in longer):
            return None
        likely = bool(longer) and all(falls_short(name, self._groups[key], self.prober) for name in longer)
        slips = (
            it <= min(buffers[name].count + STRAY, 2 * buffers[name].count) for name, it in longer.items()
        )
        if all(slips) and not likely:
            return None
        before, after = (
            side.with_lengths({name: it for name, it in longer.items() if name in side.buffers})
            for side in (scene.plan.before, scene.plan.after)
        )
        return scene.but(before=before, after=after), likely

    def patched_side(self, point: Point, old: Side) -> Side | None:
        """What probing learnt of the original's launch holds for the patched one too."""
        new = self.prober.side(point, "after", old.grid if self.prober.loose(point, "after") else None)
        if new is None or not self._unknown_shared(point, "after"):
            return new
        site = point.geometry.site
        own = self.prober.probe(point, "after") if site and site.resized else None
        return replace(new, shared=max(old.shared, own.side.shared if own else 0))

    def _unknown_shared(self, point: Point, version: Version) -> bool:
        return getattr(point.geometry, version).shared is None and self.prober.said[version].shared is None

    def whole(self, point: Point) -> Scene | None:
        """None if the host rules the point out, if it is too costly, or if neither version works there."""
        prober = self.prober
        footprint = prober.probe(point)
        if footprint and footprint.stopped:
            patched = prober.probe(point, "after")
            if not patched or patched.faults or any(fault.kind == "trap" for fault in footprint.faults):
                return None
            grid = patched.side.grid if prober.loose(point, "before") else footprint.side.grid
            shared = patched.side.shared if self._unknown_shared(point, "before") else footprint.side.shared
            footprint = replace(patched, side=replace(footprint.side, grid=grid, shared=shared))
        if footprint is None or not prober.fits(footprint):
            return None
        given = prober.said["after"].args
        lengths = {
            name: max(expression.integer(length, footprint.side.sizes), 0)
            for name, length in self.lengths(footprint).items()
            if not sized(given.get(name, {}))
        }
        if sum(lengths.values()) > 2 * point.budget.elements:
            return None
        return self._scene(point, footprint.side, lengths)

    def in_a_row(self, point: Point) -> Scene | None:
        """With all blocks along x, if that covers the same. Spare rows of a guessed grid can hide a wrong index."""
        loose = self.prober.loose(point, "before")
        scene = self.whole(point) if 0 in loose and len(loose) > 1 else None
        if scene is None or scene.plan.before.grid != scene.plan.after.grid:
            return None
        y, z = (1 if axis in loose else scene.plan.before.grid[axis] for axis in (1, 2))
        grid = (math.prod(scene.plan.before.grid) // (y * z), y, z)
        flat, found = self.prober.probe_with(point, "before", grid), self.prober.probe(point)
        if not (flat and found) or flat.faults or flat.extents != found.extents:
            return None
        return scene.but(
            before=replace(scene.plan.before, grid=grid), after=replace(scene.plan.after, grid=grid)
        )

    def part(self, point: Point) -> Scene | None:
        """A sample of its blocks, however large the launch. Lengths that a spec gives rule that out."""
        slots, args = self.prober.programs["after"].slots, self.prober.said["after"].args
        if point.geometry.violations(point.values) or any(
            slots[n].is_buffer and it and sized(it) for n, it in args.items()
        ):
            return None
        loose = self.prober.loose(point, "before")
        old = self.prober.side(point, "before")
        if old and loose:
            old = replace(old, grid=self._covering(point, old.grid, loose))
        scene = self._scene(point, old, {}) if old else None
        if scene is None:
            return None
        plan = scene.plan
        refused = [
            program.refusal(getattr(plan, version)) for version, program in self.prober.programs.items()
        ]
        blocks = [
            math.prod(side.grid)
            for side, reason in zip((plan.before, plan.after), refused, strict=True)
            if not reason
        ]
        return (
            scene.sampled()
            if blocks and self._work(point) * SAMPLE <= _SAMPLE_WORK * max(min(blocks), SAMPLE)
            else None
        )

    def _work(self, point: Point) -> float:
        """Of the whole launch, if it goes on growing with each size as it does among small ones."""
        base = self.prober.probe(self.least(point, {}))
        first = base.work if base else 1
        work = float(first)
        for name in point.geometry.named("size"):
            if base and point.values[name] > base.point.values[name]:
                longer = (
                    self.prober.probe(self.least(point, {name: it})) for it in (_MEASURED, _MEASURED // 8)
                )
                found = next((it for it in longer if it and not it.stopped), None)
                if found is None or found.work > 1.1 * first:
                    rate = (
                        found.work / max(first, 1) / found.point.values[name]
                        if found
                        else 1 / max(base.point.values[name], 1)
                    )
                    work *= max(rate * point.values[name], 1)
        return work

    def scene(self, point: Point) -> Scene | None:
        """Whole if that is cheap."""
        return self.whole(point) if self.prober.probe(point) else self.part(point)

    def at_the_site(self, point: Point) -> Scene | None:
        """With the constants of the site, where the point has other values in their place."""
        geometry = point.geometry.instead_of or point.geometry
        values = {
            name: point.values.get(name, (*it.choices, 2)[0])
            for name, it in geometry.variables.items()
            if it.role != "stride"
        }
        real = replace(point, geometry=geometry, values=values, budget=GENEROUS)
        return self.whole(real) or self.part(real)

    def _scene(self, point: Point, old: Side, lengths: Mapping[str, int]) -> Scene | None:
        new = self.patched_side(point, old)
        if new is None or (point.geometry.guessed and self.prober.too_many_threads(new)):
            return None
        old, new = old.with_lengths(lengths), new.with_lengths(lengths)
        before, after = self.prober.programs.values()
        layouts = layouts_of((after.slots, new), (before.slots, old))
        return Scene(
            Plan(self._label(point), old, new, layouts, tolerance=self._tolerance, inferred=True), self, point
        )

    def _label(self, point: Point) -> str:
        """How it differs from where the search began."""
        start = self.start(point)
        values, first = (
            it.geometry.complete(it.values) if LAYOUT in point.values else it.values for it in (point, start)
        )
        moved = {name: value for name, value in values.items() if first.get(name) != value}
        parts = [
            f"{name}={value:.9g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in moved.items()
        ]
        parts += [
            f"{name}={point.keys(name)['fill']}"
            for name, it in point.fills.items()
            if start.fills.get(name) != it
        ]
        parts += [f"{name} null" for name in sorted(point.nulls - start.nulls)]
        parts += [f"{name} not aligned" for name in point.offsets]
        return ", ".join(parts[:6]) + ", ..." * (len(parts) > 6) or "default"

    def least(self, point: Point, keep: Mapping[str, Number]) -> Point:
        """With every other size as small as the original allows."""
        start, sizes = self.start(point), point.geometry.named("size")
        point = point.where({name: start.values[name] for name in sizes})
        if (key := point.key) not in self._small:
            for most in (2, math.inf):
                moved = repaired(point.where({name: min(start.values[name], most) for name in sizes}))
                found = self.prober.probe(moved)
                if found and not found.faults and found.writes:
                    break
            self._small[key] = moved
        return settled(self._small[key].where(keep), *list(keep)[:1])

    def _covering(self, point: Point, grid: Dim3, loose: frozenset[int]) -> Dim3:
        """A grid that no site gives, scaled up from the one that covers a smaller launch."""
        base = self.prober.probe(self.least(point, {}))
        counts = list(grid)
        longer = {
            name: self.prober.probe(self.least(point, {name: _MEASURED}))
            for name in point.geometry.named("size")
        }
        for axis in loose:
            first = base.side.grid[axis] if base else 1
            rates = {
                name: it.side.grid[axis] / _MEASURED
                for name, it in longer.items()
                if it and it.side.grid[axis] > first
            }
            needed = min(rates.values(), default=0) * math.prod(point.values[name] for name in rates)
            counts[axis] = min(max(math.ceil(needed), first), MAX_GRID[axis])
        return counts[0], counts[1], counts[2]


def settled(point: Point, keep: str = "") -> Point:
    """The nearest point that the host permits, with `keep` as it is if that can be."""
    point = repaired(point, keep)
    return repaired(point) if point.geometry.violations(point.values) else point

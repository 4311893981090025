"""Find sizes at which the original works, then vary them into cases that test different things."""

import math
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernpatch.model.arithmetic import Number
from kernpatch.validate.backends.launching import MAX_THREADS
from kernpatch.validate.backends.protocol import Fault
from kernpatch.validate.cases.layout import layout_of
from kernpatch.validate.infer.geometry import LAYOUT, PITCHED, Geometry, variables_in
from kernpatch.validate.infer.probe import GENEROUS, LARGE, SMALL, SORTED, TOP, Footprint, Point, Prober
from kernpatch.validate.infer.repair import repaired

_ODD = (5, 7, 3, 11, 13, 9, 17)
_FEW = (2, 5, 3, 4, 3, 2, 7)  # for many sizes, whose product would be large
_LONG = ((67, 64), (259, 256), (1031, 1024), (4099, 4096))  # odd, or failing that round
_POOL = (1, 2, 3, 4, 8, 16, 32, 37, 64, 96, 128, 256, 512, 1024)
_INDICES = f"(i * 7 + i // 5 + 1) % min(3, {TOP})"
_POSITIVE = "2 + (i * 7 + i // 5) % 3"
FILLS: tuple[str | int, ...] = (_INDICES, _POSITIVE, 0, 1, "i * 3", "i")
_APART = "i * 8 + 8"  # as a prefix sum, which gives each thread some places of its own
_NESTED = "8 ** (i % 4)"  # as strides, under which no two elements of a small tensor meet
_WIDE = "(i * 7919 + 13) % 101"
_START = re.compile(r"(?i)start|begin|first|offset|(^|_)lo(w|wer)?($|_)")  # past the end, nothing is done
_MARK = re.compile(r"\bsetp\.\w+\.s\d+\s[^;]*, (-\d+);")
_MOST_GROWN = 6
_MOST_ENDLESS = 4
_SURVIVABLE = ("race", "unwritten", "barrier")  # whatever the sizes, these are faults of the code itself


@dataclass(frozen=True)
class Found:
    name: str
    footprint: Footprint


class Search:
    def __init__(self, prober: Prober, edges: bool, silent: bool = False) -> None:
        self.prober = prober
        self.edges = edges  # whether sizes of zero may be tried
        self.silent = silent  # whether a launch will do that writes nothing
        self.idle = False  # whether one ran to its end and wrote nothing
        self.found: list[Found] = []
        self.faulty: dict[str, Footprint] = {}  # cases on which the original faults
        self.fault: Fault | None = None  # the first seen while looking for a start
        self._racy: Footprint | None = None
        self.mended: Footprint | None = None  # a launch of the host's at which only the patch works

    def start(self, geometries: Sequence[Geometry], pinned: bool = False) -> Footprint | None:
        """The first point at which the original writes something and does not fault.

        With `pinned`, a launch that has no free size is tried however large it is.
        """
        dull: list[Footprint] = []  # those that write only zeros, NaN or Inf are a last choice
        costly, racing = self.prober.costly, 0
        for rung in zip(*(self._ladder(geometry, pinned) for geometry in geometries), strict=False):
            for point in filter(None, rung):
                for candidate in self._with_fills(point):
                    endless = self.prober.endless
                    footprint = self.prober.probe(candidate)
                    if footprint is None:
                        if endless < self.prober.endless <= _MOST_ENDLESS:
                            continue  # it may wait for a value, or follow links that these indices make a ring
                        break
                    if self._good_start(footprint):
                        faults, values = self.prober.rehearse(footprint)
                        if faults:  # a probe sees no race in global memory
                            racing += 1
                            self._good_start(replace(footprint, faults=tuple(faults)))
                            continue
                        lively = self.silent or (values.any() and np.isfinite(values).mean() > 0.9)
                        if lively and (found := self._without_a_race(footprint)):
                            return found
                        dull.append(footprint)
            if self.prober.expired or len(dull) > 8 or racing > 24 or len(self.prober.unsupported) > 8:
                break
            if self.prober.costly > costly + 8 * len(geometries):
                break
        if not dull and self._racy and (spread := self._spread(self._racy.point)):
            return spread
        if not dull and self.prober.costly > costly:
            least = next(filter(None, self._ladder(geometries[0], pinned)))
            least = replace(least.where(dict.fromkeys(geometries[0].named("size"), 2)), budget=LARGE)
            footprint = self.prober.probe(next(self._with_fills(repaired(least))))
            dull += [footprint] if footprint and self._good_start(footprint) else []
        return self._finished(max(dull, key=lambda it: len(it.executed))) if dull else None

    def _spread(self, racy: Point) -> Footprint | None:
        """Threads may meet only because one size must be well above another, as a head's is above its rotated part."""
        sizes = racy.geometry.named("size")
        for name in _by_promise(sizes)[:_MOST_GROWN] if sizes[1:] else ():
            footprint = self.prober.probe(repaired(racy.where(dict.fromkeys(sizes, 2) | {name: 67}), name))
            if footprint and self._good_start(footprint) and not self.prober.rehearse(footprint)[0]:
                return self._without_a_race(footprint)
        return None

    def glance(self, geometry: Geometry) -> Footprint | None:
        """At the first point that `start` would try."""
        return self.prober.probe(next(self._with_fills(next(filter(None, self._ladder(geometry, False))))))

    def fallback(self) -> Footprint | None:
        """A start at which the original faults, idles or overruns the shapes given: the patch may mend that."""
        found = self.mended or self._racy
        return found and self.prober.with_block_counts(found)

    def _finished(self, start: Footprint) -> Footprint:
        return self.prober.with_block_counts(self._free_data(start))

    def _without_a_race(self, start: Footprint) -> Footprint | None:
        """Threads that store one value do not race, so one may show only when the data are set free."""
        found = self._finished(self._distinct(start))
        return None if found.point.fills != start.point.fills and self.prober.rehearse(found)[0] else found

    def _good_start(self, footprint: Footprint) -> bool:
        writes = self.silent or footprint.writes
        self.idle |= not (writes or footprint.faults)
        self.fault = self.fault or next(iter(footprint.faults), None)
        if writes and not footprint.faults and self.prober.fits(footprint):
            return True
        if writes and all(fault.kind in _SURVIVABLE for fault in footprint.faults):
            self._racy = self._racy or footprint
            if (
                footprint.faults
                and not footprint.point.geometry.named("stride")
                and not footprint.point.fills
            ):
                self.faulty.setdefault("the first tried", footprint)
        geometry = footprint.point.geometry
        if (footprint.faults or not writes) and geometry.exact and not (self.mended or geometry.guessed):
            patched = self._patched(footprint)
            self.mended = patched and replace(patched, side=footprint.side, faults=footprint.faults)
        return False

    def _patched(self, footprint: Footprint) -> Footprint | None:
        """The patched kernel at that point, if it works there. What an assertion rules out is not mended."""
        if any(fault.kind == "trap" for fault in footprint.faults):
            return None
        patched = self.prober.probe(footprint.point, "after")
        return patched if patched and not patched.faults and patched.writes else None

    def _ladder(self, geometry: Geometry, pinned: bool) -> Iterator[Point | None]:
        """Ever rounder sizes. Every geometry has as many rungs, so all are tried at small sizes first."""
        sizes, blocks = geometry.named("size"), geometry.named("block")
        rest = {
            name: it.choices[0] for name, it in geometry.variables.items() if it.choices and name not in sizes
        }
        rungs: list[dict[str, Number]] = [{name: _ODD[i % len(_ODD)] for i, name in enumerate(sizes)}]
        rungs.insert(len(sizes) < 4, {name: _FEW[i % len(_FEW)] for i, name in enumerate(sizes)})
        for unit in (8, 32, 128, 256, 1024):
            rungs.append(dict.fromkeys(sizes, unit))
            rungs += [{name: unit if name in sizes[-last:] else 4 for name in sizes} for last in (1, 2)]
        rungs += [dict.fromkeys(sizes, 4) | dict.fromkeys(sizes[:first], 256) for first in (1, 2)]
        rungs.append({name: min(geometry.variables[name].choices or (2,)) for name in sizes})
        for index in (1, 2, 3):
            other = {name: geometry.variables[name].choices[: index + 1][-1] for name in blocks}
            rungs.insert(2 * index - 1, rungs[0 if index < 3 else 7] | other)
        rungs.insert(2, rungs[0] | dict.fromkeys(filter(_START.search, sizes), 0))
        rng = random.Random(0)
        rungs += [_random_values(geometry, rng) for _ in range(12)]
        seen = []
        for rung in rungs:
            point = Point(geometry, rest | rung, budget=GENEROUS if pinned and not sizes else SMALL)
            point = repaired(_with_a_legal_block(point))
            yield None if point.values in seen else point
            seen.append(point.values)

    def _with_fills(self, point: Point) -> Iterator[Point]:
        names = self.prober.steering()
        slots = self.prober.programs["before"].slots
        first = replace(point, fills={name: _first_fill(name, slots[name].type.const) for name in names})
        if seen := {name: fill for name, fill in point.geometry.fills.items() if name in names}:
            yield replace(point, fills={**first.fills, **seen})
        yield first
        for layout in (3, 2, 4, *PITCHED) if point.geometry.named("stride") else ():
            yield first.where({LAYOUT: layout})
        for fill in (0, 1, "i", _POSITIVE, _APART) if names else ():
            yield replace(point, fills=dict.fromkeys(names, fill))
        hunches: list[dict[str, str | int]] = []
        if self._racy and (strides := [name for name in names if "stride" in name.lower()]):
            hunches.append(dict.fromkeys(strides, _NESTED))
        if self.idle:  # it may work only on entries with a mark, put here where `_INDICES` do not lead
            signed = [name for name in names if layout_of(slots[name]).planes[0].dtype.kind == "i"]
            marks = dict.fromkeys(["-1", *_MARK.findall(self.prober.programs["before"].binary.ptx)])
            hunches += [{name: f"where(i % 4 == 3, {it}, 1)"} for it in list(marks)[:3] for name in signed]
        for hunch in (replace(first, fills={**first.fills, **it}) for it in hunches):
            if (found := self.prober.probe(hunch)) and not found.faults:  # a fault would be the hunch's
                yield hunch

    def _distinct(self, start: Footprint) -> Footprint:
        """Give each size a value of its own, so that taking one for another shows."""
        sizes = start.point.geometry.named("size")
        for name in sizes[:_MOST_GROWN]:
            now = start.point.values[name]
            others = {start.point.values[other] for other in sizes if other != name}
            unused = [
                value for value in (*_ODD, now // 2, 2 * now, 3 * now) if value > 1 and value not in others
            ]
            for value in (unused[:1] + unused[-3:]) * (now in others):
                point = start.point.where({name: value})
                if point.geometry.distance(point.values) > point.geometry.distance(start.point.values):
                    continue
                found = self.prober.probe(point)
                if (
                    found
                    and not found.faults
                    and self.prober.fits(found)
                    and found.executed >= start.executed
                    and not self.prober.rehearse(found)[0]
                ):
                    start = found
                    break
        return start

    def _free_data(self, start: Footprint) -> Footprint:
        """An integer buffer whose values move no access is data, and is left to the input families."""
        for name in start.point.fills:
            fills = start.point.fills
            wide = self.prober.probe(replace(start.point, fills={**fills, name: _WIDE}))
            if wide and not wide.faults and wide.extents == start.extents and wide.work < 2 * start.work:
                steers = _first_fill(name, True) in (_POSITIVE, 0) or not start.executed <= wide.executed
                if not steers:
                    start = replace(
                        wide, point=replace(wide.point, fills={k: fills[k] for k in fills if k != name})
                    )
        return start

    def take(self, start: Footprint, vary: bool) -> None:
        """Keep `start`, and with `vary` cases around it: long, aligned, one and zero, and what reaches new lines."""
        point, geometry = start.point, start.point.geometry
        sizes = geometry.named("size")
        self.found.append(Found(_label(point, sizes), start))
        if not vary or point.budget is LARGE:
            return
        in_grid = [name for name in variables_in(*geometry.before.grid) if name in sizes]
        for name in dict.fromkeys([*_by_promise(sizes)[:_MOST_GROWN], *in_grid[:2]]):
            self._grow(start, name)
        if len(sizes) > 1:
            grown = ({name: base + 2 * i for i, name in enumerate(sizes)} for base in (131, 33, 13, 5))
            self._first(sizes, map(point.where, grown))
        if sizes:
            units = (unit for unit in (1024, 256, 128, 64, 32, 16, 8) if unit ** len(sizes) <= 1 << 16)
            self._first(sizes, (point.where(dict.fromkeys(sizes, unit)) for unit in units))
            self._first(sizes, [point.where(dict.fromkeys(sizes, 1))])
        for name in _by_promise(sizes)[: 2 * self.edges]:
            if self.prober.is_length(point, name):
                self._first([name], [point.where({name: 0})])
        # Branches often depend on lengths too, so the other choices are tried where most lines ran.
        rich = max(self.found, key=lambda found: len(found.footprint.executed))
        point = rich.footprint.point if rich.footprint.point.geometry is geometry else point
        for name in geometry.named("flag", "rank", "block"):
            variable = geometry.variables[name]
            others = [value for value in variable.choices if value != point.values[name]]
            sure = variable.role != "block" or variable.attested
            for index, value in enumerate(reversed(others)):
                self._keep(f"{name}={value}", repaired(point.where({name: value})), not sure or index > 0)
        for name in start.side.buffers:
            if not self.prober.programs["before"].slots[name].symbol:
                self._null(name, point)
        for name in point.fills:
            for fill in FILLS:
                self._keep(
                    f"{name}={fill}", replace(point, fills={**point.fills, name: fill}), for_lines=True
                )

    def _null(self, name: str, point: Point) -> None:
        """A buffer that the patch makes optional gives a case on which the original faults."""
        label, without = f"{name} null", replace(point, nulls=point.nulls | {name})
        self._keep(label, without, for_lines=True)
        if (footprint := self.prober.probe(without)) and footprint.stopped and self._patched(footprint):
            patched = self.prober.probe(point, "after")
            if patched and patched.extents.get(name):
                self.faulty[label] = footprint

    def _grow(self, start: Footprint, name: str) -> None:
        """Make one size as long as the budget allows, with the others made small where that is needed."""
        point = start.point
        bases = [point.values]
        for least in (4, 2, 1):
            lean = {
                size: min(point.values[size], least) for size in point.geometry.named("size") if size != name
            }
            if any(value != bases[-1][size] for size, value in lean.items()):
                bases.append(lean)
        best, earlier, fault = None, start, None
        for lengths in _LONG:
            if lengths[-1] <= point.values[name]:
                continue
            if best and best.work**2 > earlier.work * point.budget.work:  # the next step would cost too much
                bases = bases[1:]
            longer = None
            while bases and not longer:
                for length in lengths:
                    footprint = self.prober.probe(repaired(point.where({**bases[0], name: length}), name))
                    if footprint is None:
                        break
                    if self._acceptable(footprint):
                        longer = footprint
                        break
                    if footprint.faults and not fault:
                        self.faulty[f"{name}={length}"] = fault = footprint
                if longer is None and footprint is not None:
                    break  # it faults at this length, but may not at the next
                bases = bases if longer else bases[1:]
            if longer and (best is None or len(longer.executed) >= len(best.executed)):
                earlier, best = best or start, longer
        if best and best.shape != start.shape:
            self.found.append(Found(f"{name}={best.point.values[name]}", best))

    def other_blocks(self, start: Footprint, geometries: Iterable[Geometry]) -> None:
        for geometry in geometries:
            if geometry is not start.point.geometry and geometry.variables == start.point.geometry.variables:
                label = f"block {' x '.join(size for size in geometry.before.block if size != '1') or 1}"
                self._keep(label, replace(start.point, geometry=geometry), for_lines=True)

    def _first(self, names: Sequence[str], points: Iterable[Point]) -> None:
        """Keep the first of `points` that works."""
        fault = None
        for point in (it for wanted in points for it in _as_is_then_repaired(wanted)):
            footprint = self.prober.probe(point)
            if footprint and self._acceptable(footprint):
                if all(footprint.shape != found.footprint.shape for found in self.found):
                    self.found.append(Found(_label(point, names), footprint))
                return
            if footprint and footprint.faults and fault is None:
                self.faulty[_label(point, names)] = fault = footprint

    def _keep(self, label: str, point: Point, for_lines: bool) -> None:
        footprint = self.prober.probe(point)
        if footprint and self._acceptable(footprint):
            lines = frozenset().union(*(found.footprint.executed for found in self.found))
            if not for_lines or footprint.executed - lines:
                self.found.append(Found(label, footprint))

    def _acceptable(self, footprint: Footprint) -> bool:
        """A case on which the original races is kept if the patch mends that."""
        if footprint.faults and all(fault.kind == "race" for fault in footprint.faults):
            return self._patched(footprint) is not None and self.prober.fits(footprint)
        return not footprint.faults and self.prober.fits(footprint)


def _with_a_legal_block(point: Point) -> Point:
    """A size may be the side of a square block, as the size of a tile is."""
    geometry = point.geometry
    sides = [name for name in geometry.before.block if name in geometry.named("size")]
    while sides[1:] and math.prod(point.values[name] for name in sides) > MAX_THREADS:
        longest = max(sides, key=lambda name: point.values[name])
        point = point.where({longest: point.values[longest] // 2})
    return point


def _random_values(geometry: Geometry, rng: random.Random) -> dict[str, Number]:
    sizes = geometry.named("size")
    pool = _POOL[: max(6, len(_POOL) - 2 * max(len(sizes) - 2, 0))]
    values: dict[str, Number] = {name: rng.choice(pool) for name in sizes}
    return values | {
        name: rng.choice(geometry.variables[name].choices) for name in geometry.named("flag", "rank")
    }


def _first_fill(name: str, const: bool) -> str | int:
    if SORTED.search(name):
        return "i * 3"
    name = re.sub(r"(?i)info\.data_?$", "", name)
    if re.search(r"(?i)info|dims|stride|shape|len|sizes", name):
        return _POSITIVE
    if re.search(r"(?i)offset|bounds", name):
        return "i * 3"
    return 0 if not const and re.search(r"(?i)count|flag|lock|sem|sync", name) else _INDICES


def _by_promise(sizes: Sequence[str]) -> list[str]:
    """The last sizes of a signature tend to be the lengths of its inner loops."""
    return sorted(sizes, key=lambda name: not re.search(r"(?i)pad|offset|dilat|start", name))[::-1]


def _label(point: Point, names: Sequence[str]) -> str:
    shown = [f"{name}={point.values[name]}" for name in names]
    return ", ".join(shown[:6]) + (", ..." if len(shown) > 6 else "") or "default"


def _as_is_then_repaired(point: Point) -> Iterator[Point]:
    yield point
    if point.geometry.distance(point.values):
        yield repaired(point)

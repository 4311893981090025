"""Run one version in unbounded buffers, to see what a choice of sizes makes it touch."""

import math
import re
import time
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from kernpatch.model.arithmetic import Number, truncating
from kernpatch.model.errors import KernpatchError
from kernpatch.recipe import expression
from kernpatch.validate.backends.cpu.backend import CpuBackend
from kernpatch.validate.backends.protocol import SHARED_BY_DEFAULT, Dim3, Fault, Line, Unsupported
from kernpatch.validate.cases.inputs import Draw, make_inputs
from kernpatch.validate.cases.layout import ENTRIES, Array, is_float, layout_of
from kernpatch.validate.cases.machine import real_faults
from kernpatch.validate.cases.measure import differs, wide
from kernpatch.validate.cases.plan import PATTERN, Given, Side, layouts_of, make_side, sized
from kernpatch.validate.cases.program import Program, Version
from kernpatch.validate.infer.geometry import (
    Formulas,
    Geometry,
    Variable,
    most_threads,
    value_of,
    variables_in,
)

TOP = "TOP"  # in a fill: the smallest size, so that what is below it can index anything
SORTED = re.compile(r"(?i)indptr|(row|col)_?ptr|cu_seq|^ptr(_|$)")  # where each row begins: these never fall
_WITH_EMPTY_ROWS = "i // 2 * 3 + i // 3"


@dataclass(frozen=True)
class Budget:
    threads: int
    elements: int
    work: int
    seconds: float


SMALL = Budget(1 << 17, 1 << 21, 12_000_000, 0.25)
LARGE = Budget(1 << 20, 1 << 24, 500_000_000, 2.0)  # for a kernel that is costly at any size
GENEROUS = Budget(1 << 26, 1 << 25, 1 << 40, 10.0)  # for sizes that the user or a changed site fixes


@dataclass(frozen=True)
class Point:
    """One choice of everything that is free."""

    geometry: Geometry
    values: Mapping[str, Number]
    fills: Mapping[str, str | int] = field(default_factory=dict)  # of integer buffers that steer the kernel
    nulls: frozenset[str] = frozenset()
    budget: Budget = SMALL
    offsets: Mapping[str, int] = field(default_factory=dict)  # of buffers that are not aligned

    def where(self, values: Mapping[str, Number]) -> "Point":
        return replace(self, values={**self.values, **values})

    @property
    def key(self) -> Hashable:
        """For as long as its geometry lives."""
        choices = (tuple(it.items()) for it in (self.values, self.fills, self.offsets))
        return id(self.geometry), *choices, self.nulls, self.budget

    def keys(self, buffer: str) -> dict[str, Any]:
        """What it says of a buffer, as a spec would."""
        keys: dict[str, Any] = {"offset": self.offsets[buffer]} if buffer in self.offsets else {}
        fill = 0 if buffer in self.geometry.zeroed else self.fills.get(buffer)
        if isinstance(fill, str) and "%" in fill and SORTED.search(buffer):
            fill = _WITH_EMPTY_ROWS
        if isinstance(fill, str):
            sizes = (self.values[it] for it in self.geometry.named("size") if it not in self.geometry.blocks)
            top = min((size for size in sizes if size >= 1), default=3)
            fill = fill.replace(f"min(3, {TOP})", str(min(3, top))).replace(TOP, str(top))
        return keys if fill is None else keys | {"fill": fill}


@dataclass(frozen=True)
class Footprint:
    point: Point
    side: Side  # the launch, with the shared size that it needs
    extents: Mapping[str, int]  # in elements
    written: Mapping[str, int]  # in bytes
    executed: frozenset[Line]
    faults: tuple[Fault, ...]
    work: int
    sets_variables: bool = False

    @property
    def writes(self) -> bool:
        return self.sets_variables or any(self.written.values())

    @property
    def stopped(self) -> bool:
        return any(fault.fatal for fault in self.faults)

    @property
    def shape(self) -> tuple[object, ...]:
        """Two footprints of one shape would test the same things."""
        return tuple(self.extents.items()), self.executed, self.work


class Prober:
    """`said` is what the user's spec gives; it overrides what a point would give."""

    def __init__(
        self,
        cpu: CpuBackend,
        programs: Mapping[Version, Program],
        said: Mapping[Version, Given],
        folder: Path,
        deadline: float,
        draw: Draw | None = None,
    ) -> None:
        self._draw = draw or Draw("positive")
        self.cpu = cpu
        self.programs = programs
        self.said = said
        self.folder = folder
        self.deadline = deadline
        self._most_threads = min(map(most_threads, programs.values()))
        self.obstacle = ""  # why the first point that failed did
        self.last_problem = ""
        self.costly = 0  # how many points were
        self.endless = 0  # at how many it did not end
        self.unsupported: list[Unsupported] = []
        self._unguarded: dict[tuple[object, ...], bool] = {}
        self._seen: dict[tuple[object, ...], Footprint | None] = {}

    @property
    def expired(self) -> bool:
        return time.monotonic() > self.deadline

    def side(self, point: Point, version: Version, grid: Dim3 | None = None) -> Side | None:
        """The launch at a point, with buffers of a nominal length. None if no such launch exists."""
        program, said = self.programs[version], self.said[version]
        formulas: Formulas = getattr(point.geometry, version)
        values = point.geometry.complete(point.values)
        try:
            args: dict[str, Any] = {}
            for name, slot in program.slots.items():
                if slot.symbol and slot.is_texture:
                    args |= {name: said.args[name]} if name in said.args else {}
                    continue
                if not slot.is_buffer:
                    text = formulas.scalars.get(name, "0")  # else it is not read
                    value = value_of(truncating(text) if point.geometry.truncates else text, values)
                    args[name] = value if is_float(slot.dtype) else int(value)
                    if slot.dtype.kind in "iu" and slot.dtype.itemsize == 1:
                        args[name] = min(args[name], 127)
                    if name in said.args or name in said.sizes:
                        args[name] = said.args.get(name, name)
                    continue
                given = said.args.get(name, {})
                if given is None or (name not in said.args and name in point.nulls | formulas.nulls):
                    args[name] = None
                    continue
                chosen = point.keys(name)
                args[name] = {**chosen, **given} if sized(given) else {"shape": PATTERN, **chosen, **given}
            launch = Given(
                {**values, **said.sizes},
                said.grid if said.grid is not None else list(grid or _numbers(formulas.grid, values)),
                said.block if said.block is not None else list(_numbers(formulas.block, values)),
                said.shared if said.shared is not None else int(value_of(formulas.shared or "0", values)),
                args,
            )
            other = self.programs["after" if version == "before" else "before"]
            return make_side(launch, program.slots, other.slots, self.folder)
        except (ValueError, OverflowError, KernpatchError) as error:
            self._blocked(str(error))
            return None

    def probe(self, point: Point, version: Version = "before") -> Footprint | None:
        """None if the point is impossible or too costly."""
        if point.geometry.violations(point.values):
            return None
        loose = self.loose(point, version)
        side = self.side(point, version) if loose else None
        if side is None:
            return self.probe_with(point, version, None)
        grid = [1 if axis in loose else count for axis, count in enumerate(side.grid)]
        found = self.probe_with(point, version, (grid[0], grid[1], grid[2]))
        for axis in sorted(loose):
            if found and not found.stopped:
                found = self._cover(found, version, grid, axis, side.grid[axis])
        return found

    def loose(self, point: Point, version: Version) -> frozenset[int]:
        """The axes on which the grid is yet to be found."""
        formulas: Formulas = getattr(point.geometry, version)
        return formulas.loose if self.said[version].grid is None else frozenset()

    def with_block_counts(self, found: Footprint) -> Footprint:
        """On an axis that nothing guards, the number of blocks is a size like any other."""
        geometry = found.point.geometry
        free = {
            axis for axis in self.loose(found.point, "before") if self._unguarded.get(_axis(geometry, axis))
        }
        if not free:
            return found
        names = {it for axis in free for it in variables_in(geometry.before.grid[axis])} & {
            *geometry.named("grid")
        }
        before, after = (replace(it, loose=it.loose - free) for it in (geometry.before, geometry.after))
        variables = {**geometry.variables, **dict.fromkeys(sorted(names), Variable("size"))}
        geometry = replace(geometry, before=before, after=after, variables=variables, blocks=frozenset(names))
        return replace(found, point=replace(found.point, geometry=geometry))

    def _cover(
        self, found: Footprint, version: Version, grid: list[int], axis: int, free: int
    ) -> Footprint | None:
        """Grow the grid along one axis until more blocks would touch no more memory."""
        point = found.point

        def run(count: int) -> Footprint | None:
            grid[axis] = count
            return self.probe_with(point, version, (grid[0], grid[1], grid[2]))

        key = _axis(point.geometry, axis)
        if key not in self._unguarded:  # decided once, at the first sizes that show it
            some, more = run(23), run(41)
            if some is None or more is None:  # so many blocks reach too far for a probe
                self._unguarded[key] = True
            if some is None or more is None or more.stopped:
                return run(free)
            if more.writes or some.extents != more.extents:  # a launch that does nothing shows no guard
                self._unguarded[key] = some.extents != more.extents
        if self._unguarded.get(key):
            return run(free)
        count = 1
        while (larger := run(count := 2 * count + 1)) and larger.extents != found.extents:
            found = larger
        return larger

    def too_many_threads(self, side: Side) -> bool:
        """A guess must be a block that both versions can be launched with."""
        return self.said["after"].block is None and math.prod(side.block) > self._most_threads

    def probe_with(self, point: Point, version: Version, grid: Dim3 | None) -> Footprint | None:
        side = self.side(point, version, grid)
        if side is None:
            return None
        # A probe's outcome depends on nothing else: not on a variable that only the other version reads.
        read = {name for it in side.buffers.values() if it.fill for name in expression.names(it.fill)}
        sizes = {name: it for name, it in side.sizes.items() if name in read}
        key = self.programs[version], repr(replace(side, sizes=sizes)), point.budget
        if key not in self._seen:
            self._seen[key] = self._footprint(point, version, side)
        found = self._seen[key]
        return found and replace(found, point=point, side=replace(found.side, sizes=side.sizes))

    def _footprint(self, point: Point, version: Version, side: Side) -> Footprint | None:
        program, budget = self.programs[version], point.budget
        if point.geometry.guessed and self.too_many_threads(side):
            self._blocked("its block is past its launch bounds or its registers")
            return None
        if reason := program.refusal(side):
            return Footprint(point, side, {}, {}, frozenset(), (Fault("launch", reason),), 0)
        if not 0 < side.threads <= budget.threads or self.expired:
            self._blocked("its launch is empty or too large to try")
            self.costly += budget.threads < side.threads <= LARGE.threads
            return None
        layouts = layouts_of((program.slots, side))
        inputs = make_inputs(side, layouts, self._draw)
        unknown_shared = point.geometry.before.shared is None and self.said[version].shared is None
        try:
            seen = self.cpu.probe(program.launch(side, inputs, budget.seconds))
        except Unsupported as problem:
            if "too slow" in str(problem):
                self._too_costly()
            else:
                self.unsupported.append(problem)  # another path may do without that instruction
            return None
        if any(fault.buffer in program.tables for fault in seen.faults):
            self._blocked(f"it writes to a table of pointers, or reads more than {ENTRIES} entries of it")
            return None
        written = {name: len(extent.written) for name, extent in seen.extents.items()}
        extents = {
            name: max(-(-extent.size // layouts[name][0].size) - side.buffers[name].offset, 0)
            for name, extent in seen.extents.items()
        }
        faults = tuple(fault for fault in seen.faults if not fault.lockstep)
        if unknown_shared:
            side = replace(side, shared=seen.shared)
        elif seen.shared > side.shared:
            faults += (
                Fault("bounds", f"it uses {seen.shared} bytes of dynamic shared memory, not {side.shared}"),
            )
        if (
            seen.instructions > budget.work
            or sum(extents.values()) > budget.elements
            or (unknown_shared and side.shared > SHARED_BY_DEFAULT)
        ):
            self._too_costly()
            return None
        if any(fault.kind == "hang" for fault in faults):
            self.endless += 1
            self._blocked("it does not end at the sizes tried")
            return None
        return Footprint(
            point, side, extents, written, seen.executed, faults, seen.instructions, seen.sets_variables
        )

    def rehearse(self, footprint: Footprint, version: Version = "before") -> tuple[list[Fault], Array]:
        """A real run: the faults that a probe cannot see, and the values that it wrote."""
        program, side = self.programs[version], footprint.side.with_lengths(footprint.extents)
        inputs = make_inputs(side, layouts_of((program.slots, side)), self._draw)
        run = self.cpu.run(program.launch(side, inputs, GENEROUS.seconds))
        planes = program.outputs(side, run)
        changed = [wide(data[differs(data, inputs[name])]) for name, data in planes.items()]
        values = np.concatenate(changed or [np.empty(0)])
        faults = [fault for fault in real_faults(run) if not (fault.lockstep or fault.fatal)]
        return faults, values

    def overrun(self, side: Side) -> tuple[str, int] | None:
        """The buffer that the original runs past on ordinary data, and the elements that it needs at least."""
        program = self.programs["before"]
        layouts = layouts_of((program.slots, side))
        if sum(it.count for it in side.buffers.values()) > SMALL.elements:
            return None
        launch = program.launch(side, make_inputs(side, layouts, Draw()), LARGE.seconds)
        try:
            faults = self.cpu.run(replace(launch, thorough=False)).faults
        except Unsupported:
            return None
        for fault in (it for it in faults if it.past_the_end and it.buffer in layouts):
            name = str(fault.buffer)
            return name, max((fault.offset or 0) // layouts[name][0].size, side.buffers[name].count) + 1
        return None

    def is_length(self, point: Point, name: str) -> bool:
        """Whether a variable says how much there is to do, as opposed to an offset, a mode or a shift."""
        formulas = point.geometry.before
        if name in variables_in(*formulas.grid, *formulas.block, formulas.shared):
            return True
        short, long = (self.probe(point.where({name: value})) for value in (1, 64))
        return not (short and long) or short.stopped or long.stopped or long.work > 1.02 * short.work

    def tells_apart(self, point: Point, name: str, value: int) -> bool:
        """Whether the original has a meaning for that negative length, and does not just treat it as none."""
        none, below = (self.probe(point.where({name: it})) for it in (0, value))
        if not (none and below) or below.faults or below.work <= none.work:
            return False
        return not np.array_equal(self.rehearse(none)[1], self.rehearse(below)[1], equal_nan=True)

    def fits(self, footprint: Footprint) -> bool:
        """Whether the kernel stays within the shapes that the spec gives."""
        args = self.said["before"].args
        return all(
            extent <= footprint.side.buffers[name].count
            for name, extent in footprint.extents.items()
            if sized(args.get(name, {}))
        )

    def steering(self) -> list[str]:
        """The integer buffers that the spec leaves open: indices, lengths, counters or mere data."""
        names = []
        for name, slot in self.programs["before"].slots.items():
            given = self.said["before"].args.get(name, {})
            if slot.is_buffer and slot.type.element and given is not None and not given.keys() - {"shape"}:
                planes = layout_of(slot).planes
                if len(planes) == 1 and planes[0].dtype.kind in "iu":
                    names.append(name)
        return names

    def _too_costly(self) -> None:
        self.costly += 1
        self._blocked("it needs too much time or memory at the sizes tried")

    def _blocked(self, reason: str) -> None:
        self.obstacle = self.obstacle or reason
        self.last_problem = reason


def _axis(geometry: Geometry, axis: int) -> tuple[object, ...]:
    return geometry.before.block, tuple(geometry.before.scalars.values()), axis


def _numbers(texts: Any, values: Mapping[str, Number]) -> Dim3:
    x, y, z = (int(value_of(text, values)) for text in texts)
    return x, y, z

"""Launches that are aimed at a change: other scalars, sizes, indices and layouts, up to what a card allows."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from kernpatch.validate.backends.protocol import Unsupported
from kernpatch.validate.cases.inputs import LARGEST, Draw
from kernpatch.validate.cases.layout import layout_of
from kernpatch.validate.cases.plan import can_share
from kernpatch.validate.cases.program import VERSIONS
from kernpatch.validate.compile.edit import Edit
from kernpatch.validate.compile.flow import Inputs
from kernpatch.validate.infer.geometry import LAYOUT, LAYOUTS, Formulas, variables_in
from kernpatch.validate.infer.limits import LARGEST_SIZE, first_refused
from kernpatch.validate.infer.probe import LARGE, TOP, Point
from kernpatch.validate.infer.search import FILLS
from kernpatch.validate.infer.space import Scene, Space, settled
from kernpatch.validate.judge.hunt.policy import fed_by
from kernpatch.validate.judge.trial import PLAIN, Bench, SampledTrial
from kernpatch.validate.select.sites import Site, spelled

_MOST_VARIABLES = 6
_PAST_SHORTS = 70_001  # past 16 bits, and past the rows that a grid has along y
_LONG = (_PAST_SHORTS, 2**22 + 2**19 + 3, 2**26 + 2**23 + 5)
# Elements: past a signed 32-bit index, past an unsigned one, and past one that counts rows of a few.
_HUGE = (3 * 2**30, 5 * 2**30 + 2**28, 10 * 2**30 + 2**28)
_SCATTERED = f"(i * 7919 + i // 3 + 13) % {TOP}"
# As lengths or as a prefix sum: enough for a warp or a block to go round an unrolled loop.
_LONG_ROWS = ("i * 41", "i * 151 + i // 2 * 70", "i * 1201 + i // 2 * 300")


def variables(point: Point, inputs: Inputs, *roles: str, most: int = _MOST_VARIABLES) -> list[str]:
    """Those of the host that go into these inputs, through an argument, the grid or the block."""
    geometry = point.geometry
    names = [name for name, it in geometry.variables.items() if it.role in roles]
    launching = set(variables_in(*geometry.before.grid)) if any("ctaid" in it for it in inputs) else set()
    launching.update(variables_in(*geometry.before.block) if any("tid" in it for it in inputs) else ())
    feeding = set(variables_in(*(text for name, text in geometry.before.scalars.items() if name in inputs)))
    fed = [name for name in names if name in feeding]
    return list(dict.fromkeys([*fed, *(name for name in names if name in launching)]))[:most]


def _ranked(point: Point, edit: Edit) -> list[str]:
    """The sizes most worth growing: those of the grid, of the change, and then the last, which inner loops have."""
    sizes = point.geometry.named("size")
    in_grid = [name for name in variables_in(*point.geometry.before.grid) if name in sizes]
    names = dict.fromkeys([*in_grid[:3], *variables(point, edit.inputs, "size"), *sizes[::-1]])
    return list(names)[:_MOST_VARIABLES]


def tested_pointers(space: Space, edit: Edit) -> list[str]:
    """Those that a condition of the original tests, at or around the change."""
    tested = frozenset[str]().union(*(it.inputs for it in edit.conditions if it.version == "before"))
    slots = space.prober.programs["before"].slots
    return [name for name, slot in slots.items() if slot.is_buffer and not slot.symbol and name in tested]


def reals(point: Point, edit: Edit) -> Iterator[Point]:
    constants = [it for it in edit.floats if 1e-30 < abs(it) <= LARGEST][:3]
    for name in variables(point, edit.inputs, "real"):
        near = [it * factor for it in constants for factor in (1, 1.5)]
        values = (
            1.0,
            0.0,
            -1.5,
            *point.geometry.variables[name].choices[:4],
            2.5,
            0.5,
            *near,
            1e-3,
            100.0,
            -1.0,
        )
        yield from (point.where({name: value}) for value in values)


def signed(space: Space, point: Point, edit: Edit) -> Iterator[Point]:
    """Zero and below. A negative length is tried only where the original treats it otherwise than none at all."""
    prober, slots = space.prober, space.prober.programs["before"].slots
    launching = variables_in(
        *point.geometry.before.grid, *point.geometry.before.block, point.geometry.before.shared
    )
    for name in variables(point, edit.inputs, "size"):
        yield point.where({name: 0})
        if name in launching or any(slots[it].dtype.kind != "i" for it in fed_by(point, name)):
            continue
        for value in (-1, -3, -37):
            if not prober.is_length(space.start(point), name) or prober.tells_apart(point, name, value):
                yield point.where({name: value})


def pointers(space: Space, point: Point, edit: Edit) -> Iterator[Point]:
    """Null ones where the original tests for that, and unaligned ones where a version does."""
    yield from (replace(point, nulls=point.nulls ^ {name}) for name in tested_pointers(space, edit))
    for name, slot in space.prober.programs["before"].slots.items():
        if slot.is_buffer and not slot.symbol and name in edit.alignment:
            for sized in (point, rounded(point)):
                yield from (replace(sized, offsets={name: offset}) for offset in (1, 2))


def in_place(space: Space, scene: Scene, site: Site) -> Scene | None:
    """With one memory for the pointers to which the launch site passes the same buffer."""
    plan, program = scene.plan, space.prober.programs["before"]
    passed: dict[str, list[str]] = {}
    for index, it in enumerate(program.binary.parameters[: len(site.before.arguments or ())]):
        if it.name in plan.before.buffers and it.name in plan.after.buffers:
            passed.setdefault(spelled(site.before, index), []).append(it.name)
    owners: dict[str, str] = {}
    for names in passed.values():
        owner = max(names, key=lambda name: plan.before.buffers[name].count)
        owners |= {
            it: owner for it in names if it != owner and can_share(program.slots[it], program.slots[owner])
        }
    return scene.but(before=plan.before.sharing(owners), after=plan.after.sharing(owners)) if owners else None


def indices(space: Space, point: Point, edit: Edit) -> Iterator[Point]:
    """Colliding and scattered ones, and those that the changed code compares with."""
    slots = space.prober.programs["before"].slots
    compared = frozenset[str]().union(*(it.inputs for it in edit.conditions if it.changed or it.guards))
    loops = (it for it in edit.conditions if it.repeats and (it.changed or it.guards))
    counted = frozenset[str]().union(*(it.inputs for it in loops))
    for name in point.fills:
        fills: list[str | int] = [*FILLS, _SCATTERED, f"i // 4 % {TOP}", "i * 37 // 8"]
        if f"*{name}" in compared:
            scalars = [
                text
                for it, text in point.geometry.before.scalars.items()
                if it in compared and (text.isidentifier() or text.lstrip("-").isdigit())
            ]
            constants = [*dict.fromkeys(it + step for it in (*edit.integers[:3], 0) for step in (0, -1, 1))]
            unsigned = layout_of(slots[name]).planes[0].dtype.kind == "u"
            marks = [
                *(it for it in constants if abs(it) < 1 << 20 and not (unsigned and it < -1)),
                *scalars,
                *(f"{it} - 1" for it in scalars),
            ]
            fills += [f"where(i % 3 == 1, {mark}, {FILLS[0]})" for mark in marks]
            fills += ["where(i % 3 == 1, -1, i)"] * (-1 in marks)  # where equal places would race
        yield from (replace(point, fills={**point.fills, name: fill}) for fill in fills)
        for fill in _LONG_ROWS if f"*{name}" in counted else ():
            yield replace(space.least(point, {}), fills={**point.fills, name: fill}, budget=LARGE)


def layouts(point: Point) -> Iterator[Point]:
    for layout in range(LAYOUTS) if point.geometry.named("stride") else ():
        yield point.where({LAYOUT: layout})


def steps(point: Point, edit: Edit) -> Iterator[Point]:
    """Each stride at a few elements. It may be the step of a window, and then a large one leaves little to do."""
    for name in variables(point, edit.inputs, "stride"):
        yield from (point.where({name: value}) for value in (2, 1, 3))


def rounded(point: Point) -> Point:
    """With sizes at which a kernel takes its path for whole vectors."""
    sizes = point.geometry.named("size")
    return settled(point.where(dict.fromkeys(sizes, 32 if len(sizes) < 4 else 8)))


def unscaled(point: Point, edit: Edit) -> Point | None:
    """With the factors of the change at 1, so that aimed data reach it as they are."""
    names = variables(point, edit.inputs, "real")
    return point.where(dict.fromkeys(names, 1.0)) if names else None


def sizes(space: Space, point: Point, edit: Edit, relaunched: bool) -> Iterator[Point]:
    """Each size at the edges of warps, blocks and the change's constants, then several at once."""
    start, geometry = space.start(point), point.geometry
    names = geometry.named("size")
    side = space.prober.side(start, "before")
    threads = math.prod(side.block) if side else 32
    marks = [it for it in edit.integers if 4 < it <= 1 << 16][:2]
    edges = [
        2,
        3,
        4,
        8,
        6,
        7,
        33,
        31,
        32,
        *(it + step for it in (*marks, threads) for step in (1, 0)),
        2 * threads + 1,
        20 * threads + 16,  # long and round: a loop over vectors has several turns, and a rest
    ]
    for name in names[:_MOST_VARIABLES] if relaunched else variables(point, edit.inputs, "size"):
        yield from (settled(start.where({name: value}), name) for value in dict.fromkeys(edges))
    if len(names) > 1:
        yield from (settled(start.where(dict.fromkeys(names, value))) for value in (4, 8))


def laps(space: Space, point: Point, edit: Edit) -> Iterator[Point]:
    """Each size at whole blocks, with the others small: a kernel that takes nothing else goes round its tile loop."""
    side = space.prober.side(space.start(point), "before")
    if side and any(it.changed and it.repeats for it in edit.conditions):
        yield from (space.least(point, {name: 2 * math.prod(side.block)}) for name in _ranked(point, edit))


def blocks(space: Space, point: Point) -> Iterator[Point]:
    """Three blocks or more along each axis that a size can grow, so that blocks meet."""
    start = space.start(point)
    least, first = space.least(point, {}), space.prober.side(start, "before")
    for axis, text in enumerate(point.geometry.before.grid if first else ()):
        names = [name for name in variables_in(text) if name in point.geometry.named("size")]
        for name in names[:2] if first and first.grid[axis] < 3 else ():
            for base in (start, least):
                grown = (settled(base.where({name: 3 << bits}), name) for bits in range(18))
                enough = (
                    it for it in grown if (side := space.prober.side(it, "before")) and side.grid[axis] > 2
                )
                yield from (replace(it, budget=LARGE) for it in islice(enough, 1))


def guessed_blocks(space: Space, point: Point) -> Iterator[Point]:
    """The other usual sizes of a block that the host is not seen to give, with work for all of its threads."""
    for name in point.geometry.named("block"):
        variable = point.geometry.variables[name]
        for block in () if variable.attested else variable.choices:
            for size in point.geometry.named("size")[-_MOST_VARIABLES:]:
                yield space.least(point, {size: 4 * block + 3, name: block})


def wraps(space: Space, point: Point) -> Iterator[Point]:
    """The least sizes at which a capped grid has to go round again, which are cheap enough to run whole."""
    for version in VERSIONS[: 1 + (point.geometry.before.grid != point.geometry.after.grid)]:
        formulas: Formulas = getattr(point.geometry, version)
        sizes = (it for it in variables_in(*formulas.grid) if it in point.geometry.named("size"))
        for name in islice(sizes, 3 * formulas.capped):
            points = [space.least(point, {name: 3 << bits}) for bits in range(23)]
            grids = [(side := space.prober.side(it, version)) and side.grid for it in points]
            if grids[-1] and grids[0] != grids[-1] == grids[-2]:
                yield replace(points[grids.index(grids[-1]) + 1], budget=LARGE)


def long(space: Space, point: Point, edit: Edit) -> Iterator[Point]:
    """Past 16 bits; and for the sizes that make the grid, past where a host would cap it."""
    geometry = point.geometry
    in_grid = variables_in(*geometry.before.grid, *geometry.after.grid)
    capped = geometry.before.capped or geometry.after.capped
    for name in _ranked(point, edit):
        odd = space.prober.probe(space.least(point, {name: 259}))
        for value in _LONG[: None if edit.narrowed or (capped and name in in_grid) else 1]:
            yield space.least(point, {name: value if odd and not odd.faults else -(-value // 1024) * 1024})
        if geometry.named("stride"):
            yield from layouts(space.least(point, {name: 1031}))


def huge(space: Space, point: Point, edit: Edit, bench: Bench) -> Iterator[Point]:
    """Buffers of more than 2^31 elements: by one size, by two, by a stride or by an index."""
    names = _ranked(point, edit)
    fixed: list[dict[str, int]] = [{}, *({name: 1031} for name in names)]
    found = 0
    for other in fixed:
        for name in (it for it in (*names, *point.geometry.named("stride")[:3]) if it not in other):
            reach = _reach(space, space.least(point, {name: _PAST_SHORTS, **other}), bench)
            plain = _reach(space, space.least(point, {name: _PAST_SHORTS}), bench) if other else 0
            if reach > max(_PAST_SHORTS // 64, 2 * plain) and found < 12:
                found += 1
                yield from (
                    space.least(point, {name: _PAST_SHORTS * target // reach // 256 * 256 + 256, **other})
                    for target in _HUGE
                )
                if not other and reach < 16 * _PAST_SHORTS:  # the size itself, where a card has room for that
                    yield from (space.least(point, {name: target + 1024}) for target in _HUGE)
        for name in point.fills:
            some = replace(space.least(point, other), fills={**point.fills, name: f"{_PAST_SHORTS} + i % 3"})
            if (reach := _reach(space, some, bench)) > _PAST_SHORTS:
                for index in (min(_PAST_SHORTS * target // reach, LARGEST_SIZE) for target in _HUGE):
                    yield replace(some, fills={**point.fills, name: f"{index} + i % 3"})


def _reach(space: Space, point: Point, bench: Bench) -> int:
    scene = space.part(point)
    with suppress(Unsupported):
        if scene:
            trial = SampledTrial(bench, scene.plan, Draw("positive"), PLAIN)
            return max(trial.reach(version) for version in VERSIONS)
    return 0


def refused(space: Space, point: Point) -> Iterator[Point]:
    """Where a card starts to refuse one version."""
    before, after = (space.prober.programs[version] for version in VERSIONS)
    limits = [(it.shared_limit, it.binary.registers, it.uses("maxntid|reqntid")) for it in (before, after)]
    if (
        point.geometry.before != point.geometry.after
        or limits[0] != limits[1]
        or before.dynamic_shared
        or limits[1][2]
    ):
        for version in VERSIONS:
            yield from (found for _, found, _ in first_refused(space.prober, space.least(point, {}), version))

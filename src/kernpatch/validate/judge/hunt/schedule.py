"""The order in which the sources of inputs are tried, and how much of each."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, cycle, islice

import numpy as np

from kernpatch.validate.cases.inputs import Draw
from kernpatch.validate.cases.layout import is_float
from kernpatch.validate.compile.edit import Condition, Edit
from kernpatch.validate.infer.probe import SMALL, Point
from kernpatch.validate.infer.space import Scene, Space
from kernpatch.validate.infer.stage import Cases
from kernpatch.validate.judge.case import CaseRun
from kernpatch.validate.judge.hunt import data, launches
from kernpatch.validate.judge.hunt.combine import combine
from kernpatch.validate.judge.hunt.ledger import on_launch
from kernpatch.validate.judge.hunt.loop import Hunt
from kernpatch.validate.judge.hunt.steer import steer
from kernpatch.validate.judge.trial import Trial

_CHEAP = 1_000_000  # instructions in a run, up to which its cost is that of starting it
_WHOLE = 30_000_000  # past this, only a sample of its blocks is searched
_DATA_WORK = 60_000_000  # for all draws of one launch
_MOST_DATA_WORK = 2_400_000_000  # where a run is so costly that `_DATA_WORK` leaves too few
_MANY = 1 << 18  # elements that a sample writes, past which comparing them takes longer than the run
_STORING = 400  # what each then costs
_STARTING = 30  # what a thread costs beside its instructions
_TELLING = 64  # elements
_FEW_DRAWS = 8
_MOST_STAGES = 4
_MOST_STEERED = 12


def hunt_for_difference(hunt: Hunt, cases: Cases, runs: Sequence[CaseRun]) -> None:
    edit = hunt.edit
    stages = _stages(hunt, runs)
    for _, space, footprint in cases.faulty:
        hunt.run(space.whole(footprint.point), Draw())
    for scene in () if edit.only_arithmetic else cases.scenes:
        if scene.space and scene.point:
            hunt.run(scene.space.in_a_row(scene.point), Draw())
    for scene, work in stages:
        _data(hunt, scene, work, None if _on_data(hunt.edit) else _FEW_DRAWS)
    if cases.compiled.target.follows and not (edit.widened or edit.narrowed or cases.compiled.relaunched):
        return
    known = len(hunt.promising)
    scenes = [*(scene for scene, _ in stages), *(run.scene for run in runs)]
    places = {
        id(it.point.geometry): (it.space, it.point)
        for it in scenes[::-1]
        if it.space and it.point and not it.space.pinned
    }
    for space, point in places.values():
        if whole := space.whole(point):
            for site in cases.compiled.target.sites:
                hunt.run(launches.in_place(space, whole, site), Draw())
        _launches(hunt, space, replace(point, budget=SMALL), cases.compiled.relaunched)
    known = _follow_up(hunt, known)
    rewritten = [it for it in edit.conditions if it.rewritten]
    _steer(hunt, rewritten, ties=True)
    _steer(hunt, [it for it in edit.conditions if it.changed or it.guards])
    known = _follow_up(hunt, known)
    for scene, work in stages if hunt.unreached else ():
        _data(hunt, scene, work)
    for _ in range(3):  # each round may open the way to the next condition
        hunt.poke()
        if hunt.over or not hunt.lacking:
            break
        _steer(hunt, edit.conditions)
        if known == len(hunt.promising):
            break
        known = _follow_up(hunt, known)
    combine(hunt, list(places.values()))
    _follow_up(hunt, known)
    hunt.poke()
    for space, point in places.values():
        _other_blocks(hunt, space, point)
    _beyond_the_spec(hunt, [scene for scene, _ in stages])


def hunt_for_output(hunt: Hunt, runs: Sequence[CaseRun]) -> None:
    """A new kernel may change its output only where inputs are equal, large or negative."""
    for family in ("tied", "constant", "large", "negative"):
        for run in (it for it in runs if (it.work or 0) <= _WHOLE and not hunt.wrote):
            hunt.run(run.scene, Draw(family))


def _stages(hunt: Hunt, runs: Sequence[CaseRun]) -> list[tuple[Scene, int]]:
    """Watch each case once. Gives the few, with their work, that between them run most of the change."""
    reached: list[tuple[set[object], Scene, int]] = []
    varied: set[Scene] = set()
    for run, draw in zip(runs, cycle(data.BRIEF)):
        if run.saw("unclear") and not run.saw("same", "rounding"):
            continue
        whole = run.work is not None and run.work + _STARTING * run.scene.plan.after.threads <= _WHOLE
        scene = run.scene if whole else run.scene.sampled()
        if trial := hunt.run(scene, Draw()):
            work = trial.after.work or 0
            if whole:
                work += 8 * scene.plan.size + _STARTING * scene.plan.after.threads
            elif (stored := sum(it.size for it in trial.inputs.values())) > _MANY:
                work += _STORING * stored
            if _is_fixed(scene) and not all(_is_fixed(it.scene) for it in runs):
                continue
            reached.append(({*trial.after.watched, *((it,) for it in trial.before.watched)}, scene, work))
            varied |= {scene} if work <= _CHEAP and _is_varied(trial) else set()
            for other in (draw, Draw("tied")) if work <= 4 * _CHEAP else ():
                hunt.run(scene, other)
    if not reached:  # a few long blocks may take more time than a sample has, though the whole launch ran
        for run in [it for it in runs if it.work and it.saw("same", "rounding")][:1]:
            hunt.run(run.scene, Draw())
    stages: list[tuple[Scene, int]] = []
    wanted: set[object] = {
        spot if it.version == "after" else (spot,) for it in hunt.edit.pieces for spot in it.spots
    }
    cheap = [it for it in reached if it[2] <= _CHEAP] or sorted(reached, key=lambda it: it[2])[:1]
    if cheap:
        # The first is small, so that a whole row is soon of one kind. Another has the elements for rare values.
        first = next((it for it in cheap if it[0] & wanted), cheap[0])
        rich = max(
            cheap,
            key=lambda it: (
                len(it[0] & wanted),
                it[1] in varied,
                it[1].plan.size >= _TELLING,
                len(it[0]),
                -it[2],
            ),
        )
        stages = [(scene, work) for _, scene, work in ([rich] if first is rich else [rich, first])]
        lines = [piece for piece in hunt.edit.pieces if piece in hunt.ledger.ran]
        covered = rich[0] | first[0]
        for piece in lines:
            spots = {spot if piece.version == "after" else (spot,) for spot in piece.spots}
            others = [it for it in reached if it[0] & spots]
            if others and not spots & covered and len(stages) < _MOST_STAGES:
                ran, scene, work = min(others, key=lambda it: it[2])
                covered |= ran
                stages.append((scene, work))
    return stages


def _is_fixed(scene: Scene) -> bool:
    """A recorded launch with all of its data. Beside it stands one in which the search may choose."""
    return scene.plan.recorded and not any(it.free for it in scene.plan.after.buffers.values())


def _is_varied(trial: Trial) -> bool:
    """Results that are mostly alike, as where they are clamped, hide a change."""
    outputs = (trial.after.planes[name][trial.written(name)] for name in trial.outputs)
    return any(2 * np.unique(it, return_counts=True)[1].max(initial=0) < it.size for it in outputs)


def _on_data(edit: Edit) -> bool:
    """Whether changed code computes with data, and does not only decide where they lie."""
    return any(it.floating or not on_launch(it) for it in edit.pieces) or not edit.same_arithmetic


def _data(hunt: Hunt, scene: Scene, work: int, most: int | None = None) -> None:
    ordinary, unusual = data.ordinary(scene.plan, hunt.edit), list(data.unusual(scene.plan, hunt.edit))
    draws = chain(islice(ordinary, 10), unusual[:8], ordinary, unusual[8:])
    least = min(max(_MOST_DATA_WORK // max(work, 1), 2), 24)
    count = min(max(_DATA_WORK // max(work, 1), least), most or _DATA_WORK)
    for made, draw in enumerate(islice(draws, count)):
        if made >= _FEW_DRAWS and hunt.enough:
            return
        hunt.run(scene, draw)


def _launches(hunt: Hunt, space: Space, point: Point, relaunched: bool) -> None:
    edit = hunt.edit
    rounding_decides = not edit.same_arithmetic and any(it.changed and it.floating for it in edit.conditions)
    for other in launches.reals(point, edit):
        scene = space.scene(other)
        draws = [Draw(seed=seed) for seed in range(4 if rounding_decides else 1)]
        if scene and (
            marks := [
                it
                for name, it in scene.plan.after.scalars.items()
                if name in edit.inputs and isinstance(it, float)
            ]
        ):
            draws.append(Draw(values=(*data.neighbours(marks), 0.0), share=0.5))
        for draw in draws:
            hunt.run(scene, draw)
    if (plain := launches.unscaled(point, edit)) and (scene := space.whole(plain)) and _on_data(edit):
        _data(hunt, scene, 0, most=10)
    _each(hunt, space, launches.refused(space, point), large=True)
    if edit.only_arithmetic and not (relaunched or hunt.unreached):
        return
    for other in () if hunt.over else chain(launches.blocks(space, point), launches.wraps(space, point)):
        hunt.run(space.whole(other), Draw())
    _each(hunt, space, launches.signed(space, point, edit))
    _each(
        hunt,
        space,
        chain(
            launches.pointers(space, point, edit),
            launches.indices(space, point, edit),
            launches.layouts(point),
            launches.steps(point, edit),
            launches.layouts(launches.rounded(point)),
        ),
    )
    for other, draw in zip(
        launches.sizes(space, point, edit, relaunched),
        cycle((Draw(), Draw("positive"), Draw(), Draw("tied"))),
    ):
        if not hunt.enough:
            hunt.run(space.whole(other), draw)
    _each(hunt, space, launches.laps(space, point, edit))
    for other in launches.long(space, point, edit) if hunt.unreached or not hunt.enough else ():
        if hunt.over:
            return
        hunt.run(space.part(other), Draw("positive"))
    for other in launches.long(space, point, edit) if edit.narrowed and not hunt.over else ():
        hunt.run(space.part(other), Draw(values=(1,)))  # all of the data goes to one counter
    if edit.narrowed or edit.widened or edit.resizes or relaunched:
        _each(hunt, space, launches.huge(space, point, edit, hunt.bench), large=True)


def _each(hunt: Hunt, space: Space, points: Iterable[Point], large: bool = False) -> None:
    for point in () if hunt.enough else points:
        hunt.run(space.part(point) if large else space.scene(point), Draw("positive") if large else Draw())
        if hunt.enough:
            return


def _follow_up(hunt: Hunt, known: int) -> int:
    """A launch that took a new way through the change gets the aimed data too. Gives how many are now known."""
    fresh = {id(it.scene.point): it for it in hunt.promising[known:] if it.scene.point}
    for attempt in list(fresh.values())[:_MOST_STAGES]:
        if not attempt.scene.plan.sample and (_on_data(hunt.edit) or hunt.unreached):
            _data(hunt, attempt.scene, 0, most=20 if attempt.scene.plan.size <= 1 << 14 else 4)
    return len(hunt.promising)


def _steer(hunt: Hunt, conditions: Iterable[Condition], ties: bool = False) -> None:
    ledger = hunt.ledger

    def done(condition: Condition) -> bool:
        return ledger.sides(condition) == 2 and (not ties or ledger.tied(condition))

    waiting = (
        it
        for it in conditions
        if it.compares and it in ledger.seen and not done(it) and it not in hunt.steered
    )
    for condition in islice(waiting, _MOST_STEERED):
        hunt.steered.add(condition)
        steer(hunt, condition, lambda: done(condition))  # noqa: B023 (called before the next turn)


def _other_blocks(hunt: Hunt, space: Space, point: Point) -> None:
    """A block whose computation is not followed may leave a condition one way. Agreement in others is evidence."""
    for other in launches.guessed_blocks(space, point):
        for draw in (Draw(), Draw("ascending"), Draw("zero")) if hunt.lacking else ():
            hunt.run(space.whole(other), draw, permitted=False)
            hunt.poke()


def _beyond_the_spec(hunt: Hunt, scenes: Sequence[Scene]) -> None:
    """The data that a spec gives may leave a condition one way. Agreement on other data is evidence too."""
    for scene in (it for it in scenes if hunt.lacking and not it.plan.recorded):
        plan = scene.plan
        given = [
            name
            for name, it in plan.after.buffers.items()
            if not it.free and is_float(plan.layouts[name][0].planes[0].dtype)
        ]
        before, after = (
            replace(
                side,
                buffers={name: it.freed if name in given else it for name, it in side.buffers.items()},
            )
            for side in (plan.before, plan.after)
        )
        freed = scene.but(before=before, after=after)
        for draw in (Draw(), *data.ordinary(freed.plan, hunt.edit)) if given else ():
            if hunt.unreached or draw == Draw():
                hunt.run(freed, draw, permitted=False)
        hunt.poke()

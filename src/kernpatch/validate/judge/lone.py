"""A difference beside values that only one version is given, and whose computation is not followed.

The host may choose them so that the versions agree. Runs can rule that out in two ways: the differing element
does not depend on them, or they are a setting, with which the patch computes what the original did.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

from kernpatch.model.arithmetic import Number
from kernpatch.validate.backends.protocol import Unsupported
from kernpatch.validate.cases import measure
from kernpatch.validate.cases.inputs import Draw
from kernpatch.validate.compile.pairing import other_buffers
from kernpatch.validate.infer.geometry import Geometry, variables_in
from kernpatch.validate.infer.probe import Point
from kernpatch.validate.infer.space import Scene, Space
from kernpatch.validate.infer.stage import Cases
from kernpatch.validate.judge.case import Finding, wrote
from kernpatch.validate.judge.compare import values_at
from kernpatch.validate.judge.further import as_a_difference
from kernpatch.validate.judge.look import Basis, look
from kernpatch.validate.judge.trial import Bench

_WHOLE_NUMBERS = (0, 1, 2, 3, 4, 5, 6, 7, 8, 16, 32, 128, 1024, 1 << 24)
_REALS = (0.0, 1.0, -1.0, 0.5, 2.0, 1e-20, 1e20, -1e20)
_MOST_SETTINGS = 4


def beyond_doubt(bench: Bench, basis: Basis, cases: Cases, finding: Finding) -> Finding | None:
    """A difference that holds whatever the host computes. It need not be that of `finding`."""
    space, point = finding.scene.space, finding.scene.point
    if not (space and point and point.geometry.lone and cases.doubts_only_values):
        return None
    if other_buffers(bench.before, bench.after, cases.compiled.target.sites):
        return None  # an offset may have moved between a pointer and such a value
    with suppress(Unsupported):
        if _is_independent(bench, space, point, finding):
            names = " or ".join(f"`{it}`" for it in point.geometry.lone)
            return _with_remark(finding, f"it does not depend on {names}")
        scenes = [it for it in cases.scenes if it.point and it.point.geometry is point.geometry]
        absorbs = cases.compiled.target.change.drops_device_work
        for neutral in () if absorbs else _neutral_choices(point.geometry):
            if _agree(bench, basis, scenes, neutral) and (
                found := _difference(bench, basis, scenes, neutral)
            ):
                nulls = (f"`{it}` null" for it in point.geometry.lone if it not in neutral)
                setting = ", ".join([*(f"`{name}` {value}" for name, value in neutral.items()), *nulls])
                return _with_remark(found, f"the versions agree with {setting}")
    return None


def _with_remark(finding: Finding, remark: str) -> Finding:
    return replace(finding, sight=replace(finding.sight, reason=f"{finding.sight.reason}; {remark}"))


def _is_independent(bench: Bench, space: Space, point: Point, finding: Finding) -> bool:
    """Whether other values leave the element as it is in both versions, or at most unwritten in one."""
    element, geometry = finding.sight.element, point.geometry
    if finding.sight.kind != "differs" or element is None or finding.scene.plan.sample:
        return False
    if not geometry.variables.keys() >= {*geometry.lone} or 0 in map(
        point.values.get, geometry.named("size")
    ):
        return False

    first, old, new = values_at(bench.trial(finding.scene.plan, finding.draw), element)
    tried = repeated = 0
    for values in _other_values(point):
        tried += 1
        scene = space.whole(point.where(values))
        trial = scene and bench.trial(scene.plan, finding.draw)
        if not (trial and trial.clean):
            continue
        unwritten, then, now = values_at(trial, element)
        if not (unwritten.size and then.size and now.size):
            return False
        kept = measure.same(then, old), measure.same(now, new)
        left = measure.same(then, unwritten), measure.same(now, unwritten)
        if measure.same(then, now) or not measure.same(unwritten, first) or not all(map(max, kept, left)):
            return False
        repeated += all(kept)
    return 2 * repeated > tried


def _other_values(point: Point) -> Iterator[Mapping[str, Number]]:
    """For each in turn, and for all at once."""
    geometry = point.geometry
    wholes = tuple(dict.fromkeys((*_WHOLE_NUMBERS, *(point.values[it] for it in geometry.named("size")))))
    roles = {"real": _REALS, "flag": (0, 1)}
    choices = {name: roles.get(geometry.variables[name].role, wholes) for name in geometry.lone}
    yield from ({name: value} for name, values in choices.items() for value in values)
    for turn in range(len(wholes) if len(choices) > 1 else 0):
        yield {name: values[turn % len(values)] for name, values in choices.items()}


def _neutral_choices(geometry: Geometry) -> Iterator[Mapping[str, Number]]:
    """Zeros and ones for what the patch adds. None where those may only be the first of several launches."""
    names, site = [it for it in geometry.lone if it in geometry.variables], geometry.site
    shape = variables_in(*geometry.before.texts, *geometry.after.grid, *geometry.after.block)
    if (
        site is None
        or site.is_repeated
        or len(names) > _MOST_SETTINGS
        or not {*geometry.lone}.isdisjoint(shape)
    ):
        return
    # A member or a call may well be a constant. With a stride, the data are laid out otherwise.
    roles = {it: geometry.variables[it].role for it in names}
    given = (
        it for it in roles if not any(re.match(rf"{own}(?:_|$)", it) for own in site.arguments_of_the_host)
    )
    if "stride" not in roles.values() and all(roles[it] == "flag" for it in given):
        yield from (dict(zip(names, it, strict=True)) for it in product((1, 0), repeat=len(names)))


def _agree(bench: Bench, basis: Basis, scenes: Sequence[Scene], neutral: Mapping[str, Number]) -> bool:
    written = 0
    for scene in scenes:
        assert scene.space and scene.point
        buffers = {*scene.point.geometry.lone} - neutral.keys()
        if not buffers.isdisjoint(bench.before.slots):
            return False
        plain = scene.space.whole(replace(scene.point.where(neutral), nulls=scene.point.nulls | buffers))
        trial = plain and bench.trial(plain.plan, Draw())
        if trial and not trial.faults("before"):
            if look(trial, basis).kind not in ("same", "rounding"):
                return False
            written += wrote(trial) and not scene.plan.degenerate
    return written > 1


def _difference(
    bench: Bench, basis: Basis, scenes: Sequence[Scene], neutral: Mapping[str, Number]
) -> Finding | None:
    """With another value, wherever that is tried. One with which they agree at times may pick a shortcut."""
    roles = scenes[0].point.geometry.variables if scenes[0].point else {}
    steps = ({name: 1 - it if roles[name].role == "flag" or not it else 2} for name, it in neutral.items())
    for step in ({}, *steps):
        found = [it for scene in scenes for it in _tried(bench, basis, scene, {**neutral, **step})]
        # A fault may only show that the sizes have to fit the value.
        differing = [it for it in found if it.sight.kind == "differs"]
        is_flag = any(roles[it].role == "flag" for it in step)
        if differing and not (is_flag and any(it.sight.kind in ("same", "rounding") for it in found)):
            return differing[0]
    return None


def _tried(bench: Bench, basis: Basis, scene: Scene, values: Mapping[str, Number]) -> Iterator[Finding]:
    """Also with each real number at 0 and at 1, and each buffer null, which a flag may stand for."""
    assert scene.space and scene.point
    point = scene.point.where(values)
    reals = (point.where({name: it}) for name in point.geometry.named("real") for it in (0.0, 1.0))
    nulls = (replace(point, nulls=point.nulls | {it}) for it in scene.plan.before.buffers)
    for other in map(
        scene.space.whole, (point, *(it for it in reals if values.items() <= it.values.items()), *nulls)
    ):
        trial = other and bench.trial(other.plan, Draw())
        if not (other and trial) or scene.plan.degenerate or trial.faults("before"):
            continue
        if trial.faults("after") or wrote(trial):
            yield as_a_difference(bench, basis, Finding(look(trial, basis), other, Draw()))

"""A kernel with no original: which of its faults are its own, and which come from the launch that we chose."""

from collections.abc import Sequence
from dataclasses import replace

from kernpatch.validate.backends.protocol import Fault, Unsupported
from kernpatch.validate.cases.inputs import Draw
from kernpatch.validate.cases.machine import describe
from kernpatch.validate.cases.plan import sized
from kernpatch.validate.infer.geometry import variables_in
from kernpatch.validate.infer.probe import LARGE, Point
from kernpatch.validate.infer.space import Scene, Space
from kernpatch.validate.infer.stage import Cases
from kernpatch.validate.judge.case import Finding
from kernpatch.validate.judge.look import Sight
from kernpatch.validate.judge.trial import Bench


def alone(bench: Bench, cases: Cases, findings: Sequence[Finding]) -> list[Finding]:
    racing = [
        Finding(Sight("unclear", fault=footprint.faults[0]), scene, Draw())
        for _, space, footprint in cases.faulty
        if not footprint.stopped and (scene := space.whole(footprint.point))
    ]
    clean = any(it.sight.kind == "same" for it in findings)
    kept: list[Finding] = []
    for finding in (*findings, *racing):
        if not finding.sight.fault:
            kept.append(finding)
        elif not any(it.sight.kind == "fault" for it in kept):
            kept += filter(None, [_blamed(bench, finding, finding.sight.fault, clean)])
    return kept


def _blamed(bench: Bench, finding: Finding, fault: Fault, clean: bool) -> Finding | None:
    """None if the launch is to blame, and others were `clean`."""
    scene, space, point = finding.scene, finding.scene.space, finding.scene.point
    own = replace(finding, sight=Sight("fault", describe(fault), fault=fault))
    if not (space and point):
        return own
    guess = replace(finding, sight=Sight("gap", f"it faults on a launch that is a guess: {describe(fault)}"))
    said = space.prober.said["after"].args.get(fault.buffer or "") or {}
    # Its buffers are as long as it was seen to go. Other data may take it further.
    estimated = fault.past_the_end and not sized(said)
    if point.geometry.guessed or finding.draw != Draw() or (point.fills and clean) or estimated:
        return None if clean else guess
    if point.geometry.instead_of:
        real = space.at_the_site(point)
        if (faults := _faults(bench, real)) and real:
            return Finding(Sight("fault", describe(faults[0]), fault=faults[0]), real, Draw())
        return None if clean or faults is not None else guess
    if not _may_need_related_sizes(point, fault):
        return own
    if clean and _rows_overlap(bench, space, point, scene, str(fault.buffer)):
        return None
    reason = f"{describe(fault)}; but its sizes may have to fit each other, as a spec would say"
    return replace(finding, sight=Sight("gap", reason))


def _faults(bench: Bench, scene: Scene | None) -> list[Fault] | None:
    """None if it cannot be run."""
    try:
        return bench.trial(scene.plan, Draw()).faults("after") if scene else None
    except Unsupported:
        return None


def _free_sizes(point: Point) -> list[str]:
    bound = variables_in(*point.geometry.conditions)
    return [name for name in point.geometry.named("size", "stride") if name not in bound]


def _may_need_related_sizes(point: Point, fault: Fault) -> bool:
    """Threads meet in a buffer when, say, a width is larger than the pitch, and no assertion need rule that out."""
    return fault.kind == "race" and fault.buffer not in (None, "shared") and len(_free_sizes(point)) > 2


def _rows_overlap(bench: Bench, space: Space, point: Point, scene: Scene, buffer: str) -> bool:
    """Whether the race goes when one size grows that only spreads the same work over more of that buffer."""
    longest = max(int(point.values[name]) for name in point.geometry.named("size") or point.values)
    for name in _free_sizes(point):
        near, far = (replace(point, budget=LARGE).where({name: 2 * longest * it}) for it in (1, 2))
        first, second = map(space.prober.probe, (near, far))
        if (
            first
            and second
            and first.side.threads == scene.plan.after.threads
            and first.work == second.work
            and second.extents[buffer] > first.extents[buffer]
            and _faults(bench, space.whole(near)) == []
        ):
            return True
    return False

"""A patch that reaches further into a buffer than the original does, where nothing shows how long that buffer is."""

from contextlib import suppress
from dataclasses import replace

from kernpatch.validate.backends.protocol import Unsupported
from kernpatch.validate.cases import measure
from kernpatch.validate.cases.layout import Array
from kernpatch.validate.judge.case import Finding
from kernpatch.validate.judge.compare import Element, values_at
from kernpatch.validate.judge.look import Basis, look
from kernpatch.validate.judge.trial import Bench, Trial


def as_a_difference(bench: Bench, basis: Basis, finding: Finding) -> Finding:
    """The overrun may be one of our own lengths. A result that differs whatever lies past them is sure to be real."""
    fault, scene = finding.sight.fault, finding.scene
    if finding.sight.kind != "fault" or not (fault and fault.past_the_end) or scene.plan.sample:
        return finding
    with suppress(Unsupported):
        if found := scene.space.for_the_patch(scene) if scene.space else None:
            roomy, likely = found
            trial = bench.trial(roomy.plan, finding.draw)
            sight = look(trial, basis)
            tight = bench.trial(scene.plan, finding.draw)
            if (
                sight.kind == "differs"
                and sight.element
                and (likely or _is_sure(trial, tight, sight.element))
            ):
                reason = f"{sight.reason}; it also needs a longer `{fault.buffer}` than the original does"
                return replace(finding, scene=roomy, sight=replace(sight, reason=reason))
    return finding


def _is_sure(trial: Trial, tight: Trial, element: Element) -> bool:
    """Whether it does not depend on what lies past the ends, or the original leaves it alone like a forgotten tail."""
    given, old, new = values_at(trial, element)
    other = _with_other_padding(trial, tight, element)
    return other is not None and (measure.same(new, other) or measure.same(given, old))


def _with_other_padding(trial: Trial, tight: Trial, element: Element) -> Array | None:
    """The patched version's value there. None if the element itself lies in the padding."""
    if element.at >= tight.inputs[element.plane].size:
        return None
    inputs = {name: data.copy() for name, data in trial.inputs.items()}
    for name, data in inputs.items():
        padding = data[tight.inputs[name].size :]
        padding[:] = padding == 0
    after = trial.bench.machine.run(trial.bench.after, trial.plan.after, inputs, trial.limit, trial.how)
    return None if after.faults else after.planes[element.plane][element.at :][:1]

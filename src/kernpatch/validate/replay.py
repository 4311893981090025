"""Try a sibling's witness on a kernel, before inference and a search look for one of its own."""

from dataclasses import replace
from pathlib import Path

import msgspec

from kernpatch.model.errors import OptionError
from kernpatch.model.verdict import KernelResult
from kernpatch.recipe.expression import ExpressionError
from kernpatch.recipe.spec import Entry, Spec
from kernpatch.validate.backends.protocol import Unsupported
from kernpatch.validate.cases.layout import Unplannable
from kernpatch.validate.cases.machine import Machine
from kernpatch.validate.compile.stage import Compiled
from kernpatch.validate.infer.space import Scene
from kernpatch.validate.infer.stage import Cases, stated_plans
from kernpatch.validate.judge.rules import decide
from kernpatch.validate.judge.stage import Observed, judge
from kernpatch.validate.observation import Observation
from kernpatch.validate.settings import Settings


def replayed(
    head: KernelResult,
    compiled: Compiled | Observation,
    lead: KernelResult,
    machine: Machine,
    settings: Settings,
) -> tuple[KernelResult, Observed] | None:
    """None unless it fails as `lead` did, which is launched in the same way."""
    if isinstance(compiled, Observation) or compiled.alone or not (lead.witness and lead.witness.spec):
        return None
    try:
        spec = Spec(msgspec.convert(lead.witness.spec, Entry), Path(), 1)
        plans = stated_plans(replace(compiled, target=replace(compiled.target, spec=spec)), machine, settings)
        if not plans:
            return None
        # With no time, only the inputs that the witness states are run.
        observed = judge(Cases(compiled, [Scene(it) for it in plans], "stated", 0.0), machine, settings)
    except (msgspec.ValidationError, OptionError, ExpressionError, Unplannable, Unsupported):
        return None  # its values do not fit these types
    if decide(observed.observations)[0] != lead.verdict or not observed.witness:
        return None
    notes = [it for it in observed.notes if not it.startswith("the time budget")]
    head = replace(head, backend=lead.backend, device=lead.device, launch=lead.launch)
    return head, replace(observed, notes=(f"it was run only on the witness of `{lead.kernel}`", *notes))

"""Try a sibling's witness on a kernel, before inference and a search look for one of its own."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from kernpatch.model.errors import OptionError
from kernpatch.model.verdict import KernelResult
from kernpatch.recipe.expression import ExpressionError
from kernpatch.recipe.spec import Entry, Spec, is_buffer
from kernpatch.validate.backends.protocol import Unsupported
from kernpatch.validate.cases.layout import Unplannable
from kernpatch.validate.cases.machine import Machine
from kernpatch.validate.compile.stage import Compiled
from kernpatch.validate.infer.space import Scene
from kernpatch.validate.infer.stage import Cases, NoCases, infer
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
    # Its buffers may have to be longer, as where a `void*` holds other blocks.
    entries = (lead.witness.spec, _without_lengths(lead.witness.spec))
    runs = (_run(compiled, it, machine, settings) for it in entries)
    observed = next(
        (it for it in runs if it and it.witness and decide(it.observations)[0] == lead.verdict), None
    )
    if observed is None:
        return None
    notes = [it for it in observed.notes if not it.startswith("the time budget")]
    head = replace(head, backend=lead.backend, device=lead.device, launch=lead.launch)
    return head, replace(observed, notes=(f"it was run only on the witness of `{lead.kernel}`", *notes))


def _run(
    compiled: Compiled, entry: Mapping[str, Any], machine: Machine, settings: Settings
) -> Observed | None:
    try:
        spec = Spec(msgspec.convert(entry, Entry), Path(), 1)
        cases = infer(replace(compiled, target=replace(compiled.target, spec=spec)), machine, settings)
        if isinstance(cases, NoCases):
            return None
        # With no time, only the inputs that the witness states are run.
        return judge(Cases(compiled, [Scene(cases.scenes[0].plan)], "stated", 0.0), machine, settings)
    except (msgspec.ValidationError, OptionError, ExpressionError, Unplannable, Unsupported):
        return None  # its values do not fit these types


def _without_lengths(keys: Any) -> Any:
    """Listed values go too, since they give one."""
    if isinstance(keys, list):
        return list(map(_without_lengths, keys))
    if not isinstance(keys, dict):
        return keys
    gone = ("shape", *["fill"] * isinstance(keys.get("fill"), list)) if is_buffer(keys) else ()
    return {key: _without_lengths(it) for key, it in keys.items() if key not in gone}

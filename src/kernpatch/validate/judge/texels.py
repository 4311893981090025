"""Whether a kernel's results show the synthetic texels that it fetched."""

from collections.abc import Iterable
from dataclasses import replace

from kernpatch.validate.cases import measure
from kernpatch.validate.cases.inputs import Draw
from kernpatch.validate.cases.plan import Plan
from kernpatch.validate.judge.trial import PLAIN, Bench

_OTHER = 1 << 40  # past any handle that inference gives


def are_hidden(bench: Bench, plans: Iterable[Plan]) -> bool:
    """Whether other textures give the same results, as they do past a threshold that every texel meets.

    An edit to a fetch could then not have shown.
    """
    handles = [name for name, slot in bench.after.slots.items() if slot.is_texture]
    if not (handles and bench.after.binary.synthetic):
        return False
    others = {name: _OTHER + index for index, name in enumerate(handles)}
    for plan in plans:
        side = replace(plan.after, scalars={**plan.after.scalars, **others})
        for draw in (Draw(), Draw("positive")):
            trial = bench.trial(plan, draw, PLAIN)
            usual, other = (
                bench.machine.run(bench.after, it, trial.inputs, trial.limit, PLAIN)
                for it in (plan.after, side)
            )
            for old, new in ((usual.planes, other.planes), (usual.variables, other.variables)):
                if any(not measure.same(old[name], new[name]) for name in old.keys() & new.keys()):
                    return False
    return True

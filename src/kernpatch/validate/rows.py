"""From a compiled kernel to its row: inference, the judge, and what neither of them can see."""

from collections.abc import Iterator
from dataclasses import replace

from kernpatch.analysis.launches import evaluate
from kernpatch.model.errors import OptionError
from kernpatch.model.verdict import KernelResult
from kernpatch.validate.backends.protocol import Unsupported
from kernpatch.validate.beside import judge_recorded
from kernpatch.validate.cases.layout import Unplannable
from kernpatch.validate.cases.machine import Machine, describe
from kernpatch.validate.cases.plan import Side
from kernpatch.validate.compile.pairing import unpaired
from kernpatch.validate.compile.stage import Compiled, has_claims
from kernpatch.validate.cuda.instances import MOST
from kernpatch.validate.infer.recorded import recorded
from kernpatch.validate.infer.stage import Cases, NoCases, infer
from kernpatch.validate.infer.whole import regrouped, undivided
from kernpatch.validate.judge.look import WRONG
from kernpatch.validate.judge.result import Row
from kernpatch.validate.judge.rules import decide
from kernpatch.validate.judge.stage import Observed, judge
from kernpatch.validate.observation import Observation
from kernpatch.validate.replay import replayed
from kernpatch.validate.select.subject import Subject, blaming
from kernpatch.validate.select.target import (
    Target,
)
from kernpatch.validate.settings import Settings

SAME = Observed([Observation("same")])


def row_of(
    target: Subject,
    head: KernelResult,
    compiled: Compiled | Observation,
    machine: Machine,
    settings: Settings,
    lead: KernelResult | None = None,
) -> Row:
    """`lead` is a sibling's failure, whose witness is tried first."""
    try:
        with blaming(target.spec):
            found = replayed(head, compiled, lead, machine, settings) if lead else None
            head, observed = found or _observed(head, compiled, machine, settings)
    except (Unsupported, Unplannable, OptionError) as problem:
        observed = Observed([Observation("unrunnable", str(problem))])
    if isinstance(compiled, Observation) and target.reached.retouched:
        observed = SAME  # the same tokens, whether or not they compile here
    observed = replace(observed, observations=[*_unselected(target, observed), *observed.observations])
    return Row(head, observed, (*settings.allow, *target.entry.allow))


def recorded_row(
    head: KernelResult, compiled: Compiled | Observation, machine: Machine, settings: Settings
) -> Row | None:
    """None if there is nothing to replay. One with no cases only says why its recordings were set aside."""
    if isinstance(compiled, Observation) or not compiled.target.recordings:
        return None
    if (compiled.unchanged and not compiled.alone) or (compiled.alone and compiled.alone.kind != "new"):
        return None
    target, found, backend = compiled.target, recorded(compiled, machine, settings), machine.backend
    observed = judge_recorded(found, machine, settings) if found.plans else Observed([], notes=found.notes)
    gaps = [
        *_unselected(target, observed),
        *(Observation("fault", it) for it in [_refused_site(compiled)] if it),
    ]
    observed = replace(observed, observations=[*gaps, *observed.observations])
    head = replace(head, backend=backend.name, device=backend.device, launch="recorded")
    return Row(head, observed, (*settings.allow, *target.entry.allow))


def _observed(
    head: KernelResult, compiled: Compiled | Observation, machine: Machine, settings: Settings
) -> tuple[KernelResult, Observed]:
    if isinstance(compiled, Observation):
        return head, Observed([compiled])
    target, alone = compiled.target, compiled.alone
    if alone and alone.kind != "new" and not has_claims(target.entry):
        return head, Observed([alone])
    if refused := _refused_site(compiled):
        return head, Observed([Observation("fault", refused)])
    if compiled.unchanged and not (alone or has_claims(target.entry)):
        return head, SAME
    cases = infer(compiled, machine, settings)
    if isinstance(cases, NoCases):
        traps = cases.fault is not None and cases.fault.kind == "trap"
        if alone and alone.kind == "new" and traps and target.reached.configuration.arch:
            return head, Observed([replace(alone, reason=f"{alone.reason}, and stops at once on this card")])
        if alone and cases.fault and target.sites and not traps:
            return head, Observed(
                [Observation("fault", f"it faults in every launch tried: {describe(cases.fault)}"), alone]
            )
        return head, Observed(
            [Observation("gap", cases.reason.replace("the original", "it") if alone else cases.reason)]
        )
    backend = machine.backend
    head = replace(head, backend=backend.name, device=backend.device, spec=cases.spec, launch=cases.origin)
    observed = _weighed(judge(cases, machine, settings), cases)
    observed = _with_new_launches(head, observed, compiled, machine, settings)
    return _with_whole_sizes(head, observed, compiled, machine, settings) or (head, observed)


def _with_new_launches(
    head: KernelResult, first: Observed, compiled: Compiled, machine: Machine, settings: Settings
) -> Observed:
    """Code for launches that the original never got has nothing to be compared with, so it is run alone."""
    if decide(first.observations)[1].kind != "gap" or compiled.alone or compiled.target.spec:
        return first
    wanted = {it.demand for it in first.observations if it.kind == "gap"}
    if None in wanted or not (first.searched and compiled.edit and _may_get_more(compiled)):
        return first
    new = Observation("new", "it now also takes launches that the original never got")
    after, edit = compiled.after, compiled.edit.of_patched()
    alone = replace(compiled, before=after, twins={}, edit=edit, alone=new, relaunched=True)
    second = _observed(head, alone, machine, settings)[1]
    if decide(second.observations)[0] == "fault":
        return second
    if wanted.isdisjoint(second.met):
        return first
    left = [it for it in first.observations if it.kind != "gap" or it.demand not in second.met]
    return replace(first, observations=[*left, new])


def _may_get_more(compiled: Compiled) -> bool:
    """Whether the host dropped a condition, or the kernel gained a parameter."""
    sites = compiled.target.sites if isinstance(compiled.target, Target) else ()
    dropped = any({*it.before.facts} - {*it.after.facts} for it in sites)
    return dropped or bool(sites and unpaired(compiled.after, compiled.before))


def _with_whole_sizes(
    head: KernelResult, first: Observed, compiled: Compiled, machine: Machine, settings: Settings
) -> tuple[KernelResult, Observed] | None:
    """A failure may need a size that the host never gets: one of which the original's launch drops the rest."""
    target, (verdict, fault) = compiled.target, decide(first.observations)
    if verdict not in ("fault", "different") or target.spec or not compiled.relaunched:
        return None
    if not isinstance(target, Target) or target.whole:
        return None
    # A patch that is given the rest may put it to use, which is a difference.
    whole = [
        (*regrouped(site, compiled.before), *(undivided(site) if verdict == "fault" else ()))
        for site in target.sites
    ]
    if not (facts := dict.fromkeys(fact.text for site in whole for fact in site)):
        return None
    head, second = _observed(head, replace(compiled, target=replace(target, whole=whole)), machine, settings)
    if not second.cases:
        return None
    reason = f"unless {' and '.join(facts)}, which the original's launch counts on too, {fault.reason}"
    unusual = Observation("unusual", reason)
    return head, replace(second, observations=[*second.observations, unusual])


def _weighed(observed: Observed, cases: Cases) -> Observed:
    """With what inference knows of the limits of its cases."""
    deciding = decide(observed.observations)[1]
    if cases.doubt and deciding.kind in (*WRONG, "mended") and not deciding.sure:
        reason = f"{deciding.reason}; but {cases.doubt}, so a spec would have to state the launch"
        return replace(observed, observations=[Observation("gap", reason, suspect=True)], witness=None)
    added = [Observation("new", f"it now also writes `{name}`") for name in cases.new_outputs]
    return replace(observed, observations=[*observed.observations, *added])


def _refused_site(compiled: Compiled) -> str | None:
    """A launch that the change adds, with a constant block that no card starts."""
    target = compiled.target
    for site in target.sites if target.host_changed else ():
        block = site.after.block
        if site.before is site.after and block and not any(it.variables for it in block):
            x, y, z = (int(evaluate(it.text, {})) for it in block)
            if reason := compiled.after.refusal(Side((1, 1, 1), (x, y, z), 0, {}, {})):
                return f"the new launch at {site.place} is refused: {reason}"
    return None


def _unselected(target: Subject, observed: Observed) -> Iterator[Observation]:
    """What the instantiations and launches that were found leave out."""
    reached = target.reached
    unsure = (
        reached.guessed and isinstance(target, Target) and not (target.guessed_elements or target.is_dead)
    )
    if unsure and decide(observed.observations)[0] == "identical":
        yield Observation(
            "gap", "nothing instantiates this template; a spec would have to name it with its arguments"
        )
    stated = any(case.before for case in (target.entry, *target.entry.cases))
    if not stated and (obscure := target.obscure_launch) and (target.sites or not observed.cases):
        yield Observation("gap", f"{obscure}; a spec would have to state it, with `before`")
    if reached.partial:
        yield Observation("gap", f"only the first {MOST} instantiations of this template were found")

"""The cases that a kernel's recordings give."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from kernpatch.validate.backends.protocol import Unsupported
from kernpatch.validate.cases import measure
from kernpatch.validate.cases.layout import Unplannable, is_float
from kernpatch.validate.cases.machine import Machine
from kernpatch.validate.cases.plan import Contents, Plan, Side, layouts_of
from kernpatch.validate.cases.program import VERSIONS, Program, Version
from kernpatch.validate.compile.pairing import comparable, unpaired
from kernpatch.validate.compile.stage import Compiled
from kernpatch.validate.cuda import Binary, BuildError
from kernpatch.validate.infer.carried import carried
from kernpatch.validate.infer.space import Scene
from kernpatch.validate.infer.stage import Cases, NoCases, infer, scaled_shared
from kernpatch.validate.recorded.files import Stored, set_aside
from kernpatch.validate.recorded.launch import Replay, renaming, types_of
from kernpatch.validate.settings import Settings

_WHOLE = 4e8  # instructions; each launch is run some dozens of times


@dataclass
class Recorded:
    """Of one kernel. Its programs have room for the longest of the recorded tables."""

    compiled: Compiled
    plans: list[Plan] = field(default_factory=list)
    replays: dict[str, Replay] = field(default_factory=dict)  # by the names of the plans
    notes: list[str] = field(default_factory=list)
    unmoved: list[str] = field(default_factory=list)  # the changed sites that launch as before in all of them

    def cases(self, settings: Settings, varied: bool = True) -> Cases:
        """With `varied`, each launch also gets other floats, and keeps its indices."""
        plans = sorted(self.plans, key=lambda it: it.bytes)
        plans = [it for plan in plans for it in (plan, *(_varied(plan) if varied else ()))]
        deadline = time.monotonic() + settings.seconds
        shares = [
            f"{it.sample} of the {math.prod(it.after.grid):,} blocks of `{it.name}`"
            for it in self.plans
            if it.sample
        ]
        notes = [*self.notes, *[f"the CPU ran only {', '.join(shares)}"] * bool(shares)]
        return Cases(self.compiled, list(map(Scene, plans)), "recorded", deadline, notes=notes)


def recorded(compiled: Compiled, machine: Machine, settings: Settings) -> Recorded:
    """Raises `KernpatchError` for a recording that is damaged or too large."""
    target = compiled.target
    found = Recorded(_with_tables(compiled) if target.recordings else compiled)
    aside: dict[str, int] = {}
    moved: set[str] = set()
    for stored in target.recordings:
        try:
            for plan, replay, place in _plans(stored, found.compiled, machine, settings):
                plan = replace(plan, name=_label(plan, len(found.plans) + 1))
                if all((it.before, it.after) != (plan.before, plan.after) for it in found.plans):
                    found.plans.append(plan)
                    found.replays[plan.name] = replay
                moved |= {place} if plan.before != plan.after else set()
        except (Unplannable, Unsupported) as problem:
            aside[str(problem)] = aside.get(str(problem), 0) + 1
    found.notes += [set_aside(count, why) for why, count in aside.items()]
    rough = (
        name for it in target.recordings for name, own in it.recording.memory.items() if own.bounds != "exact"
    )
    if found.plans and (names := dict.fromkeys(rough)):
        found.notes.append(f"the recorded bounds of {', '.join(f'`{it}`' for it in names)} are not exact")
    sites = target.sites if compiled.relaunched and found.plans else ()
    found.unmoved = [
        it.place for it in sites if it.changed and it.place not in moved and not _reorders(compiled)
    ]
    return found


def measured_cases(
    compiled: Compiled, machine: Machine, settings: Settings, notes: list[str]
) -> Cases | NoCases:
    """To measure errors on: a spec's, else the recorded ones that can run whole, else inferred ones."""
    if compiled.target.recordings and not compiled.target.spec:
        found = recorded(compiled, machine, settings)
        notes += found.notes
        if whole := [it for it in found.plans if not it.sample]:
            return replace(found, plans=whole).cases(settings, varied=False)
        notes += ["its recorded launches are too large for the CPU"] * bool(found.plans)
    return infer(compiled, machine, settings)


def _reorders(compiled: Compiled) -> bool:
    """Then a site changes though it passes the same."""
    return list(compiled.before.slots) != list(compiled.after.slots)


def _with_tables(compiled: Compiled) -> Compiled:
    entries: dict[str, int] = {}
    for stored in compiled.target.recordings:
        for name, count in stored.recording.entries.items():
            for own in {name, *(renaming(it)(name) for it in compiled.renames.values())}:
                entries[own] = max(count, entries.get(own, 0))

    def roomy(version: Version) -> Program:
        program: Program = getattr(compiled, version)
        return replace(program, entries=entries)

    def twin(version: Version) -> Program | BuildError:
        built = compiled.twins[version]()
        return replace(built, entries=entries) if isinstance(built, Program) else built

    after = roomy("after")
    twins = {it: partial(twin, it) for it in compiled.twins}
    return replace(
        compiled,
        before=after if compiled.before is compiled.after else roomy("before"),
        after=after,
        twins=twins,
    )


def _plans(
    stored: Stored, compiled: Compiled, machine: Machine, settings: Settings
) -> Iterator[tuple[Plan, Replay, str]]:
    """Each with the place of its site. The version that made it is the first that gives its outputs."""
    target, recording = compiled.target, stored.recording
    problem = "the kernel's parameters are no longer the recorded ones; record it again"
    for made in VERSIONS[bool(compiled.alone) :]:
        binary = target.build(made)
        if (
            not isinstance(binary, Binary)
            or types_of(Program(binary, entries=recording.entries)) != recording.types
        ):
            continue
        named = renaming(compiled.renames.get(made, {}))
        replay = Replay.of(recording, stored.data, getattr(compiled, made), named)
        sample = 0 if machine.on_gpu else replay.sample(machine, _WHOLE)
        if failure := replay.checked(machine, sample).problem:
            problem = f"neither version reproduces the recorded outputs ({failure}); record it again"
            continue
        others = _others(replay.side, made, compiled, settings)
        problem = "the launch changed, and no site is seen to launch as was recorded"
        for place, other in others.items():
            before, after = (replay.side, other) if made == "before" else (other, replay.side)
            layouts = layouts_of((compiled.after.slots, after), (compiled.before.slots, before))
            plan = Plan(
                "", before, after, layouts, inferred=True, sample=sample, recorded=True, cut=replay.cut
            )
            yield plan, replay, place
        if others:
            return
    raise Unplannable(problem)


def _others(side: Side, made: Version, compiled: Compiled, settings: Settings) -> Mapping[str, Side]:
    """The other version's launch, for each site that may have made the recorded one."""
    target = compiled.target
    if compiled.alone:
        return {"": side}
    own, other = (compiled.before, compiled.after)[:: 1 if made == "before" else -1]
    factor = scaled_shared(compiled, settings) if made == "before" else 1
    if target.has_unseen_launch and factor == 1:
        raise Unplannable("host code that launches it changed, and is not understood")
    if compiled.relaunched or unpaired(other, own):
        sites = comparable(target.sites, compiled.before, compiled.after)
        found = {it.place: new for it in sites if (new := carried(side, made, it, compiled))}
    else:
        found = {"": side}
    return {
        place: _within(replace(it, shared=it.shared * (factor if it.shared == side.shared else 1)), other)
        for place, it in found.items()
    }


def _within(side: Side, program: Program) -> Side:
    """Without the parameters that this version lacks."""
    slots = program.slots
    links = {name: it for name, it in side.links.items() if name in slots}
    if lost := next((name for name, _ in links.values() if name not in slots), None):
        raise Unplannable(f"one version lacks `{lost}`, into whose memory another of its pointers leads")
    variables = (
        name for name, it in slots.items() if it.symbol and not it.table and it.type.kind != "pointer"
    )
    if new := next((it for it in variables if it not in side.scalars and it not in side.buffers), None):
        raise Unplannable(f"only one version has the variable `{new}`")
    scalars = {name: it for name, it in side.scalars.items() if name in slots}
    return replace(
        side, scalars=scalars, buffers={n: it for n, it in side.buffers.items() if n in slots}, links=links
    )


def _label(plan: Plan, number: int) -> str:
    sizes = [
        f"{name}={it}"
        for name, it in plan.before.scalars.items()
        if isinstance(it, int) and "stride" not in name.lower()
    ]
    return f"recorded {number}" + f" ({', '.join(sizes[:4])}{', ...' * (len(sizes) > 4)})" * bool(sizes)


def _varied(plan: Plan) -> Iterator[Plan]:
    """Recorded data may hide a change, as an output does that holds its result already. Its errors say nothing."""
    names = {name for name, it in plan.after.buffers.items() if _is_data(it)}
    before, after = (
        replace(side, buffers={name: it.freed if name in names else it for name, it in side.buffers.items()})
        for side in (plan.before, plan.after)
    )
    if names:
        yield replace(
            plan, name=f"{plan.name} with other floats", before=before, after=after, degenerate=True
        )


def _is_data(contents: Contents) -> bool:
    """Floats that rise throughout may have to, as the edges of bins do."""
    if not all(is_float(it.dtype) for it in contents.planes.values()):
        return False
    with np.errstate(all="ignore"):
        steps = np.diff(measure.wide(next(iter(contents.planes.values()))[:4096]))
    return not (steps.size > 2 and (steps >= 0).all() and steps.any())

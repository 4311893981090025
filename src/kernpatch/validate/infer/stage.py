"""The cases of a kernel: those that its spec states, completed by inference."""

import math
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from kernpatch.model.errors import OptionError
from kernpatch.model.verdict import Origin
from kernpatch.recipe.spec import Entry
from kernpatch.validate.backends.protocol import Fault
from kernpatch.validate.cases.machine import Machine
from kernpatch.validate.cases.plan import Plan, cases_of, given, make_plans, stated_bytes
from kernpatch.validate.cases.program import VERSIONS
from kernpatch.validate.compile.pairing import comparable, unpaired
from kernpatch.validate.compile.stage import Compiled, layers
from kernpatch.validate.cuda.types import plain_name
from kernpatch.validate.infer.complete import GUESSED, NotInferred, Request, complete
from kernpatch.validate.infer.geometry import Geometry
from kernpatch.validate.infer.probe import Footprint
from kernpatch.validate.infer.space import Scene, Space
from kernpatch.validate.select.reached import Reached
from kernpatch.validate.settings import Settings

_FEW = 4  # elements
_THREADS_A_SECOND = {False: 2e8, True: 2e11}  # of an empty kernel on a CPU and a GPU: no real one is faster


@dataclass(frozen=True)
class Cases:
    compiled: Compiled
    scenes: Sequence[Scene]
    origin: Origin
    deadline: float  # of the kernel's time budget
    spec: Mapping[str, Any] | None = None  # the entry that inference completed
    faulty: Sequence[tuple[str, Space, Footprint]] = ()  # further cases, on which the original faults
    notes: Sequence[str] = ()

    @property
    def doubt(self) -> str | None:
        """Why a difference in these cases would not show that the change is wrong."""
        return self._doubt_of_host or next(filter(None, (it.doubt for it in self._geometries)), None)

    @property
    def doubts_only_values(self) -> bool:
        return not self._doubt_of_host and all(it.lone for it in self._geometries if it.doubt)

    @property
    def _geometries(self) -> list[Geometry]:
        return [it.point.geometry for it in self.scenes if it.point]

    @property
    def _doubt_of_host(self) -> str | None:
        geometries, target = self._geometries, self.compiled.target
        if target.reached.reused:
            return "the host code that uses it changed too, and may make up for that"
        unseen = any(it.site is None or it.before.loose or it.blocks for it in geometries)
        if unseen and target.host_changed and _turns_axes(target.reached):
            return "the kernel reads other axes of its grid, and host code that is not followed changed too"
        return None

    @property
    def is_new(self) -> bool:
        return _is_new(self.compiled)

    @property
    def new_outputs(self) -> list[str]:
        """The buffers that the patch adds and writes."""
        added = [it.name for it in unpaired(self.compiled.after, self.compiled.before) if it.is_buffer]
        probes = [
            it.space.prober.probe(it.point, "after") for it in self.scenes if added and it.space and it.point
        ]
        return [name for name in added if any(it and it.written.get(name) for it in probes)]


def _is_new(compiled: Compiled) -> bool:
    return compiled.alone is not None and compiled.alone.kind == "new" and not compiled.target.audited


def _turns_axes(reached: Reached) -> bool:
    old, new = (
        re.findall(r"blockIdx \. (\w)", " ".join(word for line in lines.values() for word in line))
        for lines in (reached.edited_before, reached.edited_after)
    )
    return bool(old and new) and old != new


@dataclass(frozen=True)
class NoCases:
    reason: str
    fault: Fault | None  # of the original, in the first launch tried


def infer(compiled: Compiled, machine: Machine, settings: Settings) -> Cases | NoCases:
    """Raises `OptionError` for a spec that cannot work, and `Unsupported` for code that the CPU cannot run."""
    target, deadline = compiled.target, time.monotonic() + settings.seconds
    if plans := stated_plans(compiled, machine, settings):
        return Cases(compiled, [Scene(plan) for plan in plans], "stated", deadline)
    entry = msgspec.structs.replace(target.entry, kernel=target.ref.name, file=target.ref.path)
    sites = comparable(target.sites, compiled.before, compiled.after)
    if compiled.alone:
        sites = [replace(site, before=site.after, retemplated=False, branched=False) for site in sites]
    source = target.source("after")
    new = _is_new(compiled)
    templates = {it: target.template_values("after" if compiled.alone else it) for it in VERSIONS}
    request = Request(entry, target.folder, compiled.before, compiled.after, source, sites, templates, new)
    try:
        found = complete(request, machine.cpu, deadline - settings.seconds / 2)
    except NotInferred as problem:
        return NoCases(str(problem), problem.fault)
    plans = _plans(compiled, msgspec.convert(found.keys, Entry), machine, settings, inferred=True)
    scenes = [Scene(plan, *place) for plan, place in zip(plans, found.places, strict=True)]
    origin: Origin = "guessed" if GUESSED in found.notes or not sites else "inferred"
    return Cases(compiled, scenes, origin, deadline, found.keys, found.faulty, found.notes)


def stated_plans(compiled: Compiled, machine: Machine, settings: Settings) -> list[Plan]:
    """Empty if the spec leaves something to infer. Raises `OptionError` for one that cannot work."""
    target, slots = compiled.target, compiled.after.slots
    if _is_complete(compiled):
        return _plans(compiled, target.entry, machine, settings, inferred=False)
    for case in cases_of(target.entry):
        said = given(target.entry, case, slots, False, {**compiled.before.slots, **slots})
        _check_memory(case.name or "default", stated_bytes(said, slots, target.folder), settings)
    return []


def _is_complete(compiled: Compiled) -> bool:
    entry, known = compiled.target.entry, {**compiled.before.slots, **compiled.after.slots}
    gaps = [
        said.missing(program.slots) or (said.shared is None and program.dynamic_shared)
        for case in cases_of(entry)
        for program, original in ((compiled.before, True), (compiled.after, False))
        for said in [given(entry, case, program.slots, original, known)]
    ]
    return not any(gaps)


def hides_launch(compiled: Compiled, settings: Settings) -> bool:
    """A spec says nothing of a changed launch site, unless it has `before` or the patch scaled its bytes."""
    target = compiled.target
    if not (target.spec and compiled.relaunched) or _shared_factor(compiled, settings) != 1:
        return False
    stated = any(case.before for case in (target.entry, *target.entry.cases))
    return not stated and (_is_complete(compiled) or not compiled.paired_by_site)


def _shared_factor(compiled: Compiled, settings: Settings) -> int:
    """By how much the patch has scaled the dynamic shared bytes that the spec gives."""
    entry = compiled.target.entry
    stated = any(layer.shared is not None for layer in layers(entry))
    own = any(case.before and case.before.shared is not None for case in (entry, *entry.cases))
    return scaled_shared(compiled, settings) if stated and not own else 1


def scaled_shared(compiled: Compiled, settings: Settings) -> int:
    """By how much the fixes say that they scaled its dynamic shared bytes."""
    ref = compiled.target.ref
    return math.prod({it.factor for it in settings.shared if it.kernel in (plain_name(ref), ref.base)})


def _plans(
    compiled: Compiled, entry: Entry, machine: Machine, settings: Settings, inferred: bool
) -> list[Plan]:
    plans = []
    for plan in make_plans(entry, compiled.target.folder, compiled.before.slots, compiled.after.slots):
        after = replace(plan.after, shared=plan.after.shared * _shared_factor(compiled, settings))
        before = after if compiled.unchanged or compiled.alone else plan.before
        plans.append(replace(plan, before=before, after=after, inferred=inferred))
        if not plan.sample:
            _check_memory(plan.name, plan.bytes, settings)
            threads = max(plan.before.threads, plan.after.threads)
            if threads > settings.seconds * _THREADS_A_SECOND[machine.on_gpu]:
                raise OptionError(
                    f"the case `{plan.name}` launches {threads:,} threads, "
                    f"which cannot finish within the time budget of {settings.seconds:g} s (`seconds`)"
                )
    longest = max(plan.size for plan in plans)
    return [replace(plan, degenerate=plan.size <= _FEW < longest) for plan in plans]


def _check_memory(case: str, needed: int, settings: Settings) -> None:
    if needed > settings.memory_mb << 20:
        raise OptionError(
            f"the case `{case}` needs {needed >> 20:,} MB for its buffers, "
            f"past the memory budget of {settings.memory_mb:,} MB (`memory_mb`)"
        )

"""From no spec, or part of one, to an entry that states every case."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from kernpatch.recipe import expression
from kernpatch.recipe.spec import Case, Entry
from kernpatch.validate.backends.cpu.backend import CpuBackend
from kernpatch.validate.backends.protocol import Fault, Line
from kernpatch.validate.cases.machine import describe
from kernpatch.validate.cases.plan import Given, cases_of, dim3, given, resolve_sizes
from kernpatch.validate.cases.program import Program
from kernpatch.validate.infer import geometry as geometries
from kernpatch.validate.infer.entry import Keys, cases_for, hoist
from kernpatch.validate.infer.geometry import Geometry, Variable, variables_in
from kernpatch.validate.infer.probe import Prober
from kernpatch.validate.infer.search import Found, Search
from kernpatch.validate.judge.trial import Version
from kernpatch.validate.select.sites import Site

_MOST_SITES = 4
GUESSED = "no launch site gave a usable launch, so it is guessed from the kernel's code"


class NotInferred(Exception):
    """The message says what was in the way, and what a spec would have to state."""


@dataclass(frozen=True)
class Request:
    entry: Entry
    folder: Path
    before: Program
    after: Program
    source: str  # of the kernel and what it calls
    sites: Sequence[Site]
    wanted: Sequence[frozenset[Line]] = ()  # for each change, the lines of which one should run
    faults: dict[str, Fault] = field(default_factory=dict)  # is given those of the original, by case


def complete(request: Request, cpu: CpuBackend, deadline: float) -> tuple[Keys, list[str]]:
    """The entry in the form that a spec file has, and notes on how it was found."""
    entry = request.entry
    programs: dict[Version, Program] = {"before": request.before, "after": request.after}
    known = {**request.before.slots, **request.after.slots}
    cases: list[Keys] = []
    notes: list[str] = []
    for case in cases_of(entry):
        said = {v: given(entry, case, program.slots, v == "before", known) for v, program in programs.items()}
        prober = Prober(cpu, programs, said, request.folder, deadline)
        search = Search(prober, edges=not (entry.reference or case.reference))
        _explore(request, search, vary=not (entry.expect or case.expect), notes=notes)
        inferred = cases_for(search.found, prober)
        own = plain(case)
        for keys in inferred:
            if case.name:
                keys["name"] = case.name if len(inferred) == 1 else f"{case.name}: {keys['name']}"
            names = {other["name"] for other in cases}
            label = keys["name"]
            keys["name"] = next(
                n for i in range(len(names) + 1) if (n := f"{label} #{i + 1}" if i else label) not in names
            )
            cases.append(_merged(own, keys))
        request.faults.update(search.dropped)
        if search.dropped:
            dropped, fault = "; ".join(search.dropped), next(iter(search.dropped.values()))
            notes.append(
                f"dropped inferred cases on which the original faults ({dropped}): {describe(fault)}"
            )
    return hoist({key: value for key, value in plain(entry).items() if key != "cases"}, cases), list(
        dict.fromkeys(notes)
    )


def plain(keys: Case) -> Keys:
    """As a spec file would have it: without what is left at its default."""

    def lean(mapping: Mapping[str, Any]) -> Keys:
        return {key: value for key, value in mapping.items() if value not in (None, {}, [])}

    data = lean(msgspec.to_builtins(keys))
    if "before" in data:
        data["before"] = lean(data["before"])
    return {key: data[key] for key in sorted(data, key=lambda key: key not in ("kernel", "file", "name"))}


def _merged(own: Any, inferred: Any) -> Any:
    if isinstance(own, dict) and isinstance(inferred, dict):
        return own | {key: _merged(own.get(key), value) for key, value in inferred.items()}
    return inferred


def _explore(request: Request, search: Search, vary: bool, notes: list[str]) -> None:
    prober, said = search.prober, search.prober.said["before"]
    stated = bool(said.sizes or said.args or said.grid)
    understood: list[Geometry] = []
    for site in request.sites:
        geometry = geometries.from_site(site, request.before, request.after, request.entry.kernel)
        if site.changed and not (geometry and geometry.exact):
            raise NotInferred(
                f"the changed launch at {site.place} is not understood; {_wanted(request, said)}"
            )
        if geometry and all((it.before, it.after) != (geometry.before, geometry.after) for it in understood):
            understood.append(geometry)
    changed = [geometry for geometry in understood if geometry.site and geometry.site.changed]
    for geometry in (*changed, *understood[len(changed) : _MOST_SITES]):
        assert geometry.site is not None
        if search.found and not geometry.site.changed and _covered(search.found, request):
            break
        fixed = _bound(geometry, said).dividing(request.source)
        start = search.start([fixed], pinned=stated or geometry.site.changed)
        if geometry.site.changed and not (start := start or search.fallback()):
            raise NotInferred(
                f"no sizes were found for the launch at {geometry.site.place}; {_wanted(request, said)}"
            )
        if start:
            search.take(start, vary)
        if not geometry.site.changed and (not start or (vary and not stated and not fixed.named("size"))):
            loose = _bound(geometries.loosened(geometry, request.before), said).dividing(request.source)
            if (not start or loose.named("size")) and (other := search.start([loose], stated)):
                search.take(other, vary)
                start = other
        if start:
            notes.append(f"the launch is inferred from {geometry.site.place}")
    if not search.found and not search.fallback():
        guesses = [
            _bound(geometry, said).dividing(request.source) for geometry in geometries.guessed(request.before)
        ]
        if start := search.start(guesses[: 1 if said.block else None], stated):
            search.take(start, vary)
            if vary and said.block is None:
                search.other_blocks(start, guesses)
            if said.block is None or said.grid is None:
                notes.append(GUESSED)
    if not search.found:
        if not (start := search.fallback()):
            if prober.unsupported:
                raise prober.unsupported[0]
            request.faults.update({"the first tried": search.fault} if search.fault else {})
            cause = (
                f"it faults: {describe(search.fault)}"
                if search.fault
                else prober.obstacle or "it writes no output"
            )
            raise NotInferred(
                f"no launch was found in which the original works ({cause}); {_wanted(request, said)}"
            )
        search.take(start, vary)
    if vary:
        search.reach(request.wanted)


def _covered(found: Sequence[Found], request: Request) -> bool:
    """Whether the cases so far run most of the original, so that another site would add little."""
    lines = {(path, line) for path, numbers in request.before.binary.lines.items() for line in numbers}
    executed = frozenset().union(*(it.footprint.executed for it in found))
    return len(lines - executed) <= len(lines) // 20


def _wanted(request: Request, said: Given) -> str:
    missing = said.missing(request.after.slots)
    if request.after.dynamic_shared and said.shared is None:
        missing.append("shared")
    return f"a spec would have to state {', '.join(f'`{name}`' for name in missing) or 'the launch'}"


def _bound(geometry: Geometry, said: Given) -> Geometry:
    """The geometry with the variables fixed that the spec decides."""
    variables = dict(geometry.variables)
    formulas, loose = geometry.before, False
    for text, value in _stated(geometry, said):
        if text in variables:
            variables[text] = Variable("fixed", (value,))
        elif variables_in(text) or float(text.strip("()")) != value:
            loose = True  # the site's grid was computed for another value
    if loose:
        shared = None if variables_in(formulas.shared) or said.block else formulas.shared
        before, after = (replace(it, grid=None, shared=shared) for it in (geometry.before, geometry.after))
        geometry = replace(geometry, before=before, after=after, conditions=(), exact=False)
    fixed = {name for name, variable in variables.items() if variable.role == "fixed"}
    conditions = tuple(
        text for text in geometry.conditions if not set(variables_in(text)) <= fixed or not said.args
    )
    return replace(geometry, variables=variables, conditions=conditions)


def _stated(geometry: Geometry, said: Given) -> Iterator[tuple[str, int | float]]:
    """Each formula that the spec overrides, with the spec's value."""
    values = resolve_sizes(said.sizes)
    yield from ((name, value) for name, value in values.items() if name in geometry.variables)
    for name, text in geometry.before.scalars.items():
        stated = said.args.get(name, values.get(name))
        if stated is not None and expression.names(stated) <= {*values, *expression.CONSTANTS}:
            values.setdefault(name, value := expression.evaluate(stated, values, whole=True))
            if text in geometry.variables or isinstance(value, int):
                yield text, value
    if said.block is not None:
        yield from zip(geometry.before.block, dim3(said.block, values), strict=True)

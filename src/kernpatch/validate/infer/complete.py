"""From no spec, or part of one, to an entry that states every case."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from kernpatch.recipe import expression
from kernpatch.recipe.spec import Case, Entry
from kernpatch.validate.backends.cpu.backend import CpuBackend
from kernpatch.validate.backends.protocol import Fault
from kernpatch.validate.cases.inputs import Draw
from kernpatch.validate.cases.machine import describe
from kernpatch.validate.cases.plan import Given, cases_of, dim3, given, resolve_sizes
from kernpatch.validate.cases.program import Program, Version
from kernpatch.validate.compile.pairing import unpaired
from kernpatch.validate.infer.asserts import asserted
from kernpatch.validate.infer.entry import Keys, case_keys, hoist
from kernpatch.validate.infer.geometry import (
    Formulas,
    Geometry,
    Variable,
    any_grid,
    guessed,
    variables_in,
    variables_of,
)
from kernpatch.validate.infer.hosted import Templates, from_site, loosened
from kernpatch.validate.infer.probe import GENEROUS, Footprint, Point, Prober
from kernpatch.validate.infer.search import Found, Search
from kernpatch.validate.infer.space import Space
from kernpatch.validate.select.sites import Site

_MOST_SITES = 12
# A guard may wait for larger data, or for equal ones.
_DRAWS = Draw("positive"), Draw("large"), Draw("positive", values=(1.0,), share=1)
GUESSED = "no launch site gave a usable launch, so it is guessed from the kernel's code"


class NotInferred(Exception):
    """The message says what was in the way, and what a spec would have to state."""

    def __init__(self, message: str, fault: Fault | None = None) -> None:
        super().__init__(message)
        self.fault = fault  # of the original, in the first launch tried


@dataclass(frozen=True)
class Request:
    entry: Entry
    folder: Path
    before: Program
    after: Program
    source: str  # of the kernel and what it calls
    sites: Sequence[Site]
    templates: Templates
    new: bool = False  # the kernel is, so that no guess may stand in for a site at which it faults


@dataclass(frozen=True)
class Completion:
    keys: Keys  # the entry, in the form that a spec file has
    places: Sequence[tuple[Space, Point]]  # of its cases
    faulty: Sequence[tuple[str, Space, Footprint]]  # further cases, on which the original faults
    notes: Sequence[str]


def complete(request: Request, cpu: CpuBackend, deadline: float) -> Completion:
    entry = request.entry
    programs: dict[Version, Program] = {"before": request.before, "after": request.after}
    known = {**request.before.slots, **request.after.slots}
    cases: list[Keys] = []
    places: list[tuple[Space, Point]] = []
    faulty: list[tuple[str, Space, Footprint]] = []
    notes: list[str] = []
    for case in cases_of(entry):
        said = {v: given(entry, case, program.slots, v == "before", known) for v, program in programs.items()}
        pinned, edges = bool(entry.expect or case.expect), not (entry.reference or case.reference)
        probers = (Prober(cpu, programs, said, request.folder, deadline, draw) for draw in _DRAWS)
        silent = request.new and request.after.stores_nothing
        search = _explored(request, [Search(it, edges, silent) for it in probers], not pinned, notes)
        prober = search.prober
        prober.deadline = math.inf  # from here on, the judge keeps the time
        space = Space(
            prober, [it.footprint for it in search.found], case.tolerance or entry.tolerance, pinned
        )
        for found in search.found:
            footprint, label = found.footprint, found.name
            new = space.patched_side(footprint.point, footprint.side)
            if new is None and found is not search.found[0] and 0 in footprint.point.values.values():
                continue  # the host divides by that size, so it is never given a zero
            if new is None:
                raise NotInferred(f"the patched launch cannot be worked out: {prober.last_problem}")
            if new.threads > GENEROUS.threads > footprint.side.threads and found is not search.found[0]:
                continue  # only the original's count wraps around
            if case.name:
                label = case.name if len(search.found) == 1 else f"{case.name}: {label}"
            names = {other["name"] for other in cases}
            name = next(
                n for i in range(len(names) + 1) if (n := f"{label} #{i + 1}" if i else label) not in names
            )
            cases.append(
                _merged(
                    plain(case),
                    {"name": name, **case_keys(footprint, new, space.sufficient(footprint), prober)},
                )
            )
            places.append((space, footprint.point))
        faulty += [(label, space, footprint) for label, footprint in search.faulty.items()]
    keys = hoist({key: value for key, value in plain(entry).items() if key != "cases"}, cases)
    return Completion(keys, places, faulty, list(dict.fromkeys(notes)))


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


def _waits_for_ties(request: Request, plainly: Search, tied: Search) -> bool:
    """Told at the first sizes, since a search in which nothing is ever written takes long."""
    if any(it.args or it.sizes for it in plainly.prober.said.values()):
        return False
    found = (from_site(it, request.before, request.after, request.templates) for it in request.sites)
    geometry = next(chain(filter(None, found), guessed(request.before)), None)
    first = plainly.glance(geometry) if geometry else None
    if not (geometry and first) or first.writes or first.faults:
        return False
    second = tied.glance(geometry)
    return second is not None and second.writes


def _explored(request: Request, searches: Sequence[Search], vary: bool, notes: list[str]) -> Search:
    """The search whose data make the original write."""
    plainly, large, tied = searches
    if _waits_for_ties(request, plainly, tied):
        with suppress(NotInferred):  # a race among ties that we made is not the kernel's fault
            _explore(request, tied, vary, notes)
            return tied
    try:
        _explore(request, plainly, vary, notes)
    except NotInferred:
        if plainly.fault or plainly.prober.expired or not plainly.idle:
            raise
        _explore(request, large, vary, notes)
        return large
    return plainly


def _explore(request: Request, search: Search, vary: bool, notes: list[str]) -> None:
    prober, said = search.prober, search.prober.said["before"]
    stated = bool(said.sizes or said.args or said.grid)
    # Only a site or the spec can give what one version alone takes.
    alone = (*unpaired(request.before, request.after), *unpaired(request.after, request.before))
    alike = all(slot.name in said.args or slot.name in prober.said["after"].args for slot in alone)
    understood: list[Geometry] = []

    def fitted(geometry: Geometry) -> Geometry:
        geometry = _bound(geometry.testing(request.source), said, request.before)
        return asserted(geometry.dividing(request.source), request.source)

    for site in request.sites:
        geometry = from_site(site, request.before, request.after, request.templates)
        if site.changed and not (geometry and geometry.exact):
            raise NotInferred(
                f"the changed launch at {site.place} is not understood; {_wanted(request, said)}"
            )
        if geometry and (doubt := _doubt(geometry, site, request.templates)):
            geometry = replace(geometry, doubt=geometry.doubt or doubt, lone=())
        if geometry and (
            site.branched
            or all((it.before, it.after) != (geometry.before, geometry.after) for it in understood)
        ):
            understood.append(geometry)
    for geometry in _in_order(understood):
        assert geometry.site is not None
        start = search.start([fitted(geometry)], pinned=stated or geometry.site.changed)
        if search.found and not geometry.site.changed and _covered(search.found, request):
            if start:  # its constants may matter, though its lines have all run
                search.take(start, vary=False)
            continue
        if geometry.site.changed and not (start := start or search.fallback()):
            raise NotInferred(
                f"no sizes were found for the launch at {geometry.site.place} ({_cause(search)}); "
                f"{_wanted(request, said)}"
            )
        if start:
            search.take(start, vary)
        elif alike and not search.mended:
            loose = fitted(loosened(geometry, request.before))
            if start := search.start([loose], stated):
                search.take(start, vary)
        if request.new and not start and search.fault and geometry.exact and not geometry.guessed:
            raise NotInferred(f"it faults at {geometry.site.place}: {describe(search.fault)}", search.fault)
        if start:
            notes.append(f"the launch is inferred from {geometry.site.place}")
    if alike and not search.found and not search.fallback():
        guesses = [fitted(geometry) for geometry in guessed(request.before)]
        if start := search.start(guesses[: 1 if said.block else None], stated):
            search.take(start, vary)
            if vary and said.block is None:
                search.other_blocks(start, guesses)
            if said.block is None or said.grid is None:
                notes.append(GUESSED)
    if not search.found:
        if not (start := search.fallback()):
            raise NotInferred(
                f"no launch was found in which the original works ({_cause(search)}); {_wanted(request, said)}",
                search.fault,
            )
        search.take(start, vary)


def _doubt(geometry: Geometry, site: Site, templates: Templates) -> str | None:
    """Why the two launches may not stand for one call."""
    old, new = geometry.before, geometry.after.substituted(geometry.aliases)
    if site.asks_otherwise and geometry.aliases and _plain(old) != _plain(new):
        return "the host now computes the launch from other values"  # which stands for which is a guess
    modes = (it for name, it in templates["after"].items() if templates["before"].get(name, it) != it)
    added = (it for it in variables_in(*new.texts) if it not in variables_in(*old.texts))
    constants = [it for it in added if it in geometry.variables and geometry.variables[it].attested]
    if constants and any("::" in it for it in modes):
        return f"the callers that give `{constants[0]}` may ask for another instantiation"
    return None


def _plain(formulas: Formulas) -> list[str]:
    return sorted(re.sub(r"\((\w+)\)", r"\1", text) for text in formulas.texts)


def _in_order(geometries: Sequence[Geometry]) -> list[Geometry]:
    """Those of changed sites, then the clearest. A guessed block yields to a site with the same arguments."""
    changed = [it for it in geometries if it.site and it.site.changed]
    clear = sorted((it for it in geometries if not it.guessed), key=lambda it: len(it.before.loose))
    vague = [it for it in geometries if all(it.before.scalars != other.before.scalars for other in clear)]
    others = [it for it in (*clear, *vague) if not (it.site and it.site.changed)]
    return [*changed, *others[: max(_MOST_SITES - len(changed), 0)]]


def _cause(search: Search) -> str:
    """Why no start was found. Raises `Unsupported` if the CPU could not run the kernel."""
    if search.prober.unsupported:
        raise search.prober.unsupported[0]
    if search.fault:
        return f"it faults: {describe(search.fault)}"
    return (not search.idle and search.prober.obstacle) or "it writes no output"


def _covered(found: Sequence[Found], request: Request) -> bool:
    """Whether the cases so far run most of the original, so that another site would add little."""
    lines = {(path, line) for path, numbers in request.before.binary.lines.items() for line in numbers}
    executed = frozenset().union(*(it.footprint.executed for it in found))
    return len(lines - executed) <= len(lines) // 20


def _wanted(request: Request, said: Given) -> str:
    slots = request.after.slots
    missing = list(dict.fromkeys(slots[it].owner if it in slots else it for it in said.missing(slots)))
    if request.after.dynamic_shared and said.shared is None:
        missing.append("shared")
    return f"a spec would have to state {', '.join(f'`{name}`' for name in missing) or 'the launch'}"


def _bound(geometry: Geometry, said: Given, program: Program) -> Geometry:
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
        before, after = (
            any_grid(replace(it, shared=shared), program) for it in (geometry.before, geometry.after)
        )
        variables = {**variables_of((before, after), program, {}), **variables}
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

"""Under which types, constexprs and sizes a Triton kernel is compiled and judged."""

import ast
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from kernpatch.analysis.host.modules import Unloadable, names_in
from kernpatch.validate.cases.program import VERSIONS
from kernpatch.validate.select.jitted import Jitted
from kernpatch.validate.triton.host.library import Config
from kernpatch.validate.triton.host.path import Choices, Size, text_of, value_of
from kernpatch.validate.triton.host.search import Search, Way
from kernpatch.validate.triton.host.sighting import Host, Sighting
from kernpatch.validate.triton.host.values import ELEMENT, FLOATS, described
from kernpatch.validate.triton.host.wrapper import CONFIG, STATED, Wrapper
from kernpatch.validate.triton.places import users
from kernpatch.validate.triton.variant import Variant, settled

_MOST_HOSTS = 3
_MOST_TOUCHED = 4  # configurations
_TILES = (32, 256, 1024)  # for each of the `FLOATS`: the least length of a row that is a single tile


@dataclass(frozen=True, eq=False)
class Route:
    """A way to the launch in both versions."""

    searches: tuple[Search, Search]
    way: Way  # of the patched version
    before: Sighting
    needed: frozenset[Hashable]  # what it has of the change
    features: frozenset[Hashable]  # the ways that the kernel's tests of constexprs go

    @property
    def edited(self) -> set[Hashable]:
        """The changed statements themselves, and not those that read their results."""
        return {it for it in self.needed if isinstance(it, tuple) and it[0] in VERSIONS}


@dataclass(frozen=True)
class Wanted:
    element: str = FLOATS[0]
    config: int = 0
    long: bool = False  # with sizes at which every loop goes round


class Routes:
    def __init__(self, kernel: Jitted, stated: Mapping[str, Any]) -> None:
        """`stated` is what a spec gives the kernel's parameters."""
        self._kernel, self._stated = kernel, stated
        self.obscure: str | None = None  # why a change to the host code cannot be judged
        self.broken: str | None = None  # why a launch now raises
        self.problem: str | None = None  # why a variant could not be made
        self.all: list[Route] = []
        self._users = {it: users(kernel.functions[it], kernel.edited[it]) for it in VERSIONS}
        for before, after, changed in kernel.hosts:
            if changed or len({it.searches for it in self.all}) < (1 if stated else _MOST_HOSTS):
                self.all += (found := list(self._of(before, after, changed)))
                if changed and not found and after.function:
                    self.obscure = f"`{after.function.name}` changed, and its launch is not understood"
        for host in kernel.lost:
            self.obscure = f"`{host.key[1] or host.key[0]}` no longer launches it, which no run can judge"
        self.all = self.all or list(self._of(Host(None), Host(None), False))

    def _of(self, before: Host, after: Host, changed: bool) -> Iterator[Route]:
        kernel, listed = self._kernel, ast.walk(after.function.args) if after.function else ()
        old = Search(
            Wrapper(kernel.version("before"), before, [it.arg for it in listed if isinstance(it, ast.arg)])
        )
        new = Search(Wrapper(kernel.latest, after))
        ways = list(new.explore({ELEMENT: FLOATS[0], STATED: self._stated}))
        if ways and kernel.before and (changed or any(it.decides for it in kernel.edited["before"])):
            for earlier in old.explore(ways[0].choices):
                ways += [Way(it, earlier.kept) for it in new.wrapper.follow(earlier.choices).sightings]
        for own, other in ((old, new), (new, old)) * changed:
            for outcome in [it for it in own.outcomes if not (it.sightings or it.raised)]:
                for sighting in other.wrapper.follow(outcome.path.choices).sightings[:1]:
                    self._unmatched(sighting)
        yield from filter(None, (self._route((old, new), way) for way in ways))

    def _unmatched(self, sighting: Sighting) -> None:
        if not _is_empty(sighting):
            self.obscure = (
                f"the launch at {sighting.place} is made under another condition, which no run can judge"
            )

    def _route(self, searches: tuple[Search, Search], way: Way, again: bool = True) -> Route | None:
        """None if the original's host does not get to its launch under these choices."""
        new = way.sighting
        outcome = searches[0].wrapper.follow(way.choices)
        if outcome.sightings and new.configs and (configs := outcome.sightings[0].configs):
            own = _listed(new.configs)[min(way.choices.get(CONFIG, 0), len(new.configs) - 1)]
            if own in (listed := _listed(configs)) and listed != _listed(new.configs):
                outcome = searches[0].wrapper.follow({**way.choices, CONFIG: listed.index(own)})
        if not outcome.sightings:
            if not outcome.raised:
                self._unmatched(new)
            near = searches[0].reach(way.choices, way.kept, tries=10) if again and outcome.raised else []
            moved = searches[1].again(way, near[0].choices) if near else None
            return moved and self._route(searches, moved, again=False)
        if len(outcome.sightings) != new.among:
            self.obscure = f"the host function of {new.place} launches it more or less often"
        old = outcome.sightings[min(new.number, len(outcome.sightings) - 1)]
        for misfit, is_sure in new.misfits.items() if self._kernel.before else ():
            if is_sure and not old.misfits:
                self.broken = f"the launch at {new.place} raises TypeError: the kernel {misfit}"
            elif misfit not in old.misfits and len(new.misfits) > len(old.misfits):
                self.obscure = f"at {new.place}, the kernel is not seen to get the arguments that it takes"
        needed: set[Hashable] = {("launch", parts)} if (parts := _moved(old, new)) else set()
        for version, sighting in zip(VERSIONS, (old, new), strict=True) if self._kernel.before else ():
            for it in self._kernel.edited[version]:
                needed |= (
                    {(version, it.path, it.lines[0])}
                    if (it.path, it.lines[0]) in sighting.footing.lines
                    else set()
                )
                needed |= {
                    (version, test)
                    for line in it.lines
                    for test in sighting.footing.tests.get((it.path, line), ())
                }
            needed |= self._users[version] & sighting.footing.lines
        features = {test for tests in new.footing.tests.values() for test in tests}
        return Route(searches, way, old, frozenset(needed), frozenset({*features, new.node}))

    def wanted(self) -> list[Wanted]:
        """Each type of float; the first and the largest of `autotune`'s configurations, and those that changed."""
        old, new = self.all[0].before.configs, self.all[0].way.sighting.configs
        largest = max(range(len(new)), key=lambda at: _volume(new[at]), default=0)
        touched = [
            at for at, it in enumerate(_listed(new)) if it not in _listed(old) and at not in (0, largest)
        ]
        if touched[_MOST_TOUCHED:]:
            self.obscure = f"only {_MOST_TOUCHED} of its {len(touched)} other new configurations are judged"
        found = [Wanted(FLOATS[0]), Wanted(FLOATS[1], largest), Wanted(FLOATS[2])]
        touched = [*touched[:_MOST_TOUCHED], *self._telling(new, (0, largest, *touched))]
        return [*found, *(Wanted(FLOATS[1], it) for it in touched)]

    def _telling(self, configs: Sequence[Config], taken: Sequence[int]) -> list[int]:
        """The smallest in which two constexprs of the edited lines differ, or one is not 1, if in no other."""
        parts = (part for own in self._kernel.edited.values() for it in own for part in it.parts)
        named = {name for it in parts for name in names_in(it)}

        def apart(config: Config) -> set[tuple[str, str]]:
            values = {"": "1"} | {name: described(it) for name, it in config.values.items() if name in named}
            return {(a, b) for a in values for b in values if values[a] != values[b]}

        shown, found = set().union(*(apart(it) for at, it in enumerate(configs) if at in taken)), []
        for at in sorted(range(len(configs)), key=lambda at: _volume(configs[at])):
            if not apart(configs[at]) <= shown:
                shown |= apart(configs[at])
                found.append(at)
        return found

    def variant(self, route: Route, wanted: Wanted) -> Variant | None:
        search = route.searches[1]
        changes: Choices = {ELEMENT: wanted.element, CONFIG: wanted.config}
        way = search.again(route.way, changes) or search.again(route.way, {CONFIG: wanted.config})
        if way is None:
            return None
        footing, kind = way.sighting.footing, (*FLOATS, wanted.element).index(wanted.element) % len(FLOATS)
        more = {}
        if len({it.text for it in footing.shapes}) == 1 and not (footing.multiplies or self._stated):
            more[(footing.shapes[0] >= _TILES[kind]).text] = 2
        more |= {(it > 2).text: 2 for it in footing.turns if wanted.long and isinstance(it, Size)}
        apart = dict.fromkeys(_apart(route.before, route.way.sighting), 3)
        more |= apart
        way = search.granted(
            way, more, most=1 << 31 if self._stated else 1 << 18 if wanted.long or apart else 5000
        )
        found = self._route(route.searches, way) or route
        try:
            return settled(found.before, found.way.sighting, kind > 0, frozenset(self._stated))
        except Unloadable as problem:
            self.problem = str(problem)
        return None


def best(routes: Sequence[Route], taken: Sequence[Route]) -> Route:
    """The one with most of the change that is still missing. The first is the plainest, and others add features."""
    needed = frozenset().union(*(it.needed for it in taken))
    features = frozenset().union(*(it.features for it in taken))
    return max(
        routes,
        key=lambda it: (len(it.needed - needed), len(it.needed), len(it.features - features) * bool(taken)),
    )


def _listed(configs: Sequence[Config]) -> list[str]:
    return [described(sorted(it.values.items())) for it in configs]


def _volume(config: Config) -> tuple[int, int]:
    sizes = (
        value_of(value) for name, value in config.values.items() if not name.startswith(("num_", "GROUP"))
    )
    with suppress(TypeError, ValueError):
        return math.prod(it for it in sizes if isinstance(it, int) and it), int(
            value_of(config.values["num_warps"])
        )
    return 0, 0


def _moved(old: Sighting, new: Sighting) -> frozenset[str]:
    """The parts of the launch that differ."""

    def parts(it: Sighting) -> set[tuple[str, str]]:
        given = {**it.arguments, **it.options, "grid": it.grid}
        return {(name, described(value) + getattr(value, "name", "")) for name, value in given.items()}

    unread = bool(new.unread_change(old))
    return frozenset([*(name for name, _ in parts(old) ^ parts(new)), *["the host"] * unread])


def _apart(old: Sighting, new: Sighting) -> Iterator[str]:
    """The conditions under which what is now computed in another way has another value."""
    then, now = ({**it.arguments, **it.options, **dict(enumerate(it.grid or ()))} for it in (old, new))
    for pair in ((then[name], now[name]) for name in now if name in then):
        if any(isinstance(it, Size) for it in pair) and all(isinstance(value_of(it), int) for it in pair):
            one, other = map(text_of, pair)
            yield from [f"({one}) != ({other})"] * (one != other)


def _is_empty(sighting: Sighting) -> bool:
    """A host may well skip such a launch."""
    return any(value_of(it) <= 0 for it in sighting.grid or ()) or any(
        kind == "size" and sighting.path.choices[name] == 0
        for name, kind in sighting.path.kinds.items()
        if "_dim" in name
    )

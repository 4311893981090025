"""Choices under which a wrapper gets to its launch: first any, then those that take other ways there."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

from kernpatch.model.arithmetic import evaluate
from kernpatch.validate.triton.host.formulas import simplified
from kernpatch.validate.triton.host.path import Choices, Path, Size, text_of, value_of, variables_of
from kernpatch.validate.triton.host.sighting import Outcome, Sighting
from kernpatch.validate.triton.host.statements import LENIENT
from kernpatch.validate.triton.host.values import AXIS, MOST_AXES, UNSET, WINDOW
from kernpatch.validate.triton.host.wrapper import STATED_URGENCY, Wrapper

_TRIES = 60  # runs, to get to a launch
_EXPLORED = 250  # runs, for other ways
_RECENT = 8  # decisions before a dead end, of which one is taken to be its cause
# Those that leave part of a tile empty come first.
_SIZES = (37, 38, 40, 48, 32, 16, 64, 67, 131, 128, 301, 304, 256, 512, 1099, 1104, 1024, 2051, 4099, 4096)
_OTHERS = {
    "size": (2, 3, 4, 8, 1, 0, -1),
    "real": (0.25, 0.0, 1.0, 1.5, -1.0),
    "flag": (0, 1),
    "layout": (0, 1),
    "rank": range(1, MOST_AXES + 1),
}


class Way(NamedTuple):
    """A launch, with what must stay so for it to be this one."""

    sighting: Sighting
    kept: tuple[str, ...] = ()  # conditions, and the keys of choices

    @property
    def choices(self) -> dict[str, Any]:
        return self.sighting.path.choices


def holds(condition: str, choices: Choices) -> bool:
    try:
        return bool(evaluate(condition, choices))
    except ValueError:
        return False


def _sides(condition: str, choices: Choices) -> Iterator[int]:
    """What the sides of its equations come to."""
    for node in ast.walk(ast.parse(condition, mode="eval")):
        for side in (
            (node.left, *node.comparators)
            if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq)
            else ()
        ):
            with suppress(ValueError):
                if (value := evaluate(ast.unparse(side), choices)) > 0:
                    yield int(value)


def solved(condition: str, path: Path, kept: Sequence[str], most: int = 1 << 17) -> Choices | None:
    """One variable's new value under which it holds. Of the rest, as much as can be stays as it is."""
    names = [it for it in variables_of(condition) if it in path.kinds]
    numbers = [int(it) for it in re.findall(r"(?<![\w.])\d+(?![\w.])", condition) if int(it) > 1]
    others = [int(path.choices[it]) for it in names if path.kinds[it] == "size"]
    related = [times * it for it in (*others, *numbers) for times in (3, 2, 1) if "%" in condition]
    near = [it for number in numbers for it in (number, number + 3, number - 1, 2 * number + 3, number + 1)]
    near += [4 * it + 3 for it in numbers]
    sizes = [it for it in (*related, *_sides(condition, path.choices), *_SIZES, *near) if it <= most]
    soft = [it.holds for it in path.decisions.values() if it.holds]

    def broken(move: Choices) -> tuple[int, ...]:
        moved = {**path.choices, **move}
        is_degenerate = any(path.kinds[name] == "size" and value < 2 for name, value in move.items())
        return (
            sum(not holds(it, moved) for it in kept),
            is_degenerate or any(map(WINDOW.fullmatch, move)),
            sum(not holds(it, moved) for it in soft),
        )

    moves = (
        {name: value}
        for name in names
        for kind in [path.kinds[name]]
        for value in dict.fromkeys((*sizes * (kind == "size"), *_OTHERS[kind]))
        if holds(condition, {**path.choices, name: value})
        # An axis of length 1 would meet a test of a stride, but a transposed tensor is what is meant.
        if kind != "size" or value > 1 or not any(path.kinds[it] == "layout" for it in names)
    )
    return min(moves, key=broken, default=None)


def _turned(
    path: Path, otherwise: str | Choices, kept: tuple[str, ...]
) -> tuple[Choices, tuple[str, ...]] | None:
    if not isinstance(otherwise, str):
        return None if set(otherwise) & set(kept) else (path.after(otherwise), (*kept, *otherwise))
    if any(otherwise == it.otherwise and it.holds in kept for it in path.decisions.values()):
        return None  # it was turned the other way on purpose
    if kept.count(otherwise) > 1:
        return None  # it is at odds with another
    move = solved(otherwise, path, kept)
    return (path.after(move), (*kept, otherwise)) if move else None


class Search:
    def __init__(self, wrapper: Wrapper) -> None:
        self.wrapper = wrapper
        self.outcomes: list[Outcome] = []

    def reach(self, choices: Choices, kept: tuple[str, ...] = (), tries: int = _TRIES) -> list[Way]:
        """The launches under the nearest choices that lead to any. From a dead end, the last decision is turned."""
        pending: list[tuple[Path, str | Choices, tuple[str, ...]]] = []
        for _ in range(tries):
            self.outcomes.append(outcome := self.wrapper.follow(choices))
            if outcome.sightings:
                return [Way(it, kept) for it in outcome.sightings]
            path = outcome.path
            if any(path.choices[it] != choices.get(it) for it, kind in path.kinds.items() if kind == "rank"):
                kept = tuple(dict.fromkeys(kept))  # sizes started afresh, so that a condition may fail again
            turns = [it.otherwise for it in path.decisions.values() if it.otherwise][-_RECENT:]
            pending += [(path, it, kept) for it in (*turns[:-1], *path.last_resorts, *turns[-1:])]
            turned = (_turned(*pending.pop()) for _ in range(len(pending)))
            if (found := next(filter(None, turned), None)) is None:
                break
            choices, kept = found
        return []

    def again(self, way: Way, changes: Choices, kept: Sequence[str] = ()) -> Way | None:
        """The same launch under other choices."""
        found = self.reach({**way.choices, **changes}, (*way.kept, *kept), tries=10)
        return next((it for it in found if it.sighting.node is way.sighting.node), None)

    def granted(self, way: Way, more: Mapping[str, int] = {}, most: int = 5000) -> Way:
        """With sizes that suit the kernel, as far as they go into its constexprs. Others are inference's to choose."""
        tried: set[str] = set()
        while True:
            sighting = way.sighting
            wishes = {**sighting.wishes, **more}
            fixed = compiled_in(sighting)
            open_ = (it for it in wishes if it not in tried and not holds(it, way.choices))
            wish = max(
                (
                    it
                    for it in open_
                    if it in more or wishes[it] == STATED_URGENCY or fixed & {*variables_of(it)}
                ),
                key=wishes.__getitem__,
                default=None,
            )
            if wish is None:
                return way
            tried.add(wish)
            met = [it for it in wishes if wishes[it] >= wishes[wish] and holds(it, way.choices)]
            needed = [*met, *(it for it in way.kept if holds(it, way.choices))]
            fills_a_tile = wish.startswith("next_power_of_two") and wish.endswith("> 1")
            move = solved(wish, sighting.path, needed, max(most, fills_a_tile << 15))
            if move and wishes[wish] < STATED_URGENCY and wish not in more and min(move.values()) < 0:
                continue  # a negative size meets many a formula
            moved = move and self.again(way, move, [wish, *met])
            if moved and all(holds(it, moved.choices) for it in (wish, *needed)):
                way = moved._replace(kept=way.kept)

    def _with_options(self, way: Way) -> Way | None:
        """A parameter that defaults to None may still be needed."""
        turns = (it.otherwise for it in way.sighting.decisions if isinstance(it.otherwise, Mapping))
        given = {name: value for it in turns for name, value in it.items() if value is UNSET}
        return self.again(way, given) if given and way.sighting.footing.lacks_a_buffer else None

    def _fuller(self, way: Way) -> Way:
        """With more axes, if that leaves fewer sizes at 1, such as the product of the axes before or after one."""
        kinds, best = way.sighting.path.kinds, way
        ranks = [it for it in kinds if kinds[it] == "rank" and it.endswith("_rank")][:2]
        middle = {it: 1 for it in kinds if re.fullmatch(AXIS, it)}
        for rank, more, axes in product(ranks, (1, 2), ({}, middle)[: 1 + bool(middle)]):
            if _ones(best.sighting):
                choices = way.sighting.path.after({rank: way.choices[rank] + more, **axes})
                found = self.reach(choices, way.kept, tries=4)
                alike = (it for it in found if it.sighting.node is way.sighting.node)
                best = min((best, *alike), key=lambda it: _ones(it.sighting))
        return best

    def explore(self, start: Choices) -> Iterator[Way]:
        """Each decision is turned once, alone. Then all turns that the kernel's code tells apart are made together."""
        ways = self.reach(start) or self.reach({**start, LENIENT: True})
        ways = [
            self.granted(self._fuller(it)) for it in (*filter(None, map(self._with_options, ways)), *ways)
        ]
        yield from ways
        paths = [*(it.sighting.path for it in ways), *(it.path for it in self.outcomes)]
        known = {
            outcome for it in ways for outcomes in it.sighting.footing.tests.values() for outcome in outcomes
        }
        seen: set[str] = set()
        telling: list[str | Choices] = []
        for path in paths:
            for decision in list(path.decisions.values()):
                if (
                    len(self.outcomes) > _EXPLORED
                    or not decision.otherwise
                    or repr(decision.otherwise) in seen
                ):
                    continue
                seen |= {repr(decision.otherwise), repr(decision.holds)}
                turned = _turned(path, decision.otherwise, ())
                for way in self.reach(*turned, tries=10) if turned else ():
                    yield way
                    paths += [way.sighting.path] * (way.sighting.path not in paths)
                    outcomes = {it for own in way.sighting.footing.tests.values() for it in own}
                    telling += [decision.otherwise] * (not outcomes <= known)
                    known |= outcomes
        for way in ways[:1] if telling[1:] else ():
            for otherwise in telling:
                turned = _turned(way.sighting.path, otherwise, way.kept)
                way = (turned and self.again(way._replace(kept=turned[1]), turned[0])) or way
            yield way


def _ones(sighting: Sighting) -> int:
    numbers = [it for name, it in sighting.arguments.items() if "stride" not in name.lower()]
    numbers += sighting.grid or ()
    return sum(
        type(value_of(it)) is int and not getattr(it, "stride", None) and simplified(text_of(it)) == "1"
        for it in numbers
    )


def compiled_in(sighting: Sighting) -> set[str]:
    """The variables on which the compiled kernel depends."""
    given = (sighting.arguments[it] for it in sighting.constexprs)
    sizes = (it for it in (*given, *sighting.options.values()) if isinstance(it, Size))
    return {name for it in sizes for name in variables_of(it.text)}

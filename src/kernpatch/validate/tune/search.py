"""Which patches are tried, and in what order: single variables, then the largest shares together, then small steps."""

import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace

from kernpatch.model.workers import cores
from kernpatch.validate.tune.moves import GIVES_UP, Kind, Patch, Spot, Spots
from kernpatch.validate.tune.workshop import Tried, Workshop

_MOST_TRIED = 36
_MOST_RANKED = 8
_SLIGHT = 0.01  # a share of the error's variance that is not worth a move
_NEAR = 2.0  # with no target, the search aims at this times the least error
_SLACK = 0.7  # of the target, under which digits may be given up
_WORTH = 0.98  # of the original's cost, under which giving up digits pays
_FOR_SUMS: tuple[Kind, ...] = ("compensate", "split", "split more", "widen")


class Search:
    def __init__(
        self,
        shop: Workshop,
        spots: Spots,
        target: float | None,
        deadline: float,
        pool: Executor,
        tell: Callable[[int, int], None],
    ) -> None:
        self._shop, self._spots, self._target = shop, spots, target
        self._deadline, self._pool, self._tell = deadline, pool, tell
        self.shares: dict[Spot, float] = {}
        self.cut_short = False

    @property
    def found(self) -> list[Tried]:
        return [it for it in self._shop.tried.values() if it]

    @property
    def noise(self) -> float:
        return statistics.median(it.noise for it in self.found)

    @property
    def goal(self) -> float:
        least = min(it.error for it in self.found)
        if self._target is None:
            return _NEAR * least
        return max(self._target, least)

    def meeting(self, goal: float) -> list[Tried]:
        """The best first. Times that noise does not tell apart go by the estimate, then by the size of the patch."""
        original = self._shop.original
        left = [it for it in self.found if it.error <= goal]
        if original in left:
            left = [it for it in left if it is original or it.cost < _WORTH - 2 * self.noise]
        ranked = []
        while left:
            least = min(it.cost for it in left)
            tied = [it for it in left if it.cost <= least * (1.002 + 2 * self.noise)]
            ranked.append(
                min(
                    tied,
                    key=lambda it: (
                        round(it.estimate or 0, 2),
                        bool(it.patch.whole),
                        len(it.patch.moves),
                        it.error,
                    ),
                )
            )
            left.remove(ranked[-1])
        return ranked

    def run(self) -> None:
        spots, nothing = self._spots, Patch()
        self._try(Patch(whole=tuple(spots.functions), shared=it) for it in (False, True))
        if self._target is None or self._shop.original.error > self._target:
            self.strengthen()
        if self._target is None or self._shop.original.error <= self._target:
            self._try(self._cheaper(nothing))
        self._refine()

    def strengthen(self) -> None:
        self._together(self._rank(self._spots.sums[:_MOST_RANKED]))
        if self._target is None or all(it.patch.whole for it in self.meeting(self._target)):
            self._everything()

    def _rank(self, sums: Sequence[Spot]) -> list[Spot]:
        """By how much of the error goes when one alone is wide."""
        self._try(Patch().but([it], "widen") for it in sums)
        first, floor = self._shop.original.error, self._shop.gauge.floor[0]
        for spot in sums:
            if first > floor and (alone := self._shop.result(Patch().but([spot], "widen"))):
                self.shares[spot] = min(max((first**2 - alone.error**2) / first**2, 0.0), 1.0)
        return sorted(sums, key=lambda it: -self.shares.get(it, _SLIGHT))

    def _together(self, ranked: Sequence[Spot]) -> None:
        """One case's error can hide another's, so those with no share of their own are tried too."""
        large = [it for it in ranked if self.shares.get(it, 0) >= _SLIGHT]
        groups = [it for it in (large, ranked) if it]
        self._try(self._each(it, kind) for it in groups for kind in ("compensate", "widen"))
        if self._shop.gauge.writes_halves:
            self._try(Patch().but((own for own in it if own.generic), "float") for it in groups)
        self._try(self._each(it, "split") for it in groups[:1])
        if all(it.patch.whole or it.patch.of_kind("widen") for it in self.meeting(self.goal)):
            self._try(self._each(it, "compensate exactly") for it in groups)

    def _each(self, sums: Sequence[Spot], kind: Kind) -> Patch:
        """What cannot be compensated or split, as a half or a product, is widened."""
        return Patch().but(sums, "widen").but((it for it in sums if it in self._spots.adding), kind)

    def _everything(self) -> None:
        """The error may lie outside the sums, or in their reduction."""
        spots = self._spots
        sums, every = Patch().but(spots.sums, "widen"), Patch().but([*spots.sums, *spots.others], "widen")
        precise = [(it, "precise") for it in spots.fast]
        wider = [
            replace(sums, shared=True),
            replace(sums, wide_math=True),
            every,
            replace(every, wide_math=True, shared=True),
        ]
        self._try(
            [
                *(it for it in wider if it.moves),
                *[self._each(spots.sums, "compensate").but(spots.fast, "precise")] * bool(precise),
            ]
        )

    def _cheaper(self, patch: Patch) -> Iterator[Patch]:
        groups: list[tuple[Sequence[Spot], Kind]] = [
            (self._spots.doubles, "narrow"),
            (self._spots.precise, "fast"),
        ]
        for spots, kind in groups:
            if left := [it for it in spots if it not in patch.of_kind(kind)]:
                yield patch.but(left, kind)
                yield from (patch.but([it], kind) for it in left[:_MOST_RANKED])

    def _refine(self) -> None:
        """From the best so far, until no neighbour of it is left."""
        while self._has_room:
            start = next((it for it in self.meeting(self.goal) if not it.patch.whole), None)
            nearest = min((it for it in self.found if not it.patch.whole), key=lambda it: it.error)
            near = (it for it in (self._leaner(start.patch) if start else self._stronger(nearest.patch)))
            if not (fresh := [it for it in dict.fromkeys(near) if it not in self._shop.tried]):
                return
            self._try(fresh[: max(cores(), 2)])

    def _leaner(self, patch: Patch) -> Iterator[Patch]:
        kinds = dict(patch.moves)
        moved = sorted(
            (it for it in kinds if kinds[it] not in GIVES_UP), key=lambda it: (self.shares.get(it, 0), it)
        )
        yield from (
            it for it in (replace(patch, wide_math=False), replace(patch, shared=False)) if it != patch
        )
        if len(rest := [it for it in moved if it in self._spots.others]) > 2:
            yield from (patch.but(half, None) for half in (rest[: len(rest) // 2], rest[len(rest) // 2 :]))
        yield from (patch.but([it], None) for it in moved)
        for spot in (it for it in moved if it in self._spots.adding):
            yield from (patch.but([spot], it) for it in _FOR_SUMS if it != kinds[spot])
        own = self._shop.result(patch)
        if not moved or (own and self._target and own.error < _SLACK * self._target):
            yield from self._cheaper(patch)

    def _stronger(self, patch: Patch) -> Iterator[Patch]:
        if patch.of_kind("widen"):
            yield from (replace(patch, wide_math=True), replace(patch, shared=True))
        left = (it for it in (*self._spots.sums, *self._spots.others) if it not in dict(patch.moves))
        yield from (patch.but([it], "widen") for it in left)
        yield from (patch.but([it], "precise") for it in self._spots.fast)

    @property
    def _has_room(self) -> bool:
        self.cut_short |= time.monotonic() > self._deadline
        return not self.cut_short and len(self._shop.tried) <= _MOST_TRIED

    def _try(self, patches: Iterable[Patch]) -> None:
        def attempt(patch: Patch) -> None:
            if self._has_room or patch.whole:
                self._shop.attempt(patch)
                self._tell(min(len(self._shop.tried) - 1, _MOST_TRIED), _MOST_TRIED)

        list(self._pool.map(attempt, [it for it in dict.fromkeys(patches) if it not in self._shop.tried]))

"""What the workers do next. Which kernels run, and which share a run, never depends on who finished first.

Only the length of a search depends on the clock, where many kernels share the run's time.
"""

import heapq
import math
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from kernpatch.model.verdict import KernelResult
from kernpatch.validate.examine import Examined
from kernpatch.validate.judge.result import Row, results
from kernpatch.validate.select.evidence import Site
from kernpatch.validate.siblings import ALWAYS, Kinship, has_failed, is_settled, obstacles, shared

_FAMILY_FROM = 3  # kernels; fewer are judged one by one
_TRIES = 3  # runs that are waited for, in the hope of one that others can share
_SEARCHING = 0.5  # of the time that one kernel has; compiling and inference take the rest
_SAME_CODE = "both versions have the PTX of `{}`, whose runs it shares"
_SAME_CHANGE = "its PTX changed as that of `{}` did, whose runs it shares"
_SAME_OBSTACLE = (
    "it was not run, since that gave no verdict on `{}` and another with the same change and launch"
)


@dataclass(frozen=True)
class Examine:
    """Compile these, and judge those that need no run."""

    indices: Sequence[int]
    known: frozenset[Site] = frozenset()  # the changed code that a sibling compiles
    always: bool = False  # they are among the first of their family
    idle: bool = False  # the very first kept its PTX, and needed no run


@dataclass(frozen=True)
class Run:
    index: int
    examined: Examined | None = None
    lead: KernelResult | None = None  # a sibling's failure, whose witness is tried first
    met: frozenset[Hashable] | None = None  # the demands that a sibling met, with other types of numbers
    share: float = math.inf  # of the time that is left, for its search


@dataclass(frozen=True)
class Report:
    """Of one target. It has its rows, or else its kinship."""

    index: int
    examined: Examined
    head: KernelResult
    rows: Sequence[Row] | None = None
    kinship: Kinship | None = None
    company: int = 1  # how many like it to compile in one job


class _Waiting(Exception):
    """For the rows of a sibling."""


class _Family:
    def __init__(self, members: Sequence[int]) -> None:
        self.members = members
        self.reports: dict[int, Report] = {}
        self._rows: dict[int, Sequence[Row]] = {}
        self._open: list[int] = []  # those that need rows, and have no task
        self._filed = 0
        self._first: dict[Hashable, int] = {}  # with this code
        self._alike: dict[Hashable, list[int]] = defaultdict(list)  # by likeness, change and theme, in order

    def hear(self, report: Report) -> Iterator[Run | tuple[Report, Sequence[Row]]]:
        """The runs that can now start, and the rows that are now known."""
        report_of_compile = self.reports.setdefault(report.index, report)
        if report.rows is not None:
            self._rows[report.index] = report.rows
            yield report_of_compile, report.rows
        while self._filed < len(self.members) and (filed := self.reports.get(self.members[self._filed])):
            self._filed += 1
            if kin := filed.kinship:
                self._open.append(filed.index)
                if self._first.setdefault(kin.code, filed.index) == filed.index:
                    self._alike[kin.likeness].append(filed.index)
                    self._alike[kin.change].append(filed.index)
                    self._alike[kin.theme].append(filed.index)
        for index in list(self._open):
            try:
                found = self._decided(self.reports[index])
            except _Waiting:
                continue
            self._open.remove(index)
            if isinstance(found, Run):
                yield found
            else:
                self._rows[index] = list(shared(self._rows[found[0]], self.reports[index].head, found[1]))
                yield self.reports[index], self._rows[index]

    def vouches_for(self, index: int) -> bool:
        """Whether a sibling with the same changed lines has passed a search."""
        own = self.reports[index].kinship
        return any(
            own and kin and kin.lines == own.lines and is_settled(rows) and not has_failed(rows)
            for other, rows in self._rows.items()
            for kin in [self.reports[other].kinship]
        )

    def _rows_of(self, index: int) -> Sequence[Row]:
        if index not in self._rows:
            raise _Waiting
        return self._rows[index]

    def _decided(self, report: Report) -> Run | tuple[int, str]:
        """Its run, or the sibling whose rows it takes, and why."""
        index, kin = report.index, report.kinship
        assert kin
        if (first := self._first[kin.code]) != index:
            self._rows_of(first)
            return first, _SAME_CODE
        if index in (always := self.members[:ALWAYS]):
            return Run(index, report.examined)
        heard = {it: self._rows_of(it) for it in always}
        alike = self._earlier(kin.likeness, index) if kin.likeness else []
        needed = 1 if kin.is_instance else 2
        settled = [it for it in alike if it in heard and is_settled(heard[it])]
        for other in alike[:_TRIES]:
            if len(settled) < needed and other not in heard:
                heard[other] = self._rows_of(other)
                settled += [other] * is_settled(heard[other])
        failed = {has_failed(heard[it]) for it in settled}
        # What a macro's kernel does with a wrong value may hide it, so its failure has to be shown.
        if len(settled) >= needed and (failed == {False} or (failed == {True} and kin.is_instance)):
            return settled[0], _SAME_CHANGE
        if len(pair := self._earlier(kin.change, index)[:2]) == 2 and self._are_stuck(pair, kin):
            return pair[0], _SAME_OBSTACLE
        if kin.obscurity and not any(map(has_failed, heard.values())):
            stuck = [
                it
                for it, rows in heard.items()
                if (theirs := self.reports[it].kinship)
                and theirs.obscurity == kin.obscurity
                and obstacles(rows)
            ]
            if len(stuck) >= 2:
                return stuck[0], _SAME_OBSTACLE
        leads = (
            found
            for other, rows in heard.items()
            if (theirs := self.reports[other].kinship) and theirs.launch == kin.launch
            for found in results(rows)
            if found.verdict in ("different", "fault") and found.witness and not found.allowed
        )
        if kin.theme and not any(map(has_failed, heard.values())):
            for rows in map(self._rows_of, self._earlier(kin.theme, index)[:1]):
                if is_settled(rows) and not has_failed(rows):
                    return Run(
                        index, report.examined, met=frozenset(it for row in rows for it in row.observed.met)
                    )
        return Run(index, report.examined, next(leads, None))

    def _earlier(self, key: Hashable, index: int) -> list[int]:
        return self._alike[key][: self._alike[key].index(index)]

    def _are_stuck(self, pair: Sequence[int], kin: Kinship) -> bool:
        """Whether the same thing kept both from a verdict, and their runs, if any, tell of this kernel."""
        rows = self._rows_of(pair[0])
        telling = kin.has_signature or not any(row.observed.cases for row in rows)
        return telling and bool(found := obstacles(rows)) and found == obstacles(self._rows_of(pair[1]))


class Schedule:
    """An iterator of the tasks that can start, the most urgent first. Reports give it more."""

    def __init__(self, families: Mapping[int, Hashable], deadline: float, workers: int) -> None:
        """The family of each index, in the order of their urgency."""
        self._deadline, self._workers, self._left = deadline, workers, len(families)
        self._places = {index: place for place, index in enumerate(families)}
        self._ready: list[tuple[int, Examine | Run]] = []
        self._families: dict[int, _Family] = {}
        grouped: dict[Hashable, list[int]] = defaultdict(list)
        for index, family in families.items():
            grouped[family].append(index)
        for members in grouped.values():
            if len(members) < _FAMILY_FROM:
                for index in members:
                    self._add(index, Run(index))
            else:
                self._families |= dict.fromkeys(members, _Family(members))
                self._add(members[0], Examine(members[:1]))  # alone, for an early row

    def __iter__(self) -> "Schedule":
        return self

    def __next__(self) -> Examine | Run:
        if not self._ready:
            raise StopIteration
        task = heapq.heappop(self._ready)[1]
        family = self._families.get(task.index) if isinstance(task, Run) else None
        if not (isinstance(task, Run) and family and family.vouches_for(task.index)):
            return task
        each = (self._deadline - time.monotonic()) * self._workers / self._left
        return replace(task, share=each * _SEARCHING)

    def hear(self, report: Report) -> Iterator[tuple[Report, Sequence[Row]]]:
        """Gives the targets that are now judged."""
        if not (family := self._families.get(report.index)):
            self._left -= 1
            yield report, report.rows or ()
            return
        if not family.reports:
            self._chunks(family.members, report)
        for found in family.hear(report):
            if isinstance(found, Run):
                self._add(found.index, found)
            else:
                self._left -= 1
                yield found

    def _chunks(self, members: Sequence[int], first: Report) -> None:
        known = frozenset(first.examined.result.compiled if first.examined.result else ())
        idle = bool(first.examined.result and first.examined.result.same and not first.kinship)
        for always, part in ((True, members[1:ALWAYS]), (False, members[ALWAYS:])):
            for at in range(0, len(part), first.company):
                self._add(
                    part[at], Examine(part[at : at + first.company], known, always, idle and not always)
                )

    def _add(self, index: int, task: Examine | Run) -> None:
        heapq.heappush(self._ready, (self._places[index], task))

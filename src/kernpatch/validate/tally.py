"""What a validation has shown so far, from which its rows can be drawn at any moment."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from kernpatch.model.verdict import KernelResult
from kernpatch.preprocess.tokens import Line
from kernpatch.syntax.project import Project
from kernpatch.validate.judge.result import Row, results
from kernpatch.validate.judge.stage import Observed
from kernpatch.validate.observation import Observation, spell_lines
from kernpatch.validate.select.compare import Result
from kernpatch.validate.select.conclude import conclude
from kernpatch.validate.select.reached import Unreached
from kernpatch.validate.settings import Settings


@dataclass(frozen=True)
class Step:
    """How far the work is."""

    done: int
    total: int
    label: str


@dataclass(frozen=True)
class Agenda:
    """All that there is to judge."""

    waiting: Sequence[Row]  # for each target, a row with no observation
    device_lines: Mapping[Line, str] = field(default_factory=dict)
    foreign: Sequence[Unreached] = ()
    named: Sequence[Result] = ()  # of the candidates that a spec answers for
    jitted: Sequence[Row] = ()  # for each Triton kernel


@dataclass(frozen=True)
class Outcome:
    """Of one target."""

    index: int
    rows: Sequence[Row]
    uncompiled: Sequence[Line] = ()
    result: Result | None = None  # of a candidate, which has a row only if the change turns out to reach it
    compiled: frozenset[Line] = frozenset()  # of a stated one: the changed lines that it answers for

    @property
    def template(self) -> tuple[tuple[str, str], ...]:
        return tuple((it.head.path, it.head.kernel.partition("<")[0]) for it in self.rows[:1])


@dataclass(frozen=True)
class JitOutcome:
    index: int
    rows: Sequence[Row]


@dataclass(frozen=True)
class Revision:
    """What is left to the default build, once others were sought for the code that it leaves out."""

    kept: Mapping[int, tuple[Line, ...]]  # the candidates that keep a row, each with its uncompiled lines
    unreached: Sequence[Unreached]
    waiting: Sequence[Row]  # for the further targets


News = Step | Agenda | Outcome | JitOutcome | Revision


class Tally:
    def __init__(self, project: Project, waiting: Sequence[Row], settings: Settings) -> None:
        """`waiting` stands for the work until its kernels are known."""
        self._project, self._settings = project, settings
        self._agenda = Agenda(waiting)
        self._outcomes: dict[int, Outcome] = {}
        self._jitted: dict[int, Sequence[Row]] = {}
        self._step: Step | None = None
        self._revision: Revision | None = None

    def hear(self, news: News | None) -> None:
        progress = self._settings.progress
        if isinstance(news, Agenda):
            self._agenda = news
        elif isinstance(news, Revision):
            self._revision = news
            self._agenda = replace(self._agenda, waiting=[*self._agenda.waiting, *news.waiting])
        elif isinstance(news, Outcome):
            self._outcomes[news.index] = news
            if news.result is None or news.result.matters:
                self._show([_with_gap(row, news.uncompiled) for row in news.rows])
        elif isinstance(news, JitOutcome):
            self._jitted[news.index] = news.rows
            self._show(news.rows)
        elif progress and (step := news or self._step):
            self._step = step
            progress(step.done, step.total, step.label)

    def _show(self, rows: Sequence[Row]) -> None:
        done, total = (
            len(self._outcomes) + len(self._jitted),
            len(self._agenda.waiting) + len(self._agenda.jitted),
        )
        if on_row := self._settings.on_row:
            for row in self._results(rows):
                on_row(row, done, total)

    def results(self, cause: str) -> list[KernelResult]:
        """`cause` is why the rest was not judged."""
        agenda, outcomes = self._agenda, self._outcomes
        examined = {index: it.result for index, it in outcomes.items() if it.result}
        examined |= {~number: result for number, result in enumerate(agenda.named)}
        kept, unreached = conclude(examined, agenda.device_lines)
        # Until the revision, another kernel or another build may yet compile what is left out.
        early: str | None = cause
        if revision := self._revision:
            kept, unreached, early = dict(revision.kept), list(revision.unreached), None
        answered = {(it.template, line) for it in outcomes.values() for line in it.compiled}
        rows: list[Row] = []
        unread: set[str] = set()  # the files whose changed code a kernel that is still waiting may hold
        for index, waiting in enumerate(agenda.waiting):
            if (outcome := outcomes.get(index)) is None:
                rows.append(replace(waiting, observed=Observed([Observation("unrunnable", cause)])))
                unread.update((waiting.head.path, *(path for path, _ in waiting.head.edited)))
            elif outcome.result is None or index in kept:
                left = [it for it in outcome.uncompiled if (outcome.template, it) not in answered]
                lines, why = kept.get(index, left), early if outcome.result else None
                rows += [_with_gap(row, lines, why) for row in outcome.rows]
        for index, waiting in enumerate(agenda.jitted):
            rows += self._jitted.get(index) or [
                replace(waiting, observed=Observed([Observation("unrunnable", cause)]))
            ]
        rows += [self._unreached(it, early) for it in unreached if not (early and it.path in unread)]
        return self._results([*rows, *(self._unreached(it, foreign=True) for it in agenda.foreign)])

    def _results(self, rows: Sequence[Row]) -> list[KernelResult]:
        def granted(row: Row) -> tuple[str, ...]:
            spoiled = any(it.kind == "spoiled" for it in row.observed.observations)
            return self._settings.granted(row.head, spoiled)

        return results([replace(row, allow=(*row.allow, *granted(row))) for row in rows])

    def _unreached(self, code: Unreached, early: str | None = None, foreign: bool = False) -> Row:
        """No compile could have judged what is `foreign`."""
        document, line = self._project.document(code.path), min(code.lines)
        name = code.name or code.path.rpartition("/")[2]
        if document and not code.name and line <= len(starts := document.source.line_starts):
            text = document.source.data[starts[line - 1] :].partition(b"\n")[0]
            function = document.function_at(starts[line - 1] + len(text.rstrip()) - 1)
            name = function.name if function else name
        lines = [(code.path, number) for number in code.lines]
        unjudged = Observation("gap", f"{spell_lines(lines)} was not judged: {code.reason}")
        return Row(
            KernelResult(code.path, name, "inconclusive", line=line, edited=frozenset(lines)),
            Observed([unjudged if foreign else _uncompiled(lines, f": {code.reason}", early)]),
            self._settings.allow,
        )


def _uncompiled(lines: Collection[Line], advice: str, early: str | None) -> Observation:
    """`early` is why the search for a kernel that compiles them did not end."""
    if early:
        return Observation("unrunnable", f"{early} before a kernel with {spell_lines(lines)} was compiled")
    return Observation("gap", f"changed lines were never compiled: {spell_lines(lines)}{advice}")


def _with_gap(row: Row, uncompiled: Collection[Line], early: str | None = None) -> Row:
    """What the change holds for this kernel, and no instantiation that was found compiles."""
    if not uncompiled:
        return row
    advice = "; a spec would have to state `defines`, `arch` or template arguments that select them"
    gap = _uncompiled(uncompiled, advice, early)
    return replace(
        row,
        head=replace(row.head, edited=row.head.edited.union(uncompiled)),
        observed=replace(row.observed, observations=[gap, *row.observed.observations]),
    )

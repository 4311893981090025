"""The validator's entry point. Each kernel goes through four stages: select, compile, infer and judge."""

import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from posixpath import basename

from kernpatch.model.verdict import Interrupted, KernelResult, Measures
from kernpatch.model.workers import cores
from kernpatch.recipe.spec import Spec
from kernpatch.syntax.project import Project
from kernpatch.validate.beside import as_a_guess, beside
from kernpatch.validate.cases.inputs import Draw
from kernpatch.validate.cases.layout import Unplannable
from kernpatch.validate.cases.machine import Machine
from kernpatch.validate.cases.program import VERSIONS
from kernpatch.validate.compile.stage import Compiled, compare_versions, compile_kernel
from kernpatch.validate.cuda import BuildError, BuildOptions
from kernpatch.validate.cuda.source.callers import PREFIX
from kernpatch.validate.examine import company, examine, forget, twins
from kernpatch.validate.infer.stage import hides_launch, stated_plans
from kernpatch.validate.judge.result import Row, results
from kernpatch.validate.judge.stage import Observed
from kernpatch.validate.judge.trial import Bench
from kernpatch.validate.observation import Observation
from kernpatch.validate.rows import SAME, recorded_row, row_of
from kernpatch.validate.schedule import Examine, Report, Run, Schedule
from kernpatch.validate.select.called import called
from kernpatch.validate.select.compare import Result
from kernpatch.validate.select.conclude import conclude
from kernpatch.validate.select.configured import in_other_builds
from kernpatch.validate.select.jitted import Jitted, with_triton
from kernpatch.validate.select.reached import Reach
from kernpatch.validate.select.subject import Change, blaming
from kernpatch.validate.select.target import (
    Selection,
    Target,
    in_another_build,
    select,
    unnamed,
)
from kernpatch.validate.settings import Settings
from kernpatch.validate.siblings import families, has_failed, kinship
from kernpatch.validate.specialise import check_stated, judge_jitted
from kernpatch.validate.specialise import waiting as waiting_jitted
from kernpatch.validate.supervise import OutOfTime, supervised
from kernpatch.validate.tally import Agenda, JitOutcome, News, Outcome, Revision, Step, Tally
from kernpatch.validate.workers import processes_for, share_out

_COMPILES = 4  # of one kernel at a time: two versions and their twins
_CHECKED_ELEMENTS = 1 << 24


def validate(
    before: Project, after: Project, changed: Sequence[str], specs: Sequence[Spec], settings: Settings
) -> list[KernelResult]:
    """Judge the kernels that `specs` name, and all others that the `changed` files reach.

    Raises `RecipeError` for a spec that cannot work, before any kernel runs, and `Unavailable` if none can run.
    """
    if not (specs or changed):
        return []
    names = [
        *((it.entry.file or "", it.entry.kernel) for it in specs),
        *((it, basename(it)) for it in changed),
    ]
    waiting = [Row(KernelResult(*it, "skipped"), Observed([]), settings.allow) for it in names]
    tally = Tally(after, waiting, settings)
    work = partial(_judge_all, Change.of(before, after, changed, settings), specs, settings)
    try:
        with suppress(OutOfTime):
            supervised(work, tally.hear, settings.minutes * 60)
    except KeyboardInterrupt:
        raise Interrupted(tally.results("not judged: the run was interrupted")) from None
    budget = f"{settings.minutes:g} minute{'s' * (settings.minutes != 1)}"
    return tally.results(f"not judged: the run's time budget of {budget} ran out (`--minutes`)")


def _judge_all(
    change: Change, specs: Sequence[Spec], settings: Settings, tell: Callable[[News], None]
) -> None:
    deadline = time.monotonic() + settings.minutes * 60
    with closing(Machine(settings)) as machine, ThreadPoolExecutor(_COMPILES) as pool:
        options = BuildOptions(settings.include_dirs, settings.defines, arch=machine.arch)
        jitted, specs = with_triton(change, specs)
        selection = select(change, specs, options, lambda *step: tell(Step(*step)))
        targets = [*selection.stated, *selection.others]
        waiting = [_waiting(target, settings) for target in targets]
        in_triton = [waiting_jitted(it, settings) for it in jitted]
        tell(Agenda(waiting, selection.device_lines, selection.foreign, selection.named, in_triton))
        begun = [compile_kernel(target, machine, pool) for target in selection.stated]
        for compiled in begun:
            check_spec(compiled, machine, settings)
        _judge_triton(jitted, machine, settings, tell)
        for target in selection.others[1:2]:  # read the host code once, not once in each process
            _ = replace(target, candidate=None).sites
        # A removed kernel leaves nothing to judge, unless something launches it or a new one stands in its place.
        added = [it for it in targets if it.outline.status == "new"]

        def work(task: Examine | Run) -> list[Report]:
            with ThreadPoolExecutor(_COMPILES) as own:
                worker = _Worker(targets, begun, added, machine, settings, own)
                return worker.examined(task) if isinstance(task, Examine) else [worker.ran(task)]

        examined = {~number: result for number, result in enumerate(selection.named)}
        left: dict[int, str] = {}

        def step() -> None:
            tell(Step(len(targets) - len(left), len(targets), next(iter(left.values()), "")))

        def judge_these(order: Mapping[int, Hashable], processes: int) -> None:
            schedule = Schedule(order, deadline, cores())
            with closing(share_out(work, schedule, processes)) as coming:
                reports = (report for _, heard in coming for report in heard)
                for report, rows in chain.from_iterable(map(schedule.hear, reports)):
                    result = report.examined.result
                    examined.update({report.index: result} if result else {})
                    del left[report.index]
                    tell(
                        Outcome(
                            report.index, rows, report.examined.uncompiled, result, report.examined.compiled
                        )
                    )
                    step()

        def judge_from(first: int) -> None:
            order = families(targets, range(first, len(targets)))
            left.update({index: targets[index].ref.name for index in order})
            if left:
                step()
            # Those of specs have work under way in this process.
            others = {index: family for index, family in order.items() if index >= len(begun)}
            if processes := processes_for(len(others), machine):
                judge_these({index: order[index] for index in order if index not in others}, 0)
            judge_these(others if processes else order, processes)

        judge_from(0)
        revision, more = _revised(change, options, selection, examined, settings)
        tell(revision)
        targets += more
        judge_from(len(targets) - len(more))


def _judge_triton(
    kernels: Sequence[Jitted], machine: Machine, settings: Settings, tell: Callable[[News], None]
) -> None:
    def work(index: int) -> list[Row]:
        with ThreadPoolExecutor(_COMPILES) as own:
            return judge_jitted(kernels[index], machine, settings, own)

    for kernel in kernels:
        check_stated(kernel)
    left = {index: it.name for index, it in enumerate(kernels)}
    with closing(share_out(work, list(left), processes_for(len(left), machine))) as coming:
        while left:
            tell(Step(len(kernels) - len(left), len(kernels), next(iter(left.values()))))
            index, rows = next(coming)
            del left[index]
            tell(JitOutcome(index, rows))


def _revised(
    change: Change,
    options: BuildOptions,
    selection: Selection,
    examined: Mapping[int, Result],
    settings: Settings,
) -> tuple[Revision, list[Target]]:
    """With the kernels of the builds that compile what the default one leaves out, and callers for the rest."""
    kept, unreached = conclude(examined, selection.device_lines)
    found = Reach(
        [replace(examined[key].reached, uncompiled=lines) for key, lines in kept.items()], unreached
    )
    broken = [examined[key].reached for key in kept if not examined[key].compiles]
    found = in_other_builds(found, broken, change.before, change.after, change.paths, options)
    lines = {(it.ref, it.before_ref, it.configuration): it.uncompiled for it in found.kernels}
    places = ((key, examined[key].reached) for key in kept)
    kept = {
        key: lines[at] for key, it in places if (at := (it.ref, it.before_ref, it.configuration)) in lines
    }
    more = in_another_build(change, options, found, selection.stated)
    callers = called(found.unreached, change.before, change.after, change.paths, options)
    more += unnamed([Target(change, it.ref, options, known=it) for it in callers.kernels], selection.stated)
    return Revision(kept, callers.unreached, [_waiting(it, settings) for it in more]), more


def _waiting(target: Target, settings: Settings) -> Row:
    known = target.outline
    edited = target.candidate.lines if target.candidate else frozenset(known.edited_after)
    head = KernelResult(known.defined_in, target.ref.name, "skipped", line=known.line, edited=edited)
    return Row(head, Observed([]), (*settings.allow, *target.entry.allow))


@dataclass(frozen=True)
class _Worker:
    targets: Sequence[Target]
    begun: Sequence[Compiled | Observation]  # of the first targets
    added: Sequence[Target]
    machine: Machine
    settings: Settings
    pool: Executor

    def examined(self, task: Examine) -> list[Report]:
        found = examine([self.targets[index] for index in task.indices], task.known, self.pool, task.idle)
        reports: list[Report] = []
        sure: dict[int, Target] = {}  # to run
        for index, it in zip(task.indices, found, strict=True):
            target = it.resumed(self.targets[index])
            report = Report(index, replace(it, made={}), _head(target), company=company(target))
            compiled = compare_versions(target, self.pool) if not it.result or it.result.matters else None
            if (
                task.idle
                and isinstance(compiled, Compiled)
                and compiled.runs
                and not compiled.after.binary.cubin
            ):
                forget(target)  # its launch changed, and its registers may refuse that
                report, compiled = replace(report, head=_head(target)), compare_versions(target, self.pool)
            if isinstance(compiled, Compiled) and compiled.runs:
                kin = kinship(compiled)
                if (task.always or not kin.likeness) and not (compiled.spares_twins or compiled.is_large):
                    sure[len(reports)] = target
                reports.append(replace(report, examined=it, kinship=kin))
            else:
                reports.append(replace(report, rows=self._rows(target, compiled)))
        if len(sure) > 1:
            built = twins(list(sure.values()), self.machine.on_gpu, self.pool)
            for at, made in zip(sure, built, strict=True):
                reports[at].examined.made.update(made)
        return reports

    def ran(self, task: Run) -> Report:
        target = self.targets[task.index]
        it = task.examined or examine([target], frozenset(), self.pool)[0]
        compiled = None
        if task.index < len(self.begun):
            compiled = self.begun[task.index]
        else:
            target = replace(it.resumed(target), share=task.share)
            if not it.result or it.result.matters:
                compiled = compile_kernel(target, self.machine, self.pool)
        rows = self._briefly(target, compiled, task.met) or self._rows(target, compiled, task.lead)
        return Report(task.index, replace(it, made={}), _head(target), rows)

    def _briefly(
        self, target: Target, compiled: Compiled | Observation | None, met: frozenset[Hashable] | None
    ) -> list[Row] | None:
        """With a shorter search, unless that leaves open what the sibling's did not show either."""
        if met is None or not isinstance(compiled, Compiled) or compiled.relaunched:
            return None
        follower = replace(target, follows=True)
        rows = self._rows(follower, replace(compiled, target=follower))
        gaps = (it for row in rows for it in row.observed.observations if it.kind == "gap")
        return rows if all(it.demand in met for it in gaps) else None

    def _rows(
        self, target: Target, compiled: Compiled | Observation | None, lead: KernelResult | None = None
    ) -> list[Row]:
        """Nothing is `compiled` for a kernel that the change turns out not to reach."""
        if compiled is None:
            return [replace(_waiting(target, self.settings), head=_head(target), observed=SAME)]
        rows = _rows(target, compiled, self.machine, self.settings, self.pool, lead)
        if target.reached.status == "removed" and not (
            target.still_launched or target.gave_way_to(self.added)
        ):
            return [replace(row, head=replace(row.head, moot=True)) for row in rows]
        return list(rows)


def check_spec(compiled: Compiled | Observation, machine: Machine, settings: Settings) -> None:
    """Raise `RecipeError` for a spec that cannot work. No kernel runs."""
    if isinstance(compiled, Compiled):
        with blaming(compiled.target.spec), suppress(Unplannable):  # that is a verdict, when its turn comes
            bench = Bench.of(compiled, machine, settings, twins=False)
            for plan in stated_plans(compiled, machine, settings):
                if plan.size <= _CHECKED_ELEMENTS and not plan.sample:
                    trial = bench.trial(plan, Draw())
                    _ = trial.inputs, trial.expected, trial.oracle


def _head(target: Target) -> KernelResult:
    reached = target.reached
    before, after = (
        Measures()
        if isinstance(it, BuildError)
        else Measures(registers=it.registers, spill_bytes=it.spill_bytes)
        for it in (target.build(version) for version in VERSIONS)
    )
    return KernelResult(
        reached.defined_in,
        target.ref.name,
        "skipped",
        line=reached.line,
        before=before,
        after=after,
        edited=frozenset(reached.edited_after),
    )


def _rows(
    target: Target,
    compiled: Compiled | Observation,
    machine: Machine,
    settings: Settings,
    pool: Executor,
    lead: KernelResult | None = None,
) -> Iterator[Row]:
    recorded = None if target.bare else recorded_row(_head(target), compiled, machine, settings)
    failed = recorded and has_failed([recorded]) and not results([recorded])[0].allowed
    rows = [] if failed else [row_of(target, _head(target), compiled, machine, settings, lead)]
    if recorded and isinstance(compiled, Compiled):
        doubted = bool(target.spec) or (compiled.relaunched and any(it.observed.cases for it in rows))
        rows = beside([recorded], rows, doubted)
    configuration = str(target.reached.configuration)
    for row in map(as_a_guess, rows) if target.reached.guessed and not target.spec else rows:
        notes = (*[f"compiled with {configuration}"] * bool(configuration), *row.observed.notes)
        yield replace(row, observed=replace(row.observed, notes=(*notes, *_notes(target, row.observed))))
    if isinstance(compiled, Compiled) and not target.bare and hides_launch(compiled, settings):
        bare = replace(target, bare=True, known=target.reached, candidate=None)
        for row in _rows(bare, compile_kernel(bare, machine, pool), machine, settings, pool):
            yield replace(row, head=replace(row.head, spec=None))


def _notes(target: Target, observed: Observed) -> Iterator[str]:
    if target.ref.name.startswith(PREFIX):
        yield "it is no kernel, and was called by itself"
    if observed.cases and target.guessed_elements:
        yield "nothing instantiates this template, so its type is a guess"
    elif target.is_dead:
        yield "no build holds this template, since nothing names it, so its arguments are a guess"

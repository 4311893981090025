"""The validator's entry point. Each kernel goes through four stages: select, compile, infer and judge."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace

from kernpatch.analysis.launches import evaluate
from kernpatch.model.errors import OptionError
from kernpatch.model.verdict import KernelResult, Measures
from kernpatch.recipe.spec import Spec
from kernpatch.syntax.project import Project
from kernpatch.validate.backends.protocol import Unsupported
from kernpatch.validate.cases.inputs import Draw
from kernpatch.validate.cases.layout import Unplannable
from kernpatch.validate.cases.machine import Machine, describe
from kernpatch.validate.cases.plan import Side
from kernpatch.validate.cases.program import VERSIONS
from kernpatch.validate.compile.stage import Compiled, build, compile_kernel, has_claims
from kernpatch.validate.cuda import BuildError, BuildOptions
from kernpatch.validate.cuda.instances import MOST
from kernpatch.validate.infer.stage import Cases, NoCases, hides_launch, infer, stated_plans
from kernpatch.validate.judge.look import WRONG
from kernpatch.validate.judge.result import Row, results
from kernpatch.validate.judge.rules import decide
from kernpatch.validate.judge.stage import Observed, judge
from kernpatch.validate.judge.trial import Bench
from kernpatch.validate.observation import Observation, spell_lines
from kernpatch.validate.select.reached import Unreached
from kernpatch.validate.select.target import Change, Target, blaming, select
from kernpatch.validate.settings import Settings
from kernpatch.validate.siblings import in_turns
from kernpatch.validate.workers import share_out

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
    change = Change.of(before, after, changed, settings)
    with closing(Machine(settings)) as machine, ThreadPoolExecutor(_COMPILES) as pool:
        options = BuildOptions(settings.include_dirs, settings.defines, arch=machine.arch)
        selection = select(change, specs, options)
        begun = [compile_kernel(target, machine, pool) for target in selection.stated]
        for compiled in begun:
            check_spec(compiled, machine, settings)
        targets = [*selection.stated, *selection.others]
        for target in selection.others[1:2]:
            _ = target.sites  # reads the host code once, not once in each process

        def rows_of(index: int) -> list[Row]:
            with ThreadPoolExecutor(_COMPILES) as own:
                compiled = (
                    begun[index] if index < len(begun) else compile_kernel(targets[index], machine, own)
                )
                return list(_rows(targets[index], compiled, machine, settings, own))

        def run(indices: list[int]) -> list[list[Row]]:
            names = [targets[index].ref.name for index in indices]
            started = sum(index < len(begun) for index in indices)
            return share_out(lambda at: rows_of(indices[at]), names, machine, settings, started)

        rows = in_turns(targets, run, _head, pool)
    # A removed kernel leaves nothing to judge, unless something launches it or a new one stands in its place.
    if all(target.reached.status != "new" for target in targets):
        gone = {it.ref.name for it in targets if it.reached.status == "removed" and not it.still_launched}
        rows = [replace(row, head=replace(row.head, moot=row.head.kernel in gone)) for row in rows]
    return results([*rows, *(_unreached(after, code, settings) for code in selection.unreached)])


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
        for it in (build(target, version) for version in VERSIONS)
    )
    edited = frozenset((*reached.edited_after, *reached.uncompiled))
    return KernelResult(
        reached.defined_in,
        target.ref.name,
        "skipped",
        line=reached.line,
        before=before,
        after=after,
        edited=edited,
    )


def _rows(
    target: Target, compiled: Compiled | Observation, machine: Machine, settings: Settings, pool: Executor
) -> Iterator[Row]:
    head = _head(target)
    try:
        with blaming(target.spec):
            head, observed = _observed(head, compiled, machine, settings)
    except (Unsupported, Unplannable, OptionError) as problem:
        observed = Observed([Observation("unrunnable", str(problem))])
    observed = replace(observed, observations=[*_unselected(target, observed), *observed.observations])
    if configuration := str(target.reached.configuration):
        observed = replace(observed, notes=(f"compiled with {configuration}", *observed.notes))
    yield Row(head, observed, (*settings.allow, *target.entry.allow))
    if isinstance(compiled, Compiled) and hides_launch(compiled, settings):
        bare = replace(target, bare=True, known=target.reached)
        for row in _rows(bare, compile_kernel(bare, machine, pool), machine, settings, pool):
            yield replace(row, head=replace(row.head, spec=None))


def _observed(
    head: KernelResult, compiled: Compiled | Observation, machine: Machine, settings: Settings
) -> tuple[KernelResult, Observed]:
    if isinstance(compiled, Observation):
        return head, Observed([compiled])
    target, alone = compiled.target, compiled.alone
    if alone and alone.kind != "new" and not has_claims(target.entry):
        return head, Observed([alone])
    if refused := _refused_site(compiled):
        return head, Observed([Observation("fault", refused)])
    if compiled.unchanged and not (alone or has_claims(target.entry)):
        return head, Observed([Observation("same")])
    cases = infer(compiled, machine, settings)
    if isinstance(cases, NoCases):
        if alone and cases.fault and target.sites and cases.fault.kind != "trap":
            return head, Observed(
                [Observation("fault", f"it faults in every launch tried: {describe(cases.fault)}"), alone]
            )
        return head, Observed(
            [Observation("gap", cases.reason.replace("the original", "it") if alone else cases.reason)]
        )
    backend = machine.backend
    head = replace(head, backend=backend.name, device=backend.device, spec=cases.spec, launch=cases.origin)
    return head, _weighed(judge(cases, machine, settings), cases)


def _weighed(observed: Observed, cases: Cases) -> Observed:
    """With what inference knows of the limits of its cases."""
    deciding = decide(observed.observations)[1]
    if cases.doubt and deciding.kind in WRONG:
        reason = f"{deciding.reason}; but {cases.doubt}, so a spec would have to state the launch"
        return replace(observed, observations=[Observation("gap", reason)], witness=None)
    added = [Observation("new", f"it now also writes `{name}`") for name in cases.new_outputs]
    guessed = [
        "nothing instantiates this template, so its type is a guess"
    ] * cases.compiled.target.guessed_elements
    return replace(observed, observations=[*observed.observations, *added], notes=[*observed.notes, *guessed])


def _refused_site(compiled: Compiled) -> str | None:
    """A launch that the change adds, with a constant block that no card starts."""
    target = compiled.target
    for site in target.sites if target.host_changed else ():
        block = site.after.block
        if site.before is site.after and block and not any(it.variables for it in block):
            x, y, z = (int(evaluate(it.text, {})) for it in block)
            if reason := compiled.after.refusal(Side((1, 1, 1), (x, y, z), 0, {}, {})):
                return f"the new launch at {site.place} is refused: {reason}"
    return None


def _unselected(target: Target, observed: Observed) -> Iterator[Observation]:
    """What the change holds for this kernel, and no instantiation that was found compiles."""
    reached = target.reached
    if reached.uncompiled:
        yield Observation(
            "gap",
            f"changed lines were never compiled: {spell_lines(reached.uncompiled)}; "
            "a spec would have to state `defines`, `arch` or template arguments that select them",
        )
    if reached.guessed and not target.guessed_elements and decide(observed.observations)[0] == "identical":
        yield Observation(
            "gap", "nothing instantiates this template; a spec would have to name it with its arguments"
        )
    stated = any(case.before for case in (target.entry, *target.entry.cases))
    if not stated and (obscure := target.obscure_launch) and (target.sites or not observed.cases):
        yield Observation("gap", f"{obscure}; a spec would have to state it, with `before`")
    if reached.partial:
        yield Observation("gap", f"only the first {MOST} instantiations of this template were found")


def _unreached(project: Project, code: Unreached, settings: Settings) -> Row:
    document, line = project.document(code.path), min(code.lines)
    name = code.path.rpartition("/")[2]
    if document and line <= len(starts := document.source.line_starts):
        text = document.source.data[starts[line - 1] :].partition(b"\n")[0]
        function = document.function_at(starts[line - 1] + len(text.rstrip()) - 1)
        name = function.name if function else name
    lines = [(code.path, number) for number in code.lines]
    gap = Observation("gap", f"changed lines were never compiled: {spell_lines(lines)}: {code.reason}")
    return Row(
        KernelResult(code.path, name, "inconclusive", line=line, edited=frozenset(lines)),
        Observed([gap]),
        settings.allow,
    )

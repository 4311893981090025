"""The validator's entry point: two versions of a repository in, one verdict for each kernel out."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from kernpatch.model.verdict import PRECEDENCE, UNPROVEN, KernelResult
from kernpatch.recipe.spec import Spec
from kernpatch.syntax.project import Project
from kernpatch.validate.cases.machine import Machine
from kernpatch.validate.cores import cores
from kernpatch.validate.cuda import BuildOptions, Unreached
from kernpatch.validate.judge.kernel import Row, doubt, spell_lines
from kernpatch.validate.prepare import Preparation
from kernpatch.validate.select.target import Change, Target, left_out, named, unnamed
from kernpatch.validate.settings import Settings
from kernpatch.validate.workers import judge_all


def validate(
    before: Project,
    after: Project,
    changed: Sequence[str],
    specs: Sequence[Spec],
    auto: bool,
    settings: Settings,
) -> list[KernelResult]:
    """Judge the kernels that `specs` name and, with `auto`, the others that the `changed` files reach.

    Raises `RecipeError` for a spec that cannot work, before any kernel runs.
    """
    if not specs and not (auto and changed):
        return []
    change = Change.of(before, after, changed, settings)
    machine = Machine(settings)
    try:
        options = BuildOptions(settings.include_dirs, settings.defines, arch=machine.arch)
        with ThreadPoolExecutor(cores() + 1) as pool:
            targets = [target for spec in specs for target in named(change, spec, options)]
            stated = [Preparation(target, machine, settings, pool) for target in targets]
            for work in stated:
                work.check()
            wider = changed and (auto or settings.whole)
            others, unreached = unnamed(change, options, targets) if wider else ([], [])
            others = others if auto else left_out(others, targets)
            rows = judge_all(stated, others, machine, settings)
    finally:
        machine.close()
    targets += others
    results = [
        _allowed(result, target, settings) for result, target in zip(_pooled(rows), targets, strict=True)
    ]
    results += [_allowed(_unreached(after, code), None, settings) for code in unreached]
    return _one_for_each(results)


def _pooled(rows: Sequence[Row]) -> list[KernelResult]:
    """A changed line has run if it ran in any instantiation of the kernel, or under any of its specs."""

    def template(row: Row) -> tuple[str, str]:
        return row.result.path, row.result.kernel.partition("<")[0]

    results = []
    for row in rows:
        missed = row.missed.difference(
            *(other.ran for other in rows if row.missed and template(other) == template(row))
        )
        reason = (
            f"changed lines were never reached: {spell_lines(missed)}; a spec needs a case that runs them"
        )
        results.append(doubt(row.result, reason) if missed else row.result)
    return results


def _allowed(result: KernelResult, target: Target | None, settings: Settings) -> KernelResult:
    return replace(
        result, allowed=result.verdict in (*settings.allow, *(target.entry.allow if target else ()))
    )


def _unreached(project: Project, code: Unreached) -> KernelResult:
    document, line = project.document(code.path), min(code.lines)
    name = code.path.rpartition("/")[2]
    if document and line <= len(starts := document.source.line_starts):
        text = document.source.data[starts[line - 1] :].partition(b"\n")[0]
        function = document.function_at(starts[line - 1] + len(text.rstrip()) - 1)
        name = function.name if function else name
    lines = spell_lines([(code.path, number) for number in code.lines])
    reason = f"changed lines were never compiled: {lines}: {code.reason}"
    return KernelResult(code.path, name, "inconclusive", line=line, reason=reason)


def _one_for_each(results: Sequence[KernelResult]) -> list[KernelResult]:
    """Where several entries name one kernel, the one that would stop a run stands for them all."""
    rows: dict[tuple[str, str], KernelResult] = {}
    for result in results:
        earlier = rows.setdefault((result.path, result.kernel), result)
        if earlier is not result:
            worst = min(earlier, result, key=_gravity)
            notes = tuple(dict.fromkeys((*earlier.notes, *result.notes)))
            rows[result.path, result.kernel] = replace(worst, cases=earlier.cases + result.cases, notes=notes)
    return list(rows.values())


def _gravity(result: KernelResult) -> tuple[bool, bool, int]:
    return not result.fails(strict=False), result.verdict not in UNPROVEN, PRECEDENCE.index(result.verdict)

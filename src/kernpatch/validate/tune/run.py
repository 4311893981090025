"""Find the kernels to tune, and tune one after another, each on top of the patches so far."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace

from kernpatch.model.verdict import KernelResult, Verdict
from kernpatch.model.workers import cores
from kernpatch.recipe.spec import Spec
from kernpatch.syntax.project import Project
from kernpatch.validate.audit.run import kernels_at
from kernpatch.validate.cases.machine import Machine
from kernpatch.validate.cuda import BuildOptions
from kernpatch.validate.cuda.types import KernelRef, is_named
from kernpatch.validate.run import validate
from kernpatch.validate.select.subject import Change, Subject
from kernpatch.validate.select.target import Target
from kernpatch.validate.settings import Settings
from kernpatch.validate.tune import cost
from kernpatch.validate.tune.family import Task, tune_family
from kernpatch.validate.tune.moves import GIVES_UP, Step
from kernpatch.validate.tune.results import TunedKernel
from kernpatch.validate.tune.workshop import Edited, Planner

_TRITON = "only CUDA kernels are tuned; `widen-accumulators` widens a Triton kernel's halves"


@dataclass
class Tuned:
    kernels: list[TunedKernel]
    steps: list[Step]
    validation: list[KernelResult]
    gives_up_digits: bool = False


def tune(
    project: Project,
    paths: Sequence[str],
    globs: Sequence[str],
    specs: Sequence[Spec],
    max_error: float | None,
    arch: int | None,
    seconds: float | None,
    planner: Planner,
    settings: Settings,
) -> Tuned:
    """`arch` is the card that costs are estimated for. If it is given, nothing is timed unless that card is here."""
    if arch:
        cost.check_known(arch)
    quiet = replace(settings, progress=None, on_row=None)

    def judge(edited: Edited, gives_up_digits: bool) -> list[KernelResult]:
        changes = edited.changes

        def granted(kernel: KernelResult, spoiled: bool) -> tuple[Verdict, ...]:
            return ("regressed",) if gives_up_digits and not spoiled else ()

        how = replace(quiet, shared=tuple(changes.shared), granted=granted)
        return validate(changes.before, changes.after, list(changes.files), specs, how)

    change, result = Change.of(project, project, (), settings), Tuned([], [], [])
    with closing(_machine(settings, arch)) as machine, ThreadPoolExecutor(min(max(cores(), 2), 8)) as pool:
        own = machine.backend.arch if machine.on_gpu and machine.arch in cost.RATES else cost.DEFAULT
        task = Task(
            max_error,
            arch or own,
            seconds or settings.seconds,
            planner,
            judge,
            machine,
            quiet,
            pool,
            settings.progress or (lambda *_: None),
        )
        options = BuildOptions(settings.include_dirs, settings.defines, arch=machine.arch)
        families: dict[tuple[str, str], list[Target]] = {}
        for it in kernels_at(change, paths, specs, options):
            if not is_named(it.ref if isinstance(it, Subject) else KernelRef(it.path, it.kernel), globs):
                continue
            if isinstance(it, Target):
                families.setdefault((it.reached.defined_in, it.ref.base), []).append(it)
            elif isinstance(it, Subject):
                result.kernels.append(
                    TunedKernel(it.reached.defined_in, it.ref.name, it.reached.line, reason=_TRITON)
                )
            else:
                result.kernels.append(TunedKernel(it.path, it.kernel, it.line, reason=it.reason))
        for family in families.values():
            outcome = tune_family([replace(it, change=change, audited=True) for it in family], task)
            result.kernels += outcome.rows
            if outcome.edited:
                result.steps += outcome.steps
                judged = {(it.path, it.kernel): it for it in (*result.validation, *outcome.validation)}
                result.validation = list(judged.values())
                result.gives_up_digits |= bool(outcome.patch.of_kind(*GIVES_UP))
                after = outcome.edited.changes.after
                change = Change.of(after, after, (), settings)
                spots = (*outcome.patch.whole, *(it for it, _ in outcome.patch.moves))
                task = replace(task, taken=task.taken | {it.function for it in spots})
    return result


def _machine(settings: Settings, arch: int | None) -> Machine:
    """Another card's cost comes from counting instructions, which only the CPU does."""
    machine = Machine(settings)
    if not machine.on_gpu or arch in (None, machine.arch):
        return machine
    machine.close()
    return Machine(replace(settings, backend="cpu"))

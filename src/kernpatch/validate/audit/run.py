"""Find the kernels to audit, and audit them on all cores."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

from kernpatch.analysis.kernels import kernels_in
from kernpatch.engine.changeset import ChangeSet
from kernpatch.recipe.spec import Spec
from kernpatch.validate.audit.kernel import audit_kernel
from kernpatch.validate.audit.results import AuditedKernel
from kernpatch.validate.cases.machine import Machine
from kernpatch.validate.compile.stage import compile_kernel
from kernpatch.validate.cuda import BuildError, BuildOptions, KernelRef
from kernpatch.validate.cuda.files import kernel_files
from kernpatch.validate.cuda.types import plain_name
from kernpatch.validate.run import check_spec
from kernpatch.validate.select.compare import located
from kernpatch.validate.select.jitted import Jits
from kernpatch.validate.select.reached import Reached
from kernpatch.validate.select.specialised import Specialised
from kernpatch.validate.select.subject import Change, Subject
from kernpatch.validate.select.target import Target, named
from kernpatch.validate.settings import Settings
from kernpatch.validate.specialise import in_each_type
from kernpatch.validate.triton.builder import missing_triton
from kernpatch.validate.workers import processes_for, share_out


def audit(
    widening: ChangeSet, paths: Sequence[str], specs: Sequence[Spec], settings: Settings
) -> list[AuditedKernel]:
    """The kernels defined in `paths`, or those of them that `specs` name, the largest error first."""
    change = Change.of(widening.before, widening.after, list(widening.files), settings)
    machine = Machine(settings)
    try:
        options = BuildOptions(settings.include_dirs, settings.defines, arch=machine.arch)
        items = kernels_at(change, paths, specs, options)
        targets = [replace(item, audited=True) for item in items if isinstance(item, Subject)]
        with ThreadPoolExecutor(4) as compiles:
            for target in targets if specs else ():
                check_spec(compile_kernel(target, machine, compiles), machine, settings)

        def one(index: int) -> AuditedKernel:
            with ThreadPoolExecutor(4) as compiles:
                row = audit_kernel(targets[index], machine, settings, compiles)
            return replace(row, widened_functions=_functions(widening, targets[index], row.widened_files))

        done: dict[int, AuditedKernel] = {}
        with closing(share_out(one, range(len(targets)), processes_for(len(targets), machine))) as coming:
            while len(done) < len(targets):
                if settings.progress:
                    current = next(it for index, it in enumerate(targets) if index not in done)
                    settings.progress(len(done), len(targets), current.ref.name)
                done.update([next(coming)])
        # A Triton kernel need not take every type that its wrapper lets in.
        taken = {(it.path, it.line) for it in done.values() if it.backend}
        refused = (
            it for index, it in done.items() if isinstance(targets[index], Specialised) and not it.backend
        )
        needless = [it for it in refused if (it.path, it.line) in taken]
        rows = [done[index] for index in sorted(done) if done[index] not in needless]
    finally:
        machine.close()
    rows += [item for item in items if isinstance(item, AuditedKernel)]
    return sorted(rows, key=lambda row: (row.now.ulp is None, -(row.now.ulp or 0), row.path, row.line))


def kernels_at(
    change: Change, paths: Sequence[str], specs: Sequence[Spec], options: BuildOptions
) -> list[Subject | AuditedKernel]:
    """Those defined in `paths`, or those of them that `specs` name. A row stands for one that cannot be compiled."""
    others = [it for it in specs if not Jits(change).named(it)]
    in_cuda = _stated(change, others, options, paths) if specs else _defined(change, options, paths)
    return [*_in_triton(change, specs, paths), *in_cuda]


def _functions(widening: ChangeSet, target: Subject, files: Sequence[str]) -> tuple[str, ...]:
    """The widened functions that the kernel is or calls."""
    words = set(re.findall(r"\w+", target.source("before"))) if files else ()
    names = {note.function for note in widening.changes if note.function and note.path in files}
    return tuple(sorted(name for name in names if name.rpartition("::")[2] in words))


def _in_triton(
    change: Change, specs: Sequence[Spec], paths: Sequence[str]
) -> Iterator[Subject | AuditedKernel]:
    jits = Jits(change)
    defined = (it for path in paths if path.endswith(".py") for it in jits.defined_in(path))
    for kernel in filter(None, map(jits.named, specs)) if specs else defined:
        path, line = kernel.latest.module.path, kernel.latest.node.lineno
        if path in paths:
            yield from (found := [] if missing_triton() else list(in_each_type(kernel)))
            if not found:
                yield AuditedKernel(
                    path,
                    kernel.name,
                    line,
                    reason=missing_triton() or "no arguments were found that it takes",
                )


def _stated(
    change: Change, specs: Sequence[Spec], options: BuildOptions, paths: Sequence[str]
) -> Iterator[Target]:
    wanted = set(paths)
    for spec in specs:
        for target in map(_located, named(change, spec, options)):
            if wanted & {target.reached.defined_in, target.ref.path}:
                yield target


def _defined(change: Change, options: BuildOptions, paths: Sequence[str]) -> Iterator[Target | AuditedKernel]:
    """A target for each kernel that is compiled, and a row with the reason for each that is not."""
    builder = change.before
    for path in sorted(set(kernel_files(builder.project)) & set(paths)):
        written = kernels_in(builder.project, path)
        try:
            refs = builder.kernels(path, options)
        except BuildError as error:
            reason = f"its file cannot be preprocessed: {error}"
            yield from (
                AuditedKernel(path, it.name, it.document.source.line(it.offset), reason=reason)
                for it in written
            )
            continue
        yield from (_located(Target(change, ref, options)) for ref in _with_recorded(change, refs, path))
        seen = {ref.base.partition("#")[0].rpartition("::")[2] for ref in refs}
        # An `#if` hides the others. Building one says which.
        for kernel in {it.name: it for it in written if it.name not in seen}.values():
            ref = KernelRef(path, kernel.qualified)
            line = kernel.document.source.line(kernel.offset)
            yield Target(change, ref, options, known=Reached(ref, path, line))


def _with_recorded(change: Change, refs: Sequence[KernelRef], path: str) -> list[KernelRef]:
    """A template is audited in the instantiations that were recorded, if any were."""
    found: dict[KernelRef, None] = {}
    for ref in refs:
        stored = change.recordings_of(plain_name(ref), path) if "<" in ref.name else ()
        found |= dict.fromkeys([replace(ref, name=it.recording.kernel) for it in stored] or [ref])
    return list(found)


def _located(target: Target) -> Target:
    """An audit needs no evidence that the widened lines ran, so it is spared looking for them."""
    try:
        unit, cut = target.change.before.cut(target.ref, target.options)
        known = located(target.ref, unit, cut.kernel)
    except BuildError:
        known = Reached(target.ref, target.ref.path, 1)
    return replace(target, known=replace(known, launch_changed=bool(target.change.paths)))

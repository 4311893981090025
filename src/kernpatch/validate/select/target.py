"""Which kernels a validation is about: those that specs name, and those that the change reaches."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from kernpatch.model.errors import OptionError, RecipeError, did_you_mean
from kernpatch.recipe.expression import ExpressionError
from kernpatch.recipe.scope import shown
from kernpatch.recipe.spec import Entry, Spec, architecture
from kernpatch.syntax.project import Project
from kernpatch.validate.cuda import (
    Builder,
    BuildError,
    BuildOptions,
    KernelRef,
    Reached,
    Unreached,
)
from kernpatch.validate.lazy import lazy
from kernpatch.validate.select.compare import changes
from kernpatch.validate.select.reach import reach
from kernpatch.validate.select.retouched import retouched
from kernpatch.validate.select.sites import Site, relaunched, sites_of
from kernpatch.validate.settings import Settings


class _Builder(Builder):
    """Every kernel's registers are reported, so its first compile goes on to machine code."""

    def compiled(self, ref: KernelRef, options: BuildOptions, *, machine_code: bool = True) -> Any:
        return super().compiled(ref, options, machine_code=True)


@dataclass(frozen=True)
class Change:
    """Two versions of a repository."""

    before: Builder
    after: Builder
    paths: Sequence[str]

    @classmethod
    def of(cls, before: Project, after: Project, paths: Sequence[str], settings: Settings) -> "Change":
        new = _Builder(after, settings.cache)
        return cls(_Builder(before, settings.cache) if paths else new, new, paths)


@dataclass(frozen=True)
class Target:
    """One kernel, or one instantiation of a template: one row of the report."""

    change: Change
    ref: KernelRef
    options: BuildOptions
    spec: Spec | None = None
    known: Reached | None = None

    @lazy
    def reached(self) -> Reached:
        change = self.change
        return self.known or changes(
            change.before, change.after, self.ref, self.options, change.paths, trace=True
        )

    @property
    def before_ref(self) -> KernelRef:
        """Another instantiation, where the change is to the template arguments of a launch."""
        return (self.known and self.known.before_ref) or self.ref

    @property
    def host_changed(self) -> bool:
        """Whether the change may have touched a launch site."""
        sources = (self.change.after.project.snapshot.source(path) for path in self.change.paths)
        moved = self.reached.launch_changed or self.before_ref != self.ref
        return moved or any(source and source.language != "cuda" for source in sources)

    @lazy
    def sites(self) -> list[Site]:
        after = self.change.after.project
        before = self.change.before.project if self.host_changed else after
        return sites_of(before, after, self.reached.defined_in, self.before_ref, self.ref)

    @property
    def entry(self) -> Entry:
        return self.spec.entry if self.spec else Entry(kernel=self.ref.name, file=self.ref.path)


@contextmanager
def blaming(spec: Spec | None) -> Iterator[None]:
    """Give a fault in a spec the place where the spec stands."""
    try:
        yield
    except (OptionError, ExpressionError) as error:
        if spec is None:
            raise
        raise RecipeError(shown(spec.file), spec.line, f"{spec.entry.kernel}: {error}") from None


def named(change: Change, spec: Spec, options: BuildOptions) -> list[Target]:
    """Raises `RecipeError` for a kernel that neither version has."""
    entry = spec.entry
    defines = entry.defines
    if isinstance(defines, dict):
        defines = [name if value is None else f"{name}={value}" for name, value in defines.items()]
    options = BuildOptions(
        (*entry.include_dirs, *options.include_dirs),
        (*options.defines, *defines),
        tuple(entry.flags),
        architecture(entry.arch) if entry.arch else options.arch,
    )
    with blaming(spec):
        ref = KernelRef(_file(change, entry), entry.kernel.strip())
        problem = ""
        for builder in (change.after, change.before):
            try:
                return [Target(change, it, options, spec) for it in builder.instances(ref, options) or [ref]]
            except BuildError as error:
                if error.kind != "missing":
                    return [Target(change, ref, options, spec)]  # building it will say what is wrong
                problem = problem or error.message
        raise OptionError(problem)


def _file(change: Change, entry: Entry) -> str:
    snapshots = (change.after.project.snapshot, change.before.project.snapshot)
    if entry.file is not None:
        path = entry.file.replace("\\", "/").removeprefix("./")
        if all(snapshot.read(path) is None for snapshot in snapshots):
            raise OptionError(
                f"there is no file `{path}` under the root{did_you_mean(path, snapshots[0].paths)}"
            )
        return path
    files = change.after.find(entry.kernel) or change.before.find(entry.kernel)
    if not files:
        base = KernelRef("", entry.kernel).base
        raise OptionError(f"no file has the kernel `{base}`{did_you_mean(base, change.after.names())}")
    edited = [path for path in files if path in change.paths]
    if len(edited or files) > 1:
        raise OptionError(f"several files have this kernel; choose one with `file`: {', '.join(files[:6])}")
    return (edited or files)[0]


def unnamed(
    change: Change, options: BuildOptions, taken: Sequence[Target]
) -> tuple[list[Target], list[Unreached]]:
    """The kernels that the change reaches and no spec names, and the changed code that is in no kernel."""
    found = reach(change.before, change.after, change.paths, options, trace=True)
    targets = [Target(change, reached.ref, options, known=reached) for reached in found.kernels]
    for kernel in relaunched(change.before.project, change.after.project, change.paths):
        ref = KernelRef(kernel.document.path, kernel.qualified)
        try:
            targets += [Target(change, it, options) for it in change.after.instances(ref, options)]
        except BuildError:
            targets.append(Target(change, ref, options))
    if not (taken or targets or found.unreached):
        same = retouched(change.before, change.after, change.paths, options)
        targets = [Target(change, ref, options) for ref in same]
    seen = {_identity(target) for target in taken}
    fresh = []
    for target in targets:
        if _identity(target) not in seen:
            seen.add(_identity(target))
            fresh.append(target)
    # A spec's `defines` or template arguments may compile what the default ones do not.
    compiled = {it.line for target in taken for it in (*target.reached.after, *target.reached.before)}
    left = (
        replace(it, lines=tuple(n for n in it.lines if (it.path, n) not in compiled))
        for it in found.unreached
    )
    return fresh, [it for it in left if it.lines]


def left_out(others: Sequence[Target], taken: Sequence[Target]) -> list[Target]:
    """The kernels with a change that no spec's kernel answers for."""

    def lines(reached: Reached) -> set[tuple[str, int]]:
        return {*(it.line for it in (*reached.after, *reached.before)), *reached.uncompiled}

    covered = {line for target in taken for line in lines(target.reached)}
    stated = {(target.reached.defined_in, target.reached.line) for target in taken}
    return [
        target
        for target in others
        if (it := target.reached).status != "removed" and (it.defined_in, it.line) not in stated
        if it.launch_changed or not (lines(it) and lines(it) <= covered)
    ]


def _identity(target: Target) -> tuple[str, str]:
    """`half` and `__half` are one type."""
    return target.reached.defined_in, re.sub(r"\s+|\b(?:__nv_|nv_|__)", "", target.ref.name)

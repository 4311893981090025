"""Judging a change: a plan's, or one that anybody made."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from kernpatch.api.planning import Plan
from kernpatch.api.repository import Paths, Progress, Repository
from kernpatch.engine.changeset import Note
from kernpatch.engine.splice import FileChange
from kernpatch.model.errors import KernpatchError
from kernpatch.model.snapshot import Snapshot
from kernpatch.model.source import Source
from kernpatch.model.verdict import BackendName, KernelResult, Verdict
from kernpatch.report.model import Report
from kernpatch.syntax import unreadable
from kernpatch.syntax.project import Project
from kernpatch.workspace.state import state_folder

if TYPE_CHECKING:
    from kernpatch.recipe.spec import Spec
    from kernpatch.validate.settings import Settings


def settings_for(
    repository: Repository, backend: BackendName, progress: Progress | None, *, cached: bool = True
) -> "Settings":
    from kernpatch.validate.settings import Settings

    config = repository.config
    try:
        cache = state_folder(repository.root, "cache") if cached else None
    except KernpatchError:
        cache = None  # a read-only checkout can still be validated
    defines = (
        config.defines
        if isinstance(config.defines, list)
        else [f"{k}={v}" for k, v in config.defines.items()]
    )
    return Settings(
        backend=backend,
        include_dirs=tuple(config.include_dirs),
        defines=tuple(defines),
        cache=cache,
        memory_mb=config.memory_mb or Settings.memory_mb,
        seconds=config.seconds or Settings.seconds,
        progress=progress,
    )


def validate(
    plan: Plan,
    *,
    backend: BackendName = "auto",
    allow: Sequence[Verdict] = (),
    progress: Progress | None = None,
) -> list[KernelResult]:
    """Compile and run the kernels of the recipe's `validate:` entries, before and after.

    Every other kernel that the plan reaches is inferred. Raises `Unavailable` if this machine can run none.
    """
    recipe, changes = plan.recipe, plan.changes
    if not changes.files and not recipe.specs:
        return []
    settings = settings_for(plan.repository, backend, progress)
    settings = replace(settings, allow=(*recipe.allow, *allow), shared=tuple(changes.shared))
    return _judged(changes.before, changes.after, list(changes.files), recipe.specs, settings)


def _judged(
    before: Project, after: Project, changed: Sequence[str], specs: "Sequence[Spec]", settings: "Settings"
) -> list[KernelResult]:
    from kernpatch.validate.extra import require_extra

    require_extra()
    from kernpatch.validate.run import validate as run

    return run(before, after, changed, specs, settings)


def failures(results: Sequence[KernelResult], strict: bool) -> list[str]:
    return [
        f"{kernel.path}:{kernel.line}: the verdict on {kernel.kernel} is `{kernel.verdict}`"
        + ("" if kernel.fails(strict=False) else ", which fails under --strict")
        for kernel in results
        if kernel.fails(strict)
    ]


def validate_change(
    paths: Paths = (),
    *,
    against: str | Path | None = None,
    patch: str | Path | None = None,
    spec: str | Path | None = None,
    root: str | Path | Repository | None = None,
    backend: BackendName = "auto",
    allow: Sequence[Verdict] = (),
    strict: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Judge the working tree against a git revision (HEAD by default), a file or a folder, or judge a patch.

    With `spec`, its kernels are run as it says. Other kernels that the change reaches are inferred.
    """
    from kernpatch.recipe.sections import load_specs
    from kernpatch.workspace.git import unknown_to_git
    from kernpatch.workspace.versions import compiled, earlier_version, included_by, is_revision

    if against is not None and patch is not None:
        raise KernpatchError("give --against or --patch, not both")
    repository = Repository.of(root)
    specs = load_specs(Path(spec)) if spec is not None else []
    found = repository.sources(paths)
    named, unjudged = found.paths, dict(found.skipped) if paths else {}
    after = repository.snapshot(named)
    if patch is not None:
        from kernpatch.workspace.patchfile import apply_patch

        before, after, changed = apply_patch(after, Path(patch))
    else:
        earlier, in_spec = str(against or "HEAD"), [each.entry.file for each in specs]
        before, changed = earlier_version(after, earlier, list(named) if paths else [], in_spec)
        if paths and is_revision(earlier):
            unjudged |= unknown_to_git(repository.root, named.keys() - set(changed))
    changed = sorted(compiled(after, changed), key=changed.index)
    report = Report(
        "validate", "clean", f"{patch}" if patch else f"against {against or 'HEAD'}", strict=strict
    )
    if paths or patch is None:
        others = [p for p in changed if p not in named and (paths or after.read(p) is not None)]
        left = set(others).difference(included_by(after, named, others))
        changed = [path for path in changed if path not in left]
        if not paths and (missed := sorted(p for p in left if not repository.excluded.excludes(p))):
            shown = ", ".join(missed[:5]) + (", ..." if len(missed) > 5 else "")
            report.warnings.append(f"changed but not judged (outside this folder, or ignored): {shown}")
    report.nested = repository.nested
    report.files = {path: change for path in changed if (change := _file_change(before, after, path))}
    for path in changed:
        if (source := after.source(path)) and (reason := unreadable(source)):
            unjudged[path] = reason
    changed = [path for path in changed if path not in unjudged or not _has_kernels(after, path)]
    if changed or specs:
        settings = replace(settings_for(repository, backend, progress), allow=tuple(allow))
        report.validation = _judged(Project(before), Project(after), changed, specs, settings)
    report.validation = [*report.validation, *_not_judged(after, unjudged, report.validation, allow)]
    report.skipped = [Note(path, 1, "validate", reason) for path, reason in unjudged.items()]
    report.reject(failures(report.validation, strict))
    if notice := repository.unfinished():
        report.warnings.append(notice)
    return report


def _not_judged(
    tree: Snapshot, reasons: dict[str, str], rows: Sequence[KernelResult], allow: Sequence[Verdict]
) -> list[KernelResult]:
    """A file with kernels that could not be compared must not pass for one in which none changed."""
    judged = {row.path for row in rows}
    return [
        KernelResult(path, path.rpartition("/")[2], "skipped", reason=reason, allowed="skipped" in allow)
        for path, reason in reasons.items()
        if path not in judged and _has_kernels(tree, path)
    ]


def _has_kernels(tree: Snapshot, path: str) -> bool:
    """Also in UTF-16."""
    return bool(tree.language(path)) and b"__global__" in (tree.read(path) or b"").replace(b"\0", b"")


def _file_change(before: Snapshot, after: Snapshot, path: str) -> FileChange | None:
    language = after.language(path)
    return language and FileChange.between(
        Source(path, before.read(path) or b"", language), after.read(path) or b""
    )

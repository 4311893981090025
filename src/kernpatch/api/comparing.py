"""Judging a change that anybody made: the working tree against an earlier version, or a patch."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kernpatch.api.repository import OnRow, Paths, Progress, Repository
from kernpatch.api.validating import failures, judged, kernel_coverage, reporting, settings_for
from kernpatch.engine.changeset import Note
from kernpatch.engine.splice import FileChange
from kernpatch.model.errors import KernpatchError
from kernpatch.model.snapshot import Snapshot
from kernpatch.model.source import Source
from kernpatch.model.verdict import BackendName, KernelResult, Verdict
from kernpatch.report.model import Report
from kernpatch.syntax import unreadable
from kernpatch.syntax.document import may_define_kernel
from kernpatch.syntax.project import Project

_TEMPLATE = re.compile(r"\.(?:in|j2|jinja2?|mako|tpl|tmpl|template)$|\.(?:j2|jinja2?)\.")
_UNEXPANDED = "it is a template that the build expands; validate the expanded file with --against"


class _Versions(NamedTuple):
    before: Snapshot
    after: Snapshot
    changed: list[str]
    unjudged: dict[str, str]  # files that cannot be compared, with the reason
    outside: Sequence[str] = ()  # changed files that the user did not leave out on purpose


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
    minutes: float | None = None,
    progress: Progress | None = None,
    on_row: OnRow | None = None,
) -> Report:
    """Judge the working tree against a git revision (HEAD by default), a file or a folder, or judge a patch.

    With `spec`, its kernels are run as it says. Other kernels that the change reaches are inferred.
    Ctrl-C raises `Interrupted`, which holds the report of what was done.
    """
    from kernpatch.recipe.sections import load_specs

    if against is not None and patch is not None:
        raise KernpatchError("give --against or --patch, not both")
    repository, earlier = Repository.of(root), str(against or "HEAD")
    specs = load_specs(Path(spec)) if spec is not None else []
    in_specs = [each.entry.file for each in specs]
    before, after, changed, unjudged, outside = _versions(
        repository, paths, earlier if patch is None else Path(patch), in_specs
    )
    report = Report("validate", "clean", str(patch or f"against {earlier}"), strict=strict)
    report.prefix = repository.prefix
    report.files = {path: change for path in changed if (change := _file_change(before, after, path))}
    if outside:
        shown = ", ".join(outside[:5]) + (", ..." if len(outside) > 5 else "")
        report.warnings.append(f"changed but not judged (outside this folder, or ignored): {shown}")
    readable = [path for path in changed if path not in unjudged or not _has_kernels(after, path)]
    if readable or specs:
        settings = replace(settings_for(repository, backend, progress, minutes, on_row), allow=tuple(allow))
        with reporting(lambda: report):
            report.validation = judged(Project(before), Project(after), readable, specs, settings)
    report.validation = [*report.validation, *_not_judged(after, unjudged, report.validation, allow)]
    if not report.validation:
        same = "its device code is compiled as it was, to the same PTX"
        read = "its Triton kernels and their launches read as they did"
        report.remarks = [
            Note(path, 1, "validate", read if after.language(path) == "python" else same)
            for path in changed
            if _has_kernels(after, path)
        ]
    report.skipped = [Note(path, 1, "validate", reason) for path, reason in unjudged.items()]
    report.coverage = kernel_coverage(report.validation)
    report.reject(failures(report.validation, strict))
    if notice := repository.unfinished():
        report.warnings.append(notice)
    return report


def _versions(
    repository: Repository, paths: Paths, other: str | Path, in_specs: Sequence[str | None]
) -> _Versions:
    """`other` names the earlier version, or is the path of a patch that makes the later one."""
    from kernpatch.workspace.git import snapshot_at, unknown_to_git
    from kernpatch.workspace.patchfile import apply_patch
    from kernpatch.workspace.versions import compiled, earlier_copy, is_revision, since_revision

    root, found = repository.root, repository.sources(paths)
    named, unjudged = set(found.paths), dict(found.skipped) if paths else {}
    after = repository.snapshot(named)
    touched: Collection[str]  # also what is no source
    if isinstance(other, Path):
        before, after, changed = apply_patch(after, other)
        touched = changed
    elif is_revision(other):
        differs = since_revision(root, other)
        # What git tracks is the project's, even where it is ignored, in a build folder or in a submodule.
        known = [*differs.tracked, *(it for it in differs.untracked if _in_submodule(root, it))]
        after = repository.snapshot([*named, *(it for it in known if _is_plain(root / it))])
        before, changed = snapshot_at(after, differs, partial(compiled, after))
        if paths:
            unjudged |= unknown_to_git(root, named.difference(changed, known))
        named.update(it for it in changed if after.language(it) and repository.covers(paths, it))
        unjudged |= {it: why for it, why in differs.unknown.items() if repository.covers(paths, it)}
        touched = differs.earlier
    else:
        before, changed = earlier_copy(after, other, sorted(named) if paths else [], in_specs)
        touched = changed
    templates = [it for it in touched if _TEMPLATE.search(it) and repository.covers(paths, it)]
    changed = sorted(compiled(after, changed), key=changed.index)
    left = (
        _beyond(after, named, changed, removed_too=bool(paths)) if paths or isinstance(other, str) else set()
    )
    changed = [path for path in changed if path not in left]
    for path in changed:
        if (source := after.source(path)) and (reason := unreadable(source)):
            unjudged[path] = reason
    unjudged |= {it: _UNEXPANDED for it in templates if it not in changed and _has_kernels(after, it)}
    if not any(_has_kernels(after, it) for it in changed):  # beside changed source, PTX is made from that
        written = (it for it in touched if it.endswith(".ptx") and repository.covers(paths, it))
        unjudged |= dict.fromkeys(written, "PTX without its source is not validated")
    outside = [] if paths else sorted(path for path in left if not repository.excluded.excludes(path))
    return _Versions(before, after, changed, unjudged, outside)


def _in_submodule(root: Path, path: str) -> bool:
    return any((root / folder / ".git").exists() for folder in Path(path).parents[:-1])


def _is_plain(file: Path) -> bool:
    return file.is_file() and not file.is_symlink()


def _beyond(tree: Snapshot, named: Collection[str], changed: Sequence[str], removed_too: bool) -> set[str]:
    """The changed files that are neither named nor included by one that is."""
    from kernpatch.workspace.versions import included_by

    others = [path for path in changed if path not in named and (removed_too or tree.read(path) is not None)]
    return set(others).difference(included_by(tree, named, others))


def _not_judged(
    tree: Snapshot, reasons: dict[str, str], rows: Sequence[KernelResult], allow: Sequence[Verdict]
) -> list[KernelResult]:
    """A file with kernels that could not be compared must not pass for one in which none changed."""
    done = {row.path for row in rows}
    return [
        KernelResult(
            path, path.rstrip("/").rpartition("/")[2], "skipped", reason=reason, allowed="skipped" in allow
        )
        for path, reason in reasons.items()
        if path not in done and _has_kernels(tree, path)
    ]


def _has_kernels(tree: Snapshot, path: str) -> bool:
    """Also in UTF-16. A path that ends in a slash is a submodule."""
    if path.endswith("/"):
        return any(_has_kernels(tree, it) for it in tree.paths if it.startswith(path))
    if path.endswith(".ptx"):
        return b".entry" in (tree.read(path) or b"")
    is_code = bool(tree.language(path) or _TEMPLATE.search(path))
    data = (tree.read(path) or b"").replace(b"\0", b"") if is_code else b""
    return b"__device__" in data or may_define_kernel(data)


def _file_change(before: Snapshot, after: Snapshot, path: str) -> FileChange | None:
    language = after.language(path)
    return language and FileChange.between(
        Source(path, before.read(path) or b"", language), after.read(path) or b""
    )

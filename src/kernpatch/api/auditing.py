"""Finding the kernels that need work."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernpatch.api.planning import plan
from kernpatch.api.repository import Paths, Progress, Repository
from kernpatch.api.validating import settings_for
from kernpatch.engine.changeset import ChangeSet
from kernpatch.model.errors import KernpatchError
from kernpatch.model.verdict import BackendName
from kernpatch.workspace.config import find_root

if TYPE_CHECKING:
    from kernpatch.report.audit import Audit
    from kernpatch.validate.audit.results import AuditedKernel

_WIDENING = "widen-accumulators"


def audit(
    paths: Paths = (),
    *,
    spec: str | Path | None = None,
    root: str | Path | Repository | None = None,
    settings: Mapping[str, Any] | None = None,
    backend: BackendName = "auto",
    seconds: float | None = None,
    progress: Progress | None = None,
) -> "Audit":
    """Measure each kernel under `paths` against its high-precision twin, as it is and widened in memory.

    With `spec`, its kernels are run as it says. `settings` are those of `widen-accumulators`, and `seconds`
    is the time budget of one kernel.
    """
    from kernpatch.recipe.sections import load_specs
    from kernpatch.report.audit import Audit
    from kernpatch.validate.extra import missing_extra

    if seconds is not None and not 0 < seconds < float("inf"):
        raise KernpatchError(f"--seconds takes a positive number, not {seconds:g}")
    if reason := missing_extra():
        raise KernpatchError(reason)
    from kernpatch.validate.audit.run import audit as run

    repository = Repository.of(root)
    specs = load_specs(Path(spec)) if spec is not None else []
    # The measurement, and not the codemod's estimate, is to say which sums lose digits.
    widening = plan(_WIDENING, paths, root=repository, settings={"all": True, **(settings or {})}).changes
    how = settings_for(repository, backend, progress, cached=False)
    how = replace(how, shared=tuple(widening.shared), seconds=seconds or how.seconds)
    found = repository.sources(paths)
    kernels = run(widening, list(found.paths), specs, how)
    files = sorted({path for kernel in kernels if kernel.gains for path in kernel.widened_files})
    warnings = [f"{path} was not read: {reason}" for path, reason in found.skipped.items()]
    warnings += [f"{_WIDENING}: {error}" for error in widening.errors]
    chosen = {**(settings or {}), **_spared(widening, kernels, files)}
    if files and not chosen.keys() & {"function", "variables", "all"}:
        plain = plan(
            _WIDENING, [repository.root / it for it in files], root=repository, settings=chosen
        ).changes
        if any(it not in plain.files or plain.files[it].after != widening.files[it].after for it in files):
            chosen["all"] = True
    command = _command(repository, files, chosen) if files and not widening.errors else None
    worst = next((it for it in kernels if it.status == "measured" and not it.path.endswith(".py")), None)
    return Audit(kernels, command, warnings, _tune_command(repository, worst, spec) if worst else None)


def _spared(widening: ChangeSet, kernels: "Sequence[AuditedKernel]", files: list[str]) -> dict[str, Any]:
    """The setting that leaves out the functions which only kernels that gain nothing use."""
    wanted = {name for kernel in kernels if kernel.gains for name in kernel.widened_functions}
    idle = {name for kernel in kernels for name in kernel.widened_functions} - wanted
    changed = {note.function or "" for note in widening.changes if note.path in files}
    return {"function": sorted(changed - idle)} if changed & idle and "" not in changed else {}


def _command(repository: Repository, files: list[str], settings: Mapping[str, Any]) -> str:
    """What makes the same widening in these files."""
    words = []
    for key, value in settings.items():
        text = ",".join(value) if isinstance(value, list | tuple) else value
        words += ["--set", f"{key}={str(text).lower() if isinstance(text, bool) else text}"]
    return _typed(repository, ["apply", _WIDENING], files, words)


def _tune_command(repository: Repository, kernel: "AuditedKernel", spec: str | Path | None) -> str:
    """Where widening gains, the target is twice the error that it leaves."""
    words = ["--kernel", kernel.kernel.partition("<")[0], *(["--spec", str(spec)] if spec else ())]
    if kernel.gains and kernel.widened.error and 3 * kernel.widened.error < (kernel.now.error or 0):
        words += ["--max-error", f"{2 * kernel.widened.error:.0e}"]
    return _typed(repository, ["tune"], [kernel.path], words)


def _typed(repository: Repository, command: list[str], files: list[str], options: list[str]) -> str:
    """As it is typed in the current folder."""

    def spelled(path: Path) -> str:
        near = Path.cwd().is_relative_to(repository.root) or path.is_relative_to(Path.cwd())
        text = os.path.relpath(path) if near else str(path)
        return f"./{text}" if text.startswith("-") else text

    words = ["kernpatch", *command, *(spelled(repository.root / path) for path in files), *options]
    if repository.root != find_root(None):
        words += ["--root", spelled(repository.root)]
    return shlex.join(words)

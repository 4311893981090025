"""Judging a plan's changes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from kernpatch.api.planning import Plan
from kernpatch.api.repository import Progress, Repository
from kernpatch.model.errors import KernpatchError
from kernpatch.model.verdict import BackendName, KernelResult, Verdict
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
    return judged(changes.before, changes.after, list(changes.files), recipe.specs, settings)


def judged(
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

"""Searching for the cheapest patch that meets an error target."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernpatch.api.applying import check
from kernpatch.api.planning import plan
from kernpatch.api.repository import Paths, Progress, Repository
from kernpatch.api.validating import kernel_coverage, settings_for
from kernpatch.engine import plan as engine
from kernpatch.engine.changeset import ChangeSet
from kernpatch.model.errors import KernpatchError
from kernpatch.model.verdict import BackendName
from kernpatch.report.model import Report
from kernpatch.syntax.project import Project

if TYPE_CHECKING:
    from kernpatch.recipe.spec import Spec
    from kernpatch.report.tuning import Tuning


def tune(
    paths: Paths = (),
    *,
    kernels: Sequence[str] = (),
    max_error: float | None = None,
    arch: int | str | None = None,
    spec: str | Path | None = None,
    root: str | Path | Repository | None = None,
    backend: BackendName = "auto",
    seconds: float | None = None,
    progress: Progress | None = None,
) -> "Tuning":
    """Search the kernels under `paths`, or those that `kernels` match, for patches that trade error against cost.

    Nothing is written. With `max_error`, the result's `plan` is the cheapest patch that meets it, for `apply`.
    `seconds` is the time for one kernel's search.
    """
    from kernpatch.recipe.sections import load_specs
    from kernpatch.recipe.spec import architecture
    from kernpatch.report.tuning import Tuning
    from kernpatch.validate.extra import require_extra

    for flag, number in (("--max-error", max_error), ("--seconds", seconds)):
        if number is not None and not 0 < number < math.inf:
            raise KernpatchError(f"{flag} takes a positive number, not {number:g}")
    card = int(architecture(arch).rstrip("af")) if arch else None
    require_extra()
    from kernpatch.validate.tune.run import tune as run

    repository = Repository.of(root)
    specs = load_specs(Path(spec)) if spec is not None else []
    settings = settings_for(repository, backend, progress)
    found = repository.sources(paths)

    def planned(project: Project, steps: Sequence[Mapping[str, Any]]) -> ChangeSet:
        recipe = repository.loader().load_text(_text({"steps": list(steps)}))
        files = [it for it in project.snapshot.paths if any(step.covers(it) for step in recipe.steps)]
        return engine.plan(recipe, project, engine.Selection(files, closed=repository.excluded))

    project = Project(repository.snapshot(found.paths))
    tuned = run(project, list(found.paths), kernels, specs, max_error, card, seconds, planned, settings)
    if not tuned.kernels:
        raise KernpatchError(f"no kernel {'matches `--kernel`' if kernels else 'was found'} there")

    def recipe(folder: Path) -> str:
        names = ", ".join(it.kernel for it in tuned.kernels if it.status == "met")
        keys = {
            "name": "tuned",
            "description": f"Bring the relative error of {names} to at most {max_error:g}.",
        }
        entries = [_moved(it, folder) for it in specs]
        allow = {"allow": ["regressed"]} if tuned.gives_up_digits else {}
        return _text({**keys, "steps": tuned.steps, "validate": entries or "auto", **allow})

    result = Tuning(tuned.kernels, max_error, Report("tune", "clean", "tuned"))
    if tuned.steps:
        loaded = repository.loader().load_text(recipe(Path()))
        chosen = plan(loaded, [repository.root], root=repository)
        report = check(chosen)
        report.command, report.validation = "tune", tuned.validation
        report.coverage = kernel_coverage(tuned.validation)
        result = Tuning(tuned.kernels, max_error, report, chosen, recipe)
    result.report.warnings += [f"{path} was not read: {reason}" for path, reason in found.skipped.items()]
    return result


def _text(keys: Mapping[str, Any]) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    return yaml.dump(dict(keys), Dumper=Dumper, sort_keys=False, default_flow_style=None, width=110)


def _moved(spec: "Spec", folder: Path) -> Any:
    """Its entry, with the paths of its data files and oracles as seen from `folder`."""
    from kernpatch.recipe.spec import oracle_parts
    from kernpatch.validate.infer.complete import plain

    def rebased(keys: Any, in_values: bool) -> Any:
        if isinstance(keys, list):
            return [rebased(it, in_values) for it in keys]
        if not isinstance(keys, dict):
            return list(keys) if isinstance(keys, tuple) else keys
        kept = {key: it for key, it in keys.items() if in_values or it not in (None, {}, [])}
        found = {
            key: rebased(it, in_values or key in ("args", "expect", "constexprs", "defines"))
            for key, it in kept.items()
        }
        if in_values and isinstance(found.get("file"), str):
            found["file"] = os.path.relpath(spec.file.parent / found["file"], folder)
        if not in_values and "reference" in found:
            file, function = oracle_parts(found["reference"])
            found["reference"] = f"{os.path.relpath(spec.file.parent / file, folder)}:{function}"
        return found

    return rebased(plain(spec.entry), False)

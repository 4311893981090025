"""What to say in a base install, which can patch but not validate. Nothing here needs the extra."""

import shlex
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING

from kernpatch.model.verdict import KernelResult
from kernpatch.syntax.project import Project

if TYPE_CHECKING:
    from kernpatch.recipe.spec import Spec
    from kernpatch.validate.settings import Settings


def install_command(extra: str) -> str:
    """pip adds an installed package's extra without looking for the package itself."""
    return f"{shlex.quote(sys.executable)} -m pip install 'kernpatch[{extra}]'"


def missing_extra() -> str | None:
    if find_spec("numpy") and find_spec("ml_dtypes"):
        return None
    return f"the validator is not installed: {install_command('validate')}"


def validate_if_installed(
    before: Project,
    after: Project,
    changed: Sequence[str],
    specs: "Sequence[Spec]",
    auto: bool,
    settings: "Settings",
) -> list[KernelResult]:
    """`run.validate`, or else a `skipped` row for each spec and for each changed file with device code."""
    if (reason := missing_extra()) is None:
        from kernpatch.validate.run import validate

        return validate(before, after, changed, specs, auto, settings)
    places = [(spec.entry.file or next(iter(changed), ""), spec.entry.kernel) for spec in specs]
    for path in changed if auto else ():
        functions = [
            f for document in after.documents_in(path, "cuda") for f in document.functions if f.on_device
        ]
        old = {f.node.text for document in before.documents_in(path, "cuda") for f in document.functions}
        names = [f.name for f in functions if f.node.text not in old]
        places += [(path, name) for name in names or [path.rpartition("/")[2]] * bool(functions)]
    allowed = "skipped" in settings.allow
    return [
        KernelResult(path, name, "skipped", reason=reason, allowed=allowed)
        for path, name in dict.fromkeys(places)
    ]

"""Recording the launches of a command."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kernpatch.api.repository import Progress, Repository
from kernpatch.api.validating import settings_for
from kernpatch.model.errors import KernpatchError
from kernpatch.syntax.project import Project
from kernpatch.workspace.files import replace_file
from kernpatch.workspace.state import state_folder

if TYPE_CHECKING:
    from kernpatch.validate.recorder.results import Session


def record(
    command: Sequence[str],
    *,
    kernels: Sequence[str] = (),
    out: str | Path | None = None,
    megabytes: int = 64,
    root: str | Path | Repository | None = None,
    progress: Progress | None = None,
) -> "Session":
    """Run `command`, and keep a few launches of each of the project's kernels, or of those that `kernels` match.

    They go to `out`, or else to `.kernpatch/recordings`. `megabytes` limits the memory of one kernel's launches.
    """
    from kernpatch.validate.extra import require_extra

    if not command:
        raise KernpatchError("give the command to record, as in `kernpatch record -- pytest`")
    require_extra()
    from kernpatch.validate.recorder.run import record as run

    repository = Repository.of(root)
    settings = settings_for(repository, "cpu", progress, recorded=False)
    if not 0 < megabytes <= settings.memory_mb:
        raise KernpatchError(f"--megabytes takes 1 to {settings.memory_mb}, the memory budget (`memory_mb`)")
    folder = Path(out) if out else state_folder(repository.root, "recordings")
    try:  # before the command takes its time
        folder.mkdir(parents=True, exist_ok=True) if out else folder.chmod(0o700)
    except OSError as error:
        raise KernpatchError(f"cannot keep recordings in {folder}: {error.strerror}") from None
    if not os.access(folder, os.W_OK):
        raise KernpatchError(f"cannot keep recordings in {folder}: it is read-only")
    mode = folder.stat().st_mode & 0o666

    def write(path: Path, data: bytes) -> None:
        replace_file(path, data, mode)

    return run(command, Project(repository.snapshot()), kernels, megabytes, folder, write, settings)

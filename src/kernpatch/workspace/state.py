"""The `.kernpatch/` folder, and the lock that lets one run write at a time."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kernpatch.model.errors import KernpatchError

NAME = ".kernpatch"
_BUSY = "another kernpatch run is writing in {}; try again when it has ended"


def state_path(root: Path, *parts: str) -> Path:
    """A path in the state folder. A cloned repository could bring links that lead writes elsewhere."""
    path = root.joinpath(NAME, *parts)
    if Path(os.path.realpath(path)) != path:
        raise KernpatchError(f"{path} is or lies behind a link; kernpatch keeps its files inside the root")
    return path


def state_folder(root: Path, *parts: str) -> Path:
    """A folder in the state folder, created if need be. The state folder ignores itself in git."""
    folder, ignore = state_path(root, *parts), state_path(root, ".gitignore")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not ignore.exists() or not ignore.stat().st_size:
            ignore.write_text("*\n")
    except OSError as error:
        raise KernpatchError(f"cannot create {folder}: {error.strerror}") from error
    return folder


@contextmanager
def locked(root: Path) -> Iterator[None]:
    """Held while files are written and verified. The system releases it if the process dies."""
    state_folder(root)
    try:
        descriptor = os.open(state_path(root, "lock"), os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise KernpatchError(f"cannot lock {root / NAME}: {error.strerror}") from error
    try:
        if not _take(descriptor, fcntl.LOCK_EX):
            raise KernpatchError(_BUSY.format(root))
        yield
    finally:
        os.close(descriptor)


def refuse_if_busy(root: Path) -> None:
    if is_busy(root):
        raise KernpatchError(_BUSY.format(root))


def is_busy(root: Path) -> bool:
    try:
        with state_path(root, "lock").open("rb") as file:
            return not _take(file.fileno(), fcntl.LOCK_SH)
    except OSError:
        return False


def _take(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

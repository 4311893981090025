"""Writes that a crash cannot leave half done."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_TEMPORARY = ".kernpatch-{}.tmp"


def remove_temporaries(folder: Path) -> None:
    """What a process that was killed has left."""
    for path in folder.glob(_TEMPORARY.format("*")):
        path.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems cannot
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_new(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Create a file and force it to the disk. A link in its place is never followed."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def replace_file(
    path: Path, data: bytes, mode: int = 0o644, last_check: Callable[[], None] = lambda: None
) -> None:
    """Swap in new contents at once, with the old file's mode, owner and attributes, or else `mode`.

    `last_check` may raise. It runs after the slow part, so that a save made meanwhile is seen.
    """
    # Runs with different roots hold different locks, yet may write in one folder.
    temporary = path.with_name(_TEMPORARY.format(os.urandom(6).hex()))
    try:
        write_new(temporary, data)
        os.chmod(temporary, _copy_attributes(path, temporary) if path.exists() else mode)
        last_check()
        os.replace(temporary, path)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        raise
    sync_folder(path.parent)


def _copy_attributes(path: Path, to: Path) -> int:
    """Gives the mode, which has to be set after the owner."""
    status = path.stat()
    for owner in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):  # only root can give a file away
            os.chown(to, *owner)
    with suppress(OSError, AttributeError):  # access control lists live here, on Linux
        for name in os.listxattr(path):
            os.setxattr(to, name, os.getxattr(path, name))
    return stat.S_IMODE(status.st_mode)


def unwritable(path: Path) -> str | None:
    """Why replacing this file would fail or lose something, if it would."""
    status = path.stat()
    if status.st_nlink > 1:
        return f"it has {status.st_nlink} hard links, and replacing it would part it from the others"
    # The mode says what its owner wants, even where root could write anyway.
    if not status.st_mode & stat.S_IWUSR or not os.access(path, os.W_OK):
        return "it is read-only"
    if not path.parent.stat().st_mode & stat.S_IWUSR or not os.access(path.parent, os.W_OK):
        return "its folder is read-only"
    return None

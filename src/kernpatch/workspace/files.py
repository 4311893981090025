"""Writes that a crash cannot leave half done."""

import os
import stat
from contextlib import suppress
from pathlib import Path


def temporary_for(path: Path) -> Path:
    """One name for each folder: writers hold the lock, and recovery knows what to look for."""
    return path.with_name(".kernpatch-write.tmp")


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


def replace_file(path: Path, data: bytes, mode: int = 0o644) -> None:
    """Swap in new contents at once, with the old file's mode, owner and attributes, or else `mode`."""
    temporary = temporary_for(path)
    temporary.unlink(missing_ok=True)
    try:
        write_new(temporary, data)
        if path.exists():
            status = path.stat()
            mode = stat.S_IMODE(status.st_mode)
            with suppress(PermissionError):  # only root can give a file away
                os.chown(temporary, status.st_uid, status.st_gid)
            with suppress(OSError, AttributeError):  # access control lists live here, on Linux
                for name in os.listxattr(path):
                    os.setxattr(temporary, name, os.getxattr(path, name))
        os.chmod(temporary, mode)
        os.replace(temporary, path)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        raise
    sync_folder(path.parent)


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

"""NVRTC's precompiled headers. CCCL's take ten times as long to read as a kernel takes to compile."""

import shutil
import sys
import tempfile
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from kernpatch.validate.cuda.toolchain import toolchain

END = "#pragma nv_hdrstop"  # in a source, after the headers that are worth it
_HEAP = 1 << 30  # bytes of address space; CUB's block algorithms need more than NVRTC's default
_ROOM = 4 << 30  # free bytes on the disk, of which one file takes 300 MB
_KEPT = 2

# Such a file holds addresses, so it serves only this process and its forks. It has no name, and goes with them.
_files: dict[Hashable, BinaryIO] = {}
_lock = threading.Lock()


@contextmanager
def flags_for(source: str, options: Hashable) -> Iterator[list[str]]:
    """For one compile: those that make the file of its headers, or use it."""
    headers, marked, _ = source.partition(END)
    if not marked or sys.platform != "linux" or toolchain().version < (12, 8):
        yield []
        return
    with _lock:
        if file := _files.get((headers, options)):
            yield [f"--use-pch=/proc/self/fd/{file.fileno()}"]
        elif shutil.disk_usage(tempfile.gettempdir()).free < _ROOM:
            yield []
        else:
            yield from _making((headers, options))


def _making(key: Hashable) -> Iterator[list[str]]:
    from cuda.bindings import nvrtc

    if nvrtc.nvrtcGetPCHHeapSize()[1] < _HEAP:
        nvrtc.nvrtcSetPCHHeapSize(_HEAP)
    if len(_files) >= _KEPT:
        _files.pop(next(iter(_files))).close()
    with tempfile.TemporaryDirectory(prefix="kernpatch-") as folder:
        path = Path(folder, "headers.pch")
        yield [f"--create-pch={path}"]
        with suppress(FileNotFoundError):  # the headers did not compile, or did not fit
            _files[key] = path.open("rb")

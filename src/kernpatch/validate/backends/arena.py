"""Memory that a backend shares with the process that runs its kernels."""

import mmap
import os
import tempfile
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernpatch.validate.backends.protocol import Unsupported

ALIGNMENT = 256  # as cudaMalloc gives
_LARGE = 16 << 20


def raw(array: NDArray[Any]) -> NDArray[np.uint8]:
    """The bytes of a contiguous array."""
    return array.reshape(-1).view(np.uint8)


def _available_bytes() -> int | None:
    with suppress(OSError), open("/proc/meminfo", encoding="utf-8") as info:
        return next((int(line.split()[1]) << 10 for line in info if line.startswith("MemAvailable")), None)
    return None


class Arena:
    """Allocate, then open, then use. Pages that nobody touches take no memory."""

    def __init__(self) -> None:
        self.size = 0
        self.descriptor = -1

    def allocate(self, size: int) -> int:
        start = self.size
        self.size += -(-max(size, 1) // ALIGNMENT) * ALIGNMENT
        return start

    def __enter__(self) -> "Arena":
        if self.size > _LARGE and (free := _available_bytes()) is not None and self.size > free:
            raise Unsupported(
                f"the launch needs {self.size >> 20} MB of memory, and {free >> 20} MB are free"
            )
        if hasattr(os, "memfd_create"):
            self.descriptor = os.memfd_create("kernpatch")
        else:
            with tempfile.TemporaryFile() as file:
                self.descriptor = os.dup(file.fileno())
        try:
            os.ftruncate(self.descriptor, self.size)
            self.memory = mmap.mmap(self.descriptor, self.size)
        except OSError as error:
            os.close(self.descriptor)
            raise Unsupported(f"cannot map the launch's {self.size >> 20} MB: {error.strerror}") from error
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.descriptor)  # the mapping lives as long as any array that views it

    def view(self, start: int, size: int) -> NDArray[np.uint8]:
        return np.frombuffer(self.memory, np.uint8, size, start)

    def write(self, start: int, data: NDArray[Any] | bytes) -> None:
        """Into memory that is still zero."""
        if isinstance(data, bytes):
            data = np.frombuffer(data, np.uint8)
        if not data.flags.c_contiguous:
            self.view(start, data.nbytes).view(data.dtype).reshape(data.shape)[...] = data
            return
        source = raw(data)
        for at in range(0, source.size, _LARGE):
            part = source[at : at + _LARGE]
            if source.size <= _LARGE or part.any():
                # Twice as fast as through the mapping, where each page is a fault.
                done = os.pwrite(self.descriptor, part.data, start + at)
                self.view(start + at + done, part.size - done)[:] = part[done:]

    def read(self, start: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        """Small arrays are copied: a view would keep the whole arena and a file descriptor."""
        found = self.view(start, dtype.itemsize * prod(shape))
        return (found if found.size > _LARGE else found.copy()).view(dtype).reshape(shape)

"""CuPy's pool rounds sizes up and splits its blocks, so the driver does not know where an array ends."""

from __future__ import annotations

import ctypes
import os
from typing import Any


def patch(cupy: Any) -> None:
    if not (library := os.environ.get("CUDA_INJECTION64_PATH")):
        return
    note = ctypes.PyDLL(library).kernpatch_allocated
    note.argtypes, note.restype = [ctypes.c_uint64] * 2, None
    allocate = cupy.cuda.get_allocator()

    def noted(size: int) -> Any:
        memory = allocate(size)
        note(memory.ptr, size)
        return memory

    cupy.cuda.set_allocator(noted)

"""What runs inside a recorded Python process. It needs only the standard library, of Python 3.9 or later."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

_PATCHES = {"cupy": ".in_cupy", "torch": ".in_torch", "triton": ".in_triton"}


def has_no_gpu() -> bool:
    """On a machine that has one, CUDA_VISIBLE_DEVICES= hides it."""
    return "KERNPATCH_NO_GPU" in os.environ


class _Finder:
    """Patches a library once its import has ended."""

    def __init__(self) -> None:
        self._looking: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _PATCHES or name in self._looking:
            return None
        self._looking.add(name)
        try:
            spec: Any = find_spec(name)
        finally:
            self._looking.discard(name)
        if spec is None or spec.origin is None:
            return spec
        execute = spec.loader.exec_module

        def patched(module: Any) -> None:
            if name == "triton":
                os.environ.pop("TRITON_INTERPRET", None)  # its interpreter compiles nothing
            execute(module)
            import_module(_PATCHES[name], __name__).patch(module)

        spec.loader.exec_module = patched
        return spec


def install() -> None:
    if "KERNPATCH_RECORDER" in os.environ:
        sys.meta_path.insert(0, _Finder())

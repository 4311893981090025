"""Backends run PTX and nothing else."""

from pathlib import Path
from typing import TYPE_CHECKING

from kernpatch.model.verdict import BackendName
from kernpatch.validate.backends.driver import gpu_missing

if TYPE_CHECKING:
    from kernpatch.validate.backends.protocol import Backend

__all__ = ["gpu_missing", "open_backend"]


def open_backend(name: BackendName = "auto", cache: Path | None = None) -> "Backend":
    """`auto` takes the GPU if there is one. Raises `Unavailable`, with the reason.

    It returns at once, while the backend gets ready in the background. Threads may share a backend.
    """
    if name == "gpu" or (name == "auto" and gpu_missing() is None):
        from kernpatch.validate.backends.gpu.backend import GpuBackend

        return GpuBackend()
    from kernpatch.validate.backends.cpu.backend import CpuBackend

    return CpuBackend(cache)

"""How a validation is run. Importing this needs none of the `validate` extra."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from kernpatch.model.outcome import SharedScale
from kernpatch.model.verdict import BackendName, Verdict


@dataclass(frozen=True)
class Settings:
    backend: BackendName = "auto"
    allow: tuple[Verdict, ...] = ()
    include_dirs: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()
    shared: tuple[SharedScale, ...] = ()  # from fixes that widened dynamic shared memory
    cache: Path | None = None  # a folder for compiled code, or None to keep nothing
    memory_mb: int = 2048  # for the buffers of one case
    seconds: float = 60.0  # for one kernel
    progress: Callable[[int, int, str], None] | None = None  # kernels done, their total, the current one

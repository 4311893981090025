"""How a validation is run. Importing this needs none of the `validate` extra."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from kernpatch.model.outcome import SharedScale
from kernpatch.model.verdict import BackendName, KernelResult, Verdict


@dataclass(frozen=True)
class Settings:
    backend: BackendName = "auto"
    allow: tuple[Verdict, ...] = ()
    # What a recipe also accepts of this kernel. The flag says that a finite result became NaN or Inf.
    granted: Callable[[KernelResult, bool], tuple[Verdict, ...]] = lambda kernel, spoiled: ()
    include_dirs: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()
    shared: tuple[SharedScale, ...] = ()  # from fixes that widened dynamic shared memory
    cache: Path | None = None  # a folder for compiled code, or None to keep nothing
    recordings: tuple[Path, ...] = ()  # folders
    memory_mb: int = 2048  # for the buffers of one case
    seconds: float = 60.0  # for one kernel
    minutes: float = math.inf  # for the whole run
    progress: Callable[[int, int, str], None] | None = None  # kernels done, their total, the current one
    on_row: Callable[[KernelResult, int, int], None] | None = (
        None  # each verdict as it comes, with the counts
    )

"""Judge many kernels at once."""

import sys
from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

from kernpatch.model.workers import cores, in_processes, in_threads
from kernpatch.validate.backends.processes import interrupting
from kernpatch.validate.cases.machine import Machine

T = TypeVar("T")
_FORK_FROM = 6  # kernels; fewer gain more from sharing one process's compiles


def share_out(
    job: Callable[[int], T], indices: Sequence[int], machine: Machine, begun: int = 0
) -> Generator[tuple[int, T], None, None]:
    """Each index with its result, as they come. The first `begun` have work under way in this process."""
    # Much of inference is Python, which threads cannot share out. A GPU's one worker cannot be forked.
    many = len(indices) - begun >= _FORK_FROM
    split = begun if many and cores() > 1 and not machine.on_gpu and sys.platform == "linux" else len(indices)
    yield from in_threads(job, indices[:split], interrupting)
    if rest := indices[split:]:
        yield from in_processes(job, rest, min(cores(), len(rest)))

"""Judge many kernels at once."""

import sys
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from kernpatch.model.workers import cores, in_processes, in_threads
from kernpatch.validate.backends.processes import interrupting
from kernpatch.validate.cases.machine import Machine

T = TypeVar("T")
K = TypeVar("K")
_FORK_FROM = 6  # kernels; fewer gain more from sharing one process's compiles


def processes_for(kernels: int, machine: Machine) -> int:
    # Much of inference is Python, which threads cannot share out. A GPU's one worker cannot be forked.
    forks = kernels >= _FORK_FROM and cores() > 1 and not machine.on_gpu and sys.platform == "linux"
    return min(cores(), kernels) if forks else 0


def share_out(
    job: Callable[[K], T], tasks: Iterable[K], processes: int
) -> Generator[tuple[K, T], None, None]:
    """Each task with its result, as they come. With no `processes`, threads do the work."""
    yield from in_processes(job, tasks, processes) if processes else in_threads(job, tasks, interrupting)

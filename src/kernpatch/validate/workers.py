"""Judge many kernels at once, and report progress."""

import sys
from collections.abc import Callable, Sequence
from itertools import chain
from typing import TypeVar

from kernpatch.model.workers import cores, in_processes, in_threads
from kernpatch.validate.backends.processes import interrupting
from kernpatch.validate.cases.machine import Machine
from kernpatch.validate.settings import Settings

T = TypeVar("T")
_FORK_FROM = 6  # kernels; fewer gain more from sharing one process's compiles


def share_out(
    job: Callable[[int], T], names: Sequence[str], machine: Machine, settings: Settings, begun: int = 0
) -> list[T]:
    """Do `job` for the index of each name. The first `begun` have work under way in this process."""
    rows: dict[int, T] = {}

    def report() -> None:
        if settings.progress and names:
            current = next((name for index, name in enumerate(names) if index not in rows), names[-1])
            settings.progress(len(rows), len(names), current)

    # Much of inference is Python, which threads cannot share out. A GPU's one worker cannot be forked.
    fork = len(names) - begun >= _FORK_FROM and cores() > 1 and not machine.on_gpu and sys.platform == "linux"
    split = begun if fork else len(names)
    report()
    done = in_threads(job, range(split), interrupting)
    forked = in_processes(job, range(split, len(names)), min(cores(), len(names) - split)) if fork else ()
    for index, row in chain(done, forked):
        rows[index] = row
        report()
    return [rows[index] for index in range(len(names))]

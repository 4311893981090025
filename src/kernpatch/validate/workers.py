"""Judge many kernels at once, and report progress."""

import os
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed

from kernpatch.validate.kernel import Row, judge_kernel
from kernpatch.validate.machine import Machine
from kernpatch.validate.prepare import Preparation
from kernpatch.validate.settings import Settings
from kernpatch.validate.target import Target


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def judge_all(
    stated: Sequence[Preparation],
    others: Sequence[Target],
    machine: Machine,
    settings: Settings,
    pool: Executor,
) -> list[Row]:
    """The rows, in the order given. `pool` is for compiles, which the judging threads wait on."""
    names = [target.ref.name for target in (*(work.target for work in stated), *others)]
    progress = settings.progress or (lambda done, total, name: None)
    judges = ThreadPoolExecutor(cores())
    try:
        futures = [judges.submit(judge_kernel, work) for work in stated]
        futures += [
            judges.submit(lambda target: judge_kernel(Preparation(target, machine, settings, pool)), target)
            for target in others
        ]
        waiting = dict(zip(futures, names, strict=True))
        progress(0, len(names), next(iter(names), ""))
        for future in as_completed(futures):
            future.result()
            name = waiting.pop(future)
            progress(len(names) - len(waiting), len(names), next(iter(waiting.values()), name))
        return [future.result() for future in futures]
    finally:
        judges.shutdown(cancel_futures=True)

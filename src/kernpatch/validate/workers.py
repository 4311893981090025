"""Judge many kernels at once, and report progress."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from kernpatch.model.errors import KernpatchError
from kernpatch.validate.backends.processes import interrupting
from kernpatch.validate.cases.machine import Machine
from kernpatch.validate.cores import cores
from kernpatch.validate.settings import Settings

T = TypeVar("T")
_FORK_FROM = 6  # kernels; fewer gain more from sharing one process's compiles
_inherited: Callable[[int], Any]  # in a worker process: its job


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
    for batch in (_in_threads(job, range(split)), _in_processes(job, range(split, len(names)))):
        for index, row in batch:
            rows[index] = row
            report()
    return [rows[index] for index in range(len(names))]


def _in_threads(job: Callable[[int], T], indices: range) -> Iterator[tuple[int, T]]:
    yield from _collect(ThreadPoolExecutor(cores()), job, indices)


def _in_processes(job: Callable[[int], T], indices: range) -> Iterator[tuple[int, T]]:
    if indices:
        context = multiprocessing.get_context("fork")  # a project's readers cannot be pickled
        try:
            yield from _collect(
                ProcessPoolExecutor(min(cores(), len(indices)), context, _inherit, (job, os.getpid())),
                _work,
                indices,
            )
        except BrokenProcessPool:
            raise KernpatchError("a validation process was killed, perhaps for lack of memory") from None


def _inherit(job: Callable[[int], Any], parent: int) -> None:
    global _inherited
    _inherited = job
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)  # the parent reports an interruption
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    """A worker whose parent was killed would wait for its next job for ever."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def _work(index: int) -> Any:
    return _inherited(index)


def _collect(executor: Executor, job: Callable[[int], T], indices: range) -> Iterator[tuple[int, T]]:
    others = multiprocessing.active_children()
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # idle threads at a fork
            futures = {executor.submit(job, index): index for index in indices}
        for future in as_completed(futures):
            yield futures[future], future.result()
    except KeyboardInterrupt:  # perhaps sent to this process alone
        for worker in set(multiprocessing.active_children()).difference(others):
            worker.kill()
        with interrupting():
            executor.shutdown(cancel_futures=True)
        raise
    finally:
        executor.shutdown(cancel_futures=True)

"""Numbered jobs on all cores."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, as_completed
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from kernpatch.model.errors import KernpatchError

T = TypeVar("T")
_inherited: Callable[[int], Any]  # in a worker process: its job


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_processes(
    job: Callable[[int], T], indices: Iterable[int], count: int, start: Callable[[], object] = lambda: None
) -> Iterator[tuple[int, T]]:
    """Each index with its result, as they come. The workers are forked, since a project cannot be pickled."""
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    others = multiprocessing.active_children()
    pool = ProcessPoolExecutor(
        count, multiprocessing.get_context("fork"), _inherit, (job, start, os.getpid())
    )
    try:
        yield from _submitted(pool, _work, indices)
    except BrokenExecutor:
        raise KernpatchError("a worker process died, most likely for lack of memory") from None
    except BaseException:  # also a signal that was sent to this process alone
        for worker in set(multiprocessing.active_children()).difference(others):
            worker.kill()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def in_threads(
    job: Callable[[int], T],
    indices: Iterable[int],
    interrupting: Callable[[], AbstractContextManager[object]],
) -> Generator[tuple[int, T], None, None]:
    """Likewise. No thread can be killed, so on Ctrl-C `interrupting` has to make the jobs end."""
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(cores())
    try:
        yield from _submitted(pool, job, indices)
    except (KeyboardInterrupt, GeneratorExit):
        with interrupting():
            pool.shutdown(cancel_futures=True)
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _submitted(pool: Executor, job: Callable[[int], T], indices: Iterable[int]) -> Iterator[tuple[int, T]]:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # idle threads at a fork
        futures = {pool.submit(job, index): index for index in indices}
    for future in as_completed(futures):
        yield futures.pop(future), future.result()


def _inherit(job: Callable[[int], Any], start: Callable[[], object], parent: int) -> None:
    global _inherited
    _inherited = job
    tie_to(parent, lambda: os._exit(1))
    start()


def tie_to(parent: int, end: Callable[[], object]) -> None:
    """In a forked process: call `end` if the parent is killed, which it would otherwise outlive."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        end()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)  # the parent reports an interruption
    threading.Thread(target=watch, daemon=True).start()


def _work(index: int) -> Any:
    return _inherited(index)

"""Jobs on all cores."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import AbstractContextManager
from itertools import islice
from queue import SimpleQueue
from typing import Any, TypeVar

from kernpatch.model.errors import KernpatchError

T = TypeVar("T")
K = TypeVar("K")
_inherited: Callable[[Any], Any]  # in a worker process: its job


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_processes(
    job: Callable[[K], T], tasks: Iterable[K], count: int, start: Callable[[], object] = lambda: None
) -> Iterator[tuple[K, T]]:
    """Each task with its result, as they come. The workers are forked, since a project cannot be pickled.

    From an iterator a task is taken only when a worker is free, so it may gain more from the results.
    """
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    others = multiprocessing.active_children()
    pool = ProcessPoolExecutor(
        count, multiprocessing.get_context("fork"), _inherit, (job, start, os.getpid())
    )
    try:
        yield from _submitted(pool, _work, tasks, count)
    except BrokenExecutor:
        raise KernpatchError("a worker process died, most likely for lack of memory") from None
    except BaseException:  # also a signal that was sent to this process alone
        for worker in set(multiprocessing.active_children()).difference(others):
            worker.kill()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def in_threads(
    job: Callable[[K], T],
    tasks: Iterable[K],
    interrupting: Callable[[], AbstractContextManager[object]],
) -> Generator[tuple[K, T], None, None]:
    """Likewise. No thread can be killed, so on Ctrl-C `interrupting` has to make the jobs end."""
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(cores())
    try:
        yield from _submitted(pool, job, tasks, cores())
    except (KeyboardInterrupt, GeneratorExit):
        with interrupting():
            pool.shutdown(cancel_futures=True)
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _submitted(
    pool: Executor, job: Callable[[K], T], tasks: Iterable[K], count: int
) -> Iterator[tuple[K, T]]:
    room = len(tasks) if isinstance(tasks, Sized) else count  # with all of them queued, no worker waits
    waiting = iter(tasks)
    futures: dict[Future[T], K] = {}
    finished: SimpleQueue[Future[T]] = SimpleQueue()
    while True:
        for task in islice(waiting, room - len(futures)):
            # A fork warns of idle threads.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                future = pool.submit(job, task)
            futures[future] = task
            future.add_done_callback(finished.put)
        if not futures:
            return
        future = finished.get()
        yield futures.pop(future), future.result()


def _inherit(job: Callable[[Any], Any], start: Callable[[], object], parent: int) -> None:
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


def _work(task: Any) -> Any:
    return _inherited(task)

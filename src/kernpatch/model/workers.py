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
from typing import Any, Generic, TypeVar

from kernpatch.model.errors import KernpatchError

T = TypeVar("T")
K = TypeVar("K")
_LIVES = 3  # of a pool. NVRTC crashes now and then on code that does not compile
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

    others, queue = multiprocessing.active_children(), _Queue(tasks, count)
    for _ in range(_LIVES):
        pool = ProcessPoolExecutor(
            count, multiprocessing.get_context("fork"), _inherit, (job, start, os.getpid())
        )
        try:
            yield from queue.results(pool, _work)
            return
        except BrokenExecutor:
            continue
        except BaseException:  # also a signal that was sent to this process alone
            for worker in set(multiprocessing.active_children()).difference(others):
                worker.kill()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
    raise KernpatchError("worker processes died again and again, most likely for lack of memory")


def in_threads(
    job: Callable[[K], T],
    tasks: Iterable[K],
    interrupting: Callable[[], AbstractContextManager[object]],
) -> Generator[tuple[K, T], None, None]:
    """Likewise. No thread can be killed, so on Ctrl-C `interrupting` has to make the jobs end."""
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(cores())
    try:
        yield from _Queue(tasks, cores()).results(pool, job)
    except (KeyboardInterrupt, GeneratorExit):
        with interrupting():
            pool.shutdown(cancel_futures=True)
        raise
    finally:
        pool.shutdown(cancel_futures=True)


class _Queue(Generic[K]):
    """Tasks for one pool after another. Those that a broken pool had go to the next."""

    def __init__(self, tasks: Iterable[K], count: int) -> None:
        self._room = len(tasks) if isinstance(tasks, Sized) else count  # with all queued, no worker waits
        self._waiting = iter(tasks)
        self._taken: dict[object, K] = {}

    def results(self, pool: Executor, job: Callable[[K], T]) -> Iterator[tuple[K, T]]:
        futures: dict[Future[T], object] = {}
        finished: SimpleQueue[Future[T]] = SimpleQueue()
        fresh = dict(self._taken)
        while True:
            fresh |= {object(): task for task in islice(self._waiting, self._room - len(self._taken))}
            self._taken |= fresh
            for key, task in fresh.items():
                # A fork warns of idle threads.
                with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                    future = pool.submit(job, task)
                futures[future] = key
                future.add_done_callback(finished.put)
            if not futures:
                return
            future, fresh = finished.get(), {}
            result = future.result()
            yield self._taken.pop(futures.pop(future)), result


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

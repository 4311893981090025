"""Work over many files on all cores."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from kernpatch.model.errors import KernpatchError

T = TypeVar("T")

_WORTH_FORKING = 300_000  # bytes of source; below this, starting workers costs more than it saves
_work: Callable[[str], Any]


def over_files(work: Callable[[str], T], paths: Sequence[str], size: int) -> Iterator[T]:
    """`work` on each path, in order. Workers are forked, so only the results are pickled."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    workers = min(cores, len(paths), 1 + size // _WORTH_FORKING)
    # A fork copies no thread but the locks that they hold.
    if workers < 2 or any(
        not t.daemon and t is not threading.current_thread() for t in threading.enumerate()
    ):
        yield from map(work, paths)
        return
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from multiprocessing import get_context

    pool = ProcessPoolExecutor(workers, get_context("fork"), _start, (work,))
    try:
        yield from pool.map(_call, paths, chunksize=max(1, len(paths) // (workers * 16)))
    except BrokenProcessPool as error:
        raise KernpatchError("a worker process died, most likely for lack of memory") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start(work: Callable[[str], Any]) -> None:
    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C


def _call(path: str) -> Any:
    return _work(path)

"""Work over many files on all cores.

Workers are forked once and last for the whole recipe. A file goes back to the worker that had it before,
which still has its trees. `concurrent.futures` offers neither, and is slow to import.
"""

import gc
import os
import pickle
import select
import signal
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, BinaryIO, Generic, NoReturn, TypeVar

from kernpatch.model.errors import KernpatchError

Job = TypeVar("Job")
Result = TypeVar("Result")

_BATCH = 20_000  # bytes of source in one request, at least; more while the queue is long


class _Worker:
    def __init__(self, pid: int, requests: BinaryIO, replies: BinaryIO) -> None:
        self.pid = pid
        self.requests = requests
        self.replies = replies
        self.queue: deque[str] = deque()  # largest first
        self.load = 0  # bytes in the queue


class Workers(Generic[Job, Result]):
    """Processes that each call `start(job)` for every job, and what that returns on their share of its files."""

    def __init__(self, start: Callable[[Job], Callable[[str], Result]], count: int) -> None:
        self._workers: list[_Worker] = []
        self._owners: dict[str, _Worker] = {}
        try:
            for _ in range(count):
                self._workers.append(self._fork(start))
        except BaseException:
            self.close()
            raise

    def __len__(self) -> int:
        return len(self._workers)

    def run(self, job: Job, sizes: Mapping[str, int]) -> Iterator[Result]:
        """The result for each file of `sizes`, in no order."""
        for path in sorted(sizes, key=lambda path: -sizes[path]):
            worker = self._owners.get(path) or min(self._workers, key=lambda worker: worker.load)
            worker.queue.append(path)
            worker.load += sizes[path]
        busy, waiting = {}, select.poll()
        for worker in self._workers:
            _send(worker.requests, (job, self._batch(worker, sizes)))
            busy[worker.replies.fileno()] = worker
            waiting.register(worker.replies, select.POLLIN)
        while busy:
            for descriptor, _ in waiting.poll():
                worker = busy[descriptor]
                results = _receive(worker.replies)
                if isinstance(results, BaseException):
                    raise results
                if batch := self._batch(worker, sizes):
                    _send(worker.requests, (None, batch))
                else:
                    waiting.unregister(descriptor)
                    del busy[descriptor]
                yield from results

    def stop(self) -> None:
        """End them without waiting for it. They hold nothing that needs saving."""
        for worker in self._workers:
            with suppress(ProcessLookupError):
                os.kill(worker.pid, signal.SIGKILL)

    def close(self) -> None:
        self.stop()
        for worker in self._workers:
            worker.replies.close()
            with suppress(OSError):
                worker.requests.close()
            with suppress(ChildProcessError):
                os.waitpid(worker.pid, 0)
        self._workers = []

    def _batch(self, worker: _Worker, sizes: Mapping[str, int]) -> list[str]:
        """The next files from its own queue, or else from the longest."""
        giver = (
            worker if worker.queue else max(self._workers, key=lambda other: (other.load, len(other.queue)))
        )
        batch, rest = [], giver.load - max(_BATCH, giver.load // 8)
        while giver.queue and giver.load > rest:
            batch.append(path := giver.queue.popleft())
            giver.load -= sizes[path]
            self._owners[path] = worker
        return batch

    def _fork(self, start: Callable[[Job], Callable[[str], Result]]) -> _Worker:
        requests, replies = os.pipe(), os.pipe()
        if pid := os.fork():
            os.close(requests[0])
            os.close(replies[1])
            return _Worker(pid, os.fdopen(requests[1], "wb"), os.fdopen(replies[0], "rb"))
        try:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
            # With only the parent at the other end of its pipes, a worker ends when the parent does.
            others = [pipe.fileno() for other in self._workers for pipe in (other.requests, other.replies)]
            for descriptor in (requests[1], replies[0], *others):
                os.close(descriptor)
            gc.freeze()  # a collection would copy every page that is shared with the parent
            gc.disable()  # the work knows best when it has left garbage
            _serve(start, os.fdopen(requests[0], "rb"), os.fdopen(replies[1], "wb"))
        finally:
            os._exit(1)


def _serve(start: Callable[[Any], Callable[[str], Any]], requests: BinaryIO, replies: BinaryIO) -> NoReturn:
    while True:
        job, paths = _receive(requests)
        try:
            if job is not None:
                work = start(job)
            _send(replies, [work(path) for path in paths])
        except Exception as error:
            from traceback import format_exc

            error.add_note(f"In a worker process:\n{format_exc()}")
            _send(replies, error)


def _send(pipe: BinaryIO, message: object) -> None:
    try:
        pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
        pipe.flush()
    except BrokenPipeError as error:
        raise _died() from error


def _receive(pipe: BinaryIO) -> Any:
    try:
        return pickle.load(pipe)
    except (EOFError, pickle.UnpicklingError) as error:
        raise _died() from error


def _died() -> KernpatchError:
    return KernpatchError("a worker process died, most likely for lack of memory")

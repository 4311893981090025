"""Work that must end on time. A compiler cannot be asked to stop, so the work has a process that can be killed."""

import math
import os
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import NoReturn, TypeVar

from kernpatch.model.errors import KernpatchError
from kernpatch.model.workers import tie_to

T = TypeVar("T")
_PULSE = 1.0  # seconds


class OutOfTime(Exception):
    pass


def supervised(
    work: Callable[[Callable[[T], None]], None], hear: Callable[[T | None], None], seconds: float
) -> None:
    """`hear` gets what `work` tells, and None now and then while it tells nothing. Raises `OutOfTime`."""
    deadline = time.monotonic() + seconds
    if sys.platform == "linux" and math.isfinite(seconds):
        with tempfile.TemporaryDirectory(prefix="kernpatch-", ignore_cleanup_errors=True) as scratch:
            return _apart(work, hear, deadline, scratch)

    def tell(news: T) -> None:
        hear(news)
        if time.monotonic() > deadline:
            raise OutOfTime

    return work(tell)


def _apart(
    work: Callable[[Callable[[T], None]], None],
    hear: Callable[[T | None], None],
    deadline: float,
    scratch: str,
) -> None:
    reader, writer = Pipe(duplex=False)
    parent = os.getpid()
    _flush()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # idle threads at a fork
        child = os.fork()
    if not child:
        _serve(work, writer, parent, scratch)
    try:
        os.setpgid(child, child)  # as it does itself: either may be first
        writer.close()
        while (left := deadline - time.monotonic()) > 0:
            try:
                ended, news = reader.recv() if reader.poll(min(left, _PULSE)) else (False, None)
            except EOFError:
                raise KernpatchError("the validator's process died, most likely for lack of memory") from None
            if not ended:
                hear(news)
            elif isinstance(news, BaseException):
                raise news
            else:
                return
        raise OutOfTime
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)
        with suppress(ChildProcessError):
            os.waitpid(child, 0)
        reader.close()


def _serve(
    work: Callable[[Callable[[T], None]], None], writer: Connection, parent: int, scratch: str
) -> NoReturn:
    try:
        os.setpgid(0, 0)
        tie_to(parent, lambda: os.killpg(0, signal.SIGKILL))
        signal.signal(
            signal.SIGTTOU, signal.SIG_IGN
        )  # an oracle may print, from outside the terminal's group
        tempfile.tempdir = os.environ["TMPDIR"] = scratch  # what is killed cannot clean up
        failure = None
        try:
            work(lambda news: writer.send((False, news)))
        except BaseException as error:
            error.add_note("".join(traceback.format_exception(error)))  # pickling drops the traceback
            failure = error
        _flush()
        writer.send((True, failure))
    finally:
        os._exit(0)


def _flush() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError, ValueError):
            stream.flush()

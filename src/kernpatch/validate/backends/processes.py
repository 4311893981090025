"""Runs a program with a time limit."""

import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO

_running: "set[subprocess.Popen[bytes]]" = set()
_interrupted = threading.Event()


@contextmanager
def interrupting() -> Iterator[None]:
    """Pass an interrupt on to the threads that run programs: only the main thread hears the signal."""
    _interrupted.set()
    try:
        for process in tuple(_running):
            process.kill()
        yield
    finally:
        _interrupted.clear()


def run_program(
    command: Sequence[str], seconds: float, stdin: IO[bytes] | None = None, descriptors: Sequence[int] = ()
) -> tuple[int | None, str]:
    """Its exit status, or None past the limit, and the start of what it printed.

    `subprocess.run` would poll for the end, which adds more to a short run than the run takes.
    """
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command, stdin=stdin or subprocess.DEVNULL, stdout=log, stderr=log, pass_fds=descriptors
        )
        late = threading.Event()

        def stop() -> None:
            late.set()
            process.kill()

        timer = threading.Timer(seconds, stop)
        timer.daemon = True
        try:
            _running.add(process)
            timer.start()
            status = None if _interrupted.is_set() else process.wait()
            if _interrupted.is_set():
                raise KeyboardInterrupt
        finally:
            _running.discard(process)
            timer.cancel()
            process.kill()
        log.seek(0)
        return None if late.is_set() else status, log.read(1 << 16).decode(errors="replace").strip()

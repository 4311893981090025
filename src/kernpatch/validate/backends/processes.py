"""Programs that a time limit or an interrupt ends."""

import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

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


@contextmanager
def watched(process: "subprocess.Popen[bytes]") -> Iterator[None]:
    """While a thread waits for it, an interrupt ends the process and is raised in that thread."""
    _running.add(process)
    try:
        if not _interrupted.is_set():
            yield
        if _interrupted.is_set():
            raise KeyboardInterrupt
    finally:
        _running.discard(process)


def run_program(command: Sequence[str], seconds: float, text: str) -> tuple[int | None, str]:
    """Give it `text`. Its exit status, or None past the limit, and what it printed."""
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        try:
            with watched(process):
                log, _ = process.communicate(text.encode(), seconds)
        except subprocess.TimeoutExpired:
            return None, ""
        finally:
            process.kill()
    return process.returncode, log.decode(errors="replace").strip()

"""What a command shows while it works, on stderr, and how it is stopped."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from kernpatch.cli.output import say

if TYPE_CHECKING:
    from kernpatch.api import OnRow, Progress, Report
    from kernpatch.model.verdict import KernelResult

_PATIENCE = 0.5  # seconds of work before a progress bar is worth its start-up
_SILENCE = 10.0  # seconds, after which a log is told what is under way


@contextmanager
def progress_bar(wanted: bool) -> "Iterator[Progress | None]":
    with watching(wanted) as (progress, _):
        yield progress


@contextmanager
def watching(wanted: bool) -> "Iterator[tuple[Progress | None, OnRow | None]]":
    """Progress, and a line for each verdict as it comes."""
    if not wanted:
        yield None, None
        return
    display = _Bar() if sys.stderr.isatty() and os.environ.get("TERM") != "dumb" else _Log()

    def on_row(row: "KernelResult", done: int, total: int) -> None:
        from kernpatch.report.text import headline

        if done < total:  # the report follows the last
            display.write(f"[{done}/{total}] {headline(row)}")

    try:
        yield display.update, on_row
    finally:
        display.stop()


@contextmanager
def stoppable(emit: "Callable[[Report], None]") -> Iterator[None]:
    """On Ctrl-C or SIGTERM, `emit` gets the report of what was done. The exit status is the signal's."""
    from kernpatch.api import Interrupted

    received = signal.SIGINT

    def terminate(number: int, _: object) -> None:
        nonlocal received
        received = signal.SIGTERM
        signal.signal(number, signal.SIG_IGN)  # `timeout` sends it twice
        raise KeyboardInterrupt

    main = threading.current_thread() is threading.main_thread()
    ours = main and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    if ours:
        signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    except KeyboardInterrupt as stop:
        if isinstance(stop, Interrupted) and stop.report:
            emit(stop.report)
        sys.exit(128 + received)
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


class _Log:
    """A line for each open-ended wait, and one after a silence, ever more seldom."""

    def __init__(self) -> None:
        self.started = self.spoken = time.monotonic()

    def update(self, done: int, total: int, label: str) -> None:
        now = time.monotonic()
        if not total:
            self.write(f"running {label}")
        elif now - self.spoken > min(max(_SILENCE, (now - self.started) / 4), 6 * _SILENCE):
            self.write(f"[{done}/{total}] after {now - self.started:.0f} s: {label}")

    def write(self, text: str) -> None:
        self.spoken = time.monotonic()
        say(text)

    def stop(self) -> None:
        pass


class _Bar:
    """On a terminal, once the work has lasted a moment."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.bar: Any = None
        self.task: Any = None
        self.total: int | None = None

    def update(self, done: int, total: int, label: str) -> None:
        # Work that reports before its first item is done is slow work.
        if self.bar is None and done and time.monotonic() - self.started < _PATIENCE:
            return
        if self.bar is None:
            from rich import console, progress

            text = progress.TextColumn("{task.description}", markup=False)
            columns = progress.SpinnerColumn(), text, progress.BarColumn(), progress.TimeElapsedColumn()
            self.bar = progress.Progress(*columns, console=console.Console(stderr=True), transient=True)
            self.bar.start()
        if total != self.total or not total:
            if self.task is not None:
                self.bar.remove_task(self.task)
            self.task, self.total = self.bar.add_task(label, total=total or None), total
        self.bar.update(
            self.task, completed=done, description=f"{label[:60]} {done}/{total}" if total else label[:70]
        )

    def write(self, text: str) -> None:
        if self.bar is None:
            say(text)
        else:
            from rich.text import Text

            self.bar.console.print(Text.from_ansi(text), soft_wrap=True)

    def stop(self) -> None:
        if self.bar is not None:
            self.bar.stop()

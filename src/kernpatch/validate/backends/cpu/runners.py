"""Processes that run launches. They wait between launches, since starting one takes longer than a small launch."""

import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from kernpatch.model.errors import Unavailable
from kernpatch.validate.backends.processes import watched
from kernpatch.validate.backends.protocol import Unsupported

_MAX_PATH = 4096  # as in runtime/runner.c


class _Runner:
    def __init__(self, program: Path) -> None:
        self.owner = os.getpid()
        self.channel, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [program], stdin=theirs.fileno(), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )

    def stop(self) -> None:
        self.channel.close()
        if self.owner == os.getpid():
            self.process.kill()
            self.process.wait()


class Runners:
    """Threads may share them. A forked process starts its own."""

    def __init__(self) -> None:
        self._idle: list[_Runner] = []

    def run(self, program: Path, kernel: Path, arena: int) -> int:
        """The launch's exit status, or the signal that ended it as a negative number."""
        try:
            runner = self._take() or _Runner(program)
        except OSError as error:
            raise Unavailable(f"cannot start the CPU runner: {error}") from error
        reply = b""
        try:
            with watched(runner.process), suppress(ConnectionError):
                socket.send_fds(runner.channel, [os.fsencode(kernel).ljust(_MAX_PATH, b"\0")], [arena])
                reply = runner.channel.recv(4, socket.MSG_WAITALL)
        finally:
            (self._idle.append if reply else _Runner.stop)(runner)
        if not reply:
            raise Unsupported("the CPU runner was interrupted")
        return os.waitstatus_to_exitcode(int.from_bytes(reply, sys.byteorder))

    def _take(self) -> _Runner | None:
        with suppress(IndexError):
            while (runner := self._idle.pop()).owner != os.getpid():
                runner.stop()
            return runner
        return None

    def close(self) -> None:
        while runner := self._take():
            runner.stop()

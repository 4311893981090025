"""The GPU backend."""

import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from kernpatch.model.errors import Unavailable
from kernpatch.validate.backends.arena import Arena
from kernpatch.validate.backends.driver import gpu_info, gpu_missing
from kernpatch.validate.backends.gpu.requests import Contract, Work, receive, send
from kernpatch.validate.backends.launching import buffers_of, find_symbol, refusal, tables_of
from kernpatch.validate.backends.protocol import Buffer, Fault, Launch, Run, Unsupported, Value
from kernpatch.validate.backends.ptx.parser import parse_module

_Given = TypeVar("_Given", bound=Buffer | Value)
GUARD_BYTES = 16 << 10
OVERHEAD_SECONDS = 300  # for starting CuPy, the driver's compiler and copies


class _Process:
    def __init__(self) -> None:
        self.channel, theirs = socket.socketpair()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by stop)
        # -P keeps the repository under test, which is the current folder, off the worker's import path.
        command = [sys.executable, "-P", "-m", "kernpatch.validate.backends.gpu.worker", str(theirs.fileno())]
        with theirs:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
            )
        self._kill = weakref.finalize(self, _kill_own, self._process, os.getpid())

    def stop(self) -> str:
        """Returns the last line that it printed."""
        self._kill()
        threading.Thread(target=self._process.wait, daemon=True).start()  # freeing a context is slow
        self.channel.close()
        with self._log as log:
            log.seek(0)
            return log.read().decode(errors="replace").strip().rpartition("\n")[2]


def _kill_own(process: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() == owner:
        process.kill()


@lru_cache(maxsize=16)
def _named_variables(ptx: str) -> dict[str, int]:
    module = parse_module(ptx)
    texts = [function.body or "" for function in module.functions.values()]
    texts += [variable.initialiser for variable in module.variables.values()]
    names = {name for text in texts for name in re.findall(r"[A-Za-z_$][\w$]*", text)}
    return {
        name: found.size
        for name, found in module.variables.items()
        if name in names and found.space != "shared"
    }


def _hollow(given: _Given) -> _Given:
    if isinstance(given, Buffer):
        return replace(given, data=np.empty(0))
    tables = {at: replace(it, contents=_hollow(it.contents)) for at, it in given.tables.items()}
    return replace(given, pointers={at: _hollow(it) for at, it in given.pointers.items()}, tables=tables)


class _Staged:
    """A launch's buffers in one arena, each between two guard bands."""

    def __init__(self, launch: Launch) -> None:
        self.arena = Arena()
        self.buffers = buffers_of(launch)
        self.starts = {
            name: self.arena.allocate(buffer.data.nbytes + 2 * GUARD_BYTES) + GUARD_BYTES
            for name, buffer in self.buffers.items()
        }
        for name, table in tables_of(launch).items():  # the worker fills them in
            self.starts[name] = self.arena.allocate(len(table.contents.data))
        self.arena.allocate(1)  # a kernel may have no buffer

    def _guards(self) -> Iterator[tuple[str, int, bytes]]:
        """They read as NaN in every floating type, and differ so that a copy from one to another shows."""
        for number, (name, buffer) in enumerate(self.buffers.items()):
            pattern = bytes([0xF1 + number % 14, 0xFF]) * (GUARD_BYTES // 2)
            yield name, -GUARD_BYTES, pattern
            yield name, buffer.data.nbytes, pattern

    def fill(self) -> None:
        for name, buffer in self.buffers.items():
            self.arena.write(self.starts[name], buffer.data)
        for name, offset, pattern in self._guards():
            self.arena.write(self.starts[name] + offset, pattern)

    def overruns(self) -> Iterator[Fault]:
        for name, offset, pattern in self._guards():
            band = self.arena.view(self.starts[name] + offset, GUARD_BYTES)
            if (changed := np.flatnonzero(band != np.frombuffer(pattern, np.uint8))).size:
                data = self.buffers[name].data
                at = (offset + int(changed[0])) // data.itemsize * data.itemsize
                message = f"writes at byte {at} of `{name}` ({data.nbytes} bytes), out of bounds"
                yield Fault("bounds", message, buffer=name, offset=at)

    def contents(self) -> dict[str, Any]:
        return {
            name: self.arena.read(self.starts[name], buffer.data.dtype, buffer.data.shape)
            for name, buffer in self.buffers.items()
        }


class GpuBackend:
    name = "gpu"

    def __init__(self) -> None:
        info, reason = gpu_info(), gpu_missing()
        if info is None or reason:
            raise Unavailable(f"there is no usable GPU: {reason}")
        self.device = info.name
        self.arch = info.arch
        self._lock = threading.Lock()
        self._process: _Process | None = _Process()

    def prepare(self, ptx: str, entry: str) -> None:
        _named_variables(ptx)

    def run(self, launch: Launch) -> Run:
        staged = _Staged(launch)
        outcome = self._submit(launch, staged, timed=False)
        return Run(staged.contents(), [outcome] if isinstance(outcome, Fault) else list(staged.overruns()))

    def time(self, launch: Launch) -> float | None:
        outcome = self._submit(launch, _Staged(launch), timed=True)
        return None if isinstance(outcome, Fault) else outcome

    def _submit(self, launch: Launch, staged: _Staged, timed: bool) -> Fault | float | None:
        variables = _named_variables(launch.ptx)
        symbols = {
            found: _hollow(data)
            for name, data in launch.symbols.items()
            if (found := find_symbol(name, variables))
        }
        with staged.arena as arena:
            staged.fill()
            if fault := refusal(launch):
                return fault
            light = replace(launch, args=[_hollow(arg) for arg in launch.args], symbols=symbols)
            work = Work(light, staged.starts, arena.size, variables, timed)
            outcome: Fault | float | None = self.ask(work, [arena.descriptor], 5 * launch.seconds)
            return outcome

    def ask(self, request: Work | Contract, descriptors: Sequence[int] = (), seconds: float = 0) -> Any:
        """The worker's reply. A worker that cannot go on is replaced at once, to overlap its start."""
        with self._lock:
            process, self._process = self._process or _Process(), None
            try:
                process.channel.settimeout(min(OVERHEAD_SECONDS + seconds, 1e6))
                send(process.channel, request, descriptors)
                (reply, usable), _ = receive(process.channel)
            except (EOFError, OSError) as error:
                cause = process.stop() or (
                    "it gave no answer" if isinstance(error, TimeoutError) else "it was killed"
                )
                raise Unsupported(f"the GPU worker failed: {cause}") from error
            except BaseException:  # an interrupt: its late reply must not answer the next request
                process.stop()
                raise
            if not usable:
                process.stop()
            self._process = process if usable else _Process()
        if isinstance(reply, Unsupported):
            raise reply
        return reply

    def close(self) -> None:
        with self._lock:
            if self._process is not None:
                self._process.stop()
            self._process = None

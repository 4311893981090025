"""Run the command, and hear its launches on a socket that only this user can reach.

A process connects for each launch that is new to it. It sends lines of JSON, each followed by as many bytes as
its key `bytes` says: first a `Question`, which is answered with the room for its memory as a 64-bit number;
then each `parameter`, `memory` and `variable`, and after the launch each `result`; then `done` or a `problem`.
With no GPU, Triton's launches end with `run` and their PTX, and get back an error's length and text, or their memory.
"""

import json
import os
import signal
import socketserver
import struct
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from kernpatch.model.errors import KernpatchError, Unavailable
from kernpatch.validate.backends.cpu.compiler import find_compiler
from kernpatch.validate.backends.driver import GpuInfo
from kernpatch.validate.backends.processes import run_program
from kernpatch.validate.cases.layout import Unplannable
from kernpatch.validate.cases.machine import Machine
from kernpatch.validate.recorder.choice import Choice
from kernpatch.validate.recorder.heard import Block, Heard, Question
from kernpatch.validate.recorder.hosted import run_hosted

_HERE = Path(__file__).parent
_PATIENCE = 120  # seconds, for a process that stops in the middle of a launch
_ALLOCATOR = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")


class Session(socketserver.ThreadingUnixStreamServer):
    request_queue_size = 128

    def __init__(self, address: Path, choice: Choice, machine: Machine) -> None:
        super().__init__(str(address), _Handler)
        self.choice, self.machine = choice, machine
        self.notices: set[str] = set()
        self.failure: BaseException | None = None

    def handle_error(self, request: Any, client_address: Any) -> None:
        self.failure = self.failure or sys.exception()


class _Handler(socketserver.StreamRequestHandler):
    server: Session
    timeout = _PATIENCE

    def _messages(self) -> Iterator[tuple[dict[str, Any], bytes]]:
        with suppress(OSError):
            for line in iter(self.rfile.readline, b""):
                keys = json.loads(line) if line.endswith(b"\n") else {"bytes": -1}
                if len(data := self.rfile.read(keys.get("bytes", 0))) != keys.get("bytes", 0):
                    return
                yield keys, data

    def _answer(self, number: int, *parts: bytes) -> None:
        with suppress(OSError):
            for part in (struct.pack("<q", number), *parts):
                self.wfile.write(part)

    def handle(self) -> None:
        messages = self._messages()
        for keys, _ in messages:
            if "notice" in keys:
                self.server.notices.add(keys["notice"])
            else:
                self._launch(Heard(msgspec.convert(keys, Question)), messages)
            return

    def _launch(self, heard: Heard, messages: Iterator[tuple[dict[str, Any], bytes]]) -> None:
        self._answer(room := self.server.choice.room_for(heard.question))
        problem: str | None = "its process ended during the launch"
        reply: tuple[int, *tuple[bytes, ...]] = (0,)
        for keys, data in messages:
            if "parameter" in keys:
                heard.parameters.append(data)
            elif "memory" in keys:
                heard.blocks[keys["memory"]] = Block(keys["memory"], data, data, bool(keys["exact"]))
            elif "missed" in keys:
                heard.missed[keys["missed"]] = keys["size"]
            elif "variable" in keys:
                heard.variables[keys["variable"]] = data
            elif "result" in keys:
                block = heard.blocks[keys["result"]]
                block.after = block.before if data == block.before else data
            else:
                problem = keys.get("problem") or self._ended(heard, keys.get("run"), data)
                if "run" in keys:
                    error = f"`{heard.question.launch}` cannot run on the CPU: {problem}".encode()
                    reply = (
                        (len(error), error) if problem else (0, *(it.after for it in heard.blocks.values()))
                    )
                break
        if room > 0:
            self.server.choice.take(heard, problem)
        self._answer(*reply)

    def _ended(self, heard: Heard, entry: str | None, ptx: bytes) -> str | None:
        try:
            if heard.question.triton:
                heard.parameters = [data for _, data in heard.question.triton.typed()]
            return run_hosted(heard, entry, ptx.decode(), self.server.machine) if entry else None
        except Unplannable as problem:
            return str(problem)


def listen(
    command: Sequence[str], choice: Choice, machine: Machine, gpu: GpuInfo | None, cupti: str | None
) -> tuple[int, set[str]]:
    """The command's exit status, and what its processes gave notice of."""
    with (
        tempfile.TemporaryDirectory(prefix="kernpatch-") as scratch,
        tempfile.TemporaryDirectory(prefix="kernpatch-", dir="/tmp") as short,
    ):
        address = Path(short, "socket")  # its path has room for 107 bytes
        environment = _environment(Path(scratch), address, gpu, cupti)
        with Session(address, choice, machine) as session:
            threading.Thread(target=session.serve_forever, args=(0.02,)).start()
            try:
                status = _run(command, environment)
            finally:
                session.shutdown()
    if session.failure:
        raise session.failure
    return status, session.notices


def _environment(scratch: Path, address: Path, gpu: GpuInfo | None, cupti: str | None) -> dict[str, str]:
    if "CUDA_INJECTION64_PATH" in os.environ:
        raise KernpatchError(
            "CUDA_INJECTION64_PATH is set: another tool is attached, and CUPTI takes only one"
        )
    paths = filter(None, (str(_HERE / "hook"), os.environ.get("PYTHONPATH")))
    added = {"KERNPATCH_RECORDER": str(address), "PYTHONPATH": os.pathsep.join(paths)}
    added["CUDA_INJECTION64_PATH"] = str(_injection(scratch))
    added |= {"KERNPATCH_CUPTI": cupti} if cupti else {}
    if gpu is None:  # what Triton would learn about the card's speed is false
        added |= {"KERNPATCH_NO_GPU": "1", "TRITON_CACHE_DIR": str(scratch / "triton")}
    elif os.environ.keys().isdisjoint(_ALLOCATOR):  # PyTorch's own puts many tensors in one block
        added[_ALLOCATOR[0]] = "backend:cudaMallocAsync"
    return {**os.environ, **added}


def _injection(scratch: Path) -> Path:
    library = scratch / "recorder.so"
    flags = [
        "-O1",
        "-w",
        "-shared",
        "-fPIC",
        "-pthread",
        "-o",
        str(library),
        str(_HERE / "injection.c"),
        "-ldl",
    ]
    status, log = run_program([*find_compiler(), *flags], 120, "")
    if status != 0:
        raise Unavailable(f"the C compiler cannot build the recorder: {log.partition(chr(10))[0]}")
    return library


def _run(command: Sequence[str], environment: dict[str, str]) -> int:
    try:
        process = subprocess.Popen(command, env=environment)
    except OSError as error:
        raise KernpatchError(f"cannot run `{command[0]}`: {error.strerror}") from None
    with process, _passing_on(process):
        status = process.wait()
    return 128 - status if status < 0 else status


@contextmanager
def _passing_on(process: "subprocess.Popen[bytes]") -> Iterator[None]:
    """A server that Ctrl-C ends still has its launches kept. The terminal itself sends it that signal."""
    handlers = {signal.SIGINT: lambda *_: None, signal.SIGTERM: lambda *_: process.terminate()}
    is_main = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, it) for number, it in handlers.items() if is_main}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)

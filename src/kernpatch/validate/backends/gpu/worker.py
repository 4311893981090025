"""The process that holds the CUDA context. After a fault the context is useless, so the process ends."""

import mmap
import os
import socket
import statistics
import sys
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from kernpatch.validate.backends.contract import check_gpu
from kernpatch.validate.backends.driver import gpu_info
from kernpatch.validate.backends.gpu.device import CudaError, GpuDevice, Kernel
from kernpatch.validate.backends.gpu.requests import Contract, Work, receive, send
from kernpatch.validate.backends.launching import argument_bytes, tables_of, too_much_shared
from kernpatch.validate.backends.protocol import Fault, FaultKind, Unsupported

MAX_KERNELS = 128
MIN_REPLAYS, MAX_REPLAYS, TIMING_MILLISECONDS = 3, 25, 100

_FAULTS: dict[int, FaultKind] = {
    1: "launch",  # invalid value
    9: "launch",  # invalid configuration
    700: "bounds",
    701: "launch",  # out of resources
    702: "hang",
    710: "trap",  # a failed assertion
    716: "misaligned",
    717: "bounds",  # invalid address space
    719: "trap",
    720: "launch",  # too many blocks for a cooperative launch
}
Variables = dict[str, tuple[int, NDArray[np.uint8]]]  # each one's address and first contents


class Worker:
    def __init__(self) -> None:
        self.device = GpuDevice()
        self._stream = self.device.stream()
        self._kernels: dict[tuple[str, str], tuple[Kernel, Variables]] = {}

    def _load(self, work: Work) -> tuple[Kernel, Variables]:
        key = work.launch.ptx, work.launch.entry
        if key not in self._kernels:
            if len(self._kernels) == MAX_KERNELS:
                self._kernels.clear()
                self.device.unload()
            self._kernels[key] = self.device.load(*key, work.launch.cubin), {}
        kernel, variables = self._kernels[key]
        for name, size in work.variables.items():
            if name not in variables and (address := kernel.variable(name)):
                variables[name] = address, np.empty(size, np.uint8)
                self.device.download(*variables[name])
        return kernel, variables

    def do(self, work: Work, arena: NDArray[np.uint8]) -> Fault | float | None:
        launch, device, info = work.launch, self.device, gpu_info()
        kernel, variables = self._load(work)
        if info and (reason := too_much_shared(kernel.static_shared + launch.shared, info.max_shared)):
            if launch.shared_limit is None:
                raise Unsupported(reason)
            return Fault("launch", reason)
        base = device.allocate(work.size)
        addresses = {name: base + start for name, start in work.starts.items()}
        arguments = [argument_bytes(arg, addresses) for arg in launch.args]
        for name, table in tables_of(launch).items():
            entries = np.frombuffer(argument_bytes(table.contents, addresses), np.uint8)
            arena[work.starts[name] :][: entries.size] = entries

        def reset_variables() -> None:
            for name, (address, contents) in variables.items():
                device.upload(address, contents)
                if name in launch.symbols and (given := argument_bytes(launch.symbols[name], addresses)):
                    device.upload(address, np.frombuffer(given[: contents.size], np.uint8))

        def start() -> None:
            kernel.launch(launch.grid, launch.block, launch.shared, arguments, self._stream)

        device.upload(base, arena)
        if work.timed:
            return self._time(work, base, start, reset_variables)
        reset_variables()
        start()
        self._stream.synchronise(launch.seconds)
        device.download(base, arena)
        return None

    def _time(
        self, work: Work, base: int, start: Callable[[], None], reset_variables: Callable[[], None]
    ) -> float:
        """Every replay starts from the same inputs. The first one only warms up."""
        original = self.device.allocate(work.size)
        self.device.copy(original, base, work.size)
        replay = self._stream.capture(start)
        times: list[float] = []
        while len(times) <= MIN_REPLAYS or (len(times) <= MAX_REPLAYS and sum(times) < TIMING_MILLISECONDS):
            self.device.copy(base, original, work.size)
            reset_variables()
            times.append(self._stream.milliseconds(replay, work.launch.seconds))
        return statistics.median(times[1:])

    def answer(self, request: Work | Contract, descriptors: list[int]) -> tuple[object, bool]:
        """The reply, and whether this process can go on."""
        try:
            if isinstance(request, Contract):
                return check_gpu(self.device), True
            return self.do(request, np.frombuffer(mmap.mmap(descriptors[0], request.size), np.uint8)), True
        except Unsupported as error:
            return error, True
        except TimeoutError:
            assert isinstance(request, Work)
            return Fault("hang", f"still running after {request.launch.seconds:g} s"), False
        except CudaError as error:
            if error.status == 2:
                return Unsupported(f"the GPU ran out of memory: {error}"), False
            return Fault(_FAULTS.get(error.status, "crash"), f"the GPU reports {error}"), False
        finally:
            for descriptor in descriptors:
                os.close(descriptor)


def serve(channel: socket.socket) -> None:
    worker = Worker()
    while True:
        try:
            reply, usable = worker.answer(*receive(channel))
        except EOFError:
            return
        send(channel, (reply, usable))
        if not usable:
            return
        worker.device.release()


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
    os._exit(0)  # an orderly exit would wait for a kernel that hangs

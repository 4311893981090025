"""The GPU as the worker uses it. This is the only module that imports CuPy."""

import re
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from kernpatch.validate.backends.driver import gpu_info
from kernpatch.validate.backends.protocol import Dim3, Unsupported

CudaError = (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)

_NOT_READY = 600
_PTX_VERSION = re.compile(r"^\s*\.version\s+(\d+)\.(\d+)", re.M)


def _for_driver(ptx: str) -> str:
    """A driver refuses a newer PTX version outright, though compilers seldom use anything new in it."""
    info, found = gpu_info(), _PTX_VERSION.search(ptx)
    if info is None or found is None:
        return ptx
    major, minor = info.cuda
    newest = major - 4, minor - (major == 12 and minor > 5)
    if (int(found[1]), int(found[2])) <= newest:
        return ptx
    return _PTX_VERSION.sub(f".version {newest[0]}.{newest[1]}", ptx, count=1)


class Kernel:
    def __init__(self, ptx: str, entry: str, cubin: bytes | None) -> None:
        cooperative = "%envreg1" in ptx  # where a cooperative launch tells the grid to synchronise
        failure: Exception | None = None
        # The driver takes only ASCII, which the paths in `.file` lines may not be.
        for suffix, code in ((".cubin", cubin), (".ptx", _for_driver(ptx).encode("ascii", "replace"))):
            if code is None:
                continue
            with tempfile.NamedTemporaryFile(suffix=suffix) as file:
                file.write(code)
                file.flush()
                try:
                    self._module = cupy.RawModule(path=file.name, enable_cooperative_groups=cooperative)
                    self._function = self._module.get_function(entry)
                    self.static_shared: int = self._function.shared_size_bytes
                    return
                except CudaError as error:
                    failure = error
        raise Unsupported(f"the driver cannot load the kernel: {failure}")

    def variable(self, name: str) -> int | None:
        """Its address, unless the compiler removed it."""
        try:
            return int(self._module.get_global(name).ptr)
        except CudaError:
            return None

    def launch(
        self, grid: Dim3, block: Dim3, shared: int, arguments: Sequence[bytes], stream: "Stream"
    ) -> None:
        if shared > self._function.max_dynamic_shared_size_bytes:
            self._function.max_dynamic_shared_size_bytes = shared
        # CuPy passes a one-element array by value, so no scalar's type is ever guessed.
        values = tuple(np.frombuffer(argument, f"V{len(argument)}") for argument in arguments)
        with stream.handle:
            self._function(tuple(grid), tuple(block), values, shared_mem=shared)


class Stream:
    def __init__(self) -> None:
        self.handle: Any = cupy.cuda.Stream(non_blocking=True)

    @property
    def idle(self) -> bool:
        # `Stream.done` takes a kernel's fault for work in progress.
        if cupy.cuda.runtime.streamQuery(self.handle.ptr) == _NOT_READY:
            return False
        self.handle.synchronize()  # raises the fault, if there was one
        return True

    def synchronise(self, seconds: float = 60.0) -> None:
        """Raises TimeoutError where the driver's own call would never return."""
        start = time.monotonic()
        while not self.idle:
            waited = time.monotonic() - start
            if waited > seconds:
                raise TimeoutError
            if waited > 0.002:
                time.sleep(min(waited / 20, 0.01))

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Record `work` as a graph without running it. The result replays it."""
        self.handle.begin_capture()
        try:
            work()
        finally:
            graph = self.handle.end_capture()
        return lambda: graph.launch(self.handle)

    def milliseconds(self, work: Callable[[], None], seconds: float) -> float:
        start = self.handle.record()
        work()
        end = self.handle.record()
        self.synchronise(seconds)
        return float(cupy.cuda.get_elapsed_time(start, end))

    def close(self) -> None:
        self.handle = None  # CuPy destroys a stream with its last reference


class GpuDevice:
    """Copies and fills are complete when they return."""

    def __init__(self) -> None:
        self._memory: list[Any] = []
        self._copies = Stream()

    def capability(self) -> tuple[int, int]:
        return divmod(int(cupy.cuda.Device().compute_capability), 10)

    def allocate(self, size: int) -> int:
        try:
            self._memory.append(cupy.cuda.alloc(size))
        except MemoryError:
            raise Unsupported(f"the GPU has no {size >> 20} MB free") from None
        return int(self._memory[-1].ptr)

    def release(self) -> None:
        """Free every allocation."""
        self._memory.clear()
        pool = cupy.get_default_memory_pool()
        if pool.total_bytes() > 256 << 20:
            pool.free_all_blocks()

    def fill(self, address: int, byte: int, size: int) -> None:
        cupy.cuda.runtime.memsetAsync(address, byte, size, self._copies.handle.ptr)
        self._copies.handle.synchronize()

    def copy(self, to: int, source: int, size: int) -> None:
        cupy.cuda.runtime.memcpyAsync(
            to, source, size, cupy.cuda.runtime.memcpyDefault, self._copies.handle.ptr
        )
        self._copies.handle.synchronize()

    def upload(self, address: int, data: NDArray[np.uint8]) -> None:
        self.copy(address, data.ctypes.data, data.size)

    def download(self, address: int, into: NDArray[np.uint8]) -> None:
        self.copy(into.ctypes.data, address, into.size)

    def stream(self) -> Stream:
        return Stream()

    def load(self, ptx: str, entry: str, cubin: bytes | None = None) -> Kernel:
        return Kernel(ptx, entry, cubin)

    def unload(self) -> None:
        """CuPy keeps every module that it has loaded. Kernels loaded before this call must be dropped."""
        cupy.clear_memo()

"""What a backend must be able to do. `kernpatch doctor` shows these checks, and the tests run them."""

import struct
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from kernpatch.model.errors import Unavailable
from kernpatch.validate.backends import open_backend
from kernpatch.validate.backends.arena import Arena, raw
from kernpatch.validate.backends.driver import GpuInfo, gpu_info
from kernpatch.validate.backends.gpu.backend import GpuBackend
from kernpatch.validate.backends.gpu.requests import Contract
from kernpatch.validate.backends.protocol import Backend, Buffer, Launch, Unsupported, Value

if TYPE_CHECKING:
    from kernpatch.validate.backends.gpu.device import GpuDevice, Stream

__all__ = ["Check", "GpuInfo", "gpu_info", "run_contract"]

NAMES = ("allocate", "fill and copy", "streams", "synchronise", "graph", "capability", "kernel")

# y[i] = 2 * x[i] + 1, after waiting for `delay` clock cycles.
_PTX = """
.version 6.0
.target sm_60
.address_size 64
.visible .entry affine(.param .u64 x, .param .u64 y, .param .u64 delay)
{
    .reg .pred %waiting;
    .reg .b32 %i, %value;
    .reg .b64 %x, %y, %now, %end;
    ld.param.u64 %x, [x];
    ld.param.u64 %y, [y];
    ld.param.u64 %end, [delay];
    mov.u64 %now, %clock64;
    add.u64 %end, %end, %now;
WAIT:
    mov.u64 %now, %clock64;
    setp.lt.u64 %waiting, %now, %end;
    @%waiting bra WAIT;
    mov.u32 %i, %tid.x;
    mad.wide.u32 %x, %i, 4, %x;
    mad.wide.u32 %y, %i, 4, %y;
    ld.u32 %value, [%x];
    mad.lo.u32 %value, %value, 2, 1;
    st.u32 [%y], %value;
    ret;
}
"""
_COUNT = 64
_INPUT = np.arange(_COUNT, dtype=np.uint32)
_SIZES = (1, 100, 4097)
_LONG_DELAY = 400_000_000  # about a fifth of a second


@dataclass(frozen=True)
class Check:
    name: str
    result: Literal["passed", "failed", "skipped"]
    detail: str


def run_contract(name: Literal["gpu", "cpu"], cache: Path | None = None) -> list[Check]:
    """One check for each of NAMES. A backend that cannot be opened has them all skipped."""
    try:
        backend = open_backend(name, cache)
    except Unavailable as error:
        return [Check(check, "skipped", str(error)) for check in NAMES]
    with closing(backend):
        try:
            checks: list[Check] = backend.ask(Contract()) if isinstance(backend, GpuBackend) else _check_cpu()
        except Unsupported as error:
            return [Check(check, "failed", str(error)) for check in NAMES]
        return [*checks, _attempt("kernel", partial(_kernel, backend))]


def _attempt(name: str, check: Callable[[], str]) -> Check:
    try:
        return Check(name, "passed", check())
    except Exception as error:  # whatever goes wrong is the check's finding
        return Check(name, "failed", str(error) or type(error).__name__)


def _require(condition: object, failure: str) -> None:
    if not condition:
        raise AssertionError(failure)


def _aligned(addresses: list[int]) -> str:
    _require(all(address % 64 == 0 for address in addresses), "an allocation is not 64-byte aligned")
    _require(len(set(addresses)) == len(addresses), "two allocations share an address")
    return "64-byte aligned"


def _kernel(backend: Backend) -> str:
    args: list[Buffer | Value] = [Buffer("x", _INPUT), Buffer("y", np.zeros_like(_INPUT)), Value(bytes(8))]
    run = backend.run(Launch(_PTX, "affine", (1, 1, 1), (_COUNT, 1, 1), 0, args))
    _require(not run.faults, "; ".join(fault.message for fault in run.faults))
    _require(np.array_equal(run.buffers["y"], 2 * _INPUT + 1), "the kernel gave wrong values")
    return "a small kernel gives the right values"


def _check_cpu() -> list[Check]:
    def allocate() -> str:
        arena = Arena()
        starts = [arena.allocate(size) for size in _SIZES]
        with arena:
            return _aligned([arena.view(start, 1).ctypes.data for start in starts])

    def copy() -> str:
        arena = Arena()
        filled, copied = arena.allocate(_INPUT.nbytes), arena.allocate(_INPUT.nbytes)
        with arena:
            arena.write(filled, np.broadcast_to(np.uint32(7), _COUNT))
            arena.write(copied, _INPUT)
            _require((arena.read(filled, _INPUT.dtype, _INPUT.shape) == 7).all(), "a fill did not read back")
            _require(
                (arena.read(copied, _INPUT.dtype, _INPUT.shape) == _INPUT).all(), "a copy did not read back"
            )
        return "both ways"

    return [
        _attempt("allocate", allocate),
        _attempt("fill and copy", copy),
        Check("streams", "skipped", "the CPU backend has no streams"),
        Check("synchronise", "skipped", "a launch on the CPU is over when it returns"),
        Check("graph", "skipped", "graphs serve timing, and the CPU backend gives no timings"),
        Check("capability", "skipped", "there is no driver to compare with"),
    ]


class _GpuChecks:
    def __init__(self, device: "GpuDevice") -> None:
        self._device = device

    def _new(self, data: NDArray[np.uint32]) -> int:
        address = self._device.allocate(data.nbytes)
        self._device.upload(address, raw(data))
        return address

    def _holds(self, address: int, wanted: NDArray[np.uint32] | int) -> bool:
        found = np.empty_like(_INPUT)
        self._device.download(address, raw(found))
        return bool((found == wanted).all())

    def _work(self, stream: "Stream", delay: int = 0) -> tuple[Callable[[], None], int, int]:
        """A launch that has not started, with the addresses of its input and output."""
        kernel, x, y = self._device.load(_PTX, "affine"), self._new(_INPUT), self._new(0 * _INPUT)
        arguments = [struct.pack("<Q", word) for word in (x, y, delay)]
        return partial(kernel.launch, (1, 1, 1), (_COUNT, 1, 1), 0, arguments, stream), x, y

    def allocate(self) -> str:
        return _aligned([self._device.allocate(size) for size in _SIZES])

    def fill_and_copy(self) -> str:
        address = self._new(_INPUT)
        _require(self._holds(address, _INPUT), "a copy did not read back")
        self._device.fill(address, 7, _INPUT.nbytes)
        _require(self._holds(address, 0x07070707), "a fill did not read back")
        return "both ways"

    def streams(self) -> str:
        streams = [self._device.stream(), self._device.stream()]
        works = [self._work(stream) for stream in streams]
        for start, _, _ in works:
            start()
        for stream, (_, _, y) in zip(streams, works, strict=True):
            stream.synchronise()
            _require(self._holds(y, 2 * _INPUT + 1), "a stream's kernel gave wrong values")
            stream.close()
            stream.close()
        return "two side by side; closing twice is harmless"

    def synchronise(self) -> str:
        stream = self._device.stream()
        start, _, y = self._work(stream, _LONG_DELAY)
        start()
        pending = not stream.idle
        stream.synchronise()
        _require(stream.idle and self._holds(y, 2 * _INPUT + 1), "work was still pending afterwards")
        return "drains pending work" if pending else "the work was done; launches block here"

    def graph(self) -> str:
        stream = self._device.stream()
        start, x, y = self._work(stream)
        replay = stream.capture(start)
        stream.synchronise()
        _require(self._holds(y, 0), "the kernel ran during capture")
        for data in (_INPUT + 5, _INPUT * 3):
            self._device.upload(x, raw(data))
            replay()
            stream.synchronise()
            _require(self._holds(y, 2 * data + 1), "a replay did not see its new input")
        return "does not run during capture, and sees new input on replay"

    def capability(self) -> str:
        info, found = gpu_info(), self._device.capability()
        _require(
            info and info.capability == found, f"CuPy reports {found}, the driver {info and info.capability}"
        )
        return f"{found[0]}.{found[1]}, as the driver says"


def check_gpu(device: "GpuDevice") -> list[Check]:
    """Runs in the worker, on the device that it launches kernels on."""
    checks = _GpuChecks(device)
    return [_attempt(name, getattr(checks, name.replace(" ", "_"))) for name in NAMES[:-1]]

"""Triton's launches are heard in Python, which knows their types and constexprs. With no GPU, kernpatch runs them."""

from __future__ import annotations

import ctypes
import json
import math
import os
import socket
import struct
import sys
import threading
import zlib
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

from . import has_no_gpu
from .in_torch import CAPABILITY, MULTIPROCESSORS, SHARED_BYTES

_ADDRESS = os.environ.get("KERNPATCH_RECORDER", "")
_NO_MORE_OF_KERNEL = -1
_PLAIN = (int, float, str, type(None))
_settled: set[Any] = set()
_tuning = threading.local()


class _Channel:
    """session.py has the protocol. The program goes on if kernpatch is gone."""

    def __init__(self) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        with suppress(OSError):
            self.socket.connect(_ADDRESS)

    def send(self, data: Any = b"", **keys: Any) -> None:
        with suppress(OSError):
            self.socket.sendall(json.dumps({**keys, "bytes": len(data)}).encode() + b"\n")
            self.socket.sendall(data)

    def fill(self, view: memoryview) -> bool:
        with suppress(OSError):
            while view and (count := self.socket.recv_into(view)):
                view = view[count:]
        return not view

    def answer(self) -> int:
        data = bytearray(8)
        return int(struct.unpack("<q", data)[0]) if self.fill(memoryview(data)) else _NO_MORE_OF_KERNEL


class _Driver:
    """As much of one as Triton needs to compile."""

    def __init__(self, target: Any) -> None:
        card = {"max_shared_mem": SHARED_BYTES, "multiprocessor_count": MULTIPROCESSORS, "warpSize": 32}
        self.utils = SimpleNamespace(get_device_properties=lambda device: {**card, "max_num_regs": 65536})
        self.utils.load_binary = lambda *given: (
            0,
            0,
            32,
            0,
            1024,
        )  # for wrappers that size a grid by registers
        self.launcher_cls = lambda *given: None
        self.get_current_target = lambda: target
        self.get_current_device = self.get_current_stream = lambda *given: 0
        self.get_active_torch_device = lambda: sys.modules["torch"].device("cpu")


def patch(triton: Any) -> None:
    run, bench = triton.JITFunction.run, triton.runtime.Autotuner._bench

    def hosted(self: Any, *given: Any, grid: Any, warmup: bool, **named: Any) -> Any:
        if warmup:
            return run(self, *given, grid=grid, warmup=warmup, **named)
        return _Launch(run, self, grid, given, named).hosted()

    def watched(self: Any, *given: Any, grid: Any, warmup: bool, **named: Any) -> Any:
        key = id(self) in _settled or (id(self), *map(_key, given), *map(_key, named.values()))
        if key is True or key in _settled or warmup or getattr(_tuning, "busy", False):
            return run(self, *given, grid=grid, warmup=warmup, **named)
        return _Launch(run, self, grid, given, named).watched(key)

    def tuned(self: Any, *given: Any, **named: Any) -> Any:
        _tuning.busy = True
        try:
            return bench(self, *given, **named)
        finally:
            _tuning.busy = False

    if has_no_gpu():
        from triton.backends.compiler import GPUTarget

        triton.runtime.driver.set_active(_Driver(GPUTarget("cuda", 10 * CAPABILITY[0] + CAPABILITY[1], 32)))
        triton.JITFunction.run = hosted
        triton.runtime.Autotuner._bench = lambda *given, **named: [0.0] * 3  # it then takes the first
    else:
        triton.JITFunction.run, triton.runtime.Autotuner._bench = watched, tuned


def _key(value: Any) -> Any:
    """Equal for arguments that differ only in their data."""
    if isinstance(value, _PLAIN):
        return value
    return (value.shape, value.dtype) if hasattr(value, "untyped_storage") else type(value)


def _constant(value: Any) -> dict[str, Any] | None:
    value = value.value if type(value).__name__ == "constexpr" else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"special": str(value)}
    if isinstance(value, tuple):
        items = list(map(_constant, value))
        return None if None in items else {"items": items}
    return (
        {"value": value}
        if isinstance(value, _PLAIN)
        else {"dtype": value.name}
        if hasattr(value, "is_floating")
        else None
    )


def _flat(name: str, kind: Any, value: Any) -> list[tuple[str, str, Any]]:
    if isinstance(kind, str):
        return [] if kind == "constexpr" else [(name, kind, value)]
    return [it for at, pair in enumerate(zip(kind, value)) for it in _flat(f"{name}[{at}]", *pair)]  # noqa: B905


class _Launch:
    def __init__(
        self, run: Any, function: Any, grid: Any, given: tuple[Any, ...], named: dict[str, Any]
    ) -> None:
        self._function = function
        self._start = partial(run, function, *given, grid=grid, warmup=False, **named)
        self._kernel = run(function, *given, grid=grid, warmup=True, **named)
        self._values = {it.name: it.default for it in function.params}
        self._values.update(zip(function.arg_names, given))  # noqa: B905
        self._values.update((name, it) for name, it in named.items() if name in self._values)
        self._grid = [int(it) for it in (*(grid(self._values) if callable(grid) else grid), 1, 1)[:3]]
        kinds = self._kernel.src.signature
        self._arguments = [it for name, kind in kinds.items() for it in _flat(name, kind, self._values[name])]
        tensors = [getattr(it, "base", it) for _, kind, it in self._arguments if kind[0] == "*"]
        storages = [it.untyped_storage() for it in tensors if hasattr(it, "untyped_storage")]
        self._storages = {it.data_ptr(): it for it in storages if it.nbytes()}

    def _ask(self, channel: _Channel, captured: bool = False) -> int:
        function, source, made = self._function, self._kernel.src, self._kernel.metadata
        aligned = {function.arg_names[path[0]] for path, own in source.attrs.items() if own}
        description = {
            "file": function.fn.__code__.co_filename,
            "module": function.fn.__module__,
            "line": function.fn.__code__.co_firstlineno,
            "arguments": [
                [name, kind, name in aligned, _number(kind, it)] for name, kind, it in self._arguments
            ],
            "constexprs": {
                name: _constant(self._values[name])
                for name, it in source.signature.items()
                if it == "constexpr"
            },
            "constants": {name: _constant(it) for (name, _), (it, _) in function.used_global_vals.items()},
            "num_warps": made.num_warps,
            "num_stages": made.num_stages,
        }
        channel.send(
            launch=function.fn.__name__,
            grid=self._grid,
            block=[32 * made.num_warps, 1, 1],
            shared=made.shared,
            key=str(zlib.crc32(repr(([*map(_key, self._values.values())], self._grid)).encode())),
            captured=captured,
            triton=description,
        )
        return channel.answer()

    def watched(self, key: Any) -> Any:
        """On a GPU."""
        torch = sys.modules.get("torch")
        captured = bool(torch and torch.cuda.is_current_stream_capturing())
        _settled.update([] if captured else [key])
        channel = _Channel()
        with channel.socket:
            if (room := self._ask(channel, captured)) == _NO_MORE_OF_KERNEL:
                _settled.add(id(self._function))
            if room <= 0:
                return self._start()
            if sum(it.nbytes() for it in self._storages.values()) > room:
                for address, storage in self._storages.items():
                    channel.send(missed=address, size=storage.nbytes())
                self._storages = {}
            for address, storage in self._storages.items():
                channel.send(_bytes(copy := storage.cpu()), memory=address, exact=True)
            result = self._start()
            for address, storage in self._storages.items():
                channel.send(_bytes(copy := storage.cpu()), result=address)  # noqa: F841 (it outlives the view)
            channel.send(done=True)
            channel.answer()
            return result

    def hosted(self) -> Any:
        """kernpatch runs it on the CPU, and sends the memory back."""
        channel = _Channel()
        with channel.socket:
            self._ask(channel)
            for address, storage in self._storages.items():
                channel.send(_bytes(storage), memory=address, exact=True)
            channel.send(self._kernel.asm["ptx"].encode(), run=self._kernel.metadata.name)
            if size := channel.answer():
                channel.fill(memoryview(text := bytearray(max(size, 0))))
                raise RuntimeError(
                    f"kernpatch record: {text.decode() or 'it has ended, and runs no more kernels'}"
                )
            for storage in self._storages.values():
                channel.fill(_bytes(storage))
        return self._kernel


def _number(kind: str, value: Any) -> Any:
    return value.data_ptr() if kind[0] == "*" else value if isinstance(value, (int, float)) else None


def _bytes(storage: Any) -> memoryview:
    """Of one in the host's memory, which must outlive the view."""
    return memoryview((ctypes.c_ubyte * storage.nbytes()).from_address(storage.data_ptr())).cast("B")

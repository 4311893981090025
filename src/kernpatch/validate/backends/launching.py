"""What both backends do with a launch before they run it."""

import re
import struct
from collections.abc import Iterable, Mapping, Sequence
from math import prod

from kernpatch.validate.backends.protocol import Buffer, Dim3, Fault, Launch, Value
from kernpatch.validate.backends.ptx.model import Function

MAX_THREADS = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)


def buffers_of(args: Sequence[Buffer | Value]) -> dict[str, Buffer]:
    """Every buffer, those inside structs too. Two arguments with one name are the same memory."""
    found: dict[str, Buffer] = {}
    for arg in args:
        for buffer in [arg] if isinstance(arg, Buffer) else arg.pointers.values():
            found.setdefault(buffer.name, buffer)
    return found


def argument_bytes(arg: Buffer | Value, addresses: Mapping[str, int]) -> bytes:
    if isinstance(arg, Buffer):
        return struct.pack("<Q", addresses[arg.name])
    data = bytearray(arg.data)
    for offset, buffer in arg.pointers.items():
        struct.pack_into("<Q", data, offset, addresses[buffer.name])
    return bytes(data)


def find_symbol(name: str, declared: Iterable[str]) -> str | None:
    """The PTX's name for a variable, which is mangled if it is static or in a namespace."""
    parts = "".join(f"L?{len(part)}{re.escape(part)}" for part in name.split("::"))
    mangled = re.compile(rf"_Z.*{parts}E?")
    found = [symbol for symbol in declared if symbol == name or mangled.fullmatch(symbol)]
    return name if name in found else found[0] if len(found) == 1 else None


def refusal(launch: Launch, entry: Function) -> Fault | None:
    """Why a GPU would not start this launch."""
    reason = _bad_shape(launch, entry) or _bad_arguments(launch, entry)
    return Fault("launch", reason) if reason else None


def too_much_shared(static: int, dynamic: int, limit: int) -> Fault | None:
    if static + dynamic <= limit:
        return None
    return Fault(
        "launch", f"a block asks for {static + dynamic} bytes of shared memory; the limit is {limit}"
    )


def _bad_shape(launch: Launch, entry: Function) -> str | None:
    shapes: list[tuple[str, Dim3, Dim3]] = [
        ("grid", launch.grid, MAX_GRID),
        ("block", launch.block, MAX_BLOCK),
    ]
    for what, shape, limits in shapes:
        for axis, size, limit in zip("xyz", shape, limits, strict=True):
            if not 1 <= size <= limit:
                return f"{what}.{axis} is {size}; it must be from 1 to {limit}"
    threads = prod(launch.block)
    if threads > MAX_THREADS:
        return f"a block has {threads} threads; the limit is {MAX_THREADS}"
    if (most := entry.directives.get("maxntid")) and threads > prod(most):
        return f"a block has {threads} threads; the kernel's __launch_bounds__ allow {prod(most)}"
    if (wanted := entry.directives.get("reqntid")) and tuple(launch.block) != (*wanted, 1, 1)[:3]:
        return f"the block is {launch.block}; the kernel requires {(*wanted, 1, 1)[:3]}"
    if launch.shared < 0:
        return f"the dynamic shared size is {launch.shared}"
    return None


def _bad_arguments(launch: Launch, entry: Function) -> str | None:
    if len(launch.args) != len(entry.parameters):
        return f"the kernel takes {len(entry.parameters)} arguments, not {len(launch.args)}"
    for number, (arg, parameter) in enumerate(zip(launch.args, entry.parameters, strict=True), 1):
        size = 8 if isinstance(arg, Buffer) else len(arg.data)
        if size != parameter.size:
            return f"argument {number} has {size} bytes; the kernel takes {parameter.size}"
        if isinstance(arg, Value) and any(not 0 <= offset <= size - 8 for offset in arg.pointers):
            return f"argument {number} has a pointer outside its {size} bytes"
    return None

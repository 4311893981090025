"""What both backends do with a launch before they run it."""

import re
import struct
from collections.abc import Iterable, Mapping
from functools import lru_cache
from math import prod

from kernpatch.validate.backends.protocol import (
    MAX_SHARED,
    SHARED_BY_DEFAULT,
    Buffer,
    Dim3,
    Fault,
    Launch,
    Table,
    Value,
)
from kernpatch.validate.backends.ptx.model import Variable
from kernpatch.validate.backends.ptx.parser import parse_body, parse_module

MAX_THREADS = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_LOCAL = 512 << 10
_REGISTERS = 16384  # in each quarter of a multiprocessor; a warp lives in one


def buffers_of(launch: Launch) -> dict[str, Buffer]:
    """Every buffer, those inside structs and tables too. Two with one name are the same memory."""
    found: dict[str, Buffer] = {}
    for holder in _holders(launch):
        for buffer in [holder] if isinstance(holder, Buffer) else holder.pointers.values():
            found.setdefault(buffer.name, buffer)
    return found


def tables_of(launch: Launch) -> dict[str, Table]:
    return {it.name: it for own in _holders(launch) if isinstance(own, Value) for it in own.tables.values()}


def _holders(launch: Launch) -> list[Buffer | Value]:
    found = [*launch.args, *launch.symbols.values()]
    for holder in found:
        found += [it.contents for it in holder.tables.values()] if isinstance(holder, Value) else []
    return found


def argument_bytes(arg: Buffer | Value, addresses: Mapping[str, int]) -> bytes:
    if isinstance(arg, Buffer):
        return struct.pack("<Q", addresses[arg.name] + arg.skip)
    data = bytearray(arg.data)
    for offset, buffer in arg.pointers.items():
        struct.pack_into("<Q", data, offset, addresses[buffer.name] + buffer.skip)
    for offset, table in arg.tables.items():
        struct.pack_into("<Q", data, offset, addresses[table.name])
    return bytes(data)


def find_symbol(name: str, declared: Iterable[str]) -> str | None:
    """The PTX's name for a variable, which is mangled if it is static or in a namespace."""
    parts = "".join(f"L?{len(part)}{re.escape(part)}" for part in name.split("::"))
    mangled = re.compile(rf"_Z.*{parts}E?")
    found = [symbol for symbol in declared if symbol == name or mangled.fullmatch(symbol)]
    return name if name in found else found[0] if len(found) == 1 else None


def refusal(launch: Launch) -> Fault | None:
    """Why a GPU would not start this launch."""
    reason = (
        bad_shape(launch.grid, launch.block, launch.shared) or _bad_arguments(launch) or past_limits(launch)
    )
    return Fault("launch", reason) if reason else None


def bad_shape(grid: Dim3, block: Dim3, shared: int) -> str | None:
    """What no kernel can be launched with."""
    for what, shape, limits in (("grid", grid, MAX_GRID), ("block", block, MAX_BLOCK)):
        for axis, size, limit in zip("xyz", shape, limits, strict=True):
            if not 1 <= size <= limit:
                return f"{what}.{axis} is {size}; it must be from 1 to {limit}"
    if prod(block) > MAX_THREADS:
        return f"a block has {prod(block)} threads; the limit is {MAX_THREADS}"
    return f"the dynamic shared size is {shared}" if shared < 0 else None


def past_limits(launch: Launch) -> str | None:
    """What this kernel cannot be launched with, whatever its arguments."""
    directives, threads = parse_module(launch.ptx).entry(launch.entry).directives, prod(launch.block)
    if (most := directives.get("maxntid")) and threads > prod(most):
        return f"a block has {threads} threads; the kernel's __launch_bounds__ allow {prod(most)}"
    if (wanted := directives.get("reqntid")) and tuple(launch.block) != (*wanted, 1, 1)[:3]:
        return f"the block is {launch.block}; the kernel requires {(*wanted, 1, 1)[:3]}"
    if launch.shared_limit is None:
        return None
    if launch.registers and threads > (most_threads := threads_for(launch.registers)):
        return (
            f"a block has {threads} threads of {launch.registers} registers each; "
            f"a card has the registers for {most_threads}"
        )
    static, local = _declared_bytes(launch.ptx, launch.entry)
    if local > MAX_LOCAL:
        return f"a thread has {local} bytes of local memory; the limit is {MAX_LOCAL}"
    opted_in = launch.shared_limit > SHARED_BY_DEFAULT  # what the host then sets is the dynamic part alone
    return too_much_shared(launch.shared + static * (not opted_in), launch.shared_limit) or too_much_shared(
        launch.shared + static, MAX_SHARED
    )


def threads_for(registers: int) -> int:
    """The largest block that fits. Registers are handed out in eights."""
    return 4 * 32 * (_REGISTERS // (32 * -(-registers // 8) * 8))


def too_much_shared(size: int, limit: int) -> str | None:
    if size <= limit:
        return None
    hint = ", unless the host raises it with `cudaFuncSetAttribute`" * (limit == SHARED_BY_DEFAULT)
    return f"a block asks for {size} bytes of shared memory; the limit is {limit}{hint}"


@lru_cache(maxsize=64)
def _declared_bytes(ptx: str, entry: str) -> tuple[int, int]:
    """The static shared and the local memory that the kernel itself names."""
    module = parse_module(ptx)
    body = module.entry(entry).body or ""
    own = parse_body("".join(re.findall(r"\.(?:shared|local)\s+\.(?:align|[bsuf]\d)[^;]*;", body)))
    named = [it for it in module.variables.values() if re.search(rf"{re.escape(it.name)}\b", body)]
    variables = [it for it in (*own, *named) if isinstance(it, Variable) and not it.extern]
    shared, local = (sum(it.size for it in variables if it.space == space) for space in ("shared", "local"))
    return shared, local


def _bad_arguments(launch: Launch) -> str | None:
    entry = parse_module(launch.ptx).entry(launch.entry)
    if len(launch.args) != len(entry.parameters):
        return f"the kernel takes {len(entry.parameters)} arguments, not {len(launch.args)}"
    for number, (arg, parameter) in enumerate(zip(launch.args, entry.parameters, strict=True), 1):
        size = 8 if isinstance(arg, Buffer) else len(arg.data)
        if size != parameter.size:
            return f"argument {number} has {size} bytes; the kernel takes {parameter.size}"
        if isinstance(arg, Value) and any(not 0 <= offset <= size - 8 for offset in arg.pointers):
            return f"argument {number} has a pointer outside its {size} bytes"
    return None

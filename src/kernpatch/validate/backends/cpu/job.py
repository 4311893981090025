"""One attempt at a launch: lays out its memory, runs the runner on it, and reads the results."""

import ctypes
import signal
import struct
from collections import Counter
from dataclasses import dataclass
from math import inf, prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernpatch.validate.backends.arena import Arena
from kernpatch.validate.backends.cpu.layout import (
    FIRST_VARIABLE,
    GRID_REGION,
    PARAM_REGION,
    REGION_SHIFT,
    RESERVED_SHARED,
)
from kernpatch.validate.backends.cpu.program import Program
from kernpatch.validate.backends.cpu.runners import Runners
from kernpatch.validate.backends.cpu.structures import (
    EXIT_NO_MEMORY,
    SEEN,
    STORE,
    Job,
    Region,
    Report,
    State,
)
from kernpatch.validate.backends.launching import (
    argument_bytes,
    buffers_of,
    find_symbol,
    tables_of,
)
from kernpatch.validate.backends.protocol import (
    GREATER,
    LESS,
    MAX_SHARED,
    Extent,
    Fault,
    Launch,
    Line,
    Seen,
    Spot,
    Unsupported,
)

MAX_TRACKED_STORES = 1 << 24  # races are not looked for in a buffer with room for more
MAX_LOGGED_STORES = 1 << 20
# Large in every type and of either sign, so that neither a maximum nor a minimum hides both.
POISONS = (0x4B4B4B4B4B4B4B4B, 0xCBCBCBCBCBCBCBCB)
NAN_POISON = 0xFFFFFFFFFFFFFFFF  # which a factor of zero does not hide
_SCALARS = {"f32": "f4", "f64": "f8", "u16": "i2", "u32": "i4", "u64": "i8"}


@dataclass(frozen=True)
class Mode:
    workers: int
    together: bool = False  # all blocks at once, for kernels that wait on later blocks
    probe: int = 0  # the bytes that each buffer has when probing
    sample: int = 0  # how many blocks run, if not all
    poison: int = POISONS[0]


class Attempt:
    def __init__(self, program: Program, launch: Launch, mode: Mode) -> None:
        self.program, self.launch, self.mode = program, launch, mode
        self.buffers, self.tables = buffers_of(launch), tables_of(launch)
        self.first_buffer = FIRST_VARIABLE + len(program.layout.variables)
        self.dynamic_shared = max(
            launch.shared, MAX_SHARED if mode.probe and program.layout.has_dynamic else 0
        )
        self.crash: Fault | None = None
        self._arena = arena = Arena()
        self._contents: list[tuple[int, NDArray[Any] | bytes]] = []
        arena.allocate(ctypes.sizeof(Job))
        self.regions = (Region * (self.first_buffer + len(self.buffers) + len(self.tables)))()
        self._add_variables()
        self._add_buffers()
        self.job = self._describe()

    def _add(self, index: int, size: int, state: State, contents: NDArray[Any] | bytes) -> Region:
        if state == State.FRESH and size > MAX_TRACKED_STORES * self.program.narrowest_store["global"]:
            state = State.UNTRACKED
        elif state == State.FRESH and index in self.program.tracked:
            state = State.TRACKED
        region: Region = self.regions[index]
        region.start, region.size, region.state = self._arena.allocate(size), size, state
        self._contents.append((region.start, contents))
        return region

    def _add_variables(self) -> None:
        program, launch = self.program, self.launch
        indices = {name: i for i, name in enumerate((*self.buffers, *self.tables), self.first_buffer)}
        addresses = {name: index << REGION_SHIFT for name, index in indices.items()}
        for name, table in self.tables.items():
            data = argument_bytes(table.contents, addresses)
            self._add(indices[name], len(data), State.CONSTANT, data)
        parameters = b""
        for offset, arg in zip(program.offsets, launch.args, strict=True):
            parameters = parameters.ljust(offset, b"\x5a") + argument_bytes(arg, addresses)
        self._add(PARAM_REGION, len(parameters), State.CONSTANT, parameters)
        self._add(GRID_REGION, 64, State.UNTRACKED, b"")
        given = {
            find_symbol(name, program.layout.module.variables): argument_bytes(value, addresses)
            for name, value in launch.symbols.items()
        }
        self._first: dict[str, bytes] = {}
        for i, (variable, contents) in enumerate(
            zip(program.layout.variables, program.contents, strict=True)
        ):
            data = given.get(variable.name, b"")[: variable.size]
            state = State.CONSTANT if variable.space == "const" else State.FRESH
            self._first[variable.name] = data + contents[len(data) :]
            self._add(FIRST_VARIABLE + i, variable.size, state, self._first[variable.name])

    def _add_buffers(self) -> None:
        for index, buffer in enumerate(self.buffers.values(), self.first_buffer):
            data = buffer.data
            region = self._add(index, data.nbytes, State.PROBED if self.mode.probe else State.FRESH, data)
            if self.mode.probe:
                region.period, region.size = data.nbytes, max(self.mode.probe, data.nbytes)
                region.read_low = region.write_low = 1 << 63
            else:
                region.mark_shift = (data.itemsize & -data.itemsize).bit_length() - 1
                region.marks = self._arena.allocate(data.nbytes >> region.mark_shift)

    def _describe(self) -> Job:
        program, launch, layout, arena = self.program, self.launch, self.program.layout, self._arena
        arrays = [
            (layout.dynamic_start, self.dynamic_shared),
            *((start, array.size) for array, start in layout.arrays),
        ]
        # Half of a stack is kept for the frame that finds the other half used up.
        depth = 1 << 18 if layout.functions else 0
        job = Job(
            grid=tuple(launch.grid),
            block=tuple(launch.block),
            dynamic_shared=launch.shared,
            workers=prod(launch.grid) if self.mode.together else min(self.mode.workers, prod(launch.grid)),
            stack=2 * ((program.frame_bytes + depth + (20 << 10)) // 64 * 64),
            nanoseconds=int(min(launch.seconds, 1e9) * 1e9),
            patience=int(min(30 + 20 * launch.seconds, 1e6)),
            together=self.mode.together,
            has_fence="fence" in program.features,
            has_swap="swap" in program.features,
            polls="polls" in program.features,
            shared_grain=program.narrowest_store["shared"].bit_length() - 1,
            global_grain=program.narrowest_store["global"].bit_length() - 1,
            parked_bytes=program.parked_bytes,
            regions=arena.allocate(ctypes.sizeof(self.regions)),
            region_count=len(self.regions),
            arrays=arena.allocate(24 * len(arrays)),
            array_count=len(arrays),
            shared_bytes=layout.dynamic_start + self.dynamic_shared,
            hits=arena.allocate(8 * len(program.blocks)),
            hit_count=len(program.blocks),
            site_count=len(program.sites),
            tiled=launch.tiled,
            watching=launch.watch,
            poke=launch.poke,
            poison=self.mode.poison,
            seen=arena.allocate(SEEN.itemsize * len(program.watched)),
            seen_count=len(program.watched),
            sample=self.mode.sample,
            stores=arena.allocate(STORE.itemsize * MAX_LOGGED_STORES * bool(self.mode.sample)),
            store_room=MAX_LOGGED_STORES,
        )
        if RESERVED_SHARED in (starts := dict(layout.arrays)):
            job.zeroed_start, job.zeroed_size = starts[RESERVED_SHARED], RESERVED_SHARED.size
        self._contents += [
            (0, bytes(job)),
            (job.regions, bytes(self.regions)),
            (job.arrays, b"".join(struct.pack("<QQQ", *array, 0) for array in arrays)),
        ]
        return job

    def run(self, runners: Runners, runner: Path, kernel: Path) -> None:
        with self._arena as arena:
            for start, contents in self._contents:
                arena.write(start, contents)
            self.crash = self._crash(runners.run(runner, kernel, arena.descriptor))
        self.job = Job.from_buffer_copy(arena.memory)
        self.regions = type(self.regions).from_buffer_copy(arena.memory, self.job.regions)

    def _crash(self, status: int) -> Fault | None:
        if status == -signal.SIGALRM:
            return Fault("hang", f"the kernel did not end within {self.job.patience} s")
        if status in (EXIT_NO_MEMORY, -signal.SIGKILL):
            raise Unsupported("the CPU runner ran out of memory")
        if status > 0:
            raise Unsupported("the CPU runner cannot load the compiled kernel")
        if -status in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            raise Unsupported("the CPU runner was interrupted")
        if status < 0:
            return Fault("crash", f"the kernel crashed the CPU runner ({signal.strsignal(-status)})")
        return None

    @property
    def reports(self) -> list[Report]:
        """The fatal one first. Those from blocks after it would depend on the race between workers."""
        found = list(self.job.reports[: self.job.report_count])
        end = min((report.block for report in found if report.fatal), default=1 << 64)
        return sorted(
            (x for x in found if x.block <= end), key=lambda x: (not x.fatal, x.block, x.site, x.what)
        )

    def coverage(self) -> tuple[frozenset[Line], int]:
        """The lines that ran, and how many instructions."""
        counts = self._arena.view(self.job.hits, 8 * self.job.hit_count).view(np.uint64).tolist()
        ran = [(block, count) for block, count in zip(self.program.blocks, counts, strict=True) if count]
        return frozenset().union(*(lines for (lines, _), _ in ran)), sum(
            len(opcodes) * count for (_, opcodes), count in ran
        )

    def mix(self) -> Counter[str]:
        """How often each opcode ran."""
        counts = self._arena.view(self.job.hits, 8 * self.job.hit_count).view(np.uint64).tolist()
        found: Counter[str] = Counter()
        for (_, opcodes), count in zip(self.program.blocks, counts, strict=True):
            for opcode in opcodes if count else ():
                found[opcode] += count
        return found

    def watched(self) -> dict[Spot, Seen]:
        if not self.launch.watch:
            return {}
        counts = self._arena.read(self.job.hits, np.dtype("u8"), (self.job.hit_count,))
        rows = self._arena.read(self.job.seen, SEEN, (self.job.seen_count,)).tolist()
        return {
            spot: Seen(outcomes, below if outcomes & LESS else -inf, above if outcomes & GREATER else inf)
            for (spot, block), (outcomes, below, above) in zip(self.program.watched, rows, strict=True)
            if counts[block]
        }

    def stores(self) -> dict[str, tuple[NDArray[np.int64], NDArray[Any]]]:
        """The elements that a sample of blocks wrote. Of one written in part, the rest is as it was."""
        if self.job.store_count > MAX_LOGGED_STORES:
            raise Unsupported("too slow on the CPU: a sample of its blocks writes too much")
        log = self._arena.read(self.job.stores, STORE, (self.job.store_count,))
        found = {}
        for index, (name, buffer) in enumerate(self.buffers.items() if log.size else (), self.first_buffer):
            own, data = log[log["address"] >> REGION_SHIFT == index], buffer.data.reshape(-1)
            steps = np.arange(own["size"].max(initial=0), dtype=np.int64)
            inside = steps < own["size"][:, None]
            places = ((own["address"] - (index << REGION_SHIFT))[:, None] + steps)[inside]
            elements, rows = np.unique(places // data.itemsize, return_inverse=True)
            values = data.take(elements % max(data.size, 1))
            values.view(np.uint8)[rows * data.itemsize + places % data.itemsize] = own["data"][
                :, : steps.size
            ][inside]
            found[name] = elements, values
        return found

    def _buffer_regions(self) -> list[tuple[str, NDArray[Any], Region]]:
        return [
            (name, buffer.data, self.regions[i])
            for i, (name, buffer) in enumerate(self.buffers.items(), self.first_buffer)
        ]

    def contents(self) -> dict[str, NDArray[Any]]:
        return {
            name: self._arena.read(region.start, data.dtype, data.shape)
            for name, data, region in self._buffer_regions()
        }

    def variables(self) -> dict[str, NDArray[Any]]:
        """What the kernel left in global variables: bytes, unless the PTX declares a scalar."""
        found = {}
        for index, variable in enumerate(self.program.layout.variables, FIRST_VARIABLE):
            if variable.space == "global":
                dtype = np.dtype(_SCALARS.get(variable.type, "u1"))
                shape = (variable.size // dtype.itemsize,)
                found[variable.name] = self._arena.read(self.regions[index].start, dtype, shape)
        return found

    def sets_variables(self) -> bool:
        """Whether it left a global variable other than it found it."""
        ends = self.variables().items()
        return any(data.tobytes().rstrip(b"\0") != self._first[name].rstrip(b"\0") for name, data in ends)

    def written(self) -> dict[str, NDArray[np.bool_]]:
        found = {}
        for name, data, region in self._buffer_regions():
            parts = data.itemsize >> region.mark_shift
            marks = self._arena.read(region.marks, np.dtype(bool), (data.size, parts))
            found[name] = np.reshape(marks if parts == 1 else marks.any(axis=1), data.shape)
        return found

    def extents(self) -> dict[str, Extent]:
        return {
            name: Extent(
                range(min(region.read_low, region.read_high), region.read_high),
                range(min(region.write_low, region.write_high), region.write_high),
                bool(region.atomic),
            )
            for name, _, region in self._buffer_regions()
        }

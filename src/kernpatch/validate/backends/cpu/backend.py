"""The CPU backend."""

import platform
import threading
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernpatch.model.errors import Unavailable
from kernpatch.model.workers import cores
from kernpatch.validate.backends.arena import raw
from kernpatch.validate.backends.cpu.compiler import Compiler
from kernpatch.validate.backends.cpu.faults import explain, undefined
from kernpatch.validate.backends.cpu.job import NAN_POISON, POISONS, Attempt, Mode
from kernpatch.validate.backends.cpu.program import Program
from kernpatch.validate.backends.cpu.runners import Runners
from kernpatch.validate.backends.cpu.structures import What
from kernpatch.validate.backends.cpu.translate import translate
from kernpatch.validate.backends.launching import buffers_of, refusal, too_much_shared
from kernpatch.validate.backends.protocol import Extent, Fault, Instruments, Launch, Probe, Run, Unsupported

MAX_TWIN_SHARED = 1 << 20
MAX_RESIDENT_BLOCKS = 264
_ONE_WORKER = 512  # threads; for so few, a second worker seldom saves what it costs
PROBE_BYTES = 256 << 20


class CpuBackend:
    name = "cpu"
    arch = 80

    def __init__(self, cache: Path | None = None, workers: int | None = None) -> None:
        self._workers = workers or cores()
        self.device = f"{platform.machine()} CPU, {self._workers} core{'s' * (self._workers > 1)}"
        self._compiler = Compiler(cache)
        self._runners = Runners()
        self._prepared = lru_cache(maxsize=64)(self._prepare)
        self._starting = threading.Thread(target=self._build_runner)
        self._starting.start()

    def _build_runner(self) -> None:
        with suppress(Unavailable):  # the first run tries again, and raises it
            self._compiler.runner()

    def _prepare(self, ptx: str, entry: str, instruments: Instruments) -> tuple[Program, Path]:
        program = translate(ptx, entry, instruments)
        return program, self._compiler.kernel(program.source, len(program.sites))

    def prepare(self, ptx: str, entry: str, instruments: Instruments | None = None) -> None:
        self._prepared(ptx, entry, instruments or Instruments())

    def run(self, launch: Launch) -> Run:
        if fault := self._refusal(launch):
            buffers = {name: buffer.data.copy() for name, buffer in buffers_of(launch).items()}
            unwritten = {name: np.zeros(data.shape, bool) for name, data in buffers.items()}
            return Run(buffers, [fault], frozenset(), unwritten, 0, 0.0)
        small = prod(launch.grid) * prod(launch.block) <= _ONE_WORKER
        attempt = self._settle(launch, Mode(1 if small else self._workers))
        faults, contents = explain(attempt), attempt.contents()
        if launch.thorough and not faults and self._shows_undefined(attempt, contents):
            faults.append(undefined(attempt))
        executed, instructions = attempt.coverage()
        return Run(
            contents,
            faults,
            executed,
            attempt.written(),
            instructions,
            attempt.job.spent / 1e9,
            attempt.variables(),
            attempt.watched(),
            attempt.sets_variables(),
            attempt.mix() if launch.counted else {},
        )

    def _shows_undefined(self, attempt: Attempt, contents: dict[str, NDArray[Any]]) -> bool:
        """Whether the outputs change with what stands for undefined values."""
        program = attempt.program
        if attempt.mode.together or not (attempt.job.undefined or program.unset is not None):
            return False
        for poison in (POISONS[1], *[NAN_POISON] * program.unset_float):
            again = self._settle(replace(attempt.launch, watch=False), replace(attempt.mode, poison=poison))
            if any(raw(it).tobytes() != raw(contents[n]).tobytes() for n, it in again.contents().items()):
                return True
        return False

    def probe(self, launch: Launch, budget: int = PROBE_BYTES, sample: int = 0) -> Probe:
        """Run without knowing sizes, to learn them.

        Each buffer has `budget` bytes, filled by repeating its data, and only what is touched takes memory.
        Dynamic shared memory is as large as a GPU allows. With `sample`, only that many blocks run,
        spread evenly from the first to the last, and what they store is given back.
        """
        if fault := self._refusal(launch):
            untouched = dict.fromkeys(buffers_of(launch), Extent(range(0), range(0), False))
            return Probe(untouched, 0, [fault], frozenset(), 0)
        attempt = self._settle(launch, Mode(1, probe=budget, sample=min(sample, prod(launch.grid))))
        return Probe(
            attempt.extents(),
            attempt.job.dynamic_high,
            explain(attempt),
            *attempt.coverage(),
            attempt.watched(),
            attempt.stores(),
            attempt.sets_variables(),
        )

    def _refusal(self, launch: Launch) -> Fault | None:
        reason = too_much_shared(launch.shared, MAX_TWIN_SHARED)
        return refusal(launch) or (Fault("launch", reason) if reason else None)

    def _settle(self, launch: Launch, mode: Mode) -> Attempt:
        """Run until an attempt stands. Each retry changes something that cannot change back."""
        program, kernel = self._prepared(launch.ptx, launch.entry, launch.instruments)
        blocks = prod(launch.grid)
        whole = mode.sample in (0, blocks)
        if "grid" in program.features:
            if blocks > MAX_RESIDENT_BLOCKS or not whole:
                raise Unsupported(
                    f"the CPU backend synchronises grids of at most {MAX_RESIDENT_BLOCKS} blocks"
                )
            mode = replace(mode, together=True)
        while True:
            attempt = Attempt(program, launch, mode)
            attempt.run(self._runners, self._compiler.runner(), kernel)
            reports = attempt.reports
            if attempt.job.retrack:
                program.tracked.add(attempt.job.retrack)
            elif mode.together:
                return attempt
            elif not whole and any(x.what == What.ENDLESS_WAIT for x in reports):
                raise Unsupported("its blocks wait for one another, so a sample of them cannot run")
            elif 1 < blocks <= MAX_RESIDENT_BLOCKS and any(x.what == What.ENDLESS_WAIT for x in reports):
                mode = replace(mode, together=True)  # it may wait for a block that has not started
            elif attempt.job.workers > 1 and any(
                x.what == What.RACE and x.other_block != x.block for x in reports
            ):
                mode = replace(mode, workers=1)  # or the outcome would vary from run to run
            else:
                return attempt

    def time(self, launch: Launch) -> float | None:
        return None

    def close(self) -> None:
        self._starting.join()
        self._runners.close()
        self._prepared.cache_clear()

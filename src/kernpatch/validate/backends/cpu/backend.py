"""The CPU backend."""

import platform
import threading
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from math import prod
from pathlib import Path

import numpy as np

from kernpatch.validate.backends.cpu.compiler import Compiler
from kernpatch.validate.backends.cpu.faults import explain
from kernpatch.validate.backends.cpu.job import MAX_SHARED, Attempt, Mode
from kernpatch.validate.backends.cpu.program import Program
from kernpatch.validate.backends.cpu.structures import What
from kernpatch.validate.backends.cpu.translate import translate
from kernpatch.validate.backends.launching import buffers_of, refusal, too_much_shared
from kernpatch.validate.backends.protocol import Extent, Fault, Launch, Probe, Run, Unsupported
from kernpatch.validate.cores import cores

MAX_TWIN_SHARED = 1 << 20
MAX_RESIDENT_BLOCKS = 264
PROBE_BYTES = 256 << 20


class CpuBackend:
    name = "cpu"
    arch = 80

    def __init__(self, cache: Path | None = None, workers: int | None = None) -> None:
        self._workers = workers or cores()
        self.device = f"{platform.machine()} CPU, {self._workers} core{'s' * (self._workers > 1)}"
        self._compiler = Compiler(cache)
        self._prepared = lru_cache(maxsize=64)(self._prepare)
        self._starting = threading.Thread(target=self._build_runner)
        self._starting.start()

    def _build_runner(self) -> None:
        with suppress(Unsupported):  # the first run tries again, and raises it
            self._compiler.runner()

    def _prepare(self, ptx: str, entry: str) -> tuple[Program, Path]:
        program = translate(ptx, entry)
        return program, self._compiler.kernel(program.source, len(program.sites))

    def prepare(self, ptx: str, entry: str) -> None:
        self._prepared(ptx, entry)

    def run(self, launch: Launch) -> Run:
        if fault := self._refusal(launch):
            buffers = {name: buffer.data.copy() for name, buffer in buffers_of(launch.args).items()}
            unwritten = {name: np.zeros(data.shape, bool) for name, data in buffers.items()}
            return Run(buffers, [fault], frozenset(), unwritten, 0, 0.0)
        attempt = self._settle(launch, Mode(self._workers))
        faults = explain(attempt)
        executed, instructions = attempt.coverage()
        seconds = attempt.job.spent / 1e9
        return Run(
            attempt.contents(),
            faults,
            executed,
            attempt.written(),
            instructions,
            seconds,
            attempt.variables(),
        )

    def probe(self, launch: Launch, budget: int = PROBE_BYTES) -> Probe:
        """Run without knowing sizes, to learn them.

        Each buffer has `budget` bytes, filled by repeating its data, and only what is touched takes memory.
        Dynamic shared memory is as large as a GPU allows.
        """
        if fault := self._refusal(launch):
            untouched = dict.fromkeys(buffers_of(launch.args), Extent(range(0), range(0), False))
            return Probe(untouched, 0, [fault], frozenset(), 0)
        attempt = self._settle(launch, Mode(1, probe=budget))
        return Probe(attempt.extents(), attempt.job.dynamic_high, explain(attempt), *attempt.coverage())

    def _refusal(self, launch: Launch) -> Fault | None:
        program, _ = self._prepared(launch.ptx, launch.entry)
        limit = MAX_SHARED if launch.limit_shared else MAX_TWIN_SHARED
        return refusal(launch, program.entry) or too_much_shared(
            program.layout.static_shared, launch.shared, limit
        )

    def _settle(self, launch: Launch, mode: Mode) -> Attempt:
        """Run until an attempt stands. Each retry changes something that cannot change back."""
        program, kernel = self._prepared(launch.ptx, launch.entry)
        blocks = prod(launch.grid)
        if "grid" in program.features:
            if blocks > MAX_RESIDENT_BLOCKS:
                raise Unsupported(
                    f"the CPU backend synchronises grids of at most {MAX_RESIDENT_BLOCKS} blocks"
                )
            mode = replace(mode, together=True)
        while True:
            attempt = Attempt(program, launch, mode)
            attempt.run(self._compiler.runner(), kernel)
            reports = attempt.reports
            if attempt.job.retrack:
                program.tracked.add(attempt.job.retrack)
            elif mode.together:
                return attempt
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
        self._prepared.cache_clear()

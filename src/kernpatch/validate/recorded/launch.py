"""A recording as a launch of one version, and whether that version gives the recorded outputs."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from kernpatch.validate.backends.protocol import Fault, Unsupported
from kernpatch.validate.cases import measure
from kernpatch.validate.cases.inputs import Draw, make_inputs
from kernpatch.validate.cases.layout import Array, Slot, float_info, is_float, layout_of
from kernpatch.validate.cases.machine import How, Machine, describe
from kernpatch.validate.cases.plan import Contents, Side, layouts_of
from kernpatch.validate.cases.program import Program
from kernpatch.validate.recorded.files import Data, Recording

SAMPLE = 8  # blocks
_SECONDS = 60.0
_NEAR = 2e-3  # cards round `tanh.approx` and tf32 in their own way, and atomics add in any order
_TIES = 200  # one integer in so many may be another, as where a float is rounded to it


def types_of(program: Program) -> dict[str, str]:
    """What must stay as it is for a recording to fit."""

    def spelled(slot: Slot) -> str:
        if not slot.is_buffer:
            return slot.dtype.name
        planes = layout_of(slot).planes
        return "*" + ",".join(f"{it.dtype.name}{f'x{it.count}' * (it.count > 1)}{it.suffix}" for it in planes)

    return {name: spelled(slot) for name, slot in program.slots.items()}


def renaming(names: Mapping[str, str]) -> Callable[[str], str]:
    """What `Program.renamed` makes of a slot's name."""

    def renamed(name: str) -> str:
        owner, rest = re.findall(r"([^.\[]*)(.*)", name)[0]
        name = names.get(owner, owner) + rest
        return names.get(name, name) if rest else name

    return renamed


@dataclass(frozen=True)
class Replay:
    """A recorded launch in the terms of the version that it fits."""

    program: Program
    side: Side
    results: Mapping[str, bytes]  # of every buffer
    cut: frozenset[str]

    @classmethod
    def of(
        cls, recording: Recording, data: Data, program: Program, named: Callable[[str], str] = str
    ) -> "Replay":
        buffers, results = {}, {}
        for key in (it for it in recording.memory if it not in recording.variables):
            name, (before, after) = named(key), data[key]
            layout = layout_of(program.slots[name])
            count = len(before) // layout.size
            dtype = np.uint8 if layout.planes[0].suffix else layout.planes[0].dtype
            planes = layout.unpack("", np.frombuffer(before[: count * layout.size], dtype))
            steps, rest = divmod(recording.memory[key].misalignment, layout.size)
            buffers[name] = Contents((count,), source=id(before), offset=steps * (not rest), planes=planes)
            results[name] = after[: count * layout.size]
        links = {
            named(name): (named(key), at / layout_of(program.slots[named(key)]).size)
            for name, (key, at) in recording.pointers.items()
        }
        side = Side(
            recording.grid,
            recording.block,
            recording.shared,
            {named(name): float(it) if isinstance(it, str) else it for name, it in recording.scalars.items()},
            buffers,
            links=links,
            entries={named(name): count for name, count in recording.entries.items()},
            variables={name: data[name][0] for name in recording.variables},
        )
        cut = frozenset(named(name) for name, it in recording.memory.items() if it.bounds == "cut")
        return cls(program, side, results, cut)

    @property
    def inputs(self) -> dict[str, Array]:
        return make_inputs(self.side, layouts_of((self.program.slots, self.side)), Draw())

    def sample(self, machine: Machine, most: float) -> int:
        """How many blocks are to run on the CPU, or 0 if all take no more than `most` instructions."""
        if (blocks := math.prod(self.side.grid)) <= SAMPLE:
            return 0
        try:
            probe = machine.sample(self.program, self.side, self.inputs, _SECONDS, How(), SAMPLE)
        except Unsupported:  # its blocks wait for each other, or each writes too much
            return 0
        # A sample shows only what is stored in buffers.
        return SAMPLE * (probe.instructions * blocks > most * SAMPLE and not probe.sets_variables)

    def checked(self, machine: Machine, sample: int) -> "Check":
        """Raises `Unsupported`."""
        program, side, inputs = self.program, self.side, self.inputs
        pairs: dict[str, tuple[Array, Array]] = {}
        if sample:
            probe = machine.sample(program, side, inputs, _SECONDS, How(), sample)
            faults = [*probe.faults, *program.overruns(side, probe)]
            for name, (places, got) in probe.stores.items() if not faults else ():
                if places.size and not probe.extents[name].atomic:  # other blocks add to that
                    skipped = program.skipped_bytes(side, name) // got.itemsize
                    pairs[name] = got, np.frombuffer(self.results[name], got.dtype)[places - skipped]
        else:
            result = machine.run(program, side, inputs, _SECONDS, How())
            faults = list(result.faults)
            for name in (it for it in side.buffers if program.slots[it].type.kind == "pointer"):
                layout = layout_of(program.slots[name])
                dtype = np.uint8 if layout.planes[0].suffix else layout.planes[0].dtype
                for key, wanted in layout.unpack(name, np.frombuffer(self.results[name], dtype)).items():
                    got, first = result.planes[key], inputs[key]
                    changed = measure.differs(got, first) | measure.differs(wanted, first)
                    pairs[key] = got[changed], wanted[changed]
        if fault := next((it for it in faults if it.fatal), None):
            return Check(describe(fault), fault)
        for name, (got, wanted) in pairs.items():
            orders = [(got, wanted), *[(np.sort(got), np.sort(wanted))] * program.takes_tickets]
            if not any(_near(*it) for it in orders):
                return Check(f"it gives other values in `{name}` than were recorded")
        compared = [measure.same(*it) for it in pairs.values() if it[0].size]
        return Check(exact=all(compared) if compared else None, blind=bool(sample and not pairs))


@dataclass(frozen=True)
class Check:
    problem: str | None = None
    fault: Fault | None = None
    exact: bool | None = False  # bit for bit; None if no buffer changed
    blind: bool = False  # a sample, which wrote nothing that could be compared


def _near(got: Array, wanted: Array) -> bool:
    if not is_float(got.dtype):
        return int(measure.differs(got, wanted).sum()) <= got.size // _TIES
    a, b = measure.wide(got), measure.wide(wanted)
    with np.errstate(all="ignore"):
        usable = measure.measurable(b, got.dtype) & np.isfinite(a)
        limit = max(_NEAR, 4 * float(float_info(got.dtype).eps))
        near = np.linalg.norm((a - b)[usable]) <= limit * np.linalg.norm(b[usable])
    return bool(near) and measure.same(got[~usable], wanted[~usable])

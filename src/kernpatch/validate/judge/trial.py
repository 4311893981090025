"""Both versions, their twins and the oracle on one draw of inputs. Each runs when first asked for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from kernpatch.validate.backends.protocol import Fault, Probe, Unsupported
from kernpatch.validate.cases import measure
from kernpatch.validate.cases.inputs import Draw, compute, make_inputs
from kernpatch.validate.cases.layout import Array, Planes, Unplannable, dtype_of, is_float, layout_of
from kernpatch.validate.cases.machine import How, Machine, Result
from kernpatch.validate.cases.oracle import Oracle
from kernpatch.validate.cases.plan import PATTERN, Plan, Side
from kernpatch.validate.cases.program import Program, Version
from kernpatch.validate.compile.edit import Edit
from kernpatch.validate.compile.stage import Compiled
from kernpatch.validate.lazy import lazy
from kernpatch.validate.settings import Settings

CHECKED, PLAIN, SEARCHING = How(check=True), How(), How(search=True)
SYNTHETIC = (
    "a synthetic texture stood in: addressing and filtering modes are not modelled, "
    "and no kernel time or register count is given"
)
_SAMPLE_SECONDS = 0.3
_WORKING_BYTES = 64  # for each value, while errors are measured in float64


class NeedsTwins(Exception):
    """The versions gave other bits."""


@dataclass(frozen=True)
class Bench:
    """What the cases of one kernel are run with."""

    machine: Machine
    settings: Settings
    before: Program
    after: Program
    twins: Mapping[Version, Program] = field(default_factory=dict)
    oracles: Mapping[str, Oracle] = field(default_factory=dict)
    twin_problem: str = "the twin does not compute what the kernel does"
    edit: Edit | None = None
    sparing: bool = False  # the twins are not built unless a trial raises `NeedsTwins`

    @classmethod
    def of(cls, compiled: Compiled, machine: Machine, settings: Settings, twins: bool = True) -> "Bench":
        """Waits for the twins."""
        entry, folder = compiled.target.entry, compiled.target.folder
        references = {case.reference for case in (entry, *entry.cases) if case.reference}
        oracles = {reference: Oracle(reference, folder, compiled.after.slots) for reference in references}
        built = {version: twin() for version, twin in compiled.twins.items() if twins}
        programs = {version: twin for version, twin in built.items() if isinstance(twin, Program)}
        problem = next((str(it) for it in built.values() if not isinstance(it, Program)), cls.twin_problem)
        return cls(
            machine, settings, compiled.before, compiled.after, programs, oracles, problem, compiled.edit
        )

    def trial(self, plan: Plan, draw: Draw, how: How = CHECKED) -> "Trial":
        return (SampledTrial if plan.sample else Trial)(self, plan, draw, how)

    def program(self, version: Version) -> Program:
        return self.before if version == "before" else self.after

    @property
    def synthetic(self) -> bool:
        """Whether a version computes its texels, so that its speed says nothing of the real kernel's."""
        return self.before.binary.synthetic or self.after.binary.synthetic

    @lazy
    def same_twins(self) -> bool:
        return len(self.twins) == 2 and self.twins["before"].same_code(self.twins["after"])


class Trial:
    def __init__(self, bench: Bench, plan: Plan, draw: Draw, how: How) -> None:
        self.bench = bench
        self.plan = plan
        self.draw = draw
        self.how = how
        self._twins: dict[Version, Planes | None] = {}
        self._written: dict[str, Array] = {}

    @lazy
    def inputs(self) -> Planes:
        return make_inputs(self.plan.after, self.plan.layouts, self.draw)

    @lazy
    def _original_inputs(self) -> Planes:
        plan = self.plan
        alike = plan.before.buffers == plan.after.buffers and plan.before.sizes == plan.after.sizes
        return self.inputs if alike else make_inputs(plan.before, plan.layouts, self.draw)

    def _launch(self, version: Version) -> tuple[Side, Planes]:
        return (
            (self.plan.after, self.inputs)
            if version == "after"
            else (self.plan.before, self._original_inputs)
        )

    @property
    def limit(self) -> float:
        """The original's time limit."""
        return min(self.bench.settings.seconds / 2, 10.0 if self.plan.inferred else math.inf)

    @property
    def _later_limit(self) -> float:
        """Double arithmetic can be 64 times slower, so much slower is not yet a hang."""
        seconds = self.before.seconds
        return max(min(3.0, self.limit), min(100 * seconds, self.limit), min(4 * seconds, 2 * self.limit))

    @lazy
    def before(self) -> Result:
        return self.bench.machine.run(self.bench.before, *self._launch("before"), self.limit, self.how)

    @lazy
    def after(self) -> Result:
        bench = self.bench
        if bench.before is bench.after and self.plan.before == self.plan.after:
            return self.before
        return bench.machine.run(bench.after, *self._launch("after"), self._later_limit, self.how)

    def result(self, version: Version) -> Result:
        return self.before if version == "before" else self.after

    def faults(self, version: Version) -> list[Fault]:
        """Where both versions count on a warp's lockstep, cards forgive that, and their values are compared."""
        both = all(any(fault.lockstep for fault in it.faults) for it in (self.before, self.after))
        return [fault for fault in self.result(version).faults if not (both and fault.lockstep)]

    @property
    def clean(self) -> bool:
        return not (self.faults("before") or self.faults("after"))

    def shows(self, poke: int) -> bool:
        """Whether falsifying a group of the patched version's values changes what it does."""
        launch, usual = self._launch("after"), self.after
        limit = max(0.1, 10 * usual.seconds)
        poked = self.bench.machine.run(self.bench.after, *launch, limit, How(search=True, poke=poke))
        pairs = ((poked.planes, usual.planes), (poked.variables, usual.variables))
        return len(poked.faults) > len(usual.faults) or not all(
            measure.same(a[n], b[n]) for a, b in pairs for n in b
        )

    def again(self, twin: bool) -> Planes:
        """Another run of the original or its twin, to see how much it differs from itself."""
        bench, launch = self.bench, self._launch("before")
        if twin and "before" in bench.twins:
            return bench.machine.run_twin(bench.twins["before"], *launch, self.limit, self.how.search).planes
        return bench.machine.run(bench.before, *launch, self.limit, replace(self.how, check=False)).planes

    def time(self, version: Version) -> float | None:
        if self.bench.synthetic:
            return None
        return self.bench.machine.time(self.bench.program(version), *self._launch(version), self.limit)

    @lazy
    def huge(self) -> bool:
        """Too large to hold in float64: it is only compared, piece by piece."""
        values = sum(data.size for data in self.inputs.values())
        return values > max(min((self.bench.settings.memory_mb << 20) // _WORKING_BYTES, 1 << 27), 1 << 22)

    def twin(self, version: Version) -> Planes | None:
        """None if that twin is missing, or faults where its version does not."""
        if version == "after" and self.bench.same_twins and self.plan.before == self.plan.after:
            version = "before"
        if version not in self._twins:
            self._twins[version] = self._run_twin(version)
        return self._twins[version]

    def _run_twin(self, version: Version) -> Planes | None:
        program = self.bench.twins.get(version)
        side, inputs = self._launch(version)
        if program is None or self.huge:
            return None
        try:
            for name, contents in side.buffers.items():
                for plane in layout_of(program.slots[name], contents.dtype).planes:
                    if name + plane.suffix not in inputs or (contents.dtype and is_float(plane.dtype)):
                        return None  # the twin reads this buffer in a layout that is not known
            result = self.bench.machine.run_twin(program, side, inputs, self._later_limit, self.how.search)
        except (Unsupported, Unplannable):
            return None
        return None if result.faults else result.planes

    @lazy
    def oracle(self) -> Planes:
        reference = self.plan.reference
        return self.bench.oracles[reference](self.plan.after, self.inputs) if reference else {}

    @lazy
    def expected(self) -> Planes:
        side, planes = self.plan.after, {}
        for name, contents in self.plan.expect.items():
            if name not in self.inputs:
                raise Unplannable(f"`expect` cannot describe `{name}`, whose structs mix types")
            data = self.inputs[name]
            planes[name] = compute(
                contents, data.size, [data.dtype], side.values, self.inputs, self.draw.generator(name)
            )
        return planes

    @lazy
    def outputs(self) -> list[str]:
        """The planes that both versions have and that one of them changed."""
        before, after = self.before.planes, self.after.planes
        return [
            name
            for name, first in self.inputs.items()
            if name in before and name in after and before[name].size == after[name].size
            if not (measure.same(before[name], first) and measure.same(after[name], first))
        ]

    def written(self, name: str) -> Array:
        """The indices that one of the versions changed."""
        if name not in self._written:
            first = self.inputs[name]
            changed = measure.differs(self.before.planes[name], first)
            self._written[name] = np.flatnonzero(changed | measure.differs(self.after.planes[name], first))
        return self._written[name]

    def element(self, name: str, index: int) -> str:
        """`out[3]`, or `out[1, 2]` for a buffer with a shape."""
        contents = self.plan.after.buffers.get(name)
        if contents and len(contents.shape) > 1 and contents.count == self.inputs[name].size:
            return f"{name}[{', '.join(str(i) for i in np.unravel_index(index, contents.shape))}]"
        return f"{name}[{index}]"


class SampledTrial(Trial):
    """A few blocks of a launch, over buffers with no end. Its planes hold only the elements that were written."""

    def _launch(self, version: Version) -> tuple[Side, Planes]:
        side: Side = getattr(self.plan, version)
        slots = self.bench.program(version).slots
        side = side.with_lengths({name: PATTERN for name in side.buffers if not slots[name].symbol})
        return side, make_inputs(side, self.plan.layouts, self.draw)

    def _probe(self, version: Version, how: How) -> Probe:
        seconds = _SAMPLE_SECONDS if self.plan.inferred and not self.plan.recorded else self.limit
        probe = self.bench.machine.sample(
            self.bench.program(version), *self._launch(version), seconds, how, self.plan.sample
        )
        if any(fault.kind == "hang" and fault.message.startswith("still") for fault in probe.faults):
            raise Unsupported("too slow on the CPU: a sample of its blocks did not end")
        if self.plan.recorded and not probe.faults:
            return replace(
                probe, faults=self.bench.program(version).overruns(getattr(self.plan, version), probe)
            )
        return probe

    @lazy
    def probes(self) -> dict[Version, Probe]:
        return {version: self._probe(version, self.how) for version in ("before", "after")}

    @lazy
    def _places(self) -> dict[str, Array]:
        """The written elements of each buffer that holds one type of number."""
        layouts, stores = self.plan.layouts, [probe.stores for probe in self.probes.values()]
        plain = [name for name in self.plan.after.buffers if not layouts[name][0].planes[0].suffix]
        return {
            name: _merged(found) for name in plain if (found := [it[name][0] for it in stores if name in it])
        }

    @lazy
    def inputs(self) -> Planes:
        side, pattern = self._launch("after")
        skipped = {
            name: self.bench.after.skipped_bytes(side, name) // pattern[name].itemsize
            for name in self._places
        }
        padded = {
            name: np.concatenate([np.zeros(count, pattern[name].dtype), pattern[name]])
            for name, count in skipped.items()
        }
        return {
            name: padded[name].take(places % max(padded[name].size, 1))
            for name, places in self._places.items()
        }

    def _result(self, probe: Probe) -> Result:
        planes = {name: data.copy() for name, data in self.inputs.items()}
        for name in planes.keys() & probe.stores.keys():
            places, values = probe.stores[name]
            planes[name] = planes[name].astype(values.dtype)
            planes[name][np.searchsorted(self._places[name], places)] = values
        return Result(
            planes,
            probe.faults,
            probe.executed,
            bool(probe.stores),
            0.0,
            {},
            probe.watched,
            probe.instructions,
        )

    @lazy
    def before(self) -> Result:
        return self._result(self.probes["before"])

    @lazy
    def after(self) -> Result:
        return self._result(self.probes["after"])

    def reach(self, version: Version) -> int:
        """The elements up to the last that it touched, in the longest buffer."""
        extents = self.probes[version].extents
        return max((it.size // self.plan.layouts[name][0].size for name, it in extents.items()), default=0)

    @property
    def goes_further(self) -> bool:
        """Whether the patched version, launched alike, touches a buffer past where the original does."""
        old, new = (self.probes[version].extents for version in ("before", "after"))
        further = any(name in old and it.size > old[name].size for name, it in new.items())
        return further and self.plan.before == self.plan.after

    def shows(self, poke: int) -> bool:
        poked, usual = self._probe("after", How(search=True, poke=poke)), self.probes["after"]
        stores = ([part.tobytes() for pair in it.stores.values() for part in pair] for it in (poked, usual))
        return bool(poked.faults) or next(stores) != next(stores)

    def again(self, twin: bool) -> Planes:
        return self.before.planes

    def twin(self, version: Version) -> Planes | None:
        return None

    def time(self, version: Version) -> float | None:
        return None

    def element(self, name: str, index: int) -> str:
        return f"{name}[{self._places[name][index]}]"


def _merged(places: list[Array]) -> Array:
    """As `np.unique`, which is many times slower on runs that are sorted already."""
    merged = np.sort(np.concatenate(places), kind="stable")
    return np.delete(merged, np.flatnonzero(merged[1:] == merged[:-1]))


def show(values: Array, index: int, digits: int = 9) -> str:
    """`digits` counts for float64 only: nine say all there is to say of the narrower types."""
    if not is_float(values.dtype):
        return str(values[index])
    return f"{float(values[index]):.{digits if values.dtype == dtype_of('float64') else 9}g}"

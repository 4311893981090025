"""Measure versions of one kernel against one reference: that of the original, on inputs that are made once."""

import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernpatch.validate.backends.protocol import Unsupported
from kernpatch.validate.cases.inputs import Draw
from kernpatch.validate.cases.layout import Array, Planes, Unplannable, is_float
from kernpatch.validate.cases.machine import How, Machine
from kernpatch.validate.cases.measure import Error, measurable, wide
from kernpatch.validate.cases.plan import Plan, Side
from kernpatch.validate.cases.program import Program
from kernpatch.validate.infer.stage import Cases
from kernpatch.validate.judge import compare
from kernpatch.validate.judge.trial import PLAIN, Bench, Trial
from kernpatch.validate.tune.cost import clocks

_VALUES = 768  # of each output, so that its error is known to a few percent
_LEAST_DRAWS = 12  # the elements of one row share their rounding errors
_MOST_DRAWS = 96
_TELLING = 0.3  # of the largest error, which the case that costs most must still show
_WORK = 3e8  # instructions, for all draws of a case; it may have a few whatever they cost
_FEW_DRAWS = 6
_BATCHES = 7
_BYTES = 768 << 20  # of all inputs that are kept
_SEARCHED_CASES = 3
_FRESH = 1000  # the first seed that the search has not seen
_TIMINGS = 3
_SECONDS = 60.0
_NO_OUTPUT = "it writes no finite floating-point output"


@dataclass(frozen=True)
class Sample:
    """One draw of one case."""

    plan: Plan
    inputs: Planes
    exact: Mapping[str, tuple[Array, Array]]  # for each output, the elements that count and their true values
    work: int


@dataclass(frozen=True)
class Reading:
    errors: Mapping[tuple[str, str], float]  # by case and output
    mix: Mapping[str, int]  # of instructions, in one draw of each case; empty unless all were counted

    @property
    def error(self) -> float:
        return max(self.errors.values())

    @property
    def worst(self) -> tuple[str, str]:
        return max(self.errors, key=self.errors.__getitem__)


class Gauge:
    def __init__(self, cases: Cases, bench: Bench) -> None:
        """Raises `Unplannable` with the reason why there is no error to measure."""
        self._bench, self.origin = bench, cases.origin
        self.machine: Machine = bench.machine
        self.original = bench.before
        self._trusted: bool | None = None
        self.unmeasured: dict[str, str] = {}  # the cases that count for nothing, or only in part, with why
        self.is_own_reference = False
        plans = [it.plan for it in cases.scenes if not (it.plan.degenerate or it.plan.sample)]
        self._draws = {it.name: found for it in plans if (found := self._first(it))}
        sampled = (it.plan.name for it in cases.scenes if it.plan.sample and not it.plan.degenerate)
        self.unmeasured |= dict.fromkeys(sampled, "it is too large to run in full")
        if not self._draws:
            raise Unplannable(next(iter(self.unmeasured.values()), _NO_OUTPUT))
        if not (first := self.read(self.original, 1, [it for _, it in self._draws.values()])):
            raise Unplannable("the original does not give the same results each time")
        ranked = list(
            dict.fromkeys(case for case, _ in sorted(first.errors, key=lambda it: -first.errors[it]))
        )
        telling = [case for (case, _), it in first.errors.items() if it >= _TELLING * first.error]
        heaviest = max(telling, key=lambda it: self._draws[it][1].work)
        self.names = list(dict.fromkeys([*ranked[: _SEARCHED_CASES - 1], heaviest]))
        self.samples = [it for name in self.names for it in self._samples(name, 0)]

    def _first(self, plan: Plan) -> tuple[Draw, Sample] | None:
        for draw in (Draw("normal"), Draw("positive")):  # a logarithm makes only NaN of normal inputs
            try:
                self.unmeasured.pop(plan.name, None)
                if sample := self._sample(self._bench.trial(plan, draw)):
                    return draw, sample
            except Unsupported as problem:
                self.unmeasured[plan.name] = str(problem)
        return None

    def _sample(self, trial: Trial) -> Sample | None:
        if trial.faults("before") or trial.huge:
            self.unmeasured[trial.plan.name] = (
                "it faults" if trial.faults("before") else "it is too large for a twin (`memory_mb`)"
            )
            return None
        names = [it for it in trial.outputs if is_float(trial.inputs[it].dtype)]
        twin = trial.twin("before") if names else None
        if (
            twin is not None and self._trusted is None
        ):  # in a later and longer case, a gap is the kernel's error
            self._trusted = all(compare.twin_is_near(trial, "before", it) for it in names)
        is_double = bool(names) and "narrower than double" in self._bench.twin_problem
        reference = {
            **(trial.before.planes if is_double else twin if twin and self._trusted else {}),
            **trial.oracle,
        }
        self.is_own_reference |= is_double and not trial.oracle
        if lacking := [it for it in names if it not in reference]:
            why = self._bench.twin_problem or "it does not agree with the kernel"
            self.unmeasured[trial.plan.name] = f"there is no high-precision twin for `{lacking[0]}`: {why}"
        exact: dict[str, tuple[Array, Array]] = {}
        for name in (it for it in names if it in reference):
            index = trial.written(name)
            values = wide(reference[name][index])
            usable = measurable(values, trial.inputs[name].dtype) & np.isfinite(
                trial.before.planes[name][index]
            )
            exact |= {name: (index[usable], values[usable])} if usable.any() else {}
        return Sample(trial.plan, trial.inputs, exact, trial.before.work or 0) if exact else None

    def _samples(self, name: str, seed: int) -> list[Sample]:
        """Data that a spec or a recording fixes are scaled a little, which changes their rounding."""
        draw, first = self._draws[name]
        wanted = max(-(-_VALUES // min(index.size for index, _ in first.exact.values())), _LEAST_DRAWS)
        size = sum(it.nbytes for it in first.inputs.values())
        affordable = min(
            max(int(_WORK // max(first.work, 1)), _FEW_DRAWS), _BYTES // _SEARCHED_CASES // max(size, 1)
        )
        fixed = not any(it.free for own, it in first.plan.before.buffers.items() if own not in first.exact)
        seeds = range(seed, seed + max(min(wanted, affordable, _MOST_DRAWS), 1))
        trials = (self._bench.trial(first.plan, draw.but(seed=it, scaled=fixed), PLAIN) for it in seeds if it)
        return [*[first] * (not seed), *filter(None, map(self._sample, trials))]

    def fresh(self) -> list[Sample]:
        """Of every case, on inputs that the search has not seen."""
        return [it for name in self._draws for it in self._samples(name, _FRESH)]

    def widen(self, case: str) -> bool:
        """Search on that case too. False if it is searched already."""
        if case in self.names:
            return False
        self.names.append(case)
        self.samples += self._samples(case, 0)
        return True

    @property
    def floor(self) -> tuple[float, str]:
        """The error of rounding the true values once, and the output that it is largest in."""
        rounded = (
            (
                sample,
                {name: wide(it.astype(sample.inputs[name].dtype)) for name, (_, it) in sample.exact.items()},
            )
            for sample in self.samples
        )
        errors = _errors(rounded)
        _, name = max(errors, key=errors.__getitem__)
        return max(
            errors.values()
        ), f"`{name}` is {next(it.inputs[name].dtype for it in self.samples if name in it.inputs)}"

    @property
    def writes_halves(self) -> bool:
        return any(it.inputs[name].itemsize < 4 for it in self.samples for name in it.exact)

    def read(self, program: Program, factor: int, samples: Sequence[Sample]) -> Reading | None:
        """None if it faults, or gives a new NaN or Inf. `factor` scales the dynamic shared bytes."""
        results, mixes = [], dict[str, Mapping[str, int]]()
        for sample in samples:
            side = _scaled(sample.plan.before, factor)
            result = self.machine.run(
                program, side, sample.inputs, _SECONDS, How(counted=sample.plan.name not in mixes)
            )
            mixes.setdefault(sample.plan.name, result.mix)
            values = {name: wide(result.planes[name][index]) for name, (index, _) in sample.exact.items()}
            if any(it.fatal for it in result.faults) or not all(
                np.isfinite(it).all() for it in values.values()
            ):
                return None
            results.append((sample, values))
        mix = sum(map(Counter, mixes.values()), Counter[str]()) if all(mixes.values()) else {}
        return Reading(_errors(results), mix)

    def estimate(self, reading: Reading, original: Reading, arch: int) -> float | None:
        return (
            clocks(reading.mix, arch) / clocks(original.mix, arch) if reading.mix and original.mix else None
        )

    def time(self, program: Program, factor: int) -> tuple[float, float] | None:
        """Against the original's, in turns with it, since a card's clock drifts. With the spread of that ratio."""
        if self._bench.synthetic:
            return None
        firsts = [self._draws[it][1] for it in self.names]

        def total(own: Program, scale: int) -> float:
            times = (
                self.machine.time(own, _scaled(it.plan.before, scale), it.inputs, _SECONDS) for it in firsts
            )
            return sum(it or float("nan") for it in times)

        ratios = [total(program, factor) / total(self.original, 1) for _ in range(_TIMINGS)]
        return (
            (statistics.median(ratios), (max(ratios) - min(ratios)) / 2)
            if np.isfinite(ratios).all()
            else None
        )


def _scaled(side: Side, factor: int) -> Side:
    return replace(side, shared=side.shared * factor)


def _errors(results: Iterable[tuple[Sample, Mapping[str, Array]]]) -> dict[tuple[str, str], float]:
    parts: dict[tuple[str, str], list[Error]] = {}
    for sample, values in results:
        for name, (_, exact) in sample.exact.items():
            gap = values[name] - exact
            parts.setdefault((sample.plan.name, name), []).append(
                Error(float(gap @ gap), float(exact @ exact), 0, gap.size)
            )
    return {key: _typical(it) for key, it in parts.items()}


def _typical(draws: Sequence[Error]) -> float:
    """The median over batches. One draw with extreme values would otherwise decide whether a target is met."""
    count = min(_BATCHES, len(draws))
    return statistics.median(Error.pooled(draws[it::count]).relative for it in range(count))

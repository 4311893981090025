"""Errors pooled over the seeds of one input family, and what they allow to be said."""

from dataclasses import dataclass, field

from kernpatch.validate.cases import measure
from kernpatch.validate.cases.measure import Error
from kernpatch.validate.judge.compare import Sample

MAX_ULP = 4
MAX_RUNS = 48
_ENOUGH_OUTPUTS = 32


@dataclass
class Accuracy:
    """One output in one family of inputs."""

    has_tolerance: bool
    samples: list[Sample] = field(default_factory=list)

    @property
    def _errors(self) -> tuple[list[Error], list[Error]]:
        pairs = [(sample.before, sample.after) for sample in self.samples if sample.before and sample.after]
        return [before for before, _ in pairs], [after for _, after in pairs]

    @property
    def before(self) -> Error:
        return Error.pooled(self._errors[0])

    @property
    def after(self) -> Error:
        return Error.pooled(self._errors[1])

    @property
    def _matters(self) -> bool:
        return (
            any(sample.beyond for sample in self.samples) if self.has_tolerance else self.after.ulp > MAX_ULP
        )

    @property
    def regressed(self) -> bool:
        growth, spread = measure.growth(*self._errors)
        return self._matters and growth - 2 * spread > 1

    @property
    def improved(self) -> bool:
        growth, spread = measure.growth(*self._errors)
        return growth + spread <= -1

    @property
    def spoiled(self) -> Sample | None:
        """A new NaN or Inf. Where rounding decides, both versions have some, in different places."""
        return next((s for s in self.samples if s.spoiled), None) if self._net(-1) else None

    @property
    def cured(self) -> bool:
        return self._net(1)

    def _net(self, sign: int) -> bool:
        spoiled, cured = sum(s.spoiled for s in self.samples), sum(s.cured for s in self.samples)
        return cured > 4 * spoiled if sign > 0 else spoiled > 4 * cured

    @property
    def worst(self) -> Sample:
        return max(self.samples, key=lambda sample: sample.after.squares if sample.after else -1)

    def settled(self, main: bool) -> bool:
        """Whether more seeds could not change the verdict. Only the `main` family can show an improvement."""
        runs = len(self.samples)
        if runs < 6 and any(sample.spoiled for sample in self.samples):
            return False
        before, after = self._errors
        if self.after.count < _ENOUGH_OUTPUTS and runs < (_ENOUGH_OUTPUTS if main and after else 4):
            return False
        growth, spread = measure.growth(before, after)
        if before == after or not (main or (self._matters and growth > 0)):
            return True
        margin = spread * (2.5 + 16 / runs)  # a spread from few runs is itself uncertain
        limits = [*([-1] if main else []), *([1] if self._matters else [])]
        return len(after) >= 3 and all(abs(growth - limit) > margin for limit in limits)

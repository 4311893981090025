"""From observations to a verdict. The first rule that an observation meets decides."""

from collections.abc import Sequence
from typing import NamedTuple

from kernpatch.model.verdict import Verdict
from kernpatch.validate.observation import Kind, Observation


class Rule(NamedTuple):
    verdict: Verdict
    kind: Kind
    # A corrected kernel computes something else on purpose, also where the original was near enough to pass.
    yields_to_correction: bool = False


RULES = (
    Rule("fault", "fault"),
    Rule("different", "miss"),
    Rule("different", "differs", yields_to_correction=True),
    Rule("regressed", "spoiled"),
    Rule("regressed", "worse"),
    Rule("skipped", "unrunnable"),
    Rule("inconclusive", "gap"),
    Rule("new", "new"),
    Rule("fixed", "corrected"),
    Rule("fixed", "mended"),
    Rule("improved", "better"),
    Rule("equivalent", "unusual"),
    Rule("equivalent", "differs"),
    Rule("equivalent", "rounding"),
    Rule("identical", "same"),
    Rule("inconclusive", "unclear"),
    Rule("skipped", "unsupported"),
)


def decide(observations: Sequence[Observation], case: str | None = None) -> tuple[Verdict, Observation]:
    """The verdict of a kernel, or of one of its cases, and the observation that it rests on."""
    corrected = any(it.kind == "corrected" for it in observations)
    for rule in RULES:
        for it in observations:
            excused = rule.yields_to_correction and corrected and it.by_design
            if it.kind == rule.kind and case in (None, it.case) and not excused:
                return rule.verdict, it
    return "inconclusive", Observation("gap", "nothing ran")

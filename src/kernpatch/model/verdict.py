"""What the validator concluded about a kernel."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Verdict = Literal[
    "identical",
    "equivalent",
    "improved",
    "fixed",
    "regressed",
    "different",
    "fault",
    "inconclusive",
    "skipped",
]
BackendName = Literal["auto", "gpu", "cpu"]

FAILING: tuple[Verdict, ...] = ("fault", "different", "regressed")
UNPROVEN: tuple[Verdict, ...] = ("inconclusive", "skipped")
# A kernel's verdict is the first of these that any of its cases earns.
PRECEDENCE: tuple[Verdict, ...] = (*FAILING, "fixed", "improved", "equivalent", "identical", *UNPROVEN)


@dataclass(frozen=True)
class Measures:
    """One version of a kernel. None means not measured."""

    error: float | None = None  # relative L2 against the reference
    ulp: float | None = None  # root mean square, in units in the last place of the output type
    time_ms: float | None = None  # on a GPU only
    registers: int | None = None
    spill_bytes: int | None = None


@dataclass(frozen=True)
class CaseResult:
    name: str
    verdict: Verdict
    size: int  # elements in the largest buffer: the problem size that plots use
    before: Measures = Measures()
    after: Measures = Measures()
    reason: str | None = None


@dataclass(frozen=True)
class KernelResult:
    path: str
    kernel: str
    verdict: Verdict
    backend: str | None = None  # None when nothing ran
    device: str | None = None
    line: int = 1
    before: Measures = Measures()
    after: Measures = Measures()
    reference: str | None = None  # what errors were measured against: "twin", "oracle" or "tolerance"
    reason: str | None = None  # for a failing verdict: the case and the first bad element
    notes: tuple[str, ...] = ()
    cases: tuple[CaseResult, ...] = ()
    allowed: bool = False  # the recipe or the command line accepts this verdict
    spec: Mapping[str, Any] | None = field(default=None, hash=False)  # the entry that inference completed

    def fails(self, strict: bool) -> bool:
        return not self.allowed and (self.verdict in FAILING or (strict and self.verdict in UNPROVEN))

"""What the validator concluded about a kernel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Verdict = Literal[
    "identical",
    "equivalent",
    "improved",
    "fixed",
    "new",
    "regressed",
    "different",
    "fault",
    "inconclusive",
    "skipped",
]
BackendName = Literal["auto", "gpu", "cpu"]
# Where a launch came from: a spec, a recording, a launch site with inferred sizes, or the kernel's code alone.
Origin = Literal["stated", "recorded", "inferred", "guessed"]

FAILING: tuple[Verdict, ...] = ("fault", "different", "regressed")
UNPROVEN: tuple[Verdict, ...] = ("inconclusive", "skipped")
# A kernel's verdict is the first of these that any of its cases earns.
PRECEDENCE: tuple[Verdict, ...] = (*FAILING, "fixed", "improved", "equivalent", "identical", "new", *UNPROVEN)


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
class Witness:
    """The smallest input found on which a real run tells the versions apart."""

    launch: Mapping[str, Any]  # `grid`, `block`, `shared`, and under `before` those that the original had
    inputs: Mapping[str, Any]  # each scalar, and in words what each buffer that matters holds
    element: str | None  # None for a fault
    before: str  # the element's value, or what became of the run
    after: str
    path: str
    line: int
    unusual: str | None = None  # what is unusual about it, if the original does not provide for that
    spec: Mapping[str, Any] | None = None  # an entry that shows it again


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
    launch: Origin | None = None
    witness: Witness | None = field(default=None, hash=False)
    edited: frozenset[tuple[str, int]] = frozenset()  # the changed lines that it holds, in the patched files
    moot: bool = False  # no unjudged code lands: its edit was held back, or the patch removes it

    def fails(self, strict: bool) -> bool:
        doubtful = self.verdict == "new" or self.witness is not None
        return not (self.allowed or self.moot) and (
            self.verdict in (*FAILING, *UNPROVEN) or (strict and doubtful)
        )


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a validation. In `rows`, the kernels that were not judged yet are `skipped`."""

    def __init__(self, rows: Sequence[KernelResult]) -> None:
        super().__init__()
        self.rows = rows
        self.report: Any = None  # of the command that was interrupted, if it makes one

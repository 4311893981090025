"""What an audit found. Importing this needs none of the `validate` extra."""

from dataclasses import dataclass, field
from typing import Literal

from kernpatch.model.verdict import Measures, Origin


@dataclass(frozen=True)
class Hazard:
    """A race, a stray access or another fault of the kernel."""

    kind: str
    path: str
    line: int
    message: str
    case: str
    launch: Origin


@dataclass(frozen=True)
class AuditedKernel:
    path: str
    kernel: str
    line: int
    status: Literal["measured", "unmeasured", "skipped"] = "skipped"  # unmeasured: it ran, but has no error
    reason: str | None = None  # why it has no error
    backend: str | None = None
    reference: str | None = None  # "twin" or "oracle"
    launch: Origin | None = None
    case: str | None = None  # the case and the output with the largest error
    output: str | None = None
    now: Measures = field(default_factory=Measures)
    widened: Measures = field(default_factory=Measures)  # empty where widening leaves the kernel alone
    widened_files: tuple[str, ...] = ()  # the files in which widening changes this kernel
    widened_functions: tuple[str, ...] = ()
    hazards: tuple[Hazard, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def gains(self) -> bool:
        """Whether widening at least halves its error."""
        now, left = self.now.ulp, self.widened.ulp
        return now is not None and left is not None and now > 0 and left <= now / 2

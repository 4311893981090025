"""What a tuning found. Importing this needs none of the `validate` extra."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

ORIGINAL, WIDENED, ALL_DOUBLE = "the original", "widen-accumulators", "all double"
Status = Literal[
    "met",  # by the chosen patch
    "kept",  # it needs no patch, or its 16-bit output cannot hold the target while a sibling's can
    "missed",
    "searched",  # with no target
    "skipped",  # its error cannot be measured
]


@dataclass(frozen=True)
class Candidate:
    moves: tuple[str, ...]  # in words; none for the original
    error: float  # relative, in the worst case and output
    cost: float  # where the original's is 1
    estimate: float | None  # of that, also where it is timed
    chosen: bool = False

    @property
    def label(self) -> str:
        return "; ".join(self.moves) or ORIGINAL

    @property
    def is_landmark(self) -> bool:
        return self.label in (ORIGINAL, WIDENED, ALL_DOUBLE)


@dataclass(frozen=True)
class TunedKernel:
    path: str
    kernel: str
    line: int
    status: Status = "skipped"
    reason: str | None = None
    candidates: Sequence[Candidate] = ()
    shares: Sequence[tuple[str, float]] = ()  # of the error's variance, by variable, the largest first
    launch: str | None = None
    case: str | None = None  # in which the original's error is largest
    cost_from: Literal["timed", "estimated"] = "estimated"
    card: str = ""  # that it was timed on, or estimated for
    noise: float = 0.0  # of the times, as a share
    notes: Sequence[str] = ()

    @property
    def front(self) -> list[Candidate]:
        """Those that no other beats in both error and cost, the cheapest first."""
        found: list[Candidate] = []
        for it in sorted(self.candidates, key=lambda it: (it.cost, it.error, len(it.moves))):
            found += [it] if not found or it.error < 0.97 * found[-1].error else []
        return found

    @property
    def shown(self) -> list[Candidate]:
        front = self.front
        return sorted(
            (it for it in self.candidates if it in front or it.is_landmark or it.chosen),
            key=lambda it: it.cost,
        )

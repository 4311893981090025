"""What a stage saw. Only `judge.rules` turns observations into a verdict."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

Kind = Literal[
    "fault",  # only the patched kernel fails to compile or launch, or faults
    "miss",  # it misses `expect` or `reference`
    "differs",  # the versions compute something else
    "spoiled",  # a finite result became NaN or Inf
    "worse",  # the error grew
    "unrunnable",  # it cannot be compiled or run here
    "gap",  # something that a pass needs was not seen
    "new",
    "corrected",  # the original misses `expect` or `reference`, and the patched kernel does not
    "mended",  # the original faults, and the patched kernel does not
    "better",  # the error halved, or a NaN or Inf is gone
    "unusual",  # they differ on an input that the original does not provide for
    "rounding",
    "same",
    "unsupported",  # an inferred case did not run
    "unclear",  # a run showed nothing, as when both versions fault
]

REPLAYED = "a recorded launch ran"  # the demand of a gap in an instantiation that is only a guess


@dataclass(frozen=True)
class Observation:
    kind: Kind
    reason: str | None = None
    case: str | None = None
    by_design: bool = False  # of a difference: one that a correction would bring with it
    sure: bool = False  # of a difference: it holds whatever the host computes out of sight
    suspect: bool = False  # of a gap: a run went wrong, which no other launch makes up for
    demand: Hashable = None  # of a gap: what another instantiation or spec of the kernel may have shown


def spell_lines(lines: Collection[tuple[str, int]]) -> str:
    """`a.cu:3-5, 9`"""
    parts = []
    for path, places in groupby(sorted(lines), key=lambda line: line[0]):
        runs = groupby(enumerate(number for _, number in places), key=lambda item: item[1] - item[0])
        spans = [[number for _, number in run] for _, run in runs]
        texts = [f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans]
        parts.append(f"{path}:{', '.join(texts[:8])}{', ...' * (len(texts) > 8)}")
    return "; ".join(parts)

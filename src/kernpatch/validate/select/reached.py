"""What a change means for one kernel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from kernpatch.preprocess.tokens import Line
from kernpatch.validate.cuda.configurations import Configuration
from kernpatch.validate.cuda.types import KernelRef


@dataclass(frozen=True)
class ChangedLine:
    """A changed line that is compiled into the kernel. It ran if any line of `evidence` did."""

    line: Line
    evidence: frozenset[Line]  # empty if it makes no code anywhere


@dataclass(frozen=True)
class Reached:
    """One instantiation of a kernel, and what changed for it."""

    ref: KernelRef
    defined_in: str
    line: int
    status: Literal["changed", "new", "removed"] = "changed"
    launch_changed: bool = False  # a `<<<...>>>` launch, or something that feeds it
    refed: frozenset[str] = (
        frozenset()
    )  # the host's variables on the way to it that are computed in another way
    after: tuple[ChangedLine, ...] = ()
    before: tuple[ChangedLine, ...] = ()  # deleted lines; their evidence is in the original's binary
    uncompiled: tuple[Line, ...] = ()  # changed lines of this kernel that nothing compiles
    guessed: bool = False  # nothing instantiates the template, so its arguments are a guess
    before_ref: KernelRef | None = None  # if the change replaced this instantiation by `ref`
    partial: bool = False  # the template has more instantiations than were followed
    added: bool = False  # the template was there, but nothing gave it these arguments
    reused: bool = False  # of a function with no kernel: the host code that uses it changed too
    retouched: bool = False  # only comments and layout changed
    configuration: Configuration = field(default_factory=Configuration)  # of the build that has the change
    # The lines of the statements that differ, in each version, with their words.
    edited_before: Mapping[Line, tuple[str, ...]] = field(default_factory=dict)
    edited_after: Mapping[Line, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Unreached:
    """Changed device code that is compiled into no kernel."""

    path: str
    lines: tuple[int, ...]
    reason: str
    name: str | None = None  # if not that of the function around it


@dataclass(frozen=True)
class Reach:
    kernels: list[Reached]
    unreached: list[Unreached]


def without(unreached: Sequence[Unreached], lines: set[Line]) -> list[Unreached]:
    left = (replace(it, lines=tuple(n for n in it.lines if (it.path, n) not in lines)) for it in unreached)
    return [it for it in left if it.lines]

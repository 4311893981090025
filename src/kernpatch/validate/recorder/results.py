"""What `record` kept and left out. Importing this needs none of the `validate` extra."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Kept:
    """One launch."""

    kernel: str
    path: str  # of the source
    file: Path
    size: int  # bytes in that file
    exact: bool | None  # the CPU gives its outputs bit for bit; None if it changes no buffer
    sampled: bool  # only some of its blocks were run
    rough: tuple[str, ...]  # the buffers whose bounds are not exact


@dataclass(frozen=True)
class Session:
    status: int  # of the command
    folder: Path
    kept: Sequence[Kept]
    left_out: Sequence[tuple[str, str]]  # for each launch, its kernel and the reason
    foreign: Sequence[str]  # kernels that the project does not define
    unwanted: Sequence[str]  # kernels that `--kernel` does not name
    replaced: int  # earlier recordings of the same kernels
    remarks: Sequence[str]
    failure: str | None  # why nothing was kept

    @property
    def exit_code(self) -> int:
        return self.status or int(not self.kept)

"""What a recipe would do to a repository."""

from dataclasses import dataclass, field

from msgspec import Struct

from kernpatch.engine.splice import FileChange
from kernpatch.model.outcome import SharedScale
from kernpatch.syntax.project import Project


class Note(Struct, frozen=True):
    """A message about a place, in the lines of the file as it was before the run."""

    path: str
    line: int
    step: str
    message: str
    column: int = 1  # in characters
    function: str | None = None
    related: "tuple[Note, ...]" = ()


@dataclass
class Tally:
    """The sites of one step."""

    name: str
    changed: int = 0
    findings: int = 0
    refused: int = 0
    present: int = 0
    already_applied: bool = False


@dataclass
class ChangeSet:
    before: Project
    after: Project
    files: dict[str, FileChange] = field(default_factory=dict)
    changes: list[Note] = field(default_factory=list)
    findings: list[Note] = field(default_factory=list)
    skipped: list[Note] = field(default_factory=list)
    remarks: list[Note] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # why none of it may land
    tallies: list[Tally] = field(default_factory=list)
    shared: list[SharedScale] = field(default_factory=list)

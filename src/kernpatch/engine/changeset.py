"""What a recipe would do to a repository."""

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


class Tally(Struct):
    """The sites of one step."""

    name: str
    changed: int = 0
    findings: int = 0
    refused: int = 0
    present: int = 0
    already_applied: bool = False


class ChangeSet(Struct):
    before: Project
    after: Project
    files: dict[str, FileChange] = {}
    changes: list[Note] = []
    findings: list[Note] = []
    skipped: list[Note] = []
    remarks: list[Note] = []
    warnings: list[str] = []
    errors: list[str] = []  # why none of it may land
    tallies: list[Tally] = []
    present: set[str] = set()  # the files in which `expect` found the wanted form
    shared: list[SharedScale] = []

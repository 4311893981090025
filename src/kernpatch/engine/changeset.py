"""What a recipe would do to a repository."""

from collections.abc import Iterable

from msgspec import Struct

from kernpatch.engine.splice import FileChange
from kernpatch.model.outcome import SharedScale
from kernpatch.model.source import Source
from kernpatch.recipe.model import Step
from kernpatch.syntax.project import Project

Line = tuple[str, int]
FILES = "files read"
GENERATED = "generated files read"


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


class Coverage(Struct):
    """How much of one kind of thing a step could look at."""

    step: str
    subject: str  # follows the numbers: "27 of 29 launches tied to a kernel"
    covered: int = 0
    gaps: list[Note] = []  # the others, each with the reason

    @property
    def total(self) -> int:
        return self.covered + len(self.gaps)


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
    coverage: list[Coverage] = []
    crashes: list[str] = []  # where a step raised an exception
    edited: dict[Step, set[Line]] = {}  # the original lines that each step edits, if an `allow` needs them

    def original_lines(self, lines: Iterable[Line]) -> set[Line]:
        """Lines of the patched files, as those that they were made from."""
        found, sources = set(), {}
        for path, line in lines:
            if change := self.files.get(path):
                if path not in sources:
                    sources[path] = Source(path, change.after, change.before.language)
                starts = sources[path].line_starts
                found.add(
                    (path, change.before.line(change.original_offset(starts[min(line, len(starts)) - 1])))
                )
        return found

"""Everything that a command has to say, as data."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from kernpatch.engine.changeset import FILES, Coverage, Note, Tally
from kernpatch.engine.splice import FileChange
from kernpatch.model.command import CommandResult
from kernpatch.model.verdict import KernelResult

Status = Literal["applied", "pending", "clean", "rejected"]


class Report(Struct):
    command: Literal["apply", "check", "validate", "tune"]
    status: Status
    title: str  # the recipe's name, or what was compared
    files: Mapping[str, FileChange] = {}
    changes: Sequence[Note] = ()
    findings: Sequence[Note] = ()
    skipped: Sequence[Note] = ()
    remarks: Sequence[Note] = ()
    steps: Sequence[Tally] = ()
    validation: Sequence[KernelResult] = ()
    verify: Sequence[CommandResult] = ()
    warnings: list[str] = []
    errors: list[str] = []  # why the status is "rejected"
    next_steps: Sequence[str] = ()
    run: str | None = None  # the backup that `undo` restores
    strict: bool = False
    prefix: str = ""  # from the top of the git work tree to the root
    coverage: list[Coverage] = []
    crashes: Sequence[str] = ()  # where a step raised an exception
    interrupted: bool = False

    @property
    def unread(self) -> list[Note]:
        """The files that some step could not look at."""
        return list(
            {gap.path: gap for it in self.coverage if it.subject == FILES for gap in it.gaps}.values()
        )

    @property
    def exit_code(self) -> int:
        found = self.command == "check" and bool(self.files or self.findings or self.unread)
        return 2 if self.crashes else int(self.status == "rejected" or found)

    def reject(self, errors: Sequence[str]) -> None:
        if errors:
            self.errors += errors
            self.status = "rejected"

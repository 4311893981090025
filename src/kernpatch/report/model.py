"""Everything that a command has to say, as data."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from kernpatch.engine.changeset import Note, Tally
from kernpatch.engine.splice import FileChange
from kernpatch.model.command import CommandResult
from kernpatch.model.verdict import KernelResult

Status = Literal["applied", "pending", "clean", "rejected"]


class Report(Struct):
    command: Literal["apply", "check", "validate"]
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
    nested: bool = False  # the root lies below the top of a git work tree

    @property
    def exit_code(self) -> int:
        found = self.command == "check" and bool(self.files or self.findings)
        return int(self.status == "rejected" or found)

    def reject(self, errors: Sequence[str]) -> None:
        if errors:
            self.errors += errors
            self.status = "rejected"

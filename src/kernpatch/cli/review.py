"""`apply --interactive`: a question for each fix."""

import sys
from collections.abc import Sequence

from typer import style

from kernpatch.cli.output import coloured, say, write
from kernpatch.engine.changeset import Note
from kernpatch.engine.splice import FileChange
from kernpatch.model.errors import KernpatchError
from kernpatch.report.text import diff_lines

_QUESTION = "Apply this fix? [y]es, [n]o, [a]ll the rest, [q]uit and keep those accepted: "


class Reviewer:
    def __init__(self) -> None:
        if not sys.stdin.isatty():
            raise KernpatchError("--interactive needs a terminal; use --dry-run to review a diff")
        self.standing: bool | None = None  # after "all" or "quit"

    def __call__(self, notes: Sequence[Note], changes: Sequence[FileChange]) -> bool:
        if self.standing is not None:
            return self.standing
        for change in changes:
            mine = sorted(
                (note for note in notes if note.path == change.before.path), key=lambda note: note.line
            )
            say("\n" + "\n".join(diff_lines(change, mine)))
        answer = self._ask()
        if answer in "aq":
            self.standing = answer == "a"
        return answer in "ya"

    @staticmethod
    def _ask() -> str:
        while True:
            write(style(_QUESTION, bold=True) if coloured(sys.stderr) else _QUESTION, sys.stderr)
            line = sys.stdin.readline()
            answer = line.strip().lower() if line else "q"
            if answer in ("y", "yes", "n", "no", "a", "all", "q", "quit"):
                return answer[0]

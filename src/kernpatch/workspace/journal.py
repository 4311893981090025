"""The record of a run: `.kernpatch/runs/ID/journal.json`, beside one backup for each file."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from kernpatch.model.errors import KernpatchError, did_you_mean
from kernpatch.model.source import encode
from kernpatch.workspace.discover import inside
from kernpatch.workspace.files import replace_file, sync_folder, write_new
from kernpatch.workspace.state import state_folder, state_path

VERSION = 1

# A run is "writing" from before its first write until its `verify` commands have passed.
State = Literal["writing", "applied", "undoing", "undone", "rolled-back"]


class Entry(msgspec.Struct, frozen=True):
    path: str
    before: str  # SHA-256 of the backup, which is the file `before/N` for the Nth entry
    after: str
    mode: int
    verified: str | None = None  # once the `verify` commands had run, if one of them changed the file


class Run(msgspec.Struct):
    version: int
    id: str
    time: str
    recipe: str
    state: State
    files: list[Entry]
    rescue: bool = False  # it holds the edits that an undo overwrote; only undone when named
    expectations: list[str] = []  # SHA-256 of each step with an `expect`

    @property
    def unfinished(self) -> bool:
        return self.state in ("writing", "undoing") and not self.rescue


def digest(data: bytes) -> str:
    from hashlib import sha256

    return sha256(data).hexdigest()


class Journal:
    def __init__(self, root: Path) -> None:
        self.root = root

    def ids(self) -> list[str]:
        """Oldest first. A folder without a journal was cut short before any file was touched."""
        return [name for name in self._folders() if (self._folder(name) / "journal.json").exists()]

    def read(self, run_id: str) -> Run:
        import json  # msgspec refuses the escapes that stand for file names in other encodings

        if not run_id.isdigit() or not (self._folder(run_id) / "journal.json").exists():
            raise KernpatchError(
                f"no run `{run_id}`{did_you_mean(run_id, self.ids()) or '; see `kernpatch history`'}"
            )
        path = self._folder(run_id) / "journal.json"
        try:
            data = json.loads(path.read_bytes())
            if data["version"] > VERSION:
                cause = f"format version {data['version']} is newer than this kernpatch reads ({VERSION})"
                raise KernpatchError(f"{path}: {cause}; upgrade kernpatch")
            run = msgspec.convert(data, Run)
        except (OSError, ValueError, KeyError, TypeError, RecursionError, msgspec.ValidationError) as error:
            raise KernpatchError(
                f"{path} is damaged ({error}); the backups are in `before/` beside it"
            ) from error
        run.id = run_id
        return run

    def last(self) -> Run | None:
        """The newest run that has something to undo."""
        runs = map(self.read, reversed(self.ids()))
        return next((r for r in runs if not r.rescue and r.state not in ("undone", "rolled-back")), None)

    def still_applied(self, expectation: str) -> bool:
        """Whether a run met this expectation, and every file is still as that run left it."""

        def untouched(entry: Entry) -> bool:
            path = self.root / entry.path
            return path.is_file() and digest(path.read_bytes()) in (entry.after, entry.verified)

        for run_id in reversed(self.ids()):
            with suppress(KernpatchError):  # a damaged journal vouches for nothing
                run = self.read(run_id)
                if run.state == "applied" and digest(encode(expectation)) in run.expectations:
                    return all(map(untouched, run.files))
        return False

    def unfinished(self) -> Run | None:
        """A run that was cut short. A marker names it, so that no command has to read every journal."""
        try:
            run_id = state_path(self.root, "unfinished").read_text(errors="replace")
        except OSError:
            return None
        return run if run_id in self.ids() and (run := self.read(run_id)).unfinished else None

    def begin(
        self,
        recipe: str,
        files: Mapping[str, tuple[bytes, bytes]],
        expectations: Sequence[str] = (),
        *,
        rescue: bool = False,
    ) -> Run:
        """Back up each file's old bytes and record the run. No file may be written before this returns."""
        from datetime import datetime

        folders = self._folders()
        run_id = str(int(folders[-1]) + 1 if folders else 1)
        entries = [
            Entry(path, digest(before), digest(after), (self.root / path).stat().st_mode & 0o7777)
            for path, (before, after) in files.items()
        ]
        time = datetime.now().astimezone().isoformat(timespec="seconds")
        met = [digest(encode(key)) for key in expectations]
        run = Run(VERSION, run_id, time, recipe, "applied" if rescue else "writing", entries, rescue, met)
        self._store(run, files)
        return run

    def store_again_if_lost(self, run: Run, files: Mapping[str, tuple[bytes, bytes]]) -> None:
        """A `verify` command such as `git clean -xfd` takes the backups with it."""
        from shutil import rmtree

        names = ("journal.json", *(f"before/{index}" for index in range(len(files))))
        if not all((self._folder(run.id) / name).is_file() for name in names):
            rmtree(self._folder(run.id), ignore_errors=True)
            self._store(run, files)

    def _store(self, run: Run, files: Mapping[str, tuple[bytes, bytes]]) -> None:
        from shutil import rmtree

        backups = state_folder(self.root, "runs", run.id, "before")
        try:
            for index, (before, _) in enumerate(files.values()):
                write_new(backups / str(index), before)
            for folder in (backups, *backups.parents[1:4]):
                sync_folder(folder)
            self.record(run, run.state)
        except BaseException:
            rmtree(backups.parent, ignore_errors=True)
            raise

    def record(self, run: Run, state: State) -> None:
        import json

        run.state = state
        marker = state_path(self.root, "unfinished")
        if run.unfinished:
            replace_file(marker, run.id.encode())
        replace_file(
            self._folder(run.id) / "journal.json", json.dumps(msgspec.to_builtins(run), indent=1).encode()
        )
        if not run.unfinished and not run.rescue:
            marker.unlink(missing_ok=True)

    def backups(self, run: Run) -> dict[str, bytes]:
        """The old bytes of each file. A journal is only a file, so nothing in it is trusted."""
        old = {}
        for index, entry in enumerate(run.files):
            if "\0" in entry.path or inside(self.root, entry.path) != entry.path:
                raise KernpatchError(
                    f"run {run.id} names {entry.path}, which is a link or lies outside the root"
                )
            backup = state_path(self.root, "runs", run.id, "before", str(index))
            if not backup.is_file() or digest(data := backup.read_bytes()) != entry.before:
                raise KernpatchError(f"the backup of {entry.path} ({backup}) is missing or damaged")
            old[entry.path] = data
        return old

    def prune(self, keep: int) -> list[str]:
        """Remove all but the newest `keep` runs, and logs likewise. An unfinished run always stays."""
        from shutil import rmtree

        ids, unfinished = self.ids(), self.unfinished()
        kept = {*ids[max(0, len(ids) - keep) :], *([unfinished.id] if unfinished else [])}
        for name in self._folders():
            if name not in kept:
                (self._folder(name) / "journal.json").unlink(
                    missing_ok=True
                )  # first, so no run is half there
                rmtree(self._folder(name))
        logs = sorted(state_path(self.root, "logs").glob("*/"))
        for folder in logs[: max(0, len(logs) - keep)]:
            rmtree(state_path(self.root, "logs", folder.name))
        return [name for name in ids if name not in kept]

    def _folder(self, run_id: str) -> Path:
        return state_path(self.root, "runs", run_id)

    def _folders(self) -> list[str]:
        runs = state_path(self.root, "runs")
        return (
            sorted((n for n in os.listdir(runs) if re.fullmatch("[0-9]+", n)), key=int)
            if runs.is_dir()
            else []
        )

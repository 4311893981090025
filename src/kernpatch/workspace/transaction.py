"""Writing a change set, and taking it back. Callers hold the lock."""

import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from kernpatch.model.errors import KernpatchError
from kernpatch.workspace.discover import inside
from kernpatch.workspace.files import remove_temporaries, replace_file, unwritable
from kernpatch.workspace.journal import Entry, Journal, Run, State, digest

Files = Mapping[str, tuple[bytes, bytes]]  # by path: the bytes that were planned from, and the new ones


class EditedSince(KernpatchError):
    """Undoing would overwrite somebody's later work."""


class Restored(Struct, frozen=True):
    run: Run
    paths: list[str]
    rescue: Run | None  # holds the later edits that were overwritten


def check_writable(root: Path, files: Files) -> None:
    for path, (before, _) in files.items():
        if inside(root, path) != path:
            raise KernpatchError(f"{path} is a link or lies outside the root; nothing was written")
        _check_unchanged(root, path, before)
        if reason := unwritable(root / path):
            raise KernpatchError(f"cannot patch {path}: {reason}; nothing was written")


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def _check_unchanged(root: Path, path: str, before: bytes) -> None:
    if _read(root / path) != before:
        raise KernpatchError(
            f"{path} changed while kernpatch was working; nothing was patched, so run it again"
        )


def _check_not_saved(root: Path, path: str, seen: bytes | None) -> None:
    if _read(root / path) != seen:
        raise EditedSince(f"{path} changed while it was being restored; run `kernpatch undo` again")


@contextmanager
def _on_signals(handler: Any) -> Iterator[None]:
    main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if main else ()
    # A signal that is ignored, as under nohup, stays so.
    saved = {n: signal.signal(n, handler) for n in numbers if signal.getsignal(n) is not signal.SIG_IGN}
    try:
        yield
    finally:
        for number, previous in saved.items():
            signal.signal(number, previous)


def interruptible() -> AbstractContextManager[None]:
    """Make SIGTERM and SIGHUP unwind like Ctrl-C, so that clean-up runs."""
    return _on_signals(signal.default_int_handler)


class Transaction:
    """Writes on entry. On exit the files stay if `keep` was called, and are rolled back otherwise,
    also after an error, Ctrl-C or SIGTERM."""

    def __init__(self, root: Path, recipe: str, files: Files, expectations: Sequence[str]) -> None:
        self.root = root
        self.recipe = recipe
        self.files = files
        self.expectations = expectations
        self.journal = Journal(root)
        self.run: Run | None = None
        self.rescue: Run | None = None
        self._written: list[str] = []
        self._kept = False

    def keep(self) -> None:
        self._kept = True

    def note_verified(self) -> None:
        """A formatter among the `verify` commands is part of the run, and must not stand in undo's way."""

        def noted(entry: Entry) -> Entry:
            data = _read(self.root / entry.path)
            same = data is None or data == self.files[entry.path][1]
            return entry if same else replace(entry, verified=digest(data or b""))

        if self.run:
            self.run.files = list(map(noted, self.run.files))

    @contextmanager
    def open(self) -> Iterator[None]:
        with interruptible():
            try:
                self._write()
                yield
                if self._kept and self.run:
                    self.journal.store_again_if_lost(self.run, self.files)
                    self.journal.record(self.run, "applied")
            except BaseException as error:
                self._roll_back()
                if isinstance(error, OSError):
                    where = f" {error.filename}" if error.filename else ""
                    raise KernpatchError(
                        f"cannot write{where}: {error.strerror}; nothing stays patched"
                    ) from error
                raise
            if not self._kept:
                self._roll_back()

    def _write(self) -> None:
        if not self.files:
            return
        check_writable(self.root, self.files)
        self.run = self.journal.begin(self.recipe, self.files, self.expectations)
        for path, (_, after) in self.files.items():
            replace_file(self.root / path, after, last_check=partial(self._claim, path))

    def _claim(self, path: str) -> None:
        _check_unchanged(self.root, path, self.files[path][0])
        self._written.append(path)

    def _roll_back(self) -> None:
        if self.run is not None:
            with _on_signals(signal.SIG_IGN):  # a second Ctrl-C must not cut the rollback short
                self.journal.store_again_if_lost(self.run, self.files)
                self.rescue = _restore(
                    self.journal, self.run, "rolled-back", force=True, only=self._written
                ).rescue


def undo(root: Path, run_id: str | None, *, force: bool) -> Restored | None:
    """Restore a run's files. None if there is no run to undo."""
    journal = Journal(root)
    unfinished = journal.unfinished()
    run = journal.read(run_id) if run_id else unfinished or journal.last()
    if run is None:
        return None
    if unfinished and unfinished.id != run.id:
        raise KernpatchError(f"run {unfinished.id} did not finish; undo it first with `kernpatch undo`")
    if run.state in ("undone", "rolled-back"):
        return Restored(run, [], None)
    with interruptible():
        return _restore(journal, run, "undone", force=force)


def _restore(
    journal: Journal, run: Run, state: State, *, force: bool, only: list[str] | None = None
) -> Restored:
    root = journal.root
    try:
        old = journal.backups(run)
        wanted = set(old if only is None else only)
        now = {path: _read(root / path) for path in wanted}
        due = [entry for entry in run.files if entry.path in wanted and now[entry.path] != old[entry.path]]
        edited = [e.path for e in due if (data := now[e.path]) is None or digest(data) != e.after]
        verified = {e.path for e in due if (data := now[e.path]) is not None and digest(data) == e.verified}
        if not force and (later := [path for path in edited if path not in verified]):
            raise EditedSince(
                f"edited or removed since run {run.id}: {', '.join(later)}; nothing was restored. "
                "`kernpatch undo --force` backs up those edits and then restores"
            )
        for entry in due if only is None else ():
            if now[entry.path] is not None and (reason := unwritable(root / entry.path)):
                raise KernpatchError(f"cannot restore {entry.path}: {reason}; nothing was restored")
        lost = {path: (data, old[path]) for path in edited if (data := now[path]) is not None}
        rescue = (
            journal.begin(f"edits overwritten by undoing run {run.id}", lost, rescue=True) if lost else None
        )
        if not run.unfinished and not run.rescue:
            journal.record(run, "undoing")
        for entry in due:
            (root / entry.path).parent.mkdir(parents=True, exist_ok=True)
            unchanged = partial(_check_not_saved, root, entry.path, now[entry.path])
            replace_file(root / entry.path, old[entry.path], entry.mode & 0o777, unchanged)
        for folder in {(root / path).parent for path in old}:
            remove_temporaries(folder)
        journal.record(run, state)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
        raise KernpatchError(
            f"cannot restore run {run.id} ({cause}); mend that, then run `kernpatch undo {run.id}`"
        ) from error
    return Restored(run, [entry.path for entry in due], rescue)

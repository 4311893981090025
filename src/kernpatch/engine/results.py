"""What a step found in earlier runs, for the files in which it would find the same again."""

import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name

import msgspec

from kernpatch.engine.scan import Scan
from kernpatch.model.snapshot import Snapshot
from kernpatch.model.store import Store, digest
from kernpatch.recipe.model import Step
from kernpatch.syntax.project import Answer, Project, Question, Reads

_PACKAGES = ("kernpatch", "kernpatch_codemods")
_PARSERS = ("tree-sitter", "tree-sitter-cuda", "tree-sitter-rust", "libcst")
_KEPT_SECONDS = 30 * 24 * 3600


class Batch(msgspec.Struct):
    """Files that were scanned together. They share indexes, so each depends on what any of them read."""

    scans: list[Scan]
    reads: Reads


class Known(msgspec.Struct):
    """What a step has found out about a repository."""

    batches: list[Batch] = []
    answers: list[Answer] = []
    unwanted: set[str] = set()  # files that lack the step's words

    @property
    def reads(self) -> list[Reads]:
        return [batch.reads for batch in self.batches] + [answer.reads for answer in self.answers]


class _Record(Known):
    files: dict[str, bytes] = {}  # the digest of each file that matters to one of them; empty for no file
    listing: bytes = b""


class Results:
    """One record for each repository and step, which holds for the files as they were when it was saved."""

    def __init__(self, folder: Path, steps: Sequence[Step]) -> None:
        self._store = Store(folder)
        self._steps = steps
        self._digests: dict[str, tuple[bytes, bytes]] = {}

    @staticmethod
    def can_keep(step: Step) -> bool:
        """Somebody else's codemod may read anything."""
        return type(step.codemod).__module__.partition(".")[0] in _PACKAGES

    def load(self, step: Step, counting: bool, project: Project) -> Known:
        """What nothing has outdated."""
        tree = project.snapshot
        data = self._store.read(self._key(step, counting, tree))
        record = msgspec.msgpack.decode(data, type=_Record) if data else _Record()
        changed = {path for path, old in record.files.items() if self._digest(tree, path) != old}
        sources = list(filter(None, map(tree.source, changed)))
        relisted = bool(record.listing) and record.listing != _listing(tree)
        # A file that a search found was read, so only what the changed files hold now is left to try.
        searches = {search for reads in record.reads for search in reads.searches}
        stale = {search for search in searches if any(map(search.finds, sources))}

        def untouched(reads: Reads) -> bool:
            same = changed.isdisjoint(reads.files) and stale.isdisjoint(reads.searches)
            return same and not (relisted and reads.listed)

        def holds(reads: Reads) -> bool:
            return untouched(reads) and all(now(question) == old for question, old in reads.answers.items())

        @cache
        def now(question: Question) -> bytes:
            answer = answers.get(question)
            if answer is None or not holds(answer.reads):
                answers.pop(question, None)
                answer = _again(project, question)
            if answer is None:
                return b""
            project.remember([answer])
            return answer.digest

        answers = {answer.question: answer for answer in record.answers if untouched(answer.reads)}
        # Those that rest on no other come first, so that computing another finds them.
        for answer in sorted(answers.values(), key=lambda it: bool(it.reads.answers)):
            now(answer.question)
        batches = [batch for batch in record.batches if holds(batch.reads)]
        return Known(batches, [*answers.values(), *project.new_answers()], record.unwanted - changed)

    def save(self, step: Step, counting: bool, tree: Snapshot, known: Known) -> None:
        record = _Record(
            [batch for batch in known.batches if not any(scan.failed for scan in batch.scans)],
            list({answer.question: answer for answer in known.answers}.values()),  # workers repeat each other
            known.unwanted,
        )
        paths = record.unwanted.union(*(reads.files for reads in record.reads))
        if any(reads.searches for reads in record.reads):
            paths.update(filter(tree.language, tree.paths))
        record.files = {path: self._digest(tree, path) for path in paths}
        record.listing = _listing(tree) if any(reads.listed for reads in record.reads) else b""
        with suppress(OSError, UnicodeError):  # it only costs time
            self._store.write(self._key(step, counting, tree), msgspec.msgpack.encode(record))
            for file in self._store.folder.iterdir():
                if file.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    file.unlink()

    def _key(self, step: Step, counting: bool, tree: Snapshot) -> str:
        # After other steps it sees other files, and the two records would displace each other.
        steps = [(type(it.codemod), it.codemod.options, it.keys, it.functions) for it in self._steps]
        facts = (_code(), tree.root, tree.extensions, steps[: self._steps.index(step) + 1], counting)
        return digest(ascii(facts).encode()).hex()

    def _digest(self, tree: Snapshot, path: str) -> bytes:
        data = tree.read(path)
        if data is None:
            return b""
        if path not in self._digests or self._digests[path][0] is not data:
            self._digests[path] = data, digest(data)
        return self._digests[path][1]


def _again(project: Project, question: Question) -> Answer | None:
    """None leaves it to the scans, which report a failure with its file."""
    if question[0].partition(".")[0] in _PACKAGES:
        with suppress(Exception):
            return project.answer(question, resolve_name(question[0]))
    return None


def _listing(tree: Snapshot) -> bytes:
    return digest(os.fsencode("\0".join(tree.paths)))


@cache
def _code() -> bytes:
    """Stands for all the code that a scan runs. A version number would miss a checkout's edits."""
    specs = filter(None, map(find_spec, _PACKAGES))
    folders = [folder for spec in specs for folder in spec.submodule_search_locations or ()]
    files = (f"{home}/{name}" for it in folders for home, _, names in os.walk(it) for name in names)
    stats = ((file, os.stat(file)) for file in files if file.endswith(".py"))
    stamps = sorted((file, it.st_mtime_ns, it.st_size) for file, it in stats)
    return digest(ascii((sys.version, *map(version, _PARSERS), stamps)).encode())

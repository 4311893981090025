"""What a step found in earlier runs, for the files in which it would find the same again."""

import os
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import msgspec

from kernpatch.engine.scan import Scan
from kernpatch.model.snapshot import Snapshot
from kernpatch.model.store import Store, digest
from kernpatch.recipe.model import Step
from kernpatch.syntax.project import Reads

_PACKAGES = ("kernpatch", "kernpatch_codemods")
_PARSERS = ("tree-sitter", "tree-sitter-cuda", "tree-sitter-rust", "libcst")
_KEPT_SECONDS = 30 * 24 * 3600


class Batch(msgspec.Struct):
    """Files that were scanned together. They share indexes, so each depends on what any of them read."""

    scans: list[Scan]
    reads: Reads


class _Record(msgspec.Struct):
    batches: list[Batch] = []
    files: dict[str, bytes] = {}  # the digest of each file that matters to one of them; empty for no file
    listing: bytes = b""
    unwanted: set[str] = set()  # files that lack the step's words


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

    def load(self, step: Step, counting: bool, tree: Snapshot) -> tuple[list[Batch], set[str]]:
        """The batches that nothing has outdated, and the files that the step still does not want."""
        data = self._store.read(self._key(step, counting, tree))
        record = msgspec.msgpack.decode(data, type=_Record) if data else _Record()
        changed = {path for path, old in record.files.items() if self._digest(tree, path) != old}
        texts = [(path, tree.read(path) or b"") for path in changed]
        relisted = bool(record.listing) and record.listing != _listing(tree)
        # A file that a search found was read, so only what the changed files hold now is left to try.
        searches = {search for batch in record.batches for search in batch.reads.searches}
        stale = {search for search in searches if any(search.finds(*text) for text in texts)}
        batches = [
            batch
            for batch in record.batches
            if changed.isdisjoint(batch.reads.files)
            and stale.isdisjoint(batch.reads.searches)
            and not (relisted and batch.reads.listed)
        ]
        return batches, record.unwanted - changed

    def save(
        self, step: Step, counting: bool, tree: Snapshot, batches: Iterable[Batch], unwanted: set[str]
    ) -> None:
        record = _Record([batch for batch in batches if not any(scan.failed for scan in batch.scans)])
        record.unwanted = unwanted
        paths = unwanted.union(*(batch.reads.files for batch in record.batches))
        if any(batch.reads.searches for batch in record.batches):
            paths.update(filter(tree.language, tree.paths))
        record.files = {path: self._digest(tree, path) for path in paths}
        record.listing = _listing(tree) if any(batch.reads.listed for batch in record.batches) else b""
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


def _listing(tree: Snapshot) -> bytes:
    return digest(os.fsencode("\0".join(tree.paths)))


@cache
def _code() -> bytes:
    """Stands for all the code that a scan runs. A version number would miss a checkout's edits."""
    specs = filter(None, map(find_spec, _PACKAGES))
    folders = [Path(folder) for spec in specs for folder in spec.submodule_search_locations or ()]
    files = sorted(str(file) for folder in folders for file in folder.rglob("*.py"))
    versions = repr((sys.version, *map(version, _PARSERS))).encode()
    return digest(b"\0".join([versions, *(Path(file).read_bytes() for file in files)]))

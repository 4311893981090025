"""Runs each step over its files: in batches, from the cache or on all cores, within a budget of memory."""

import gc
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from kernpatch.codemod import Context
from kernpatch.engine.results import Batch, Known, Results
from kernpatch.engine.scan import Scan, scan
from kernpatch.model.workers import cores, in_processes
from kernpatch.recipe.model import Step
from kernpatch.syntax.limits import MAX_BYTES
from kernpatch.syntax.project import Answer, Project

# Bytes of source. A changed file costs so much again in every step, but each batch reads its headers anew.
_BATCH = 12_000
_WORTH_CACHING = 60_000
_WORTH_FORKING = 150_000  # bytes of source for each worker; with fewer, starting it costs more than it saves
_MAX_WORKERS = 8  # each costs memory, and with more the parent's own work is most of a run
_KEPT = 2_000_000  # objects that trees may hold, in all processes together: 150 to 300 MB


class Scanner:
    def __init__(
        self,
        steps: Sequence[Step],
        *,
        contain: bool,
        cache: Path | None,
        progress: Callable[[int, int, str], None] | None = None,
    ) -> None:
        self._contain = contain
        self._results = cache and Results(cache, steps)
        self._progress = progress or (lambda done, total, name: None)
        self._several = len(steps) > 1
        self._floor = 0  # the objects that were left after the last release

    def scans(
        self, step: Step, project: Project, files: Mapping[str, bytes], *, counting: bool
    ) -> list[Scan]:
        """The step's scan of each of `files` that it wants, in their order."""
        if not self._several:  # with several steps, one digest of a file costs less than all their searches
            files = {path: data for path, data in files.items() if _wants(step, project, path, data)}
        worth = sum(map(len, files.values())) >= _WORTH_CACHING and Results.can_keep(step)
        results = self._results if worth else None
        with _collecting_by_hand():
            known = results.load(step, counting, project) if results else Known()
        batches, unwanted = known.batches, known.unwanted
        scans = {found.path: found for batch in batches for found in batch.scans if found.path in files}
        fresh = [path for path in files if path not in scans and path not in unwanted]
        unwanted.update(
            path for path in fresh if self._several and not _wants(step, project, path, files[path])
        )
        rest = {path: len(files[path]) for path in fresh if path not in unwanted}
        total = len(scans) + len(rest)
        with _collecting_by_hand():
            for batch, answers in self._scan(step, project, rest, counting):
                batches.append(batch)
                known.answers += answers
                scans.update((found.path, found) for found in batch.scans)
                self._progress(len(scans), total, step.name)
        if results and fresh:
            results.save(step, counting, project.snapshot, known)
        return [scans[path] for path in files if path in scans]

    def _scan(
        self, step: Step, project: Project, sizes: Mapping[str, int], counting: bool
    ) -> Iterator[tuple[Batch, list[Answer]]]:
        groups = list(_grouped(sizes, _BATCH if self._several else 5 * _BATCH))
        count = min(_worth_starting(sum(sizes.values())), len(groups))

        def work(index: int) -> tuple[Batch, list[Answer]]:
            self._keep_to_budget(project, _KEPT // count)
            context = Context(project.view(), step.functions, counting)
            scans = [scan(step, context, path, contain=self._contain) for path in groups[index]]
            return Batch(scans, context.project.reads()), project.new_answers()

        if count > 1:
            # Unless it is frozen, a collection would copy every page that is shared with the parent.
            yield from (result for _, result in in_processes(work, range(len(groups)), count, gc.freeze))
        else:
            yield from map(work, range(len(groups)))

    def _keep_to_budget(self, project: Project, budget: int) -> None:
        held = sys.getallocatedblocks()
        self._floor = self._floor or held
        if held > self._floor + budget:
            project.release()
            gc.collect()  # trees are full of cycles
            self._floor = sys.getallocatedblocks()


def _wants(step: Step, project: Project, path: str, data: bytes) -> bool:
    """Also a file that may hide its words: one in UTF-16, or one of which only the start was read."""
    if b"\0" in data[:8000] or len(data) > MAX_BYTES[project.snapshot.language(path) or "cuda"]:
        return True
    return step.codemod.wants(data)


@contextmanager
def _collecting_by_hand() -> Iterator[None]:
    """Trees and facts only grow until they are released, and the collector would walk them again and again."""
    automatic = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if automatic:
            gc.enable()


def _grouped(sizes: Mapping[str, int], most: int) -> Iterator[list[str]]:
    """Neighbours go together, as they read the same headers."""
    group: list[str] = []
    total = 0
    for path, size in sizes.items():
        if group and total + size > most:
            yield group
            group, total = [], 0
        group.append(path)
        total += size
    if group:
        yield group


def _worth_starting(size: int) -> int:
    """How many processes should share so many bytes."""
    # A fork copies no thread but the locks that they hold.
    others = (it for it in threading.enumerate() if not it.daemon and it is not threading.current_thread())
    if sys.platform != "linux" or any(others):
        return 1
    return min(cores(), _MAX_WORKERS, 1 + size // _WORTH_FORKING)

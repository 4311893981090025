"""Runs each step over its files: in batches, from the cache or on all cores, within a budget of memory."""

import gc
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from kernpatch.codemod import Context
from kernpatch.engine.results import Batch, Results
from kernpatch.engine.scan import Scan, scan
from kernpatch.model.workers import cores, in_processes
from kernpatch.recipe.model import Step
from kernpatch.syntax.project import Project

_BATCH = 60_000  # bytes of source: a changed file costs so much again, and each batch reads its headers anew
_WORTH_CACHING = 60_000
_WORTH_FORKING = 150_000  # bytes of source for each worker; with fewer, starting it costs more than it saves
_MAX_WORKERS = 8  # each costs memory, and with more the parent's own work is most of a run
_KEPT = 1_500_000  # objects that trees may hold, in all processes together: 100 to 200 MB


class Scanner:
    def __init__(self, steps: Sequence[Step], *, contain: bool, cache: Path | None) -> None:
        self._contain = contain
        self._results = cache and Results(cache, steps)
        self._floor = 0  # the objects that were left after the last release

    def scans(
        self, step: Step, project: Project, sizes: Mapping[str, int], *, counting: bool
    ) -> Iterator[Scan]:
        """The step's scan of each file of `sizes`, in no order."""
        worth = sum(sizes.values()) >= _WORTH_CACHING and Results.can_keep(step)
        results = self._results if worth else None
        batches = results.load(step, counting, project.snapshot) if results else []
        known = {found.path: found for batch in batches for found in batch.scans if found.path in sizes}
        yield from known.values()
        rest = {path: size for path, size in sizes.items() if path not in known}
        for batch in self._scan(step, project, rest, counting):
            batches.append(batch)
            yield from batch.scans
        if results and rest:
            results.save(step, counting, project.snapshot, batches)

    def _scan(
        self, step: Step, project: Project, sizes: Mapping[str, int], counting: bool
    ) -> Iterator[Batch]:
        groups = list(_grouped(sizes))
        count = min(_worth_starting(sum(sizes.values())), len(groups))

        def work(index: int) -> Batch:
            self._keep_to_budget(project, _KEPT // count)
            context = Context(project.view(), step.functions, counting)
            scans = [scan(step, context, path, contain=self._contain) for path in groups[index]]
            return Batch(scans, context.project.reads())

        if count > 1:
            yield from (batch for _, batch in in_processes(work, range(len(groups)), count, _start_worker))
        else:
            yield from map(work, range(len(groups)))

    def _keep_to_budget(self, project: Project, budget: int) -> None:
        held = sys.getallocatedblocks()
        self._floor = self._floor or held
        if held > self._floor + budget:
            project.release()
            gc.collect()  # trees are full of cycles
            self._floor = sys.getallocatedblocks()


def _start_worker() -> None:
    gc.freeze()  # a collection would copy every page that is shared with the parent
    gc.disable()  # the work knows best when it has left garbage


def _grouped(sizes: Mapping[str, int]) -> Iterator[list[str]]:
    """Neighbours go together, as they read the same headers."""
    group: list[str] = []
    total = 0
    for path, size in sizes.items():
        if group and total + size > _BATCH:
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

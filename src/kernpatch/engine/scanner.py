"""Runs each step over its files, in this process or in workers, within a budget of memory."""

import gc
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from kernpatch.codemod import Context
from kernpatch.engine.scan import Scan, scan
from kernpatch.recipe.model import Step
from kernpatch.syntax.project import Project

if TYPE_CHECKING:
    from kernpatch.engine.parallel import Workers

_WORTH_FORKING = 150_000  # bytes of source for each worker; with fewer, starting it costs more than it saves
_MAX_WORKERS = 8  # each costs memory, and with more the parent's own work is most of a run
_KEPT = 1_500_000  # objects that trees may hold, in all processes together: 100 to 200 MB


class _Job(NamedTuple):
    step: int
    counting: bool
    rewritten: dict[str, bytes]  # by earlier steps, since the job before


class Scanner:
    def __init__(self, steps: Sequence[Step], project: Project, *, contain: bool) -> None:
        self.project = project
        self._steps = steps
        self._contain = contain
        self._workers: Workers[_Job, Scan] | None = None
        self._rewritten: dict[str, bytes] = {}
        self._budget = _KEPT
        self._floor = 0  # the objects that were left after the last release

    def scans(self, step: Step, sizes: Mapping[str, int], *, counting: bool) -> Iterator[Scan]:
        """The step's scan of each file of `sizes`, in no order."""
        count = _worth_starting(sizes)
        if count > (len(self._workers) if self._workers else 1):
            from kernpatch.engine.parallel import Workers

            self.close()
            self._budget, self._floor = _KEPT // count, 0
            self._workers, self._rewritten = Workers(self._start, count), {}
        if self._workers is None:
            yield from map(self._start(_Job(self._steps.index(step), counting, {})), sizes)
            return
        rewritten, self._rewritten = self._rewritten, {}
        yield from self._workers.run(_Job(self._steps.index(step), counting, rewritten), sizes)
        if step is self._steps[-1]:
            self._workers.stop()  # their memory is freed while the results are put together

    def rewrite(self, files: dict[str, bytes]) -> None:
        """Later steps see these bytes."""
        self.project = self.project.changed(files)
        self._rewritten |= files

    def close(self) -> None:
        if self._workers is not None:
            self._workers.close()
            self._workers = None

    def _start(self, job: _Job) -> Callable[[str], Scan]:
        if job.rewritten:
            self.project = self.project.changed(job.rewritten)
        step = self._steps[job.step]
        context = Context(self.project, step.functions, job.counting)

        def work(path: str) -> Scan:
            self._keep_to_budget()
            return scan(step, context, path, contain=self._contain)

        return work

    def _keep_to_budget(self) -> None:
        held = sys.getallocatedblocks()
        self._floor = self._floor or held
        # A codemod that reads headers would parse them again and again on a share of the budget.
        if held > self._floor + (_KEPT if self.project.indexed else self._budget):
            self.project.release()
            gc.collect()  # trees are full of cycles
            self._floor = sys.getallocatedblocks()


def _worth_starting(sizes: Mapping[str, int]) -> int:
    """How many processes should share files of these sizes."""
    if sys.platform != "linux":
        return 1
    # A fork copies no thread but the locks that they hold.
    threading = sys.modules.get("threading")
    if threading and any(not t.daemon and t is not threading.current_thread() for t in threading.enumerate()):
        return 1
    return min(
        len(os.sched_getaffinity(0)), _MAX_WORKERS, len(sizes), 1 + sum(sizes.values()) // _WORTH_FORKING
    )

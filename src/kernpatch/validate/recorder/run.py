"""Record a command."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from kernpatch.syntax.project import Project
from kernpatch.validate.backends.driver import GpuInfo, gpu_info
from kernpatch.validate.cases.machine import Machine
from kernpatch.validate.cuda import BuildOptions
from kernpatch.validate.extra import install_command
from kernpatch.validate.recorded.files import SUFFIX, packed, stem_of
from kernpatch.validate.recorder.choice import Choice
from kernpatch.validate.recorder.cupti import find_cupti
from kernpatch.validate.recorder.keep import Keeper, Made
from kernpatch.validate.recorder.results import Kept, Session
from kernpatch.validate.recorder.session import listen
from kernpatch.validate.select.subject import Change
from kernpatch.validate.settings import Settings
from kernpatch.validate.workers import share_out

_NOTICES = {
    "old driver": "NVIDIA's driver is too old: recording needs that of CUDA 12.4 or later",
    "no CUPTI": f"CUPTI, through which CUDA launches are heard, is missing: {install_command('record')}",
    "CUPTI refused": "CUPTI refused a process: a profiler or sanitizer may be attached, or it does not fit the driver",
    "graph": "the launches inside CUDA graphs cannot be recorded",
}


def record(
    command: Sequence[str],
    project: Project,
    globs: Sequence[str],
    megabytes: int,
    folder: Path,
    write: Callable[[Path, bytes], None],
    settings: Settings,
) -> Session:
    """`write` saves a file in `folder`. `settings` are for the CPU backend."""
    change, gpu = Change.of(project, project, (), settings), gpu_info()
    with closing(Machine(settings)) as machine:
        options = BuildOptions(settings.include_dirs, settings.defines, arch=machine.backend.arch)
        choice = Choice(change, options, globs, megabytes)
        status, notices = listen(command, choice, machine, gpu, find_cupti())
        kernels = choice.kernels

        def check(index: int) -> list[Made | str]:
            return list(
                map(Keeper(kernels[index], change.after, options, machine).made, kernels[index].heard)
            )

        results: dict[int, list[Made | str]] = {}
        with closing(share_out(check, range(len(kernels)), 0)) as coming:
            while len(results) < len(kernels):
                if settings.progress:
                    waiting = next(it for index, it in enumerate(kernels) if index not in results)
                    settings.progress(len(results), len(kernels), f"replaying {waiting.name}")
                results.update([next(coming)])
    outcomes = [(it.name, own) for index, it in enumerate(kernels) for own in (*results[index], *it.problems)]
    made = [it for _, it in outcomes if isinstance(it, Made)]
    stems = {stem_of(it.recording) for it in made}
    earlier = [it for stem in stems for it in folder.glob(f"{stem}-*{SUFFIX}")]
    kept = list(_saved(made, folder, write))
    for path in set(earlier) - {it.file for it in kept}:
        path.unlink(missing_ok=True)
    left_out = [(name, it) for name, it in outcomes if isinstance(it, str)]
    # The driver sees Triton's launches too, and does not know their source.
    foreign = [
        it for it in choice.foreign if it not in choice.unwanted and all(it != own.name for own in kernels)
    ]
    remarks = [text for notice, text in _NOTICES.items() if notice in notices]
    failure = None if kept else _why_nothing(choice, foreign, notices, gpu)
    return Session(
        status, folder, kept, left_out, foreign, list(choice.unwanted), len(earlier), remarks, failure
    )


def _saved(made: Sequence[Made], folder: Path, write: Callable[[Path, bytes], None]) -> Iterator[Kept]:
    counts: dict[str, int] = {}
    for it in made:
        recording, stem = it.recording, stem_of(it.recording)
        counts[stem] = counts.get(stem, 0) + 1
        write(file := folder / f"{stem}-{counts[stem]:02}{SUFFIX}", data := packed(recording, it.data))
        rough = tuple(name for name, own in recording.memory.items() if own.bounds != "exact")
        yield Kept(recording.kernel, recording.file, file, len(data), it.check.exact, bool(it.sample), rough)


def _why_nothing(choice: Choice, foreign: Sequence[str], notices: set[str], gpu: GpuInfo | None) -> str:
    if choice.kernels:
        return "every launch of the project's kernels was left out"
    if choice.unwanted:
        return "`--kernel` names none of the project's kernels that were launched"
    if foreign:
        return "none of the kernels that were launched is defined under the root"
    if notices - {"started", "graph"}:
        return "its CUDA launches could not be heard"
    if gpu is None and "started" not in notices:
        return "there is no GPU here, and the command launched no Triton kernel, which alone can do without"
    return "the command launched no kernel" if notices else "no process of the command used CUDA"

"""Which candidates the change did reach, once they are compiled, and the changed code that none of them holds."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from kernpatch.model.workers import cores
from kernpatch.preprocess.tokens import Line
from kernpatch.validate.cuda import Builder, BuildOptions
from kernpatch.validate.select.compare import Result
from kernpatch.validate.select.evidence import Site
from kernpatch.validate.select.reach import survey
from kernpatch.validate.select.reached import Reach, Reached, Unreached


def reach(
    before: Builder,
    after: Builder,
    paths: Sequence[str],
    options: BuildOptions,
    wanted: Callable[[Reached], bool] = bool,
) -> Reach:
    """Compiles every `wanted` candidate at once, on all cores."""
    found = survey(before, after, paths, options)
    candidates = [it for it in found.candidates if wanted(it.reached)]
    with ThreadPoolExecutor(cores()) as pool:
        results = dict(enumerate(pool.map(lambda it: it.result, candidates)))
    kept, unreached = conclude(results, found.device_lines)
    return Reach([replace(results[key].reached, uncompiled=lines) for key, lines in kept.items()], unreached)


def conclude(
    results: Mapping[int, Result], device_lines: Mapping[Line, str]
) -> tuple[dict[int, tuple[Line, ...]], list[Unreached]]:
    """The keys of those that need a row, each with its kernel's changed lines that nothing compiles."""
    compiled = {site for result in results.values() for site in result.compiled}
    kernels: dict[tuple[str, str], dict[int, Result]] = defaultdict(dict)
    for key, result in sorted(results.items()):
        kernels[result.reached.defined_in, result.reached.ref.base][key] = result
    kept: dict[int, tuple[Line, ...]] = {}
    for instances in kernels.values():
        lines = uncompiled(instances.values(), compiled)
        if lines or any(result.matters for result in instances.values()):
            # A guess that does not compile is only a bad guess.
            tried = [key for key, it in instances.items() if it.compiles or not it.reached.guessed]
            keys = [key for key in tried if instances[key].matters] or (tried or list(instances))[:1]
            kept |= dict.fromkeys(keys, lines)
    told = {line for line, _ in compiled}.union(*kept.values(), *(it.covers for it in results.values()))
    left: dict[tuple[str, str], list[int]] = defaultdict(list)
    for (path, line), reason in sorted(device_lines.items()):
        if (path, line) not in told:
            left[path, reason].append(line)
    return kept, [Unreached(path, tuple(lines), reason) for (path, reason), lines in left.items()]


def uncompiled(results: Collection[Result], compiled: Collection[Site]) -> tuple[Line, ...]:
    """A line that another kernel compiles is that kernel's to answer for, and so is a function it alone calls."""
    lines = {line for result in results for line in result.reached.uncompiled}
    for result in results:
        lines.update(it.line for it in result.findings if it.site not in compiled and not it.unused)
    return tuple(sorted(lines))

"""The kernels that a change reaches."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher

from kernpatch.model.workers import cores
from kernpatch.preprocess.includes import includers
from kernpatch.preprocess.tokens import Line, lex, words
from kernpatch.validate.cuda.builder import Builder
from kernpatch.validate.cuda.files import compiled_with, kernel_files
from kernpatch.validate.cuda.instances import counterparts, instances
from kernpatch.validate.cuda.source.declarations import Declaration
from kernpatch.validate.cuda.source.headers import STAND_IN
from kernpatch.validate.cuda.source.unit import Unit
from kernpatch.validate.cuda.types import BuildError, BuildOptions, KernelRef
from kernpatch.validate.select.compare import Comparison, Pair, Result, attempt, located
from kernpatch.validate.select.diff import Side, holds
from kernpatch.validate.select.evidence import Site
from kernpatch.validate.select.launch import launch_text, refed
from kernpatch.validate.select.reached import Reach, Reached, Unreached

_ALIKE = 0.7  # of their tokens
_DEVICE = frozenset(("__device__", "__global__", "__constant__"))
_DEVICE_TEXT = (*(it.encode() for it in _DEVICE), b"HOST_DEVICE")


@dataclass
class _Kernel:
    instances: list[tuple[Reached, Pair]]  # the likeliest first, each with the unit that has it
    guessed: bool = False
    results: list[Result] = field(default_factory=list)

    @property
    def first(self) -> Reached:
        return self.instances[0][0]


def reach(
    before: Builder,
    after: Builder,
    paths: Iterable[str],
    options: BuildOptions,
    progress: Callable[[int, int], None] | None = None,
) -> Reach:
    """Compiles each kernel that may be reached, on all cores.

    `progress` hears how many are done, of how many.
    """
    comparison = Comparison(before, after, paths, options)
    kernels: dict[tuple[str, str], _Kernel] = {}
    device_lines: dict[Line, str] = {}  # changed device code, with why it may be in no kernel
    for path in _units_to_read(before, after, comparison.paths):
        for pair in _pairs(comparison, path, device_lines):
            device_lines = dict(_changed_device_code(pair)) | device_lines
            for kernel in _kernels(path, pair):
                key = kernel.first.defined_in, kernel.first.ref.base
                if key not in kernels or (kernels[key].guessed and not kernel.guessed):
                    kernels[key] = kernel
                elif not kernel.guessed:  # another file launches the same template
                    names = {it.ref.name for it, _ in kernels[key].instances}
                    kernels[key].instances += [it for it in kernel.instances if it[0].ref.name not in names]
    work = [
        (kernel, *instance)
        for kernel in _paired(comparison, list(kernels.values()))
        for instance in kernel.instances
    ]
    with ThreadPoolExecutor(cores()) as pool:
        for done, result in enumerate(pool.map(lambda it: comparison.examine(*it[1:]), work), 1):
            work[done - 1][0].results.append(result)
            if progress:
                progress(done, len(work))
    results = [result for kernel in kernels.values() for result in kernel.results]
    compiled = {key for result in results for key in result.compiled}
    reached = [found for kernel in kernels.values() for found in _conclude(kernel, compiled)]
    told = {line for line, _ in compiled} | {line for found in reached for line in found.uncompiled}
    told.update(
        token.place for result in results for declaration in result.covers for token in declaration.tokens
    )
    left: dict[tuple[str, str], list[int]] = defaultdict(list)
    for (path, line), reason in sorted(device_lines.items()):
        if (path, line) not in told:
            left[path, reason].append(line)
    return Reach(reached, [Unreached(path, tuple(lines), reason) for (path, reason), lines in left.items()])


def _units_to_read(before: Builder, after: Builder, paths: Sequence[str]) -> list[str]:
    """The files to preprocess: the changed ones and their includers, less headers that a unit includes."""
    project = after.project  # the files that did not change include the same in both versions
    texts = {
        path: b"".join(side.project.snapshot.read(path) or b"" for side in (before, after)) for path in paths
    }
    sources = [path for path, text in texts.items() if any(word in text for word in _DEVICE_TEXT)]
    sources = list({*sources, *kernel_files(project)}) if paths else []
    device = {*sources, *includers(project, *sources)}
    reached = (*paths, *includers(project, *paths))
    return [path for path in reached if path in device and not compiled_with(project, path)]


def _pairs(comparison: Comparison, path: str, device_lines: dict[Line, str]) -> Iterator[Pair]:
    versions: list[list[Unit]] = []
    broken = False
    for builder in (comparison.before, comparison.after):
        try:
            versions.append(builder.units(path, comparison.options))
        except BuildError as error:
            versions.append([])
            broken |= error.kind != "missing"
            if (
                builder is comparison.after
                and error.kind != "missing"
                and not any(u.kernels for u in versions[0])
            ):
                device_lines[path, 1] = f"it cannot be preprocessed: {error}"
    old, new = list(versions[0]), versions[1]
    for unit in new:  # a file's strings are paired by the kernels in them
        match = max(old, key=lambda other: len(other.kernels.keys() & unit.kernels.keys()), default=None)
        if match and len(new) > 1 and match.kernels.keys().isdisjoint(unit.kernels) and unit.kernels:
            match = None
        old = [other for other in old if other is not match]
        yield replace(comparison.pair(match, unit), broken=broken)
    yield from (replace(comparison.pair(unit, None), broken=broken) for unit in old)


def _changed_device_code(pair: Pair) -> Iterator[tuple[Line, str]]:
    for side, found in pair.skipped:
        around = [d for d in side.unit.index.all if holds(d, found.line)]
        if not _DEVICE.isdisjoint((*words(found.arm), *(name for d in around for name in d.uses))):
            yield found.line, f"the `#if` at {found.guard.path}:{found.guard.line} leaves it out"
    versions = [(pair.after, pair.before), (pair.before, pair.after)] if pair.after else []
    for side, opposite in ((side, opposite) for side, opposite in versions if side):
        for declaration in side.differing.values():
            initialised = declaration.kind == "variable" and "=" in words(declaration.tokens)
            if not _DEVICE.isdisjoint(declaration.uses) and (declaration.body_at is not None or initialised):
                form = side.unit.cut_form(declaration)
                how = "uses" if declaration.template is None else "instantiates"
                for at in side.changed(form, opposite):
                    if not form.tokens[at].path.startswith(STAND_IN):
                        yield (
                            form.tokens[at].place,
                            f"no kernel {how} `{declaration.name}` with this code in it",
                        )


def _kernels(path: str, pair: Pair) -> Iterator[_Kernel]:
    old, new = (side.unit.kernels if side else {} for side in (pair.before, pair.after))
    for name in {**new, **old}:
        if pair.before and pair.after and name in old and name in new:
            if kernel := _changed_kernel(KernelRef(path, name), pair, pair.before, pair.after):
                yield kernel
        elif side := pair.after if name in new else pair.before:
            declaration = side.unit.kernels[name]
            arguments, guessed, _ = _arguments(side.unit, declaration)
            reached = located(KernelRef(path, name), side.unit, declaration)
            if not pair.broken:
                reached = replace(reached, status="new" if side.is_after else "removed")
            refs = [KernelRef(path, name + text) for text in arguments[: 1 if guessed else None]]
            yield _Kernel([(replace(reached, ref=ref), pair) for ref in refs], guessed)


def _paired(comparison: Comparison, kernels: list[_Kernel]) -> list[_Kernel]:
    """A new kernel that is much like a removed one was renamed or moved, and is compared with that."""

    def text(builder: Builder, kernel: _Kernel) -> tuple[str, ...]:
        found = attempt(builder.cut, kernel.first.ref, comparison.options)
        return words(found[1].kernel.tokens) if found else ()

    removed = [
        (kernel, text(comparison.before, kernel)) for kernel in kernels if kernel.first.status == "removed"
    ]
    come = [
        (kernel, text(comparison.after, kernel))
        for kernel in kernels
        if removed and kernel.first.status == "new"
    ]
    likeness = [
        (SequenceMatcher(None, a, b, False).ratio(), old, new)
        for old, a in removed
        for new, b in come
        if a and b
    ]
    for ratio, old, new in sorted(likeness, key=lambda it: -it[0]):
        if ratio >= _ALIKE and old.instances and new.first.status == "new":
            had = {it.ref.name.partition("<")[2]: it.ref for it, _ in old.instances}
            earlier = old.instances[0][1].before
            for at, (reached, pair) in enumerate(new.instances):
                if before_ref := had.get(reached.ref.name.partition("<")[2]):
                    both = comparison.pair(*(side.unit if side else None for side in (earlier, pair.after)))
                    new.instances[at] = replace(reached, status="changed", before_ref=before_ref), both
            old.instances = [] if any(it.before_ref for it, _ in new.instances) else old.instances
    return kernels


def _arguments(unit: Unit, kernel: Declaration) -> tuple[list[str], bool, bool]:
    """What may follow the kernel's name, whether that is a guess, and whether there is more."""
    if kernel.template is None:
        return [""], False, False
    found = instances(unit, kernel)
    return [f"<{text}>" for text in found.ordered], not found.seen, found.partial


def _changed_kernel(ref: KernelRef, pair: Pair, before: Side, after: Side) -> _Kernel | None:
    if not (before.differing or after.differing or pair.skipped):
        return None
    old, new = before.unit.kernels[ref.name], after.unit.kernels[ref.name]
    had, (has, guessed, partial) = _arguments(before.unit, old)[0], _arguments(after.unit, new)
    names = refed(launch_text(before.unit, old), launch_text(after.unit, new))
    moved = names is not None

    def touched(arguments: str) -> bool:
        return pair.touches(before.unit.cut(old, lex(arguments)), after.unit.cut(new, lex(arguments)))

    reached = replace(
        located(ref, after.unit, new),
        launch_changed=moved,
        refed=names or frozenset(),
        guessed=guessed,
        partial=partial,
    )
    if pairs := counterparts(old, new, had, has):
        now = [(replace(reached, ref=replace(ref, name=ref.name + text)), then) for text, then in pairs]
        found = [
            replace(it, status="new")
            if then is None
            else replace(it, before_ref=replace(ref, name=ref.name + then))
            for it, then in now
        ]
        return _Kernel([(it, pair) for it in found], guessed)
    fresh, stale = [text for text in has if text not in had], [text for text in had if text not in has]
    found = [
        replace(reached, ref=replace(ref, name=ref.name + now), before_ref=replace(ref, name=ref.name + then))
        for now, then in zip(fresh, stale, strict=False)
    ]
    if moved or touched(" ".join(has)):
        rest = [text for text in has if text not in fresh[: len(stale)]]
        wanted = [text for text in rest if len(has) == 1 or touched(text)] or rest * moved
        found += [replace(reached, ref=replace(ref, name=ref.name + text)) for text in wanted]
    return _Kernel([(it, pair) for it in found], guessed) if found else None


def _conclude(kernel: _Kernel, compiled: set[Site]) -> list[Reached]:
    """A line that another kernel compiles is that kernel's to answer for, and so is a function it alone calls."""
    lines = {line for result in kernel.results for line in result.reached.uncompiled}
    for result in kernel.results:
        lines.update(
            found.line for found in result.findings if found.site not in compiled and not found.unused
        )
    if not lines and not any(result.matters for result in kernel.results):
        return []
    # A guess that does not compile is only a bad guess.
    tried = [result for result in kernel.results if result.compiles or not kernel.guessed]
    kept = [result for result in tried if result.matters] or (tried or kernel.results)[:1]
    return [replace(result.reached, uncompiled=tuple(sorted(lines))) for result in kept]

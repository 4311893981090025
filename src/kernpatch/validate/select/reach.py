"""The kernels that a change may reach. Nothing is compiled until a candidate is asked for its result."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise

from kernpatch.preprocess.includes import includers
from kernpatch.preprocess.tokens import Line, is_name, lex, words
from kernpatch.validate.cuda.builder import Builder
from kernpatch.validate.cuda.counterparts import counterparts, replacements, respelled
from kernpatch.validate.cuda.files import compiled_with, kernel_files
from kernpatch.validate.cuda.instances import instances
from kernpatch.validate.cuda.source.declarations import Declaration
from kernpatch.validate.cuda.source.headers import STAND_IN
from kernpatch.validate.cuda.source.unit import Unit
from kernpatch.validate.cuda.types import BuildError, BuildOptions, KernelRef
from kernpatch.validate.lazy import lazy
from kernpatch.validate.select.compare import Comparison, Pair, Result, lines_of, located
from kernpatch.validate.select.diff import Side, holds
from kernpatch.validate.select.evidence import Site
from kernpatch.validate.select.launch import launch_text, refed
from kernpatch.validate.select.moved import renamed_kernels
from kernpatch.validate.select.reached import Reached

_NAME = re.compile(r"[\w$]+")
_DEVICE = frozenset(("__device__", "__global__", "__constant__"))
# What marks a function for the GPU, where the header that defines it is missing: CUTLASS_DEVICE, say.
_MARK = re.compile(r"(?:[A-Z0-9]+_)+(?:HOST)?(?:DEVICE|KERNEL|GLOBAL)(?:_[A-Z]*INLINE|_FUNC[A-Z]*)?")
_DEVICE_TEXT = re.compile(
    rb"__(?:device|global|constant)__|HOST_DEVICE|threadIdx|GPU_LAMBDA|_(?:DEVICE|KERNEL|GLOBAL)[A-Z_]*\s+[a-zA-Z]"
)


@dataclass(frozen=True, eq=False)
class Candidate:
    """One instantiation whose source changed. Its PTX may be the same all the same."""

    reached: Reached
    pair: Pair  # of the unit that has it
    comparison: Comparison
    text: Line  # where its body is written: in its template, or in the macro that makes it
    changed: Sequence[Declaration]  # what differs of all that it uses
    relaunched: bool = False

    @property
    def change(self) -> frozenset[Line]:
        """Equal for kernels that the same changed code reaches."""
        return frozenset(it.tokens[it.body_at or 0].place for it in self.changed) or frozenset([self.text])

    @property
    def lines(self) -> frozenset[Line]:
        return lines_of(self.changed)

    @lazy
    def result(self) -> Result:
        return self.examined(frozenset())

    def examined(self, known: frozenset[Site]) -> Result:
        """Other kernels compile what is `known`."""
        return replace(self.comparison.examine(self.reached, self.pair, known), relaunched=self.relaunched)


@dataclass(frozen=True)
class Survey:
    candidates: list[Candidate]
    device_lines: dict[Line, str]  # changed device code, with why it may be in no kernel


@dataclass
class _Kernel:
    declaration: Declaration
    instances: list[tuple[Reached, Pair]]  # the likeliest first, each with the unit that has it
    guessed: bool = False

    @property
    def first(self) -> Reached:
        return self.instances[0][0]

    def candidates(self, comparison: Comparison) -> Iterator[Candidate]:
        side = self.instances[0][1].after if self.first.status != "removed" else None
        cut = side.unit.cut(self.declaration, lex(self.first.ref.name.partition("<")[2])) if side else None
        changed = [it for it in cut.own if it.start in side.differing] if side and cut else []
        text = self.declaration.tokens[self.declaration.body_at or 0].place
        return (Candidate(*instance, comparison, text, changed) for instance in self.instances)


def survey(
    before: Builder,
    after: Builder,
    paths: Sequence[str],
    options: BuildOptions,
    progress: Callable[[int, int, str], None] | None = None,
) -> Survey:
    """`progress` hears how many files are read, of how many, and the next."""
    comparison = Comparison(before, after, paths, options)
    kernels: dict[tuple[str, str], _Kernel] = {}
    device_lines: dict[Line, str] = {}
    units = _units_to_read(comparison, paths)
    # A header that its units include only in an `#if` arm that is not taken has to be read by itself.
    headers = [
        it for it in paths if it not in units and _has_device_code(it, after) and comparison.differs(it)
    ]
    seen: set[str] = set()
    for done, path in enumerate((*units, *headers)):
        if progress:
            progress(done, len(units) + len(headers), f"reading {path}")
        for pair in _pairs(comparison, path, device_lines) if done < len(units) or path not in seen else ():
            seen.update(pair.after.unit.preprocessed.files if pair.after else ())
            device_lines.update(
                [it for it in _changed_device_code(comparison, pair) if it[0] not in device_lines]
            )
            for kernel in _kernels(path, pair):
                key = kernel.first.defined_in, kernel.first.ref.base
                if key not in kernels or (kernels[key].guessed and not kernel.guessed):
                    kernels[key] = kernel
                elif not kernel.guessed:  # another file launches the same template
                    names = {it.ref.name for it, _ in kernels[key].instances}
                    kernels[key].instances += [it for it in kernel.instances if it[0].ref.name not in names]
    paired = _paired(comparison, list(kernels.values()))
    return Survey([it for kernel in paired for it in kernel.candidates(comparison)], device_lines)


def _has_device_code(path: str, *versions: Builder) -> bool:
    return any(_DEVICE_TEXT.search(it.project.snapshot.read(path) or b"") for it in versions)


def _seems_device_code(declaration: Declaration) -> bool:
    texts = words(declaration.tokens)
    return "GPU_LAMBDA" in texts or any(
        (word, then) == ("threadIdx", ".") or (is_name(then) and _MARK.fullmatch(word))
        for word, then in pairwise(texts)
    )


def _units_to_read(comparison: Comparison, paths: Sequence[str]) -> list[str]:
    """The files to preprocess: the changed ones and their includers, less headers that a unit includes."""
    project = comparison.after.project  # the files that did not change include the same in both versions
    sources = [path for path in paths if _has_device_code(path, comparison.before, comparison.after)]
    sources = list({*sources, *kernel_files(project)})
    device = {*sources, *includers(project, *sources)}
    changed = [
        path
        for path in paths
        if (path in device or not device.isdisjoint(includers(project, path))) and comparison.differs(path)
    ]
    reached = (*changed, *includers(project, *changed))
    return [path for path in reached if path in device and not compiled_with(project, path)]


def _pairs(comparison: Comparison, path: str, device_lines: dict[Line, str]) -> Iterator[Pair]:
    versions: list[list[Unit]] = []
    broken = False
    for builder, name in ((comparison.before, comparison.moved.get(path, path)), (comparison.after, path)):
        try:
            versions.append(builder.units(name, comparison.options))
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


def _changed_device_code(comparison: Comparison, pair: Pair) -> Iterator[tuple[Line, str]]:
    for side, found in pair.skipped:
        around = [d for d in side.unit.index.all if holds(d, found.line)]
        if not _DEVICE.isdisjoint((*words(found.arm), *(name for d in around for name in d.uses))):
            yield found.line, f"the `#if` at {found.guard.path}:{found.guard.line} leaves it out"
    versions = [(pair.after, pair.before), (pair.before, pair.after)] if pair.after else []
    for side, opposite in ((side, opposite) for side, opposite in versions if side):
        for declaration in side.differing.values():
            initialised = declaration.kind == "variable" and "=" in words(declaration.tokens)
            marked = not _DEVICE.isdisjoint(declaration.uses)
            if (declaration.body_at is not None or initialised) and (
                marked or _seems_device_code(declaration)
            ):
                form = side.unit.cut_form(declaration) if marked else declaration
                how = "uses" if declaration.template is None else "instantiates"
                reason = f"no kernel {how} `{declaration.name}` with this code in it"
                if not marked and side.unit.missing:
                    reason = f"headers not found (see `include_dirs`): {', '.join(side.unit.missing[:5])}"
                places: Iterator[Line] = (
                    form.tokens[at].place for at in side.changed(form, opposite, whole=not marked)
                )
                rivalled = opposite and any(it.name == declaration.name for it in opposite.differing.values())
                made_at = side.unit.written_at(declaration)
                if not (rivalled or (made_at != declaration.at.place and comparison.written(made_at))):
                    places = filter(comparison.written, places)  # the unit may only have begun to include it
                yield from ((it, reason) for it in places if not it[0].startswith(STAND_IN))


def _kernels(path: str, pair: Pair) -> Iterator[_Kernel]:
    old, new = (side.unit.kernels if side else {} for side in (pair.before, pair.after))
    for name in {**new, **old}:
        if pair.before and pair.after and name in old and name in new:
            if kernel := _changed_kernel(KernelRef(path, name), pair, pair.before, pair.after):
                yield kernel
        elif side := pair.after if name in new else pair.before:
            declaration = side.unit.kernels[name]
            arguments, guessed, _ = _arguments(side.unit, declaration)
            reached = located(KernelRef(side.unit.path, name), side.unit, declaration)
            if not pair.broken:
                reached = replace(reached, status="new" if side.is_after else "removed")
            refs = [KernelRef(side.unit.path, name + text) for text in arguments[: 1 if guessed else None]]
            yield _Kernel(declaration, [(replace(reached, ref=ref), pair) for ref in refs], guessed)


def _paired(comparison: Comparison, kernels: list[_Kernel]) -> list[_Kernel]:
    """A new kernel that was renamed or moved is compared with its former self."""
    removed, added = (
        {at: it.declaration for at, it in enumerate(kernels) if it.first.status == status}
        for status in ("removed", "new")
    )
    pairs: dict[tuple[Unit | None, ...], Pair] = {}
    successors: dict[int, list[tuple[Reached, Pair]]] = {}
    projects = comparison.before.project, comparison.after.project
    renamed = [*renamed_kernels(*projects, removed, added)] if removed and added else []
    # Overloads may have become one template, which the first of them is paired with already.
    merged = [
        (then, now)
        for then in sorted(removed.keys() - {it for it, _ in renamed})
        for now, it in enumerate(kernels)
        if it.first.status == "changed" or now in added
        if it.declaration.template and it.declaration.qualified == removed[then].qualified
        if it.first.defined_in == kernels[then].first.defined_in
    ]
    for then, now in (*renamed, *merged):
        if not (old := kernels[then]).instances:
            continue
        for reached, pair, before_ref in list(_successors(old, kernels[now])):
            units = tuple(side.unit if side else None for side in (old.instances[0][1].before, pair.after))
            pairs[units] = pairs.get(units) or replace(comparison.pair(*units), borrowed=True)
            changed = replace(reached, status="changed", before_ref=before_ref)
            successors.setdefault(now, []).append((changed, pairs[units]))
            kernels[then] = replace(old, instances=[])
    for now, found in successors.items():
        taken = {it.ref for it, _ in found}
        kernels[now].instances = [*found, *(it for it in kernels[now].instances if it[0].ref not in taken)]
    for at in removed:
        del kernels[at].instances[1:]  # one row says that a template is gone
    return [it for it in kernels if it.instances]


def _successors(old: _Kernel, new: _Kernel) -> Iterator[tuple[Reached, Pair, KernelRef]]:
    """The instantiations of `new` that stand for one of `old`, each with that one."""
    had = {it.ref.name.removeprefix(it.ref.base): it.ref for it, _ in old.instances}
    fresh = ((it, pair) for it, pair in new.instances if it.status == "new")
    has = {it.ref.name.removeprefix(it.ref.base): (it, pair) for it, pair in fresh}
    before, after = old.instances[0][1].before, new.instances[0][1].after
    assert before and after
    partners = counterparts(old.declaration, new.declaration, [*had], [*has], (before.unit, after.unit))
    for now, then in partners or respelled([*had], [*has], before.unit, after.unit).items():
        if then is not None:
            yield *has[now], had[then]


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
    hosted = before.differs_on_the_host or after.differs_on_the_host
    has, guessed, partial = found_now = _arguments(after.unit, new)
    # Behind dispatch macros, the search takes seconds.
    alike = not (hosted or guessed) and old.words[: old.body_at] == new.words[: new.body_at]
    had, *unsure = found_now if alike else _arguments(before.unit, old)
    names = refed(launch_text(before.unit, old), launch_text(after.unit, new)) if hosted else None
    moved = names is not None

    @cache
    def touched_with(names: frozenset[str]) -> bool:
        tokens = lex(", ".join(names))
        return pair.touches(before.unit.cut(old, tokens), after.unit.cut(new, tokens))

    def touched(arguments: str) -> bool:
        """Only the names in the arguments add to a cut, and of those only the project's own."""
        names = set(_NAME.findall(arguments))
        return touched_with(
            frozenset(it for it in names if before.unit.index.get(it) or after.unit.index.get(it))
        )

    reached = replace(
        located(ref, after.unit, new),
        launch_changed=moved,
        refed=names or frozenset(),
        guessed=guessed,
        partial=partial,
    )

    def instance(now: str, then: str) -> Reached:
        current, earlier = KernelRef(ref.path, ref.name + now), KernelRef(before.unit.path, ref.name + then)
        added = then not in had and not (guessed or any(unsure))
        return replace(reached, ref=current, before_ref=earlier if earlier != current else None, added=added)

    if pairs := counterparts(old, new, had, has, (before.unit, after.unit)):
        found = [
            replace(instance(now, now), status="new") if then is None else instance(now, then)
            for now, then in pairs
        ]
        return _Kernel(new, [(it, pair) for it in found], guessed)
    replaced = replacements(new, had, has, before.unit, after.unit)
    found = [instance(now, then) for now, then in replaced.items()]
    if moved or touched(" ".join(has)):
        rest = [text for text in has if text not in replaced]
        whichever = len(has) == 1 or touched("")
        wanted = [text for text in rest if whichever or touched(text)] or rest * moved
        found += [instance(text, text) for text in wanted]
    elif reached.defined_in == ref.path:  # in a header, another file may have had them
        others = (instance(text, text) for text in has if text not in replaced)
        found += [replace(it, status="new") for it in others if it.added]
    return _Kernel(new, [(it, pair) for it in found], guessed) if found else None

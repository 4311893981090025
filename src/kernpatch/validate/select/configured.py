"""Changed code that only another build compiles: one with another define, or for another card."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kernpatch.analysis import builds
from kernpatch.model.source import decode, encode
from kernpatch.preprocess.tokens import Line, words
from kernpatch.validate.cuda import Builder, BuildError, BuildOptions, KernelRef
from kernpatch.validate.cuda.compile import content
from kernpatch.validate.cuda.configurations import Configuration, compiling
from kernpatch.validate.cuda.files import compiled_with, own_code
from kernpatch.validate.cuda.source.declarations import Declaration
from kernpatch.validate.select.compare import attempt, lines_of
from kernpatch.validate.select.conclude import reach
from kernpatch.validate.select.diff import changed_lines, holds
from kernpatch.validate.select.discarded import with_other_arguments
from kernpatch.validate.select.reached import Reach, Reached, without

_MOST = 4  # configurations beside the default one
_MOST_SOUGHT = 24  # arms that a configuration is sought for
_UNITS = 3  # of those that include a header
_FOR_ANOTHER_CARD = re.compile(
    r"(?:requires|not supported on) \.target|GPU architecture|compute_\d+ (?:or|and) "
)
_POINTED = re.compile(rb"[(,]\s*(?:const\s+)?(\$\w+)\s*(?:const\s*)?\*")
_NEWER_CARDS = ("89", "90", "90a", "100a", "120a")


def in_other_builds(
    found: Reach,
    broken: Sequence[Reached],
    before: Builder,
    after: Builder,
    paths: Sequence[str],
    options: BuildOptions,
) -> Reach:
    """`found`, which the default build gave, with the kernels of the builds that compile what it leaves out.

    `broken` are those of its kernels that compile in neither version.
    """
    builds = _Builds(before, after, options)
    found = builds.mended(found, broken, paths)
    changed = {line for path in {path for path, _ in _open(found)} for line in builds.changed(path)}
    tried: list[Configuration] = []
    sought: set[Line] = set()
    while (waiting := _open(found) & changed - sought) and len(tried) < _MOST:
        line = min(waiting)
        configuration, arm = builds.compiling(line, found)
        sought |= {line, *arm}
        if configuration and configuration not in tried:
            tried.append(configuration)
            other = builds.reach(configuration, paths, found)
            found = _merged(found, other, changed, builds)
    found = replace(found, kernels=list(map(builds.without_new_arms, found.kernels)))
    return with_other_arguments(found, before, after, paths, options)


class _Builds:
    def __init__(self, before: Builder, after: Builder, options: BuildOptions) -> None:
        self._before, self._after, self._options = before, after, options
        self._sought = 0

    def changed(self, path: str) -> set[Line]:
        old, new = (own_code(builder.project, path) or [] for builder in (self._before, self._after))
        return {row[0].place for rows in changed_lines(old, new) for row in rows}

    def compiling(self, line: Line, found: Reach) -> tuple[Configuration | None, set[Line]]:
        """A configuration for the line, and the lines right after it, for which it would be the same."""
        homes = [it.ref.path for it in found.kernels if line in it.uncompiled]
        tried: set[Line] = set()
        for path in (homes or compiled_with(self._after.project, line[0]) or [line[0]])[:_UNITS]:
            for builder in (self._after, self._before):
                if (arm := next(self._arms(builder, path, line), None)) and self._sought < _MOST_SOUGHT:
                    self._sought += 1
                    if configuration := compiling(builder, path, line, self._options):
                        return configuration, arm
                    tried = tried or arm  # the line may be the other version's
            if tried:
                break
        return None, tried

    def _arms(self, builder: Builder, path: str, line: Line) -> Iterator[set[Line]]:
        for unit in builder.readable_units(path, self._options):
            if guard := unit.preprocessed.inactive.get(line):
                arm = {line}
                for row in (it for it in unit.preprocessed.arms[guard.place] if it[0].line > line[1]):
                    if (line[0], row[0].line - 1) not in arm:
                        break
                    arm.add(row[0].place)
                yield arm

    def without_new_arms(self, kernel: Reached) -> Reached:
        """A new kernel is compared with nothing, so an arm that no build takes matters only in code that was there."""
        if kernel.status != "new" or not kernel.uncompiled:
            return kernel
        options = kernel.configuration.applied(self._options)
        units = self._after.readable_units(kernel.ref.path, options)

        def is_new(line: Line) -> bool:
            holders = [it for unit in units for it in unit.index.all if holds(it, line)]
            earlier = self._before.project.snapshot.read(line[0])
            named = (re.search(rb"\b%s\b" % re.escape(encode(it.name)), earlier or b"") for it in holders)
            return earlier is None or (bool(holders) and not any(named))

        return replace(kernel, uncompiled=tuple(it for it in kernel.uncompiled if not is_new(it)))

    def reach(
        self, configuration: Configuration, paths: Sequence[str], found: Reach, broken: Sequence[Reached] = ()
    ) -> Reach:
        """Only of the kernels that may tell more than `found` does."""
        options, lines = configuration.applied(self._options), _open(found)
        known = set(map(_family, found.kernels))
        waiting = {_family(it) for it in found.kernels if it.uncompiled}.union(map(_family, broken))

        def tells(builder: Builder, ref: KernelRef, is_known: bool) -> bool:
            code = _code(builder, ref, options)
            if not lines.isdisjoint(lines_of(code)):
                return True
            return not is_known and [*map(content, code)] != [
                *map(content, _code(builder, ref, self._options))
            ]

        def is_wanted(it: Reached) -> bool:
            versions = (self._after, it.ref), (self._before, it.before_ref or it.ref)
            return _family(it) in waiting or any(tells(*each, _family(it) in known) for each in versions)

        other = reach(self._before, self._after, paths, options, is_wanted)
        return replace(other, kernels=[replace(it, configuration=configuration) for it in other.kernels])

    def error(self, kernel: Reached) -> BuildError | None:
        """If neither version compiles."""
        options = kernel.configuration.applied(self._options)
        failure = None
        for builder, ref in ((self._before, kernel.before_ref or kernel.ref), (self._after, kernel.ref)):
            try:
                builder.compiled(ref, options)
                return None
            except BuildError as error:
                failure = error
        return failure

    def mended(self, found: Reach, broken: Sequence[Reached], paths: Sequence[str]) -> Reach:
        """A kernel that does not compile may need a newer card, a type, or a switch that its build turns on."""
        failing = {it.ref for it in broken}
        needs = (self._needed(it, error) for it in broken[:_MOST] if (error := self.error(it)))
        if not (configuration := next(filter(None, needs), None)):
            return found
        other = self.reach(configuration, paths, found, broken)
        better = {it.ref: it for it in other.kernels if it.ref in failing and not self.error(it)}
        settled = self.settled(found, other, list(better.values())) if len(better) == len(failing) else set()
        return Reach([better.get(it.ref, it) for it in found.kernels], without(found.unreached, settled))

    def settled(self, found: Reach, other: Reach, kernels: Sequence[Reached]) -> set[Line]:
        """The lines that only `found` leaves open, in the files that `kernels` of the other build read."""
        builds = {(it.ref.path, it.configuration.applied(self._options)) for it in kernels}
        units = (unit for build in builds for unit in self._after.readable_units(*build))
        files = {path for unit in units for path in unit.preprocessed.files}
        return {line for line in _open(found) - _open(other) if line[0] in files}

    def _placeholders(self, path: str, error: BuildError) -> list[str]:
        """The names in a host's string that stand for the type of a buffer. As in a template, float is the guess."""
        strings = [it for it in own_code(self._after.project, path) or () if it.embedded]
        pointed = {decode(name) for it in strings for name in _POINTED.findall(it.data)}
        return sorted(pointed) if any(f'"{it}" is undefined' in error.message for it in pointed) else []

    def _needed(self, kernel: Reached, error: BuildError) -> Configuration | None:
        path = kernel.ref.path
        if _FOR_ANOTHER_CARD.search(error.message):
            cards = (Configuration(arch=it) for it in _NEWER_CARDS)
            return next((it for it in cards if not self.error(replace(kernel, configuration=it))), None)
        if types := self._placeholders(path, error):
            return Configuration(tuple(f"{it}=float" for it in types))
        names = set(re.findall(r'"(?:\w+::)*(\w+)"', error.message.partition("\n")[0])[-1:])
        passed = self._after.project.index(builds.defines).values()
        for unit in self._after.readable_units(path, self._options):
            arms = unit.preprocessed.arms.values()
            rows = (next((row for row in arm if not names.isdisjoint(words(row))), None) for arm in arms)
            for row in list(filter(None, rows))[:_MOST]:
                found = compiling(self._after, path, row[0].place, self._options)
                if found and all(define in passed for define in found.defines):
                    return found
        return None


def _code(builder: Builder, ref: KernelRef, options: BuildOptions) -> list[Declaration]:
    found = attempt(builder.cut, ref, options)
    return found[1].own if found else []


def _open(found: Reach) -> set[Line]:
    unreached = {(it.path, line) for it in found.unreached for line in it.lines}
    return unreached.union(*(it.uncompiled for it in found.kernels))


def _family(kernel: Reached) -> tuple[str, str]:
    return kernel.defined_in, kernel.ref.base


def _merged(found: Reach, other: Reach, changed: set[Line], builds: _Builds) -> Reach:
    """A line stays open for a kernel unless the other build compiles that kernel with it."""
    known = {(it.defined_in, it.ref.name) for it in found.kernels}
    settled = builds.settled(found, other, other.kernels) & changed
    waiting = {_family(it) for it in found.kernels if not settled.isdisjoint(it.uncompiled)}
    concerned = [
        it for it in other.kernels if _family(it) in waiting or (it.defined_in, it.ref.name) not in known
    ]
    added = [it for it in concerned if settled and not builds.error(it)]
    if not added:
        return found
    judged, still = {_family(it) for it in added}, _open(found) - settled
    kernels = []
    for kernel in found.kernels:
        if _family(kernel) in judged and kernel.uncompiled:
            kernel = replace(kernel, uncompiled=tuple(it for it in kernel.uncompiled if it in still))
            if not (kernel.uncompiled or _changes_here(kernel)):
                continue
        kernels.append(kernel)
    kernels += [
        replace(it, uncompiled=tuple(line for line in it.uncompiled if line in still)) for it in added
    ]
    if len(added) < len(concerned):  # the lines may be in one of those that did not compile
        return Reach(kernels, found.unreached)
    return Reach(kernels, without(found.unreached, settled))


def _changes_here(kernel: Reached) -> bool:
    edited = kernel.edited_before or kernel.edited_after
    return bool(edited or kernel.launch_changed or kernel.before_ref or kernel.status != "changed")

"""One instantiation of a kernel, before and after a change."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from itertools import pairwise
from typing import TypeVar

from kernpatch.analysis.launches.cuda_calls import LAUNCH_WORDS
from kernpatch.preprocess.tokens import Line, Tokens
from kernpatch.validate.cuda.builder import Builder
from kernpatch.validate.cuda.configurations import host_lines
from kernpatch.validate.cuda.files import own_code
from kernpatch.validate.cuda.ptx import same_code
from kernpatch.validate.cuda.source.declarations import Declaration
from kernpatch.validate.cuda.source.unit import Cut, Unit
from kernpatch.validate.cuda.types import BuildError, BuildOptions, KernelRef
from kernpatch.validate.select.diff import Side, Skipped, changed_lines, edited, holds, hollowed, skipped
from kernpatch.validate.select.evidence import Evidence, Finding, Site
from kernpatch.validate.select.launch import launch_text, refed
from kernpatch.validate.select.moved import moved_files
from kernpatch.validate.select.reached import ChangedLine, Reached

T = TypeVar("T")
_Words = dict[Line, tuple[str, ...]]


@dataclass(frozen=True)
class Pair:
    """The two versions of a unit."""

    before: Side | None
    after: Side | None
    skipped: Sequence[tuple[Side, Skipped]]
    broken: bool = False  # one version cannot be preprocessed, so its kernels are there but do not compile
    borrowed: bool = False  # `before` is where a renamed or moved kernel was

    def skipped_in(self, before: Cut | None, after: Cut | None) -> list[Line]:
        cuts = ((side, found, after if side.is_after else before) for side, found in self.skipped)
        return [found.line for side, found, cut in cuts if cut and found.concerns(side.unit, cut)]

    def touches(self, before: Cut, after: Cut) -> bool:
        # An inline namespace decides which of two namesakes is meant.
        code = [[(it.words, "inline " in "".join(it.scope)) for it in cut.own] for cut in (before, after)]
        return code[0] != code[1] or bool(self.skipped_in(before, after))


@dataclass(frozen=True)
class Result:
    reached: Reached
    findings: Sequence[Finding] = ()
    same: bool = False
    compiles: bool = True
    covers: frozenset[Line] = frozenset()  # code of a kernel that does not compile, is new, or has moved
    relaunched: bool = False  # by Rust or Python

    @property
    def compiled(self) -> set[Site]:
        return {found.site for found in self.findings if found.evidence is not None}

    @property
    def matters(self) -> bool:
        return not self.same or bool(self.compiled) or self.reached.launch_changed or self.relaunched


class Comparison:
    def __init__(self, before: Builder, after: Builder, paths: Sequence[str], options: BuildOptions) -> None:
        self.before, self.after, self.options = before, after, options
        self.moved = moved_files(before.project, after.project, paths)
        self._earlier = {it: self.moved.get(it, it) for it in paths if it not in self.moved.values()}
        self._lines: dict[str, tuple[list[Tokens], list[Tokens]]] = {}
        self._written: dict[str, set[Line]] = {}
        self._host_lines = cache(host_lines)
        self._changed = cache(lambda side, it, other, alias: frozenset(side.changed(it, other, alias=alias)))

    def differs(self, path: str) -> bool:
        """Whether more than its comments and layout changed."""
        if path not in self._earlier:
            return False
        snapshots = self.before.project.snapshot, self.after.project.snapshot
        whole = snapshots[1].language(path) == "cuda" and any(it.read(path) is None for it in snapshots)
        return whole or any(self._changed_lines(path))

    def written(self, line: Line) -> bool:
        """Whether the change wrote this line of the patched version."""
        path = line[0]
        if path in self._earlier and path not in self._written:
            self._written[path] = {token.place for row in self._changed_lines(path)[1] for token in row}
        return line in self._written.get(path, ())

    def _changed_lines(self, path: str) -> tuple[list[Tokens], list[Tokens]]:
        if path not in self._lines:
            old, new = own_code(self.before.project, self._earlier[path]), own_code(self.after.project, path)
            self._lines[path] = changed_lines(old or [], new or [])
        return self._lines[path]

    def pair(self, old: Unit | None, new: Unit | None) -> Pair:
        before = Side(old, new, False) if old else None
        after = Side(new, old, True) if new else None
        left_out = [
            (side, found)
            for side in filter(None, (before, after))
            for files in [{path for path, _ in side.unit.preprocessed.inactive}]
            for path, earlier in self._earlier.items()
            if (path if side.is_after else earlier) in files
            for found in skipped(side.unit, self._changed_lines(path)[side.is_after])
            if not self._is_the_hosts(side, found)
        ]
        return Pair(before, after, left_out)

    def _is_the_hosts(self, side: Side, found: Skipped) -> bool:
        """Whether only the host's compile has the line, and no launch can depend on it."""
        if found.line[1] not in self._host_lines(self.after if side.is_after else self.before, found.line[0]):
            return False
        unit = side.unit
        names = found.names.union(*(it.names for it in unit.index.all if holds(it, found.line)))
        users = (user for name in names for user in unit.users(name))
        launching = any(word in LAUNCH_WORDS for user in users for word in user.words)
        return not launching and names.isdisjoint(unit.preprocessed.macros)

    def examine(self, reached: Reached, pair: Pair, known: Set[Site] = frozenset()) -> Result:
        """Compile both versions, and find out what became of the changed lines. Others compile the `known`."""
        versions = (self.before, reached.before_ref or reached.ref), (self.after, reached.ref)
        cuts = [attempt(builder.cut, ref, self.options) for builder, ref in versions]
        old_cut, new_cut = (found[1] if found else None for found in cuts)
        gone, come = _edited(*(tuple(cut.own if cut else ()) for cut in (old_cut, new_cut)))
        uncompiled = tuple(pair.skipped_in(old_cut, new_cut))
        if cuts[0] and cuts[1]:
            then, now = map(_calls, (gone, come))
            uncompiled += (*hollowed(*cuts[0], then - now), *hollowed(*cuts[1], now - then))
        reached = replace(reached, uncompiled=uncompiled, edited_before=gone, edited_after=come)
        if reached.status != "changed":
            return Result(reached, covers=lines_of(new_cut.own if new_cut else ()))
        # With machine code, since a report gives registers and asking later would compile again.
        old, new = (
            attempt(partial(builder.compiled, machine_code=True), ref, self.options)
            for builder, ref in versions
        )
        if reached.added and new and not old:
            return Result(replace(reached, status="new"), covers=lines_of(new[1].own))
        same = bool(old and new and same_code(old[2], new[2]))
        if reached.launch_changed or not (old and new and old[2].parameters == new[2].parameters):
            known = frozenset()  # it may have to run, and then its own changed lines must
        found: list[Sequence[Finding]] = []
        sides = (new, pair.after, pair.before, old_cut), (old, pair.before, pair.after, new_cut)
        for built, side, opposite, other in sides:
            alias = other.kernel.name if other else None
            own = built[1].own if built and side else ()
            changed = {d: self._changed(side, d, opposite, alias if d.is_kernel else None) for d in own}
            evidence = Evidence(*built) if built and any(changed.values()) else None
            found.append(evidence.findings(changed, same, known) if evidence else ())
        after, before = (
            tuple(dict.fromkeys(ChangedLine(f.line, f.evidence) for f in findings if f.evidence is not None))
            for findings in found
        )
        covers = [d for cut, built in ((new_cut, new), (old_cut, old)) if cut and not built for d in cut.own]
        covers += new_cut.own if new_cut and pair.borrowed else []
        return Result(
            replace(reached, after=after, before=before),
            [*found[0], *found[1]],
            same,
            bool(old or new),
            lines_of(covers),
        )


def _calls(lines: _Words) -> Counter[str]:
    pairs = pairwise(word for line in lines.values() for word in line)
    return Counter(name for name, then in pairs if then in ("(", "<", "{"))


@lru_cache(maxsize=32)
def _edited(old: Sequence[Declaration], new: Sequence[Declaration]) -> tuple[_Words, _Words]:
    return edited(*([token for it in declarations for token in it.tokens] for declarations in (old, new)))


def lines_of(declarations: Iterable[Declaration]) -> frozenset[Line]:
    return frozenset(token.place for declaration in declarations for token in declaration.tokens)


def attempt(make: Callable[[KernelRef, BuildOptions], T], ref: KernelRef, options: BuildOptions) -> T | None:
    try:
        return make(ref, options)
    except BuildError:
        return None  # whoever builds the kernel gets the error


def located(ref: KernelRef, unit: Unit, kernel: Declaration) -> Reached:
    """A kernel that a macro makes stands where the macro is used."""
    return Reached(ref, *unit.written_at(kernel))


def outline(
    before: Builder,
    after: Builder,
    ref: KernelRef,
    options: BuildOptions,
    before_ref: KernelRef | None = None,
) -> Reached:
    """What is known of an instantiation before it is compiled."""
    old, new = attempt(before.cut, before_ref or ref, options), attempt(after.cut, ref, options)
    if not (latest := new or old):
        return Reached(ref, ref.path, 1)
    gone, come = _edited(*(tuple(it[1].own if it else ()) for it in (old, new)))
    return replace(
        located(ref, latest[0], latest[1].kernel),
        status="changed" if old and new else "new" if new else "removed",
        before_ref=before_ref,
        edited_before=gone,
        edited_after=come,
    )


def changes(
    before: Builder,
    after: Builder,
    ref: KernelRef,
    options: BuildOptions,
    paths: Sequence[str],
    before_ref: KernelRef | None = None,
) -> Reached:
    """What the change to `paths` means for one instantiation of a kernel."""
    comparison = Comparison(before, after, paths, options)
    old, new = attempt(before.cut, before_ref or ref, options), attempt(after.cut, ref, options)
    reached = outline(before, after, ref, options, before_ref)
    if not (new or old):
        return reached
    if old and new:
        moved = refed(*(launch_text(unit, cut.kernel) for unit, cut in (old, new)))
        reached = replace(reached, launch_changed=moved is not None, refed=moved or frozenset())
    result = comparison.examine(reached, comparison.pair(old[0] if old else None, new[0] if new else None))
    reached = result.reached
    # An overload that the kernel does not call matters only if nothing else changed.
    dead = [f for f in result.findings if f.evidence is None]
    lines = [f.line for f in dead if not (f.unused and (reached.after or reached.before))]
    return replace(reached, uncompiled=tuple(sorted({*reached.uncompiled, *lines})))

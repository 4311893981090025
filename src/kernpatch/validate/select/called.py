"""Changed device functions and functors that no kernel uses. Each is judged through a kernel that only calls it."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from kernpatch.model.source import encode
from kernpatch.model.workers import cores
from kernpatch.preprocess.tokens import Line, words
from kernpatch.validate.cuda import Builder, BuildOptions, KernelRef, ptx
from kernpatch.validate.cuda.files import compiled_with, is_unit
from kernpatch.validate.cuda.instances import instances
from kernpatch.validate.cuda.source.callers import Caller
from kernpatch.validate.cuda.source.declarations import Declaration
from kernpatch.validate.cuda.source.unit import Unit
from kernpatch.validate.select.compare import Comparison, Pair, Result, attempt, lines_of
from kernpatch.validate.select.conclude import conclude
from kernpatch.validate.select.diff import holds
from kernpatch.validate.select.launch import Feed, launch_text
from kernpatch.validate.select.moved import likeness
from kernpatch.validate.select.reached import Reach, Reached, Unreached

_UNITS = 8  # of those that include a header, in which its templates' arguments are sought
_Callers = Mapping[tuple[tuple[str, ...], ...], tuple[str, Caller]]  # by interface, each with its name


class _Call(NamedTuple):
    result: Result
    helpers: frozenset[Line]  # of what the callee calls in turn


def called(
    unreached: Sequence[Unreached],
    before: Builder,
    after: Builder,
    paths: Sequence[str],
    options: BuildOptions,
) -> Reach:
    """The callers of the code that is `unreached`, and what they too leave out."""
    lines = {(it.path, line): it.reason for it in unreached for line in it.lines}
    comparison = Comparison(before, after, paths, options)
    found: dict[tuple[str, str], tuple[Reached, Pair]] = {}
    for path in dict.fromkeys(it.path for it in unreached):
        for home in compiled_with(after.project, path)[:_UNITS] or [path]:
            for reached, pair in _callers(comparison, home, lines, paths):
                found.setdefault((reached.defined_in, reached.ref.name), (reached, pair))
    seen = {(it.defined_in, it.ref.base) for it, _ in found.values() if not it.guessed}
    wanted = [
        it for it in found.values() if not (it[0].guessed and (it[0].defined_in, it[0].ref.base) in seen)
    ]
    with ThreadPoolExecutor(cores()) as pool:
        calls = list(filter(None, pool.map(lambda it: _examined(comparison, *it), wanted)))
    # A helper is judged through what calls it, which knows what it may be given.
    inner = frozenset[Line]().union(*(it.helpers for it in calls))
    outer = (it.result for it in calls if (it.result.reached.defined_in, it.result.reached.line) not in inner)
    results = dict(enumerate(outer))
    rest = {line: reason for line, reason in lines.items() if not _runs_on_the_host(after, line, options)}
    kept, left = conclude(results, rest)
    return Reach([replace(results[key].reached, uncompiled=it) for key, it in kept.items()], left)


def _runs_on_the_host(builder: Builder, line: Line, options: BuildOptions) -> bool:
    """Whether the line is in a `__host__ __device__` function that only the host code of its own unit calls."""
    project, path = builder.project, line[0]
    for unit in builder.readable_units(path, options) if is_unit(path) else ():
        for it in unit.index.all:
            if it.kind == "function" and len(it.names) == 1 and "__host__" in it.head and holds(it, line):
                users = [user for user in unit.users(it.name) if user.name != it.name]
                arms = (row for arm in unit.preprocessed.arms.values() for row in arm)
                return (
                    bool(users)
                    and all(_is_host_function(user) for user in users)
                    and not any(it.name in words(row) for row in arms)
                    and all(source.path == path for source in project.sources(it.name))
                )
    return False


def _is_host_function(declaration: Declaration) -> bool:
    plain = declaration.kind == "function" and len(declaration.names) == 1 and not declaration.on_device
    return plain and declaration.uses.isdisjoint(("__device__", "GPU_LAMBDA", "thrust"))


def _examined(comparison: Comparison, reached: Reached, pair: Pair) -> _Call | None:
    """None if a version does not compile, which may be the caller's fault."""
    options, new = comparison.options, reached.status == "new"
    built = attempt(comparison.after.compiled, reached.ref, options)
    if not built:  # the type may be that of an index
        whole = replace(reached.ref, name=re.sub(r"(?<=[< ])float(?=[,>])", "int", reached.ref.name))
        retry = whole != reached.ref and not reached.before_ref
        return _examined(comparison, replace(reached, ref=whole), pair) if retry else None
    original = reached.before_ref or reached.ref
    if not built or (not new and attempt(comparison.before.compiled, original, options) is None):
        return None
    compiler, cut, binary = built
    callee, compiled = compiler.unit.callers[reached.ref.base].callee, ptx.places(binary)
    # The cut goes by names, so it has overloads that are not called.
    others = (it for it in cut.own if it.start != callee.start and not holds(it, callee.at.place))
    used = [it for it in others if lines_of([it]) & compiled]
    if new and pair.before:  # it is compared with nothing, so it answers only for what is new too
        used = [it for it in used if not pair.before.unit.index.get(it.name)]
    result = comparison.examine(reached, pair)
    covers = lines_of([callee, *used]) if new else frozenset([callee.at.place])  # it may have a new name
    return _Call(replace(result, covers=covers), lines_of(used))


def _callers(
    comparison: Comparison, home: str, lines: Mapping[Line, str], paths: Sequence[str]
) -> Iterator[tuple[Reached, Pair]]:
    old, new = (it.readable_units(home, comparison.options) for it in (comparison.before, comparison.after))
    if len(old) > 1 or len(new) != 1:
        return
    earlier, unit = next(iter(old), None), new[0]
    had: _Callers = {it.interface: (name, it) for name, it in earlier.callers.items()} if earlier else {}
    has = {it.interface: (name, it) for name, it in unit.callers.items()}
    had = _under_new_names(had, has)
    changed = {
        key: found
        for key, found in has.items()
        if not lines_of(it.callee for _, it in (found, had.get(key, found))).isdisjoint(lines)
    }
    gone = [it.callee for key, (_, it) in had.items() if key not in has]
    pair = comparison.pair(earlier, unit)
    for key, (name, caller) in changed.items():
        then, original = had.get(key, (name, None))
        comparable = bool(original)
        if not original:
            others = (path for path in paths if not (earlier and path in earlier.preprocessed.files))
            moved = (_defined(comparison, path, caller.callee.name) for path in others)
            comparable = not (_succeeds(caller.callee, gone) or any(moved))
        if comparable:
            found = instances(unit, caller.kernel) if caller.kernel.template else None
            for arguments in [f"<{it}>" for it in found.ordered] if found else [""]:
                reached = Reached(
                    KernelRef(home, name + arguments),
                    *unit.written_at(caller.callee),
                    status="changed" if original else "new",
                    guessed=bool(found and not found.seen),
                    partial=bool(found and found.partial),
                    reused=bool(earlier and original and _uses(earlier, original) != _uses(unit, caller)),
                    before_ref=KernelRef(home, then + arguments) if then != name else None,
                )
                yield reached, pair


def _under_new_names(had: _Callers, has: _Callers) -> _Callers:
    """`had`, where one that is gone takes the key of the only new one that is shaped and worded like it."""
    pairs = [
        (old, new)
        for old in had.keys() - has.keys()
        for new in has.keys() - had.keys()
        for then, now in [(had[old][1], has[new][1])]
        if then.shape == now.shape and likeness(then.callee.words, now.callee.words)
    ]
    sure = {old: new for old, new in pairs if sum(old == it[0] or new == it[1] for it in pairs) == 1}
    return {sure.get(key, key): it for key, it in had.items()}


def _uses(unit: Unit, caller: Caller) -> Counter[Feed]:
    return Counter(launch_text(unit, caller.kernel))


def _succeeds(callee: Declaration, gone: Sequence[Declaration]) -> bool:
    """Whether it is one of those, renamed or given other parameters."""
    return any(
        it.name == callee.name or it.kind == "type" or likeness(words(it.tokens), words(callee.tokens))
        for it in gone
        if it.kind == callee.kind
    )


def _defined(comparison: Comparison, path: str, name: str) -> bool:
    """Whether the original file may have defined the name, and not just used it."""
    if encode(name) not in (comparison.before.project.snapshot.read(path) or b""):
        return False
    units = comparison.before.readable_units(path, comparison.options)
    rows = (row for unit in units for arm in unit.preprocessed.arms.values() for row in arm)
    holders = (it for unit in units for it in unit.index.all if name in it.uses)
    declared = (each for it in holders for each in (it, *it.members()) if each.at.path == path)
    unread = not units or any(row[0].path == path and name in words(row) for row in rows)
    return unread or any(name in it.names for it in declared)

"""Changed device functions and functors that no kernel uses. Each is judged through a kernel that only calls it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from kernpatch.model.source import encode
from kernpatch.model.workers import cores
from kernpatch.preprocess.tokens import Line
from kernpatch.validate.cuda import Builder, BuildOptions, KernelRef
from kernpatch.validate.cuda.files import compiled_with
from kernpatch.validate.cuda.instances import instances
from kernpatch.validate.cuda.source.callers import Caller
from kernpatch.validate.cuda.source.unit import Unit
from kernpatch.validate.select.compare import Comparison, Pair, Result, attempt, lines_of
from kernpatch.validate.select.conclude import conclude
from kernpatch.validate.select.launch import launch_text
from kernpatch.validate.select.reached import Reach, Reached, Unreached

_UNITS = 8  # of those that include a header, in which its templates' arguments are sought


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
        results = dict(enumerate(filter(None, pool.map(lambda it: _examined(comparison, *it), wanted))))
    kept, left = conclude(results, lines)
    return Reach([replace(results[key].reached, uncompiled=it) for key, it in kept.items()], left)


def _examined(comparison: Comparison, reached: Reached, pair: Pair) -> Result | None:
    """None if a version does not compile, which may be the caller's fault."""
    builders = (comparison.after, comparison.before)[: 1 if reached.status == "new" else 2]
    compiles = all(attempt(it.compiled, reached.ref, comparison.options) for it in builders)
    return comparison.examine(reached, pair) if compiles else None


def _callers(
    comparison: Comparison, home: str, lines: Mapping[Line, str], paths: Sequence[str]
) -> Iterator[tuple[Reached, Pair]]:
    old, new = (it.readable_units(home, comparison.options) for it in (comparison.before, comparison.after))
    if len(old) > 1 or len(new) != 1:
        return
    earlier, unit = next(iter(old), None), new[0]
    had = earlier.callers if earlier else {}
    changed = {
        name: caller
        for name, caller in unit.callers.items()
        if not lines_of(it.callee for it in (caller, had.get(name, caller))).isdisjoint(lines)
    }
    inner = {
        it.start
        for caller in changed.values()
        for it in unit.cut(caller.kernel, ()).own
        if it.start != caller.callee.start
    }
    pair = comparison.pair(earlier, unit)
    for name, caller in changed.items():
        if earlier and name in had:
            comparable = _used_alike(earlier, had[name], unit, caller)
        else:  # what was renamed or moved is not new
            texts = (comparison.before.project.snapshot.read(path) or b"" for path in paths)
            comparable = had.keys() <= unit.callers.keys()
            comparable &= not any(encode(caller.callee.name) in it for it in texts)
        if comparable and caller.callee.start not in inner:
            found = instances(unit, caller.kernel) if caller.kernel.template else None
            for arguments in [f"<{it}>" for it in found.ordered] if found else [""]:
                reached = Reached(
                    KernelRef(home, name + arguments),
                    *unit.written_at(caller.callee),
                    status="changed" if name in had else "new",
                    guessed=bool(found and not found.seen),
                    partial=bool(found and found.partial),
                )
                yield reached, pair


def _used_alike(earlier: Unit, then: Caller, unit: Unit, now: Caller) -> bool:
    """Otherwise a difference may be made up for by the code that uses it, and no run here would show that."""
    old, new = (Counter(launch_text(*it)) for it in ((earlier, then.kernel), (unit, now.kernel)))
    return then.interface == now.interface and old == new

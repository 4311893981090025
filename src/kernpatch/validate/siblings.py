"""A template with many instantiations: which of them need runs of their own."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace

from kernpatch.model.verdict import FAILING, KernelResult
from kernpatch.validate.backends.launching import MAX_THREADS, threads_for
from kernpatch.validate.compile.stage import Compiled, compare_versions
from kernpatch.validate.judge.result import Row, results
from kernpatch.validate.judge.stage import Observed
from kernpatch.validate.observation import Observation
from kernpatch.validate.select.target import Target

_ALWAYS = 6  # instantiations of a template that are run in any case


def in_turns(
    targets: Sequence[Target],
    run: Callable[[list[int]], list[list[Row]]],
    head: Callable[[Target], KernelResult],
    pool: Executor,
) -> list[Row]:
    """Run the first few of each template, then those with a change of their own, then what is still open.

    Once one fails, the rest of its template cannot make the run pass, and is not run.
    """
    families: dict[Hashable, list[int]] = {}
    for index, target in enumerate(targets):
        families.setdefault(
            index if target.spec else (target.reached.defined_in, target.ref.base), []
        ).append(index)
    first = sorted(index for family in families.values() for index in family[:_ALWAYS])
    rows = dict(zip(first, run(first), strict=True))
    keys: dict[int, Hashable] = {}
    for sharing in (True, False):
        waiting: dict[Hashable, int] = {}
        for family in (it for it in families.values() if not rows.keys() >= {*it}):
            verdicts = {index: results(rows[index])[0] for index in family if index in rows}
            failed = next((it for it in verdicts.values() if it.verdict in FAILING and not it.allowed), None)
            keys |= {it: _change(targets[it], pool) or it for it in family if it not in keys and not failed}
            passed = {keys[it]: it for it, row in verdicts.items() if not (failed or row.fails(strict=True))}
            for index in (it for it in family if it not in rows):
                if failed:
                    unrun = Observation("unrunnable", f"not run, since `{failed.kernel}` already fails")
                    rows[index] = [Row(head(targets[index]), Observed([unrun]))]
                elif keys[index] in passed:
                    rows[index] = list(_shared(rows[passed[keys[index]]], head(targets[index])))
                else:
                    waiting.setdefault((family[0], keys[index]) if sharing else index, index)
        rows |= zip(waiting.values(), run(list(waiting.values())), strict=True)
    return [row for index in sorted(rows) for row in rows[index]]


def _change(target: Target, pool: Executor) -> Hashable:
    """Equal for instantiations whose PTX changed in the same way, and that are launched alike."""
    compiled = compare_versions(target, pool)
    if (
        not isinstance(compiled, Compiled)
        or compiled.relaunched
        or not (compiled.edit and compiled.edit.signature)
    ):
        return None
    after = compiled.after
    limits = min(threads_for(after.binary.registers or 1), MAX_THREADS)
    sites = tuple((site.after.grid, site.after.block, site.after.shared) for site in target.sites)
    return compiled.edit.signature, tuple(slot.type for slot in after.slots.values()), limits, sites


def _shared(rows: Sequence[Row], head: KernelResult) -> Iterator[Row]:
    for row in rows:
        note = f"its PTX changed as that of `{row.head.kernel}` did, whose runs it shares"
        observed = replace(row.observed, cases=(), notes=(note,))
        yield replace(
            row,
            head=replace(head, backend=row.head.backend, device=row.head.device, launch=row.head.launch),
            observed=observed,
        )

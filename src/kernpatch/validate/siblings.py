"""Kernels that one change reaches alike: in which order they are judged, and which need runs of their own."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from kernpatch.model.verdict import FAILING, KernelResult
from kernpatch.validate.backends.launching import MAX_THREADS, threads_for
from kernpatch.validate.compile.stage import Compiled
from kernpatch.validate.judge.result import Row, results
from kernpatch.validate.observation import Observation
from kernpatch.validate.select.target import Target

_ALWAYS = 6  # instantiations of a template that are run in any case


def rounds(targets: Sequence[Target]) -> list[list[int]]:
    """The indices, in the order that a time budget is best spent in: first one kernel for each piece of
    changed code, then one for each template or macro, then the rest. Files take turns.

    A later round has further instantiations of templates, which may share the runs of an earlier one.
    """
    counts: Counter[Hashable] = Counter()

    def rank(*key: Hashable) -> int:
        counts[key] += 1
        return counts[key] - 1

    found: dict[int, list[tuple[tuple[int, ...], int]]] = {}
    for index, target in enumerate(targets):
        known, candidate = target.known or target.reached, target.candidate
        template = index if target.spec else _template(target)
        change = rank("change", candidate.change if candidate else template)
        text = rank("text", candidate.text if candidate else template)
        turn = (min(change, 1), text, change, known.status != "changed")
        order = () if target.spec else (*turn, rank("file", known.defined_in, turn))
        found.setdefault((rank("template", template) // _ALWAYS).bit_length(), []).append((order, index))
    return [[index for _, index in sorted(found[number])] for number in sorted(found)]


def _template(target: Target) -> tuple[str, str]:
    return (target.known or target.reached).defined_in, target.ref.base


def likeness(compiled: Compiled | Observation) -> Hashable:
    """Equal for instantiations whose PTX changed in the same way, and that are launched alike."""
    if (
        not isinstance(compiled, Compiled)
        or compiled.target.spec
        or compiled.relaunched
        or not (compiled.edit and compiled.edit.signature)
    ):
        return None
    target, after = compiled.target, compiled.after
    limits = min(threads_for(after.binary.registers or 1), MAX_THREADS)
    sizes = ((*(it.after.grid or ()), *(it.after.block or ()), it.after.shared) for it in target.sites)
    sites = tuple(tuple(value and value.text for value in site) for site in sizes)
    types = tuple(slot.type for slot in after.slots.values())
    return _template(target), target.options, compiled.edit.signature, types, limits, sites


def is_settled(rows: Sequence[Row]) -> bool:
    """Whether others may share these rows: a plain pass, or a failure that has a witness."""
    return all(
        it.witness is not None if it.verdict in FAILING else not (it.fails(strict=True) or it.allowed)
        for it in results(rows)
    )


def shared(rows: Sequence[Row], head: KernelResult) -> Iterator[Row]:
    for row in rows:
        note = f"its PTX changed as that of `{row.head.kernel}` did, whose runs it shares"
        observed = replace(row.observed, cases=(), notes=(note,), witness=None)
        yield replace(
            row,
            head=replace(head, backend=row.head.backend, device=row.head.device, launch=row.head.launch),
            observed=observed,
        )

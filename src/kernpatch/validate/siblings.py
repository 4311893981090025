"""Kernels that one template or macro makes: in which order they are judged, and what they have in common."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from kernpatch.analysis.launches import Argument, Launch
from kernpatch.model.verdict import FAILING, KernelResult
from kernpatch.validate.backends.launching import MAX_THREADS, threads_for
from kernpatch.validate.cases.program import VERSIONS
from kernpatch.validate.compile.stage import Compiled
from kernpatch.validate.cuda.ptx import fingerprint
from kernpatch.validate.cuda.types import template_arguments
from kernpatch.validate.judge.result import Row, results
from kernpatch.validate.select.compare import attempt
from kernpatch.validate.select.target import Target

ALWAYS = 6  # kernels of a family that are run, unless their code is another's
_NUMBER_TYPE = re.compile(
    r"((un)?signed ?|char|short ?|long ?|u?int(\d+_t)?)+|float|double|[\w:]*([Hh]alf|[Bb][Ff]loat16)"
)


def families(targets: Sequence[Target], indices: Sequence[int]) -> dict[int, Hashable]:
    """Each index with its family, in the order that a time budget is best spent in: first one kernel for
    each piece of changed code, then one for each template or macro, then the rest. Files take turns.
    """
    counts: Counter[Hashable] = Counter()

    def rank(*key: Hashable) -> int:
        counts[key] += 1
        return counts[key] - 1

    members: dict[Hashable, list[int]] = defaultdict(list)
    for index in indices:
        members[index if targets[index].spec else _family(targets[index])].append(index)
    found: list[tuple[tuple[int, ...], int, Hashable]] = []
    for family, own in members.items():
        # The first are as unlike as can be. Of the rest, those of one type can share a compiler job.
        rest = sorted(own[ALWAYS:], key=lambda it: template_arguments(targets[it].ref.name)[:1])
        for place, index in enumerate((*own[:ALWAYS], *rest)):
            target, known = targets[index], targets[index].outline
            change = rank("change", target.candidate.change if target.candidate else family)
            turn = (min(change, 1), place, change, known.status != "changed")
            order = () if target.spec else (*turn, rank("file", known.defined_in, turn))
            found.append((order, index, family))
    return {index: family for _, index, family in sorted(found)}


def _family(target: Target) -> Hashable:
    """Where its body is written."""
    if "<" not in target.ref.name:
        if target.candidate:
            return target.candidate.text, target.options
        if found := attempt(target.change.after.cut, target.ref, target.options):
            return found[1].kernel.tokens[found[1].kernel.body_at or 0].place, target.options
    return target.outline.defined_in, target.ref.base, target.options


@dataclass(frozen=True)
class Kinship:
    """Of a kernel that needs a run. What is equal in two of a family says how much they can share."""

    launch: Hashable  # the same arguments, from hosts that launch in the same way
    code: Hashable  # with both versions' PTX
    change: Hashable  # with the values that changed
    has_signature: bool  # those values are all of the change
    likeness: Hashable  # the same values changed, under the same grid and block
    obscurity: Hashable  # why no run can judge its changed launch, with the lines that changed
    theme: Hashable  # the same changed lines and template arguments, but for the types of numbers
    lines: Hashable  # the changed ones that it holds
    is_instance: bool  # of a template. A macro's kernels differ more, as `exp` does from `sign`


def kinship(compiled: Compiled) -> Kinship:
    target, edit, programs = compiled.target, compiled.edit, (compiled.before, compiled.after)
    reached, is_instance = target.reached, "<" in target.ref.name
    threads = [min(threads_for(it.binary.registers or 1), MAX_THREADS) for it in programs]
    # What a row says beside what its runs showed.
    remarks: tuple[Hashable, ...] = (
        reached.guessed,
        reached.partial,
        reached.configuration,
        target.obscure_launch,
    )
    remarks += tuple(it.path for it in target.recordings)  # which no sibling runs
    old, new = (target.template_values("after" if compiled.alone else it).values() for it in VERSIONS)
    sites = tuple((_launch(it.before, old), _launch(it.after, new), it.retemplated) for it in target.sites)
    # With no site to go by, a launch is guessed from the template's numbers.
    unseen = not sites or any(it.retemplated for it in target.sites)
    numbers = [it for it in new if unseen and it[:1].isdigit()]
    limits = tuple((tuple(it.slots), it.shared_limit) for it in programs)
    launch = sites, *numbers, limits, remarks, compiled.relaunched, compiled.alone
    types = tuple(slot.type for program in programs for slot in program.slots.values())
    code = launch, types, *threads, *(fingerprint(it.binary) for it in programs)
    signature = edit.signature if edit else None
    likeness = None
    if edit and signature and not compiled.relaunched and (is_instance or edit.same_arithmetic):
        shapes = tuple(_shape(it.after) for it in target.sites)
        doubts = edit.narrowed is None, edit.weakened  # which no run settles
        likeness = signature, doubts, types, threads[1], remarks, shapes if is_instance else launch
    obscure = target.obscure_launch if sites else None
    obscurity = obscure and (obscure, *reached.edited_before, *reached.edited_after)
    theme: Hashable = None
    lines = tuple(frozenset(it.line for it in each) for each in (reached.before, reached.after))
    if edit and is_instance:
        theme = lines, remarks, tuple("" if _NUMBER_TYPE.fullmatch(it) else it for it in (*old, *new))
    change = launch, types, signature
    return Kinship(launch, code, change, bool(signature), likeness, obscurity, theme, lines, is_instance)


def _shape(launch: Launch) -> Hashable:
    return launch.grid, launch.block, launch.shared


def _launch(launch: Launch, template: Iterable[str]) -> Hashable:
    """All that inference reads from a site, with the template arguments that its formulas name."""
    hints = launch.hints
    given = _shape(launch), tuple(map(_argument, launch.arguments or ())), launch.facts
    values = (*(launch.grid or ()), *(launch.block or ()), launch.shared, *launch.facts, *launch.conditions)
    values += tuple(it.value for it in launch.arguments or ())
    named = {name for value in values if value for name in value.variables}
    arguments = zip(launch.template_arguments, template, strict=False)
    constants = tuple(it for it in arguments if it[0] in named)
    return given, launch.conditions, constants, tuple(hints.values.items()), hints.closed, hints.outside


def _argument(argument: Argument) -> Hashable:
    members = tuple((key, _argument(argument.member(key))) for key in argument.members if argument.member)
    return argument.value, argument.source, members


def is_settled(rows: Sequence[Row]) -> bool:
    """Whether others may share these rows: a plain pass, or a failure that has a witness."""
    return all(
        it.witness is not None if it.verdict in FAILING else not (it.fails(strict=True) or it.allowed)
        for it in results(rows)
    )


def has_failed(rows: Sequence[Row]) -> bool:
    return any(it.verdict in FAILING for it in results(rows))


def obstacles(rows: Sequence[Row]) -> frozenset[str | None]:
    """Why it is inconclusive, if no run of a sibling could make up for that, and the verdict stops the change."""
    if not all(it.verdict == "inconclusive" and not it.allowed for it in results(rows)):
        return frozenset()
    gaps = (it for row in rows for it in row.observed.observations if it.kind == "gap")
    return frozenset(it.reason for it in gaps if it.demand is None)


def shared(rows: Sequence[Row], head: KernelResult, why: str) -> Iterator[Row]:
    """`why` has a `{}` for the sibling's name."""
    for row in rows:
        observed = replace(row.observed, cases=(), notes=(why.format(row.head.kernel),), witness=None)
        yield replace(
            row,
            head=replace(head, backend=row.head.backend, device=row.head.device, launch=row.head.launch),
            observed=observed,
        )

"""Sums and dots that a Triton function computes in half."""

from collections.abc import Iterator

from kernpatch import Context, Fix, Function, Node, Outcome, Present, Refusal, Remark, Site
from kernpatch.analysis.triton_floats import SUMS, FloatTypes
from kernpatch.analysis.triton_launches import Launched
from kernpatch.analysis.triton_sums import Accumulator, accumulators
from kernpatch.analysis.triton_values import language_of, values_of
from kernpatch_codemods.widen_accumulators.harm import on_purpose
from kernpatch_codemods.widen_accumulators.triton_casts import Seed, Stuck, Widening


def widen_triton(
    function: Function, context: Context, variables: tuple[str, ...], to_double: bool, every: bool
) -> Iterator[Outcome]:
    types = FloatTypes(values_of(context.project, function))
    language = next(filter(None, map(language_of, types.values.calls)), None)
    sums = [it for it in accumulators(types) if not variables or it.name in variables]
    named = [it for it in types.values.calls if _is_named(types, it, variables)]
    if context.counting:
        present: list[Seed] = [it for it in sums if not it.element.may_be_half]
        present += [] if present else [it for it in named if _summed_in(types, it) == "wide"]
        yield from (Present(_site(it, " is not in half")) for it in present)
    sums = [it for it in sums if it.element.may_be_half]
    if sums and not every:
        launched = Launched(types.values)
        sums = [
            it for it in sums if it.element.kind == "half" or not launched.holds_no_halves(it.element.key)
        ]
    calls = [it for it in named if _summed_in(types, it) == "half"]
    seeds: list[Seed] = [*sums, *calls]
    if seeds and not every and (reason := on_purpose(function)):
        yield from (Remark(_site(it, f" stays: {reason}")) for it in seeds)
        return
    refused: dict[Seed, str] = {it: it.obstacle for it in sums if it.obstacle}
    if to_double:
        refused = dict.fromkeys(seeds, "in Triton, a half goes only to float32; leave out `to`")
    elif language is None:
        refused = dict.fromkeys(seeds, "Triton's functions are imported alone, so there is no `tl.float32`")
    # A dot or sum on the way into an accumulator changes with it or not at all.
    owners: dict[Seed, Seed] = {
        call: it for it in sums for call in calls if any(own.statement.contains(call) for own in it.updates)
    }
    while language and (
        chosen := [it for it in seeds if it not in refused and owners.get(it, it) not in refused]
    ):
        try:
            edits = Widening(types, language, chosen).splice.edits()
        except Stuck as stuck:
            refused[stuck.seed] = str(stuck)
        else:
            yield Fix(tuple(edits), tuple(_site(it, _change(it)) for it in chosen if it not in owners))
            break
    for seed, reason in refused.items():
        if seed not in owners or owners[seed] not in refused:
            yield Refusal(_site(seed, f" is not widened: {reason}"))


def _summed_in(types: FloatTypes, call: Node) -> str | None:
    """The kind of type that a `tl.dot` is told to sum in, or that a `tl.sum` is given."""
    name = types.builtin(call)
    written = types.written_type(call) if name == "dot" else None
    element = types.named(written) if written else types.of(call) if name in SUMS else None
    return element.kind if element else None


def _is_named(types: FloatTypes, call: Node, variables: tuple[str, ...]) -> bool:
    bindings = (it for name in variables for it in types.values.bindings.get(name, ()))
    return not variables or any(it.value and it.value.contains(call) for it in bindings)


def _change(seed: Seed) -> str:
    if isinstance(seed, Node):
        return ": half to float32"
    old = (
        seed.element.key if seed.element.kind == "half" else f"`{seed.element.spelling}`, if that is a half,"
    )
    return f": {old} to float32; it accumulates over a loop"


def _site(seed: Seed, text: str) -> Site:
    if isinstance(seed, Accumulator):
        return seed.value.document.site(seed.start.statement, f"`{seed.name}`{text}")
    return seed.document.site(seed, f"`{seed.children[0].text}`{text}")

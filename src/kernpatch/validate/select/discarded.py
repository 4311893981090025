"""Changed code in a branch that every instantiation discards is judged with template arguments that keep it."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kernpatch.preprocess.tokens import Line
from kernpatch.validate.cuda import Builder, BuildOptions, KernelRef
from kernpatch.validate.cuda.configurations import Configuration
from kernpatch.validate.cuda.instances import alternatives
from kernpatch.validate.cuda.types import template_arguments
from kernpatch.validate.select.compare import attempt, changes
from kernpatch.validate.select.reached import Reach, Reached, without

_MOST_TRIALS = 20  # for one template
_MOST_TEMPLATES = 6
_BASES = 4  # of its instantiations, which come as unlike as can be


def with_other_arguments(
    found: Reach, before: Builder, after: Builder, paths: Sequence[str], options: BuildOptions
) -> Reach:
    families: dict[tuple[str, str], list[Reached]] = defaultdict(list)
    for it in found.kernels:
        if it.uncompiled and "<" in it.ref.name and it.status == "changed" and _has_its_arguments(it):
            families[it.defined_in, it.ref.base] += [it] * (it.configuration == Configuration())
    for kernels in list(filter(None, families.values()))[:_MOST_TEMPLATES]:
        units = [it for side in (before, after) for it in side.readable_units(kernels[0].ref.path, options)]
        waiting = {
            it for it in _open(found, kernels) if not any(it in u.preprocessed.inactive for u in units)
        }
        for other, lines in _keeping(waiting, kernels, before, after, paths, options):
            rest = (replace(it, uncompiled=tuple(sorted({*it.uncompiled} - lines))) for it in found.kernels)
            found = Reach([*rest, other], without(found.unreached, lines))
    return found


def _has_its_arguments(kernel: Reached) -> bool:
    """Whether the original takes as many template arguments, perhaps under another name."""
    old, new = (template_arguments(it.name) for it in (kernel.before_ref or kernel.ref, kernel.ref))
    return len(old) == len(new)


def _with(ref: KernelRef, place: int, text: str) -> KernelRef:
    arguments = template_arguments(ref.name)
    arguments[place : place + 1] = [text]
    return replace(ref, name=f"{ref.base}<{', '.join(arguments)}>")


def _open(found: Reach, kernels: Sequence[Reached]) -> set[Line]:
    """Theirs that no earlier template has settled."""
    return {*kernels[0].uncompiled} & {line for it in found.kernels for line in it.uncompiled}


def _keeping(
    waiting: set[Line],
    kernels: Sequence[Reached],
    before: Builder,
    after: Builder,
    paths: Sequence[str],
    options: BuildOptions,
) -> Iterator[tuple[Reached, set[Line]]]:
    """Instantiations that differ little from a real one, each with the changed lines that it compiles."""
    first = kernels[0].ref
    if not (waiting and (cut := attempt(after.cut, first, options))):
        return
    real = after.instances(replace(first, name=first.base), options)
    moves = alternatives(cut[0], cut[1].kernel)
    bases = {it.ref: it.before_ref or it.ref for it in kernels[:_BASES]}
    if not kernels[0].before_ref:
        bases = {it: it for it in (first, *real[:_BASES])}
    trials = deque((base, move) for move in moves for base in bases.items())
    tried = {tuple(template_arguments(it.name)) for it in real}
    most = len(tried) + _MOST_TRIALS
    while waiting and trials and len(tried) < most:
        base, (place, text) = trials.popleft()
        ref, original = (_with(it, place, text) for it in base)
        # An argument that the versions spell differently may not mean the same in both.
        spellings = {tuple(template_arguments(it.name)[place : place + 1]) for it in base}
        if (arguments := tuple(template_arguments(ref.name))) in tried or len(spellings) > 1:
            continue
        tried.add(arguments)
        if not (attempt(before.compiled, original, options) and attempt(after.compiled, ref, options)):
            continue
        other = changes(before, after, ref, options, paths, original if original != ref else None)
        lines = {it.line for it in (*other.after, *other.before)} - {*other.uncompiled}
        if lines & waiting:
            waiting = waiting - lines
            # What is left may need this argument together with another.
            trials.extend(((ref, original), move) for move in moves)
            plain = replace(other, uncompiled=(), launch_changed=False, refed=frozenset())
            yield replace(plain, configuration=Configuration(other_arguments=True)), lines

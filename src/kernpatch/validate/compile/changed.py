"""The instructions of one version that the other lacks, and the conditions around them."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from kernpatch.validate.backends.protocol import Line
from kernpatch.validate.backends.ptx.graph import Atom, Op
from kernpatch.validate.cases.program import Version
from kernpatch.validate.compile.flow import (
    Flow,
    bits,
    is_floating,
    unmatched,
)

BOOKKEEPING = ("ret", "bra", "cvta")


@dataclass(frozen=True)
class Changed:
    version: Version
    flow: Flow
    changed: list[Op]
    roots: set[Op]  # the changed instructions whose operands are as they were
    around: set[Op]  # the comparisons that decide whether changed code runs or is chosen
    edited: Mapping[Line, tuple[str, ...]]  # with their words
    values: set[Op]  # the changed instructions whose results must be seen to reach an output

    @property
    def touched(self) -> list[Op]:
        """With the roots on other lines: what is hoisted out of a loop takes the line of its new place."""
        return list(dict.fromkeys([*self.changed, *sorted(self.roots, key=lambda op: op.spot)]))

    def line(self, op: Op) -> Line | None:
        """Code that is inlined into an edited line belongs to that."""
        return next((line for line in op.lines if line in self.edited), None) or self.flow.line(op)

    def is_default(self, op: Op) -> bool:
        """Whether it is a changed constant that another instruction may overwrite, and so an arm of its own."""
        constant = op.form.name == "mov" and not op.reads and op in self.values and op in self.roots
        return constant and len(self.flow.graph.writers[op.results[0]]) > 1

    def is_own(self, op: Op) -> bool:
        """Whether the edit changed it, and not just the arguments of a helper that holds it."""
        return op in self.roots or self.flow.line(op) in self.edited


def changed_in(version: Version, flow: Flow, other: Flow, edited: Mapping[Line, tuple[str, ...]]) -> Changed:
    """A compiler rearranges much around an edit, so only what stands on the edited lines counts as changed."""
    graph = flow.graph
    affected, fresh = unmatched(flow.deep, other.deep), unmatched(flow.straight, other.straight)
    roots = {
        op
        for op in fresh
        if op.form.name not in BOOKKEEPING
        if not any(it in fresh and it.spot < op.spot for name in op.reads for it in graph.sources(name))
    }
    # A test that one version makes more often is changed too, though its like stands elsewhere in both.
    surplus = Counter(flow.deep.values()) - Counter(other.deep.values())
    here = [op for op in graph.ops if any(line in edited for line in op.lines)]
    repeated = {op for op in here if op.form.name == "setp" and flow.deep[op] in surplus} - affected
    roots |= repeated
    changed = [op for op in here if op in affected or op in repeated]
    if edited and all(
        op.form.name in BOOKKEEPING for op in changed
    ):  # a constant was folded into other lines
        changed = [op for op in graph.ops if op in roots]
    values = {register for op in changed for register in op.results}
    choices = [op for op in graph.ops if op.form.name == "selp" and any(it.text in values for it in op.reads)]
    rivals = [op for register in sorted(values) for op in graph.writers[register]]  # one of them is the last
    branches = dict.fromkeys(branch for op in (*changed, *rivals) for branch, _ in op.deciders)
    waiting = list(branches)
    for branch in waiting:
        more = [it for it, _ in branch.deciders if it not in branches]
        branches.update(dict.fromkeys(more))
        waiting += more
    predicates: list[Atom | None] = [op.guard for op in branches]
    predicates += [op.operands[-1] for op in (*changed, *choices) if op.form.name == "selp"]
    around = {test for predicate in predicates for test in flow.tests_behind(predicate)} - flow.internal
    earlier = {it for op in other.graph.ops if (it := _constant(op, other))}
    meant = {op for op in changed if _is_value(op, flow) and not _retyped(_constant(op, flow), earlier)}
    return Changed(version, flow, changed, roots, around, edited, meant)


def _constant(op: Op, flow: Flow) -> tuple[float, int] | None:
    """The floating constant that it only moves, with its width."""
    moves = (
        op.form.name == "mov"
        and is_floating(op)
        and all(it.form.name == "mov" for name in op.reads for it in flow.graph.sources(name))
    )
    return (numbers[0], bits(op)) if moves and len(numbers := flow.numbers(op)) == 1 else None


def _retyped(constant: tuple[float, int] | None, earlier: Collection[tuple[float, int]]) -> bool:
    """`0.0` for `0.0f` is the same value."""
    return constant is not None and any(
        value == constant[0] and width != constant[1] for value, width in earlier
    )


def _is_value(op: Op, flow: Flow) -> bool:
    """Whether it computes something that is meant for an output, as opposed to a condition."""
    return op in flow.productive and "pred" not in op.form.types and op.form.name not in ("setp", "testp")

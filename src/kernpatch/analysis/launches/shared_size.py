"""Finds, in a dynamic shared size, the factors that stand for the size of an element."""

from kernpatch.analysis.launches.cuda_names import CONDITIONAL
from kernpatch.analysis.launches.folding import Folder
from kernpatch.analysis.launches.terms import Term, bare
from kernpatch.analysis.launches.types import ElementSize, SharedSize
from kernpatch.syntax.node import Node

_MAX_STEPS = 2000


class _Search:
    def __init__(self, facts: Folder) -> None:
        self.facts = facts
        self.through: dict[Node, None] = {}
        self._steps = 0

    def elements(self, term: Term, numbers: bool) -> list[ElementSize] | None:
        """Factors that together scale all of `term`: a `sizeof`, or with `numbers` a literal 2, 4 or 8."""
        self._steps += 1
        if self._steps > _MAX_STEPS:
            return None
        if term.op == "sizeof" and term.node:
            return [ElementSize(term.node, term.data, term.args[0].node)]
        if term.op == "number":
            plain = numbers and term.data in (2, 4, 8)
            return (
                [] if term.data == 0 else [ElementSize(term.node, term.data)] if plain and term.node else None
            )
        if term.op in ("local", "cast") and term.spelling != CONDITIONAL:
            found = self.elements(term.args[0], numbers)
            if found and term.op == "local" and term.data and term.node:
                self.through[term.node] = None
            return found
        if term.op == "if" or (term.op == "operator" and term.data in ("+", "-", "min", "max")):
            parts = term.args[1:] if term.op == "if" else term.args
            each = [self._best(part) if numbers else self.elements(part, False) for part in parts]
            return None if None in each else [element for found in each for element in found or ()]
        if term.op == "operator" and term.data == "*":
            return self._product(term, numbers)
        return None

    def _best(self, term: Term) -> list[ElementSize] | None:
        found = self.elements(term, False)
        return self.elements(term, True) if found is None else found

    def _product(self, term: Term, numbers: bool) -> list[ElementSize] | None:
        factors, pending = [], [term]
        while pending:
            part = pending.pop()
            if part.op == "operator" and part.data == "*":
                pending += part.args
            else:
                factors.append(part)
        found = []
        for factor in factors:
            before = dict(self.through)
            if (elements := self.elements(factor, numbers)) is not None:
                found.append((elements, self.through))
            self.through = before
        if numbers and len(found) > 1:  # in `2 * n * 4` the size of a float is the 4
            found = [each for each in found if all(element.bytes == 4 for element in each[0])][:1]
        if len(found) != 1:
            return None
        self.through = found[0][1]
        return found[0][0]


def _is_optional(name: Node, launch: Node) -> bool:
    """Whether a local is set in an `#if` arm that the launch is not in, so that other values go unseen."""
    bodies = (arm.body for conditional in name.document.conditionals for arm in conditional.arms)
    apart = any(start <= name.start < end and not start <= launch.start < end for start, end in bodies)
    return apart and name.document is launch.document and name.enclosing("compound_statement") is not None


def shared_size(term: Term | None, facts: Folder, launch: Node) -> SharedSize:
    if term is None:
        return SharedSize(problem="the launch configuration is not understood")
    if facts.fold(term) == 0:
        return SharedSize(term.node, problem="it is launched with no dynamic shared memory")
    for numbers in (False, True):
        search = _Search(facts)
        if elements := search.elements(term, numbers):
            if any(_is_optional(name, launch) for name in search.through):
                return SharedSize(term.node, problem="the shared size depends on `#if`")
            return SharedSize(term.node, tuple(dict.fromkeys(elements)), tuple(search.through))
    node = term.node or bare(term).node
    shown = f" `{' '.join(node.text.split())}`" if node else ""
    return SharedSize(
        term.node, problem=f"the shared size{shown} is not a count times the size of an element"
    )

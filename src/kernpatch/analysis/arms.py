"""The `#if` arms that a piece of code stands in."""

from collections.abc import Iterator

from kernpatch.preprocess.switches import conditions_at, without_cuda
from kernpatch.syntax.document import Arm, Conditional, Document
from kernpatch.syntax.node import Node


def arms_around(document: Document, offset: int) -> Iterator[tuple[Conditional, Arm]]:
    """Each `#if` around `offset`, with the arm that holds it."""
    for conditional in document.conditionals:
        if conditional.span[0] <= offset < conditional.span[1]:
            yield from ((conditional, a) for a in conditional.arms if a.body[0] <= offset < a.body[1])


def is_conditional_within(outer: Node, node: Node) -> bool:
    """Whether `node` stands under an `#if` that opens inside `outer`."""
    return any(whole.span[0] > outer.start for whole, _ in arms_around(node.document, node.start))


def is_only_with_cuda(document: Document, offset: int) -> bool:
    """Whether a switch such as `WITH_CUDA` keeps a build without CUDA from compiling `offset`."""
    return any(it.holds(without_cuda) is False for it in conditions_at(document, offset))


def conditions_of(conditional: Conditional) -> str:
    """The conditions of all its arms, as one text."""
    return " ".join(arm.condition for arm in conditional.arms).strip()

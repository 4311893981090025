"""The `if`s around launches, and whether several launches are the arms of one choice."""

import re
from collections.abc import Sequence
from itertools import pairwise

from kernpatch.analysis.launches import Launch
from kernpatch.syntax.node import Node

Arm = tuple[Node, bool]  # an `if`, and whether its condition holds
_RETURNS = re.compile(r"\breturn\b[^;{}]*;\s*\}?\s*$")


def arms_around(node: Node) -> list[Arm]:
    """Outermost first."""
    return [
        (outer, inner.role != "alternative")
        for inner, outer in pairwise([node, *node.ancestors()])
        if outer.kind in ("if_statement", "if_expression") and outer.field("condition")
        if inner.role != "condition"
    ][::-1]


def spelt(arm: Arm) -> tuple[str, bool]:
    return "".join(arm[0].fields("condition")[0].text.split()), arm[1]


def stand_for(several: Sequence[Launch], one: Launch) -> bool:
    """Whether exactly one of `several` is made wherever `one` is."""
    own, *paths = (
        [arm for node in (*reversed(it.via), it.node) for arm in arms_around(node)] for it in (one, *several)
    )
    depth = len(own)
    if any(path[:depth] != paths[0][:depth] for path in paths):
        return False
    alike = list(map(spelt, own)) == list(map(spelt, paths[0][:depth]))
    loops = {_repeats(it) for it in (one, *several)}
    return alike and len(loops) == 1 and _exactly_one([path[depth:] for path in paths])


def _repeats(launch: Launch) -> tuple[str, ...]:
    """The loops and cases around it."""
    kinds = (it.kind for node in (launch.node, *launch.via) for it in node.ancestors())
    return tuple(kind for kind in kinds if re.match(r"(?:for|while|loop|case)_|match_arm", kind))


def _exactly_one(paths: Sequence[Sequence[Arm]]) -> bool:
    if len(paths) < 2 or not paths[0]:
        return len(paths) == 1 and not paths[0]
    test = paths[0][0][0]
    then = [path[1:] for path in paths if path and path[0] == (test, True)]
    rest = [path for path in paths if not path or path[0] != (test, True)]
    if test.field("alternative"):
        if not all(path and path[0] == (test, False) for path in rest):
            return False
        rest = [path[1:] for path in rest]
    elif not _RETURNS.search(test.text):
        return False
    return _exactly_one(then) and _exactly_one(rest)

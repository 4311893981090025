"""The `if`s around launches, and whether several launches are the arms of one choice."""

import re
from collections.abc import Iterator, Sequence, Set
from itertools import dropwhile, pairwise, takewhile

from kernpatch.analysis.launches import Launch
from kernpatch.analysis.scopes import LOOPS
from kernpatch.syntax.node import Node

Arm = tuple[Node, bool]  # an `if`, and whether its condition holds
Test = tuple[str, bool]  # a condition's text, and whether it holds
SOME = "some "  # before a size, for the test that it is not 0
# Each as `==` or `<`, with whether its sides are swapped, and whether it is negated.
_COMPARISONS = {
    "==": ("==", False, False),
    "!=": ("==", False, True),
    "<": ("<", False, False),
    ">": ("<", True, False),
    ">=": ("<", False, True),
    "<=": ("<", True, True),
}
_SIZE = r"([\w.]+(?:\(\d*\))?)"
_EMPTY = {True: re.compile(f"0<{_SIZE}"), False: re.compile(f"0=={_SIZE}|{_SIZE}<1")}
_CASES = ("case_statement", "match_arm")
_SET_BY_A_LOOP = ("declarator", "pattern", "target")  # in a range-based one of C++, Rust and Python
_STARTS = ("init_declarator", "assignment_expression")
_LEAVES = re.compile(r"\b(?:break|return|throw|continue|goto)\b")
_RETURNS = re.compile(r"\breturn\b[^;{}]*;\s*\}?\s*$")


def arms_around(node: Node) -> list[Arm]:
    """Outermost first."""
    return [
        (outer, inner.role != "alternative")
        for inner, outer in pairwise([node, *node.ancestors()])
        if outer.kind in ("if_statement", "if_expression") and outer.field("condition")
        if inner.role != "condition"
    ][::-1]


def excludes(one: Node, other: Node) -> bool:
    """Whether they stand in different arms of an `if` or a `switch`."""
    apart = any((test, not holds) in arms_around(other) for test, holds in arms_around(one))
    return apart or bool(labels_around(one) & other_labels(other))


def labels_around(node: Node) -> set[str]:
    """Of the `case`s that lead to it, also by falling through, without their scopes."""
    return {_label(it) for case in _cases_around(node) for it in (case, *_falling_into(case))}


def other_labels(node: Node) -> set[str]:
    """Of the `case`s in the same `switch` that do not lead to it."""
    return {_label(it) for case in _cases_around(node) for it in _cases_beside(case)} - labels_around(node)


def fallen_from(node: Node) -> set[str]:
    """Of the `case`s that lead to it after code of their own."""
    return {
        _label(earlier)
        for case in _cases_around(node)
        for earlier in dropwhile(lambda it: it.text.endswith(":"), _falling_into(case))
    }


def _cases_around(node: Node) -> list[Node]:
    return [it for it in node.ancestors() if it.kind == "case_statement" and it.parent]


def _cases_beside(case: Node) -> list[Node]:
    return [it for it in case.parent.children if it.kind == "case_statement"] if case.parent else []


def _falling_into(case: Node) -> Iterator[Node]:
    """The nearest first."""
    earlier = [it for it in _cases_beside(case) if it.start < case.start]
    return takewhile(lambda it: not _LEAVES.search(it.text), reversed(earlier))


def _label(case: Node) -> str:
    value = case.field("value")
    return value.text.rpartition("::")[2].strip() if value else "default"


def spelt(arm: Arm) -> tuple[str, bool]:
    return _bare(arm[0].fields("condition")[0]), arm[1]


def tests(condition: Node, holds: bool, known: Set[Test] = frozenset()) -> Iterator[Test]:
    """What must all be so, in one spelling: `!(a >= b || c)` gives what `!c && b > a` does.

    Where `a` is `known`, `!(a && b)` gives what `!b` does.
    """
    parts, sign = (
        condition.children,
        "".join(it.kind for it in condition.parts if it not in condition.children),
    )
    if condition.kind in ("condition_clause", "parenthesized_expression") and len(parts) == 1:
        yield from tests(parts[0], holds, known)
    elif sign == "!" and len(parts) == 1:
        yield from tests(parts[0], not holds, known)
    elif sign == ("&&" if holds else "||"):
        for part in parts:
            yield from tests(part, holds, known)
    elif sign in ("&&", "||") and len(rest := [it for it in parts if {*tests(it, not holds)} - known]) == 1:
        yield from tests(rest[0], holds, known)
    elif sign in _COMPARISONS and len(parts) == 2:
        plain, mirrored, negated = _COMPARISONS[sign]
        sides = [_bare(it) for it in parts]
        left, right = sorted(sides) if plain == "==" else sides[:: -1 if mirrored else 1]
        text, holds = f"{left}{plain}{right}", holds != negated
        empty = _EMPTY[holds].fullmatch(text)
        yield (SOME + empty[empty.lastindex or 0], True) if empty else (text, holds)
    else:
        yield _bare(condition), holds


def passed_returns(node: Node) -> set[Test]:
    """What is so at the node, since an earlier `if` did not return."""
    earlier = (
        it
        for inner, outer in pairwise([node, *node.ancestors()])
        for it in outer.children
        if it.start < inner.start and it.kind == "if_statement" and not it.field("alternative")
    )
    leaving = (it.field("condition") for it in earlier if _ends_in_return(it.field("consequence")))
    return {test for it in leaving if it for test in tests(it, False)}


def _ends_in_return(statement: Node | None) -> bool:
    while statement and statement.kind == "compound_statement":
        statement = next(reversed(statement.children), None)
    return statement is not None and statement.kind == "return_statement"


def turns(launch: Launch) -> set[Test]:
    """Where the C++ loops around it start, how they step and while what they go on, in one spelling."""
    found: set[Test] = set()
    for loop in launch.loops if launch.document.language == "cuda" else ():
        if loop.kind not in LOOPS:
            found.add((_bare(loop), True))
        for start in (it for head in loop.fields("initializer") for it in head.find(*_STARTS)):
            found.add((f"from {_bare(start)}", True))
        for step in (*loop.fields("update"), *loop.fields("right")):
            found.add(
                (re.sub(r"^(\+\+|--)(\w+)$", r"\2\1", re.sub(r"([-+])=1$", r"\1\1", _bare(step))), True)
            )
        found.update(test for it in loop.fields("condition") for test in tests(it, True))
    return found


def counters(launch: Launch) -> set[str]:
    """The names that the loops around it set."""
    heads = (it for loop in launch.loops for role in _SET_BY_A_LOOP for it in loop.fields(role))
    settings = (it.children[0] for loop in launch.loops for it in loop.find(*_STARTS, "update_expression"))
    return {word for it in (*heads, *settings) for word in re.findall(r"\w+", it.text)}


def _bare(node: Node) -> str:
    return "".join(node.text.split())


def stand_for(several: Sequence[Launch], one: Launch) -> bool:
    """Whether exactly one of `several` is made wherever `one` is."""
    own, *paths = map(_path, (one, *several))
    depth = len(own)
    if any(path[:depth] != paths[0][:depth] for path in paths):
        return False
    alike = list(map(spelt, own)) == list(map(spelt, paths[0][:depth]))
    loops = {_repeats(it) for it in (one, *several)}
    return alike and len(loops) == 1 and _exactly_one([path[depth:] for path in paths])


def rivals(launch: Launch, new: Set[Test], launches: Sequence[Launch]) -> list[Launch]:
    """Those in the arms of the outermost `if` with a `new` test. Empty unless every arm has a launch."""
    own = _path(launch)
    firsts = (
        at for at, (test, holds) in enumerate(own) if new & {*tests(test.fields("condition")[0], holds)}
    )
    if (depth := next(firsts, None)) is None:
        return []
    paths = {it: _path(it) for it in launches if _repeats(it) == _repeats(launch)}
    inside = {
        it: tuple(path[depth:])
        for it, path in paths.items()
        if path[depth:] and path[:depth] == own[:depth] and path[depth][0] == own[depth][0]
    }
    return list(inside) if _exactly_one(list(dict.fromkeys(inside.values()))) else []


def _path(launch: Launch) -> list[Arm]:
    return [arm for node in (*reversed(launch.via), launch.node) for arm in arms_around(node)]


def _repeats(launch: Launch) -> tuple[str, ...]:
    """The loops and cases around it."""
    around = (it for node in (launch.node, *launch.via) for it in node.ancestors())
    return tuple(it.kind for it in (*launch.loops, *(it for it in around if it.kind in _CASES)))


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

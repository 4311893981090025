"""What a filled template must respect beyond precedence: C's macros and Python's keyword arguments."""

from collections.abc import Sequence
from itertools import pairwise

from kernpatch.model.source import decode
from kernpatch.pattern.errors import CannotEdit
from kernpatch.pattern.forms import Token
from kernpatch.pattern.layout import loose
from kernpatch.pattern.macros import parameters_at, require_whole_conditionals
from kernpatch.pattern.matcher import Match
from kernpatch.pattern.rope import Piece, joined
from kernpatch.pattern.template import Step
from kernpatch.preprocess.arguments import split_arguments
from kernpatch.syntax.document import Span
from kernpatch.syntax.node import Node


def check_what_goes(
    match: Match, steps: Sequence[Step], tokens: Sequence[Token], spans: Sequence[Span]
) -> None:
    """Of the matched `tokens`, those that are not kept must be free to go."""
    parameters, kept = parameters_at(match.node), {step.origin for step in steps}
    for index, token in enumerate(tokens):
        if token.hole and index not in kept:
            require_whole_conditionals(match.node.document, *spans[index])
        elif token.text in parameters and index not in kept and token.node.kind != "field_identifier":
            raise CannotEdit(f"`{token.text}` is a parameter of this macro and may stand for anything")


def protect_macro_arguments(match: Match, steps: Sequence[Step], rendered: list[Piece]) -> None:
    """Parenthesise an argument of a macro in the template if it now holds a bare comma.

    `rendered` has two pieces for each step: the gap before it, and the step itself.
    """
    if not any(step.token.text == "," or (step.token.hole and "," in match.text) for step in steps):
        return
    for number, step in reversed(list(enumerate(steps))):
        call = step.token.node.parent
        if step.token.node.role != "function" or call is None or step.token.hole:
            continue
        for argument in split_arguments(match.node.document, call):
            inside = [i for i in range(number, len(steps)) if argument.contains(steps[i].token.node)]
            if inside and any(one.origin is None for one in (step, *(steps[i] for i in inside))):
                hole = steps[inside[0]].token.hole if len(inside) == 1 else None
                nodes = match[hole.name].nodes if hole else []
                _protect(match, rendered, (2 * inside[0] + 1, 2 * inside[-1] + 1), nodes, step.token.text)


def _protect(match: Match, rendered: list[Piece], ends: Span, nodes: list[Node], macro: str) -> None:
    first, last = ends
    bare = next((node for node in nodes if loose("cuda", node.text, ",", "(")), None)
    if bare and (len(nodes) > 1 or "type" in bare.kind or bare.kind == "initializer_list"):
        raise CannotEdit(f"the comma in `{bare.text[:40]}` would split an argument of the macro `{macro}`")
    if len(nodes) <= 1 and loose(
        "cuda", decode(joined(match.node.document, rendered[first : last + 1])), ",", "("
    ):
        rendered[first] = [b"(", rendered[first]]
        rendered[last] = [rendered[last], b")"]


def keep_tuples(match: Match, steps: Sequence[Step], rendered: list[Piece]) -> None:
    """`($$$A, n)` needs a comma to stay a tuple if `$$$A` is empty, and `(x,)` loses its own when it grows."""
    for number, step in enumerate(steps):
        owner = step.token.node.parent
        if step.token.text != ")" or owner is None or owner.kind not in ("Tuple", "tuple_expression"):
            continue
        inside = [other for other in steps[:number] if owner.contains(other.token.node)][1:]
        holes = [
            match[other.token.hole.name] for other in inside if other.token.hole and other.token.hole.many
        ]
        commas = any(other.token.text == "," and other.token.node.parent is owner for other in inside)
        gap = joined(match.node.document, [rendered[2 * number]])
        if commas and gap == b"," and "," not in step.token.gap:
            rendered[2 * number] = b""
        elif inside and not commas and b"," not in gap and len(owner.children) > 1:
            several = any(len(hole.nodes) > 1 for hole in holes) and len(inside) == 1
            rendered[2 * number] = [b"" if several else b",", rendered[2 * number]]


def keep_sets(match: Match, steps: Sequence[Step]) -> None:
    """`{$$$ITEMS}` must not come out as `{}`, unless that is what it matched."""
    for first, second in pairwise(steps):
        owner = first.token.node.parent
        emptied = (first.token.text, second.token.text) == ("{", "}") and owner and owner.kind == "Set"
        if emptied and match.node.kind != "Dict":
            raise CannotEdit("the set would be empty, and `{}` is a dict")


def check_argument_order(match: Match, steps: Sequence[Step]) -> None:
    """Captured keyword arguments must not come before positional ones, nor name one twice."""
    calls: dict[Node, list[Node]] = {}
    for step in steps:
        node = step.token.node
        argument = node.parent if node.parent is not None and node.parent.kind == "Arg" else node
        if argument.kind == "Arg" and argument.parent is not None and argument.start == node.start:
            hole = step.token.hole if node.role != "keyword" else None
            calls.setdefault(argument.parent, []).extend(match[hole.name].nodes if hole else [argument])
    for arguments in calls.values():
        named: set[str] = set()
        for argument in arguments:
            star = argument.parts[0].kind if argument.kind == "Arg" else ""
            keyword = argument.field("keyword") if argument.kind == "Arg" else None
            if keyword is not None and keyword.text in named:
                raise CannotEdit(f"the call would get `{keyword.text}=` twice")
            if keyword is not None or star == "**":
                named.add(keyword.text if keyword else "**")
            elif named and (star != "*" or "**" in named):
                raise CannotEdit("a positional argument would follow a keyword argument")

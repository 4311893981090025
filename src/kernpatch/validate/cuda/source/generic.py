"""A generic lambda in host code is a template too: what its callers give it."""

from collections.abc import Iterator, Sequence
from itertools import product

from kernpatch.preprocess.tokens import (
    Tokens,
    closing,
    closing_angle,
    inside_angles,
    lex,
    opening,
    outermost,
    split,
    text_at,
    words,
)
from kernpatch.validate.cuda.source.blocks import enclosing, local_definition, statement_start
from kernpatch.validate.cuda.source.declarations import declared_name
from kernpatch.validate.cuda.source.deduction import Named, Parameter

Call = tuple[int, dict[str, Tokens]]  # its place, and the argument of each parameter
_TRUTHS = {"true_type": "true", "false_type": "false"}
_WRAPPERS = ("integral_constant", "bool_constant", "Int", "constant")


def lambda_calls(scope: Tokens, at: int, named: Named) -> Iterator[list[Call]]:
    """For each generic lambda around `at`, its calls. An `integral_constant` is given as its value."""
    for body in enclosing(scope, at, "{"):
        start = statement_start(scope, body, (";", "{", "}"))
        head = words(scope[start:body])
        if "[" not in head or head[head.index("[") - 1] != "=":
            continue
        after = closing(scope, bracket := start + head.index("[")) + 1
        written = []
        if text_at(scope, after) == "<" and (end := closing_angle(scope, after)):
            listed = split(inside_angles(scope, after, end))
            written, after = [Parameter.parse(it, n).name for n, it in enumerate(listed)], end + 1
        parameters = split(scope[after + 1 : closing(scope, after)]) if text_at(scope, after) == "(" else []
        deduced = [
            it[n].text if "auto" in words(it) and (n := declared_name(it)) else "" for it in parameters
        ]
        if written or any(deduced):
            name, end = scope[bracket - 2].text, closing(scope, body)
            block = opening(scope, start)
            places = (it for it in range(end, closing(scope, max(block, 0))) if scope[it].text == name)
            if calls := [call for it in places for call in _calls(scope, it, written, deduced, named)]:
                yield calls


def _calls(
    scope: Tokens, at: int, written: Sequence[str], deduced: Sequence[str], named: Named
) -> list[Call]:
    following = words(scope[at + 1 : at + 7])
    if following[:1] == ("(",):
        passed = zip(deduced, split(scope[at + 2 : closing(scope, at + 1)]), strict=False)
        return [(at, {name: it for name, given in passed if name and (it := _wrapped(given))})]
    if following[:1] == (".",) and "operator" in following:
        angle = at + following.index("operator") + 4
        end = closing_angle(scope, angle) if text_at(scope, angle) == "<" else None
        return (
            [(at, dict(zip(written, split(inside_angles(scope, angle, end)), strict=False)))] if end else []
        )
    # A dispatcher takes a list of values for each parameter, and then the lambda.
    call = next((it for it in enclosing(scope, at, "(") if text_at(scope, it - 1) not in ("move", "")), 0)
    lists = [_listed(scope, at, it, named) for it in split(scope[call + 1 : closing(scope, call)])[:-1]]
    names = [*written] or [*deduced]
    if not call or len(lists) != len(names) or not all(lists):
        return []
    return [(at, dict(zip(names, values, strict=True))) for values in product(*lists)]


def _temporary(argument: Tokens) -> tuple[str, list[Tokens]]:
    """The class of `ns::Name<a, b>{...}`, and its template arguments."""
    top = [at for at in outermost(argument) if argument[at].text not in ("(", "{", ";")]
    if top and argument[top[-1]].text == "<" and (end := closing_angle(argument, top[-1])):
        return argument[top[-1] - 1].text, split(inside_angles(argument, top[-1], end))
    return (argument[top[-1]].text if top else ""), []


def _wrapped(argument: Tokens) -> Tokens:
    name, arguments = _temporary(argument)
    return arguments[-1] if name in _WRAPPERS and arguments else lex(_TRUTHS.get(name, ""))


def _listed(scope: Tokens, at: int, argument: Tokens, named: Named) -> list[Tokens]:
    """The numbers in a temporary such as `OneOf<8, 16>{size}`, whose class may have an alias."""
    name, arguments = _temporary(argument)
    if not arguments:
        aliases = (it.tokens[it.name_at + 2 :] for it in named(name) if it.words[:1] == ("using",))
        local = local_definition(scope, at, name)
        arguments = _temporary(local[1] if local else next(aliases, []))[1]
    return arguments if all(text_at(it, 0)[:1].isdigit() for it in arguments) else []

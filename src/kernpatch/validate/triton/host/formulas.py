"""Formulas in one plain form: a sum of products. Two ways to write a stride then read alike."""

import ast
from collections import Counter
from functools import lru_cache
from typing import Any

from kernpatch.model.arithmetic import evaluate
from kernpatch.validate.triton.host.path import atom, literal, variables_of

_Sum = Counter[tuple[str, ...]]  # each product with its factor
_MOST_TERMS = 16


@lru_cache(maxsize=4096)
def simplified(text: str) -> str:
    return _text(_sum(ast.parse(text, mode="eval").body))


def _sum(node: ast.expr) -> _Sum:
    found: _Sum = Counter()
    match node:
        case ast.BinOp(left, ast.Add() | ast.Sub() as op, right):
            found.update(_sum(left))
            (found.update if isinstance(op, ast.Add) else found.subtract)(_sum(right))
            return found
        case ast.BinOp(left, ast.Mult() | ast.FloorDiv() as op, right):
            one, other = _plain(_sum(left)), _plain(_sum(right))
            if isinstance(op, ast.Mult) and len(one) * len(other) <= _MOST_TERMS:
                for a, b in ((a, b) for a in one for b in other):
                    found[tuple(sorted((*a, *b)))] += one[a] * other[b]
                return found
            if isinstance(op, ast.FloorDiv) and len(other) == 1:
                ((names, factor),) = other.items()
                if all(Counter(names) <= Counter(it) and one[it] % factor == 0 for it in one):
                    return Counter(
                        {tuple((Counter(it) - Counter(names)).elements()): one[it] // factor for it in one}
                    )
    text = _opaque(node)
    value = None if variables_of(text) else evaluate(text, {}) + 0
    return Counter(
        {(): value} if isinstance(value, int) else {(text if value is None else literal(value),): 1}
    )


def _opaque(node: ast.expr) -> str:
    """With its parts in that form."""
    if isinstance(node, ast.Name | ast.Constant):
        return ast.unparse(node)

    def plain(part: object) -> Any:
        if isinstance(part, ast.expr):
            return ast.parse(_text(_sum(part)), mode="eval").body
        return list(map(plain, part)) if isinstance(part, list) else part

    made = type(node)(**{name: plain(value) for name, value in ast.iter_fields(node)})
    if isinstance(made, ast.Call) and ast.unparse(made.func) in ("min", "max"):
        made.args = list({ast.unparse(it): it for it in made.args}.values())
        return ast.unparse(made if made.args[1:] else made.args[0])
    return ast.unparse(made)


def _plain(terms: _Sum) -> _Sum:
    return Counter({names: factor for names, factor in terms.items() if factor})


def _text(terms: _Sum) -> str:
    listed = sorted(_plain(terms).items(), key=lambda it: (it[1] < 0, -len(it[0]), it[0]))
    if len(listed) == 1 and len(listed[0][0]) == listed[0][1] == 1:
        return listed[0][0][0]
    text = ""
    for names, factor in listed:
        factors = [*[str(abs(factor))] * (abs(factor) != 1 or not names), *map(atom, names)]
        text += (" - " if factor < 0 else " + ") + " * ".join(factors)
    return ("-" * text.startswith(" -") + text[3:]) or "0"

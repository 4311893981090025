"""What resolved terms come to: constants, and conditions under the assumptions made so far."""

import re
from collections.abc import Hashable, Mapping
from functools import partial
from typing import cast

from kernpatch.analysis.launches.terms import Term, bare
from kernpatch.model.arithmetic import FUNCTIONS, Number, binary

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


class Keys:
    """Gives one number to all terms that spell the same computation."""

    def __init__(self) -> None:
        self._known: dict[Term, int] = {}
        self._numbers: dict[Hashable, int] = {}

    def __call__(self, term: Term) -> int:
        if term not in self._known:
            shape: Hashable
            if term.op in ("local", "cast"):
                self._known[term] = self(term.args[0])
                return self._known[term]
            if term.op in ("unknown", "parameter"):
                shape = term
            else:
                data = term.data.rpartition("::")[2] if term.op == "name" else term.data
                shape = (term.op, data, *(self(argument) for argument in term.args))
            self._known[term] = self._numbers.setdefault(shape, len(self._numbers))
        return self._known[term]


def floating(term: Term) -> bool:
    while term.type is None and term.op == "local":
        term = term.args[0]
    if term.type is not None:
        return term.type.floating and not term.type.pointer
    return term.op == "number" and isinstance(term.data, float)


def _is_label(term: Term) -> bool:
    """Whether it differs from every other label: a literal, or a member of an enum."""
    term = bare(term)
    return term.op in ("number", "text") or (term.op == "name" and bool(re.search(r"::[A-Z]", term.data)))


class Folder:
    def __init__(self, keys: Keys, assumed: Mapping[Term, bool]) -> None:
        self.keys = keys
        self.assumed = assumed
        self._truths = {keys(atom): truth for atom, truth in assumed.items()}
        self._labels = {
            keys(test.args[0]): test.args[1]
            for atom, truth in assumed.items()
            if (test := bare(atom)).data == ("==" if truth else "!=") and _is_label(test.args[-1])
        }
        self._values: dict[Term, Number | None] = {}

    def fold(self, term: Term) -> Number | None:
        if term not in self._values:
            try:
                self._values[term] = self._fold(term)
            except (ArithmeticError, ValueError, TypeError, AttributeError):
                self._values[term] = None
        return self._values[term]

    def truth(self, term: Term) -> bool | None:
        value = self.fold(term)
        return self._truths.get(self.keys(term)) if value is None else bool(value)

    def open_atom(self, term: Term) -> Term:
        """The first undecided test in an undecided condition."""
        while (inner := bare(term)).op == "operator" and inner.data in ("and", "or", "not"):
            term = next(part for part in inner.args if self.truth(part) is None)
        return term

    def _fold(self, term: Term) -> Number | None:
        value: Number | None
        if term.op == "number" or (term.op == "sizeof" and term.data):
            return cast(Number, term.data)
        if term.op in ("local", "cast"):
            value = self.fold(term.args[0])
            if value is None or term.type is None or term.type.pointer or term.type.scalar is None:
                return value
            return float(value) if term.type.floating else int(value)
        if term.op == "if":
            then, otherwise = self.fold(term.args[1]), self.fold(term.args[2])
            return then if then == otherwise else None
        if term.op == "operator" and (value := self._operate(term)) is not None:
            return value
        label = self._labels.get(self.keys(term))
        return self.fold(label) if label else None

    def _operate(self, term: Term) -> Number | None:
        symbol = term.data
        if symbol in ("and", "or", "not"):
            truths = [self.truth(operand) for operand in term.args]
            if symbol == "not":
                return None if truths[0] is None else int(not truths[0])
            decisive = symbol == "or"
            return int(decisive) if decisive in truths else None if None in truths else int(not decisive)
        values = [self.fold(operand) for operand in term.args]
        known = [value for value in values if value is not None]
        if len(known) < len(values):
            return (
                self._compare(term) if symbol in COMPARISONS else 0 if symbol == "*" and 0 in known else None
            )
        if symbol == "neg":
            return -known[0]
        if symbol == "div":
            symbol = "/" if any(isinstance(value, float) for value in known) else "//"
        apply = FUNCTIONS.get(symbol) or partial(binary, symbol)
        return cast(Number, apply(*known) + 0)

    def _compare(self, term: Term) -> int | None:
        if (truth := self._truths.get(self.keys(term))) is not None:
            return int(truth)
        left, right = (self._labels.get(self.keys(side), side) for side in term.args)
        if (
            term.data in ("==", "!=")
            and _is_label(left)
            and _is_label(right)
            and bare(left).op == bare(right).op
        ):
            return int((self.keys(left) == self.keys(right)) == (term.data == "=="))
        return None

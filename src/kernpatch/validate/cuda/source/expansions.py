"""Macro expansion that is done once for a header, however many units and versions include it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from kernpatch.preprocess.macros import Expander, Macro, Span
from kernpatch.preprocess.tokens import Token

LONGEST_KEPT = 100_000  # tokens
_TEXTS_KEPT = 20_000
_FORMS_KEPT = 4  # of one text, under different macros


@dataclass
class Expansion:
    """Positions count from its own first token."""

    tokens: list[Token] = field(default_factory=list)
    used: list[tuple[int, Macro]] = field(default_factory=list)
    made: list[Span] = field(default_factory=list)
    asked: dict[str, Macro | None] = field(default_factory=dict)  # all that it depends on


def expansion(text: Sequence[Token], macros: Mapping[str, Macro]) -> Expansion:
    """Shared, so not to be changed."""
    forms = _forms(tuple(text))
    for form in tuple(forms):
        if list(map(macros.get, form.asked)) == list(form.asked.values()):
            return form
    form = Expansion()

    def named(name: str) -> Macro | None:
        found = form.asked[name] = macros.get(name)
        return found

    form.made = Expander(named).expand(text, form.tokens, form.used)
    if len(form.tokens) <= LONGEST_KEPT:
        forms[:] = [form, *forms[: _FORMS_KEPT - 1]]
    return form


@lru_cache(maxsize=_TEXTS_KEPT)
def _forms(text: tuple[Token, ...]) -> list[Expansion]:
    return []


# Macros are compared by identity, so the same definition has to give the same object.
@lru_cache(maxsize=_TEXTS_KEPT)
def parsed(definition: tuple[Token, ...]) -> Macro:
    return Macro.parse(definition)


passed = lru_cache(maxsize=_TEXTS_KEPT)(Macro.defined)

"""Which instantiation of a template takes the place of which."""

import re
from collections.abc import Sequence
from operator import eq

from kernpatch.preprocess.tokens import lex, spell, split, words
from kernpatch.validate.cuda.instances import Binding, bound
from kernpatch.validate.cuda.source.constants import value
from kernpatch.validate.cuda.source.declarations import Declaration
from kernpatch.validate.cuda.source.deduction import template_parameters
from kernpatch.validate.cuda.source.unit import Unit


def counterparts(
    old: Declaration, new: Declaration, had: Sequence[str], has: Sequence[str]
) -> list[tuple[str, str | None]]:
    """Each instantiation with those that it replaces, or with None, if template parameters came or went."""
    before, after = template_parameters(old), template_parameters(new)
    if len(before) == len(after):
        return []
    shared = {it.name: it.name for it in after if any(it.name == other.name for other in before)}
    renamed = ([it.name for it in side if not (it.type or it.name in shared)] for side in (after, before))
    shared |= dict(zip(*renamed, strict=False))
    earlier = {then: bound(old, then) for then in had}
    added = [it.name for it in after if not (it.type or it.name in shared)]
    pairs: list[tuple[str, str, bool]] = []
    for now in has:
        values = bound(new, now)
        kept = {theirs: values.get(name, "") for name, theirs in shared.items()}
        partners = [then for then, it in earlier.items() if kept.items() <= it.items()]
        partners = partners or [then for then, it in earlier.items() if _aliased(it, kept)]
        # A type that became a parameter was spelled out in the original.
        spelled = all(_names(values.get(name, "?"))[-1] in words(old.tokens) for name in added)
        pairs += [(now, then, spelled) for then in partners]
    found = [
        (now, then)
        for now, then, spelled in pairs
        if spelled or not any(it[1:] == (then, True) for it in pairs)
    ]
    return [*found, *((now, None) for now in has if all(now != it[0] for it in found))]


def _names(argument: str) -> list[str]:
    return re.findall(r"\w+", argument) or [argument]


def _aliased(then: Binding, now: Binding) -> bool:
    """Whether the same arguments may be spelled through an alias, as `Add<native<float>>` for `Add<float>`."""
    return all({*_names(then.get(name, "?"))} <= {*_names(text)} for name, text in now.items())


def respelled(
    had: Sequence[str], has: Sequence[str], before: Unit, after: Unit, alike: bool = False
) -> dict[str, str]:
    """The one of `had` for each that has its values, as `<0>` has those of `<ADD>`; with `alike`, or the nearest."""
    old, new = ({it: _values(it, unit) for it in texts} for texts, unit in ((had, before), (has, after)))
    by_value = {values: then for then, values in old.items()}
    found = {
        now: then for now, it in new.items() if (then := now if now in old else by_value.get(it)) is not None
    }
    left = [it for it in had if it not in {*found.values()}] if alike else []
    for now in (it for it in has if it not in found and left):
        found[now] = max(left, key=lambda then: sum(map(eq, old[then], new[now])))
        left.remove(found[now])
    return found


def _values(arguments: str, unit: Unit) -> tuple[int | str, ...]:
    parts = split(lex(arguments[1:-1]))
    return tuple(spell(it) if (number := value(it, unit.index.get)) is None else number for it in parts)

"""Which instantiation of a template takes the place of which."""

import re
from collections.abc import Mapping, Sequence
from operator import eq

from kernpatch.preprocess.tokens import lex, spell, split
from kernpatch.validate.cuda.instances import Binding, bound
from kernpatch.validate.cuda.source.constants import canonical
from kernpatch.validate.cuda.source.declarations import Declaration
from kernpatch.validate.cuda.source.deduction import element_type, stars, template_parameters
from kernpatch.validate.cuda.source.unit import Unit


def counterparts(
    old: Declaration, new: Declaration, had: Sequence[str], has: Sequence[str], units: tuple[Unit, Unit]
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
    pairs: list[tuple[str, str, int]] = []
    for now in has:
        values = bound(new, now)
        kept = {theirs: values.get(name, "") for name, theirs in shared.items()}
        partners = [then for then, it in earlier.items() if kept.items() <= it.items()]
        partners = partners or [then for then, it in earlier.items() if _aliased(it, kept)]
        # A type that became a parameter was spelled out in the original, most likely in its parameters.
        types = {_names(values.get(name, "?"))[-1] for name in added}
        spelled = (types <= old.uses) + (types <= old.parameter_uses)
        pairs += [(now, then, spelled) for then in partners]
    found = [
        (now, then)
        for now, then, spelled in pairs
        if not any(it[1] == then and it[2] > spelled for it in pairs)
    ]
    chosen = {
        now: [_names(it.partition("<")[0])[-1] for name, it in bound(new, now).items() if name not in shared]
        for now in has
    }
    # An argument that took the place of a parameter stands for one of its values, whoever gives it.
    elsewhere = (
        _chosen_elsewhere(chosen, old, new, units) if len(new.parameters) >= len(old.parameters) else ()
    )
    found = [(now, then) for now, then in found if now not in elsewhere]
    return [*found, *((now, None) for now in has if all(now != it[0] for it in found))]


def _chosen_elsewhere(
    added: Mapping[str, Sequence[str]], old: Declaration, new: Declaration, units: tuple[Unit, Unit]
) -> set[str]:
    """The instantiations whose `added` arguments only other host functions name than those that launched `old`."""
    before, after = units
    own = {it.name for it in before.users(old.name) if not it.is_kernel}
    direct = [it for it in after.users(new.name) if not it.is_kernel]
    hosts = {*direct, *(user for it in direct if it.template for user in after.users(it.name))}
    own |= {user.name for it in before.users(old.name) if it.template for user in before.users(it.name)}
    inside, outside = (
        {word for it in hosts if (it.name in own) == same for word in it.words} for same in (True, False)
    )
    stay = {now for now, names in added.items() if inside.issuperset(names)}
    return {now for now, names in added.items() if stay and now not in stay and outside.issuperset(names)}


def _names(argument: str) -> list[str]:
    return re.findall(r"\w+", argument) or [argument]


def _aliased(then: Binding, now: Binding) -> bool:
    """Whether the same arguments may be spelled through an alias, as `Add<native<float>>` for `Add<float>`."""
    return all({*_names(then.get(name, "?"))} <= {*_names(text)} for name, text in now.items())


def respelled(had: Sequence[str], has: Sequence[str], before: Unit, after: Unit) -> dict[str, str]:
    """The one of `had` for each that has its values, as `<0>` has those of `<ADD>`."""
    by_value = {_values(it, before): it for it in had}
    found = {now: now if now in had else by_value.get(_values(now, after)) for now in has}
    return {now: then for now, then in found.items() if then is not None}


def replacements(
    kernel: Declaration, had: Sequence[str], has: Sequence[str], before: Unit, after: Unit
) -> dict[str, str]:
    """For the instantiations that came, the nearest of those that went."""
    stale, fresh = [it for it in had if it not in has], [it for it in has if it not in had]
    found = respelled(stale, fresh, before, after)
    left = {it: _values(it, before) for it in stale if it not in found.values()}
    # Among several element types, one that comes does not do the work of one that goes.
    pointed = {spell(element_type(it)) for it in kernel.parameters if stars(it) and len(fresh) < len(has)}
    kept = [at for at, it in enumerate(template_parameters(kernel)) if it.name in pointed]
    for now in [it for it in fresh if it not in found] if left else ():
        values = _values(now, after)
        alike = [
            then for then, it in left.items() if all(it[at : at + 1] == values[at : at + 1] for at in kept)
        ]
        if alike:
            found[now] = max((sum(map(eq, left[it], values)), -at, it) for at, it in enumerate(alike))[2]
            del left[found[now]]
    return found


def _values(arguments: str, unit: Unit) -> tuple[int | str, ...]:
    parts = split(lex(arguments[1:-1]))
    return tuple(canonical(it, unit.index.get) for it in parts)

"""How long each buffer is. No launch says so: it is read from what the versions touch."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement, product

from kernpatch.recipe import expression
from kernpatch.validate.infer.geometry import LAYOUT, value_of
from kernpatch.validate.infer.probe import Footprint, Point, Prober

_INDEXED = 256  # elements, past what the patterns of an index buffer reach
STRAY = 4  # elements; so short an overrun is a slip, and no other idea of the length
_MOST_SIZES = 4  # that are tried as the one with a rest
_VECTOR = 32  # elements: no thread moves more at once


@dataclass(frozen=True)
class Lengths:
    """For the launches of one geometry."""

    formulas: Mapping[str, str]
    overrun: frozenset[str]  # the buffers that the original runs past
    unused: frozenset[str]  # by the original

    @classmethod
    def learn(cls, group: Sequence[Footprint], prober: Prober) -> "Lengths":
        formulas, overrun, unused = {}, set(), set()
        for name in dict.fromkeys(name for footprint in group for name in footprint.extents):
            using = [footprint for footprint in group if footprint.extents.get(name)]
            formula = _table(name, using, prober) or _product(using, [it.extents[name] for it in using])
            if formula is None and group[0].point.geometry.named("size", "stride"):
                if formula := _guarded(name, using, prober):
                    overrun.add(name)
                formula = formula or _rounded_down(name, using, prober) or _read_whole(name, using, prober)
            if formula:
                formulas[name] = formula
            elif not using:
                unused.add(name)
        return cls(formulas, frozenset(overrun), frozenset(unused))

    def of(self, footprint: Footprint, prober: Prober) -> dict[str, int | str]:
        """A formula where one gives the length."""
        lengths: dict[str, int | str] = {}
        for name, extent in footprint.extents.items():
            formula = self.formulas.get(name)
            if formula and (
                name in self.overrun or expression.integer(formula, footprint.side.sizes) >= extent
            ):
                lengths[name] = formula
            elif extent or formula:
                lengths[name] = extent
            else:  # nothing is known of a buffer that the original leaves alone, so the patch may read it
                patched = prober.probe(footprint.point, "after")
                read = patched.extents.get(name, 0) if patched and not patched.written.get(name) else 0
                skipped = name in self.unused or footprint.point.fills  # with other data it may use it
                lengths[name] = max(read, *footprint.extents.values()) if skipped else read
        for name, least in _of_the_host(footprint).items():
            if name in lengths and least > expression.integer(lengths[name], footprint.side.sizes):
                lengths[name] = least
        before, after = (program.slots for program in prober.programs.values())
        if added := [name for name, slot in after.items() if slot.is_buffer and name not in before]:
            patched = prober.probe(footprint.point, "after")
            # Other data may take the patch further, and buffers tend to be as long as each other.
            extents = patched.extents if patched else {}
            lengths |= {
                name: max(extents.values()) if extents.get(name) else int(not patched) for name in added
            }
        return lengths


def _of_the_host(footprint: Footprint) -> dict[str, int]:
    """What the tensors' sizes say, where the original uses less. With strides, elements may share their memory."""
    point, found = footprint.point, {}
    for name, formula in point.geometry.least.items() if not point.geometry.named("stride") else ():
        with suppress(ValueError):
            found[name] = int(value_of(formula, footprint.side.sizes))
    return found if sum(found.values()) <= point.budget.elements else {}


def falls_short(name: str, group: Sequence[Footprint], prober: Prober) -> bool:
    """Whether the patch goes through just a product of sizes, of which the original forgets the end.

    The original misses a few elements at every size, none until its launch is too small, or what the data skip.
    """
    formula, pairs = _of_the_patch(name, group, prober)
    missed = (new.extents.get(name, 0) - old.extents.get(name, 0) for old, new in pairs)
    return bool(formula) and (_may_reach_it(name, pairs) or all(0 <= it <= STRAY for it in missed))


def _may_reach_it(name: str, pairs: Sequence[tuple[Footprint, Footprint]]) -> bool:
    """Whether the original goes as far as the patch at some size, or the data decide how far it goes."""
    return any(old.point.fills or 2 < old.extents.get(name, 0) == new.extents.get(name) for old, new in pairs)


def _read_whole(name: str, group: Sequence[Footprint], prober: Prober) -> str | None:
    """The length of an input that the patch reads to the end, and the original as far as its data or last row ask.

    A load that is hoisted, a table that is cached and a search that goes another way all read more.
    """
    formula, pairs = _of_the_patch(name, group, prober)
    if any(it.written.get(name) for pair in pairs for it in pair):
        return None
    if not formula:
        further = [old for old, new in pairs if new.extents.get(name, 0) > old.extents[name]]
        return _searched(name, group, prober) if any(name in it.point.fills for it in further) else None
    factors = expression.names(formula) if formula.count("*") > formula[0].isdigit() else ()

    def nears_the_end(old: Footprint, new: Footprint) -> bool:
        row = max((int(old.side.sizes[it]) for it in factors), default=0)
        return new.extents.get(name, 0) - old.extents[name] < max(row, STRAY)

    return formula if _may_reach_it(name, pairs) or all(nears_the_end(*it) for it in pairs) else None


def _searched(name: str, group: Sequence[Footprint], prober: Prober) -> str | None:
    """The length of a table in which the original searches: among zeros, it goes on to the end."""
    return _product_at(name, (replace(it.point, fills={**it.point.fills, name: 0}) for it in group), prober)


def _of_the_patch(
    name: str, group: Sequence[Footprint], prober: Prober
) -> tuple[str | None, list[tuple[Footprint, Footprint]]]:
    """The product of sizes that the patched version goes through, with both versions' footprints."""
    pairs = [(it, patched) for it in group if (patched := prober.probe(it.point, "after"))]
    if not pairs or any(it.faults for _, it in pairs):
        return None, pairs
    return _product([it for it, _ in pairs], [it.extents.get(name, 0) for _, it in pairs]), pairs


def _product_at(name: str, points: Iterable[Point], prober: Prober) -> str | None:
    """The product of sizes that the original goes through, at those of the points where it works."""
    working = [it for it in map(prober.probe, points) if it and not it.faults]
    return _product(working, [it.extents.get(name, 0) for it in working])


def _product(group: Sequence[Footprint], extents: Sequence[int]) -> str | None:
    """A product of sizes that gives every one of the extents."""
    names = group[0].point.geometry.named("size", "stride")[:10] if len(set(extents)) > 1 else []
    for count in range(1, 5):
        for chosen in combinations_with_replacement(names, count):
            products = [math.prod(int(it.side.sizes[name]) for name in chosen) for it in group]
            times = extents[0] // products[0] if products[0] else 1
            if all(extent == times * product for extent, product in zip(extents, products, strict=True)):
                return " * ".join([str(times)] * (times > 1) + list(chosen))
    return None


def _guarded(name: str, group: Sequence[Footprint], prober: Prober) -> str | None:
    """The true length, where the original runs on to the end of a block or a tile and the patch stops.

    With the original's own extent, a guard that the patch adds would look like a dropped tail.
    At round sizes the two must agree: a halo that the patch drops is missing there too. Those sizes differ from
    each other and from the strides, or else a patch that takes one for another would agree as well.
    """
    extents = []
    for footprint in group if prober.programs["before"] is not prober.programs["after"] else ():
        patched = prober.probe(footprint.point, "after")
        if not patched or patched.stopped or patched.extents.get(name, 0) > footprint.extents[name]:
            return None
        extents.append(patched.extents.get(name, 0))
    if not (formula := _product(group, extents) if extents else None):
        return None
    point, named = group[0].point, expression.names(formula)
    sizes = sorted(named & point.values.keys())
    padded = {} if named.intersection(point.geometry.named("stride")) else {LAYOUT: 1}
    for unit, order in product((1024, 256, 64, 32, 16), (sizes, sizes[::-1])):
        found = prober.probe(point.where({it: unit * at for at, it in enumerate(order, 1)} | padded))
        if found and found.extents.get(name) == expression.integer(formula, found.side.sizes):
            return formula
    return None


def _rounded_down(name: str, group: Sequence[Footprint], prober: Prober) -> str | None:
    """The true length, where the original goes through whole vectors or blocks and leaves the rest.

    With the original's own extent, a patch that takes care of the rest would look like an overrun.
    """
    patched = (prober.probe(it.point, "after") for it in group)
    pairs = zip(group, patched, strict=True)
    if not any(new and new.extents.get(name, 0) > old.extents[name] for old, new in pairs):
        return None
    point, sizes = group[0].point, group[0].point.geometry.named("size")
    moves = [{size: unit} for size in sizes for unit in (_VECTOR, 3 * _VECTOR)]
    for base in (point.where(dict.fromkeys(sizes, it)) for it in (_VECTOR, 8, 4)):
        if formula := _product_at(name, (base.where({**move, LAYOUT: 1}) for move in ({}, *moves)), prober):
            if all(_leaves_a_rest(formula, it, name, dict.fromkeys(it.side.sizes, _VECTOR)) for it in group):
                return formula
            break
    return _in_whole_blocks(name, group, prober)


def _in_whole_blocks(name: str, group: Sequence[Footprint], prober: Prober) -> str | None:
    """The same, where it goes through one size in steps of a block, whose threads may each take a vector."""
    point, threads = group[0].point, math.prod(group[0].side.block)
    sizes = point.geometry.named("size")[:_MOST_SIZES]
    for unit, size in product((threads, 8 * threads), sizes):
        base = point.where({size: unit, LAYOUT: 1})
        moves = [{it: 3 * base.values[it]} for it in sizes]
        formula = _product_at(name, map(base.where, ({}, *moves)), prober)
        if formula and all(_leaves_a_rest(formula, it, name, {size: unit}) for it in group):
            return formula
    return None


def _leaves_a_rest(formula: str, footprint: Footprint, name: str, steps: Mapping[str, int]) -> bool:
    sizes = footprint.side.sizes
    floors = {
        size: value // steps[size] * steps[size] if size in steps else value for size, value in sizes.items()
    }
    return (
        expression.integer(formula, floors) <= footprint.extents[name] <= expression.integer(formula, sizes)
    )


def _table(name: str, group: Sequence[Footprint], prober: Prober) -> str | None:
    """The length of a buffer that the original indexes by its data, and that the patch goes through whole.

    The bins of a histogram are one: the original touches only those that its few inputs name.
    """
    most = max((it.extents[name] for it in group), default=0)
    if not (group and group[0].point.fills) or name in group[0].point.fills or most >= _INDEXED:
        return None
    lengths = set()
    for footprint in group:
        patched = prober.probe(footprint.point, "after")
        lengths.add(patched.extents.get(name, 0) if patched and not patched.stopped else 0)
        if len(lengths) > 1 or min(lengths) <= max(most, 8):
            return None
    return str(lengths.pop())

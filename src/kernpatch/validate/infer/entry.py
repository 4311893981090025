"""Write the cases that a search found as a spec entry that a person can read and edit."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import Any

from kernpatch.recipe import expression
from kernpatch.recipe.expression import ExpressionError, Number
from kernpatch.recipe.spec import RANDOM
from kernpatch.validate.cases.plan import Given, Side, sized
from kernpatch.validate.infer.geometry import Formulas
from kernpatch.validate.infer.probe import Footprint, Point, Prober
from kernpatch.validate.infer.search import Found

Keys = dict[str, Any]
_INDEXED = 256  # elements, past what the patterns of an index buffer reach


def cases_for(found: Sequence[Found], prober: Prober) -> list[Keys]:
    """Only the keys that the user's spec leaves open."""
    shapes: dict[int, dict[str, Any]] = {}
    for geometry in {id(it.footprint.point.geometry): it.footprint.point.geometry for it in found}.values():
        group = [it.footprint for it in found if it.footprint.point.geometry is geometry]
        for footprint, extents in zip(group, _shapes(group, prober), strict=True):
            shapes[id(footprint)] = extents
    return [{"name": it.name, **_case(it.footprint, shapes[id(it.footprint)], prober)} for it in found]


def _sizes(point: Point, said: Given) -> dict[str, Number]:
    values = point.geometry.complete(point.values)
    return {name: value for name, value in values.items() if name not in (*said.sizes, "i", *RANDOM)}


def _case(footprint: Footprint, shapes: Mapping[str, Any], prober: Prober) -> Keys:
    point, old = footprint.point, footprint.side
    geometry = point.geometry
    new = prober.side(point, "after", old.grid if geometry.after.grid is None else None)
    if new is None:  # the patched site asks for a launch that no GPU runs; planning it says so
        raise Unlaunchable(prober.last_problem)
    if geometry.after.shared is None:
        new = replace(new, shared=old.shared)
    said = prober.said["after"]
    keys = _launch(new, geometry.after, said)
    for name, slot in prober.programs["after"].slots.items():
        given = said.args.get(name, {})
        if not slot.is_buffer or given is None:
            continue
        buffer = {"fill": point.fills[name]} if name in point.fills else {}
        if not (slot.symbol or sized(given)):
            buffer = {"shape": shapes.get(name, 1), **buffer}
        if buffer:
            keys["args"][name] = buffer if name in new.buffers else None
    earlier = _launch(old, geometry.before, prober.said["before"])
    before = {key: value for key, value in earlier.items() if key != "args" and value != keys.get(key)}
    if args := {name: value for name, value in earlier["args"].items() if value != keys["args"].get(name)}:
        before["args"] = args
    return {"sizes": _sizes(point, said), **keys, **({"before": before} if before else {})}


class Unlaunchable(Exception):
    """The patched launch site computes a launch that no GPU accepts, where the original's is fine."""


def _launch(side: Side, formulas: Formulas, said: Given) -> Keys:
    def written(text: str | None, value: Number) -> Number | str:
        """The formula where a spec can hold it, else its value."""
        try:
            if text and expression.names(text):
                result = expression.evaluate(text, side.sizes, whole=isinstance(value, int))
                if result == value or (
                    isinstance(value, float) and math.isclose(result, value, rel_tol=1e-2)
                ):
                    return text
        except ExpressionError:
            return value
        return value

    def triple(texts: Sequence[str] | None, values: Sequence[int]) -> Any:
        items = [written(text, value) for text, value in zip(texts or [""] * 3, values, strict=True)]
        while len(items) > 1 and items[-1] == 1:
            items.pop()
        return items if len(items) > 1 else items[0]

    keys = {
        "grid": triple(formulas.grid, side.grid),
        "block": triple(formulas.block, side.block),
        "shared": written(formulas.shared, side.shared),
    }
    args = {
        name: written(formulas.scalars.get(name), value)
        for name, value in side.scalars.items()
        if name not in said.args and name not in said.sizes
    }
    return {**{key: value for key, value in keys.items() if getattr(said, key) is None}, "args": args}


def _shapes(group: Sequence[Footprint], prober: Prober) -> list[dict[str, Any]]:
    shapes: list[dict[str, Any]] = [{} for _ in group]
    for name in dict.fromkeys(name for footprint in group for name in footprint.extents):
        using = [footprint for footprint in group if footprint.extents.get(name)]
        extents = [footprint.extents[name] for footprint in using]
        product = _product(using, extents) or _guarded(name, using, prober)
        product = _table(name, using, prober) or product
        for shape, footprint in zip(shapes, group, strict=True):
            if product:
                shape[name] = product
            elif using:
                shape[name] = footprint.extents.get(name, 0)
            else:  # the original never touches it, but the patched version may
                shape[name] = max(footprint.extents.values())
    return shapes


def _product(group: Sequence[Footprint], extents: Sequence[int], factor: bool = True) -> str | None:
    """A product of sizes that gives every one of the extents."""
    names = group[0].point.geometry.named("size", "stride")[:10] if group else []
    if factor and len(set(extents)) < 2:
        return None
    for count in range(1, 5):
        for chosen in combinations_with_replacement(names, count):
            products = [math.prod(int(it.side.sizes[name]) for name in chosen) for it in group]
            times = extents[0] // products[0] if factor and products[0] else 1
            if all(extent == times * product for extent, product in zip(extents, products, strict=True)):
                return " * ".join([str(times)] * (times > 1) + list(chosen))
    return None


def _guarded(name: str, group: Sequence[Footprint], prober: Prober) -> str | None:
    """The buffer's true length, where the original runs on to the end of its last block and the patch stops.

    With the original's own extent, a guard that the patch adds would look like a dropped tail.
    """
    if not group or any(it.extents[name] != it.side.threads or it.side.block[0] == 1 for it in group):
        return None
    patched = [prober.probe(it.point, "after") for it in group]
    extents = [it.extents.get(name, 0) if it else -1 for it in patched]
    if all(0 <= extent <= it.extents[name] for extent, it in zip(extents, group, strict=True)):
        return _product(group, extents, factor=False)
    return None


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


def hoist(entry: Keys, cases: list[Keys]) -> Keys:
    """Move to the entry what its first case has, so that each case shows only how it differs."""
    entry = dict(entry)
    for key in ("sizes", "grid", "block", "shared", "args"):
        if not all(key in case for case in cases):
            continue
        if key not in ("sizes", "args"):
            first = cases[0][key]
            entry[key] = first
            cases = [{k: v for k, v in case.items() if k != key or v != first} for case in cases]
            continue
        # A case's buffer inherits keys from the entry's, so only what every case states may move up.
        common = {
            name: value
            for name, value in cases[0][key].items()
            if all(name in case[key] and _covers(case[key][name], value) for case in cases)
        }
        old = entry.get(key, {})
        entry[key] = old | {
            name: old[name] | value if isinstance(old.get(name), dict) and isinstance(value, dict) else value
            for name, value in common.items()
        }
        cases = [
            case
            | {key: {name: it for name, it in case[key].items() if name not in common or it != common[name]}}
            for case in cases
        ]
    entry["cases"] = [{key: value for key, value in case.items() if value != {}} for case in cases]
    return {key: value for key, value in entry.items() if value != {}}


def _covers(value: Any, inherited: Any) -> bool:
    return not (isinstance(value, dict) and isinstance(inherited, dict)) or inherited.keys() <= value.keys()

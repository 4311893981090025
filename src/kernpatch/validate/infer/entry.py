"""Write the cases that a search found as a spec entry that a person can read and edit."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from kernpatch.model.arithmetic import Number
from kernpatch.recipe import expression
from kernpatch.recipe.expression import ExpressionError
from kernpatch.recipe.spec import RANDOM
from kernpatch.validate.cases.plan import Given, Side, sized
from kernpatch.validate.cases.program import Version
from kernpatch.validate.infer.geometry import Formulas
from kernpatch.validate.infer.probe import Footprint, Point, Prober

Keys = dict[str, Any]


def _sizes(point: Point, said: Given) -> dict[str, Number]:
    values = point.geometry.complete(point.values)
    return {name: value for name, value in values.items() if name not in (*said.sizes, "i", *RANDOM)}


def case_keys(footprint: Footprint, new: Side, shapes: Mapping[str, Any], prober: Prober) -> Keys:
    """Only the keys that the user's spec leaves open. `new` is the patched version's launch."""
    point, old = footprint.point, footprint.side
    geometry = point.geometry
    said = prober.said["after"]
    keys = _launch(new, geometry.after, said)
    earlier = _launch(old, geometry.before, prober.said["before"])
    slots = prober.programs["after"].slots
    for name, slot in {**prober.programs["before"].slots, **slots}.items():
        version: Version = "after" if name in slots else "before"
        given = prober.said[version].args.get(name, {})
        if not slot.is_buffer or given is None:
            continue
        buffer = point.keys(name)
        if not (slot.symbol or sized(given)):
            buffer = {"shape": shapes.get(name, 1), **buffer}
        if buffer:
            launch, side = (keys, new) if name in slots else (earlier, old)
            launch["args"][name] = buffer if name in side.buffers else None
    before = {key: value for key, value in earlier.items() if key != "args" and value != keys.get(key)}
    if args := {name: it for name, it in earlier["args"].items() if (name, it) not in keys["args"].items()}:
        before["args"] = args
    return {"sizes": _sizes(point, said), **keys, **({"before": before} if before else {})}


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

    def triple(texts: Sequence[str], values: Sequence[int]) -> Any:
        items = [written(text, value) for text, value in zip(texts, values, strict=True)]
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

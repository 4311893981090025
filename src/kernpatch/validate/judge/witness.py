"""A finding as a witness: for a person to read, and as a spec that shows it again."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from kernpatch.model.verdict import Witness
from kernpatch.recipe.spec import Entry, Inputs
from kernpatch.validate.backends.protocol import Line
from kernpatch.validate.cases.inputs import Draw
from kernpatch.validate.cases.layout import Array, is_float
from kernpatch.validate.cases.machine import How, describe
from kernpatch.validate.cases.plan import Contents, Side, cases_of
from kernpatch.validate.cases.program import VERSIONS, Program
from kernpatch.validate.infer.complete import plain
from kernpatch.validate.judge.case import Finding
from kernpatch.validate.judge.shrink import PLAIN_VALUE
from kernpatch.validate.judge.trial import Bench, show

_SHOWN = 12  # values
_BUILDING = ("kernel", "file", "include_dirs", "defines", "flags", "arch")


def witness_of(bench: Bench, finding: Finding, entry: Entry, lines: list[Line]) -> Witness:
    """`lines` are the changed ones, then the kernel's own. The first that ran is named, unless a fault has its own."""
    plan, sight, draw = finding.scene.plan, finding.sight, finding.draw
    element = None
    if sight.fault:
        before, after = "runs", describe(sight.fault)
        line = sight.fault.line
    elif sight.element:
        trial = bench.trial(plan, draw, How(search=not bench.machine.on_gpu))
        name, at, _ = sight.element
        element = trial.element(name, at)
        before, after = (
            show(trial.result(it).planes[name], at, 17) if name in trial.result(it).planes else ""
            for it in VERSIONS
        )
        line = next((it for it in lines[:-1] if it in (trial.after.executed or ())), None)
    else:
        before, after, line = "", sight.reason or "", None
    launch, earlier = _launch(plan.after), _launch(plan.before)
    if moved := {key: value for key, value in earlier.items() if value != launch[key]}:
        launch["before"] = moved
    if 0 < plan.sample < math.prod(plan.after.grid) and not (sight.fault and sight.fault.kind == "launch"):
        launch["sample"] = plan.sample
    inputs: dict[str, Any] = {name: _number(value) for name, value in plan.after.scalars.items()}
    for name, slot in bench.after.slots.items():
        if name in plan.after.links and name not in plan.after.buffers:
            inputs[name] = f"a place in {plan.after.links[name][0]}"
        elif slot.is_buffer and (name in plan.after.buffers or not (plan.recorded and slot.table)):
            inputs[name] = _in_words(name, plan.after.buffers.get(name), draw, bool(plan.sample))
    path, number = line or lines[0]
    spec = None if plan.recorded else _spec(bench, finding, entry)  # the recording shows it again
    return Witness(launch, inputs, element, before, after, path, number, finding.unusual, spec)


def _launch(side: Side) -> dict[str, Any]:
    return {"grid": list(side.grid), "block": list(side.block), "shared": side.shared}


def _number(value: Any) -> int | float | str:
    """As a spec and JSON can both hold it."""
    return value if isinstance(value, int) or math.isfinite(value) else str(value)


def _numbers(data: Array) -> list[int | float | str]:
    if not is_float(data.dtype):
        return [int(value) for value in data.tolist()]
    return [
        _number(float(f"{value:.9g}") if data.itemsize < 8 else value)
        for value in data.astype(np.float64).tolist()
    ]


def _in_words(name: str, contents: Contents | None, draw: Draw, endless: bool) -> str:
    if contents is None:
        return "null"
    if contents.same_as:
        return f"the same memory as {contents.same_as}"
    length = "" if endless else f"{contents.count} value{'s' * (contents.count != 1)}: "
    moved = f", {contents.offset} past an aligned address" if contents.offset else ""
    if contents.planes:
        return f"{length}as recorded"
    if contents.data is None:
        drawn = draw.but(only=None) if draw.only in (None, name) else Draw()
        return f"{length}{drawn if contents.free else contents.fill}{moved}"
    values = _numbers(contents.data)
    odd = [at for at, value in enumerate(values) if value != PLAIN_VALUE]
    if not odd:
        return f"{length}all {PLAIN_VALUE}{moved}"
    if len(values) > 4 and len(odd) <= min(_SHOWN, len(values) // 2):
        return f"{length}{', '.join(f'[{at}] = {values[at]}' for at in odd)}, the rest {PLAIN_VALUE}{moved}"
    return f"[{', '.join(map(str, values[:_SHOWN]))}{', ...' * (len(values) > _SHOWN)}]{moved}"


def _spec(bench: Bench, finding: Finding, entry: Entry) -> dict[str, Any]:
    plan, draw = finding.scene.plan, finding.draw
    case = {"name": "witness", **_keys(plan.after, bench.after)}
    earlier = _keys(plan.before, bench.before)
    before = {key: value for key, value in earlier.items() if key != "args" and value != case.get(key)}
    if args := {
        name: value for name, value in earlier["args"].items() if value != case["args"].get(name, ...)
    }:
        before["args"] = args
    drawn = {
        key: value
        for key in Inputs.__struct_fields__
        if (value := getattr(draw, key)) != getattr(Draw(), key)
    }
    case |= {
        "before": before,
        "inputs": msgspec.to_builtins(drawn, enc_hook=list),
        "sample": plan.sample,
        "tolerance": msgspec.to_builtins(plan.tolerance),
    }
    if finding.sight.kind == "miss":
        named = next(
            (it for it in cases_of(entry) if it.name and plan.name.startswith(it.name)), cases_of(entry)[0]
        )
        case |= {"expect": entry.expect | named.expect, "reference": plan.reference}
    building = {key: value for key, value in plain(entry).items() if key in _BUILDING}
    return {
        **building,
        "cases": [{key: value for key, value in case.items() if value or key in ("grid", "shared")}],
    }


def _keys(side: Side, program: Program) -> dict[str, Any]:
    args: dict[str, Any] = {name: _number(value) for name, value in side.scalars.items()}
    args |= {name: _buffer(side.buffers.get(name)) for name, slot in program.slots.items() if slot.is_buffer}
    sizes: Mapping[str, Any] = {name: _number(value) for name, value in side.sizes.items()}
    return {"sizes": sizes, **_launch(side), "args": args}


def _buffer(contents: Contents | None) -> dict[str, Any] | None:
    if contents is None:
        return None
    if contents.same_as:
        return {"same_as": contents.same_as}
    fill: Any = contents.fill
    if isinstance(contents.source, str):
        return {"file": contents.source, "shape": list(contents.shape)}
    if contents.data is not None:
        values = _numbers(contents.data)
        fill = values[0] if len(set(values)) == 1 else values or None
    keys = {
        "shape": list(contents.shape),
        "fill": fill,
        "dtype": contents.dtype,
        "offset": contents.offset or None,
    }
    return {key: value for key, value in keys.items() if value is not None}

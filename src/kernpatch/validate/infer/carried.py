"""What one version's host would launch where the other's launch was recorded."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from kernpatch.analysis.launches import Launch, evaluate
from kernpatch.model.arithmetic import Number
from kernpatch.validate.cases.layout import Unplannable, is_float
from kernpatch.validate.cases.plan import Side
from kernpatch.validate.cases.program import Program, Version
from kernpatch.validate.compile.pairing import passed, unpaired
from kernpatch.validate.compile.stage import Compiled
from kernpatch.validate.select.sites import Site

_SHAPE = ("grid.x", "grid.y", "grid.z", "block.x", "block.y", "block.z", "shared bytes")


def carried(side: Side, made: Version, site: Site, compiled: Compiled) -> Side | None:
    """None if that site does not launch so. Raises `Unplannable` if what it now launches is not understood."""
    other: Version = "after" if made == "before" else "before"
    own, theirs = (_formulas(getattr(site, it), getattr(compiled, it)) for it in (made, other))
    seen = dict(zip(_SHAPE, (*side.grid, *side.block, side.shared), strict=True)) | dict(side.scalars)
    host = {text: seen[key] for key, text in own.items() if key in seen and text.isidentifier()}
    known = {key: it for key, text in own.items() if (it := _value(text, host, compiled, made)) is not None}
    if any(
        abs(it - seen[key]) > 1e-6 * abs(it) * isinstance(it, float)
        for key, it in known.items()
        if key in seen
    ):
        return None
    program: Program = getattr(compiled, other)
    added = [it.name for it in unpaired(program, getattr(compiled, made))]
    moved = [key for key in dict.fromkeys((*own, *theirs)) if own.get(key) != theirs.get(key)]
    for key in (it for it in (*added, *moved) if it in _SHAPE or it in program.slots):
        value = _value(theirs[key], host, compiled, other) if key in theirs else None
        if value is None or (key in own and key not in known):
            raise Unplannable(f"the change at {site.place} gives `{key}` a value that they do not tell")
        is_real = key in program.slots and is_float(program.slots[key].dtype)
        seen[key] = float(program.slots[key].dtype.type(value)) if is_real else int(value)
    if site.resized:
        raise Unplannable(f"the shared bytes at {site.place} are the size of a struct that changed")
    a, b, c, x, y, z, shared = (int(seen.pop(key)) for key in _SHAPE)
    return replace(side, grid=(a, b, c), block=(x, y, z), shared=shared, scalars=seen)


def _formulas(launch: Launch, program: Program) -> dict[str, str]:
    values = (*(launch.grid or [None] * 3), *(launch.block or [None] * 3), launch.shared)
    found = {key: it.text for key, it in zip(_SHAPE, values, strict=True) if it}
    given = passed(launch, program).items()
    return found | {
        name: it.value.text for name, it in given if it.value and not program.slots[name].is_buffer
    }


def _value(text: str, host: Mapping[str, Number], compiled: Compiled, version: Version) -> Number | None:
    template = {
        name: int(it) for name, it in compiled.target.template_values(version).items() if it.isdigit()
    }
    with suppress(ValueError):
        return evaluate(text, {**template, **host})
    return None

"""What a kernel's own asserts say of its launch."""

import re
from dataclasses import replace

from kernpatch.validate.infer.geometry import Formulas, Geometry, substituted, variables_in

_ASSERT = re.compile(r"\b(?:assert|CUDA_KERNEL_ASSERT)\s*\((.*?)\)\s*;", re.DOTALL)
_ARITHMETIC = re.compile(r"[\w\s()+\-*/%<>=]+")
_AXIS = re.compile(r"(?:gridDim|blockDim)_[xyz]")


def asserted(geometry: Geometry, source: str) -> Geometry:
    """An axis that no site gives takes the value asserted. The rest are wishes, as an assert may not be reached."""
    wishes = []
    for test in _tests(source):
        sides = [side.strip() for side in test.split("==")]
        for axis, value in (sides, sides[::-1]) if len(sides) == 2 else ():
            if _AXIS.fullmatch(axis) and not _AXIS.search(value):
                geometry = _with_axis(geometry, axis, value)
        known = _names(geometry.before)
        if known.keys() >= {*variables_in(test)} and variables_in(wish := substituted(test, known)):
            wishes.append(wish)
    return replace(geometry, wishes=tuple(dict.fromkeys((*geometry.wishes, *wishes))))


def _tests(source: str) -> list[str]:
    """As formulas, in the names of the parameters."""
    parts = (part for text in _ASSERT.findall(source) if "||" not in text for part in text.split("&&"))
    named = (re.sub(r"(?<=\w)\s*\.\s*(?=[A-Za-z_])", "_", part).replace("/", "//").strip() for part in parts)
    return [
        it for it in named if _ARITHMETIC.fullmatch(it.replace("!=", "==")) and it.count("(") == it.count(")")
    ]


def _names(formulas: Formulas) -> dict[str, str]:
    grid = {f"gridDim_{'xyz'[at]}": it for at, it in enumerate(formulas.grid) if at not in formulas.loose}
    block = {f"blockDim_{'xyz'[at]}": it for at, it in enumerate(formulas.block)}
    return {name.replace(".", "_"): text for name, text in formulas.scalars.items()} | grid | block


def _with_axis(geometry: Geometry, axis: str, value: str) -> Geometry:
    formulas, at = geometry.before, "xyz".index(axis[-1])
    known, is_grid = _names(formulas), axis.startswith("grid")
    if geometry.after != formulas or not known.keys() >= {*variables_in(value)}:
        return geometry
    if geometry.site is not None and not (is_grid and at in formulas.loose):
        return geometry
    x, y, z = (
        substituted(value, known) if index == at else text
        for index, text in enumerate(formulas.grid if is_grid else formulas.block)
    )
    if is_grid:
        formulas = replace(formulas, grid=(x, y, z), loose=formulas.loose - {at})
    else:
        formulas = replace(formulas, block=(x, y, z))
    used = variables_in(*formulas.texts)
    variables = {name: it for name, it in geometry.variables.items() if name in used}
    conditions = tuple(it for it in geometry.conditions if variables.keys() >= {*variables_in(it)})
    return replace(geometry, before=formulas, after=formulas, variables=variables, conditions=conditions)

"""Buffer contents that are aimed at a change: edges of any kernel, and the constants of this one."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from kernpatch.validate.cases.inputs import LARGEST, Draw
from kernpatch.validate.cases.layout import is_float
from kernpatch.validate.cases.plan import Plan
from kernpatch.validate.compile.edit import Edit

_MOST_BUFFERS = 4
_MOST_CONSTANTS = 6
_SMALLEST = 1e-30  # below this a constant only keeps a denominator from zero
_LIMITS = (
    127,
    128,
    255,
    256,
    32767,
    32768,
    65535,
    65536,
    2**24 + 1,
    2**30 + 1,
    2**31 + 5,
    2**32 + 3,
    2**53 + 1,
)

_ALIASES = (1, 1 + 2**8, 1 + 2**16, 1 + 2**32)  # equal once they are cut short

# Each goes with one of the launches that a search tries, so that sizes and data are varied together.
BRIEF = (Draw("tied"), Draw("negative"), Draw("large"), Draw("ascending"), Draw("descending"), Draw("zero"))


def free_buffers(plan: Plan, edit: Edit, floating: bool) -> list[str]:
    """Those that the validator fills, the ones that reach the changed code first."""
    names = [
        name
        for name, contents in plan.after.buffers.items()
        if contents.free and any(is_float(plane.dtype) == floating for plane in plan.layouts[name][0].planes)
    ]
    return [name for name in names if f"*{name}" in edit.inputs][:_MOST_BUFFERS] or names[:_MOST_BUFFERS]


def neighbours(values: Iterable[float]) -> tuple[float, ...]:
    """With the floats next to them, and those a step of a half away."""
    found: list[float] = []
    for value in values:
        single = np.float32(value)
        steps = (
            [float(np.nextafter(single, np.float32(side))) for side in (-math.inf, math.inf)] if value else []
        )
        found += [float(value), *steps, value * (1 - 2**-7), value * (1 + 2**-7), -value]
    return tuple(it for it in dict.fromkeys(found) if abs(it) <= LARGEST)


def ordinary(plan: Plan, edit: Edit) -> Iterator[Draw]:
    """The likeliest first."""
    floats, integers = (free_buffers(plan, edit, floating) for floating in (True, False))
    if not (floats or integers):
        return
    scalars = [value for name, value in plan.after.scalars.items() if name in edit.inputs]
    constants = [it for it in edit.floats if _SMALLEST <= abs(it) <= LARGEST][:_MOST_CONSTANTS]
    marks = list(dict.fromkeys([*constants, *(float(it) for it in scalars if abs(it) <= LARGEST)]))
    whole = [*edit.integers[: 2 * _MOST_CONSTANTS], *(it for it in scalars if isinstance(it, int))]
    pool = (
        *neighbours(marks),
        0.0,
        -0.0,
        1.0,
        -1.0,
        *(it + step for it in (*whole, 0) for step in (-1, 0, 1)),
    )
    yield from BRIEF
    yield from (Draw(values=pool, share=0.5), Draw(seed=1, values=pool), Draw("spread"), Draw("constant"))
    for name in (*floats, *integers) if len(floats) + len(integers) > 1 else ():
        yield from (
            Draw("zero", only=name),
            Draw(only=name, values=pool, share=0.5),
            Draw("large", only=name),
        )
    if integers:
        yield from (
            Draw("cancelling"),
            Draw(values=_LIMITS, share=0.5),
            Draw(values=tuple(-it for it in _LIMITS), share=0.5),
            Draw(values=_ALIASES),
        )
        yield from (Draw(values=(it,)) for it in dict.fromkeys(whole[:_MOST_CONSTANTS]))
    if floats:
        yield from _magnitudes(marks, floats)


def _magnitudes(marks: Sequence[float], buffers: Sequence[str]) -> Iterator[Draw]:
    """Whole rows that are tiny, huge, or on one side of a constant."""
    yield from (Draw(scale=scale) for scale in (1e-3, 1e-6, 8.0, 2000.0, 30000.0))
    yield from (
        Draw("offset"),
        Draw("offset", scale=-60.0),
        Draw("positive", scale=-1.0),
        Draw(values=(0.0, -0.0), share=0.9),
    )
    yield from (Draw(values=(LARGEST, -LARGEST), share=0.25), Draw(values=(1.0,)), Draw(values=(-1.0,)))
    yield from (Draw("tied", scale=2.0**-bits) for bits in (2, 4, 7))
    yield from (Draw("scattered", seed) for seed in range(3))
    for name in buffers if len(buffers) > 1 else ():
        yield from (Draw(only=name, scale=1e-6), Draw("negative", only=name))
    for mark in marks:
        yield from (Draw(values=(mark,)), Draw("positive", scale=2 * mark))
        if abs(mark) < 1e-3:  # such as an epsilon, which meets the squares of the data
            yield Draw(scale=math.sqrt(abs(mark)))


def unusual(plan: Plan, edit: Edit) -> Iterator[Draw]:
    """One kind of value at a time, in each buffer and then in all, since each may be provided for or not."""
    beyond = [it for it in edit.floats if LARGEST < abs(it) < 1e38][:2]
    names = free_buffers(plan, edit, floating=True)
    yield from (Draw(only=name, values=(math.nan,), share=0.5) for name in names[1:])
    for name in (*names, *[None] * (len(names) > 1)):
        for value in (math.nan, -math.inf, math.inf):
            yield Draw(only=name, values=(value,), share=0.05 if name else 0.5)
        yield from (Draw(only=name, values=(value,)) for value in (-math.inf, math.nan))
        for value in beyond if f"*{name}" in edit.provisions.beyond else ():
            yield Draw(only=name, values=(value, value * 1.5, value / 1.5), share=0.5)
            yield Draw(only=name, values=(value * 1.5, value * 2))

"""Structs that describe a tensor, such as PyTorch's accessors and `TensorInfo`: strides follow from sizes."""

import re
from collections.abc import Mapping

from kernpatch.analysis.launches import Launch
from kernpatch.validate.cases.layout import Slot
from kernpatch.validate.cases.program import Program
from kernpatch.validate.compile.pairing import passed
from kernpatch.validate.select.sites import launcher

_SIZES = re.compile(r"(?:m_|_)?(?:sizes?|shape|dims|extents?)_?")
_STRIDES = re.compile(r"(?:m_|_)?strides?_?")
_RANK = re.compile(r"(?:m_|_)?(?:(?:n|n_|num_)?dims?|rank)_?")
_AXES = 2  # that get a size of their own, where the rank is free


def laid_out(program: Program, scalars: Mapping[str, str], launch: Launch | None) -> dict[str, str]:
    """A formula for each free variable that is a stride, an unused size or the count of elements."""
    structs: dict[tuple[str | int, ...], list[Slot]] = {}
    for slot in (it for it in program.slots.values() if it.path):
        depth = 2 if isinstance(slot.path[-1], int) else 1
        structs.setdefault((slot.owner, *slot.path[:-depth]), []).append(slot)
    found: dict[str, str] = {}
    for slots in structs.values():
        items = [
            it for it in slots if len(it.path) > 1 and isinstance(it.path[-1], int) and it.name in scalars
        ]
        sizes, strides = (
            [scalars[it.name] for it in items if kind.fullmatch(str(it.path[-2]))]
            for kind in (_SIZES, _STRIDES)
        )
        if sizes and len(sizes) == len(strides):
            ranks = (scalars.get(it.name) for it in slots if _RANK.fullmatch(str(it.path[-1])))
            found |= _tensor(slots, sizes, strides, next(ranks, None), program, launch)
    return found


def _tensor(
    slots: list[Slot],
    sizes: list[str],
    strides: list[str],
    rank: str | None,
    program: Program,
    launch: Launch | None,
) -> dict[str, str]:
    data = next((it for it in slots if it.is_buffer), None)
    pointer = passed(launch, program).get(data.name) if launch and data else None
    source = pointer.source if pointer and pointer.source.isidentifier() else ""
    name = source or re.sub(r"\W+", "_", slots[0].owner)
    gap = None if launch and source and _is_contiguous(source, launch) else f"is_strided_{name}"
    axes = len(sizes) if rank is None else min(int(rank) if rank.isdigit() else _AXES, len(sizes))
    found = dict.fromkeys((it for it in (*sizes[axes:], *strides[axes:]) if it.isidentifier()), "1")
    lengths = [it if it.isidentifier() else f"({it})" for it in sizes[:axes]]
    if rank and not rank.isdigit():
        lengths[1:] = [f"({it} if ({rank}) > {axis} else 1)" for axis, it in enumerate(lengths[1:], 1)]
    stride = f"1 + {gap}" if gap else "1"
    for axis in reversed(range(axes)):
        # One that the host gives by a formula, or as a size, is kept.
        if strides[axis].isidentifier() and strides[axis] not in sizes:
            found[strides[axis]] = stride
        else:
            stride = strides[axis]
        stride = f"({stride}) * {lengths[axis]}" + (f" + {gap}" if gap else "")
    place = [it.name for it in program.binary.parameters].index(slots[0].owner)
    whole = (
        launch.arguments[place]
        if launch and launch.arguments and source and data and not data.path[1:]
        else None
    )
    count = whole.member("numel").value if whole and whole.member else None
    if count and count.text.isidentifier():
        found[count.text] = " * ".join(lengths) or "1"
    return found


def _is_contiguous(tensor: str, launch: Launch) -> bool:
    """Whether the host function makes it, makes it contiguous, or checks that it is."""
    function = launcher(launch)
    signs = (
        rf"\b{tensor}\s*(?:\.|->)\s*(?:is_)?contiguous\b|\bCHECK_\w*(?:INPUT|CONTIGUOUS)\w*\(\s*{tensor}\b"
        rf"|\b{tensor}\s*=\s*(?:at|torch)::(?:empty|zeros|ones|full)\s*\("
    )
    return function is not None and re.search(signs, function.body.text) is not None

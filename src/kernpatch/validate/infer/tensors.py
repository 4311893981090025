"""Structs that describe tensors, as PyTorch's accessors, `TensorInfo` and tables of pointers do."""

import re
from collections.abc import Mapping

from kernpatch.analysis.launches import Argument, Launch
from kernpatch.validate.cases.layout import Slot, is_float
from kernpatch.validate.cases.program import Program
from kernpatch.validate.select.sites import Site, launcher

_SIZES = re.compile(r"(?:m_|_)?(?:sizes?|shape|dims|extents?)_?")
_STRIDES = re.compile(r"(?:m_|_)?strides?_?")
_RANK = re.compile(r"(?:m_|_)?(?:(?:n|n_|num_)?dims?|rank)_?")
_LENGTHS = re.compile(r"(?i)size|numel|len|count")
_LONG = 8  # items
_AXES = 2  # that get a size of their own, where the rank is free


def laid_out(
    program: Program, scalars: Mapping[str, str], launch: Launch | None, site: Site | None
) -> dict[str, str]:
    """A formula for each free variable that follows from a tensor's sizes, or is an item of a long table."""
    structs: dict[tuple[str | int, ...], list[Slot]] = {}
    for slot in (it for it in program.slots.values() if it.path):
        depth = 2 if isinstance(slot.path[-1], int) else 1
        structs.setdefault((slot.owner, *slot.path[:-depth]), []).append(slot)
    found: dict[str, str] = {}
    for (owner, *path), slots in structs.items():
        arrays: dict[str, list[str]] = {}
        for slot in slots:
            if (
                slot.path[1:]
                and isinstance(slot.path[-1], int)
                and not (slot.is_buffer or is_float(slot.dtype))
            ):
                arrays.setdefault(str(slot.path[-2]), []).append(scalars[slot.name])
        sizes, strides = (
            next((items for name, items in arrays.items() if kind.fullmatch(name)), [])
            for kind in (_SIZES, _STRIDES)
        )
        if sizes and len(sizes) == len(strides):
            rank = next((scalars.get(it.name) for it in slots if _RANK.fullmatch(str(it.path[-1]))), None)
            whole = None if launch is None or path else _argument(launch, program, str(owner))
            found |= _tensor(
                re.sub(r"\W+", "_", slots[0].name.rpartition(".")[0]), sizes, strides, rank, whole, site
            )
        elif sum(it.is_buffer and it.owner == owner for it in program.slots.values()) > _LONG:
            found |= _tables(arrays)
    return found


def _argument(launch: Launch, program: Program, parameter: str) -> Argument | None:
    names = (it.name for it in program.binary.parameters)
    return dict(zip(names, launch.arguments or (), strict=False)).get(parameter)


def _asked(whole: Argument | None, *path: str | int) -> Argument | None:
    for key in path:
        whole = whole.member(key) if whole and whole.member else None
    return whole


def _tensor(
    name: str,
    sizes: list[str],
    strides: list[str],
    rank: str | None,
    whole: Argument | None,
    site: Site | None,
) -> dict[str, str]:
    data = _asked(whole, "data")
    name = data.source if data and data.source.isidentifier() else name
    contiguous = site and any(
        _is_contiguous(name, it) or (site.changed and _goes_without_strides(name, it))
        for it in (site.before, site.after)
    )
    gap = "" if contiguous else f" + is_strided_{name}"
    free = rank is not None and not rank.isdigit()
    axes = min(_AXES if free else int(rank or len(sizes)), len(sizes))
    found = dict.fromkeys((it for it in (*sizes[axes:], *strides[axes:]) if it.isidentifier()), "1")
    lengths = [
        f"({it} if ({rank}) > {axis} else 1)" if free and axis else it if it.isidentifier() else f"({it})"
        for axis, it in enumerate(sizes[:axes])
    ]
    stride = "1" + gap
    for axis in reversed(range(axes)):
        # One that the host gives by a formula, or as a size, is kept.
        if strides[axis].isidentifier() and strides[axis] not in sizes:
            inner = free and axis + 1 < axes
            found[strides[axis]] = f"({stride}) if ({rank}) > {axis + 1} else 1{gap}" if inner else stride
        else:
            stride = strides[axis]
        stride = f"({stride}) * {lengths[axis]}{gap}"
    last = f"({sizes[axes - 1]}) if ({rank}) > 1 else ({sizes[0]})" if free else sizes[axes - 1]
    # What else the host asks the tensor for.
    others: dict[tuple[str | int, ...], str] = {
        ("numel",): " * ".join(lengths) or "1",
        ("sizes", -1): last,
        ("strides", -1): "1" + gap,
        ("dim",): rank or str(axes),
    }
    for path, formula in others.items():
        asked = _asked(whole, *path)
        if (
            asked
            and asked.value
            and asked.value.text.isidentifier()
            and asked.value.text not in (*sizes, rank)
        ):
            found.setdefault(asked.value.text, formula)
    return found


def _tables(arrays: Mapping[str, list[str]]) -> dict[str, str]:
    """Beside a table of pointers: two buffers have lengths, one table picks among them, and the next counts on."""
    found, picking = {}, True
    for name, items in arrays.items():
        for index, item in enumerate(items if len(items) > _LONG or _LENGTHS.search(name) else ()):
            if not _LENGTHS.search(name):
                found[item] = str(index % 2 if picking else index // 2)
            elif index > 1:
                found[item] = items[index % 2]
        picking &= bool(_LENGTHS.search(name)) or len(items) <= _LONG
    return {item: formula for item, formula in found.items() if item.isidentifier()}


def _goes_without_strides(tensor: str, launch: Launch) -> bool:
    """Whether the launch passes its bare pointer, and so counts on its being contiguous."""
    function = launcher(launch)
    pointed = any(it.source == tensor and it.value is None for it in launch.arguments or ())
    return pointed and function is not None and "stride" not in function.body.text


def _is_contiguous(tensor: str, launch: Launch) -> bool:
    """Whether the host function makes it, makes it contiguous, or checks that it is."""
    function = launcher(launch)
    signs = (
        rf"\b{tensor}\s*(?:\.|->)\s*(?:is_)?contiguous\b|\bCHECK_\w*(?:INPUT|CONTIGUOUS)\w*\(\s*{tensor}\b"
        rf"|\b{tensor}\s*=\s*(?:at|torch)::(?:empty|zeros|ones|full)\s*\("
    )
    return function is not None and re.search(signs, function.body.text) is not None

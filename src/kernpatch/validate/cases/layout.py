"""A kernel's parameters as flat named slots, and a buffer's elements as NumPy arrays."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import filterfalse, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernpatch.validate.cuda.types import TEXTURE, CType, Parameter, Symbol

Array = NDArray[Any]
DType = np.dtype[Any]
# Buffer contents as flat arrays: `x` for a buffer of one scalar type, else `x.field` for each field.
Planes = Mapping[str, Array]
_OPTIONAL = re.compile(r"(?:cuda::)?std::(?:\w+::)?optional<")
ENTRIES = 8  # of a table of pointers in device memory


class Unplannable(Exception):
    """No arguments can be made for this kernel. The message is the reason."""


@cache
def dtype_of(name: str) -> DType:
    if isinstance(getattr(np, name, None), type):
        return np.dtype(name)
    import ml_dtypes  # only for its own types: loading it takes as long as judging a small kernel

    return np.dtype(getattr(ml_dtypes, name, name))


@cache
def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


def float_info(dtype: DType) -> Any:
    if issubclass(dtype.type, np.floating):
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)


@dataclass(frozen=True)
class Slot:
    """One value to choose: a parameter, a field of a struct, an entry of a table, or a device variable."""

    name: str  # `n`, `params.rows`, `params.dims[0]`
    type: CType  # a scalar or a pointer; an array only for a device variable
    owner: str  # the parameter or variable that holds it
    offset: int
    symbol: bool = False
    path: tuple[str | int, ...] = ()  # the fields and items that lead from the owner to it
    table: str | None = None  # the pointer through which it is reached; `offset` is then that of the first
    at: int = 0  # its offset in that table

    @property
    def is_table(self) -> bool:
        """Whether it points to memory that holds pointers. What lies there has slots of its own."""
        return self.type.kind == "pointer" and _holds_pointers(self.type.element)

    @property
    def is_buffer(self) -> bool:
        return self.type.kind != "scalar"

    @property
    def is_texture(self) -> bool:
        return self.type.spelling == TEXTURE

    @property
    def is_inferred_scalar(self) -> bool:
        """A texture in a device variable is not: its name gives its handle, in both versions."""
        return not (self.is_buffer or (self.symbol and self.is_texture))

    @property
    def dtype(self) -> DType:
        """Of a scalar."""
        return dtype_of(self.type.dtype or "uint8")


def stays_empty(parameter: Parameter) -> bool:
    """An `optional` holds nothing if its bytes are zero. Code that needs its value is then never reached."""
    return parameter.type.kind == "opaque" and _OPTIONAL.match(parameter.type.spelling) is not None


def _holds_pointers(type: CType | None) -> bool:
    if type is None or type.kind == "pointer":
        return type is not None
    return _holds_pointers(type.element) or any(_holds_pointers(it.type) for it in type.fields)


def slots_of(
    parameters: Sequence[Parameter], symbols: Sequence[Symbol] = (), entries: Mapping[str, int] | None = None
) -> dict[str, Slot]:
    """With the pointers to tables. `entries` are their recorded lengths; without, a variable's pointers are null."""
    found: dict[str, Slot] = {}

    def add(whole: Slot) -> None:
        for suffix, offset, leaf in _leaves("", 0, whole.type, split_arrays=True):
            slot = replace(whole, name=whole.name + suffix, type=leaf, path=(*whole.path, *_path(suffix)))
            slot = replace(slot, at=whole.at + offset) if whole.table else replace(slot, offset=offset)
            if leaf.kind == "opaque" and not whole.symbol:
                raise Unplannable(f"no value can be made for `{slot.name}`, a `{leaf.spelling}`")
            if not whole.symbol or leaf.kind == "scalar" or (leaf.kind == "pointer" and entries is not None):
                found.setdefault(slot.name, slot)
            if slot.name in found and slot.is_table and (entry := leaf.element):
                for at in range(ENTRIES if entries is None else entries.get(slot.name, 0)):
                    name, path = f"{slot.name}[{at}]", (*slot.path, at)
                    add(replace(slot, name=name, type=entry, path=path, table=slot.name, at=at * entry.size))

    for parameter in filterfalse(stays_empty, parameters):
        add(Slot(parameter.name, parameter.type, parameter.name, 0))
    for symbol in symbols:
        whole = Slot(symbol.name, symbol.type, symbol.name, 0, symbol=True)
        if symbol.type.kind == "array" and not _holds_pointers(symbol.type):
            found.setdefault(symbol.name, whole)
        else:
            add(whole)
    return found


def _path(suffix: str) -> tuple[str | int, ...]:
    return tuple(int(step) if step.isdigit() else step for step in re.findall(r"\w+", suffix))


def _leaves(name: str, offset: int, type: CType, split_arrays: bool) -> Iterator[tuple[str, int, CType]]:
    element = type.element
    if type.kind == "struct":
        for field in type.fields:
            yield from _leaves(f"{name}.{field.name}", offset + field.offset, field.type, split_arrays)
    elif type.kind == "array" and element and (split_arrays or element.kind != "scalar"):
        for index in range(type.size // element.size):
            yield from _leaves(f"{name}[{index}]", offset + index * element.size, element, split_arrays)
    else:
        yield name, offset, type


@dataclass(frozen=True)
class Plane:
    suffix: str
    dtype: DType
    offset: int
    count: int  # scalars in one element


@dataclass(frozen=True)
class Layout:
    """One element of a buffer."""

    size: int
    planes: tuple[Plane, ...]

    def pack(self, name: str, planes: Planes) -> Array:
        if not self.planes[0].suffix:
            return planes[name].astype(self.planes[0].dtype, copy=False)
        first = self.planes[0]
        data = np.zeros((planes[name + first.suffix].size // first.count, self.size), np.uint8)
        for plane in self.planes:
            values = planes[name + plane.suffix].astype(plane.dtype).reshape(-1, plane.count)
            data[:, plane.offset : plane.offset + plane.count * plane.dtype.itemsize] = values.view(np.uint8)
        return data.reshape(-1)

    def unpack(self, name: str, data: Array) -> dict[str, Array]:
        if not self.planes[0].suffix:
            return {name: data}
        rows = data.reshape(-1, self.size)
        return {
            name + plane.suffix: rows[:, plane.offset : plane.offset + plane.count * plane.dtype.itemsize]
            .copy()
            .view(plane.dtype)
            .reshape(-1)
            for plane in self.planes
        }


def of_scalars(slot: Slot) -> Slot:
    """A `float*` for a `float4*`. A buffer with several types of scalar stays as it is."""
    element = slot.type.element
    leaves = [leaf for _, _, leaf in _leaves("", 0, element, split_arrays=True)] if element else []
    if not leaves or len({it.dtype for it in leaves}) > 1 or leaves[0].kind != "scalar":
        return slot
    return replace(slot, type=replace(slot.type, element=leaves[0]))


def layout_of(slot: Slot, dtype: str | None = None) -> Layout:
    """`dtype` says what an untyped buffer holds. What has no known type is bytes."""
    element = slot.type.element
    while element and element.kind == "array" and slot.type.kind == "array":
        element = element.element
    if element is None or dtype:
        scalar = dtype_of(dtype or "uint8")
        return Layout(scalar.itemsize, (Plane("", scalar, 0, 1),))
    return _layout(element)


@cache
def _layout(element: CType) -> Layout:
    planes = []
    for suffix, offset, leaf in _leaves("", 0, element, split_arrays=False):
        scalar = leaf.element if leaf.kind == "array" and leaf.element else leaf
        dtype = dtype_of(scalar.dtype or "uint8")
        planes.append(Plane(suffix, dtype, offset, leaf.size // dtype.itemsize))
    ends = [plane.offset + plane.count * plane.dtype.itemsize for plane in planes]
    size = max(element.size, 1)
    if planes and all(plane.dtype == planes[0].dtype for plane in planes):
        return Layout(size, (Plane("", planes[0].dtype, 0, size // planes[0].dtype.itemsize),))
    overlap = any(planes[b].offset < ends[a] for a, b in pairwise(range(len(planes))))
    if overlap or not planes:
        return Layout(size, (Plane("", dtype_of("uint8"), 0, size),))
    return Layout(size, tuple(planes))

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
    """One value to choose: a parameter, a field of a struct passed by value, or a device variable."""

    name: str  # `n`, `params.rows`, `params.dims[0]`
    type: CType  # a scalar or a pointer; an array only for a device variable
    owner: str  # the parameter or variable that holds it
    offset: int
    symbol: bool = False
    path: tuple[str | int, ...] = ()  # the fields and items that lead from the owner to it
    table: str | None = None  # the `T**` that it is an entry of; `offset` is then that pointer's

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


def slots_of(parameters: Sequence[Parameter], symbols: Sequence[Symbol] = ()) -> dict[str, Slot]:
    found = {}
    for parameter in filterfalse(stays_empty, parameters):
        for suffix, offset, leaf in _leaves("", 0, parameter.type, split_arrays=True):
            name = parameter.name + suffix
            if leaf.kind == "opaque":
                raise Unplannable(f"no value can be made for `{name}`, a `{leaf.spelling}`")
            if leaf.kind == "pointer" and (entry := leaf.element) and entry.kind == "pointer":
                for at in range(ENTRIES):
                    path = (*_path(suffix), at)
                    found[f"{name}[{at}]"] = Slot(
                        f"{name}[{at}]", entry, parameter.name, offset, path=path, table=name
                    )
            else:
                found[name] = Slot(name, leaf, parameter.name, offset, path=_path(suffix))
    for symbol in symbols:
        if symbol.type.kind == "array":
            found.setdefault(symbol.name, Slot(symbol.name, symbol.type, symbol.name, 0, symbol=True))
            continue
        for name, offset, leaf in _leaves(symbol.name, 0, symbol.type, split_arrays=True):
            if leaf.kind == "scalar":
                found.setdefault(name, Slot(name, leaf, symbol.name, offset, symbol=True))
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
    while element and element.kind == "array" and slot.symbol:
        element = element.element
    if element is None or dtype:
        scalar = dtype_of(dtype or "uint8")
        return Layout(scalar.itemsize, (Plane("", scalar, 0, 1),))
    return _layout(slot.name, element)


@cache
def _layout(name: str, element: CType) -> Layout:
    planes = []
    for suffix, offset, leaf in _leaves("", 0, element, split_arrays=False):
        scalar = leaf.element if leaf.kind == "array" and leaf.element else leaf
        if scalar.kind == "pointer":
            raise Unplannable(f"`{name}` is a buffer of pointers, which cannot be filled")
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

"""Block pointers, for a Triton that has dropped them. They become masked accesses, as they did in its own compiler."""

from functools import reduce
from typing import Any

import triton.language as tl
from triton.language.core import base_type, base_value, builtin


class _Type(base_type):  # type: ignore[misc]
    def __init__(self, parts: Any, block_shape: tuple[int, ...]) -> None:
        self.parts, self.block_shape = parts, block_shape
        self.element_ty = parts.types[0].element_ty

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Type) and (self.parts, self.block_shape) == (other.parts, other.block_shape)

    def __hash__(self) -> int:
        return hash(self.block_shape)

    def _flatten_ir_types(self, builder: Any, out: list[Any]) -> None:
        self.parts._flatten_ir_types(builder, out)

    def _unflatten_ir(self, handles: list[Any], cursor: int) -> tuple["_Pointer", int]:
        parts, cursor = self.parts._unflatten_ir(handles, cursor)
        return _Pointer(list(parts), self.block_shape), cursor

    def mangle(self) -> str:
        return f"B{self.parts.mangle()}{'_'.join(map(str, self.block_shape))}"


class _Pointer(base_value):  # type: ignore[misc]
    """`parts` are the base, and then the length, the stride and the offset of each axis."""

    def __init__(self, parts: list[Any], block_shape: tuple[int, ...]) -> None:
        self.parts = tl.tuple(parts)
        self.type = self.dtype = _Type(self.parts.type, block_shape)

    def _flatten_ir(self, handles: list[Any]) -> None:
        self.parts._flatten_ir(handles)

    def _set_name(self, builder: Any, name: str) -> None:
        self.parts._set_name(builder, name)

    def lowered(self, checked: Any, semantic: Any) -> tuple[Any, Any]:
        """Its addresses, and its mask along the `checked` axes."""
        address, *parts = self.parts
        masks, shape, axes = [], self.type.block_shape, _listed(checked)
        for axis, length in enumerate(shape):
            size, stride, offset = parts[3 * axis : 3 * axis + 3]
            index = semantic.add(
                _whole(semantic.arange(0, length), semantic), _whole(offset, semantic), False
            )
            index = semantic.reshape(index, [it if at == axis else 1 for at, it in enumerate(shape)], False)
            address = semantic.add(address, semantic.mul(index, stride, False), False)
            if axis in axes:
                masks += [semantic.greater_equal(index, 0), semantic.less_than(index, size)]
        return address, reduce(semantic.and_, masks) if masks else None


def _listed(values: Any) -> list[Any]:
    values = getattr(values, "value", values)
    return [
        getattr(it, "value", it)
        for it in (values if isinstance(values, tuple | list | tl.tuple) else [values])
    ]


def _whole(value: Any, semantic: Any, dtype: Any = tl.int64) -> Any:
    return semantic.cast(semantic.to_tensor(value), dtype)


def _offset(value: Any, semantic: Any) -> Any:
    if isinstance(value, tl.tensor) and value.dtype != tl.int32:
        raise ValueError("Block pointers only support 32 bit `offsets/block_shape`")
    return _whole(value, semantic, tl.int32)


def make_block_ptr(
    base: Any, shape: Any, strides: Any, offsets: Any, block_shape: Any, order: Any, _semantic: Any = None
) -> _Pointer:
    parts = [base]
    for size, stride, offset in zip(*map(_listed, (shape, strides, offsets)), strict=True):
        parts += [_whole(size, _semantic), _whole(stride, _semantic), _offset(offset, _semantic)]
    return _Pointer(parts, tuple(_listed(block_shape)))


def advance(base: _Pointer, offsets: Any, _semantic: Any = None) -> _Pointer:
    parts = list(base.parts)
    steps = zip(parts[3::3], _listed(offsets), strict=True)
    parts[3::3] = [_semantic.add(offset, _offset(step, _semantic), False) for offset, step in steps]
    return _Pointer(parts, base.type.block_shape)


def load(
    pointer: Any,
    *given: Any,
    boundary_check: Any = (),
    padding_option: Any = "",
    _semantic: Any = None,
    **named: Any,
) -> Any:
    if isinstance(pointer, _Pointer):
        pointer, mask = pointer.lowered(boundary_check, _semantic)
        given = () if mask is None else (mask, tl.constexpr(float("nan") if padding_option == "nan" else 0))
    return tl.load(pointer, *given, _semantic=_semantic, **named)


def store(
    pointer: Any, value: Any, *given: Any, boundary_check: Any = (), _semantic: Any = None, **named: Any
) -> Any:
    if isinstance(pointer, _Pointer):
        pointer, mask = pointer.lowered(boundary_check, _semantic)
        given = (mask,)
    return tl.store(pointer, value, *given, _semantic=_semantic, **named)


DROPPED = "boundary_check" not in tl.load.__wrapped__.__code__.co_varnames
MEMBERS = {it.__name__: builtin(it) for it in (make_block_ptr, advance, load, store)}

"""PyTorch's tensor methods and makers, as far as shapes, strides and types go."""

import math
import re
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from kernpatch.validate.cases.layout import dtype_of
from kernpatch.validate.triton.host.path import Size, Stuck, call, text_of, value_of
from kernpatch.validate.triton.host.values import Dims, DType, Free, Tensor, described, numeric, packed

CASTS = {
    "float": "float32",
    "half": "float16",
    "double": "float64",
    "bfloat16": "bfloat16",
    "int": "int32",
    "long": "int64",
    "short": "int16",
    "bool": "bool",
}
_SAME = ("detach", "cuda", "cpu", "requires_grad_", "to_local", "resolve_conj", "resolve_neg")
_ELEMENTWISE = ("abs", "exp", "log", "sqrt", "rsqrt", "neg", "clamp", "sigmoid", "tanh", "cumsum", "flip")


class Device:
    name = "cuda"


def as_tensor(value: Any) -> Tensor:
    if isinstance(value, Free):
        return value.tensor()
    if not isinstance(value, Tensor):
        raise TypeError("it is no tensor")
    return value


def as_dtype(value: Any, usual: DType) -> DType:
    if isinstance(value, Free):
        return value.label if isinstance(value.label, DType) else DType(usual.name)
    return value if isinstance(value, DType) else usual


def shape_of(sizes: tuple[Any, ...]) -> Dims:
    """From `f(2, 3)` or `f((2, 3))`."""
    listed = sizes[0] if len(sizes) == 1 and isinstance(sizes[0], tuple | list) else sizes
    return Dims.of(map(numeric, listed), listed)


def new(shape: Dims, dtype: DType, contents: str) -> Tensor:
    return Tensor("", shape, packed(shape), dtype, contents)


def _strides(tensor: Tensor, dim: Any = None) -> Any:
    def marked(axis: int) -> Any:
        if not isinstance(stride := tensor.strides[axis], Size):
            return stride
        if axis == len(tensor.strides) - 2:
            stride.path.last_resorts.append({f"{tensor.name} is transposed": True})
        own = copy(stride)
        own.stride = tensor.name, axis - len(tensor.strides)
        return own

    axes = range(len(tensor.strides))
    return Dims.of(map(marked, axes), tensor.strides) if dim is None else marked(tensor.strides.axis(dim))


def _is_contiguous(tensor: Tensor, **_: Any) -> bool:
    pairs = list(zip(tensor.strides, packed(tensor.shape), strict=True))[::-1]
    if (given := tensor.dtype.of) is not None and tensor.name == given.name and not tensor.copied:
        for kind in ("step", "padding")[: len(pairs)]:
            if given.path.variable(f"{given.name}_{kind}", "layout"):
                return False
    return all(value_of(stride) == value_of(wanted) for stride, wanted in pairs)


def _reshaped(tensor: Tensor, *sizes: Any) -> Tensor:
    if sizes and isinstance(sizes[0], DType):
        return replace(tensor, dtype=sizes[0])
    shape = list(whole := shape_of(sizes))
    if (
        free := next((at for at, it in enumerate(shape) if isinstance(it, int) and it == -1), None)
    ) is not None:
        rest, left = shape[:free] + shape[free + 1 :], list(tensor.shape)
        tensor.shape.need(len(rest) + 1 if any(isinstance(it, Size) for it in rest) else 1)
        for size in list(rest):  # so that `a * b // b` reads `a`
            if (same := next((it for it in left[::-1] if text_of(it) == text_of(size)), None)) is not None:
                left, rest = [it for it in left if it is not same], [it for it in rest if it is not size]
        given = tensor.dtype.of
        if (
            rest
            and given is not None
            and all(re.fullmatch(rf"{given.name}_dim\d", text_of(it)) for it in left)
        ):
            shape[free] = given.path.variable(
                f"{given.name}_rest", "size"
            )  # the input's own axes play no part
        else:
            shape[free] = math.prod(left) // math.prod(rest)
            if rest and math.prod(left) % math.prod(rest) != 0:
                raise Stuck
    strides = list(packed(Dims(shape)))
    in_rows = shape[1:] and tensor.shape[1:] and text_of(shape[-1]) == text_of(tensor.shape[-1])
    if in_rows and value_of(tensor.strides[0]) == value_of(
        tensor.strides[-2] * math.prod(tensor.shape[1:-1])
    ):
        strides[-2:] = tensor.strides[-2:]  # padded rows stay so in a view
        strides[:-2] = (strides[-2] * math.prod(shape[at + 1 : -1]) for at in range(len(shape) - 2))
    return replace(tensor, shape=Dims.of(shape, whole), strides=Dims.of(strides, whole), copied=True)


def _flattened(tensor: Tensor, start_dim: Any = 0, end_dim: Any = -1) -> Tensor:
    start, end = (tensor.shape.axis(it) for it in (start_dim, end_dim))
    shape = tensor.shape
    return _reshaped(tensor, (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


def _permuted(tensor: Tensor, *axes: Any) -> Tensor:
    tensor.shape.need(len(listed := shape_of(axes)), exactly=True)
    order = [tensor.shape.axis(it) for it in listed]
    shape, strides = (Dims.of((it[axis] for axis in order), it) for it in (tensor.shape, tensor.strides))
    return replace(tensor, shape=shape, strides=strides, view=f"{tensor.view} in the order {order}")


def _transposed(tensor: Tensor, dim0: Any = -2, dim1: Any = -1) -> Tensor:
    one, other = tensor.shape.axis(dim0), tensor.shape.axis(dim1)
    return _permuted(tensor, [{one: other, other: one}.get(it, it) for it in range(len(tensor.shape))])


def _unsqueezed(tensor: Tensor, dim: Any) -> Tensor:
    return indexed(tensor, (*[slice(None)] * tensor.shape.axis(dim, extra=1), None))


def _squeezed(tensor: Tensor, dim: Any = None) -> Tensor:
    """An input is taken to have had no axis of length 1."""
    axes = range(len(tensor.shape)) if dim is None else [tensor.shape.axis(dim)]
    ones = [axis for axis in axes if text_of(tensor.shape[axis]) == "1"]
    return indexed(tensor, tuple(0 if axis in ones else slice(None) for axis in range(len(tensor.shape))))


def _expanded(tensor: Tensor, *sizes: Any) -> Tensor:
    shape = shape_of(sizes)
    own = [(1, 0)] * (len(shape) - len(tensor.shape)) + list(zip(tensor.shape, tensor.strides, strict=True))
    axes = [
        (size, stride) if text_of(wanted) == "-1" else (wanted, 0 if text_of(size) == "1" else stride)
        for wanted, (size, stride) in zip(shape, own, strict=True)
    ]
    return replace(tensor, shape=Dims(it[0] for it in axes), strides=Dims(it[1] for it in axes))


def indexed(tensor: Tensor, index: Any) -> Tensor:
    """By numbers, slices, None and `...`. Where a view starts is part of its `contents`."""
    parts = list(index if isinstance(index, tuple) else (index,))
    taking = sum(it is not None and it is not ... for it in parts)
    tensor.shape.need(taking)
    at = next((at for at, it in enumerate(parts) if it is ...), len(parts))
    parts[at : at + 1] = [slice(None)] * (len(tensor.shape) - taking)
    steps = [it.step for it in parts if isinstance(it, slice) and it.step is not None]
    axes, kept, starts = iter(zip(tensor.shape, tensor.strides, strict=True)), [], []
    for part in parts:
        size, stride = (1, 1) if part is None else next(axes)
        if isinstance(part, slice):
            start, stop = (
                usual if it is None else size + it if value_of(numeric(it)) < 0 else numeric(it)
                for it, usual in ((part.start, 0), (part.stop, size))
            )
            step = 1 if part.step is None else part.step
            length = stop if part.start is None else stop - start
            kept.append((length if step == 1 else call("ceil_div", length, step), stride * step))
            starts += [start] * (text_of(start) != "0")
        elif part is None:
            kept.append((size, stride))
        else:
            starts += [part] * (text_of(numeric(part)) != "0")
    shape, strides = (Dims.of((it[side] for it in kept), tensor.shape) for side in (0, 1))
    view = tensor.view + f" by {steps}" * bool(steps)
    contents = tensor.contents + f" from {described(starts)}" * bool(starts)
    return replace(tensor, shape=shape, strides=strides, contents=contents, view=view)


def _converted(tensor: Tensor, *given: Any, dtype: Any = None, **_: Any) -> Tensor:
    wanted = (it.dtype if isinstance(it, Tensor) else it for it in (dtype, *given))
    own = next((it for it in wanted if isinstance(it, DType)), tensor.dtype)
    rounded = tensor.dtype.of is None and tensor.dtype.name not in (own.name, "float32", "float64", "int64")
    return replace(tensor, dtype=own, contents=tensor.contents + f" through {tensor.dtype}" * rounded)


def _filled(how: str, tensor: Tensor, *values: Any, **_: Any) -> Tensor:
    tensor.contents = f"{how} {described(values)}".strip()
    return tensor


def _new(how: str, tensor: Tensor, *given: Any, size: Any = None, dtype: Any = None, **rest: Any) -> Tensor:
    return made(how, tensor.dtype, *given, size=size, dtype=dtype, **rest)


def made(how: str, usual: DType, *given: Any, size: Any = None, dtype: Any = None, **rest: Any) -> Tensor:
    """`torch.zeros` and its like."""
    given = given if size is None else (size, *given)
    values = (*given[1:], rest.get("fill_value", "")) if how == "full" else ()
    shape = shape_of(given[:1] if how == "full" else given)
    return new(shape, as_dtype(dtype, usual), f"{how} {described(values)}".strip())


def made_like(how: str, other: Any, *values: Any, dtype: Any = None, **rest: Any) -> Tensor:
    tensor = as_tensor(other)
    return made(how, tensor.dtype, tensor.shape, *values, dtype=dtype, fill_value=rest.get("fill_value", ""))


ATTRIBUTES: dict[str, Callable[[Tensor], Any]] = {
    "shape": lambda it: it.shape,
    "ndim": lambda it: count_of(it.shape),
    "dtype": lambda it: it.dtype,
    "device": lambda it: Device,
    "data": lambda it: it,
    "is_cuda": lambda it: True,
    "itemsize": lambda it: dtype_of(it.dtype.name).itemsize,
    "T": _transposed,
    "mT": _transposed,
}
METHODS: dict[str, Callable[..., Any]] = {
    "size": lambda it, dim=None: it.shape if dim is None else it.shape[it.shape.axis(dim)],
    "stride": _strides,
    "dim": ATTRIBUTES["ndim"],
    "numel": lambda it: math.prod(it.shape),
    "nelement": lambda it: math.prod(it.shape),
    "element_size": ATTRIBUTES["itemsize"],
    "is_floating_point": lambda it: "float" in it.dtype.name,
    "is_complex": lambda it: False,
    "is_contiguous": _is_contiguous,
    "contiguous": lambda it, **_: replace(it, strides=packed(it.shape), copied=True),
    "clone": lambda it, **_: replace(new(it.shape, it.dtype, f"a copy of {it}"), copied=True),
    "view": _reshaped,
    "reshape": _reshaped,
    "view_as": lambda it, other: _reshaped(it, as_tensor(other).shape),
    "reshape_as": lambda it, other: _reshaped(it, as_tensor(other).shape),
    "flatten": _flattened,
    "ravel": _flattened,
    "permute": _permuted,
    "transpose": _transposed,
    "t": _transposed,
    "unsqueeze": _unsqueezed,
    "squeeze": _squeezed,
    "expand": _expanded,
    "broadcast_to": _expanded,
    "to": _converted,
    "type": _converted,
    "type_as": lambda it, other: _converted(it, as_tensor(other)),
    "zero_": partial(_filled, "zeros"),
    "fill_": partial(_filled, "full"),
    "copy_": partial(_filled, "a copy of"),
    **{f"new_{how}": partial(_new, how) for how in ("empty", "zeros", "ones", "full")},
    **{name: partial(_converted, dtype=DType(dtype)) for name, dtype in CASTS.items()},
    **dict.fromkeys(_SAME, lambda it, *_, **__: it),
    **{
        name: lambda it, *given, _name=name, **rest: new(
            it.shape, it.dtype, described([_name, it, given, rest])
        )
        for name in _ELEMENTWISE
    },
}


def count_of(dims: Dims) -> Any:
    """How many they are, as a number that a test of the rank can move."""
    return len(dims) if dims.rank is None else dims.rank + (len(dims) - int(dims.rank.value))

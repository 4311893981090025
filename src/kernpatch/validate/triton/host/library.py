"""What wrappers ask of Python, `math`, PyTorch and Triton. The card is an A100 with few multiprocessors."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from kernpatch.model.arithmetic import binary
from kernpatch.validate.cases.layout import dtype_of, float_info, is_float
from kernpatch.validate.triton.host import tensors
from kernpatch.validate.triton.host.path import Size, call, value_of
from kernpatch.validate.triton.host.values import UNSET, Dims, DType, Free, Tensor, numeric
from kernpatch.validate.triton.types import ELEMENTS, LANGUAGE_TYPES

MOST_ITEMS = 4096


@dataclass(frozen=True)
class Record:
    """Something of a library's, with the members that are known."""

    name: str
    members: dict[str, Any]


@dataclass(frozen=True)
class Config:
    """One of `autotune`'s."""

    values: dict[str, Any]  # with `num_warps` and `num_stages`
    name = "config"


def items(values: Iterable[Any]) -> list[Any]:
    found = list(itertools.islice(values, MOST_ITEMS + 1))
    if len(found) > MOST_ITEMS:
        raise ValueError("there are too many")
    return found


def _length(value: Any) -> Any:
    if isinstance(value, Tensor) or (isinstance(value, Free) and not value.name.endswith(("shape", "size"))):
        return tensors.as_tensor(value).shape[0]
    return (
        value.length()
        if isinstance(value, Free)
        else tensors.count_of(value)
        if isinstance(value, Dims)
        else len(value)
    )


def _extreme(name: str, *given: Any, **rest: Any) -> Any:
    values = list(map(numeric, given if given[1:] else items(given[0])))
    if rest or not values[1:]:
        return (min if name == "min" else max)(values, **rest)
    return call(name, *values)


def _int(value: Any) -> Any:
    value = numeric(value)
    if not isinstance(value, Size):
        return int(value)
    return (
        call("floor", value)
        if isinstance(value.value, float)
        else value + 0
        if isinstance(value.value, bool)
        else value
    )


def _float(value: Any) -> Any:
    value = value.number("real") if isinstance(value, Free) else value
    return value * 1.0 if isinstance(value, Size) else float(value)


def _isinstance(value: Any, kinds: Any) -> bool:
    listed = kinds if isinstance(kinds, tuple) else (kinds,)
    names = {_NAMES.get(id(it)) or getattr(it, "name", "").rpartition("_")[2] for it in listed}
    if isinstance(value, Free) and value.label is UNSET:
        if value.is_tensor or isinstance(value.default, int | float):
            return _isinstance(value.tensor() if value.is_tensor else value.default, kinds)
        if "Tensor" in names:
            if value.path.choices.get(key := f"{value.name} is a number"):
                names -= {"Tensor"}
            else:
                value.path.decide(None, {key: True})
        # As the first that it is tested for, unless that is a sequence, a text or a project's class.
        if "__class__" not in value.members and names:
            value.members["__class__"] = min(names & {"Tensor", "int", "float"}, default=None)
        return value.members.get("__class__") in names
    value = value.label if isinstance(value, Free) else value_of(value)
    return not names.isdisjoint(it.__name__ for it in type(value).__mro__)


def _limits(dtype: Any) -> Record:
    kind = dtype_of(tensors.as_dtype(dtype, DType("float32")).name)
    if not is_float(kind):
        return Record("iinfo", {name: int(getattr(np.iinfo(kind), name)) for name in ("min", "max", "bits")})
    members = {name: float(getattr(float_info(kind), name)) for name in ("min", "max", "eps", "tiny")}
    return Record("finfo", members | {"bits": 8 * kind.itemsize})


def _arange(*bounds: Any, dtype: Any = None, **_: Any) -> Tensor:
    length = numeric(bounds[0]) if len(bounds) == 1 else numeric(bounds[1]) - numeric(bounds[0])
    return tensors.new(Dims([length]), tensors.as_dtype(dtype, DType("int64")), "arange")


def _config(kwargs: dict[str, Any], num_warps: Any = 4, num_stages: Any = 3, *_: Any, **__: Any) -> Config:
    kwargs = {name: it for name, it in kwargs.items() if isinstance(name, str)}
    return Config({**kwargs, "num_warps": num_warps, "num_stages": num_stages})


def _formula(name: str) -> Callable[..., Any]:
    return lambda *numbers: call(name, *map(numeric, numbers))


def _fixed(function: Callable[..., Any]) -> Callable[..., Any]:
    """For what no formula has."""
    return lambda *numbers: function(
        *(it.fixed() if isinstance(it, Size) else it for it in map(numeric, numbers))
    )


BUILTINS: dict[str, Any] = {
    "len": _length,
    "min": partial(_extreme, "min"),
    "max": partial(_extreme, "max"),
    "abs": _formula("abs"),
    "int": _int,
    "float": _float,
    "bool": lambda it: bool(it),
    "str": lambda it: it.label if isinstance(it, Free) and it.label is not UNSET else str(it),
    "round": _fixed(round),
    "pow": partial(binary, "**"),
    "divmod": lambda a, b: (a // b, a % b),
    "isinstance": _isinstance,
    "tuple": lambda it=(): it if isinstance(it, Dims) else tuple(items(it)),
    "list": lambda it=(): items(it),
    "set": lambda it=(): items(it),
    "dict": dict,
    "slice": slice,
    "range": lambda *bounds: range(*map(int, bounds)),
    "sum": lambda it, start=0: sum(items(it), start),
    "any": lambda it: any(items(it)),
    "all": lambda it: all(items(it)),
    "sorted": lambda it, **rest: sorted(items(it), **rest),
    "reversed": lambda it: items(it)[::-1],
    "enumerate": lambda it, start=0: items(enumerate(it, start)),
    "zip": lambda *each, **_: items(zip(*each, strict=False)),
    "map": lambda function, *each: Dims.of(items(map(function, *each)), *each),
    "filter": lambda function, it: items(filter(function, it)),
    "__name__": "__main__",
}
_NAMES = {id(value): name for name, value in BUILTINS.items()}
# The methods of Python's own values that may be called.
METHODS: dict[type, tuple[str, ...]] = {
    dict: ("get", "items", "keys", "values", "update", "pop", "copy", "setdefault"),
    list: ("append", "extend", "insert", "pop", "index", "copy", "reverse", "sort"),
    tuple: ("index", "count"),
    str: ("lower", "upper", "startswith", "endswith", "strip", "split"),
    int: ("bit_length",),
}
CARD: dict[str, Any] = {
    "major": 8,
    "minor": 0,
    "warp_size": 32,
    "warpSize": 32,
    "max_num_regs": 65536,
    "max_shared_mem": 166912,
}
CARD |= {"multi_processor_count": 5, "multiprocessor_count": 5, "name": "NVIDIA A100"}
LIBRARY: dict[str, Any] = {
    "math.prod": lambda it, start=1: math.prod(map(numeric, items(it)), start=start),
    "math.pow": lambda a, b: _float(a) ** b,
    **{f"math.{name}": _formula(name) for name in ("ceil", "floor", "sqrt", "log2")},
    **{f"math.{name}": _fixed(getattr(math, name)) for name in ("log", "exp", "gcd", "isqrt", "isfinite")},
    **{f"math.{name}": getattr(math, name) for name in ("e", "pi", "inf", "nan")},
    **{f"builtins.{name}": BUILTINS[name] for name in ("min", "max", "abs", "sum", "any", "all")},
    "operator.mul": operator.mul,
    "functools.reduce": lambda function, it, *start: reduce(function, items(it), *start),
    "functools.partial": partial,
    "itertools.product": lambda *each: items(itertools.product(*map(items, each))),
    "os.getenv": lambda name, default=None: default,
    "os.environ.get": lambda name, default=None: default,
    "triton.cdiv": _formula("ceil_div"),
    "triton.next_power_of_2": _formula("next_power_of_two"),
    "triton.Config": _config,
    "triton.language.constexpr": lambda it: it,
    "triton.runtime.driver.active.utils.get_device_properties": lambda *_: dict(CARD),
    "triton.runtime.driver.active.get_current_target": lambda: Record(
        "target", {"backend": "cuda", "arch": 80}
    ),
    **{f"triton.language.{own}": DType(name) for name, own in LANGUAGE_TYPES.items()},
    **{f"torch.{name}": DType(name) for name in ELEMENTS},
    **{f"torch.{own}": DType(name) for own, name in tensors.CASTS.items()},
    "torch.Size": tensors.shape_of,
    "torch.finfo": _limits,
    "torch.iinfo": _limits,
    "torch.arange": _arange,
    "torch.is_tensor": lambda it: _isinstance(it, Record("Tensor", {})),
    "torch.device": lambda *_: tensors.Device,
    "torch.version.hip": None,
    "torch.cuda.is_available": lambda: True,
    "torch.cuda.get_device_name": lambda *_: CARD["name"],
    "torch.cuda.get_device_capability": lambda *_: (CARD["major"], CARD["minor"]),
    "torch.cuda.get_device_properties": lambda *_: Record("card", CARD),
    **{
        f"torch.{name}": lambda it, *given, _method=method, **rest: _method(
            tensors.as_tensor(it), *given, **rest
        )
        for name, method in tensors.METHODS.items()
        if name not in tensors.CASTS and name not in ("cuda", "cpu")
    },
}
for _how in ("empty", "zeros", "ones", "full", "rand", "randn"):
    LIBRARY[f"torch.{_how}"] = partial(tensors.made, _how, DType("float32"))
    LIBRARY[f"torch.{_how}_like"] = partial(tensors.made_like, _how)

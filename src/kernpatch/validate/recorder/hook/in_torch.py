"""With no GPU, the project's code is told that there is one, and its "cuda" tensors lie in the host's memory."""

from __future__ import annotations

import sys
from contextlib import ContextDecorator
from functools import wraps
from types import SimpleNamespace
from typing import Any, Callable  # noqa: UP035

from . import has_no_gpu

CAPABILITY = (8, 9)  # the newest card whose instructions the CPU backend has
SHARED_BYTES = 99 << 10
MULTIPROCESSORS = 8
_MAKERS = (
    "arange as_tensor asarray empty empty_like empty_strided eye full full_like linspace logspace normal ones "
    "ones_like rand rand_like randint randint_like randn randn_like randperm scalar_tensor tensor tril_indices "
    "triu_indices zeros zeros_like set_default_device"
)
_METHODS = "to new_empty new_full new_ones new_tensor new_zeros"


class _Nothing(ContextDecorator):
    def __init__(self, *given: Any, **named: Any) -> None:
        pass

    def __enter__(self) -> None:
        pass

    def __exit__(self, *given: Any) -> None:
        pass


class _Generators(type):
    """Stands for PyTorch's class, which takes no other `__new__`."""

    real: type

    def __call__(cls, device: Any = "cpu") -> Any:
        return cls.real("cpu")

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.real)


def _on_the_host(value: Any) -> Any:
    is_card = (
        value.partition(":")[0] == "cuda"
        if isinstance(value, str)
        else getattr(value, "type", None) == "cuda"
    )
    return "cpu" if is_card else value


def _moved(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def moved(*given: Any, **named: Any) -> Any:
        for key in named.keys() & {"device", "device_type", "map_location"}:
            named[key] = "cpu" if isinstance(named[key], int) else _on_the_host(named[key])
        if named.get("pin_memory"):
            named["pin_memory"] = False
        if function.__name__ == "to" and given[1:] and type(given[1]) is int:
            given = (given[0], "cpu", *given[2:])
        return function(*map(_on_the_host, given), **named)

    return moved


def _for_the_project(answer: Any, own: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch itself must know the truth, or it would go on to call CUDA."""

    @wraps(own)
    def asked(*given: Any, **named: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        return own(*given, **named) if caller.partition(".")[0] in ("torch", "triton") else answer

    return asked


def patch(torch: Any) -> None:
    if not has_no_gpu():
        return
    for name in _MAKERS.split():
        setattr(torch, name, _moved(getattr(torch, name)))
    for name in _METHODS.split():
        setattr(torch.Tensor, name, _moved(getattr(torch.Tensor, name)))
    torch.nn.Module.to = _moved(torch.nn.Module.to)
    torch.Tensor.cuda = torch.nn.Module.cuda = lambda self, *given, **named: self
    torch.Tensor.pin_memory = torch.Tensor.cuda
    torch.load = _moved(torch.load)
    torch.autocast.__init__ = _moved(torch.autocast.__init__)

    torch.Generator = _Generators("Generator", (), {"real": torch.Generator})
    torch.Tensor.is_cuda = property(_for_the_project(True, lambda self: False))
    card = SimpleNamespace(
        name="kernpatch's CPU backend",
        major=CAPABILITY[0],
        minor=CAPABILITY[1],
        multi_processor_count=MULTIPROCESSORS,
        total_memory=16 << 30,
        warp_size=32,
    )
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_capability": CAPABILITY,
        "get_device_properties": card,
        "get_device_name": card.name,
        "set_device": None,
        "synchronize": None,
        "mem_get_info": (card.total_memory, card.total_memory),
        "reset_peak_memory_stats": None,
        "max_memory_allocated": 0,
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, _for_the_project(answer, getattr(torch.cuda, name)))
    torch.cuda.device = _Nothing

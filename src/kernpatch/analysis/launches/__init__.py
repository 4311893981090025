"""Where kernels are launched, in CUDA, Rust and Python, and with what."""

from kernpatch.analysis.launches.cuda_names import launch_bounds
from kernpatch.analysis.launches.index import (
    each_launch_of,
    host_files,
    in_module,
    kernels_of,
    launches_by_address,
    launches_in,
    launches_of,
    launches_sighted,
    launches_without_shared,
    loads_in,
    may_launch_by_address,
)
from kernpatch.analysis.launches.triton import TritonCall, TritonUses, triton_uses
from kernpatch.analysis.launches.types import (
    Argument,
    ElementSize,
    Hints,
    Launch,
    Load,
    Question,
    SharedSize,
    Value,
)
from kernpatch.analysis.launches.untraced import unread_uses, untraced_uses
from kernpatch.model.arithmetic import evaluate

__all__ = [
    "Argument",
    "ElementSize",
    "Hints",
    "Launch",
    "Load",
    "Question",
    "SharedSize",
    "TritonCall",
    "TritonUses",
    "Value",
    "each_launch_of",
    "evaluate",
    "host_files",
    "in_module",
    "kernels_of",
    "launch_bounds",
    "launches_by_address",
    "launches_in",
    "launches_of",
    "launches_sighted",
    "launches_without_shared",
    "loads_in",
    "may_launch_by_address",
    "triton_uses",
    "unread_uses",
    "untraced_uses",
]

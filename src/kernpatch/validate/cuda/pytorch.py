"""The installed PyTorch's headers, and which of them device code needs. PyTorch is never imported."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from kernpatch.preprocess.includes import mentions

HEADER = re.compile(r"(torch|ATen|c10|THC|pybind11)/.*")
_ALWAYS = ("c10/util/Half.h", "c10/util/BFloat16.h")
# What `torch/extension.h` and its like bring to device code, by the names that ask for it.
# They take half a minute themselves, and need Python's and cuBLAS's headers.
_BY_NAME = {
    "c10/util/complex.h": r"complex",
    "c10/core/ScalarType.h": r"ScalarType\w*|Float[48]_\w+|q(u?)int\d+",
    "c10/cuda/CUDAMathCompat.h": r"compat",
    "c10/util/MathConstants.h": r"pi",
    "ATen/core/TensorAccessor.h": r"\w*TensorAccessor\w*|\w+PtrTraits",
    "ATen/AccumulateType.h": r"acc_type|AccumulateType",
    "ATen/OpMathType.h": r"opmath_type|OpMathType",
    "ATen/NumericUtils.h": r"_isnan|_isinf|at::(exp|log|log1p|tan)",
    "ATen/ceil_div.h": r"ceil_div|round_up",
    "ATen/cuda/Atomic.cuh": r"gpuAtomic\w+|atomicAdd",
    "ATen/cuda/DeviceUtils.cuh": r"WARP_(SHFL\w*|BALLOT|SYNC)|ACTIVE_MASK|doLdg",
    "ATen/cuda/NumericLimits.cuh": r"at::numeric_limits",
    "ATen/cuda/PhiloxUtils.cuh": r"PhiloxCudaState|philox",
    "ATen/cuda/detail/TensorInfo.cuh": r"TensorInfo|IndexToOffset",
    "ATen/cuda/detail/KernelUtils.h": r"CUDA_NUM_THREADS",
}
_FOR_THE_HOST = re.compile(r"ATen/(ATen|Functions|cuda/CUDAContext\w*)\.h|(torch/(?!headeronly)|pybind11/).*")
_DEVICE_CODE = re.compile(rb"__device__|HOST_DEVICE|C10_DEVICE")
# PyTorch builds extensions with these. Without them, `a < b` is ambiguous for its half types.
NO_OPERATORS = [
    f"-D__CUDA_NO_{it}__"
    for it in ("HALF_OPERATORS", "HALF_CONVERSIONS", "HALF2_OPERATORS", "BFLOAT16_CONVERSIONS")
]
_NATIVE_HALF = re.compile(r"(__)?(half|nv_bfloat16)2?")


def include_dir(root: Path, named: Sequence[str] = ()) -> Path | None:
    """Among the `named` include folders, else in this Python, the active environment or the project's own."""
    folders = (folder for it in (map(root.joinpath, named), _installed(root)) for folder in it)
    return next((it.absolute() for it in folders if os.path.isfile(it / _ALWAYS[0])), None)


def _installed(root: Path) -> Iterator[Path]:
    if (found := find_spec("torch")) and found.origin:
        yield Path(found.origin).parent / "include"
    prefixes = [Path(sys.prefix)]
    prefixes += [Path(os.environ[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if os.environ.get(name)]
    prefixes += [root / ".venv", root / "venv"]
    prefixes += [Path(python).parents[1] for python in [shutil.which("python3")] if python]
    for prefix in prefixes:
        yield from sorted(prefix.glob("lib/python3*/*-packages/torch/include"))
        yield prefix / "include"  # conda keeps them here


def includes(
    folder: Path, names: frozenset[str], included: Iterable[str], clashes: Callable[[Path], bool]
) -> list[str]:
    """The directives for code that uses `names`, in a file that includes the headers `included`."""
    headers = [*_ALWAYS]
    asked = (it for it, pattern in _BY_NAME.items() if any(map(re.compile(pattern).fullmatch, names)))
    headers += [it for it in asked if not clashes(folder / it)]
    headers += [it for name in included if HEADER.fullmatch(name) for it in _for_the_device(folder, name)]
    lines = ["#define C10_CUDA_NO_CMAKE_CONFIGURE_FILE"]  # a build for the CPU lacks that file
    lines.append("#define protected public")  # an accessor's fields are part of the kernel's signature
    lines += [f"#include <{it}>" for it in dict.fromkeys(headers) if (folder / it).is_file()]
    return [*lines, "#undef protected", "namespace at {} namespace torch { using namespace at; }"]


def defines(names: frozenset[str]) -> list[str]:
    """None for code that computes with CUDA's half types: its build must have taken them back."""
    return [] if any(map(_NATIVE_HALF.fullmatch, names)) else NO_OPERATORS


@cache
def _for_the_device(folder: Path, header: str) -> list[str]:
    """The header if it has device code. If it also needs the host's libraries, such parts of it as do not."""
    if _FOR_THE_HOST.fullmatch(header) or not (folder / header).is_file():
        return []
    if any(map(_FOR_THE_HOST.fullmatch, _reached(folder, header))):
        parts = (it for it in _included(folder, header) if header not in _reached(folder, it))
        return [it for part in parts for it in _for_the_device(folder, part)]
    return [header] * (header.endswith(".cuh") or bool(_DEVICE_CODE.search((folder / header).read_bytes())))


def _reached(folder: Path, header: str) -> list[str]:
    found = [header]
    for name in found:
        if not _FOR_THE_HOST.fullmatch(name):
            found += [it for it in _included(folder, name) if it not in found]
    return found


@cache
def _included(folder: Path, header: str) -> list[str]:
    data = (folder / header).read_bytes() if (folder / header).is_file() else b""
    return [it.name for it in mentions(data) if it.starts_line and HEADER.fullmatch(it.name)]

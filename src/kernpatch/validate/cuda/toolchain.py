"""The compilers and CUDA headers on this machine."""

import os
import re
import shutil
import site
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from kernpatch.validate.extra import OLDEST_ARCH

_INSTALL = "install kernpatch[validate], kernpatch[cuda12] or kernpatch[cuda13]"


@dataclass(frozen=True)
class Toolchain:
    nvrtc: str | None  # its version
    problem: str | None  # why nothing can be compiled, or what is missing for some kernels
    include_dirs: tuple[Path, ...]
    nvcc: Path | None
    nvcc_include_dirs: tuple[Path, ...]  # it may be of another release than NVRTC

    @property
    def oldest_arch(self) -> int:
        return OLDEST_ARCH.get(self.version[0], 75)

    @property
    def version(self) -> tuple[int, int]:
        major, _, minor = (self.nvrtc or "13.0").partition(".")
        return int(major), int(minor)

    def has(self, header: str) -> bool:
        return _has(self.include_dirs, header)


@cache
def _has(folders: tuple[Path, ...], header: str) -> bool:
    return any((folder / header).is_file() for folder in folders)


@cache
def toolchain() -> Toolchain:
    nvrtc, problem = _nvrtc()
    major = int(nvrtc.partition(".")[0]) if nvrtc else None
    nvcc = _nvcc(major)
    folders = _include_dirs(major, nvcc)
    if not problem and not folders:
        problem = f"the CUDA headers (cuda_fp16.h) were not found: {_INSTALL}, or set CUDA_HOME"
    other = _major(nvcc.parents[1] / "include") if nvcc else major
    return Toolchain(nvrtc, problem, folders, nvcc, folders if other == major else _include_dirs(other, nvcc))


def _nvrtc() -> tuple[str | None, str | None]:
    try:
        from cuda.bindings import nvrtc

        _, major, minor = nvrtc.nvrtcVersion()
    except ImportError:
        return None, f"NVRTC is not installed: {_INSTALL}"
    except (RuntimeError, OSError) as error:
        return None, f"NVRTC did not load ({str(error).splitlines()[0]}): {_INSTALL}"
    return f"{major}.{minor}", None


def _wheels() -> list[Path]:
    """The `nvidia` folders, into which NVIDIA's wheels unpack."""
    places = dict.fromkeys((*sys.path, site.getusersitepackages()))
    return [folder for place in places if (folder := Path(place, "nvidia").absolute()).is_dir()]


def _toolkits() -> Iterator[Path]:
    for name in ("CUDA_HOME", "CUDA_PATH"):
        if os.environ.get(name):
            yield Path(os.environ[name])
    if found := shutil.which("nvcc"):
        yield Path(found).resolve().parents[1]
    yield Path("/usr/local/cuda")


def _nvcc(major: int | None) -> Path | None:
    """That of NVRTC's release, if there is one."""
    homes = [*(home for wheels in _wheels() for home in sorted(wheels.glob("cu[0-9]*"))), *_toolkits()]
    homes = [home for home in homes if os.access(home / "bin/nvcc", os.X_OK)]
    return min(homes, key=lambda home: _major(home / "include") != major) / "bin/nvcc" if homes else None


def _include_dirs(major: int | None, nvcc: Path | None) -> tuple[Path, ...]:
    """One folder for each part of the headers. Wheels come first, and the parts may be spread over several."""
    homes = []
    for wheels in _wheels():
        homes += [wheels / f"cu{major}", *(wheels / f"cuda_{part}" for part in ("runtime", "nvcc", "cccl"))]
        homes.append(wheels / "curand")
    homes += [*_toolkits(), *([nvcc.parents[1]] if nvcc else []), Path(sys.prefix)]
    folders = [folder for home in homes for folder in (home / "include", *home.glob("targets/*/include"))]
    folders = [folder for folder in folders if major is None or _major(folder) in (None, major)]
    folders = [inner for folder in folders for inner in (folder, folder / "cccl")]
    if (cupy := find_spec("cupy")) and cupy.origin:
        bundled = Path(cupy.origin).parent / "_core/include/cupy/_cccl"
        folders += [bundled / part for part in ("libcudacxx", "cub", "thrust")]
    parts = (
        "cuda_fp16.h",
        "crt/mma.h",
        "cuda/std/limits",
        "cub/cub.cuh",
        "thrust/version.h",
        "curand_kernel.h",
    )
    found = [next((folder for folder in folders if (folder / part).is_file()), None) for part in parts]
    return tuple(dict.fromkeys(folder for folder in found if folder)) if found[0] else ()


def _major(folder: Path) -> int | None:
    header = folder / "cuda_runtime_api.h"
    found = re.search(rb"define\s+CUDART_VERSION\s+(\d+)", header.read_bytes()) if header.is_file() else None
    return int(found[1]) // 1000 if found else None

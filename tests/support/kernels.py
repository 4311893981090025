"""Compiles small CUDA kernels with NVRTC and launches them, for the backends' tests."""

from functools import cache

import numpy as np

from kernpatch.validate.backends.protocol import Buffer, Launch, Value


@cache
def compile_ptx(source, arch=80):
    from cuda.bindings import nvrtc
    from cuda.pathfinder import find_nvidia_header_directory

    folders = {find_nvidia_header_directory(name) for name in ("cudart", "cccl", "nvcc")} - {None}
    options = [
        f"-arch=compute_{arch}",
        "-lineinfo",
        "-std=c++17",
        *(f"-I{folder}" for folder in sorted(folders)),
    ]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"/k.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
    size, get = (
        (nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        if status
        else (nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    )
    text = b" " * size(program)[1]
    get(program, text)
    assert not status, text.decode()
    return text[:-1].decode()


def _dimensions(size):
    return (*np.atleast_1d(size).tolist(), 1, 1)[:3]


def _argument(name, given):
    if isinstance(given, Buffer | Value):
        return given
    if isinstance(given, np.ndarray):
        return Buffer(name, given)
    return Value({int: np.int32, float: np.float32}.get(type(given), lambda x: x)(given).tobytes())


def launch(source, grid=1, block=32, shared=0, seconds=10.0, symbols=None, **args):
    """The kernel is named `k`; `KERNEL` stands for all that precedes its parameters."""
    ptx = compile_ptx(source.replace("KERNEL", 'extern "C" __global__ void k'))
    given = [_argument(*pair) for pair in args.items()]
    return Launch(
        ptx,
        "k",
        _dimensions(grid),
        _dimensions(block),
        shared,
        given,
        None,
        {name: Value(it) for name, it in (symbols or {}).items()},
        seconds,
    )


def floats(size):
    """Whole numbers, so that sums are exact in any order."""
    return (np.arange(size) * 7 % 13 + 1).astype(np.float32)


def zeros(size, dtype=np.float32):
    return np.zeros(size, dtype)

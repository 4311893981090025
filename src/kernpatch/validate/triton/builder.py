"""Binaries of Triton kernels. Each is compiled in a process of its own, since Triton may abort."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import TypeVar

from kernpatch.analysis.host.modules import Jit, Unloadable
from kernpatch.model.errors import KernpatchError
from kernpatch.validate.cases.layout import dtype_of
from kernpatch.validate.cuda.ptx import compiled_lines
from kernpatch.validate.cuda.types import Binary, BuildError, CType, Parameter, Tiling
from kernpatch.validate.extra import install_command
from kernpatch.validate.supervise import OutOfTime, supervised
from kernpatch.validate.triton.ptx import ENTRY
from kernpatch.validate.triton.types import ELEMENTS, Argument, Compiled, Rejected, Signature

T = TypeVar("T")
GAVE_UP = ("Triton crashed", "Triton did not finish")
_SECONDS = 120
_IMPORTING = threading.Lock()


def missing_triton() -> str | None:
    return None if find_spec("triton") else f"Triton is not installed: {install_command('triton')}"


@cache
def _compiler() -> Callable[[Jit, Signature, bool], Compiled]:
    """Triton's first compile starts by hashing its own library. Done here, the forked processes are spared that."""
    from kernpatch.validate.triton.compile import compile_kernel  # it needs Triton

    with suppress(ImportError):
        from triton.runtime.cache import triton_key

        triton_key()
    return compile_kernel


def apart(work: Callable[[], T], seconds: float) -> T:
    """Raises `OutOfTime`, and `KernpatchError` if Triton takes the process down."""

    def quietly(tell: Callable[[T], None]) -> None:
        if sys.platform == "linux":  # where it is forked; Triton prints a failed pass with all its input
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        tell(work())

    heard: list[T | None] = []
    supervised(quietly, heard.append, seconds)
    return next(it for it in heard if it is not None)


def build(kernel: Jit, signature: Signature, twin: bool) -> Binary | BuildError:
    with _IMPORTING:
        compile_kernel = _compiler()
    try:
        made = apart(lambda: compile_kernel(kernel, signature, twin), _SECONDS)
    except Unloadable as problem:
        return BuildError("twin" if twin else "headers", str(problem))
    except Rejected as error:
        return BuildError(
            "twin" if twin else "compile", f"{kernel.module.path}:{error.line or kernel.node.lineno}: {error}"
        )
    except (OutOfTime, KernpatchError) as problem:
        return BuildError("headers", GAVE_UP[isinstance(problem, OutOfTime)])
    known = kernel.module.modules.paths
    lines = {path: numbers for path, numbers in compiled_lines(made.ptx).items() if path in known}
    parameters = tuple(_parameter(it, twin) for it in signature.arguments)
    return Binary(made.ptx, ENTRY, parameters, lines, tiling=Tiling(made.threads, made.shared, made.marks))


def _parameter(argument: Argument, twin: bool) -> Parameter:
    dtype = "float64" if twin and "float" in argument.dtype else argument.dtype
    scalar = CType("scalar", ELEMENTS[dtype], dtype_of(dtype).itemsize, dtype)
    return Parameter(
        argument.name,
        CType("pointer", f"*{scalar.spelling}", 8, element=scalar) if argument.pointer else scalar,
    )

"""From a kernel's syntax tree to PTX, with no GPU. Triton may abort, so call it in a process of its own."""

import ast
import io
import re
import tempfile
from contextlib import redirect_stdout
from typing import NamedTuple

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from kernpatch.validate.triton.load import Module, Unloadable
from kernpatch.validate.triton.signature import Signature

_ARCH = 89  # the first with all of the 8-bit floats
_LOCATION = re.compile(r'loc\("[^"]*?\d+:([^"]+)":(\d+):')


class Compiled(NamedTuple):
    ptx: str
    lines: frozenset[tuple[str, int]]  # those that gave code under these constexprs


class Rejected(Exception):
    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line  # in the kernel's own file


def compile_kernel(module: Module, kernel: ast.FunctionDef, signature: Signature) -> Compiled:
    """Raises `Rejected`, or `Unloadable`."""
    try:
        source = ASTSource(module.jit(kernel), signature.types, signature.constexprs)
        with tempfile.TemporaryDirectory(prefix="kernpatch-") as scratch, triton.knobs.cache.scope():
            triton.knobs.cache.dir = scratch
            with redirect_stdout(io.StringIO()):  # it prints a module that does not verify
                stages = dict(triton.compile(source, target=GPUTarget("cuda", _ARCH, 32)).asm)
    except (Unloadable, OSError, MemoryError) as error:
        raise Unloadable(str(error)) from None
    except Exception as error:  # its passes raise anything
        line = getattr(getattr(error, "node", None), "lineno", None)
        raise Rejected(_cause(error), line and kernel.lineno + line - 1) from None
    return Compiled(stages["ptx"], frozenset((p, int(n)) for p, n in _LOCATION.findall(stages["ttir"])))


def _cause(error: BaseException) -> str:
    """An error in a helper is wrapped once for each call."""
    while error.__cause__:
        error = error.__cause__
    text = getattr(error, "error_message", None) or str(error) or type(error).__name__
    return " ".join(text.split())[:300]

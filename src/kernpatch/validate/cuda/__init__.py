"""The CUDA front end: from a snapshot of a repository to the PTX of one kernel."""

from kernpatch.validate.cuda.builder import Builder
from kernpatch.validate.cuda.ptx import same_code
from kernpatch.validate.cuda.toolchain import Toolchain, toolchain
from kernpatch.validate.cuda.types import (
    Binary,
    BuildError,
    BuildOptions,
    KernelRef,
)

__all__ = [
    "Binary",
    "BuildError",
    "BuildOptions",
    "Builder",
    "KernelRef",
    "Toolchain",
    "same_code",
    "toolchain",
]

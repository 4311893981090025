"""From a snapshot of a repository to the PTX of one kernel, and from a change to the kernels it reaches."""

from kernpatch.validate.build.builder import Builder
from kernpatch.validate.build.ptx import same_code
from kernpatch.validate.build.toolchain import Toolchain, toolchain
from kernpatch.validate.build.types import Binary, BuildError, BuildOptions, KernelRef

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

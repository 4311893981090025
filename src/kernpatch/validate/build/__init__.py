"""From a snapshot of a repository to the PTX of one kernel, and from a change to the kernels it reaches."""

from kernpatch.validate.build.builder import Builder
from kernpatch.validate.build.change.compare import changes
from kernpatch.validate.build.change.reach import reach
from kernpatch.validate.build.change.retouched import retouched
from kernpatch.validate.build.ptx import same_code
from kernpatch.validate.build.toolchain import Toolchain, toolchain
from kernpatch.validate.build.types import (
    Binary,
    BuildError,
    BuildOptions,
    Change,
    KernelRef,
    Reach,
    Reached,
    Unreached,
)

__all__ = [
    "Binary",
    "BuildError",
    "BuildOptions",
    "Builder",
    "Change",
    "KernelRef",
    "Reach",
    "Reached",
    "Toolchain",
    "Unreached",
    "changes",
    "reach",
    "retouched",
    "same_code",
    "toolchain",
]

"""Whether an `#if` arm is compiled for a given toolkit."""

from kernpatch import Document
from kernpatch.analysis.targets import Target

_HIP = r"(?!.*VERSION).*(HIP|ROCM|AMD).*"
_CUDA_13 = {
    "CUDA_VERSION": 13000,
    "CUDART_VERSION": 13000,
    "__CUDACC_VER_MAJOR__": 13,
    "__CUDACC_VER_MINOR__": 0,
}
_CUDA_13 |= {"CUB_VERSION": 300000, "THRUST_VERSION": 300000, "CCCL_VERSION": 3000000, "__CUDACC__": 1}
_CUDA_13 |= {f"{library}_MAJOR_VERSION": 3 for library in ("CUB", "THRUST", "CCCL")}


def excludes_cuda_13(document: Document, offset: int) -> str | None:
    """The condition that keeps CUDA 13 from compiling `offset`, if there is one."""
    arm = Target(_CUDA_13, off=_HIP).excluding(document, offset)
    return f"#{arm.keyword} {arm.condition}" if arm else None


def excludes_hip(document: Document, offset: int) -> bool:
    return Target({}, on=_HIP).excluding(document, offset) is not None

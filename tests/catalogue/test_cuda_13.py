import subprocess
import sys

import pytest

from kernpatch.testing import assert_rewrites, assert_unchanged, run
from support.nvcc import compile_with_nvcc

STEP = "cuda-13"
PORTABLE = """#include <cub/block/block_reduce.cuh>
#include <cub/iterator/counting_input_iterator.cuh>
#include <cub/iterator/transform_input_iterator.cuh>
#include <cub/iterator/constant_input_iterator.cuh>
#include <cub/iterator/discard_output_iterator.cuh>
#include <thrust/functional.h>
using cub::Difference;
struct Half : public thrust::unary_function<int, float> {  // é
  __host__ __device__ float operator()(int v) const { return v * 0.5f; }
};
__device__ int pick(cub::Int2Type<2>) { return 2; }
__global__ void k(float* y, int n, unsigned m) {
  using Reduce = cub::BlockReduce<float, 64>;
  __shared__ Reduce::TempStorage room;
  cub::CountingInputIterator<int> count(0);
  cub::TransformInputIterator<float, Half, cub::CountingInputIterator<int>> halves(count, Half());
  y[0] = Reduce(room).Reduce(halves[threadIdx.x], cub::Max{}) + cub::FpLimits<float>::Lowest();
  cub::CTA_SYNC();
  y[1] = Reduce(room).Reduce(y[2], ::cub::Sum()) + cub::Min()(y[3], y[4]) + *cub::ConstantInputIterator<int>(n);
  y[2] = CUB_MAX(n, m) + CUB_QUOTIENT_CEILING(n + 1, 4) + CUB_ROUND_UP_NEAREST(n, 4) + pick(cub::Int2Type<2>());
  y[3] = cub::WARP_BALLOT(n > 1, m) + cub::Equality()(n, 2);
  *cub::DiscardOutputIterator<>() = Difference()(n, 1);
  cub::Swap(y[4], y[5]);
}
"""
RECENT = """#include <thrust/optional.h>
__global__ void j(int* y) {
  thrust::optional<int> none = thrust::nullopt;
  y[cub::LaneId()] = cub::LaneMaskLt() + cub::DivideAndRoundUp(y[0], 4) + cub::max(y[1], none.value_or(1));
}
"""


def rewritten(code, **options):
    result = run(STEP, code, **options)
    assert (result.errors, result.skipped, result.findings) == ([], [], [])
    assert_rewrites(STEP, code, result.text, **options)
    return result.text


@pytest.mark.slow
@pytest.mark.parametrize(("code", "cuda12"), [(PORTABLE + RECENT, False), (PORTABLE, True)])
def test_the_result_compiles_with_cccl_3(tmp_path, code, cuda12):
    with pytest.raises(AssertionError):
        compile_with_nvcc(code, tmp_path)
    compile_with_nvcc(rewritten(code, cuda12=cuda12), tmp_path)


@pytest.mark.toolchain
def test_with_the_option_the_result_compiles_with_cccl_2_as_well(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", tmp_path / "old"]
    subprocess.run([*pip, "nvidia-cuda-cccl-cu12==12.6.77"], check=True)
    old = [
        "-I",
        tmp_path / "old/nvidia/cuda_cccl/include",
        "-DCUB_DISABLE_NAMESPACE_MAGIC",
        "-DCUB_IGNORE_NAMESPACE_MAGIC_ERROR",
    ]
    compile_with_nvcc(rewritten(PORTABLE, cuda12=True), tmp_path, *old)


def test_arguments_are_reordered_where_the_replacement_wants_them_so():
    text = rewritten(PORTABLE)
    assert "thrust::transform_iterator<Half, thrust::counting_iterator<int>, float, float>" in text
    assert "__ballot_sync(m, n > 1)" in text
    assert "struct Half {  // é" in text


def test_names_are_found_under_using_namespace():
    code = (
        "#include <cuda/std/functional>\nusing namespace cub;\nvoid f() { r.Reduce(v, Sum()); r.Sum(v); }\n"
    )
    assert_rewrites(STEP, code, code.replace("Sum()", "::cuda::std::plus<>()"))


@pytest.mark.parametrize(
    "code",
    [
        "void f() { cub::WarpReduce<float>(t).Sum(v); my::cub::Max(); hipcub::Sum(); }  // cub::Sum\n",
        "using namespace cub;\nstruct Max {};\nvoid f() { r.Reduce(v, Max()); max(1, 2); }\n",
    ],
)
def test_look_alikes_stay(code):
    assert not assert_unchanged(STEP, code).skipped


def test_refusals_and_findings():
    assert_unchanged(STEP, "namespace cub = hipcub;\nusing Two = cub::Int2Type<2>;\n", refused="hipCUB")
    assert_unchanged(STEP, "void f() { RUN(cub::Int2Type<2>()); }\n", refused="comma")
    assert_unchanged(STEP, "using cub::CountingInputIterator;\n", refused="`using` declaration")
    assert_unchanged(STEP, "int f() { return CUB_MAX(CUB_MIN(a, b), c); }\n", cuda12=True, refused="repeated")
    assert_unchanged(STEP, "int f() { return cub::LaneId(); }\n", cuda12=True, refused="CUDA 12.0 lacks")
    assert_unchanged(STEP, "int f() { return CUB_MAX(i++, 2); }\n", cuda12=True, refused="repeated")
    (finding,) = assert_unchanged(STEP, "cub::GridBarrier barrier;\n").findings
    assert "cooperative groups" in finding.message


@pytest.mark.parametrize(
    ("opening", "compiled"),
    [
        ("#if CUDART_VERSION >= 11070", True),
        ("#if !defined(USE_HIP) && defined(FAST)", True),
        ("#ifdef USE_ROCM\n#else", True),
        ("#if defined(__CUDA_ARCH__) && (__CUDA_ARCH__ < 800 || CUDA_VERSION < 11000)", True),
        ("#if defined(FAST) && __CUDACC_VER_MAJOR__ < 13", False),
        ("#if CUB_VERSION >= 200800\n#else", False),
        ("#ifdef __HIP_PLATFORM_AMD__", False),
        ("#if CUDA_VERSION >= 13000\n#define NEW 1\n#else\n#define NEW 0\n#endif\n#if NEW\n#else", False),
        ("#ifndef NEW\n#define NEW 1\n#endif\n#if NEW\n#else", True),
    ],
)
def test_only_arms_that_cuda_13_compiles_change(opening, compiled):
    code = f"#include <cuda/std/functional>\n{opening}\nusing Add = cub::Sum;\n#endif\n"
    assert_rewrites(STEP, code, code.replace("cub::Sum", "::cuda::std::plus<>") if compiled else code)


def test_code_shared_with_hipcub_gets_thrusts_names_and_cudas_own_arm_a_guarded_header():
    text = rewritten(
        "#ifndef USE_ROCM\n#include <cub/cub.cuh>\nusing Top = cub::Max;\n#else\n#include <hipcub/hipcub.hpp>\n#endif\n"
        "using Add = cub::Sum;\n"
    )
    assert (
        "#ifndef USE_ROCM\n#include <cuda/functional>\n#include <cub/cub.cuh>\nusing Top = ::cuda::maximum<>;"
        in text
    )
    assert "using Add = thrust::plus<void>;" in text

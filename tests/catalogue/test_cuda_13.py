import re
import subprocess
import sys
from pathlib import Path

import pytest

from kernpatch.testing import assert_rewrites, assert_unchanged, run
from kernpatch.validate.cuda import toolchain
from kernpatch_codemods.cuda_13 import cccl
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
  y[cub::LaneId()] = cub::LaneMaskLt() + cub::DivideAndRoundUp(y[0], 4) + cub::max(y[1], 1u) + none.value_or(1);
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


NEW = [*cccl.PORTABLE.values(), *cccl.RECENT.values(), *cccl.WITH_HIP.values()]
NEW_HEADERS = sorted({new.header for new in NEW if new.header} | {new for new, _ in cccl.HEADERS.values()})


def present(headers, folders):
    return {name for name in headers if any((Path(folder) / name.strip("<>")).exists() for folder in folders)}


def test_the_toolkit_has_the_new_headers_and_none_of_the_old():
    folders = toolchain().include_dirs
    assert present(NEW_HEADERS, folders) == set(NEW_HEADERS)
    assert not present([*cccl.HEADERS, *cccl.HEADER_ADVICE], folders)


@pytest.mark.toolchain
@pytest.mark.parametrize("wheel", ["nvidia-cuda-cccl-cu12==12.9.27", "nvidia-cuda-cccl==13.0.50"])
def test_the_oldest_promised_toolkits_have_the_new_headers(tmp_path, wheel):
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", "--target", tmp_path, wheel], check=True
    )
    folders = [cub.parent.parent for cub in tmp_path.rglob("cub.cuh")]
    assert present(NEW_HEADERS, folders) == set(NEW_HEADERS)


@pytest.mark.slow
def test_the_compiler_knows_each_replacement_and_no_removed_name(tmp_path):
    """One line for each name: those of the old names must be exactly the lines with errors."""
    old = sorted({*cccl.PORTABLE, *cccl.RECENT, *cccl.ADVICE})
    new = sorted({new.text.partition("<")[0] for new in NEW if "::" in new.text})
    extra = [
        "<cub/cub.cuh>",
        "<thrust/tuple.h>",
        "<thrust/type_traits/logical_metafunctions.h>",
        "<thrust/sort.h>",
    ]
    lines = [f"#include {header}" for header in (*extra, *NEW_HEADERS)]
    lines += [f"#ifdef {name}\n#error {name} exists\n#endif" for name in old if "::" not in name]
    lines += [f"namespace n{i} {{ using {name}; }}" for i, name in enumerate(old + new) if "::" in name]
    with pytest.raises(AssertionError) as failure:
        compile_with_nvcc("\n".join(lines) + "\n", tmp_path)
    code = "\n".join(lines).split("\n")
    wrong = {code[int(line) - 1] for line in re.findall(r"code\.cu\((\d+)\): error", str(failure.value))}
    assert {line.split()[-2].rstrip(";") for line in wrong} == {name for name in old if "::" in name}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("CUB_MAX(x[i], 0.0f)", "(0.0f > x[i] ? 0.0f : x[i])"),
        ("CUB_MIN(f(a), b + 1)", "((b + 1) < f(a) ? (b + 1) : f(a))"),
        ("cub::max(n, 1u)", "(n < 1u ? 1u : n)"),
        ("cub::Max()(a, b)", "(b > a ? b : a)"),
        ("cub::Min{}(a, b)", "(b < a ? b : a)"),
        ("CUB_QUOTIENT_CEILING(n, 4)", "((n + 4 - 1) / 4)"),
        ("max(CUB_MAX(a, b), c)", "max((b > a ? b : a), c)"),
    ],
)
def test_comparisons_and_quotients_are_written_out(before, after):
    assert_rewrites(STEP, f"int f() {{ return {before}; }}\n", f"int f() {{ return {after}; }}\n")


def test_a_removed_header_goes_with_its_names_or_stays_with_them():
    code = "#include <thrust/type_traits/void_t.h>\nusing Nothing = thrust::void_t<int>;\n"
    assert rewritten(code) == "#include <cuda/std/type_traits>\nusing Nothing = ::cuda::std::void_t<int>;\n"
    code = (
        "#include <cub/iterator/counting_input_iterator.cuh>\ncub::CountingInputIterator<int, long> count;\n"
    )
    assert_unchanged(STEP, code, refused="needs it")
    (finding,) = assert_unchanged(STEP, "#include <thrust/async/copy.h>\n").findings
    assert "par_nosync" in finding.message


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
    for alias in ("check RUN", "check(...) RUN(__VA_ARGS__)"):
        assert_unchanged(
            STEP, f"#define {alias}\nvoid f() {{ check(cub::Int2Type<2>()); }}\n", refused="comma"
        )
    assert_unchanged(STEP, "using cub::CountingInputIterator;\n", refused="`using` declaration")
    assert_unchanged(STEP, "int f() { return CUB_MAX(CUB_MIN(a, b), c); }\n", cuda12=True, refused="repeated")
    assert_unchanged(STEP, "int f() { return cub::LaneId(); }\n", cuda12=True, refused="CUDA 12.0 lacks")
    assert_unchanged(STEP, "int f() { return CUB_MAX(i++, 2); }\n", cuda12=True, refused="repeated")
    assert_unchanged(STEP, "int f() { return CUB_ROUND_UP_NEAREST(n, a + b); }\n", refused="bracket")
    assert_unchanged(STEP, "auto top = cub::FpLimits<half>::Max();\n", cuda12=True, refused="16-bit")
    assert assert_unchanged(STEP, "#if CUB_MAX(1, 2) > 1\n#endif\n").findings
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

import pytest

from kernpatch.testing import assert_rewrites, assert_unchanged, run

STEP = "check-launches"
MACRO = "#define CHECK(x) do { cudaError_t e = (x); if (e != cudaSuccess) abort(); } while (0)\n"
LAST = "CHECK(cudaGetLastError());"


def host(body, head=MACRO):
    return f"{head}void run(float* y, int n) {{\n{body}\n}}\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("  k<<<1, n>>>(y);  // é", f"  k<<<1, n>>>(y);  // é\n  {LAST}"),
        (
            f"  a<<<1, n>>>(y);\n  b<<<1, n>>>(y);\n  {LAST}",
            f"  a<<<1, n>>>(y);\n  {LAST}\n  b<<<1, n>>>(y);\n  {LAST}",
        ),
        (
            "  switch (n) {\n    case 1:\n      k<1><<<1, n>>>(y);\n      break;\n  }",
            f"  switch (n) {{\n    case 1:\n      k<1><<<1, n>>>(y);\n      {LAST}\n      break;\n  }}",
        ),
        (
            "  if (n)\n    k<<<1, n>>>(y);\n  else\n    stop();",
            f"  if (n) {{\n    k<<<1, n>>>(y);\n    {LAST}\n  }} else\n    stop();",
        ),
        ("  if (n) cudaFree(y); else stop();", "  if (n) CHECK(cudaFree(y)); else stop();"),
    ],
)
def test_checks_are_added(before, after):
    assert_rewrites(STEP, host(before), host(after))


@pytest.mark.parametrize(
    "body",
    [
        f"  switch (n) {{ case 1: a<<<1, n>>>(y); break; default: b<<<1, n>>>(y); }}\n  {LAST}",
        f'  AT_DISPATCH(t, "k", [&] {{ k<<<1, n>>>(y); }});\n  {LAST}',
        "  k<<<1, n>>>(y);\n  cudaError_t e = cudaPeekAtLastError();",
        "  (void)cudaFree(y);\n  auto e = cudaFree(y);\n  pool.cudaFree(y);\n  // cudaFree(y);",
    ],
)
def test_what_is_checked_or_discarded_on_purpose_stays(body):
    assert not assert_unchanged(STEP, host(body)).skipped


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (host("  k<<<1, n>>>(y);", head=""), "no error-check macro"),
        (host("  k<<<1, n>>>(y);", head="") + MACRO, "no error-check macro"),
        (
            host("  cudaFree(y);", "#define CHECK(x) if ((x) != cudaSuccess) puts(cudaGetErrorString(x))\n"),
            "no error",
        ),
        (
            host("  cudaFree(y);", "#define TRY(x) do { if ((x) != cudaSuccess) return 1; } while (0)\n"),
            "no error",
        ),
        (host("  cudaFree(y);", "#define CHECK_CUDA(x) TORCH_CHECK(x.is_cuda())\n"), "no error"),
        (host("  k<<<1, n>>>(y);\n  cudaGetLastError();"), "on purpose"),
        (host("  cudaStreamQuery(0);"), "normal use"),
        (host("  cudaMalloc(&y, n);\n  if (!y) shrink();"), "handles a failure"),
        (MACRO + "struct A { float* y; ~A() { cudaFree(y); } };\n", "destructor"),
        (MACRO + "__global__ void parent(float* y) { k<<<1, 1>>>(y); }\n", "device code"),
    ],
)
def test_refusals(code, reason):
    assert_unchanged(STEP, code, refused=reason)


def test_a_launch_in_a_macro_is_checked_there_unless_its_users_do():
    macro = MACRO + "#define GO(T) k<T><<<1, n>>>(y)\n"
    text = run(STEP, host("  if (n) GO(float); else GO(half);", macro)).text
    assert f"#define GO(T) do {{ k<T><<<1, n>>>(y); {LAST} }} while (0)" in text
    assert_unchanged(STEP, host(f"  GO(float);\n  {LAST}", macro))


def test_the_macro_comes_from_a_header_and_a_braced_one_gets_braces():
    header = "#define gpuErrchk(ans) { gpuAssert((ans), __LINE__); }\nvoid gpuAssert(cudaError_t, int);\n"
    include = '#include "util.h"\n'
    assert_rewrites(
        STEP,
        {"inc/util.h": header, "a.cu": host("  if (n) cudaFree(y); else stop();", include)},
        {"a.cu": host("  if (n) { gpuErrchk(cudaFree(y)); } else stop();", include)},
    )


def test_pytorch_extensions_get_c10s_check():
    head = "#include <torch/extension.h>\n"
    after = host(
        "  k<<<1, n>>>(y);\n  C10_CUDA_KERNEL_LAUNCH_CHECK();", head + "#include <c10/cuda/CUDAException.h>\n"
    )
    assert_rewrites(STEP, host("  k<<<1, n>>>(y);", head), after)


def test_an_option_overrides_and_expect_passes_twice():
    step = {"codemod": STEP, "with": {"macro": "OK", "include": "ok.h"}, "expect": 1}
    after = host("  OK(cudaFree(y));", '#include "ok.h"\n\n' + MACRO)
    assert_rewrites(step, host("  cudaFree(y);"), after)

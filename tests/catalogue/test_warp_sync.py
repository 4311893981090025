import pytest

from kernpatch.testing import assert_rewrites, assert_unchanged

HELPER = "__device__ float down(float v) { return __shfl_down(v, 1); }\n"


def kernel(body):
    head = "__global__ void k(float* y, int n) {\n  int i = blockIdx.x * blockDim.x + threadIdx.x;  // é\n"
    return f"{head}  float v = y[i];\n  {body}\n}}\n"


@pytest.mark.parametrize(
    "body",
    [
        "v = __shfl(v, 0);",
        "if (n > 3 && blockIdx.x) v = __shfl(v, 0, 16);",
        "if (threadIdx.x < 32) v = __shfl(v, 0);",
        "int warp = i / warpSize;\n  if (warp >= n) return;\n  v = __shfl(v, 0);",
        "if (i < n) v = 0;\n  v = __shfl(v, 0);\n  if (i) return;",
        "for (int j = 0; j < n; ++j) { v = __shfl(v, 0); if (v > 0) continue; v = 1; }",
        "if (__shfl(v, 0) > 0) v = 1;",
        "if (threadIdx.x <= 63) v = __shfl(v, 0);",
        "if (__shfl(i, 0) < n) v = __shfl(v, 1);",
    ],
)
def test_a_converged_call_gets_the_full_mask(body):
    assert_rewrites("warp-sync", kernel(body), kernel(body.replace("__shfl(", "__shfl_sync(0xffffffff, ")))


@pytest.mark.parametrize(
    "code",
    [
        kernel("if (i < n) v = __shfl(v, 0);"),
        kernel("if (threadIdx.x < 16) y[0] = 0; else v = __shfl(v, 0);"),
        kernel("if (i >= n) return;\n  v = __shfl(v, 0);"),
        kernel("for (int j = i; j < n; j += 128) v += __shfl(v, 0);"),
        kernel("while (n--) { v = __shfl(v, 0); if (y[i] > v) break; }"),
        kernel("bool on = false;\n  if (v > 0) on = true;\n  if (on) v = __shfl(v, 0);"),
        kernel("n = v > 0 && __any(n);"),
        kernel("CUDA_KERNEL_LOOP(j, n) { v = __shfl(v, 0); }"),
        kernel("int lane;\n  find(lane);\n  if (lane) v = __shfl(v, 0);"),
        "__device__ float f(float v, bool on) { return on ? __shfl(v, 0) : v; }\n",
        "struct W { int id; __device__ float f(float v) { return id ? __shfl(v, 0) : v; } };\n",
        "#define SUM(v, k) for (int d = k; d; d /= 2) v += __shfl_down(v, d);\n" + kernel("SUM(v, i)"),
        HELPER + kernel("if (i & 1) v = down(v);"),
        "#define DOWN(v) __shfl_down(v, 1)\n" + kernel("if (i & 1) v = DOWN(v);"),
    ],
)
def test_a_call_under_divergence_is_reported_with_its_cause(code):
    (finding,) = assert_unchanged("warp-sync", code).findings
    assert "differ within a warp" in finding.related[0].message


def test_a_helper_that_every_thread_calls_is_rewritten():
    code = HELPER + kernel("v = down(v);")
    assert_rewrites("warp-sync", code, code.replace("__shfl_down(", "__shfl_down_sync(0xffffffff, "))


def test_other_vendors_code_and_the_projects_own_names_stay():
    assert_unchanged("warp-sync", {"k.hip": HELPER}, refused="vendor")
    assert_unchanged("warp-sync", "#define __shfl_down(v, d) my(v, d)\n" + HELPER, refused="its own")
    assert_unchanged("warp-sync", kernel("v = tile.__shfl(v, 0) + __shfl_sync(1, v, 0);"))


def test_a_macros_own_loop_is_the_same_for_every_thread():
    code = "#define SUM(v, k) for (int d = k; d; d /= 2) v += __shfl_down(v, d);\n" + kernel("SUM(v, 16)")
    assert_rewrites("warp-sync", code, code.replace("__shfl_down(", "__shfl_down_sync(0xffffffff, "))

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
        "float a[2] = {v, v};\n  for (float x : a) v += __shfl(x, 0);",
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


STRIDED = "(i, n) for (int i = threadIdx.x; i < (n); i += blockDim.x)"
REPEAT = "#define REPEAT(j, n) for (int j = 0; j < (n); ++j)\n"


@pytest.mark.parametrize(
    ("macros", "head"),
    [
        (f"#define EACH_ITEM{STRIDED}\n", "EACH_ITEM(j, n)"),
        (f"#define ITEM_LOOP{STRIDED}\n", "ITEM_LOOP(j, n)"),
        (f"#define INNER{STRIDED}\n#define ITEMS(j) INNER(j, 8)\n", "ITEMS(j)"),
        ("#define MINE(j) for (int j = i; j < 8; ++j)\n", "MINE(j)"),
        ("#define LEADER() if (threadIdx.x == 0)\n", "LEADER()"),
        (REPEAT, "REPEAT(j, i)"),
        (REPEAT, "if (i) REPEAT(j, n)"),
        ("", "EACH_ITEM(j, n)"),
        ("", "ON_ONE_LANE()"),
        ("#define ONCE() ON_ONE_LANE()\n", "ONCE()"),
    ],
)
def test_a_macro_that_divides_the_warp_is_reported_whatever_its_name(macros, head):
    (finding,) = assert_unchanged("warp-sync", macros + kernel(f"{head} {{ v = __shfl(v, 0); }}")).findings
    assert "differ within a warp" in finding.related[0].message


def test_a_loop_macro_is_read_by_its_body():
    code = REPEAT + kernel("REPEAT(j, n) { if (j > 1) v = __shfl(v, 0); }")
    assert_rewrites("warp-sync", code, code.replace("__shfl(", "__shfl_sync(0xffffffff, "))
    for rest in ("if (v > 0) break;", "j += i;"):
        code = REPEAT + kernel(f"REPEAT(j, n) {{ v = __shfl(v, 0); {rest} }}")
        assert len(assert_unchanged("warp-sync", code).findings) == 1


def test_a_call_in_code_that_was_not_parsed_stays():
    assert_unchanged("warp-sync", kernel("LEADER { v = __shfl(v, 0); }"), refused="could not be parsed")


@pytest.mark.parametrize(
    "body",
    [
        "  ON_LANE(0) y[0] = __shfl(y[1], 0);",
        "#if ONCE\n  int i = 0;\n#else\n  for (int i = threadIdx.x; i < n; i += 32)\n#endif\n"
        "  { y[i] = __shfl(y[1], 0); }",
        "  if (threadIdx.x < n)\n#if A\n    y[0] = 1;\n#else\n    y[0] = __shfl(y[1], 0);\n#endif",
    ],
)
def test_a_head_in_a_macro_or_another_arm_counts(body):
    assert assert_unchanged("warp-sync", f"__global__ void k(float* y, int n) {{\n{body}\n}}\n").findings

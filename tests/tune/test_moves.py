"""The codemods that `tune` moves with, each compiled and run."""

import pytest

from kernpatch.testing import assert_unchanged, run
from support.judging import judge

LOOP = "for (int i = threadIdx.x; i < n; i += blockDim.x) sum += x[blockIdx.x * n + i];"
WARP = "for (int d = 16; d; d /= 2) sum += __shfl_down_sync(0xffffffff, sum, d);"
TREE = """__shared__ float parts[32];
  parts[threadIdx.x] = sum;
  for (int d = 16; d; d /= 2) {
    __syncthreads();
    if (threadIdx.x < d) parts[threadIdx.x] += parts[threadIdx.x + d];
  }
  __syncthreads();
  sum = parts[0];"""
SPEC = """
validate:
  - kernel: k
    sizes: {n: 65536}
    grid: 8
    block: 32
    flags: [%s]
    args: {x: {shape: 8 * n}, out: {shape: 8}, n: n}
    cases: [{name: long}, {name: infinite, sizes: {n: 100}, args: {x: {fill: 1 / (i %% 50) ** 2}}}]
"""


def kernel(*body):
    lines = "\n  ".join(("float sum = 0.0f;", *body, "if (threadIdx.x == 0) out[blockIdx.x] = sum;"))
    return f"__global__ void k(const float* x, float* out, int n) {{\n  {lines}\n}}\n"


def patched(codemod, code, **settings):
    (once,) = run(codemod, code, **settings).files.values()
    assert once != code
    assert_unchanged(codemod, once, **settings)
    return once


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reduction", "flags"), [(WARP, "--use_fast_math"), (TREE, "")], ids=["warp", "tree"]
)
def test_compensation_goes_through_a_reduction_and_keeps_infinities(reduction, flags):
    before = kernel(LOOP, reduction)
    row = judge(before, patched("compensate-sums", before), SPEC % flags)
    assert row.verdict == "improved" and row.after.error < 6e-8 < 5e-7 < row.before.error


@pytest.mark.slow
def test_more_accumulators_lose_less():
    before = kernel(LOOP, WARP)
    row = judge(before, patched("split-sums", before, ways=16), SPEC % "")
    assert row.verdict == "improved" and row.after.error < row.before.error / 2


@pytest.mark.parametrize("codemod", ["compensate-sums", "split-sums"])
@pytest.mark.parametrize(
    "body",
    [
        "float* own = &sum;\n  for (int i = 0; i < n; ++i) { sum += x[i]; if (!x[i]) *own = 0; }",
        "auto reset = [&] { sum = 0; };\n  for (int i = 0; i < n; ++i) { sum += x[i]; if (!x[i]) reset(); }",
    ],
)
def test_a_sum_that_is_set_out_of_sight_is_refused(codemod, body):
    result = run(codemod, kernel(body))
    assert not result.changes and "`sum` is not" in result.skipped[0].message


@pytest.mark.parametrize("codemod", ["compensate-sums", "split-sums"])
@pytest.mark.parametrize(
    ("statement", "term"),
    [
        ("sum -= x[i]", "-x[i]"),
        ("sum = sum - x[i] + x[0]", "-x[i] + x[0]"),
        ("sum -= GAP", "-float(GAP)"),
        ("sum = fmaf(u[i], x[i], sum)", "float(u[i]) * x[i]"),
        ("sum -= u[i]", "-float(u[i])"),
        ("sum = sum + u[i] - u[i + 1]", None),
        ("sum = sum - GAP", None),
    ],
)
def test_a_term_keeps_its_value(codemod, statement, term):
    code = "#define GAP x[0] - 1.0f\n__device__ unsigned u[9];\n" + kernel(
        f"for (int i = 0; i < n; ++i) {statement};"
    )
    (after,) = run(codemod, code).files.values()
    assert f", {term});" in after if term else after == code


@pytest.mark.parametrize(
    ("codemod", "code", "settings", "reason"),
    [
        (
            "split-sums",
            "#define SHOW out[i] = sum\n" + kernel("for (int i = 0; i < n; ++i) { sum += x[i]; SHOW; }"),
            {},
            "macro",
        ),
        ("split-sums", "__device__ void split_add() {}\n" + kernel(LOOP), {}, "its own"),
        ("compensate-sums", kernel(LOOP), {"when": "sizeof(T) == 4"}, "template parameters"),
        ("widen-accumulators", kernel(LOOP), {"when": "sizeof(T) == 4"}, "template parameters"),
        (
            "swap-math",
            kernel("auto tanf = [](float v) { return v; };", "sum = tanf(*x);"),
            {"to": "fast"},
            "its own",
        ),
    ],
)
def test_what_would_break_is_refused(codemod, code, settings, reason):
    result = run(codemod, code, **settings)
    assert not result.changes and reason in result.skipped[0].message


def test_helpers_are_in_sight_of_each_arm_and_of_pycuda():
    arms = patched("compensate-sums", f"#ifdef ONE\n{kernel(LOOP)}#else\n{kernel(LOOP)}#endif\n")
    assert all("void compensated_add" in it for it in arms.split("#else"))
    script = f'from pycuda.compiler import SourceModule\nSourceModule("""\n{kernel(LOOP)}""")\n'
    assert "C++" in run("compensate-sums", {"k.py": script}).files["k.py"]

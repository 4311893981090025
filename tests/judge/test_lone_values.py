"""Parameters that only one version has, and whose values the host computes out of sight."""

import pytest

from support.judging import edited, judge, judge_all

SCALE = """
__global__ void scale(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] / n;
}
void run(const float* x, float* y, int n) {
  scale<<<(n + 63) / 64, 64>>>(x, y, n);
}
"""


CALLER = "void step(const float* x, float* y, int n) { run(x, y, n); }\n"


def gaining(parameter, result, given="elsewhere(n)"):
    code = edited(SCALE, "int n) {\n  int i", f"int n, {parameter}) {{\n  int i", "x[i] / n", result)
    return edited(code, ">>>(x, y, n);", f">>>(x, y, n, {given});")


def from_a_caller():
    code = edited(
        gaining("int gain", "x[i] / n * gain", "gain"), "int n) {\n  scale", "int n, int gain) {\n  scale"
    )
    return code + edited(CALLER, "(x, y, n)", "(x, y, n, elsewhere(n))")


@pytest.mark.parametrize(
    ("parameter", "result", "verdict", "says"),
    [
        ("int gain", "x[i] / n * gain", "inconclusive", "only one version is given"),
        ("bool even", "even ? x[i] / (n / 2 * 2) : x[i] / n", "inconclusive", "only one version is given"),
        ("int whole", "whole ? x[i] / (n / 2 * 2) : x[i] / n", "inconclusive", "only one version is given"),
        ("bool raw", "raw ? x[i] : x[i] / n", "different", "agree with `elsewhere_n` 0"),
        ("int last", "i == 0 ? 2 * x[i] : x[i] / last", "different", "does not depend on `elsewhere_n`"),
        ("int count", "x[i] / count", "inconclusive", "only one version is given"),
        ("float inverse", "x[i] * inverse", "inconclusive", "only one version is given"),
        ("int mode", "mode == 5 ? x[i] / n : x[i]", "inconclusive", "only one version is given"),
    ],
)
def test_a_difference_counts_only_if_no_such_value_explains_it(parameter, result, verdict, says):
    found = judge(SCALE, gaining(parameter, result))
    assert (found.verdict, says in found.reason) == (verdict, True), found.reason


def test_a_callers_setting_differs_unless_it_may_take_over_other_work():
    other = "void more(float* y) { thrust::transform(y, y + 4, y, doubled); }\n"
    assert judge(SCALE + CALLER, from_a_caller()).verdict == "different"
    assert judge(SCALE + CALLER + other, from_a_caller()).verdict == "inconclusive"


def test_arithmetic_that_moves_to_the_host_only_rounds_otherwise():
    assert judge(SCALE, gaining("float inverse", "x[i] * inverse", "1.0f / n")).verdict == "equivalent"
    before = edited(
        gaining("float by", "x[i] / by", "by"), "int n) {\n  scale", "int n, float by) {\n  scale"
    )
    assert (
        judge(before, edited(before, "x[i] / by", "x[i] * by", "n, by);", "n, 1 / by);")).verdict
        == "equivalent"
    )


def test_a_float_that_an_integer_parameter_cuts_short():
    before = edited(
        gaining("float gain", "x[i] * gain", "gain"), "int n) {\n  scale", "int n, float gain) {\n  scale"
    )
    assert judge(before, edited(before, "float gain) {\n  int", "int gain) {\n  int")).verdict == "different"


SQUARES = """
__global__ void squares(const float* x, float* y, int n, float* work) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) { work[i] = x[i] * x[i]; y[i] = work[i] + 1; }
}
void run(const float* x, float* y, int n) {
  float* work;
  cudaMalloc(&work, 4 * n);
  squares<<<(n + 63) / 64, 64>>>(x, y, n, work);
  cudaFree(work);
}
"""


@pytest.mark.parametrize(
    ("then", "result", "verdict"),
    [
        ("", "x[i] * x[i] + 1", "identical"),
        ("", "x[i] * x[i] + 2", "different"),
        ("keep(work);", "x[i] * x[i] + 1", "skipped"),
    ],
)
def test_a_buffer_that_only_one_launch_uses_may_go(then, result, verdict):
    before = edited(SQUARES, "cudaFree", f"{then} cudaFree")
    body = "work[i] = x[i] * x[i]; y[i] = work[i] + 1;", f"y[i] = {result};"
    after = edited(before, ", float* work)", ")", ", work);", ");", *body)
    assert judge(before, after).verdict in (verdict, "equivalent" if verdict == "identical" else verdict)


def test_a_new_kernel_with_a_slip_is_a_fault():
    found = judge_all(SCALE, SCALE + "__global__ void fill(float* y) { y[row] = 1; }\n")
    assert [(it.kernel, it.verdict) for it in found] == [("fill", "fault")]


def test_a_constant_of_the_hosts_class_is_a_template_argument():
    code = """
    template <int N> __global__ void fill(float* y) { y[threadIdx.x] = N; }
    struct Backend { constexpr static int SAMPLES = 16; void run(float* y); };
    void Backend::run(float* y) { fill<SAMPLES><<<1, SAMPLES>>>(y); }
    """
    found = judge(code, edited(code, "= N;", "= N + 1;"))
    assert (found.kernel, found.verdict) == ("fill<16>", "different")

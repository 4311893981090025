"""Edits that only unusual inputs tell apart, and harmless ones that look like them."""

import pytest

from support.judging import edited, judge, judge_all

SPEC = """
- kernel: k
  grid: 1
  block: 64
  args: {x: {shape: 64}, z: {shape: 64}, y: {shape: 64}}
"""


def kernel(body, type="float", name="k"):
    return (
        f"__global__ void {name}(const {type}* x, const {type}* z, {type}* y) {{\n"
        f"  const int i = threadIdx.x;\n  {body};\n}}\n"
    )


@pytest.mark.parametrize(
    ("type", "old", "new", "verdict", "reason"),
    [
        ("float", "x[i] == 0 ? 1 : z[i] / x[i]", "z[i] / x[i]", "regressed", "new NaN or Inf"),
        ("float", "x[i] / fmaxf(z[i] * z[i], 1e-12f)", "x[i] / fmaxf(z[i] * z[i], 1e-11f)", "different", ""),
        ("float", "roundf(x[i])", "rintf(x[i])", "different", "tied inputs"),
        ("float", "fminf(x[i], 4480)", "fminf(x[i], 2400)", "different", "was 4480 and is 2400"),
        ("unsigned", "x[i] >> 24", "x[i] >> 24 & 127", "different", "was 255 and is 127"),
        ("double", "fmin(x[i], 6.0)", "fmin(x[i], 7.0)", "different", "large inputs"),
        ("float", "x[i] > 0 ? x[i] : 0", "fmaxf(x[i], 0)", "identical", ""),
        ("float", "x[i] / sqrtf(2.0f)", "x[i] * 0.70710678f", "equivalent", ""),
        ("float", "x[i] / sqrtf(2.0f)", "x[i] * 0.7071075f", "different", "not rounding"),
    ],
)
def test_an_expression_is_replaced(type, old, new, verdict, reason):
    result = judge(kernel(f"y[i] = {old}", type), kernel(f"y[i] = {new}", type), SPEC)
    assert result.verdict == verdict
    assert reason in (result.reason or "")


def test_a_maximum_that_starts_at_zero_is_different():
    before = kernel("float m = -INFINITY; for (int j = 0; j < 64; ++j) m = fmaxf(m, x[j]); y[i] = m")
    assert "negative inputs" in judge(before, edited(before, "-INFINITY", "0"), SPEC).reason


@pytest.mark.parametrize(
    ("variable", "verdict"), [("int count[2]", "different"), ("int count[2] = {1, 2}", "inconclusive")]
)
def test_device_variables_are_outputs(variable, verdict):
    before = f"__device__ {variable};\n" + kernel("y[i] = x[i]; atomicAdd(count, 1)")
    result = judge(before, edited(before, "count, 1", "count, 2"), SPEC)
    assert result.verdict == verdict
    assert "count" in result.reason
    assert judge(before, edited(before, "x[i]", "__ldg(x + i)"), SPEC).verdict == "identical"


def test_integers_are_not_paired_with_floats():
    result = judge(kernel("y[i] = x[i]"), kernel("y[i] = x[i]", "int"), SPEC)
    assert result.verdict == "skipped"
    assert "`x`" in result.reason


def test_an_open_bracket_is_named():
    before = kernel("y[i] = (x[i] + 1)") + "void run() { k<<<1, 64>>>(0, 0, 0); }\n"
    result = judge(before, edited(before, "+ 1)", "+ 1"), SPEC)
    assert result.verdict == "fault"
    assert "k.cu:3: `(`" in result.reason


def test_a_comment_leaves_its_kernel_identical():
    before = kernel("y[i] = x[i]") + kernel("y[i] = z[i]", name="other") + "void host() {}\n"
    result = judge(before, "// Copies.\n" + before)
    assert (result.kernel, result.verdict) == ("k", "identical")
    assert judge_all(before, edited(before, "void host", "// Nothing.\nvoid host")) == []


def test_a_template_that_nothing_instantiates_is_never_identical():
    before = "template <int N> " + kernel("y[i] = x[i] + (N == 7)")
    assert judge(before, edited(before, "N == 7", "N == 9")).verdict == "inconclusive"


def test_a_spec_does_not_hide_the_rest_of_a_change():
    helper = "__device__ float f(float v) { return v; }\n"
    before = helper + kernel("y[i] = f(x[i])") + kernel("y[i] = f(z[i]) + 1", name="other")
    results = judge_all(before, edited(before, "+ 1", "+ 2"), SPEC)
    assert [(it.kernel, it.verdict) for it in results] == [("k", "identical"), ("other", "different")]
    results = judge_all(before, edited(before, "return v", "return -v"), SPEC)
    assert [(it.kernel, it.verdict) for it in results] == [("k", "different"), ("other", "different")]


def test_a_call_in_a_flow_collection_needs_no_quotes():
    spec = edited(SPEC, "grid: 1", "grid: [ceil_div(64, 64), 1]", "x: {", "x: {fill: min(i, 9, 3), ")
    code = kernel("y[i] = x[i]")
    assert judge(code, code, spec + "  expect: {y: where(i < 3, i, 3)}\n").verdict == "identical"


def test_a_histogram_may_go_through_all_its_bins():
    head = "__global__ void count(const unsigned char* data, int* bins, int n) {\n"
    loop = "  for (int j = threadIdx.x; j < {}; j += blockDim.x) {};\n"
    before = head + loop.format("n", "atomicAdd(&bins[data[j]], 1)") + "}\n"
    steps = (
        ("256", "own[j] = 0"),
        ("n", "atomicAdd(&own[data[j]], 1)"),
        ("256", "atomicAdd(&bins[j], own[j])"),
    )
    body = "  __syncthreads();\n".join(loop.format(*step) for step in steps)
    after = f"{head}  __shared__ int own[256];\n{body}}}\n"
    assert judge(before, after).verdict == "identical"


GATHER = """
__global__ void k(const float* x, const int* ids, const float* bias, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float value = ids[i] < 0 ? 0.0f : x[ids[i]];
  if (bias) value += bias[i];
  y[i] = value;
}
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "verdict", "case"),
    [
        ("if (bias) ", "", "fault", "bias null"),
        ("ids[i] < 0 ? 0.0f : ", "", "fault", "byte -4 of `x`"),
        ("i >= n", "i >= n || i >= 8192", "different", "y[8192]"),
    ],
)
def test_inference_tries_what_the_change_makes_suspect(old, new, verdict, case):
    result = judge(GATHER, edited(GATHER, old, new))
    assert result.verdict == verdict
    assert case in result.reason


def test_a_mended_edge_is_a_fix():
    before = kernel("y[i] = x[i] > 0")
    spec = SPEC + "  cases: [{name: free}, {name: zero, args: {x: {fill: 0}}, expect: {y: 1}}]\n"
    assert judge(before, edited(before, "> 0", ">= 0"), spec).verdict == "fixed"

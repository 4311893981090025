"""The host asks a tensor for its sizes in other words, or computes what the kernel did."""

import pytest

from support.judging import edited, judge

CODE = """
#include <torch/extension.h>
#define CHECK_DIM(d, x) TORCH_CHECK(x.dim() == d, "rank")
#define CHECK_INPUT(x) TORCH_CHECK(x.is_contiguous(), "layout")
__global__ void bias(const float* x, const float* b, float* y, int total, int inner, int channels) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < total) y[i] = x[i] + b[i / inner % channels];
}
torch::Tensor run(torch::Tensor x, torch::Tensor b, int pad) {
  TORCH_CHECK(x.dim() == 4 && x.is_contiguous());
  auto y = torch::empty_like(x);
  const int channels = x.size(1);
  const int inner = x.size(2) * x.size(3);
  const int total = x.size(0) * channels * inner;
  bias<<<(total + 127) / 128, 128>>>(
      x.data_ptr<float>(), b.data_ptr<float>(), y.data_ptr<float>(), total, inner, channels);
  return y;
}
"""
CHECK, INNER = "TORCH_CHECK(x.dim() == 4 && x.is_contiguous())", "x.size(2) * x.size(3)"


@pytest.mark.parametrize(
    ("check", "old", "new", "verdict"),
    [
        (CHECK, "x.size(0) * channels * inner", "y.numel()", "identical"),
        (CHECK, INNER, "x.size(-1) * x.size(-2)", "identical"),
        (CHECK, INNER, "x.stride(1)", "identical"),
        ("CHECK_DIM(4, x); CHECK_INPUT(x)", INNER, "x.stride(1)", "identical"),
        (CHECK, INNER, "x.stride(2)", "different"),
        (CHECK, "x.size(1)", "x.size(-1)", "different"),
        (CHECK, INNER, "x.view({x.size(0), channels, -1}).size(2)", "identical"),
        (CHECK, INNER, "x.flatten(1).size(1) / channels", "identical"),
        (CHECK, INNER, f'c10::checked_convert<int>({INNER}, "int")', "identical"),
        ("TORCH_CHECK(x.size(1) == b.size(0))", "= x.size(1)", "= b.size(0)", "identical"),
        (CHECK, "= x.size(1)", "= b.size(0)", "inconclusive"),
        ("CHECK_DIM(4, x)", INNER, "x.stride(1)", "inconclusive"),
        ("CHECK_INPUT(x)", INNER, "x.size(-1) * x.size(-2)", "inconclusive"),
    ],
)
def test_a_checked_rank_relates_the_sizes(check, old, new, verdict):
    code = edited(CODE, CHECK, check)
    found = judge(code, edited(code, old, new)).verdict
    assert found in (("different", "fault") if verdict == "different" else (verdict,))


def test_a_patch_may_read_all_of_a_tensor_that_the_original_reads_in_part():
    code = edited(CODE, "x[i] +", "x[i / inner * inner] +")
    assert judge(code, edited(code, "* inner]", "* inner + inner - 1]")).verdict == "different"


PLAIN = """
#include <cassert>
__global__ void k(float* y, int n, int step) { if (threadIdx.x < n) y[threadIdx.x] = threadIdx.x / step; }
void run(float* y, int n, int step) {
  assert(step == 4 || step == 8);
  k<<<1, 64>>>(y, n, step);
}
"""


@pytest.mark.parametrize(
    ("edit", "verdict"),
    [
        (("/ step", ">> step", "n, step);", "n, 31 - __builtin_clz(step));"), "identical"),
        (("/ step", ">> step", "n, step);", "n, __builtin_ctz(step));"), "identical"),
        (("n, step);", "n, __builtin_clz(step));"), "different"),
        (("n, step);", "n, unseen(step));"), "inconclusive"),
    ],
)
def test_a_function_of_a_parameter_is_no_new_name_for_it(edit, verdict):
    assert judge(PLAIN, edited(PLAIN, *edit)).verdict == verdict


def test_a_quotient_that_moves_to_the_host_is_rounded_as_in_c():
    code = """
__global__ void k(int* y, int h, int size) { y[threadIdx.x] = (h - size) / 2 + 1; }
void run(int* y, int h, int size) { k<<<1, 32>>>(y, h, size); }
"""
    moved = edited(code, "= (h - size) / 2 + 1", "= h", "(y, h, size)", "(y, (h - size) / 2 + 1, size)")
    assert judge(code, moved).verdict == "identical"


def test_a_struct_that_a_helper_fills_is_followed():
    code = """
struct Params { float* y; int rows, cols; };
__global__ void k(Params p) { if (threadIdx.x < p.cols) p.y[blockIdx.x * p.cols + threadIdx.x] = p.rows; }
void fill(Params& p, float* y, int rows, int cols) { p.y = y; p.rows = rows; p.cols = cols; }
void run(float* y, int m, int n) { Params p; fill(p, y, m, n); k<<<p.rows, 64>>>(p); }
"""
    assert judge(code, edited(code, "p.cols = cols", "p.cols = cols - 1")).verdict == "different"
    assert judge(code, edited(code, "p.rows = rows", "p.rows = 0 + rows")).verdict == "identical"


@pytest.mark.parametrize(
    ("body", "old", "new"),
    [
        ("int v = h; CLAMP(v);", "= h;", "= h + 1;"),
        ("int v = h; int& same = v;", "= h;", "= h + 1;"),
        ("int v = (h - size) / 2;", "(h - size)", "max(h - size, 0)"),
        ("int v = x.view(torch::kUInt8).numel();", ".view(torch::kUInt8)", ""),
    ],
)
def test_another_value_does_not_pass_for_the_same(body, old, new):
    code = f"""
#include <torch/extension.h>
#define CLAMP(v) if (v > 4096) v = 4096
__global__ void k(int* y, int v) {{ y[threadIdx.x] = v; }}
void run(int* y, torch::Tensor x, int h, int size) {{ {body} k<<<1, 32>>>(y, v); }}
"""
    assert judge(code, edited(code, old, new)).verdict in ("different", "inconclusive")

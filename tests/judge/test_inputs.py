"""Every kind of argument reaches the kernel and comes back."""

import pytest

from support.judging import edited, judge

pytestmark = pytest.mark.slow

SUM = """
#include <cuda_fp16.h>
#include <cuda_bf16.h>
__global__ void total(const TYPE* x, TYPE* out, int n) {
  TYPE sum = 0;
  for (int i = 0; i < n; ++i) sum += x[threadIdx.x * n + i];
  out[threadIdx.x] = sum;
}
"""
SPEC = "- {kernel: total, grid: 1, block: 32, args: {x: {shape: 32 * 200}, out: {shape: 32}, n: 200}}"


@pytest.mark.parametrize("type", ["__half", "__nv_bfloat16"])
def test_narrow_floats(type):
    before = SUM.replace("TYPE", type)
    after = edited(before, f"{type} sum", "float sum", "+= x", "+= (float)x")
    result = judge(before, after, SPEC)
    assert (result.verdict, result.reference) == ("improved", "twin")


def test_integers_must_be_equal():
    before = SUM.replace("TYPE", "long long")
    reversed_ = edited(before, "int i = 0; i < n; ++i", "int i = n - 1; i >= 0; --i")
    assert judge(before, reversed_, SPEC).verdict == "identical"
    assert judge(before, edited(before, "long long sum", "int sum"), SPEC).verdict == "different"


STRUCTS = """
struct Job { const float4* x; int n; float gain[2]; };
struct Best { float sum; short count; };
__constant__ float weights[4];
__global__ void total(Job job, const float* bias, Best* out) {
  float sum = bias ? bias[0] : 0.0f;
  for (int i = 0; i < job.n; ++i) {
    const float4 v = job.x[threadIdx.x * job.n + i];
    sum += v.x * weights[0] + v.w * weights[3];
  }
  out[threadIdx.x].sum = sum * job.gain[1];
  out[threadIdx.x].count = job.n;
}
"""
STRUCTS_SPEC = """
- kernel: total
  grid: 1
  block: 32
  args: {job: {x: {shape: 32 * 500}, n: 500, gain: [0, 0.3]}, bias: null, out: {shape: 32}}
"""


def test_structs_vectors_constants_and_null_pointers():
    wide = edited(STRUCTS, "float sum = bias", "double sum = bias")
    assert "never reached an output: k.cu:6" in judge(STRUCTS, wide, STRUCTS_SPEC).reason
    result = judge(STRUCTS, wide, STRUCTS_SPEC.replace("bias: null", "bias: {shape: 1}"))
    assert (result.verdict, result.reference) == ("improved", "twin")
    assert judge(STRUCTS, edited(STRUCTS, "weights[3]", "weights[2]"), STRUCTS_SPEC).verdict == "different"
    assert "out.count[0]" in judge(STRUCTS, edited(STRUCTS, "= job.n;", "= 1;"), STRUCTS_SPEC).reason


COMPACT = """
__global__ void total(const float* x, float* out, int* count, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n && x[i] > 0) out[atomicAdd(count, 1)] = x[i] / 3;
}
"""


def test_an_order_that_atomics_decide_is_no_difference():
    spec = """
    - kernel: total
      grid: 400
      block: 256
      args: {x: {shape: 100000}, out: {shape: 100000, fill: 0}, count: [0], n: 100000}
    """
    assert judge(COMPACT, edited(COMPACT, "/ 3", "* (1.0f / 3.0f)"), spec).verdict == "equivalent"
    assert judge(COMPACT, edited(COMPACT, "/ 3", "/ 4"), spec).verdict == "different"

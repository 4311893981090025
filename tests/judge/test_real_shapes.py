"""Forms that real commits have."""

import pytest

from support.judging import edited, judge, judge_all

TABLE = "__global__ void k(float** rows) { float v = rows[0][threadIdx.x]; rows[1][threadIdx.x] = v; }\n"
BY_REFERENCE = """
struct negated { __device__ int operator()(int v) const { return -v; } };
struct Shift { int by; };
__global__ void k(int* x, const negated& f, const Shift& s) { x[threadIdx.x] = f(x[threadIdx.x]) + s.by; }
"""
VENDORED = '#include "vendor/algebra/vec.h"\n__global__ void k(float* x) { float v = x[1]; x[0] = v * 2; }\n'
MODULES = {".gitmodules": '[submodule "a"]\n\tpath = vendor/algebra\n'}
OLD = (
    "__global__ void blur(float* x) { x[threadIdx.x] *= 2; }\nvoid soften(float* x) { blur<<<1, 32>>>(x); }\n"
)
NEW = """
__global__ void count(int* y, int n) { for (int i = 0; i < n; ++i) y[i] = i * i; }
void tally(int* y, int n) { count<<<1, 1>>>(y, n); }
"""


def test_a_table_of_pointers():
    assert judge(TABLE, edited(TABLE, "float v", "float w", "= v", "= w")).verdict == "identical"
    assert judge(TABLE, edited(TABLE, "= v", "= -v")).verdict == "different"


def test_parameters_by_reference():
    assert judge(BY_REFERENCE, edited(BY_REFERENCE, "+ s.by", "- s.by")).verdict == "different"


def test_a_name_from_a_header_that_is_not_here_is_no_fault_of_the_patch():
    def row(*pairs):
        return judge({"k.cu": VENDORED, **MODULES}, {"k.cu": edited(VENDORED, *pairs), **MODULES})

    using = row("v * 2", "algebra::twice(v)")
    assert using.verdict == "skipped" and "git submodule update --init vendor/algebra" in using.reason
    assert row("float v", "float w").verdict == "fault"


def test_a_kernel_that_goes_with_its_host_function_leaves_nothing_to_judge():
    def failing(added):
        rows = judge_all({"a.cu": OLD}, {"a.cu": "", "b.cu": added})
        return [row.kernel for row in rows if row.fails(strict=False)]

    assert failing(NEW) == []
    assert failing(edited(NEW, "tally", "soften")) == ["blur"]


def test_a_buffer_that_becomes_optional():
    code = "__global__ void k(int* x, const int* bias) { x[threadIdx.x] += bias[threadIdx.x]; }\n"
    assert (
        judge(code, edited(code, "+= bias[threadIdx.x]", "+= bias ? bias[threadIdx.x] : 1")).verdict
        == "fixed"
    )


VECTORS = """
__global__ void k(float* x, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) { float4 v = ((float4*)x)[i]; ((float4*)x)[i] = make_float4(v.w, v.z, v.y, v.x); }
}
void run(float* x, int n) { k<<<(n / 4 + 63) / 64, 64>>>(x, n / 4); }
"""


@pytest.mark.parametrize(
    ("pairs", "verdict"),
    [
        (("i < n", "i * 4 < n", "x, n / 4)", "x, n)"), "equivalent"),
        (("i < n", "i * 4 <= n", "x, n / 4)", "x, n)"), "fault"),
        (("x, n / 4)", "x, (n + 3) / 4)"), "fault"),
    ],
    ids=["moved", "moved wrongly", "rounded up"],
)
def test_a_division_that_moves_into_the_kernel(pairs, verdict):
    assert judge(VECTORS, edited(VECTORS, *pairs)).verdict == verdict


def test_an_unset_value_in_both_versions_is_no_pass():
    code = """
    __global__ void k(const float* x, const float* w, float* out, int n) {
      float sum;
      for (int i = 0; i < 12; ++i)
        if (x[i] <= 0) return;
      for (int i = 0; i < n; ++i) {
        sum += x[i];
        atomicAdd(out + i, sum * 2.f * w[i]);
      }
    }
    """
    assert judge(code, edited(code, "sum * 2.f", "sum")).verdict in ("inconclusive", "different")


def test_a_template_that_no_build_holds():
    code = (
        OLD
        + "template <int N> __global__ void spare(int* x) { int v = x[threadIdx.x]; x[threadIdx.x] = v * N; }\n"
    )
    after = edited(code, "int v", "int w", "v * N", "w * N")
    assert judge(code, after).verdict == "identical"
    loader = {"load.py": 'kernel = module.get_function("spare<%d>" % size)\n'}
    assert judge({"k.cu": code, **loader}, {"k.cu": after, **loader}).verdict == "inconclusive"


def test_an_instantiation_that_is_now_spelled_through_an_alias_is_not_new():
    code = """
    template <class T> using native = T;
    template <class T> struct Neg { __device__ T operator()(T v) const { return -v; } };
    template <class F> __global__ void k(int* x, F f) { x[threadIdx.x] = f(x[threadIdx.x]); }
    void run(int* x) { k<Neg<int>><<<1, 32>>>(x, {}); }
    """
    pairs = (
        "<class F>",
        "<class F, class T>",
        "k(int*",
        "k(T*",
        "k<Neg<int>>",
        "k<Neg<native<int>>, native<int>>",
    )
    assert judge(code, edited(code, *pairs, "= f(", "= 1 + f(")).verdict == "different"

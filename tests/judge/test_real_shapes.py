"""Forms that real commits have."""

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


def test_the_same_ptx_needs_no_arguments():
    assert judge(TABLE, edited(TABLE, "float v", "float w", "= v", "= w")).verdict == "identical"
    assert judge(TABLE, edited(TABLE, "= v", "= -v")).verdict == "skipped"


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

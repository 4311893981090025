"""Changes in `#if` arms that the default build does not take."""

import pytest

from support.judging import edited, judge, judge_all

KERNEL = """
HEAD
__global__ void scale(const float* x, float* y) {
  float v = x[threadIdx.x];
#if CONDITION
  v *= 2.0f;
#else
  v += 5.0f;
#endif
  y[threadIdx.x] = v;
}
void run(const float* x, float* y) { scale<<<1, 32>>>(x, y); }
"""


def kernel(condition, head=""):
    return edited(KERNEL, "CONDITION", condition, "HEAD", head)


@pytest.mark.parametrize(
    ("code", "old"),
    [
        (kernel("0"), "2.0f"),
        (kernel("1"), "5.0f"),
        (kernel("0 && defined(FAST)"), "2.0f"),
        (kernel("MODE == 1", "#define MODE 2"), "2.0f"),
    ],
)
def test_an_arm_that_no_build_takes_changes_nothing(code, old):
    assert judge(code, edited(code, old, "3.0f")).verdict == "identical"


def test_a_change_beside_such_an_arm_is_judged():
    code = kernel("0")
    assert judge(code, edited(code, "2.0f", "3.0f", "5.0f", "6.0f")).verdict == "different"
    assert judge(code, edited(code, "#if 0", "#if 1")).verdict == "different"


def test_an_arm_that_is_switched_off_is_judged_in_the_build_that_took_it():
    assert judge(kernel("defined(FAST)"), kernel("0")).verdict == "different"


@pytest.mark.parametrize(
    ("code", "flag"),
    [
        (kernel("MODE == 1", "#ifndef MODE\n#define MODE 2\n#endif"), "-DMODE"),
        (kernel("MODE == 1", "#define MODE 2\n#ifdef FAST\n#undef MODE\n#define MODE 1\n#endif"), "-DFAST"),
        (kernel("CUDART_VERSION < 11000"), "-DCUDART_VERSION=10999"),
        (kernel("defined(__FAST__)"), "-D__FAST__"),
        (kernel("__CUDA_ARCH__ < 530"), "-arch=sm_52"),
    ],
)
def test_an_arm_that_some_build_takes_is_judged_in_it(code, flag):
    build = {"Makefile": "fast: FLAGS += -D__FAST__\n"}
    row = judge({"k.cu": code, **build}, {"k.cu": edited(code, "2.0f", "3.0f"), **build})
    assert (row.verdict, f"compiled with {flag}" in row.notes) == ("different", True)


def test_a_name_of_the_compiler_is_not_defined():
    code = kernel("defined(__APPLE__)")
    assert judge(code, edited(code, "2.0f", "3.0f")).verdict == "inconclusive"


OLD_CARD = """
#if __CUDA_ARCH__ < 600
__device__ double atomicAdd(double* to, double v) {
  unsigned long long* bits = (unsigned long long*)to;
  return __longlong_as_double(atomicExch(bits, __double_as_longlong(*to + v)));
}
#endif
__global__ void add(const double* x, double* y, int* count) {
  atomicAdd(y + threadIdx.x, x[threadIdx.x]);
  atomicAdd(count, 1);
}
void run(const double* x, double* y, int* count) { add<<<1, 32>>>(x, y, count); }
"""


@pytest.mark.parametrize(("new", "verdict"), [("*to - v", "different"), ("(*to) + (v)", "identical")])
def test_a_function_for_an_old_card_is_used_in_place_of_the_toolkits(new, verdict):
    assert [it.verdict for it in judge_all(OLD_CARD, edited(OLD_CARD, "*to + v", new))] == [verdict]


def test_a_run_that_is_stopped_does_not_blame_an_arm():
    def progress(done, total, name):
        if done == total:
            raise KeyboardInterrupt

    code = kernel("defined(FAST)")
    with pytest.raises(KeyboardInterrupt) as stop:
        judge(code, edited(code, "2.0f", "3.0f"), progress=progress)
    (row,) = stop.value.rows
    assert (row.verdict, "interrupted before a kernel with k.cu:6" in row.reason) == ("skipped", True)

"""Device functions and functors that no kernel uses are called by themselves."""

import pytest

from support.judging import edited, judge_all

FUNCTOR = """
namespace ops {
template <class T> class scaled {
  const T _factor;
 public:
  scaled(T factor) : _factor(factor) {}
  __device__ T operator()(const T& x, T y) const { return x * _factor + y; }
};
void run(float* x, float* y, int n) { transform(x, x + n, y, y, scaled<float>(2)); }
}
"""
ZIPPED = """
#include <thrust/tuple.h>
struct add { __device__ void operator()(thrust::tuple<int, int&> t) { thrust::get<1>(t) += thrust::get<0>(t); } };
"""
INDEXED = """
struct twice { const float* x; float* y; __device__ void operator()(int i) const { y[i] = x[i] * 2; } };
"""
LAMBDA = (
    "void run(int* x, int n, int k) { transform(x, x + n, x, [=] __device__ (int v) { return v + k; }); }\n"
)
POINTERS = "__device__ void fill(int* out, int n) { for (int i = 0; i < n; ++i) out[i] = i; }\n"


def verdicts(before, after):
    return {row.kernel: row.verdict for row in judge_all(before, after)}


@pytest.mark.parametrize(
    ("code", "old", "new", "wanted"),
    [
        (FUNCTOR, "+ y", "- y", {"call::scaled<float>": "different"}),
        (
            FUNCTOR,
            "return x * _factor + y;",
            "T z = x * _factor + y; return z;",
            {"call::scaled<float>": "identical"},
        ),
        (INDEXED, "* 2", "* 3", {"call::twice": "different"}),
        (LAMBDA, "v + k", "v - k", {"call::run_lambda1": "different"}),
        (POINTERS, "i < n", "i + 1 < n", {"call::fill": "different"}),
        pytest.param(ZIPPED, "+=", "-=", {"call::add": "different"}, marks=pytest.mark.slow),
    ],
    ids=["functor", "refactored", "indexed", "lambda", "pointers", "zipped"],
)
def test_it_gets_a_verdict(code, old, new, wanted):
    assert verdicts(code, edited(code, old, new)) == wanted


def test_an_added_function_is_new():
    assert verdicts(FUNCTOR, FUNCTOR + "__device__ int half_of(int v) { return v / 2; }\n") == {
        "call::half_of": "new"
    }


@pytest.mark.parametrize(
    "pairs",
    [
        ("x * _factor", "x / _factor", "(2)", "(0.5f)"),
        ("x * _factor", "x / _factor", "_factor(factor)", "_factor(1 / factor)"),
        ("scaled", "stretched", "+ y", "- y"),
    ],
    ids=["host", "constructor", "renamed"],
)
def test_it_is_not_judged_if_its_use_changed_too(pairs):
    assert set(verdicts(FUNCTOR, edited(FUNCTOR, *pairs)).values()) == {"inconclusive"}


LIBRARY = """
template <class To, class From> __device__ To to(From v);
template <> __device__ inline int to(float v) { return v + 0.5f; }
template <int N> __device__ int step(int v);
template <> __device__ inline int step<2>(int v) { return v + 2; }
__device__ int2 operator-(int2 a, int2 b) { return make_int2(a.x - b.x, a.y - b.y); }
__device__ int norm(int2 a) { return a.x * a.x + a.y * a.y; }
"""


def test_specialisations_operators_and_overloads():
    overload = "__device__ int norm(int a) { return a * a; }\n__device__ int norm(int2 a)"
    pairs = "0.5f", "1.5f", "v + 2", "v + 3", "a.y - b.y", "a.y", "__device__ int norm(int2 a)", overload
    assert verdicts(LIBRARY, edited(LIBRARY, *pairs, "+ a.y * a.y", "")) == {
        "call::to": "different",
        "call::step": "different",
        "call::operator": "different",
        "call::norm": "new",
        "call::norm#2": "different",
    }


def test_a_new_function_does_not_answer_for_a_changed_one_that_it_calls():
    before = "__device__ int low(int v) { return v & 3; }\n"
    after = edited(before, "3", "7") + "__device__ int mixed(int v) { return low(v) + v; }\n"
    assert verdicts(before, after) == {"call::low": "inconclusive", "call::mixed": "new"}


def test_a_spec_can_name_a_call():
    spec = "- {kernel: 'call::fill', file: k.cu, grid: 1, block: 1,"
    spec += " args: {n: 7, out: {shape: 7}}, expect: {out: 2 * i}}"
    (row,) = judge_all(POINTERS, edited(POINTERS, "] = i;", "] = 2 * i;"), spec)
    assert row.verdict == "fixed"


GENERIC = """
struct largest { template <class T> __device__ T operator()(T a, T b) const { return a > b ? a : b; } };
"""
ANY_TUPLE = """
#include <thrust/tuple.h>
struct add { template <class Tuple> __device__ void operator()(Tuple t) { thrust::get<1>(t) += thrust::get<0>(t); } };
void run(const int* x, thrust::device_vector<int>& y) {
  thrust::for_each_n(thrust::make_zip_iterator(thrust::make_tuple(x, y.begin())), y.size(), add());
}
"""


def test_a_call_operator_that_is_a_template():
    wanted = {"call::largest<float>": "different", "call::largest<__half>": "different"}
    assert verdicts(GENERIC, edited(GENERIC, "a > b", "a < b")) == wanted


@pytest.mark.slow
def test_a_tuple_is_that_of_the_zipped_iterators():
    assert verdicts(ANY_TUPLE, edited(ANY_TUPLE, "+=", "-=")) == {"call::add": "different"}


@pytest.mark.parametrize(
    ("user", "wanted"),
    [
        ("int check() { return area(1); }", set()),
        ("__device__ int spare() { return area(1); }", {"inconclusive"}),
    ],
)
def test_a_function_that_only_the_host_calls_is_host_code(user, wanted):
    code = f"__host__ __device__ int area(int v) {{ return elsewhere(v) + 3; }}\n{user}\n"
    assert set(verdicts(code, edited(code, "+ 3", "+ 4")).values()) == wanted


TRAITS = """
template <class T> struct Traits;
template <> struct Traits<short> {
  static __device__ int up(int v) { return v + 1; }
  static __device__ int down(int v) { return v - 1; }
};
"""


def test_a_static_method_of_a_specialisation():
    assert verdicts(TRAITS, edited(TRAITS, "v - 1", "v - 2")) == {"call::down": "different"}


def test_an_added_overload_is_new_though_another_file_calls_its_name():
    user = "__global__ void k(int* x) { *x = abs(*x); }\n"
    added = "__device__ int2 abs(int2 v) { return make_int2(abs(v.x), abs(v.y)); }\n"
    after = {"k.cu": "// sign\n" + user, "more.cuh": added}
    assert verdicts({"k.cu": user}, after) == {"call::abs": "new"}


def test_a_function_that_moved_is_not_new():
    before = {"a.cuh": "__device__ int low(int v) { return v & 3; }\n", "b.cuh": ""}
    after = {"a.cuh": "", "b.cuh": edited(before["a.cuh"], "3", "7")}
    assert verdicts(before, after) == {"low": "inconclusive"}


SHUFFLE = "__device__ int beside(unsigned mask, int v) { return __shfl_xor_sync(mask, v, 1); }\n"


def test_a_function_of_a_warp_is_called_by_whole_warps():
    assert verdicts("", SHUFFLE) == {"call::beside": "new"}
    assert verdicts(SHUFFLE, edited(SHUFFLE, "v, 1", "v, 2")) == {"call::beside": "different"}

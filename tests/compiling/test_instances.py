import pytest

from kernpatch.validate.cuda import BuildOptions
from support.building import builder

KERNEL = "template <class T, int N = 2> __global__ void k(const T* __restrict__ x) {}\n"


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("", ["float, 2"]),
        ("void f(half* x) { k<half, 8><<<1, 1>>>(x); }", ["half, 8"]),
        ("void f(int n, const double* x) { k<<<1, 1>>>(x + n); }", ["double, 2"]),
        ("void f() { short *a, *b; k<<<1, 1>>>(b); }", ["short, 2"]),
        ("void f(void* x) { k<<<1, 1>>>((const int*)x); }", ["int, 2"]),
        ("void f(Tensor t) { k<<<1, 1>>>(t.data_ptr<int64_t>()); }", ["int64_t, 2"]),
        (
            "template <class U> struct Native { using type = short; };\n"
            "template <class U> inline const typename Native<U>::type* native_cast(const U* x);\n"
            "void f(const long* x) { k<<<1, 1>>>(x ? native_cast<long>(x) : nullptr); }",
            ["Native<long> ::type, 2"],
        ),
        ("template <class U> U* same(U* x);\nvoid f(double* x) { k<<<1, 1>>>(same(x)); }", ["double, 2"]),
        ("template __global__ void k<char, 3>(const char*);", ["char, 3"]),
        (
            "void f() { using U = long; constexpr int a = 4, b = 1; const int n = a * 2; k<U, n + 1><<<1, 1>>>(0); }",
            ["long, 9"],
        ),
        (
            "void f() { { constexpr int n = 1; } constexpr int n = 7; { int m; } k<int, n><<<1, 1>>>(0); }",
            ["int, 7"],
        ),
        (
            "#define GO(n) case n: k<int, n><<<1, 1>>>(0); break;\nvoid f(int w) { switch (w) { GO(16) GO(32) } }",
            ["int, 16", "int, 32"],
        ),
        (
            "template <class U> void inner(U* x) { k<U, 4><<<1, 1>>>(x); }\n"
            "template <class V> void outer(V* x) { inner(x); }\n"
            "template void outer<double>(double*);\ntemplate void outer(float*);",
            ["float, 4", "double, 4"],
        ),
        (
            'void f(Tensor t) { AT_DISPATCH_FLOATING_TYPES_AND_HALF(t.scalar_type(), "f", '
            "[&] { k<scalar_t><<<1, 1>>>(0); }); }",
            ["float, 2", "at::Half, 2", "double, 2"],
        ),
        (
            "void f() { constexpr size_t d = 64, n = std::max(16 / sizeof(half), d / 32); k<int, n><<<1, 1>>>(0); }",
            ["int, 8"],
        ),
        ("namespace n { struct S {}; void f() { k<S><<<1, 1>>>(0); } }", ["n::S, 2"]),
    ],
)
def test_template_arguments_come_from_the_file(host, expected):
    assert [ref.name for ref in builder(KERNEL + host).kernels("k.cu", BuildOptions())] == [
        f"k<{e}>" for e in expected
    ]


def test_a_template_that_nothing_uses_gets_arguments_that_compile():
    made = builder("""
        enum class Op { add, mul };
        template <typename scalar_t, typename index_t, int BLOCK, bool Fast, Op op>
        __global__ void k(scalar_t* x, index_t* at) { __shared__ scalar_t s[BLOCK]; x[at[0]] = s[1]; }
        """)
    refs = made.kernels("k.cu", BuildOptions())
    assert [ref.name for ref in refs[:2]] == [
        "k<float, int, 128, false, Op::add>",
        "k<float, int, 128, true, Op::mul>",
    ]
    assert made.build(refs[1], BuildOptions()).ptx


def test_a_function_as_an_argument_is_followed():
    made = builder("""
        __device__ float negate(float v) { return -v; }
        template <float (*op)(float)> __global__ void k(float* x) { *x = op(*x); }
        template <float (*op)(float)> void launch(float* x) { k<op><<<1, 1>>>(x); }
        void run(float* x) { launch<negate>(x); }
        """)
    (ref,) = made.kernels("k.cu", BuildOptions())
    assert ref.name == "k<negate>" and "neg.f64" in made.build(ref, BuildOptions(), twin=True).ptx

import pytest

from kernpatch.validate.cuda import BuildOptions, KernelRef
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
        ("void f() { curandState* a; k<<<1, 1>>>(a); }", ["curandState, 2"]),
        (
            "namespace a { struct Item {}; }\nnamespace b { struct Item {}; void f() { k<Item><<<1, 1>>>(0); } }",
            ["b::Item, 2"],
        ),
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
        ("void f() { constexpr int n = 1 << 2, m = -1; k<int, n + 1-m><<<1, 1>>>(0); }", ["int, 6"]),
        ("void f() { constexpr int n = 2; k<int, (n - 3)><<<1, 1>>>(0); }", ["int, -1"]),
        ("void f() { k<int, static_cast<int>(sizeof(at::Half))><<<1, 1>>>(0); }", ["int, 2"]),
        (
            "constexpr int W = 1;\nvoid f() { const int n = W << 2; k<int, n + 1><<<1, 1>>>(0); }",
            ["int, (W << 2) + 1"],
        ),
        ("void f() { using P = float*; k<P const><<<1, 1>>>(0); }", ["float* const, 2"]),
        ("void f() { k<std::is_same<int, int>><<<1, 1>>>(0); }", ["std::is_same<int, int>, 2"]),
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


def arguments(code):
    made = builder(code)
    refs = made.instances(KernelRef("k.cu", "k"), BuildOptions())
    return made, sorted(ref.name[2:-1] for ref in refs)


GUARDED = """
    enum class Mode { fast = 2, exact };
    constexpr int LIMIT = 2 * 4;
    template <class T> constexpr bool too_big(int n) {
      const int bytes = n * sizeof(T);
      if (bytes > 16) { return true; } else if (n == 0) return true;
      return false;
    }
    constexpr float ratio = 8;
    bool ask();
    template <int N> __global__ void k() {}
    template <class T, int N, Mode M> void launch() { %s }
    void run() { launch<float, 4, Mode::fast>(); launch<double, 8, Mode::exact>(); launch<half, 16, Mode::exact>(); }
    """


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("if constexpr (N <= LIMIT) { @ }", "4 8"),
        ("if constexpr (too_big<T>(N)) { throw 1; } else { @ }", "4"),
        ("if constexpr (N == 4) { } else if (ask()) { if constexpr (M == Mode::exact) { @ } }", "16 8"),
        ("if constexpr (N == 4) { } else if constexpr (N == 8) { } else { @ }", "16"),
        ("if constexpr (!std::is_same<T, __half>::value && std::max(N, 6) < 7) { @ }", "4"),
        ("constexpr bool wide = std::is_same_v<T, double>; if constexpr (wide) { @ }", "8"),
        ("if (N == 4) { @ }", "16 4 8"),
        ("if constexpr (N == 4) { } { @ }", "16 4 8"),
        ("if constexpr (unknown<T>(N)) { @ }", "16 4 8"),
        ("if constexpr (N / ratio > 0) { @ }", "16 4 8"),
    ],
)
def test_a_launch_that_the_host_discards_is_no_instantiation(host, expected):
    assert arguments(GUARDED % host.replace("@", "k<N><<<1, 1>>>();"))[1] == expected.split()


@pytest.mark.parametrize(
    "host",
    [
        "auto go = [&]<int A>() { k<A * 2><<<1, 1>>>(); }; go.template operator()<2>(); go.operator()<4>();",
        "auto go = [&](int, auto a) { k<decltype(a)::value><<<1, 1>>>(); };"
        "go(0, std::integral_constant<int, 4>{}); go(1, Int<8>());",
        "auto go = [&](auto a) { constexpr int n = a.value ? 4 : 8; k<n><<<1, 1>>>(); };"
        "if (size) go(std::true_type{}); else go(std::false_type());",
        "auto go = [&]<class A, class B>() { k<A::value * B::value><<<1, 1>>>(); };"
        "const bool done = pick(Sizes{size}, OneOf<2>{2}, std::move(go));",
    ],
    ids=["written", "deduced", "truth", "dispatcher"],
)
def test_a_generic_lambda_is_followed_to_its_calls(host):
    code = f"using Sizes = OneOf<2, 4>; template <int N> __global__ void k() {{}} void run(int size) {{ {host} }}"
    assert arguments(code)[1] == ["4", "8"]


def test_a_guess_heeds_the_kernels_assertions_and_keeps_its_values():
    made, (found,) = arguments("""
        #include <algorithm>
        constexpr unsigned least() { return 1; }
        template <class T, unsigned N> __global__ void k(T* x) { static_assert(sizeof(T) == 2 && N == 10, ""); }
        template <class T, unsigned M> void inner(T* x) { k<T, M * 2><<<1, 1>>>(x); }
        template <class T> void outer(T* x) {
          constexpr unsigned four = 8u / 2;
          inner<T, least() + std::max(least(), four)>(x);
        }
        """)
    assert found.startswith("__half,") and made.build(KernelRef("k.cu", f"k<{found}>"), BuildOptions()).ptx

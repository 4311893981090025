import pytest

from kernpatch.testing import run
from support.patterns import Refused, check, in_function, step

EXPF = "expf($X) ==> __expf($X)"
SQUARE = "sq($X) ==> $X * $X"
TWICE = "twice($X) ==> 2 * $X"
WRAP = "cudaFree($P) ==> CHECK(cudaFree($P))"

NAMES = [
    ("0.5 ==> 1 / two", "y = -0.5 + 10.5 + 0.5;", "y = -(1 / two) + 10.5 + 1 / two;"),
    ("static_assert($$$A) ==> ASSERT($$$A)", 'static_assert(a, "x");', 'ASSERT(a, "x");'),
    ("asm volatile($$$A); ==> asm($$$A);", 'asm volatile("x" : "=r"(a));', 'asm("x" : "=r"(a));'),
    (EXPF, "y = expf(p) * expf(q);", "y = __expf(p) * __expf(q);"),
    (EXPF, "y = expf(expf(p));", "y = __expf(__expf(p));"),
    (EXPF, "y = ::expf(p) + std::expf(q) + cuda::std::expf(r);", "y = __expf(p) + __expf(q) + __expf(r);"),
    (EXPF, "y = m.expf(p) + m->expf(p) + my::expf(p) + my_expf(p) + expf(p, q);", None),
    (EXPF, 'puts("expf(p)");', None),
    (EXPF, "T y(expf(p));", "T y(__expf(p));"),
    (
        "expf($X) ==> std::expf($X)",
        "y = ::expf(p) + std::expf(q) + expf(r);",
        "y = std::expf(p) + std::expf(q) + std::expf(r);",
    ),
    ("expf($X) ==> 2 * expf($X)", "y = std::expf(p);", "y = 2 * std::expf(p);"),
    (
        "min<$T>($A, $B) ==> lesser<$T>($A, $B)",
        "y = std::min<int>(a, b) + my::min<int>(a, b);",
        "y = lesser<int>(a, b) + my::min<int>(a, b);",
    ),
    (
        "warpSize ==> WARP",
        "y = warpSize + p.warpSize + my::warpSize;",
        "y = WARP + p.warpSize + my::warpSize;",
    ),
    (
        "half ==> __half",
        "half a = (half)b + static_cast<half>(c);",
        "__half a = (__half)b + static_cast<__half>(c);",
    ),
    ("float ==> unsigned int", "float a = (float)b;", "unsigned int a = (unsigned int)b;"),
    ("std::vector<$T> ==> Buffer<$T>", "std::vector<float> v;", "Buffer<float> v;"),
    ("n ==> a + b", "int n = 1;", Refused("declared here")),
    (
        "cublas${T}gemm($$$A) ==> gemm_${T}($$$A)",
        "cublasSgemm(h, a); cublasSgemv(h);",
        "gemm_S(h, a); cublasSgemv(h);",
    ),
    ('puts("$S") ==> printf("$S\\n")', 'puts("a b"); puts(s);', 'printf("a b\\n"); puts(s);'),
    ('getenv("\\$HOME") ==> home()', 'p = getenv("$HOME"), getenv("HOME");', 'p = home(), getenv("HOME");'),
    ("$A * $A ==> sq($A)", "y = (a+b) * (a + /* same */ b) + a * b;", "y = sq((a+b)) + a * b;"),
    ("sizeof($T) ==> size_of<$T>", "n = sizeof(float) + sizeof(T);", "n = size_of<float> + size_of<T>;"),
]

COMMENTS = [
    (
        "if ($C) {\n  $$$A\n} else {\n  $$$B\n} ==> when ($C);\n$$$B\n$$$A",
        "if (c) {\n    // about a\n    a(); // a\n} else {\n    b(); // b\n}",
        "when (c);\nb(); // b\n// about a\na(); // a",
    ),
    (EXPF, "y = expf(p); // expf(p) is slow", "y = __expf(p); // expf(p) is slow"),
    (EXPF, "y = expf(/* nats */ p);", "y = __expf(/* nats */ p);"),
    (EXPF, "y = expf /* a */ ( p // b\n);", "y = __expf /* a */ ( p // b\n);"),
    (TWICE, "y = twice(/* nats */ p);", "y = 2 * /* nats */ p;"),
    (TWICE, "y = twice(p // nats\n);", "y = // nats\n    2 * p;"),
    ("f($A, $B) ==> g($B, $A)", "f(/*lo=*/1, /*hi=*/2);", "g(/*hi=*/2, /*lo=*/1);"),
    ("f($A, $B) ==> g($A, $B, 0)", "f(a,  // first\n  b);", "g(a,  // first\n  b, 0);"),
    ("f($A, $B) ==> g($A)", "f(a, /* why */ b);", "/* why */ g(a);"),
    ("f($X) ==> f($X) /* checked */", "y = f(a);", "y = f(a) /* checked */;"),
    ("f($X); ==> g($X); // was f", "if (a) { f(1); }", "if (a) { g(1); // was f\n }"),
    ("a(); b(); ==> a(); c();", "a();  // one\n\n// two\nb();", "a();  // one\n\n// two\nc();"),
    ("a(); b(); ==> c();", "a();  // one\nb();", "// one\nc();"),
]

PRECEDENCE = [
    (SQUARE, "r = 1.f / sq(v);", "r = 1.f / (v * v);"),
    (SQUARE, "r = sq(v) / 2 + (sq(w)) + f(sq(u));", "r = v * v / 2 + (w * w) + f(u * u);"),
    (SQUARE, "r = sq(sq(v));", "r = v * v * (v * v);"),
    (SQUARE, "r = -sq(a[i].x) + (float)sq(b);", "r = -(a[i].x * a[i].x) + (float)(b * b);"),
    (TWICE, "r = twice(lo + 1);", "r = 2 * (lo + 1);"),
    (TWICE, "r = twice((lo + 1)) + twice(-x);", "r = 2 * (lo + 1) + 2 * -x;"),
    (TWICE, "r = twice(c ? a : b);", "r = 2 * (c ? a : b);"),
    (TWICE, "r = twice((n) - 1);", "r = 2 * ((n) - 1);"),
    (TWICE, "r = twice(*p);", "r = 2 * *p;"),
    ("neg($X) ==> -$X", "r = neg(-x) + neg(-1) -neg(y);", "r = - -x + - -1 - -y;"),
    ("half($X) ==> 1/$X", "r = half(*p);", "r = 1/ *p;"),
    ("id($X) ==> $X", "return(id(a + b)) * id(c + d) + id(e * f);", "return(a + b) * (c + d) + e * f;"),
    (
        "first($P) ==> $P->x",
        "r = first((T*)p) + first((T)(p)) + first(q + 1);",
        "r = ((T*)p)->x + ((T)(p))->x + (q + 1)->x;",
    ),
    ("load($P) ==> *$P", "r = load(p).x + load(p)[1] + load(p++);", "r = (*p).x + (*p)[1] + *p++;"),
    ("big($X) ==> $X > 4", "f<big(n)>(big(n));", "f<(n > 4)>(n > 4);"),
    ("both($A, $B) ==> $A, $B", "f(both(a, b)); both(c, d);", "f((a, b)); c, d;"),
    (
        "pick($C) ==> $C ? 1 : 2",
        "r = pick(a ? b : c) ? pick(d) : pick(e);",
        "r = ((a ? b : c) ? 1 : 2) ? d ? 1 : 2 : e ? 1 : 2;",
    ),
    ("($A) - $B ==> sub($A, $B)", "r = (a + 1) - b;", "r = sub(a + 1, b);"),
    ("$A * $B + $C ==> fmaf($A, $B, $C)", "r = a * b + c * d * e + f;", "r = fmaf(a, b, c * d * e) + f;"),
    (
        "get($X) ==> get<1, 2>($X)",
        "CHECK(get(a)); CHECK(f(get(b))); f(get(c));",
        "CHECK((get<1, 2>(a))); CHECK(f(get<1, 2>(b))); f(get<1, 2>(c));",
    ),
    ("check($X) ==> CHECK($X)", "check(f<a, b>(x)); check(f(a, b));", "CHECK((f<a, b>(x))); CHECK(f(a, b));"),
    ("$K<<<$$$C>>>($$$A) ==> TIMED($K<<<$$$C>>>($$$A))", "k<<<1, 2>>>(a);", "TIMED((k<<<1, 2>>>(a)));"),
]

LISTS = [
    ("f($A, $$$REST) ==> g($A, $$$REST)", "f(x); f(x, y,z); f();", "g(x); g(x, y,z); f();"),
    ("f($$$A) ==> g(0, $$$A)", "f(); f(x, y);", "g(0); g(0, x, y);"),
    ("f($$$A) ==> g($$$A, s)", "f(); f(x, y);", "g(s); g(x, y, s);"),
    (
        "f($$$A, 0, $$$B) ==> g($$$A, $$$B)",
        "f(0); f(a, 0); f(0, b); f(a, 0, b); f(1);",
        "g(); g(a); g(b); g(a, b); f(1);",
    ),
    ("f($$$A, $LAST) ==> g($LAST, $$$A)", "f(a); f(a, b, c);", "g(a); g(c, a, b);"),
    ("f($$$A) ==> 2 * $$$A", "y = f(a, b);", Refused("several items")),
    (TWICE, "y = twice(args...);", Refused("needs one expression")),
    ("int $V[] = {$$$A}; ==> long $V[] = {$$$A};", "int a[] = {1, 2,};", "long a[] = {1, 2,};"),
    (
        "$K<<<$G, $B>>>($$$ARGS) ==> $K<<<$G, $B, 0, stream>>>($$$ARGS)",
        "ns::k<T, 2><<<dim3(1, 2), 32>>>(a,\n    b);\nk<<<1, 2, 3>>>();",
        "ns::k<T, 2><<<dim3(1, 2), 32, 0, stream>>>(a,\n    b);\nk<<<1, 2, 3>>>();",
    ),
]

EFFECTS = [
    (SQUARE, "r = sq(a[i++]);", Refused("repeats `$X`, and `i++`")),
    (SQUARE, "r = sq(next());", Refused("`next()` may have side effects")),
    (SQUARE, "r = sq(sqrtf(v.size()));", "r = sqrtf(v.size()) * sqrtf(v.size());"),
    ("f($A, $_) ==> g($A)", "f(a, n = 1);", Refused("drops `$_`")),
    ("$X + $X ==> 2 * $X", "r = rand() + rand();", Refused("drops `$X`")),
    ("f($X) ==> g($X, sizeof($X))", "f(next());", "g(next(), sizeof(next()));"),
]

IDEMPOTENT = [
    (WRAP, "CHECK(cudaFree(p));", None),
    (
        WRAP,
        "cudaFree(p); CHECK( cudaFree(q) ); OTHER(cudaFree(r));",
        "CHECK(cudaFree(p)); CHECK( cudaFree(q) ); OTHER(CHECK(cudaFree(r)));",
    ),
    ("f($X) ==> f((float)$X)", "f(a + b); f(f(c));", "f((float)(a + b)); f((float)f((float)c));"),
    ("f($$$A) ==> f($$$A, stream)", "f(a); f(b, stream);", "f(a, stream); f(b, stream);"),
    ("$A / $B ==> $A / ($B + eps)", "y = a / b / c;", "y = a / (b + eps) / (c + eps);"),
    ("step(); ==> step();\nsync();", "step();\nstep();", "step();\nsync();\nstep();\nsync();"),
    ("step(); ==> if (on) step();", "step();", "if (on) step();"),
    (
        "for ($$$H) $B ==> #pragma unroll\nfor ($$$H) $B",
        "for (int i = 0; i < 4; ++i) a();",
        "#pragma unroll\nfor (int i = 0; i < 4; ++i) a();",
    ),
]

STATEMENTS = [
    (
        "if ($C) $S ==> while ($C) $S",
        "if (a &&\n      b) {\n    c();\n}",
        "while (a &&\n      b) {\n    c();\n}",
    ),
    ("for (;;) $B ==> if (on) for (;;) $B", "#pragma unroll\nfor (;;) {}", Refused("needs a loop")),
    (
        "float $V = 0.0f; ==> double $V = 0.0;",
        "float a = 0.0f;\nfloat b = 1.0f;",
        "double a = 0.0;\nfloat b = 1.0f;",
    ),
    ("float $V = 0.0f ==> double $V = 0.0", "for (float a = 0.0f;;) {}", "for (double a = 0.0;;) {}"),
    ("return $X ==> return f($X)", "return -1;", "return f(-1);"),
    ("dim3 $G($A, $B); ==> dim3 $G($A, $B, 1);", "dim3 g(n, m);", "dim3 g(n, m, 1);"),
    ("step(); ==> a(); b();", "if (ok) step(); else step();", "if (ok) { a(); b(); } else { a(); b(); }"),
    ("step(); ==> a();\nb();", "if (ok)\n    step();", "if (ok) {\n    a();\n    b();\n}"),
    ("step(); ==> a();\nb();", "while (ok) step();", "while (ok) {\n    a();\n    b();\n}"),
    (
        "step(); ==> if (on) go();",
        "if (ok) for (;;) step(); else step();",
        "if (ok) for (;;) { if (on) go(); } else if (on) go();",
    ),
    ("step($X) ==> a($X); b();", "step(1);", "a(1); b();"),
    ("step($X) ==> a($X); b();", "y = step(1);", Refused("part of an expression")),
    (
        "while ($C) $S ==> if ($C) $S else stop();",
        "while (a) if (b) c();",
        "if (a) { if (b) c(); } else stop();",
    ),
    (
        "if (true) { $$$B } ==> $$$B",
        "if (true) {\n    a();\n    if (b) {\n        c();\n    }\n}",
        "a();\nif (b) {\n    c();\n}",
    ),
    ("if (true) { $$$B } ==> $$$B", "for (;;) if (true) { a(); b(); }", "for (;;) { a(); b(); }"),
    (
        "lock(); $$$BODY unlock(); ==> {\n  Guard guard;\n  $$$BODY\n}",
        "lock();\na();\n// why\nb(1,\n  2);\nunlock();",
        "{\n    Guard guard;\n    a();\n    // why\n    b(1,\n      2);\n}",
    ),
    (
        "for ($I; $C; $U) $B ==> for ($I; ok && $C; $U) $B",
        "for (int i = 0; a || b; ++i) {}",
        "for (int i = 0; ok && (a || b); ++i) {}",
    ),
    ("a(); b(); ==> c();", "a();\n#if X\nb();\n#endif", None),
    ("f($A, $B) ==> g($B)", "f(a,\n#if X\nb\n#else\nc\n#endif\n);", Refused("`#if`")),
    ("a(); for (;;) $B ==> b();", "a();\n#pragma unroll\nfor (;;) {}", Refused("directive")),
]

FILES = [
    (
        "__launch_bounds__($N) ==> __launch_bounds__($N, 2)",
        "__global__ void __launch_bounds__(32) k() {}\n",
        "__global__ void __launch_bounds__(32, 2) k() {}\n",
    ),
    ("__align__($N) ==> alignas($N)", "struct __align__(16) S {};\n", "struct alignas(16) S {};\n"),
    (EXPF, "#define E(x) \\\n  expf(x)\n", "#define E(x) \\\n  __expf(x)\n"),
    (EXPF, "#define APPLY(expf, x) expf(x)\n", Refused("parameter of this macro")),
    (EXPF, "#define E(t, x) t##expf(x)\n", None),
    (
        EXPF,
        "#if A\nfloat a = expf(1);\n#else\nfloat a = expf(2);\n#endif\n",
        "#if A\nfloat a = __expf(1);\n#else\nfloat a = __expf(2);\n#endif\n",
    ),
    (TWICE, "#define T(x) twice(x)\n", "#define T(x) (2 * (x))\n"),
    (TWICE, "#define N a + 1\nint n = twice(N);\n", "#define N a + 1\nint n = 2 * (N);\n"),
    (SQUARE, "#define S(x) sq(x)\n", Refused("macro parameter")),
    ("step(); ==> a(); b();", "#define S step()\n", "#define S do { a(); b(); } while (0)\n"),
    ("step(); ==> go();", "#define S step()\n", "#define S go()\n"),
    (
        "step(); ==> a(); // one\nb();",
        "#define S { \\\n  step(); \\\n}\n",
        "#define S { \\\n  a(); /* one */ \\\n  b(); \\\n}\n",
    ),
    ("step(); ==> a(); b();", "#define S step()\nint n = S;\n", Refused("value of the macro")),
    (
        "__global__ void $K($$$P) { $$$B } ==> __global__ void __launch_bounds__(256) $K($$$P) { $$$B }",
        "template <class T>\nstatic __global__ void k(T a,\n  int n)\n{\n  go();\n}\nvoid h() {}\n",
        "template <class T>\nstatic __global__ void __launch_bounds__(256) k(T a,\n  int n)\n"
        "{\n  go();\n}\nvoid h() {}\n",
    ),
    (
        "const float* $P ==> const float* __restrict__ $P",
        "void k(const float *a, float* b);\n",
        "void k(const float * __restrict__ a, float* b);\n",
    ),
    ("__inline__ ==> __forceinline__", "__inline__ void f() {}\n", "__forceinline__ void f() {}\n"),
    ("__device__ ==> __host__ __device__", "__device__ void f() {}\n", "__host__ __device__ void f() {}\n"),
    ("float $V; ==> double $V;", "struct S { float x; };\n", "struct S { double x; };\n"),
    (EXPF, "void f() { y = expf(p @@ q); }\n", Refused("could not be parsed")),
    (EXPF, "float é = expf(p); // größer\n", "float é = __expf(p); // größer\n"),
]


@pytest.mark.parametrize(
    ("rule", "before", "after"), NAMES + COMMENTS + PRECEDENCE + LISTS + EFFECTS + IDEMPOTENT + STATEMENTS
)
def test_in_a_function(rule, before, after):
    check(step("cuda", rule), before, after)


@pytest.mark.parametrize(("rule", "before", "after"), FILES)
def test_in_a_file(rule, before, after):
    check(step("cuda", rule), before, after, whole_file=True)


def test_swapping_is_not_mistaken_for_done():
    check(step("cuda", "f($A, $B) ==> f($B, $A)", once=True), "f(a, f(b, c));", "f(f(c, b), a);")
    assert "f(b, a)" in run(step("cuda", "f($A, $B) ==> f($B, $A)"), in_function("cuda", "f(a, b);")).text


def test_side_effects_can_be_allowed():
    check(step("cuda", SQUARE, allow_side_effects=True), "r = sq(get());", "r = get() * get();")


def test_each_nested_match_is_a_change():
    assert len(check(step("cuda", EXPF), "y = expf(expf(p));", "y = __expf(__expf(p));").changes) == 2


@pytest.mark.parametrize(
    ("rule", "code"), [("a(); a(); ==> b();", "a(); a(); a();"), ("f(f($X)) ==> g($X)", "f(f(f(x)));")]
)
def test_matches_that_claim_the_same_tokens_conflict(rule, code):
    result = run(step("cuda", rule), in_function("cuda", code))
    assert "conflict" in result.errors[0]
    assert result.text == in_function("cuda", code)


def test_of_two_patterns_the_larger_wins():
    rule = {"language": "cuda", "match": ["f($X)", "OLD(f($X))"], "replace": "g($X)"}
    check(rule, "OLD(f(f(a))); f(b);", "g(g(a)); g(b);")


def test_a_sum_of_thousands_of_terms():
    terms = [f"expf(a{i})" for i in range(2000)]
    result = run(step("cuda", "$A + expf($X) ==> $A - logf($X)"), f"float y = {' + '.join(terms)};\n")
    assert result.text.count("- logf") == 1999


def test_growth_is_limited():
    result = run(step("cuda", SQUARE), f"float y = {'sq(' * 40}v{')' * 40};\n")
    assert "limit" in result.skipped[0].message or "side effects" in result.skipped[0].message
    assert len(result.text) < 3 << 20


def test_cuda_in_host_strings():
    files = {
        "a.py": 'K = cupy.RawKernel("__global__ void k(float* y) {\\n *y = 1 / sq(*y); }", "k")\n',
        "a.rs": 'const K: &str = r#"__global__ void k(float* y) { *y = sq(2); }"#;\n',
    }
    result = run(step("cuda", 'sq($X) ==> power("2", $X)'), files)
    assert 'power(\\"2\\", *y)' in result.files["a.py"]
    assert 'power("2", 2)' in result.files["a.rs"]


@pytest.mark.parametrize(
    ("template", "after"),
    [
        (
            "hipLaunchKernelGGL($K, $G, $B, 0, 0, $$$A)",
            "hipLaunchKernelGGL((k<a, 4>), g, b, 0, 0, f<1, 2>(y), n);",
        ),
        ("start($K, $G, $B, $$$A)", "start((k<a, 4>), g, b, f<1, 2>(y), n);"),
        ("plain($K, $G, $B, $$$A)", "plain(k<a, 4>, g, b, f<1, 2>(y), n);"),
    ],
)
def test_a_comma_is_kept_from_the_named_parameters_of_a_variadic_macro(template, after):
    code = "#define start(kernel, grid, ...) go(kernel, grid, __VA_ARGS__)\nvoid run() { %s }\n"
    rule = step("cuda", f"$K<<<$G, $B>>>($$$A) ==> {template}", allow_side_effects=True)
    check(rule, code % "k<a, 4><<<g, b>>>(f<1, 2>(y), n);", code % after, whole_file=True)


def test_a_comma_is_kept_from_a_macro_that_the_pattern_has_too():
    rule = step("cuda", "cudaCheck(get($X)) ==> cudaCheck(get<1, 2>($X))")
    check(rule, "cudaCheck(get(a));", "cudaCheck((get<1, 2>(a)));")


def test_a_hole_in_a_comment_captures_nothing():
    with pytest.raises(Exception, match=r"`\$B` is not captured"):
        check(step("cuda", "g($A /* $B */) ==> h($A, $B)"), "g(1);", None)

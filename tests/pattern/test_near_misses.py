"""Code that is close to a pattern: what must not match, what must, and what has to be listed."""

import pytest

from kernpatch.testing import assert_rewrites, run
from support.patterns import Refused, check, in_function, step

CLOSE = Refused("close to the pattern")
WIDEN = "float $V = $E; ==> double $V = $E;"
DEVICE = "Device::new($N) ==> Context::new($N)"
IN_FUNCTIONS = [
    ("cuda", "long ==> int64_t", "long a; unsigned long b;", "int64_t a; unsigned long b;"),
    ("cuda", "long ==> int64_t", "long long a; long double b;", None),
    ("cuda", "double ==> float", "long double a; double b;", "long double a; float b;"),
    ("cuda", "unsigned int ==> uint32_t", "x = (unsigned int)y;", "x = (uint32_t)y;"),
    ("cuda", "volatile ==> ", 'volatile int a; asm volatile("x");', 'int a; asm volatile("x");'),
    ("cuda", WIDEN, "float *p = q; float &r = s;", None),
    ("cuda", "T* $P ==> T* const $P", "T* a; x = T * b;", "T* const a; x = T * b;"),
    ("cuda", WIDEN, "const float b = 2;", CLOSE),
    ("cuda", WIDEN, "float c = 1, d = 2;", CLOSE),
    ("cuda", WIDEN, "struct A { float a = 1; };", "struct A { double a = 1; };"),
    ("cuda", "float $V; ==> float $V = 0;", "float *p; float f(int);", None),
    ("cuda", "$T $V = f(); ==> $T $V = g();", "void* p = f();", "void* p = g();"),
    ("cuda", "typedef $T $N; ==> using $N = $T;", "typedef float* p;", Refused("needs a name")),
    ("cuda", "auto $V = $E; ==> const auto $V = $E;", "const auto a = b;", None),
    ("cuda", "k<<<$$$C>>>($A) ==> k<<<$$$C>>>($A, n)", "k<float><<<g, b>>>(a);", CLOSE),
    ("cuda", "cub::Sum() ==> plus()", "r(::cub::Sum(), my::cub::Sum());", "r(plus(), my::cub::Sum());"),
    ("cuda", "max($A, $B) ==> $A > $B ? $A : $B", "x = max(a,b);", "x = a > b ? a : b;"),
    (
        "cuda",
        "f($X); ==> int t = $X; g(t);",
        "switch (a) { case 1: f(2); case 2: ; }",
        "switch (a) { case 1: { int t = 2; g(t); } case 2: ; }",
    ),
    ("rust", "let $V = f(); ==> let $V = g();", "let mut a: u8 = f();", CLOSE),
    ("rust", "$D.alloc($N) ==> $D.zeros($N)", "d.alloc::<f32>(n);", CLOSE),
    ("rust", DEVICE, "cudarc::Device::new(0);", CLOSE),
    ("rust", DEVICE, "use cudarc::Device as Dev;\nDev::new(0);", CLOSE),
    ("rust", DEVICE, "Other::new(0); Device::open(0); a::Device::new(0, 1);", None),
    ("rust", "use a::B; ==> ", "use a::{B, C};", CLOSE),
    ("rust", "L { a: $A, b: 0 } ==> l($A)", "x = L { a, b: 0 };", CLOSE),
    ("rust", "L { a: $A, b: $B } ==> l($A, $B)", "x = L {\n    a: 1,\n    b: 2,\n};", "x = l(1, 2);"),
    ("rust", "const $N: u8 = $V; ==> const $N: u32 = $V;", "pub const A: u8 = 1;", "pub const A: u32 = 1;"),
    ("rust", "fn f() {} ==> #[inline]\nfn f() {}", "pub fn f() {}", Refused("`pub` would stand before")),
    ("python", "import cupy ==> ", "import os, cupy\nimport cupy, sys", "import os\nimport sys"),
    ("python", "from a import b ==> ", "from a import (\n    c,\n    b,\n)", "from a import (\n    c,\n)"),
    ("python", "from a import $N ==> ", "from a import b, c\nx = 1", "x = 1"),
    ("python", "from a import b ==> from z import b", "from a import b, c", CLOSE),
    ("python", "k(($$$A)) ==> k(($$$A, n))", "k(()); k((x,)); k((x, y))", "k((n,)); k((x, n)); k((x, y, n))"),
]


@pytest.mark.parametrize(("language", "rule", "before", "after"), IN_FUNCTIONS)
def test_code_close_to_a_pattern(language, rule, before, after):
    check(step(language, rule), before, after)


EXPF = "expf($X) ==> __expf($X)"
OP = "#define OP(N, F) __global__ void N(float* p) { *p = F; }\n"
LOOP = "void f() {\n#pragma unroll 4\nfor (;;) a();\n}\n"
FILES = [
    (step("cuda", "OLD ==> NEW"), "#if OLD > 1\n#endif\n", Refused("in a directive")),
    (step("cuda", "float ==> double"), "OP(const float*, k)\n", Refused("passed to a macro")),
    (step("cuda", "#define $N $V ==> int $N = $V;"), "#define F(x) x + 1\n", None),
    (step("cuda", "#include <a.h> ==> "), "#include <a.h> // why\n", "// why\n"),
    (step("cuda", "__forceinline__ ==> "), "__forceinline__ int f() {}\n", "int f() {}\n"),
    (step("cuda", "$K<<<$$$>>>($$$);", insert_after="s();"), "k<<<1, 2>>>(a);\n", "k<<<1, 2>>>(a);\ns();\n"),
    (step("cuda", EXPF, space="device"), f"{OP}OP(k, expf(1))\n", f"{OP}OP(k, __expf(1))\n"),
    (step("cuda", EXPF, space="host"), f"{OP}OP(k, expf(1))\n", None),
    (step("cuda", EXPF, space="host"), "OP(k, expf(1))\n", Refused("may put it in device code")),
    (
        step("cuda", EXPF, space="device"),
        "void h() { g([] __host__ __device__ () { return expf(1); }); }\n",
        Refused("host code too"),
    ),
    (step("cuda", "for ($$$) $_", insert_before="#pragma unroll"), LOOP, None),
    (step("cuda", "for ($$$) $_", insert_before="#pragma unroll 2"), LOOP, Refused("already")),
    (step("cuda", "f($X)", insert_before="check($X);"), "void h() { p && f(*p); }\n", Refused("condition")),
    (step("rust", "fn f() {}", insert_before="#[inline]"), "#[inline]\n#[must_use]\nfn f() {}\n", None),
    (
        step("cuda", "a();", insert_after="b();", not_followed_by="b()"),
        "void h() {\n#if A\na();\n#else\nb();\n#endif\n}\n",
        "void h() {\n#if A\na();\nb();\n#else\nb();\n#endif\n}\n",
    ),
    (
        step("cuda", "f() ==> g()", inside="if (t) { $$$ }"),
        "void h() { if (t) { f(); } else { f(); } }\n",
        "void h() { if (t) { g(); } else { f(); } }\n",
    ),
    (
        step("python", "f() ==> g()", inside="@jit\ndef $_($$$):\n    $$$"),
        "@jit\ndef k() -> None:\n    f()\ndef h() -> None:\n    f()\n",
        "@jit\ndef k() -> None:\n    g()\ndef h() -> None:\n    f()\n",
    ),
    (
        step("python", "cupy.zeros($N) ==> numpy.zeros($N)", import_="import numpy as np"),
        "import cupy\ncupy.zeros(3)\n",
        "import cupy\nimport numpy as np\nnp.zeros(3)\n",
    ),
]


@pytest.mark.parametrize(("rule", "before", "after"), FILES)
def test_surroundings(rule, before, after):
    check(rule, before, after, whole_file=True)


@pytest.mark.parametrize(
    ("rule", "before", "after"),
    [
        (step("cuda", WIDEN), "float a = 1; const float b = 2;", "double a = 1; const float b = 2;"),
        (step("cuda", "T* $P ==> T* const $P"), "auto f = [](T* a) {};", "auto f = [](T* const a) {};"),
        (step("cuda", "double ==> float"), "double a;", "float a;"),
        (step("cuda", "a();", insert_after="b();", not_followed_by="b()"), "a();", "a();\nb();"),
    ],
)
def test_a_second_run_meets_expect(rule, before, after):
    assert_rewrites(rule | {"expect": 1}, in_function("cuda", before), in_function("cuda", after))


def test_a_site_that_only_looks_done_is_listed():
    rule = step("cuda", "f($X) ==> f($X * 2)")
    result = run(rule, in_function("cuda", "f(a);\nf(n * 2);"))
    assert [note.line for note in result.skipped] == [3]
    again = run(rule, result.text)
    assert (len(again.remarks), len(again.skipped), again.text) == (2, 0, result.text)

"""Masks, repairs, macros and `#if` arms."""

import pytest

from kernpatch.syntax.tokens import scan
from support.trees import assert_sound, document, edited, texts, unparsed

VALID = [
    "void f() { x(); }",
    "void f() {\n#pragma unroll\nfor (;;) x(); }",
    "#define A \nvoid f() { x(); }",
    "void f() { __shared__ __align__(16) float s[4]; x(); }",
    "void f() { extern __shared__ float s[] __align__(16); x(); }",
    "struct __align__(8) S { int a; }; void f() { x(); }",
    "typedef struct __align__(8) { int a; } S; void f() { x(); }",
    "class MY_API S : public B { public: void f() { x(); } };",
    "static MY_THING T f(const T* SOME_QUALIFIER p) { x(); }",
    "template <int N> __global__ void BOUNDS(N, 2) f(int a) { x(); }",
    "void CUDART_CB f(void* p) { x(); }",
    "struct S { CUTLASS_DEVICE explicit S() : a(1) { x(); } CUTLASS_DEVICE ~S() {} };",
    "struct S { CUTE_HOST_DEVICE friend constexpr void g(S a) = delete; void f() { x(); } };",
    "void f() { run([=] __device__ (int i) { x(); }); }",
    "void f() { run([=] __host__ __device__ (int i) mutable { x(); }); }",
    "OP(float, add_f32, +)\nOP(uint8_t, add_u8, a * b)\nvoid f() { x(); }",
    "NAMESPACE_BEGIN\n\nvoid f() { x(); }\nNAMESPACE_END",
    "void f() { CUTLASS_PRAGMA_UNROLL\n for (;;) x(); }",
    'void f() { _Pragma("unroll") for (;;) x(); }',
    "void f() { LOCALS(size_t, nb, const float*)\n x(); }",
    "void f() { DISPATCH(t, k<T, 2><<<g, b>>>(a); x();); }",
    "void f() { DISPATCH(, unsigned int, x()); }",
    "void f() { FOR_EACH(i, n) x(); }",
    'void f() { printf("at " STR(__LINE__) " in " NAME "\\n", x()); }',
    "void f() { k << <g, b >> > (x()); }",
    "void f(P p = {}) { auto s = size(typename T::Shape{}); x(); }",
    "void f() { float** p = new float*[n]; x(); }",
    "template class S<float>; extern DECLARE(64, 2); void f() { x(); }",
    'void f() { char c = \'{\'; auto s = "}"; auto r = R"a(}")a"; int n = 1\'000; x(); }',
    '#ifdef __cplusplus\nextern "C" {\n#endif\nvoid f() { x(); }\n#ifdef __cplusplus\n}\n#endif',
    "void f() {\n#if A\n if (a) {\n#else\n if (b) {\n#endif\n x(); } }",
    "void f() { y = g(a,\n#if A\n b,\n#elif B\n c,\n#else\n x(),\n#endif\n d); }",
    "#if 0\nint a;\n#else\nvoid f() { x(); }\n#endif",
    "#define M(a) do { \\\n  /* why */ if (a) x(); \\\n} while (0)",
    "using T = std::conditional_t<Arch >= 90, A, B>; void f() { x(); }",
    "void f() { GRID_STRIDE(j, n / 4) { x(); } }",
    "typedef enum : int { A } E; struct S { int a : 2, : 6; } typedef U; void f() { x(); }",
    "void f() { v.operator half(); x(); }",
    "#define M(n) else if (a == n) { x(); }",
    "void f() { if (false) {}\n CALL_IF(4)\n CALL_IF(8)\n else { x(); } }",
    "__align__(8) struct S { int a; }; void f() { x(); }",
    "void f() { y[::n::g()] = x(); }",
    "#define M(n) case n: x(); break",
    "#define M(T) T get_##T() const { return x(); }",
    '#define M(f, ...) log(#f " failed", x(), ##__VA_ARGS__)',
    "#define M {1, x()}, {2, 3}",
    "#define U unsigned int\n#define HD __host__ __device__\n#define E\nvoid f() { x(); }",
]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("code", VALID)
def test_valid_code_parses_and_its_call_is_seen_once(code, newline):
    parsed = document(code.replace("\n", newline))
    assert unparsed(parsed) == []
    assert texts(parsed, "call_expression").count("x()") == 1
    assert_sound(parsed)


@pytest.mark.parametrize("padding", ["", "int filler = 0;\n" * 60], ids=["short", "long"])
@pytest.mark.parametrize(
    ("statement", "kind", "expected"),
    [
        ("dim3 g(n, m);", "argument_list", ["(n, m)"]),
        ("dim3 g(1), b(n * m);", "argument_list", ["(1)", "(n * m)"]),
        ("std::vector<int> v(size);", "argument_list", ["(size)"]),
        ("cg::tile<32> t = cg::part<32>(b); Vec<4> v = w;", "binary_expression", []),
        ("for (i = 0; i<n; i++) y = i<4>k;", "template_argument_list", []),
        ("float helper(float a);", "argument_list", []),
        ("Result helper(Input a);", "argument_list", []),
        ("y = (T)(a + b);", "cast_expression", ["(T)(a + b)"]),
        ("y = (scalar_t)-a * b;", "cast_expression", ["(scalar_t)-a"]),
        ("y = (N) - 1;", "cast_expression", []),
        ("y = sizeof(half) * n;", "cast_expression", []),
        ("y = (std::min)(a, b);", "cast_expression", []),
        ("y = (Tile::N) * x;", "binary_expression", ["(Tile::N) * x"]),
        ("y = i < n && j > -1;", "template_argument_list", []),
        ("y = i<n && j>(k); i++;", "template_argument_list", []),
        ("y = a < b && c < d && e > -1;", "template_argument_list", []),
        ("y = pick<A && B>(k);", "template_argument_list", ["<A && B>"]),
        ("y = size_v<A, B> - 1;", "template_argument_list", ["<A, B>"]),
        ("KERNEL_LOOP(i, n) { y = 1; }", "call_expression", ["KERNEL_LOOP(i, n)"]),
    ],
)
def test_misparses_are_repaired(statement, kind, expected, padding):
    parsed = document(f"void f() {{\n{padding}{statement}\n}}")
    assert (unparsed(parsed), texts(parsed, kind)) == ([], expected)
    assert_sound(parsed)


def test_a_repaired_comparison_has_its_own_operator():
    comparisons = document("bool b = i < n && j > -1;").find("binary_expression")
    assert [node.field("operator").kind for node in comparisons] == ["&&", "<", ">"]


def test_masked_attributes_stay_in_the_tree():
    parsed = document("void f() { __align__(N) __shared__ float* MY_RESTRICT s; }")
    (declaration,) = parsed.find("declaration")
    assert declaration.text.startswith("__align__")
    assert texts(declaration, "attribute_macro") == ["__align__(N)", "MY_RESTRICT"]
    assert "N" in texts(declaration, "identifier")


@pytest.mark.parametrize(
    ("head", "space"),
    [
        ("__global__ void __launch_bounds__(DEVICE_THREADS)", "kernel"),
        ("static __device__ __forceinline__ float", "device"),
        ("__host__ __device__ float", "both"),
        (
            "#ifdef __CUDACC__\n#define BOTH __host__ __device__\n#else\n#define BOTH\n#endif\nBOTH float",
            "both",
        ),
        ("#define D __device__\n#define FAST D inline\nFAST\nfloat", "device"),
        ("#define ENTRY(n) __global__ __launch_bounds__(n)\nENTRY(64) void", "kernel"),
        ("C10_HOST_DEVICE float", "both"),
        ("DS_D_INLINE float", "device"),
        ("#define MY_DEVICE inline\nMY_DEVICE float", "host"),
        ("DEVICE_TYPE", "host"),
        ("float /* not __device__ */", "host"),
    ],
)
def test_space(head, space):
    assert [function.space for function in document(head + " f(int a) { }").functions] == [space]


def test_device_lambdas_are_device_code():
    code = "void f() { a(); run([=] __device__ (int i) { b(); }); run([] { c(); }); }"
    assert [document(code).on_device(code.index(call)) for call in ("a()", "b()", "c()")] == [
        False,
        True,
        False,
    ]


def test_functions():
    parsed = document(
        "namespace a::b { template <class T> struct S { template <int N> T* get(int i, T t) {"
        " struct L { void in() {} }; }\n"
        " bool operator<(S o) {} }; template <class T> void S<T>::put() {} void declared(); }\n"
        "void NAME(add)(int n) {}"
    )
    assert [(f.name, f.qualified, len(f.parameters), len(f.template)) for f in parsed.functions] == [
        ("get", "a::b::S::get", 2, 2),
        ("in", "a::b::S::L::in", 0, 2),
        ("operator<", "a::b::S::operator<", 1, 1),
        ("put", "a::b::S::put", 0, 1),
        ("NAME(add)", "NAME(add)", 1, 0),
    ]


def test_kernels_and_launches_in_a_define():
    code = '#define OP(T, N) \\\n extern "C" __global__ void op_ ## N(T* p) { } \\\n'
    code += " void run() { op_##N<<<1, 1>>>(0); } // c\n"
    parsed = document(code)
    (macro,) = parsed.macros
    assert (macro.name, macro.parameters, macro.body.kind) == ("OP", ["T", "N"], "macro_body")
    assert [(f.name, f.space) for f in parsed.functions] == [("op_##N", "kernel"), ("run", "host")]
    assert texts(parsed, "kernel_call_syntax") == ["<<<1, 1>>>"]
    assert parsed.macro_at(code.index("<<<")) is macro
    assert parsed.macro_at(len(code) - 1) is None
    assert [parsed.text(*span) for span in parsed.comments] == ["// c"]


def test_edits_in_a_define_continue_its_lines():
    parsed = document("#define M() a(); b();\r\nint c;\r\n")
    end = parsed.macros[0].body_span[1]
    assert parsed.insert(end, "\nd(); // why\ne();").text == b" \\\r\nd(); /* why */ \\\r\ne();"
    assert parsed.insert(end, " \\\nd();").text == b" \\\r\nd();"
    assert parsed.insert(end, "\n#include <a>").text == b"\r\n#include <a>"
    assert parsed.insert(end + 2, "int d;\n").text == b"int d;\r\n"
    assert texts(edited(parsed, parsed.insert(end, "\nd();")).macros[0].body, "identifier") == ["a", "b", "d"]


def test_each_arm_can_have_its_own_head():
    code = "#if A\n__global__ void k(int a) {\n#else\nvoid k() { only();\n#endif\n shared(); }\n"
    parsed = document(code)
    assert [function.space for function in parsed.functions] == ["kernel", "host"]
    assert sorted(texts(parsed, "call_expression")) == ["only()", "shared()"]
    assert [parsed.text(*span) for span in parsed.alternatives] == ["void k() { only();"]
    assert not parsed.on_device(code.index("only"))


def test_arms_inside_hidden_arms_are_seen():
    parsed = document("int v =\n#if A\na()\n#else\n#if B\nb()\n#else\nc()\n#endif\n#endif\n;")
    assert texts(parsed, "call_expression") == ["a()", "b()", "c()"]


def test_arms_past_the_limit_are_reported():
    parsed = document(
        "int v =\n#if A\na0()\n" + "".join(f"#elif B\na{n}()\n" for n in range(1, 40)) + "#endif\n;"
    )
    assert sorted(texts(parsed, "call_expression") + unparsed(parsed)) == sorted(f"a{n}()" for n in range(40))


def test_prose_under_if_0_harms_nothing_else():
    parsed = document("void f() {\n#if 0\n } isn't code\n#endif\n x(); }")
    assert texts(parsed.functions[0].body, "call_expression") == ["x()"]
    assert not parsed.functions[0].node.damaged


def test_directives():
    parsed = document(
        '#  include <a.h> // c\n#ifdef X /* x */\n#include "b.h"\n#else\n#endif\n// #include <no>\n'
    )
    assert [(include.name, include.depth) for include in parsed.includes] == [("<a.h>", 0), ('"b.h"', 1)]
    assert [(arm.keyword, arm.condition) for arm in parsed.conditionals[0].arms] == [
        ("ifdef", "X"),
        ("else", ""),
    ]
    assert len(parsed.directives) == 5


def test_an_error_stays_in_its_declaration():
    parsed = document("void a() { x = = 1; }\nvoid b() { if (y) { }\n\nvoid c() { z();\n}\nvoid d() { }")
    assert parsed.functions[0].node.damaged
    assert (parsed.functions[-1].name, parsed.functions[-1].node.damaged) == ("d", False)
    assert unparsed(parsed)[0] == "="


def test_scan():
    tokens = scan(b"k<<<1'0, .5e-3f>>>(u8\"a\\\"\", '\\'') \\\n a##b // c")
    assert " ".join(t.text for t in tokens) == "k <<< 1'0 , .5e-3f >>> ( u8\"a\\\"\" , '\\'' ) a ## b"


def test_a_macro_with_a_built_in_type_as_its_argument_is_a_call():
    code = "INSTANTIATE(float);\nvoid prototype(float);\nvoid f() { LAUNCH(int64_t); }\n"
    calls = document(code).find("call_expression")
    assert [call.text for call in calls] == ["INSTANTIATE(float)", "LAUNCH(int64_t)"]

import pytest

from support.widen import kernel, rewrites, stays

SUM = "float s = 0;\nLOOP s += x[i];\n"
ADD = "__device__ float add(float a, float b) { return a + b; }\n"


@pytest.mark.parametrize(
    "body",
    [
        "for (float t = 0; t < 1; t += 0.1f) out[0] = t;",
        "float t = 0;\nwhile (t < r) { out[0] = t; t += 0.1f; }",
        "float t = 0;\nwhile (true) { if (t > r) break; t += 0.1f; }",
        "float t = 0;\nwhile (t < r) t += x[0];",
        "float t = 0;\nfor (int i = 0; i < n; ++i, t += r) out[i] = t;",
        "float last = 0;\nLOOP { if (x[i] < last) out[0] = 1; last = x[i]; }",
        "float t;\nLOOP { if (i) t = x[i]; else continue; t *= r; out[i] = t; }",
        "LOOP { float t = x[i]; t *= r; out[i] = t; }",
        "float t;\nLOOP { t = x[i]; t = t * r; out[i] = t; }",
        "float t;\nLOOP { if (i) t = x[i]; else t = 0; t *= r; out[i] = t; }",
        "float v[4];\nLOOP { for (int j = 0; j < 4; ++j) v[j] = x[j]; v[0] *= r; out[i] = v[0]; }",
        "float v[4] = {};\nfor (int j = 0; j < 4; ++j) v[j] *= r;\nout[0] = v[1];",
        "float v[4] = {};\nLOOP { for (int j = 0; j < 3; ++j) v[j] = v[j + 1]; v[3] = x[i]; out[i] = v[0]; }",
        "float last = 0;\nLOOP { out[i] = x[i] - last; last = x[i]; }",
        "float s = x[0];\ns += x[1];\ndo { s += r; } while (0);\nout[0] = s;",
        "int c = 0;\nLOOP c += x[i] > 0;\nout[0] = c;",
        "LOOP out[0] += x[i];",
        "float m = x[0];\nLOOP if (x[i] > m) m = x[i];\nout[0] = m;",
        "float m = 0;\nLOOP m = fmaxf(m, fabsf(x[i]) * r);\nm *= r;\nout[0] = m;",
        "float m = 0;\nLOOP { float next = x[i] < m ? x[i] : m; m = next; }\nout[0] = m;",
        "float m = r;\nLOOP m = max(m, __shfl_xor_sync(~0u, m, i));\nout[0] = m;",
        "double s = 0;\nLOOP s += x[i];\nout[0] = s;",
    ],
)
def test_no_accumulator(body):
    stays(kernel(body))


@pytest.mark.parametrize(
    ("body", "before", "reason"),
    [
        (SUM + "g(&s);", "", "its address escapes on line 4"),
        (SUM + "out[0] = *(int*)&s;", "", "address escapes"),
        (SUM + "float& alias = s;", "", "a reference to it escapes"),
        ("float s = 0, *p = &s;\nLOOP *p += x[i];", "", "address escapes"),
        (SUM + "out[0] = reinterpret_cast<int&>(s);", "", "reads its bits"),
        (SUM + "g(s);", "__device__ void g(float& v);\n", "escapes to `g`"),
        ("float s = 0;\nLOOP add(s, x[i]);", "__device__ void add(float& a, float b) { a += b; }\n", "`add`"),
        (SUM + "elsewhere(out, s);", "", "may escape to `elsewhere`"),
        ("float a[2] = {};\nLOOP a[0] += x[i];\ng(a);", "", "escapes to `g`"),
        (SUM + "auto g = [&t = s] { t = 0; };", "", "a reference to it escapes"),
        ("float a[2] = {};\nLOOP a[0] += x[i];\nfor (float& v : a) v = 0;", "", "range-based"),
        (SUM + "out[0] = sizeof(s);", "", "sizeof"),
        (SUM + "decltype(s) t = 0;", "", "decltype"),
        (SUM + "(n ? s : r) = 0;", "", "through an expression"),
        ('float s = 0;\nLOOP asm("add.f32 %0, %0, %1;" : "+f"(s) : "f"(x[i]));', "", "assembly"),
        ("float s = 0;\nLOOP ADD(s, x[i]);", "#define ADD(a, b) a += b\n", "the macro `ADD`"),
        (SUM + "STORE();", "#define INNER put(&s)\n#define STORE() INNER\n", "uses it by name"),
        (SUM + "out[0] =\n#if A\n  1;\n#else\n  f(&s);\n#endif", "", "not understood"),
        ("float4 v = {};\nLOOP v.x += x[i];", "", "vector type `float4`"),
        ("Pair p = {};\nLOOP p.a += x[i];", "struct Pair { float a, b; };\n", "the struct `Pair`"),
        ("LOOP r += x[i];\nout[0] = r;", "", "parameter"),
        ("int i = 0;\nfor (float s = 0, t = r; i < n; ++i) out[i] = (s += x[i]) * t;", "", "cannot be split"),
        ("#if A\nhalf s;\n#else\nfloat s;\n#endif\nLOOP s += x[i];", "", "differs between"),
        ("extern __shared__ float s[];\nLOOP s[0] += s[i];", "", "`extern __shared__`"),
        ("__shared__ float s[999];\nLOOP s[0] += s[i];", "", "`shared: true`"),
        (SUM + "while (s > 1) s /= 2;\nout[0] = s;", "", "counts a loop"),
        ("std::array<float, 2> a{};\nLOOP a[0] += x[i];", "", "it is a `std::array<float, 2>`"),
        ("acc_t s = 0;\nLOOP s += x[i];", "", "`acc_t` could not be resolved"),
        ("float s = 0;\nLOOP s = add(s, x[i]);", ADD, "`add` narrows it again in every turn"),
        (
            "float s = 0;\nLOOP { float t = add(s, x[i]); s = t; }",
            ADD,
            "`add` narrows it again in every turn",
        ),
        (
            "float m = 0, s = 0;\nLOOP { m = fmaxf(m, x[i]); s = add(s, x[i] - m); }",
            ADD,
            "`s` is not widened",
        ),
    ],
)
def test_refused(body, before, reason):
    stays(kernel(body, before), reason)


TEMPLATE = kernel("T s = 0;\nLOOP s += x[i];\nout[0] = s;", element="T")


@pytest.mark.parametrize(
    "use",
    [
        "template __global__ void k<long long>(const long long*, long long*, int, float);",
        "void run(const int* x, int* out) { k<<<1, 1>>>(x, out, 1, 1.f); }",
        "template <class U> void run(U* p) { k<U><<<1, 1>>>(p, p, 1, 1.f); }\nvoid f(float2* p) { run(p); }",
        "#define RUN(U, p) k<U><<<1, 1>>>(p, p, 1, 1.f)\nvoid f(uint8_t* p) { RUN(uint8_t, p); }",
        "void f(Tensor t) { "
        'AT_DISPATCH_ALL_TYPES(t.type(), "k", [&] { k<scalar_t><<<1, 1>>>(0, 0, 1, 1); }); }',
    ],
)
def test_a_template_that_also_sums_integers_or_vectors(use):
    stays({"k.cuh": TEMPLATE, "main.cu": f'#include "k.cuh"\n{use}\n'}, "`T` is also", all=True)


@pytest.mark.parametrize(
    "body",
    [
        "using Acc = typename FloatVec<T>::Type;\nAcc s = mul(x[0], x[0]);\nLOOP s = fma(x[i], x[i], s);",
        "T s = x[0];\nLOOP s = combine(s, x[i]);",
    ],
)
def test_a_template_type_that_may_be_a_vector(body):
    stays(kernel(body, element="T"), "not shown to be a floating scalar")


def test_a_template_index_is_no_accumulator():
    stays(kernel("T at = 0;\nLOOP { at += n; out[at] = x[i]; }", element="T"))


def test_host_code_needs_to_be_named():
    marked = "float total(float* x, int n) { «float→double» s = 0; while (n--) s += x[n]; return s; }\n"
    stays(marked.replace("«float→double»", "float"))
    rewrites(marked, function="total")


def test_a_helper_that_sums_for_the_named_kernel_is_pointed_out():
    helpers = (
        "__device__ float dot(const float* x, int n) { float s = 0; while (n--) s += x[n]; return s; }\n"
    )
    helpers += "__device__ float norm(const float* x, int n) { return sqrtf(dot(x, n)); }\n"
    (remark,) = stays(kernel("out[0] = norm(x, n);", helpers), function="k").remarks
    assert remark.line == 4 and "`dot` accumulates in `s`" in remark.message


def test_a_named_counter_is_refused():
    stays(kernel("for (float t = 0; t < 1; t += r) out[0] = t;"), "counts a loop", variables=["t"])


def test_a_misspelt_variable_is_pointed_out():
    result = stays(kernel("float total = 0;\nLOOP total += x[i];"), function="k", variables="totl")
    assert "no variable `totl`" in result.remarks[0].message and "total" in result.remarks[0].message


def test_a_widened_half_is_wide_already():
    result = stays(kernel("float s = 0 /* widened from half */;\nLOOP s += x[i];\nout[0] = s;"))
    assert "`to: double`" in result.remarks[0].message


def test_one_refusal_leaves_the_other_accumulators_widened():
    body = "«float→double» a = 0;\nfloat b = 0;\nLOOP { a += x[i]; b += a; }\ng(&b);"
    assert [note.line for note in rewrites(kernel(body)).skipped] == [3]


def test_a_member_of_the_struct_that_takes_the_sum_does_not_feed_back():
    body = "__shared__ Tile t;\n«float→double» s = 0;\nLOOP { float v = t.in[i]; s += v; }\nt.out = s;"
    rewrites(kernel(body, "struct Tile { float in[8], out; };\n"))


def test_a_macro_that_heads_no_loop():
    stays(kernel("float s = 0;\nWHEN(n) { s += r; }", "#define WHEN(c) if (c)\n"))

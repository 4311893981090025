from pathlib import Path

import pytest

from kernpatch.testing import assert_examples, assert_rewrites, run
from support.widen import STEP, kernel, rewrites, sides, stays

BEFORE, AFTER = (
    (Path(__file__).parent / "attention" / name).read_text()
    for name in ("attention.cu", "attention.expected.cu")
)


def test_examples():
    assert_examples(STEP)


def test_attention_byte_for_byte_and_a_second_run_meets_the_same_count():
    step = {"codemod": STEP, "function": "attention_row", "expect": 7}
    result = assert_rewrites(step, BEFORE, AFTER)
    assert "computed from `peak`" in result.changes[4].message
    assert not result.skipped
    assert "`store` narrows" in result.remarks[0].message
    assert any("`store` narrows" in change.message for change in result.changes)


def test_a_helper_that_computes_in_float_is_listed_as_left_alone():
    helper = "__device__ float warp_sum(float v) { return v + __shfl_xor_sync(~0u, v, 1); }\n"
    result = rewrites(kernel("«float→double» s = 0;\nLOOP s += x[i];\nout[0] = warp_sum(s);", helper))
    (note,) = result.skipped
    assert note.line == 5 and "`warp_sum` narrows `s` to float again; `shared: true`" in note.message


def test_cooperative_groups_reduce_in_double_and_cub_in_float():
    body = """
        «float→double» s = 0;
        LOOP s += x[i];
        s = cg::reduce(warp, s, cg::plus<«float→double»>{});
        out[0] = Reduce(storage).Sum(«s→static_cast<float>(s)»);"""
    assert "`Sum` narrows" in rewrites(kernel(body)).skipped[0].message


def test_a_kernel_in_a_define():
    rewrites(
        "#define MAKE(NAME) \\\n__global__ void NAME##_sum(const float* x, float* out, int n) { \\\n"
        "  float w = 2.f«, s = 0.f→; \\\n  double s = 0.»; \\\n"
        "  for (int i = 0; i < n; ++i) s += x[i]; \\\n  *out = s * w; \\\n}\n"
    )


def test_a_macro_parameter_as_the_type():
    define = (
        "#define MAKE(TYPE) __global__ void sum_##TYPE(const TYPE* x, TYPE* out, int n) { \\\n"
        "  «TYPE→double» s = 0; while (n--) s += «x[n]→static_cast<double>(x[n])»; \\\n"
        "  *out = «s→static_cast<TYPE>(s)»; }\nMAKE(float)\n"
    )
    rewrites(define)
    stays(sides(define)[0] + "MAKE(int64_t)\n", "`TYPE` is also `long long`")


@pytest.mark.parametrize(
    ("path", "text"), [("k.py", 'SOURCE = r"""\n%s"""\n'), ("k.rs", 'const SOURCE: &str = r#"\n%s"#;\n')]
)
def test_a_kernel_in_a_string(path, text):
    before, after = sides(text % kernel("«float→double» s = 0;\nLOOP s += x[i];\nout[0] = s;"))
    assert_rewrites(STEP, {path: before}, {path: after})


def test_a_device_lambda_in_host_code():
    rewrites(
        "void run(const float* x, int n) {\n  float h = 0;\n  for (int i = 0; i < n; ++i) h += x[i];\n"
        "  each([=] __device__ (float* out) {\n    «float→double» s = 0;\n"
        "    for (int i = 0; i < n; ++i) s += x[i];\n    *out = s;\n  });\n}\n"
    )


def test_c_gets_c_casts():
    before, after = sides(
        "float top(float* x, int n) {\n  «float→double» m = 0;\n"
        "  while (n--) m = «fmaf(m, m, →fma(m, m, (double)»x[n]);\n  return m;\n}\n"
    )
    assert_rewrites(STEP, {"top.c": before}, {"top.c": after}, function="top")


def test_a_sum_of_thousands_of_terms():
    terms = " + ".join(f"s * x[{i}]" for i in range(2000))
    assert len(run(STEP, kernel(f"float s = 1;\nLOOP s = {terms};\nout[0] = s;")).changes) == 1


def test_a_loop_macro_from_outside_the_project():
    rewrites(kernel("«float→double» s = 0;\nCUDA_KERNEL_XX(j, n) { s += x[j]; }").replace("XX", "LOOP"))


def test_a_type_named_as_a_scalar_may_go_through_helpers():
    body = "«T s = x[0]→double s = static_cast<double>(x[0])»;\nLOOP s += square(s);"
    helper = "template <class U> __device__ U square(U v) { return v * v; }\n"
    rewrites(kernel(body, helper, "T").replace("T", "scalar_t"))


@pytest.mark.parametrize(
    "outline",
    [
        "MY_KERNEL void f(float* x) { %s }",
        "C10_HOST_DEVICE void f(float* x) { %s }",
        "_CCCL_HD void f(float* x) { %s }",
        "LIB_D_INLINE void f(float* x) { %s }",
        "void f() { each([=] /* all */ C10_DEVICE (float* x) { %s }); }",
        "void f() { each([=](float* x) __device__ { %s }); }",
    ],
)
def test_each_mark_of_device_code(outline):
    rewrites(outline % "«float→double» s = 0; for (int i = 0; i < 999; ++i) s += x[i]; x[0] = s;" + "\n")

import pytest

from kernpatch.testing import assert_rewrites, assert_unchanged

STEP = "single-precision"


def kernel(body):
    head = "#define EPS 1e-5\ntemplate <class T>\n__global__ void k(float* y, double* d, T* t, float x, int n) {\n"
    return f"{head}  {body}  // é 0.5\n}}\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("y[0] = x * 0.5 + 1e-3 - 2.;", "y[0] = x * 0.5f + 1e-3f - 2.f;"),
        ("y[0] = 1.0 / sqrt(n);", "y[0] = 1.0f / sqrtf(n);"),
        ("y[0] = std::exp(x * -0.5) + pow(x, 2.0);", "y[0] = std::exp(x * -0.5f) + powf(x, 2.0f);"),
        ("y[0] = x > 0.1 ? x : 0.0;", "y[0] = x > 0.1f ? x : 0.0f;"),
        ("y[0] *= 2.0 * M_PI + EPS;", "y[0] *= 2.0f * (float)M_PI + (float)EPS;"),
        ("y[0] = abs(x - .5);", "y[0] = abs(x - .5f);"),
        ("float v(x * 0.5);", "float v(x * 0.5f);"),
        ("y[0] = tanhf(0.79 * x);", "y[0] = tanhf(0.79f * x);"),
        ("atomicAdd(y, max(x, 0.0));", "atomicAdd(y, max(x, 0.0f));"),
    ],
)
def test_stray_doubles_go(before, after):
    assert_rewrites(STEP, kernel(before), kernel(after))


@pytest.mark.parametrize(
    "body",
    [
        "d[0] = x * 0.1;",
        "y[0] = d[0] * 0.1 + exp(d[1]);",
        "y[0] = (double)x * 0.1;",
        "n = n * 0.1;",
        "T zero = 0.0;",
        "y[0] = sqrt(2.0 / M_PI);",
        "y[0] = float(M_PI) + float(0.1);",
        'printf("%f", x * 0.1);',
    ],
)
def test_doubles_that_are_meant_stay(body):
    assert not assert_unchanged(STEP, kernel(body)).skipped


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y[0] = t[0] * 0.1;", "may be double"),
        ("t[0] = x * 0.1;", "may be double"),
        ("y[0] = mystery(x) * 0.1;", "is a float"),
        ("mystery(x * 0.1);", "used as a float"),
        ("auto a = x * 0.1;", None),
        ("y[0] = (x + 6755399441055744.0) - 6755399441055744.0;", "rounds a double"),
        ("y[0] = x * (1.0 - 1e-9);", "vanish"),
        ("n = x * 2147483647.0;", "would become 2147483648"),
        ("y[0] = x == 0.1;", "equality"),
        ("y[0] = x * 1e30 * 1e30;", "product of its literals"),
        ("y[0] = x + 1e-60;", "range of float"),
    ],
)
def test_refusals(body, reason):
    assert_unchanged(STEP, kernel(body), refused=reason)


def test_host_code_stays():
    assert_unchanged(STEP, "float half(float x) { return x * 0.5; }\n" + kernel(""))


@pytest.mark.parametrize("head", ["C10_DEVICE", "#define DEV __device__ inline\nDEV"])
def test_a_macro_may_mark_device_code(head):
    code = f"{head} float half(float x) {{ return x * 0.5; }}\n"
    assert_rewrites(STEP, code, code.replace("0.5", "0.5f"))

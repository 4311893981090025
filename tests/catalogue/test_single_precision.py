import re

import pytest

from kernpatch.testing import assert_rewrites, assert_unchanged, run
from support.nvcc import compile_with_nvcc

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
        ("y[0] = x > 0.1 ? x : 0.0;", "y[0] = x > 0.1f ? x : 0.0;"),
        ("y[0] *= 2.0 * M_PI + EPS;", "y[0] *= 2.0f * (float)M_PI + (float)EPS;"),
        ("y[0] = abs(x - .5);", "y[0] = abs(x - .5f);"),
        ("float v(x * 0.1);", "float v(x * 0.1f);"),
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
        ("y[0] = log(1.0 + exp(x * 1.0));", "may overflow a float"),
        ("y[0] = ceil(n / 3.0);", "24 bits"),
    ],
)
def test_refusals(body, reason):
    assert_unchanged(STEP, kernel(body), refused=reason)


def test_host_code_stays():
    assert_unchanged(STEP, "float half(float x) { return x * 0.1; }\n" + kernel(""))


@pytest.mark.parametrize("head", ["C10_DEVICE", "#define DEV __device__ inline\nDEV"])
def test_a_macro_may_mark_device_code(head):
    code = f"{head} float half(float x) {{ return x * 0.1; }}\n"
    assert_rewrites(STEP, code, code.replace("0.1", "0.1f"))


NARROWED = """
x * 0.5; x / 3.0; 1.0 - x; -(x * 0.5); x * z * 0.5; -1.0 * x * z; 0.5 * (x + z); x * (1.0 / 4.0); x * HALF;
x * sqrt(4.0); x * n * 0.5; 1.0 / sqrt(x); sqrt(x) + exp(z); expf(x * 0.5); x > 0.5; x == 0.0; n > 0.5;
n > 0.1; fabs(x) <= 1.; x > 0 ? x : 0.1; x > 0 ? 1.0 : z > 0 ? 0.1 : z; y[1] *= 0.5; y[1] += 1.0; y[1] = 0.1;
1.0 / TILE; 0.1 * c; 1.0 / sqrt(2.0 * M_PI); fmax(x, z); pow(x, z)
"""
IN_DOUBLE = """
x * 0.1; 0.5 * x * z; 0.5 * x + z; (x + 1.0) * 2.0; x * (1.0 / 3.0); x * EPS; x / sqrt(2.0); x > 0.1;
x * 0.5 > z; x > 0 ? x * 0.5 : z; (x > 0 ? 1.0 : -1.0) * z; max(x, 0.0); fabs(x - 0.5); 1.0 / (1.0 + exp(x));
n * 0.5; 1.0 / n; (int)(x * 2.0); floor(x + 0.5); y[1] *= 0.1; y[1] += x * 0.5; y[1] += 1e-6; x * M_PI;
sqrt(n); pow(x, 2.5); pow(2, n); y[1] *= x > 0 ? 1.0 : z; x / sqrt(n)
"""


def with_doubles(code, folder):
    """The expressions whose kernels have double instructions in nvcc's PTX."""
    compile_with_nvcc(code, folder, "-w", "--expt-relaxed-constexpr")
    entries = (folder / "code.ptx").read_text().split(".entry k")[1:]
    return {int(re.match(r"\d+", entry)[0]) for entry in entries if ".f64" in entry.partition("\n}")[0]}


def test_it_edits_exactly_what_the_compiler_does_in_double(tmp_path):
    cases = [case.strip() for case in f"{NARROWED};{IN_DOUBLE}".split(";")]
    head = 'extern "C" __global__ void k%d(float* y, float x, float z, int n) '
    head += "{ const float c = 3; y[0] = %s; }\n"
    code = "#define EPS 1e-5\n#define HALF 0.5\n#define TILE 48\n" + "".join(
        head % c for c in enumerate(cases)
    )
    result, wanted = run(STEP, code), [case.strip() for case in IN_DOUBLE.split(";")]
    assert [cases[number] for number in sorted(with_doubles(code, tmp_path))] == wanted
    assert [cases[line - 4] for line in sorted({change.line for change in result.changes})] == wanted
    assert not result.skipped and not with_doubles(result.text, tmp_path)


def test_the_message_names_the_operation():
    (change,) = run(STEP, kernel("y[0] += 1e-6;")).changes
    assert change.message == "`y[0] += 1e-6` is computed in double, because of `1e-6`"

"""Left to itself, the codemod widens only the sums that lose digits."""

import pytest

from kernpatch.testing import run
from support.widen import HEADERS, STEP, kernel, rewrites, stays

WIDE = "«float→double» s = 0;\n"
LAUNCH = "void f(float* x, int n) { k<<<n, 256>>>(x, n); }\n"
TO_HALF = "float s = 0;\nLOOP s += x[i];\n*(half*)out = __float2half(s);"


def summing(head, parameters="int n"):
    return f"__global__ void k(float* x, {parameters}) {{\n{WIDE}{head} s += x[i];\nx[0] = s;\n}}\n"


def before(marked):
    return marked.replace("«float→double»", "float")


@pytest.mark.parametrize(
    ("head", "parameters"),
    [
        ("for (int i = 0; i < 4096; ++i)", "int n"),
        ("for (int i = 0; i < d; ++i)", "int d"),
        ("for (int i = 0; i < batch; ++i)", "int batch"),
        ("for (int i = threadIdx.x; i < cols; i += blockDim.x)", "int cols"),
        ("for (int i = threadIdx.x; i < n; i += blockDim.x * gridDim.x)", "int n"),
        ("for (int i = starts[0]; i < starts[1]; ++i)", "int* starts"),
        ("for (int i = threadIdx.x; i <= blockIdx.x; i += 32)", "int n"),
        ("for (int i = n; i < n + chunk_size; ++i)", "int n, int chunk_size"),
        ("int kept = 0;\nwhile (x[kept] > 0) ++kept;\nfor (int i = 0; i < kept; ++i)", "int n"),
        ("if (n < 0) n = 0;\nfor (int i = 0; i < n; ++i)", "int n"),
        ("for (int i = n - 1; i >= 0; --i)", "int n"),
        ("for (int i = 0; i != -1; i = next[i])", "int* next"),
        ("for (int j = 0; j < 64; ++j) for (int i = 0; i < 64; ++i)", "int n"),
    ],
)
def test_a_long_sum(head, parameters):
    rewrites(summing(head, parameters))


@pytest.mark.parametrize(
    ("head", "parameters", "reason"),
    [
        ("for (int i = 0; i < 9; ++i)", "int n", "few terms"),
        ("for (int i = threadIdx.x; i < 4096; i += blockDim.x)", "int n", "few terms"),
        ("for (int i = n; i > 0; i /= 2)", "int n", "few terms"),
        ("for (int i = n; i < n + 4; ++i)", "int n", "few terms"),
        ("for (int i = 0; i < min(n, 16); ++i)", "int n", "few terms"),
        ("for (int i = 0; i < kernel_w; ++i)", "int kernel_w", "`kernel_w` is taken to be small"),
        ("for (int i = 0; i < head_dim; ++i)", "int head_dim", "`head_dim` is taken to be small"),
        (
            "int lo = max(n, 0), hi = min(n + kh, w);\nfor (int i = lo; i < hi; ++i)",
            "int n, int kh, int w",
            "small",
        ),
        ("for (int i = threadIdx.x; i < hidden; i += blockDim.x)", "int hidden", "`hidden` is taken"),
        ("for (int i = -r; i <= r; ++i)", "int r", "`r` is taken to be small"),
    ],
)
def test_a_short_sum(head, parameters, reason):
    marked = summing(head, parameters)
    assert reason in stays(before(marked)).remarks[0].message
    for asked in ({"all": True}, {"function": "k"}, {"variables": "s"}):
        rewrites(marked, **asked)


def test_the_message_names_the_length():
    (change,) = run(STEP, before(summing("for (int i = 0; i < cols; ++i)", "int cols"))).changes
    assert "as long as `cols`" in change.message


def test_launches_that_keep_it_short():
    marked = summing("for (int i = 0; i < n; ++i)") + "void f(float* x) { k<<<1, 1>>>(x, 3); }\n"
    assert "every launch" in stays(before(marked)).remarks[0].message
    rewrites(marked + "void g(float* x, int n) { k<<<1, 1>>>(x, n); }\n")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (TO_HALF, "is rounded to"),
        (
            "LOOP { float s = 0; for (int j = 0; j < n; ++j) s += x[j]; if (s < r) out[i] = 1; }",
            "a candidate",
        ),
        (
            "float a = 0, b = 0;\nLOOP { float t = a * a - b * b; b = 2 * a * b; a = t; }\nout[0] = a;",
            "together",
        ),
        ("float h[4] = {};\nLOOP for (int j = 0; j < 4; ++j) out[i] = h[j] = h[j] * r + x[i];", "a state"),
        ("float g = r;\nLOOP { float slope = 2 * g; g -= (g * g - r) / slope; }\nout[0] = g;", "refined"),
        ("float nap = 1;\nwhile (x[0]) { __nanosleep(int(nap)); nap = nap * 1.25f + r; }", "only steers"),
        ("// Bit-exact with the host.\nfloat s = 0;\nLOOP s += x[i];\nout[0] = s;", "may be meant"),
        ("float s = 0;\nLOOP s += x[i] > r;\nout[0] = s;", "only counts"),
        (
            "float c[2][2] = {}, a[2], b[2];\nLOOP { a[0] = x[i]; b[0] = r; c[0][0] += a[0] * b[0]; }\n"
            "out[0] = c[0][0];",
            "tiles",
        ),
        ("__shared__ float a[9], b[9];\nfloat c = 0;\nLOOP c += a[i % 9] * b[i % 9];\nout[0] = c;", "tiles"),
        (
            "float hi = r;\nLOOP { float mid = hi * 0.5f + r; hi = fminf(mid, x[i]); }\nout[0] = hi;",
            "a bound",
        ),
    ],
)
def test_a_long_sum_that_gains_nothing(body, reason):
    assert reason in stays(kernel(body)).remarks[0].message


def test_a_half_loses_digits_sooner():
    body = "half s = 0;\nfor (int i = 0; i < %d; ++i) s += x[i];\nout[0] = s;"
    stays(kernel(body % 2, element="half"))
    assert run(STEP, kernel(body % 9, element="half")).changes


def test_a_template_that_is_instantiated_with_half():
    short = kernel("T s = 0;\nfor (int i = 0; i < 9; ++i) s += x[i];\nout[0] = s;", element="T")
    use = "template __global__ void k<{0}>(const {0}*, {0}*, int, float);\n"
    stays(short + use.format("float"))
    assert run(STEP, short + use.format("float") + use.format("half")).changes


def test_the_maximum_of_a_short_sum_stays_too():
    loop = "for (int i = 0; i < 8; ++i)"
    stays(
        kernel(f"float m = 0, s = 0;\n{loop} m = fmaxf(m, x[i]);\n{loop} s += expf(x[i] - m);\nout[0] = s;")
    )


@pytest.mark.parametrize(
    ("head", "shared"),
    [
        ("for (int i = threadIdx.x; i < n; i += blockDim.x)", True),
        ("for (int i = threadIdx.x % 32; i < n; i += 32)", False),
        (
            "int turns = ceil_div(n, 256 * 4);\nfor (int j = 0; j < turns; ++j) for (int i = 0; i < 4; ++i)",
            True,
        ),
        ("for (int i = 0; i < n; ++i)", False),
        ("for (int j = 0; j < n; j += 64) for (int i = 0; i < 64; ++i)", False),
        ("for (int i = threadIdx.x; i < n; i += blockDim.x * gridDim.x)", False),
        ("int threads = blockDim.x * gridDim.x;\nfor (int i = threadIdx.x; i < n; i += threads)", False),
    ],
)
def test_threads_that_share_one_row_of_many_lose_nothing(head, shared):
    marked = summing(f"x += blockIdx.x * n;\n{head}")
    rewrites(marked)
    if shared:
        assert "share one row" in stays(before(marked) + LAUNCH).remarks[0].message
    rewrites(marked + LAUNCH, all=shared)


def test_a_warp_is_enough_for_a_layer_norm():
    marked = summing("x += blockIdx.x * n;\nfor (int i = threadIdx.x; i < n; i += 32)")
    stays((before(marked) + LAUNCH).replace(" k", " rms_norm"))


def test_a_running_mean_is_a_sum():
    rewrites(kernel("«float→double» mean = 0;\nLOOP mean += (x[i] - mean) / (i + 1);\nout[0] = mean;"))


def test_a_tile_that_takes_the_sum_later_feeds_nothing_back():
    body = f"__shared__ float t[999];\n{WIDE}LOOP {{ float v = t[i]; s += r / v; }}\nt[0] = s;"
    rewrites(kernel(body))


@pytest.mark.parametrize(
    "launch", ["k<scalar_t><<<1, 1>>>(x, y, 1, 1)", "k<<<1, 1>>>(t.data_ptr<scalar_t>(), y, 1, 1)"]
)
def test_a_template_that_is_dispatched_to_half(launch):
    short = kernel("T s = 0;\nfor (int i = 0; i < 9; ++i) s += x[i];\nout[0] = s;", element="T")
    use = 'void f(Tensor t) { AT_DISPATCH_FLOATING_TYPES%s t.type(), "k", [&] { %s; }); }\n'
    stays(short + use % ("(", launch))
    assert run(STEP, short + use % ("_AND(at::kHalf,", launch)).changes


@pytest.mark.parametrize(("case", "refused"), [("Long, int64_t", True), ("Double, double", False)])
def test_a_dispatch_macro_of_the_project_may_give_integers(case, refused):
    code = kernel("T s = 0;\nLOOP s += x[i];\nout[0] = s;", element="T")
    code += f"#define DISPATCH_SUMS(TYPE, NAME, ...) CASE(at::ScalarType::{case}, NAME, __VA_ARGS__)\n"
    code += "void f(Tensor t, int n) { DISPATCH_SUMS(t.type(), sum_t, [&] { k<sum_t><<<1, 1>>>(x, y, n, 1); }); }\n"
    result = run(STEP, code)
    assert (bool(result.skipped), bool(result.changes)) == (refused, not refused)


@pytest.mark.parametrize(("instance", "changes"), [("float", True), ("half", False)])
def test_a_type_is_followed_through_a_macro_that_launches(instance, changes):
    code = kernel("float s = 0;\nLOOP s += x[i];\nout[0] = s;", HEADERS, "T")
    code += "#define LAUNCH(BLOCKS) k<scalar_t><<<BLOCKS, 1>>>(0, 0, n, 1)\n"
    code += "template <class scalar_t> void launch(int n) { LAUNCH(1); }\n"
    assert bool(run(STEP, code + f"void f(int n) {{ launch<{instance}>(n); }}\n").changes) == changes

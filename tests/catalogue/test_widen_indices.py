import pytest

from kernpatch.testing import assert_rewrites, assert_unchanged, run
from support.nvcc import compile_with_nvcc

STEP = "widen-indices"
HEAD = """#include <stdint.h>
#include <stdio.h>
struct Params { float* out; int stride; };
__device__ float pick(int v) { return v; }
__device__ float pick(float v) { return v; }
#define AT(r, c, stride) ((r) * (stride) + (c))
#define KERNEL_LOOP(i, n) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += blockDim.x * gridDim.x)
__device__ unsigned high(unsigned v) { return (__umulhi(v, 7u) + v) >> 3; }
__device__ void bump(int& v) { ++v; }
"""
FLAT = "blockIdx.x * blockDim.x + threadIdx.x"
ROW, WIDE_ROW = "int i = blockIdx.x * n;", "int64_t i = (int64_t)blockIdx.x * n;"


def kernel(body, helper="", name="k"):
    parameters = "float* y, const int* ids, Params p, int n, int m, int total, size_t many, int num_heads"
    return f"{helper}__global__ void {name}({parameters}) {{\n  {body}  // é\n}}\n"


CASES = [
    ("y[blockIdx.x * n * n + 1] = 0;", "y[(int64_t)blockIdx.x * n * n + 1] = 0;"),
    ("y[(size_t)(blockIdx.x * n)] = 0;", "y[(size_t)((int64_t)blockIdx.x * n)] = 0;"),
    ("size_t i = n * blockIdx.y; y[i] = 0;", "size_t i = (int64_t)n * blockIdx.y; y[i] = 0;"),
    ("int r = blockIdx.x; y += r * n; *y = 0;", "int r = blockIdx.x; y += (int64_t)r * n; *y = 0;"),
    ("p.out[ids[blockIdx.x] * p.stride] = 0;", "p.out[(int64_t)ids[blockIdx.x] * p.stride] = 0;"),
    (
        "for (int i = blockIdx.x * blockDim.x; i < many; i += blockDim.x * gridDim.x) y[i] = 0;",
        "for (int64_t i = (int64_t)blockIdx.x * blockDim.x; i < many; i += (int64_t)blockDim.x * gridDim.x) y[i] = 0;",
    ),
    (
        "const int t = threadIdx.x, i = blockIdx.x * n, c = 2; y[i + t] = c;",
        "const int t = threadIdx.x; const int64_t i = (int64_t)blockIdx.x * n; const int c = 2; y[i + t] = c;",
    ),
    (f"{ROW} y[min(i + 1, n - 1)] = 0;", f"{WIDE_ROW} y[min(i + 1, (int64_t)(n - 1))] = 0;"),
    (f'{ROW} y[i] = pick(i); printf("%d", i);', f'{WIDE_ROW} y[i] = pick((int)i); printf("%d", (int)i);'),
    (f"{ROW} auto j = i + 1; y[i] = max(j, n);", f"{WIDE_ROW} auto j = i + 1; y[i] = max(j, (int64_t)n);"),
    (f"{ROW} int2 v{{i, 0}}; y[i] = v.x;", f"{WIDE_ROW} int2 v{{(int)i, 0}}; y[i] = v.x;"),
    (
        "y[threadIdx.x - 1 + blockIdx.x * n] = 0;",
        "y[(int64_t)threadIdx.x - 1 + (int64_t)blockIdx.x * n] = 0;",
    ),
    (
        "unsigned i = blockIdx.x * n - 1; if (i < n) y[i] = 0;",
        "size_t i = (int64_t)blockIdx.x * n - 1; if (i < n) y[i] = 0;",
    ),
    (
        f"{ROW} auto f = [&] {{ return i; }}; y[i] = min(f(), n);",
        f"{WIDE_ROW} auto f = [&] {{ return (int)i; }}; y[i] = min(f(), n);",
    ),
    (
        "for (unsigned i = blockIdx.x * n; i != 0xffffffff; --i) y[i] = 0;",
        "for (size_t i = (int64_t)blockIdx.x * n; (unsigned)i != 0xffffffff; --i) y[i] = 0;",
    ),
    ("int i = blockIdx.x; i *= n; y[i] = 0;", "int64_t i = blockIdx.x; i *= n; y[i] = 0;"),
    ("auto i = blockIdx.x; i *= n; y[i] = 0;", "size_t i = blockIdx.x; i *= n; y[i] = 0;"),
    (
        "int i = blockIdx.x * n - 1; if (i < blockDim.x) y[i] = 0;",
        "int64_t i = (int64_t)blockIdx.x * n - 1; if (i < (size_t)blockDim.x) y[i] = 0;",
    ),
    (
        "unsigned i = blockIdx.x * n; y[i] = (i * 2654435761u) >> 16;",
        "size_t i = (int64_t)blockIdx.x * n; y[i] = ((unsigned)i * 2654435761u) >> 16;",
    ),
    (
        "for (int i = blockIdx.x * n, j = 0; j < n; ++j, ++i) y[i] = pick(j);",
        "for (int64_t i = (int64_t)blockIdx.x * n, j = 0; j < n; ++j, ++i) y[i] = pick((int)j);",
    ),
    (f"size_t i = {FLAT}; y[i] = 0;", f"size_t i = (int64_t){FLAT}; y[i] = 0;"),
    (
        f"int i = {FLAT}; if (many <= i) return; y[i] = 0;",
        f"int64_t i = (int64_t){FLAT}; if (many <= i) return; y[i] = 0;",
    ),
    (
        f"int i = {FLAT}; if (i < n * m) y[i] = 0;",
        f"int64_t i = (int64_t){FLAT}; if (i < (int64_t)n * m) y[i] = 0;",
    ),
    (
        f"int all = n * m; int i = {FLAT}; if (i + 1 < all) y[i] = 0;",
        f"int64_t all = (int64_t)n * m; int64_t i = (int64_t){FLAT}; if (i + 1 < all) y[i] = 0;",
    ),
    (f"int i = {FLAT}; if (i / m < n) y[i] = 0;", f"int64_t i = (int64_t){FLAT}; if (i / m < n) y[i] = 0;"),
    (
        "int end = (blockIdx.x + 1) * n; for (int i = blockIdx.x * n; i < end; ++i) y[i] = 0;",
        "int64_t end = (int64_t)(blockIdx.x + 1) * n; "
        "for (int64_t i = (int64_t)blockIdx.x * n; i < end; ++i) y[i] = 0;",
    ),
    (f"int r = {FLAT}; if (r < m) y[r * n] = 0;", f"int r = {FLAT}; if (r < m) y[(int64_t)r * n] = 0;"),
    (
        f"int r = {FLAT}; if (r < m) y[r / n * m] = 0;",
        f"int r = {FLAT}; if (r < m) y[(int64_t)r / n * m] = 0;",
    ),
    ("y[blockIdx.x * 8192] = 0;", "y[(int64_t)blockIdx.x * 8192] = 0;"),
    (
        "int at = threadIdx.x; for (int r = 0; r < m; ++r) { y[at] = 0; at += n; }",
        "int64_t at = threadIdx.x; for (int r = 0; r < m; ++r) { y[at] = 0; at += n; }",
    ),
    ("y[blockIdx.x * n * many] = 0;", "y[(int64_t)blockIdx.x * n * many] = 0;"),
    (
        f"int i = {FLAT} + blockIdx.y * n; y[i] = 0;",
        f"int64_t i = {FLAT} + (int64_t)blockIdx.y * n; y[i] = 0;",
    ),
    (f"int i = {FLAT}; int r = i / n; y[i] = r;", f"int64_t i = (int64_t){FLAT}; int r = i / n; y[i] = r;"),
    ("y[AT(blockIdx.x, 1, n)] = 0;", "y[AT((int64_t)blockIdx.x, 1, n)] = 0;"),
    ("KERNEL_LOOP(i, n) { y[i / 3 * n] = 0; }", "KERNEL_LOOP(i, n) { y[(int64_t)i / 3 * n] = 0; }"),
    (f"{ROW} y[i] = y[high(i)];", f"{WIDE_ROW} y[i] = y[high(i)];"),
    ("int64_t i{ids[blockIdx.x] * n}; y[i] = 0;", "int64_t i{(int64_t)ids[blockIdx.x] * n}; y[i] = 0;"),
    ("size_t i{blockIdx.x * n}; y[i] = 0;", "size_t i{(size_t)((int64_t)blockIdx.x * n)}; y[i] = 0;"),
    ("unsigned i{blockIdx.x * n}; y[i] = 0;", "size_t i{(size_t)((int64_t)blockIdx.x * n)}; y[i] = 0;"),
    (f"{ROW} int64_t j[] = {{i, 1}}; y[i] = *j;", f"{WIDE_ROW} int64_t j[] = {{i, 1}}; y[i] = *j;"),
    (
        "int parts = (many + m - 1) / m, part = blockIdx.x % parts; y[part * m] = 0;",
        "int parts = (many + m - 1) / m, part = blockIdx.x % parts; y[(int64_t)part * m] = 0;",
    ),
    (
        "int expert = blockIdx.x; y[expert * p.stride + blockIdx.y * n + threadIdx.x] = 0;",
        "int expert = blockIdx.x; y[(int64_t)expert * p.stride + (int64_t)blockIdx.y * n + threadIdx.x] = 0;",
    ),
    (
        "int head = blockIdx.y; y[blockIdx.x * n + head * p.stride + threadIdx.x] = 0;",
        "int head = blockIdx.y; y[(int64_t)blockIdx.x * n + head * p.stride + threadIdx.x] = 0;",
    ),
    (
        "int head = blockIdx.y; y += blockIdx.x * n + head * p.stride; *y = 0;",
        "int head = blockIdx.y; y += (int64_t)blockIdx.x * n + (int64_t)head * p.stride; *y = 0;",
    ),
    (
        "const int* row = ids + blockIdx.x * m; y[row[threadIdx.x] * n] = 0;",
        "const int* row = ids + blockIdx.x * m; y[(int64_t)row[threadIdx.x] * n] = 0;",
    ),
    (
        f"int i = {FLAT}; if (i >= many) return; int r = i / n; y[r] = 0;",
        f"int64_t i = (int64_t){FLAT}; if (i >= many) return; int r = i / n; y[r] = 0;",
    ),
    ("dim3 b = blockIdx; y[b.x * n] = 0;", "dim3 b = blockIdx; y[(int64_t)b.x * n] = 0;"),
    (
        "int batch = blockIdx.x, seq_len = m; y[(batch * seq_len + 1) * n] = 0;",
        "int batch = blockIdx.x, seq_len = m; y[(int64_t)(batch * seq_len + 1) * n] = 0;",
    ),
    (
        "int i = blockIdx.x; y[i * 256 + threadIdx.x] = ((const Params*)ids)[i].stride;",
        "int i = blockIdx.x; y[(int64_t)i * 256 + threadIdx.x] = ((const Params*)ids)[i].stride;",
    ),
    (
        "auto q = (Params*)ids; int j = 8 * blockIdx.x + threadIdx.y; y[256 * blockIdx.x] = q[j].stride;",
        "auto q = (Params*)ids; int j = 8 * blockIdx.x + threadIdx.y; y[(int64_t)256 * blockIdx.x] = q[j].stride;",
    ),
]


@pytest.mark.parametrize(("before", "after"), CASES)
def test_offsets_become_64_bit(before, after):
    assert_rewrites({"codemod": STEP, "expect": {"min": 1}}, HEAD + kernel(before), HEAD + kernel(after))


def test_the_results_compile(tmp_path):
    code = HEAD + "".join(kernel(before, name=f"k{n}") for n, (before, _) in enumerate(CASES))
    compile_with_nvcc(run(STEP, code).text, tmp_path)


@pytest.mark.parametrize(
    "body",
    [
        "__shared__ float s[64]; s[threadIdx.x * n] = 0;",
        "extern __shared__ float s[]; float* row = s + threadIdx.y * n; row[threadIdx.x * n] = 0;",
        "y[threadIdx.y * blockDim.x + threadIdx.x] = blockIdx.x * n;",
        "y[blockIdx.x * n % 64] = 0;",
        "y[(blockIdx.x * 2654435761u) >> 20] = 0;",
        "y[AT(threadIdx.y, 1, 32)] = 0;",
        "extern __shared__ char s[]; void* v = s; ((float*)v)[threadIdx.x * n] = 0;",
        "auto tile = cg::this_thread_block(); y[tile.thread_rank() * 4] = 0;",
        "for (int j = 0; j < n; ++j) y[j * n] = 0;",
        "y[(size_t)blockIdx.x * n * n] = 0;",
        f"y[{FLAT}] = 0;",
        f"size_t i = {FLAT}; if (i < n) y[i * 3] = 0;",
        f"for (int i = {FLAT}; i < n; i += blockDim.x * gridDim.x) y[i] = 0;",
        "int i = blockIdx.y * blockDim.y; if (i < many) y[i] = 0;",
        "y[blockIdx.y * gridDim.x + blockIdx.x] = y[blockIdx.y * 8192];",
        "int i = blockIdx.x * n + threadIdx.x; if (i >= total) return; y[i] = 0;",
        "int first = blockIdx.x * n, end = min(first + n, total); for (int i = first; i < end; ++i) y[i] = 0;",
        f"int i = {FLAT}; if (i >= total) return; int c = i % n, t = i / n % m, b = i / (n * m); "
        "y[(b * n + c) * m + t] = 0;",
        "KERNEL_LOOP(i, total) { int r = i / n, c = i - r * n; y[r * n + c] = 0; }",
        "y[blockIdx.x * 64 * many] = 0;",
        "int expert = blockIdx.x; y[expert * 6144] = 0;",
        "int head = blockIdx.y; y += blockIdx.x * many + head * p.stride; *y = 0;",
        "const int* seq_lens = ids; int b = blockIdx.x, head = blockIdx.y; "
        "y[b * p.stride + head * n + threadIdx.x] = seq_lens[b];",
        "int iy = blockIdx.y * blockDim.y + threadIdx.y, width = n; y[iy * width] = 0;",
        "y[blockIdx.x - high(blockIdx.x) * n] = 0;",
        "y[blockIdx.x - (high(blockIdx.x) * n)] = 0;",
        "int at = threadIdx.x; for (int r = 0; r < 4; ++r) { y[at] = 0; at += n; }",
        "y[threadIdx.y * n] = y[blockIdx.x * num_heads];",
        "dim3 tid = threadIdx; y[(blockIdx.x * 4 + tid.y) * 64] = y[tid.y * n];",
        "[[maybe_unused]] constexpr int NUM_WARPS = 4, NUM_MMA = 2; "
        "y[(ids[blockIdx.x] * NUM_WARPS + threadIdx.y) * NUM_MMA * 16] = 0;",
        "int left = n - blockIdx.x, rows = left < 64 ? left : 64; y[rows * m] = 0;",
        "int left = n - blockIdx.x, rows = left >= 64 ? 64 : left; y[rows * m] = 0;",
        "int parts = (n + m - 1) / m, part = blockIdx.y % parts; y[part * m] = 0;",
        "size_t i = blockIdx.x * many; int r = i / n, c = (int)(i - (int64_t)r * n); y[c * 4] = 0;",
        "y[m * (blockIdx.y % ceil_div(n, m))] = 0;",
        "int batch = blockIdx.x, max_seq_len = n; y[batch * max_seq_len] = 0;",
        f"size_t num_tokens = many; int i = {FLAT}; if (i < num_tokens) y[i] = 0;",
        "int rotary_dim = n, expertsPerToken = m; y[blockIdx.x * expertsPerToken] = y[ids[blockIdx.x] * rotary_dim];",
        "int i = blockIdx.x * 256 + threadIdx.x; y[i] = ((const Params*)ids)[i].stride;",
        "y[blockIdx.x * 256 + threadIdx.x] = ((const float4*)ids)[blockIdx.x].x;",
    ],
)
def test_small_shared_and_wide_offsets_stay(body):
    assert not assert_unchanged(STEP, HEAD + kernel(body)).skipped


@pytest.mark.parametrize(
    ("use", "reason"),
    [
        ("int* q = &i;", "address"),
        ("bump(i);", "a reference to it escapes to `bump`"),
        ("decltype(i) j = 0;", "decltype"),
    ],
)
def test_a_variable_that_escapes_is_refused(use, reason):
    assert_unchanged(STEP, HEAD + kernel(f"{ROW} {use} y[i] = 0;"), refused=reason)


def test_values_are_followed_into_and_out_of_helpers_in_a_header():
    header = (
        HEAD
        + "__device__ int at(int r, int n) { return r * n; }\n__device__ void put(float* y, int i) { y[i] = 0; }\n"
    )
    wide = (
        header.replace("int at", "int64_t at")
        .replace("r * n", "(int64_t)r * n")
        .replace("y, int i", "y, int64_t i")
    )
    user = (
        '#include "h.cuh"\n'
        + kernel("put(y, at(blockIdx.x, n));")
        + kernel("put(y, at(blockIdx.y, n));", name="j")
    )
    result = assert_rewrites(STEP, {"h.cuh": header, "a.cu": user}, {"h.cuh": wide})
    assert len(result.changes) == 3


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y[blockIdx.x * n] = 0;", "`blockIdx.x * n` can pass 2^31, as an index times `n`"),
        (f"int i = {FLAT}; if (i < many) y[i] = 0;", "counts up to the 64-bit `many`"),
        (f"size_t i = {FLAT}; y[i] = 0;", "kept in the 64-bit `i`"),
    ],
)
def test_each_message_names_the_product(body, reason):
    changes = run(STEP, HEAD + kernel(body)).changes
    assert changes and all(reason in change.message for change in changes)


def test_the_count_is_found_across_a_helper():
    helper = f"__device__ int thread() {{ return {FLAT}; }}\n"
    body = "int i = thread(); if (i < %s) y[i] = 0;"
    assert_unchanged(STEP, HEAD + kernel(body % "n", helper))
    assert "int64_t thread() { return (int64_t)block" in run(STEP, HEAD + kernel(body % "many", helper)).text


def test_a_helper_that_gets_shared_memory_stays():
    helper = "__device__ void put(float* s, int n) { s[threadIdx.x * n] = 0; }\n"
    assert_unchanged(STEP, HEAD + kernel("__shared__ float s[64]; put(s, n);", helper))


def test_a_helper_without_callers_is_taken_at_its_word_about_shared_memory():
    helper = HEAD + "__device__ void put(Params* %s, int n) { %s->out[%sblockIdx.x * n] = 0; }\n"
    assert_unchanged(STEP, helper % ("smem", "smem", ""))
    assert_rewrites(STEP, helper % ("p", "p", ""), helper % ("p", "p", "(int64_t)"))


def test_a_struct_for_each_row_is_no_packed_format():
    code = "__global__ void k(Params* rows, float* y) { y[blockIdx.x * 256] = rows[blockIdx.x].stride; }\n"
    assert_unchanged(STEP, HEAD + code)


def test_code_for_nvrtc_gets_long_long():
    code = 'k = RawKernel("__global__ void k(float* y, int n) { y[blockIdx.x * n] = 0; }", "k")\n'
    assert_rewrites(STEP, {"k.py": code}, {"k.py": code.replace("[block", "[(long long)block")})


def test_a_helper_that_is_a_template_argument_keeps_its_signature():
    helper = "__device__ void put(float* y, int i) { y[i] = 0; }\nusing Op = Apply<put>;\n"
    assert_unchanged(STEP, HEAD + kernel("put(y, blockIdx.x * n);", helper), refused="function pointer")


def test_the_pointers_of_a_templates_params_are_global():
    code = (
        HEAD
        + "template <class P> __global__ void k(P p) { *((float*)p.x_ptr + blockIdx.x * p.pitch) = 0; }\n"
    )
    assert_rewrites(STEP, code, code.replace("+ blockIdx.x * p.", "+ (int64_t)blockIdx.x * p."))
    assert_unchanged(STEP, "struct Real { void* x_ptr; int64_t pitch; };\n" + code)


def test_a_templates_index_type_is_kept_and_its_first_product_cast():
    code = HEAD + "template <class index_t> __global__ void k(float* y, int n) {\n"
    code += "  index_t row = blockIdx.y * n;\n  y[row * n] = 0;\n}\n"
    assert_rewrites(STEP, code, code.replace("= blockIdx.y", "= (int64_t)blockIdx.y"))


@pytest.mark.parametrize(("size", "cast"), [("m", ""), ("n", "(int64_t)")])
def test_scales_are_smaller_than_their_data_unless_they_share_its_offset(size, cast):
    code = HEAD + "__global__ void k(float* y, float* scales, int n, int m) {\n"
    code += f"  y[%sblockIdx.x * n] = scales[%sblockIdx.x * {size}];\n}}\n"
    assert_rewrites(STEP, code % ("", ""), code % ("(int64_t)", cast))


ROWS = HEAD + "__global__ void k(float* y, int n) { y[%sblockIdx.x * n] = 0; }\n"
HOST = "void run(float* y, int rows, int cols, int num_heads, bool few) { %s; }\n"


@pytest.mark.parametrize(
    ("launches", "cast"),
    [
        ("k<<<rows, 32>>>(y, 16)", ""),
        ("k<<<rows, 32>>>(y, num_heads)", ""),
        ("k<<<rows, 32>>>(y, (cols + 4095) / 4096)", ""),
        ("k<<<min(rows, 128), 32>>>(y, cols)", ""),
        ("k<<<rows, 32>>>(y, cols)", "(int64_t)"),
        ("k<<<rows, 32>>>(y, 8192)", "(int64_t)"),
        ("k<<<rows, 32>>>(y, rows / cols)", "(int64_t)"),
        ("k<<<rows, 32>>>(y, rows % cols)", "(int64_t)"),
        ("k<<<rows, 32>>>(y, few ? 16 : cols)", "(int64_t)"),
        ("k<<<rows, 32>>>(y, rows != 7 ? 16 : cols)", "(int64_t)"),
        ("k<<<rows, 32>>>(y, 16); k<<<rows, 32>>>(y, cols)", "(int64_t)"),
        ("k<<<rows, 32>>>(y, 16); keep(k)", "(int64_t)"),
    ],
)
def test_what_every_launch_keeps_small_stays(launches, cast):
    assert_rewrites(STEP, ROWS % "" + HOST % launches, ROWS % cast + HOST % launches)


@pytest.mark.parametrize(("kind", "cast"), [("int", ""), ("size_t", "(int64_t)")])
def test_a_64_bit_count_is_no_larger_than_what_the_host_gives(kind, cast):
    code = HEAD + f"__global__ void k(float* y, size_t n) {{ size_t i = %s{FLAT}; if (i < n) y[i] = 0; }}\n"
    code += f"void run(float* y, {kind} n) {{ k<<<(n + 255) / 256, 256>>>(y, n); }}\n"
    assert_rewrites(STEP, code % "", code % cast)


def test_a_fields_alias_is_that_of_its_struct():
    code = HEAD + "template <class P> __global__ void k(float* y, P p) {\n  using index_t = int;\n"
    code += "  y[blockIdx.x * p.row_stride] = 0;\n}\n"
    params = "struct All { using index_t = int64_t; index_t row_stride; };\n"
    assert_unchanged(STEP, {"params.h": params, "k.cuh": '#include "params.h"\n' + code})


@pytest.mark.parametrize(("kind", "wide"), [("size_t", "size_t"), ("int", "int64_t")])
def test_in_a_small_grid_only_the_counter_has_to_be_wide(kind, wide):
    code = HEAD + "__global__ void k(float* y, size_t n) {\n"
    code += f"  for (%s i = {FLAT}; i < n; i += blockDim.x * gridDim.x) y[i] = 0;\n}}\n"
    code += "void run(float* y, size_t n) { k<<<256, 256>>>(y, n); }\n"
    assert_rewrites(STEP, code % kind, code % wide)


def test_the_sizes_of_a_test_say_nothing_about_a_library():
    files = {"k.cuh": ROWS % "", "tests/k.cu": '#include "../k.cuh"\n' + HOST % "k<<<4, 32>>>(y, 16)"}
    assert_rewrites(STEP, files, {"k.cuh": ROWS % "(int64_t)"})


@pytest.mark.parametrize(("kind", "cast"), [("int64_t", ""), ("int", "(int64_t)")])
def test_a_field_has_the_type_that_a_header_beside_the_kernel_gives(kind, cast):
    code = (
        HEAD + "template <class P> __global__ void k(float* y, P p) { y[%sblockIdx.x * p.row_stride] = 0; }\n"
    )
    params = (
        f"struct Base {{ using index_t = {kind}; }};\nstruct All : public Base {{ index_t row_stride; }};\n"
    )
    assert_rewrites(STEP, {"params.h": params, "k.cuh": code % ""}, {"k.cuh": code % cast})


@pytest.mark.gpu
def test_a_buffer_past_two_to_the_31_elements_is_fixed(repo):
    repo.copy_fixture("large-index")
    report = repo.run("apply", "recipe.yaml", "--backend", "gpu", "--format", "json").json
    assert (report["status"], report["validation"][0]["verdict"]) == ("applied", "fixed")


def test_a_loop_macro_gives_an_index_only_if_its_body_or_arguments_do():
    head = HEAD + "#define SPAN(first, i) for (int i = first; i < 64; ++i)\n"
    body = "SPAN(blockIdx.x, i) { y[%si * n] = 0; }"
    assert_rewrites(STEP, head + kernel(body % ""), head + kernel(body % "(int64_t)"))
    assert_unchanged(STEP, head + kernel("SPAN(0, i) { y[i * n] = 0; }"))


def test_constants_that_many_structs_take_from_each_other_are_read_once():
    tiles = "".join(f"template <class B> struct T{n} {{ enum {{ ROWS = B::ROWS }}; }};\n" for n in range(8))
    assert_unchanged(STEP, HEAD + tiles + kernel("y[blockIdx.x * ROWS] = 0;"))


def assert_widens(code):
    """`«»` marks each place of a cast."""
    return assert_rewrites(STEP, HEAD + code.replace("«»", ""), HEAD + code.replace("«»", "(int64_t)"))


@pytest.mark.parametrize(
    ("parameters", "body"),
    [
        ("float* mean", "y[(«»b * T + t) * C] = mean[b * T + t];"),
        ("int* ids", "y[«»t * C] = ids[t * T];"),
        ("int* ids", "y[«»t * C] = ids[«»t * C];"),
        ("int* counts", "y[«»t * C] = counts[«»t * T];"),
        ("float* cos_table", "y[«»t * C] = cos_table[t * T];"),
        ("uint32_t* qweight", "y[t] = qweight[t * C];"),
        ("uint32_t* qweight", "y[t] = qweight[«»t * C / 8];"),
        ("uint32_t* bits", "y[t] = bits[«»t * C];"),
        ("float* weight", "y[t] = weight[«»t * C];"),
        ("void* raw", "y[t] = ((Params*)raw)[t * C].stride;"),
        ("void* raw", "y[t] = ((float4*)raw)[«»t * C].x;"),
        ("Params* rows", "y[t] = rows[«»t * C].stride;"),
        ("double* u, double* v", "y[«»t * C] = u[«»t * C] + v[«»t * C];"),
    ],
)
def test_only_buffers_as_large_as_the_data_are_widened(parameters, body):
    head = f"__global__ void k(float* y, {parameters}, int T, int C)"
    assert not assert_widens(f"{head} {{\n  int b = blockIdx.y, t = blockIdx.x;\n  {body}\n}}\n").skipped


@pytest.mark.parametrize(
    "body",
    [
        "y[«»blockIdx.z * total * m * n + «»blockIdx.y * m * n + blockIdx.x * n] = 0;",
        "y += «»blockIdx.z * total * m * n; y += «»blockIdx.y * m * n; y[blockIdx.x * n] = 0;",
        "int size = n / num_heads; y[blockIdx.y * size] = 0;",
        "int size = n / m; y[«»blockIdx.y * size] = 0;",
        "for (int j = 0; j < n / 64; ++j) y[(blockIdx.x + j * 64) * num_heads] = 0;",
        f"int r = {FLAT}; if (r < many) y[«»r * n] = 0;",
        f"int i = {FLAT}, step = gridDim.x * blockDim.x / n; y[i] = i / step;",
        "int width = n; y[«»blockIdx.y * width] = 0;",
    ],
)
def test_a_part_of_one_axis_stays(body):
    assert_widens(kernel(body))


@pytest.mark.parametrize(
    ("sizes", "cast"),
    [("8192, 768", ""), ("1 << 22, 1024", "«»"), ("1 << 23, 512", "«»"), ("70000, 40000", "«»")],
)
def test_a_program_has_the_sizes_that_its_main_gives(sizes, cast):
    host = "void run(float* y, int rows, int cols) { k<<<rows, 32>>>(y, cols); }\n"
    assert_widens((ROWS % cast).removeprefix(HEAD) + host + f"int main() {{ run(0, {sizes}); }}\n")


def test_a_library_has_callers_out_of_sight():
    host = "void run(float* y, int rows, int cols) { k<<<rows, 32>>>(y, cols); }\nvoid warm() { run(0, 8, 8); }\n"
    assert_widens((ROWS % "«»").removeprefix(HEAD) + host)


def test_a_launcher_that_overflows_first_is_named():
    code = (
        HEAD + f"__global__ void k(float* y, int n, int m) {{ int i = {FLAT}; if (i < n * m) y[i] = 0; }}\n"
    )
    code += (
        "void run(float* y, int rows, int cols) { k<<<(%srows * cols + 255) / 256, 256>>>(y, rows, cols); }\n"
    )
    assert_unchanged(STEP, code % "", refused="`rows * cols` overflows in the launcher")
    result = run(STEP, code % "(size_t)")
    assert "i < (int64_t)n * m" in result.text and not result.skipped


@pytest.mark.parametrize("path", ["tests/k.cu", "Samples/add/k.cu"])
def test_a_test_or_a_sample_is_edited_only_by_name(path):
    assert_unchanged(STEP, {path: ROWS % ""}, refused="sets its own sizes")
    assert_rewrites(STEP, {path: ROWS % ""}, {path: ROWS % "(int64_t)"}, function="k")


def test_a_projects_index_type_is_the_place_to_change():
    alias, code = "using index_t = unsigned;\n", ROWS.replace("int n", "index_t n")
    files = {"types.h": alias, "k.cu": '#include "types.h"\n' + code % ""}
    assert_unchanged(STEP, files, refused="sets the width of `index_t`")
    assert_rewrites(STEP, alias + code % "", alias + code % "(int64_t)")


@pytest.mark.parametrize(
    "body",
    [
        "for (int j = 0; j < m; ++j) y[«»j * n + col] = 0;",
        "for (int j = 0; j < 8; ++j) y[j * p.stride + col] = 0;",
        "float* part = y + many; for (int j = 0; j < m; ++j) part[j * n + col] = 0;",
    ],
)
def test_a_loop_down_a_column(body):
    assert_widens(kernel(f"int col = {FLAT}; {body}"))


@pytest.mark.parametrize(("side", "cast"), [("65536", "«»"), ("4096", "")])
def test_a_program_may_have_a_larger_image_than_the_names_suggest(side, cast):
    code = "__global__ void k(float* a, int width, int height) {\n  int x = blockIdx.x, y = blockIdx.y;\n"
    code += f"  a[{cast}y * width + x] = a[{cast}x * height + y];\n}}\n"
    assert_widens(code + f"int main() {{ k<<<dim3({side}, {side}), 1>>>(0, {side}, {side}); }}\n")
    assert_widens(code.replace("«»", ""))


def test_with_a_warp_for_each_item_the_kernel_overflows_before_its_launcher():
    code = "__global__ void k(float* y, int n, int m) {\n"
    code += f"  int item = ({FLAT}) / 32; if (item < n * m) y[item] = 0;\n}}\n"
    code += "void run(float* y, int rows, int cols) { k<<<(rows * cols + 7) / 8, 256>>>(y, rows, cols); }\n"
    assert "((int64_t)blockIdx.x * blockDim.x" in run(STEP, HEAD + code).text

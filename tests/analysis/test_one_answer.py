"""The codemods, the patterns and the launches agree on what a macro, a reference or a caller in another file does."""

import pytest

from kernpatch import Project
from kernpatch.analysis.launches import launches_of
from kernpatch.model.snapshot import Snapshot
from kernpatch.testing import assert_rewrites, run

HEADER = """\
#define OWN(v) (v) = threadIdx.x
#define PASS_ON(v) OWN(v)
#define SHIFT() m <<= 1
#define INDIRECT() SHIFT()
#define LOOK(v) if ((v) == 3) trace(v)
#define TWICE(x) x + x
#define Wrap(x) (x)
template <class T> __host__ __device__ void own(T& v);
__host__ __device__ void look(const int& v);
"""
WRITES = ["OWN(m);", "PASS_ON(m);", "SHIFT();", "INDIRECT();", "own(m);", "int& r = m; r = 3;"]
READS = ["LOOK(m);", "look(m);"]


def files(code):
    return {"a.cu": f'#include "a.h"\n{code}\n', "a.h": HEADER}


@pytest.mark.parametrize("statement", WRITES + READS)
@pytest.mark.parametrize("head", ["(float* y) { int m = 0;", "(float* y, int m) {"])
def test_a_mask_needs_a_condition_that_nothing_sets_out_of_sight(head, statement):
    code = f"__global__ void k{head}\n  {statement}\n  if (m < 4) *y = __shfl_down(*y, 1);\n}}"
    assert bool(run("warp-sync", files(code)).changes) == (statement in READS)


@pytest.mark.parametrize("statement", WRITES + READS)
def test_a_block_is_a_constant_only_if_nothing_sets_it(statement):
    code = f"__global__ void k() {{}}\nvoid f() {{\n  int m = 32;\n  {statement}\n  k<<<1, m>>>();\n}}"
    project = Project(Snapshot.of({path: text.encode() for path, text in files(code).items()}))
    (launch,) = launches_of(project, "k")
    assert (launch.block[0].text == "32") == (statement in READS)


@pytest.mark.parametrize("statement", [*WRITES, "m <<= 1;", *READS])
def test_an_argument_array_gets_no_stale_copy(statement):
    code = f"""\
__global__ void k(float* y, int n) {{ y[n] = 0; }}
void f(float* y, int m) {{
  void* args[] = {{&y, &m}};
  {statement}
  cudaLaunchKernel((void*)k, 1, 1, args, 0, 0);
}}"""
    result = run("change-signature", files(code), function="k", retype="n:int64_t")
    assert bool(result.changes) == (statement in READS)


@pytest.mark.parametrize("body", ["own(n);", "int& r = n; r++;", "y[LIMIT] = 0;", "OWN(n);"])
def test_a_parameter_that_is_tied_to_its_type_keeps_it(body):
    code = f"#define LIMIT min(n, 4)\n__global__ void k(float* y, int n) {{ {body} }}"
    result = run("change-signature", files(code), function="k", retype="n:int64_t")
    assert not result.changes
    assert "`n`" in str(result.skipped)


def test_the_arguments_that_a_template_deduces_one_type_from_follow():
    code = "template <class T> __device__ T low(T a, T b);\n__global__ void k(float* y, %s) { y[low(n, %s)] = 0; }"
    before, after = code % ("int n", "4"), code % ("long n", "static_cast<long>(4)")
    assert run("change-signature", before, function="k", retype="n:long").text == after


@pytest.mark.parametrize("way", ["__device__ float down(float v);", '#include "a.cu"'])
def test_a_divergent_caller_in_another_file_counts(way):
    sources = {
        "a.cu": "__device__ float down(float v) { return __shfl_down(v, 1); }\n",
        "b.cu": f"{way}\n__global__ void k(float* y) {{ if (threadIdx.x < 4) *y = down(*y); }}\n",
    }
    result = run("warp-sync", sources)
    assert result.findings
    assert not result.changes


@pytest.mark.parametrize("start", ["", "if (n) { Context* ctx = open(); }"])
def test_a_check_is_not_put_where_a_macro_in_it_lacks_its_variable(start):
    code = f"""\
#define REPORT(e) ctx->fail(e)
#define CUDA_CHECK(call) do {{ cudaError_t e = (call); if (e != cudaSuccess) REPORT(e); }} while (0)
__global__ void k() {{}}
void g(Context* ctx) {{ CUDA_CHECK(cudaDeviceSynchronize()); }}
void f(int n) {{
  {start}
  k<<<1, 1>>>();
}}
"""
    assert "CUDA_CHECK(cudaGetLastError())" not in run("check-launches", code).text


@pytest.mark.parametrize(
    ("template", "before", "after"),
    [("$A * 2", "old(TWICE(a))", "(TWICE(a)) * 2"), ("Wrap($A)", "old(P<a, b>::c)", "Wrap((P<a, b>::c))")],
)
def test_a_pattern_knows_the_macros_of_a_header(template, before, after):
    assert_rewrites(
        {"language": "cuda", "match": "old($A)", "replace": template},
        *(files(f"int f(int a) {{ return {it}; }}") for it in (before, after)),
    )

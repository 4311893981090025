"""Verdicts with no spec, or with part of one."""

from itertools import islice

import pytest
import yaml

from kernpatch.validate.cases.program import Program
from kernpatch.validate.compile.flow import flow_of
from kernpatch.validate.infer.search import Search
from support.building import build
from support.judging import ROW_SUM, TREE_SUM, edited, judge, judge_all

LAUNCHED = (
    ROW_SUM
    + """
void launch(const float* x, float* out, int batch, int length, int cols) {
  const int rows = batch * length;
  row_sum<<<(rows + 63) / 64, 64>>>(x, out, rows, cols);
}
"""
)
TREE = (
    TREE_SUM
    + "void launch(float* x, float* y, int n) { tree_sum<<<1, 64, 64 * sizeof(float)>>>(x, y, n); }\n"
)
WIDEN = ("float sum = 0.0f", "double sum = 0.0")


def test_the_launch_site_gives_the_spec_and_it_loads_again():
    result = judge(LAUNCHED, edited(LAUNCHED, *WIDEN))
    assert result.verdict == "improved"
    assert result.spec["block"] == 64
    assert set(result.spec["args"]["x"]["shape"].split(" * ")) == {"batch", "length", "cols"}
    assert {"cols=4099", "cols=0", "batch=1, length=1, cols=1"} <= {case.name for case in result.cases}
    again = judge(LAUNCHED, edited(LAUNCHED, *WIDEN), yaml.safe_dump([result.spec]))
    assert (again.verdict, again.spec, again.cases) == ("improved", None, result.cases)


@pytest.mark.parametrize("source", [LAUNCHED, ROW_SUM], ids=["site", "no site"])
@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("c < cols", "c < cols - 1", "different"),
        ("if (row >= rows) return;", "", "fault"),
        ("int c = 0; c < cols; ++c", "int c = cols - 1; c >= 0; --c", "equivalent"),
    ],
)
@pytest.mark.slow
def test_edits_are_judged_with_and_without_a_launch_site(source, old, new, verdict):
    assert judge(source, edited(source, old, new)).verdict == verdict


@pytest.mark.slow
def test_a_guard_that_the_patch_adds_is_a_fix():
    assert judge(edited(LAUNCHED, "if (row >= rows) return;", ""), LAUNCHED).verdict == "fixed"


def test_each_version_has_its_own_launch():
    wide = edited(TREE, *WIDEN, "float part", "double part")
    assert judge(TREE, wide).verdict == "fault"
    assert judge(TREE, edited(wide, "sizeof(float)", "sizeof(double)")).verdict == "improved"


@pytest.mark.slow
def test_a_change_to_the_launch_alone_is_judged():
    assert judge(LAUNCHED, edited(LAUNCHED, "(rows + 63) / 64", "rows / 64")).verdict == "different"
    assert judge(LAUNCHED, edited(LAUNCHED, "63) / 64, 64", "31) / 32, 32")).verdict == "identical"
    assert judge(LAUNCHED, edited(LAUNCHED, "64>>>", "2048>>>")).verdict == "fault"
    assert judge(LAUNCHED, edited(LAUNCHED, "out, rows, cols);", "out, cols, rows);")).fails(strict=False)


@pytest.mark.slow
def test_a_partial_spec_is_completed():
    result = judge(
        LAUNCHED, edited(LAUNCHED, *WIDEN), "- {kernel: row_sum, args: {cols: 777, x: {fill: uniform}}}"
    )
    assert result.verdict == "improved"
    assert (result.spec["args"]["cols"], result.spec["args"]["x"]["fill"]) == (777, "uniform")
    result = judge(TREE, edited(TREE, *WIDEN), "- {kernel: tree_sum, sizes: {n: 300000}}")
    assert [case.size for case in result.cases] == [300_000]


@pytest.mark.slow
def test_a_cupy_launch_is_read():
    host = "import cupy\nk = cupy.RawModule(path='k.cubin').get_function('tree_sum')\n"
    host += "def run(x, y, n):\n    k((1,), (64,), (x, y, cupy.int32(n)), shared_mem=64 * 4)\n"
    before = {"k.cu": TREE_SUM, "run.py": host}
    assert judge(before, before | {"run.py": edited(host, "64 * 4", "32 * 4")}).verdict == "fault"


GATHER = """
__global__ void gather(const float* table, const int* ids, const float* bias, float* out, int width, int n) {
  assert(width % 8 == 0);
  float sum = 0.0f;
  for (int i = 0; i < width; ++i) sum += table[ids[blockIdx.x] * width + i];
  if (bias == nullptr) {
    sum = sum / n;
  }
  out[blockIdx.x] = sum;
}
"""


@pytest.mark.slow
def test_indices_asserts_and_null_pointers():
    result = judge(GATHER, edited(GATHER, *WIDEN))
    assert result.verdict == "improved"
    assert judge(GATHER, edited(GATHER, "ids[blockIdx.x]", "ids[0]")).verdict == "different"
    assert "bias null" in judge(GATHER, edited(GATHER, "/ n", "/ width")).reason


@pytest.mark.slow
def test_guards_around_the_launch_are_honoured():
    before = edited(LAUNCHED, "  const int rows", "  assert(cols % 4 == 0);\n  const int rows")
    after = edited(before, "c < cols; ++c", "c < cols / 4 * 4; ++c")
    assert judge(before, after).verdict == "identical"


@pytest.mark.slow
def test_inconclusive_says_what_a_spec_would_have_to_state():
    before = edited(ROW_SUM, "  float sum", "  if (cols != 123456) return;\n  float sum")
    result = judge(before, edited(before, *WIDEN))
    assert result.verdict == "inconclusive"
    assert "a spec would have to state `grid`, `block`, `x`" in result.reason


def test_a_method_that_no_kernel_uses_is_inconclusive():
    before = ROW_SUM + "struct Ops {\n__device__ int twice(int v) { return v * 2; }\n};\n"
    assert [(row.kernel, row.verdict) for row in judge_all(before, edited(before, "* 2", "* 3"))] == [
        ("twice", "inconclusive")
    ]


@pytest.mark.slow
def test_many_kernels_are_shared_out_with_progress():
    before = "".join(f"__global__ void k{i}(int* x) {{ x[threadIdx.x] += 1; }}\n" for i in range(6))
    seen = []
    rows = judge_all(
        before, edited(before, "+= 1", "+= 2"), progress=lambda done, total, _: seen.append((done, total))
    )
    assert [(row.kernel, row.verdict) for row in rows] == [(f"k{i}", "different") for i in range(6)]
    assert seen[1:] == [(done, 6) for done in range(7)]


def test_a_size_is_raised_when_threads_meet_at_all_sizes_that_are_alike(monkeypatch):
    ladder = Search._ladder  # a kernel with many sizes runs out of tries long before the ladder's end
    monkeypatch.setattr(Search, "_ladder", lambda *given: islice(ladder(*given), 2))
    code = """
    __global__ void k(const float* x, float* y, long stride, int a, int b, int c, int d, int width, int half) {
      for (int i = threadIdx.x; i < 30 * half; i += blockDim.x)
        y[blockIdx.x * width + i] = x[blockIdx.x * stride + i] * 2.0f + a + b + c + d;
    }
    void run(const float* x, float* y, long stride, int a, int b, int c, int d, int width, int half) {
      int block = 32;
      while (block < width && block < 1024) block <<= 1;
      k<<<a * (b + c) * d, block>>>(x, y, stride, a, b, c, d, width, half);
    }"""
    result = judge(code, edited(code, "* 2.0f", "* 3.0f"))
    assert result.verdict == "different" and "width=67" in result.cases[0].name


def test_the_steps_of_rounding_to_bfloat16_are_no_conditions_of_the_kernel():
    code = """#include <cuda_bf16.h>
    __global__ void k(const double* x, __nv_bfloat16* y) {
      y[0] = static_cast<__nv_bfloat16>(x[0]);
      if (x[1] > 2) y[1] = y[2];
    }"""
    flow = flow_of(Program(build(code)))
    own = [op for op in flow.graph.ops if op.form.name == "setp" and op not in flow.internal]
    assert [flow.numbers(op) for op in own] == [[2.0]]

"""A patch that reads past the length that the original needs."""

import pytest

from support.judging import edited, judge

BIASED = """
__global__ void add_bias(const float* bias, float* y, int width) {
  for (int turn = 0; turn < width / blockDim.x; ++turn) {
    int i = turn * blockDim.x + threadIdx.x;
    if (i < width) y[blockIdx.x * width + i] += bias[i];
  }
}
void run(const float* bias, float* y, int rows, int width) {
  add_bias<<<rows, 96>>>(bias, y, width);
}
"""
WHOLE_TURNS = "turn < width / blockDim.x", "turn * blockDim.x < width"
TWICE = """
__global__ void twice(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
}
void run(const float* x, float* y, int n) { twice<<<n / 256, 256>>>(x, y, n); }
"""
WHOLE_BLOCKS = "n / 256", "(n + 255) / 256"
COVERED = edited(TWICE, *WHOLE_BLOCKS)
CAPPED = edited(TWICE, "n / 256", "min((n + 255) / 256, 2)")
SHORT = edited(COVERED, "i < n", "i < n - 1")
UNEVEN = edited(BIASED, "96>>>", "(width / ((width + 255) / 256) + 3) / 4>>>", "< width / blockDim.x", "< 3")


@pytest.mark.parametrize(
    ("code", "edit", "verdict"),
    [
        (BIASED, WHOLE_TURNS, "different"),
        (BIASED, (*WHOLE_TURNS, "if (i < width) ", ""), "fault"),
        (BIASED, ("+= bias", "-= bias"), "different"),
        (TWICE, WHOLE_BLOCKS, "different"),
        (TWICE, (*WHOLE_BLOCKS, "i < n", "i <= n"), "fault"),
        (edited(TWICE, "if (i < n) ", ""), WHOLE_BLOCKS, "fault"),
        (CAPPED, ("if (i < n)", "for (; i < n; i += gridDim.x * blockDim.x)"), "different"),
        (SHORT, ("n - 1", "n"), "different"),
        (edited(SHORT, "2 * x[i]", "x[i + 1] - x[i]"), ("n - 1", "n"), "fault"),
        (UNEVEN, ("turn < 3", "turn * blockDim.x < width"), "different"),
    ],
)
def test_a_forgotten_tail_may_be_written_up_to_its_end(code, edit, verdict):
    found = judge(code, edited(code, *edit))
    assert found.verdict == verdict, found.reason


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        (
            "y[i] = on[i] ? x[i] : 0;",
            "float v = ((const volatile float*)x)[i]; y[i] = on[i] ? v : 0;",
            "identical",
        ),
        (
            "y[i] = x[4 * i] + x[4 * i + 2];",
            "float4 v = ((const float4*)x)[i]; y[i] = v.x + v.z;",
            "identical",
        ),
        (
            "y[i] = 0; for (int j = 0; j < m; ++j) if (x[i * m + j] > 0) { y[i] = j; break; }",
            "y[i] = 0; for (int j = m - 1; j >= 0; --j) if (x[i * m + j] > 0) y[i] = j;",
            "identical",
        ),
        (
            "int r = 0; while (r + 1 < m && ptr[r + 1] <= i) ++r; y[i] = r;",
            "int r = 0; for (int hi = m; hi - r > 1;) { int c = (r + hi) / 2; (ptr[c] <= i ? r : hi) = c; } y[i] = r;",
            "identical",
        ),
        ("y[i] = x[i / 4];", "y[i] = x[i / 4] + 0 * x[i];", "fault"),
        ("y[i] = x[i];", "y[i] = x[i] + 0 * x[i + 1];", "fault"),
    ],
)
def test_an_input_may_be_read_to_an_end_that_the_sizes_give(old, new, verdict):
    code = """
    __global__ void k(const float* x, const bool* on, const int* ptr, float* y, int n, int m) {
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      if (i >= n) return;
      BODY
    }
    """
    found = judge(edited(code, "BODY", old), edited(code, "BODY", new))
    assert found.verdict == verdict, found.reason


PICK = """
__global__ void pick(const float* x, const int* rank, int* best, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  int found = -1;
  for (int j = 0; j < rank[i]; ++j) if (x[i] > j + 2.5f) found = j;
  if (found >= 0) best[i] = found;
}
void run(const float* x, const int* rank, int* best, int n) { pick<<<(n + 63) / 64, 64>>>(x, rank, best, n); }
"""


def test_a_write_that_no_longer_depends_on_the_data():
    assert judge(PICK, edited(PICK, "if (found >= 0) ", "")).verdict == "different"


def test_an_added_output_that_the_data_fill():
    after = PICK.replace("int* best", "int* best, int* seen").replace("best, n", "best, seen, n")
    found = judge(PICK, edited(after, "best[i] = found;", "{ best[i] = found; seen[i] = 1; }"))
    assert found.verdict == "new", found.reason

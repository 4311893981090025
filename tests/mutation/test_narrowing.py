"""Narrower integers go wrong only at large sizes, however they are spelt."""

import pytest

from support.judging import judge

pytestmark = pytest.mark.slow

SOURCE = """
{}
__global__ void k(const float* x, float* y, int rows, int cols) {{
  const int row = blockIdx.x;
  for (int c = threadIdx.x; c < cols; c += blockDim.x) {{ {} y[at + c] = 2 * x[at + c]; }}
}}
void run(const float* x, float* y, int rows, int cols) {{ k<<<rows, 128>>>(x, y, rows, cols); }}
"""
WIDE = ("", "size_t at = (size_t)row * cols;")


@pytest.mark.parametrize(
    "narrow",
    [
        ("", "int at = row * cols;"),
        ("", "size_t at = row * cols;"),
        ("", "auto at = row * cols;"),
        ("using offset = int;", "size_t at = (offset)row * cols;"),
        ("", "size_t at = (size_t)(short)row * cols;"),
    ],
)
def test_a_narrowing_has_a_witness_and_its_reverse_passes(narrow):
    result = judge(SOURCE.format(*WIDE), SOURCE.format(*narrow))
    assert result.verdict in ("fault", "different")
    assert result.witness
    assert not judge(SOURCE.format(*narrow), SOURCE.format(*WIDE)).fails(strict=False)


INDEX = """
__global__ void k(float* y, long long n) {{
  {} i = {}blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) {{ {} at = i * {}; y[at] = 1; }}
}}
void run(float* y, long long n) {{ k<<<(n + 255) / 256, 256>>>(y, n); }}
"""


@pytest.mark.parametrize(
    ("parts", "wide", "narrow"),
    [(("long long", "(long long)", 10), "long long", "int"), (("unsigned", "", 1), "size_t", "int")],
)
def test_an_index_of_the_grid_can_be_too_large_by_itself(parts, wide, narrow):
    before, after = (INDEX.format(*parts[:2], type, parts[2]) for type in (wide, narrow))
    assert judge(before, after).verdict in ("fault", "different")
    assert not judge(after, before).fails(strict=False)


@pytest.mark.parametrize(
    "body", ["long at = static_cast<long>(row) * cols;", "auto at = row * (1ll * cols);"]
)
def test_another_spelling_of_the_same_width_passes(body):
    assert judge(SOURCE.format(*WIDE), SOURCE.format("", body)).verdict == "identical"

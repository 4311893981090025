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


@pytest.mark.parametrize(
    "body", ["long at = static_cast<long>(row) * cols;", "auto at = row * (1ll * cols);"]
)
def test_another_spelling_of_the_same_width_passes(body):
    assert judge(SOURCE.format(*WIDE), SOURCE.format("", body)).verdict == "identical"

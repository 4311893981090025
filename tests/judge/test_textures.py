"""Kernels that fetch from textures are judged on synthetic ones."""

import numpy as np
import pytest

from kernpatch.validate.judge.trial import SYNTHETIC, Trial
from support.judging import edited, judge

BLUR = """
__device__ cudaTextureObject_t gains, offsets;
__global__ void blur(float* out, int n, int taps, cudaTextureObject_t image, cudaTextureObject_t mask) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x;
  if (x >= n) return;
  float sum = 0.0f;
  for (int y = 0; y < taps; ++y) sum += tex2D<float4>(image, x + 0.5f, y).y;
  out[x] = sum * tex1Dfetch<float>(gains, x) + tex1D<uchar2>(mask, x / float(n)).x / 64.0f;
}
void launch(float* out, int n, int taps) {
  cudaTextureObject_t a = 0, b = 0;
  create(&a, &b);
  blur<<<(n + 31) / 32, 32>>>(out, n, taps, a, b);
}
"""
UNLAUNCHED = BLUR.partition("void launch")[0]
ONE = """
__global__ void k(float* out, cudaTextureObject_t t) {
  const int i = threadIdx.x;
  out[i] = FETCH;
}
"""
ONE_SPEC = "- {kernel: k, grid: 1, block: 256, args: {out: {shape: 256}, t: 1}}"


def test_a_wider_sum_is_improved_and_not_timed(monkeypatch):
    monkeypatch.setattr("kernpatch.validate.cases.machine.Machine.time", lambda *_: 1.0)  # as a GPU would
    result = judge(BLUR, edited(BLUR, "float sum", "double sum"))
    assert (result.verdict, result.reference) == ("improved", "twin"), result.reason
    assert SYNTHETIC in result.notes
    assert (result.before.time_ms, result.after.time_ms, result.after.registers) == (None, None, None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "old", "new"),
    [
        (BLUR, "x + 0.5f, y", "y, x + 0.5f"),
        (BLUR, "y).y", "y).z"),
        (BLUR, "(image, x", "(mask, x"),
        (BLUR, "taps, a, b)", "taps, b, a)"),
        (BLUR, "(gains, x", "(offsets, x"),
        (UNLAUNCHED, "(gains, x", "(offsets, x"),
        (UNLAUNCHED, "x / float(n)", "x / float(n + 1)"),
    ],
    ids=["coordinate", "channel", "handle", "launch", "variable", "variable-no-site", "normalised"],
)
def test_another_texel_is_different(source, old, new):
    result = judge(source, edited(source, old, new))
    assert result.verdict == "different", result.reason


@pytest.mark.slow
def test_a_launch_with_another_texture_does_not_pass():
    result = judge(BLUR, edited(BLUR, "taps, a, b)", "taps, other, b)"))
    assert result.verdict in ("inconclusive", "different")


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("tex3DLod<float>(t, i, 1, 2, 0)", "tex3D<float2>(t, i, 1, 2).x", "identical"),
        ("tex2DLayeredLod<float>(t, i, 1, 2, 1)", "tex2DLayeredLod<float>(t, i, 1, 2, 2)", "different"),
        ("tex1DLayered<int>(t, i, 1)", "tex1DLayered<int>(t, i, 2)", "different"),
        ("tex1D<float>(t, i) < 1.5f", "tex1D<float>(t, i + 1) < 1.5f", "inconclusive"),
        ("tex1D<float>(t, i)", "tex1D<double>(t, i)", "fault"),
        ("tex2Dgather<float4>(t, i, 1).x", "tex2Dgather<float4>(t, i, 1).y", "skipped"),
    ],
)
def test_forms(old, new, verdict):
    result = judge(edited(ONE, "FETCH", old), edited(ONE, "FETCH", new), ONE_SPEC)
    assert result.verdict == verdict, result.reason


def test_texels_are_varied_and_the_same_in_the_twin(monkeypatch):
    seen = []
    twin = Trial.twin
    monkeypatch.setattr(Trial, "twin", lambda trial, version: seen.append(trial) or twin(trial, version))
    source = edited(ONE, "FETCH", "tex2D<float>(t, i, 3)")
    judge(source, edited(source, "i, 3", "i, 4"), ONE_SPEC)
    texels = seen[0].before.planes["out"]
    assert np.array_equal(texels, twin(seen[0], "before")["out"])
    assert 0 <= texels.min() < 0.1 < 0.9 < texels.max() <= 1
    assert len(set(texels)) == texels.size

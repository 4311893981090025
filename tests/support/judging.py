"""Validate a change between two texts, with the real compilers and a real backend."""

import tempfile
import textwrap
from pathlib import Path

from kernpatch.model.snapshot import Snapshot
from kernpatch.recipe.sections import load_specs
from kernpatch.syntax.project import Project
from kernpatch.validate.run import validate
from kernpatch.validate.settings import Settings

_SCRATCH = tempfile.TemporaryDirectory(prefix="kernpatch-judging-")
CACHE = Path(_SCRATCH.name)  # shared by the tests of a run, which compile the same originals many times

ROW_SUM = """
__global__ void row_sum(const float* x, float* out, int rows, int cols) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  float sum = 0.0f;
  for (int c = 0; c < cols; ++c) sum += x[row * cols + c];
  out[row] = sum;
}
"""
ROW_SUM_SPEC = """
- kernel: row_sum
  sizes: {rows: 37, cols: 1000}
  grid: ceil_div(rows, 32)
  block: 32
  args: {x: {shape: [rows, cols]}, out: {shape: rows}, rows: rows, cols: cols}
"""
TREE_SUM = """
__global__ void tree_sum(const float* x, float* out, int n) {
  extern __shared__ float part[];
  float sum = 0.0f;
  for (int i = threadIdx.x; i < n; i += blockDim.x) sum += x[i];
  part[threadIdx.x] = sum;
  for (int step = blockDim.x / 2; step > 0; step /= 2) {
    __syncthreads();
    if (threadIdx.x < step) part[threadIdx.x] += part[threadIdx.x + step];
  }
  if (threadIdx.x == 0) out[0] = part[0];
}
"""
TREE_SUM_SPEC = """
- kernel: tree_sum
  sizes: {n: 20011}
  grid: 1
  block: 64
  shared: 64 * 4
  args: {x: {shape: n}, out: {shape: 1}, n: n}
"""


def edited(text, *pairs):
    """`text` with each old part, which must be there, replaced by the new one after it."""
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text, old
        text = text.replace(old, new)
    return text


def judge_all(before, after, spec=None, files=None, **settings):
    """A version is the text of `k.cu`, or texts by path. `files` are written beside the spec."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        old, new = (
            {path: text.encode() for path, text in (it if isinstance(it, dict) else {"k.cu": it}).items()}
            for it in (before, after)
        )
        for name, data in (files or {}).items():
            (root / name).write_bytes(data if isinstance(data, bytes) else textwrap.dedent(data).encode())
        (root / "spec.yaml").write_text(spec or "")
        return validate(
            Project(Snapshot.of(old, root)),
            Project(Snapshot.of(new, root)),
            [path for path in new if old.get(path) != new[path]],
            load_specs(root / "spec.yaml") if spec else [],
            Settings(**{"backend": "cpu", "cache": CACHE, **settings}),
        )


def judge(before, after, spec=None, **options):
    (result,) = judge_all(before, after, spec, **options)
    return result

"""Time the CPU backend against the same loop in plain C, and across cores.

    python benchmarks/cpu_backend.py

Both sides are timed in processor time, the best of several runs. Plain C is compiled with `-O2` and the
processor's own instructions. These are not kernel timings.
"""

import ctypes
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kernpatch.validate.backends.cpu.backend import CpuBackend
from kernpatch.validate.backends.cpu.compiler import find_compiler
from kernpatch.validate.backends.protocol import Launch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.kernels import launch

BLOCK = 128
ATTENTION = """
  int row = id / 64, col = id % 64;
  REAL peak = -1e30f, denom = 0, mix = 0;
  for (int j = 0; j < n; ++j) {
    REAL score = 0;
    for (int c = 0; c < m; ++c) score += x[row * m + c] * x[j * m + c];
    score *= 0.125f;
    REAL old = peak;
    peak = fmaxF(peak, score);
    REAL rescale = expF(old - peak), p = expF(score - peak);
    denom = denom * rescale + p;
    mix = mix * rescale + p * x[j * m + col];
  }
  y[id] = mix / denom;
"""
ROW_SUM = "float sum = 0; for (int j = 0; j < n; ++j) sum += x[id % 256 * n + j]; y[id] = sum;"
TREE = """
  __shared__ float part[128];
  int t = threadIdx.x;
  float sum = 0;
  for (int j = t; j < n; j += 128) sum += x[blockIdx.x % 256 * n + j];
  part[t] = sum;
  for (int s = 64; s; s /= 2) { __syncthreads(); if (t < s) part[t] += part[t + s]; }
  if (!t) y[blockIdx.x] = part[0];
"""
PRODUCT = """
  float sum = 0;
  for (int j = 0; j < n; ++j) sum += x[id / n * n + j] * x[j * n + id % n];
  y[id] = sum;
"""
TILED = """
  __shared__ float row[128];
  float sum = 0;
  for (int j = 0; j < n; j += 128) {
    __syncthreads();
    row[threadIdx.x] = x[id / n * n + j + threadIdx.x];
    __syncthreads();
    for (int c = 0; c < 128; ++c) sum += row[c] * x[(j + c) * n + id % n];
  }
  y[id] = sum;
"""


@dataclass(frozen=True)
class Workload:
    name: str
    body: str  # of one thread, numbered `id`
    threads: int
    n: int
    plain: str | None = None  # where the kernel's own text is not C


WORKLOADS = [
    Workload("attention, float", ATTENTION.replace("REAL", "float").replace("F(", "f("), 4096, 512),
    Workload("attention, double", ATTENTION.replace("REAL", "double").replace("F(", "("), 4096, 512),
    Workload("row sums", ROW_SUM, 32768, 4096),
    Workload("tree reduction", TREE, 4096 * BLOCK, 4096, f"if (id < 4096) {{ {ROW_SUM} }}"),
    Workload("tiled matrix product", TILED, 1 << 18, 512, PRODUCT),
    Workload("one element a thread", "y[id] = 2 * x[id % 4096] + 1;", 1 << 22, 0),
]
PARAMETERS = "(const float* x, float* y, int n, int m)"


def plain_seconds(work: Workload, x: np.ndarray, y: np.ndarray) -> float:
    loop = f"for (int id = 0; id < {work.threads}; id++) {{ {work.plain or work.body} }}"
    with tempfile.TemporaryDirectory() as folder:
        command = [*find_compiler(), "-O2", "-march=native", "-shared", "-fPIC", "-xc", "-", "-lm"]
        source = f"#include <math.h>\nvoid k{PARAMETERS} {{ {loop} }}"
        subprocess.run([*command, "-o", f"{folder}/k.so"], input=source, text=True, check=True)
        function = ctypes.CDLL(f"{folder}/k.so").k
    times = []
    for _ in range(5):
        start = time.thread_time()
        function(ctypes.c_void_p(x.ctypes.data), ctypes.c_void_p(y.ctypes.data), work.n, 64)
        times.append(time.thread_time() - start)
    return min(times)


def wall_seconds(backend: CpuBackend, given: Launch) -> float:
    start = time.perf_counter()
    backend.run(given)
    return time.perf_counter() - start


def main() -> None:
    one, every = CpuBackend(workers=1), CpuBackend()
    x = np.random.default_rng(0).random(1 << 20, np.float32)
    print(f"{'':22}{'plain C':>10}{'backend':>10}{'ratio':>7}  speed-up on {every.device}")
    for work in WORKLOADS:
        source = f"KERNEL{PARAMETERS} {{ int id = blockIdx.x * {BLOCK} + threadIdx.x; {work.body} }}"
        wanted = np.zeros(work.threads, np.float32)
        given = launch(source, work.threads // BLOCK, BLOCK, x=x, y=wanted.copy(), n=work.n, m=64)
        plain = plain_seconds(work, x, wanted)
        runs = [one.run(given) for _ in range(5)]
        assert not runs[0].faults, runs[0].faults
        np.testing.assert_allclose(runs[0].buffers["y"], wanted, rtol=1e-4)
        ours = min(run.seconds or 0 for run in runs)
        alone, together = (min(wall_seconds(backend, given) for _ in range(3)) for backend in (one, every))
        print(f"{work.name:22}{plain:9.3f}s{ours:9.3f}s{ours / plain:7.1f}  {alone / together:.1f}")


if __name__ == "__main__":
    main()

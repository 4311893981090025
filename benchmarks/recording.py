"""How much slower a command runs under `kernpatch record`, once that has its launches. It needs a GPU.

    python benchmarks/recording.py [--repeats 3]

Each program launches a tiny kernel over and over, which is the worst case, and times that itself after a warm-up.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

KERNEL = """
extern "C" __global__ void axpy(const float* x, float* y, float a, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}
"""
RUNTIME = """
#include <chrono>
#include <cstdio>
#include "axpy.cu"
int main() {
  float *x, *y;
  cudaMalloc(&x, 4000), cudaMalloc(&y, 4000);
  for (int count : {1000, 300000}) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < count; ++i) axpy<<<4, 256>>>(x, y, 2, 1000);
    cudaDeviceSynchronize();
    std::printf("%g\\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / count);
  }
}
"""
LOOP = """
import time
for count in (1000, 100000):
    start = time.perf_counter()
    for _ in range(count):
        step()
    synchronize()
    print((time.perf_counter() - start) / count)
"""
PYTHON = {
    "CuPy": """
import cupy
axpy, x = cupy.RawKernel(open("axpy.cu").read(), "axpy"), cupy.ones(1000, "f4")
synchronize = cupy.cuda.Device().synchronize
def step():
    axpy((4,), (256,), (x, cupy.zeros(1000, "f4"), cupy.float32(2), cupy.int32(1000)))
""",
    "PyTorch and Triton": """
import torch, triton, triton.language as tl
@triton.jit
def double(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, mask=at < n), mask=at < n)
x, synchronize = torch.ones(1000, device="cuda"), torch.cuda.synchronize
def step():
    double[(4,)](x + 1, torch.empty_like(x), 1000, BLOCK=256)
""",
}


def seconds(command: list[str], folder: Path, repeats: int) -> float:
    runs = (subprocess.run(command, cwd=folder, check=True, capture_output=True) for _ in range(repeats))
    return statistics.median(float(it.stdout.split()[-1]) for it in runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "axpy.cu").write_text(KERNEL)
        (folder / "main.cu").write_text(RUNTIME)
        subprocess.run(["nvcc", "-O2", "main.cu", "-o", "main"], cwd=folder, check=True)
        commands = {"<<<>>>": ["./main"]}
        for number, (name, code) in enumerate(PYTHON.items()):
            (folder / f"program{number}.py").write_text(code + LOOP)
            commands[name] = [sys.executable, f"program{number}.py"]
        for name, command in commands.items():
            plain = seconds(command, folder, repeats)
            recorded = seconds([sys.executable, "-m", "kernpatch", "record", "--", *command], folder, repeats)
            print(
                f"{name}: {plain * 1e6:.2f} to {recorded * 1e6:.2f} µs a turn, {recorded / plain:.2f} times",
                flush=True,
            )


if __name__ == "__main__":
    main()

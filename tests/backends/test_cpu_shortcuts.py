"""What makes the CPU backend fast leaves out no check: sweeps, buffers written once, and spans of shared loads."""

from dataclasses import replace

import numpy as np
import pytest

from kernpatch.validate.backends.cpu.translate import translate
from support.kernels import floats, launch, zeros

HEAD = "KERNEL(float* x, float* y, int n) { int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;"
TILE = "__shared__ float s[64]; s[t] = x[i]; __syncthreads(); float v = 0;"
SUM = 'for (int k = 0; k < 8; k++) asm("add.f32 %0, %0, %1;" : "+f"(v) : "f"(s[n - 64 + k * STRIDE]));'
BLOCKS, SIZE = 512, 512 * 64  # past the size up to which a buffer is always tracked

# The faults that each has.
BODIES = {
    "values kept across barriers": (
        set(),
        """__shared__ float s[64]; float v = x[i]; double w = t * .5; bool odd = (int)v & 1;
        for (int k = 1; k < n; k *= 2) { s[t] = v; __syncthreads(); v += s[t ^ k]; __syncthreads(); w += odd; }
        y[i] = v + w;""",
    ),
    "a value set under a predicate": (
        set(),
        """float v = x[i]; __syncthreads();
        asm volatile("{ .reg .pred p; setp.lt.s32 p, %1, 9; @p mov.f32 %0, 0f00000000; }" : "+f"(v) : "r"(t));
        y[i] = v;""",
    ),
    "early exits": (set(), "if (t % 3 == 0) return; __syncthreads(); y[i] = x[i];"),
    "a barrier that some go round": ({"barrier"}, "if (t > 40) __syncthreads(); y[i] = x[i];"),
    "two barriers": (
        {"barrier"},
        'if (t < 32) asm volatile("bar.sync 0; // a"); else asm volatile("bar.sync 0; // b");',
    ),
    "an endless loop with a barrier": (
        {"hang"},
        "for (int k = 0; k < n; k += n / 128) { __syncthreads(); y[i] = k; }",
    ),
    "long loops in many threads": (
        set(),
        "if (i < 99) { int v = 0; for (int k = 0; k < n << 9; k++) v = v * 3 + k; y[i] = v; }",
    ),
    "written twice by one thread": (set(), "for (int k = 0; k < n / 32; k++) y[i + k * (n - 64)] = k + 1;"),
    "written by two threads": ({"race"}, f"y[min(i, {SIZE - 2})] = i;"),
    "written by two blocks": ({"race"}, f"y[i % {SIZE - 1}] = i + 1;"),
    "the same value from two": (set(), "y[i / 2] = 7;"),
    "read after another's write": ({"race"}, f"y[i] = 1; if (i == {SIZE - 1}) x[0] = y[n];"),
    "wide and narrow stores": ({"race"}, "if (i < n) ((float2*)y)[i] = {1, 2}; if (i == 999) y[1] = 3;"),
    "bytes of one element": (set(), "((char*)y)[i] = 1;"),
    "one element too far": ({"bounds"}, "y[i + n / 64] = 1;"),
    "a misaligned store": ({"misaligned"}, "*(float*)((char*)(y + i) + (i == 999)) = 1;"),
    "a span that all read": (set(), f"{TILE} {SUM} y[i] = v;".replace("STRIDE", "1")),
    "a span that one overwrites": (
        {"race"},
        f"{TILE} {SUM} if (t == 50) s[n - 58] = -1; __syncthreads(); y[i] = v + s[t];".replace("STRIDE", "2"),
    ),
    "a span with an unwritten element": (
        {"unwritten"},
        f"{TILE} {SUM} y[i] = v;".replace("STRIDE", "2").replace("s[t] =", "if (t != 6) s[t] ="),
    ),
    "a span past its array": (
        {"bounds"},
        f"{TILE} {SUM} y[i] = v;".replace("STRIDE", "9").replace("n - 64", "n - 64 + (t == 63)"),
    ),
}


@pytest.mark.parametrize("name", BODIES)
def test_a_sweep_finds_what_fibers_find(cpu, name):
    kinds, body = BODIES[name]
    runs = []
    for sweeps, start in ((True, ""), (False, "if (n < 0) __syncwarp();")):
        given = launch(f"{HEAD}{start}{body}}}", BLOCKS, 64, x=floats(SIZE), y=zeros(SIZE), n=64)
        assert bool(translate(given.ptx, "k").parked_bytes) == sweeps
        runs.append(cpu.run(given))
    swept, other = runs
    assert {fault.kind for fault in swept.faults} == kinds
    assert swept.faults == other.faults
    if not kinds:
        assert swept.buffers["y"].any()
        np.testing.assert_array_equal(swept.buffers["y"], other.buffers["y"])
        np.testing.assert_array_equal(swept.written["y"], other.written["y"])


def test_a_sweep_numbers_the_threads_of_a_block_in_three_dimensions(cpu):
    source = """KERNEL(float* y) { unsigned lane; asm("mov.u32 %0, %%laneid;" : "=r"(lane));
    y[(threadIdx.z * 5 + threadIdx.y) * 3 + threadIdx.x] = lane; }"""
    run = cpu.run(replace(launch(source, y=zeros(60)), block=(3, 5, 4)))
    assert run.buffers["y"].tolist() == [i % 32 for i in range(60)]

"""The CPU backend finds what a GPU hides, and raises no alarm over correct code."""

import re
from dataclasses import replace

import numpy as np
import pytest

from kernpatch.validate.backends.cpu.backend import CpuBackend
from kernpatch.validate.backends.protocol import Unsupported
from support.kernels import floats, launch, zeros

HEAD = """KERNEL(float* x, float* y, int n) { int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
"""


def kernel(body, grid=1, block=64, shared=0, n=64, **options):
    return launch(f"{HEAD}{body}\n}}", grid, block, shared, **options, x=floats(256), y=zeros(256), n=n)


TREE = """__shared__ float s[64]; s[t] = x[i];
  for (int k = n / 2; k; k /= 2) {
    __syncthreads();
    if (t < k) s[t] += s[t + k];
  }
  if (!t) atomicAdd(y, s[0]);"""

# The line to blame is marked with //!
FAULTY = {
    "read past the end": ("bounds", "reads 4 bytes at byte 1024 of `x`", "y[t] = x[t + 193]; //!"),
    "before the start": ("bounds", "at byte -4 of `y`", "y[t - 1] = 1; //!"),
    "the last of a span": ("bounds", "at byte 1024 of `x`", "y[t] = x[t] + x[t + 1] + x[t + 193]; //!"),
    "the first of a span": ("bounds", "at byte -4 of `x`", "y[t] = x[t + 1] + x[t] + x[t - 1]; //!"),
    "into the next shared array": (
        "bounds",
        r"byte 256 of the shared array `first` \(256 bytes\)",
        """__shared__ float first[64], second[64]; second[t] = 1;
        first[t + 1] = 2; //!
        __syncthreads(); y[t] = first[n - 1] + second[n - 1];""",
    ),
    "no dynamic shared": ("bounds", "dynamic shared", "extern __shared__ double s[]; s[t] = 1; //!"),
    "local": ("bounds", "local", "float a[8]; for (int k = 0; k < 8; k++) a[k] = x[k];\n y[t] = a[n]; //!"),
    "past an allocation": (
        "bounds",
        "at byte 256 of memory from `malloc`",
        "volatile float* p = new float[n]; p[0] = 1;\n y[t] = p[t + 1]; //!",
    ),
    "after free": (
        "bounds",
        "`malloc`",
        "volatile float* p = new float[n]; p[t] = 1; delete[] p;\n y[t] = p[t]; //!",
    ),
    "constant": ("bounds", "`table`", "static __constant__ float table[4];\n y[t] = table[n]; //!"),
    "misaligned": (
        "misaligned",
        "multiple of 16",
        "float4 v = *(float4*)(x + t); //!\n y[t] = v.x + v.y + v.z + v.w;",
    ),
    "unwritten": (
        "unwritten",
        "byte 252",
        "__shared__ float s[64]; if (t < n - 1) s[t] = x[t]; __syncthreads();\n y[t] = s[t]; //!",
    ),
    "counters not cleared": (
        "unwritten",
        "atomically",
        "__shared__ int s[4]; y[t] = atomicAdd(&s[t % 4], 1); //!",
    ),
    "lost barrier": (
        "race",
        "read at /k.cu:5",
        TREE.replace("__syncthreads();", "").replace("x[i];", "x[i]; //!"),
    ),
    "overwritten too early": (
        "race",
        "thread 31 wrote at /k.cu:4",
        """__shared__ float s[64]; s[t] = x[t]; __syncthreads();
        y[t] = s[n - 1 - t]; //!
        s[t] = -1;
        __syncthreads(); x[t] = s[n - 1];""",
    ),
    "overwritten by the last of many readers": (
        "race",
        "read at /k.cu:3",
        """__shared__ float s[64]; s[t] = x[t]; __syncthreads();
        y[t] = s[n - 64]; __syncwarp();
        if (t == 63) s[0] = -1; //!
        __syncthreads(); x[t] = s[n - 1];""",
    ),
    "a warp barrier is too narrow": (
        "race",
        "wrote",
        "__shared__ float s[64]; s[t] = x[t]; __syncwarp();\n if (t >= 32) y[t] = s[t - n / 2]; //!",
    ),
    "lost warp barrier": (
        "race",
        "wrote",
        "__shared__ float s[64]; s[t] = x[t];\n if (t % 2) y[t] = s[t - n / 64]; //!",
    ),
    "a shared sum set while others add to it": (
        "race",
        "wrote",
        "__shared__ float sum;\nif (t == 0) sum = 1;\natomicAdd(&sum, x[t]); //!\n__syncthreads(); y[t] = sum;",
    ),
    "a global sum set while others add to it": (
        "race",
        "wrote",
        "if (t == 0) y[0] = 7;\natomicAdd(y, x[t]); //!",
    ),
    "lost atomic in a block": ("race", "`y`", "y[0] += x[t]; //!"),
    "a neighbour's input overwritten": ("race", "`x`", "if (t < 2) x[t] = x[t + 1] + 1; //!"),
    "barrier in a branch": (
        "barrier",
        "thread 16 goes past",
        "if (t < 16) __syncthreads(); //!\n y[t] = x[t];",
    ),
    "two barriers": (
        "barrier",
        "waits at /k.cu:3",
        'if (t < 32) asm volatile("bar.sync 0; // a"); //!\n else asm volatile("bar.sync 0; // b");',
    ),
    "a shuffle that half the warp misses": (
        "barrier",
        "lanes 0xffffffff",
        "if (t < 16) y[t] = __shfl_xor_sync(~0u, x[t], 1); //!\n __syncthreads();",
    ),
    "a mask without its lane": ("barrier", "leaves out", "y[t] = __shfl_sync(0xffff, x[t], 0); //!"),
    "a stride of zero": ("hang", "never ends", "for (int k = t; k < n; k += n / 128) y[k] += x[k]; //!"),
    "a flag that nobody sets": ("hang", "no running thread", "while (*(volatile float*)y == 0); //!"),
    "assertion": ("trap", "assertion `t < n - 1` failed", "assert(t < n - 1); //!"),
    "a copy that is not awaited": (
        "unwritten",
        "shared array `s`",
        """__shared__ float s[64]; unsigned to = __cvta_generic_to_shared(s + t);
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"(to), "l"(x + t) : "memory"); __syncthreads();
        y[t] = s[t]; //!""",
    ),
}


@pytest.mark.parametrize("name", FAULTY)
def test_finds(cpu, name):
    kind, words, body = FAULTY[name]
    fault = next(fault for fault in cpu.run(kernel(body)).faults if fault.kind == kind)
    assert re.search(words, fault.message), fault
    assert fault.line == ("/k.cu", 2 + body[: body.index("//!")].count("\n"))
    assert fault.block == (0, 0, 0)
    assert fault.thread is not None


def test_a_block_that_shares_an_allocation_is_not_run(cpu):
    body = "__shared__ float* p; if (!t) p = new float[n]; __syncthreads(); p[t] = x[t]; y[t] = p[n - 1];"
    with pytest.raises(Unsupported, match="no other thread may use"):
        cpu.run(kernel(body))


X = floats(256)
CORRECT = {
    "tree": (TREE, [X.sum()]),
    "early return": (
        "__shared__ float s[64]; if (t >= 40) return; s[t] = x[t]; __syncthreads(); y[i] = s[39 - t];",
        X[39::-1],
    ),
    "warp barriers": (
        """__shared__ float s[64]; s[t] = x[t];
        for (int k = 1; k < n / 2; k *= 2) { __syncwarp(); float v = s[t ^ k]; __syncwarp(); s[t] += v; }
        y[i] = s[t];""",
        [X[:32].sum()],
    ),
    "pairs of lanes": (
        """__shared__ float s[64]; s[t] = x[t]; __syncwarp(3 << (t & 30)); __syncwarp(0x11111111 << (t & 3));
        y[i] = s[t ^ 5];""",
        [X[5]],
    ),
    "volatile lockstep": (
        """__shared__ float s[64]; s[t] = x[i]; __syncthreads(); volatile float* v = s;
        for (int k = 32; k; k /= 2) if (t < 32) v[t] += v[t + k];
        if (!t) y[blockIdx.x] = s[0];""",
        X.reshape(4, 64).sum(1),
    ),
    "volatile scan": (
        """__shared__ volatile float s[64]; s[t] = x[i];
        for (int k = 1; k < 32; k *= 2) if (t % 32 >= k) s[t] += s[t - k];
        y[i] = s[t - t % 32 + 31];""",
        [X[:32].sum()],
    ),
    "the same value from all": (
        "__shared__ float s[2]; s[n & 1] = x[0]; __syncwarp(); y[0] = s[n / 128];",
        X[:1],
    ),
    "neighbouring bytes": (
        "__shared__ char s[64]; s[t] = x[t]; __syncthreads(); y[i] = s[63 - t];",
        X[63::-1],
    ),
    "compare and swap": (
        """int* p = (int*)y; int old = *p, seen;
        do { seen = old; old = atomicCAS(p, seen, __float_as_int(__int_as_float(seen) + x[i])); }
        while (old != seen);""",
        [X.sum()],
    ),
    "a lock": (
        """int* lock = (int*)y + 1; while (atomicCAS(lock, 0, 1)); __threadfence();
        y[0] += x[i]; __threadfence(); atomicExch(lock, 0);""",
        [X.sum()],
    ),
    "the last block sums": (
        """__shared__ bool last; x[i] *= 2; __threadfence(); __syncthreads();
        if (!t) last = atomicInc((unsigned*)y + 1, 9) == 3;
        __syncthreads(); if (last) for (int k = t; k < 256; k += n) atomicAdd(y, x[k]);""",
        [2 * X.sum()],
    ),
    "waiting for later blocks": (
        """if (!t) { atomicAdd(y + 1, 1); while (((volatile float*)y)[1] < 4); atomicAdd(y, 1); }""",
        [4],
    ),
    "a long loop that polls": (
        "if (!i) for (int k = 0; k < n << 13 && !((volatile float*)y)[1]; k++) y[2] = k;",
        [0],
    ),
    "the active lanes": ("if (t % 4 == 0) y[i] = __popc(__activemask());", [8]),
    "a long loop": ("if (!i) { unsigned v = 1; while (v % (n << 14)) v = v * 5 + 1; y[0] = 1; }", [1]),
    "a pointer to either space": (
        "__shared__ float s[64]; float* p = t & 1 ? s + t : y + i; *p = x[i]; __syncthreads(); y[i] = p[n / 128];",
        X,
    ),
}


@pytest.mark.parametrize("name", CORRECT)
def test_accepts(cpu, name):
    body, wanted = CORRECT[name]
    run = cpu.run(kernel(body, grid=4))
    assert not run.faults
    assert run.buffers["y"][: len(wanted)].tolist() == list(wanted)


def test_a_lost_atomic_between_blocks_is_a_race_and_the_run_goes_on(cpu):
    run = cpu.run(kernel(TREE.replace("atomicAdd(y, s[0])", "*y += s[0]"), grid=4))
    (fault,) = run.faults
    assert (fault.kind, fault.buffer, fault.block, fault.fatal) == ("race", "y", (1, 0, 0), False)
    assert run.buffers["y"][0] == X.sum()


def test_results_and_faults_do_not_depend_on_the_workers():
    x = np.random.default_rng(0).random(1 << 16, np.float32)
    given = launch(HEAD + TREE + "}", 1024, 64, x=x, y=zeros(1), n=64)
    backends = [CpuBackend(workers=workers) for workers in (1, 5)]
    assert len({backend.run(given).buffers["y"].tobytes() for backend in backends * 2}) == 1
    (faults,) = {tuple(backend.run(replace(given, grid=(4096, 1, 1))).faults) for backend in backends * 2}
    assert [(fault.block, fault.thread) for fault in faults] == [((1024, 0, 0), (0, 0, 0))]


def test_an_unknown_instruction_matters_only_if_reached(cpu):
    body = 'if (t == n) asm volatile("pmevent 1;"); y[t] = 1;'
    assert not cpu.run(kernel(body)).faults
    with pytest.raises(Unsupported, match=r"`pmevent` at /k\.cu:2"):
        cpu.run(kernel(body, n=3))


def test_textures_are_named(cpu):
    with pytest.raises(Unsupported, match=r"`tex\.1d[.\w]*` at /k\.cu:2$"):
        cpu.run(kernel("y[t] = tex1Dfetch<float>(n, t);"))


def test_a_launch_that_is_only_too_large_is_no_hang(cpu):
    with pytest.raises(Unsupported, match="too slow"):
        cpu.run(kernel("if (!n) y[0] = 1;", grid=2**31 - 1, seconds=0.1))


def test_runaway_recursion_is_a_crash(cpu):
    source = """__device__ int down(int* p, int n) { return n ? down(p, n + 1) ^ down(p, p[0]) : 1; }
    KERNEL(int* y) { y[0] = down(y, 1); }"""
    assert [fault.kind for fault in cpu.run(launch(source, block=1, y=zeros(1, np.int32))).faults] == [
        "crash"
    ]


def test_evidence_of_lines_and_elements(cpu):
    source = """__device__ void put(float* y) {
      *y = 0;
    }
    KERNEL(float* y, int n) {
      if (threadIdx.x < n)
        put(y + 2 * threadIdx.x);
      if (n > 5)
        atomicAdd(y, 2);
    }"""
    run = cpu.run(launch(source, y=zeros((2, 3)), n=2))
    assert {2, 6, 8} & {line for _, line in run.executed} == {2, 6}
    assert run.written["y"].tolist() == [[True, False, True], [False] * 3]
    assert cpu.run(launch(source, grid=3, y=zeros((2, 3)), n=2)).instructions == 3 * run.instructions


def test_probing_learns_sizes(cpu):
    source = """KERNEL(const int* index, const float* x, float* y, float* total, float* idle, int n) {
      extern __shared__ float s[];
      int t = threadIdx.x;
      s[2 * t] = x[index[t] * n]; __syncthreads();
      y[t + 1] = s[0];
      atomicAdd(total, 1);
    }"""
    buffers = {name: zeros(1) for name in ("x", "y", "total", "idle")}
    given = launch(source, index=np.int32([2, 5, 3]), **buffers, n=100_000)
    probe = cpu.probe(given)
    assert not probe.faults
    assert probe.shared == 63 * 4
    assert {name: (x.read, x.written, x.atomic) for name, x in probe.extents.items()} == {
        "index": (range(128), range(0), False),
        "x": (range(800_000, 2_000_004), range(0), False),
        "y": (range(0), range(4, 132), False),
        "total": (range(4), range(4), True),
        "idle": (range(0), range(0), False),
    }
    assert [(fault.kind, fault.buffer) for fault in cpu.probe(given, budget=1 << 20).faults] == [
        ("bounds", "x")
    ]


def test_probing_far_into_a_buffer_takes_little_memory(cpu):
    source = "KERNEL(const int* x, char* y, long long i) { y[x[i] + x[0]] = 1; }"
    probe = cpu.probe(
        launch(source, block=1, x=np.int32([1, 20, 300]), y=zeros(1), i=np.int64(2**33)), budget=2**36
    )
    assert probe.extents["x"].size == 2**35 + 4
    assert probe.extents["y"].written == range(301, 302)

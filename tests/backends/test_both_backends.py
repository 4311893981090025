"""What the two backends must do alike."""

import os
import re
import struct
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from kernpatch.model.errors import Unavailable
from kernpatch.validate.backends import gpu_missing, open_backend
from kernpatch.validate.backends.contract import NAMES, run_contract
from kernpatch.validate.backends.protocol import Buffer, Value
from support.kernels import floats, launch, zeros

SCALE = """extern "C" __global__ void __launch_bounds__(256) k(const float* x, float* y, float a, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i];
}"""


def scale(size=100, n=100, **options):
    return launch(SCALE, **{"grid": 4, **options}, x=floats(128), y=zeros(size), a=1.5, n=n)


def clean(backend, given):
    run = backend.run(given)
    assert not run.faults
    return run.buffers


def test_the_contract_holds(backend):
    checks = run_contract(backend.name)
    assert tuple(check.name for check in checks) == NAMES
    wanted = NAMES if backend.name == "gpu" else ("allocate", "fill and copy", "kernel")
    assert tuple(check.name for check in checks if check.result == "passed") == wanted, checks
    assert all(check.detail and check.result != "failed" for check in checks)


@pytest.mark.skipif(gpu_missing() is None, reason="this machine has a GPU")
def test_a_missing_gpu_is_explained():
    with pytest.raises(Unavailable, match=r"driver|CuPy"):
        open_backend("gpu")
    assert {check.result for check in run_contract("gpu")} == {"skipped"}
    assert open_backend("auto").name == "cpu"


def test_inputs_stay_and_scalars_arrive(backend):
    given = scale()
    np.testing.assert_array_equal(clean(backend, given)["y"], 1.5 * floats(100))
    assert not given.args[1].data.any()


def test_a_write_past_the_end_is_a_fault_and_spoils_nothing(backend):
    (fault,) = backend.run(scale(size=99)).faults
    assert (fault.kind, fault.buffer, fault.offset) == ("bounds", "y", 396)
    assert clean(backend, scale(size=0, n=0))["y"].shape == (0,)


def test_a_null_pointer_spoils_no_later_run(backend):
    given = scale()
    assert [
        fault.kind for fault in backend.run(replace(given, args=[Value(bytes(8)), *given.args[1:]])).faults
    ] == ["bounds"]
    assert clean(backend, given)["y"].all()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"grid": (0, 1, 1)}, "grid.x is 0"),
        ({"grid": (1, 65536, 1)}, "grid.y"),
        ({"block": (32, 33, 1)}, "1056 threads"),
        ({"block": (257, 1, 1)}, "__launch_bounds__"),
        ({"shared": 300_000}, "shared memory"),
        ({"args": []}, "takes 4 arguments"),
        ({"args": [Value(bytes(8))] * 4}, "argument 3 has 8 bytes"),
    ],
)
def test_launch_limits(backend, change, words):
    (fault,) = backend.run(replace(scale(), **change)).faults
    assert fault.kind == "launch"
    assert words in fault.message


def test_structs_symbols_and_fresh_variables(backend):
    source = """struct View { short step; const float* data; double bias; };
    namespace model { __constant__ float gain[2] = {1, 2}; }
    __device__ int calls = 40;
    KERNEL(View view, char which, float* y) {
      y[0] = view.data[view.step] * model::gain[which] + view.bias + ++calls;
    }"""
    view = Value(struct.pack("<h6x8xd", 3, 0.5), {8: Buffer("data", floats(4))})
    for symbols, gain in (({"model::gain": np.float32([0, 10]).tobytes()}, 10), ({}, 2)):
        given = launch(source, block=1, symbols=symbols, view=view, which=np.int8(1), y=zeros(1))
        assert clean(backend, given)["y"][0] == floats(4)[3] * gain + 41.5


def test_three_dimensions_and_odd_arrays(backend):
    source = """KERNEL(const unsigned short* x, unsigned short* y) {
      int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
      int i = ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
      y[i] = x[i];
    }"""
    x = floats(2520).astype(ml_dtypes.bfloat16).reshape(105, 24).T
    y = clean(backend, launch(source, (2, 3, 4), (7, 5, 3), x=x, y=zeros(x.shape, x.dtype)))["y"]
    assert y.dtype == x.dtype
    assert (y == x).all()


def test_large_dynamic_shared_memory(backend):
    source = """KERNEL(int* y, int n) {
      extern __shared__ int s[];
      for (int i = threadIdx.x; i < n; i += 32) s[i] = i;
      __syncthreads();
      y[threadIdx.x] = s[n - 1 - threadIdx.x];
    }"""
    y = clean(backend, launch(source, shared=60_000, y=zeros(32, np.int32), n=15_000))["y"]
    assert y.tolist() == list(range(14_999, 14_967, -1))


def test_ptx_from_a_newer_toolkit_and_a_folder_with_any_name(backend):
    given = scale()
    ptx = re.sub(r"\.version \S+", ".version 99.0", given.ptx).replace("/k.cu", "/mój dom/k.cu")
    assert clean(backend, replace(given, ptx=ptx))["y"].all()


def test_subnormals_are_kept(backend):
    given = launch(SCALE, x=np.float32([1e-40]), y=zeros(1), a=2.0, n=1)
    assert clean(backend, given)["y"][0] == 2 * np.float32(1e-40)


def test_a_failed_assertion_is_a_trap(backend):
    source = 'KERNEL(int n) { printf("%d", n); assert(n > 0); }'
    assert clean(backend, launch(source, n=1)) == {}
    assert [fault.kind for fault in backend.run(launch(source, n=0)).faults] == ["trap"]


def test_the_time_limit(backend):
    source = """KERNEL(float* y, int n) {
      for (int i = 0; i < n; i++) y[0] = __sinf(y[0] + 1);
    }"""
    given = launch(source, block=1, seconds=0.1, y=zeros(1), n=300_000_000)
    assert [fault.kind for fault in backend.run(given).faults] == ["hang"]
    assert clean(backend, scale())["y"].all()


def test_threads_share_a_backend(backend):
    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(lambda n: np.count_nonzero(clean(backend, scale(n=n))["y"]), range(12))
    assert list(counts) == list(range(12))


def test_only_the_gpu_gives_times(backend):
    source = "KERNEL(float* y, int n) { for (int i = 0; i < n; i++) y[0] = __sinf(y[0] + 1); }"
    short, long = (backend.time(launch(source, block=1, y=zeros(1), n=n)) for n in (10, 200_000))
    assert 0 < short < long if backend.name == "gpu" else short is long is None


@pytest.mark.slow
@pytest.mark.skipif(
    os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 14 << 30, reason="needs 16 GB of memory"
)
def test_a_buffer_past_two_to_the_32(backend):
    source = "KERNEL(unsigned char* y, long long i) { y[i] = y[i - 1] + 1; }"
    y = zeros(2**32 + 9, np.uint8)
    y[-2] = 6
    assert clean(backend, launch(source, block=1, y=y, i=np.int64(y.size - 1)))["y"][-3:].tolist() == [
        0,
        6,
        7,
    ]


@pytest.mark.slow
def test_cub_and_cooperative_groups(backend):
    source = """#include <cub/block/block_reduce.cuh>
    #include <cub/block/block_scan.cuh>
    #include <cub/block/block_radix_sort.cuh>
    #include <cooperative_groups.h>
    #include <cooperative_groups/reduce.h>
    namespace cg = cooperative_groups;
    KERNEL(const float* x, float* y) {
      using Sum = cub::BlockReduce<float, 128>;
      using Raking = cub::BlockReduce<float, 128, cub::BLOCK_REDUCE_RAKING>;
      using Scan = cub::BlockScan<float, 128>;
      using Sort = cub::BlockRadixSort<float, 128, 1>;
      __shared__ union { Sum::TempStorage a; Raking::TempStorage b; Scan::TempStorage c; Sort::TempStorage d; } room;
      int t = threadIdx.x;
      float v[1] = {x[t]};
      y[t] = Sum(room.a).Sum(v[0], 70);
      __syncthreads();
      y[128 + t] = Raking(room.b).Sum(v[0]);
      __syncthreads();
      Scan(room.c).InclusiveSum(v[0], y[256 + t]);
      auto block = cg::this_thread_block();
      y[384 + t] = cg::reduce(cg::tiled_partition<8>(block), v[0], cg::plus<float>());
      y[512 + t] = cg::reduce(cg::tiled_partition<64>(block), v[0], cg::plus<float>());
      __syncthreads();
      Sort(room.d).Sort(v);
      y[640 + t] = v[0];
    }"""
    x = floats(128)
    y = clean(backend, launch(source, block=128, x=x, y=zeros((6, 128))))["y"]
    assert (y[0, 0], y[1, 0]) == (x[:70].sum(), x.sum())
    tiles = [x.reshape(-1, size).sum(1).repeat(size) for size in (8, 64)]
    np.testing.assert_array_equal(y[2:], [x.cumsum(), *tiles, np.sort(x)])


@pytest.mark.slow
def test_a_grid_synchronises(backend):
    source = """#include <cooperative_groups.h>
    KERNEL(int* x, int* y) {
      int i = blockIdx.x * 32 + threadIdx.x;
      x[i] = i;
      cooperative_groups::this_grid().sync();
      y[i] = x[255 - i];
    }"""
    y = clean(backend, launch(source, grid=8, x=zeros(256, np.int32), y=zeros(256, np.int32)))["y"]
    assert y.tolist() == list(range(255, -1, -1))


@pytest.mark.slow
def test_wmma_from_cuda(backend):
    source = """#include <mma.h>
    using namespace nvcuda::wmma;
    KERNEL(const half* a, const half* b, float* c) {
      fragment<matrix_a, 16, 16, 16, half, row_major> x;
      fragment<matrix_b, 16, 16, 16, half, col_major> y;
      fragment<accumulator, 16, 16, 16, float> z;
      fill_fragment(z, 1.0f);
      for (int k = 0; k < 32; k += 16) {
        load_matrix_sync(x, a + k, 32);
        load_matrix_sync(y, b + k, 32);
        mma_sync(z, x, y, z);
      }
      for (int i = 0; i < z.num_elements; i++) z.x[i] *= 2;
      store_matrix_sync(c, z, 16, mem_row_major);
    }"""
    a, b = floats(1024).reshape(2, 16, 32)
    c = clean(backend, launch(source, a=a.astype(np.float16), b=b.astype(np.float16), c=zeros((16, 16))))["c"]
    np.testing.assert_array_equal(c, 2 * (a @ b.T + 1))


def test_memory_from_new(backend):
    source = """KERNEL(const float* x, float* y, int n) {
      for (int turn = 0; turn < 100; turn++) {
        float* own = new float[n]();
        for (int j = 0; j < 32; j++) own[j % n] += x[j];
        y[threadIdx.x] = own[threadIdx.x % n];
        delete[] own;
      }
    }"""
    x = floats(32)
    got = clean(backend, launch(source, 1, 8, x=x, y=zeros(8), n=4))["y"]
    np.testing.assert_allclose(got, np.tile(x.reshape(8, 4).sum(0), 2), rtol=1e-5, atol=1e-6)

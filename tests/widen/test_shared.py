import pytest

from kernpatch import Project
from kernpatch.codemod.registry import Registry
from kernpatch.engine.examples import plan_in_memory
from kernpatch.model.snapshot import Snapshot
from kernpatch.recipe.load import Loader
from kernpatch.testing import assert_rewrites, run
from kernpatch.validate.cuda import Builder, BuildOptions
from support.widen import STEP, kernel, rewrites, sides, stays

WARP = """__device__ «float→double» warp_sum(«float→double» v) {
  for (int d = 16; d > 0; d /= 2) v += __shfl_xor_sync(~0u, v, d);
  return v;
}
"""
BLOCK = """__device__ «float→double» block_sum(«float→double» v, «float→double»* scratch) {
  v = warp_sum(v);
  if (threadIdx.x % 32 == 0) scratch[threadIdx.x / 32] = v;
  __syncthreads();
  return warp_sum(threadIdx.x < 8 ? scratch[threadIdx.x] : 0.«f→»);
}
"""
SUM = "«float→double» s = 0;\nLOOP s += x[i];\n"
TREE = """part[threadIdx.x] = s;
for (int d = blockDim.x / 2; d > 0; d /= 2) {
  __syncthreads();
  if (threadIdx.x < d) part[threadIdx.x] += part[threadIdx.x + d];
}
out[0] = «sqrtf→sqrt»(part[0]);"""
DYNAMIC = 'extern "C" ' + kernel("extern __shared__ «float→double» part[];\n" + SUM + TREE)
CUDARC = """use cudarc::driver::{LaunchConfig, PushKernelArg};
fn run(module: &CudaModule, stream: &CudaStream, x: &CudaSlice<f32>) {
    let f = module.load_function("k").unwrap();
    let bytes = 256 * %s;
    let cfg = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (256, 1, 1), shared_mem_bytes: bytes as u32 };
    unsafe { stream.launch_builder(&f).arg(x).arg(x).arg(&1).arg(&1f32).launch(cfg) };
}
"""
CUPY = """import cupy as cp
k = cp.RawKernel(open("k.cu").read(), "k")
k((1,), (256,), (x, out, n, r), shared_mem=256 * %s)
"""


def host(size, more=""):
    return f"void run(float* p, int n, int block) {{\n  {more}k<<<1, block, {size}>>>(p, p, n, 1.f);\n}}\n"


def shared(marked, **settings):
    """Checks the rewrite, and that every kernel compiles afterwards."""
    result = rewrites(marked, shared=True, **settings)
    builder = Builder(Project(Snapshot.of({"k.cu": result.text.encode()})))
    assert all(builder.build(ref, BuildOptions()).ptx for ref in builder.kernels("k.cu", BuildOptions()))
    assert not result.skipped
    return result


def test_static_array():
    shared(kernel("__shared__ «float→double» part[256];\n" + SUM + TREE))


def test_partial_sums_that_are_added_without_a_loop():
    shared(kernel("__shared__ «float→double» part[2];\n" + SUM + "part[n] = s;\nout[0] = part[0] + part[1];"))


def test_an_array_sized_by_a_template_argument():
    marked = "template <int N> " + kernel("__shared__ «float→double» part[N];\n" + SUM + TREE)
    launch = "constexpr int M = %d;\n"
    launch += "void run(float* p) { k<64><<<1, 64>>>(p, p, 1, 1); k<M><<<1, 64>>>(p, p, 1, 1); }\n"
    rewrites(marked + launch % 128, shared=True)
    assert "past the limit" in run(STEP, sides(marked)[0] + launch % 8192, shared=True).skipped[0].message


def test_a_shared_total_of_atomics_is_refused():
    stays(kernel("__shared__ float total;\natomicAdd(&total, x[n]);"), "address escapes", shared=True)


def test_a_tile_is_no_part_of_a_reduction():
    shared(
        kernel(
            "__shared__ float tile[1024];\ntile[n] = x[n];\n«float→double» s = 0;\nLOOP s += tile[i];\n"
            "out[0] = s;"
        )
    )


def test_helpers_that_nothing_else_uses_change_in_place():
    shared(
        kernel("__shared__ «float→double» part[8];\n" + SUM + "out[0] = block_sum(s, part);", WARP + BLOCK)
    )


def test_a_helper_with_other_users_is_copied():
    old, new = sides(WARP)
    other = "__global__ void other(float* p) { *p = fmaxf(warp_sum(*p), 0.f); }\n"
    copy = f"{old}«→\n{new.replace('warp_sum', 'warp_sum_double')}»"
    shared(kernel(SUM + "out[0] = warp_sum«→_double»(s);", copy + other), function="k")


def test_a_helper_defined_after_its_caller_stays():
    marked = kernel(SUM + "out[0] = warp_sum(s);", "__device__ float warp_sum(float v);\n") + sides(WARP)[0]
    assert "`warp_sum` narrows" in rewrites(marked, shared=True).skipped[0].message


def test_pointers_into_dynamic_memory_follow_it():
    body = (
        "extern __shared__ «float→double» pool[];\n«float→double»* part = &pool[blockDim.x];\n" + SUM + TREE
    )
    shared(kernel(body) + host("bytes", "size_t bytes = 2 * block * sizeof(«float→double»);\n  "))


def test_a_name_that_another_kernel_declares_as_float_is_changed():
    other = "__global__ void other(float* p) { extern __shared__ float part[]; *p = part[0]; }\n"
    shared(other + DYNAMIC.replace("part", "part«→_double»") + host("block * «4→8»"))


@pytest.mark.parametrize(
    ("path", "launcher"),
    [
        (
            "main.cu",
            "__global__ void k(const float*, float*, int, float);\n" + host("block * sizeof(«float→double»)"),
        ),
        ("main.cu", '#include "k.cu"\n' + host("block * sizeof(«float→double»)")),
        ("lib.rs", CUDARC % "std::mem::size_of::<«f32→f64»>()"),
        ("lib.rs", CUDARC % "«4→8»usize"),
        ("run.py", CUPY % "«4→8»"),
        ("run.py", CUPY % "cp.dtype(cp.«float32→float64»).itemsize"),
    ],
)
def test_every_launch_changes_in_the_same_fix(path, launcher):
    before, after = ({"k.cu": a, path: b} for a, b in zip(sides(DYNAMIC), sides(launcher), strict=True))
    assert path in assert_rewrites(STEP, before, after, shared=True).changes[0].message
    recipe = Loader(Registry(), {"shared": True}).load(STEP)
    for files in (before, after):  # the validation spec is scaled on a second run too
        scales = plan_in_memory(recipe, {name: text.encode() for name, text in files.items()}).shared
        assert [(scale.kernel, scale.factor) for scale in scales] == [("k", 2)]


@pytest.mark.parametrize(
    ("launcher", "reason"),
    [
        ("", "no launch of `k` was found"),
        (host("1024"), "not a count times the size"),
        (host("8192 * sizeof(float)"), "past the limit"),
        (host("n * sizeof(float)"), "no known bound"),
        (host("block * sizeof(double)"), "not known to be the size of a float"),
        (host("b", "size_t b = block * sizeof(float);\n  cudaMemset(p, 0, b);\n  "), "`b` carries the size"),
        (host("block * sizeof(float)") + "void* table[] = {(void*)k};\n", "is not understood"),
    ],
)
def test_dynamic_memory_stays_when_a_launch_cannot_follow(launcher, reason):
    result = run(STEP, sides(DYNAMIC)[0] + launcher, shared=True)
    assert "extern __shared__ float part[]" in result.text and result.text.endswith(launcher)
    assert reason in result.skipped[0].message


@pytest.mark.parametrize(
    ("declaration", "reason"),
    [
        ("__shared__ float part[8192];", "past the limit"),
        ("__shared__ float part[SIZE];", "not a known constant"),
        ("__shared__ float part[64];\nint* counts = (int*)(part + 32);", "`counts`"),
        ("__shared__ float part[64];\nfill(part);", "escapes to `fill`"),
        ("extern __shared__ char raw[];\nfloat* part = (float*)raw;", "carved"),
    ],
)
def test_refused_arrays(declaration, reason):
    stays(kernel(f"{declaration}\nLOOP part[0] += part[i];"), reason, shared=True)

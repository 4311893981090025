"""A twin is run on the CPU, and has to match NumPy's float64 far below float rounding."""

import numpy as np
import pytest

from kernpatch.validate.backends import open_backend
from kernpatch.validate.backends.protocol import Buffer, Launch
from kernpatch.validate.cuda import BuildError, same_code
from support.building import build

X = np.random.default_rng(1).uniform(0.5, 1.5, 256)
PACKED = """
    template <class E> struct alignas(16) Packed {
      Packed() = default;
      __device__ explicit Packed(int4 bits) {
        static_assert(sizeof(bits) == sizeof(items));
        memcpy(&items, &bits, sizeof(bits));
      }
      __device__ int4 bits() const { int4 b; memcpy(&b, &items, sizeof(b)); return b; }
      static constexpr int size = sizeof(int4) / sizeof(E);
      E items[size];
    };
    template <class E> __device__ Packed<E> load(const E* p) {
      return Packed<E>{__ldcs(reinterpret_cast<const int4*>(p))};
    }
    template <class E> __device__ void store(E* p, Packed<E> v) { *reinterpret_cast<int4*>(p) = v.bits(); }
    """
# Name: (what stands before the kernel, element type, body, the first outputs).
# One block of 32 threads runs it, and `t` is the thread.
FAITHFUL = {
    "math": (
        "",
        "float",
        "float exp = __expf(x[t]); y[t] = __fdividef(exp, sqrtf(x[t])) + __fmaf_rn(0.1f, powf(x[t], 3), tanhf(1));",
        np.exp(X[:32]) / np.sqrt(X[:32]) + 0.1 * X[:32] ** 3 + np.tanh(1),
    ),
    "a method named like a function": (
        "struct M { __device__ float sqrt(float v) { return sqrtf(v) + 1; } };",
        "float",
        "y[t] = M().sqrt(x[t]) * logf(t + 1);",
        (np.sqrt(X[:32]) + 1) * np.log(np.arange(1, 33)),
    ),
    "halves": (
        "",
        "half",
        "half2 p = __hmul2(((const half2*)x)[t], __float2half2_rn(0.1f)); half h = __shfl_xor_sync(~0u, p.y, 1);"
        "y[t] = __hadd(hexp(__low2half(p)), h) * (half)3; if (t == 0) atomicAdd(y, __float2half(0.3f));",
        (np.exp(0.1 * X[:64:2]) + 0.1 * X[1:64:2][np.arange(32) ^ 1]) * 3 + 0.3 * (np.arange(32) == 0),
    ),
    "packed": (
        PACKED,
        "__nv_bfloat16",
        "auto v = load(x + t * Packed<T>::size); for (auto& e : v.items) e = (T)((float)e / "
        "3); store(y + t * v.size, v);",
        X / 3,
    ),
    "vectors": (
        "",
        "float",
        "float4 v = __ldg(reinterpret_cast<const float4*>(x) + t); v.w /= 3; reinterpret_cast<float4&>(y[4 * t]) = v;"
        "uint4 raw = ((const uint4*)x)[32 + t]; ((uint4*)y)[32 + t] = raw;",
        np.concatenate([X[:128] / np.tile([1, 1, 1, 3], 32), X[128:]]),
    ),
    "pointer aliases": (
        "typedef int4* Out;\nusing In = const int4*;",
        "float",
        "((Out)y)[t] = In(x)[t];",
        X[:128],
    ),
    "byte strides": (
        "",
        "float",
        "const char* row = (const char*)x + t * 2 * sizeof(T) + 4; y[t] = *(const float*)row / 3;",
        X[1:64:2] / 3,
    ),
    "dynamic shared": (
        "",
        "half",
        "extern __shared__ char pool[]; float* f = (float*)pool; half* h = (half*)(pool + 32 * 4);"
        "int* i = (int*)(pool + 32 * 6); f[t] = (float)x[t] / 3; h[t] = x[t]; i[t] = t; __syncthreads();"
        "y[t] = f[31 - t] + (float)h[i[31 - t]];",
        X[31::-1] / 3 + X[31::-1],
    ),
    "overloads": (
        "__device__ double g(double v) { return -v; }\n__device__ float g(const float v) { return v / 3; }\n"
        "template <class U> struct Acc { using type = U; };\ntemplate <> struct Acc<float> { using type = float; };\n"
        "template <> struct Acc<double> { using type = double; };\n__device__ int g(int* p) { "
        "return __float_as_int(*p); }",
        "float",
        "typename Acc<T>::type v = g(x[t]); if (std::is_same<T, double>::value) v = 0; y[t] = v;",
        X[:32] / 3,
    ),
    "untyped helper": (
        "template <int N> __device__ void move(void* to, const void* from) { *(int2*)to = *(const int2*)from; }",
        "float",
        "float v[2]; move<8>(v, x + 2 * t); y[t] = v[1] / 3;",
        X[1:64:2] / 3,
    ),
    "inline ptx": (
        "",
        "float",
        'float v; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(v) : "f"(x[t])); y[t] = v;',
        2 ** X[:32],
    ),
    "counter": (
        "",
        "float",
        "unsigned int* count = (unsigned int*)(y + 40); y[atomicAdd(count, 1)] = x[0] / 3;",
        np.full(32, X[0] / 3),
    ),
    "groups": (
        "#include <cooperative_groups/reduce.h>\nnamespace cg = cooperative_groups;",
        "float",
        "y[t] = cg::reduce(cg::tiled_partition<32>(cg::this_thread_block()), x[t], cg::plus<float>());",
        np.full(32, X[:32].sum()),
    ),
    "cub": (
        "#include <cub/cub.cuh>",
        "float",
        "using R = cub::BlockReduce<float, 32>; __shared__ R::TempStorage s; y[t] = R(s).Reduce(x[t], cub::Sum());",
        X[:32].sum(keepdims=True),
    ),
}


def kernel(body, before="", type_="float"):
    return f"{before}\nusing T = {type_};\n__global__ void k(const T* x, T* y) {{ int t = threadIdx.x;\n{body} }}"


@pytest.fixture(scope="module")
def backend():
    cpu = open_backend("cpu")
    yield cpu
    cpu.close()


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=pytest.mark.slow) if n == "cub" else n for n in FAITHFUL]
)
def test_a_twin_computes_the_kernel_in_double(backend, name):
    before, type_, body, expected = FAITHFUL[name]
    twin = build(kernel(body, before, type_), twin=True)
    assert [parameter.type.element.dtype for parameter in twin.parameters] == ["float64", "float64"]
    buffers = [Buffer("x", X), Buffer("y", np.zeros(256))]
    run = backend.run(
        Launch(twin.ptx, twin.entry, (1, 1, 1), (32, 1, 1), 32 * 10 * twin.shared_scale, buffers)
    )
    assert not run.faults
    np.testing.assert_allclose(run.buffers["y"][: len(expected)], expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        (
            "float s = x[t] * 0.1f; y[t] = fmaxf(s, -FLT_MAX);",
            "double s = x[t] * 0.1; y[t] = fmax(s, -FLT_MAX);",
            True,
        ),
        ("y[t] = expf(x[t]) + 1e-5F;", "y[t] = __expf(x[t]) + 1e-5;", True),
        ("y[t] = x[t] * 0.1f;", "y[t] = x[t] * 0.1001f;", False),
        ("y[t] = x[t] * 0x1f;", "y[t] = x[t] * 0x1;", False),
    ],
)
def test_twins_are_the_same_when_only_precision_differs(one, other, alike):
    assert same_code(build(kernel(one), twin=True), build(kernel(other), twin=True)) == alike


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (kernel("y[t] = __int_as_float(__float_as_int(x[t]) & 0xffff0000);"), r"reads the bits .*\(k.cu:3\)"),
        (kernel("float v = x[t]; y[t] = *(int*)&v;"), "bits|as integers|does not compile"),
        (kernel("int i; memcpy(&i, x, sizeof(i)); y[t] = i;"), "reads the bits"),
        (kernel("union { float f; int i; } u; u.f = x[t]; y[t] = u.i;"), "union"),
        (kernel("y[t] = ((const half*)x)[t];"), "different widths"),
        (kernel('float v; asm("add.f32 %0, %1, %1;" : "=f"(v) : "f"(x[t])); y[t] = v;'), "inline PTX"),
        (kernel("y[t] = exp(x[t]) * 0.5;", type_="double"), "no floating type narrower"),
        (kernel("y[t] = x[t] / 3;", type_="int"), "no floating type narrower"),
        ("__global__ void k(const void* x, float* y) { *y = *(const float*)x; }", "untyped pointer"),
        ("__global__ void k(const char* x, float* y) { *y = *(const float*)x; }", "different widths"),
        (
            kernel(
                "y[t] = g(x[t]) + g(x[t] * 0.1);",
                "__device__ float g(float v) { return v * v; }\n__device__ double g(double v) { return v / 3; }",
            ),
            "two forms of `g`",
        ),
        (
            kernel(
                "using namespace nvcuda::wmma; fragment<accumulator, 16, 16, 16, float> c;"
                "load_matrix_sync(c, x, 16, mem_row_major); store_matrix_sync(y, c, 16, mem_row_major);"
            ),
            "tensor cores",
        ),
    ],
)
def test_no_twin_is_built_where_it_might_be_wrong(code, reason):
    with pytest.raises(BuildError, match=reason) as caught:
        build(code, twin=True)
    assert caught.value.kind == "twin"


def test_structs_and_symbols_are_widened_but_packed_blocks_are_not():
    code = """
        struct Block { half scale; int8_t values[32]; };
        struct Options { float gain; int n; };
        __constant__ float bias[2];
        __global__ void k(const void* blocks, float* y, Options o) {
          const Block* b = (const Block*)blocks + o.n;
          *y = __half2float(b->scale) * b->values[1] * o.gain + bias[o.n];
        }
        """
    twin = build(code, twin=True)
    assert [(f.name, f.offset, f.type.dtype) for f in twin.parameters[2].type.fields] == [
        ("gain", 0, "float64"),
        ("n", 8, "int32"),
    ]
    assert twin.symbols[0].type.size == 16 and ", 34" in twin.ptx


def test_a_files_name_is_no_instruction():
    assert ".f64" in build({"mma.cu": kernel("y[t] = x[t] / 3;")}, path="mma.cu", twin=True).ptx


UNION = """
    union Bits { float f; int i; };
    struct Holder { Bits bits; };
    __device__ float step(float v, int ulps) { Holder h; h.bits.f = v; h.bits.i += ulps; return h.bits.f; }
    __device__ float step(float v) { return v + 0.1f; }
    __global__ void k(float* x) { *x = step(%s); }
    """


def test_a_union_matters_only_where_the_kernel_uses_it():
    assert "add.f64" in build(UNION % "*x", twin=True).ptx
    with pytest.raises(BuildError, match="union"):
        build(UNION % "*x, 1", twin=True)

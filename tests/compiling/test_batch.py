"""Kernels that share a compiler job get what each would get alone."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from kernpatch.validate.backends.ptx.parser import parse_module
from kernpatch.validate.cuda import BuildError, BuildOptions, KernelRef, compilers, same_code, toolchain
from kernpatch.validate.cuda.batch import together
from kernpatch.validate.cuda.ptx import is_reordered
from support.building import build, builder

TEMPLATE = """
#include <cuda_fp16.h>
__device__ int table[4] = {1, 2, 3, 4};
__constant__ float scale[4];
__device__ float first(float v) { __shared__ float s[32]; s[threadIdx.x] = v; __syncthreads(); return s[0]; }
template <class T, int N> __global__ void __launch_bounds__(64) k(T* x, int n) {
  static_assert(N < 100);
  extern __shared__ float room[];
  __shared__ int own[N];
  float local[N + 8];
  for (int i = 0; i < n; ++i) local[i] = x[i], own[i] = i;
  if (n > N) printf(N == 1 ? "one %d" : "more %d", n);
  if constexpr (N == 2)
    x[1] = scale[n] + table[n];
  x[0] = first(room[n]) + local[own[1]];
}
"""
MACRO = """
__device__ int at(int i, const int* strides) { return i * strides[0]; }
__device__ float cube(float v) { return v * v * v; }
#define OP(NAME, T, F) extern "C" __global__ void NAME(T* x, const int* s) { x[at(threadIdx.x, s)] = F(x[0]); }
OP(exp_f32, float, expf)
OP(abs_f64, double, fabs)
OP(cube_f32, float, cube)
OP(neg_i32, int, -)
"""


def built(one, name, **how):
    try:
        return one.build(KernelRef("k.cu", name), BuildOptions(), **how)
    except BuildError as error:
        return error


def in_company(code, names, **how):
    """With the outputs of the jobs that it took."""
    compilers._slots.clear()
    one = builder(code)
    with ThreadPoolExecutor(1) as pool:
        found = together([partial(built, one, it, **how) for it in names], pool)
    return [it for it, _ in found], [slot.output for slot in compilers._slots.values()]


def jobs_for(code, names, **how):
    """How many jobs gave the kernels `names`, each of which must be as it is alone."""
    found, outputs = in_company(code, names, **how)
    for name, mine in zip(names, found, strict=True):
        alone = built(builder(code), name, **how)
        if isinstance(alone, BuildError):
            assert (mine.kind, mine.message) == (alone.kind, alone.message)
            continue
        assert same_code(mine, alone), name
        for field in ("entry", "parameters", "lines", "symbols", "registers", "spill_bytes", "shared_scale"):
            assert getattr(mine, field) == getattr(alone, field), (name, field)
        assert parse_module(mine.ptx).functions.keys() == parse_module(alone.ptx).functions.keys()
        assert not how.get("machine_code") or mine.entry.encode() in mine.cubin
    return sum(".entry" in it.ptx for it in outputs)


def test_instantiations_share_a_job():
    names = ["k<float, 1>", "k<float, 2>", "k<double, 3>", "k<int, 2>"]
    assert jobs_for(TEMPLATE, names, machine_code=True) == 1


def test_kernels_of_a_macro_share_a_job():
    assert jobs_for(MACRO, ["exp_f32", "abs_f64", "cube_f32", "neg_i32"]) == 1


def test_moved_instructions_are_told_from_other_ones():
    code = "__global__ void k(volatile int* x) {{ x[{}] = 1; x[{}] = 1; }}"
    first, moved, other = (build(code.format(*it)) for it in ((1, 2), (2, 1), (1, 3)))
    assert [is_reordered(first, it) for it in (first, moved, other)] == [False, True, False]


def test_twins_share_a_job():
    assert jobs_for(TEMPLATE, ["k<float, 1>", "k<float, 2>"], twin=True) == 2


@pytest.mark.slow
def test_only_the_instantiation_that_does_not_compile_fails():
    assert jobs_for(TEMPLATE, [f"k<float, {n}>" for n in (1, 2, 3, 4, 5, 6, 7, 999)]) < 7


@pytest.mark.slow
def test_an_error_of_the_common_code_is_found_once():
    code = TEMPLATE.replace("return s[0]", "return nothing")
    errors, outputs = in_company(code, [f"k<float, {n}>" for n in range(1, 13)])
    assert len(outputs) <= 4  # two for each compiler
    assert {it.message for it in errors} == {built(builder(code), "k<float, 1>").message}


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        # The instantiations clash with each other.
        "template <class T> __global__ void k(T* x) { extern __shared__ T s[]; *x = s[1]; }",
        # Alone, the function is compiled for the one number that it gets.
        "__device__ __noinline__ int f(int v, int n) { return v / n; }\n"
        "template <class T> __global__ void k(T* x) { *x = f(*x, sizeof(T)); }",
        # A function that does not compile, and that one of them calls.
        '#include "absent.h"\n__device__ int f(int v) { return unknown(v); }\n'
        "template <class T> __global__ void k(T* x) { if constexpr (sizeof(T) == 8) *x = f(*x); else *x = 1; }",
        # An assertion in a helper that all of them call.
        '#include "absent.h"\ntemplate <class T> __device__ T f(T v) {\n static_assert(sizeof(T) < 8); return v; }\n'
        "template <class T> __global__ void k(T* x) { *x = f(*x); }",
        # An error that only one instantiation has, and that does not say which.
        "template <class T> struct Box { __device__ __forceinline__ T get() const; };\n"
        "template <> struct Box<float> { __device__ float get() const { return 1; } };\n"
        "template <> struct Box<short> { __device__ short get() const { return 2; } };\n"
        "template <class T> __global__ void k(T* x) { *x = Box<T>().get(); }",
        "template <class T> __global__ void k(T* x) { *x = 1; }\n"
        "template <> __global__ void k<double>(double* x) { *x = 2; }",
    ],
)
def test_company_changes_no_kernel(code):
    assert jobs_for(code, ["k<float>", "k<double>", "k<short>"])


@pytest.mark.slow
@pytest.mark.skipif(not toolchain().nvcc, reason="needs nvcc")
def test_instantiations_share_a_job_of_nvcc():
    code = (
        "#include <ratio>\n__device__ int seen;\n"
        "template <int N> __global__ void k(int* x) { assert(*x); *x *= std::ratio<N, 2>::num + seen; }"
    )
    assert jobs_for(code, [f"k<{n}>" for n in (2, 3, 4, 5)], machine_code=True) == 1


def test_code_that_does_not_compile_is_taken_out_once():
    one = builder(
        '#include "absent.h"\n__device__ int f(float v) { return unknown(v); }\n__device__ int f(int v) { return v; }\n'
        "template <int N> __global__ void k(int* x) { *x = f(N); }"
    )
    compilers._slots.clear()
    assert all(built(one, f"k<{n}>").entry for n in range(3))
    assert [bool(slot.output.ptx) for slot in compilers._slots.values()] == [False, True, True, True]

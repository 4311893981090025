"""What NVRTC and the stand-ins cannot compile goes to nvcc."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import kernpatch
from kernpatch.validate.cuda import BuildError, BuildOptions, KernelRef, compilers, same_code, toolchain
from support.building import build, builder
from support.toolchains import torch_python

pytestmark = pytest.mark.skipif(toolchain().nvcc is None, reason="nvcc is not installed")

TAGGED = """
    #include <iterator>
    #include <thrust/sort.h>
    struct Walk { using category = std::forward_iterator_tag; int by; };
    __constant__ float scale;
    void host() { dropped_from_the_api(); }
    template <int N> __global__ void k(float* x, Walk walk) { *x = N; }
    template <> __global__ void k<1>(float* x, Walk walk) { *x = 1; }
    template <> __global__ void k<2>(float* x, Walk walk) {
      assert(walk.by > 0);
      *x = std::exp(x[walk.by]) * scale;
    }
    """


@pytest.fixture
def torch(monkeypatch):
    monkeypatch.setenv("CONDA_PREFIX", str(torch_python().parents[1]))


def test_the_binary_has_its_entry_signature_symbols_lines_and_twin(tmp_path):
    made, ref = builder(TAGGED, tmp_path), KernelRef("k.cu", "k<2>")
    binary = made.build(ref, BuildOptions(), machine_code=True)
    assert "ILi2E" in binary.entry and binary.registers and {9, 10} <= binary.lines["k.cu"]
    assert binary.parameters[1].type.fields[0].name == "by"
    assert [symbol.label for symbol in binary.symbols] == ["scale"]
    assert made.build(ref, BuildOptions(), twin=True).parameters[0].type.element.dtype == "float64"
    compilers._slots.clear()
    stored = set(tmp_path.iterdir())
    assert builder(TAGGED, tmp_path).build(ref, BuildOptions(), machine_code=True) == binary
    assert set(tmp_path.iterdir()) == stored


def test_no_flag_makes_nvcc_run_a_program(tmp_path):
    for flag in (f"-Xcudafe=`touch {tmp_path}/ran`", "-ccbin=true"):
        with pytest.raises(BuildError, match="not passed to nvcc"):
            builder(TAGGED, tmp_path).build(KernelRef("k.cu", "k<2>"), BuildOptions(flags=(flag,)))
    assert not (tmp_path / "ran").exists()


def test_the_name_of_pytorchs_folder_stays_text(tmp_path, monkeypatch):
    monkeypatch.setenv("MARK", str(tmp_path / "ran"))
    ((torch := tmp_path / "t`touch $MARK`") / "c10").mkdir(parents=True)
    (torch / "two.h").write_text("#define TWO 2\n")
    source = "#include <two.h>\n__global__ void k(int* y) { *y = TWO; }"
    assert compilers.compile_job(compilers.Job("nvcc", source, (), "80", ("k",), False, str(torch)), None).ptx
    assert not (tmp_path / "ran").exists()


def test_a_moved_assertion_is_the_same_code():
    assert same_code(build(TAGGED, "k<2>"), build("\n\n" + TAGGED, "k<2>"))


def test_the_error_is_that_of_the_real_headers():
    with pytest.raises(BuildError) as caught:
        build(TAGGED.replace("* scale", "* tpyo"), "k<2>")
    assert caught.value.message.startswith('k.cu:10: identifier "tpyo"')


@pytest.mark.toolchain
def test_pytorchs_own_headers(torch):
    code = """
        #include <torch/extension.h>
        #include <ATen/cuda/CUDAContext.h>
        #include <ATen/cuda/CUDAApplyUtils.cuh>
        #include <ATen/native/cuda/block_reduce.cuh>
        #include <THC/THCAtomics.cuh>
        using namespace torch;
        void host(Tensor x) { AT_CHECK(x.type().is_cuda()); }
        template <class T> __global__ void k(PackedTensorAccessor32<T, 2, RestrictPtrTraits> x, T* y) {
          at::acc_type<T, true> sum = at::native::cuda_utils::WarpReduceSum<float>(x[0][threadIdx.x]);
          if (y[0] < y[1] && !at::_isnan(sum)) gpuAtomicMax(y, T(c10::cuda::compat::abs(sum)));
        }
        """
    accessor, pointer = (parameter.type for parameter in build(code, "k<at::Half>").parameters)
    assert [field.name for field in accessor.fields] == ["data_", "sizes_", "strides_"]
    assert pointer.element.dtype == "float16"


def test_the_reason_names_what_to_install(tmp_path):
    """In a Python that has every package but nvcc."""
    home = toolchain().nvcc.parents[1]
    packages = home.parents[1]
    if home.parent.name != "nvidia":
        pytest.skip("nvcc is not from a wheel")
    (tmp_path / "nvidia" / home.name).mkdir(parents=True)
    for path in (*packages.iterdir(), *home.iterdir()):
        if path.name not in ("nvidia", "bin", "torch"):
            (tmp_path / path.relative_to(packages)).symlink_to(path)
    code = "#include <ATen/ATen.h>\n__global__ void k(float* x) { *x = at::_isnan(*x); }"
    paths = [
        str(tmp_path),
        str(Path(kernpatch.__file__).parents[1]),
        *(path for path in sys.path if path != str(packages)),
    ]
    done = subprocess.run(
        [sys.executable, "-S", "-c", f"from support.building import build; build({code!r})"],
        env={"PYTHONPATH": os.pathsep.join(paths), "PATH": "", "LD_LIBRARY_PATH": str(home / "lib")},
        capture_output=True,
        text=True,
    )
    assert 'k.cu:2: namespace "at" has no member "_isnan"' in done.stderr
    assert "pip install 'kernpatch[nvcc]'" in done.stderr or os.path.exists("/usr/local/cuda/bin/nvcc")


@pytest.mark.toolchain
def test_a_project_may_have_its_own_copy_of_pytorchs_code(torch):
    code = """
        #include <torch/extension.h>
        template <class T, size_t n> struct AtomicAddIntegerImpl { __device__ void add(T* x) { atomicAdd(x, 1); } };
        __global__ void k(int* x, c10::complex<float>* y) { AtomicAddIntegerImpl<int, 4>().add(x); }
        """
    assert "atom" in build(code).ptx


@pytest.mark.toolchain
def test_code_that_names_cudas_half_may_lack_its_operators(torch):
    code = """
        #include <torch/extension.h>
        __global__ void k(at::Half* x, __half* y, c10::complex<float>*) { if (x[0] < x[1]) *y = (__half)x[0]; }
        """
    assert "setp" in build(code).ptx


def test_the_items_of_a_real_array_are_described():
    code = """
        #include <array>
        __global__ void k(float* x, std::array<float, 2> ends) { const auto& [low, high] = ends; *x = high - low; }
        """
    (items,) = build(code).parameters[1].type.fields
    assert (items.name, items.type.size) == ("items", 8)

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from kernpatch.validate.cuda import BuildError, BuildOptions, KernelRef, compilers, same_code, toolchain
from support.building import build, builder

OPTIONS = BuildOptions()


def stored(binary):
    """The integer constants that a kernel such as `*x = 7` stores."""
    return [int(n) for n in re.findall(r"mov\.[ub]32\s+%r\d+, (\d+);", binary.ptx)]


def failure(*arguments, **options):
    with pytest.raises(BuildError) as caught:
        build(*arguments, **options)
    return caught.value


HOSTS_TYPE = """
    struct Wide { std::string digits; };
    template <class T> struct OnDevice { using type = T; };
    template <> struct OnDevice<Wide> { using type = long long; };
    template <class T> __global__ void k(int* x) { *x = sizeof(T); }
    """


def test_a_class_that_only_the_host_can_compile_may_still_be_named():
    compiler, _, binary = builder(HOSTS_TYPE).compiled(KernelRef("k.cu", "k<OnDevice<Wide>::type>"), OPTIONS)
    assert (compiler.name, stored(binary)) == ("nvrtc", [8])


def test_a_class_with_a_mistake_is_not_left_out_though_it_is_only_named():
    assert "flaot" in str(failure("struct Tag { flaot v; };\n__global__ void k(Tag* x) {}"))


def test_a_class_of_the_host_is_never_given_another_size():
    with suppress(BuildError):  # unless nvcc is there
        assert builder(HOSTS_TYPE).compiled(KernelRef("k.cu", "k<Wide>"), OPTIONS)[0].name == "nvcc"


def test_host_code_and_missing_headers_do_not_stop_a_kernel():
    binary = build("""
        #include <torch/extension.h>
        #include <vector>
        #include "generated/config.h"
        std::vector<float> total;
        static const std::string name = "x";
        struct Range {
          Range(const std::vector<int>& dims) : n(dims[0]) {}
          std::string show() const { return name; }
          __device__ int last() const { return n - 1; }
         private:
          int n;
        };
        float half_of(at::Tensor t) { return t.item<float>() / 2; }
        REGISTER_THING(k)
        __global__ void k(float* x, Range range) {
          float total = 0, half_of = 2, name = 1;
          x[range.last()] = total + half_of + name;
        }
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("half_of", &half_of); }
        """)
    assert 17 in binary.lines["k.cu"] and '"k.cu"' in binary.ptx
    assert [field.name for field in binary.parameters[1].type.fields] == ["n"]


def test_parameters_are_what_the_compiler_made_of_them():
    binary = build("""
        typedef unsigned short index_t;
        enum class Mode : unsigned char { a, b };
        struct Base { char tag; };
        template <class T> struct View : Base {
          const T* __restrict__ data; int shape[2]; half2 pair; static const int s = 1;
        };
        __global__ void k(const __nv_bfloat16* __restrict__ x, index_t, Mode mode, View<double> view, float4* v,
                          void* raw, bool flag, size_t n, float rows[]) {}
        """)
    types = {parameter.name: parameter.type for parameter in binary.parameters}
    assert list(types) == ["x", "arg1", "mode", "view", "v", "raw", "flag", "n", "rows"]
    assert [types[name].dtype for name in ("arg1", "mode", "flag", "n")] == [
        "uint16",
        "uint8",
        "bool",
        "uint64",
    ]
    assert (types["x"].const, types["x"].element.dtype, types["rows"].const) == (True, "bfloat16", False)
    assert types["raw"].element is None
    assert [field.name for field in types["v"].element.fields] == ["x", "y", "z", "w"]
    fields = types["view"].fields
    assert [(f.name, f.offset) for f in fields] == [("tag", 0), ("data", 8), ("shape", 16), ("pair", 24)]
    assert (fields[1].type.element.dtype, fields[2].type.size) == ("float64", 8)
    assert [field.type.dtype for field in fields[3].type.fields] == ["float16", "float16"]


def test_variables_that_the_host_fills_are_listed():
    binary = build("""
        namespace filter { __constant__ float taps[5]; }
        __constant__ int fixed[2] = {1, 2};
        __device__ int spare;
        __global__ void k(float* x) { int spare = 2; x[0] = filter::taps[threadIdx.x] + fixed[threadIdx.x] + spare; }
        """)
    (symbol,) = binary.symbols
    assert (symbol.name, symbol.type.size, symbol.constant) == ("taps", 20, True)
    assert symbol.label in binary.ptx and "kp_signature" not in binary.ptx


def test_subnormals_are_flushed_only_when_asked():
    code = "__global__ void k(float* x) { x[0] = x[1] * x[2]; }"
    assert ".ftz" not in build(code).ptx
    assert ".ftz" in build(code, flags=("-O3", "--use_fast_math", "--expt-relaxed-constexpr")).ptx


def test_machine_code_comes_with_registers_and_spills():
    code = """
        __global__ void k(float* x) {
          float v[64];
          #pragma unroll
          for (int i = 0; i < 64; ++i) v[i] = x[i];
          __syncthreads();
          #pragma unroll
          for (int i = 0; i < 64; ++i) x[i] = v[63 - i];
        }
        """
    roomy, tight = (build(code, machine_code=True, flags=flags) for flags in ((), ("-maxrregcount=24",)))
    assert roomy.cubin.startswith(b"\x7fELF") and roomy.registers > 64 and roomy.spill_bytes == 0
    assert tight.registers <= 24 and tight.spill_bytes > 0


FILES = {"src/k.cu": '#include "value.h"\n__global__ void k(int* x) { *x = VALUE; }'}
HEADERS = {"src/include/value.h": "#define VALUE 11", "other/value.h": "#define VALUE 22"}


def test_the_nearest_header_is_guessed_unless_a_folder_is_given():
    assert stored(build(FILES | HEADERS, path="src/k.cu")) == [11]
    assert stored(build(FILES | HEADERS, path="src/k.cu", include_dirs=("other",))) == [22]


def test_compile_commands_give_folders_and_defines():
    entry = {
        "directory": "build",
        "file": "../src/k.cu",
        "command": "nvcc -I ../other -DEXTRA=5 -O2 -c ../src/k.cu",
    }
    files = {**HEADERS, "src/k.cu": FILES["src/k.cu"].replace("VALUE", "VALUE + EXTRA")}
    files["build/compile_commands.json"] = json.dumps([entry])
    assert stored(build(files, path="src/k.cu")) == [27]
    assert stored(build(files, path="src/k.cu", defines=("EXTRA=6",))) == [28]


def test_a_constant_that_only_the_makefile_defines_is_found():
    files = {"k.cu": "__global__ void k(int* x) { *x = TILE; }", "Makefile": "FLAGS = -O3 -DTILE=48\n"}
    assert stored(build(files)) == [48]


def test_a_header_that_leans_on_its_includer_is_compiled_there():
    files = {
        "k.cuh": "__global__ void k(int* x) { *x = kValue; }",
        "a.cu": 'const int kValue = 9;\n#include "k.cuh"',
    }
    assert stored(build(files, path="k.cuh")) == [9]


def test_an_error_names_the_users_file_and_line():
    files = {
        "k.cu": '#include "a/h.cuh"\n__global__ void k(int* x) { *x = f(); }',
        "a/h.cuh": "\n\n__device__ int f() { return nope; }",
    }
    error = failure(files)
    assert error.kind == "compile" and error.message == 'a/h.cuh:2: identifier "nope" is undefined'


UNUSED_OVERLOAD = """
    #include <vendor.h>
    __device__ float f(float v) { return vendor_call(v); }
    __device__ int f(int v) { return v + 1; }
    template <class T> __global__ void k(T* x) { *x = f(*x); }
    """


def test_code_that_needs_a_missing_header_stops_only_the_kernel_that_calls_it():
    assert build(UNUSED_OVERLOAD, "k<int>").ptx
    message = failure(UNUSED_OVERLOAD, "k<float>").message
    assert 'k.cu:2: identifier "vendor_call"' in message and "vendor.h" in message


def test_a_broken_overload_is_not_passed_over_for_another():
    assert failure(UNUSED_OVERLOAD.replace("#include <vendor.h>", ""), "k<int>").kind == "compile"


@pytest.mark.parametrize(
    ("code", "name", "part"),
    [
        ("__global__ void scale(int* x) {}", "scael", "did you mean `scale`"),
        ("#ifdef WITH_K\n__global__ void k(int* x) {}\n#endif", "k", "`#if` at k.cu:1"),
    ],
)
def test_a_missing_kernel_says_why(code, name, part):
    error = failure(code, name)
    assert error.kind == "missing" and part in error.message


def test_overloads_namespaces_and_specialisations_are_told_apart():
    code = """
        namespace a { __global__ void k(int* x) { *x = 11; } }
        namespace b { namespace { __global__ void k(int* x) { *x = 12; } } }
        __global__ void twice(int* x) { *x = 13; }
        __global__ void twice(int* x, int) { *x = 14; }
        template <class T> __global__ void only(T* x);
        template <> __global__ void only<int>(int* x) { *x = 15; }
        extern "C" { __global__ void plain(int* x) { *x = 16; } }
        """
    made = builder(code)
    refs = made.kernels("k.cu", OPTIONS)
    assert [ref.name for ref in refs] == ["a::k", "b::k", "twice", "twice#2", "only<int>", "plain"]
    assert [stored(made.build(ref, OPTIONS)) for ref in refs] == [[n] for n in range(11, 17)]
    assert made.build(refs[-1], OPTIONS).entry == "plain"


def test_pytorch_and_standard_types_have_stand_ins():
    code = """
        #include <ATen/ATen.h>
        #include <limits>
        template <class scalar_t> C10_LAUNCH_BOUNDS_1(256)
        __global__ void k(torch::PackedTensorAccessor32<scalar_t, 2, torch::RestrictPtrTraits> x,
                          scalar_t* out, int64_t n) {
          at::acc_type<scalar_t, true> top = std::numeric_limits<float>::lowest();
          CUDA_KERNEL_LOOP(i, n) top = std::max<float>(top, x[i][0] * x[i][1] + 0.5f * __ldg(out));
          static_assert(std::is_same_v<decltype(top), float>);
          gpuAtomicAdd(out, top);
        }
        """
    for name, dtype in (("at::Half", "float16"), ("c10::BFloat16", "bfloat16"), ("float", "float32")):
        assert build(code, f"k<{name}>").parameters[1].type.element.dtype == dtype
        assert build(code, f"k<{name}>", twin=True).parameters[1].type.element.dtype == "float64"


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (
            "lib.rs",
            'const A: u8 = 1;\nconst SRC: &str = r#"\nextern "C" __global__ void k(int* x) {\n  *x = 31;\n}"#;\n',
        ),
        (
            "ops.py",
            'import cupy\nk = cupy.RawKernel("""\nextern \\"C\\" __global__ void k(int* x) {\n  *x = 31;\n}""", "k")\n',
        ),
    ],
)
def test_source_in_a_string_keeps_the_lines_of_its_file(path, text):
    made = builder({path: text})
    assert made.find("k") == [path]
    binary = made.build(KernelRef(path, "k"), OPTIONS)
    assert stored(binary) == [31] and 4 in binary.lines[path]


def test_find_sees_kernels_whose_names_a_macro_pastes():
    files = {
        "op.cuh": "#define OP(T) __global__ void fill_##T(T* x) {}",
        "a.cu": '#include "op.cuh"\nOP(int)',
        "b.cu": "",
    }
    assert builder(files).find("fill_int") == ["a.cu"]
    assert builder(files).names() == ["fill_int"] and builder(files).find("fill") == []


def test_source_is_the_preprocessed_cut():
    code = "#define N 64\nint host() { return 1; }\n"
    code += "__global__ void __launch_bounds__(N) k(int n) {\n  assert(n % N == 0);\n}"
    text = builder(code).source(KernelRef("k.cu", "k"), OPTIONS)
    assert text == "__global__ void __launch_bounds__(64) k(int n) {\nassert(n % 64 == 0);\n}\n"


def test_the_disk_cache_goes_by_content_and_survives_damage(tmp_path, monkeypatch):
    code, ref = "__global__ void k(int* x) { *x = 8642; }", KernelRef("k.cu", "k")
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: builder(code, tmp_path).build(ref, OPTIONS), range(4))
    (file,) = tmp_path.iterdir()
    assert all(other == first for other in others)
    compilers._slots.clear()
    with monkeypatch.context() as patch:
        patch.setattr(compilers, "_nvrtc", None)
        assert builder(code + " // more", tmp_path).build(ref, OPTIONS) == first
    file.write_bytes(file.read_bytes().replace(b"8642", b"1357"))
    compilers._slots.clear()
    assert same_code(builder(code, tmp_path).build(ref, OPTIONS), first)


@pytest.mark.toolchain
@pytest.mark.skipif(toolchain().nvcc is None, reason="nvcc is not installed")
def test_nvcc_compiles_what_needs_the_real_standard_library():
    code = """
        #include <tuple>
        struct Step { int by; };
        __global__ void k(int* x, Step step) {
          *x = std::get<1>(std::make_tuple(1, 77)) * step.by;
        }
        """
    binary = build(code, machine_code=True)
    assert "77" in binary.ptx and 4 in binary.lines["k.cu"] and binary.registers
    assert binary.parameters[1].type.fields[0].name == "by"


def test_the_projects_own_names_win_over_ours():
    code = """
        namespace std { template <bool, class T = void> struct enable_if { using type = T; }; }
        typedef long long int64_t;
        constexpr int KP = 40, kp = 2;
        __global__ void k(std::enable_if<false, int>::type* x, int64_t n) { *x = KP + kp; }
        """
    assert stored(build(code)) == [42]


@pytest.mark.parametrize(("name", "cause"), [("k<flaot>", '"flaot" is undefined'), ("k<3>", "do not fit")])
def test_bad_template_arguments_are_named(name, cause):
    message = failure("template <class T> __global__ void k(T* x) {}", name).message
    assert cause in message and "_kp" not in message


def test_a_broken_specialisation_is_not_passed_over_for_the_primary():
    code = """
        #include <vendor.h>
        template <class T> struct Step { static __device__ T of(T v) { return v; } };
        template <> struct Step<int> { static __device__ int of(int v) { return v + tpyo; } };
        __global__ void k(int* x) { *x = Step<int>::of(*x); }
        """
    assert failure(code).message.startswith('k.cu:3: identifier "tpyo"')


def test_a_class_loses_the_fields_and_bases_that_only_the_host_can_use():
    binary = build("""
        #include <torch/extension.h>
        struct Sized { int size; };
        struct Model : public torch::CustomClassHolder, public Sized {
          static constexpr int ORDER = 5;
          at::Tensor weights;
          std::vector<torch::Tensor> more;
          cublasHandle_t handle;
          float* data;
        };
        __global__ void k(int* x, Model model) { *x = Model::ORDER; }
        """)
    assert stored(binary) == [5]
    assert [field.name for field in binary.parameters[1].type.fields] == ["size", "data"]


def test_gnus_bit_counts_are_constants():
    value = "__builtin_ctz(8) + 10 * __builtin_popcountll(7ull << 40) + 100 * __builtin_clz(4)"
    assert stored(build(f"__global__ void k(int* x) {{ constexpr int n = {value}; *x = n; }}")) == [2933]


def test_the_bits_of_pytorchs_half_can_be_read_but_not_in_a_twin():
    code = """
        __device__ int bits(at::Half v) { return v.x; }
        __device__ int bits(int v) { return v; }
        template <class T> __global__ void k(at::Half* x, T* y) { x[0] = x[1] * bits(*y); }
        """
    assert build(code, "k<int>", twin=True).ptx and build(code, "k<at::Half>").ptx
    assert failure(code, "k<at::Half>", twin=True).kind == "twin"


def test_a_header_is_read_anew_under_other_macros():
    files = {f"{n}.cu": f'#define INNER {n}\n#include "k.h"' for n in (1, 2)}
    made = builder(files | {"k.h": "#define OUTER INNER\n__global__ void k(int* x) { *x = OUTER; }"})
    assert [stored(made.build(KernelRef(path, "k"), OPTIONS)) for path in files] == [[1], [2]]


@pytest.mark.slow
@pytest.mark.skipif(not toolchain().has("curand_kernel.h"), reason="needs cuRAND's headers")
def test_curand_beside_fixed_width_integers_needs_no_nvcc():
    made = builder("""
        #include <curand_kernel.h>
        __global__ void k(float* x, uint64_t seed) {
          curandStatePhilox4_32_10_t state;
          curand_init(seed, 0, 0, &state);
          *x = curand_uniform(&state);
        }
        """)
    assert made.compiled(KernelRef("k.cu", "k"), OPTIONS)[0].name == "nvrtc"


def test_pytorchs_half_has_limits_without_pytorch():
    made = builder("__global__ void k(at::Half* x) { *x = *x < std::numeric_limits<at::Half>::max(); }")
    compiler, _, binary = made.compiled(KernelRef("k.cu", "k"), OPTIONS)
    assert compiler.name == "nvrtc" and "40EFFC0000000000" in binary.ptx  # 65504
    assert made.build(KernelRef("k.cu", "k"), OPTIONS, twin=True).ptx


def test_a_tensor_is_left_out_of_a_class_though_a_header_announces_it():
    code = """
        namespace at { class Tensor; }
        struct Model { static constexpr int order = 5; at::Tensor weights; };
        __global__ void k(int* x) { *x = Model::order; }
        """
    assert stored(build(code)) == [5]

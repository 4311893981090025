import pytest

from kernpatch.analysis.kernels import all_kernels, find_kernels
from kernpatch.analysis.launches import launch_bounds
from kernpatch.analysis.scalars import DataType
from support.launching import project


def only(code, **others):
    (kernel,) = all_kernels(project({"k.cu": code, **others}))
    return kernel


def test_signature():
    kernel = only("""
        #define THREADS (4 * 32)
        namespace a::b {
        template <typename T, int N = 4>
        static __global__ void __launch_bounds__(THREADS, 2) k(const T* __restrict__ x, unsigned, size_t n = 1) {}
        }""")
    assert (kernel.qualified, kernel.extern_c, launch_bounds(kernel)) == ("a::b::k", False, 128)
    assert [(p.name, p.is_type, p.default) for p in kernel.template] == [("T", True, None), ("N", False, "4")]
    assert [(p.name, p.type, p.default) for p in kernel.parameters] == [
        ("x", DataType(None, True), None),
        ("", DataType("u32"), None),
        ("n", DataType("u64"), "1"),
    ]
    assert kernel.function.name == "k"


@pytest.mark.parametrize(
    "code",
    [
        'extern "C" __global__ void k() {}',
        'extern "C" {\n__device__ int f() { return 1; }\n__global__ void k(void) {}\n}',
        '#define KERNEL extern "C" __global__\nKERNEL void k() {}',
        '#define MAKE(N) extern "C" { __global__ void N() {} }\nMAKE(k)',
    ],
)
def test_extern_c(code):
    kernel = only(code)
    assert (kernel.name, kernel.extern_c, kernel.parameters) == ("k", True, ())


def test_prototypes_comments_strings_and_unused_macros_are_no_kernels():
    code = """
        extern "C" { void host(); }
        __global__ void declared(int n);
        // __global__ void commented() {}
        const char* text = "__global__ void quoted() {}";
        #define UNUSED(N) __global__ void N() {}
        __global__ void k() {}"""
    assert (only(code).name, only(code).extern_c) == ("k", False)


def test_macros_from_a_header_paste_names_and_nest():
    header = """
        #define ONE(T, NAME, ...) extern "C" __global__ void NAME(const T* x, ##__VA_ARGS__) { use(x); }
        #define BOTH(T, SUFFIX) \\
            ONE(T, sum_##SUFFIX, size_t n) \\
            ONE(T, copy_ ## SUFFIX)
    """
    files = {"include/ops.cuh": header, "k.cu": '#include "ops.cuh"\nBOTH(float, f32)\nBOTH(double, f64)\n'}
    found = project(files)
    assert [k.name for k in all_kernels(found)] == ["sum_f32", "copy_f32", "sum_f64", "copy_f64"]
    (kernel,) = find_kernels(found, "sum_f64")
    assert [p.type for p in kernel.parameters] == [DataType("f64", True), DataType("u64")]
    assert (kernel.document.source.line(kernel.offset), kernel.macros) == (3, ("BOTH", "ONE"))
    assert kernel.function.node.document.path == "include/ops.cuh"
    assert [len(k.parameters) for k in find_kernels(found, "copy_*")] == [1, 1]


def test_a_macro_that_expands_to_itself_ends():
    assert only("#define A B\n#define B A\n#define M(n) __global__ void n(A x) {}\nM(k)").name == "k"


def test_aliases_are_followed_unless_they_depend_on_a_condition():
    kernel = only("""
        typedef float real;
        using index = unsigned long long;
        #ifdef WIDE
        typedef double acc;
        #else
        typedef float acc;
        #endif
        __global__ void k(const real* x, index n, acc a, long m) {}""")
    assert [p.type for p in kernel.parameters] == [DataType("f32", True), DataType("u64"), None, None]


@pytest.mark.parametrize("parameters", ["int a\n#ifdef B\n, int b\n#endif\n", "int a, MORE_PARAMETERS"])
def test_a_parameter_list_that_may_vary_is_not_exact(parameters):
    assert not only(f"__global__ void k({parameters}) {{}}").exact


def test_kernels_in_strings():
    files = {
        "a.rs": 'const K: &str = "\nextern \\"C\\" __global__ void from_rust(int n) {}";',
        "b.py": "x = 1\nK = '''\n\n__global__ void from_python(float* x) {}'''\n",
    }
    found = [(k.name, k.extern_c, k.document.source.line(k.offset)) for k in all_kernels(project(files))]
    assert found == [("from_rust", True, 2), ("from_python", False, 4)]


def test_dynamic_shared_memory_is_followed_through_callees():
    header = """
        template <class T> struct Shared { __device__ operator T*() { extern __shared__ int raw[]; return (T*)raw; } };
        __device__ float inner() { extern __shared__ __align__(16) float tile[]; return tile[0]; }
        __device__ float outer() { return inner(); }"""
    code = """#include "h.cuh"
        __global__ void own() { extern __shared__ float mine[]; }
        __global__ void calls(float* x) { *x = outer(); }
        __global__ void wraps() { float* s = Shared<float>(); }
        __global__ void none() { __shared__ float fixed[4]; /* outer() */ }
        #define MAKE(N) __global__ void N(float* x) { *x = inner(); }
        MAKE(made)"""
    found = {
        k.name: [s.message for s in k.dynamic_shared]
        for k in all_kernels(project({"h.cuh": header, "k.cu": code}))
    }
    assert found == {"own": ["mine"], "calls": ["tile"], "wraps": ["raw"], "none": [], "made": ["tile"]}


def test_template_arguments_in_launch_bounds_are_no_part_of_the_list_around_them():
    kernel = only("template <int A, int B> __launch_bounds__(threads<A, B>(), 1) __global__ void k() {}")
    assert [parameter.name for parameter in kernel.template] == ["A", "B"]
    assert kernel.bounds == "threads < A , B > ( )"


def test_a_macro_may_take_its_arguments_from_after_the_macro_that_names_it():
    kernel = only("#define CAT(a, b) a##b\n#define JOIN CAT\n__global__ void JOIN(add, _f32)(float* x) {}")
    assert kernel.name == "add_f32"


def test_a_macro_that_expands_without_measure_is_left_as_written():
    macros = "".join(f"#define M{n} M{n + 1} M{n + 1}\n" for n in range(40))
    assert only(macros + "__global__ void k(M0) {}").name == "k"

"""`change-signature`: its options, and C++."""

import pytest

from kernpatch import KernpatchError
from kernpatch.testing import assert_examples, assert_unchanged, run
from support.signatures import (
    ADD,
    ADDED,
    KERNEL,
    PLAIN,
    STEP,
    changes,
    host,
    refuses,
)


def test_examples():
    assert_examples(STEP)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one of"),
        ({"remove": "a", "rename": "b:c"}, "exactly one of"),
        ({"add": "float by"}, "needs `value`"),
        ({"add": "float a, float b; }", "value": "1"}, "takes one parameter"),
        ({"add": "unsigned int", "value": "1"}, "takes one parameter"),
        ({"add": "float a, float b", "value": "1"}, "takes one parameter"),
        ({"rename": "n"}, "OLD:NEW"),
        ({"retype": "n"}, "NAME:TYPE"),
        ({"order": "a,a"}, "different names"),
        ({"remove": "n", "value": "1"}, "only with `add`"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(KernpatchError, match=message):
        run(STEP, PLAIN, function="k", **options)


def test_the_kernel_must_be_named():
    with pytest.raises(KernpatchError, match="needs `function`"):
        run(STEP, PLAIN, remove="n")


def test_declarations_follow_in_every_file():
    changes(
        {
            "k.cuh": "template <class U> __global__ void k(U* out, «¦U by, »int count);\n"
            "extern template __global__ void k<double>(double*, «¦double, »int);\n",
            "k.cu": """#include "k.cuh"
template <class T>
__global__ void __launch_bounds__(64) k(T* y,  // größe
                                        «¦T by,
                                        »int n) { y[0] = n; }
template __global__ void k(float*, «¦float, »int);
#define MAKE(X) \\
  template __global__ void k<X>(X* y, «¦X by, »int n);
MAKE(double)
""",
            "a.cu": '#include "k.cuh"\n' + host("k<float><<<1, 32>>>(y, «¦2, »n);"),
        },
        add="T by",
        value="2",
        after="y",
    )


@pytest.mark.parametrize(
    "code",
    [
        host("auto f = k; f<<<1, 32>>>(y, n«¦, 1.0f»);"),
        host("cudaLaunchKernelEx(&config, k, y, n«¦, 1.0f»);"),
        host("hipLaunchKernelGGL(k, 1, 32, 0, 0, y, n«¦, 1.0f»);"),
        host("cudaFuncSetAttribute(k, a, 1); k<<<1, 32>>>(y, n«¦, 1.0f»);"),
        host(
            "«¦float by_arg = 1.0f;\n  »void* args[«2¦3»] = {(void*)&y, (void*)&n«¦, (void*)&by_arg»};\n"
            "  cudaLaunchKernel((void*)k, 1, 32, args, 0, 0);"
        ),
        "#define GO(B) k<<<1, B>>>(y, n«¦, 1.0f»)\n" + host("GO(32); GO(64);"),
        "#define GO(K, ...) K<<<1, 32>>>(__VA_ARGS__)\n__global__ void other(float* y, int n) {}\n"
        + host("GO(k, y, n«¦, 1.0f»); GO(other, y, n);"),
        "template <class K, class... A> void go(K f, A... a) { f<<<1, 32>>>(a...); }\n"
        + host("go(k, y, n«¦, 1.0f»);"),
        "#if A\n"
        + host("k<<<1, 32>>>(y, n«¦, 1.0f»);")
        + "#else\n"
        + host("k<<<2, 2>>>(y, 1«¦, 1.0f»);")
        + "#endif\n",
    ],
)
def test_launches_get_the_value(code):
    changes(ADDED + code, **ADD)


def test_the_first_parameter():
    changes("__global__ void k(«void¦float by») {}\n" + host("k<<<1, 1>>>(«¦1.0f»);"), **ADD)


def test_defaults():
    code = "__global__ void k(float* y, «¦float by, »int n = 1) {}\n" + host("k<<<1, 1>>>(y«¦, 1.0f»);")
    changes(code, **ADD)
    refuses(code, "would follow one that has a default", **ADD, after="n")


def test_a_namesake_stays():
    inside = "namespace %s { __global__ void k(int n%s); __global__ void k(int n%s) {} }\n"
    code = inside % ("a", "«¦, float by»", "«¦, float by»") + inside % ("b", "", "")
    changes(code + host("a::k<<<1, 1>>>(n«¦, 1.0f»); b::k<<<1, 1>>>(n);"), "a::k", **ADD)


def test_remove():
    kernel = "__global__ void k(\n    float* y«,¦»  // out\n«    int n  // unused\n¦»)"
    kernel += " {\n«  (void)n;\n¦»  p.n = 1;\n}\n"
    array = "void* args[«2¦1»] = {&y«, &n¦»}; cudaLaunchKernel(k, 1, 1, args, 0, 0);"
    changes(kernel + host("k<<<1, 1>>>(y«, x.size(0)¦»); " + array), remove="n")


def test_a_misspelt_removal_is_pointed_out():
    (remark,) = assert_unchanged(STEP, KERNEL % "float* y, int count", function="k", remove="cont").remarks
    assert "did you mean `count`" in remark.message


def test_rename():
    changes(
        """__global__ void k(float* y, int «n¦count»);
__global__ void k(float* y, int «n¦count») {
  y[«n¦count»] = p.n + ns::n;  // n
  { int n = 2; y[n] = 0; }
#if A
  CHECK(«n¦count» > 0, "n");
#endif
}
"""
        + host("k<<<1, 1>>>(y, n);"),
        rename="n:count",
    )


def test_order_takes_comments_along():
    kernel = "__global__ void k(\n«  float* y,  // out\n  int m,\n  int n  // size"
    kernel += "¦  int n,  // size\n  int m,\n  float* y  // out»\n) {}\n"
    changes(kernel + host("k<<<1, 1>>>(«y, f(1, 2), n¦n, f(1, 2), y»);"), order="n,y")


def test_retype():
    kernel = "«¦#include <stdint.h>\n»__global__ void k(float* y, const «int¦int64_t» n)"
    kernel += " { y[0] = min(n - 1, «4¦static_cast<int64_t>(4)»); }\n"
    launches = "k<<<1, 1>>>(y, n); k<<<1, 1>>>(y, («int¦int64_t»)big);\n"
    launches += (
        "  «¦int64_t n_arg = n; »void* args[] = {&y, &«n¦n_arg»}; cudaLaunchKernel(k, 1, 1, args, 0, 0);"
    )
    changes("#include <cuda.h>\n" + kernel + host(launches), retype="n:int64_t")
    changes(
        "__global__ void k(«¦const »float* __restrict__ y) {}\n" + host("k<<<1, 1>>>(y);"),
        retype="y:const float*",
    )


MADE = """#define MAKE(T, NAME, OP) \\
extern "C" __global__ void NAME( \\
    T* y, \\
    int %s \\
) { y[0] = OP; }
MAKE(float, k_f32, %s)
MAKE(double, k_f64, 1)
"""


def test_kernels_that_a_macro_makes():
    launch = 'fn f() { unsafe { m.load_function(&format!("k_{t}"))?.launch(cfg, (y, n«¦, 1.0f32»)) } }'
    files = {"k.cu": MADE % ("n«¦, \\\n    float by»", "n"), "a.rs": launch}
    changes(files, "k_*", **ADD)
    refuses(files, "this macro makes `k_f64` too", "k_f32", **ADD)
    refuses(files, "is given code that uses `n`", "k_*", remove="n")
    changes(MADE % ("«n¦count»", "«n¦count» + 1"), "k_*", rename="n:count")


@pytest.mark.parametrize(
    ("code", "options", "reason"),
    [
        (
            PLAIN + host("k<<<1, 1>>>(y, n);") + "void* table[] = {(void*)k};",
            ADD,
            "k.cu:5: `k` is named here",
        ),
        (
            PLAIN + host("void* a[2]; a[0] = &y; cudaLaunchKernel(k, 1, 1, a, 0, 0);"),
            ADD,
            "cannot be counted",
        ),
        (PLAIN + host("void (*f)(float*, int) = k; f<<<1, 1>>>(y, n);"), ADD, "type of this pointer"),
        (PLAIN + host("Fn f = k; f<<<1, 1>>>(y, n);"), ADD, "type of this pointer"),
        (
            PLAIN
            + "__global__ void o(float* y, int n) {}\n"
            + host("auto f = n ? k : o; f<<<1, 1>>>(y, n);"),
            ADD,
            "`o` too",
        ),
        (
            PLAIN
            + "__global__ void o(float* y, int n) {}\n#define GO(K) K<<<1, 1>>>(y, n)\n"
            + host("GO(k); GO(o);"),
            ADD,
            "`o` too",
        ),
        (
            PLAIN + host("k<<<1, 1>>>(y, n); float gain = 1;"),
            {"add": "float by", "value": "gain"},
            "`gain` is not known",
        ),
        (PLAIN + host("k<<<1, 1>>>(y, n++);"), {"remove": "n"}, "may have an effect"),
        (PLAIN + host("k<<<1, 1>>>(y, next());"), {"remove": "n"}, "may have an effect"),
        (PLAIN + host("k<<<1, 1>>>(y, n);"), {"retype": "y:double*"}, "would have to become"),
        (PLAIN, {"remove": "y"}, "`y` is still used"),
        (PLAIN, {"rename": "n:y"}, "means something else"),
        (PLAIN, {"rename": "m:count"}, "no parameter `m`"),
        (PLAIN, {"add": "float n", "value": "1"}, "has `int n` already"),
        ("__global__ void k(int n) { int by = n; }", ADD, "means something else"),
        (
            "#define AT (n - 1)\n__global__ void k(int* y, int n) { y[AT] = 0; }",
            {"rename": "n:m"},
            "`AT` uses `n`",
        ),
        ("__global__ void k(int n\n#if A\n, int m\n#endif\n) {}", ADD, "depend on `#if`"),
        ('__global__ void k(int n) { printf("%d", n); }', {"retype": "n:size_t"}, "a format"),
        (
            "template <class T> __global__ void k(T* x, int n) {}\n" + host("k<<<1, 1>>>(y, n);"),
            {"remove": "x"},
            "deduces `T`",
        ),
        ("__device__ void k(int n) {}", ADD, "not a kernel"),
    ],
)
def test_refusals(code, options, reason):
    refuses(code, reason, **options)


def test_users_of_a_shared_macro_in_other_files_are_seen():
    files = {
        "go.h": "#define INNER(K) K<<<1, 1>>>(y, n)\n#define GO(K) INNER(K)\n",
        "k.cu": '#include "go.h"\n' + PLAIN + host("INNER(k);"),
        "o.cu": '#include "go.h"\n' + PLAIN.replace(" k(", " o(") + host("GO(o);"),
    }
    refuses(files, "o.cu:4: the same arguments go to `o`", **ADD)


def test_a_use_through_a_prototype_is_seen():
    files = {
        "k.h": "__global__ void k(float* y, int n);\n",
        "a.cpp": '#include "k.h"\n' + host("lib::start(k, y, n);"),
    }
    refuses(files | {"k.cu": PLAIN}, "a.cpp:3: `k` is named here", **ADD)


def test_launches_in_a_string():
    changes({"a.py": f"source = '''\n{ADDED}{host('k<<<1, 1>>>(y, n«¦, 1.0f»);')}'''\n"}, **ADD)
    refuses(
        {"a.py": f"source = '''\n{PLAIN}{host('start(k, y, n);')}'''\n"}, "a.py:4: `k` is named here", **ADD
    )


@pytest.mark.parametrize(
    ("options", "launcher"),
    [
        (ADD, "a.rs"),
        ({"remove": "spare"}, "a.py"),
        ({"rename": "n:count"}, "k.cu"),
        ({"retype": "n:size_t"}, "a.rs"),
        ({"order": "b,a"}, "a.py"),
        ({"order": "y,x"}, "k.cu"),
    ],
    ids=str,
)
@pytest.mark.slow
def test_the_validator_pairs_the_parameters(repo, options, launcher):
    kernel = """extern "C" __global__ void k(const float* x, float* y, float a, float b, int n, int spare) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] * a + b;
}
"""
    launches = {
        "k.cu": kernel
        + "void go(float* x, float* y, float a, float b, int n) { k<<<(n + 31) / 32, 32>>>(x, y, a, b, n, 0); }",
        "a.rs": """fn go(x: &CudaSlice<f32>, y: &mut CudaSlice<f32>, a: f32, b: f32, n: i32) {
    let (f, cfg) = (m.load_function("k").unwrap(), LaunchConfig::for_num_elems(n as u32));
    unsafe { s.launch_builder(&f).arg(x).arg(y).arg(&a).arg(&b).arg(&n).arg(&0).launch(cfg) };
}""",
        "a.py": """import cupy as cp
def go(x, y, a, b, n):
    cp.RawKernel(S, "k")(((n + 31) // 32,), (32,), (x, y, cp.float32(a), cp.float32(b), cp.int32(n), 0))
""",
    }
    repo.write("k.cu", kernel)
    repo.write(launcher, launches[launcher])
    settings = [
        part for key, value in {"function": "k", **options}.items() for part in ("--set", f"{key}={value}")
    ]
    done = repo.run("apply", STEP, *settings, "--validate", "--format", "json")
    assert (done.json["status"], [row["verdict"] for row in done.json["validation"]]) == (
        "applied",
        ["identical"],
    )

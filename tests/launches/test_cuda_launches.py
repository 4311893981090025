import pytest

from kernpatch.analysis.kernels import find_kernels, kernels_in
from kernpatch.analysis.launches import evaluate, launches_of, untraced_uses
from support.launching import launches, project, texts

KERNEL = "__global__ void k(float* x, int n) {}\n"


def host(body, top=""):
    return f"{KERNEL}{top}\nvoid run(float* x, int n, int threads) {{\n{body}\n}}\n"


def one(body, top=""):
    (launch,) = launches("k.cu", host(body, top))
    return launch


@pytest.mark.parametrize(
    ("top", "body", "size"),
    [
        ("", "int g = (n + threads - 1) / threads;", "(n + threads - 1) // threads"),
        ("#define UP(a, b) (((a) + (b) - 1) / (b))", "int g = UP(n, 4);", "(n + 4 - 1) // 4"),
        ("", "int g = CEIL_DIV(n, 256);", "ceil_div(n, 256)"),
        ("", "int g = (int)ceil(n / (float)threads);", "ceil_div(n, threads)"),
        ("#define A 4\n#define B (A * A)\nconstexpr int C = B + 1;", "int g = C;", "17"),
        ("enum { P = 3, Q };", "enum { R = Q * 2 }; int g = R;", "8"),
        ("int up(int a) { if (a % 2) return a + 1; return a; }", "int g = up(n);", "n + 1 if n % 2 else n"),
        ("void pick(int n, int& g) { g = n / 2; }", "int g = 0; pick(n, g);", "n // 2"),
        ("struct P { int g; P(int a) : g(a + 1) {} };", "auto p = P{n}; int g = p.g;", "n + 1"),
        ("struct P { int g; P(int a) { g = a; g += 1; } };", "P p(n); int g = p.g;", "n + 1"),
        ("struct P { int g; P(int g) { this->g = g * 2; } };", "P p(n); int g = p.g;", "n * 2"),
        (
            "struct P { int g; P(int a) : g(a) { if (a > 9) g = 9; } };",
            "P p(n); int g = p.g;",
            "9 if n > 9 else n",
        ),
        ("struct P { int g; P(int a) { g = a; adjust(); } };", "P p(n); int g = p.g;", "g"),
        ("struct P { int g; P(int a) { g = a; if (a) return; g = 1; } };", "P p(n); int g = p.g;", "g"),
        (
            "",
            "Tensor t; int g = t.size(t.dim() - 1) - t.size(-1) + t.sizes()[0] - t.size(0);",
            "t_size_1 - t_size_1 + t_size_0 - t_size_0",
        ),
        ("", "int g = 1; if (n > 9) g = 2;", "2 if n > 9 else 1"),
        ("", "int g = 1; { int g = 2; }", "1"),
        ("", "int g = n; g *= 2; g++;", "n * 2 + 1"),
        ("", "int g = std::min(n, 65535) - (threads - 1);", "min(n, 65535) - (threads - 1)"),
        ("", "int g = 1; while (g < n) g *= 2;", "g"),
        (
            "constexpr long most = std::numeric_limits<int32_t>::max();",
            "int g = min(n, most);",
            "min(n, 2147483647)",
        ),
        ("", "int g = min(n, INT_MAX);", "min(n, 2147483647)"),
        ("", "int g = 1; query(&g);", "g"),
        ("", "int g = sizeof(float4) / sizeof(half);", "8"),
        ("#ifdef SMALL\n#define G 1\n#else\n#define G 2\n#endif", "int g = G;", "2"),
        (
            "template <class T> struct P { static constexpr int size = 16 / sizeof(T); };\ntypedef P<half> P8;",
            "int g = P8::size;",
            "8",
        ),
    ],
)
def test_sizes(top, body, size):
    assert one(f"{body} k<<<g, 1>>>(x, n);", top).grid[0].text == size


def test_a_configuration_that_a_constructor_assigns():
    top = """struct Config { cudaLaunchConfig_t cfg;
      Config(dim3 grid, dim3 block) { cfg = {}; cfg.gridDim = grid; cfg.blockDim = block; } };"""
    launch = one("auto c = Config(dim3(n, 2), threads); cudaLaunchKernelEx(&c.cfg, k, x, n);", top)
    assert (texts(launch.grid), texts(launch.block)) == (["n", "2", "1"], ["threads", "1", "1"])


@pytest.mark.parametrize(
    ("body", "known"),
    [
        ("cudaDeviceProp p; cudaGetDeviceProperties(&p, 0); int g = p.multiProcessorCount;", True),
        ("int g = at::cuda::getCurrentDeviceProperties()->maxThreadsPerBlock;", True),
        ("int g; CHECK(cudaDeviceGetAttribute(&g, cudaDevAttrMultiProcessorCount, 0));", True),
        ("int g; cudaOccupancyMaxActiveBlocksPerMultiprocessor(&g, k, 128, 0);", True),
        ("cudaDeviceProp p; int g = p.maxGridSize[1];", True),
        ("int least, g; cudaOccupancyMaxPotentialBlockSize(&least, &g, k, 0, n);", False),
        ("int g; cudaDeviceGetAttribute(&g, cudaDevAttrL2CacheSize, 0);", False),
    ],
)
def test_what_the_card_decides(body, known):
    launch = one(f"{body} k<<<g, 1>>>(x, n);")
    assert set(launch.hints.card) == ({launch.grid[0].text} if known else set())


def test_dim3():
    launch = one("dim3 grid(n * threads, n), block; block.y = 8; k<<<grid, block, 0, s>>>(x, n - 1);")
    assert (texts(launch.grid), texts(launch.block)) == (["n * threads", "n", "1"], ["1", "8", "1"])
    assert [a.value and a.value.text for a in launch.arguments] == [None, "n - 1"]
    assert (launch.shared.constant, launch.stream.text) == (0, "s")


def test_conditions():
    launch = one("""
        assert(threads % 32 == 0 && other());
        if (n == 0 || threads > 1024) return;
        switch (threads) { case 32: break; case 64: case 128: if (n < 99) k<<<n, threads>>>(x, n); }""")
    assert texts(launch.conditions) == [
        "threads % 32 == 0",
        "n != 0",
        "threads <= 1024",
        "threads != 32",
        "threads == 64 or threads == 128",
        "n < 99",
    ]


def test_callers_give_values_and_types():
    code = """
        template <class T> __global__ void k(T* x) {}
        template <class T> void run(T* x, int threads) { k<T><<<1, threads, sizeof(T)>>>(x); }
        void relay(float* x, int threads) { run<float>(x, threads); }
        int main() { int sizes[] = {32, 64}; for (int j = 0; j < 2; j++) relay(0, sizes[j]); run<double>(0, 8); }"""
    (launch,) = launches("k.cu", code)
    assert (launch.template_arguments, launch.shared.text) == (("T",), "sizeof_T")
    assert sorted(launch.hints.values["threads"]) == [8, 32, 64]
    assert launch.hints.types == {"T": ("float", "double")}


def test_macros_launch_with_their_arguments():
    code = """
        template <int N> __global__ void sum_f32(int n) {}
        #define GO(TYPE, N, ...) do { sum_##TYPE<N><<<rows, N>>>(__VA_ARGS__); } while (0)
        void run(int n) { int rows = n / 2; GO(f32, 64, n); GO(f32, 2 * 64, n + 1); }"""
    found = launches_of(project({"k.cu": code}), "sum_f32")
    assert [(f.template_arguments, f.grid[0].text, f.arguments[0].value.text) for f in found] == [
        (("64",), "n // 2", "n"),
        (("128",), "n // 2", "n + 1"),
    ]
    assert [(f.node.line, f.via[0].line) for f in found] == [(3, 4), (3, 4)]


@pytest.mark.parametrize(
    "body",
    [
        "void* args[] = {(void*)&x, &n}; cudaLaunchKernel((void*)k, dim3(n), 64, args, 16, 0);",
        "cudaLaunchConfig_t c = {}; c.gridDim = n; c.blockDim = 64; c.dynamicSmemBytes = 16;"
        "CHECK(cudaLaunchKernelEx(&c, k, x, n));",
        'CUfunction f; cuModuleGetFunction(&f, m, "k"); void* args[] = {&x, &n};'
        "cuLaunchKernel(f, n, 1, 1, 64, 1, 1, 16, 0, args, 0);",
        "auto f = k; f<<<n, 64, 16>>>(x, n);",
        'AT_DISPATCH_FLOATING_TYPES(t, "k", [&] { k<<<n, 64, 16>>>(x, n); });',
        "through(k, n, x, n);",
    ],
)
def test_other_ways_to_launch(body):
    top = "template <class K, class... A> void through(K f, int g, A... a) { f<<<g, 64, 16>>>(a...); }"
    found = project({"k.cu": host(body, top)})
    (launch,) = launches_of(found, "k")
    assert (launch.grid[0].text, launch.block[0].text, launch.shared.text) == ("n", "64", "16")
    assert launch.arguments[1].value.text == "n"
    assert untraced_uses(found, find_kernels(found, "k")[0]) == []


def test_a_kernel_whose_address_escapes_is_untraced():
    body = 'cudaFuncSetAttribute(k, a, 1); puts("k"); table.k = 1; /* k */ table.add(k);'
    found = project({"k.cu": host(body), "main.cu": '#include "k.cu"\nvoid f() { int k = 1; use(k); }'})
    (site,) = untraced_uses(found, find_kernels(found, "k")[0])
    assert found.snapshot.read(site.path)[: site.offset].endswith(b"table.add(")


def test_a_launch_belongs_to_the_kernel_that_its_file_sees():
    found = project({"a/k.cu": host("k<<<1, 1>>>(x, n);"), "b/k.cu": host("k<<<2, 1>>>(x, n);")})
    assert [[f.grid[0].text for f in launches_of(found, k)] for k in find_kernels(found, "k")] == [
        ["1"],
        ["2"],
    ]


@pytest.mark.parametrize(
    ("size", "elements", "through"),
    [
        ("2 * threads * sizeof(float)", ["sizeof(float)"], []),
        ("bytes", ["sizeof(float)"], ["bytes"]),
        ("2 * threads * 4", ["4"], []),
        ("n > 1 ? bytes + 8 * sizeof(int) : 0", ["sizeof(float)", "sizeof(int)"], ["bytes"]),
        ("bytes + 100", [], []),
        ("n", [], []),
        ("bytes / 2", [], []),
        ("0", [], []),
    ],
)
def test_element_sizes(size, elements, through):
    shared = one(f"size_t bytes = n * sizeof(float); k<<<1, threads, {size}>>>(x, n);").shared_size
    assert [element.node.text for element in shared.elements] == elements
    assert [node.text for node in shared.through] == through
    assert (shared.node.text, shared.problem is None) == (size, bool(elements))


def test_a_shared_size_from_one_arm_of_an_if_is_not_understood():
    body = (
        "#if A\nint bytes = n * 4;\n#else\nint bytes = n * sizeof(float);\n#endif\nk<<<1, 1, bytes>>>(x, n);"
    )
    assert "#if" in one(body).shared_size.problem


def test_deep_nesting_ends():
    top = "int f(int n) {" + "if (n) {" * 300 + "return 1;" + "}" * 300 + "return 2; }"
    assert one("int g = f(n);" + "g = g + 1;" * 55 + "k<<<g, 1>>>(x, n);", top).grid[0].variables


def test_deep_and_explosive_expressions_become_free_variables():
    doubling = "int g = n;" + "g = g + g;" * 400
    assert one(doubling + "k<<<g, 1>>>(x, n);").grid[0].variables
    assert one(f"k<<<{' + '.join(['n'] * 2000)}, 1>>>(x, n);").grid[0].variables
    assert (
        one("k<<<f(n), 1>>>(x, n);", "int f(int n) { return n ? f(n - 1) + f(n - 2) : 1; }").grid[0].variables
    )


def test_evaluate():
    assert evaluate("ceil_div(n, 4) * (2 if n % 2 and not n < 3 else 1) << 1", {"n": 9}) == 12
    for text in ("n // 0", "m", "__import__('os')", "n.real"):
        with pytest.raises(ValueError, match=r"cannot compute|no value"):
            evaluate(text, {"n": 1})


def test_a_copy_of_the_kernel_in_another_folder_is_no_use_of_it():
    copy = {
        "k.cuh": "__global__ void k(float* y) { y[0] = 1; }\n",
        "main.cu": '#include "k.cuh"\nvoid run(float* y) { k<<<1, 1>>>(y); }\nauto* kept = k;\n',
    }
    both = project({f"{folder}/{path}": text for folder in "ab" for path, text in copy.items()})
    (kernel,) = kernels_in(both, "a/k.cuh")
    assert [it.node.document.path for it in launches_of(both, kernel)] == ["a/main.cu"]
    assert [(it.path, it.offset) for it in untraced_uses(both, kernel)] == [
        ("a/main.cu", copy["main.cu"].rindex("k;"))
    ]

import pytest

from kernpatch.testing import assert_examples, assert_rewrites, assert_unchanged, run

STEP = "launch-contract"


def kernel(parameters, body=""):
    return f'extern "C" __global__ void scale({parameters}) {{ {body} }}\n'


def rust(arguments, setup="", name='"scale"', config="LaunchConfig::for_num_elems(1)"):
    return f"""\
fn run(x: &CudaSlice<f32>, bytes: &CudaSlice<u8>, small: i32, big: usize, real: f64) -> Result<()> {{
    let f = module.load_function({name})?;
    {setup}
    unsafe {{ stream.launch_builder(&f){"".join(f".arg({a})" for a in arguments)}.launch({config}) }}?;
}}
"""


def findings(files):
    return assert_unchanged(STEP, files).findings


def test_examples():
    assert_examples(STEP)


@pytest.mark.parametrize(
    ("parameters", "arguments", "text"),
    [
        ("float* x, int n", ["x"], "takes 2 and gets 1 argument: the driver reads past"),
        ("float* x", ["x", "&small"], "takes 1 and gets 2 arguments"),
        ("double* x", ["x"], "a buffer of f32: the data is reinterpreted"),
        ("int* x", ["x"], "a buffer of f32"),
        ("float* x", ["&small"], "not an address"),
        ("float* x", ["&real"], "not an address"),
        ("int n", ["x"], "an address is read as a number"),
        ("int n", ["&real"], "bits are reinterpreted"),
        ("float by", ["&small"], "bits are reinterpreted"),
        ("half by", ["&real"], "bits are reinterpreted"),
    ],
)
def test_mismatches_show_both_places(parameters, arguments, text):
    (finding,) = findings({"k.cu": kernel(parameters), "a.rs": rust(arguments)})
    assert text in finding.message
    assert (finding.path, finding.line, finding.related[0].path) == ("a.rs", 4, "k.cu")


@pytest.mark.parametrize(
    ("parameters", "arguments", "setup"),
    [
        ("const float* x, int n, size_t m, double by", ["x", "&small", "&big", "&real"], ""),
        ("unsigned n", ["&small"], ""),
        ("float* x", ["&0usize"], ""),
        ("float* x, void* y, float4* z", ["bytes", "x", "x"], ""),
        ("size_t n", ["&n"], "let n = 5;"),
        ("size_t n", ["&small"], "let small = other(small);"),
        ("size_t n", ["&n"], "let n = if big > 1 { other() } else { more() };"),
        ("size_t n", ["&n"], "fn cdiv(a: i32, b: i32) -> usize { todo!() } let n = cdiv(small, 2);"),
        ("long n", ["&small"], ""),
        ("Params p", ["&small"], ""),
        ("int a\n#if B\n, int b\n#endif\n", ["&small"], ""),
    ],
)
def test_silent_when_right_or_undecided(parameters, arguments, setup):
    result = assert_unchanged(STEP, {"k.cu": kernel(parameters), "a.rs": rust(arguments, setup)})
    assert not result.findings and not result.remarks


@pytest.mark.parametrize(
    ("parameter", "before", "after"),
    [
        ("size_t n", "&small", "&(small as usize)"),
        ("int64_t n", "&(big as u32)", "&(big as i64)"),
        ("int64_t n", "&(small + 1)", "&((small + 1) as i64)"),
        ("float by", "&1.0", "&1.0f32"),
        ("float by", "&0", "&0f32"),
        ("float by", "&real", "&(real as f32)"),
        ("double by", "&-2.5_f32", "&-2.5f64"),
        ("float* x", "&0", "&0usize"),
    ],
)
def test_conversions(parameter, before, after):
    assert_rewrites(STEP, {"k.cu": kernel(parameter), "a.rs": rust([before])}, {"a.rs": rust([after])})


def test_a_converted_value_outlives_its_builder():
    def code(pushes):
        return rust([]).replace(
            "unsafe { stream.launch_builder(&f).",
            f"let mut b = s.launch_builder(&f);\n    {pushes}\n    unsafe {{ b.",
        )

    files = {"k.cu": kernel("size_t n, size_t m"), "a.rs": code("b.arg(&small);\n    barg!(b, small);")}
    after = code("let small_usize = small as usize;\n    b.arg(&small_usize);\n    barg!(b, small as usize);")
    assert_rewrites(STEP, files, {"a.rs": after})


def test_a_wide_integer_is_only_a_remark():
    result = assert_unchanged(STEP, {"k.cu": kernel("int n"), "a.rs": rust(["&x.len()"])})
    assert not result.findings
    assert "low bytes" in result.remarks[0].message


def test_swapped_arguments_are_not_cast():
    (finding,) = findings({"k.cu": kernel("size_t n, int m"), "a.rs": rust(["&small", "&big"])})
    assert "upper bytes" in finding.message


def test_an_argument_of_two_kernels_is_not_cast_for_one():
    name = 'if big > 9 { "scale" } else { "other" }'
    files = {
        "k.cu": kernel("size_t n") + kernel("int n").replace("scale", "other"),
        "a.rs": rust(["&small"], name=name),
    }
    assert len(findings(files)) == 1


def test_a_choice_that_may_go_with_a_branch_is_not_judged():
    code = """fn run(mode: Mode, cfg: LaunchConfig) {
        let f = m.load_function(if mode.is_wide() { "scale" } else { "other" })?;
        if mode.bits() > 32 { s.launch_builder(&f).arg(&1).launch(cfg); } else { s.launch_builder(&f).launch(cfg); }
    }"""
    assert not findings({"k.cu": kernel("int n") + kernel("").replace("scale", "other"), "a.rs": code})


CANDLE = """fn f<T>(n: usize, cfg: LaunchConfig) {
    let func = dev.get_or_load_func(&kernel_name::<T>("rope"), &kernels::ROPE)?;
    let mut builder = func.builder();
    barg!(builder, n);
    unsafe { builder.launch(cfg) }?;
}"""
ROPE = """#define OP(S) extern "C" __global__ void rope_##S(size_t n) {} \\
    extern "C" __global__ void rope_thd_##S(size_t n, size_t t) {}
OP(f32)
OP(f64)
"""


def test_computed_names_and_macro_made_kernels():
    assert not findings({"rope.cu": ROPE, "a.rs": CANDLE})
    (finding,) = findings({"rope.cu": ROPE.replace("(size_t n)", "(size_t n, int more)"), "a.rs": CANDLE})
    assert "`rope_f32` takes 2" in finding.message


def test_wrong_module():
    files = {"rope.cu": kernel(""), "other.cu": ROPE, "a.rs": CANDLE}
    assert "is not in rope.cu" in findings(files)[0].message


def test_unknown_name():
    (finding,) = findings({"k.cu": kernel(""), "a.rs": rust([], name='"scael"')})
    assert (finding.message, finding.related[0].message) == (
        "no kernel is named `scael`",
        "did you mean `scale`?",
    )


@pytest.mark.parametrize(
    "files",
    [
        {"a.rs": rust([], 'let ptx = Ptx::from_file("vendor.ptx");', name='"from_a_library"')},
        {"a.rs": rust([], name='"scales"'), "built.ptx": ".entry scales("},
        {"a.rs": rust([], name='"scales"'), "more.cu": "#include <ops.h>\nDEFINE_OP(float, scales)\n"},
        {"a.rs": rust([], name='&format!("{prefix}")')},
        {"a.rs": rust([], 'let s = format!("__global__ void {name}() {{}}");', name='"scales"')},
    ],
)
def test_a_name_that_may_come_from_elsewhere(files):
    assert not findings({"k.cu": kernel(""), **files})


def test_unknown_name_that_resembles_none():
    (finding,) = findings({"k.cu": kernel(""), "a.rs": rust([], name='"normalize"')})
    assert finding.message == "no kernel is named `normalize`"


def cupy(body, imports="import cupy as cp\n"):
    source = kernel("float* x, float by")
    return {"a.py": f'{imports}k = cp.RawKernel("""{source}""", "scale")\n{body}\n'}


@pytest.mark.parametrize("made", ["cp.arange(4)", "cp.random.rand(4)", "cp.linspace(0, 1, 4)"])
def test_cupy_arrays_are_64_bit_by_default(made):
    (finding,) = findings(cupy(f"k((1,), (1,), ({made}, cp.float32(1)))"))
    assert "reinterpreted" in finding.message
    assert not findings(cupy(f"k((1,), (1,), ({made[:-1]}, dtype=cp.float32), cp.float32(1)))"))


def test_an_annotation_gives_the_type_of_a_python_number():
    launch = "def run(x, by: float):\n    k((1,), (1,), (x, {}))"
    assert_rewrites(STEP, cupy(launch.format("by")), cupy(launch.format("cp.float32(by)")))


def test_cupy_without_its_import():
    (finding,) = findings(cupy("k((1,), (1,), (x,))", imports=""))
    assert "takes 2 and gets 1" in finding.message


def test_old_cudarc_finds_only_listed_names():
    code = 'fn f() { dev.load_ptx(p, "m", &["other"])?; dev.get_func("m", "scale").unwrap(); }'
    source = kernel("") + kernel("").replace("scale", "other")
    assert "does not load `scale`" in findings({"k.cu": source, "a.rs": code})[0].message
    assert not findings({"k.cu": source, "a.rs": code.replace('"other"', '"other", "scale"')})


def test_missing_extern_c():
    plain = "__global__ void scale() {}\n"
    assert_rewrites(STEP, {"k.cu": plain, "a.rs": rust([])}, {"k.cu": 'extern "C" ' + plain})
    embedded = f'const K: &str = "{plain}";\n' + rust([])
    assert_rewrites(
        STEP, {"a.rs": embedded}, {"a.rs": embedded.replace("__global__", 'extern \\"C\\" __global__')}
    )
    assert (
        "not `extern" in findings({"k.cu": "__global__ void scale();\n" + plain, "a.rs": rust([])})[0].message
    )
    assert not findings({"k.cu": "EXPORT " + plain, "a.rs": rust([])})
    assert not findings({"k.cu": plain, "all.cu": 'extern "C" {\n#include "k.cu"\n}', "a.rs": rust([])})


@pytest.mark.parametrize(
    ("body", "count"),
    [
        ("s[threadIdx.x] = 1;", 1),
        ("if (threadIdx.x < n) s[0] = 1;", 1),
        ("if (n == 0) return; float* p = (float*)&s[n]; *p = 1;", 1),
        ("store(s);", 1),
        ("", 0),
        ("if (n > 32) s[0] = 1;", 0),
        ("int size = n ? n : blockDim.x; if (size > 32) s[0] = 1;", 0),
        ("if (n) { work(); return; } s[0] = 1;", 0),
        ("store_if<32>(s);", 0),
        ("unknown(s);", 1),
        ("if (n > 32) unknown(n); else return; s[0] = 1;", 1),
        ("auto f = [&] { if (n) { unknown(n); return; } }; s[0] = 1;", 1),
        ("unknown(n && s[0]);", 0),
    ],
)
def test_no_shared_bytes(body, count):
    source = """__device__ void store(float* p) { p[0] = 1; }
        template <int N> __device__ void store_if(float* p) { if (N > 32) p[0] = 1; }
    """ + kernel("int n", "extern __shared__ float s[]; " + body)
    assert len(findings({"k.cu": source, "a.rs": rust(["&small"])})) == count
    sized = "LaunchConfig { shared_mem_bytes: 4, ..base }"
    assert not findings({"k.cu": source, "a.rs": rust(["&small"], config=sized)})


def test_a_launch_without_bytes_counts_for_the_kernel_that_it_sees():
    launch = "void run() { scale<<<1, 1>>>(1); }\n"
    needy = kernel("int n", "extern __shared__ float s[]; s[0] = n;")
    assert len(findings({"a/k.cuh": needy, "a/run.cu": '#include "k.cuh"\n' + launch})) == 1
    assert len(findings({"a/k.cu": needy, "b/run.cu": "__global__ void scale(int n);\n" + launch})) == 1
    assert not findings(
        {"a/k.cu": needy, "b/k.cuh": kernel("int n"), "b/run.cu": '#include "k.cuh"\n' + launch}
    )


def python(arguments):
    return f"""import math
import cupy as cp
import numpy as np
k = cp.RawKernel(S, 'scale')
k((1,), (1,), ({arguments},))
"""


@pytest.mark.parametrize(
    ("parameter", "before", "after"),
    [
        ("float by", "1 / math.sqrt(d)", "np.float32(1 / math.sqrt(d))"),
        ("float by", "2", "np.float32(2)"),
        ("size_t n", "cp.int32(n)", "cp.uint64(n)"),
    ],
)
def test_conversions_in_python(parameter, before, after):
    assert_rewrites(STEP, {"k.cu": kernel(parameter), "a.py": python(before)}, {"a.py": python(after)})


@pytest.mark.parametrize(
    ("parameter", "argument", "count"),
    [
        ("float* x", "cp.zeros(4)", 1),
        ("float* x", "cp.arange(4, dtype='int32')", 1),
        ("float* x", "cp.zeros(4, cp.float32)", 0),
        ("float* x", "cp.zeros(4, dtype=kind)", 0),
        ("float* x", "cp.zeros(4).astype(kind)", 0),
        ("float* x", "x.data.ptr", 0),
        ("int n", "len(x)", 0),
        ("float by", "np.float32(a) * 2.0", 0),
        ("float by", "a / 2", 0),
        ("int n", "len(x) / 2", 1),
        ("int n, int m", "*sizes", 0),
    ],
)
def test_python_arguments(parameter, argument, count):
    result = run(STEP, {"k.cu": kernel(parameter), "a.py": python(argument)})
    assert (len(result.findings), result.changes, len(result.remarks)) == (
        count,
        [],
        argument.startswith("*"),
    )


@pytest.mark.parametrize(
    "use", ["[k((1,), (1,), (by,)) for by in xs]", "with f() as by: k((1,), (1,), (by,))"]
)
def test_python_names_that_are_bound_again(use):
    code = python("np.float32(1)") + f"by = 1.0\n{use}\n"
    assert not findings({"k.cu": kernel("float by"), "a.py": code})


@pytest.mark.parametrize("named", [["k.cu"], ["a.rs"], ["k.cu", "a.rs"]])
def test_either_file_may_be_named(repo, named):
    repo.write("k.cu", kernel("float* x, int n"))
    repo.write("a.rs", rust(["x"]))
    done = repo.run("check", STEP, *named, "--format", "json")
    assert (done.code, [finding["path"] for finding in done.json["findings"]]) == (1, ["a.rs"])


def test_each_caller_of_a_python_launcher_with_star_args_is_judged():
    code = """\
import cupy as cp
def launch(name, blocks, *args):
    cp.RawKernel(SOURCE, name)((blocks,), (32,), args)
launch("scale", 1, x, cp.int32(1))
launch("scale", 1, x)
"""
    (finding,) = findings({"k.cu": kernel("float* x, int n"), "a.py": code})
    assert finding.line == 5 and "takes 2 and gets 1" in finding.message


def test_an_array_that_goes_through_a_helper_in_a_header():
    files = {
        "go.cuh": "inline void go(const void* k, void** all) { cudaLaunchKernel(k, 1, 1, all, 0, 0); }\n",
        "k.cu": '#include "go.cuh"\n__global__ void scale(float* x, int n) {}\n'
        "void run(float* x) { void* args[] = {&x}; go((void*)scale, args); }\n",
    }
    assert len(findings(files)) == 1

"""Launches in Rust and Python."""

import pytest

from kernpatch.analysis.kernels import find_kernels
from kernpatch.analysis.launches import launches_of, untraced_uses
from support.launching import launches, project, texts

LAUNCH = "unsafe { stream.launch_builder(&f).arg(&n).launch(cfg) }?;"


def rust(body, top=""):
    config = "let cfg = LaunchConfig::for_num_elems(n as u32);"
    return f"{top}\nfn run(n: usize, wide: bool) -> Result<()> {{\n{config}\n{body}\n}}\n"


def test_configuration_in_rust():
    body = """
        let f = module.load_function("k")?;
        if n == 0 { bail!("empty") }
        let rows = tensor.dims()[0];
        let mut cfg = LaunchConfig { grid_dim: (n.div_ceil(THREADS) as u32, rows, 1), ..cfg };
        cfg.shared_mem_bytes = (THREADS.min(n) * std::mem::size_of::<f32>()) as u32;"""
    (launch,) = launches("a.rs", rust(body + LAUNCH, "const THREADS: usize = 1 << 8;"))
    assert (texts(launch.grid), texts(launch.block)) == (
        ["ceil_div(n, 256)", "rows", "1"],
        ["1024", "1", "1"],
    )
    assert (launch.shared.text, texts(launch.conditions)) == ("min(256, n) * 4", ["n != 0"])
    assert [element.type_node.text for element in launch.shared_size.elements] == ["f32"]
    assert launch.stream.text == "stream"


@pytest.mark.parametrize("given", ["128", "THREADS", "{ 2 * 64 }"])
def test_a_constant_generic_argument(given):
    top = """const THREADS: u32 = 128;
        fn config<'a, E: Copy, const N: u32>(n: u32) -> LaunchConfig {
            LaunchConfig { grid_dim: (n.div_ceil(N), 1, 1), block_dim: (N, 1, 1), shared_mem_bytes: 0 } }"""
    body = f'let f = module.load_function("k")?; let cfg = config::<f32, {given}>(n as u32);'
    (launch,) = launches("a.rs", rust(body + LAUNCH, top))
    assert (launch.grid[0].text, launch.block[0].text) == ("ceil_div(n, 128)", "128")


@pytest.mark.parametrize(
    "code",
    [
        rust(
            "let f = load(&m)?;" + LAUNCH,
            'fn load(m: &M) -> Result<CudaFunction> { Ok(m.load_function("k")?) }',
        ),
        rust(
            'let f = get(&m, "k");' + LAUNCH,
            "fn get(m: &M, s: &str) -> CudaFunction { m.load_function(s).unwrap() }",
        ),
        rust(
            'go(&m.load_function("k")?, cfg);', f"fn go(f: &CudaFunction, cfg: LaunchConfig) {{ {LAUNCH} }}"
        ),
        rust("let f = m.load_function(NAME)?;" + LAUNCH, 'const NAME: &str = "k";'),
        rust(
            'let Some(f) = dev.get_func("m", "k") else { return Ok(()) }; unsafe { f.clone().launch(cfg, (n,)) }?;'
        ),
        rust('let f = dev.get_func("m", "k").unwrap(); unsafe { f.launch_async(cfg, (n,)) }?;'),
        """struct Other { f: CudaFunction }
           struct Ops { f: CudaFunction }
           fn other(m: &M) -> Other { Other { f: m.load_function("other").unwrap() } }
           impl Ops { fn new(m: &M) -> Result<Self> { let f = m.load_function("k")?; Ok(Self { f }) } }
           struct Model { ops: Arc<Ops> }
           impl Model { fn run(&self) { let f = &self.ops.f; let cfg = LaunchConfig::for_num_elems(1); """
        + LAUNCH
        + "} }",
    ],
)
def test_handles_are_followed(code):
    (launch,) = launches("a.rs", code)
    assert (launch.kernel, launch.block[0].constant, len(launch.arguments)) == ("k", 1024, 1)


def test_a_choice_of_kernel_decides_the_rest():
    body = """
        let (name, extra, threads) = match kind { Kind::A | Kind::B => ("ab", false, 32), Kind::C => ("c", true, 64),
            _ => bail!("no") };
        let f = dev.get_or_load_func(&kernel_name::<T>(name), &kernels::OPS)?;
        let cfg = LaunchConfig { block_dim: (threads, 1, 1), ..cfg };
        let mut b = f.builder();
        barg!(b, n, 1.0);
        if extra { layout.builder_arg(&mut b); }
        unsafe { b.launch(cfg) }?;"""
    found = {
        (f.kernel, f.module, f.block[0].text, len(f.arguments), f.certain)
        for f in launches("a.rs", rust(body))
    }
    assert found == {("ab_*", "OPS", "32", 2, True), ("c_*", "OPS", "64", 3, True)}


@pytest.mark.parametrize(
    "pushes",
    [
        "for x in xs { b.arg(x); }",
        "if wide { b.arg(&n); }",
        "push_all(&mut b);",
        "b.push_i32(1);",
        "more!(b);",
        "#[cfg(unix)] b.arg(&n);",
        "let c = b.arg(&n); c.arg(&n);",
        "xs.iter().for_each(|x| { b.arg(x); });",
    ],
)
def test_arguments_that_cannot_be_counted(pushes):
    body = f'let f = m.load_function("k")?; let mut b = s.launch_builder(&f); {pushes} unsafe {{ b.launch(cfg) }}?;'
    (launch,) = launches("a.rs", rust(body))
    assert (launch.kernel, launch.arguments) == ("k", None)


def test_branches_that_push_equally_many_are_counted():
    pushes = "b.arg(&n); if wide { b.arg(&1u64); } else { b.arg(&1u32); } b.arg(&n);"
    body = f'let f = m.load_function("k")?; let mut b = s.launch_builder(&f); {pushes} unsafe {{ b.launch(cfg) }}?;'
    (launch,) = launches("a.rs", rust(body))
    assert [argument.type and argument.type.scalar for argument in launch.arguments] == ["u64", None, "u64"]


def test_other_methods_named_launch_are_not_launches():
    assert (
        launches("a.rs", rust("graph.launch(stream)?; rocket.launch(a, b); c.builder().arg(1).launch(x);"))
        == []
    )


def test_a_launch_of_an_unknown_function_is_untraced():
    files = {"k.cu": 'extern "C" __global__ void k(size_t n) {}', "a.rs": rust("let f = table[n];" + LAUNCH)}
    found = project(files)
    assert [site.path for site in untraced_uses(found, find_kernels(found, "k")[0])] == ["a.rs"]


def test_cupy():
    files = {
        "pkg/kernels.py": "import cupy\nm = cupy.RawModule(code=S)\nscan = m.get_function('scan<float, 4>')\n",
        "pkg/run.py": """\
import numpy as np
from pkg.kernels import scan

def run(x, threads=128):
    assert x.size % 4 == 0
    args = (x, np.int32(x.size))
    scan(((x.size + threads - 1) // threads,), block=(threads, 2), args=args, shared_mem=threads * 4)

run(None, threads=64)
""",
    }
    (launch,) = launches_of(project(files), "scan")
    assert (launch.template_arguments, texts(launch.block)) == (("float", "4"), ["threads", "2", "1"])
    assert (launch.grid[0].text, texts(launch.conditions)) == (
        "(x_size + threads - 1) // threads",
        ["x_size % 4 == 0"],
    )
    assert [a.type and a.type.scalar for a in launch.arguments] == [None, "i32"]
    assert ([e.node.text for e in launch.shared_size.elements], launch.hints.values) == (
        ["4"],
        {"threads": (64,)},
    )


@pytest.mark.parametrize(
    "code",
    [
        "class A:\n    def __init__(self):\n        self.k = cp.RawKernel(S, name='k')\n"
        "    def run(self):\n        self.k((1,), (8,), (1,))\n",
        "def get():\n    return cp.RawKernel(S, 'k')\ndef run():\n    get()((1,), (8,), (1,))\n",
        "def run(kernel):\n    kernel((1,), (8,), (1,))\nrun(cp.RawKernel(S, 'k'))\n",
    ],
)
def test_cupy_handles_are_followed(code):
    (launch,) = launches("a.py", "import cupy as cp\nprint(1, 2, 3)\n" + code)
    assert (launch.kernel, launch.block[0].text) == ("k", "8")

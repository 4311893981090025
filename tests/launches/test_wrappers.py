"""Launches through a project's own loaders, caches, helpers and macros, and through configured ones."""

import pytest

from kernpatch import KernpatchError
from kernpatch.analysis.kernels import find_kernels
from kernpatch.analysis.launches import untraced_uses
from kernpatch.testing import assert_unchanged, run
from kernpatch.workspace.config import load_config
from support.launching import launches, project

STEP = "launch-contract"
GO = "unsafe { s.launch_builder(&f).arg(y).arg(&n).launch(cfg) }?;"
REGISTRY = "pub struct Registry { module: Arc<CudaModule>, seen: HashMap<String, CudaFunction> }\n"
TUPLES = """pub fn go<P>(&self, name: &str, cfg: LaunchConfig, params: P) -> Result<()> {
    unsafe { self.dev.get_func("m", name).unwrap().launch(cfg, params) } }"""


def kernel(parameters="float* y, int n", name="scale"):
    return f'extern "C" __global__ void {name}({parameters}) {{}}\n'


def caller(body):
    head = "pub fn run(r: &Registry, s: &CudaStream, y: &mut CudaSlice<f32>, n: i32, cfg: LaunchConfig)"
    return f"{head} -> Result<()> {{\n{body}\nOk(())\n}}\n"


def methods(code):
    return f"{REGISTRY}impl Registry {{ {code} }}\n"


def loader(body):
    return methods(f"pub fn kernel(&self, name: &str) -> Result<CudaFunction> {{ {body} }}")


LOADED = 'let f = r.kernel("scale")?; ' + GO
WRAPPED = {
    "cache": (
        loader(
            "if let Some(f) = self.seen.get(name) { return Ok(f.clone()); } self.module.load_function(name)"
        ),
        LOADED,
    ),
    "cache read back": (
        loader("""let mut seen = self.seen.lock().unwrap();
            if !seen.contains_key(name) { seen.insert(name.into(), self.module.load_function(name)?); }
            Ok(seen[name].clone())"""),
        LOADED,
    ),
    "entry": (
        loader(
            "Ok(self.seen.entry(name.into()).or_insert_with(|| self.module.load_function(name).unwrap()).clone())"
        ),
        LOADED,
    ),
    "loaded ahead": (loader("self.seen.get(name).cloned().ok_or(Missing)"), LOADED),
    "two levels": (
        loader(
            "match self.seen.get(name) { Some(f) => Ok(f.clone()), None => fetch(&self.module, name.into()) }"
        )
        + "fn fetch(m: &CudaModule, name: String) -> Result<CudaFunction> { m.load_function(&name) }",
        LOADED,
    ),
    "once": (
        'pub fn scale(m: &M) -> &\'static CudaFunction { F.get_or_init(|| m.load_function("scale").unwrap()) }',
        "let f = scale(m); " + GO,
    ),
    "another key": (
        'fn fill(map: &mut Map, m: &M) { map.insert("short", m.load_function("scale").unwrap()); }',
        'let f = &r.seen["short"]; ' + GO,
    ),
    "receiver of unknown type": (
        loader("self.module.load_function(name)")
        + "struct Other; impl Other { fn kernel(&self, name: &str) {} }",
        'let f = GLOBAL.lock().unwrap().kernel("scale")?; ' + GO,
    ),
    "tuple": (methods(TUPLES), 'r.go("scale", cfg, (y, n))?;'),
    "tuple and the name launch": (
        methods("""pub fn launch<P>(&self, name: &str, params: P) {
            unsafe { self.dev.get_func("m", name).unwrap().launch(LaunchConfig::for_num_elems(1), params) } }"""),
        'r.launch("scale", (y, n));',
    ),
    "struct around the handle": (
        """pub struct Kernel { f: CudaFunction }
        impl Kernel {
            pub fn new(m: &M, name: &str) -> Result<Self> { Ok(Self { f: m.load_function(name)? }) }
            pub fn start(&self, s: &CudaStream, y: &CudaSlice<f32>, n: i32, cfg: LaunchConfig) {
                unsafe { s.launch_builder(&self.f).arg(y).arg(&n).launch(cfg) }; } }""",
        'Kernel::new(m, "scale")?.start(s, y, n, cfg);',
    ),
    "builder from a helper": (
        methods("pub fn begin(&self, name: &str) -> LaunchArgs { self.s.launch_builder(&self.seen[name]) }"),
        'let mut b = r.begin("scale"); b.arg(y); b.arg(&n); unsafe { b.launch(cfg) }?;',
    ),
    "helper that pushes": (
        "pub fn both(b: &mut LaunchArgs, y: &CudaSlice<f32>, n: &i32) { b.arg(y).arg(n); }",
        'let f = m.load_function("scale")?; let mut b = s.launch_builder(&f); both(&mut b, y, &n);'
        "unsafe { b.launch(cfg) }?;",
    ),
    "closure that pushes": (
        methods("""pub fn with(&self, name: &str, cfg: LaunchConfig, fill: impl FnOnce(&mut LaunchArgs)) {
            let f = self.module.load_function(name).unwrap();
            let mut b = self.s.launch_builder(&f); fill(&mut b); unsafe { b.launch(cfg) }; }"""),
        'r.with("scale", cfg, |b| { b.arg(y).arg(&n); });',
    ),
    "macro": (
        """macro_rules! go { ($s:expr, $name:literal, $cfg:expr; $($arg:expr),* $(,)?) => {{
            let f = module().load_function($name)?; let mut b = $s.launch_builder(&f);
            $( b.arg($arg); )* unsafe { b.launch($cfg) } }}; }""",
        'go!(s, "scale", cfg; y, &n)?;',
    ),
    "macro that pushes": (
        "macro_rules! all { ($b:ident, $($arg:expr),*) => { $( $b.arg(&$arg); )* }; } // for a launch",
        'let f = m.load_function("scale")?; let mut b = s.launch_builder(&f); b.arg(y); all!(b, n);'
        "unsafe { b.launch(cfg) }?;",
    ),
    "raw addresses": (
        "",
        'let f = dev.get_func("m", "scale").unwrap(); let mut all = vec![y.as_kernel_param(), n.as_kernel_param()];'
        "unsafe { f.launch(cfg, &mut all) }?;",
    ),
}


@pytest.mark.parametrize("form", WRAPPED)
def test_a_mismatch_is_found_through_a_wrapper(form):
    wrapper, body = WRAPPED[form]
    files = {"k.cu": kernel(), "src/gpu.rs": wrapper, "src/lib.rs": caller(body)}
    clean = assert_unchanged(STEP, files)
    assert not (clean.findings or clean.remarks)
    found = project(files)
    assert untraced_uses(found, find_kernels(found, "scale")[0]) == []
    (finding,) = run(STEP, files | {"k.cu": kernel("float* y, int n, float by")}).findings
    assert "takes 3 and gets 2" in finding.message


def test_each_caller_of_a_wrapper_is_judged_alone():
    body = 'r.go("scale", cfg, (y,))?;\nr.go("scale", cfg, (y, n))?;\nr.go("scale", cfg, (y,))?;'
    result = run(STEP, {"k.cu": kernel(), "gpu.rs": methods(TUPLES), "lib.rs": caller(body)})
    assert [(it.path, it.line) for it in result.findings] == [("lib.rs", 2), ("lib.rs", 4)]


GENERIC = """
pub trait Op { const FNS: &'static [&'static str]; const WIDE: bool; }
impl Op for A { const FNS: &'static [&'static str] = &["a_fwd", "a_bwd"]; const WIDE: bool = false; }
macro_rules! op { (wide $T:ty, $name:tt) => {
    impl Op for $T { const FNS: &'static [&'static str] = &[concat!($name, "_fwd")]; const WIDE: bool = true; } }; }
op!(wide B<f32, 2>, "b");
op!(wide C, "c");
fn run<K: Op>(y: &CudaSlice<f32>, n: i32, cfg: LaunchConfig) {
    let f = dev.get_func("m", K::FNS[0]).unwrap();
    if n > 0 { unsafe { if K::WIDE { f.launch(cfg, (y, n, n)) } else { f.launch(cfg, (y, n)) } }; }
}
"""


def test_each_impl_of_a_trait_names_a_kernel():
    found = {(it.kernel, len(it.arguments), it.certain) for it in launches("a.rs", GENERIC)}
    assert found == {("a_fwd", 2, True), ("b_fwd", 3, True), ("c_fwd", 3, True)}


def test_each_use_of_a_macro_names_a_kernel():
    code = """macro_rules! make { ($T:ty, $name:tt) => { impl Op for $T { fn run(cfg: LaunchConfig) {
        unsafe { dev.get_func("m", $name).unwrap().launch(cfg, (1,)) }; } } }; }
        make!(f32, "a"); make!(f64, "b");"""
    assert [it.kernel for it in launches("a.rs", code)] == ["a", "b"]


def test_a_macro_whose_type_stands_in_angle_brackets():
    code = """macro_rules! make { ($Op:tt<$T:ty>, $name:tt) => { impl $Op for $T { fn run(cfg: LaunchConfig) {
        unsafe { dev.get_func("m", $name).unwrap().launch(cfg, (1,)) }; } } }; }
        make!(Pool<f32>, "a"); make!(Pool<Wide<f64> >, "b");"""
    assert [it.kernel for it in launches("a.rs", code)] == ["a", "b"]


def test_a_loader_of_several_names_is_not_guessed_at():
    wrapper = loader(
        'self.put(self.module.load_function("scale")?, self.module.load_function("b")?); self.last()'
    )
    (launch,) = launches("a.rs", wrapper + caller(LOADED))
    assert launch.kernel is None


@pytest.mark.parametrize("push", ["$( b.arg(&($arg as i32)); )*", "$( let x = $arg; b.arg(&x); )*"])
def test_a_repetition_that_is_not_followed_is_not_counted(push):
    macro = f"""macro_rules! go {{ ($f:expr, $($arg:expr),*) => {{{{
        let mut b = s.launch_builder($f); {push} unsafe {{ b.launch(cfg) }} }}}}; }}"""
    result = run(STEP, {"k.cu": kernel(), "a.rs": macro + caller('go!(&m.load_function("scale")?, y, n);')})
    assert (result.findings, ["cannot be counted" in it.message for it in result.remarks]) == ([], [True])


def test_a_launch_of_an_unknown_kernel_stays_visible():
    (launch,) = launches(
        "a.rs", "fn run() { let f = other::pick(); unsafe { s.launch_builder(&f).launch(size()) }; }"
    )
    assert launch.kernel is None


@pytest.mark.parametrize(
    ("wrapper", "path", "code"),
    [
        ("gpu::fetch(_, name)", "a.rs", caller('let f = gpu::fetch(r, "scale")?; ' + GO)),
        ("run_kernel(name, _, args)", "a.rs", 'fn f() { gpu.run_kernel("scale", 1, (y, n)); }'),
        ("launch!(_, name, *args)", "a.rs", 'fn f() { launch!(gpu, "scale", y, n); }'),
        ("launch(name, *args)", "a.py", 'import cupy, gpu\ngpu.launch("scale", y, n)\n'),
    ],
)
def test_configured_wrappers(wrapper, path, code):
    files = {"k.cu": kernel("float* y"), path: code}
    unaided = project(files)
    assert untraced_uses(unaided, find_kernels(unaided, "scale")[0])
    (finding,) = run(STEP, files | {"kernpatch.toml": f'wrappers = ["{wrapper}"]'}).findings
    assert (finding.path, "takes 1 and gets 2" in finding.message) == (path, True)


@pytest.mark.parametrize(
    "wrapper", ["load", "load(_)", "go(kernel)", "go(*args, name)", "go(name, name)", "go(nam)"]
)
def test_a_wrapper_that_cannot_be_read_is_an_error(wrapper, tmp_path):
    (tmp_path / "kernpatch.toml").write_text(f'wrappers = ["{wrapper}"]')
    with pytest.raises(KernpatchError, match="write a loader as"):
        load_config(tmp_path)


def test_a_cache_in_python():
    code = """import cupy
def get(name):
    if name not in CACHE:
        CACHE[name] = cupy.RawKernel(SOURCE, name)
    return CACHE[name]
get("scale")((1,), (32,), (y,))
"""
    (finding,) = run(STEP, {"k.cu": kernel(), "a.py": code}).findings
    assert finding.line == 6


@pytest.mark.parametrize(
    ("parameters", "call", "found"),
    [
        ("float* y, int n", "cudaLaunchKernel((void*)scale, 1, 32, args, 0, 0)", None),
        ("float* y, int n, int m", "cudaLaunchKernel((void*)scale, 1, 32, args, 0, 0)", "takes 3 and gets 2"),
        ("float* y", "cudaLaunchKernel((void*)scale, 1, 32, &args[0], 0, 0)", "takes 1 and gets 2"),
        ("float* y, size_t n", "cudaLaunchCooperativeKernel(scale, 1, 32, args)", "upper bytes are garbage"),
        (
            "int n, float* y",
            "cudaLaunchKernelExC(&config, (void*)scale, args)",
            "an address is read as a number",
        ),
        ("float* y, size_t n", "cudaLaunchKernelEx(&config, scale, y, n)", None),
    ],
)
def test_argument_arrays(parameters, call, found):
    host = f'#include "k.cuh"\nvoid run(float* y, int n) {{ void* args[] = {{&y, &n}}; {call}; }}\n'
    findings = assert_unchanged(STEP, {"k.cuh": kernel(parameters), "a.cu": host}).findings
    assert [(it.path, found in it.message) for it in findings[:1]] == [("a.cu", True)] * bool(found)

"""What Rust names mean, and that every codemod reads them alike."""

import re

import pytest

from kernpatch.analysis import rust
from kernpatch.testing import assert_rewrites, assert_unchanged, run
from support.launching import launches, project, texts
from support.marked import check
from support.widen import rewrites, stays


def marked(code, **others):
    """The project, and the nodes that follow each `§` in `a.rs`."""
    found = project({"a.rs": code.replace("§", ""), **others})
    offsets = (mark.start() - count for count, mark in enumerate(re.finditer("§", code)))
    return found, [found.document("a.rs").node_at(offset) for offset in offsets]


@pytest.mark.parametrize(
    "code",
    [
        "fn f(§x: u8) { let x = §x + 1; }",
        "fn f(x: u8) { let §x = 1; §x; }",
        "fn f(§x: u8) { { let x = 1; } §x; }",
        "fn f(§x: u8) { let Some(x) = o else { return §x }; }",
        "fn f(x: u8) { if let Some(§x) = o { §x } }",
        "fn f(§x: u8) { if let Some(x) = §x {} }",
        "fn f(§x: u8) { if let Some(x) = o {} else { §x } }",
        "fn f(§x: u8) { if let Some(x) = o {} else if §x > 0 {} }",
        "fn f(x: u8) { if let Some(§x) = o && §x > 0 {} }",
        "fn f(x: u8) { if a && let Some(§x) = o { §x } }",
        "fn f(x: u8) { while let Some(§x) = o { §x; } }",
        "fn f(§x: u8) { for x in §x {} }",
        "fn f(x: u8) { for (_, §x) in o { §x; } }",
        "fn f(x: u8) { match o { Some(§x) if §x > 0 => 1 } }",
        "fn f(§x: u8) { match o { Some(y) if x > y => §x } }",
        "fn f(§x: u8) { match o { Some(x) => 1, None => §x } }",
        "fn f(x: u8) { match o { S { §x, .. } => §x } }",
        "fn f(§x: u8) { match o { S { x: y } | m::x => §x } }",
        "fn f(x: u8) { g(|_, §x| §x); }",
        "fn f(x: u8) { g(|§x: u8| §x); }",
        "fn f(§x: u8) { g(|x| 1, |y| §x); }",
        "fn f(§x: u8) { let g: fn(x: u8) = h; S { §x } }",
        "fn f() { let (§B, T) = dims; assert!(§B > 0); }",
        "macro_rules! m { () => { let §x = 1; g(§x); } }",
    ],
)
def test_a_use_means_its_variable(code):
    _, (declared, use) = marked(code)
    assert rust.locals_at(use).resolved[use].node is declared
    assert rust.locals_at(use, only=use.text).resolved[use].node is declared


@pytest.mark.parametrize(
    "code",
    [
        "fn f(x: u8) { fn g() { §x; } }",
        "fn f(x: u8) { m::§x(); }",
        "fn f(x: u8) { §x!(); }",
        "fn f(x: u8) { 'x: loop { break '§x; } }",
        "fn f() { match o { Some(None) => §None } }",
        "fn f() { match o { F16 | F32 => §F32 } }",
    ],
)
def test_no_variable(code):
    _, (use,) = marked(code)
    assert use not in rust.locals_at(use).resolved


def test_a_wildcard_takes_its_place_in_a_tuple():
    _, (use,) = marked("fn f() { let (_, mut s): (u8, f32) = (1, 2.0); §s; }")
    declared, value = rust.declaration(use)
    assert (declared, value.text) == ("f32", "2.0")


@pytest.mark.parametrize(
    ("code", "paths"),
    [
        ("use a::{b::{C as T}, D}; fn f(x: §T) {}", ["a::b::C"]),
        ("use a::T::{self, D}; fn f(x: §T) {}", ["a::T"]),
        ("use a::T; fn f(x: §T) {} fn g() { use b::T; }", ["a::T"]),
        ("use a::T; fn g() { use b::T; let x: §T; }", ["b::T"]),
        ("use a::T; mod m { use super::T; fn f(x: §T) {} }", ["a::T"]),
        ("use a::T; mod m { struct T; fn f(x: §T) {} }", ["T"]),
        ("use a::U; type T = U<f32>; fn f(x: §T) {}", ["a::U"]),
        ("type T = U; type U = T; fn f(x: §T) {}", ["T"]),
        ("#[cfg(a)] use a::T; #[cfg(b)] use b::T; fn f(x: §T) {}", ["a::T", "b::T"]),
        ("impl<'a> Add for &'a mut T<u8> { fn f(x: §Self) {} }", ["T"]),
    ],
)
def test_paths(code, paths):
    _, (name,) = marked(code)
    assert rust.meanings(name.text, name) == paths


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("const N: u8 = 1; fn f() { const N: u8 = 2; §N; }", "2"),
        ("const N: u8 = 1; fn g() { const N: u8 = 2; } fn f() { §N; }", "1"),
        ("fn f() { §N; }", "7"),
        ("impl A for S { const N: u8 = 1; fn f() { Self§::N; } } impl B for S { const N: u8 = 2; }", "1"),
        (
            "impl A<u8> for S { const N: u8 = 1; } impl A<i8> for S { const N: u8 = 2; } fn f() { S§::N; }",
            "2",
        ),
        ("use crate::b::N as M; mod other { const M: u8 = 1; } fn f() { §M; }", "7"),
        ("use outside::M as N; fn f() { §N; }", None),
        ("mod other { const N: u8 = 1; } fn f() { §N; }", None),
    ],
)
def test_items(code, value):
    found, (name,) = marked(code, **{"b.rs": "pub const N: u8 = 7;"})
    item = rust.item(found, "const", name.text, name)
    assert (item and item.field("value").text) == value


def test_a_damaged_struct_is_read():
    code = 'fn f() { let c = LaunchConfig { a: 1, , }; m.load_function("k").builder().launch(c); }'
    assert [launch.kernel for launch in launches("a.rs", code)] == ["k"]


def test_a_renamed_crate_keeps_the_name_of_its_module():
    code = """use my_kernels as kernels;
        fn f(cfg: LaunchConfig) { unsafe { d.get_or_load_func("k", &kernels::CONV).builder().launch(cfg) }; }"""
    ptx = {"my-kernels/ptx.rs": 'pub const CONV: &str = include_str!("conv.ptx");'}
    assert [launch.module for launch in launches("a.rs", code, **ptx)] == ["CONV"]


@pytest.mark.parametrize(
    "around",
    [
        "if let Some(n) = o {} else { LAUNCH }",
        "match o { Some(n) => {} None => { LAUNCH } }",
    ],
)
def test_a_launch_does_not_see_the_variable_of_another_arm(around):
    launch = """let cfg = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (n, 1, 1), shared_mem_bytes: 0 };
        unsafe { s.launch_builder(&f).launch(cfg) };"""
    code = f'fn f() {{ let (n, f) = (64, m.load_function("k")); {around.replace("LAUNCH", launch)} }}'
    assert [found.block[0].constant for found in launches("a.rs", code)] == [64]


def test_the_guard_of_a_launch_reads_the_variable_of_its_arm():
    code = """fn f(rows: u32) { let (n, f) = (9, m.load_function("k"));
        let cfg = LaunchConfig::for_num_elems(rows);
        match rows { n if n > 4 => unsafe { s.launch_builder(&f).launch(cfg) }, _ => {} } }"""
    (launch,) = launches("a.rs", code)
    assert texts(launch.conditions) == ["rows > 4"]


@pytest.mark.parametrize(
    "body",
    [
        "let (_, mut s) = (1u8, 0«f32→f64»);\nfor &v in x { s += v«→ as f64»; }\ns«→ as f32»",
        "let mut s = 0«f32→f64»;\nfor &v in x { s += v«→ as f64»; }\n"
        "if let Some(s) = o { s } else { s«→ as f32» }",
    ],
)
def test_a_sum_is_widened_wherever_it_is_in_reach(body):
    rewrites(f"fn f(x: &[f32]) -> f32 {{\n{body}\n}}\n", function="f", language="rust")


def test_the_item_of_a_fold_is_no_sum():
    code = "fn f(x: &[f32]) -> f32 { x.iter().fold(0f32, |_, v| v + 1.0) }\n"
    stays(code, function="f", language="rust")


def test_an_import_in_another_function_does_not_change_a_tensor():
    code = """use candle_core::Tensor;
use candle_nn::ops::softmax_last_dim as soft;
fn f(x: &Tensor) -> Result<Tensor> { soft(&x.t()?⟦.contiguous()?⟧) }
fn g() { use other::soft; }
"""
    check("rust", code)


@pytest.mark.parametrize(
    "code",
    [
        "use cudarc::driver::OLD as Gpu;\nfn f(d: &Gpu) { d.STREAMalloc(1); }\n",
        "use cudarc::driver::OLD;\nmod tests { use super::OLD; fn f(d: &OLD) { d.STREAMalloc(1); } }\n",
        "use cudarc::driver::OLD as Raw;\nstruct CudaDevice(Raw);\nfn f(d: &CudaDevice) { d.alloc(1); }\n",
        "use cudarc::driver::OLD;\nfn f(d: &OLD) { if let Some(d) = a { d.alloc(1) } else { d.STREAMalloc(1) } }\n",
        "use cudarc::driver::OLD;\nfn f(d: &OLD) { if a && let Some(d) = b { d.alloc(1); } }\n",
        "use cudarc::driver::OLD;\nfn f(d: &OLD) { match a { n if d.ok() => d.STREAMalloc(n) } }\n",
        "use cudarc::driver::OLD;\nfn f(dev: &OLD, pool: &Pool) { pool.dev.alloc(1); }\n",
    ],
)
def test_only_cudarcs_device_is_upgraded(code):
    before = code.replace("OLD", "CudaDevice").replace("STREAM", "")
    after = code.replace("OLD", "CudaContext").replace("STREAM", "default_stream().")
    assert_rewrites("cudarc-upgrade", before, after)


def test_a_context_under_the_old_name_is_no_device():
    assert_unchanged(
        "cudarc-upgrade", "use cudarc::driver::CudaContext as CudaDevice;\nfn f(d: &CudaDevice) {}\n"
    )


def test_a_field_is_not_trusted_beside_a_wrapper():
    code = """use candle::CudaDevice;
struct Own { device: Arc<cudarc::driver::CudaDevice> }
fn f(storage: &Storage) { storage.device.htod_copy(v); }
"""
    assert ["may be a wrapper" in note.message for note in run("cudarc-upgrade", code).skipped] == [True]

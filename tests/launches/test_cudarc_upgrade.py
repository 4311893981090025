import pytest

from kernpatch.testing import assert_examples, assert_rewrites, assert_unchanged, run

STEP = "cudarc-upgrade"
STREAM = "dev.default_stream()"


def old(body):
    return f"""use cudarc::driver::CudaDevice;
fn run(dev: &Arc<CudaDevice>, x: &mut CudaSlice<f32>, h: &[f32], n: i32) {{
    {body}
}}
"""


def new(body):
    return old(body).replace("CudaDevice", "CudaContext")


def test_examples():
    assert_examples(STEP)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("dev.htod_sync_copy(h)?;", f"{STREAM}.clone_htod(h)?;"),
        ("dev.htod_sync_copy::<f32>(&h)?;", f"{STREAM}.clone_htod::<f32, _>(&h[..])?;"),
        ("dev.htod_copy(it.collect())?;", f"{STREAM}.clone_htod(&it.collect::<Vec<_>>())?;"),
        ("dev.htod_copy(h.into())?;", f"{STREAM}.clone_htod(&Vec::from(h))?;"),
        ("dev.dtoh_sync_copy_into(x, &mut v[1..])?;", f"{STREAM}.memcpy_dtoh(x, &mut v[1..])?;"),
        (
            "let d = dev.clone(); d.alloc_zeros(1)?;",
            "let d = dev.clone(); d.default_stream().alloc_zeros(1)?;",
        ),
        ("arena.alloc(1); dev.synchronize()?;", "arena.alloc(1); dev.synchronize()?;"),
        ("let dev = arena(); dev.alloc(1);", "let dev = arena(); dev.alloc(1);"),
        ("CudaBlas::new(dev.clone())?;", f"CudaBlas::new({STREAM})?;"),
        ("Comm::from_rank(dev, 0, 2, id)?;", f"Comm::from_rank({STREAM}, 0, 2, id)?;"),
        ("CudaDevice::count()?;", "CudaDevice::device_count()?;"),
        ("assert!(dev.dtod_copy(a, x).is_ok());", f"assert!({STREAM}.memcpy_dtod(a, x).is_ok());"),
        (
            "unsafe { f.clone().launch(c, (x, n)) }?;",
            f"unsafe {{ {STREAM}.launch_builder(&f).arg(x).arg(&n).launch(c) }}?;",
        ),
        (
            "unsafe { f.launch_on_stream(&s, c, (n + 1,)) }",
            "unsafe { s.launch_builder(&f).arg(&(n + 1)).launch(c).map(|_| ()) }",
        ),
        (
            "let p = (x, n);\n    unsafe { f.launch(c, p) }.unwrap();",
            f"unsafe {{ {STREAM}.launch_builder(&f).arg(x).arg(&n).launch(c) }}.unwrap();",
        ),
        (
            "let p = (x, n); let n = 0;\n    unsafe { f.launch(c, p) }?;",
            f"let p = (x, n); let n = 0;\n    unsafe {{ {STREAM}.launch_builder(&f).arg(p.0).arg(&p.1).launch(c) }}?;",
        ),
        (
            'dev.load_ptx(p, "m", &["k"])?; dev.get_func("m", "k").ok_or(E)?;',
            'let module = dev.load_module(p)?; module.load_function("k").ok().ok_or(E)?;',
        ),
    ],
)
def test_rewrites(before, after):
    assert_rewrites(STEP, old(before), new(after))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("unsafe { f.launch(c, &mut pointers) }?;", "not a tuple"),
        ("unsafe { f.launch(c, (other(),)) }?;", "a value or a reference"),
        ("unsafe { f.launch(c, (x, /* rows */ n)) }?;", "comment"),
        ("let two = CudaDevice::new(1)?; unsafe { f.launch(c, (n,)) }?;", "several devices"),
        ('dev.load_ptx(p, name, &["k"])?;', "name is computed"),
        ('dev.load_ptx(p, "m", &["k"])', "not a statement"),
        ('dev.load_ptx(p, "m", &["k"])?; }\nfn later() { dev.get_func("m", "k");', "looked up elsewhere"),
        ('dev.load_ptx(p, "m", &["k"])?; spawn(move || dev.get_func("m", "k"));', "looked up elsewhere"),
        ("CudaDevice::new_with_stream(0)?;", "new_stream"),
        ("let p = *x.device_ptr();", "guard"),
        ("Comm::from_devices(all)?;", "takes streams"),
        ("dev.cu_stream();", "no stream"),
        ("other().alloc_zeros(1);", "is a device"),
    ],
)
def test_refusals(body, reason):
    result = assert_rewrites(STEP, old(body), new(body))
    assert any(reason in note.message for note in result.skipped), result.skipped


def test_a_device_in_a_field_of_another_file():
    files = {
        "gpu.rs": "use cudarc::driver::CudaDevice;\npub struct Gpu { pub dev: Arc<CudaDevice> }\n",
        "a.rs": "fn f(gpu: &Gpu) { gpu.dev.alloc_zeros::<f32>(1); }\n",
    }
    after = {"gpu.rs": files["gpu.rs"].replace("CudaDevice", "CudaContext")}
    assert_rewrites(STEP, files, after | {"a.rs": files["a.rs"].replace(".alloc", ".default_stream().alloc")})


def test_wrappers_are_left_alone():
    assert_unchanged(STEP, "use candle::Device;\nfn f(d: &D) { d.memcpy_stod(h); }\n", refused="wrapper")
    assert_unchanged(
        STEP, "struct CudaDevice;\nfn htod_copy() {}\nfn f(d: &CudaDevice) { d.htod_copy(h); }\n"
    )


@pytest.mark.parametrize(("version", "count"), [('"0.13"', 1), ('{ version = "^0.9.1" }', 1), ('"0.19"', 0)])
def test_reminds_of_the_version(version, count):
    result = run(STEP, {"Cargo.toml": f"[dependencies]\ncudarc = {version}\n", "src/a.rs": old("")})
    assert len(result.remarks) == count


def test_candles_device_is_known_without_its_import():
    code = 'fn f(dev: &CudaDevice) { dev.htod_sync_copy(&v); dev.get_or_load_func("a", kernels::A); }\n'
    assert_unchanged(STEP, code, refused="may be a wrapper")

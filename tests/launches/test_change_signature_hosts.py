"""`change-signature` with cudarc, CuPy and Triton."""

import pytest

from support.signatures import (
    ADD,
    ADDED,
    KERNEL,
    PLAIN,
    REMOVED,
    SWAPPED,
    WIDENED,
    changes,
    host,
    refuses,
)


def rust(body):
    return f"""\
fn run(y: &mut CudaSlice<f32>, bias: &CudaSlice<f32>, n: i32, gain: f64, cfg: LaunchConfig) -> Result<()> {{
    let f = m.load_function("k")?;
    {body}
}}
"""


def built(pushes):
    return rust(f"let mut b = s.launch_builder(&f);\n    {pushes}\n    unsafe {{ b.launch(cfg) }}")


def cupy(arguments):
    return f'import cupy as cp\nk = cp.RawKernel(SOURCE, "k")\n\ndef run(y, n):\n    k((1,), (32,), {arguments})\n'


# Rust and CuPy


@pytest.mark.parametrize(
    ("kernel", "options", "code"),
    [
        (ADDED, ADD, rust("unsafe { f.launch(cfg, (y, n«¦, 1.0f32»)) }")),
        (
            ADDED,
            ADD,
            rust(
                "let p = (\n        y, // a\n        n, // b\n«¦        1.0f32,\n»    );\n"
                "    unsafe { f.launch(cfg, p) }"
            ),
        ),
        (ADDED, ADD, rust("unsafe { s.launch_builder(&f).arg(y).arg(&n)«¦.arg(&1.0f32)».launch(cfg) }")),
        (ADDED, ADD, built("b.arg(y)\n        .arg(&n)«¦\n        .arg(&1.0f32)»;")),
        (ADDED, ADD, built("b.arg(y);\n    b.arg(&n); // size«¦\n    b.arg(&1.0f32);»")),
        (ADDED, ADD, built("barg!(b, y, n«¦, 1.0f32»);")),
        (ADDED, ADD, built("b.arg(y);\n    info.builder_arg(&mut b);«¦\n    b.arg(&1.0f32);»")),
        (
            ADDED,
            ADD,
            built(
                "b.arg(y);\n    if n > 0 { b.arg(&n);«¦ b.arg(&1.0f32);» } else { b.arg(&0);«¦ b.arg(&1.0f32);» }"
            ),
        ),
        (
            ADDED,
            ADD | {"value": "gain"},
            built("b.arg(y);\n    «¦let by_arg = gain as f32;\n    »b.arg(&n);«¦\n    b.arg(&by_arg);»"),
        ),
        (ADDED, ADD | {"rust_value": "self.by"}, built("b.arg(y).arg(&n)«¦.arg(&self.by)»;")),
        (
            KERNEL % "float* y, int n«¦, float* b»",
            {"add": "float* b", "value": "bias"},
            built("b.arg(y).arg(&n)«¦.arg(bias)»;"),
        ),
        (
            KERNEL % "float* y, int n«¦, float* b»",
            {"add": "float* b", "value": "nullptr"},
            built("b.arg(y).arg(&n)«¦.arg(&0usize)»;"),
        ),
        (REMOVED, {"remove": "n"}, rust("unsafe { f.launch(cfg, (y,« n¦»)) }")),
        (REMOVED, {"remove": "n"}, built("b.arg(y)«\n        .arg(&n)¦»;")),
        (REMOVED, {"remove": "n"}, built("b.arg(y);«\n    barg!(b, n);¦»")),
        (REMOVED, {"remove": "n"}, built("barg!(b, y«, n¦»);")),
        (SWAPPED, {"order": "n,y"}, built("b.arg(«y¦&n»).arg(«&n¦y»);")),
        (SWAPPED, {"order": "n,y"}, built("«b.arg(y);\n    barg!(b, n);¦barg!(b, n);\n    b.arg(y);»")),
        (WIDENED, {"retype": "n:size_t"}, rust("unsafe { f.launch(cfg, (y, n«¦ as usize»)) }")),
        (
            WIDENED,
            {"retype": "n:size_t"},
            built("b.arg(y);\n    «¦let n_usize = n as usize;\n    »b.arg(&n«¦_usize»);"),
        ),
    ],
)
def test_cudarc(kernel, options, code):
    changes({"k.cu": kernel, "a.rs": code}, **options)


def test_only_this_kernels_callers_of_a_wrapper_change():
    wrapper = """macro_rules! go { ($name:expr, $($x:expr),*) => {{ let f = m.load_function($name)?;
    let mut b = s.launch_builder(&f); $( b.arg($x); )* unsafe { b.launch(cfg) } }}; }
fn run() { go!("k", y, &n«¦, &1.0f32»); go!("other", y, &n); }
"""
    changes({"k.cu": ADDED + PLAIN.replace(" k(", " other("), "a.rs": wrapper}, **ADD)


@pytest.mark.parametrize(
    ("code", "options", "reason"),
    [
        (built("for x in xs { b.arg(x); }"), ADD, "a.rs:5: the arguments of this launch cannot be counted"),
        (built("b.arg(y);"), ADD, "passes 1 where it takes 2"),
        ('fn run() { gpu.run_kernel("k", (y, n)); }', ADD, "a.rs:1: `k` is named here"),
        (rust("keep(f)"), ADD, "is loaded here"),
        (built("b.arg(y);\n    let n = 2;\n    b.arg(&n);"), {"order": "n,y"}, "stands between"),
        (built("b.arg(y).arg(&n);"), {"add": "half by", "value": "1"}, "set `rust_value`"),
        (built("b.arg(y).arg(&n);"), {"add": "int by", "value": "1.5"}, "is no `int`"),
        (rust("let p: (&Y, i32) = (y, n);\n    unsafe { f.launch(cfg, p) }"), ADD, "spelled out"),
    ],
)
def test_one_launch_that_cannot_follow_stops_all(code, options, reason):
    refuses({"k.cu": PLAIN + host("k<<<1, 1>>>(y, n);"), "a.rs": code}, reason, **options)


@pytest.mark.parametrize(
    ("kernel", "options", "arguments"),
    [
        (ADDED, ADD, "(y, n«¦, cp.float32(1.0)»)"),
        (ADDED, ADD | {"value": "1 / n"}, "args=[y, n«¦, cp.float32(1 / n)»]"),
        (REMOVED, {"remove": "n"}, "(y,« cp.int32(n)¦»)"),
        (SWAPPED, {"order": "n,y"}, "(«y, cp.int32(n)¦cp.int32(n), y»)"),
        (WIDENED, {"retype": "n:size_t"}, "(y, «n¦cp.uint64(n)»)"),
    ],
)
def test_cupy(kernel, options, arguments):
    changes({"k.cu": kernel, "a.py": cupy(arguments)}, **options)


# Triton


def triton(parameters, launch, top="", body="tl.store(y, 0)"):
    return f"""\
import triton
import triton.language as tl
{top}
@triton.jit
def k({parameters}):
    {body}

def run(y, n, rest):
    {launch}
"""


@pytest.mark.parametrize(
    ("options", "parameters", "launch"),
    [
        (ADD, "y, n«¦, by»", "k[(1,)](y, n«¦, 1.0», num_warps=4)"),
        (ADD, "y, n, B: tl.constexpr«¦, by»", "k[(1,)](y, n, B=8«¦, by=1.0», num_warps=4, **rest)"),
        (ADD | {"after": "y"}, "y, «¦by, »n", "k[(1,)](y, «¦1.0, »n)"),
        (ADD, "y, n«¦, by»", "tl.k(y)\ndef other():\n    k = make()\n    k(y)"),
        (ADD, "y, n«¦, by»", "k[(1,)](*rest«¦, by=1.0»)"),
        (ADD, "y, n«¦, by»", "go = k[(1,)]\n    go(y, n«¦, 1.0»)\n    k.warmup(y, n«¦, 1.0», grid=(1,))"),
        ({"add": "B: tl.constexpr = 4"}, "y, n«¦, B: tl.constexpr = 4»", "k[(1,)](y, n)"),
        ({"remove": "n"}, "y«, n¦»", "k[(1,)](y«, n¦»)\n    wrap_triton(k)[(1,)](«n=1, ¦»y=y)"),
        (
            {"order": "n,y"},
            "«y, n¦n, y»",
            "k[(1,)](«y, n¦n, y»)\n    k[(1,)](«¦y=»y, n=n)\n    k[(1,)](n=n, y=y)",
        ),
        ({"rename": "n:m"}, "y, «n¦m»", "k[(1,)](y, n)\n    k[(1,)](y, «n¦m»=n)"),
        ({"retype": "n:int64_t"}, "y, n«¦: tl.int64»", "k[(1,)](y, n)"),
    ],
)
def test_triton_launches(options, parameters, launch):
    changes({"a.py": triton(parameters, launch)}, **options)


def test_triton_settings():
    top = """def configs():
    return [triton.Config({"«B¦TILE»": b}) for b in (1, 2)] + [triton.Config(dict(«B¦TILE»=4))]

@triton.autotune(configs=configs(), key=["n"])
@triton.heuristics({"EVEN": lambda args: args["n"] % args['«B¦TILE»'] == 0})"""
    launch = 'grid = lambda meta: (n // meta["«B¦TILE»"],)\n    k[grid](y, n)\n    print("B")'
    changes({"a.py": triton("y, n, «B¦TILE», EVEN", launch, top, "tl.arange(0, «B¦TILE»)")}, rename="B:TILE")
    refuses({"a.py": triton("y, n, B, EVEN", launch, top)}, "`n` is still used", remove="n")
    top = '@triton.autotune(configs=C, key=[«"n", ¦»"m"])\n@triton.heuristics({«"n": lambda args: 1¦»})'
    changes({"a.py": triton("y, «n, ¦»m", "k[(1,)](y, m=1)", top)}, remove="n")


def test_triton_in_other_files():
    changes(
        {
            "pkg/a.py": triton("y«¦, by»", "pass").replace("@triton.jit\n", "") + "k = triton.jit(k)\n",
            "pkg/b.py": "from .a import k as first\nfrom . import a\nfirst[g](y«¦, 1.0»)\na.k[g](y«¦, 1.0»)\n",
            "pkg/d.py": "import torch\ntorch.k(y)\nthing.k(y)\ndef f():\n    k = make()\n    k(y)\n",
            "pkg/c.py": "from other import k\nk[g](y)\n",
            "other.py": "def k(y): ...\n",
        },
        **ADD,
    )


@pytest.mark.parametrize(
    ("options", "launch", "top", "reason"),
    [
        (ADD, "table = {1: k}", "", "a.py:9: it is named here"),
        (ADD, "f = k if n else other\n    f[(1,)](y, n)", "", "may start `other` too"),
        ({"remove": "n"}, "k[(1,)](*rest)", "", "`*` list"),
        ({"rename": "n:m"}, "k[(1,)](y, **rest)", "", "`**` mapping"),
        ({"order": "n,y"}, "k[(1,)](rest.pop(), rest.pop())", "", "depend on their order"),
        (
            {"rename": "n:m"},
            "pass",
            'KEY = ["n"]\nother = tune(KEY)\n@triton.autotune(C, key=KEY)',
            "used here too",
        ),
    ],
)
def test_triton_refusals(options, launch, top, reason):
    refuses({"a.py": triton("y, n", launch, top)}, reason, **options)


def test_a_python_launcher_that_takes_star_args():
    launcher = """\
import cupy as cp
def launch(name, *args, blocks=1):
    cp.RawModule(code=SOURCE).get_function(name)((blocks,), (32,), args)
"""
    user = 'from gpu import launch\ndef run(y, n):\n    launch("k", %s, blocks=2)\n'
    changes({"k.cu": SWAPPED, "gpu.py": launcher, "a.py": user % "«y, n¦n, y»"}, order="n,y")
    changes({"k.cu": REMOVED, "gpu.py": launcher, "a.py": user % "y«, n¦»"}, remove="n")
    files = {"k.cu": PLAIN, "gpu.py": launcher, "a.py": user % "y, n", "b.py": user % "*y"}
    refuses(files, "b.py:3", order="n,y")

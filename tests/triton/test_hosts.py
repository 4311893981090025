"""Changes around a launch that leave the kernel's own text alone. None of them may pass unseen."""

import pytest

from kernpatch.validate.select.variants import Routes, Wanted

SCALE = """
@triton.jit
def scale(x, y, n, s, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, mask=at < n) * s, mask=at < n)

def packed(function):
    return lambda x: function(x.contiguous())

def run(x, s=2.0):
    y, n = torch.empty_like(x), x.numel()
    pass
    scale[(triton.cdiv(n, 64),)](x, y, n, s, BLOCK=64)
"""
LOOPED = SCALE.replace("pass\n", "for i in range(4):\n    ")


@pytest.fixture
def judged(jits):
    def made(before, after):
        assert before != after
        (kernel,) = jits(before, after).reached()
        routes = Routes(kernel, {})
        return routes, routes.variant(routes.all[0], Wanted())

    return made


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("pass", "x = (x * 2).contiguous()"),
        ("pass", "y = y[1:]"),
        ("pass", "x.mul_(2)"),
        ("pass", "x.view(-1).mul_(2)"),
        ("pass", "torch.mul(x, 2, out=x)"),
        ("pass", "x = x.half().to(y.dtype)"),
        ("x = x.contiguous()", "x = x.t().contiguous()"),
        ("x = torch.roll(x, 1)", "x = torch.roll(x, -1)"),
        ("x = x.abs() * 2; x = x + 1", "x = x.abs() * 3; x = x + 1"),
    ],
)
def test_other_data_is_no_pass(judged, old, new):
    assert judged(SCALE.replace("pass", old), SCALE.replace("pass", new))[1].obscure


@pytest.mark.parametrize(
    ("before", "old", "new"),
    [
        (SCALE, "s=2.0", "s=3.0"),
        (SCALE.replace("def run", "@packed\ndef run"), "@packed\n", ""),
        (LOOPED, "range(4)", "range(3)"),
        (LOOPED.replace("n, s, BLOCK=", "n, i * 1.0, BLOCK="), "i * 1.0", "i * 2.0"),
    ],
)
def test_what_one_launch_cannot_show_is_no_pass(judged, before, old, new):
    assert judged(before, before.replace(old, new))[1].obscure


@pytest.mark.parametrize(
    "new", ["x = x.clone()", "x = x.contiguous()", "print(x)", "logger.debug('%s', x.shape)", "z = x; x = z"]
)
def test_the_same_data_is_no_doubt(judged, new):
    routes, variant = judged(SCALE, SCALE.replace("pass", new))
    assert (routes.obscure, routes.broken, variant.obscure) == (None, None, None)


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("n, s, BLOCK=", "n, BLOCK=", "gets no `s`"),
        ("BLOCK=64", "BLOCK=64, foo=1", "has no parameter `foo`"),
        ("s, BLOCK=64", "s, 64, 1", "too many"),
        ("s, BLOCK=64", "s, 64, BLOCK=64", "twice"),
        ("tl.constexpr)", "tl.constexpr, Z: tl.constexpr)", "gets no `Z`"),
    ],
)
def test_a_launch_that_python_refuses_is_broken(judged, old, new, why):
    assert why in judged(SCALE, SCALE.replace(old, new))[0].broken


def test_a_launch_that_is_gone_is_no_pass(judged):
    routes, _ = judged(SCALE, SCALE.replace("scale[(triton.cdiv(n, 64),)](x, y, n, s, BLOCK=64)", "pass"))
    assert "`run` no longer launches it" in routes.obscure


def test_infinity_is_a_constant(judged):
    after = SCALE.replace("n, s, BLOCK=64", "n, -math.inf, BLOCK=min(64, float('inf'))")
    variant = judged(SCALE, after)[1]
    assert "inf" not in variant.variables and float(variant.after.scalars["s"]) == float("-inf")


KERNEL = SCALE.partition("def packed")[0]


@pytest.mark.parametrize(
    ("host", "old", "new"),
    [
        (
            "class A:\n  def grid(self, n):\n    return (triton.cdiv(n, 64),)\n"
            "  def run(self, x, n):\n    scale[self.grid(n)](x, x, n, 1.0, 64)",
            "triton.cdiv(n, 64)",
            "n // 64",
        ),
        (
            "def launch(kernel, x, n):\n  kernel[(n,)](x, x, n, 1.0, 64)\n"
            "def run(x, n):\n  launch(scale, x, n + 1)",
            "n + 1",
            "n + 2",
        ),
        (
            "SIZES = []\nfor it in (32,):\n  SIZES.append(it)\n"
            "def run(x, n):\n  scale[(n,)](x, x, n, 1.0, SIZES[0])",
            "(32,)",
            "(16,)",
        ),
    ],
)
def test_a_launch_is_reached_through_what_it_uses(judged, host, old, new):
    variant = judged(KERNEL + host, KERNEL + host.replace(old, new))[1]
    assert variant.before.launch != variant.after.launch


def test_a_class_may_hold_the_kernel(judged):
    held = "class A:\n    @staticmethod" + KERNEL.replace("\n", "\n    ")
    held += "def run(self, x, n):\n        self.scale[(n,)](x, x, n, 1.0, 64)"
    assert judged(held, held.replace("(n,)", "(n - 1,)"))[1].after.grid[0] == "n - 1"


@pytest.mark.parametrize("names", ["from .shim import tl, triton", "from .shim import tl, jit"])
def test_triton_may_come_through_a_module_of_the_project(jits, names):
    text = names + KERNEL.replace("@triton.jit", "@jit" if "jit" in names else "@triton.jit")
    files = {
        "p/shim.py": "import triton\nimport triton.language as tl\nfrom triton import jit",
        "p/k.py": text,
    }
    assert [it.name for it in jits(files, files | {"p/k.py": text.replace("* s", "+ s")}).reached()] == [
        "scale"
    ]


def test_a_tensor_gets_axes_before_and_after_the_one_that_is_picked(judged):
    host = """
def run(x, dim):
    dim %= x.ndim
    rows, inner = math.prod(x.shape[:dim]), math.prod(x.shape[dim + 1 :])
    scale[(1,)](x, x, rows, inner, 64)
"""
    scalars = judged(KERNEL + host, KERNEL.replace("* s", "+ s") + host)[1].after.scalars
    assert "1" not in (scalars["n"], scalars["s"])


def test_a_configuration_that_tells_two_constexprs_apart_is_wanted(judged):
    configs = ", ".join(
        f"triton.Config({{'BLOCK': {a}, 's': {b}}})" for a, b in ((16, 16), (16, 32), (32, 32))
    )
    tuned = f"@triton.autotune([{configs}], key=[])" + KERNEL + "def run(x, n):\n  scale[(n,)](x, x, n)"
    routes, _ = judged(tuned, tuned.replace("(0) * BLOCK", "(0) * s"))
    assert 1 in {it.config for it in routes.wanted()}


def test_a_counter_that_the_host_zeroes_starts_at_zero(judged):
    counting = SCALE.replace("    at =", "    tl.atomic_add(x, 1)\n    at =")
    counting = counting.replace("pass", "x = torch.zeros(n, dtype=torch.int32)")
    assert judged(counting, counting.replace("* s", "+ s"))[1].counters == {"x"}


def test_a_tensor_that_defaults_to_none_is_given_if_the_kernel_needs_it(judged):
    host = "def run(y, n, x=None):\n    scale[(1,)](x, y, n, 1.0, 64)"
    assert "x" in judged(KERNEL + host, KERNEL.replace("* s", "+ s") + host)[1].after.tensors


def test_a_tensor_gets_an_axis_for_the_grid(judged):
    host = "def run(x):\n    scale[(math.prod(x.shape[: x.ndim - 1]),)](x, x, x.shape[0], 1.5, 64)"
    assert judged(KERNEL + host, KERNEL.replace("* s", "+ s") + host)[1].after.grid[0] != "1"

"""What is read from the Python around a launch. Nothing is compiled."""

import random

import pytest

from kernpatch.model.arithmetic import evaluate
from kernpatch.validate.select.variants import Routes, Wanted
from kernpatch.validate.triton.host.formulas import simplified

ROWS = """
@triton.jit
def rows(x, y, x_stride, y_stride, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    value = tl.load(x + tl.program_id(0) * x_stride + at, mask=at < n)
    tl.store(y + tl.program_id(0) * y_stride + at, value, mask=at < n)
"""
LAUNCH = """
def run(x):
    y = torch.empty_like(x)
    rows[(x.shape[0],)](x, y, x.stride(0), y.stride(0), x.shape[1], BLOCK=triton.next_power_of_2(x.shape[1]))
"""


@pytest.fixture
def routes(jits):
    return lambda text: Routes(jits(text).defined_in("k.py")[0], {})


@pytest.fixture
def variant(routes):
    def first(text, wanted=None):
        found = routes(text)
        return found.variant(found.all[0], wanted or Wanted())

    return first


def constexprs(variant):
    return dict(variant.after.signature.constexprs)


def test_a_size_keeps_the_range_of_its_tile(variant):
    found = variant(ROWS + LAUNCH)
    assert found.after.grid == ("x_dim0", "1", "1")
    permitted = [n for n in range(1, 200) if all(evaluate(it, {"x_dim1": n}) for it in found.conditions)]
    block = constexprs(found)["BLOCK"]
    assert permitted == list(range(block // 2 + 1, block + 1))


def test_an_input_may_be_padded_and_a_new_tensor_is_not(variant):
    scalars = variant(ROWS + LAUNCH).after.scalars
    values = {"x_dim1": 40, "is_strided": 1}
    assert evaluate(scalars["x_stride"], values) > evaluate(scalars["y_stride"], values) == 40


@pytest.mark.parametrize("line", ["x = x.contiguous()", "assert x.is_contiguous()"])
def test_a_contiguous_input_is_not_padded(variant, line):
    assert (
        variant(ROWS + LAUNCH.replace("    y =", f"    {line}\n    y =")).after.scalars["x_stride"]
        == "x_dim1"
    )


def test_a_stride_that_serves_two_tensors_is_not_padded(variant):
    assert "is_strided" not in variant(ROWS.replace("* y_stride", "* x_stride") + LAUNCH).variables


def test_an_axis_that_the_host_never_asks_for_is_as_long_as_the_kernel_needs(variant):
    found = variant(ROWS + "def run(x, y):\n    rows[(len(x),)](x, y, x.stride(0), y.stride(0), 50, 64)")
    assert evaluate(found.after.scalars["y_stride"], {"is_strided": 0}) >= 50


def test_asserts_are_met(variant):
    found = variant(
        ROWS
        + """
def run(x, y):
    assert x.ndim == 3 and x.dtype == torch.bfloat16
    assert x.shape[-1] == y.shape[-1]
    if x.shape[-1] not in {16, 128}:
        raise ValueError
    rows[(x.shape[0],)](x, y, x.stride(0), y.stride(0), x.shape[2], BLOCK=y.shape[-1])
"""
    )
    assert constexprs(found)["BLOCK"] in (16, 128) and found.after.scalars["n"] == str(
        constexprs(found)["BLOCK"]
    )
    assert found.after.signature.arguments[0].dtype == "bfloat16"


def test_helpers_loops_and_keyword_mappings_are_followed(variant):
    found = variant(
        ROWS
        + """
WARPS = {"few": 2}
def settings(n):
    block = 8
    while block < n:
        block *= 2
    return dict(BLOCK=block, num_warps=WARPS["few"])
def run(x):
    *_, n = x.shape
    rows[lambda meta: (x.numel() // meta["n"],)](x, x, n, n, n, **settings(n))
"""
    )
    assert constexprs(found)["BLOCK"] >= found.variables["x_dim0"][1] > 1
    assert found.after.signature.num_warps == 2


def test_backward_gets_what_forward_saved(variant):
    found = variant(
        ROWS
        + """
class Op(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.block = 2 * triton.next_power_of_2(x.shape[1])
        ctx.save_for_backward(x)
        return torch.empty_like(x)

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        rows[(len(grad),)](x, grad, x.stride(0), grad.stride(0), grad.shape[1], ctx.block)
"""
    )
    assert (
        found.after.scalars["n"] == "x_dim1"
        and constexprs(found)["BLOCK"] >= 2 * found.variables["x_dim1"][1]
    )


def test_the_first_and_the_largest_configuration_are_wanted_in_each_float(routes):
    tuner = (
        "@triton.autotune([triton.Config({'BLOCK': b}, num_warps=b // 32) for b in (64, 256, 128)], key=[])"
    )
    found = routes(tuner + ROWS + LAUNCH.replace(", BLOCK=triton.next_power_of_2(x.shape[1])", ""))
    variants = [found.variant(found.all[0], it) for it in found.wanted()]
    assert [(it.element, constexprs(it)["BLOCK"], it.after.signature.num_warps) for it in variants] == [
        ("float32", 64, 2),
        ("float16", 256, 8),
        ("bfloat16", 64, 2),
    ]


def test_each_way_that_a_constexpr_can_go_is_found(routes):
    found = routes("""
@triton.heuristics({"HAS_BIAS": lambda args: args["bias"] is not None})
@triton.jit
def k(x, bias, MODE: tl.constexpr, HAS_BIAS: tl.constexpr):
    if HAS_BIAS:
        tl.store(x, tl.load(bias))
    if MODE == "relu":
        tl.store(x, 0)
    elif MODE == "one":
        tl.store(x, 1)

def run(x, bias=None, mode="none"):
    k[(1,)](x, bias, mode)
""")
    seen = [constexprs(found.variant(it, Wanted())) for it in found.all]
    assert {it["MODE"] for it in seen} == {"none", "relu", "one"}
    assert {(it["HAS_BIAS"], "bias" in it) for it in seen} == {(False, True), (True, False)}


def test_types_follow_from_use(variant):
    found = variant("""
@triton.jit
def k(x, which, limits, slope, n):
    at = tl.arange(0, 32)
    row = x + tl.load(which) * n + at
    tl.store(row, tl.load(row) * slope, mask=at < tl.load(limits))

def run(x, which, limits, slope, n):
    k[(1,)](x, which, limits, slope, n)
""")
    assert [it.dtype for it in found.after.signature.arguments] == [
        "float32",
        "int32",
        "int32",
        "float32",
        "int32",
    ]


@pytest.mark.parametrize(
    "code",
    [
        "open(r'{0}', 'w').close()",
        "__import__('os').system('touch {0}')",
        "import os; os.system('touch {0}')",
        "[].__class__.__base__.__subclasses__()",
        "while True: pass",
        "big = [0] * 10**9; more = 'a' * 10**9; most = 9 ** 9 ** 9",
        "run(x)",
        "for i in range(10**12): pass",
    ],
)
def test_a_wrapper_is_read_and_never_run(variant, tmp_path, code):
    found = variant(ROWS + LAUNCH.replace("    y =", f"    {code.format(tmp_path / 'marker')}\n    y ="))
    assert found.after.grid and not list(tmp_path.iterdir())


def test_a_simplified_formula_has_the_same_values():
    rng = random.Random(1)

    def formula(depth):
        if not depth:
            return rng.choice(["a", "b", "1", "2", "6"])
        left, right = formula(depth - 1), formula(rng.randrange(depth))
        return rng.choice(
            [
                "({} + {})",
                "({} - {})",
                "({} * {})",
                "({} // (1 + abs({})))",
                "max({}, {})",
                "({} * a // a + {})",
            ]
        ).format(left, right)

    for text in (formula(4) for _ in range(200)):
        values = {"a": rng.randint(1, 9), "b": rng.randint(-9, 9)}
        assert evaluate(simplified(text), values) == evaluate(text, values), text
    assert simplified("(1 + 0) * b * a // a") == "b"

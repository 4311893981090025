import pytest

from kernpatch import KernpatchError, testing
from support.marked import STEP, cases, check

RUST = "use candle_core::{Result, Tensor};\n"

DIRECTED_RUST = """
--- a borrowed parameter
fn f(x: &Tensor) -> Result<Tensor> {
    ⟦let x = &x.contiguous()?;
    ⟧fused(x)
}
fn g(x: &Tensor) -> Result<Tensor> { fused(x) }
--- an owned parameter
fn f(mut x: Tensor) -> Result<Tensor> {
    ⟦x = x.contiguous()?;
    ⟧fused(&x)
}
--- a local
fn f(a: &Tensor) -> Result<Tensor> {
    let x = load(a)?⟦.contiguous()?⟧;
    fused(&x)
}
--- part of a tuple
fn f(a: &Tensor) -> Result<Tensor> {
    let (x, state) = step(a)?;⟦
    let x = x.contiguous()?;⟧
    fused(&x)
}
--- the one that a consumer reads
fn f(x: &Tensor, w: &Tensor) -> Result<Tensor> {
    let x = encode(x)?⟦.contiguous()?⟧;
    x.matmul(w)
}
--- known to be contiguous
fn f(a: &Tensor) -> Result<Tensor> {
    let x = a.exp()?;
    fused(&x)
}
--- written | writes through it
fn f(x: &Tensor) -> Result<()> { x.zero_set() }
"""

DIRECTED_PYTHON = """
--- a parameter
def f(x, out):
    ⟦x = x.contiguous()
    ⟧kernel[(1,)](x, out, x.stride(0))
--- a local
def f(a):
    x = load(a)⟦.contiguous()⟧
    return fused(x)
--- written | writes through it
def f(x):
    x[0] = 1
"""


def test_examples():
    testing.assert_examples(STEP)


@pytest.mark.parametrize(("code", "finding"), cases(DIRECTED_RUST))
def test_variables_in_rust(code, finding):
    check("rust", RUST + code, finding=finding, function="f", variables=["x"])


@pytest.mark.parametrize(("code", "finding"), cases(DIRECTED_PYTHON))
def test_variables_in_python(code, finding):
    check("python", "import torch\n" + code, finding=finding, function="f", variables=["x"])


def test_variables_settle_what_a_callee_hides():
    code = "void f(at::Tensor x) {\n    ⟦auto x_contig = x.contiguous();\n    ⟧hidden(x⟦_contig⟧.data_ptr());\n}\n"
    check("cuda", code, function="f", variables="x")


def test_a_variable_that_is_not_there_or_may_be_none():
    code = "import torch\ndef f(x, mask=None):\n    return fused(x, mask)\n"
    for name, reason in (("fused", "has no variable"), ("mask", "may hold no tensor")):
        testing.assert_unchanged(
            STEP, code, refused=reason, language="python", function="f", variables=[name]
        )


def test_function_keeps_the_copy_inside_it():
    code = """\
fn turn(x: &Tensor) -> Result<Tensor> { x.t() }
fn f(x: &Tensor) -> Result<Tensor> { candle_nn::ops::softmax_last_dim(&turn(x)?⟦.contiguous()?⟧) }
fn g(x: &Tensor) -> Result<Tensor> { candle_nn::ops::softmax_last_dim(&turn(x)?) }
"""
    check("rust", RUST + code, function="f")


def test_reshape():
    before = "import torch\ndef f(x):\n    return x.t().view(-1), x.view(-1)\n"
    step = {"codemod": STEP, "with": {"reshape": True}, "expect": 1}
    testing.assert_rewrites(step, before, before.replace("t().view", "t().reshape"), language="python")


def test_reshape_would_lose_a_write_too():
    check("python", "import torch\ndef f(x):\n    x.t().view(-1).zero_()\n", finding="writes", reshape=True)


def test_a_recipe_extends_the_tables():
    code = """\
fn f(x: &Tensor, layer: &dyn QuantMethod) -> Result<Tensor> {
    let a = my_ops::window(x)?⟦.contiguous()?⟧;
    let b = my_ops::fused(&x.t()?, &a)?;
    let c = layer.forward(&passes(&b.t()?⟦.contiguous()?⟧)?)?;
    my_ops::fused(x, &my_ops::pack(&c.t()?)?)
}
"""
    tables = {
        "producers": {"window": "strided", "my_ops::pack": "contiguous", "passes": "same"},
        "consumers": {"my_ops::fused": [1], "QuantMethod::forward": [0]},
    }
    check("rust", RUST + code, **tables)
    check("rust", RUST + code.replace("⟦.contiguous()?⟧", ""))


def test_a_recipe_names_what_is_written():
    code = "import torch, ext\ndef f(x, y):\n    ext.axpy(x.t()⟦.contiguous()⟧, into=y.t())\n"
    check(
        "python", code, finding="writes through", consumers={"ext.axpy": []}, writers={"ext.axpy": ["into"]}
    )


def test_expect_fails_when_the_code_has_moved_on():
    code = RUST + "fn f(x: &Tensor) -> Result<Tensor> { x.t()?.contiguous()?.sum_all() }\n"
    assert testing.run({"codemod": STEP, "expect": 1}, code, language="rust").errors


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"variables": ["x"]}, "needs `function`"),
        ({"variables": ["self.x"], "function": "f"}, "not the name of a variable"),
        ({"candle": "new"}, "no version of candle"),
        ({"consumers": {"f": [-1]}}, "count from 0"),
        ({"producers": {"f": "turned"}}, "turned"),
    ],
)
def test_bad_options(settings, cause):
    with pytest.raises(KernpatchError, match=cause):
        testing.run(STEP, RUST + "fn f(x: &Tensor) {}\n", language="rust", **settings)

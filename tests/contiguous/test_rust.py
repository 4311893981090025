import os
import re
import subprocess

import pytest

from kernpatch import testing
from support import toolchains
from support.marked import STEP, cases, check

CANDLE = "use candle_core::{IndexOp, Result, Tensor, D};\nuse candle_nn::{ops, Linear, Module};\n"
HEAD = "fn f(x: &Tensor, w: &Tensor, l: &Linear, n: usize, c: bool) -> Result<Tensor> {\n"

BODIES = """
--- the last time step
let y = x.narrow(1, n - 1, 1)?.squeeze(1)?⟦.contiguous()?⟧;
l.forward(&y)
--- the last time step by index
x.i((.., n - 1, ..))?⟦.contiguous()?⟧.apply(l)
--- the last time step without the squeeze
x.narrow(1, n - 1, 1)?.apply(l)
--- a range of one step
x.i((.., n..n + 1, ..))?.apply(l)
--- a batch of one hides the gaps
x.reshape((1, n, 8))?.i((.., 2, ..))?.apply(l)
--- a plain transpose into matmul
x.matmul(&w.t()?)
--- the last two dims by number
let (b, h, s, d) = w.dims4()?;
x.matmul(&w.transpose(2, 3)?)
--- the last two dims from the end
x.matmul(&w.transpose(D::Minus2, D::Minus1)?)?.matmul(&w.transpose(w.rank() - 2, w.rank() - 1)?)
--- a known rank of 3 makes it a plain transpose
let (b, s, d) = x.dims3()?;
x.transpose(1, 2)?.matmul(w)
--- the other operand tells the rank
x.reshape((n, n, 4))?.matmul(&w.transpose(1, 2)?)
--- an unknown rank may be 4
x.transpose(1, 2)?⟦.contiguous()?⟧.matmul(w)
--- a transpose into Linear gives wrong numbers
x.reshape((n, 4, 3))?.t()?⟦.contiguous()?⟧.apply(l)
--- a slice of a cache
let (b, h, s, d) = w.dims4()?;
x.matmul(&w.narrow(2, 0, n)?.t()?)
--- a slice of the last dim
x.narrow(D::Minus1, 0, n)?⟦.contiguous()?⟧.matmul(w)
--- a slice of the first dim
ops::softmax_last_dim(&x.narrow(0, 1, n)?)
--- a slice that is the whole dim
let (b, s, d) = x.dims3()?;
ops::softmax_last_dim(&x.narrow(1, 0, s)?)
--- a swap that is undone
ops::softmax_last_dim(&x.transpose(1, 2)?.transpose(1, 2)?)
--- rank 5 fails with a copy too
x.reshape((2, 3, 4, 5, 6))?.transpose(1, 2)?.matmul(w)
--- a weight spread over the batch
x.matmul(&w.broadcast_left(n)?.t()?)
--- reshape and arithmetic copy
let y = x.transpose(1, 2)?;
let z = (&y * 2.0)?;
ops::softmax_last_dim(&z)?.matmul(&y.reshape((n, n))?)
--- clone and to_dtype do not
let y = x.t()?⟦.contiguous()?⟧;
ops::softmax_last_dim(&y.clone().to_dtype(w.dtype())?)
--- no consumer
x.transpose(1, 2)?.sum_all()
--- a chain on several lines
let q = x
    .reshape((n, n, 4, 8))?
    .transpose(1, 2)?⟦
    .contiguous()?⟧; // é
q.matmul(w)
--- one copy serves two consumers
let y = x.t()?⟦.contiguous()?⟧;
ops::softmax_last_dim(&y)?.add(&ops::rms_norm(&y, w, 1e-5)?)
--- the copy goes before a transpose that is fine
let k = w.reshape((n, n, 4, 8))?.transpose(1, 2)?⟦.contiguous()?⟧;
x.matmul(&k.t()?)
--- only the slice is copied
let qkv = x.reshape((n, n, 3, 4, 8))?.permute((2, 0, 3, 1, 4))?;
let q = qkv.i(0)?⟦.contiguous()?⟧;
q.matmul(w)
--- chunks
let parts = x.chunk(2, D::Minus1)?;
ops::softmax_last_dim(&parts[0]⟦.contiguous()?⟧)
--- cat keeps a strided input strided
let k = x.reshape((n, n, 4, 8))?.transpose(1, 2)?⟦.contiguous()?⟧;
ops::softmax_last_dim(&Tensor::cat(&[w, &k], 2)?)
--- cat on dim 0 does not
ops::softmax_last_dim(&Tensor::cat(&[w, &x.t()?], 0)?)
--- a reference
let y = x.t()?⟦.contiguous()?⟧;
let r = &y;
ops::softmax_last_dim(r)
--- shadowing
let y = x.t()?;
let y = y.exp()?;
ops::softmax_last_dim(&y)
--- a shadow ends with its block
let y = x.clone();
{ let y = y.t()?; y.sum_all()?; }
ops::softmax_last_dim(&y)
--- if let does not shadow in the else
let y = x.t()?⟦.contiguous()?⟧;
if let Some(y) = cached() { ops::softmax_last_dim(&y) } else { ops::softmax_last_dim(&y) }
--- one arm of a branch
let y = if c { x.t()?⟦.contiguous()?⟧ } else { x.clone() };
ops::softmax_last_dim(&y)
--- both arms of a match
let y = match n { 0 => x.t()?⟦.contiguous()?⟧, _ => x.narrow(1, 0, n)?⟦.contiguous()?⟧ };
ops::softmax_last_dim(&y)
--- arms that give a Result
let y = if c { x.t()⟦?.contiguous()⟧ } else { x.exp() }?;
ops::softmax_last_dim(&y)
--- an arm that returns
let mut y = x.clone();
if c { y = y.t()?; return Ok(y); }
ops::softmax_last_dim(&y)
--- a check of the layout
let y = x.t()?;
let y = if y.is_contiguous() { y } else { y.contiguous()? };
ops::softmax_last_dim(&y)
--- a view that is meant to be strided
let y = x.t()?;
assert!(!y.is_contiguous());
ops::softmax_last_dim(&y⟦.contiguous()?⟧)
--- the next turn of a loop
let mut y = x.clone();
for _ in 0..n { y = ops::softmax_last_dim(&y)?.t()?⟦.contiguous()?⟧; }
Ok(y)
--- a break
let mut y = x.clone();
while c { if n > 1 { y = w.t()?⟦.contiguous()?⟧; break; } y = y.exp()?; }
ops::softmax_last_dim(&y)
--- tuples
let (a, b) = (x.t()?⟦.contiguous()?⟧, w.t()?);
ops::softmax_last_dim(&a)?.matmul(&b)
--- a closure
let heads = |t: &Tensor| t.reshape((n, n, 4, 8))?.transpose(1, 2)⟦?.contiguous()⟧;
heads(x)?.matmul(&heads(w)?)
--- inside a macro
assert_eq!(ops::softmax_last_dim(&x.t()?⟦.contiguous()?⟧)?.rank(), 2);
Ok(x.clone())
--- a write to the base moves the copy to the consumer
let y = x.t()?;
x.slice_set(w, 0, 0)?;
ops::softmax_last_dim(&y⟦.contiguous()?⟧)
--- a reference at the consumer stays one
let y = &x.t()?;
y.zero_set()?;
ops::softmax_last_dim(⟦&⟧y⟦.contiguous()?⟧)
--- the receiver of slice_set | writes through `y`
let y = x.narrow(1, 0, n)?;
y.slice_set(w, 0, 0)?;
Ok(y)
--- the source of slice_set
x.slice_set(&w.t()?⟦.contiguous()?⟧, 0, 0)?;
Ok(x.clone())
--- a copy that would break a later use goes to the consumer
let (b, h, s, d) = x.dims4()?;
let y = x.transpose(1, 2)?;
let z = y.transpose(1, 2)?.matmul(w)?;
ops::softmax_last_dim(&y⟦.contiguous()?⟧)
--- flash attention minds only the last stride
candle_flash_attn::flash_attn(&x.transpose(1, 2)?, &w.transpose(1, 2)?, w, 1.0, c)
--- index_select
x.t()?⟦.contiguous()?⟧.index_select(w, 0)
"""

FILES = """
--- a helper's tail
fn heads(x: &Tensor) -> Result<Tensor> {
    x.reshape((2, 5, 4, 8))?.transpose(1, 2)⟦?.contiguous()⟧
}
pub fn f(x: &Tensor, w: &Tensor) -> Result<Tensor> { heads(x)?.matmul(w) }
--- a helper with a caller that needs no copy
fn heads(x: &Tensor) -> Result<Tensor> { x.reshape((2, 5, 4, 8))?.transpose(1, 2) }
pub fn f(x: &Tensor, w: &Tensor) -> Result<Tensor> { heads(x)?⟦.contiguous()?⟧.matmul(w) }
pub fn g(x: &Tensor) -> Result<Tensor> { heads(x)?.sum_all() }
--- a helper that consumes
fn norm(x: &Tensor) -> Result<Tensor> { ops::softmax_last_dim(x) }
pub fn f(x: &Tensor) -> Result<Tensor> { norm(&x.t()?⟦.contiguous()?⟧) }
--- a helper that copies
fn norm(x: &Tensor) -> Result<Tensor> { ops::softmax_last_dim(&x.contiguous()?) }
pub fn f(x: &Tensor) -> Result<Tensor> { norm(&x.t()?) }
--- a helper that writes
fn clear(x: &Tensor) -> Result<()> { x.zero_set() }
pub fn f(x: &Tensor) -> Result<Tensor> {
    let y = x.t()?;
    clear(&y)?;
    ops::softmax_last_dim(&y⟦.contiguous()?⟧)
}
--- private helpers many calls deep
fn a(x: &Tensor) -> Result<Tensor> { ops::softmax_last_dim(&x.t()?⟦.contiguous()?⟧) }
fn b(x: &Tensor) -> Result<Tensor> { a(x) }
fn c(x: &Tensor) -> Result<Tensor> { b(x) }
pub fn d(x: &Tensor) -> Result<Tensor> { c(x) }
--- a private helper has the rank that its callers give it
fn product(x: &Tensor, w: &Tensor) -> Result<Tensor> { x.transpose(1, 2)?.matmul(w) }
pub fn f(x: &Tensor, w: &Tensor) -> Result<Tensor> { product(&x.reshape((2, 3, 4))?, w) }
--- a method of the file's own that is called apply
struct Rope { cos: Tensor }
impl Rope { fn apply(&self, x: &Tensor) -> Result<Tensor> { candle_nn::rotary_emb::rope(x, &self.cos, &self.cos) } }
pub fn f(rope: &Rope, x: &Tensor) -> Result<Tensor> { rope.apply(&x.transpose(1, 2)?⟦.contiguous()?⟧) }
--- a return that may be compiled out
pub fn f(x: &Tensor) -> Result<Tensor> {
    #[cfg(feature = "fast")]
    return fast(x);
    ops::softmax_last_dim(&x.t()?⟦.contiguous()?⟧)
}
--- a broadcast that the other operand shows to be of rank 4
pub fn f(x: &Tensor, w: &Tensor) -> Result<Tensor> {
    x.reshape((2, 3, 4, 5))?.matmul(&w.broadcast_left(2)?⟦.contiguous()?⟧)
}
--- candle's cache, and a crate's own
use crate::pipeline::KvCache;
pub fn f(ours: &mut KvCache, theirs: &mut candle_nn::kv_cache::KvCache, x: &Tensor) -> Result<()> {
    ours.append(&x.t()?, x)?;
    theirs.append(&x.t()?⟦.contiguous()?⟧, x)?;
    Ok(())
}
--- recursion
fn f(x: &Tensor, n: usize) -> Result<Tensor> { if n == 0 { Ok(x.clone()) } else { f(&x.t()?, n - 1) } }
--- fields
struct M { gain: Tensor, head: Option<Linear>, layers: Vec<Linear> }
impl M {
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> { ops::rms_norm(x, &self.gain, 1e-5) }
    pub fn new(w: &Tensor) -> Result<Self> {
        let gain = w.i((.., 0))?⟦.contiguous()?⟧;
        Ok(Self { gain, head: None, layers: vec![] })
    }
    pub fn last(&self, x: &Tensor) -> Result<Tensor> {
        match &self.head { Some(head) => head.forward(&x.i((.., 3))?⟦.contiguous()?⟧), None => x.exp() }
    }
    pub fn first(&self, x: &Tensor) -> Result<Tensor> { self.layers[0].forward(&x.i((.., 0))?⟦.contiguous()?⟧) }
}
--- a layer that takes any layout
struct M { norm: candle_nn::LayerNorm, other: Mystery }
impl M {
    pub fn f(&self, x: &Tensor) -> Result<Tensor> { self.other.forward(&self.norm.forward(&x.t()?)?.t()?) }
    pub fn g(&self, x: &Tensor) -> Result<Tensor> { self.other.rope(&x.t()?) }
}
--- a quantized weight takes no transpose
use candle_core::quantized::QMatMul;
pub fn f(q: &QMatMul, x: &Tensor) -> Result<Tensor> { q.forward(&x.narrow(1, 0, 1)?⟦.contiguous()?⟧) }
--- a layer built here
pub fn f(vb: VarBuilder, x: &Tensor) -> Result<Tensor> {
    let head = candle_nn::linear(4, 5, vb)?;
    head.forward(&x.i((.., 2, ..))?⟦.contiguous()?⟧)
}
--- unwrap
pub fn f(x: &Tensor) -> Tensor { ops::softmax_last_dim(&x.t().unwrap()⟦.contiguous().unwrap()⟧).unwrap() }
--- expect
pub fn f(x: &Tensor) -> Tensor {
    ops::softmax_last_dim(&x.t().expect("rank 2")⟦.contiguous().expect("contiguous copy")⟧).expect("softmax")
}
--- an Option
pub fn f(x: &Tensor) -> Option<Tensor> { ops::softmax_last_dim(&x.t().ok()?⟦.contiguous().ok()?⟧).ok() }
--- map_err
pub fn f(x: &Tensor) -> PyResult<Tensor> {
    let y = x.t().map_err(wrap_err)?⟦.contiguous().map_err(wrap_err)?⟧;
    ops::softmax_last_dim(&y).map_err(wrap_err)
}
--- ndarray and Option have a transpose too
pub fn f(a: &Array2<f32>, x: Option<Result<Tensor>>, w: &Tensor) -> Result<Tensor> {
    let b = a.t().matmul(&a.t());
    ops::softmax_last_dim(&x.transpose()?.unwrap())
}
"""

TCH = """
--- a view that merges
fn f(x: &Tensor, b: i64, t: i64) -> Tensor { x.transpose(1, 2)⟦.contiguous()⟧.view([b, t, -1]) }
--- the fallible calls
fn f(x: &Tensor) -> Result<Tensor> { Ok(x.f_permute([2, 0, 1])?⟦.contiguous()⟧.f_view([-1])?) }
--- arithmetic keeps a permutation
fn f(x: &Tensor) -> Tensor { let y = x.tr()⟦.contiguous()⟧; (y * 2.0).view([-1]) }
--- matmul takes anything
fn f(x: &Tensor, w: &Tensor) -> Tensor { x.transpose(1, 2).matmul(w) }
--- a view that splits
fn f(x: &Tensor) -> Tensor { x.view([4, 6]).tr().view([2, 3, 4]) }
--- a write through the view | writes to its memory
fn f(x: &Tensor) { let mut v = x.tr().view([-1]); let _ = v.zero_(); }
"""


@pytest.mark.parametrize(("code", "finding"), cases(BODIES))
def test_candle_flow(code, finding):
    check("rust", f"{CANDLE}{HEAD}{code}}}\n", finding=finding)


@pytest.mark.parametrize(("code", "finding"), cases(FILES))
def test_candle_items(code, finding):
    check("rust", CANDLE + code, finding=finding)


@pytest.mark.parametrize(("code", "finding"), cases(TCH))
def test_tch(code, finding):
    check("rust", "use tch::Tensor;\n" + code, finding=finding)


def test_burn_is_left_alone():
    check("rust", "use burn::tensor::Tensor;\nfn f(x: Tensor, w: Tensor) { x.narrow(1, 0, 2)?.matmul(w); }\n")


def test_the_message_names_producer_and_consumer():
    result = check("rust", f"{CANDLE}{HEAD}let y = x.i((.., 0))?⟦.contiguous()?⟧;\nl.forward(&y)\n}}\n")
    assert [(note.line, note.message) for note in result.changes] == [
        (
            4,
            "add `.contiguous()`: `i` on line 4 gives a strided tensor, "
            "which `Linear::forward` on line 5 cannot take",
        )
    ]


def test_cat_of_slices_depends_on_the_version():
    body = "ops::softmax_last_dim(&Tensor::cat(&[x.narrow(1, 0, n)?, w.narrow(1, 0, n)?], 1)?{})\n}\n"
    check("rust", CANDLE + HEAD + body.replace("{}", ""))
    check("rust", CANDLE + HEAD + body.replace("{}", "⟦.contiguous()?⟧"), candle="0.9.1")


def test_a_very_long_sum_is_refused_and_the_rest_is_fixed():
    code = f"{CANDLE}fn g(a: f32) -> f32 {{ {' + '.join(['a'] * 3000)} }}\n{HEAD}x.i((.., 0))?.apply(l)\n}}\n"
    result = testing.run(STEP, code, language="rust")
    assert len(result.changes) == 1
    assert [note.message for note in result.skipped] == ["`g` is nested too deeply to follow"]


@pytest.mark.toolchain
def test_the_patched_cases_compile_against_candle(repo):
    stubs = """
    use candle_core::DType;
    use candle_nn::VarBuilder;
    type PyResult<T> = std::result::Result<T, String>;
    fn wrap_err(error: candle_core::Error) -> String { error.to_string() }
    fn cached() -> Option<Tensor> { None }
    """
    texts = [f"{HEAD}{case.values[0]}}}" for case in cases(BODIES)] + [
        case.values[0] for case in cases(FILES)
    ]
    patched = [re.sub("[⟦⟧]", "", text) for text in texts if "⟦" in text and "crate::" not in text]
    modules = "".join(f"mod case{n} {{ {CANDLE}{stubs}{text} }}\n" for n, text in enumerate(patched))
    repo.copy_fixture("candle-linear")
    repo.write("examples/cases.rs", f"#![allow(warnings)]\nfn main() {{}}\n{modules}")
    command = ["cargo", "build", "--quiet", "--locked", "--example", "cases"]
    environment = os.environ | toolchains.cargo_environment()
    done = subprocess.run(
        command, cwd=repo.root, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr

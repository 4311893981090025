"""The tables against the real libraries, on generated chains of operations.

A copy must be added to exactly those chains that fail, and every patched chain must give the right values.
The codemod sees half of the shapes as literals, and the other half only as names.
"""

import json
import os
import random
import subprocess

import pytest

from kernpatch import testing
from support import toolchains

pytestmark = pytest.mark.toolchain
CHAINS = int(os.environ.get("KERNPATCH_CHAINS", "600"))
SIZES = {"a": 4, "b": 6, "c": 5, "d": 7}

# Each operation with what it adds to the rank. {i} and {j} are two dims, {skip} indexes up to dim {i}.
TORCH_STEPS = [
    *[("{x}.transpose({i}, {j})", 0), ("{x}.permute({order})", 0), ("{x}.mT", 0)] * 2,
    *[("{x}.narrow({i}, 1, 2)", 0), ("{x}[{skip}1:]", 0), ("{x}[{skip}::2]", 0), ("{x}[..., :1]", 0)],
    *[
        ("{x}.select({i}, 0)", -1),
        ("{x}[{skip}0]", -1),
        ("{x}.unbind({i})[0]", -1),
        ("{x}.flatten({k}, {k} + 1)", -1),
    ],
    *[("{x}.unsqueeze({i})", 1), ("{x}[{skip}None]", 1), ("{x}[None].expand(3, {keep})", 1)],
    *[("{x}.movedim({i}, {j})", 0), ("{x}.chunk(2, {i})[0]", 0), ("{x}.detach()", 0), ("{x}.float()", 0)],
    *[
        ("{x}.clone()", 0),
        ("({x} * 2)", 0),
        ("{x}.relu()", 0),
        ("torch.tanh({x})", 0),
        ("torch.ones_like({x})", 0),
    ],
    *[
        ("{x}.softmax({i})", 0),
        ("{x}.cumsum({i})", 0),
        ("{x}.clone(memory_format=torch.contiguous_format)", 0),
    ],
]
TORCH_CONSUMERS = [
    "y.view(-1)",
    "y.view(y.size(0), -1)",
    "y.view(-1, y.size(-1))",
    "y.view(*y.shape[:-2], y.size(-2) * y.size(-1))",
    "y.view(1, *y.shape)",
    "load(save({'y': y}))['y']",
]
CANDLE_STEPS = [
    *[("{x}.transpose({i}, {j})?", 0), ("{x}.permute(({order}))?", 0), ("{x}.t()?", 0)] * 2,
    *[("{x}.narrow({i}, 1, 2)?", 0), ("{x}.narrow({i}, 0, 1)?", 0), ("{x}.i(({dots}1..,))?", 0)],
    *[("{x}.i(({dots}0,))?", -1), ("{x}.get(0)?", -1), ("{x}.get_on_dim({i}, 0)?", -1)],
    *[("{x}.narrow({i}, 0, 1)?.squeeze({i})?", -1), ("{x}.flatten({k}, {k} + 1)?", -1)],
    *[("{x}.unsqueeze({i})?", 1), ("{x}.broadcast_left(3)?", 1), ("Tensor::stack(&[&{x}, &{x}], {i})?", 1)],
    *[("{x}.clone()", 0), ("{x}.detach()", 0), ("{x}.copy()?", 0), ("{x}.to_dtype(DType::F32)?", 0)],
    *[("{x}.neg()?", 0), ("(&{x} * 2.0)?", 0), ("{x}.chunk(2, {i})?[0].clone()", 0)],
    *[
        ("Tensor::cat(&[&{x}, &{x}], {i})?", 0),
        ("{x}.pad_with_zeros({i}, 1, 0)?", 0),
        ("{x}.roll(1, {i})?", 0),
    ],
]
CANDLE_CONSUMERS = [
    "candle_nn::ops::softmax_last_dim(&y)",
    "y.index_select(&Tensor::new(&[0u32], &Device::Cpu)?, 0)",
    "on_cuda(&y)?; y.matmul(&partner(y.dims())?)",
    "on_cuda(&y)?; let head: Linear = head(y.dims())?; head.forward(&y)",
]


def chains(steps, consumers):
    """Yields a shape, the statements that turn `y` of that shape into a view, and a consumer."""
    rng = random.Random(6)
    for number in range(CHAINS):
        shape = rng.sample(sorted(SIZES), rng.randint(2, 4))
        if number % 2:
            shape = [str(SIZES[name]) for name in shape]
        if number % 5 == 0:
            shape[rng.randrange(len(shape))] = "1"
        rank, statements = len(shape), []
        for _ in range(rng.randint(1, 3)):
            step, more = rng.choice([(step, more) for step, more in steps if 2 <= rank + more <= 4])
            i, j = rng.sample(range(rank), 2)
            order = ", ".join(map(str, rng.sample(range(rank), rank)))
            fields = {
                "skip": ":, " * i,
                "dots": ".., " * i,
                "keep": "-1, " * rank,
                "k": rng.randrange(rank - 1),
            }
            statements.append(step.format(x="y", i=i, j=j, order=order, **fields))
            rank += more
        yield ", ".join(shape), statements, rng.choice(consumers)


def judge(functions, patched, outcomes):
    """`outcomes` has, for each function: whether it works with a copy at the consumer, as it is, and patched."""
    rows = [row for row in zip(functions, patched, outcomes, strict=True) if row[2][0]]
    failing = [old for old, _, (_, before, _) in rows if not before]
    assert len(rows) > 0.8 * CHAINS
    assert 0.25 < len(failing) / len(rows) < 0.75
    missed = [new for _, new, (_, _, after) in rows if not after]
    needless = [new for old, new, (_, before, _) in rows if before and new != old]
    print(
        f"{len(rows)} chains, {len(failing)} fail, {len(missed)} still fail, {len(needless)} needless copies"
    )
    assert not missed, "\n".join(missed)
    # A named size can turn out to be 1, or to make a slice whole, which no reading of the code could tell.
    assert not [new for new in needless if "NAMED" not in new], "\n".join(needless)
    assert len(needless) < 0.02 * len(rows), "\n".join(needless)


def patch(head, functions, language, **settings):
    separator = "\n\n\n"
    result = testing.run(
        "insert-contiguous", separator.join([head, *functions]), language=language, **settings
    )
    return result.text.split(separator)[1:]


def tag(shape):
    return "NAMED" if any(name in shape for name in SIZES) else "literal"


def test_pytorch(tmp_path):
    python = toolchains.torch_python()
    head = "import torch\nfrom safetensors.torch import load, save"
    generated = list(chains(TORCH_STEPS, TORCH_CONSUMERS))

    def functions(*extra):
        return [
            f"def f{n}(x, a, b, c, d):  # {tag(shape)}\n    y = x.view({shape})\n"
            + "".join(f"    y = {statement}\n" for statement in (*statements, *extra))
            + f"    return {consumer}"
            for n, (shape, statements, consumer) in enumerate(generated)
        ]

    versions = [functions("y.contiguous()"), functions(), patch(head, functions(), "python")]
    shapes = [shape for shape, _, _ in generated]
    (tmp_path / "run.py").write_text(f"""{head}
import json, math
sizes = {SIZES}
def result(source, n, shape):
    exec(source, globals())
    try:
        return globals()[f"f{{n}}"](torch.arange(float(math.prod(eval(shape, dict(sizes))))) / 50, **sizes)
    except (RuntimeError, ValueError, IndexError):
        return None
chains = enumerate(zip({shapes}, *{versions}))
rows = [[result(source, n, shape) for source in sources] for n, (shape, *sources) in chains]
usable = lambda row: row[0] is not None and row[0].numel() > 0
print(json.dumps([[usable(row) and y is not None and torch.allclose(y, row[0]) for y in row] for row in rows]))
""")
    done = subprocess.run([python, tmp_path / "run.py"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    judge(versions[1], versions[2], json.loads(done.stdout))


CANDLE_MAIN = """
#![allow(unused)]
use candle_core::{bail, DType, Device, Result, Tensor};
use candle_nn::Linear;
mod copied; mod original; mod patched;

fn counting(dims: &[usize]) -> Result<Tensor> {
    let count = dims.iter().product::<usize>() as u32;
    (Tensor::arange(0, count, &Device::Cpu)?.to_dtype(DType::F32)? / 50.0)?.reshape(dims)
}
fn partner(dims: &[usize]) -> Result<Tensor> {
    counting(&[&dims[..dims.len() - 2], &[dims[dims.len() - 1], 3]].concat())
}
fn head(dims: &[usize]) -> Result<Linear> { Ok(Linear::new(counting(&[3, dims[dims.len() - 1]])?, None)) }

/// What cuBLAS asks of the last two dims, checked on the real strides. The CPU backend does not ask it.
fn on_cuda(y: &Tensor) -> Result<()> {
    let (&[.., rows, columns], &[.., down, across]) = (y.dims(), y.stride()) else { bail!("no matrix") };
    let fits = |d, a| (down == d || rows == 1) && (across == a || columns == 1);
    if fits(columns, 1) || fits(1, rows) { Ok(()) } else { bail!("padded") }
}

fn main() {
    for n in 0..copied::ALL.len() {
        let row = [copied::ALL[n], original::ALL[n], patched::ALL[n]]
            .map(|f| std::panic::catch_unwind(|| f(4, 6, 5, 7).ok()?.flatten_all().ok()?.to_vec1::<f32>().ok()).ok()?);
        let same = |y: &Option<Vec<f32>>| match (y, &row[0]) {
            (Some(y), Some(right)) => !y.is_empty()
                && y.iter().zip(right).all(|(p, q)| (p - q).abs() <= 1e-4 * q.abs() + 1e-6),
            _ => false,
        };
        println!("{:?}", row.each_ref().map(same));
    }
}
"""


def test_candle(repo):
    environment = os.environ | toolchains.cargo_environment()
    head = "use crate::*;\nuse candle_core::{IndexOp, Tensor};\nuse candle_nn::{Linear, Module};"
    generated = list(chains(CANDLE_STEPS, CANDLE_CONSUMERS))

    def functions(*extra):
        return [
            f"pub fn f{n}(a: usize, b: usize, c: usize, d: usize) -> Result<Tensor> {{ // {tag(shape)}\n"
            f"    let y = counting(&[{shape}])?.reshape(({shape}))?;\n"
            + "".join(f"    let y = {statement};\n" for statement in (*statements, *extra))
            + f"    {consumer}\n}}"
            for n, (shape, statements, consumer) in enumerate(generated)
        ]

    versions = {"copied": functions("y.contiguous()?"), "original": functions()}
    versions["patched"] = patch(head, functions(), "rust", candle="0.9.1")
    names = ", ".join(f"f{n}" for n in range(CHAINS))
    table = f"pub const ALL: &[fn(usize, usize, usize, usize) -> Result<Tensor>] = &[{names}];"
    repo.copy_fixture("candle-linear")
    repo.write("examples/chains/main.rs", CANDLE_MAIN)
    for name, version in versions.items():
        repo.write(f"examples/chains/{name}.rs", "\n".join([head, *version, table]))
    command = ["cargo", "run", "--quiet", "--locked", "--example", "chains"]
    done = subprocess.run(
        command, cwd=repo.root, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr[-3000:]
    judge(versions["original"], versions["patched"], list(map(json.loads, done.stdout.splitlines())))

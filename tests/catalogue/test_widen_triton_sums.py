"""Each case is the body of a Triton kernel, with `«before|after»` at each edit. Both sides must compile."""

import re

import pytest

from kernpatch.testing import assert_rewrites, assert_unchanged, run
from support.triton_ir import front_end

STEP = "widen-accumulators"
HEAD = """import triton
import triton.language as L

@triton.jit
def twice(v):
    L.static_assert(v.dtype == L.float16)
    return v + v

@triton.jit
def add_all(total, p, n):
    for i in range(n):
        total += L.load(p + i)
    return total

@triton.jit
def k(x, y, out, n, FLAG: L.constexpr):
    at = L.arange(0, 16)[:, None] * 16 + L.arange(0, 16)[None, :]
    a, b = L.load(x + at), L.load(y + at)
"""
H = "«L.float16|L.float32»"
BACK, UP = "«|.to(L.float16)»", "«|.to(L.float32)»"
START = f"acc = L.zeros((16, 16), dtype={H})\n"
LOOP = START + "for i in range(n):\n    "
SUM = LOOP + "acc += L.load(x + at + i)\n"
STORE = "\nL.store(out + at, acc)"
T = "x.dtype.element_ty"


def own(dtype):
    return f"«{dtype}|L.float32 if {dtype}.is_fp16() or {dtype}.is_bf16() else {dtype}»"


OWN = f"acc = L.zeros((16, 16), {own(T)})\nfor i in range(n):\n    "
HALVES = [
    SUM + STORE,
    f"acc = L.full((16, 16), 1, {H})\nwhile n > 0:\n    acc -= a\n    n -= 1" + STORE,
    "acc = «|(»L.zeros((16, 16), L.float16) - 1.0«|).to(L.float32)»\nfor i in range(n):\n    acc += a"
    + STORE,
    LOOP + f"acc += L.dot(a, b).to({H})" + STORE,
    LOOP + f"part = L.dot(a, b).to({H})\n    acc = acc * 0.5 + part" + STORE,
    LOOP + f"acc = (acc.to(L.float32) + L.dot(a, b)).to({H})" + STORE,
    LOOP + f"acc = L.dot(a, b, acc, out_dtype={H})" + STORE,
    LOOP + f"acc = L.dot(a, b, acc=acc * 2, out_dtype={H})" + STORE,
    LOOP + "acc += L.dot(a, b).to(«acc.dtype|L.float32»)" + STORE,
    LOOP + "acc += L.sum(«|(»a * b«|).to(L.float32)», axis=0)[None, :]" + STORE,
    LOOP + "acc = L.where(a > 0, acc + a, acc)" + STORE,
    LOOP + f"acc += a\n    if i == 3:\n        acc = L.zeros((16, 16), {H})" + STORE,
    LOOP + f"acc += a\n    if i == 3:\n        acc = twice(acc{BACK}){UP}" + STORE,
    LOOP + f"acc += L.dot(acc{BACK}, b, out_dtype={H})" + STORE,
    START + "for i in L.static_range(3):\n    acc += a" + STORE,
    START + "for i in L.static_range(3):\n    acc += a\nL.store(out + at, L.dot(acc«|.to(b.dtype)», b))",
    SUM + f"L.store(out + at, L.dot(acc{BACK}, b))",
    SUM + f"L.store(out + at, L.dot(«|(»acc * 2«|)»{BACK}, b))",
    SUM + f"L.store(out + at, L.dot(acc{BACK} * a, b))",
    SUM + f"L.store(out + at, twice(acc{BACK}))",
    SUM + f"L.store(out + at, acc{BACK}.to(L.int16, bitcast=True))",
    SUM + "L.store(out + at, L.dot(L.exp(a / 2).to(«acc.dtype|L.float16»), b) + acc)",
    SUM + "L.atomic_add(out + at, acc)",
    SUM + "mean = L.sum(acc) / n\nL.store(out, mean)",
    SUM + "if FLAG:\n    acc += b\nacc = acc.to(out.dtype.element_ty)" + STORE,
    SUM + "acc «*=|= acc.to(L.float16) *» b\nL.store(out + at, twice(acc))",
    SUM + f"last = a\nfor i in range(n):\n    last = acc{BACK}\nL.store(out + at, last)",
    SUM + f"L.store(out + at, acc{BACK} if n > 2 else a)",
    SUM + f"if n > 2:\n    r = acc{BACK}\nelse:\n    r = a\nL.store(out + at, r)",
    SUM + f"L.make_tensor_descriptor(out, [n, 16], [16, 1], [16, 16]).store([0, 0], acc{BACK})",
    SUM + f"more = L.zeros((16, 16), {H})\nfor i in range(n):\n    more += acc\nL.store(out + at, more)",
    SUM + "more = L.zeros((16, 16), «acc.dtype|L.float32»)\nfor i in range(n):\n    more += acc",
    f"L.store(out + at, L.dot(a, b, out_dtype={H}))",
    f"s = L.dot(a, b, a{UP}, out_dtype={H}){BACK}\nL.store(out + at, twice(s))",
    f"L.store(out + at, L.dot(L.dot(a, b, out_dtype={H})«|.to(b.dtype)», b))",
    f"h = a.to(L.float16)\nL.store(out, L.sum(h{UP}) + h{UP}.sum())",
    f"L.store(out, twice(L.sum(a.to({H})){BACK}))",
    f"L.store(out + at, L.cumsum(a, 0, dtype={H}))",
]
ANY_TYPE = [
    OWN + "acc += L.load(x + at + i)" + STORE,
    OWN + f"acc += (a / 2).to(«{T}|acc.dtype»)" + STORE,
    OWN + f"acc += a\nL.static_assert(«acc.dtype|{T}» == a.dtype)" + STORE,
    OWN + f"acc += a\nL.store(out + at, L.join(acc«|.to({T})», a).reshape(16, 16, 2).sum(2))",
    OWN + "acc += L.sum(a«|.to(acc.dtype)», 0)" + STORE,
    f"acc = L.zeros((16, 16), {own('a.dtype')})\nfor i in range(n):\n    acc += a" + STORE,
    f"kind = {T}\nacc = L.zeros((16, 16), {own('kind')})\nfor i in range(n):\n    acc += a" + STORE,
    f"acc = L.zeros_like(a)«|.to({own(T).partition('|')[2][:-1]})»\nfor i in range(n):\n    acc += a" + STORE,
]


def kernel(body):
    return HEAD + "".join(f"    {line}\n" for line in body.split("\n"))


def sides(body):
    return [kernel(re.sub(r"«(.*?)\|(.*?)»", side, body)) for side in (r"\1", r"\2")]


@pytest.mark.parametrize("body", [*HALVES, *ANY_TYPE])
def test_sums_are_widened_and_all_else_keeps_its_type(body):
    assert_rewrites(STEP, *sides(body), language="python")


def test_a_block_pointer_gets_its_own_type():
    block = "p = L.make_block_ptr(out, (n, 16), (16, 1), (0, 0), (16, 16), (1, 0))\n"
    dot = f"L.store(p, L.dot(a, b, out_dtype={H})«|.to(out.dtype.element_ty)»)"
    for body in (SUM + block + f"L.store(p, acc{BACK})", block + dot):
        assert_rewrites(STEP, *sides(body), language="python")


@pytest.mark.parametrize(
    "body",
    [
        "acc = L.zeros((16, 16), L.float32)\nfor i in range(n):\n    acc += L.dot(a, b).to(L.float16)",
        "acc = L.zeros((16, 16), L.int32)\nfor i in range(n):\n    acc += 1",
        "acc = L.zeros((16, 16), FLAG)\nfor i in range(n):\n    acc += a",
        LOOP + "acc = L.maximum(acc, a)",
        START + "acc += a",
        "for i in range(n):\n    " + START + "    acc += a",
        OWN + "acc += a >> 1",
        OWN + "acc += a\nL.load(y + a * n)",
        OWN + "acc += L.dot(a, b)",
        "w = a.to(L.float64)\nacc = L.zeros((16, 16), w.dtype)\nfor i in range(n):\n    acc += w",
        "acc = L.sum(a) + L.sum(a.to(L.float16) / 2)",
    ],
)
def test_what_is_no_sum_in_half_stays(body):
    assert not assert_unchanged(STEP, sides(body + STORE)[0], language="python").skipped


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (START + "acc = add_all(acc, x, n)", "summed in `add_all`"),
        (f"if FLAG:\n    {START}else:\n    acc = a\nfor i in range(n):\n    acc += a", "given on line"),
        (
            f"acc = a\nfor j in range(n):\n    {START}    for i in range(n):\n        acc += a",
            "given on line",
        ),
        (SUM + "if FLAG:\n    acc += b\nacc = twice(acc)", "`twice(acc)` on line"),
        (SUM + "    acc, b = elsewhere(acc)", "together with other variables"),
        ("acc = twice(L.dot(a, b, out_dtype=L.float16))", "which is not known"),
    ],
)
def test_refusals(body, reason):
    assert_unchanged(STEP, sides(body + STORE)[0], language="python", refused=reason)


def test_options():
    other = "more = L.zeros((16, 16), L.float16)\nfor i in range(n):\n    more += a\nL.store(y, L.sum(more))"
    before, after = sides(SUM + other + STORE)
    chosen = {"codemod": STEP, "function": "k", "with": {"variables": "acc", "to": "float"}}
    assert_rewrites(chosen, before, after, language="python")
    assert run({"codemod": STEP, "function": "twice"}, before, language="python").text == before
    double = {"codemod": STEP, "with": {"to": "double"}}
    assert_unchanged(double, before, language="python", refused="only to float32")


@pytest.mark.parametrize("body", [SUM + STORE, ANY_TYPE[0], f"L.store(out, L.sum(a.to({H})))"])
def test_a_second_run_meets_its_expectation(body):
    assert_unchanged({"codemod": STEP, "expect": 1}, sides(body)[1], language="python")


def test_a_dot_of_halves_is_never_told_to_give_float64(tmp_path):
    body = OWN + f"acc += L.dot(a.to(L.float16), b.to(L.float16), out_dtype={H})" + STORE
    assert_rewrites(STEP, *sides(body), language="python")
    assert "tt.dot" in first_ir(sides(body)[1], tmp_path / "k.py", "fp64", False)


def test_host_code_stays():
    assert_unchanged(STEP, sides(SUM + STORE)[0].replace("@triton.jit\n", ""), language="python")


def first_ir(code, path, element, flag):
    signature = {**dict.fromkeys(("x", "y", "out"), f"*{element}"), "n": "i32"}
    return front_end(code, path, signature, {"FLAG": flag})


@pytest.mark.parametrize("body", HALVES)
def test_both_sides_compile(body, tmp_path):
    for number, code in enumerate(sides(body)):
        for flag in (False, True)[: 1 + ("FLAG" in body)]:
            assert "tt.func" in first_ir(code, tmp_path / f"k{number}.py", "fp16", flag)


@pytest.mark.parametrize("body", ANY_TYPE)
@pytest.mark.parametrize(("element", "summed"), [("bf16", "f32"), ("fp64", "f64"), ("i32", "i32")])
def test_an_input_type_is_widened_only_if_it_is_a_half(body, element, summed, tmp_path):
    text = first_ir(sides(body)[1], tmp_path / "k.py", element, False)
    assert re.search(r"scf\.for .* -> \(tensor<16x16x(\w+)>\)", text)[1] == summed


@pytest.mark.parametrize(("dtype", "edits"), [("torch.float32", False), ("torch.float16", True), ("t", True)])
def test_a_sum_in_the_type_of_a_tensor_needs_a_launch_that_may_give_halves(dtype, edits):
    body = (
        f"    acc = L.zeros((16, 16), dtype={T})\n    for i in range(n):\n        acc += L.load(x + at + i)\n"
    )
    launch = f"def go(y, out, t):\n    x = torch.ones(999, dtype={dtype})\n    k[(1,)](x, y, out, 99, True)\n"
    files = {"k.py": f"import torch\n{HEAD}{body}    L.store(out + at, acc)\n\n{launch}"}
    assert bool(run(STEP, files).changes) == edits
    assert run(STEP, files, function="k").changes


def test_a_kernel_that_says_it_copies_other_rounding():
    body = "    # Mirrors the precision of an atomic add.\n    acc = L.zeros((16, 16), dtype=L.float16)\n"
    code = {"k.py": f"{HEAD}{body}    for i in range(n):\n        acc += a\n    L.store(out + at, acc)\n"}
    assert "may be meant" in assert_unchanged(STEP, code).remarks[0].message
    assert run(STEP, code, function="k").changes

"""Changes to Triton kernels, through the command line and the real compiler."""

import json

import pytest

pytestmark = pytest.mark.usefixtures("needs_triton")

SOFTMAX = """\
import torch
import triton
import triton.language as tl

open("marker", "w").close()


@triton.jit
def softmax(out, x, x_stride, out_stride, n, BLOCK: tl.constexpr, LOG: tl.constexpr):
    row = tl.program_id(0)
    at = tl.arange(0, BLOCK)
    values = tl.load(x + row * x_stride + at, mask=at < n, other=-float("inf")).to(tl.float32)
    e = tl.exp(values - tl.max(values, axis=0))
    y = e / tl.sum(e, axis=0)
    if LOG:
        y = tl.log(y)
    tl.store(out + row * out_stride + at, y, mask=at < n)


def run(x, log=False):
    rows, n = x.shape
    out = torch.empty_like(x)
    softmax[(rows,)](out, x, x.stride(0), out.stride(0), n, triton.next_power_of_2(n), log)
    return out
"""
IN_PLACE = """\
import triton
import triton.language as tl


@triton.jit
def normalise(x, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * n + tl.arange(0, BLOCK)
    values = tl.load(x + at, mask=tl.arange(0, BLOCK) < n, other=0.0).to(tl.float32)
    tl.store(x + at, values * 2, mask=tl.arange(0, BLOCK) < n)


def run(x):
    normalise[(x.shape[0],)](x, x.shape[1], 16, num_warps=4) if x.shape[1] <= 16 else None
"""
BLOCKS = """\
import triton
import triton.language as tl


@triton.jit
def product(a, b, c, M, N, K, BLOCK: tl.constexpr):
    left = tl.make_block_ptr(a, (M, K), (K, 1), (tl.program_id(0) * BLOCK, 0), (BLOCK, BLOCK), (1, 0))
    right = tl.make_block_ptr(b, (K, N), (N, 1), (0, tl.program_id(1) * BLOCK), (BLOCK, BLOCK), (1, 0))
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for _ in range(0, K, BLOCK):
        x = tl.load(left, boundary_check=(0, 1), padding_option="zero")
        total += tl.dot(x, tl.load(right, boundary_check=(0, 1), padding_option="zero"))
        left, right = tl.advance(left, (0, BLOCK)), tl.advance(right, (BLOCK, 0))
    place = tl.program_id(0) * BLOCK, tl.program_id(1) * BLOCK
    out = tl.make_block_ptr(c, (M, N), (N, 1), place, (BLOCK, BLOCK), (1, 0))
    tl.store(out, total.to(out.dtype.element_ty), boundary_check=(0, 1))


def run(a, b, c):
    (M, K), N = a.shape, b.shape[1]
    product[triton.cdiv(M, 16), triton.cdiv(N, 16)](a, b, c, M, N, K, 16, num_warps=1)
"""
ELEMENTWISE = "import triton\n\n@pointwise\n@triton.jit\ndef leaky(x, slope):\n    return max(x, x * slope)\n"
slow = pytest.mark.slow


@pytest.fixture
def validate(repo):
    def run(source, old, new, *options):
        assert old in source
        repo.write("k.py", source.encode())
        repo.commit()
        repo.write("k.py", source.replace(old, new).encode())
        done = repo.run(
            "validate",
            "--format",
            "json",
            *(options if "--backend" in options else ("--backend", "cpu", *options)),
        )
        (row,) = done.json["validation"]
        assert not (repo.root / "marker").exists()
        assert done.code == (row["verdict"] in ("different", "fault", "regressed", "inconclusive", "skipped"))
        return row

    return run


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ('-float("inf")', "0.0", "different"),
        pytest.param("y, mask=at < n", "y", "fault", marks=slow),
        pytest.param("mask=at < n, other", "mask=at <= n, other", "fault", marks=slow),
        pytest.param("row * out_stride", "row * x_stride", "fault", marks=slow),
        pytest.param("tl.log(y)", "tl.log2(y)", "different", marks=slow),
        pytest.param("[(rows,)]", "[(rows // 2,)]", "different", marks=slow),
        pytest.param("x.stride(0), out.stride(0)", "out.stride(0), x.stride(0)", "fault", marks=slow),
        pytest.param("next_power_of_2(n)", "next_power_of_2(n) // 2", "different", marks=slow),
    ],
)
def test_a_wrong_edit_has_a_witness(validate, old, new, verdict):
    row = validate(SOFTMAX, old, new)
    assert row["verdict"] == verdict and row["witness"]["path"] == "k.py"


@slow
@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("values", "row_values", "identical"),
        ("e / tl.sum(e, axis=0)", "e * (1.0 / tl.sum(e, axis=0))", "equivalent"),
        ("tl.program_id(0)", "tl.program_id(0).to(tl.int64)", "fixed"),
        ("next_power_of_2(n), log", "next_power_of_2(n), log, num_warps=2", "equivalent"),
        ("tl.max(values, axis=0)", "tl.maximal(values)", "fault"),
        ("triton.next_power_of_2(n)", "min(triton.next_power_of_2(n), 4096)", "different"),
        ("empty_like(x)", "empty_like(x)\n    if n > 1000:\n        return x", "inconclusive"),
    ],
)
def test_other_edits(validate, old, new, verdict):
    assert validate(SOFTMAX, old, new)["verdict"] == verdict


@slow
def test_an_instruction_of_a_newer_card_is_no_fault(validate):
    new = (
        'tl.inline_asm_elementwise("add.rn.f32x2 $0, $1, $1;", "=l,l", [at.to(tl.int64)], tl.int64, True, 1)'
    )
    row = validate(IN_PLACE, "values * 2", f"values * {new}")
    assert row["verdict"] == "skipped" and "needs a newer card" in row["reason"]


@slow
def test_each_type_of_float_is_run(validate):
    row = validate(SOFTMAX, "at < n, other", "at <= n - 1, other")
    assert row["verdict"] == "identical"
    assert {it["name"].partition(",")[0] for it in row["cases"]} == {"float32", "float16", "bfloat16"}


@slow
def test_an_arm_that_no_launch_takes_is_not_passed(validate):
    row = validate(SOFTMAX.replace("(n), log)", "(n), False)"), "tl.log(y)", "tl.log2(y)")
    assert row["verdict"] == "inconclusive" and "never compiled: k.py:16" in row["reason"]


@slow
@pytest.mark.parametrize("new", ["values + values", "values * 2 + 0 * tl.sum(values * values)"])
def test_spare_threads_and_shared_sums_are_no_race(validate, new):
    row = validate(IN_PLACE, "values * 2", new + " + n")
    assert "race" not in json.dumps(row) and "no barrier" not in json.dumps(row)
    assert row["verdict"] == "different" and row["witness"]


@slow
def test_a_race_between_programs_is_one(validate):
    row = validate(IN_PLACE, "tl.store(x + at", "tl.store(x + tl.arange(0, BLOCK)")
    assert row["verdict"] in ("fault", "different")


@slow
def test_a_sum_in_half_regresses(validate):
    summing = IN_PLACE.replace("values * 2", "values * tl.sum(values * values)")
    assert validate(summing, ".to(tl.float32)", "")["verdict"] == "regressed"


@slow
def test_block_pointers_and_dot(validate):
    row = validate(BLOCKS, "(BLOCK, 0))", "(BLOCK - 1, 0))")
    assert row["verdict"] == "different" and row["reference"] == "twin"


@slow
def test_a_function_that_only_computes_is_called_by_itself(validate):
    row = validate(ELEMENTWISE, "max(", "min(")
    assert (row["kernel"], row["verdict"]) == ("leaky", "different")


@slow
def test_a_witness_is_saved_as_a_spec_that_fails_again(validate, repo):
    validate(SOFTMAX, "tl.log(y)", "tl.log2(y)", "--write-spec", "spec.yaml")
    assert "LOG: true" in repo.read("spec.yaml")
    done = repo.run("validate", "--backend", "cpu", "--spec", "spec.yaml", "--format", "json")
    (row,) = done.json["validation"]
    assert (row["verdict"], row["launch"]) == ("different", "stated") and "witness" in row["reason"]


@slow
@pytest.mark.parametrize(("value", "verdict"), [(0.25, "fixed"), (0.5, "different")])
def test_a_spec_states_constexprs_types_and_results(validate, repo, value, verdict):
    spec = f"""\
validate:
  - kernel: softmax
    constexprs: {{LOG: false}}
    grid: 2
    args: {{x: {{shape: [2, 4], fill: 0, dtype: float16}}, out: {{shape: [2, 4]}},
           x_stride: 4, out_stride: 4, n: 4, BLOCK: 8}}
    expect: {{out: {value}}}
"""
    repo.write("spec.yaml", spec.encode())
    broken = SOFTMAX.replace('-float("inf")', "0.0")
    assert validate(broken, "other=0.0", 'other=-float("inf")', "--spec", "spec.yaml")["verdict"] == verdict


def test_a_spec_that_names_no_parameter_is_refused(repo):
    repo.write("k.py", SOFTMAX.encode())
    repo.write("spec.yaml", b"validate:\n  - {kernel: softmax, constexprs: {BLOCKS: 8}}\n")
    repo.commit()
    done = repo.run("validate", "--spec", "spec.yaml")
    assert done.code == 2 and "no parameter `BLOCKS`" in done.err


@slow
def test_audit_measures_each_type(repo):
    repo.write("k.py", SOFTMAX.encode())
    done = repo.run("audit", "--backend", "cpu", "--format", "json", "k.py")
    rows = {it["kernel"]: it["status"] for it in done.json["kernels"]}
    assert rows == {f"softmax<{it}>": "measured" for it in ("float32", "float16", "bfloat16")}
    assert "leaked" not in done.err


@slow
@pytest.mark.parametrize("backend", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_the_fixture_is_improved(repo, backend):
    repo.copy_fixture("triton-norm")
    done = repo.run("apply", "recipe.yaml", "--backend", backend, "--format", "json")
    (row,) = done.json["validation"]
    assert (done.code, row["verdict"]) == (0, "improved") and "tl.float16" not in repo.read("ops/norm.py")
    assert (row["time_ms_after"] is not None) == (backend == "gpu")


def test_without_triton_a_change_is_skipped(repo, tmp_path_factory):
    hiding = tmp_path_factory.mktemp("site")
    (hiding / "sitecustomize.py").write_text("import sys\nsys.modules['triton'] = None\n")
    repo.write("k.py", SOFTMAX.encode())
    repo.commit()
    repo.write("k.py", SOFTMAX.replace("tl.log(", "tl.log2(").encode())
    done = repo.run("validate", "--format", "json", env={"PYTHONPATH": str(hiding)})
    (row,) = done.json["validation"]
    assert (done.code, row["verdict"]) == (1, "skipped") and "kernpatch[triton]" in row["reason"]


SCALED = IN_PLACE.replace("values * 2", "values * C").replace("\n\n\n@", "\nimport torch\n{}\n\n@", 1)


@slow
@pytest.mark.parametrize(
    ("old", "new", "verdict"), [("3.0", "4.0", "different"), ("2.0", "4.0", "inconclusive")]
)
def test_of_two_definitions_the_one_that_holds_is_compiled(validate, old, new, verdict):
    both = "if torch.version.hip:\n    C = tl.constexpr(2.0)\nelse:\n    C = tl.constexpr(3.0)"
    assert validate(SCALED.format(both), old, new)["verdict"] == verdict


@slow
def test_a_constant_that_only_python_can_compute_is_no_fault(validate):
    row = validate(SCALED.format("C = tl.constexpr(2.0)"), "(2.0)", "(torch.tensor(2.0).item())")
    assert row["verdict"] == "skipped" and "`C` cannot be made without running" in row["reason"]


@slow
@pytest.mark.parametrize("path", ["tl.extra.modules", "tl.extra.spec", "tl.random.jit", "tl.core.builtins"])
def test_what_triton_itself_imports_is_out_of_reach(validate, path):
    row = validate(IN_PLACE, "    tl.store", f"    held = {path}\n    tl.store")
    assert row["verdict"] == "skipped" and "no part of Triton's language" in row["reason"]


@slow
def test_a_constexpr_function_and_a_cache_policy(validate):
    chooser = (
        "@tl.constexpr\ndef wide(t):\n    if t.is_fp16():\n        return tl.float32\n    return t\n\n@triton"
    )
    source = IN_PLACE.replace("@triton", chooser).replace("to(tl.float32)", "to(wide(x.dtype.element_ty))")
    source = source.replace("other=0.0", "other=0.0, eviction_policy='evict_first'")
    assert validate(source, "values * 2", "values * 3")["verdict"] == "different"


@slow
def test_a_constant_may_come_of_what_the_wrappers_reader_knows(validate):
    source = SCALED.format("C = tl.constexpr(torch.finfo(torch.float16).eps)")
    assert validate(source, "float16).eps", "float16).max")["verdict"] == "different"


@slow
def test_an_arm_is_also_run_in_half(validate):
    source = SOFTMAX.replace("    y = e / tl.sum(e, axis=0)\n", "    y = e\n").replace(
        "        y = tl.log(y)\n",
        "        y = y + 1000\n        y = y - 1000\n    else:\n" + "        y = y * 2\n" * 4,
    )
    assert validate(source, "y + 1000", "(y + 1000).to(x.dtype.element_ty).to(tl.float32)")["witness"]


@slow
def test_a_loop_that_one_tile_covers_is_made_to_go_round(validate):
    source = """\
import triton
import triton.language as tl

@triton.jit
def total(x, y, n, BLOCK: tl.constexpr):
    sums = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        sums += tl.load(x + at, mask=at < n, other=0.0)
    tl.store(y, tl.sum(sums))

def run(x, y):
    total[(1,)](x, y.float(), x.numel(), min(triton.next_power_of_2(x.numel()), 4096))
"""
    old = "other=0.0)\n"
    rounded = old + "        sums = sums.to(x.dtype.element_ty).to(tl.float32)\n"
    assert validate(source, old, rounded)["verdict"] == "regressed"

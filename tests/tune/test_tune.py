"""`tune` as people run it."""

import re

import pytest

from support.judging import edited, judge_all

TOTAL = """\
template <typename T>
__global__ void total(const T* x, T* out, int n) {
  float sum = 0.0f;
  for (int i = 0; i < n; ++i) sum += x[blockIdx.x * n + i];
  out[blockIdx.x] = sum;
}
void run(const float* x, float* out, int n, int rows) { total<float><<<rows, 1>>>(x, out, n); }
"""
SPEC = """
validate:
  - kernel: total<float>
    sizes: {n: 4096}
    grid: 64
    block: 1
    args: {x: {shape: 64 * n}, out: {shape: 64}, n: n}
"""


def tuned(repo, *options, code=0):
    done = repo.run("tune", "--backend", "cpu", "--format", "json", *options)
    assert done.code == code, done.out + done.err
    return done.json


def chosen(report):
    (found,) = (it for it in report["candidates"] if it["chosen"])
    return found


@pytest.fixture
def total(repo):
    repo.write("k.cu", TOTAL)
    repo.write("spec.yaml", SPEC)
    return repo


def test_the_cheapest_patch_is_saved_as_a_recipe_that_applies(total):
    options = "--max-error", 1e-7, "--write-recipe", "r.yaml", "--report", "r.html"
    report = tuned(total, "--spec", "spec.yaml", *options)
    assert chosen(report)["moves"] == ["compensate sum"] and chosen(report)["cost_from"] == "estimated"
    costs = {"; ".join(it["moves"]): it["cost"] for it in report["candidates"]}
    assert costs[""] == 1 < chosen(report)["cost"] < costs["all double"] / 2
    assert total.read("k.cu") == TOTAL and "<svg" in total.read("r.html")
    applied = total.run("apply", "r.yaml", "--backend", "cpu", "--format", "json").json
    assert [it["verdict"] for it in applied["validation"]] == ["improved"]
    assert "compensated_add(sum" in total.read("k.cu")


@pytest.mark.slow
def test_a_target_below_the_outputs_own_rounding_is_out_of_reach(total):
    (row,) = tuned(total, "--spec", "spec.yaml", "--max-error", 1e-10, "--apply", code=1)["kernels"]
    assert row["status"] == "missed" and "`out` is float32" in row["reason"]
    assert total.read("k.cu") == TOTAL


@pytest.mark.slow
def test_with_no_target_it_shows_the_front(total):
    report = tuned(total, "--spec", "spec.yaml")
    front = sorted((it["cost"], it["error"]) for it in report["candidates"] if it["on_front"])
    assert len(front) > 1 and [it for _, it in front] == sorted((it for _, it in front), reverse=True)
    assert not report["diff"] and not any(it["chosen"] for it in report["candidates"])


@pytest.mark.slow
def test_slack_narrows_a_double_and_apply_lands_it(total):
    total.write("k.cu", edited(TOTAL, "float sum = 0.0f", "double sum = 0.0"))
    report = tuned(total, "--spec", "spec.yaml", "--max-error", 1e-4, "--apply")
    assert chosen(report)["moves"] == ["narrow sum"] and "double" not in total.read("k.cu")
    assert total.run("undo").code == 0 and "double sum" in total.read("k.cu")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--max-error", "0"], "positive"),
        (["--apply"], "needs --max-error"),
        (["--arch", "sm_35"], "sm_35"),
        (["--kernel", "none*"], "no kernel matches"),
        (["--max-error", "1", "--write-recipe", "spec.yaml"], "overwrite"),
    ],
)
def test_bad_input_names_its_cause(total, options, message):
    done = total.run("tune", *options)
    assert done.code == 2 and message in done.err


def attention(repo, backend):
    repo.copy_fixture("attention")
    options = "--kernel", "attention_row*", "--max-error", 2e-7, "--spec", "recipe.yaml", "--backend", backend
    report = tuned(repo, "kernels/attention.cu", *options)
    verdicts = {it["kernel"]: it["verdict"] for it in report["validation"]}
    assert verdicts == {"attention_row<float>": "improved", "attention_row<half>": "identical"}
    assert chosen(report)["error"] <= 2e-7 and "sizeof(T) == 4" in report["diff"]
    return chosen(report)


@pytest.mark.slow
def test_only_the_instantiation_that_needs_it_is_patched(repo):
    assert attention(repo, "cpu")["moves"] == ["compensate denom, mix"]


@pytest.mark.gpu
def test_a_card_times_the_patches(repo):
    assert attention(repo, "gpu")["cost_from"] == "timed"


@pytest.mark.slow
def test_a_long_drift_needs_no_double_in_its_loop(repo):
    repo.copy_fixture("drift")
    spec = repo.read("recipe.yaml").partition("    cases:")[0].replace("n: 4096", "n: 1000000")
    repo.write("recipe.yaml", spec.replace("    reference: oracle.py:drift\n", ""))
    report = tuned(repo, "--spec", "recipe.yaml", "--max-error", 6e-8)
    assert chosen(report)["moves"] and not re.search(r"double (moved|length)", report["diff"])


def test_two_stated_instantiations_answer_for_each_others_arms():
    before = """
    template <bool Twice> __global__ void k(const float* x, float* y) {
      if (Twice) y[threadIdx.x] = 2 * x[threadIdx.x];
      else y[threadIdx.x] = x[threadIdx.x];
    }"""
    after = edited(before, "2 * x[threadIdx.x]", "2 * __ldg(x + threadIdx.x)")
    entry = "- {kernel: k<%s>, grid: 1, block: 8, args: {x: {shape: 8}, y: {shape: 8}}}\n"
    for arms, verdict in ((("true", "false"), "identical"), (("false",), "inconclusive")):
        rows = judge_all(before, after, "validate:\n" + "".join(entry % it for it in arms))
        assert {it.verdict for it in rows if it.kernel == "k<false>"} == {verdict}


def test_an_edited_helper_does_not_answer_for_the_other_arm_of_its_line():
    before = """
    __device__ inline float h(float v) {
      return v * 2.0f + 1.0f;
    }
    __global__ void k(const float* x, float* y, int mode) {
      y[threadIdx.x] = mode == 7 ? x[threadIdx.x + 8] / 3.0f : h(x[threadIdx.x]);
    }"""
    after = edited(before, "v * 2.0f + 1.0f", "(v + 0.5f) * 2.0f", "3.0f", "5.0f")
    spec = "validate: [{kernel: k, grid: 1, block: 8, args: {x: {shape: 16}, y: {shape: 8}, mode: 0}}]"
    assert [it.verdict for it in judge_all(before, after, spec)] == ["inconclusive"]


def test_a_stated_case_that_cannot_be_measured_meets_no_target(total):
    total.write("spec.yaml", SPEC + "    cases: [{name: fine}, {name: short, args: {x: {shape: 8}}}]\n")
    (row,) = tuned(total, "--spec", "spec.yaml", "--max-error", 1, code=1)["kernels"]
    assert row["status"] == "skipped" and "`short` cannot be measured" in row["reason"]


@pytest.mark.slow
def test_cuda_in_a_python_string_is_tuned(total):
    (total.root / "k.cu").unlink()
    kernel = edited(TOTAL.rpartition("void run")[0], "template <typename T>", "using T = float;")
    total.write("k.py", f'import cupy\ncupy.RawModule(code=r"""\n{kernel}""")\n')
    assert chosen(tuned(total, "--max-error", 1e-7))["moves"] == ["compensate sum"]


@pytest.mark.slow
def test_a_templates_half_sum_goes_to_float_and_not_to_double(total):
    halves = "void half_run(const __half* x, __half* out, int n) { total<__half><<<64, 1>>>(x, out, n); }\n"
    total.write(
        "k.cu", "#include <cuda_fp16.h>\n" + edited(TOTAL, "float sum = 0.0f", "T sum = 0.0f") + halves
    )
    report = tuned(total, "--max-error", 5e-4)
    assert chosen(report)["moves"] == ["widen sum to float"]
    verdicts = {it["kernel"]: it["verdict"] for it in report["validation"]}
    assert verdicts.pop("total<__half>") == "improved" and set(verdicts.values()) <= {"identical"}

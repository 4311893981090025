"""Each rule of the table of verdicts, on kernels with a complete spec."""

import pytest

from kernpatch.model.outcome import SharedScale
from support.judging import ROW_SUM, ROW_SUM_SPEC, TREE_SUM, TREE_SUM_SPEC, edited, judge, judge_all

WIDE = edited(ROW_SUM, "float sum = 0.0f", "double sum = 0.0")
SHORT = edited(ROW_SUM, "c < cols", "c < cols - 1")
UNGUARDED = edited(ROW_SUM, "if (row >= rows) return;", "")
REVERSED = edited(ROW_SUM, "int c = 0; c < cols; ++c", "int c = cols - 1; c >= 0; --c")
RACY = edited(TREE_SUM, "__syncthreads();", "")
WIDE_TREE = edited(TREE_SUM, "float part", "double part", "float sum = 0.0f", "double sum = 0.0")
ORACLE = {"oracle.py": "def sums(x):\n    return x.sum(axis=1)\n"}
WITH_ORACLE = ROW_SUM_SPEC + "  reference: oracle.py:sums\n"


def test_widening_is_improved_and_measured():
    result = judge(ROW_SUM, WIDE, ROW_SUM_SPEC)
    assert (result.verdict, result.backend, result.reference, result.line) == ("improved", "cpu", "twin", 2)
    assert 1e-7 < result.before.error < 3e-6
    assert result.after.error < 5e-8
    assert result.after.ulp < 0.5 < result.before.ulp
    assert result.after.registers > 0
    assert result.after.time_ms is None
    assert [(case.name, case.size) for case in result.cases] == [("default", 37_000)]


def test_narrowing_is_regressed_unless_allowed_or_within_the_tolerance():
    result = judge(WIDE, ROW_SUM, ROW_SUM_SPEC)
    assert result.verdict == "regressed"
    assert "out[" in result.reason
    assert result.fails(strict=False)
    assert not judge(WIDE, ROW_SUM, ROW_SUM_SPEC + "  allow: [regressed]\n").fails(strict=True)
    assert judge(WIDE, ROW_SUM, ROW_SUM_SPEC + "  tolerance: {atol: 0.1}\n").verdict == "equivalent"


@pytest.mark.slow
def test_a_tolerance_of_zero_is_used_as_given():
    spec = edited(ROW_SUM_SPEC, "cols: 1000", "cols: 24", "cols]}", "cols], fill: uniform}")
    assert judge(WIDE, ROW_SUM, spec).verdict == "equivalent"
    assert judge(WIDE, ROW_SUM, spec + "  tolerance: {rtol: 0, atol: 0}\n").verdict == "regressed"


def test_another_order_of_summing_is_equivalent():
    assert judge(ROW_SUM, REVERSED, ROW_SUM_SPEC).verdict == "equivalent"


@pytest.mark.parametrize("fill", ["", ", fill: normal", ", fill: sin(i * 0.37) + 0.1"])
@pytest.mark.slow
def test_luck_does_not_decide_on_one_output(fill):
    spec = edited(ROW_SUM_SPEC, "37, cols: 1000", "1, cols: 4001", "cols]}", f"cols]{fill}}}")
    assert judge(ROW_SUM, REVERSED, spec).verdict == "equivalent"
    assert judge(ROW_SUM, WIDE, spec).verdict == "improved"


def test_a_dropped_term_is_different_however_small():
    result = judge(ROW_SUM, SHORT, edited(ROW_SUM_SPEC, "cols]}", "cols], fill: 1 / (1 + i % cols) ** 2}"))
    assert result.verdict == "different"
    assert result.reason.startswith("case `default`: out[0] was")


@pytest.mark.slow
def test_a_lost_store_and_a_spoilt_input_are_different():
    lost = judge(ROW_SUM, edited(ROW_SUM, "out[row] =", "if (row != 5) out[row] ="), ROW_SUM_SPEC)
    assert lost.verdict == "different"
    assert "out[5]" in lost.reason
    assert "as before the launch" in lost.reason
    spoilt = judge(ROW_SUM, edited(ROW_SUM, "= sum;", "= sum; ((float*)x)[row * cols] = 0;"), ROW_SUM_SPEC)
    assert spoilt.verdict == "different"
    assert "x[0, 0]" in spoilt.reason


def test_a_lost_guard_is_a_fault_and_its_return_a_fix():
    result = judge(ROW_SUM, UNGUARDED, ROW_SUM_SPEC)
    assert result.verdict == "fault"
    assert "k.cu:6" in result.reason
    assert judge(UNGUARDED, ROW_SUM, ROW_SUM_SPEC).verdict == "fixed"


def test_a_patch_that_does_not_compile_is_a_fault():
    broken = edited(ROW_SUM, "= sum;", "= total;")
    result = judge(ROW_SUM, broken, ROW_SUM_SPEC)
    assert result.verdict == "fault"
    assert "total" in result.reason
    assert judge(broken, broken.replace("0.0f", "1.0f"), ROW_SUM_SPEC).verdict == "skipped"


def test_the_same_code_is_identical():
    assert (
        judge(ROW_SUM, "// note\n" + ROW_SUM.replace(" sum", " total"), ROW_SUM_SPEC).verdict == "identical"
    )


def test_a_race_is_blamed_only_on_the_version_that_brings_it():
    assert judge(TREE_SUM, RACY, TREE_SUM_SPEC).verdict == "fault"
    assert judge(RACY, TREE_SUM, TREE_SUM_SPEC).verdict == "fixed"
    both = judge(RACY, edited(RACY, "float sum = 0.0f", "double sum = 0.0"), TREE_SUM_SPEC)
    assert both.verdict == "inconclusive"
    assert "both versions fault" in both.reason
    assert both.fails(strict=False)


def test_widened_shared_memory_needs_its_bytes():
    scale = (SharedScale("tree_sum", 2),)
    assert judge(TREE_SUM, WIDE_TREE, TREE_SUM_SPEC).verdict == "fault"
    assert judge(TREE_SUM, WIDE_TREE, TREE_SUM_SPEC, shared=scale).verdict == "improved"
    own = edited(TREE_SUM_SPEC, "64 * 4", "64 * 7\n  before: {shared: 64 * 4}")
    assert judge(TREE_SUM, WIDE_TREE, own, shared=scale).verdict == "fault"
    again = edited(TREE_SUM_SPEC, "shape: n}", "shape: n, fill: 1}") + "  expect: {out: [n]}\n"
    assert judge(WIDE_TREE, WIDE_TREE, again, shared=scale).verdict == "identical"


def test_a_reference_is_checked_with_and_without_a_change():
    assert judge(SHORT, ROW_SUM, WITH_ORACLE, files=ORACLE).verdict == "fixed"
    assert judge(ROW_SUM, ROW_SUM, WITH_ORACLE, files=ORACLE).verdict == "identical"
    wrong = judge(SHORT, SHORT, WITH_ORACLE, files=ORACLE)
    assert wrong.verdict == "different"
    assert "the reference gives" in wrong.reason
    widened = judge(ROW_SUM, WIDE, WITH_ORACLE, files=ORACLE)
    assert (widened.verdict, widened.reference) == ("improved", "oracle")


def test_a_new_kernel_is_run_alone_and_held_to_its_reference():
    result = judge("", ROW_SUM, ROW_SUM_SPEC)
    assert (result.verdict, result.fails(strict=False), result.fails(strict=True)) == ("new", False, True)
    assert judge("", UNGUARDED, ROW_SUM_SPEC).verdict == "fault"
    assert judge("", ROW_SUM, WITH_ORACLE, files=ORACLE).verdict == "new"
    assert judge("", SHORT, WITH_ORACLE, files=ORACLE).verdict == "different"


def test_the_gravest_case_decides():
    spec = ROW_SUM_SPEC + "  cases: [{name: whole, sizes: {rows: 64}}, {name: ragged}]\n"
    result = judge(ROW_SUM, UNGUARDED, spec)
    assert [case.verdict for case in result.cases] == ["identical", "fault"]
    assert result.reason.startswith("case `ragged`")


def test_a_run_that_writes_nothing_shows_nothing():
    result = judge(ROW_SUM, SHORT, edited(ROW_SUM_SPEC, "rows: rows", "rows: 0"))
    assert result.verdict == "inconclusive"
    assert "neither version writes" in result.reason


@pytest.mark.slow
def test_changed_lines_must_run():
    before = edited(ROW_SUM, "  out[row]", "  if (cols == 7) {\n    sum = sum * sum;\n  }\n  out[row]")
    after = edited(before, "sum * sum", "sinf(sum)")
    result = judge(before, after, ROW_SUM_SPEC)
    assert result.verdict == "inconclusive"
    assert "k.cu:8" in result.reason
    assert judge(before, after, ROW_SUM_SPEC + "  cases: [{}, {sizes: {cols: 7}}]\n").verdict == "different"


@pytest.mark.slow
def test_an_inactive_arm_is_never_identical():
    before = edited(ROW_SUM, "  out[row]", "#ifdef TWICE\n  sum *= 2;\n#endif\n  out[row]")
    after = edited(before, "*= 2", "*= 3")
    assert judge(before, after, ROW_SUM_SPEC).verdict == "inconclusive"
    assert judge(before, after, ROW_SUM_SPEC + "  defines: [TWICE]\n").verdict == "different"


@pytest.mark.slow
def test_a_hang_is_a_fault():
    endless = edited(ROW_SUM, "out[row] = sum;", "while (cols > 0) ((volatile float*)out)[row] = sum;")
    assert judge(ROW_SUM, endless, ROW_SUM_SPEC, seconds=1).verdict == "fault"


SOFTMAX = """
__global__ void row_sum(const float* x, float* out, int rows, int cols) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  float peak = -INFINITY, sum = 0.0f;
  for (int c = 0; c < cols; ++c) peak = fmaxf(peak, x[row * cols + c]);
  for (int c = 0; c < cols; ++c) sum += expf(x[row * cols + c] - peak);
  out[row] = peak + logf(sum);
}
"""


@pytest.mark.slow
def test_large_inputs_find_a_new_overflow():
    naive = edited(SOFTMAX, " - peak", "", "peak + ", "")
    result = judge(SOFTMAX, naive, ROW_SUM_SPEC)
    assert result.verdict == "regressed"
    assert "new NaN or Inf" in result.reason
    assert "large inputs" in result.reason
    assert judge(naive, SOFTMAX, ROW_SUM_SPEC).verdict == "improved"


@pytest.mark.slow
def test_without_a_twin_a_tolerance_decides():
    versions = [text.replace("float", "double").replace("0.0f", "0.0") for text in (ROW_SUM, REVERSED, SHORT)]
    result = judge(versions[0], versions[1], ROW_SUM_SPEC)
    assert (result.verdict, result.reference) == ("equivalent", "tolerance")
    assert any("tolerance decided" in note for note in result.notes)
    assert judge(versions[0], versions[2], ROW_SUM_SPEC).verdict == "different"
    assert (
        judge(versions[0], edited(versions[0], "double sum", "float sum"), ROW_SUM_SPEC).verdict
        == "regressed"
    )


@pytest.mark.slow
def test_atomics_may_land_in_any_order():
    before = edited(ROW_SUM, "out[row] = sum", "atomicAdd(out, sum)")
    spec = edited(ROW_SUM_SPEC, "37, cols: 1000", "5000, cols: 9", "shape: rows}", "shape: 1, fill: 0}")
    after = edited(before, "int c = 0; c < cols; ++c", "int c = cols - 1; c >= 0; --c")
    assert judge(before, after, spec).verdict == "equivalent"
    assert judge(before, edited(before, "c = 0", "c = 1"), spec).verdict == "different"


@pytest.mark.slow
def test_parameters_are_paired_across_a_rename_or_a_wider_type():
    renamed = edited(WIDE, "int cols", "long long width", "cols", "width")
    assert judge(ROW_SUM, renamed, ROW_SUM_SPEC).verdict == "improved"
    result = judge(
        ROW_SUM, edited(ROW_SUM, "int cols", "int cols, float gain", "= sum", "= gain * sum"), ROW_SUM_SPEC
    )
    assert result.verdict == "skipped"
    assert "`gain`" in result.reason


def test_a_kernel_has_one_row_and_those_without_a_spec_are_judged_too():
    rows = judge_all(ROW_SUM + TREE_SUM, WIDE + RACY, ROW_SUM_SPEC * 2)
    assert [(row.kernel, row.verdict) for row in rows] == [("row_sum", "improved"), ("tree_sum", "fault")]


def test_twins_are_built_only_where_the_same_arithmetic_gives_other_bits():
    respelled = judge(ROW_SUM, edited(ROW_SUM, "row >= rows", "rows - row < 1"))
    assert (respelled.verdict, respelled.reference) == ("identical", None)
    reordered = judge(ROW_SUM, edited(ROW_SUM, "cols + c]", "cols + (cols - 1 - c)]"))
    assert (reordered.verdict, reordered.reference) == ("equivalent", "twin")

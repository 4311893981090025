"""What was not judged does not pass, and does not land."""

import pytest

from support.judging import ROW_SUM, edited, judge_all

UNBUILDABLE = edited(ROW_SUM, "row_sum", "other", "= sum;", "= from_a_missing_header(sum);")
LAUNCH = "void run(const float* x, float* y, int r, int c) { row_sum<<<(r + 31) / 32, 32>>>(x, y, r, c); }\n"
CPU = ("--backend", "cpu")


def test_validate_fails_unless_the_verdict_is_allowed(repo):
    repo.write("k.cu", UNBUILDABLE)
    repo.commit()
    repo.write("k.cu", edited(UNBUILDABLE, "0.0f", "1.0f"))
    done = repo.run("validate", *CPU)
    assert (done.code, "from_a_missing_header" in done.out) == (1, True)
    assert repo.run("validate", *CPU, "--allow", "skipped", "--allow", "inconclusive").code == 0


def test_a_built_in_lands_its_judged_fixes_and_holds_back_the_rest(repo):
    repo.write("k.cu", ROW_SUM + UNBUILDABLE + LAUNCH)
    done = repo.run("apply", "widen-accumulators", *CPU)
    first, second = repo.read("k.cu").split("void other")
    assert ("double sum" in first, "double" in second) == (True, False)
    assert (done.code, "held back, since `other` is skipped" in done.out) == (0, True)


@pytest.mark.parametrize("command", [("recipe.yaml",), ("widen-accumulators", "--validate")])
def test_asking_for_validation_writes_nothing_unless_all_is_judged(repo, command):
    repo.write("k.cu", ROW_SUM + UNBUILDABLE + LAUNCH)
    repo.write("recipe.yaml", "steps: [{codemod: widen-accumulators}]\nvalidate: auto\n")
    files = repo.files()
    assert (repo.run("apply", *command, *CPU).code, repo.files()) == (1, files)


def test_a_full_disk_is_an_error_and_no_verdict(repo):
    resource = pytest.importorskip("resource")
    repo.write("k.cu", ROW_SUM + LAUNCH)
    files = repo.files()
    done = repo.run(
        "apply",
        "widen-accumulators",
        *CPU,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
    )
    assert (done.code, repo.files()) == (2, files), done.out
    assert "--no-validate" in done.err


def test_a_removed_kernel_passes_only_if_nothing_launches_it():
    other = "__global__ void other(int* x) { *x = 1; }\n"
    (row,) = judge_all(ROW_SUM + other + LAUNCH, other)
    assert (row.verdict, row.fails(strict=False)) == ("skipped", False)
    assert any(row.fails(strict=False) for row in judge_all(ROW_SUM + other + LAUNCH, other + LAUNCH))


@pytest.mark.slow
def test_instantiations_with_one_change_share_runs_and_no_other_does():
    source = (
        "template <int N> __global__ void k(const float* x, float* y) {\n"
        "  const int i = threadIdx.x;\n  y[i] = N + (N == 9 ? 2 * x[i] : 3 * x[i]);\n  y[i + 32] = x[i] / 3;\n}\n"
        f"void run(const float* x, float* y) {{ {''.join(f'k<{n}><<<1, 32>>>(x, y); ' for n in range(10))}}}\n"
    )
    rows = judge_all(source, edited(source, "/ 3", "* (1.0f / 3)"))
    assert [row.verdict for row in rows] == ["equivalent"] * 10
    assert any("whose runs it shares" in note for note in rows[-1].notes)
    rows = judge_all(source, edited(source, "/ 3", "* (1.0f / 3)", "2 * x", "4 * x"))
    assert [row.kernel for row in rows if row.fails(strict=False)] == ["k<9>"]

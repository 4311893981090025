"""Kernels of one template or macro share runs only where that shows something of each."""

import pytest

from support.judging import edited, judge_all

pytestmark = pytest.mark.slow


def template(body, count=8, launch="k<{}><<<1, 32>>>(x, y);"):
    launches = " ".join(launch.format(n) for n in range(count))
    return (
        f"template <int N> __global__ void k(const float* x, float* y) {{\nconst int i = threadIdx.x;\n{body}\n}}\n"
        f"void run(const float* x, float* y) {{ {launches} }}\n"
    )


def macro(body, operations):
    made = "".join(f"OP(k{n}, {it})\n" for n, it in enumerate(operations))
    launches = " ".join(f"k{n}<<<1, 32>>>(x, y);" for n in range(len(operations)))
    return (
        f"#define OP(NAME, F) __global__ void NAME(const float* x, float* y) {{ int i = threadIdx.x; {body} }}\n"
        f"{made}void run(const float* x, float* y) {{ {launches} }}\n"
    )


def ran(rows):
    return [row.kernel for row in rows if row.cases]


def noted(rows, words):
    return [row.kernel for row in rows if any(words in note for note in row.notes)]


def test_a_failure_is_shared_by_the_instantiations_with_that_change():
    code = template("y[i] = N;\nif constexpr (N != 7) y[i + 32] = 2 * x[i];", 9)
    rows = judge_all(code, edited(code, "2 * x", "3 * x"))
    assert {row.kernel: row.verdict for row in rows} == {f"k<{n}>": "different" for n in range(9) if n != 7}
    assert noted(rows, "changed as that of `k<0>`") == ["k<6>", "k<8>"]
    assert all(row.witness for row in rows if row.cases)


def test_the_same_code_runs_once_whatever_the_verdict():
    code = template("y[i] = 2 * x[i];", 4)
    rows = judge_all(code, edited(code, "2 * x", "3 * x"))
    assert ([row.verdict for row in rows], ran(rows)) == (["different"] * 4, ["k<0>"])
    code = macro("y[i] = F(x[i]) / 3;", ["-", "-", "+", "-"])
    rows = judge_all(code, edited(code, "/ 3", "* (1.0f / 3)"))
    assert ([row.verdict for row in rows], ran(rows)) == (["equivalent"] * 4, ["k0", "k2"])


def test_the_same_code_runs_again_under_another_launch():
    code = (
        "template <int N> __global__ void k(float* y) { y[threadIdx.x] = threadIdx.x % 64; }\n"
        "template <int N> void run(float* y) { k<N><<<1, N>>>(y); }\n"
        "void all(float* y) { run<16>(y); run<32>(y); run<64>(y); }\n"
    )
    rows = judge_all(code, edited(code, "% 64", "% 32"))
    assert {row.kernel: row.verdict for row in rows} == {
        "k<16>": "identical",
        "k<32>": "identical",
        "k<64>": "different",
    }


def test_kernels_of_a_macro_share_a_change_of_their_indices():
    code = macro("y[i] = F * x[(i + 1) % 32];", range(3, 11))
    rows = judge_all(code, edited(code, "(i + 1) % 32", "i == 31 ? 0 : i + 1"))
    assert [row.verdict for row in rows] == ["identical"] * 8
    assert noted(rows, "shares") == ["k6", "k7"]


def test_a_kernel_of_a_macro_fails_only_on_a_run_of_its_own():
    code = macro("y[i] = F(x[i + 1]);", [*(f"{n} *" for n in range(3, 10)), "!!"])
    rows = judge_all(code, edited(code, "i + 1]", "i + 2]"))
    assert len(ran(rows)) == 8 and all(row.witness for row in rows if row.verdict == "different")
    assert rows[6].kernel in noted(rows, "only on the witness of `k0`")
    assert rows[6].witness.spec["kernel"] == "k6"


def test_a_witness_serves_a_sibling_that_needs_longer_buffers():
    code = template("y[i] = x[i * (N + 1)] * x[i] + N;")
    rows = judge_all(code, edited(code, "* x[i] +", "* x[i] * (N + 2) +"))
    assert [row.verdict for row in rows] == ["different"] * 8
    assert noted(rows, "only on the witness of") == ["k<6>", "k<7>"]


def test_a_witness_that_shows_nothing_of_a_sibling_leaves_it_to_the_search():
    code = template("y[i] = N + (N == 7 ? x[i] / 3 : N * x[i] + x[i] * x[i]);")
    rows = judge_all(code, edited(code, "/ 3", "* (1.0f / 3)", "+ x[i] *", "- x[i] *"))
    assert [row.verdict for row in rows] == ["different"] * 7 + ["equivalent"]


def test_what_kept_two_from_a_verdict_is_not_sought_again():
    code = (
        "template <int N> __global__ void k(float* y, int n) { y[0] = N + 1; __trap(); }\n"
        f"void run(float* y, int n) {{ {''.join(f'k<{n}><<<1, 1>>>(y, n); ' for n in range(8))}}}\n"
    )
    rows = judge_all(code, edited(code, "y[0]", "y[n]"))
    assert [row.verdict for row in rows] == ["inconclusive"] * 8
    assert noted(rows, "it was not run") == ["k<6>", "k<7>"]
    assert not noted(judge_all(code, edited(code, "y[0]", "y[n]"), allow=("inconclusive",)), "it was not run")


def test_a_launch_that_no_run_can_judge_is_not_searched_for_every_instantiation():
    code = (
        "template <int N> __global__ void k(float* y) { y[threadIdx.x] = N; }\n"
        "template <int N> void run(float* y, int n) { if (n < 5) k<N><<<1, 32>>>(y); }\n"
        f"void all(float* y, int n) {{ {''.join(f'run<{n}>(y, n); ' for n in range(8))}}}\n"
    )
    rows = judge_all(code, edited(code, "n < 5", "n < 6", "y[threadIdx.x]", "y[31 - threadIdx.x]"))
    assert all(row.verdict == "inconclusive" and "another condition" in row.reason for row in rows)
    assert noted(rows, "it was not run") == ["k<6>", "k<7>"]


def test_each_instantiation_of_a_new_template_is_judged():
    rows = judge_all("", template("y[i] = N * x[i];", 3))
    assert [(row.verdict, bool(row.cases)) for row in rows] == [("new", True)] * 3


def test_unchanged_code_has_a_row_only_where_the_changed_line_is_compiled():
    code = template("y[i] = N;\nif constexpr (N % 2 == 0)\n  y[i + 32] = 2 * x[i];", 6)
    rows = judge_all(code, edited(code, "2 * x[i]", "(2 * x[i])"))
    assert {row.kernel: row.verdict for row in rows} == {f"k<{n}>": "identical" for n in (0, 2, 4)}


def typed(body):
    types = ("float", "double", "int", "long", "short", "unsigned", "unsigned long", "unsigned short")
    launches = " ".join(f"k<{it}><<<1, 32>>>(({it}*)x, ({it}*)y);" for it in types)
    return (
        f"template <class T> __global__ void k(const T* x, T* y) {{\nconst int i = threadIdx.x;\n{body}\n}}\n"
        f"void run(void* x, void* y) {{ {launches} }}\n"
    )


def test_a_change_that_passed_in_other_types_is_still_run_in_each():
    code = typed("y[i] = x[i] + x[(i + 1) % 32];")
    same = edited(code, "(i + 1) % 32", "i == 31 ? 0 : i + 1")
    assert {row.verdict for row in judge_all(code, same)} == {"identical"}
    rows = judge_all(code, edited(same, "? 0 :", "? (sizeof(T) == 2 && T(-1) > 0) :"))
    assert [row.kernel for row in rows if row.verdict != "identical"] == ["k<unsigned short>"]


def test_siblings_of_an_unchanged_kernel_get_machine_code_only_if_their_ptx_changed():
    code = template("y[i] = x[i] + N * (N == 7 ? 2 : 1);")
    rows = {row.kernel: row for row in judge_all(code, edited(code, "? 2", "? 3"))}
    assert [(rows[it].verdict, bool(rows[it].after.registers)) for it in ("k<0>", "k<6>", "k<7>")] == [
        ("identical", True),
        ("identical", False),
        ("different", True),
    ]

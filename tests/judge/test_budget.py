"""A run ends on time, shows its rows as they come, and keeps them when it is stopped."""

import json
import signal
import sys
import time

import pytest

from support.judging import edited, judge_all

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="forks")]

MACRO = "#define ADD(NAME, N) __global__ void NAME(int* x) { x[threadIdx.x] += N + 1; }\n"
LAST = "__global__ void last(int* x) { x[threadIdx.x] += 1; }\n"
JSON = ("validate", "--backend", "cpu", "--format", "json")


def many(count):
    return MACRO + "".join(f"ADD(k{n}, {n})\n" for n in range(count)) + LAST


def change(repo, code):
    repo.write("k.cu", code)
    repo.commit()
    repo.write("k.cu", code.replace(" 1;", " 2;"))


def test_each_piece_of_changed_code_is_judged_before_more_kernels_of_one_macro():
    started = []

    def progress(done, total, name):
        started.append(name)
        if total == 31 and done == 2:
            raise KeyboardInterrupt

    code = many(30)
    with pytest.raises(KeyboardInterrupt) as stop:
        judge_all(code, edited(code, " 1;", " 2;"), progress=progress)
    assert "last" in started or stop.value.rows[-1].verdict == "different"
    assert sorted(row.verdict for row in stop.value.rows) == ["different"] * 2 + ["skipped"] * 29


def test_the_budget_ends_a_compile(repo):
    slow = (
        "template <int N, long M> __device__ int f(int v) {\n"
        "  if constexpr (N == 0) return v ^ M; else return f<N - 1, 2 * M>(v) * f<N - 1, 2 * M + 1>(v); }\n"
        "__global__ void k(int* x) { *x = f<18, 1>(*x) + 1; }\n"
    )
    change(repo, slow)
    repo.write("kernpatch.toml", "minutes = 100\n")
    start = time.monotonic()
    done = repo.run(*JSON, "--minutes", "0.04")
    (row,) = json.loads(done.out)["validation"]
    assert (done.code, row["verdict"], "time budget" in row["reason"]) == (1, "skipped", True)
    assert time.monotonic() - start < 30


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reports_what_is_done_and_never_passes(repo, number):
    change(repo, many(240))
    allowed = ("--allow", "skipped,different")
    with repo.start(*JSON, *allowed, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as run:
        assert any(b"/241] different" in line for line in run.stderr)
        run.send_signal(number)
        report = json.loads(run.communicate()[0])
    assert (run.returncode, report["status"], len(report["validation"])) == (128 + number, "rejected", 241)
    assert {row["verdict"] for row in report["validation"]} == {"different", "skipped"}


STEPS = (
    """
template <int N> __global__ void k(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i / N] + N;
}
void run(const float* x, float* y, int n) {
"""
    + "".join(f"  k<{n}><<<(n + 127) / 128, 128>>>(x, y, n);\n" for n in (3, 5, 6, 7, 9, 10, 11, 12))
    + "}\n"
)


@pytest.mark.parametrize(("minutes", "hurried"), [(10, True), (float("inf"), False)])
def test_siblings_of_a_kernel_that_passed_share_the_time_that_is_left(monkeypatch, minutes, hurried):
    monkeypatch.setattr("kernpatch.validate.schedule._SEARCHING", 1e-9)
    looping = edited(
        STEPS,
        "if (i < n)",
        "for (; i < n; i += gridDim.x * blockDim.x)",
        "i / N",
        "i / (2 * N) * 2 + i / N % 2",
    )
    rows = judge_all(STEPS, looping, minutes=minutes)
    assert [row.verdict for row in rows] == ["identical"] * 8
    short = ["a sibling passed a whole search" in " ".join(row.notes) for row in rows]
    assert (short[0], any(short)) == (False, hurried)

"""The injected library and all that follows it, over a driver that needs no GPU."""

import json
import stat
import sys
import zipfile

import pytest

from support.building import build
from support.judging import edited

SCALE = """
extern "C" __global__ void scale(const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
}
"""
SCALING = """
def scale(n, x=None, y=None, name="scale", by=2, **how):
    x, y = device(np.sin(np.arange(n))) if x is None else x, device(np.zeros(n)) if y is None else y
    launch(name, -(-n // 32), 32, x, y, np.int32(n), does=lambda: np.copyto(y[:n], by * x[:n]), **how)
"""


def _once(text, pairs):
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text
        text = text.replace(old, new, 1)
    return text


def launches(repo, folder=".kernpatch/recordings"):
    files = sorted((repo.root / folder).glob("*.kprec"))
    return [json.loads(zipfile.ZipFile(it).read("launch.json")) for it in files]


def judged(repo, *pairs, options=()):
    original = repo.read("k.cu")
    repo.write("k.cu", _once(original, pairs))
    (row,) = repo.run("validate", "--backend", "cpu", "--format", "json", *options).json["validation"]
    repo.write("k.cu", original)
    return row


def test_each_way_to_launch_is_heard_and_a_shape_is_kept_once(repo, record):
    program = "for how in (PLAIN, EXTENDED, COOPERATIVE, PACKED):\n    for _ in range(3): scale(40 * how + 7, how=how)"
    done = record(SCALE, f"{SCALING}{program}\nprint('its own')")
    assert (done.code, done.out) == (
        0,
        "its own\n",
    ) and "4 launches, replayed on the CPU bit for bit" in done.err
    assert [it["scalars"]["n"] for it in launches(repo)] == [7, 47, 87, 127]


def test_only_a_few_are_kept_and_a_later_grid_finds_room(repo, record):
    record(SCALE, SCALING + "for n in [*range(1, 30), *range(100, 1000, 100)]: scale(n)")
    assert [it["scalars"]["n"] for it in launches(repo)] == [1, 2, 3, 100, 200, 300]


def test_child_processes_share_the_limits_and_a_failing_status_passes_through(repo, record):
    children = """
import subprocess, sys
scale(9)
if not sys.argv[1:]:
    subprocess.run([sys.executable, "main.py", "child"])
    sys.exit(7)
scale(77)
"""
    done = record(SCALE, SCALING + children)
    assert done.code == 7 and [it["scalars"]["n"] for it in launches(repo)] == [9, 77]


def test_recordings_are_private_and_hold_nothing_of_the_machine(repo, record):
    record(SCALE, SCALING + "scale(9)", env={"A_SECRET": "swordfish"})
    (file,) = (repo.root / ".kernpatch/recordings").iterdir()
    assert [stat.S_IMODE(it.stat().st_mode) for it in (file, file.parent)] == [0o600, 0o700]
    assert not repo.git("status", "--porcelain").stdout
    archive = zipfile.ZipFile(file)
    contents = b"".join(map(archive.read, archive.namelist()))
    assert not any(it.encode() in contents for it in ("swordfish", "main.py", str(repo.root), sys.executable))


def test_another_run_replaces_only_the_same_kernels(repo, record):
    kernels = SCALE + SCALE.replace("void scale", "void other")
    record(kernels, SCALING + "scale(9); scale(99); scale(5, name='other')", "--out", "kept")
    done = record(kernels, SCALING + "scale(7); scale(6, name='other')", "--out", "kept", "--kernel", "sc*")
    assert "in place of 2 earlier" in done.err and "1 kernel that `--kernel` does not name: other" in done.err
    assert [(it["kernel"], it["scalars"]["n"]) for it in launches(repo, "kept")] == [
        ("other", 5),
        ("scale", 7),
    ]
    row = judged(repo, "2 * x", "3 * x", options=["--recordings", "kept"])
    assert "host code that launches it changed, and is not understood" in row["notes"][-1]
    repo.commit()
    assert judged(repo, "2 * x", "3 * x")["launch"] == "guessed"
    assert judged(repo, "2 * x", "3 * x", options=["--recordings", "kept"])["launch"] == "recorded"


@pytest.mark.parametrize(
    ("program", "options", "reason"),
    [
        ("scale(9, by=3)", [], "does not reproduce it on the CPU: it gives other values in `y`"),
        ("scale(9, how=CAPTURED)", [], "captured into a graph"),
        ("scale(200000)", ["--megabytes", "1"], "past the limit of 1 MB"),
        ("scale(9, name='_ZN2at6native5scaleEPKfPfi')", [], "the project does not define: at::native::scale"),
        ("scale(9)", ["--kernel", "other*"], "`--kernel` names none"),
        ("launch('scale', 1, 32, device([1]), does=lambda: None)", [], "is the build out of date?"),
        (
            "import os; launch('scale', 1, 32, device([1]), does=lambda: os._exit(0))",
            [],
            "ended during the launch",
        ),
        ("", [], "the command launched no kernel"),
    ],
)
def test_a_run_that_keeps_nothing_fails_and_says_why(repo, record, program, options, reason):
    done = record(SCALE, SCALING + program, *options)
    assert done.code == 1 and reason in done.err and "Nothing was recorded" in done.err and not launches(repo)


def test_another_subscriber_leaves_the_program_running(record):
    done = record(SCALE, SCALING + "scale(9); print('ran')", env={"A_PROFILER": "1"})
    assert (done.code, done.out) == (1, "ran\n") and "a profiler or sanitizer may be attached" in done.err


def test_a_command_that_cannot_be_run_or_is_missing(repo):
    assert "cannot run `no-such-program`" in repo.run("record", "--", "no-such-program").err
    assert repo.run("record").code == 2
    assert repo.run("record", "sh", "-c", "kill -9 $$").code == 137


def test_a_pool_is_cut_to_what_the_kernel_uses(repo, record):
    record(SCALE, SCALING + "pool = device(np.full(1 << 19, 7))\nscale(50, pool[128:], pool[1024:])")
    (launch,) = launches(repo)
    assert [(it["size"], it["bounds"]) for it in launch["memory"].values()] == [(200, "cut")] * 2
    row = judged(repo, "if (i < n) ", "")
    assert row["verdict"] in ("fault", "inconclusive") and any("not exact" in it for it in row["notes"])


def test_an_allocator_that_tells_its_sizes_gives_exact_bounds(repo, record):
    noting = """
import ctypes, os
pool, note = device(np.ones(1 << 19)), ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).kernpatch_allocated
for at, size in ((0, 4000), (0, 200), (128, 200)):
    note(ctypes.c_uint64(pool[at:].ctypes.data), ctypes.c_uint64(size))
scale(50, pool, pool[128:])
"""
    record(SCALE, SCALING + noting)
    row = judged(repo, "if (i < n) ", "")
    assert (row["verdict"], row["launch"]) == ("fault", "recorded") and "(200 bytes)" in row["reason"]


def test_pointers_into_one_buffer_stay_so(repo, record):
    kernel = 'extern "C" __global__ void k(float* y, const float* x) { y[0] = 5; y[2] = x[0] + x[2]; }'
    record(
        kernel, "a = device([1, 2, 3, 4, 9])\nlaunch('k', 1, 1, a[2:], a, does=lambda: a.put([2, 4], [5, 6]))"
    )
    assert launches(repo)[0]["pointers"] == {"y": ["y", 8], "x": ["y", 0]}
    row = judged(repo, "y[0] = 5; y[2] = x[0] + x[2];", "y[2] = x[0] + x[2]; y[0] = 5;")
    assert (row["verdict"], row["launch"]) == ("different", "recorded")


def test_an_end_pointer_that_is_also_the_start_of_the_next_block(repo, record):
    kernel = """extern "C" __global__ void k(const float* begin, const float* end, float* y) {
      for (const float* at = begin; at < end; ++at) *y += *at;
    }"""
    program = """
both = aligned(512).view("f4")
both[:64] = 1
x, y = allocated(both[:64]), allocated(both[64:65])
launch("k", 1, 1, x, y, y, does=lambda: y.fill(64))
"""
    assert record(kernel, program).code == 0
    assert launches(repo)[0]["pointers"] == {"begin": ["begin", 0], "end": ["begin", 256], "y": ["y", 0]}


def test_variables_are_kept_unless_they_hold_their_initialisers(repo, record):
    kernel = """
    __constant__ float factor;
    __constant__ float set[2] = {0, 0};
    __constant__ float left[2] = {3, 4};
    __device__ float* out;
    extern "C" __global__ void k() { out[threadIdx.x] = factor * set[threadIdx.x] + left[threadIdx.x]; }"""
    repo.write("k.cubin", build(kernel, machine_code=True).cubin)
    program = """
load("k.cubin")
y = device([0, 0])
device([2], variable="factor"), device([5, 6], variable="set"), device([3, 4], variable="left")
device([y.ctypes.data], "u8", variable="out")
launch("k", 1, 2, does=lambda: y.put([0, 1], [13, 16]))
"""
    assert record(kernel, program).code == 0
    assert launches(repo)[0]["variables"] == ["set"]
    row = judged(repo, "{3, 4}", "{3, 5}")
    assert (row["verdict"], row["launch"]) == ("different", "recorded") and "was 16 and is 17" in row[
        "reason"
    ]


LAUNCHED = SCALE + "void run(const float* x, float* y, int n) { scale<<<(n + 31) / 32, 32>>>(x, y, n); }\n"


def test_a_changed_launch_and_a_new_parameter_follow_from_the_recorded_sizes(repo, record):
    record(LAUNCHED, SCALING + "scale(77)")
    added = ("int n) {\n", "int n, float by) {\n", "2 * x", "by * x", "(n + 31) / 32, 32>>>(x, y, n)")
    for launch, verdict in (
        ("(n + 63) / 64, 64>>>(x, y, n, 2.0f)", "identical"),
        ("(n + 63) / 64, 64>>>(x, y, n, 3.0f)", "different"),
        ("n / 64, 64>>>(x, y, n, 2.0f)", "different"),
    ):
        row = judged(repo, *added, launch)
        assert (row["verdict"], row["launch"]) == (verdict, "recorded")


def test_a_recording_of_the_patched_version_counts_too(repo, record):
    repo.write("k.cu", SCALE)
    repo.commit()
    record(SCALE.replace("2 * x", "3 * x"), SCALING + "scale(77, by=3)")
    (row,) = repo.run("validate", "--backend", "cpu", "--format", "json").json["validation"]
    assert (row["verdict"], row["launch"]) == ("different", "recorded")


@pytest.mark.parametrize(
    ("committed", "reason"),
    [
        (("2 * x", "4 * x"), "neither version reproduces"),
        (("int n", "long n"), "no longer the recorded ones"),
    ],
)
def test_a_recording_that_no_longer_fits_is_set_aside(repo, record, committed, reason):
    record(LAUNCHED, SCALING + "scale(77)")
    repo.write("k.cu", edited(LAUNCHED, *committed))
    repo.commit()
    row = judged(repo, "* x[i]", "* x[i] + 1")
    assert (row["verdict"], row["launch"]) == ("different", "inferred")
    assert any("1 of its recordings was set aside" in it and reason in it for it in row["notes"])


def test_a_store_that_is_lost_shows_though_the_output_held_its_result(repo, record):
    record(SCALE, SCALING + "scale(77, device(np.ones(77)), device(np.full(77, 2)))")
    row = judged(repo, "i < n", "i < n - 1")
    assert (row["verdict"], row["launch"]) == ("different", "recorded") and "with other floats" in row[
        "reason"
    ]


def test_a_large_launch_is_replayed_for_a_sample_of_its_blocks(repo, record):
    kernel = edited(
        SCALE,
        "if (i < n) y[i] = 2 * x[i];",
        "if (i >= n) return;\nfloat s = 0;\nfor (int k = 0; k < n / 40; ++k) s = fmaxf(s, x[k]);\ny[i] = s * x[i];",
    )
    record(kernel, SCALING + "scale(100001, device(np.full(100001, 2)))")
    row = judged(repo, "i >= n", "i > n")
    assert (row["verdict"], row["launch"]) == ("fault", "recorded")
    assert any("the CPU ran only 8 of the 3,126 blocks" in it for it in row["notes"])

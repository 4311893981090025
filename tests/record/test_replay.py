"""The fixtures' recordings, which a real GPU made, replayed with none."""

import json
import shutil
import zipfile

import pytest

from support.judging import edited

PAGED = "kernels/paged.cu"


def verdicts(repo, path, old, new, *options):
    original = repo.read(path)
    repo.write(path, edited(original, old, new))
    rows = repo.run("validate", "--backend", "cpu", "--format", "json", *options).json["validation"]
    repo.write(path, original)
    return {it["kernel"]: (it["verdict"], it["launch"]) for it in rows}


@pytest.fixture
def paged(repo):
    repo.copy_fixture("paged")
    repo.commit()
    return repo


@pytest.mark.parametrize(
    ("kernels", "old", "harmless", "wrong"),
    [
        (
            ["paged_scores"],
            "t % cache.page_size",
            "(t - t / cache.page_size * cache.page_size) * (t >= 0)",
            "(cache.page_size - 1 - t % cache.page_size)",
        ),
        (["step_all"], "rate * own.steps[i]", "rate * __ldg(own.steps + i)", "rate * own.steps[0]"),
        (
            ["sum_runs<float>", "sum_runs<__half>"],
            "ids[j] == ids[i]",
            "__ldg(ids + j) == ids[i]",
            "ids[j] >= ids[i]",
        ),
    ],
)
def test_an_edit_is_judged_on_what_the_card_ran(paged, kernels, old, harmless, wrong):
    for new, verdict in ((harmless, "identical"), (wrong, "different")):
        found = verdicts(paged, PAGED, old, new)
        assert found == dict.fromkeys(kernels, (verdict, "recorded"))


@pytest.mark.slow
def test_a_launch_of_cudarc_shows_the_gain_of_a_patch(repo):
    repo.copy_fixture("drift")
    repo.commit()
    done = repo.run(
        "apply", "widen-accumulators", "--set", "shared=true", "--validate", "--recordings", "recordings",
        "--backend", "cpu", "--format", "json",
    )  # fmt: skip
    (row,) = done.json["validation"]
    assert done.code == 0 and row["launch"] == "recorded" and row["verdict"] in ("improved", "equivalent")


@pytest.mark.slow
def test_a_launch_of_triton_finds_a_wrong_stride(repo):
    pytest.importorskip("triton")
    repo.copy_fixture("triton-norm")
    repo.commit()
    found = verdicts(repo, "ops/norm.py", "row * out_stride", "0 * out_stride", "--recordings", "recordings")
    assert found["rms_norm_kernel"] in (("different", "recorded"), ("fault", "recorded"))


@pytest.mark.slow
def test_audit_and_tune_measure_on_them(paged):
    (row,) = (
        it for it in paged.run("audit", PAGED, "--format", "json").json["kernels"] if "paged" in it["kernel"]
    )
    assert row["launch"] == "recorded" and 0 < row["error"] < 1e-6
    (row,) = paged.run(
        "tune", "--kernel", "paged_scores", "--max-error", 1, "--seconds", 1, "--format", "json"
    ).json["kernels"]
    assert row["launch"] == "recorded" and row["status"] in ("kept", "met")


def rewritten(path, **changes):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    launch = json.loads(members["launch.json"])
    members["launch.json"] = json.dumps(launch | {key: it(launch[key]) for key, it in changes.items()})
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def grown(size):
    return lambda memory: {name: it | {"size": it["size"] + size} for name, it in memory.items()}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-40]), "cut short or damaged"),
        (lambda path: path.write_bytes(b""), "cut short or damaged"),
        (lambda path: rewritten(path, memory=grown(4)), "does not hold"),
        (lambda path: rewritten(path, memory=grown(1 << 40)), "past the memory budget"),
        (lambda path: rewritten(path, version=lambda it: it + 1), "upgrade"),
        (lambda path: rewritten(path, grid=lambda it: [0, 1, 1]), "damaged"),
        (lambda path: shutil.rmtree(path.parent), "recordings"),
    ],
)
def test_a_recording_that_cannot_be_read_is_an_error(paged, spoil, message):
    spoil(next((paged.root / "recordings").glob("paged_scores-*")))
    paged.write(PAGED, edited(paged.read(PAGED), "s % 8", "s % 4"))
    done = paged.run("validate", "--backend", "cpu")
    assert done.code == 2 and message in done.err

"""Both fixture recipes through `kernpatch apply`, on each backend."""

import json

import pytest

from support.judging import ROW_SUM, ROW_SUM_SPEC, edited, judge

BACKENDS = [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("gpu", marks=pytest.mark.gpu)]


def apply(repo, backend):
    done = repo.run("apply", "recipe.yaml", "--backend", backend, "--strict", "--format", "json")
    return done.code, {row["kernel"]: row for row in done.json["validation"]}


@pytest.mark.parametrize("backend", BACKENDS)
def test_attention(repo, backend):
    repo.copy_fixture("attention")
    code, rows = apply(repo, backend)
    assert code == 0
    row = rows["attention_row<float>"]
    assert (row["verdict"], row["backend"]) == ("improved", backend)
    assert row["error_after"] < row["error_before"] / 4
    assert rows["attention_row<half>"]["verdict"] == "equivalent"


@pytest.mark.parametrize("backend", BACKENDS)
def test_drift_and_a_second_run(repo, backend):
    repo.copy_fixture("drift")
    code, rows = apply(repo, backend)
    assert code == 0
    assert rows["drift_norm"]["verdict"] in ("improved", "equivalent")
    assert "size_of::<f64>()" in repo.read("src/lib.rs")
    code, rows = apply(repo, backend)
    assert (code, rows["drift_norm"]["verdict"]) == (0, "identical")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("int i = tid; i < n;", "int i = tid; i < n - 1;", "different"),
        ("    __syncthreads();\n  }", "  }", "fault"),
    ],
)
def test_a_wrong_patch_leaves_the_tree_untouched(repo, backend, old, new, verdict):
    repo.copy_fixture("drift")
    recipe = repo.read("recipe.yaml")
    step = json.dumps([{"text": old, "replace": new, "expect": 1}])
    repo.write("recipe.yaml", f"name: wrong\nsteps: {step}\n{recipe[recipe.index('validate:') :]}")
    files = repo.files()
    code, rows = apply(repo, backend)
    assert (code, rows["drift_norm"]["verdict"]) == (1, verdict)
    assert repo.files() == files


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_race_of_both_versions_is_no_difference(backend):
    racy = edited(ROW_SUM, "out[row] = sum;", "out[0] = sum + row;")
    spec = edited(ROW_SUM_SPEC, "rows: 37, cols: 1000", "rows: 4099, cols: 3")
    result = judge(racy, edited(racy, "float sum = 0.0f", "double sum = 0.0"), spec, backend=backend)
    assert (result.verdict, "both versions fault" in result.reason) == ("inconclusive", True)

"""Each fixture's own tests fail on the real library before its recipe, and pass after it."""

import os

import pytest

from support import toolchains

pytestmark = pytest.mark.toolchain


def apply_twice(repo, fixture, environment):
    """Returns the logs of the first run."""
    repo.copy_fixture(fixture)
    for path in repo.files():
        (repo.root / path).touch()  # or cargo takes an earlier run's build, in the shared folder, for current
    first = repo.run("apply", "recipe.yaml", "--format", "json", env=environment)
    assert (first.code, first.json["status"]) == (0, "applied"), first.err
    assert first.json["verify"][0]["result"] == "passed"
    logs = "".join(path.read_text() for path in (repo.root / ".kernpatch").rglob("*.log"))
    second = repo.run("apply", "recipe.yaml", "--format", "json", env=environment)
    assert (second.code, second.json["changes"]) == (0, []), second.err
    assert second.json["verify"][0]["result"] == "passed"
    return logs


def test_candle(repo):
    logs = apply_twice(repo, "candle-linear", toolchains.cargo_environment())
    assert "non-contiguous lhs" in logs
    patched = repo.read("src/lib.rs")
    assert "states.narrow(1, steps - 1, 1)?.squeeze(1)?.contiguous()?;" in patched
    assert "query.matmul(&keys.t()?)" in patched


def test_pytorch(repo):
    path = f"{toolchains.torch_python().parent}{os.pathsep}{os.environ['PATH']}"
    logs = apply_twice(repo, "torch-view", {"PATH": path})
    assert logs.count("view size is not compatible") == 2


def test_aten_through_ctest(repo):
    logs = apply_twice(repo, "cmake-doctest", toolchains.cmake_environment())
    assert "CHECK( 1 == 3 )" in logs
    assert "auto matrix_contig = matrix.contiguous();" in repo.read("row_sums.cpp")

"""What a hook imports."""

import subprocess
import sys

import pytest

from support.cli import ENVIRONMENT, FAST_EXP, kernel


@pytest.mark.parametrize("recipe", ["r.yaml", "warp-sync"])
def test_a_hook_imports_nothing_heavy(repo, recipe):
    repo.write("r.yaml", FAST_EXP)
    repo.write("a.cu", kernel(body="y[0] = expf(__shfl(y[1], 0));"))
    command = [sys.executable, "-X", "importtime", "-m", "kernpatch", "check", "--hook", recipe, "a.cu"]
    done = subprocess.run(command, cwd=repo.root, env=ENVIRONMENT, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "a.cu:2" in done.stdout and "yaml" in imported
    assert not imported & {"rich", "numpy", "libcst", "multiprocessing"}

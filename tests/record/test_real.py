"""Recording real programs: on a GPU, and Triton under a CPU PyTorch."""

import shutil
import subprocess
import sys

import pytest

from support.cli import CHECKOUT
from support.toolchains import require, torch_python

EXACT = """
import torch, triton, triton.language as tl

@triton.jit
def gather(x, index, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 3 * tl.load(x + tl.load(index + at, mask=at < n), mask=at < n), mask=at < n)

x, index = torch.randn(100, device="cuda"), torch.randperm(100, device="cuda")
y = torch.empty_like(x)
gather[(4,)](x, index, y, 100, BLOCK=32)
assert torch.equal(y, 3 * x[index])
"""


def kept(repo, *command):
    done = repo.run("record", "--", *command)
    assert done.code == 0, done.err
    return {line.split()[0]: line for line in (done.out + done.err).splitlines() if "replayed" in line}


def gathers(repo, python):
    repo.write("gather.py", EXACT)
    repo.commit()
    done = repo.run("record", "--", python, "gather.py")
    assert done.code == 0, done.err
    repo.write("gather.py", EXACT.replace("x + tl.load(index + at, mask=at < n)", "x + at"))
    (row,) = repo.run("validate", "--backend", "cpu", "--format", "json").json["validation"]
    assert (row["verdict"], row["launch"]) == ("different", "recorded")
    return done.out + done.err


@pytest.mark.toolchain
def test_triton_is_recorded_with_no_gpu(repo):
    assert "Recorded 1 launch" in gathers(repo, torch_python())


@pytest.mark.gpu
def test_triton_on_a_card(repo):
    pytest.importorskip("torch")
    assert "bit for bit" in gathers(repo, sys.executable)


@pytest.mark.gpu
@pytest.mark.parametrize("runtime", ["static", "shared"])
def test_a_program_of_the_runtime(repo, runtime):
    require("nvcc")
    repo.copy_fixture("paged")
    shutil.rmtree(repo.root / "recordings")
    (repo.root / "kernpatch.toml").unlink()
    subprocess.run(["nvcc", "-cudart", runtime, "demo.cu", "-o", "demo"], cwd=repo.root, check=True)
    found = kept(repo, "./demo")
    assert "bit for bit" in found["paged_scores"] and "step_all" in found


@pytest.mark.gpu
def test_cupy(repo):
    repo.copy_fixture("paged")
    assert "2 launches, replayed on the CPU bit for bit" in str(kept(repo, sys.executable, "with_cupy.py"))


@pytest.mark.gpu
def test_launches_that_are_hard_to_keep(repo):
    require("nvcc")
    repo.write("hard.cu", (CHECKOUT / "tests/record/programs/hard.cu").read_text())
    subprocess.run(["nvcc", "--extended-lambda", "hard.cu", "-o", "hard"], cwd=repo.root, check=True)
    assert len(kept(repo, "./hard")) >= 15

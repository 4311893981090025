"""Builds launchers against the real cudarc. It loads CUDA at run time, so none is needed."""

import os
import re
import shutil
import subprocess

import pytest

from support.cli import CHECKOUT
from support.toolchains import cargo_environment

pytestmark = pytest.mark.toolchain


def copy_fixture(repo, name):
    shutil.copytree(CHECKOUT / "fixtures" / name, repo.root, dirs_exist_ok=True, copy_function=shutil.copy)


def build(repo, *options):
    command = ["cargo", "build", "--quiet", *options]
    return subprocess.run(
        command, cwd=repo.root, env=os.environ | cargo_environment(), capture_output=True, text=True
    )


def assert_builds(repo, *options):
    done = build(repo, *options)
    assert (done.returncode, done.stderr) == (0, "")


def test_upgraded_crate_builds_against_current_cudarc(repo):
    copy_fixture(repo, "cudarc-old")
    assert_builds(repo, "--locked")
    manifest = repo.read("Cargo.toml")
    repo.write(
        "Cargo.toml", manifest.replace('"0.13.9"', '"0.19"').replace('"std"', '"std", "dynamic-loading"')
    )
    assert "CudaDevice" in build(repo).stderr

    done = repo.run("apply", "cudarc-upgrade", "--format", "json")
    assert (done.json["status"], done.json["skipped"]) == ("applied", [])
    assert_builds(repo)
    assert repo.run("check", "launch-contract").code == 0


def test_drift_launcher_builds_before_and_after_its_recipe(repo):
    copy_fixture(repo, "drift")
    assert_builds(repo, "--locked")
    assert repo.run("apply", "recipe.yaml", "--no-validate", "--no-verify").code == 0
    assert "size_of::<f64>()" in repo.read("src/lib.rs")
    assert_builds(repo, "--locked")
    assert repo.run("check", "launch-contract").code == 0


def test_a_converted_argument_builds(repo):
    copy_fixture(repo, "drift")
    kernel = repo.read("kernels/drift.cu")
    repo.write("kernels/drift.cu", kernel.replace("int n", "size_t n"))
    assert repo.run("apply", "launch-contract", "kernels/drift.cu").code == 0
    assert "n as usize" in repo.read("src/lib.rs")
    assert_builds(repo, "--locked")


def test_a_changed_signature_builds(repo):
    copy_fixture(repo, "drift")
    (kernel,) = re.findall(r"__global__ void (\w+)", repo.read("kernels/drift.cu"))
    steps = [
        ["add=float gain", "value=n / 2"],
        ["add=int mode", "value=3"],
        ["retype=n:size_t"],
        ["order=mode,gain"],
    ]
    for settings in (*steps, ["remove=mode"]):
        options = [part for setting in (f"function={kernel}", *settings) for part in ("--set", setting)]
        assert repo.run("apply", "change-signature", *options, "--format", "json").json["status"] == "applied"
    assert_builds(repo, "--locked")
    assert repo.run("check", "launch-contract").code == 0

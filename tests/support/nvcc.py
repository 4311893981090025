"""Compiling whole files with nvcc."""

import subprocess

import pytest

from kernpatch.validate.cuda import toolchain


def compile_with_nvcc(code, folder, *flags):
    tools = toolchain()
    if tools.nvcc is None:
        pytest.skip("nvcc is not installed")
    (folder / "code.cu").write_text(code)
    includes = [f"-I{path}" for path in tools.include_dirs]
    command = [tools.nvcc, "-ptx", "-arch=sm_80", "-std=c++17", *flags, *includes, "code.cu"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

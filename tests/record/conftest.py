import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from kernpatch.validate.cuda.toolchain import toolchain

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    includes = toolchain().include_dirs
    if not (shutil.which("c++") and any(Path(it, "cupti_callbacks.h").exists() for it in includes)):
        pytest.skip("a C++ compiler and CUPTI's headers are needed")
    library = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    flags = [
        "-std=c++17",
        "-w",
        "-shared",
        "-fPIC",
        "-Wl,-soname,libcuda.so.1",
        *(f"-I{it}" for it in includes),
    ]
    subprocess.run(["c++", *flags, HERE / "driver.cpp", "-o", library], check=True)
    return library


@pytest.fixture
def record(repo, driver):
    """Commits `kernels` as k.cu, and records a Python program that plays their launches."""

    def recorded(kernels, program, *options, env=None):
        repo.write("k.cu", kernels)
        repo.write("main.py", "import numpy as np\nfrom card import *\n" + textwrap.dedent(program))
        if not (repo.root / ".git").exists():
            repo.commit()
        given = {"KERNPATCH_CUPTI": str(driver), "PYTHONPATH": str(HERE / "programs"), **(env or {})}
        return repo.run("record", *options, "--", sys.executable, "main.py", env=given)

    return recorded

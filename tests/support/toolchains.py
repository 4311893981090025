"""Finds the outside toolchains that `.ci/toolchains` installs. Each function skips the test if one is missing."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(os.environ.get("KERNPATCH_TOOLCHAINS") or Path.home() / ".cache" / "kernpatch-toolchains")
_PREFIX = ROOT / "torch"


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not on PATH")


def cargo_environment():
    """One build folder for every test, so that candle is compiled once."""
    require("cargo")
    return {"CARGO_TARGET_DIR": str(ROOT / "cargo"), "CARGO_PROFILE_DEV_DEBUG": "0"}


def torch_python():
    """A Python that has PyTorch."""
    if (_PREFIX / ".installed").exists():
        return _PREFIX / "bin" / "python"
    if find_spec("torch"):
        return Path(sys.executable)
    pytest.skip("PyTorch is not installed; run .ci/toolchains")


def cmake_environment():
    """Lets CMake find LibTorch and doctest."""
    require("cmake", "ctest", "c++")
    prefix = _PREFIX if torch_python().is_relative_to(_PREFIX) else Path(find_spec("torch").origin).parent
    if not any((folder / "include/doctest/doctest.h").exists() for folder in (prefix, Path("/usr"))):
        pytest.skip("doctest is not installed; run .ci/toolchains")
    return {"CMAKE_PREFIX_PATH": str(prefix)}

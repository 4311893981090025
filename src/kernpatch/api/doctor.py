"""What can be validated on this machine, and what would add the rest."""

import shutil
import subprocess
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from kernpatch.model.errors import Unavailable
from kernpatch.validate.backends.driver import gpu_info, gpu_missing
from kernpatch.validate.extra import INSTALL_PYTORCH, install_command, missing_extra
from kernpatch.validate.recorder.cupti import find_cupti

if TYPE_CHECKING:
    from kernpatch.validate.backends.contract import Check

BACKENDS: tuple[Literal["cpu", "gpu"], ...] = ("cpu", "gpu")


@dataclass(frozen=True)
class Tool:
    name: str
    found: str | None  # its version, or None if it is missing
    purpose: str
    remedy: str | None = None  # the command that adds it


@dataclass(frozen=True)
class Diagnosis:
    tools: list[Tool]
    checks: "dict[str, list[Check]]"  # by backend
    unusable: dict[str, str]  # by backend: why kernels cannot be validated on it

    @property
    def failed(self) -> bool:
        return any(check.result == "failed" for checks in self.checks.values() for check in checks)


def diagnose() -> Diagnosis:
    """Look for the tools, then test each backend through the interface that the validator uses."""
    if lacking := missing_extra():
        return Diagnosis(_tools(), {}, dict.fromkeys(BACKENDS, lacking))
    from kernpatch.validate.backends.contract import run_contract
    from kernpatch.validate.cuda import toolchain

    checks: dict[str, list[Check]] = {name: run_contract(name) for name in BACKENDS}
    unusable = {}
    for name, results in checks.items():
        failures = [f"{check.name}: {check.detail}" for check in results if check.result == "failed"]
        nothing_ran = all(check.result == "skipped" for check in results)
        if reason := next(iter(failures), None) or (nothing_ran and results[0].detail) or toolchain().problem:
            unusable[name] = reason
    return Diagnosis(_tools(), checks, unusable)


def _tools() -> list[Tool]:
    gpu = gpu_info()
    nvrtc = nvcc = torch = compiler = None
    if not missing_extra():
        from kernpatch.validate.backends.cpu.compiler import find_compiler
        from kernpatch.validate.cuda import pytorch, toolchain

        nvrtc, nvcc, torch = toolchain().nvrtc, toolchain().nvcc, pytorch.include_dir(Path())
        try:
            compiler = find_compiler()[0]
        except Unavailable:
            compiler = None
    else:
        compiler = shutil.which("cc")
    cuda = install_command(gpu.extra if gpu else "cuda13")
    tools = [
        Tool("NVRTC", nvrtc, "compiles kernels", install_command("validate")),
        Tool(
            "nvcc",
            _version(nvcc or shutil.which("nvcc"), "release"),
            "optional: compiles what NVRTC cannot",
            install_command("nvcc"),
        ),
        Tool("PyTorch headers", str(torch) if torch else None, "optional: for nvcc", INSTALL_PYTORCH),
        Tool(
            "C++ compiler", _version(shutil.which("g++")), "optional: for nvcc", _compiler_command(cpp=True)
        ),
        Tool("C compiler", _version(compiler), "runs kernels on the CPU", _compiler_command()),
        Tool("Triton", _package("triton"), "optional: compiles Triton kernels", install_command("triton")),
        Tool("CUPTI", find_cupti(), "optional: records CUDA launches", install_command("record")),
        Tool("CuPy", _package("cupy-cuda13x", "cupy-cuda12x", "cupy"), "runs kernels on a GPU", cuda),
        Tool(
            "cargo",
            _version(shutil.which("cargo")),
            "optional: for `verify` commands",
            "rustup default stable",
        ),
    ]
    if gpu is None:
        return [*tools, Tool("GPU", None, gpu_missing() or "")]
    facts = {
        "GPU": gpu.name,
        "memory": f"{gpu.memory / 2**30:.1f} GiB",
        "driver": gpu.driver,
        "compute capability": "{}.{}".format(*gpu.capability),
        "unified memory": "yes" if gpu.unified_memory else "no",
    }
    return [*tools, *(Tool(name, value, "") for name, value in facts.items())]


def _version(program: object, word: str = "") -> str | None:
    """The first line of `--version` that holds `word`."""
    if program is None:
        return None
    try:
        done = subprocess.run(
            [str(program), "--version"], capture_output=True, text=True, timeout=30, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return next((line.strip() for line in done.stdout.splitlines() if word in line), str(program))


def _package(*names: str) -> str | None:
    for name in names:
        try:
            return f"{name} {metadata.version(name)}"
        except metadata.PackageNotFoundError:
            continue
    return None


def _compiler_command(cpp: bool = False) -> str:
    commands = {
        "apt-get": f"sudo apt-get install {'g++' if cpp else 'gcc'}",
        "dnf": f"sudo dnf install {'gcc-c++' if cpp else 'gcc'}",
        "pacman": "sudo pacman -S gcc",
    }
    return next(
        (text for tool, text in commands.items() if shutil.which(tool)), "install gcc or clang, or set CC"
    )

"""Running NVRTC or nvcc on one self-contained source, at most once for the same content."""

import os
import re
import subprocess
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec

from kernpatch.model.store import Store, digest
from kernpatch.validate.cuda import precompiled
from kernpatch.validate.cuda.toolchain import toolchain
from kernpatch.validate.cuda.types import BuildError

_IN_MEMORY = 2000
_NVCC_SECONDS = 300
# nvcc does not say what a name becomes in the PTX, but a variable that points to it does.
_LABEL = re.compile(r"^.* kp_label(\d+) = (?:generic\()?([\w$]+)\)?;\n", re.MULTILINE)

# nvcc hands its arguments to a shell, and has flags that name programs. A project chooses flags and folders.
_HARMLESS = re.compile(
    r"-D\w+(=[\w.+-]*)?|--?(std|ftz|fmad|prec-div|prec-sqrt|maxrregcount|rdc|relocatable-device-code|dopt)=[\w+]+"
    r"|--?(use_fast_math|restrict|extra-device-vectorization|G|device-debug|w|disable-warnings)"
    r"|--?(Xptxas|ptxas-options)=-(O\d|v|dlcm=\w+)"
)


class Job(msgspec.Struct, frozen=True):
    compiler: Literal["nvrtc", "nvcc"]
    source: str
    flags: tuple[str, ...]
    arch: str  # such as "80" or "90a"
    names: tuple[str, ...]  # the kernel, then variables, as C++ spells them
    machine_code: bool
    torch: str = ""  # the folder of PyTorch's headers


class Output(msgspec.Struct, frozen=True):
    ptx: str  # empty if the compiler rejected the source
    log: str
    labels: tuple[str, ...] = ()  # the job's names as the PTX has them
    cubin: bytes | None = None


class _Slot:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.output: Output | None = None


# Shared by all builders: the twins of two versions are often the same text.
_slots: OrderedDict[str, _Slot] = OrderedDict()
_slots_lock = threading.Lock()


def compile_job(job: Job, cache: Path | None) -> Output:
    tools = toolchain()
    identity: list[object] = [job, tools.nvrtc, [str(path) for path in tools.include_dirs]]
    if job.compiler == "nvcc":  # an upgrade keeps the paths
        installed = [tools.nvcc, job.torch and Path(job.torch, "c10")]
        identity += [(str(path), os.stat(path).st_mtime_ns) for path in installed if path]
    key = digest(msgspec.msgpack.encode(identity)).hex()
    with _slots_lock:
        slot = _slots.setdefault(key, _Slot())
        if len(_slots) > _IN_MEMORY:
            _slots.popitem(last=False)
    with slot.lock:
        if not slot.output and cache and (stored := Store(cache).read(key)):
            slot.output = msgspec.msgpack.decode(stored, type=Output)
        if not slot.output:
            slot.output = (_nvrtc if job.compiler == "nvrtc" else _nvcc)(job)
            if cache and slot.output.ptx:  # a failure may be the machine's, so it is not kept for another day
                with suppress(OSError):  # a read-only cache only costs time
                    Store(cache).write(key, msgspec.msgpack.encode(slot.output))
        return slot.output


def _nvrtc(job: Job) -> Output:
    from cuda.bindings import nvrtc

    def fetch(size: Callable[..., Any], get: Callable[..., Any]) -> bytes:
        data = bytearray(size(program)[1] or 0)
        if data:
            get(program, data)
        return bytes(data)

    def text(size: Callable[..., Any], get: Callable[..., Any]) -> str:
        return fetch(size, get).rstrip(b"\0").decode(errors="replace")

    target = (
        [f"-arch=sm_{job.arch}", "--ptxas-options=-v"] if job.machine_code else [f"-arch=compute_{job.arch}"]
    )
    if job.machine_code and toolchain().version >= (12, 9):
        target.append("--no-cache")  # a hit in the driver's cache would come without the register count
    folders = [f"-I{folder}" for folder in toolchain().include_dirs]
    common = (*target, "-lineinfo", "-default-device", "-w", *folders, *job.flags)
    _, program = nvrtc.nvrtcCreateProgram(job.source.encode(), b"/kernpatch.cu", 0, [], [])
    try:
        names = [f"&{name}".encode() for name in job.names]
        for name in names:
            nvrtc.nvrtcAddNameExpression(program, name)
        with precompiled.flags_for(job.source, (job.arch, job.flags)) as more:
            flags = [os.fsencode(flag) for flag in (*common, *more)]
            (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        log = text(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            return Output("", log or status.name)
        labels = tuple(nvrtc.nvrtcGetLoweredName(program, name)[1].decode() for name in names)
        cubin = fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN) if job.machine_code else None
        return Output(text(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX), log, labels, cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _nvcc(job: Job) -> Output:
    tools = toolchain()
    if unknown := next((flag for flag in job.flags if not _HARMLESS.fullmatch(flag)), None):
        raise BuildError(
            "toolchain", f"the flag `{unknown}` is not passed to nvcc, which could run a program for it"
        )
    common = [str(tools.nvcc), f"-arch=sm_{job.arch}", "-lineinfo", "-w", *job.flags]
    steps = [[*common, "--expt-relaxed-constexpr", "--extended-lambda", "-ptx", "kernel.cu"]]
    steps[0] += [f"-I{folder}" for folder in tools.nvcc_include_dirs]
    steps[0] += ["-isystem", "torch"] * bool(job.torch)
    if job.machine_code:
        steps.append([*common, "-Xptxas=-v", "-cubin", "kernel.ptx"])
    with tempfile.TemporaryDirectory(prefix="kernpatch-") as name:
        folder = Path(name)
        if job.torch:
            (folder / "torch").symlink_to(job.torch)
        pointers = (f"__device__ auto kp_label{at} = &{it};" for at, it in enumerate(job.names))
        (folder / "kernel.cu").write_text(
            "\n".join((job.source, '#line 1 "kp_label"', *pointers, "")), encoding="utf-8"
        )
        ptx, labels = "", {}
        for step in steps:
            try:
                done = subprocess.run(
                    step, cwd=folder, capture_output=True, text=True, errors="replace", timeout=_NVCC_SECONDS
                )
            except (OSError, subprocess.TimeoutExpired) as error:
                raise BuildError("toolchain", f"nvcc did not finish: {error}") from error
            log = done.stdout + done.stderr
            if done.returncode:
                return Output("", log)
            if not ptx:
                ptx = (folder / "kernel.ptx").read_text(errors="replace").replace(f"{name}/torch", job.torch)
                ptx = ptx.replace(name, "")
                labels = dict(_LABEL.findall(ptx))
                ptx = _LABEL.sub("", ptx)
                (folder / "kernel.ptx").write_text(ptx)
        cubin = (folder / "kernel.cubin").read_bytes() if job.machine_code else None
        return Output(ptx, log, tuple(labels[str(at)] for at in range(len(job.names))), cubin)


def resources(log: str, entry: str) -> tuple[int | None, int | None]:
    """The registers and spilled bytes that ptxas reported for `entry`."""
    part = log.partition(f"Function properties for {entry}")[2]
    registers = re.search(r"Used (\d+) registers", part)
    spills = re.search(r"(\d+) bytes spill stores", part)
    return int(registers[1]) if registers else None, int(spills[1]) if spills else None

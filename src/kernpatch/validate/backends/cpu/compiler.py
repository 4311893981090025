"""Compiles the runner and translated kernels with the system's C compiler, each at most once."""

import atexit
import errno
import fcntl
import os
import platform
import shlex
import shutil
import signal
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from kernpatch.model.errors import Unavailable
from kernpatch.model.store import Store, digest
from kernpatch.validate.backends.processes import run_program
from kernpatch.validate.backends.protocol import Unsupported

RUNTIME = Path(__file__).parent / "runtime"
COMPILE_SECONDS = 300

# Contraction would fuse what the PTX keeps apart.
_FLAGS = (
    "-std=gnu11",
    "-w",
    "-pipe",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fwrapv",
    "-fno-strict-aliasing",
)
_X86_FEATURES = {"fma": "-mfma", "avx2": "-mavx2", "bmi1": "-mbmi", "bmi2": "-mbmi2", "popcnt": "-mpopcnt"}
# Hidden calls (runtime/kernel.h) push below the stack pointer and save 128 bits of each vector register.
_X86_FLAGS = ("-mno-red-zone", "-mprefer-vector-width=128")
# Past this many instructions, optimising takes longer than the runs that it speeds up.
MOST_OPTIMISED = 6000
_FULL = (*map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)), str(signal.strsignal(signal.SIGXFSZ)))


def find_compiler() -> list[str]:
    named = shlex.split(os.environ.get("CC", ""))
    for command in [named] if named else [["cc"], ["gcc"], ["clang"]]:
        if path := shutil.which(command[0]):
            return [path, *command[1:]]
    missing = f"CC names `{named[0]}`, which was not found" if named else "no C compiler was found"
    raise Unavailable(f"the CPU backend needs gcc or clang: {missing}")


@cache
def _processor_flags() -> tuple[str, ...]:
    if platform.machine() != "x86_64":
        return ()
    features: list[str] = []
    with suppress(OSError), open("/proc/cpuinfo", encoding="utf-8") as info:
        features = next((line.split() for line in info if line.startswith("flags")), [])
    return *_X86_FLAGS, *(flag for feature, flag in _X86_FEATURES.items() if feature in features)


@cache
def _scratch() -> Path:
    folder, owner = tempfile.mkdtemp(prefix="kernpatch-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)

    return Path(folder)


def _usable(folder: Path) -> Path | None:
    """A cache that cannot be used only costs time."""
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK) and not os.statvfs(folder).f_flag & getattr(os, "ST_NOEXEC", 0):
            return folder
    return None


class Compiler:
    def __init__(self, cache_folder: Path | None) -> None:
        self._command = [*find_compiler(), *_FLAGS, *_processor_flags()]
        self._folder = (cache_folder and _usable(cache_folder.resolve() / "cpu")) or _scratch()
        self._store = Store(self._folder, sealed=platform.system() != "Darwin")  # there, programs are signed
        self._whole: set[Path] = set()
        identity = (
            self._command,
            os.stat(self._command[0]).st_mtime_ns,
            platform.machine(),
            os.uname().release,
        )
        runtime = b"".join(path.read_bytes() for path in sorted(RUNTIME.glob("*.[ch]")))
        self._salt = digest(repr(identity).encode() + runtime)

    def runner(self) -> Path:
        try:
            return self._build('#include "runner.c"\n', ["-O1", "-rdynamic", "-pthread"], ["-lm", "-ldl"])
        except Unsupported as problem:  # no kernel is to blame
            raise Unavailable(str(problem)) from None

    def kernel(self, source: str, instructions: int) -> Path:
        level = "-O1" if instructions <= MOST_OPTIMISED else "-O0"
        # The runner brings libm and libc; leaving them out halves the time of the link.
        link = ["-undefined", "dynamic_lookup"] if platform.system() == "Darwin" else ["-nostdlib", "-lgcc"]
        return self._build(source, [level, "-shared", "-fPIC", "-fno-plt", "-fno-stack-protector"], link)

    def _build(self, source: str, flags: Sequence[str], libraries: Sequence[str]) -> Path:
        target = self._folder / digest(self._salt + f"{flags}{source}".encode()).hex()[:32]
        if self._is_whole(target):
            return target
        partial, lock_path = target.with_suffix(f".{os.getpid()}"), target.with_suffix(".lock")
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with open(lock_path, "w", encoding="utf-8") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)  # other threads and processes wait for this one's result
                try:
                    if not self._is_whole(target):
                        self._compile(source, [*flags, "-o", str(partial), "-x", "c", "-", *libraries])
                        self._store.write(target.name, partial.read_bytes(), 0o700)
                        partial.unlink()
                        lock_path.unlink(missing_ok=True)
                finally:
                    fcntl.flock(lock, fcntl.LOCK_UN)  # a forked child may hold a copy of the descriptor
        except OSError as error:
            raise Unavailable(f"cannot compile into {self._folder}: {error.strerror}") from error
        return target

    def _is_whole(self, target: Path) -> bool:
        """A damaged file would crash the runner, and the kernel would get the blame."""
        if target in self._whole:
            return target.exists()
        if not os.access(target, os.X_OK) or self._store.read(target.name) is None:
            return False
        self._whole.add(target)
        return True

    def _compile(self, source: str, arguments: Sequence[str]) -> None:
        status, log = run_program([*self._command, f"-I{RUNTIME}", *arguments], COMPILE_SECONDS, source)
        if status is None:
            raise Unsupported(f"the C compiler took more than {COMPILE_SECONDS} s over the kernel")
        if status and (full := next((x for x in _FULL if x in log), None)):
            raise Unavailable(f"the C compiler cannot write its files: {full}")
        if status:
            lines = log.splitlines() or [f"exit status {status}"]
            raise Unsupported(f"the C compiler failed: {next((x for x in lines if 'error' in x), lines[0])}")

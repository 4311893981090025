"""Whole files through nvcc, which also reads their host code."""

import os
import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from kernpatch.model.store import digest
from kernpatch.syntax.project import Project
from kernpatch.validate.backends.processes import run_program
from kernpatch.validate.cuda import BuildOptions
from kernpatch.validate.gate.layout import Layout
from kernpatch.validate.gate.spots import BOTH, OUT_OF_TIME, Attempt, Break, Error, Side, Spot, Unanswered

_SECONDS = 600
_HOST_ONLY = ("#ifndef __CUDA_ARCH__", "#endif")  # leaves nothing to the pass for the device
# nvcc's front end and the host's compiler each have their way to name a place.
_ERROR = re.compile(r"(.+?)(?:\((\d+)\)|:(\d+)(?::\d+)?): (?:fatal |catastrophic )?error(?: #[\w-]+)?: (.*)")
_ASSEMBLER = re.compile(r"ptxas .*?(?:error|fatal) *: (?!Ptx assembly aborted)(.*)")
_TRACE = re.compile(r"at line (\d+) of (.+)|(.+?):(\d+):\d+: +(?:required from|note: in expansion of)")
_ABSENT = re.compile(r"(.+): No such file or directory")
_SEPARATE = re.compile(r"Unresolved extern|requires separate compilation")
_OF_A_STAND_IN = re.compile(r"(?i)\bcu(blas|sparse|solver)")

# A file that built is not built again by this process, as when a program applies a plan after its dry run.
_built: set[bytes] = set()


class Nvcc:
    """Thread-safe. It compiles the same content once."""

    def __init__(self, program: Path, before: Project, deadline: float) -> None:
        self._program, self._before, self._deadline = program, before, deadline
        self._errors = cache(self._compile)
        self._arms = cache(self._preprocess)

    def attempt(
        self, after: Project, unit: str, options: BuildOptions, spots: Sequence[Spot], title: str
    ) -> Attempt:
        layout = Layout.of(after, unit, options)
        # Each side is a pass over all the headers, which for PyTorch's takes most of a minute.
        sides = frozenset[Side]().union(*(it.sides for it in spots)) or BOTH

        def errors(project: Project) -> Sequence[Error]:
            return self._errors(Layout.of(project, unit, options), sides)

        try:
            if found := errors(after):
                if earlier := errors(self._before):
                    return Attempt(problem=f"nvcc cannot build {title} as it was: {earlier[0].message}")
                if all(_lacks_library(it, layout) for it in found):
                    return Attempt(
                        problem=f"{title} now needs a library that is not here: {found[0].message}"
                    )
                return Attempt(broken=Break(title, dict(layout.files).keys(), errors))
            return Attempt(frozenset(self._reached(layout, unit, spots, sides)))
        except Unanswered as problem:
            return Attempt(problem=str(problem))

    def _reached(
        self, layout: Layout, unit: str, spots: Sequence[Spot], sides: frozenset[Side]
    ) -> Iterator[Spot]:
        """The compiler itself is asked which arms it took."""
        left = {(it.path, it.arm) for it in spots} - {(unit, 0)}
        for side in sorted(sides):
            head = "#undef __CUDA_ARCH__" if side == "host" or layout.suffix != ".cu" else ""
            left -= self._arms(layout, tuple(sorted(left)), head) if left else set()
        return (it for it in spots if (it.path, it.arm) not in left)

    def _preprocess(self, layout: Layout, arms: Sequence[tuple[str, int]], head: str) -> set[tuple[str, int]]:
        files = {path: data.replace(b"\xef\xbb\xbf", b"   ", 1) for path, data in layout.files}
        for number, (path, at) in reversed(list(enumerate(arms))):
            if path in files:
                files[path] = files[path][:at] + b"\n#define KP_ARM_%d\n" % number + files[path][at:]
        tail = "".join(f"#ifdef KP_ARM_{n}\nkp_taken_{n}\n#endif\n" for n in range(len(arms)))
        with tempfile.TemporaryDirectory(prefix="kernpatch-", ignore_cleanup_errors=True) as scratch:
            arguments = replace(layout, files=tuple(files.items())).write(Path(scratch), head, tail)
            log = self._run(["-E", *arguments])[1]
        return {arms[int(number)] for number in re.findall(r"kp_taken_(\d+)", log)}

    def _compile(self, layout: Layout, sides: frozenset[Side]) -> Sequence[Error]:
        key = digest(ascii((layout, sorted(sides))).encode())
        if key in _built:
            return []
        mode = ["-cuda" if "host" in sides else "-cubin"]
        mode = mode if layout.suffix == ".cu" else ["-c", "-Xcompiler=-fsyntax-only"]
        with tempfile.TemporaryDirectory(prefix="kernpatch-", ignore_cleanup_errors=True) as scratch:
            arguments = [*mode, "--keep", "--keep-dir", scratch, "-o", os.path.join(scratch, "out")]
            arguments += layout.write(Path(scratch), *(() if "device" in sides else _HOST_ONLY))
            status, log = self._run(arguments)
            if status and _SEPARATE.search(log):
                status, log = self._run(["-rdc=true", *arguments])
            errors = _errors(Path(scratch), log) if status else []
        if not status:
            _built.add(key)
        elif not errors:
            raise Unanswered(f"nvcc failed: {log.splitlines()[0] if log else status}")
        return errors

    def _run(self, arguments: Sequence[str]) -> tuple[int, str]:
        seconds = min(_SECONDS, self._deadline - time.monotonic())
        status, log = (
            run_program([str(self._program), *arguments], seconds, "") if seconds > 0 else (None, "")
        )
        if status is None:
            raise Unanswered(OUT_OF_TIME)
        return status, log


def _errors(folder: Path, log: str) -> list[Error]:
    found: list[Error] = []

    def places(printed: str, line: str) -> tuple[tuple[str, int], ...]:
        path = Layout.path_in(folder, printed)
        return ((path, int(line)),) if path else ()

    for line in log.splitlines():
        if error := _ERROR.fullmatch(line):
            found.append(Error(error[4], places(error[1], error[2] or error[3])))
        elif error := _ASSEMBLER.match(line):
            found.append(Error(error[1]))
        elif found and (trace := _TRACE.search(line)):
            more = places(trace[2] or trace[3], trace[1] or trace[4])
            found[-1] = replace(found[-1], places=found[-1].places + more)
    return found


def _lacks_library(error: Error, layout: Layout) -> bool:
    """Whether it is this machine's fault. A header in quotes is the project's to have."""
    if absent := _ABSENT.fullmatch(error.message):
        return not any(b'"%s"' % os.fsencode(absent[1]) in data for _, data in layout.files)
    return bool(layout.torch and _OF_A_STAND_IN.search(error.message))

"""Which launches are kept: those of the project's own kernels, a few of each, under a size limit."""

import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernpatch.validate.cuda import BuildError, BuildOptions, KernelRef
from kernpatch.validate.cuda.mangling import demangled
from kernpatch.validate.cuda.types import is_named
from kernpatch.validate.recorder.heard import Heard, Question, TritonLaunch
from kernpatch.validate.select.jitted import Jits, Jitted
from kernpatch.validate.select.subject import Change

NO_MORE_OF_KERNEL, NO_MORE_OF_SHAPE, NOT_THIS = -1, -2, 0
_IN_ALL = 8  # times the limit of one kernel
_EACH = 6  # launches of one instantiation, or of a Triton kernel with the same types
_EACH_SHAPE = 3  # of those, with one grid and block
_EACH_TRITON = 18
_TRIES = 32  # launches of one kernel that could not be had, after which it is left alone


@dataclass
class Kernel:
    name: str
    files: Sequence[str] = ()  # that define it in CUDA
    jitted: Jitted | None = None
    heard: list[Heard] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # one for each launch that could not be had
    keys: set[str] = field(default_factory=set)
    counts: Counter[object] = field(default_factory=Counter)  # with the launches that are on their way

    @property
    def size(self) -> int:
        return sum(it.size for it in self.heard)


class Choice:
    """Thread-safe."""

    def __init__(self, change: Change, options: BuildOptions, globs: Sequence[str], megabytes: int) -> None:
        self._change, self._options, self._globs = change, options, globs
        self._jits = Jits(change)
        self._lock = threading.Lock()
        self._megabytes = megabytes
        self._left = _IN_ALL * megabytes << 20
        self._known: dict[object, Kernel | None] = {}
        self.foreign: dict[str, None] = {}
        self.unwanted: dict[str, None] = {}  # by `--kernel`

    @property
    def kernels(self) -> list[Kernel]:
        return [it for it in self._known.values() if it]

    def room_for(self, question: Question) -> int:
        """The bytes that its memory may have, or why it is not wanted."""
        with self._lock:
            kernel = self._kernel(question)
            if kernel is None or len(kernel.problems) >= _TRIES:
                return NO_MORE_OF_KERNEL
            whole, typed, shape = _counted(question)
            if kernel.counts[whole] >= (_EACH_TRITON if question.triton else _EACH):
                return NO_MORE_OF_KERNEL
            if kernel.counts[shape] >= _EACH_SHAPE or kernel.counts[typed] >= _EACH:
                return NO_MORE_OF_SHAPE
            if question.captured:
                kernel.problems.append("it was captured into a graph, where its memory cannot be seen")
            if question.captured or question.key in kernel.keys:
                return NOT_THIS
            kernel.keys.add(question.key)
            kernel.counts.update({whole, typed, shape})
            return max(min((self._megabytes << 20) - kernel.size, self._left), 1)

    def take(self, heard: Heard, problem: str | None) -> None:
        """Of a launch for which there was room."""
        with self._lock:
            kernel = self._kernel(heard.question)
            assert kernel
            if problem := problem or self._too_large(heard, kernel):
                kernel.problems.append(problem)
                kernel.counts.subtract(set(_counted(heard.question)))
            else:
                kernel.heard.append(heard)
                self._left -= heard.size

    def _too_large(self, heard: Heard, kernel: Kernel) -> str | None:
        words = [
            int.from_bytes(it[at : at + 8], "little")
            for it in heard.parameters
            for at in range(0, len(it), 8)
        ]
        needed = [size for start, size in heard.missed.items() if any(0 <= it - start < size for it in words)]
        if (size := heard.size + sum(needed)) > self._megabytes << 20:
            return f"its memory is past the limit of {self._megabytes} MB (`--megabytes`)"
        if size + kernel.size > self._megabytes << 20:  # or the first kernels would leave no room for others
            return f"with those that were kept, its memory is past the limit of {self._megabytes} MB (`--megabytes`)"
        if needed or size > self._left:
            return f"the recordings had reached their limit of {_IN_ALL * self._megabytes} MB (`--megabytes`)"
        return None

    def _kernel(self, question: Question) -> Kernel | None:
        triton = question.triton
        key = question.launch, triton and (triton.file, triton.line)
        if key not in self._known:
            name = demangled(question.launch)
            ref = KernelRef("", name)
            kernel = self._in_triton(name, triton) if triton else self._in_cuda(ref)
            wanted = is_named(ref, self._globs)
            if not (kernel and wanted):
                (self.unwanted if kernel else self.foreign)[ref.base] = None
            self._known[key] = kernel if wanted else None
        return self._known[key]

    def _in_cuda(self, ref: KernelRef) -> Kernel | None:
        files = [it for it in self._change.after.find(ref.base) if self._defines(KernelRef(it, ref.base))]
        return Kernel(ref.name, files) if files else None

    def _defines(self, ref: KernelRef) -> bool:
        """A library's kernel may have the same name in another namespace."""
        try:
            return bool(self._change.after.instances(ref, self._options))
        except BuildError as error:
            return "has no kernel" not in error.message

    def _in_triton(self, name: str, launch: TritonLaunch) -> Kernel | None:
        """The process may have imported an installed copy of the project."""
        project = self._change.after.project
        module = f"/{(launch.module or '').replace('.', '/')}"
        paths = [it.path for it in project.sources(f"def {name}(") if it.language == "python"]
        same = [
            it
            for it in paths
            if project.snapshot.root and project.snapshot.root / it == Path(launch.file).resolve()
        ]
        copies = [it for it in paths if f"/{it}".endswith((f"{module}.py", f"{module}/__init__.py"))]
        homes = filter(None, map(self._jits.after.readable, same or copies))
        found = [it for home in homes for it in home.jits if it.node.name == name]
        nearest = min(found, key=lambda it: abs(it.node.lineno - launch.line), default=None)
        return nearest and Kernel(name, jitted=self._jits.paired(nearest))


def _counted(question: Question) -> tuple[object, object, object]:
    """What the limits count it under."""
    types = (
        tuple(kind for _, kind, _, _ in question.triton.arguments if kind[0] == "*")
        if question.triton
        else ()
    )
    return "all", types, (types, question.grid, question.block, question.shared)

"""Compile several siblings at once, and find what the change means for each."""

import re
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial

from kernpatch.preprocess.tokens import Line
from kernpatch.validate.cases.program import VERSIONS
from kernpatch.validate.cuda import Binary, BuildError
from kernpatch.validate.cuda.batch import together
from kernpatch.validate.cuda.postponed import Answers
from kernpatch.validate.cuda.ptx import is_reordered, same_code
from kernpatch.validate.select.compare import Result
from kernpatch.validate.select.conclude import uncompiled
from kernpatch.validate.select.evidence import Site
from kernpatch.validate.select.reached import Reached
from kernpatch.validate.select.target import Target

# Lines of PTX for one job: about as many as take ten times as long as the compiler's start.
_LINES = {"nvrtc": 20_000, "nvcc": 60_000}
_MOST = 24  # kernels in one job


@dataclass(frozen=True)
class Examined:
    """All that another process needs to go on with a target."""

    reached: Reached
    result: Result | None  # of a candidate
    made: Answers

    @property
    def uncompiled(self) -> Sequence[Line]:
        return uncompiled([self.result], self.result.compiled) if self.result else self.reached.uncompiled

    @property
    def compiled(self) -> frozenset[Line]:
        """Of one that a spec names. Its siblings need not compile the arms of a template that it takes."""
        lines = () if self.result else self.reached.after
        return frozenset(it.line for it in lines).difference(self.reached.uncompiled)

    def resumed(self, target: Target) -> Target:
        for builder in (target.change.before, target.change.after):
            builder.memory.made.update(self.made)
        return replace(target, known=self.reached, candidate=None)


def examine(
    targets: Sequence[Target], known: frozenset[Site], pool: Executor, idle: bool = False
) -> list[Examined]:
    """`known` is the changed code that a sibling compiles. `idle` says that it kept its PTX and needed no run."""
    if idle:
        _spare_unchanged(targets, pool)
    builds = _built(targets, pool)
    for at, target in enumerate(targets if len(targets) > 1 else ()):
        old, new = (target.build(version) for version in VERSIONS)
        # What else is in a job can move the instructions of a library function, and that is no change.
        if isinstance(old, Binary) and isinstance(new, Binary) and is_reordered(old, new):
            forget(target)
            builds[at : at + 1] = _built([target], pool)
    found = together([partial(_reached, target, known) for target in targets], pool)
    return [Examined(*reached, made) for (reached, _), made in zip(found, builds, strict=True)]


def forget(target: Target) -> None:
    for builder, ref in map(target.version, VERSIONS):
        builder.forget(ref, target.options)


def _spare_unchanged(targets: Sequence[Target], pool: Executor) -> None:
    """Compile them only to PTX, and keep that of those whose versions agree."""
    # One that stands for several originals is shared with other tasks, which may need its registers.
    own = [it for it in targets if it.before_ref.name == it.ref.name and it.outline.status == "changed"]
    for target in own:
        for builder, ref in map(target.version, VERSIONS):
            builder.spare(ref, target.options)
    _built(own, pool)
    for target in own:
        old, new = (target.build(version) for version in VERSIONS)
        if not (isinstance(old, Binary) and isinstance(new, Binary) and same_code(old, new)):
            forget(target)


def _built(targets: Sequence[Target], pool: Executor) -> list[Answers]:
    found = together([partial(target.build, version) for target in targets for version in VERSIONS], pool)
    return [old | new for (_, old), (_, new) in zip(found[::2], found[1::2], strict=True)]


def _reached(target: Target, known: frozenset[Site]) -> tuple[Reached, Result | None]:
    if not target.candidate:
        return target.reached, None
    result = target.candidate.examined(frozenset() if target.candidate.relaunched else known)
    return result.reached, result


def twins(targets: Sequence[Target], on_gpu: bool, pool: Executor) -> list[Answers]:
    """Ahead of their runs, for those that nvcc compiles. With NVRTC a job saves less than a needless twin costs."""

    def both(target: Target) -> None:
        for version in VERSIONS if _compiler(target) == "nvcc" else ():
            target.build(version, twin=True, machine_code=on_gpu)

    return [made for _, made in together([partial(both, target) for target in targets], pool)]


def company(target: Target) -> int:
    """How many kernels like this one to compile in one job."""
    binary = target.build("after")
    if isinstance(binary, BuildError):
        return _MOST
    if re.search(r"^(\.weak |\.visible )?\.func ", binary.ptx, re.MULTILINE):
        return 1  # kernels that share a function which is not inlined are compiled again, alone
    return max(min(_LINES[_compiler(target)] // binary.ptx.count("\n"), _MOST), 1)


def _compiler(target: Target) -> str:
    try:
        return target.change.after.compiled(target.ref, target.options)[0].name
    except BuildError:
        return "nvrtc"

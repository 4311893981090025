"""The kernels of a change that is only to comments, layout and arms that no build takes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from kernpatch.validate.cuda.builder import Builder
from kernpatch.validate.cuda.files import own_code
from kernpatch.validate.cuda.types import BuildError, BuildOptions
from kernpatch.validate.select.compare import located
from kernpatch.validate.select.diff import changed_lines, hunks
from kernpatch.validate.select.reached import Reached


def retouched(before: Builder, after: Builder, paths: Sequence[str], options: BuildOptions) -> list[Reached]:
    """Those whose text, or that of what they use, was touched. A comment belongs to the code under it."""
    found: list[Reached] = []
    for path in paths:
        old, new = (builder.project.snapshot.read(path) or b"" for builder in (before, after))
        code = (own_code(builder.project, path) or [] for builder in (before, after))
        if old != new and b"__global__" in new and not any(changed_lines(*code)):
            lines = {
                n + 1 for *_, c, d in hunks(old.splitlines(), new.splitlines()) for n in (c, *range(c, d))
            }
            with suppress(BuildError):
                found += _holding(after, path, lines, options)
    return found


def _holding(builder: Builder, path: str, lines: set[int], options: BuildOptions) -> Iterator[Reached]:
    for ref in builder.kernels(path, options):
        unit, cut = builder.cut(ref, options)
        own = [d for d in unit.index.all if d.tokens[-1].path == path]
        owners = {next((d for d in own if d.tokens[-1].line >= n), own[-1]).start for n in lines if own}
        if any(declaration.start in owners for declaration in cut.own):
            whole = builder.project.snapshot.language(path) == "cuda"  # the host may add to a string
            yield replace(located(ref, unit, cut.kernel), retouched=whole)

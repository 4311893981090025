"""Changed device code of kinds that are never compiled here. It must not pass for no change."""

import re
from collections.abc import Iterator, Sequence

from kernpatch.preprocess.tokens import text_at, words
from kernpatch.syntax.project import Project
from kernpatch.validate.cuda.files import own_code
from kernpatch.validate.select.diff import changed_lines
from kernpatch.validate.select.generated import generated
from kernpatch.validate.select.reached import Unreached

# On a line with a quote, in a file with a raw string, or in a macro. Looking is cheaper than reading tokens.
_INDIRECT = re.compile(rb'"[^"\n]*__global__|R"\w*\(|\\\r?\n.*__global__|#\s*define.*__global__')


def foreign(before: Project, after: Project, paths: Sequence[str]) -> Iterator[Unreached]:
    for path in paths:
        if after.snapshot.language(path) == "cuda" and _INDIRECT.search(after.snapshot.read(path) or b""):
            yield from _in_cuda(before, after, path)
    yield from generated(before, after, paths)


def _in_cuda(before: Project, after: Project, path: str) -> Iterator[Unreached]:
    _, lines = changed_lines(*(own_code(it, path) or [] for it in (before, after)))
    for line in lines:
        if any('"' in it.text and "__global__" in it.text for it in line):
            yield Unreached(path, (line[0].line,), "kernels in a C++ string cannot be judged")
        elif text_at(line, 1) == "define" and "__global__" in words(line):
            name = text_at(line, 2)
            if sum(it.data.count(name.encode()) for it in after.sources(name)) == 1:
                yield Unreached(path, (line[0].line,), f"nothing uses `{name}`")

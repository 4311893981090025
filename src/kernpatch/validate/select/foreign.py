"""Changed device code of kinds that are never compiled here. It must not pass for no change."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from kernpatch.preprocess.tokens import logical_lines, text_at, words
from kernpatch.syntax.embedded import EmbeddedDocument
from kernpatch.syntax.project import Project
from kernpatch.validate.cuda.files import own_code
from kernpatch.validate.select.diff import changed_lines, hunks
from kernpatch.validate.select.generated import generated
from kernpatch.validate.select.reached import Unreached

# On a line with a quote, in a file with a raw string, or in a macro. Looking is cheaper than reading tokens.
_INDIRECT = re.compile(rb'R"\w*\(|(?:"|\\\r?\n|#\s*define).*__(?:global|device)__')
_CODE = re.compile(r"__(?:global|device)__[^;{}]*\{")


def foreign(before: Project, after: Project, paths: Sequence[str]) -> Iterator[Unreached]:
    for path in paths:
        if after.snapshot.language(path) != "cuda":
            yield from _interpolated(before, after, path)
        elif _INDIRECT.search(after.snapshot.read(path) or b""):
            yield from _in_strings(before, after, path)
            yield from _in_macros(before, after, path)
    yield from generated(before, after, paths)


def _in_strings(before: Project, after: Project, path: str) -> Iterator[Unreached]:
    def sources(project: Project) -> dict[str, int]:
        tokens = (it for line in logical_lines(path, project.snapshot.read(path) or b"") for it in line)
        runs = (list(run) for string, run in groupby(tokens, lambda it: it.text[-1] == '"') if string)
        return {text: run[0].line for run in runs if _CODE.search(text := "".join(words(run)))}

    old = sources(before)
    for line in (line for text, line in sources(after).items() if text not in old):
        yield Unreached(path, (line,), "kernels in a C++ string cannot be judged")


def _in_macros(before: Project, after: Project, path: str) -> Iterator[Unreached]:
    for line in changed_lines(*(own_code(it, path) or [] for it in (before, after)))[1]:
        texts = words(line)
        if text_at(line, 1) == "define" and ("__global__" in texts or {"__device__", "{"} <= {*texts}):
            name = text_at(line, 2)
            if sum(it.data.count(name.encode()) for it in after.sources(name)) == 1:
                yield Unreached(path, (line[0].line,), f"nothing uses `{name}`")


def _interpolated(before: Project, after: Project, path: str) -> Iterator[Unreached]:
    """Source in a format string, where a changed line sets a name that is put into it."""
    then, now = (it.snapshot.read(path) or b"" for it in (before, after))
    if not (then and (b"__global__" in now or b"__device__" in now)):
        return
    old, new = then.splitlines(), now.splitlines()
    text = b"\n".join(line for a, b, c, d in hunks(old, new) for line in (*old[a:b], *new[c:d]))
    assigned = set(re.findall(rb"(\w+)\s*(?::[^=\n]*)?=(?!=)", text))
    for document in after.documents_in(path, "cuda"):
        for start, end in document.holes if isinstance(document, EmbeddedDocument) else ():
            if names := assigned.intersection(re.findall(rb"\w+", now[start:end])):
                reason = f"the host puts `{min(names).decode()}` into this source, and computes it otherwise"
                yield Unreached(path, (document.source.line(start),), reason)

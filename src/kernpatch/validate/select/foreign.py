"""Changed device code of kinds that are never compiled here. It must not pass for no change."""

import ast
import re
from collections.abc import Iterator, Sequence

from kernpatch.preprocess.tokens import text_at, words
from kernpatch.syntax.project import Project
from kernpatch.validate.cuda.files import own_code
from kernpatch.validate.select.diff import changed_lines
from kernpatch.validate.select.reached import Unreached

_DECORATOR = re.compile(r"(?:triton\.jit|(?:numba\.)?cuda\.jit|(?:cupyx\.)?jit\.rawkernel)\b")
_TEMPLATE = re.compile(r"(?:\w+\.)*(?:Elementwise|Reduction)Kernel")
_WORDS = (b"jit", b"ElementwiseKernel", b"ReductionKernel")


def foreign(before: Project, after: Project, paths: Sequence[str]) -> Iterator[Unreached]:
    for path in paths:
        language = after.snapshot.language(path)
        if language == "cuda":
            yield from _in_cuda(before, after, path)
        elif language == "python":
            old, new = (_python_kernels(it.snapshot.read(path) or b"") for it in (before, after))
            for line in (line for code, line in new.items() if code not in old):
                yield Unreached(path, (line,), "kernels that Python generates cannot be judged")


def _in_cuda(before: Project, after: Project, path: str) -> Iterator[Unreached]:
    _, lines = changed_lines(*(own_code(it, path) or [] for it in (before, after)))
    for line in lines:
        if any('"' in it.text and "__global__" in it.text for it in line):
            yield Unreached(path, (line[0].line,), "kernels in a C++ string cannot be judged")
        elif text_at(line, 1) == "define" and "__global__" in words(line):
            name = text_at(line, 2)
            if sum(it.data.count(name.encode()) for it in after.sources(name)) == 1:
                yield Unreached(path, (line[0].line,), f"nothing uses `{name}`")


def _python_kernels(data: bytes) -> dict[str, int]:
    """The code of each, without comments and layout, and its line."""
    try:
        nodes = ast.walk(ast.parse(data if any(word in data for word in _WORDS) else ""))
    except (SyntaxError, ValueError):
        return {repr(data): 1}
    return {
        ast.dump(node): node.lineno
        for node in nodes
        if (
            isinstance(node, ast.FunctionDef)
            and any(_DECORATOR.match(ast.unparse(it)) for it in node.decorator_list)
        )
        or (isinstance(node, ast.Call) and _TEMPLATE.fullmatch(ast.unparse(node.func)))
    }

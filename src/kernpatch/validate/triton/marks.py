"""Jit functions that tell which of their blocks and arms the compiler came to. Constexprs leave out the others."""

import ast
from collections.abc import Iterator
from typing import Any

import triton
from triton.language.core import builtin

from kernpatch.validate.triton.places import Place, parts_of, place_of

MARK = "kernpatch_mark"


class Marked(triton.JITFunction):  # type: ignore[misc]
    def __init__(self, function: Any, node: ast.FunctionDef) -> None:
        super().__init__(function)
        self._node = node

    @staticmethod
    def recorder(path: str, marks: set[Place]) -> Any:
        def mark(line: Any, column: Any, value: Any = None, _semantic: Any = None) -> Any:
            marks.add((path, int(line), int(column)))
            return value

        return builtin(mark)

    def parse(self) -> ast.Module:
        """Triton parses the function's text alone, so that its places are taken from the file's tree."""
        tree: ast.Module = super().parse()
        own = tree.body[0]
        assert isinstance(own, ast.FunctionDef)
        if ast.get_docstring(own, clean=False) is not None:
            own.body = own.body[1:] or [ast.copy_location(ast.Pass(), own.body[0])]
        for (holder, name), written in zip(list(parts_of(own)), _starts(self._node), strict=True):
            part = getattr(holder, name)
            first = part[0] if isinstance(part, list) else part
            numbers = [ast.Constant(it) for it in place_of("", written)[1:]]
            call = ast.Call(ast.Name(MARK, ast.Load()), [*numbers, *[part] * (part is first)], [])
            marked = ast.fix_missing_locations(
                ast.copy_location(call if part is first else ast.Expr(call), first)
            )
            setattr(holder, name, marked if part is first else [marked, *part])
        return tree


def _starts(function: ast.FunctionDef) -> Iterator[ast.AST]:
    for holder, name in parts_of(function):
        part = getattr(holder, name)
        yield part[0] if isinstance(part, list) else part

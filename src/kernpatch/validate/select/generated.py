"""Changed kernels that Numba, CuPy or Gluon would make of Python. None of them is run."""

import ast
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernpatch.analysis.host.modules import Module, Modules, bound_by, within
from kernpatch.syntax.project import Project
from kernpatch.validate.select.reached import Unreached
from kernpatch.validate.triton.changes import closure, fingerprint, touched

_MAKERS = {
    "Gluon": re.compile(r"(?:\w+\.)*gluon\.jit"),
    "Numba": re.compile(r"(?:\w+\.)*cuda\.jit"),
    "CuPy's generated code": re.compile(r"(?:\w+\.)*(?:jit\.rawkernel|(?:Elementwise|Reduction)Kernel)"),
}
_WORDS = ("jit", "ElementwiseKernel", "ReductionKernel")
_Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class _Use:
    """A kernel, or a function's launches of one."""

    name: str
    line: int
    maker: str
    code: frozenset[str]  # its own and that of all it depends on, without comments and layout


def _maker(module: Module, node: ast.AST) -> str | None:
    """The library, if `node` defines a kernel."""
    marks: Sequence[ast.AST] = node.decorator_list if isinstance(node, _Function) else []
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.Return | ast.Expr):
        marks = [it for it in ast.walk(node) if isinstance(it, ast.Call)]
    called = (it.func if isinstance(it, ast.Call) else it for it in marks)
    names = [module.dotted(it) for it in called if isinstance(it, ast.Name | ast.Attribute)]
    return next((key for key, maker in _MAKERS.items() if any(map(maker.fullmatch, names))), None)


def _uses(module: Module) -> Iterator[_Use]:
    for node in ast.walk(module.tree):
        if isinstance(node, ast.stmt) and (maker := _maker(module, node)):
            name = next(bound_by(node), posixpath.basename(module.path))
            yield _Use(name, node.lineno, maker, fingerprint(closure(module, [node])))
        elif isinstance(node, _Function | ast.Module):
            yield from _launches(module, node)


def _launches(module: Module, scope: _Function | ast.Module) -> Iterator[_Use]:
    nodes = list(within(scope))
    for call in nodes:
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Subscript):
            name = ast.unparse(call.func.value)
            if maker := next(filter(None, (_maker(*it) for it in module.definitions(name))), None):
                feeding: list[ast.AST] = [call]
                for node in feeding:  # the statements that compute its grid and its constants
                    names = {it.id for it in ast.walk(node) if isinstance(it, ast.Name)}
                    feeding += [it for it in nodes if it not in feeding and names.intersection(bound_by(it))]
                yield _Use(name.rpartition(".")[2], call.lineno, maker, fingerprint(closure(module, feeding)))


def generated(before: Project, after: Project, paths: Sequence[str]) -> Iterator[Unreached]:
    """Those whose code changed, or a helper or constant that they use, or their launch."""
    changed = [path for path in paths if after.snapshot.language(path) == "python"]
    found = (it for side in (before, after) * bool(changed) for it in side.sources(*_WORDS))
    homes = {it.path: it.data for it in found if it.language == "python"}
    old, new = Modules(before), Modules(after)
    for path in (it for it in changed if re.search(rb"triton|numba|cupy", homes.get(it, b""))):
        if new.readable(path) is None:
            yield Unreached(path, (1,), "it has kernels, and cannot be parsed", posixpath.basename(path))
    library = rb"gluon|numba|cupy"
    for path in (
        touched(old, new, changed, library) if any(re.search(library, it) for it in homes.values()) else ()
    ):
        then, now = old.readable(path), new.readable(path)
        had, has = list(_uses(then)) if then and now else [], list(_uses(now)) if now else []
        known, kept = {it.code for it in had}, {it.name for it in has}
        changes = [
            (it, "it, its launch or something that it uses changed") for it in has if it.code not in known
        ]
        changes += [(it, "the patch removes it or its launch") for it in had if it.name not in kept]
        for use, what in changes:
            yield Unreached(path, (use.line,), f"{what}, and {use.maker} is not validated", use.name)

"""Changed kernels that are written in Python: Triton's, Numba's and CuPy's. None of them is run."""

import ast
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from kernpatch.syntax.project import Project
from kernpatch.validate.select.reached import Unreached

_MAKERS = {
    "Triton": re.compile(r"(?:\w+\.)*(?:triton(?:\.\w+)*|gluon)\.jit"),
    "Numba": re.compile(r"(?:\w+\.)*cuda\.jit"),
    "CuPy's generated code": re.compile(r"(?:\w+\.)*(?:jit\.rawkernel|(?:Elementwise|Reduction)Kernel)"),
}
_WORDS = ("jit", "ElementwiseKernel", "ReductionKernel")
_Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass
class _Module:
    path: str
    tree: ast.Module
    defined: dict[str, list[ast.stmt]] = field(default_factory=lambda: defaultdict(list))
    imported: dict[str, str] = field(default_factory=dict)  # each with its dotted name in full

    def dotted(self, node: ast.expr) -> str:
        head, dot, rest = ast.unparse(node).partition(".")
        return self.imported.get(head, head) + dot + rest

    def maker(self, node: ast.AST) -> str | None:
        """The library, if `node` defines a kernel."""
        marks: Sequence[ast.AST] = node.decorator_list if isinstance(node, _Function) else []
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.Return | ast.Expr):
            marks = [it for it in ast.walk(node) if isinstance(it, ast.Call)]
        called = (it.func if isinstance(it, ast.Call) else it for it in marks)
        names = [self.dotted(it) for it in called if isinstance(it, ast.Name | ast.Attribute)]
        return next((key for key, maker in _MAKERS.items() if any(map(maker.fullmatch, names))), None)


@dataclass(frozen=True)
class _Use:
    """A kernel, or a function's launches of one."""

    name: str
    line: int
    maker: str
    code: frozenset[str]  # its own and that of all it depends on, without comments and layout


class _Modules:
    def __init__(self, project: Project) -> None:
        self._snapshot = project.snapshot
        self._read: dict[str, _Module | None] = {}
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for path in (it for it in project.snapshot.paths if it.endswith(".py")):
            self._by_name[posixpath.basename(_stem(path))].append(path)

    def at(self, path: str) -> _Module | None:
        """None if it is no Python that can be read."""
        if path not in self._read:
            try:
                module = _Module(path, ast.parse(self._snapshot.read(path) or b""))
            except (SyntaxError, ValueError, RecursionError):
                return self._read.setdefault(path, None)
            _index(module)
            self._read[path] = module
        return self._read[path]

    def uses(self, module: _Module) -> Iterator[_Use]:
        for node in ast.walk(module.tree):
            if isinstance(node, ast.stmt) and (maker := module.maker(node)):
                name = next(_bound(node), posixpath.basename(module.path))
                yield _Use(name, node.lineno, maker, self._code(module, [node]))
            elif isinstance(node, _Function | ast.Module):
                yield from self._launches(module, node)

    def _launches(self, module: _Module, scope: _Function | ast.Module) -> Iterator[_Use]:
        nodes = list(_within(scope))
        for call in nodes:
            if isinstance(call, ast.Call) and isinstance(call.func, ast.Subscript):
                name = ast.unparse(call.func.value)
                if maker := next(filter(None, (m.maker(it) for m, it in self._find(module, name))), None):
                    feeding: list[ast.AST] = [call]
                    for node in feeding:  # the statements that compute its grid and its constants
                        names = {it.id for it in ast.walk(node) if isinstance(it, ast.Name)}
                        feeding += [
                            it for it in nodes if it not in feeding and names.intersection(_bound(it))
                        ]
                    yield _Use(name.rpartition(".")[2], call.lineno, maker, self._code(module, feeding))

    def _code(self, module: _Module, roots: Sequence[ast.AST]) -> frozenset[str]:
        found = dict.fromkeys(roots, module)
        queue = list(roots)
        for node in queue:
            used = (ast.unparse(it) for it in ast.walk(node) if isinstance(it, ast.Name | ast.Attribute))
            for home, definition in (it for name in set(used) for it in self._find(found[node], name)):
                if definition not in found:
                    found[definition] = home
                    # A class may be an enum, but what its methods use is the host's.
                    queue += [] if isinstance(definition, ast.ClassDef) else [definition]
        return frozenset(map(ast.dump, found))

    def _find(self, module: _Module, name: str, depth: int = 4) -> Iterator[tuple[_Module, ast.stmt]]:
        """The statements that define a name, or `module.name`, in this file or in one that it imports from."""
        head, dot, rest = name.partition(".")
        yield from ((module, it) for it in module.defined.get(name, ()))
        stars = [it[:-1] + name for key, it in module.imported.items() if key.endswith("*") and not dot]
        origins = [module.imported[head] + dot + rest] if head in module.imported else stars
        for origin in origins if depth else ():
            package, _, member = origin.rpartition(".")
            for path in self._by_name.get(package.rpartition(".")[2], ()):
                if f"/{_stem(path)}".endswith("/" + package.replace(".", "/")) and (home := self.at(path)):
                    yield from self._find(home, member, depth - 1)


def generated(before: Project, after: Project, paths: Sequence[str]) -> Iterator[Unreached]:
    """Those whose code changed, or a helper or constant that they use, or their launch."""
    changed = [path for path in paths if after.snapshot.language(path) == "python"]
    if not changed:
        return
    homes = {
        it.path: it.data for p in (before, after) for it in p.sources(*_WORDS) if it.language == "python"
    }
    homes = {path: data for path, data in homes.items() if re.search(rb"triton|numba|cupy", data)}
    if not homes:
        return
    old, new = _Modules(before), _Modules(after)
    names = {name.encode() for path in changed for name in _redefined(old.at(path), new.at(path))}
    users = [path for path, data in homes.items() if not names.isdisjoint(re.findall(rb"\w+", data))]
    for path in dict.fromkeys((*changed, *users)):
        then, now = old.at(path), new.at(path)
        if now is None:
            if path in homes:
                yield Unreached(path, (1,), "it has kernels, and cannot be parsed", posixpath.basename(path))
            continue
        had, has = list(old.uses(then)) if then else [], list(new.uses(now))
        known, kept = {it.code for it in had}, {it.name for it in has}
        changes = [
            (it, "it, its launch or something that it uses changed") for it in has if it.code not in known
        ]
        changes += [(it, "the patch removes it or its launch") for it in had if it.name not in kept]
        for use, what in changes:
            reason = f"{what}, and {use.maker} is not validated yet"
            yield Unreached(path, (use.line,), reason, use.name, skipped=use.maker == "Triton")


def _redefined(*versions: _Module | None) -> set[str]:
    old, new = (
        {(name, ast.dump(node)) for name, nodes in it.defined.items() for node in nodes} if it else set()
        for it in versions
    )
    return {name for name, _ in old ^ new}


def _stem(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__")


def _index(module: _Module) -> None:
    for node in ast.walk(module.tree):
        if isinstance(node, _Function) and ast.get_docstring(node, clean=False) is not None:
            del node.body[0]
        elif isinstance(node, ast.Import):
            module.imported |= {it.asname or it.name: it.name for it in node.names}
        elif isinstance(node, ast.ImportFrom):
            above = module.path.split("/")[: -node.level] if node.level else []
            package = ".".join(filter(None, (*above, node.module)))
            for it in node.names:
                whole = f"{package}.{it.name}".lstrip(".")
                module.imported[it.asname or (whole if it.name == "*" else it.name)] = whole
    for node in _within(module.tree):
        if isinstance(node, ast.stmt):
            for name in _bound(node):
                module.defined[name].append(node)


def _within(scope: ast.AST) -> Iterator[ast.AST]:
    """Its nodes, but for those inside its functions and classes."""
    for node in ast.iter_child_nodes(scope):
        yield node
        if not isinstance(node, _Function | ast.ClassDef):
            yield from _within(node)


def _bound(node: ast.AST) -> Iterator[str]:
    if isinstance(node, _Function | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        yield from (it.id for target in targets for it in ast.walk(target) if isinstance(it, ast.Name))

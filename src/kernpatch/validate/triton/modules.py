"""The Python files of one version of a repository, as syntax trees. This needs no Triton."""

import ast
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from importlib.util import decode_source
from typing import NamedTuple

from kernpatch.model.snapshot import Snapshot
from kernpatch.syntax.project import Project

_JIT = re.compile(r"(?:\w*\.)*(?:triton(?:\.runtime(?:\.jit)?)?\.jit|triton_jit)")
_IMPORTS_FOLLOWED = 5


class Unloadable(Exception):
    """It cannot be made without running the project's code."""


class Definition(NamedTuple):
    module: "Module"
    node: ast.stmt


class Jit(NamedTuple):
    """A function that `triton.jit` gets."""

    module: "Module"
    node: ast.FunctionDef

    @property
    def parameters(self) -> list[ast.arg]:
        return [*self.node.args.posonlyargs, *self.node.args.args, *self.node.args.kwonlyargs]

    @property
    def constexprs(self) -> list[str]:
        return [it.arg for it in self.parameters if "constexpr" in annotation(it)]


def annotation(parameter: ast.arg) -> str:
    return ast.unparse(parameter.annotation) if parameter.annotation else ""


class Modules:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._modules: dict[str, Module] = {}

    def at(self, path: str) -> "Module":
        """Raises `Unloadable`. A file that does not exist is empty."""
        if path not in self._modules:
            self._modules.setdefault(path, Module(self, path, self.snapshot.read(path) or b""))
        return self._modules[path]

    def readable(self, path: str) -> "Module | None":
        with suppress(Unloadable):
            return self.at(path)
        return None

    @property
    def paths(self) -> list[str]:
        """Those that were read so far."""
        return list(self._modules)

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in (it for it in self.snapshot.paths if it.endswith(".py")):
            found[posixpath.basename(_stem(path))].append(path)
        return found

    def imported(self, importer: str, dotted: str) -> "Module | None":
        """`dotted` may start with dots. Of several such modules, the nearest."""
        name = dotted.lstrip(".")
        stem, level = name.replace(".", "/"), len(dotted) - len(name)
        if level:
            stem = posixpath.normpath(posixpath.join(importer, *[".."] * level, stem))
            inside = () if stem.startswith("..") else (f"{stem}.py", f"{stem}/__init__.py")
            found = [it for it in inside if self.snapshot.read(it) is not None]
        else:
            named = self._by_name.get(posixpath.basename(stem), ())
            found = [it for it in named if f"/{_stem(it)}".endswith(f"/{stem}") and self._is_root(it, stem)]
        nearest = max(
            found, key=lambda it: (len(posixpath.commonpath([it, importer])), -len(it)), default=None
        )
        return self.readable(nearest) if nearest else None

    def _is_root(self, path: str, stem: str) -> bool:
        """A project's `ops/triton/` is not what `import triton` means."""
        above = _stem(path).removesuffix(stem)
        return stem.partition("/")[0] not in ("triton", "torch", "math") or not above


class Module:
    def __init__(self, modules: Modules, path: str, data: bytes) -> None:
        self.path = path
        self.modules = modules
        try:
            self.text = decode_source(data)
            self.tree = ast.parse(self.text)
        except (SyntaxError, ValueError, RecursionError) as error:
            raise Unloadable(f"{path} does not parse: {error}") from None
        self.imports: dict[str, list[str]] = defaultdict(list)  # under `try`, a name may have several
        self.stars: list[str] = []
        self.defined: dict[str, list[ast.stmt]] = defaultdict(list)
        for node in ast.walk(self.tree):
            if isinstance(node, ast.FunctionDef) and ast.get_docstring(node, clean=False) is not None:
                node.body = node.body[1:] or [ast.copy_location(ast.Pass(), node.body[0])]
            for name, dotted in imported_by(node):
                (self.stars if name == "*" else self.imports[name]).append(dotted)
        for statement in (it for it in within(self.tree) if isinstance(it, ast.stmt)):
            for name in dict.fromkeys((*bound_by(statement), *filled_by(statement))):
                self.defined[name].append(statement)

    def dotted(self, node: ast.expr) -> str:
        """`triton.language.load` for `tl.load`."""
        head, dot, rest = ast.unparse(node).partition(".")
        return next(iter(self.imports.get(head, ())), head) + dot + rest

    def is_jit(self, node: ast.expr) -> bool:
        called = node.func if isinstance(node, ast.Call) else node
        if not isinstance(called, ast.Name | ast.Attribute):
            return False
        dotted, module = self.dotted(called), self
        for _ in range(_IMPORTS_FOLLOWED * dotted.endswith(".jit")):  # a module of the project may hand it on
            package, name = split(dotted)
            if _JIT.fullmatch(dotted) or not (home := module.modules.imported(module.path, package)):
                break
            dotted, module = home.dotted(ast.Name(name)), home
        return bool(_JIT.fullmatch(dotted))

    @cached_property
    def jits(self) -> list[Jit]:
        """Wherever they stand: the decorated ones, and `f` in `triton.jit(f)`."""
        nodes = list(ast.walk(self.tree)) if "jit" in self.text else []
        calls = (it for it in nodes if isinstance(it, ast.Call) and it.args and self.is_jit(it))
        wrapped = {ast.unparse(it.args[0]) for it in calls}
        functions = sorted((it for it in nodes if isinstance(it, ast.FunctionDef)), key=lambda it: it.lineno)
        return [
            Jit(self, it)
            for it in functions
            if it.name in wrapped or any(map(self.is_jit, it.decorator_list))
        ]

    def definitions(self, name: str, depth: int = _IMPORTS_FOLLOWED) -> Iterator[Definition]:
        """The statements that define a name, or `module.name`, here or where it is imported from."""
        head, dot, rest = name.partition(".")
        yield from (Definition(self, it) for it in self.defined.get(name, ()))
        origins = [it + dot + rest for it in self.imports.get(head, ())]
        if not (origins or dot or name in self.defined):
            origins = [joined(it, name) for it in self.stars]
        for origin in origins if depth else ():
            package, member = split(origin)
            if package and (home := self.modules.imported(self.path, package)):
                yield from home.definitions(member, depth - 1)

    def callee(self, node: ast.expr) -> Jit | None:
        """The jit function of the project that an expression names."""
        named = self.definitions(ast.unparse(node)) if isinstance(node, ast.Name | ast.Attribute) else ()
        return next((jit for home, it in named for jit in home.jits if jit.node is it), None)


def imported_by(node: ast.AST) -> Iterator[tuple[str, str]]:
    """Each name that a statement imports, with its dotted name in full. That of `*` is its module's."""
    for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
        if isinstance(node, ast.ImportFrom):
            package = "." * node.level + (node.module or "")
            yield alias.asname or alias.name, package if alias.name == "*" else joined(package, alias.name)
        else:
            first = alias.name.partition(".")[0]
            yield alias.asname or first, alias.name if alias.asname else first


def joined(package: str, name: str) -> str:
    return package + name if package.endswith(".") else f"{package}.{name}"


def split(dotted: str) -> tuple[str, str]:
    package, dot, name = dotted.rpartition(".")
    return package if package.strip(".") else package + dot, name


def within(scope: ast.AST) -> Iterator[ast.AST]:
    """Its nodes, but for those inside its functions and classes."""
    pending = list(ast.iter_child_nodes(scope))[::-1]
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            pending += list(ast.iter_child_nodes(node))[::-1]


def bound_by(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        yield from (it.id for target in targets for it in ast.walk(target) if isinstance(it, ast.Name))


def filled_by(node: ast.AST) -> Iterator[str]:
    """The list or dictionary that a statement adds to, or a loop."""
    match node:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append" | "extend" | "update"))):
            yield name
        case ast.For():
            yield from (name for it in within(node) if isinstance(it, ast.Expr) for name in filled_by(it))


def names_in(node: ast.AST) -> set[str]:
    """With `module.name` for each chain of attributes."""
    found = set()
    for it in ast.walk(node):
        parts = []
        while isinstance(it, ast.Attribute):
            parts.append(it.attr)
            it = it.value
        if isinstance(it, ast.Name):
            found.add(".".join([it.id, *reversed(parts)]))
    return found


def closure(
    module: Module, roots: list[ast.AST], jits: bool = True, classes: bool = True
) -> dict[ast.AST, Module]:
    """With the definitions of all that they name. A class may be an enum, but what its methods use is left out."""
    found = dict.fromkeys(roots, module)
    queue = list(roots)
    for node in queue:
        for home, definition in (
            it for name in sorted(names_in(node)) for it in found[node].definitions(name)
        ):
            is_class, is_jit = isinstance(definition, ast.ClassDef), Jit(home, definition) in home.jits  # type: ignore[arg-type]
            holds_it = is_class and any(it in getattr(definition, "body", ()) for it in roots)
            if definition not in found and (jits or not is_jit) and (classes or not holds_it):
                found[definition] = home
                queue += [] if is_class else [definition]
    return found


def fingerprint(nodes: Iterable[ast.AST]) -> frozenset[str]:
    """Their code, without comments and layout."""
    return frozenset(map(ast.dump, nodes))


def touched(
    old: Modules, new: Modules, changed: Sequence[str], project: Project, library: bytes
) -> list[str]:
    """The `changed` files, and those with a name that now leads to other code.

    In a file that does not match `library`, only constants are followed.
    """
    fresh = {
        name for path in changed for name, _ in _meanings(old.readable(path)) ^ _meanings(new.readable(path))
    }
    found, names = dict.fromkeys(changed), set[str]()
    while fresh:
        names |= fresh
        users = [it for it in project.sources(*fresh) if it.language == "python"]
        fresh = set()
        for source, module in ((it, new.readable(it.path)) for it in users):
            if module and (
                leads := {it for it in names_in(module.tree) if _leads_to(module, it, names, found)}
            ):
                found[module.path], all_kinds = None, re.search(library, source.data)
                own = ((name, it) for name, nodes in module.defined.items() for it in nodes)
                own = (it for it in own if all_kinds or isinstance(it[1], ast.Assign | ast.AnnAssign))
                fresh |= {name for name, it in own if name not in names and leads & names_in(it)}
    return list(found)


def _meanings(module: Module | None) -> set[tuple[str, str]]:
    imported = {(name, str(own)) for name, own in module.imports.items()} if module else set()
    return imported | {
        (name, ast.dump(it)) for name, own in (module.defined.items() if module else ()) for it in own
    }


def _leads_to(module: Module, dotted: str, names: set[str], homes: Collection[str]) -> bool:
    meant = {dotted.rpartition(".")[2], *(it.rpartition(".")[2] for it in module.imports.get(dotted, ()))}
    return not meant.isdisjoint(names) and (
        module.path in homes or any(home.path in homes for home, _ in module.definitions(dotted))
    )


def _stem(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__")

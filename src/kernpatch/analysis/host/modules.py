"""Where a Python import leads, and what each module defines.

Whole files are read here, so the trees are those of `ast`, which is many times faster than LibCST.
"""

import ast
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from importlib.util import decode_source
from typing import NamedTuple

from kernpatch.syntax.project import Project

_JIT = re.compile(r"(?:\w*\.)*(?:triton(?:\.runtime(?:\.jit)?)?\.jit|\w*triton_jit)")
_IMPORTS_FOLLOWED = 5


class Unloadable(Exception):
    """It cannot be made without running the project's code."""


class Home(NamedTuple):
    """A file that an imported name passes through, and what it is called there."""

    path: str
    name: str


class Definition(NamedTuple):
    module: "Module"
    node: ast.stmt


class _Binding(NamedTuple):
    line: int
    dotted: str | None  # None for a definition
    surely_runs: bool
    is_star: bool = False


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
    """One for a version of a repository: `project.index(Modules)`."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.snapshot = project.snapshot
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
            found[module_name(path)].append(path)
        return found

    def path_of(self, importer: str, dotted: str) -> str | None:
        """`dotted` may start with dots. Of several such modules, the nearest."""
        name = dotted.lstrip(".")
        stem, level = name.replace(".", "/"), len(dotted) - len(name)
        if level:
            stem = posixpath.normpath(posixpath.join(importer, *[".."] * level, stem))
            inside = (
                () if stem.startswith("..") else (f"{stem}.py", posixpath.normpath(f"{stem}/__init__.py"))
            )
            found = [it for it in inside if self.snapshot.read(it) is not None]
        else:
            named = self._by_name.get(posixpath.basename(stem), ())
            found = [
                it for it in named if f"/{_stem(it)}".endswith(f"/{stem}") and _is_root(it, stem, importer)
            ]
        return max(found, key=lambda it: (len(posixpath.commonpath([it, importer])), -len(it)), default=None)

    def imported(self, importer: str, dotted: str) -> "Module | None":
        path = self.path_of(importer, dotted)
        return self.readable(path) if path else None

    def homes(self, importer: str, dotted: str, depth: int = _IMPORTS_FOLLOWED) -> Iterator[Home]:
        """Where `package.name` is imported from, then the files that this one has it from."""
        package, name = split(dotted)
        path = self.path_of(importer, package) if package else None
        while path is None and "." in package.strip("."):  # a class, or a module that a package hands on
            package, outer = split(package)
            path, name = self.path_of(importer, package), f"{outer}.{name}"
        if path and depth:
            yield Home(path, name)
            for origin in module.origins(name) if (module := self.readable(path)) else ():
                yield from self.homes(path, origin, depth - 1)

    def defines(self, home: Home) -> bool:
        """Other than by naming what it imported. In a file that this Python cannot parse, the text decides."""
        module, name = self.readable(home.path), home.name.partition(".")[0]
        if module is None:
            definition = rb"(?m)^(?:def |class )?%b\b" % re.escape(name.encode())
            return re.search(definition, self.snapshot.read(home.path) or b"") is not None
        return not all(map(module.alias, module.defined.get(name, ())))

    def is_jit(self, importer: str, dotted: str) -> bool:
        """Whether it names `triton.jit`, which a module of the project may hand on or wrap."""
        if _JIT.fullmatch(dotted):
            return True
        homes = (Home(importer, dotted), *self.homes(importer, dotted)) if dotted.endswith("jit") else ()
        for home, name in ((own, name) for path, name in homes if (own := self.readable(path))):
            wrappers = (it for it in home.defined.get(name, ()) if isinstance(it, ast.FunctionDef))
            used = (origin for it in wrappers for word in names_in(it) for origin in home.origins(word))
            if any(map(_JIT.fullmatch, (*home.origins(name), *used))):
                return True
        return False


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
            self._note_fillers(statement)

    def _note_fillers(self, statement: ast.stmt) -> None:
        """`register("eps", 0.5)` may fill any of the module's tables that `register` names."""
        match statement:
            case ast.Expr(ast.Call(ast.Name(called))):
                bodies = (it for it in self.defined.get(called, ()) if isinstance(it, ast.FunctionDef))
                stores = (
                    it for own in bodies for it in ast.walk(own) if isinstance(it, ast.Subscript | ast.Expr)
                )
                for name in dict.fromkeys(
                    name for it in list(stores) for name in (*filled_by(it), *_stored_into(it))
                ):
                    if name in self.defined:
                        self.defined[name].append(statement)

    def dotted(self, node: ast.expr) -> str:
        """`triton.language.load` for `tl.load`."""
        head, dot, rest = ast.unparse(node).partition(".")
        return next(iter(self.imports.get(head, ())), head) + dot + rest

    def is_jit(self, node: ast.expr) -> bool:
        called = node.func if isinstance(node, ast.Call) else node
        return isinstance(called, ast.Name | ast.Attribute) and self.modules.is_jit(
            self.path, self.dotted(called)
        )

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

    def alias(self, statement: ast.AST) -> str | None:
        """What `jit = triton.jit` gives another name to."""
        value = statement.value if isinstance(statement, ast.Assign) else None
        if isinstance(value, ast.Name | ast.Attribute) and ast.unparse(value).split(".")[0] in self.imports:
            return self.dotted(value)
        return None

    @cached_property
    def _bindings(self) -> dict[str, list[_Binding]]:
        top = set(self.tree.body)
        found = defaultdict(list)
        for node in (it for it in ast.walk(self.tree) if isinstance(it, ast.Import | ast.ImportFrom)):
            for name, dotted in imported_by(node):
                found[name].append(_Binding(node.lineno, dotted, node in top, name == "*"))
        for name, own in self.defined.items():
            for it in (it for it in own if name in bound_by(it)):
                found[name].append(_Binding(it.lineno, self.alias(it), it in top))
        return found

    def origins(self, name: str) -> list[str]:
        """The dotted names in full under which a name, or `module.name`, may be imported.

        Of its bindings, the last that surely runs hides those before it.
        """
        head, dot, rest = name.partition(".")
        own, found = self._bindings.get(head, []), []
        for binding in sorted((*own, *self._bindings.get("*", ())), key=lambda it: -it.line):
            dotted = binding.dotted
            if dotted and binding.is_star:
                home = self.modules.imported(self.path, dotted)
                if home is None or not home.offers(head):
                    found += [joined(dotted, name)] * (home is None and not own)  # a library may have it
                    continue
                dotted = joined(dotted, head)
            found += [dotted + dot + rest] if dotted else []
            if binding.surely_runs:
                break
        return found[::-1]

    def offers(self, name: str, depth: int = _IMPORTS_FOLLOWED) -> bool:
        """Whether `import *` from here may bind the name."""
        lists = [it.value for it in self.defined.get("__all__", ()) if isinstance(it, ast.Assign)]
        if len(self.defined.get("__all__", ())) == len(lists) == 1 and isinstance(
            lists[0], ast.List | ast.Tuple
        ):
            return any(
                getattr(it, "value", None) == name or not isinstance(it, ast.Constant) for it in lists[0].elts
            )
        others = filter(None, (self.modules.imported(self.path, it) for it in self.stars if depth))
        return name in self._bindings or any(it.offers(name, depth - 1) for it in others)

    def definitions(self, name: str) -> Iterator[Definition]:
        """The statements that define it, here or where it is imported from."""
        yield from (Definition(self, it) for it in self.defined.get(name, ()))
        for path, member in (it for own in self.origins(name) for it in self.modules.homes(self.path, own)):
            if home := self.modules.readable(path):
                yield from (Definition(home, it) for it in home.defined.get(member, ()))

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


def _stored_into(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Subscript(ast.Name(name), _, ast.Store()):
            yield name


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


def module_name(path: str) -> str:
    """The last part of its dotted name."""
    return posixpath.basename(_stem(path))


def _stem(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__")


def _is_root(path: str, stem: str, importer: str) -> bool:
    """A project's `ops/triton/` is not what `import triton` means, unless `ops/` is a folder of sources."""
    above, first = _stem(path).removesuffix(stem), stem.partition("/")[0]
    is_inside = above.endswith(("python/", "src/")) and importer.startswith(above)
    return first not in ("triton", "torch", "math") or not above or is_inside

"""A project's `@triton.jit` functions, built from their syntax trees. No module of the project is imported.

Only what a kernel names is made: other jit functions, constants, and the parts of Triton and `math`.
"""

import ast
import linecache
import posixpath
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from functools import cached_property, partial, reduce
from importlib import import_module
from importlib.util import decode_source
from types import ModuleType
from typing import Any

import triton
from triton.language.extra.cuda import libdevice

from kernpatch.model.snapshot import Snapshot

_BUILTINS = {it.__name__: it for it in (bool, float, int, str, min, max, len, range)}
_LIBRARIES = ("triton", "math")
_STAND_IN = "stand_in"
_OF_TRITON = ("language", "cdiv", "next_power_of_2")
# What a kernel may ask of a value. Other names lead from a function to its globals, and from there anywhere.
_OF_VALUES = {
    *(
        name
        for it in ("tensor", "dtype", "block_type", "constexpr")
        for name in dir(getattr(triton.language, it))
    ),
    *("value", "shape", "dtype", "numel", "element_ty", "name", "load", "store", "block_shape", "strides"),
    *(
        "primitive_bitwidth",
        "itemsize",
        "int_bitwidth",
        "int_signedness",
        "fp_mantissa_width",
        "exponent_bias",
    ),
    *("type", "ALL", "NONE", "bit_length"),
}
_CONSTANT = (
    *(ast.Constant, ast.Name, ast.Attribute, ast.Call, ast.keyword, ast.Tuple, ast.List, ast.Load),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)


class Unloadable(Exception):
    """It cannot be made without running the project's code."""


def _stand_in(member: Callable[[str], Any]) -> ModuleType:
    """A module whose members are made as they are asked for. Triton takes no subclass."""

    def get(name: str) -> Any:
        with suppress(Unloadable):
            return member(name)
        raise AttributeError(name)

    module = ModuleType(_STAND_IN)
    vars(module)["__getattr__"] = get
    return module


def _is_jit(node: ast.expr) -> bool:
    return ast.unparse(node.func if isinstance(node, ast.Call) else node) in ("jit", "triton.jit")


class Modules:
    """The Python files of one version of a repository."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._modules: dict[str, Module] = {}
        self.origins: dict[int, tuple[Module, ast.FunctionDef]] = {}  # of the named jit functions, by `id`

    def at(self, path: str) -> "Module":
        if path not in self._modules:
            self._modules[path] = Module(self, path, self._snapshot.read(path) or b"")
        return self._modules[path]

    @property
    def paths(self) -> list[str]:
        """Those that were read so far."""
        return list(self._modules)

    def imported(self, importer: str, name: str, level: int) -> "Module":
        stem = name.replace(".", "/").strip("/")
        if level:
            stem = posixpath.normpath(posixpath.join(importer, *[".."] * level, stem))
        wanted = (f"/{stem}.py", f"/{stem}/__init__.py")
        found = [it for it in self._snapshot.paths if f"/{it}".endswith(wanted)]
        if not found:
            raise Unloadable(f"`{name}` is no module of the repository")
        return self.at(max(found, key=lambda it: (len(posixpath.commonpath([it, importer])), -len(it))))


class Module:
    def __init__(self, modules: Modules, path: str, data: bytes) -> None:
        self.path = path
        self._modules = modules
        try:
            text = decode_source(data)
            self.tree = ast.parse(text)
        except (SyntaxError, ValueError) as error:
            raise Unloadable(f"{path} does not parse: {error}") from None
        # Triton reads a function's source through `inspect`. The name is no file's, so the disk stays out of it.
        self.filename = f"{id(self)}:{path}"
        lines = [f"{line}\n" for line in text.split("\n")]
        linecache.cache[self.filename] = (len(text), None, lines, self.filename)
        self._names: dict[str, Any] = {"__builtins__": _BUILTINS, "__name__": "kernel"}
        self._asked: set[str] = set()

    @cached_property
    def functions(self) -> list[ast.FunctionDef]:
        """Its jit functions, wherever they stand: the decorated ones, and `f` in `triton.jit(f)`."""
        nodes = list(ast.walk(self.tree))
        wrapped = {
            ast.unparse(it.args[0]) for it in nodes if isinstance(it, ast.Call) and it.args and _is_jit(it)
        }
        functions = (it for it in nodes if isinstance(it, ast.FunctionDef))
        return [it for it in functions if it.name in wrapped or any(map(_is_jit, it.decorator_list))]

    def jit(self, node: ast.FunctionDef) -> Any:
        """The function for Triton's compiler, without `autotune` and its like. Raises `Unloadable`."""
        arguments = node.args
        annotations = (it.annotation for it in ast.walk(arguments) if isinstance(it, ast.arg))
        for part in filter(None, (*arguments.defaults, *arguments.kw_defaults, *annotations)):
            self.constant(part)
        for name in (it.arg for it in ast.walk(node) if isinstance(it, ast.arg)):
            if self._is_module(ast.Name(name)):  # its attributes would pass for the module's
                raise Unloadable(f"the parameter `{name}` hides a module")
        for statement in node.body:
            self._bind_all(statement)
        bare = copy(node)
        bare.decorator_list, bare.returns = [], None
        made: dict[str, Any] = {}
        exec(compile(ast.Module([bare], []), self.filename, "exec", dont_inherit=True), self._names, made)
        return triton.jit(made[node.name])

    def callee(self, call: ast.Call) -> "tuple[Module, ast.FunctionDef] | None":
        """The jit function of the project that it calls."""
        if isinstance(call.func, ast.Name | ast.Attribute):
            with suppress(Unloadable):
                return self._modules.origins.get(id(self.constant(call.func)))
        return None

    def constant(self, node: ast.expr) -> Any:
        """The value of an expression over literals, Triton and `math`. Raises `Unloadable`."""
        if not all(isinstance(it, _CONSTANT) for it in ast.walk(node)):
            raise Unloadable(f"`{ast.unparse(node)[:60]}` is no constant")
        self._bind_all(node, modules=True)
        try:
            return eval(compile(ast.Expression(node), self.filename, "eval"), self._names)
        except Exception as error:
            raise Unloadable(f"`{ast.unparse(node)[:60]}` is no constant: {error}") from None

    def named(self, name: str) -> Any:
        """Of several definitions, as under `if` and `try`, the first that can be made."""
        if name not in self._asked:
            self._asked.add(name)
            for statement in _top_level(self.tree):
                with suppress(Unloadable):
                    self._names[name] = self._defined(statement, name)
                    break
        if name not in self._names:
            raise Unloadable(f"`{name}` is not known")
        return self._names[name]

    def _defined(self, statement: ast.stmt, name: str) -> Any:
        match statement:
            case ast.FunctionDef() if statement.name == name and statement in self.functions:
                function = self.jit(statement)
                self._modules.origins[id(function)] = self, statement
                return function
            case ast.Assign([ast.Name(target)], value) | ast.AnnAssign(
                ast.Name(target), _, ast.expr() as value
            ):
                if target == name:
                    made = self.constant(value)
                    # A variable holds it in place of whichever math library the platform has.
                    return _stand_in(_math_function) if made is triton.language.math else made
            case ast.Import(aliases):
                for alias in aliases:
                    bound = alias.name if alias.asname else alias.name.partition(".")[0]
                    if (alias.asname or bound) == name:
                        is_library = bound.partition(".")[0] in _LIBRARIES
                        return _library(bound) if is_library else self._submodule(bound, 0)
            case ast.ImportFrom(module, aliases, level):
                for alias in (it for it in aliases if (it.asname or it.name) in (name, "*")):
                    member = name if alias.name == "*" else alias.name
                    if not level and module and module.partition(".")[0] in _LIBRARIES:
                        return _library(f"{module}.{member}")
                    return self._member(module or "", level, member)
        raise Unloadable(name)

    def _member(self, module: str, level: int, name: str) -> Any:
        """What a module of the project defines, or else a module within it."""
        with suppress(Unloadable):
            return self._modules.imported(self.path, module, level).named(name)
        return self._submodule(f"{module}.{name}", level)

    def _submodule(self, module: str, level: int) -> ModuleType:
        self._modules.imported(self.path, module, level)
        return _stand_in(partial(self._member, module, level))

    def _is_module(self, node: ast.expr) -> bool:
        first, *rest = ast.unparse(node).split(".")
        with suppress(Unloadable, AttributeError):
            return first.isidentifier() and isinstance(reduce(_member, rest, self.named(first)), ModuleType)
        return False

    def _bind_all(self, top: ast.AST, modules: bool = False) -> None:
        """Make the globals that `top` names. One that can't be made is left for the compiler to miss.

        Triton calls whatever function a kernel reaches, so no name may lead out of its language.
        """
        inner = {it.value for it in ast.walk(top) if isinstance(it, ast.Attribute)}
        for node in ast.walk(top):
            word = (
                node.attr
                if isinstance(node, ast.Attribute)
                else node.id
                if isinstance(node, ast.Name)
                else ""
            )
            if word == "getattr" or word.startswith("_" if isinstance(node, ast.Attribute) else "__"):
                raise Unloadable(f"it uses `{word}`, which could run any code")
            if isinstance(node, ast.Attribute) and word not in _OF_VALUES and not self._is_module(node.value):
                raise Unloadable(f"it uses `.{word}`, which is no part of Triton's language")
            if not word or node in inner:
                continue
            first, *rest = ast.unparse(node).split(".")
            with suppress(Unloadable):
                self.named(first)
            if first in self._names and all(map(str.isidentifier, rest)):
                with suppress(AttributeError):  # the compiler says so, or it is a local of the same name
                    value = reduce(_member, rest, self._names[first])
                    if isinstance(value, ModuleType) and not (modules and node is top):
                        raise Unloadable(f"it uses the module `{ast.unparse(node)}` as a value")


def _top_level(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.If | ast.Try | ast.ExceptHandler):
            yield from _top_level(child)
        elif isinstance(child, ast.stmt):
            yield child


def _is_language(module: str) -> bool:
    return module in ("math", "triton") or f"{module}.".startswith("triton.language.")


def _member(owner: Any, name: str) -> Any:
    value = getattr(owner, name)
    home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "math")
    own = _is_language(home) or home in (_STAND_IN, triton.JITFunction.__module__)
    data = not (callable(value) or isinstance(value, ModuleType))
    if not (own or data or isinstance(value, triton.JITFunction)) or (
        owner is triton and name not in _OF_TRITON
    ):
        raise Unloadable(f"`{name}` is no part of Triton's language")
    return value


def _math_function(name: str) -> Any:
    return _member(triton.language.math if hasattr(triton.language.math, name) else libdevice, name)


def _library(dotted: str) -> Any:
    """A module of Triton's language or `math`, or a member of one."""
    owner, _, name = dotted.rpartition(".")
    try:
        if _is_language(dotted):
            with suppress(ImportError):
                module = import_module(dotted)
                return _member(import_module(owner), name) if owner else module
        if _is_language(owner):
            value = _member(import_module(owner), name)
            if not name.startswith("_") or type(value).__module__ == triton.JITFunction.__module__:
                return value
    except (ImportError, AttributeError):
        pass
    raise Unloadable(f"`{dotted}` is no part of Triton's language")

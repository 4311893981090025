"""A project's `@triton.jit` functions, built from their syntax trees. No module of the project is imported.

Only what a kernel names is made: other jit functions, constants, and the parts of Triton and `math`.
"""

import ast
import linecache
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from functools import partial, reduce
from importlib import import_module
from inspect import isroutine
from types import ModuleType
from typing import Any

import triton
import triton.language as tl
from triton.language.extra.cuda import libdevice

from kernpatch.analysis.host.modules import Jit, Module, Unloadable, joined, split
from kernpatch.validate.triton import blocks
from kernpatch.validate.triton.host.statements import known_number, last_definition
from kernpatch.validate.triton.marks import MARK, Marked
from kernpatch.validate.triton.places import Place, place_of

FILE = "kernpatch:"  # with a number and a colon, before the path in line information
_BUILTINS = {it.__name__: it for it in (bool, float, int, str, min, max, len, range)}
_LIBRARIES = ("triton", "math")
_STAND_IN = "stand_in"
_OF_TRITON = ("language", "cdiv", "next_power_of_2")
_CLASSES = {
    *("constexpr", "const", "tensor", "tuple", "tensor_descriptor", "dtype", "pointer_type", "block_type"),
    *("range", "static_range", "condition", "PROPAGATE_NAN"),
}
_Jitted = triton.JITFunction.__mro__[1]  # what it shares with constexpr functions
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
_CHOOSING = (ast.If, ast.Return, ast.Assign, ast.Store, ast.Assert, ast.Pass)


def _while_compiling(function: Callable[..., Any]) -> Any:
    """A constexpr function: it only chooses among constants."""

    def called(*given: Any, _semantic: Any = None, **named: Any) -> Any:
        plain = tl.core._unwrap_if_constexpr
        return tl.constexpr(function(*map(plain, given), **{name: plain(it) for name, it in named.items()}))

    return tl.core.builtin(called)


def _stand_in(member: Callable[[str], Any]) -> ModuleType:
    """A module whose members are made as they are asked for. Triton takes no subclass."""

    def get(name: str) -> Any:
        with suppress(Unloadable):
            return member(name)
        raise AttributeError(name)

    module = ModuleType(_STAND_IN)
    vars(module)["__getattr__"] = get
    return module


class Loader:
    def __init__(self) -> None:
        self._namespaces: dict[Module, Namespace] = {}
        self.marks: set[Place] = set()  # the blocks, arms and constants that the compiler came to
        self.missing: dict[str, str] = {}  # the project's globals that could not be made, each with why
        self.recorded: Mapping[str, Any] = {}  # the values that a run gave them

    def of(self, module: Module) -> "Namespace":
        if module not in self._namespaces:
            self._namespaces[module] = Namespace(self, module)
        return self._namespaces[module]

    def jit(self, function: Jit) -> Any:
        """The function for Triton's compiler, without `autotune` and its like. Raises `Unloadable`."""
        return self.of(function.module).jit(function.node)


class Namespace:
    def __init__(self, loader: Loader, module: Module) -> None:
        self._loader, self._module = loader, module
        # Triton reads a function's source through `inspect`. The name is no file's, so the disk stays out of it.
        self.filename = f"{FILE}{id(self)}:{module.path}"
        lines = [f"{line}\n" for line in module.text.split("\n")]
        linecache.cache[self.filename] = (len(module.text), None, lines, self.filename)
        self._names: dict[str, Any] = {"__builtins__": _BUILTINS, "__name__": "kernel"}
        self._names[MARK] = Marked.recorder(module.path, loader.marks)
        self._asked: set[str] = set()

    def jit(self, node: ast.FunctionDef) -> Any:
        return Marked(self._function(node), node)

    def _function(self, node: ast.FunctionDef) -> Any:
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
        return made[node.name]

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
        """Of several definitions, as under `if` and `try`, the one that Python would keep, or else any."""
        if name not in self._asked:
            self._asked.add(name)
            module = self._module
            origins = [*module.imports.get(name, ()), *(joined(it, name) for it in module.stars)]
            own = module.defined.get(name, [])
            last = last_definition(module, name) if own[1:] else None
            makers = [partial(self._defined, it) for it in sorted(own, key=lambda it: it is not last)]
            imports = [partial(self._imported, it) for it in origins]
            for make in (*imports, *makers) if name in module.imports else (*makers, *imports):
                try:
                    self._names[name] = make()
                    break
                except Unloadable as problem:
                    if own or name in module.imports:
                        self._loader.missing.setdefault(name, str(problem))
        if name not in self._names and name in self._loader.recorded:
            self._names[name] = self._loader.recorded[name]
        if name not in self._names:
            raise Unloadable(f"`{name}` is not known")
        return self._names[name]

    def _defined(self, statement: ast.stmt) -> Any:
        match statement:
            case ast.FunctionDef() if Jit(self._module, statement) in self._module.jits:
                return self.jit(statement)
            case ast.FunctionDef(decorator_list=[only]) if "constexpr" in self._module.dotted(only):
                if all(
                    isinstance(it, (*_CONSTANT, *_CHOOSING)) for own in statement.body for it in ast.walk(own)
                ):
                    return _while_compiling(self._function(statement))
            case ast.Assign([ast.Name()], value) | ast.AnnAssign(ast.Name(), _, ast.expr() as value):
                made = self._read(statement, value)
                self._loader.marks.add(place_of(self._module.path, statement))
                # A variable holds it in place of whichever math library the platform has.
                return _stand_in(_math_function) if made is triton.language.math else made
        raise Unloadable("it is no constant")

    def _read(self, statement: ast.stmt, value: ast.expr) -> Any:
        """The reader of wrappers knows more, such as `torch.finfo` and the project's own helpers."""
        try:
            return self.constant(value)
        except Unloadable:
            if (number := known_number(self._module, value)) is None:
                raise
        return tl.constexpr(number) if "constexpr" in ast.unparse(statement) else number

    def _imported(self, dotted: str) -> Any:
        """A part of Triton, what a module of the project defines, or else a module within it."""
        if dotted.partition(".")[0] in _LIBRARIES:
            lowered = blocks.DROPPED and re.search("boundary_check|make_block_ptr", self._module.text)
            return _stand_in(_with_blocks) if lowered and dotted == "triton.language" else _library(dotted)
        modules, (package, name) = self._module.modules, split(dotted)
        with suppress(Unloadable):
            if package and (home := modules.imported(self._module.path, package)):
                return self._loader.of(home).named(name)
        if not modules.imported(self._module.path, dotted):
            raise Unloadable(f"`{dotted}` is no module of the repository")
        return _stand_in(lambda member: self._imported(joined(dotted, member)))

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


def _is_language(module: str) -> bool:
    return module in ("math", "triton") or f"{module}.".startswith("triton.language.")


def _member(owner: Any, name: str) -> Any:
    value = getattr(owner, name)
    if not _is_harmless(value) or (owner is triton and name not in _OF_TRITON):
        raise Unloadable(f"`{name}` is no part of Triton's language")
    return value


def _is_harmless(value: Any) -> bool:
    """Triton's modules also hold what they import, such as `sys.modules`. So only what is listed passes."""
    if isinstance(value, ModuleType):
        return _is_language(value.__name__) or value.__name__ == _STAND_IN
    if isinstance(value, type):
        return value.__name__ in _CLASSES
    home = getattr(value, "__module__", None) or ""
    return (
        isinstance(value, int | float | str | tl.dtype | tl.constexpr | tl.PropagateNan | _Jitted)
        or tl.core.is_builtin(value)
        or value in (triton.cdiv, triton.next_power_of_2, tl.core.get_int_dtype)
        or (isroutine(value) and (home in ("math", blocks.__name__) or home.endswith(".libdevice")))
    )


def _with_blocks(name: str) -> Any:
    return blocks.MEMBERS.get(name) or _member(triton.language, name)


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

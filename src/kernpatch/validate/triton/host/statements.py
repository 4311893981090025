"""Python's statements, names and calls. What cannot be followed gives an unknown value, and the way goes on."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any

from kernpatch.analysis.host.modules import Module, bound_by, filled_by, imported_by, joined, split, within
from kernpatch.validate.triton.host import library
from kernpatch.validate.triton.host.expressions import FAILURES, IN_PLACE, Expressions, combined
from kernpatch.validate.triton.host.library import Config, items
from kernpatch.validate.triton.host.objects import Class, Function, Kernel, Library, Package, Scope
from kernpatch.validate.triton.host.path import Path, Retry, Size, Stuck
from kernpatch.validate.triton.host.tensors import Device
from kernpatch.validate.triton.host.values import UNSET, Dims, DType, Free, Tensor, described, free

LENIENT = "asserts are left out"  # among the choices, where no sizes were found that meet them all
_LIBRARIES = ("torch", "triton", "triton.language")
_MOST_STEPS = 60_000
_MOST_CALLS = 8  # within each other
_MOST_TURNS = 64


class TooLong(Exception):
    pass


class Leave(Exception):
    """By `return`, `break` or `continue`."""

    def __init__(self, statement: ast.stmt, value: Any = None) -> None:
        self.statement, self.value = statement, value


class Statements(Expressions):
    def __init__(self) -> None:
        self._constants: dict[tuple[Module, str], Any] = {}  # the globals that no choice bears on
        self.begin(Path({}))

    def begin(self, path: Path) -> None:
        self.path = path
        self._globals = dict(self._constants)
        self._steps = self._calls = 0
        self.loops: list[str] = []  # what those that are running go through

    def spend(self) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise TooLong

    # Names

    def look_up(self, name: str, scope: Scope) -> Any:
        holder: Scope | None = scope
        while holder:
            if name in holder.names:
                return holder.names[name]
            holder = holder.outer
        found = self.global_of(scope.module, name)
        if found is UNSET:
            return library.BUILTINS[name] if name in library.BUILTINS else free(self.path, name)
        return found

    def global_of(self, module: Module, name: str) -> Any:
        if library_name := next((it for it in module.imports.get(name, ()) if it in _LIBRARIES), None):
            return Library(library_name)  # whatever stands in for it where it is missing
        key = module, name
        if key not in self._globals:
            self._globals[key], asked = UNSET, self.path.asked
            value = self._defined(module.tree.body, name, Scope(module))
            for star in module.stars if value is UNSET else ():
                if (home := module.modules.imported(module.path, star)) and value is UNSET:
                    value = self.global_of(home, name)
            self._globals[key] = value
            if self.path.asked == asked and _is_constant(value):
                self._constants[key] = value
        return self._globals[key]

    def _defined(self, body: list[ast.stmt], name: str, scope: Scope) -> Any:
        """Only the statements that give it a value are followed."""
        try:
            self.block(list(_concerning(body, name)), scope)
        except (Stuck, Leave):
            return free(self.path, name)
        return scope.names.get(name, UNSET)

    def member_of(self, holder: Class | Package, name: str) -> Any:
        if isinstance(holder, Package):
            found = self._imported(holder.importer, joined(holder.name, name))
            return UNSET if isinstance(found, Library) else found
        return self._defined(holder.node.body, name, Scope(holder.module))

    def _imported(self, importer: Module, dotted: str) -> Any:
        package, name = split(dotted)
        if dotted.partition(".")[0] not in ("torch", "triton", "math"):
            home = importer.modules.imported(importer.path, package) if package else None
            if home and (value := self.global_of(home, name)) is not UNSET:
                return value
            if importer.modules.imported(importer.path, dotted):
                return Package(importer, dotted)
        return library.LIBRARY.get(dotted, Library(dotted))

    def bind(self, target: ast.expr, value: Any, scope: Scope) -> None:
        match target:
            case ast.Name(name):
                scope.names[name] = value
                if isinstance(value, Tensor) and not value.name:
                    value.name = name
            case ast.Tuple(parts) | ast.List(parts):
                star = next((at for at, it in enumerate(parts) if isinstance(it, ast.Starred)), None)
                if isinstance(value, Dims):
                    value.need(len(parts), exactly=star is None)
                if isinstance(value, Free):
                    value = [value.derived(at) for at in range(len(parts))]
                values = items(value)
                if star is not None:
                    end = len(values) - len(parts) + star + 1
                    values[star:end] = [values[star:end]]
                for part, item in zip(parts, values, strict=True):
                    self.bind(part.value if isinstance(part, ast.Starred) else part, item, scope)
            case ast.Attribute(holder, name):
                if isinstance(owner := self.value(holder, scope), Free | Tensor):
                    owner.members[name] = value
            case ast.Subscript(holder, index):
                if isinstance(owner := self.value(holder, scope), dict | list):
                    owner[self.value(index, scope)] = value
                elif isinstance(owner, Tensor):
                    owner.contents += f", with {described(value)} put in"

    # Statements

    def block(self, body: Sequence[ast.stmt], scope: Scope) -> None:
        for statement in body:
            try:
                self.statement(statement, scope)
            except FAILURES:
                self.failed(statement, scope)

    def failed(self, statement: ast.stmt, scope: Scope) -> None:
        """What it sets is unknown, under a name that changes with its text."""
        if isinstance(statement, ast.Return):
            raise Leave(statement, free(self.path, ast.unparse(statement)))
        for name in dict.fromkeys(name for it in (statement, *within(statement)) for name in bound_by(it)):
            scope.names[name] = free(self.path, f"{name} {ast.unparse(statement).partition('=')[2]}")

    def decides(self, test: ast.expr, scope: Scope) -> bool:
        try:
            return self.truth(test, scope)
        except FAILURES:
            return bool(free(self.path, ast.unparse(test)))

    def statement(self, node: ast.stmt, scope: Scope) -> None:
        self.spend()
        match node:
            case ast.Expr(value):
                self.value(value, scope)
            case ast.Assign(targets, value):
                result = self.value(value, scope)
                for target in targets:
                    self.bind(target, result, scope)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self.bind(target, self.value(value, scope), scope)
            case ast.AugAssign(target, op, value):
                self.bind(target, combined(op, self.plain(target, scope), self.plain(value, scope)), scope)
            case ast.If(test, body, orelse):
                self.block(body if self.decides(test, scope) else orelse, scope)
            case ast.For() | ast.While():
                self._loop(node, scope)
            case ast.Assert(test):
                if not self.path.choices.get(LENIENT) and not self.truth(test, scope):
                    raise Stuck
            case ast.Raise():
                raise Stuck
            case ast.Return(value):
                raise Leave(node, value and self.value(value, scope))
            case ast.Break() | ast.Continue():
                raise Leave(node)
            case ast.With(_, body):
                self.block(body, scope)
            case ast.Try(body, _, orelse, last):
                self.block([*body, *orelse, *last], scope)
            case ast.Import() | ast.ImportFrom():
                for name, dotted in (it for it in imported_by(node) if it[0] != "*"):
                    scope.names[name] = self._imported(scope.module, dotted)
            case ast.FunctionDef():
                jit = next((it for it in scope.module.jits if it.node is node), None)
                made: Any = Kernel(jit) if jit else self.function(node, scope)
                for decorator in reversed(node.decorator_list) if jit else ():
                    made = self._wrapped(decorator, made, scope)
                scope.names[node.name] = made
            case ast.ClassDef():
                scope.names[node.name] = Class(scope.module, node)
            case ast.Match():
                raise TypeError("it is not followed")

    def _loop(self, node: ast.For | ast.While, scope: Scope) -> None:
        values = items(self.value(node.iter, scope)) if isinstance(node, ast.For) else [None] * _MOST_TURNS
        self.loops.append(described(values) if isinstance(node, ast.For) else ast.unparse(node.test))
        try:
            self._turn(node, values, scope)
        finally:
            self.loops.pop()

    def _turn(self, node: ast.For | ast.While, values: list[Any], scope: Scope) -> None:
        for value in values:
            if isinstance(node, ast.For):
                self.bind(node.target, value, scope)
            elif not self.truth(node.test, scope):
                return
            try:
                self.block(node.body, scope)
            except Leave as leave:
                if isinstance(leave.statement, ast.Return):
                    raise
                if isinstance(leave.statement, ast.Break):
                    return
        if isinstance(node, ast.While):
            raise ValueError("it does not end")

    # Calls

    def function(self, node: ast.FunctionDef | ast.Lambda, scope: Scope) -> Function:
        return Function(node, scope, self.run)

    def arguments(self, node: ast.Call, scope: Scope) -> tuple[list[Any], dict[str, Any]]:
        named: dict[str, Any] = {}
        given = list(self.listed(node.args, scope))
        for it in node.keywords:
            named |= {it.arg: self.value(it.value, scope)} if it.arg else self.named(it.value, scope)
        return given, named

    def call(self, node: ast.Call, scope: Scope) -> Any:
        if len(node.args) == 1 and isinstance(node.args[0], ast.Name | ast.Call):
            wraps = (
                isinstance(node.func, ast.Call)
                or scope.module.is_jit(node)
                or "triton" in ast.unparse(node.func)
            )
            if wraps and isinstance(kernel := self.value(node.args[0], scope), Kernel):
                return self._wrapped(node.func, kernel, scope)
        callee = self.value(node.func, scope)
        if isinstance(callee, Kernel):
            return self.launch(callee, node, scope)
        given, named = self.arguments(node, scope)
        if isinstance(callee, Free) and callee.name == "getattr" and isinstance(given[1], str):
            return self.attribute(given[0], given[1])
        if isinstance(callee, Class):
            made = free(self.path, described([callee.name, given]))
            made.owner, made.members = callee, dict(named)
            if isinstance(start := self.member_of(callee, "__init__"), Function):
                start(made, *given, **named)
            else:
                fields = (it for it in callee.node.body if isinstance(it, ast.AnnAssign))
                made.members |= zip((ast.unparse(it.target) for it in fields), given, strict=False)
            return made
        if callable(callee) and callee is not Device:
            return callee(*given, **named)
        if getattr(callee, "name", "").endswith("_") or "out" in named:  # PyTorch's ways to write in place
            self.path.unread.add((IN_PLACE, described([callee, given, named])))
        return free(self.path, described([callee, given, named]))

    def launch(self, kernel: Kernel, node: ast.Call, scope: Scope) -> Any:
        raise NotImplementedError

    def run(self, function: Function, given: list[Any], named: dict[str, Any]) -> Any:
        """A helper that raises may be taken for unknown, if no choice keeps it from that."""
        opaque = f"{function.name} is unknown"
        if self._calls < _MOST_CALLS and not self.path.choices.get(opaque):
            self._calls += 1
            steps = self._steps
            try:
                return self.enter(function, self.bound(function, given, named))
            except Stuck:
                self.path.last_resorts.append({opaque: True})
                raise
            except TooLong:
                self._steps = steps + _MOST_STEPS // 8
            finally:
                self._calls -= 1
        return free(self.path, described([function.name, given, named]))

    def enter(self, function: Function, names: dict[str, Any]) -> Any:
        scope = Scope(function.scope.module, function.scope, names)
        if isinstance(function.node, ast.Lambda):
            return self.value(function.node.body, scope)
        try:
            self.block(function.node.body, scope)
        except Leave as leave:
            return leave.value
        return None

    def defaults(self, function: Function) -> dict[str, ast.expr]:
        listed = function.node.args
        pairs = zip([*listed.posonlyargs, *listed.args][::-1], listed.defaults[::-1], strict=False)
        both = (*pairs, *zip(listed.kwonlyargs, listed.kw_defaults, strict=True))
        return {it.arg: value for it, value in both if value}

    def bound(self, function: Function, given: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
        listed, defaults, rest = function.node.args, self.defaults(function), dict(named)
        positional = [it.arg for it in (*listed.posonlyargs, *listed.args)]
        names = dict(zip(positional, given, strict=False))
        for name in (*positional[len(given) :], *(it.arg for it in listed.kwonlyargs)):
            if name in rest:
                names[name] = rest.pop(name)
            else:
                names[name] = (
                    self.value(defaults[name], function.scope) if name in defaults else free(self.path, name)
                )
        names |= {listed.vararg.arg: tuple(given[len(positional) :])} if listed.vararg else {}
        return names | ({listed.kwarg.arg: rest} if listed.kwarg else {})

    def _wrapped(self, decorator: ast.expr, kernel: Kernel, scope: Scope) -> Kernel:
        """A project's own tuner is known by its `configs`."""
        if not isinstance(decorator, ast.Call):
            return kernel
        name, named = ast.unparse(decorator.func), {it.arg: it.value for it in decorator.keywords}
        kind = "heuristics" if name.endswith("heuristics") else "configs"
        table = named.get("values" if kind == "heuristics" else kind)
        if table is None and decorator.args and (kind == "heuristics" or "tune" in name):
            table = decorator.args[0]
        try:
            value = table and self.value(table, scope)
        except (*FAILURES, Stuck):
            value = None
        for key in named.keys() & {"reset_to_zero", "restore_value", "pre_hook", "post_hook"}:
            kernel = replace(kernel, hooks=(*kernel.hooks, f"{key} {ast.unparse(named[key])}"))
        if table is None and not scope.module.is_jit(decorator) and "tune" in name.lower():
            return replace(kernel, layers=(("configs", None), *kernel.layers))
        return kernel if table is None else replace(kernel, layers=((kind, value), *kernel.layers))


def last_definition(module: Module, name: str) -> ast.stmt | None:
    """The one that holds once the module has run."""
    ran: list[ast.stmt] = []

    class Watching(Statements):
        def statement(self, node: ast.stmt, scope: Scope) -> None:
            ran.extend([node] * (node in module.defined[name]))
            super().statement(node, scope)

    with suppress(Retry, TooLong):
        Watching().global_of(module, name)
    return ran[-1] if ran else None


def known_number(module: Module, node: ast.expr) -> int | float | None:
    """The value of a global's expression, if nothing unknown bears on it."""
    reader = Statements()
    with suppress(*FAILURES, Retry, Stuck, TooLong, RecursionError):
        value = reader.value(node, Scope(module))
        if isinstance(value, int | float) and not reader.path.known:
            return value
    return None


def _concerning(body: Sequence[ast.stmt], name: str) -> Iterator[ast.stmt]:
    """Those that set or fill a name, inside the branches and loops that hold them."""
    for node in body:
        if isinstance(node, ast.If | ast.Try | ast.For | ast.With):
            kept = copy(node)
            parts = [it for it in ("body", "orelse", "finalbody") if hasattr(node, it)]
            for part in parts:
                setattr(kept, part, list(_concerning(getattr(node, part), name)))
            if any(getattr(kept, part) for part in parts):
                yield node if isinstance(node, ast.For) else kept
        elif isinstance(node, ast.Import | ast.ImportFrom):
            own = copy(node)
            own.names = [it for it in node.names if (it.asname or it.name.partition(".")[0]) == name]
            yield from [own] * bool(own.names)
        elif name in (*bound_by(node), *filled_by(node)):
            yield node


def _is_constant(value: Any) -> bool:
    match value:
        case list() | tuple():
            return all(map(_is_constant, value))
        case dict():
            return _is_constant(list(value.items()))
        case Config(values):
            return _is_constant(values)
        case Kernel():
            return _is_constant(value.layers)
        case Function():
            return value.scope.outer is None
    return not isinstance(value, Free | Size | Tensor) and not (
        isinstance(value, DType) and value.of is not None
    )

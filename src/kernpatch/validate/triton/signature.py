"""Types and constexpr values for a kernel's parameters. Triton's source states neither, so they are guesses."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import triton.language as tl

from kernpatch.validate.triton.load import Module, Unloadable

_ACCESS = re.compile(r"load|store|atomic_\w+|make_block_ptr|make_tensor_descriptor")
_POINTER = re.compile(r"(?i).*ptrs?|p_.*")
_INDICES = re.compile(r"(?i).*(idx|index|indices|ids|label|target|offset|lens|table|seed|count).*")
_REAL = re.compile(
    r"(?i)(.*_)?(eps|epsilon|scale|scaling|alpha|beta\d?|gamma|lr|p|prob|softcap|temperature)(_.*)?"
)
_FLAG = re.compile(r"(?i)(is|has|use|do|with|store|save|return|apply|need|even)_.*")
_BLOCK = 32  # large enough for `tl.dot`


class Guess(NamedTuple):
    flags: bool  # what each switch is set to
    element: str  # of the buffers that hold no indices


GUESSES = tuple(Guess(flags, element) for element in ("fp32", "fp16", "i32", "i8") for flags in (True, False))


class Signature(NamedTuple):
    types: dict[str, str]  # as Triton spells them: `*fp32`, `i32`, `constexpr`
    constexprs: dict[str, Any]


def guessed(module: Module, kernel: ast.FunctionDef, guess: Guess) -> Signature:
    uses, stated = _Uses(module, kernel), _stated(module, kernel)
    found = Signature({}, {})
    for parameter in _parameters(kernel):
        name = parameter.arg
        if parameter.annotation and "constexpr" in ast.unparse(parameter.annotation):
            found.types[name] = "constexpr"
            found.constexprs[name] = _constexpr(name, stated.get(name), uses, guess)
        elif name in uses.pointers or _POINTER.fullmatch(name):
            found.types[name] = f"*{_element(name, uses, guess)}"
        else:
            found.types[name] = "fp32" if _REAL.fullmatch(name) and "stride" not in name else "i32"
    return found


def _element(name: str, uses: "_Uses", guess: Guess) -> str:
    if name in uses.address_buffers:
        return "i64"
    if name in uses.index_buffers or _INDICES.fullmatch(name):
        return "i32"
    return "fp32" if "scale" in name.lower() else guess.element


def _constexpr(name: str, stated: Any, uses: "_Uses", guess: Guess) -> Any:
    if isinstance(stated, bool) or (stated is None and (name in uses.switches or _FLAG.fullmatch(name))):
        return guess.flags
    if stated is not None:
        return stated
    if name in uses.types or name.lower().endswith("dtype"):
        return tl.dtype(guess.element.replace("i", "int"))
    choices = uses.choices[name]
    if choices and (guess.flags or len(set(choices)) > 1 or isinstance(choices[0], str)):
        return choices[0 if guess.flags else -1]
    few = "stages" in name.lower() or (name in uses.divisors and not re.search(r"(?i)block|tile|^B.$", name))
    return 2 if few else _BLOCK


def _stated(module: Module, kernel: ast.FunctionDef) -> dict[str, Any]:
    """The defaults, and the first values in `autotune`'s configurations."""
    positional = [*kernel.args.posonlyargs, *kernel.args.args]
    pairs = [(it.arg, value) for it, value in zip(positional[::-1], kernel.args.defaults[::-1], strict=False)]
    for table in (it for top in kernel.decorator_list for it in ast.walk(top) if isinstance(it, ast.Dict)):
        pairs += [
            (str(key.value), value)
            for key, value in zip(table.keys, table.values, strict=True)
            if isinstance(key, ast.Constant)
        ]
    found: dict[str, Any] = {}
    for name, value in pairs:
        with suppress(Unloadable):
            found.setdefault(name, module.constant(value))
    return found


class _Uses:
    """What the body, and the helpers that it calls, do with each name."""

    def __init__(
        self, module: Module, kernel: ast.FunctionDef, callers: tuple[ast.FunctionDef, ...] = ()
    ) -> None:
        self.parameters = [it.arg for it in _parameters(kernel)]
        self._values: dict[str, list[ast.expr]] = defaultdict(list)
        self._steps: dict[str, list[ast.expr]] = defaultdict(list)
        self.switches: set[str] = set()
        self.types: set[str] = set()
        self.divisors: set[str] = set()  # of another parameter
        self.choices: dict[str, list[Any]] = defaultdict(list)  # the literals that it is compared with
        addresses: list[ast.expr] = []
        integers: list[ast.expr] = []
        wide: list[ast.expr] = []
        for node in ast.walk(kernel):
            match node:
                case ast.Assign([ast.Name(name)], value):
                    self._values[name].append(value)
                case ast.AugAssign(ast.Name(name), _, value):
                    self._steps[name].append(value)
                case ast.If(test) | ast.IfExp(test):
                    self.switches |= _truths(test)
                case ast.Compare(
                    ast.Name(name), [ast.Eq() | ast.NotEq()], [ast.Constant(int() | str() as it)]
                ):
                    self.choices[name].append(it)
                case ast.For(iter=bounds):
                    integers.append(bounds)
                case ast.BinOp(left, ast.RShift() | ast.LShift()):
                    integers.append(left)
                case ast.BinOp(ast.Name(whole), ast.FloorDiv(), ast.Name(name)) if whole in self.parameters:
                    self.divisors.add(name)
                case ast.keyword("dtype" | "out_dtype", ast.Name(name)) | ast.Call(
                    ast.Attribute(attr="to"), [ast.Name(name), *_]
                ):
                    self.types.add(name)
                case ast.Call(ast.Attribute(value, "to"), [dtype]) if "pointer_type" in ast.unparse(dtype):
                    wide.append(value)
                case ast.Call() if (helper := module.callee(node)) and helper[1] not in (*callers, kernel):
                    addresses += self._handed(node, _Uses(*helper, (*callers, kernel)), integers)
            addresses += _address(node)
        self.pointers = {name for address in addresses for name in self._bases(address, set())}
        self.index_buffers = self._buffers([*addresses, *integers])
        self.address_buffers = self._buffers(wide)

    def _handed(self, call: ast.Call, helper: "_Uses", integers: list[ast.expr]) -> Iterator[ast.expr]:
        """Takes over what a helper does with its arguments, and gives those that are addresses."""
        given = [
            *zip(helper.parameters, call.args, strict=False),
            *((it.arg, it.value) for it in call.keywords),
        ]
        for parameter, value in given:
            if parameter in helper.pointers:
                yield value
            if parameter in helper.index_buffers:
                integers.append(ast.Call(ast.Attribute(ast.Name("tl"), "load"), [value], []))
            if isinstance(value, ast.Name) and parameter:
                self.switches |= {value.id} if parameter in helper.switches else set()
                self.types |= {value.id} if parameter in helper.types else set()
                self.choices[value.id] += helper.choices[parameter]

    def _buffers(self, values: list[ast.expr]) -> set[str]:
        """Those from which something is loaded that goes into these values."""
        loads = (load for value in values for load in self._loads(value, set()))
        return {name for address in loads for name in self._bases(address, set())}

    def _bases(self, node: ast.expr, seen: set[str]) -> set[str]:
        """The parameters that an address starts from: by custom, the leftmost of a sum that can."""
        match node:
            case ast.BinOp(left, ast.Add() | ast.Sub(), right):
                return self._bases(left, seen) or self._bases(right, seen)
            case ast.Subscript(value):
                return self._bases(value, seen)
            case ast.IfExp(_, one, other) | ast.Call(ast.Attribute(attr="where"), [_, one, other]):
                return self._bases(one, seen) | self._bases(other, seen)
            case ast.Call(ast.Attribute(attr="multiple_of" | "max_contiguous"), [value, *_]):
                return self._bases(value, seen)
            case ast.Call(ast.Attribute(value, "to"), [dtype]) if "pointer_type" in ast.unparse(dtype):
                return {""} | self._bases(value, seen)  # a pointer, even if it is no parameter
            case ast.Name(name) if name not in seen:
                own = {name} if name in self.parameters else set()
                return own.union(*(self._bases(value, seen | {name}) for value in self._values[name]))
        return set()

    def _loads(self, top: ast.expr, seen: set[str]) -> Iterator[ast.expr]:
        """The addresses of the loaded values that `top` is computed from."""
        match top:
            case ast.Call(ast.Attribute(attr="load")):
                yield from _address(top)
            case ast.Compare() | ast.Attribute(attr="dtype" | "type" | "shape"):
                pass
            case ast.Name(name):
                if name not in seen:
                    seen.add(name)
                    for value in (*self._values[name], *self._steps[name]):
                        yield from self._loads(value, seen)
            case _:
                for part in (it for it in ast.iter_child_nodes(top) if isinstance(it, ast.expr)):
                    yield from self._loads(part, seen)


def _parameters(kernel: ast.FunctionDef) -> list[ast.arg]:
    return [*kernel.args.posonlyargs, *kernel.args.args, *kernel.args.kwonlyargs]


def _address(node: ast.AST) -> list[ast.expr]:
    if (
        isinstance(node, ast.Call)
        and isinstance(node.func, ast.Attribute)
        and _ACCESS.fullmatch(node.func.attr)
    ):
        return node.args[:1] or [it.value for it in node.keywords if it.arg in ("pointer", "base")]
    return []


def _truths(test: ast.expr) -> set[str]:
    """The names that a condition takes as true or false."""
    match test:
        case ast.Name(name):
            return {name}
        case ast.UnaryOp(ast.Not(), operand):
            return _truths(operand)
        case ast.BoolOp(_, values):
            return set().union(*map(_truths, values))
    return set()

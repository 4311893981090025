"""Types and constexpr values for a kernel's parameters. Triton's source states neither, so they are guesses."""

import ast
import re
from collections import defaultdict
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


GUESSES = tuple(Guess(flags, element) for element in ("fp32", "fp16", "i32") for flags in (True, False))


class Signature(NamedTuple):
    types: dict[str, str]  # as Triton spells them: `*fp32`, `i32`, `constexpr`
    constexprs: dict[str, Any]


def guessed(module: Module, kernel: ast.FunctionDef, guess: Guess) -> Signature:
    uses, stated = _Uses(kernel), _stated(module, kernel)
    found = Signature({}, {})
    for parameter in (*kernel.args.posonlyargs, *kernel.args.args, *kernel.args.kwonlyargs):
        name = parameter.arg
        if parameter.annotation and "constexpr" in ast.unparse(parameter.annotation):
            found.types[name] = "constexpr"
            found.constexprs[name] = _constexpr(name, stated.get(name), uses, guess)
        elif name in uses.pointers or _POINTER.fullmatch(name):
            indices = name in uses.index_buffers or _INDICES.fullmatch(name)
            found.types[name] = "*i32" if indices else f"*{guess.element}"
        else:
            found.types[name] = "fp32" if _REAL.fullmatch(name) and "stride" not in name else "i32"
    return found


def _constexpr(name: str, stated: Any, uses: "_Uses", guess: Guess) -> Any:
    if isinstance(stated, bool) or (stated is None and (name in uses.switches or _FLAG.fullmatch(name))):
        return guess.flags
    if stated is not None:
        return stated
    if name.lower().endswith("dtype"):
        return tl.dtype(guess.element.replace("i32", "int32"))
    return uses.words.get(name, _BLOCK)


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
    """What the body does with each name."""

    def __init__(self, kernel: ast.FunctionDef) -> None:
        self._values: dict[str, list[ast.expr]] = defaultdict(list)
        self._steps: dict[str, list[ast.expr]] = defaultdict(list)
        self.switches: set[str] = set()
        self.words: dict[str, str] = {}  # a string that it is compared with
        addresses = []
        for node in ast.walk(kernel):
            match node:
                case ast.Assign([ast.Name(name)], value):
                    self._values[name].append(value)
                case ast.AugAssign(ast.Name(name), _, value):
                    self._steps[name].append(value)
                case ast.If(test) | ast.IfExp(test):
                    self.switches |= _truths(test)
                case ast.Compare(ast.Name(name), _, [ast.Constant(str(word))]):
                    self.words.setdefault(name, word)
            addresses += _address(node)
        self.pointers = {name for address in addresses for name in self._bases(address, set())}
        loads = (load for address in addresses for load in self._loads(address, set()))
        self.index_buffers = {name for address in loads for name in self._bases(address, set())}

    def _bases(self, node: ast.expr, seen: set[str]) -> set[str]:
        """The names that an address starts from: by custom, the leftmost of a sum."""
        while isinstance(node, ast.BinOp | ast.Subscript):
            node = node.left if isinstance(node, ast.BinOp) else node.value
        if isinstance(node, ast.Name) and node.id not in seen:
            seen.add(node.id)
            return {node.id}.union(*(self._bases(value, seen) for value in self._values[node.id]))
        return set()

    def _loads(self, top: ast.expr, seen: set[str]) -> list[ast.expr]:
        """The addresses of the loaded values that `top` is computed from."""
        found = []
        for node in ast.walk(top):
            if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("load"):
                found += _address(node)
            elif isinstance(node, ast.Name) and node.id not in seen:
                seen.add(node.id)
                values = (*self._values[node.id], *self._steps[node.id])
                found += [load for value in values for load in self._loads(value, seen)]
        return found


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

"""What a kernel does with each parameter. Triton's source states no types, so this is all there is to go by."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from kernpatch.validate.triton.modules import Jit

_ACCESS = re.compile(r"load|store|atomic_\w+|make_block_ptr|make_tensor_descriptor")
_POINTER = re.compile(r"(?i).*ptrs?|p_.*")
INDICES = re.compile(
    r"(?i)(?!.*(logit|prob|scale|weight)).*(idx|index|indices|ids|label|lens|seq_?len|table|seed|count).*"
)
REAL = re.compile(
    r"(?i)(.*_)?(eps|epsilon|scale|scaling|alpha|beta\d?|gamma|lr|p|prob|softcap|softcapping|temperature)(_.*)?"
)
FLAG = re.compile(r"(?i)(is|has|use|do|with|store|save|return|apply|need|even)_.*")
COUNT = re.compile(
    r"(?i)[a-z]|n(um)?_.*|.*(size|len|length|num|count|dim|index|idx|id|seed|offset|stride|numel|elements|cols|rows)(_.*|\d)?"
)


class Uses:
    """What the body, and the helpers that it calls, do with each name."""

    def __init__(self, kernel: Jit, known: "dict[Jit, Uses | None] | None" = None) -> None:
        """`known` has the helpers that were read, and None for those that are being read."""
        known = {} if known is None else known
        known[kernel] = None
        self.parameters = [it.arg for it in kernel.parameters]
        self._values: dict[str, list[ast.expr]] = defaultdict(list)
        self._steps: dict[str, list[ast.expr]] = defaultdict(list)
        self.switches: set[str] = set()
        self.types: set[str] = set()
        self.numbers = {
            it.id
            for node in ast.walk(kernel.node)
            if isinstance(node, ast.BinOp) and not isinstance(node.op, ast.BitAnd | ast.BitOr)
            for it in (node.left, node.right)
            if isinstance(it, ast.Name)
        }
        self.divisors: set[str] = set()  # of another parameter
        self.choices: dict[str, list[Any]] = defaultdict(list)  # the literals that it is compared with
        addresses: list[ast.expr] = []
        integers: list[ast.expr] = []
        wide: list[ast.expr] = []
        for node in ast.walk(kernel.node):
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
                case ast.Call() if helper := kernel.module.callee(node.func):
                    if inner := known[helper] if helper in known else Uses(helper, known):
                        addresses += self._handed(node, inner, integers)
            addresses += _address(node)
        self.pointers = {name for address in addresses for name in self._bases(address, {})}
        loaded = {it for node in ast.walk(kernel.node) if _is_load(node) for it in _address(node)}
        self.written = {
            name for it in addresses if it not in loaded for name in self._bases(it, {})
        }  # or may be
        self.index_buffers = self._buffers([*addresses, *integers])
        self.address_buffers = self._buffers(wide)
        known[kernel] = self

    def is_pointer(self, name: str) -> bool:
        return name in self.pointers or bool(_POINTER.fullmatch(name))

    def element(self, name: str) -> str | None:
        """What a buffer must hold. None for data, which may be of any type."""
        if name in self.address_buffers:
            return "int64"
        if name in self.index_buffers or INDICES.fullmatch(name):
            return "int32"
        return "float32" if "scale" in name.lower() else None

    def _handed(self, call: ast.Call, helper: "Uses", integers: list[ast.expr]) -> Iterator[ast.expr]:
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
        return {name for address in loads for name in self._bases(address, {})}

    def _bases(self, node: ast.expr, seen: dict[str, set[str]]) -> set[str]:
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
            case ast.Name(name):
                if name not in seen:
                    seen[name], own = set(), {name} if name in self.parameters else set()
                    seen[name] = own.union(*(self._bases(value, seen) for value in self._values[name]))
                return seen[name]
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


def _is_load(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "load"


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

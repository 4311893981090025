"""Python's expressions, on the values of this package."""

import ast
import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, permutations
from typing import Any

from kernpatch.model.arithmetic import SYMBOLS, binary
from kernpatch.validate.cases.layout import dtype_of
from kernpatch.validate.triton.host import library, tensors
from kernpatch.validate.triton.host.library import MOST_ITEMS, Config, Record, items
from kernpatch.validate.triton.host.objects import Class, Function, Kernel, Library, Package, Scope
from kernpatch.validate.triton.host.path import Path, Size, Stuck, either
from kernpatch.validate.triton.host.values import UNSET, Dims, DType, Free, Tensor, described, free

# What Python itself raises on values that it cannot combine. The statement's result is then unknown.
FAILURES = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, StopIteration)
IN_PLACE = "changes a tensor in place in another way"
_OF_TENSORS = {*tensors.ATTRIBUTES, *tensors.METHODS} - {"data", "type", "size"}


class Expressions(ABC):
    path: Path

    @abstractmethod
    def look_up(self, name: str, scope: Scope) -> Any: ...

    @abstractmethod
    def member_of(self, holder: Class | Package, name: str) -> Any:
        """UNSET if it has none."""

    @abstractmethod
    def bind(self, target: ast.expr, value: Any, scope: Scope) -> None: ...

    @abstractmethod
    def function(self, node: ast.FunctionDef | ast.Lambda, scope: Scope) -> Function: ...

    @abstractmethod
    def call(self, node: ast.Call, scope: Scope) -> Any: ...

    @abstractmethod
    def spend(self) -> None: ...

    def value(self, node: ast.expr, scope: Scope) -> Any:
        self.spend()
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.look_up(name, scope)
            case ast.Attribute(holder, name):
                return self.attribute(self.value(holder, scope), name)
            case ast.Subscript(holder, index):
                return self.item(self.plain(holder, scope), self.plain(index, scope))
            case ast.Slice(lower, upper, step):
                return slice(*(it and self.plain(it, scope) for it in (lower, upper, step)))
            case ast.Call():
                return self.call(node, scope)
            case ast.BinOp(left, op, right):
                return combined(op, self.plain(left, scope), self.plain(right, scope))
            case ast.UnaryOp(ast.Not(), operand):
                return not self.truth(operand, scope)
            case ast.UnaryOp(op, operand):
                number = self.plain(operand, scope)
                return (
                    -number if isinstance(op, ast.USub) else ~number if isinstance(op, ast.Invert) else number
                )
            case ast.BoolOp(op, operands):
                for operand in operands[:-1]:
                    if self.holds(value := self.plain(operand, scope), operand, scope) == isinstance(
                        op, ast.Or
                    ):
                        return value
                return self.value(operands[-1], scope)
            case ast.Compare(left, ops, others):
                values = [self.plain(it, scope) for it in (left, *others)]
                results = list(map(compared, ops, values, values[1:]))
                return all(results) if results[1:] else results[0]
            case ast.IfExp(test, then, otherwise):
                return self.value(then if self.truth(test, scope) else otherwise, scope)
            case ast.Tuple(parts):
                return self.listed(parts, scope)
            case ast.List(parts) | ast.Set(parts):
                return list(self.listed(parts, scope))
            case ast.Dict(keys, values):
                found: dict[Any, Any] = {}
                for key, part in zip(keys, values, strict=True):
                    found |= (
                        {self.value(key, scope): self.plain(part, scope)} if key else self.named(part, scope)
                    )
                return found
            case ast.ListComp(part, loops) | ast.SetComp(part, loops) | ast.GeneratorExp(part, loops):
                return items(self.value(part, it) for it in self._turns(loops, Scope(scope.module, scope)))
            case ast.DictComp(key, part, loops):
                turns = self._turns(loops, Scope(scope.module, scope))
                return dict(items((self.value(key, it), self.value(part, it)) for it in turns))
            case ast.Lambda():
                return self.function(node, scope)
            case ast.NamedExpr(target, part):
                self.bind(target, value := self.value(part, scope), scope)
                return value
            case ast.JoinedStr():
                return "text"
        raise TypeError(f"{type(node).__name__} is not followed")

    def plain(self, node: ast.expr, scope: Scope) -> Any:
        """For a use as data."""
        value = self.value(node, scope)
        return free(self.path, value.name) if isinstance(value, Library) else value

    def truth(self, node: ast.expr, scope: Scope) -> bool:
        return self.holds(self.plain(node, scope), node, scope)

    def holds(self, value: Any, node: ast.expr, scope: Scope) -> bool:
        return bool(value)

    def listed(self, parts: Sequence[ast.expr], scope: Scope) -> tuple[Any, ...]:
        groups = [
            self.value(it.value, scope) if isinstance(it, ast.Starred) else (self.value(it, scope),)
            for it in parts
        ]
        found = items(item for group in groups for item in group)
        return Dims.of(found, *groups) if any(isinstance(it, Dims) for it in groups) else tuple(found)

    def named(self, node: ast.expr, scope: Scope) -> dict[str, Any]:
        """What `**` takes from it. What an unknown mapping would give is missed, and then unknown by itself."""
        value = self.value(node, scope)
        return value if isinstance(value, dict) else {}

    def _turns(self, loops: Sequence[ast.comprehension], scope: Scope) -> Iterator[Scope]:
        if not loops:
            yield scope
            return
        for item in items(self.value(loops[0].iter, scope)):
            self.bind(loops[0].target, item, scope)
            if all(self.truth(test, scope) for test in loops[0].ifs):
                yield from self._turns(loops[1:], scope)

    def attribute(self, holder: Any, name: str) -> Any:
        if isinstance(holder, Free | Tensor | Record) and name in holder.members:
            return holder.members[name]
        match holder:
            case Library(dotted):
                return library.LIBRARY.get(whole := f"{dotted}.{name}", Library(whole))
            case Class() | Package():
                member = self.member_of(holder, name)
                if isinstance(member, Function) and member.is_marked("classmethod"):
                    return partial(member, holder)
                return free(self.path, name) if member is UNSET else member
            case Free() | Tensor() if re.fullmatch(r"[a-z]\w*_", name) and name not in tensors.METHODS:
                return partial(self._in_place, holder, name)
            case Free():
                return self._of_unknown(holder, name)
            case Tensor() if name in tensors.ATTRIBUTES:
                return tensors.ATTRIBUTES[name](holder)
            case Tensor() if name in tensors.METHODS:
                return partial(tensors.METHODS[name], holder)
            case Kernel() if name in ("run", "fn"):
                return holder
            case Config(values):
                return values if name == "kwargs" else values[name]
            case DType() if name in ("itemsize", "is_floating_point"):
                return dtype_of(holder.name).itemsize if name == "itemsize" else "float" in holder.name
            case Dims() if name == "numel":
                return partial(library.LIBRARY["math.prod"], holder)
            case int() | str() | Size() if name == "value":  # of an enum's member, or of a constexpr
                return holder
            case Size() if name == "bit_length":
                holder = int(holder)
            case _ if holder is tensors.Device:
                return {"type": "cuda", "index": 0}[name]
        if any(isinstance(holder, kind) and name in names for kind, names in library.METHODS.items()):
            return partial(_GUARDED[name], holder) if name in _GUARDED else getattr(holder, name)
        if holder is None:
            raise Stuck
        return free(self.path, f"{described(holder)} {name}")

    def _in_place(self, holder: Any, name: str, /, *given: Any, **named: Any) -> Any:
        self.path.unread.add((IN_PLACE, described([holder, name, given, named])))
        return holder

    def _of_unknown(self, holder: Free, name: str) -> Any:
        member = self.member_of(holder.owner, name) if holder.owner else UNSET
        if isinstance(member, Function) and not member.is_marked("staticmethod"):
            first = holder.owner if member.is_marked("classmethod") else holder
            return member(holder) if member.is_marked("property") else partial(member, first)
        if member is not UNSET:
            return member
        if name == "multi_processor_count":  # however the project gets at the card
            return library.CARD[name]
        if name == "save_for_backward":
            return lambda *saved: holder.members.update(saved_tensors=saved)
        if name in ("lower", "value"):
            return holder if name == "value" else lambda: holder
        is_tensor = holder.is_tensor or name in _OF_TENSORS or name == "size"
        if is_tensor and not holder.owner and (name in tensors.ATTRIBUTES or name in tensors.METHODS):
            return self.attribute(holder.tensor(), name)
        return holder.derived(name)

    def item(self, holder: Any, index: Any) -> Any:
        match holder:
            case Kernel():
                return replace(holder, grid=index)
            case Free() if holder.is_tensor or isinstance(index, tuple):
                return tensors.indexed(holder.tensor(), index)
            case Free():
                return free(self.path, index) if isinstance(index, str) else holder.derived(index)
            case Tensor():
                return tensors.indexed(holder, index)
            case Dims() if isinstance(index, slice):
                ends = [it if it is None else int(it) for it in (index.start, index.stop)]
                holder.need(max((abs(it) + (it < 0 or it is ends[0]) for it in ends if it), default=0))
                return Dims.of(
                    holder[ends[0] : ends[1] : index.step], *[holder] * (ends[1] is None or ends[1] < 0)
                )
            case Dims():
                return holder[holder.axis(index)]
            case dict() if isinstance(index, Free | Size | DType):
                if (found := _get(holder, index, UNSET)) is UNSET:
                    raise Stuck
                return found
            case dict() if isinstance(index, str) and index not in holder:
                return free(self.path, index, computed=False)  # of settings that are not followed
            case dict() | list() | tuple() | str() | range():
                return holder[index]
        raise TypeError("it has no items")


def _get(mapping: dict[Any, Any], key: Any, default: Any = None) -> Any:
    """By comparing, so that the other keys are known as choices."""
    if not isinstance(key, Free | Size | DType):
        return mapping.get(key, default)
    return next(iter([value for own, value in mapping.items() if key == own]), default)


def _extend(listed: list[Any], more: Any) -> None:
    listed[:] = items(chain(listed, more))


def combined(op: ast.operator, left: Any, right: Any) -> Any:
    symbol = SYMBOLS[type(op).__name__]
    for sequence, count in ((left, right), (right, left)):
        if isinstance(sequence, str | list | tuple):
            if symbol == "%" or len(sequence) * (int(count) if symbol == "*" else 1) > MOST_ITEMS:
                raise ValueError("it is too long")
            return sequence * int(count) if symbol == "*" else binary(symbol, left, right)
    return binary(symbol, left, right)


def compared(op: ast.cmpop, left: Any, right: Any) -> Any:
    if isinstance(op, ast.Is | ast.IsNot):
        unknown = next((it for it in (left, right) if isinstance(it, Free)), None)
        if left is None or right is None:
            same = unknown.is_none() if unknown is not None else left is right
        else:
            same = left is right or (not isinstance(left, Tensor) and bool(left == right))
        return same == isinstance(op, ast.Is)
    if isinstance(op, ast.In | ast.NotIn):
        if isinstance(right, str | Free):
            found = right.derived("has", left) if isinstance(right, Free) else str(left) in right
        else:
            found = either([left == it for it in items(right)])
        return found if isinstance(op, ast.In) else not found
    if isinstance(left, tuple | list) and isinstance(right, tuple | list):
        for one, other in permutations(sorted((right, left), key=len)):  # the shorter grows, if it can
            if isinstance(one, Dims):
                one.need(len(other), exactly=True)
        left, right = tuple(left), tuple(right)
    if isinstance(op, ast.Eq | ast.NotEq) and (left is None or right is None):
        with suppress(AttributeError):
            return (right if left is None else left).is_none() == isinstance(op, ast.Eq)
        return (left is right) == isinstance(op, ast.Eq)
    test: Callable[[Any, Any], Any] = getattr(operator, _TESTS[type(op)])
    return test(left, right)


_GUARDED: dict[str, Callable[..., Any]] = {"get": _get, "extend": _extend}
_TESTS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}

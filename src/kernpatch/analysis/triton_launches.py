"""What the launches of a Triton kernel show about its parameters and its grid."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from kernpatch.analysis.expressions import operator
from kernpatch.analysis.extents import EXTENT, by_name, is_tile
from kernpatch.analysis.host.python import argument, arguments, called, parameters
from kernpatch.analysis.launches import triton_uses
from kernpatch.analysis.triton_values import TritonValues, operands, values_of
from kernpatch.syntax.node import Node

_MAX_HOPS = 4
_MAX_DEPTH = 8
LAST = 100  # negative axes count back from here, since the rank is not known
_INTEGER = re.compile(r"-?\d+")
_ONE_EXTENT = re.compile(r"[\w.]+\.(?:shape\[-?\d\]|size\(-?\d\))|len\([\w.]+\)")
_LONG = re.compile(r"\.long\(\)\Z|\btorch\.(?:int64|long)\s*(?:,[^()]*)?\)\Z")
_WIDE_TYPE = r"torch\.(?:u?int\d*|long|bool|float(?:32|64)?|double)"
_NO_HALF = re.compile(rf"{_WIDE_TYPE}(?: if .+ else {_WIDE_TYPE})?")
_REORDERED = re.compile(r"\.(?:m?T\b|(?:t|transpose|permute|movedim|swapaxes)\()")


class Axis(NamedTuple):
    tensor: str
    number: int


class Launched:
    """A question has an answer only if all launches agree, and none is out of sight."""

    def __init__(self, kernel: TritonValues) -> None:
        self._project = kernel.project
        self._given: dict[str, list[Node]] = defaultdict(list)
        self._axes: dict[str, list[Axis]] = defaultdict(list)
        uses = triton_uses(kernel.project, kernel.function)
        self._calls = [] if uses.untraced else [call.node for call in uses.calls]
        names = [name.text for _, name in parameters(kernel.function)]
        for call in self._calls:
            shifted = False  # after `*x.stride()`, positions are not known
            for key, value, starred in arguments(call):
                shifted |= starred
                if isinstance(key, str) or (not shifted and key < len(names)):
                    name = key if isinstance(key, str) else names[key]
                    self._given[name].append(value)
                    self._axes[name] += filter(None, [self._axis(value)])

    def axis(self, parameter: str) -> Axis | None:
        """For one that gets `x.stride(1)`, unless the launcher reorders the axes of `x`."""
        axes = self._axes[parameter]
        return axes[0] if len(axes) == len(self._calls) and len({it.number for it in axes}) == 1 else None

    def is_reordered(self, parameter: str) -> bool:
        """Whether it is a stride of a transposed view, any axis of which may be the outermost."""
        strides = (self._value(given) for given in self._given[parameter])
        tensors = (it for stride in strides for it in stride.find("Name") if it.role == "value")
        return any(
            _REORDERED.search(value.text) for it in tensors for value in (*self._set_to(it), it.parent or it)
        )

    def constant(self, parameter: str) -> int | None:
        """Its largest value, if each launch gives a literal."""
        texts = self._texts(parameter)
        return (
            max(abs(int(text)) for text in texts) if texts and all(map(_INTEGER.fullmatch, texts)) else None
        )

    def most(self, parameter: str) -> float:
        """How large the launches let it get."""
        given = self._given[parameter]
        return max(map(self._most, given), default=math.inf) if len(given) == len(self._calls) else math.inf

    def programs(self, axis: int) -> float:
        """How many the launches start along an axis. A grid that is small along all has programs with large shares."""
        most = [max(map(self._most, self._along(it)), default=0) for it in range(3)]
        known = axis < len(most) and most[axis] and (most[axis] == 1 or max(most) >= EXTENT)
        return most[axis] if known else math.inf

    def is_uncapped(self, axis: int) -> bool:
        """Whether a launch is seen to start a program for each block of the work."""
        return any(called(self._value(it)) == "cdiv" for it in self._along(axis))

    def is_one_extent(self, parameter: str) -> bool:
        """Whether it is the length of one axis, and no count of all elements."""
        flat = (re.search(r"flatten|(?:view|reshape)\(-1\)", self._host_text(call)) for call in self._calls)
        given = self._given[parameter] if self._texts(parameter) else []
        return bool(given) and all(map(self._is_extent, given)) and not any(flat)

    def _is_extent(self, given: Node) -> bool:
        value = self._value(given)
        host = self._host_text(value) if value.kind == "Name" else ""
        targets = rf"(?m)^ *(?=.*,.* = )[\w, ]*\b{re.escape(value.text)}\b[\w, ]*"
        unpacked = host and re.search(targets + r" = [\w.]+\.(?:shape|size\(\))\r?$", host)
        return bool(_ONE_EXTENT.fullmatch(value.text) or unpacked)

    def holds_longs(self, parameter: str) -> bool:
        texts = self._texts(parameter)
        return bool(texts) and all(map(_LONG.search, texts))

    def holds_no_halves(self, parameter: str) -> bool:
        """Whether each launch makes the tensor with a type that is spelled out, and is no half."""
        made = [self._value(it) for it in self._given[parameter]]
        types = [argument(it, "dtype") if it.kind == "Call" else None for it in made]
        spelled = (it and _NO_HALF.fullmatch(self._value(it).text) for it in types)
        return len(made) == len(self._calls) > 0 and all(spelled)

    def _along(self, axis: int) -> list[Node]:
        """What each launch gives along an axis; nothing unless all are known."""
        grids = [self._grid(call)[axis:] for call in self._calls]
        return [grid[0] for grid in grids] if all(grids) else []

    def _most(self, node: Node, depth: int = 0) -> float:
        """A launcher's integer, by its arithmetic, its assertions and the names on the way."""
        node = node.children[0] if node.kind == "Parenthesized" else node
        if node.kind == "Integer":
            return int(node.text, 0)
        if depth > _MAX_DEPTH:
            return math.inf
        if node.kind in ("Name", "Subscript", "Attribute"):
            named = by_name(node.text.rstrip("\"']").rpartition("[")[2].lstrip("\"'"))
            named = EXTENT if node.text.isupper() and is_tile(node.text) else named  # which may span a row
            values = [math.inf if it is node else self._most(it, depth + 1) for it in self._set_to(node)]
            return min(
                named if named < EXTENT else math.inf, max(values, default=math.inf), self._asserted(node)
            )
        if called(node) in ("min", "max", "cdiv", "next_power_of_2"):
            parts = [self._most(it.value, depth + 1) for it in arguments(node)] or [math.inf]
            ends = {"min": min(parts), "max": max(parts), "cdiv": parts[0], "next_power_of_2": 2 * parts[0]}
            return ends[called(node)]
        if node.kind not in ("BinaryOperation", "IfExp"):
            return math.inf
        left, right = (self._most(it, depth + 1) for it in operands(node))
        power = 2 ** min(right, 64)
        ends = {"": max(left, right), "+": left + right, "-": left, "//": left, "<<": left * power}
        ends |= {"*": left * right if left and right else 0, "**": power if left == 2 else math.inf}
        return ends.get(operator(node) if node.kind == "BinaryOperation" else "", math.inf)

    def _asserted(self, name: Node) -> float:
        """For `assert k <= 32` and `assert size in {64, 128}`, in the launcher's own block."""
        host = name.document.function_at(name.start)
        limit = re.compile(rf"{re.escape(name.text)} (?:<=?|==|in) [{{(\[]?([\d, ]+)[}})\]]?")
        found = math.inf
        for check in host.body.find("Assert") if host and "assert" in host.body.text else ():
            block, given = check.enclosing("IndentedBlock"), limit.fullmatch(check.children[0].text)
            if given and block and block.contains(name) and check.end <= name.start:
                found = min(found, max(map(int, re.findall(r"\d+", given[1])), default=math.inf))
        return found

    def _grid(self, call: Node) -> list[Node]:
        listed = [
            it for index in call.children[0].fields("slice") for it in index.children[0].fields("value")
        ]
        if len(listed) != 1:
            return listed
        grid = self._value(listed[0])
        while grid.kind in ("Lambda", "Parenthesized"):
            grid = grid.field("body") or grid.children[0]
        return [element.children[0] for element in grid.fields("elements")]

    def _texts(self, parameter: str) -> list[str]:
        given = self._given[parameter]
        return [self._value(it).text for it in given] if len(given) == len(self._calls) else []

    def _axis(self, given: Node) -> Axis | None:
        stride = self._value(given)
        number = argument(stride, 0, "dim") if called(stride) == "stride" else None
        if number is None or not _INTEGER.fullmatch(number.text):
            return None
        return Axis(stride.children[0].text.rpartition(".")[0], int(number.text) % LAST)

    def _value(self, node: Node) -> Node:
        """What a local name of the launcher stands for, if that is one thing."""
        for _ in range(_MAX_HOPS):
            values = self._set_to(node)
            if len(values) != 1:
                break
            node = values[0]
        return node

    def _set_to(self, name: Node) -> list[Node]:
        """Where the value is not written out, as for a parameter, the name stands for itself."""
        host = name.document.function_at(name.start) if name.kind == "Name" else None
        return list(_written(values_of(self._project, host), name)) if host else []

    def _host_text(self, call: Node) -> str:
        host = call.document.function_at(call.start)
        return host.body.text if host else ""


def _written(host: TritonValues, name: Node) -> Iterator[Node]:
    for binding in host.reaching(name):
        whole = binding.statement.kind in ("Assign", "AnnAssign") and binding.value is not None
        yield binding.value if whole and binding.value and len(host.made_by[binding.value]) == 1 else name

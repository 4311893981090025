"""What the launches of a Triton kernel show about its parameters and its grid."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from kernpatch.analysis.host.python import argument, arguments, called, parameters
from kernpatch.analysis.launches import triton_uses
from kernpatch.analysis.triton_values import TritonValues, values_of
from kernpatch.syntax.node import Node

_MAX_HOPS = 4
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

    def is_one_extent(self, parameter: str) -> bool:
        """Whether it is the length of one axis, and no count of all elements."""
        flat = (re.search(r"flatten|(?:view|reshape)\(-1\)", self._host_text(call)) for call in self._calls)
        texts = self._texts(parameter)
        return bool(texts) and all(map(_ONE_EXTENT.fullmatch, texts)) and not any(flat)

    def holds_longs(self, parameter: str) -> bool:
        texts = self._texts(parameter)
        return bool(texts) and all(map(_LONG.search, texts))

    def holds_no_halves(self, parameter: str) -> bool:
        """Whether each launch makes the tensor with a type that is spelled out, and is no half."""
        made = [self._value(it) for it in self._given[parameter]]
        types = [argument(it, None, "dtype") if it.kind == "Call" else None for it in made]
        spelled = (it and _NO_HALF.fullmatch(self._value(it).text) for it in types)
        return len(made) == len(self._calls) > 0 and all(spelled)

    def grid(self, axis: int) -> list[Node]:
        """What each launch gives along an axis; nothing unless all are known."""
        grids = [self._grid(call)[axis:] for call in self._calls]
        return [grid[0] for grid in grids] if all(grids) else []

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

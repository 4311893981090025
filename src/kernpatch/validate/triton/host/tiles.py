"""One pass over a kernel with a launch's arguments: how far it steps along each stride, and what it asks of them."""

import ast
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

from kernpatch.analysis.host.modules import Module, bound_by
from kernpatch.syntax.tokens import word_set
from kernpatch.validate.triton.host.expressions import combined
from kernpatch.validate.triton.host.objects import Kernel, Library, Scope
from kernpatch.validate.triton.host.path import Numeric, Path, Size, Stuck, call, value_of
from kernpatch.validate.triton.host.statements import Leave, Statements
from kernpatch.validate.triton.host.values import UNSET, Free, Tensor

Stride = tuple[str, int]  # a tensor and an axis, from the back
Line = tuple[str, int]
_PLACE = "#"  # among inputs: a program's or an element's number. `*x` stands for the data of a tensor
# What loaded integers should be, by the first of these uses that they have.
_FILLS = {
    "taken from the next": "i * 3 + i // 2",
    "taken from another": "i % 2",
    "a length": "2 + (i * 7 + i // 5) % 3",
    "where to store": "i * 8",
}
_LOADED = 15  # what an index from memory is taken to stay below
_PASSING = word_set(
    """to cast multiple_of max_contiguous max_constancy broadcast_to expand_dims reshape view ravel trans permute
    abs advance"""
)


@dataclass(frozen=True, eq=False)
class Tile(Numeric):
    """A value of the running kernel. As an offset, it is at most the sum of `steps` times their strides."""

    steps: Mapping[Stride | None, Any] = field(default_factory=lambda: {None: _LOADED})
    base: str | None = None  # of a pointer: its tensor
    exact: bool = False  # it is made of scalar arguments alone
    inputs: frozenset[str] = frozenset()  # those that go into it

    @property
    def most(self) -> Any:
        return self.steps.get(None, 0)

    def combine(self, symbol: str, other: Any, reflected: bool) -> Any:
        left, right = (tile(other), self) if reflected else (self, tile(other))
        made = Tile(exact=left.exact and right.exact, inputs=left.inputs | right.inputs)
        if symbol == "+":
            keys = dict.fromkeys((*left.steps, *right.steps))
            steps = {it: left.steps.get(it, 0) + right.steps.get(it, 0) for it in keys}
            return replace(made, steps=steps, base=left.base or right.base)
        if symbol == "-":
            return replace(
                made, steps={None: left.most - right.most} if made.exact else left.steps, base=left.base
            )
        if symbol == "*":
            factor, rest = (left, right) if set(left.steps) <= {None} else (right, left)
            return replace(made, steps={key: factor.most * it for key, it in rest.steps.items()})
        if symbol == "//" and right.exact and value_of(right.most) > 0:
            return replace(made, steps={key: it // right.most for key, it in left.steps.items()})
        if symbol in ("%", "&", "//", ">>"):
            return replace(made, steps={None: right.most - (symbol == "%")} if symbol in "%&" else left.steps)
        return Tile()

    def __bool__(self) -> bool:
        raise TypeError("only a run decides it")


def tile(value: Any, name: str = "") -> Tile:
    """Its formulas belong to no path, so that nothing done with them leaves a condition."""
    if isinstance(value, Tile):
        return value
    if isinstance(value, Tensor):
        return Tile({}, value.name)
    inputs = frozenset([name] if name else ())
    if isinstance(value, Size) and value.stride:
        return Tile({value.stride: 1}, inputs=inputs)
    if isinstance(value, Size):
        value = Size(Path(dict(value.path.choices)), value.value, value.text)
    is_whole = isinstance(value_of(value), int)
    return Tile({None: value}, exact=True, inputs=inputs) if is_whole else Tile(inputs=inputs)


@dataclass
class Footing:
    """What the pass found."""

    addresses: list[Tile] = field(default_factory=list)
    shapes: list[Size] = field(default_factory=list)  # the lengths of tiles that the host computes
    turns: list[Any] = field(default_factory=list)  # of each loop whose bounds are arguments
    integers: set[str] = field(default_factory=set)  # the inputs that count or index
    atomic: set[str] = field(default_factory=set)  # the tensors that it updates so
    lacks_a_buffer: bool = False  # it computes an address from None
    multiplies: bool = False  # with `tl.dot`
    lines: set[Line] = field(default_factory=set)  # of the statements that it came to
    tests: dict[Line, set[Hashable]] = field(
        default_factory=lambda: defaultdict(set)
    )  # that constexprs decide
    roles: dict[str, set[str]] = field(
        default_factory=lambda: defaultdict(set)
    )  # of the inputs, among `_FILLS`

    def fill(self, tensor: str) -> str | None:
        return next((fill for role, fill in _FILLS.items() if role in self.roles[f"*{tensor}"]), None)

    def note(self, role: str, inputs: Iterable[str]) -> None:
        for name in inputs:
            self.roles[name].add(role)


class Tiles(Statements):
    def __init__(self, host: Statements, grid: Sequence[Any]) -> None:
        super().__init__()
        self._host, self._grid = host, [*grid, 1, 1, 1]
        self.begin(host.path)
        self.found = Footing()
        self._undecided = 0  # the branches around this place that only a run decides
        self._repeats: Any = 1  # how often an increment here counts

    def global_of(self, module: Module, name: str) -> Any:
        return self._host.global_of(module, name)

    def look_up(self, name: str, scope: Scope) -> Any:
        return Library(name) if name in ("range", "min", "max") else super().look_up(name, scope)

    def failed(self, statement: ast.stmt, scope: Scope) -> None:
        scope.names |= dict.fromkeys(bound_by(statement), Tile())

    def plain(self, node: ast.expr, scope: Scope) -> Any:
        value = self.value(node, scope)
        return Tile() if isinstance(value, Library) else value

    def holds(self, value: Any, node: ast.expr, scope: Scope) -> bool:
        self.found.tests[scope.module.path, node.lineno].add((ast.dump(node), outcome := bool(value)))
        return outcome

    def value(self, node: ast.expr, scope: Scope) -> Any:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub):
            left, right = self.plain(node.left, scope), self.plain(node.right, scope)
            if (
                isinstance(left, Tile)
                and isinstance(right, Tile)
                and _PLACE not in left.inputs | right.inputs
            ):
                loaded = any(it.startswith("*") for it in left.inputs)
                self.found.note("taken from the next", left.inputs & right.inputs)
                self.found.note("taken from another", right.inputs if loaded else ())
            return combined(node.op, left, right)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            left, right = self.plain(node.left, scope), self.plain(node.right, scope)
            self.found.lacks_a_buffer |= left is None or right is None
            return combined(node.op, left, right)
        if not isinstance(node, ast.BoolOp | ast.IfExp | ast.Compare | ast.UnaryOp):
            return super().value(node, scope)
        if isinstance(node, ast.Compare):
            sides = [
                it
                for part in (node.left, *node.comparators)
                if isinstance(it := self.value(part, scope), Tile)
            ]
            inputs = frozenset[str]().union(*(it.inputs for it in sides))
            self.found.integers |= inputs if _PLACE in inputs else set()
            if _PLACE in inputs and isinstance(node.ops[0], ast.Lt | ast.LtE):
                self.found.note("a length", sides[-1].inputs)
        try:
            return super().value(node, scope)
        except TypeError:
            return self.value(node.body, scope) if isinstance(node, ast.IfExp) else Tile()

    def attribute(self, holder: Any, name: str) -> Any:
        if isinstance(holder, Library) and name in ("cdiv", "next_power_of_2"):
            return Library(name)
        return Tile() if isinstance(holder, Tile) else super().attribute(holder, name)

    def item(self, holder: Any, index: Any) -> Any:
        return holder if isinstance(holder, Tile) else super().item(holder, index)

    def bind(self, target: ast.expr, value: Any, scope: Scope) -> None:
        many = isinstance(target, ast.Tuple) and isinstance(value, Tile)
        super().bind(target, [value] * len(getattr(target, "elts", ())) if many else value, scope)

    def statement(self, node: ast.stmt, scope: Scope) -> None:
        self.found.lines.add((scope.module.path, node.lineno))
        match node:
            case ast.If(test, body, orelse):
                try:
                    taken = body if self.truth(test, scope) else orelse
                except TypeError:
                    self._undecided += 1
                    self.block([*orelse, *body], scope)
                    self._undecided -= 1
                else:
                    self.block(taken, scope)
            case ast.Return() if self._undecided:
                pass
            case ast.AugAssign(target, ast.Add() as op, value) if isinstance(self.value(target, scope), Tile):
                step = tile(self.plain(value, scope)) * tile(self._repeats)
                self.bind(target, combined(op, self.value(target, scope), step), scope)
            case ast.For(target, bounds, body):
                self._loop_over(target, self.value(bounds, scope), body, scope)
            case ast.While(_, body):
                self._loop_over(None, (0, Tile(), 1), body, scope)
            case ast.Assert():
                pass
            case _:
                super().statement(node, scope)

    def _loop_over(self, target: ast.expr | None, bounds: Any, body: list[ast.stmt], scope: Scope) -> None:
        """Once to add up its increments, and once more to see the addresses that they lead to."""
        start, stop, step = map(tile, bounds)
        self.found.integers |= start.inputs | stop.inputs | step.inputs
        self.found.note("a length", stop.inputs)
        forward = value_of(step.most) > 0
        turns = call("ceil_div", stop.most, step.most) if forward and step.exact else _LOADED
        self.found.turns += [turns] * (stop.exact and step.exact)
        if target:
            self.bind(
                target,
                Tile({None: stop.most - 1 if forward else start.most}, inputs=frozenset([_PLACE])),
                scope,
            )
        outer = self._repeats
        for self._repeats in (outer * (turns - 1), 0)[: 1 + (value_of(outer) != 0)]:
            self.block(body, scope)
        self._repeats = outer

    def launch(self, kernel: Kernel, node: ast.Call, scope: Scope) -> Any:
        """A call of a helper."""
        return self.through(kernel, *self.arguments(node, scope))

    def through(self, kernel: Kernel, given: list[Any], named: dict[str, Any]) -> Any:
        undecided, self._undecided = self._undecided, 0
        try:
            result = self.function(kernel.jit.node, Scope(kernel.jit.module))(*given, **named)
        except Leave:
            result = None
        finally:
            self._undecided = undecided
        return Tile() if result is None or isinstance(result, Free) else result

    def call(self, node: ast.Call, scope: Scope) -> Any:
        receiver = self.value(node.func.value, scope) if isinstance(node.func, ast.Attribute) else UNSET
        if isinstance(receiver, Tile | Size | int | float):
            given, named = self.arguments(node, scope)
            return self._builtin(getattr(node.func, "attr", ""), [receiver, *given], named)
        callee = self.value(node.func, scope)
        if isinstance(callee, Library | Free):
            written = callee.dotted if isinstance(callee, Library) else ast.unparse(node.func)
            return self._builtin(written.rpartition(".")[2], *self.arguments(node, scope))
        return self.launch(callee, node, scope) if isinstance(callee, Kernel) else super().call(node, scope)

    def _builtin(self, name: str, given: list[Any], named: dict[str, Any]) -> Any:
        values, found = [*given, *named.values()], self.found
        static = not any(isinstance(it, Tile) for it in values)
        if name in ("program_id", "num_programs"):
            return Tile(
                {None: tile(self._grid[int(values[0])]).most - (name == "program_id")},
                inputs=frozenset([_PLACE]),
            )
        if name == "arange":
            self._shaped([values[1] - values[0] if value_of(values[0]) != 0 else values[1]])
            return Tile({None: tile(values[1]).most - 1}, inputs=frozenset([_PLACE]))
        if name in ("range", "static_range"):
            return (0, given[0], 1) if len(given) == 1 else (*given, named.get("step", 1))[:3]
        if name in ("zeros", "full"):
            self._shaped(named.get("shape") or given[0])
            return Tile({None: 0})
        if name in ("make_block_ptr", "make_tensor_descriptor"):
            order = ("base", "shape", "strides", *["offsets"] * (name == "make_block_ptr"), "block_shape")
            parts = dict(zip(order, given, strict=False)) | named
            self._shaped(parts["block_shape"])
            pairs = zip(parts["shape"], parts["strides"], strict=True)
            return sum(((tile(size) - 1) * tile(stride) for size, stride in pairs), tile(parts["base"]))
        if name in ("load", "store") or name.startswith("atomic_"):
            found.addresses.append(address := tile(named.get("pointer", values[0])))
            found.integers |= address.inputs
            found.atomic |= {address.base or ""} if name.startswith("atomic_") else set()
            found.note("where to store", address.inputs if name == "store" else ())
            return Tile(inputs=frozenset([f"*{address.base}"]))
        if name == "static_assert" and not isinstance(values[0], Tile) and not values[0]:
            raise Stuck
        if name in ("cdiv", "next_power_of_2", "min", "max") and static:
            return call({"cdiv": "ceil_div", "next_power_of_2": "next_power_of_two"}.get(name, name), *values)
        if name == "cdiv":
            found.integers |= tile(values[0]).inputs
            return (tile(values[0]) + values[1] - 1) // values[1]
        if name in ("min", "max", "minimum", "maximum", "where") and (name[3:] or given[1:]):
            tiles = list(map(tile, given[-2:]))
            chosen = reduce(
                lambda a, b: a if (value_of(a.most) < value_of(b.most)) == ("min" in name) else b, tiles
            )
            return replace(
                chosen, inputs=tiles[0].inputs | tiles[-1].inputs, exact=all(it.exact for it in tiles)
            )
        if name in _PASSING:
            return tile(values[0])
        found.multiplies |= name == "dot"
        return Tile()

    def _shaped(self, lengths: Sequence[Any]) -> None:
        sizes = (it.number() if isinstance(it, Free) else it for it in lengths)
        self.found.shapes += [it for it in sizes if isinstance(it, Size)]

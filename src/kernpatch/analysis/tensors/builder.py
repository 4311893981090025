"""Making values, and reading dims and shapes out of a call's arguments."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from kernpatch.analysis.tensors.graph import GRADIENT, Facts, Frame, Graph, Layouts, Transfer, Value
from kernpatch.analysis.tensors.layouts import INFERRED, Layout, Sizes, plausible
from kernpatch.analysis.tensors.sizes import is_literal
from kernpatch.syntax.node import Node


@dataclass
class Call:
    node: Node
    name: str  # the last part of `path`
    path: str  # as far as imports and types tell: `candle_nn::ops::rms_norm`, `Linear::forward`
    operands: list[Value]  # the receiver, if there is one, then the arguments
    method: bool = False
    keywords: dict[str, Value] = field(default_factory=dict)

    def get(self, position: int, *names: str) -> Value | None:
        if position < len(self.operands):
            return self.operands[position]
        return next((self.keywords[name] for name in names if name in self.keywords), None)

    @property
    def arguments(self) -> list[Value]:
        return [*self.operands[self.method :], *self.keywords.values()]


class Builder:
    """Adds values to the graph, in the frame that is being walked."""

    frame: Frame
    unsure = False  # the file does not say which library its arrays are from

    def __init__(self) -> None:
        self.graph = Graph()
        self.symbols = self.graph.symbols

    def new(self, node: Node, facts: Facts | None = None) -> Value:
        return self.graph.add(node, self.frame, facts or Facts())

    def number(self, node: Node, number: int) -> Value:
        return self.new(node, Facts(number=number))

    def alias(self, node: Node, source: Value) -> Value:
        value = self.graph.add(node, self.frame, source.facts, (source,))
        value.fallible = source.fallible
        return value

    def derive(self, node: Node, sources: Sequence[Value], transfer: Transfer, view: bool) -> Value:
        return self.graph.add(node, self.frame, Facts(), sources, transfer, view)

    def each(
        self, node: Node, source: Value, step: Callable[[Layout], Layout | None], view: bool = True
    ) -> Value:
        """A value with one layout for each of `source`."""
        return self.derive(node, (source,), lambda layouts: map(step, layouts), view)

    def fixed(self, node: Node, layouts: Layouts) -> Value:
        return self.derive(node, (), lambda: layouts, view=False)

    def packed(self, node: Node) -> Value:
        """A contiguous tensor of unknown shape."""
        return self.fixed(node, self.graph.any_rank(self.graph.clock + 1, assumed=False))

    def suspect(self, node: Node, label: str, base: Value | None = None) -> Value:
        """A tensor that may be strided in any way: with gaps, or with its dims in reverse."""
        plain = self.graph.any_rank(self.graph.clock + 1)
        gapped = tuple(x._replace(strides=tuple(2 * s for s in x.strides)) for x in plain[:1])
        turned = tuple(
            x.packed(x.sizes[::-1]).pick(reversed(range(x.rank)))._replace(assumed=True) for x in plain[1:]
        )
        value = self.derive(node, (base,) if base else (), lambda *_: gapped + turned, view=True)
        value.label = label
        return value

    def gradient(self, name: Node) -> Value:
        value = self.suspect(name, f"{GRADIENT} `{name.text}`")
        value.facts.library = "torch"
        value.path = "autograd passes a view when the result goes on to `sum`, `cat` or a transpose"
        return value

    def either(self, node: Node, options: Iterable[Value], depth: int = 0) -> Value:
        """A value that is one of `options`, as after a branch."""
        values = list(dict.fromkeys(options))
        present = [value for value in values if value.facts.literal != "None"]
        nullable, values = 0 < len(present) < len(values), present or values
        if len(values) <= 1 and not nullable:
            return values[0] if values else self.new(node)
        all_facts = [value.facts for value in values]
        facts = all_facts[0]
        if any(other is not facts for other in all_facts):
            facts = Facts(
                library=next((f.library for f in all_facts if f.library), None),
                type=next((f.type for f in all_facts if f.type), None),
                number=facts.number if all(f.number == facts.number for f in all_facts) else None,
                strides=tuple(dict.fromkeys(stride for f in all_facts for stride in f.strides)),
                pointer_to=next((f.pointer_to for f in all_facts if f.pointer_to), None),
                fresh=any(f.fresh for f in all_facts),
                optional=any(f.optional for f in all_facts),
            )
            lists = [f.items for f in all_facts if f.items is not None]
            if lists and depth < 3 and len({len(items) for items in lists}) == 1:
                facts.items = [self.either(node, column, depth + 1) for column in zip(*lists, strict=True)]
            elif depth < 3 and (inner := [v for value in values for v in members(value)]):
                facts.element = self.either(node, inner, depth + 1)
        value = self.graph.add(node, self.frame, facts, values)
        value.fallible = any(option.fallible for option in values)
        value.nullable |= nullable
        return value

    def size(self, value: Value) -> int:
        """`value` as a size: what it was worked out to be, or a symbol of its own."""
        if value.facts.number is not None:
            return value.facts.number
        return self.symbols.named(value.facts)

    def size_of(self, tensor: Value, dim: int | None, node: Node) -> Value:
        layouts = plausible(self.graph.layouts(tensor))[::-1]
        sizes = Counter(x.sizes[dim] for x in layouts if dim is not None and x.axis(dim) is not None)
        number = sizes.most_common(1)[0][0] if sizes else self.symbols.named(self.graph.clock)
        return self.new(node, Facts(number=number, counts="dim"))

    def shape(self, values: Sequence[Value], guess: int = 0) -> Sizes | None:
        """The sizes in `values`, each a size or a shape. A shape of unknown rank is read at rank `guess`."""
        sizes: list[int] = []
        for value in values:
            facts = value.facts
            if facts.items is not None:
                inner = self.shape(facts.items, guess) if facts.items else (INFERRED,)  # candle's `()`
                if inner is None:
                    return None
                sizes += inner
            elif facts.shape_of:
                tensor, part = facts.shape_of
                layouts = self.graph.layouts(tensor)
                if len({x.rank for x in layouts}) > 1:
                    layouts = tuple(x for x in layouts if x.guess == guess)
                if not layouts:
                    return None
                sizes += layouts[0].sizes[part]
            elif facts.literal or facts.element or (len(values) == 1 and facts.number is None):
                return None
            else:
                size = self.size(value)
                sizes.append(size if size > 0 else INFERRED)
        return tuple(sizes)

    def unary(self, node: Node, symbol: str, operand: Value) -> Value:
        if symbol == "-" and operand.facts.number is not None:
            return self.number(node, -operand.facts.number)
        flipped = tuple(check._replace(truth=not check.truth) for check in operand.facts.checks)
        return self.new(node, Facts(checks=flipped if symbol in ("!", "not") else ()))

    def binary(self, node: Node, symbol: str, left: Value, right: Value) -> Value:
        one, other = left.facts, right.facts
        facts = Facts(strides=one.strides + other.strides, pointer_to=one.pointer_to or other.pointer_to)
        facts.counts = "dim" if "dim" in (one.counts, other.counts) else one.counts or other.counts
        facts.checks = one.checks + other.checks
        if symbol not in ("+", "-"):
            facts.pointer_to = None
        if one.rank_of and symbol == "==" and literal(right):
            facts.ranks = ((one.rank_of, self.size(right)),)
        elif symbol in ("&&", "and"):
            facts.ranks = one.ranks + other.ranks
        elif one.rank_of and symbol == "-" and literal(right) is not None:
            facts.number = -self.size(right)  # a dim counted from the end
        elif symbol == "*":
            product = self.size(left) * self.size(right)
            facts.number = product if product.bit_length() < 256 else None
        elif symbol in ("/", "//"):
            facts.number = self.symbols.divide(self.size(left), self.size(right))
        elif symbol in ("+", "-"):
            combine = self.symbols.add if symbol == "+" else self.symbols.subtract
            facts.number = combine(self.size(left), self.size(right))
        return self.new(node, facts)


def literal(value: Value | None) -> int | None:
    number = value.facts.number if value else None
    return number if number is not None and is_literal(number) else None


def members(value: Value) -> list[Value]:
    """What a collection holds."""
    return [*(value.facts.items or ()), *([value.facts.element] if value.facts.element else ())]


def flatten(values: Iterable[Value], depth: int = 3) -> list[Value]:
    """`values`, with collections replaced by what they hold."""
    found = []
    for value in values:
        inner = members(value) if depth else []
        found += flatten(inner, depth - 1) if inner else [value]
    return found

"""What a Triton function does with each parameter. Its source states no types, so this is all there is to go by."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator

from kernpatch.analysis.expressions import operator
from kernpatch.analysis.host.python import argument, called, parameters
from kernpatch.analysis.triton_values import TritonValues, conversion, language_of
from kernpatch.syntax.node import Node


class Roles:
    """The names that play each role, in the body or in a helper that it calls."""

    def __init__(self, values: TritonValues, known: "dict[TritonValues, Roles | None] | None" = None) -> None:
        """`known` has the helpers that were read, and None for those that are being read."""
        known = {} if known is None else known
        known[values] = None
        self._values = values
        self.parameters = [name.text for _, name in parameters(values.function)]
        self.pointers = values.pointers.intersection(self.parameters)
        self.switches: set[str] = set()
        self.types: set[str] = set()
        self.numbers: set[str] = set()
        self.divisors: set[str] = set()  # of another parameter
        self.choices: dict[str, list[int | str]] = defaultdict(list)  # the literals that it is compared with
        self.index_buffers = self._loaded_into(values.addresses)
        self.address_buffers: set[str] = set()
        for node in values.function.body.walk():
            if node.kind in ("If", "IfExp"):
                self.switches.update(_truths(node.fields("test")[0]))
            elif node.kind == "For":
                self.index_buffers |= self._loaded_into(node.fields("iter"))
            elif node.kind == "Comparison":
                self._compare(node)
            elif node.kind == "BinaryOperation":
                self._compute(node)
            elif node.kind == "Call":
                self._call(node)
                helper = values.helper(node)
                if helper and (inner := known[helper] if helper in known else Roles(helper, known)):
                    self._hand(helper.passed(node), inner)
        known[values] = self

    def _compare(self, node: Node) -> None:
        left, *targets = node.children
        left, right = _bare(left), _bare(targets[0].children[-1])
        is_equality = len(targets) == 1 and targets[0].text.startswith(("==", "!="))
        is_literal = right.kind == "Integer" or right.text in ("True", "False")
        is_literal |= right.kind == "SimpleString" and right.text[0] in "'\""
        if left.kind == "Name" and is_equality and is_literal:
            self.choices[left.text].append(ast.literal_eval(right.text))

    def _compute(self, node: Node) -> None:
        sign, (left, right) = operator(node), (_bare(node.fields(it)[0]) for it in ("left", "right"))
        if sign not in ("&", "|"):
            self.numbers.update(it.text for it in (left, right) if it.kind == "Name")
        if sign in ("<<", ">>"):
            self.index_buffers |= self._loaded_into([left])
        elif sign == "//" and left.text in self.parameters and right.kind == "Name":
            self.divisors.add(right.text)

    def _call(self, call: Node) -> None:
        converted = conversion(call)
        dtype = converted[1] if converted else argument(call, "dtype", "out_dtype")
        if dtype and dtype.kind == "Name":
            self.types.add(dtype.text)
        elif converted and "pointer_type" in converted[1].text:
            self.address_buffers |= self._loaded_into(converted[:1])

    def _hand(self, given: Iterable[tuple[Node, str]], helper: "Roles") -> None:
        for value, parameter in given:
            if parameter in helper.index_buffers:
                self.index_buffers |= self._values.starts([value])
            if parameter in helper.address_buffers:
                self.address_buffers |= self._values.starts([value])
            if value.kind == "Name":
                self.switches |= {value.text} if parameter in helper.switches else set()
                self.types |= {value.text} if parameter in helper.types else set()
                self.choices[value.text] += helper.choices[parameter]

    def _loaded_into(self, tops: Iterable[Node]) -> set[str]:
        """The buffers from which something is loaded that goes into these values."""
        pending, seen, addresses = list(tops), set[Node](), list[Node]()
        while pending:
            node = pending.pop()
            if called(node) == "load" and language_of(node) is not None:
                addresses += filter(None, [argument(node, 0, "pointer")])
            elif node.kind == "Name":
                if node not in seen and node.role not in ("attr", "keyword"):
                    seen.add(node)
                    pending += self._values.sources(node)
            elif node.kind != "Comparison" and not _asks_type(node):
                pending += node.children
        return self._values.starts(addresses)


def _asks_type(node: Node) -> bool:
    return node.kind == "Attribute" and node.children[-1].text in ("dtype", "type", "shape")


def _bare(node: Node) -> Node:
    while node.kind == "Parenthesized":
        node = node.children[0]
    return node


def _truths(test: Node) -> Iterator[str]:
    """The names that a condition takes as true or false."""
    if test.kind == "Name":
        yield test.text
    elif test.kind in ("Parenthesized", "BooleanOperation") or operator(test) == "not":
        for part in test.children:
            yield from _truths(part)

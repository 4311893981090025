"""The element types of the values of a Triton function, as far as its text shows them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from kernpatch.analysis.expressions import operator
from kernpatch.analysis.host.imports import in_library
from kernpatch.analysis.host.python import argument, arguments, called
from kernpatch.analysis.triton_values import Binding, TritonValues, conversion, language_of
from kernpatch.syntax.node import Node
from kernpatch.syntax.tokens import word_set

SUMS = ("sum", "cumsum")
_NAMED = re.compile(r"(?:\w+\.)*(?:(b?float16)|(float32|float64)|u?int\d+)")
_SHAPING = word_set("abs trans permute reshape view ravel expand_dims broadcast_to flip")
# A wider operand gives these a wider result. Whether a half gives a half differs between releases.
_FLOATING = word_set("max min exp exp2 log log2 sqrt rsqrt sigmoid sin cos erf floor ceil")
_MIXING = {"where": slice(1, 3), "maximum": slice(2), "minimum": slice(2), "fma": slice(3)}
_TYPE_AT = {"zeros": 1, "full": 2, "dot": 6, "sum": 3, "cumsum": 3}
_ON_INTEGERS = ("&", "|", "^", "<<", ">>", "//")


@dataclass(frozen=True)
class Element:
    """`own` is the type of an input, whatever that is, and `raised` is one with float32 in place of a half.

    `wide` is float32 or float64. A `literal` takes the type of what it meets.
    """

    kind: Literal["half", "own", "raised", "wide", "integer", "literal"]
    key: str = ""  # equal for one type
    spelling: str = field(default="", compare=False)

    @property
    def may_be_half(self) -> bool:
        return self.kind in ("half", "own")


WIDE, INTEGER, LITERAL = Element("wide"), Element("integer"), Element("literal")


def block_of(statement: Node) -> Node:
    return statement.enclosing("IndentedBlock", "SimpleStatementSuite") or statement


def is_bitcast(call: Node) -> bool:
    return getattr(argument(call, 2 + (language_of(call) is not None), "bitcast"), "text", "False") != "False"


class FloatTypes:
    """Each answer is None where the type is not sure."""

    def __init__(self, values: TritonValues) -> None:
        self.values = values
        self._known: dict[Node | Binding, Element | None] = {}

    def builtin(self, node: Node) -> str:
        """The name of the function of Triton that `node` calls, also as a method; or ""."""
        function = node.field("func") if node.kind == "Call" else None
        if function is None:
            return ""
        own = in_library(function).startswith("triton.")
        return called(node) if own or self._receiver(node) else ""

    def _receiver(self, call: Node) -> Node | None:
        value = call.children[0].field("value") if call.children[0].kind == "Attribute" else None
        if value is None or not re.fullmatch(r"[\w.]+", value.text):
            return value
        return value if self.values.bindings.get(value.text.partition(".")[0]) else None

    def given(self, call: Node, position: int, *keywords: str) -> Node | None:
        """An argument of a builtin, where the receiver of a method is the first."""
        receiver = self._receiver(call)
        return receiver if receiver and not position else argument(call, position - bool(receiver), *keywords)

    def written_type(self, call: Node) -> Node | None:
        """The argument that says what type a call gives."""
        if converted := conversion(call):
            return converted[1]
        name = self.builtin(call)
        return self.given(call, _TYPE_AT[name], "dtype", "out_dtype") if name in _TYPE_AT else None

    def operands(self, node: Node) -> list[Node]:
        """The parts of which a wider one makes `node` wider."""
        if node.kind in ("BinaryOperation", "AugAssign"):
            sides = [node.children[0], node.children[-1]]
            return sides if operator(node).removesuffix("=") in ("+", "-", "*", "/") else []
        if node.kind in ("Parenthesized", "Subscript") or (
            node.kind == "UnaryOperation" and operator(node) == "-"
        ):
            return node.fields("value") or node.fields("expression")
        name, found = self.builtin(node), None
        if name in _MIXING and all(isinstance(it.key, int) for it in arguments(node)[:3]):
            return [it for at in range(3)[_MIXING[name]] if (it := self.given(node, at))]
        if name == "dot":
            found = self.given(node, 2, "acc")
        elif name in _SHAPING or name in SUMS or (name in _FLOATING and "return_indices" not in node.text):
            found = self.given(node, 0, "input", "x")
        return [found] if found and found.text != "None" else []

    def latest(self, name: Node) -> list[Binding]:
        """The bindings that a mention may get its value from with no other between."""
        found: list[Binding] = []
        hidden = False
        for binding in self.values.reaching(name):
            earlier = binding.statement.start < name.start and not binding.statement.contains(name)
            found += [] if hidden and earlier else [binding]
            hidden |= earlier and binding.updates and block_of(binding.statement).contains(name)
        return found

    @cached_property
    def uses(self) -> dict[Binding, list[Node]]:
        found = defaultdict(list)
        for name in (name for own in self.values.mentions.values() for name in own):
            for binding in self.latest(name):
                found[binding].append(name)
        return found

    def replaced(self, binding: Binding) -> Binding | None:
        """The value from before a loop or branch, whose type this one has to have."""
        return next((old for old, new in self.values.merges[binding] if new is binding), None)

    def of(self, it: Node | Binding) -> Element | None:
        if it not in self._known:
            self._known[it] = None  # in a loop that is unrolled, a type may change with every turn
            self._known[it] = self._bound(it) if isinstance(it, Binding) else self._computed(it)
        return self._known[it]

    def _bound(self, binding: Binding) -> Element | None:
        if old := self.replaced(binding):
            own, region = self.values.bindings[binding.name], next(self.values.regions(binding.statement))
            before = own[own.index(old) : own.index(binding)]
            return _agreed(self.of(it) for it in before if not region.contains(it.statement))
        if binding.name in self.values.constants:
            return LITERAL
        if binding.value is None or len(self.values.made_by[binding.value]) > 1:
            return None
        if binding.statement.kind == "For":
            return INTEGER
        found = self.of(binding.statement if binding.updates else binding.value)
        return None if found == LITERAL else found  # a variable makes it a tensor

    def _computed(self, node: Node) -> Element | None:
        if node.kind in ("Integer", "Float") or (node.kind == "Call" and node.children[0].text == "float"):
            return LITERAL
        if node.kind == "Name":
            return _agreed(map(self.of, self.latest(node)))
        name, parts = self.builtin(node), [self.of(it) for it in self.operands(node)]
        if node.kind == "Comparison" or name in ("arange", "program_id"):
            return INTEGER
        if name == "dot" and not parts:
            return self._product(node)
        if written := self.written_type(node):
            return self.named(written)
        if name in ("load", "zeros_like") and (first := self.given(node, 0, "pointer", "input")):
            return self.pointee(first) if name == "load" else self._type_of(first)
        if parts and operator(node) in ("/", "/=") and set(parts) != {LITERAL}:
            return WIDE
        if WIDE in parts or name in _FLOATING or name in ("maximum", "minimum", "fma"):
            return WIDE if WIDE in parts else None
        return _agreed([it for it in parts if it != LITERAL] or parts)

    def _product(self, dot: Node) -> Element | None:
        """Operands in bfloat16 or float32 give float32, whatever `out_dtype` says."""
        sides = [self.of(it) for at in (0, 1) if (it := self.given(dot, at, ("input", "other")[at]))]
        written = self.written_type(dot)
        if written and any(it and it.key == "float16" for it in sides):
            return self.named(written)
        return WIDE if any(it and it.kind in ("half", "wide") for it in sides) else None

    def named(self, dtype: Node) -> Element | None:
        """The type that an expression stands for."""
        value, last = dtype.field("value"), getattr(dtype.field("attr"), "text", "")
        if dtype.kind == "Name" and (own := self.values.bindings.get(dtype.text)):
            return self.named(own[0].value) if len(own) == 1 and own[0].value else None
        if dtype.kind == "IfExp" and "is_fp16()" in dtype.text and self.named(dtype.children[0]) == WIDE:
            return Element("raised", dtype.text)
        if found := _NAMED.fullmatch(dtype.text):
            return Element("half", found[1], dtype.text) if found[1] else WIDE if found[2] else INTEGER
        if value and last == "element_ty" and value.text.endswith((".dtype", ".type")):
            return self.pointee(value.children[0])
        return self._type_of(value) if value and last == "dtype" else None

    def _type_of(self, value: Node) -> Element | None:
        steady = value.kind == "Name" and len(self.values.bindings.get(value.text, ())) == 1
        return self.of(value) or (Element("own", f"{value.text}.", f"{value.text}.dtype") if steady else None)

    def pointee(self, address: Node) -> Element | None:
        """What is behind an address that starts at one parameter."""
        steps = self._address(address)
        names = {it.name for it in steps if isinstance(it, Binding) and it.value is None}
        if None in steps or len(names) != 1:
            return None
        parameter, *later = self.values.bindings[name := names.pop()]
        if any(
            None in self._address(it.value) or parameter not in self._address(it.value)
            for it in later
            if it.value and not it.updates
        ):
            return None
        annotation = parameter.statement.field("annotation")
        if annotation and called(annotation) == "pointer_type" and (element := argument(annotation, 0)):
            return self.named(element)
        return Element("own", name, f"{name}.dtype.element_ty")

    def is_plain_address(self, address: Node) -> bool:
        """Whether it is sure to be no block pointer. One of those takes no offset, and no kernel is given one."""
        if address.kind in ("BinaryOperation", "Subscript"):
            return True
        steps = self._address(address)
        moved = any(isinstance(it, Node) and it.kind == "BinaryOperation" for it in steps)
        blocks = any(isinstance(it, Node) and it.kind == "Call" for it in steps)
        return not (blocks or None in steps) and (moved or not self._is_called)

    @cached_property
    def _is_called(self) -> bool:
        call = re.compile(rf"(?<!def )\b{re.escape(self.values.function.name)}\(".encode())
        sources = self.values.project.sources(f"{self.values.function.name}(")
        return any(call.search(source.data) for source in sources)

    def _address(self, address: Node) -> list[Node | Binding | None]:
        """All that an address is derived from, without its offsets. None stands for what is not understood."""
        steps: list[Node | Binding | None] = [address]
        for step in steps:
            earlier: list[Node | Binding | None]
            if not isinstance(step, Node):
                earlier = [step.value] if step and step.value and not step.updates else []
            elif step.kind == "Name":
                earlier = [*self.values.reaching(step)] or [None]
            elif step.kind == "BinaryOperation":
                left, right = step.children[0], step.children[-1]
                turned = self.values.is_pointer(right) and not self.values.is_pointer(left)
                earlier = [(right if turned else left) if operator(step) in ("+", "-") else None]
            elif self.builtin(step) in ("make_block_ptr", "advance"):
                earlier = [self.given(step, 0, "base")]
            else:
                earlier = [step.field("value") if step.kind in ("Parenthesized", "Subscript") else None]
            steps += [it for it in earlier if it not in steps]
        return steps

    def is_integer(self, element: Element) -> bool:
        """Whether a value of this type goes into bit arithmetic or an address."""
        for node in self.values.function.body.find("BinaryOperation"):
            if operator(node) in _ON_INTEGERS or self.values.is_pointer(node):
                parts = [node.children[0], node.children[-1]]
                for part in parts:
                    if self.of(part) == element:
                        return True
                    parts += self.operands(part)
        return False


def _agreed(elements: Iterable[Element | None]) -> Element | None:
    found = list(elements)
    return found[0] if len(set(found)) == 1 else None

"""The syntax of Rust host code. What its names mean is in `analysis.rust`."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from kernpatch.analysis.host.walk import V, Walk
from kernpatch.analysis.rust import elements, is_variable
from kernpatch.analysis.scalars import RUST_SCALARS
from kernpatch.syntax.node import Node
from kernpatch.syntax.tokens import word_set

ASSERTS = word_set("assert debug_assert ensure")  # macros
# Methods that take a value out of a `Result`, that change only its error, and that keep the value.
UNWRAPS = word_set("unwrap expect")
ON_ERROR = word_set("map_err context with_context ok w bt")
SAME = word_set("clone cloned as_ref to_owned ok_or ok_or_else")

_WRAPS = word_set("Ok Some Box::new Arc::new Rc::new")
_NUMBER = re.compile(r"(0x[\da-fA-F]+|0[bo]\d+|[\d.]+(?:[eE][+-]?\d+)?)([iuf]\w+)?")


class Case(NamedTuple):
    pattern: Node
    guard: Node | None
    node: Node  # the arm, whose `value` is its code


def wraps(path: str) -> bool:
    """Whether this function only wraps its argument."""
    return "::".join(path.split("::")[-2:]) in _WRAPS


def macro_name(node: Node) -> str:
    return node.children[0].text.rpartition("::")[2]


def statements(block: Node) -> Iterator[tuple[Node, bool]]:
    """What runs in a block, each with whether a `#[cfg(..)]` may leave it out."""
    optional = False
    for child in block.children:
        if not child.kind.endswith("_item"):
            yield child, optional
        optional = child.kind == "attribute_item" and (optional or child.text.startswith("#[cfg("))


def cases(match: Node) -> Iterator[Case]:
    for arm in match.children[-1].children:
        if arm.kind == "match_arm" and (test := arm.field("pattern")) and test.parts:
            yield Case(test.parts[0], test.field("condition"), arm)


def initializers(struct: Node) -> Iterator[tuple[str | None, Node]]:
    """The fields of a struct expression with their values. The `..base` has no name."""
    for entry in elements(struct.children[-1]):
        if entry.children:  # an error node may have none
            name = entry.field("field") or entry.children[-1]
            yield None if entry.kind == "base_field_initializer" else name.text, entry.children[-1]


class RustWalk(Walk[V]):
    KINDS = {
        **dict.fromkeys(("parenthesized_expression", "unsafe_block", "expression_statement"), "inner"),
        **dict.fromkeys(("for_expression", "while_expression", "loop_expression"), "loop"),
        "binary_expression": "infix",
        "unary_expression": "prefix",
        "if_expression": "choose",
        "return_expression": "give",
        "continue_expression": "jump",
    }

    def payload(self, pattern: Node, value: V) -> V:
        """What `Some(pattern)` or `Ok(pattern)` takes out of `value`."""
        return value

    def destructure(self, pattern: Node, value: V, fields: Sequence[tuple[str, Node]]) -> Iterable[V]:
        """A value for each field that the pattern of a struct or variant names."""
        return [self.unknown(part) for _, part in fields]

    def bind(self, pattern: Node, value: V, statement: Node | None = None) -> None:
        kind, parts = pattern.kind, [part for part in elements(pattern) if part.role != "type"]
        values: Iterable[V] = [value] * len(parts)
        if kind == "self" or is_variable(pattern):
            self.define(pattern, value, True, statement)
        elif kind in ("tuple_pattern", "slice_pattern"):
            exact = all(part.kind != "remaining_field_pattern" for part in parts)
            values = self.unpack(value, pattern, parts, exact)
        elif kind == "tuple_struct_pattern" and pattern.children[0].text in ("Some", "Ok"):
            values, statement = [self.payload(part, value) for part in parts], None
        elif kind in ("tuple_struct_pattern", "struct_pattern"):
            fields = [_field(position, part) for position, part in enumerate(parts)]
            values, parts = self.destructure(pattern, value, fields), [part for _, part in fields]
        elif not (kind == "parameter" or kind.endswith("_pattern")):
            return
        for part, held in zip(parts, values, strict=True):
            self.bind(part, held, statement)

    def closure_parameters(self, node: Node) -> Sequence[Node]:
        return [pattern for listed in node.fields("parameters") for pattern in elements(listed)]

    def arm(self, node: Node) -> tuple[V, Callable[[], V], Node | None]:
        with self.variables.scope() as names:  # of `if let`, which the `else` does not see
            condition, code, rest = super().arm(node)

        def then() -> V:
            with self.variables.scope(names):
                return code()

        return condition, then, rest

    def on_integer_literal(self, node: Node) -> V:
        found = _NUMBER.fullmatch(node.text.replace("_", ""))
        if found is None:
            return self.unknown(node)
        real = node.kind == "float_literal" or (found[2] or "").startswith("f")
        value = float(found[1]) if real else int(found[1], 0 if found[1][1:2].isalpha() else 10)
        return self.literal(node, value, RUST_SCALARS.get(found[2]))

    on_float_literal = on_integer_literal


def _field(position: int, part: Node) -> tuple[str, Node]:
    name = part.field("name") if part.kind == "field_pattern" else None
    return name.text if name else str(position), part.field("pattern") or name or part

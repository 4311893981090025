"""Where the value of a C++ expression goes, and which type is wanted there."""

import re
from dataclasses import dataclass
from typing import Literal

from kernpatch.analysis import mathlib
from kernpatch.analysis.ctype import DOUBLE, FLOAT, UNKNOWN, CType
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import arguments, callee, operator
from kernpatch.analysis.types import COMPARISONS, Types
from kernpatch.syntax.node import Node

# "nothing": the value is dropped, or only tested for zero.
Kind = Literal[
    "nothing", "comparison", "cast", "argument", "assignment", "result", "variable", "asm", "other"
]

_TYPE_BLIND = (
    *("condition_clause", "expression_statement", "for_statement", "do_statement"),
    *("comma_expression", "lambda_capture_specifier"),
)
_TAKES_FLOAT = re.compile(r"make_float\d|__float2\w+|__saturatef")
_TAKES_DOUBLE = re.compile(r"printf|make_double\d|__d\w+_r[nzud]|__fma_r[nzud]|__double\w+")


@dataclass(frozen=True)
class Destination:
    kind: Kind
    node: Node  # what takes the value; for a result, the function or lambda
    types: Types
    brackets: str = ""  # "{" for an element of a list, "(" for an argument of a constructor
    index: int = 0  # of an argument
    variable: Variable | None = None  # the one that it initialises

    @property
    def type(self) -> CType:
        """What the value is converted to, or `UNKNOWN`."""
        if self.variable:
            return self.types.of_variable(self.variable).element
        if self.kind == "assignment":
            return self.types.of(self.node.children[0])
        if self.kind == "result" and self.node.kind == "function_definition":
            return self.types.named(self.node.field("type"))
        if self.kind == "argument":
            return self._parameter_type()
        return self.types.cast_target(self.node) or UNKNOWN

    @property
    def parameters(self) -> list[Variable]:
        """For an argument, its parameter in each function that the call may reach."""
        callees = self.types.symbols.callees(self.node)
        return [f.parameters[self.index] for f in callees if self.index < len(f.parameters)]

    def _parameter_type(self) -> CType:
        name = callee(self.node)
        if name in mathlib.BY_SINGLE or _TAKES_FLOAT.fullmatch(name):
            return FLOAT if name not in mathlib.BY_DOUBLE else UNKNOWN
        if name in ("atomicAdd", "atomicExch") and self.index == 1:
            return self.types.of(arguments(self.node)[0]).deeper(-1)
        if _TAKES_DOUBLE.fullmatch(name):
            return DOUBLE
        wanted = set(map(self.types.of_variable, self.parameters))
        return wanted.pop() if len(wanted) == 1 else UNKNOWN


def destination(value: Node, types: Types) -> Destination:
    """What takes `value`. Parentheses and arithmetic are "other": pass the whole of an expression."""
    brackets = ""
    while value.parent and value.parent.kind == "initializer_list":
        value, brackets = value.parent, "{"
    parent = value.parent
    if parent is None or _ignores_type(parent, value):
        return Destination("nothing", parent or value, types)
    listed = parent.kind == "argument_list"
    taker = (parent.parent if listed else None) or parent
    if listed and taker.kind != "call_expression":
        brackets = brackets or "("
    if operator(taker) in COMPARISONS:
        return Destination("comparison", taker, types, brackets)
    if types.cast_target(taker) is not None:
        return Destination("cast", taker, types, brackets)
    if listed and taker.kind == "call_expression":
        return Destination("argument", taker, types, brackets, parent.children.index(value))
    if taker.kind == "assignment_expression" and value.role == "right":
        return Destination("assignment", taker, types, brackets)
    if taker.kind == "return_statement":
        function = taker.enclosing("lambda_expression", "function_definition")
        return Destination("result", function or taker, types, brackets)
    if variable := _initialised(taker, types):
        return Destination("variable", taker, types, brackets, variable=variable)
    return Destination("asm" if "asm" in taker.kind else "other", taker, types, brackets)


def _ignores_type(parent: Node, value: Node) -> bool:
    return (
        parent.kind in _TYPE_BLIND
        or value.role == "condition"
        or (parent.role == "condition" and parent.kind == "parenthesized_expression")
        or operator(parent) in ("!", "&&", "||")
    )


def _initialised(holder: Node, types: Types) -> Variable | None:
    declarator = holder.field("declarator") if holder.kind in ("init_declarator", "declaration") else None
    name = next(declarator.find("identifier"), None) if declarator else None
    return types.scopes.variable(name) if name else None

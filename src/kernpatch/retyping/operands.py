"""Making the operands that meet a widened value fit it: conversions, math functions and literals."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from kernpatch.analysis import mathlib
from kernpatch.analysis.ctype import DOUBLE, FLOAT, CType
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import arguments, bare, callee, float_literal, last_name, operator
from kernpatch.analysis.facts import remembered
from kernpatch.analysis.scalars import as_float, magnitude
from kernpatch.analysis.types import Types
from kernpatch.retyping import casts
from kernpatch.retyping.passing import Passing, passing
from kernpatch.retyping.splice import Splice
from kernpatch.syntax.document import Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

ARITHMETIC = ("+", "-", "*", "/")
_EXTREMES = ("fmax", "fmin", "fmaxf", "fminf", "max", "min", "clamp")
_INFINITIES = ("INFINITY", "CUDART_INF_F", "HUGE_VALF")


@dataclass(frozen=True)
class Wide:
    """An expression whose type changes."""

    to: CType
    foreign: bool  # it was not float, so its neighbours may need conversions
    source: Variable


class Operands:
    def __init__(self, types: Types, splice: Splice, wide: Mapping[Node, Wide]) -> None:
        self.types, self.splice, self.wide = types, splice, wide
        self._done: set[Node] = set()
        self._literals: dict[Node, None] = {}  # those that lose their `f`
        self._matched: set[Node] = set()  # those that an overload needs as doubles
        self._equalities: list[Node] = []  # what a widened value is tested against with == or !=
        self._thresholds: set[float] = set()  # the literals that a maximum is ordered against
        self._casts: list[tuple[Node, CType, CType]] = []

    def later(self, node: Node, old: CType, new: CType) -> None:
        """Cast `node`, outside whatever else is done to it."""
        self._casts.append((node, old, new))

    def feed(self, value: Node, to: CType, *, foreign: bool, initial: bool) -> None:
        """`value` goes into a widened variable; it is `initial` unless it is added or multiplied in."""
        stack = [value]
        while stack:
            node = stack.pop()
            if node.kind in ("initializer_list", "argument_list", "parenthesized_expression"):
                stack += node.children
            elif node.kind == "conditional_expression":
                arms = [*node.fields("consequence"), *node.fields("alternative")]
                stack += arms
                if to == DOUBLE and (foreign or all(self.types.of(arm).kind != "record" for arm in arms)):
                    self._literals.update(dict.fromkeys(filter(None, map(float_literal, arms))))
            else:
                inner = self.convert(node, to, foreign=foreign)
                if initial and to == DOUBLE and (literal := float_literal(inner)):
                    self._literals[literal] = None

    def compare(self, comparison: Node, to: CType, *, foreign: bool, exact: bool) -> None:
        """The wide side is `exact` if it holds a value that it was given, as a maximum does."""
        for side in comparison.children:
            if side not in self.wide:
                self.feed(side, to, foreign=foreign, initial=True)
                if operator(comparison) in ("==", "!="):
                    self._equalities.append(side)
                elif exact and (literal := float_literal(side)):
                    self._thresholds.add(magnitude(literal.text))

    def convert(self, value: Node, to: CType, *, foreign: bool) -> Node:
        """Give a half or template-typed operand a built-in type. Returns it without any dropped cast."""
        result, stack = value, [value] if foreign else []
        while stack:
            node = stack.pop()
            if node in self.wide or node in self._done:
                continue
            self._done.add(node)
            old = self.types.of(node)
            if old.is_builtin:
                continue
            inner = casts.operand(node) if self._narrows(node) else None
            if inner is not None and (inner in self.wide or self.types.of(inner).is_builtin):
                casts.unwrap(node, self.splice)
                result = inner if node is value else result
                if self.types.of(inner).is_integer and node is not value:
                    self.later(node, self.types.of(inner), to)  # `T(1) / T(2)` is not `1 / 2`
            elif node.kind == "parenthesized_expression" or (
                node.kind in ("binary_expression", "unary_expression") and operator(node) in ARITHMETIC
            ):
                stack += node.children
            elif callee(node) in mathlib.HALF and old.is_float:
                self.call(node, passing(node, 0, to, self.types), to, foreign=True)
            else:
                self.later(node, old, FLOAT if old.is_float else to)
        return result

    def _narrows(self, node: Node) -> bool:
        return self.types.cast_target(node) is not None or bool(casts.TO_HALF.fullmatch(callee(node)))

    def call(self, call: Node, way: Passing, to: CType, *, foreign: bool) -> None:
        """Call the wider form, with arguments of one type: overloads are ambiguous otherwise."""
        name, given = last_name(call.field("function")), arguments(call)
        if name is None:
            return
        infix = way.name is not None and not way.name.isidentifier()
        if way.name and infix:
            casts.infix(call, way.name, self.splice)
        elif way.name and way.name != name.text:
            self.splice.replace(name, f"::{way.name}" if self._is_hidden(way.name, name) else way.name)
        if way.retyped:
            self.splice.replace(way.retyped, to.name)
        final = way.name or name.text
        lenient = (
            way.lenient
            or infix
            or final in mathlib.BY_SINGLE
            or final.startswith("__")
            or self.types.symbols.macros(call.document, name.text)
        )
        for argument in (given[index] for index in way.peers if index < len(given)):
            old = self.types.of(argument)
            if argument in self.wide or old.depth:
                if argument in self.wide and self.wide[argument].to != to and not lenient:
                    self.later(argument, FLOAT, to)
                continue
            inner = self.convert(argument, to, foreign=foreign)
            if not lenient:
                self._match(argument, inner, to, compared=name.text in _EXTREMES, converted=foreign)

    def _is_hidden(self, function: str, at: Node) -> bool:
        """Whether a local, a member or a function in a namespace hides this math function."""
        if function not in mathlib.BY_DOUBLE or at.role != "function":
            return False
        meanings = self.types.symbols.lookup(at.document, function)
        names = [*meanings.variables, *(f.declarator for f in meanings.functions)]
        scoped = any(name.node.enclosing("namespace_definition", "field_declaration_list") for name in names)
        return scoped or any(variable.name == function for variable in self.types.scopes.variables)

    def _match(self, argument: Node, inner: Node, to: CType, *, compared: bool, converted: bool) -> None:
        old = self.types.of(inner)
        literal = float_literal(inner)
        if old == to or (converted and not old.is_builtin and (to == FLOAT or not old.is_float)):
            return
        if to == DOUBLE and literal and (compared or _is_exact(literal)):
            self._literals[literal] = None
            self._matched.add(literal)
        elif to == DOUBLE and bare(inner).kind == "number_literal" and bare(inner).text.lstrip("-").isdigit():
            self.splice.wrap(bare(inner), "", ".0")
        else:
            self.later(argument, FLOAT if converted or old.is_builtin else old, to)

    def finish(self) -> None:
        kept = self._sentinels()
        for literal in self._literals:
            if literal not in kept:
                self.splice.replace_span(literal.end - 1, literal.end, "")
            elif literal in self._matched:
                casts.cast(literal, FLOAT, DOUBLE, self.splice)
        for node, old, new in self._casts:
            casts.cast(node, old, new, self.splice)

    def _sentinels(self) -> set[Node]:
        """Literals that keep their `f`, because a comparison has to find the same value in a float."""
        inexact = [literal for literal in self._literals if not _is_exact(literal)]
        if not inexact or not (self._equalities or self._thresholds):
            return set()
        tested = [float_literal(side) for side in self._equalities]
        named = [side for side, literal in zip(self._equalities, tested, strict=True) if literal is None]
        if any(self.types.of(s) == FLOAT and bare(s).text.lstrip("-") not in _INFINITIES for s in named):
            return set(inexact)
        written = _float_literals(self.types.symbols.project, self.types.function)
        compared = {magnitude(literal.text) for literal in tested if literal}
        values = {v for v in compared if any(other not in self._literals for other in written.get(v, ()))}
        return {literal for literal in inexact if magnitude(literal.text) in values | self._thresholds}


def _is_exact(literal: Node) -> bool:
    """Whether a float literal has the same value without its `f`."""
    value = magnitude(literal.text)
    return as_float(value) == value


@remembered
def _float_literals(project: Project, function: Function) -> Mapping[float, list[Node]]:
    found = defaultdict(list)
    for literal in filter(None, map(float_literal, function.body.find("number_literal"))):
        found[magnitude(literal.text)].append(literal)
    return found

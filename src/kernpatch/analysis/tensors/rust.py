"""Rust's expressions, patterns and control flow."""

import re
from collections.abc import Iterable, Sequence
from functools import partial

from kernpatch.analysis.host.rust import ASSERTS, Case, cases, initializers, macro_name, statements
from kernpatch.analysis.rust import DIVERGING, elements, is_public, next_call, owner, resolve
from kernpatch.analysis.tensors.builder import Call
from kernpatch.analysis.tensors.graph import Facts, Value
from kernpatch.analysis.tensors.rust_calls import RustCalls
from kernpatch.syntax.document import Function
from kernpatch.syntax.node import Node

_ITEMS = ("_item", "use_declaration", "macro_definition", "_literal", "label")
_FROM_END = re.compile(r"(?:^|::)(?:D::)?Minus(\d)$")


class RustWalker(RustCalls):
    def run(self) -> None:
        """Functions that fill fields go first, so that the others find what they stored."""

        def order(function: Function) -> int:
            takes_self = bool(function.parameters) and function.parameters[0].kind == "self_parameter"
            return 0 if not takes_self else 1 if "mut" in function.parameters[0].text else 2

        self.walk(sorted((f for f in self.document.functions if not f.body.damaged), key=order))

    def is_private(self, function: Function) -> bool:
        block = function.node.enclosing("impl_item", "trait_item")
        in_trait = block is not None and (block.kind == "trait_item" or block.field("trait") is not None)
        return not in_trait and not is_public(function.node)

    def is_meant_to_fail(self, call: Call) -> bool:
        then = next_call(call.node)
        return then is not None and then.name.text in ("is_err", "unwrap_err", "expect_err")

    def enter(self, function: Function, call: Call | None) -> None:
        parameters = [p for p in function.parameters if p.kind in ("parameter", "self_parameter")]
        for position, parameter in enumerate(parameters):
            given = call.get(position) if call else None
            if parameter.kind == "self_parameter":
                self.define(
                    parameter.children[-1], given or self.typed(parameter, owner(function.node) or "")
                )
            elif pattern := parameter.field("pattern"):
                declared = self.declared(parameter.field("type") or parameter)
                self.bind(pattern, self.inform(given, declared) if given else declared, function.body)

    def other(self, node: Node) -> Value:
        return self.new(node) if node.kind.endswith(_ITEMS) else super().other(node)

    def on_reference_expression(self, node: Node) -> Value:
        return self.inner(node)

    on_await_expression = on_reference_expression

    def on_identifier(self, node: Node) -> Value:
        text = node.text
        if text == "None":
            return self.new(node, Facts(literal="None"))
        return self.on_scoped_identifier(node) if _FROM_END.search(text) else self.use(node)

    on_self = on_identifier

    def on_scoped_identifier(self, node: Node) -> Value:
        found = _FROM_END.search(node.text)
        return self.number(node, -int(found[1]) if found else self.symbols.named(node.text))

    def on_unit_expression(self, node: Node) -> Value:
        return self.new(node, Facts(items=[]))

    def on_tuple_expression(self, node: Node) -> Value:
        items = [self.read(child) for child in elements(node)]
        if items and any(part.kind == ";" for part in node.parts):
            return self.new(node, Facts(element=items[0]))
        return self.new(node, Facts(items=items))

    on_array_expression = on_tuple_expression

    def on_range_expression(self, node: Node) -> Value:
        operator = next(part for part in node.parts if not part.named)
        ends = {child.start > operator.start: self.read(child) for child in node.children}
        high = ends.get(True)
        if high and operator.kind == "..=":
            high = super().binary(node, "+", high, self.number(node, 1))
        return self.new(node, Facts(range=(ends.get(False), high, None)))

    def on_type_cast_expression(self, node: Node) -> Value:
        return self.part(node, "value")

    def unary(self, node: Node, symbol: str, operand: Value) -> Value:
        return self.alias(node, operand) if symbol == "*" else super().unary(node, symbol, operand)

    def binary(self, node: Node, symbol: str, left: Value, right: Value) -> Value:
        tensors = [value for value in (left, right) if value.facts.library == self.library.name]
        if tensors and symbol in ("+", "-", "*", "/"):
            call = Call(node, symbol, "add", tensors)
            return self.wrapped(self.produce(call, self.library)) or self.new(node)
        return super().binary(node, symbol, left, right)

    def on_try_expression(self, node: Node) -> Value:
        return self.unwrapped(node, self.inner(node))

    def on_field_expression(self, node: Node) -> Value:
        base, name = self.part(node, "value"), node.children[-1].text
        if name.isdigit() and base.facts.items and int(name) < len(base.facts.items):
            return self.alias(node, base.facts.items[int(name)])
        return self.member(node, base, name)

    def on_index_expression(self, node: Node) -> Value:
        base, index = (self.read(child) for child in node.children[:2])
        facts, position = base.facts, index.facts.number
        if index.facts.range:
            return self.new(node, Facts(element=self.item(base, node)))
        if facts.shape_of:
            return self.size_of(facts.shape_of[0], position, node)
        if facts.items and position is not None and 0 <= position < len(facts.items):
            return self.alias(node, facts.items[position])
        item = self.item(base, node)
        # A slice from `chunk` is made where it is picked out.
        item.made = bool(
            facts.element and facts.element.shrinks and node.parent and node.parent.kind != "let_declaration"
        )
        return item

    def on_struct_expression(self, node: Node) -> Value:
        name = node.field("name")
        made = self.typed(node, resolve(name.text, name) if name else "")
        for key, given in initializers(node):
            if key:
                self.store(made, key, self.read(given))
        return made

    def on_macro_invocation(self, node: Node) -> Value:
        name, tokens = macro_name(node), node.children[-1]
        value = self.on_tuple_expression(tokens)
        if name in DIVERGING:
            self.dead = True
        elif name in ASSERTS and value.facts.items:
            self.assume(value.facts.items[0], True)
        return value if name == "vec" else self.new(node)

    def on_closure_expression(self, node: Node) -> Value:
        """One that is called, or given to `map` or its kin, is walked again with its arguments."""
        self.branch(node, (lambda: self.invoke(node, []), lambda: None))
        return self.new(node, Facts(closure=node))

    # Statements

    def on_block(self, node: Node) -> Value:
        result = None
        with self.variables.scope():
            for child, optional in statements(node):
                if self.dead:
                    break
                if optional and child.kind != "let_declaration":
                    # It may be compiled out, and then the statement before it is the last.
                    earlier = result if result and result.facts.library else None
                    value = self.branch(child, (partial(self.read, child), lambda: None))
                    result = self.either(child, filter(None, (earlier, value)))
                else:
                    result = self.read(child)
        closed = not node.children or (
            node.children[-1].parts[-1:] and node.children[-1].parts[-1].kind == ";"
        )
        return self.new(node) if closed or result is None else result

    def on_let_declaration(self, node: Node) -> Value:
        value, pattern, annotation = self.part(node, "value"), node.field("pattern"), node.field("type")
        if otherwise := node.field("alternative"):
            self.branch(node, (lambda: self.read(otherwise), lambda: None))
        if annotation:
            value = self.inform(value, self.declared(annotation))
        if pattern:
            self.bind(pattern, value, node)
        return value

    def on_let_condition(self, node: Node) -> Value:
        value = self.part(node, "value")
        if pattern := node.field("pattern"):
            self.bind(pattern, value)
        return self.new(node)

    def on_assignment_expression(self, node: Node) -> Value:
        value = self.part(node, "right")
        if target := node.field("left"):
            self._assign(target, value)
        return self.new(node)

    def _assign(self, target: Node, value: Value) -> None:
        if target.kind == "identifier":
            self.define(target, value)
        elif target.kind == "field_expression":
            self.store(self.part(target, "value"), target.children[-1].text, value)
        elif target.kind == "tuple_expression":
            parts = target.children
            for part, item in zip(parts, self.unpack(value, target, parts, exact=True), strict=True):
                self._assign(part, item)
        else:
            self.escape(value)

    def on_compound_assignment_expr(self, node: Node) -> Value:
        target = self.part(node, "left")
        self.part(node, "right")
        if target.facts.library == "torch":
            self.graph.write(target, node)
        elif target.node.kind == "identifier":
            self.define(target.node, self.new(node))
        return self.new(node)

    def on_match_expression(self, node: Node) -> Value:
        subject = self.part(node, "value")

        def arm(case: Case) -> Value:
            with self.variables.scope():
                self.bind(case.pattern, subject)
                if case.guard:
                    self.read(case.guard)
                elif (text := case.pattern.text) in ("true", "false"):
                    self.assume(subject, text == "true")
                elif text.isdigit() and subject.facts.rank_of:
                    self.of_rank(subject.facts.rank_of, int(text))
                return self.part(case.node, "value")

        return self.branch(node, [partial(arm, case) for case in cases(node)])

    def on_break_expression(self, node: Node) -> Value:
        return self.jump(node)

    # Patterns

    def bind(self, pattern: Node, value: Value, statement: Node | None = None) -> None:
        if pattern.kind == "parameter":
            value = self.inform(value, self.declared(pattern.field("type") or pattern))
        super().bind(pattern, value, statement)

    def payload(self, pattern: Node, value: Value) -> Value:
        inner = self.alias(pattern, value)
        inner.fallible = False
        return inner

    def destructure(self, pattern: Node, value: Value, fields: Sequence[tuple[str, Node]]) -> Iterable[Value]:
        name = resolve(pattern.children[0].text, pattern)
        whole = value if value.facts.type == name else self.typed(pattern, name)
        return [self.member(part, whole, key) for key, part in fields]

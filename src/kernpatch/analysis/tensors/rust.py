"""Rust's expressions, patterns and control flow."""

import re
from collections.abc import Callable
from functools import partial

from kernpatch.analysis.rust import DIVERGING, elements, is_public, is_variable, next_call, owner, resolve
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
                self.bind(parameter.children[-1], given or self.typed(parameter, owner(function.node) or ""))
            elif pattern := parameter.field("pattern"):
                declared = self.declared(parameter.field("type") or parameter)
                self.match(pattern, self.inform(given, declared) if given else declared, function.body)

    def evaluate(self, node: Node) -> Value:
        handler: Callable[[Node], Value] = getattr(self, f"_{node.kind}", self._other)
        return handler(node)

    def _other(self, node: Node) -> Value:
        if not node.kind.endswith(_ITEMS):
            for child in node.children:
                self.evaluate(child)
        return self.new(node)

    def _inner(self, node: Node) -> Value:
        return self.evaluate(node.children[-1]) if node.children else self.new(node)

    _parenthesized_expression = _reference_expression = _unsafe_block = _else_clause = _inner
    _expression_statement = _await_expression = _inner

    def _identifier(self, node: Node) -> Value:
        if node.text == "None":
            return self.new(node, Facts(literal="None"))
        return self._scoped_identifier(node) if _FROM_END.search(node.text) else self.read(node)

    _self = _identifier

    def _scoped_identifier(self, node: Node) -> Value:
        found = _FROM_END.search(node.text)
        return self.number(node, -int(found[1]) if found else self.symbols.named(node.text))

    def _integer_literal(self, node: Node) -> Value:
        digits = re.fullmatch(r"(\d+)(?:[iu]\w+)?", node.text.replace("_", ""))
        return self.number(node, int(digits[1])) if digits else self.new(node)

    def _unit_expression(self, node: Node) -> Value:
        return self.new(node, Facts(items=[]))

    def _tuple_expression(self, node: Node) -> Value:
        items = [self.evaluate(child) for child in elements(node)]
        if items and any(part.kind == ";" for part in node.parts):
            return self.new(node, Facts(element=items[0]))
        return self.new(node, Facts(items=items))

    _array_expression = _tuple_expression

    def _range_expression(self, node: Node) -> Value:
        operator = next(part for part in node.parts if not part.named)
        ends = {child.start > operator.start: self.evaluate(child) for child in node.children}
        high = ends.get(True)
        if high and operator.kind == "..=":
            high = self.arithmetic(node, "+", high, self.number(node, 1))
        return self.new(node, Facts(range=(ends.get(False), high, None)))

    def _type_cast_expression(self, node: Node) -> Value:
        return self._part(node, "value")

    def _unary_expression(self, node: Node) -> Value:
        operand, operator = self._inner(node), node.parts[0].kind
        return self.alias(node, operand) if operator == "*" else self.unary(node, operator, operand)

    def _binary_expression(self, node: Node) -> Value:
        left, right, operator = self._part(node, "left"), self._part(node, "right"), node.field("operator")
        symbol = operator.kind if operator else ""
        tensors = [value for value in (left, right) if value.facts.library == self.library.name]
        if tensors and symbol in ("+", "-", "*", "/"):
            call = Call(node, symbol, "add", tensors)
            return self.wrapped(self.produce(call, self.library)) or self.new(node)
        return self.arithmetic(node, symbol, left, right)

    def _try_expression(self, node: Node) -> Value:
        return self.unwrapped(node, self._inner(node))

    def _field_expression(self, node: Node) -> Value:
        base, name = self._part(node, "value"), node.children[-1].text
        if name.isdigit() and base.facts.items and int(name) < len(base.facts.items):
            return self.alias(node, base.facts.items[int(name)])
        return self.member(node, base, name)

    def _index_expression(self, node: Node) -> Value:
        base, index = (self.evaluate(child) for child in node.children[:2])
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

    def _struct_expression(self, node: Node) -> Value:
        name, body = node.field("name"), node.field("body")
        made = self.typed(node, resolve(name.text, name) if name else "")
        for entry in body.children if body else ():
            if entry.kind == "shorthand_field_initializer":
                self.store(made, entry.children[-1].text, self._inner(entry))
            elif entry.kind == "field_initializer" and (key := entry.field("field")):
                self.store(made, key.text, self._part(entry, "value"))
        return made

    def _macro_invocation(self, node: Node) -> Value:
        name, tokens = node.children[0].text.rpartition("::")[2], node.children[-1]
        value = self._tuple_expression(tokens)
        if name in DIVERGING:
            self.dead = True
        elif name in ("assert", "debug_assert", "ensure") and value.facts.items:
            self.assume(value.facts.items[0], True)
        return value if name == "vec" else self.new(node)

    def _call_expression(self, node: Node) -> Value:
        return self.call(node)

    def _closure_expression(self, node: Node) -> Value:
        """One that is called, or given to `map` or its kin, is walked again with its arguments."""
        self.branch(node, (lambda: self.invoke(node, []), lambda: None))
        return self.new(node, Facts(closure=node))

    # Statements

    def _block(self, node: Node) -> Value:
        result, optional = None, False
        with self.scope():
            for child in node.children:
                if self.dead or child.kind == "attribute_item":
                    optional |= child.text.startswith("#[cfg(")
                elif optional and child.kind != "let_declaration":
                    # It may be compiled out, and then the statement before it is the last.
                    earlier = result if result and result.facts.library else None
                    value = self.branch(child, (partial(self.evaluate, child), lambda: None))
                    result = self.either(child, filter(None, (earlier, value)))
                    optional = False
                else:
                    result, optional = self.evaluate(child), False
        closed = not node.children or (
            node.children[-1].parts[-1:] and node.children[-1].parts[-1].kind == ";"
        )
        return self.new(node) if closed or result is None else result

    def _let_declaration(self, node: Node) -> Value:
        value, pattern, annotation = self._part(node, "value"), node.field("pattern"), node.field("type")
        if otherwise := node.field("alternative"):
            self.branch(node, (lambda: self.evaluate(otherwise), lambda: None))
        if annotation:
            value = self.inform(value, self.declared(annotation))
        if pattern:
            self.match(pattern, value, node)
        return value

    def _let_condition(self, node: Node) -> Value:
        value = self._part(node, "value")
        if pattern := node.field("pattern"):
            self.match(pattern, value)
        return self.new(node)

    def _assignment_expression(self, node: Node) -> Value:
        value = self._part(node, "right")
        if target := node.field("left"):
            self._assign(target, value)
        return self.new(node)

    def _assign(self, target: Node, value: Value) -> None:
        if target.kind == "identifier":
            self.bind(target, value)
        elif target.kind == "field_expression":
            self.store(self._part(target, "value"), target.children[-1].text, value)
        elif target.kind == "tuple_expression":
            parts = target.children
            for part, item in zip(parts, self.unpack(value, len(parts), target), strict=True):
                self._assign(part, item)
        else:
            self.escape(value)

    def _compound_assignment_expr(self, node: Node) -> Value:
        target = self._part(node, "left")
        self._part(node, "right")
        if target.facts.library == "torch":
            self.graph.write(target, node)
        elif target.node.kind == "identifier":
            self.bind(target.node, self.new(node))
        return self.new(node)

    def _if_expression(self, node: Node) -> Value:
        with self.scope() as names:  # of `if let`, which the `else` does not see
            condition = self._part(node, "condition")

        def then() -> Value:
            with self.scope(names):
                return self._part(node, "consequence")

        return self.choose(node, condition, then, node.field("alternative"))

    def _match_expression(self, node: Node) -> Value:
        subject, body = self._part(node, "value"), node.field("body")

        def arm(case: Node) -> Value:
            with self.scope():
                pattern = case.field("pattern")
                if pattern and pattern.children:
                    self.match(pattern.children[0], subject)
                    self._part(pattern, "condition")
                if pattern and pattern.text in ("true", "false"):
                    self.assume(subject, pattern.text == "true")
                if pattern and pattern.text.isdigit() and subject.facts.rank_of:
                    self.refine(subject.facts.rank_of, int(pattern.text))
                return self._part(case, "value")

        cases = [child for child in body.children if child.kind == "match_arm"] if body else []
        return self.branch(node, [partial(arm, case) for case in cases])

    def _for_expression(self, node: Node) -> Value:
        collection, pattern = self._part(node, "value"), node.field("pattern")

        def body() -> None:
            with self.scope():
                if pattern:
                    self.match(pattern, self.item(collection, pattern))
                self._part(node, "body")

        return self.loop(node, body, node.field("value"))

    def _while_expression(self, node: Node) -> Value:
        def body() -> None:
            with self.scope():
                self._part(node, "condition")
                self._part(node, "body")

        return self.loop(node, body)

    _loop_expression = _while_expression

    def _return_expression(self, node: Node) -> Value:
        self.leave(self._inner(node))
        return self.new(node)

    def _break_expression(self, node: Node) -> Value:
        self.leave(self._inner(node), loop=True)
        return self.new(node)

    _continue_expression = _break_expression

    def match(self, pattern: Node, value: Value, statement: Node | None = None) -> None:
        kind, parts = pattern.kind, [part for part in elements(pattern) if part.role != "type"]
        if kind == "self" or is_variable(pattern):
            self.bind(pattern, value, declare=True, statement=statement)
        elif kind in ("tuple_pattern", "slice_pattern"):
            open_ended = any(part.kind == "remaining_field_pattern" for part in parts)
            count = len(parts)
            items = (
                [self.item(value, part) for part in parts]
                if open_ended
                else self.unpack(value, count, pattern)
            )
            for part, item in zip(parts, items, strict=True):
                self.match(part, item, statement)
        elif kind in ("tuple_struct_pattern", "struct_pattern"):
            name = resolve(pattern.children[0].text, pattern)
            if name in ("Some", "Ok"):
                for part in parts:
                    inner = self.alias(part, value)
                    inner.fallible = False
                    self.match(part, inner)
                return
            whole = value if value.facts.type == name else self.typed(pattern, name)
            for position, part in enumerate(parts):
                key = part.field("name") if part.kind == "field_pattern" else None
                target = part.field("pattern") or key or part
                self.match(target, self.member(part, whole, key.text if key else str(position)), statement)
        elif kind == "parameter" and (inner_pattern := pattern.field("pattern")):
            self.match(inner_pattern, self.inform(value, self.declared(pattern.field("type") or pattern)))
        elif kind.endswith("_pattern"):
            for part in parts:
                self.match(part, value, statement)

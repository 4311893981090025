"""Rust functions as terms: their parameters, statements and patterns."""

from functools import partial

from kernpatch.analysis.launches.flow import Action
from kernpatch.analysis.launches.rust_expressions import RustExpressions
from kernpatch.analysis.launches.rust_types import owner, rust_type
from kernpatch.analysis.launches.terms import (
    C_SYMBOLS,
    NEVER,
    Summary,
    Term,
    number,
    operator,
    unknown,
    written,
)
from kernpatch.syntax.document import Function
from kernpatch.syntax.node import Node


def summarize(function: Function) -> Summary:
    flow = RustFlow(function)
    for node in function.parameters:
        pattern, declared = node.field("pattern"), node.field("type")
        if node.kind == "self_parameter":
            parameter = Term("parameter", "self", (), node, None, owner(node))
            flow.declare("self", parameter)
        elif pattern and declared:
            parameter = Term("parameter", pattern.text, (), declared, rust_type(declared.text), declared.text)
            flow.bind(pattern, parameter, wrap=False)
        else:
            continue
        flow.summary.parameters.append(parameter)
    if returned := function.node.field("return_type"):
        flow.summary.returns = rust_type(returned.text)
    return flow.finish(flow.read(function.body))


class RustFlow(RustExpressions):
    def on_closure_expression(self, node: Node) -> Term:
        def run() -> Term:
            if parameters := node.field("parameters"):
                for parameter in parameters.children:
                    self.bind(parameter.field("pattern") or parameter, unknown(parameter))
            return self.read(node.field("body"))

        return self.closure(node, run)

    def on_block(self, node: Node) -> Term:
        with self.scope():
            values, optional = [], False
            for child in node.children:
                if child.kind.endswith("_item"):
                    optional = child.kind == "attribute_item" and (
                        optional or child.text.startswith("#[cfg(")
                    )
                    continue
                values.append(self._optional(child) if optional else self.read(child))
                optional = False
            return NEVER if NEVER in values else values[-1] if values else unknown(node)

    def _optional(self, statement: Node) -> Term:
        """A statement under `#[cfg(..)]`."""
        value = self.conditional(statement, unknown(statement), statement, None)
        if statement.kind == "let_declaration" and (pattern := statement.field("pattern")):
            self.bind(pattern, unknown(statement))
        return value

    def on_let_declaration(self, node: Node) -> Term:
        pattern, declared, given = node.field("pattern"), node.field("type"), node.field("value")
        value = self.read(given)
        if given and (alias := self._builder(given)):
            self.forget(alias, node)
        if declared:
            value = Term("local", None, (value,), declared, rust_type(declared.text), declared.text)
        if pattern:
            self.bind(pattern, value)
        return unknown(node)

    def bind(self, pattern: Node, value: Term, wrap: bool = True) -> None:
        children = [child for child in pattern.children if child.kind != "mutable_specifier"]
        if pattern.kind in ("identifier", "shorthand_field_identifier"):
            named = Term("local", pattern.text, (value,), pattern)
            self.declare(pattern.text, named if wrap else value)
        elif pattern.kind == "tuple_pattern" and "remaining_field_pattern" not in (c.kind for c in children):
            for position, item in enumerate(part for part in pattern.parts if part.kind not in "(,)"):
                self.bind(item, Term("field", position, (value,), item))
        elif pattern.kind == "tuple_struct_pattern" and children[0].text in ("Some", "Ok") and children[1:]:
            self.bind(children[1], value)
        else:
            plain = pattern.kind in ("mut_pattern", "reference_pattern", "ref_pattern")
            for child in (child for child in children if child.role != "type"):
                if child.kind != "scoped_identifier":
                    self.bind(child, value if plain else unknown(child, child.text))

    def on_assignment_expression(self, node: Node) -> Term:
        target, symbol, value = node.children[0], node.parts[1].kind[:-1], self.inner(node)
        if symbol:
            value = operator(C_SYMBOLS.get(symbol, symbol), self.read(target), value, node=node)
        value = written(value, node.children[-1])
        while target.kind == "field_expression":
            holder, member = target.children[0], self.on_field_expression(target)
            self.summary.stores.append((owner(node) if holder.kind == "self" else None, member.data, value))
            target, value = holder, Term("with", member.data, (member.args[0], value), target)
        if target.kind in ("identifier", "self"):
            self.assign(target.text, value, target)
        else:
            for name in (
                target.find("identifier") if target.kind == "tuple_expression" else target.children[:1]
            ):
                self.forget(name.text, node)
        return unknown(node)

    on_compound_assignment_expr = on_assignment_expression

    def on_let_condition(self, node: Node) -> Term:
        subject, pattern = self.inner(node), node.children[0]
        self.bind(pattern, subject)
        return self._matches(pattern, subject)

    def on_if_expression(self, node: Node) -> Term:
        arms: list[tuple[Term | None, Action]] = []
        link: Node | None = node
        with self.scope():
            while link is not None and link.kind == "if_expression":
                arms.append(
                    (self.read(link.field("condition")), partial(self.read, link.field("consequence")))
                )
                rest = link.field("alternative")
                link = rest.children[-1] if rest and rest.children else None
            return self.branch(node, [*arms, (None, partial(self.read, link))])

    def on_match_expression(self, node: Node) -> Term:
        subject = self.read(node.field("value"))
        arms: list[tuple[Term | None, Action]] = []
        for arm in (child for child in node.children[-1].children if child.kind == "match_arm"):
            pattern = arm.field("pattern") or arm
            first = pattern.parts[0]
            test = self._matches(first, subject)
            if guard := pattern.field("condition"):
                test = operator("and", test, self.read(guard))
            arms.append((test, partial(self._arm, first, subject, arm.field("value"))))
        return self.branch(node, arms) if arms else NEVER

    def _arm(self, pattern: Node, subject: Term, body: Node | None) -> Term:
        if not pattern.text[:1].isupper() or pattern.kind != "identifier":
            self.bind(pattern, subject)
        return self.read(body)

    def _matches(self, pattern: Node, subject: Term) -> Term:
        if pattern.kind == "or_pattern":
            return operator("or", *(self._matches(child, subject) for child in pattern.children))
        if pattern.kind == "tuple_pattern":
            items = enumerate(part for part in pattern.parts if part.kind not in "(,)")
            return operator(
                "and", *(self._matches(p, Term("field", i, (subject,))) for i, p in items), number(1)
            )
        if pattern.text == "_" or (pattern.kind == "identifier" and not pattern.text[0].isupper()):
            return number(1)
        if pattern.kind == "boolean_literal":
            return subject if pattern.text == "true" else operator("not", subject)
        if pattern.kind == "tuple_struct_pattern":
            payload = pattern.children[1:]
            if pattern.children[0].kind == "scoped_identifier" and all(
                p.kind == "identifier" for p in payload
            ):
                return operator("==", subject, self.read(pattern.children[0]))
        elif pattern.kind in ("scoped_identifier", "integer_literal", "string_literal"):
            return operator("==", subject, self.read(pattern))
        return Term("method", "is", (subject, Term("name", pattern.text)))

    def on_for_expression(self, node: Node) -> Term:
        items = self.read(node.field("value"))

        def run() -> Term:
            if pattern := node.field("pattern"):
                self.bind(pattern, Term("index", None, (items, unknown(pattern)), pattern))
            self.read(node.field("condition"))
            return self.read(node.field("body"))

        return self.repeat(node, run)

    on_while_expression = on_loop_expression = on_for_expression

    def on_return_expression(self, node: Node) -> Term:
        return self.give(self.inner(node))

    def on_continue_expression(self, node: Node) -> Term:
        return NEVER

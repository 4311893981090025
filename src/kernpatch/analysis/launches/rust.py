"""Rust functions as terms: their parameters, statements and patterns, and the items that they name."""

import re
from collections.abc import Iterable
from functools import cache, partial

from kernpatch.analysis import rust
from kernpatch.analysis.host.rust import Case, cases, statements
from kernpatch.analysis.launches.flow import Action
from kernpatch.analysis.launches.names import Names
from kernpatch.analysis.launches.rust_expressions import LOADERS, RustExpressions
from kernpatch.analysis.launches.terms import (
    NEVER,
    Summary,
    Term,
    number,
    operator,
    unknown,
    written,
)
from kernpatch.analysis.scalars import RUST_SCALARS, scalar_bytes
from kernpatch.syntax.document import Document, Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project


def _typed(op: str, name: str | None, declared: Node, *values: Term) -> Term:
    return Term(op, name, values, declared, rust.data_type(declared.text), declared.text)


class RustNames(Names):
    def __init__(self, project: Project) -> None:
        super().__init__(project)
        self._item = cache(partial(rust.item, project))
        self._items = cache(partial(rust.items, project))
        self._items_in = cache(rust.items_in)
        self._constants: dict[Node, Term] = {}

    def summarize(self, function: Function) -> Summary:
        flow = RustFlow(function)
        for node in function.parameters:
            pattern, declared = node.field("pattern"), node.field("type")
            if node.kind == "self_parameter":
                parameter = Term("parameter", "self", (), node, None, rust.self_type(node))
                flow.variables.declare("self", parameter)
            elif pattern and declared:
                parameter = _typed("parameter", pattern.text, declared)
                if rust.is_variable(pattern):
                    flow.variables.declare(pattern.text, parameter)
                else:
                    flow.bind(pattern, parameter)
            else:
                continue
            flow.summary.parameters.append(parameter)
        if returned := function.node.field("return_type"):
            flow.summary.returns = rust.data_type(returned.text)
        return flow.finish(flow.read(function.body))

    def constant(self, name: Term) -> Term | None:
        if name.node is None or not (last := name.data.rpartition("::")[2]).isupper():
            return None
        item = self._item("const", name.data, name.node)
        declared = item.field("type") if item else None
        if item is None or declared is None or not re.search(r"\bstr\b|LaunchConfig|\(|^\w+$", declared.text):
            return None
        if item not in self._constants:
            value = RustFlow(None).read(item.field("value"))
            self._constants[item] = Term(
                "local", last, (value,), item.field("name"), rust.data_type(declared.text)
            )
        return self._constants[item]

    def callee(self, call: Term) -> Summary | None:
        if call.node is None:
            return None
        item = (
            self._method(call, call.node)
            if call.op == "method"
            else self._item("fn", call.args[0].data, call.node)
        )
        function = item.document.function_of(item) if item else None
        summary = self.summary(function) if function else None
        return (
            summary if summary and len(summary.parameters) == len(call.args) - (call.op == "call") else None
        )

    def _method(self, call: Term, use: Node) -> Node | None:
        """The method of the receiver's type, or the only one of that name if it is about kernels."""
        struct = self.struct_of(call.args[0])
        items = self._items_in(use.document, "fn", call.data) or self._items("fn", call.data)
        if struct is not None:
            items = [item for item in items if rust.owner(item) == struct]
        elif len(items) == 1 and not re.search(r"CudaFunc|LaunchConfig|" + "|".join(LOADERS), items[0].text):
            return None
        return items[0] if len(items) == 1 and rust.owner(items[0]) else None

    def struct_of(self, term: Term) -> str | None:
        while term.spelling is None and term.op in ("local", "with"):
            term = term.args[0]
        if term.spelling is None and term.op == "field" and (declared := self.field_type(term)):
            term = declared
        return rust.type_name(term.spelling) if term.spelling else None

    def field_type(self, field: Term) -> Term | None:
        struct = self.struct_of(field.args[0])
        item = self._item("struct", struct, field.node) if struct and field.node else None
        declared = rust.fields(item).get(str(field.data)) if item else None
        return _typed("type", None, declared) if declared else None

    def stored(self, field: Term) -> list[Term]:
        if field.op != "field" or not isinstance(field.data, str):
            return []
        struct = self.struct_of(field.args[0])
        stores = [
            (holder, value)
            for document in self.project.documents("rust", *LOADERS, "CudaFunction")
            for scope in self.scopes(document, field.data)
            for holder, name, value in scope.stores
            if name == field.data and (struct is None or holder in (struct, None))
        ]
        return [value for _, value in stores] if len({holder for holder, _ in stores} - {None}) <= 1 else []

    def may_call(self, function: Function) -> Iterable[Document]:
        return super().may_call(function) if rust.is_public(function.node) else [function.node.document]

    def size_of(self, named: Term) -> int | None:
        return scalar_bytes(RUST_SCALARS.get(named.data.rpartition("::")[2]))


class RustFlow(RustExpressions):
    def on_closure_expression(self, node: Node) -> Term:
        return self.closure(node)

    def on_block(self, node: Node) -> Term:
        with self.variables.scope():
            values = [self._optional(s) if optional else self.read(s) for s, optional in statements(node)]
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
            value = _typed("local", None, declared, value)
        if pattern:
            self.bind(pattern, value)
        return unknown(node)

    def on_assignment_expression(self, node: Node) -> Term:
        target, symbol, value = node.children[0], node.parts[1].kind[:-1], self.inner(node)
        if symbol:
            value = self.binary(node, symbol, self.read(target), value)
        value = written(value, node.children[-1])
        while target.kind == "field_expression":
            holder, member = target.children[0], self.on_field_expression(target)
            self.summary.stores.append(
                (rust.self_type(node) if holder.kind == "self" else None, member.data, value)
            )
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

    def on_match_expression(self, node: Node) -> Term:
        subject = self.part(node, "value")
        arms = [self._case(case, subject) for case in cases(node)]
        return self.branch(node, arms) if arms else NEVER

    def _case(self, case: Case, subject: Term) -> tuple[Term, Action]:
        """A condition and its code, which alone sees the variables that the pattern binds."""
        with self.variables.scope() as names:
            self.bind(case.pattern, subject)
            matches = self._matches(case.pattern, subject)
            condition = operator("and", matches, self.read(case.guard)) if case.guard else matches

        def run() -> Term:
            with self.variables.scope(names):
                return self.part(case.node, "value")

        return condition, run

    def _matches(self, pattern: Node, subject: Term) -> Term:
        if pattern.kind == "or_pattern":
            return operator("or", *(self._matches(child, subject) for child in pattern.children))
        if pattern.kind == "tuple_pattern":
            items = enumerate(rust.elements(pattern))
            return operator(
                "and", *(self._matches(p, Term("field", i, (subject,))) for i, p in items), number(1)
            )
        if pattern.text == "_" or rust.is_variable(pattern):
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

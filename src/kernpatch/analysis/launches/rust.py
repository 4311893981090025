"""Rust functions as terms: their parameters, statements and patterns, and the items that they name."""

import posixpath
import re
from collections.abc import Iterable
from functools import cache, partial

from kernpatch.analysis import rust
from kernpatch.analysis.host.rust import Case, cases, statements
from kernpatch.analysis.kernels import find_kernels
from kernpatch.analysis.launches.flow import Action
from kernpatch.analysis.launches.names import Names
from kernpatch.analysis.launches.rust_builders import LAUNCHERS, as_builder, is_builder
from kernpatch.analysis.launches.rust_choices import instances, member, one_of, trait_of
from kernpatch.analysis.launches.rust_expressions import LOADERS, RustExpressions
from kernpatch.analysis.launches.terms import (
    NEVER,
    Summary,
    Term,
    bare,
    number,
    operator,
    unknown,
    written,
)
from kernpatch.analysis.rust_macros import Use, uses
from kernpatch.analysis.scalars import RUST_SCALARS, DataType, scalar_bytes
from kernpatch.syntax.document import Document, Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project
from kernpatch.syntax.tokens import word_set

_ABOUT_KERNELS = ("CudaFunc", "LaunchConfig", "LaunchArgs", "launch_builder", *LOADERS)
# Methods that libraries have too, so that the name alone does not show whose one is called.
_COMMON = word_set("get get_mut insert remove load push call run new") | {*LAUNCHERS}


def _typed(op: str, name: str | None, declared: Node, *values: Term) -> Term:
    return Term(op, name, values, declared, rust.data_type(declared.text), declared.text)


class RustNames(Names):
    def __init__(self, project: Project) -> None:
        super().__init__(project)
        self._item = cache(partial(rust.item, project))
        self._items = cache(partial(rust.items, project))
        self._items_in = cache(rust.items_in)
        self._constants: dict[tuple[Node, str], Term | None] = {}
        self._methods = cache(self._methods_named)
        self._instances = cache(lambda trait: list(instances(project, trait)))
        self._trait = cache(partial(trait_of, project))
        self._callees: dict[Term, Summary | None] = {}

    def summarize(self, function: Function) -> Summary:
        flow = RustFlow(function, self.project)
        generics = function.node.field("type_parameters")
        for node in (it for it in (generics.children if generics else ()) if "lifetime" not in it.kind):
            name, declared = node.field("name") or node, node.field("type")
            constant = (
                _typed("parameter", name.text, declared)
                if declared and node.kind == "const_parameter"
                else None
            )
            flow.summary.template.append(constant or Term("parameter", name.text, (), node))
            if constant:
                flow.variables.declare(name.text, constant)
        for node in function.parameters:
            pattern, declared = node.field("pattern"), node.field("type")
            if node.kind == "self_parameter":
                parameter = Term("parameter", "self", (), node, None, rust.self_type(node))
                flow.variables.declare("self", parameter)
            elif pattern and declared:
                parameter = _typed("parameter", pattern.text, declared)
                if rust.is_variable(pattern):
                    flow.variables.declare(pattern.text, as_builder(parameter, pattern.text, function.body))
                else:
                    flow.bind(pattern, parameter)
            else:
                continue
            flow.summary.parameters.append(parameter)
        if returned := function.node.field("return_type"):
            flow.summary.returns = rust.data_type(returned.text)
            flow.summary.gives_kernel = bool(re.search(r"Func|Kernel|LaunchArgs", returned.text))
        return flow.finish(flow.read(function.body))

    def constant(self, name: Term) -> Term | None:
        if name.node and name.data.startswith("$") and (rule := name.node.enclosing("macro_rule")):
            return self._of_macro(rule, name.data)
        if name.node is None or not (last := name.data.rpartition("::")[2]).isupper():
            return None
        if re.match(r"<|(?:Self|[A-Z]\w*)::", name.data) and (trait := self._trait(last, name.node)):
            return self._of_trait(trait, last, name.node)
        item = self._item("const", name.data, name.node)
        declared = item.field("type") if item else None
        if item is None or declared is None or not re.search(r"\bstr\b|LaunchConfig|\(|^\w+$", declared.text):
            return None
        if (item, last) not in self._constants:
            self._constants[item, last] = self._value(item, None)
        return self._constants[item, last]

    def _value(self, item: Node, use: Use | None) -> Term:
        flow, name, declared = RustFlow(None, self.project), item.field("name"), item.field("type")
        if use:
            flow.enter(use)
        kind = rust.data_type(declared.text) if declared else None
        return Term("local", name and name.text, (flow.read(item.field("value")),), name, kind)

    def _of_trait(self, trait: Node, name: str, place: Node) -> Term | None:
        """What any `impl` gives the constant, or only the one around `Self::NAME`."""
        found = self._instances(trait)
        own = [it for it in found if it[0].document is place.document and it[0].contains(place)]
        owner, found = (own[0][0], own) if own and place.text.startswith("Self") else (trait, found)
        if (owner, name) not in self._constants:
            items = [(member(block, name) or member(trait, name), use) for block, use in found]
            values = [self._value(item, use) for item, use in items if item]
            self._constants[owner, name] = one_of(owner, values) if values else None
        return self._constants[owner, name]

    def _of_macro(self, rule: Node, name: str) -> Term | None:
        """What any use gives a metavariable, for a function that the macro defines."""
        if (rule, name) not in self._constants:
            nodes = [use.given.get(name, ()) for use in uses(self.project, rule)]
            values = [
                Term("text", it[0].text, (), it[0])
                if it[0].kind == "identifier" and f"stringify!({name})" in rule.text
                else RustFlow(None, self.project).read(it[0])
                for it in nodes
                if len(it) == 1 and it[0]
            ]
            texts = len(values) == len(nodes) and any(it.op in ("text", "concat") for it in values)
            self._constants[rule, name] = one_of(rule, values) if texts else None
        return self._constants[rule, name]

    def callee(self, call: Term) -> Summary | None:
        if call not in self._callees:
            self._callees[call] = self._callee(call)
        return self._callees[call]

    def _callee(self, call: Term) -> Summary | None:
        if call.node is None or (call.op == "call" and call.args[0].op != "name"):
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

    def _methods_named(self, name: str) -> list[Node]:
        """Of a common name, only those in files about kernels."""
        paths = rust.files_defining(self.project, "fn", name)
        near = {source.path for source in self.project.sources(*_ABOUT_KERNELS)}.intersection(paths)
        documents = filter(None, map(self.project.document, sorted(near)))
        items = self._items("fn", name) or [
            it for each in documents for it in self._items_in(each, "fn", name)
        ]
        return [item for item in items if item.kind == "function_item" and rust.owner(item)]

    def _method(self, call: Term, use: Node) -> Node | None:
        """The method of the receiver's type. If that is not known, the only one that is about kernels."""
        own = [item for item in self._items_in(use.document, "fn", call.data) if rust.owner(item)]
        items = list(dict.fromkeys((*own, *self._methods(call.data))))
        if items and (struct := self.struct_of(call.args[0])):
            items = [item for item in items if rust.owner(item) == struct]
            items = [item for item in items if item in own] or items
            return items[0] if len(items) == 1 else None
        items = [it for it in items if len(rust.elements(it.fields("parameters")[0])) == len(call.args)]
        about = [item for item in items if any(word in item.text for word in _ABOUT_KERNELS)]
        if (
            len(about) == 1
            and len(own or items) == 1
            and about[0] in (own or items)
            and call.data not in _COMMON
        ):
            return about[0]
        found = about or items
        return found[0] if len(found) == 1 and any(map(self._names_kernel, call.args[1:])) else None

    def _names_kernel(self, term: Term) -> bool:
        while term.op in ("local", "cast"):
            term = term.args[0]
        is_word = term.op == "text" and term.data.isidentifier()
        return is_word and any(kernel.extern_c for kernel in find_kernels(self.project, term.data))

    def struct_of(self, term: Term) -> str | None:
        while term.spelling is None and term.op in ("local", "with"):
            term = term.args[0]
        if term.spelling is None and term.op == "field" and (declared := self.field_type(term)):
            term = declared
        if term.spelling is None and term.op in ("call", "method"):
            summary = self.callee(term)
            return rust.result_type(summary.function.node) if summary and summary.function else None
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
            (holder, each)
            for document in self.project.documents("rust", *LOADERS, "CudaFunction")
            for scope in self.scopes(document, field.data)
            for holder, name, value in scope.stores
            if name == field.data and (struct is None or holder in (struct, None))
            for each in self._as_called(scope, holder, field) or [value]
        ]
        return [value for _, value in stores] if len({holder for holder, _ in stores} - {None}) <= 1 else []

    def _as_called(self, scope: Summary, struct: str | None, field: Term) -> list[Term]:
        """The field as each caller makes it, if `scope` is a constructor that is told a name or a kernel."""
        function = scope.function
        makes = function and _is_told(function) and struct and rust.result_type(function.node) == struct
        return [Term("field", field.data, (call,)) for _, call, _ in (self.callers(scope) if makes else ())]

    def entries(self, key: str) -> list[Term]:
        return [
            call.args[2]
            for document in self.project.documents("rust", f'"{key}"')
            for scope in self.scopes(document, "insert")
            for name, call, _ in scope.calls
            if name == "insert" and len(call.args) == 3 and _is_text(call.args[1], key)
            if bare(call.args[2]).op == "handle"
        ]

    def call_words(self, function: Function, document: Document) -> list[str]:
        struct, is_method = (
            rust.owner(function.node),
            "self_parameter" in (it.kind for it in function.parameters),
        )
        if struct is None or is_method:
            return [function.name]
        return [f"{struct}::", *[f"Self::{function.name}"] * (document is function.node.document)]

    def may_call(self, function: Function) -> Iterable[Document]:
        """One that is told a kernel is also looked for below its module, and anywhere if it is a trait's."""
        node, found = function.node, super().may_call(function)
        if not rust.is_public(node) and not _is_told(function):
            return [node.document]
        if rust.is_public(node) or any(
            it.field("trait") for it in node.ancestors() if it.kind == "impl_item"
        ):
            return found
        folder = posixpath.dirname(node.document.path)
        below = (
            it for it in found if it.path.startswith(folder) and not it.find_words(f"fn {function.name}")
        )
        return [node.document, *below]

    def result_type(self, call: Term) -> DataType | None:
        """The number on which all the project's methods of this name agree. A single word may be a library's."""
        items = self._items("fn", call.data) if "_" in call.data and len(call.args) == 1 else []
        kinds = {RUST_SCALARS.get(rust.returns(item)) for item in items}
        scalar = kinds.pop() if len(kinds) == 1 else None
        return DataType(scalar) if scalar else None

    def size_of(self, named: Term) -> int | None:
        return scalar_bytes(RUST_SCALARS.get(named.data.rpartition("::")[2]))


def _is_told(function: Function) -> bool:
    """Whether a parameter may be a kernel or its name."""
    return any(re.search(r"\bstr\b|String|CudaFunc", it.text) for it in function.parameters)


def _is_text(term: Term, text: str) -> bool:
    while term.op in ("local", "cast"):
        term = term.args[0]
    return term.op == "text" and term.data == text


class RustFlow(RustExpressions):
    def on_closure_expression(self, node: Node) -> Term:
        names = [name.text for it in self.closure_parameters(node) for name in it.find("identifier")]
        builder = as_builder(Term("parameter", "builder"), names[0], node) if len(names) == 1 else NEVER
        ends: list[Term] = []

        def run() -> Term:
            ends.append(self.run_closure(node, [builder] if is_builder(builder) else []))
            ends.append(self.variables[names[0]] if is_builder(builder) else NEVER)
            return ends[0]

        value = self.closure(node, run)
        if "return" in node.text:
            return value
        return Term("closure", builder.args[0] if builder.args else None, tuple(ends), node)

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
        if given and (alias := self.builder(given)):
            self.forget(alias, node)
        if declared:
            value = _typed("local", None, declared, value)
        if pattern and pattern.kind == "identifier" and node.parent and bare(value).op in ("call", "method"):
            value = as_builder(value, pattern.text, node.parent)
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

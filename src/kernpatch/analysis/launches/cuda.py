"""C++ host functions as terms: their parameters and statements."""

import re
from collections.abc import Iterator
from functools import partial

from kernpatch.analysis.declarations import Variable, declared
from kernpatch.analysis.expressions import arguments, callee
from kernpatch.analysis.host.cuda import declared_name
from kernpatch.analysis.launches.cuda_expressions import CudaExpressions, c_class
from kernpatch.analysis.launches.flow import Action
from kernpatch.analysis.launches.terms import (
    NEVER,
    Fact,
    Summary,
    Term,
    any_of,
    dim3,
    number,
    operator,
    record,
    unknown,
)
from kernpatch.analysis.macros import Unit
from kernpatch.analysis.scalars import c_base, c_type
from kernpatch.syntax.document import Function, Macro
from kernpatch.syntax.node import Node

_MAY_BE_METHOD = re.compile(r"(?:this\s*->\s*)?(?!assert\b)[a-z_A-Z]*[a-z]\w*\s*[(<]")


def summarize(unit: Unit, function: Function) -> Summary:
    flow = CudaFlow(unit, function)
    summary = flow.summary
    for node in function.template:
        words = re.findall(r"\w+", node.text.partition("=")[0])
        summary.template.append(Term("parameter", words[-1] if words else "", (), node))
    for node in function.parameters:
        variable = next(iter(declared(node)), None)
        name, spelling = variable.node if variable else None, spelled_type(node, variable)
        parameter = Term("parameter", name.text if name else "", (), name, c_type(spelling), spelling)
        summary.parameters.append(parameter)
        summary.pack = parameter if node.kind == "variadic_parameter_declaration" else None
        if default := node.field("default_value"):
            summary.defaults[parameter] = flow.read(default)
    for parameter in (*summary.template, *summary.parameters):
        flow.variables.declare(parameter.data, parameter)
    if function.node.field("type") is None:
        return flow.finish(_constructed(flow, function))
    flow.sequence(function.body.children)
    return flow.finish(NEVER)


def _constructed(flow: "CudaFlow", function: Function) -> Term:
    """The members that a constructor's initialisers and assignments set."""
    body, parts = function.body, function.node.children
    values = {
        member.children[0].text: flow.read(given[0])
        for member in (it for part in parts for it in part.children if it.kind == "field_initializer")
        if len(given := member.children[-1].children) == 1
    }
    calls = (
        it for it in body.find("call_expression") if it.parent and it.parent.kind == "expression_statement"
    )
    if re.search(r"\breturn\b|\bthis\b(?!\s*->)", body.text) or any(
        map(_MAY_BE_METHOD.match, (it.text for it in calls))
    ):
        flow.sequence(body.children)
        in_body = set(re.findall(r"\w+", body.text))
        values = {name: value for name, value in values.items() if name not in in_body}
    else:
        local = {*flow.variables, *(it.name for node in body.find("declaration") for it in declared(node))}
        names = [*values, *re.findall(r"\bthis\s*->\s*(\w+)", body.text)]
        names += [name for name in flow.changed_in(body) if name not in local and name != "this"]
        flow.members = {name: f"this->{name}" if name in local else name for name in names}
        for name, variable in flow.members.items():
            flow.variables.declare(variable, values.get(name) or unknown(body, name))
        flow.sequence(body.children)
        values = {name: flow.variables[variable] for name, variable in flow.members.items()}
    return record(list(values.values()), None, list(values)) if values else NEVER


def summarize_macro(unit: Unit, macro: Macro) -> Summary:
    flow = CudaFlow(unit, None)
    for name in macro.parameters or ():
        flow.summary.parameters.append(Term("parameter", name))
        flow.variables.declare(name, flow.summary.parameters[-1])
    return flow.finish(flow.read(macro.body))


def spelled_type(declaration: Node, variable: Variable | None) -> str:
    """The type of one of a declaration's variables, without qualifiers."""
    base = declaration.field("type")
    marks = (
        "*" * variable.pointers + "&" * variable.reference + "[]" * len(variable.dimensions)
        if variable
        else ""
    )
    return (base.text if base else "") + marks


class CudaFlow(CudaExpressions):
    _switch: tuple[Node, Term] | None = None  # whose cases a macro makes, with what it tests

    def changed_in(self, node: Node) -> Iterator[str]:
        for found in node.find("assignment_expression", "update_expression"):
            target = found.children[0]
            if target.kind == "identifier":
                yield target.text
            elif holder := re.match(r"(\w+)\s*(?:\.|->)", target.text):
                yield holder[1]

    def on_lambda_expression(self, node: Node) -> Term:
        if "__device__" not in node.text.partition("{")[0]:
            return self.closure(node)
        # To a kernel it is a struct of what it captures.
        names = [it for it in dict.fromkeys(re.findall(r"(?<![.\w])\w+", node.text)) if it in self.variables]
        return record([self.variables[it] for it in names], node, names)

    def on_compound_statement(self, node: Node) -> Term:
        with self.variables.scope():
            return self.sequence(node.children)

    on_macro_body = on_compound_statement

    def initialize(self, variable: Variable) -> None:
        name, spelling = variable.node, spelled_type(variable.declaration, variable)
        value = self.initial(variable.declarator, spelling, name)
        if variable.is_mutable_reference and variable.value and c_type(c_base(spelling.rstrip("&"))):
            self.obscure(variable.value.text, name.text, name)  # the number may change under its other name
        self.variables.declare(
            name.text, Term("local", name.text, (value,), name, c_type(spelling), spelling)
        )

    def unpacked(self, whole: Term, place: int, name: Node) -> Term:
        return Term("field", place, (whole,), name)

    def initial(self, declarator: Node, spelling: str, name: Node) -> Term:
        """The value with which a variable starts."""
        given = declarator.field("value") or declarator.field("parameters")
        if given is None:
            items = []
        elif given.kind == "parameter_list":  # `dim3 grid(n, m);` read as a function's declaration
            items = [self.on_type_descriptor(item) for item in given.children]
        elif given.kind == "argument_list" or (given.kind == "initializer_list" and "[" not in spelling):
            items = self._arguments(given.children)
        else:
            return dim3([self.read(given)]) if c_base(spelling) == "dim3" else self.read(given)
        if spelling.strip() == "dim3":
            return dim3(items, given)
        if c_type(spelling) and len(items) == 1:
            return items[0]
        if given is None:
            return unknown(name, name.text)
        if c_class(spelling) == "cudaLaunchConfig_t" and re.fullmatch(r"\{\s*0?\s*\}", given.text):
            return Term("with", "dynamicSmemBytes", (unknown(name, name.text), number(0)), given)
        return Term("call", None, (Term("name", c_class(spelling), (), name), *items), given)

    def on_enum_specifier(self, node: Node) -> Term:
        value = number(-1)
        for member in node.find("enumerator"):
            given, name = member.field("value"), member.children[0]
            value = self.read(given) if given else operator("+", value, number(1))
            self.variables.declare(name.text, Term("local", name.text, (value,), name))
        return unknown(node)

    def on_alias_declaration(self, node: Node) -> Term:
        self.variables.declare(node.children[0].text, self.part(node, "type"))
        return unknown(node)

    def on_type_definition(self, node: Node) -> Term:
        base, name = node.field("type"), node.field("declarator")
        if base and name and name.kind == "type_identifier":
            self.variables.declare(name.text, self.on_type_descriptor(base))
        return unknown(node)

    def on_assignment_expression(self, node: Node) -> Term:
        target, symbol, value = node.children[0], node.parts[1].kind[:-1], self.part(node, "right")
        if symbol:
            value = self.binary(node, symbol, self.read(target), value)
        return self._store(target, value)

    def on_update_expression(self, node: Node) -> Term:
        symbol = "+" if "++" in (part.kind for part in node.parts) else "-"
        return self._store(node.children[0], operator(symbol, self.inner(node), number(1)))

    def _store(self, target: Node, value: Term) -> Term:
        if target.kind == "identifier":
            old = self.variables.get(target.text)
            is_dim3 = old is not None and c_base(old.spelling or "") == "dim3"
            self.assign(target.text, dim3([value]) if is_dim3 else value, target)
        elif member := self.member(target):
            self.assign(member, value, target)
        elif target.kind == "field_expression":
            holder = target.children[0]
            self._store(holder, Term("with", target.children[-1].text, (self.read(holder), value), target))
        elif callee(target) in ("tie", "std::tie"):
            for place, part in enumerate(arguments(target)):
                self._store(part, Term("field", place, (value,), part))
        elif target.kind == "subscript_expression":
            holder, index = target.children[0], self.inner(target)
            if holder.kind == "identifier":
                self.forget(holder.text, target)
            elif index.op == "number":
                self._store(holder, Term("with", index.data, (self.read(holder), value), target))
            else:
                self._store(holder, unknown(target, holder.text))
        return value

    def on_condition_clause(self, node: Node) -> Term:
        return self.sequence(node.children)

    def on_switch_statement(self, node: Node) -> Term:
        subject, body = self.part(node, "condition"), node.field("body")
        parts = body.children if body else []
        arms: list[tuple[Term | None, Action]] = []
        default: Action = partial(unknown, node)
        labels: list[Term | None] = []
        for index, case in enumerate(parts):
            if case.kind != "case_statement":  # such as a macro that makes a `case`
                arms.append((unknown(case), partial(self._made_by_macro, node, subject, case)))
                continue
            label = case.field("value")
            labels.append(operator("==", subject, self.read(label)) if label else None)
            if len(case.children) > (label is not None) or index == len(parts) - 1:
                if None in labels:
                    default = partial(self._case, case)
                else:
                    arms.append((any_of([label for label in labels if label]), partial(self._case, case)))
                labels = []
        return self.branch(node, [*arms, (None, default)])

    def _case(self, case: Node) -> Term:
        return self.sequence(child for child in case.children if child.role != "value")

    def _made_by_macro(self, switch: Node, subject: Term, use: Node) -> Term:
        outer, self._switch = self._switch, (switch, subject)
        value = self.read(use)
        self._switch = outer
        return value

    def on_case_statement(self, case: Node) -> Term:
        """In a macro. Its label says all that the switch does, which could not be known outside."""
        label, beside = case.field("value"), case.parent.children if case.parent else []
        shares = any(it.kind == case.kind and len(it.children) < 2 for it in beside)
        if self._switch and label and not shares:
            switch, subject = self._switch
            own = Fact(operator("==", subject, self.read(label)), "branch", switch)
            self.facts = [*(it for it in self.facts if it.node != switch), own]
        return self._case(case)

    def on_for_statement(self, node: Node) -> Term:
        with self.variables.scope():
            self.part(node, "initializer")
            name = declared_name(node) if node.kind == "for_range_loop" else None
            if name:
                self.variables.declare(
                    name.text, Term("index", None, (self.part(node, "right"), unknown(name)))
                )
            return self.repeat(node, partial(self._loop, node))

    on_for_range_loop = on_while_statement = on_for_statement

    def _loop(self, node: Node) -> Term:
        if condition := node.field("condition"):
            self.facts.append(Fact(self.read(condition), "branch", node))
        return self.part(node, "body")

    def on_do_statement(self, node: Node) -> Term:
        condition = node.field("condition")
        if condition and condition.text.strip("() ") in ("0", "false"):
            return self.part(node, "body")
        return self.repeat(node, partial(self.read, node.field("body")))

    def on_throw_statement(self, node: Node) -> Term:
        return NEVER

    on_continue_statement = on_throw_statement

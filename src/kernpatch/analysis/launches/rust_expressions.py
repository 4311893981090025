"""Rust expressions as terms: values, calls, and the builders and handles of cudarc."""

import re
from collections.abc import Iterator

from kernpatch.analysis import rust
from kernpatch.analysis.host.rust import (
    ASSERTS,
    ON_ERROR,
    SAME,
    UNWRAPS,
    RustWalk,
    initializers,
    macro_name,
    wraps,
)
from kernpatch.analysis.launches.flow import Flow
from kernpatch.analysis.launches.terms import (
    NEVER,
    Fact,
    Term,
    bare,
    choice,
    configuration,
    number,
    operator,
    record,
    unknown,
    written,
)
from kernpatch.analysis.scalars import RUST_SCALARS, DataType
from kernpatch.syntax.node import Node

# The position of the kernel's name, that of its module, and the number of arguments.
LOADERS = {
    "load_function": (0, None, 1),
    "get_func": (1, 0, 2),
    "get_or_load_func": (0, 1, 2),
    "get_or_load_custom_func": (0, None, 3),
}
# The number of arguments in the form that takes a tuple.
LAUNCHERS = {"launch": 2, "launch_cooperative": 2, "launch_on_stream": 3, "launch_cooperative_on_stream": 3}
_PUSHES = ("arg", "record_kernel_launch")
_TRANSPARENT = UNWRAPS | ON_ERROR | SAME | {"copied", "as_str", "to_string"}


def _is_builder(term: Term) -> bool:
    while term.op in ("local", "if"):
        term = term.args[-1]
    return term.op in ("builder", "push")


def _unpushed(builder: Term, done: dict[Term, Term]) -> Term:
    """The builder as it was made, so that choices among arguments are not taken for choices among kernels."""
    while builder.op == "push" or (builder.op == "local" and _is_builder(builder)):
        builder = builder.args[0]
    if builder.op == "if" and builder not in done:
        done[builder] = choice(
            builder.args[0], _unpushed(builder.args[1], done), _unpushed(builder.args[2], done)
        )
    return done.get(builder, builder)


class RustExpressions(Flow, RustWalk[Term]):
    def changed_in(self, node: Node) -> Iterator[str]:
        for found in node.find(*rust.ASSIGNMENTS):
            yield found.children[0].text.partition(".")[0]
        if builders := {name for name, value in self.variables.items() if _is_builder(value)}:
            yield from (name.text for name in node.find("identifier") if name.text in builders)

    def forget(self, name: str, node: Node) -> None:
        if name in self.variables and _is_builder(self.variables[name]):
            self.variables.put(name, Term("push", None, (self.variables[name], Term("many"))))
        else:
            super().forget(name, node)

    # Values

    def on_boolean_literal(self, node: Node) -> Term:
        return number(int(node.text == "true"), node, "bool")

    def on_string_literal(self, node: Node) -> Term:
        return Term("text", node.text.lstrip("r").strip("#")[1:-1], (), node)

    on_raw_string_literal = on_string_literal

    def on_identifier(self, node: Node) -> Term:
        value = self.variables.get(node.text)
        if value is not None and _is_builder(value):  # it goes where its pushes are not seen
            self.forget(node.text, node)
        return value or Term("name", node.text, (), node)

    on_self = on_identifier

    def on_scoped_identifier(self, node: Node) -> Term:
        text = re.sub(r"\s", "", node.text)
        if (limit := re.fullmatch(r"([iu])(\d+)::MAX", text)) and limit[2] != "128":
            return number(2 ** (int(limit[2]) - (limit[1] == "i")) - 1, node, limit[1] + limit[2])
        return Term("name", text, (), node)

    def on_reference_expression(self, node: Node) -> Term:
        value, target = self.inner(node), node.children[-1]
        held = self.variables.get(target.text) if node.children[0].kind == "mutable_specifier" else None
        if held is not None and bare(held).op in ("number", "operator", "cast", "record"):
            self.forget(target.text, node)
        return value

    def on_type_cast_expression(self, node: Node) -> Term:
        spelling = node.children[-1].text
        return Term("cast", None, (self.part(node, "value"),), node, rust.data_type(spelling), spelling)

    def on_try_expression(self, node: Node) -> Term:
        return self.inner(node)

    def on_field_expression(self, node: Node) -> Term:
        name = node.children[-1].text
        return Term("field", int(name) if name.isdigit() else name, (self.part(node, "value"),), node)

    def on_index_expression(self, node: Node) -> Term:
        return Term("index", None, (self.read(node.children[0]), self.inner(node)), node)

    def on_tuple_expression(self, node: Node) -> Term:
        return record([written(self.read(child), child) for child in rust.elements(node)], node)

    on_unit_expression = on_tuple_expression

    def on_array_expression(self, node: Node) -> Term:
        items = tuple(self.read(child) for child in node.children)
        return unknown(node) if node.field("length") else Term("array", None, items, node)

    def on_struct_expression(self, node: Node) -> Term:
        spelled = rust.type_name(node.children[0].text)
        struct = rust.self_type(node) if spelled == "Self" else spelled
        result, members = unknown(node), []
        for name, given in initializers(node):
            if name is None:
                result = self.read(given)
            else:
                members.append((name, written(self.read(given), given)))
        for name, value in members:
            self.summary.stores.append((struct, name, value))
            result = Term("with", name, (result, value), node)
        return Term("local", None, (result,), node, None, struct)

    # Calls

    def on_call_expression(self, node: Node) -> Term:
        (function, generics), nodes = rust.callee(node), rust.elements(node.parts[-1])
        types = tuple(Term("type", child.text, (), child) for child in generics.children) if generics else ()
        if call := rust.method_call(node):
            return self._method(call, types)
        path = re.sub(r"\s", "", function.text)
        arguments, (scope, _, name) = [self.read(argument) for argument in nodes], path.rpartition("::")
        if name == "Err":
            return NEVER
        if name == "size_of" and types:
            return Term("sizeof", None, types[:1], node, DataType("u64"))
        if len(arguments) == 1:
            if wraps(path) or path == "String::from":
                return arguments[0]
            if name == "for_num_elems":
                grid = record([operator("ceil_div", arguments[0], number(1024)), number(1), number(1)])
                return configuration(grid, record([number(1024), number(1), number(1)]), number(0, node))
            if name == "kernel_name" and types:  # candle appends the element type
                suffix = Term("text", types[0].data) if types[0].data in RUST_SCALARS else unknown(node)
                return Term("concat", None, (arguments[0], Term("text", "_"), suffix), node)
            if name in ("from", "try_from", "from_f32", "from_f64") and scope:
                return Term("cast", None, (arguments[0],), node, rust.data_type(scope), scope)
        return self.called(name, Term("call", None, (Term("name", path, types, function), *arguments), node))

    def _method(self, method: rust.MethodCall, types: tuple[Term, ...]) -> Term:
        node, receiver, name, nodes = method.node, method.receiver, method.name.text, method.arguments
        if name == "builder_arg" and len(nodes) == 1 and self._builder(nodes[0]):  # candle: pushes one
            return self._push(self._builder(nodes[0]), written(unknown(receiver, receiver.text), receiver))
        if name in (*_PUSHES, *LAUNCHERS) and len(nodes) == 1:
            return self._chain(node, receiver, name, nodes[0])
        subject = self.read(receiver)
        arguments = [self.read(argument) for argument in nodes]
        if name in _TRANSPARENT:
            return subject
        if name in ("into", "try_into") and not nodes:
            return Term("cast", None, (subject,), node)
        if name in LOADERS and len(nodes) == LOADERS[name][2]:
            position, module, _ = LOADERS[name]
            parts = (arguments[position], unknown(node) if module is None else arguments[module])
            self.summary.loads.append(Term("handle", None, parts, node))
            return self.summary.loads[-1]
        if name == "load_ptx" and len(nodes) == 3:
            listed = bare(arguments[2])
            for kernel in listed.args if listed.op == "array" else ():
                self.summary.loads.append(Term("handle", None, (kernel, arguments[1]), node))
        if (name, len(nodes)) in (("launch_builder", 1), ("builder", 0)):
            return Term("builder", receiver if nodes else None, (arguments[0] if nodes else subject,), node)
        if LAUNCHERS.get(name) == len(nodes):
            stream = nodes[0] if len(nodes) == 3 else None
            return self.launch(node, "cudarc-tuple", subject, arguments[-2], arguments[-1], stream)
        call = Term("method", name, (subject, *arguments), node)
        if types and name in ("alloc", "alloc_zeros", "null", "as_cuda_slice", "as_cuda_slice_mut"):
            call.type = DataType(RUST_SCALARS.get(types[0].data.rpartition("::")[2]), True)
        return self.called(name, call)

    def _builder(self, node: Node) -> str:
        """The variable whose builder `node` is, through `&mut` and calls of `arg`; empty if none."""
        while node.kind != "identifier":
            if node.kind in ("reference_expression", "parenthesized_expression"):
                node = node.children[-1]
            elif push := _as_push(node):
                node = push.receiver
            else:
                return ""
        return node.text if node.text in self.variables and _is_builder(self.variables[node.text]) else ""

    def _chain(self, node: Node, receiver: Node, name: str, argument: Node) -> Term:
        """`builder.arg(a).arg(b).launch(config)`, read from its start so that long chains need no depth."""
        steps = [(name, argument)]
        while push := _as_push(receiver):
            steps.append((push.name.text, push.arguments[0]))
            receiver = push.receiver
        variable = self._builder(receiver)
        builder = self.variables[variable] if variable else self.read(receiver)
        for step, given in reversed(steps):
            if step == "arg":
                builder = Term("push", None, (builder, self._pushed(given)), node)
        if variable:
            self.variables.put(variable, builder)
        if name not in LAUNCHERS:
            return builder
        kernel = _unpushed(builder, {})
        stream = kernel.data if kernel.op == "builder" else None
        return self.launch(node, "cudarc-builder", kernel, self.read(argument), builder, stream)

    def _push(self, variable: str, argument: Term) -> Term:
        self.variables.put(variable, Term("push", None, (self.variables[variable], argument)))
        return unknown(argument.node)

    def _pushed(self, node: Node) -> Term:
        while node.kind == "reference_expression":
            node = node.children[-1]
        return written(self.read(node), node)

    def on_macro_invocation(self, node: Node) -> Term:
        name, nodes = macro_name(node), node.children[-1].children
        if name in ("builder_arg", "barg") and nodes and (variable := self._builder(nodes[0])):
            commas = sum(part.kind == "," for part in node.children[-1].parts[:-2])
            for argument in nodes[1:]:
                self._push(variable, self._pushed(argument) if commas == len(nodes) - 1 else Term("many"))
            return unknown(node)
        values = [self.read(argument) for argument in nodes]
        if name in rust.DIVERGING:
            return NEVER
        if name in ASSERTS and values:
            self.facts.append(Fact(values[0], "assert", node))
        elif name in ("assert_eq", "debug_assert_eq", "assert_ne") and len(values) > 1:
            self.facts.append(Fact(operator("!=" if "_ne" in name else "==", *values[:2]), "assert", node))
        elif name == "format" and values and values[0].op == "text":
            return self._format(values[0], values[1:])
        return unknown(node)

    def _format(self, template: Term, values: list[Term]) -> Term:
        parts, rest = [], iter(values)
        for index, piece in enumerate(re.split(r"\{([^{}]*)\}", template.data)):
            if index % 2 == 0:
                parts.append(Term("text", piece, (), template.node))
            else:
                value = self.variables.get(piece) if piece else next(rest, None)
                parts.append(value or unknown(template.node))
        return Term("concat", None, tuple(parts), template.node)


def _as_push(node: Node) -> rust.MethodCall | None:
    call = rust.method_call(node)
    return call if call and call.name.text in _PUSHES and len(call.arguments) == 1 else None

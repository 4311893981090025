"""Rust expressions as terms: values, calls, macros, and the handles of cudarc."""

import re
from collections.abc import Iterable, Sequence

from kernpatch.analysis import rust, rust_macros
from kernpatch.analysis.host.rust import (
    ASSERTS,
    ON_ERROR,
    SAME,
    UNWRAPS,
    initializers,
    macro_name,
    wraps,
)
from kernpatch.analysis.launches.rust_builders import (
    LAUNCHERS,
    PUSH_MACROS,
    PUSHES,
    RustBuilders,
)
from kernpatch.analysis.launches.terms import (
    NEVER,
    Fact,
    Term,
    bare,
    configuration,
    number,
    operator,
    record,
    unknown,
    written,
)
from kernpatch.analysis.launches.wrappers import configured
from kernpatch.analysis.scalars import RUST_SCALARS, DataType
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project
from kernpatch.syntax.tokens import word_set

# The position of the kernel's name, that of its module, and the number of arguments.
LOADERS = {
    "load_function": (0, None, 1),
    "get_func": (1, 0, 2),
    "get_or_load_func": (0, 1, 2),
    "get_or_load_custom_func": (0, None, 3),
}
_TRANSPARENT = (
    UNWRAPS | ON_ERROR | SAME | word_set("copied as_str to_string into_owned as_deref as_kernel_param")
)
_TEXTS = word_set("String::from Cow::Borrowed Cow::Owned Cow::from CString::new")
# Methods that give what their closure made, now or on an earlier call.
_LAZY = word_set("get_or_init get_or_try_init get_or_insert_with or_insert_with or_try_insert_with")
_ABOUT_KERNELS = rf"\.\s*(?:arg|launch\w*|{'|'.join(LOADERS)})\s*\("
_MAX_MACROS = 4


def kernel_macros(project: Project) -> set[str]:
    """The macros that load, push or launch in the function that uses them: `project.index(kernel_macros)`."""
    sources = project.sources("macro_rules!", matching=_ABOUT_KERNELS.encode(), suffixes=(".rs",))
    return {
        macro.children[0].text
        for source in sources
        if re.search(rb"launch|Launch|CudaFunc|load_function|get_func", source.data)
        for document in project.documents_in(source.path, "rust")
        for macro in rust_macros.definitions_in(document)
        if re.search(_ABOUT_KERNELS, macro.text) and not re.search(r"\bfn\s", macro.text)
    }


class RustExpressions(RustBuilders):
    # Values

    def destructure(self, pattern: Node, value: Term, fields: Sequence[tuple[str, Node]]) -> Iterable[Term]:
        """A variant's fields exist only where it matches, so they stay unknown."""
        if pattern.kind != "struct_pattern" or "::" in pattern.children[0].text:
            return super().destructure(pattern, value, fields)
        return [Term("field", name, (value,), part) for name, part in fields]

    def on_boolean_literal(self, node: Node) -> Term:
        return number(int(node.text == "true"), node, "bool")

    def on_string_literal(self, node: Node) -> Term:
        return Term("text", node.text.lstrip("r").strip("#")[1:-1], (), node)

    on_raw_string_literal = on_string_literal

    def on_identifier(self, node: Node) -> Term:
        value = self.variables.get(node.text)
        if builder := self.builder(node):  # it goes where its pushes are not seen
            value = self.variables[builder]
            self.forget(builder, node)
        return value or Term("name", node.text, (), node)

    on_self = on_metavariable = on_identifier

    def on_scoped_identifier(self, node: Node) -> Term:
        text = re.sub(r"\s", "", node.text)
        if (limit := re.fullmatch(r"([iu])(\d+)::MAX", text)) and limit[2] != "128":
            return number(2 ** (int(limit[2]) - (limit[1] == "i")) - 1, node, limit[1] + limit[2])
        return Term("name", text, (), node)

    def on_reference_expression(self, node: Node) -> Term:
        value, target = self.inner(node), node.children[-1]
        held = self.variables.get(target.text) if node.children[0].kind == "mutable_specifier" else None
        if held is not None and bare(held).op in ("number", "operator", "cast", "record", "array"):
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
        return record([self.listed(child) for child in rust.elements(node)], node)

    on_unit_expression = on_tuple_expression

    def on_array_expression(self, node: Node) -> Term:
        items = tuple(map(self.listed, rust.elements(node)))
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
        if method := rust.method_call(node):
            return self._method(method, types)
        path = re.sub(r"\s", "", function.text)
        (arguments, builders), (scope, _, name) = self.lent(nodes), path.rpartition("::")
        if wrapped := self._configured(node, name, nodes, arguments):
            return wrapped
        if name == "Err":
            return NEVER
        if name == "size_of" and types:
            return Term("sizeof", None, types[:1], node, DataType("u64"))
        if len(arguments) == 1:
            if wraps(path) or "::".join(path.split("::")[-2:]) in _TEXTS:
                return arguments[0]
            if name == "for_num_elems":
                grid = record([operator("ceil_div", arguments[0], number(1024)), number(1), number(1)])
                return configuration(grid, record([number(1024), number(1), number(1)]), number(0, node))
            if name == "kernel_name" and types:  # candle appends the element type
                suffix = Term("text", types[0].data) if types[0].data in RUST_SCALARS else unknown(node)
                return Term("concat", None, (arguments[0], Term("text", "_"), suffix), node)
            if name in ("from", "try_from", "from_f32", "from_f64") and scope:
                return Term("cast", None, (arguments[0],), node, rust.data_type(scope), scope)
        target = self.variables.get(path) or Term("name", path, tuple(map(self._generic, types)), function)
        call = Term("call", None, (target, *arguments), node)
        self.take_back(call, builders)
        return self.called(name, call)

    def _generic(self, given: Term) -> Term:
        """A constant among generic arguments. The grammar takes a constant's name for a type."""
        node = given.node
        if node and node.kind == "type_identifier" and node.text.isupper():
            return self.on_identifier(node)
        return (
            self.read(node)
            if node and node.kind in ("integer_literal", "boolean_literal", "block")
            else given
        )

    def _configured(
        self, node: Node, name: str, nodes: Sequence[Node], values: Sequence[Term]
    ) -> Term | None:
        wrappers = self.project.index(configured).get(name)
        return (
            wrappers and self.wrapped(node, "cudarc-tuple", wrappers, [*map(written, values, nodes)])
        ) or None

    def _method(self, method: rust.MethodCall, types: tuple[Term, ...]) -> Term:
        node, receiver, name, nodes = method.node, method.receiver, method.name.text, method.arguments
        if name == "builder_arg" and len(nodes) == 1 and self.builder(nodes[0]):  # candle: pushes one
            return self.push(self.builder(nodes[0]), written(unknown(receiver, receiver.text), receiver))
        if name in (*PUSHES, *LAUNCHERS) and len(nodes) == 1:
            return self.chain(node, receiver, name, nodes[0])
        subject = self.read(receiver)
        arguments, builders = self.lent(nodes)
        if known := self._configured(node, name, nodes, arguments) or _same_value(name, subject, arguments):
            return known
        if name in ("into", "try_into") and not nodes:
            return Term("cast", None, (subject,), node)
        if name in LOADERS and len(nodes) == LOADERS[name][2]:
            position, module, _ = LOADERS[name]
            return self.load(
                node, arguments[position], unknown(node) if module is None else arguments[module]
            )
        if name == "load_ptx" and len(nodes) == 3:
            listed = bare(arguments[2])
            for kernel in listed.args if listed.op == "array" else ():
                self.load(node, kernel, arguments[1])
        if (name, len(nodes)) in (("launch_builder", 1), ("builder", 0)):
            return Term("builder", receiver if nodes else None, (arguments[0] if nodes else subject,), node)
        if LAUNCHERS.get(name) == len(nodes):  # it is a call too, since the method may be the project's own
            stream = nodes[0] if len(nodes) == 3 else None
            self.launch(node, "cudarc-tuple", subject, arguments[-2], arguments[-1], stream)
        if bare(subject).op == "array" and re.match(r"push|extend|insert|append|pop|remove|swap|trunc", name):
            self.forget(receiver.text, node)
        call = Term("method", name, (subject, *arguments), node)
        if types and name in ("alloc", "alloc_zeros", "null", "as_cuda_slice", "as_cuda_slice_mut"):
            call.type = DataType(RUST_SCALARS.get(types[0].data.rpartition("::")[2]), True)
        self.take_back(call, builders)
        return self.called(name, call)

    # Macros

    def on_macro_invocation(self, node: Node) -> Term:
        name, nodes = macro_name(node), node.children[-1].children
        is_list = sum(part.kind == "," for part in node.children[-1].parts[:-2]) == len(nodes) - 1
        if name in PUSH_MACROS and nodes and (variable := self.builder(nodes[0])):
            for argument in nodes[1:]:
                self.push(variable, self.pushed(argument) if is_list else Term("many"))
            return unknown(node)
        is_configured = f"{name}!" in self.project.index(configured)
        if not is_configured and name in self.project.index(kernel_macros) and (value := self._expand(node)):
            return value
        values = [self.read(argument) for argument in nodes]
        if is_list and (wrapped := self._configured(node, f"{name}!", nodes, values)):
            return wrapped
        if name in rust.DIVERGING:
            return NEVER
        if name in ASSERTS and values:
            self.facts.append(Fact(values[0], "assert", node))
        elif name in ("assert_eq", "debug_assert_eq", "assert_ne") and len(values) > 1:
            self.facts.append(Fact(operator("!=" if "_ne" in name else "==", *values[:2]), "assert", node))
        elif name == "format" and values and bare(values[0]).op == "text":
            return self._format(bare(values[0]), values[1:])
        elif name == "concat":
            return Term("concat", None, tuple(values), node)
        elif name == "stringify" and len(values) == 1 and (word := values[0].node):
            return values[0] if word.text.startswith("$") else Term("text", word.text, (), word)
        elif name == "vec" and is_list and "as_kernel_param" in node.text:
            return Term("array", None, tuple(map(written, values, nodes)), node)
        return unknown(node)

    def _expand(self, node: Node) -> Term | None:
        """Reads the macro in place, so that its launch sees the arguments here."""
        macro = rust_macros.definition(self.project, macro_name(node), node.document)
        use = rust_macros.matched(macro, node) if macro and len(self.via) < _MAX_MACROS else None
        body = use.rule.field("right") if use else None
        if use is None or body is None:
            return None
        outer = self.aliases, self.via
        with self.variables.scope():
            self.enter(use)
            self.via = (*self.via, node)
            value = self.sequence(body.children)
        self.aliases, self.via = outer
        return value

    def enter(self, use: rust_macros.Use) -> None:
        """Declares the metavariables of a macro's rule."""
        repeated = use.repeated
        aliases, values = {}, {}
        for name, nodes in use.given.items():
            if name not in repeated and nodes and nodes[0] and (builder := self.builder(nodes[0])):
                aliases[name] = builder
                continue
            items = [self.pushed(it) if it else Term("many") for it in nodes]
            values[name] = (
                Term("spread", None, (record(items),)) if name in repeated or not items else items[0]
            )
        self.aliases = aliases
        for name, value in values.items():
            self.variables.declare(name, value)

    def _format(self, template: Term, values: list[Term]) -> Term:
        parts, rest = [], iter(values)
        for index, piece in enumerate(re.split(r"\{([^{}]*)\}", template.data)):
            if index % 2 == 0:
                parts.append(Term("text", piece, (), template.node))
            else:
                value = self.variables.get(piece) if piece else next(rest, None)
                parts.append(value or unknown(template.node))
        return Term("concat", None, tuple(parts), template.node)


def _same_value(name: str, subject: Term, arguments: Sequence[Term]) -> Term | None:
    """The receiver or the argument, for a method that only passes it on."""
    last = arguments[-1] if arguments else subject
    made = last.args[0] if last.op == "closure" else None
    if name in _TRANSPARENT or (name == "unwrap_or_else" and made is NEVER):
        return subject
    if made and (name in _LAZY or (name in ("map", "and_then", "with") and bare(made).op == "handle")):
        return made
    return last if name == "or_insert" and bare(last).op == "handle" else None

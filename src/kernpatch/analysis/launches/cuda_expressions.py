"""C++ expressions as terms: values, calls, launches, and macros that launch."""

import re
from collections.abc import Iterable
from functools import partial

from kernpatch.analysis.control import macro_words
from kernpatch.analysis.expressions import bare
from kernpatch.analysis.host.cuda import CudaWalk, receiver
from kernpatch.analysis.launches.cuda_calls import LAUNCH_WORDS, api_call
from kernpatch.analysis.launches.flow import Flow
from kernpatch.analysis.launches.terms import (
    NEVER,
    Fact,
    Term,
    choice,
    configuration,
    dim3,
    from_parameter,
    number,
    record,
    unknown,
    written,
)
from kernpatch.analysis.macros import Unit
from kernpatch.analysis.scalars import c_bytes, c_type
from kernpatch.analysis.types import template_parameters
from kernpatch.analysis.writes import macro_sets, may_write, references
from kernpatch.syntax.document import Function
from kernpatch.syntax.node import Node

_NAME = re.compile(r"(?:\w*\s*::\s*)*[A-Za-z_](?:\w|\s*##\s*)*")
_ASSERT = re.compile(
    r"(?:\w+_)?(?:assert|ASSERTM?)|(?:TORCH|AT|FLASHINFER|TVM_FFI)_I?CHECK|TORCH_CHECK_VALUE"
)
_EXIT = re.compile(r"(?:std::)?(?:exit|abort)|\w+_ABORT|AT_ERROR")
_CASTS = ("static_cast", "reinterpret_cast", "const_cast")
_CHECKED_CAST = re.compile(r"(?:\w+::)*(?:checked_convert|safe_downcast|numeric_cast)|gsl::narrow(?:_cast)?")
_LIMIT = re.compile(r"\(?(?:\w*::)*numeric_limits<([\w: ]+)>::max\)?")
_LIMITS = {
    "INT_MAX": "int",
    "INT32_MAX": "int",
    "UINT_MAX": "unsigned",
    "UINT32_MAX": "unsigned",
    "USHRT_MAX": "uint16_t",
}


def _largest(spelling: str, node: Node) -> Term | None:
    kind = c_type(spelling)
    found = re.fullmatch(r"([iu])(\d+)", kind.scalar or "") if kind else None
    return number(2 ** (int(found[2]) - (found[1] == "i")) - 1, node, found[0]) if found else None


def c_class(spelling: str) -> str:
    """`Params` of `struct Params<float>`."""
    return spelling.partition("<")[0].removeprefix("struct ").strip()


def _listed(values: list[Term], nodes: list[Node]) -> Term:
    return record(
        [it if it.op == "spread" else written(it, at) for it, at in zip(values, nodes, strict=True)]
    )


class CudaExpressions(Flow, CudaWalk[Term]):
    def __init__(self, unit: Unit, function: Function | None) -> None:
        super().__init__(function)
        self.unit = unit
        self._macro_arguments: dict[str, str] = {}  # as text, inside a macro that launches
        self.members: dict[str, str] = {}  # in a constructor, the variable that stands for each

    def text(self, node: Node) -> str:
        """With the arguments of the enclosing macro put in, and `##` done."""
        text = node.text.replace("\\\n", " ").replace("\\\r\n", " ")
        if self._macro_arguments:
            text = re.sub(r"\w+", lambda word: self._macro_arguments.get(word[0], word[0]), text)
        return re.sub(r"\s*##\s*", "", text) if "##" in text else text

    # Values

    def on_true(self, node: Node) -> Term:
        return number(int(node.kind == "true"), node, "bool")

    on_false = on_null = on_true

    def on_string_literal(self, node: Node) -> Term:
        return Term("text", node.text.strip('"'), (), node)

    def on_identifier(self, node: Node) -> Term:
        text = node.text if node.text in self.variables else self.text(node)
        if text in self.variables:
            return self.variables[text]
        if text in self.unit.macros and text in self._launching:
            return self._expand(node, text, [])
        if text in _LIMITS and (most := _largest(_LIMITS[text], node)):
            return most
        return Term("type" if c_type(text) else "name", text, (), node)

    on_type_identifier = on_identifier

    def on_template_function(self, node: Node) -> Term:
        name, arguments = node.field("name"), node.field("arguments")
        given = tuple(self.read(child) for child in arguments.children) if arguments else ()
        named = self.read(name)
        while named.op == "local":  # a macro's argument
            named = named.args[0]
        return Term("name", named.data if named.op == "name" else self.text(name or node), given, named.node)

    def on_qualified_identifier(self, node: Node) -> Term:
        last = node
        while last.kind == "qualified_identifier" and (name := last.field("name")):
            last = name
        term = self.on_template_function(last) if last.kind == "template_function" else None
        scope = self.text(node)[: -len(self.text(last))]
        if term is None:
            return Term("name", self.text(node), (), last)
        return Term("name", scope + term.data, term.args, term.node)

    def on_type_descriptor(self, node: Node) -> Term:
        text = node.text if node.text in self.variables else self.text(node)
        if text in self.variables:
            return Term("local", text, (self.variables[text],), node, spelling="type")
        return Term("name" if _NAME.fullmatch(text) and not c_type(text) else "type", text, (), node)

    on_primitive_type = on_sized_type_specifier = on_type_descriptor

    def on_sizeof_expression(self, node: Node) -> Term:
        operand = bare(node.children[-1])
        named = operand.kind == "type_descriptor" or _NAME.fullmatch(operand.text)
        return Term(
            "sizeof", None, (self.on_type_descriptor(operand) if named else self.read(operand),), node
        )

    def on_pointer_expression(self, node: Node) -> Term:
        value = self.inner(node)
        if node.parts[0].kind == "&":
            return Term("address", None, (value,), node)
        return Term("index", None, (value, number(0)), node)

    def on_cast_expression(self, node: Node) -> Term:
        target = node.field("type")
        return self._cast(self.text(target) if target else "", self.part(node, "value"), node)

    def _cast(self, spelling: str, value: Term, node: Node) -> Term:
        return Term("cast", None, (value,), node, c_type(spelling), spelling)

    def on_conditional_expression(self, node: Node) -> Term:
        test, then, otherwise = (self.part(node, f) for f in self.IF)
        return choice(test, then, otherwise, node)

    def member(self, node: Node) -> str | None:
        """The variable for `this->n`."""
        own = self.members and node.kind == "field_expression" and node.children[0].text == "this"
        return self.members.get(node.children[-1].text) if own else None

    def on_field_expression(self, node: Node) -> Term:
        if member := self.member(node):
            return self.variables[member]
        return Term("field", node.children[-1].text, (self.part(node, "argument"),), node)

    def on_subscript_expression(self, node: Node) -> Term:
        return Term("index", None, (self.read(node.children[0]), self.inner(node)), node)

    def on_initializer_list(self, node: Node) -> Term:
        return Term("array", None, tuple(self.read(child) for child in node.children), node)

    def on_initializer_pair(self, node: Node) -> Term:
        name = "".join(part.text for part in node.children[:-1]).strip(". ")
        return Term("keyword", name, (self.inner(node),), node)

    def on_compound_literal_expression(self, node: Node) -> Term:
        items = self.inner(node).args
        spelling = self.text(node.children[0])
        if spelling == "dim3":
            return dim3(items, node)
        if c_type(spelling) and items:
            return self._cast(spelling, items[0], node)
        return Term("call", None, (Term("name", c_class(spelling), (), node), *items), node)

    def on_parameter_pack_expansion(self, node: Node) -> Term:
        return Term("spread", None, (self.inner(node),), node)

    def on_expression_statement(self, node: Node) -> Term:
        return self.inner(node)

    on_subscript_argument_list = on_init_statement = on_expression_statement

    # Calls

    def on_call_expression(self, node: Node) -> Term:
        function, listed = node.field("function"), node.field("arguments")
        if function is None or listed is None:
            return self.other(node)
        nodes, name = listed.children, self.text(function)
        if chevrons := next((part for part in node.children if part.kind == "kernel_call_syntax"), None):
            return self._chevrons(node, function, chevrons.children, nodes)
        if name in self.unit.macros and (name in self._launching or self._checks_a_shape(name)):
            return self._expand(node, name, nodes)
        arguments = self._arguments(nodes)
        base = name.partition("<")[0].strip()
        if len(arguments) == 1 and (base in _CASTS or c_bytes(name.strip("()*"))):
            spelling = name.partition("<")[2].rpartition(">")[0] if base in _CASTS else name.strip("()")
            return self._cast(spelling, arguments[0], node)
        if arguments and _CHECKED_CAST.fullmatch(base):
            return self._cast(name.partition("<")[2].rpartition(">")[0].split(",")[0], arguments[0], node)
        if arguments and base in ("std::forward", "std::move"):
            return arguments[0]
        if not arguments and (limit := _LIMIT.fullmatch(name)) and (most := _largest(limit[1], node)):
            return most
        if base in ("std::make_tuple", "std::make_pair"):
            return record(arguments, node)
        if base == "dim3":
            return dim3(arguments, node)
        if arguments and _ASSERT.fullmatch(base):
            self.facts.append(Fact(arguments[0], "assert", node))
            return NEVER if nodes[0].text in ("false", "0") else unknown(node)
        if _EXIT.fullmatch(base):
            return NEVER
        if api_call(self, node, base, nodes, arguments):
            return unknown(node)
        if subject := receiver(node):
            call = Term("method", function.children[-1].text, (self.read(subject), *arguments), node)
            # Called for its effect, it may set fields. PyTorch's `zero_` and the like keep the sizes.
            if node.parent and node.parent.kind == "expression_statement" and not base.endswith("_"):
                self.forget(subject.text, node)
        else:
            call = Term("call", None, (self.read(function), *arguments), node)
        self._write_back(call, base, node, nodes)
        return self.called(re.split(r"::|\.|->", base)[-1].strip(), call)

    def _arguments(self, nodes: Iterable[Node]) -> list[Term]:
        arguments = []
        for node in nodes:
            if node.kind == "identifier" and node.text == "__VA_ARGS__":
                arguments.append(Term("spread", None, (self.read(node),), node))
            elif node.kind == "compound_statement":  # a block given to a dispatch macro
                arguments.append(self.closure(node, partial(self.read, node)))
            else:
                arguments.append(self.read(node))
        return arguments

    def _write_back(self, call: Term, name: str, node: Node, nodes: list[Node]) -> None:
        """A callee may change what it gets by address or by reference, and a macro what it names."""
        project = self.unit.units.project
        for position, given in enumerate(nodes):
            if given.kind == "pointer_expression" and given.parts[0].kind == "&":
                self.forget(self.member(given.children[0]) or given.children[0].text, given)
            elif given.kind == "identifier" and given.text in self.variables:
                if name in self.unit.macros and may_write(project, node, position):
                    self.obscure(given.text, name, given)
                elif self._sets(name, node, position, self.variables[given.text]):
                    after = Term("after", position, (call, self.variables[given.text]), given)
                    self.assign(given.text, after, given)
        for word in sorted(macro_words(project, node.document, name)) if name in self.unit.macros else ():
            if word in self.variables and macro_sets(project, node.document, name, word):
                self.obscure(word, name, node)

    def _sets(self, name: str, call: Node, position: int, value: Term) -> bool:
        """Whether it takes a number or a local struct by reference. A tensor is taken to keep its sizes."""
        if not any(name in unit.text.reference_takers for unit in self.unit.visible if unit.holds(name)):
            return False
        own = not from_parameter(value)
        return any(
            (own and not re.search("Tensor|optional", kind))
            or c_type(kind)
            or kind.endswith("_t")
            or kind in ("dim3", "auto", *template_parameters(it.node))
            for it in references(self.unit.units.project, call, position)
            for kind in [it.type_node.text if it.type_node else ""]
        )

    def _chevrons(self, node: Node, function: Node, settings: list[Node], nodes: list[Node]) -> Term:
        values = [self.read(setting) for setting in settings[:3]]
        if len(values) < 2:
            config = unknown(node)
        else:
            shared = written(values[2], settings[2]) if len(values) > 2 else None
            config = configuration(dim3(values[:1]), dim3(values[1:2]), shared)
        stream = settings[3] if len(settings) > 3 else None
        return self.launch(node, "chevrons", self.read(function), config, self.listed(nodes), stream)

    def listed(self, nodes: list[Node]) -> Term:
        return _listed(self._arguments(nodes), nodes)

    @property
    def _launching(self) -> set[str]:
        return self.unit.macros_with(*LAUNCH_WORDS)

    def _checks_a_shape(self, macro: str) -> bool:
        """As `CHECK_INPUT(x)` and `CHECK_DIM(2, x)` do."""
        return "CHECK" in macro and macro in self.unit.macros_with("is_contiguous", "dim", "ndimension")

    def _expand(self, node: Node, name: str, nodes: list[Node]) -> Term:
        """Reads a macro that launches in place, so that its nodes stay editable and see the locals here."""
        define = self.unit.macro(name, self.via[0].start if self.via else node.start)
        macro = define.unit.document.macro_at(define.start) if define and not define.unit.embedded else None
        values = self._arguments(nodes)
        if define is None or macro is None or len(self.via) > 8:
            return unknown(node)
        outer, via = self._macro_arguments, self.via
        texts = [self.text(argument) for argument in nodes]
        with self.variables.scope():
            self._macro_arguments, self.via = {}, (*via, node)
            for position, parameter in enumerate(define.parameters or ()):
                if parameter.endswith("..."):
                    self.variables.declare(
                        parameter[:-3] or "__VA_ARGS__", _listed(values[position:], nodes[position:])
                    )
                elif position < len(values):
                    self.variables.declare(parameter, values[position])
                    self._macro_arguments[parameter] = texts[position]
            self.read(macro.body)
        self._macro_arguments, self.via = outer, via
        return unknown(node)

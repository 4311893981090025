"""Whether C++ code is written against ATen, and which of its expressions are tensors."""

import re
from typing import Literal

from kernpatch.analysis.calls import macro_uses
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import arguments, bare, callee, last_name, operator, template_arguments
from kernpatch.analysis.facts import facts_at
from kernpatch.analysis.symbols import Symbols
from kernpatch.analysis.text import code_of
from kernpatch.syntax.document import Document, Macro
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

Kind = Literal["tensor", "holder", "other", "unknown"]  # a holder is a vector, optional or pointer of tensors

_TORCH_HEADER = re.compile(r'[<"](torch|ATen|c10|THC)/')
_TORCH_NAME = re.compile(r"(?:at|torch|c10)::(?<!\wat::)\w")
_TENSOR = r"(?:(?:at|torch|torch::autograd)::)?(?:Tensor|TensorBase|Variable)"
_HOLDS = re.compile(r"\b(TensorList|variable_list|tensor_list)\b|<.*\b(Tensor|Variable)\b")
_NOT_TENSORS = re.compile(
    r"sizes?|strides?|dim|numel|item|options|device|dtype|type|layout|.*data_ptr|.*accessor\d*|is_.*"
    r"|scalar_type|element_size|get_device|defined|storage.*|ndimension|nbytes|get[A-Z].*|[A-Z].+"
)
_ELEMENTS = ("value", "at", "front", "back", "value_or")
_SEVERAL = ("split", "chunk", "unbind", "meshgrid", "sort", "topk", "get_saved_variables")
_FACTORY = re.compile(r"(empty|zeros|ones|full|randn?)_like")  # found through their argument, without `at::`
_MAX_DEPTH = 30


def uses_torch(project: Project, document: Document) -> bool:
    """Whether the file, or a header of the project's that it includes, is written against ATen."""
    if _TORCH_NAME.search(document.text(*document.span)) and _TORCH_NAME.search(
        code_of(document, *document.span)
    ):
        return True
    visible = project.index(Symbols).visible(document)
    return any(_TORCH_HEADER.match(include.name) for header in visible for include in header.includes)


class Tensors:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.symbols = project.index(Symbols)

    def of_variable(self, variable: Variable, depth: int = 0) -> Kind:
        written = variable.type_node
        if written is None or written.kind == "placeholder_type_specifier":
            if source := variable.declaration.field("right"):  # a range-for
                return "tensor" if self.of(source, depth + 1) == "holder" else "unknown"
            if (source := variable.declarator.field("value")) and variable.value is None:  # `auto [a, b] =`
                return "tensor" if self.of(source, depth + 1) in ("holder", "tensor") else "unknown"
            return self.of(variable.value, depth + 1) if variable.value else "unknown"
        kind = self._named(written)
        return "holder" if kind == "tensor" and variable.depth else kind

    def of(self, node: Node, depth: int = 0) -> Kind:
        node = bare(node)
        if depth > _MAX_DEPTH:
            return "unknown"
        if node.kind == "call_expression":
            return self._call(node, depth + 1)
        if node.kind in ("subscript_expression", "pointer_expression") and operator(node) != "&":
            inner = self.of(node.children[0], depth + 1)
            return "tensor" if inner in ("tensor", "holder") else inner
        if node.kind in ("binary_expression", "conditional_expression", "unary_expression"):
            operands = (self.of(child, depth + 1) for child in node.children if child.role != "condition")
            return "tensor" if "tensor" in operands else "unknown"
        types = facts_at(self.project, node)
        if types and (variable := types.scopes.variable(node)):
            return self.of_variable(variable, depth)
        macro, name = node.document.macro_at(node.start), last_name(node)
        if name is None:
            return "unknown"
        if (
            macro
            and node.kind == "identifier"
            and (uses := macro_uses(self.project, node.document, macro.name))
        ):
            return _agreed([self._at_use(node.text, macro, use, depth + 1) for use in uses])
        if macro and node.text in (macro.parameters or ()):
            return "unknown"
        return _agreed(
            [self.of_variable(v, depth + 1) for v in self.symbols.lookup(node.document, name.text).variables]
        )

    def _at_use(self, name: str, macro: Macro, use: Node, depth: int) -> Kind:
        """What a name in a macro's body stands for where the macro is used."""
        given = dict(zip(macro.parameters or (), arguments(use), strict=False))
        if name in given:
            return self.of(given[name], depth + _MAX_DEPTH // 4)
        types = facts_at(self.project, use)
        earlier = (
            [v for v in types.scopes.variables if v.name == name and v.node.start < use.start]
            if types
            else []
        )
        return _agreed([self.of_variable(variable, depth) for variable in earlier])

    def _call(self, call: Node, depth: int) -> Kind:
        function, name = call.field("function"), callee(call)
        if function is None:
            return "unknown"
        if function.kind == "field_expression":
            receiver = self.of(function.children[0], depth)
            if receiver == "holder" and operator(function) == ".":
                return "tensor" if name in _ELEMENTS else "unknown"
            ours = receiver in ("tensor", "holder")
        else:
            ours = re.match(r"(::)?(at|torch)::(?!cuda::)", function.text) is not None
            first = next(iter(arguments(call)), None)
            if first and (_FACTORY.fullmatch(name) or function.text.startswith("std::get<")):
                return "tensor" if self.of(first, depth) in ("tensor", "holder") else "unknown"
        if name in _SEVERAL and (ours or name == _SEVERAL[-1]):
            return "holder"
        if ours and name == "data" and template_arguments(last_name(function)):
            return "other"
        if ours:
            return "other" if _NOT_TENSORS.fullmatch(name) else "tensor"
        return _agreed([self.of_variable(f.declarator, depth) for f in self.symbols.callees(call)])

    def _named(self, written: Node) -> Kind:
        text = "".join(written.text.split()).removeprefix("::")
        name = last_name(written)
        meanings = self.symbols.lookup(written.document, name.text) if name and "::" not in text else None
        if meanings and meanings.records:
            return "other"  # the project's own class, even if it is called Tensor
        if re.fullmatch(_TENSOR, text):
            return "tensor"
        if meanings and meanings.aliases:
            return (
                "tensor"
                if all(re.search(rf"\b{_TENSOR}\b(?!\s*>)", a.text) for a in meanings.aliases)
                else "unknown"
            )
        if _HOLDS.search(text):
            return "holder"
        return "unknown" if written.enclosing("template_declaration") and "::" not in text else "other"


def _agreed(kinds: list[Kind]) -> Kind:
    return kinds[0] if len(set(kinds)) == 1 else "unknown"

"""The syntax of C++ host code."""

import re
from abc import abstractmethod
from collections.abc import Sequence

from kernpatch.analysis.ctype import literal_integer
from kernpatch.analysis.declarations import Variable, declared
from kernpatch.analysis.expressions import argument_position, callee
from kernpatch.analysis.facts import remembered
from kernpatch.analysis.host.walk import V, Walk
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_NO_TYPE = re.compile(rb"([;{}(,=]|\breturn)\s*\Z")


def declared_name(declaration: Node) -> Node | None:
    """The identifier that a parameter or declarator declares."""
    return next((variable.node for variable in declared(declaration)), None)


def receiver(call: Node) -> Node | None:
    """The `x` of `x.f()` and `x->f()`."""
    function = call.field("function")
    return function.field("argument") if function and function.kind == "field_expression" else None


def function_name(call: Node) -> str:
    """The `callee`, or "" for a method, which cannot be looked up by its name alone."""
    return "" if receiver(call) else callee(call)


def outside_casts(node: Node) -> Node:
    """`node` with the casts and parentheses around it. `thrust::device_pointer_cast` and its kin count."""
    while (parent := node.parent) is not None:
        if (given := argument_position(node)) and callee(given[0]).endswith("_cast"):
            node = given[0]
        elif parent.kind in ("cast_expression", "parenthesized_expression"):
            node = parent
        else:
            break
    return node


@remembered
def declarators(project: Project, name: str) -> Sequence[Node]:
    """The names that declare such a function. Only a constructor, named like a class, has no type before it."""
    typed, found = re.fullmatch(r"[A-Z]\w*[a-z]\w*", name) is None, []
    for document in project.documents("cuda", name) if name.isidentifier() else ():
        for offset in document.find_words(name):
            if typed and _NO_TYPE.search(document.source.data, max(offset - 80, 0), offset):
                continue  # which spares parsing the function that calls it
            node = document.node_at(offset)
            if node and node.text == name and node.kind.endswith("identifier"):
                while node.role == "name" and node.parent and not node.parent.kind.endswith("specifier"):
                    node = node.parent
                found += [node] * (node.role == "declarator")
    return found


class CudaWalk(Walk[V]):
    KINDS = {
        "parenthesized_expression": "inner",
        "binary_expression": "infix",
        "unary_expression": "prefix",
        "if_statement": "choose",
        "return_statement": "give",
    }

    @abstractmethod
    def initialize(self, variable: Variable) -> None:
        """Declares a variable, with the value that its declarator gives it."""

    def bind(self, pattern: Node, value: V, statement: Node | None = None) -> None:
        self.define(pattern, value, True, statement)

    def unpacked(self, whole: V, place: int, name: Node) -> V:
        return self.unknown(name)

    def closure_parameters(self, node: Node) -> Sequence[Node]:
        declarator = node.field("declarator")
        return [
            *filter(None, map(declared_name, declarator.find("parameter_declaration") if declarator else ()))
        ]

    def on_declaration(self, node: Node) -> V:
        variables = declared(node)
        if variables[1:] and variables[0].declarator is variables[1].declarator:  # `auto [a, b] = f();`
            whole = self.part(variables[0].declarator, "value")
            for place, variable in enumerate(variables):
                self.bind(variable.node, self.unpacked(whole, place, variable.node), node)
        else:
            for variable in variables:
                self.initialize(variable)
        return self.unknown(node)

    def on_number_literal(self, node: Node) -> V:
        text = node.text.replace("'", "").replace(" ", "").lower()
        if (whole := literal_integer(text)) is not None:
            return self.literal(node, whole)
        if real := re.fullmatch(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)([fl]?)", text):
            return self.literal(node, float(real[1]), "f32" if real[2] == "f" else "f64")
        return self.unknown(node)

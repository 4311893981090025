"""C, C++ and CUDA files."""

import re
from collections.abc import Sequence
from functools import cached_property

from kernpatch.model.source import Source
from kernpatch.syntax.document import Document, Function, Macro, Span
from kernpatch.syntax.node import Node
from kernpatch.syntax.tokens import scan
from kernpatch.syntax.treesitter import SitterNode, parse_bytes


class CudaDocument(Document):
    def __init__(self, source: Source) -> None:
        super().__init__(source, "cuda")

    @cached_property
    def roots(self) -> Sequence[Node]:
        return [SitterNode(self, parse_bytes("cuda", self.source.data + b"\n"))]

    @cached_property
    def functions(self) -> Sequence[Function]:
        found = []
        for node in self.find("function_definition"):
            body, declarator = node.field("body"), next(node.find("function_declarator"), None)
            if body and declarator and (name := declarator.field("declarator")):
                head = self.text(node.start, declarator.start)
                scopes = [n.text for a in node.ancestors() if (n := a.field("name"))]
                lists = [a.field("parameters") for a in node.ancestors() if a.kind == "template_declaration"]
                parameters = declarator.field("parameters")
                found.append(
                    Function(
                        re.sub("<.*", "", name.text).split("::")[-1],
                        "::".join([*reversed(scopes), name.text]),
                        node,
                        body,
                        parameters.children if parameters else (),
                        [p for t in reversed(lists) if t for p in t.children],
                        "kernel"
                        if "__global__" in head
                        else "host"
                        if "__device__" not in head
                        else "both"
                        if "__host__" in head
                        else "device",
                    )
                )
        return found

    @cached_property
    def unparsed(self) -> Sequence[Span]:
        return [(node.start, node.end) for node in self.find("ERROR") if not node.enclosing("ERROR")]

    @cached_property
    def comments(self) -> Sequence[Span]:
        return [(t.start, t.end) for t in scan(self.source.data, comments=True) if t.kind == "comment"]

    @cached_property
    def macros(self) -> Sequence[Macro]:
        found = []
        for node in self.find("preproc_def", "preproc_function_def"):
            name, names, value = node.field("name"), node.field("parameters"), node.field("value")
            if name:
                body = (value.start, value.end) if value else (node.end, node.end)
                found.append(
                    Macro(
                        name.text,
                        [n.text for n in names.children] if names else None,
                        (node.start, node.end),
                        body,
                        None,
                    )
                )
        return found

    def macro_at(self, offset: int) -> Macro | None:
        return next((macro for macro in self.macros if macro.span[0] <= offset < macro.span[1]), None)

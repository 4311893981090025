"""Rust files."""

from collections.abc import Sequence
from functools import cached_property

from kernpatch.model.source import Source
from kernpatch.syntax.document import Document, Function, Span
from kernpatch.syntax.node import Node
from kernpatch.syntax.treesitter import SitterNode, parse_bytes


class RustDocument(Document):
    def __init__(self, source: Source) -> None:
        super().__init__(source, "rust")

    @cached_property
    def roots(self) -> Sequence[Node]:
        return [SitterNode(self, parse_bytes("rust", self.source.data))]

    @cached_property
    def functions(self) -> Sequence[Function]:
        found = []
        for node in self.find("function_item"):
            name, body, parameters = node.field("name"), node.field("body"), node.field("parameters")
            if name and body and parameters:
                outer = [a for a in node.ancestors() if a.kind in ("impl_item", "trait_item", "mod_item")]
                names = [
                    n.text.split("<")[0] for a in reversed(outer) if (n := a.field("name") or a.field("type"))
                ]
                generics = [
                    p for a in (*outer, node) if (t := a.field("type_parameters")) for p in t.children
                ]
                found.append(
                    Function(
                        name.text, "::".join([*names, name.text]), node, body, parameters.children, generics
                    )
                )
        return found

    @cached_property
    def unparsed(self) -> Sequence[Span]:
        return [(node.start, node.end) for node in self.find("ERROR") if not node.enclosing("ERROR")]

    @cached_property
    def comments(self) -> Sequence[Span]:
        spans, stack = [], [parse_bytes("rust", self.source.data)]
        while stack:
            raw = stack.pop()
            if raw.type.endswith("comment"):
                spans.append(raw.byte_range)
            else:
                stack.extend(reversed(raw.children))
        return spans

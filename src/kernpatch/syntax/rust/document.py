"""Rust files."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from kernpatch.model.source import Source
from kernpatch.syntax.document import Document, Function, hints_at_cuda, merged
from kernpatch.syntax.node import Node, Span
from kernpatch.syntax.outline import Outline
from kernpatch.syntax.pieces import Container, Parsed
from kernpatch.syntax.rust.lexing import Lexed, lex
from kernpatch.syntax.rust.macros import opaque_finder, open_macro
from kernpatch.syntax.treesitter import Masked, Patch, Tree

_FN = re.compile(rb"fn\s")
# Valid code that the grammar lacks: `dyn 'a + Trait`, `safe fn`, and a second attribute on a parameter.
_UNKNOWN = re.compile(rb"(?<=dyn )'\w+\s*\+|\bsafe(?= fn\b)|(?<=\])\s*#\[[^\[\]]*\]")
_SCOPES = ("impl_item", "trait_item", "mod_item", "function_item")


class _RustOutline(Outline):
    BODIES = ("declaration_list", "block")
    GOES_ON = re.compile(rb"\s*+(?:[^\w\s#}]|(?:else|as|where|in)\b)")
    AFTER_SEMICOLON = re.compile(rb"(?!)")
    HEADER = re.compile(rb"(?s)\A(?:.*\])?\s*+(?:pub(?:\([^)]*\))?\s+)?(?:unsafe\s+)?(?:impl|mod|trait)\b")

    def ends_statement(self, end: int) -> bool:
        return self.masked.flat[end - 1] == ord(";")  # or a missing `;` would pass for the block's value

    def parse(self, start: int, end: int, owner: Container, patches: list[Patch]) -> Parsed:
        before, after = (b"{", b"}") if owner.kind == "block" else (b"", b"\n")
        tree = Tree(self.masked, start, end, patches, before, after)
        if tree.broken:
            blanks = [Patch(*found.span(), b" ") for found in _UNKNOWN.finditer(self.masked.flat, start, end)]
            if (
                blanks
                and not (
                    masked := Tree(self.masked, start, end, patches + blanks, before, after)
                ).raw.has_error
            ):
                tree = masked
        nodes = tree.content(owner, 0 if before else None)
        ranges = [(start, patches[0].start), (patches[0].end, end)] if patches else [(start, end)]
        return Parsed(nodes, tree.unparsed(), opaque=opaque_finder(self.masked, ranges))


class RustDocument(Document):
    _FUNCTION = "function_item"

    def __init__(self, source: Source) -> None:
        super().__init__(source, "rust")

    @property
    def comments(self) -> Sequence[Span]:
        return self._lexed.comments

    @cached_property
    def strays(self) -> Sequence[Span]:
        return merged(self._outline.strays + self._lexed.unclosed)

    @cached_property
    def embedded(self) -> Sequence[Document]:
        if not hints_at_cuda(self.source.data):
            return ()
        from kernpatch.syntax.rust.strings import in_rust

        return in_rust(self.source, self._lexed)

    @cached_property
    def _lexed(self) -> Lexed:
        return lex(self.source.data)

    @cached_property
    def _outline(self) -> Outline:
        return _RustOutline(Masked(self, self._lexed.flat, open_tokens=open_macro))

    @cached_property
    def _root(self) -> Container:
        return self._outline.root("source_file")

    def _function_nodes(self, top: Node) -> Iterator[Node]:
        for found in _FN.finditer(self._lexed.flat, top.start, top.end):
            yield top.descend(found.start(), found.start() + 2)

    def _describe(self, node: Node) -> Function | None:
        name, body, parameters = node.field("name"), node.field("body"), node.field("parameters")
        if not (name and body and parameters):
            return None
        chain = [*reversed([outer for outer in node.ancestors() if outer.kind in _SCOPES]), node]
        labels = (scope.field("name") or scope.field("type") for scope in chain)
        qualified = "::".join(label.text.partition("<")[0] for label in labels if label)
        owners = [scope for scope in chain[-2:] if scope is node or scope.kind != "function_item"]
        generics = [
            part for scope in owners for group in scope.fields("type_parameters") for part in group.children
        ]
        listed = [part for part in parameters.children if part.kind != "attribute_item"]
        return Function(name.text, qualified, node, body, listed, generics)

"""Python files."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

from kernpatch.model.source import Source
from kernpatch.syntax.document import Document, Function, hints_at_cuda
from kernpatch.syntax.limits import too_deep_for_libcst
from kernpatch.syntax.node import Built, Node, Span
from kernpatch.syntax.pieces import Container, Parsed
from kernpatch.syntax.python.lexing import Lexed, lex, statements
from kernpatch.syntax.python.names import Names
from kernpatch.syntax.tokens import word_set

_CLASS = re.compile(rb"(?:@[^\n]*+\n)*+class\s[^:]*+:(?=(\s*\n)([ \t]++)\S)")
_BLOCKS = word_set(
    "Module IndentedBlock FunctionDef ClassDef If Else For While With Try TryStar ExceptHandler "
    "ExceptStarHandler Finally Match MatchCase"
)


class PythonDocument(Document):
    _FUNCTION = "FunctionDef"

    def __init__(self, source: Source) -> None:
        super().__init__(source, "python")

    @property
    def comments(self) -> Sequence[Span]:
        return self._lexed.comments

    @cached_property
    def embedded(self) -> Sequence[Document]:
        if not hints_at_cuda(self.source.data):
            return ()
        from kernpatch.syntax.python.strings import in_python

        return in_python(self.source, self._lexed)

    def qualified_name(self, node: Node) -> str | None:
        return self._names.qualified(node)

    def possible_names(self, node: Node) -> list[str]:
        return [name] if (name := self.qualified_name(node)) else self._names.imported(node)

    @cached_property
    def _lexed(self) -> Lexed:
        return lex(self.source.data)

    @cached_property
    def _names(self) -> Names:
        return Names(self._root, self._lexed.flat)

    @cached_property
    def _root(self) -> Container:
        return Container(self, "Module", self.span, statements(self._lexed.flat, *self.span), self._parse)

    def _parse(self, start: int, end: int, owner: Container, indent: bytes = b"") -> Parsed:
        parsed = None if indent else self._parse_class(start, end)
        if parsed is None:
            nodes = self._statements(start, end, indent)
            parsed = Parsed(nodes) if nodes else Parsed([Built(self, "ERROR", start, end)], [(start, end)])
        for node in parsed.nodes:
            assert isinstance(node, Built)
            node.parent, node.role = owner, "body"
        return parsed

    def _parse_class(self, start: int, end: int) -> Parsed | None:
        """A class whose methods wait until they are visited."""
        header = _CLASS.match(self._lexed.flat, start, end)
        nodes = header and self._statements(start, header.end(), tail=" pass")
        if not header or not nodes or len(nodes) != 1 or not isinstance(node := nodes[0], Built):
            return None
        indent = header[2]
        members = statements(self._lexed.flat, header.end(1), end, indent)
        body = Container(
            self, "IndentedBlock", (members[0][0], end), members, partial(self._parse, indent=indent)
        )
        body.parent, body.role = node, "body"
        node.parts[-1], node.end = body, end
        return Parsed(nodes, (), body)

    def _statements(self, start: int, end: int, indent: bytes = b"", tail: str = "") -> list[Node] | None:
        from kernpatch.syntax.python.tree import parse_statements

        text, flat = self._lexed.text, self._lexed.flat
        if text[text.rfind(b"\n", 0, start) + 1 : start].lstrip(b"\f") != indent or too_deep_for_libcst(
            flat[start:end]
        ):
            return None
        lead = f"if 1:\n{indent.decode()}" if indent else ""
        return parse_statements(self, text[start:end].decode() + tail, start, lead)

    def _function_nodes(self, top: Node) -> Iterator[Node]:
        stack = [top]
        while stack:
            node = stack.pop()
            if node.kind == "FunctionDef":
                yield node
            stack += (part for part in node.parts if part.kind in _BLOCKS)

    def _describe(self, node: Node) -> Function | None:
        name, body = node.field("name"), node.field("body")
        if not name or not body:
            return None
        outer = [outer for outer in node.ancestors() if outer.kind in ("ClassDef", "FunctionDef")]
        scopes = [name.text for scope in reversed(outer) for name in scope.fields("name")]
        parameters = [part for group in node.fields("params") for part in group.parts if part.kind == "Param"]
        template = [part for group in node.fields("type_parameters") for part in group.children]
        return Function(name.text, ".".join([*scopes, name.text]), node, body, parameters, template)

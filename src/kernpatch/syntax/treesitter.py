"""Nodes over tree-sitter, built only as far as they are visited."""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

import tree_sitter

from kernpatch.syntax.node import Node

if TYPE_CHECKING:
    from kernpatch.syntax.document import Document


@cache
def grammar(language: str) -> tree_sitter.Language:
    return tree_sitter.Language(import_module(f"tree_sitter_{language}").language())


def parse_bytes(language: str, data: bytes) -> tree_sitter.Node:
    return tree_sitter.Parser(grammar(language)).parse(data).root_node


class SitterNode(Node):
    __slots__ = ("_parts", "_raw", "_role", "_shift")

    def __init__(
        self,
        document: "Document",
        raw: tree_sitter.Node,
        parent: Node | None = None,
        role: str | None = None,
        shift: int = 0,
    ) -> None:
        self.document = document
        self.kind = raw.type
        self.start = raw.start_byte + shift
        self.end = raw.end_byte + shift
        self.parent = parent
        self._raw = raw
        self._role = role
        self._shift = shift  # where the parsed text starts in the file
        self._parts: list[Node] | None = None

    @property
    def parts(self) -> list[Node]:
        if self._parts is None:
            self._parts = []
            cursor = self._raw.walk()
            more = cursor.goto_first_child()
            while more:
                raw = cursor.node
                if raw is not None and not raw.type.endswith("comment"):
                    self._parts.append(SitterNode(self.document, raw, self, cursor.field_name, self._shift))
                more = cursor.goto_next_sibling()
        return self._parts

    @property
    def named(self) -> bool:
        return self._raw.is_named

    @property
    def role(self) -> str | None:
        return self._role

    @property
    def damaged(self) -> bool:
        return self._raw.has_error

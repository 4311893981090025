"""Edits to nested expressions, put in order."""

from collections import defaultdict

from kernpatch.model.outcome import Edit
from kernpatch.syntax.document import Document
from kernpatch.syntax.node import Node


class Splice:
    """Collects changes to one document. Each stays an edit of its own, so that fixes can share it."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self._opens: dict[int, list[tuple[int, str]]] = defaultdict(list)
        self._closes: dict[int, list[tuple[int, str]]] = defaultdict(list)
        self._replacements: dict[int, tuple[int, str]] = {}

    def wrap(self, node: Node, before: str, after: str) -> None:
        """A later wrap of the same node goes around an earlier one."""
        self._opens[node.start].append((node.end, before))
        self._closes[node.end].append((-node.start, after))

    def replace(self, node: Node, text: str) -> None:
        self.replace_span(node.start, node.end, text)

    def replace_span(self, start: int, end: int, text: str) -> None:
        self._replacements[start] = (end, text)

    def edits(self) -> list[Edit]:
        return [self.document.edit(*change) for change in self._changes()]

    def text(self, node: Node) -> str:
        """`node` as it reads with the changes, which must all lie in it."""
        pieces, at = [], node.start
        for start, end, text in self._changes():
            pieces += [self.document.text(at, start), text]
            at = end
        return "".join([*pieces, self.document.text(at, node.end)])

    def _changes(self) -> list[tuple[int, int, str]]:
        changes: list[tuple[int, int, str]] = []
        for start in sorted({*self._opens, *self._closes, *self._replacements}):
            closes = sorted(self._closes.get(start, ()), key=lambda wrap: wrap[0])
            opens = sorted(self._opens.get(start, ()), key=lambda wrap: wrap[0])
            changes += [(start, start, text) for _, text in (*closes, *reversed(opens)) if text]
            if start in self._replacements:
                changes.append((start, *self._replacements[start]))
        return changes

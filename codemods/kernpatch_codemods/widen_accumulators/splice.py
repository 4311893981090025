"""Edits to nested expressions, put in order."""

from collections import defaultdict

from kernpatch import Document, Edit, Node


class Splice:
    """Collects changes to one document. Those that touch become one edit, since their order matters."""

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
        merged: list[tuple[int, int, str]] = []
        for start in sorted({*self._opens, *self._closes, *self._replacements}):
            end, replacement = self._replacements.get(start, (start, ""))
            closes = sorted(self._closes.get(start, ()), key=lambda wrap: wrap[0])
            opens = sorted(self._opens.get(start, ()), key=lambda wrap: wrap[0])
            text = "".join(piece for _, piece in (*closes, *reversed(opens))) + replacement
            if merged and merged[-1][1] == start:
                start, _, earlier = merged.pop()
                text = earlier + text
            merged.append((start, end, text))
        return [change for change in merged if change[2] or change[0] < change[1]]

"""Rendering a template once for all the matches that are spelt alike around their captures."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct

from kernpatch.pattern.forms import Form, Token
from kernpatch.pattern.holes import PLACEHOLDER
from kernpatch.pattern.matcher import Match
from kernpatch.pattern.precedence import Binding
from kernpatch.pattern.render import Rewrite
from kernpatch.pattern.rope import Piece, flattened
from kernpatch.pattern.template import Template

_ARGUMENTS = ("argument_list", "arguments")  # in C++ and in Rust
_Mark = tuple[int, int]  # one of a match's edges, and so many bytes after it


class _Stencil(Struct, frozen=True):
    pieces: Sequence[bytes | tuple[_Mark, _Mark]]
    binding: Binding
    all_kept: bool


class Spelling(Struct, frozen=True):
    """A match whose rendering follows from the text around its captures.

    That holds where each capture is a call's argument and stays one, since an argument needs no parentheses.
    """

    match: Match
    edges: list[int]  # its start, both ends of each capture, and its end
    text: tuple[bytes, ...]  # before, between and after the captures
    stencils: dict[tuple[bytes, ...], _Stencil]

    def recall(self, template: Template) -> Rewrite | None:
        """The rewrite, not yet fitted to its place, if a match like this one was rendered before."""
        if (stencil := self.stencils.get(self.text)) is None:
            return None
        edges, start, end = self.edges, self.match.start, self.match.end
        pieces: list[Piece] = [
            it if isinstance(it, bytes) else (edges[it[0][0]] + it[0][1], edges[it[1][0]] + it[1][1])
            for it in stencil.pieces
        ]
        size = len(template.text) + end - start - sum(map(len, self.text))
        return Rewrite(
            self.match, start, end, pieces, stencil.binding, all_kept=stencil.all_kept, size=size, head=start
        )

    def remember(self, result: Rewrite) -> None:
        pieces: list[bytes | tuple[_Mark, _Mark]] = []
        for piece in flattened(self.match.node.document, result.pieces):
            if isinstance(piece, bytes):
                pieces.append(piece)
            elif pieces and isinstance(last := pieces[-1], tuple) and last[1] == self._mark(piece[0]):
                pieces[-1] = last[0], self._mark(piece[1])  # the fewer, the faster
            else:
                pieces.append((self._mark(piece[0]), self._mark(piece[1])))
        self.stencils[self.text] = _Stencil(pieces, result.binding, result.all_kept)

    def _mark(self, offset: int) -> _Mark:
        index = bisect_right(self.edges, offset) - 1
        return index, offset - self.edges[index]


def spelling_of(template: Template, form: Form, match: Match) -> Spelling | None:
    """None if the rendering may depend on more: on the captures, the indentation, a macro or a host's string."""
    document = match.node.document
    if match.form.shapes[0].hole or (stencils := _stencils(template, form, match.form)) is None:
        return None
    if document.language != document.source.language or document.macro_at(match.start):
        return None
    data, edges = document.source.data, [match.start]
    for token, span in zip(match.form.tokens, match.spans, strict=True):
        if span is None:
            return None
        if token.hole:
            owner = match[token.hole.name].parts[0].parent
            if owner is None or owner.kind not in _ARGUMENTS:
                return None
            if document.language == "cuda" and data.find(b",", *span) >= 0:  # it may split a macro's argument
                return None
            edges += span
    edges.append(match.end)
    text = tuple([data[edges[index] : edges[index + 1]] for index in range(0, len(edges), 2)])
    around = b"".join(text)
    return None if b"\n" in around or b"/*" in around else Spelling(match, edges, text, stencils)


@lru_cache(maxsize=256)
def _stencils(template: Template, form: Form, pattern: Form) -> dict[tuple[bytes, ...], _Stencil] | None:
    """An empty table, if the template is one plain expression that leaves each capture in its place."""
    if template.language == "python" or (form.place, pattern.place) != ("expression", "expression"):
        return None
    words = {token.text for token in form.tokens}
    if "\n" in template.text or form.tail or any(token.gap.strip() for token in form.tokens):
        return None
    if any(not token.hole and PLACEHOLDER.search(token.text) for token in form.tokens):
        return None
    if template.language == "cuda" and "," in words and not words.isdisjoint(("<", "<<<", "{", "[")):
        return None
    holes = [index for index, token in enumerate(pattern.tokens) if token.hole]
    steps = [step for step in template.plan(form, pattern.tokens) if step.token.hole]
    tokens = (*(pattern.tokens[index] for index in holes), *(step.token for step in steps))
    return {} if [step.origin for step in steps] == holes and all(map(_is_argument, tokens)) else None


def _is_argument(token: Token) -> bool:
    return token.node.parent is not None and token.node.parent.kind in _ARGUMENTS and token.brackets > 0

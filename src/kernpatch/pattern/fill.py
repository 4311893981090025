"""A template filled in as plain text, for statements to insert and for messages."""

import re

from kernpatch.model.source import decode, encode
from kernpatch.pattern.gaps import Writer
from kernpatch.pattern.holes import HOLE, PLACEHOLDER
from kernpatch.pattern.layout import join_lines
from kernpatch.pattern.matcher import Match
from kernpatch.pattern.render import Renderer, Speller
from kernpatch.pattern.rope import Piece, joined
from kernpatch.pattern.search import shortened
from kernpatch.pattern.template import Template


def fill_message(text: str, match: Match) -> str:
    """`text` with the captures that it names, each on one line and cut short."""

    def capture(found: re.Match[str]) -> str:
        name = found["braced"] or found["name"]
        if name not in match.captures:
            return "$" if found.group() == "\\$" else found.group()
        return shortened(match[name].text)

    return HOLE.sub(capture, text) if "$" in text else text


def fill_code(template: Template, match: Match, spell: Speller | None = None) -> str:
    """The template's statements, with captures in parentheses where they need them. Raises `CannotEdit`."""
    form = template.form("statements") or template.form("item")
    if form is None:  # an attribute or directive
        return fill_message(template.text, match)
    writer = _TextWriter(match, template.indent_step)
    renderer = Renderer(template, form, writer, (), spell)
    renderer.tokens, renderer.spans = [], []  # nothing of the match is kept, so nothing is paired
    head = form.tokens[0].gap if form.tokens else ""
    pieces: list[Piece] = [writer.new(head), renderer.render()[0].pieces, writer.new(form.tail)]
    return decode(joined(writer.document, pieces))


class _TextWriter(Writer):
    """Writes code as a recipe would give it: no indentation, escapes or line continuations."""

    @property
    def base(self) -> str:
        return ""

    def new(self, text: str) -> bytes:
        return encode(PLACEHOLDER.sub(lambda found: self.match[found["name"]].text, text))

    def old(self, start: int, end: int) -> Piece:
        text = self.document.text(start, end).replace("\r\n", "\n")
        return encode(join_lines(text) if self.document.macro_at(start) else text)

    def local(self, written: str, known: dict[str, str]) -> str:
        return written

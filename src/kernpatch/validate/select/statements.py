"""The statements of a cut's functions, found among tokens."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from kernpatch.preprocess.tokens import PRAGMA, Tokens, closing, opening, statements, text_at
from kernpatch.validate.cuda.source.declarations import Declaration, declared_name, declared_names

_HEADS = ("if", "for", "while", "switch", PRAGMA)
_NO_DECLARATION = (*_HEADS, "return", "else", "case", "goto", "delete", "do", "}")


@dataclass(frozen=True)
class Part:
    """A function, or a declaration that makes no code, at any depth of classes."""

    top: Declaration
    offset: int  # of its tokens in those of `top`
    declaration: Declaration

    @property
    def tokens(self) -> Tokens:
        return self.declaration.tokens

    @property
    def runs(self) -> bool:
        function = self.declaration
        return (
            function.kind == "function" and function.body_at is not None and "constexpr" not in function.head
        )

    def in_members(self, at: int) -> bool:
        """Whether `at` belongs to one of the members, which are parts of their own."""
        found = self.declaration
        return found.kind == "type" and "enum" not in found.head and at > (found.body_at or 0)

    @cached_property
    def spans(self) -> list[tuple[int, int]]:
        return list(statements(self.tokens, (self.declaration.body_at or 0) + 1))

    def statement(self, at: int) -> "Statement":
        """The statement that holds `at`, without the `if (...)` before it. The head stands for the function."""
        body = self.declaration.body_at or 0
        if at <= body or not self.spans:
            return self.entry
        start, end = self.spans[max(bisect_right(self.spans, at, key=lambda span: span[0]) - 1, 0)]
        place = start
        while place < end - 1:
            text = self.tokens[place].text
            if text in _HEADS:
                after = closing(self.tokens, place + 1 + (text_at(self.tokens, place + 1) == "constexpr")) + 1
            elif text in ("case", "default"):
                after = next((i for i in range(place, end) if self.tokens[i].text == ":"), place) + 1
            elif text == "else":
                after = place + 1
            else:
                break
            if text in _HEADS and (at < after or (text == "while" and text_at(self.tokens, after) == ";")):
                return Statement(self, start, after)
            place = after
            start = start if text == PRAGMA else place
        return Statement(self, min(start, end - 1), end)

    @property
    def entry(self) -> "Statement":
        body = (self.declaration.body_at or 0) + 1
        return Statement(self, body, body)


@dataclass(frozen=True)
class Statement:
    part: Part
    start: int
    end: int

    @property
    def tokens(self) -> Tokens:
        return self.part.tokens[self.start : self.end]


def parts_of(top: Declaration, declaration: Declaration, offset: int) -> Iterator[Part]:
    yield Part(top, offset, declaration)
    for member in declaration.members():
        yield from parts_of(top, member, offset + (declaration.body_at or 0) + 1 + member.start)


def mark_position(statement: Statement) -> int:
    """Where a mark for the statement can stand."""
    tokens, at = statement.part.tokens, statement.start
    if statement.start < statement.end:
        if tokens[at].text == "}":  # nothing reaches the end of a block that returns
            return opening(tokens, at) + 1
        if tokens[at].text == "while" and text_at(tokens, (block := opening(tokens, at - 1)) - 1) == "do":
            return block + 1 if tokens[at - 1].text == "}" else at
    return at


def declared(tokens: Tokens) -> set[str]:
    if not tokens or tokens[0].text in _NO_DECLARATION:
        return set()
    if tokens[0].text == "using":
        return {text_at(tokens, 1)}
    at = declared_name(tokens)
    plain = at is not None and all(
        token.text not in (".", "->", "+=", "-=", "*=", "/=") for token in tokens[:at]
    )
    return set(declared_names(tokens)) if plain else set()

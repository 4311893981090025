"""Tokens that remember their file and line, and ways to move over brackets."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from kernpatch.model.source import encode
from kernpatch.syntax.tokens import scan

Line = tuple[str, int]  # a path from the root, and a line counted from 1
OPENERS = frozenset("([{")
CLOSERS = frozenset(")]}")
PRAGMA = "#pragma"  # followed by its words in parentheses, so that it can stand in a macro's argument
_ANGLES = {">": 1, ">>": 2, ">>>": 3}
_LINE_END = re.compile(rb"(?<!\\)(?<!\\\r)\n")
_OPERATORS = frozenset("+-*/%&|^<>=!:.#")
_ONE_OPERATOR = {("->", "*"), (".", "*"), ("<=", ">")}  # which the scanner gives as two


class Token(NamedTuple):
    text: str
    path: str
    line: int
    space: bool = True  # white space stood before it
    final: bool = False  # a macro's name met inside its own expansion
    start: int = 0  # its offset in the text where it was written; only `written` sets it

    @property
    def end(self) -> int:
        return self.start + len(encode(self.text))

    @property
    def place(self) -> Line:
        return self.path, self.line

    def but(self, text: str) -> "Token":
        return Token(text, self.path, self.line, self.space, False, self.start)


Tokens = Sequence[Token]


@lru_cache(maxsize=512)
def logical_lines(path: str, data: bytes) -> Sequence[Tokens]:
    """The file's tokens, a list for each line. A backslash joins lines; comments and blank lines go."""
    lines: list[list[Token]] = []
    line, last, space, fresh = 1, 0, True, True
    for kind, text, start, end in scan(data, comments=True):
        if start > last:
            space = True
            if breaks := data.count(b"\n", last, start):
                line += breaks
                fresh = fresh or _LINE_END.search(data, last, start) is not None
        if kind == "comment":
            space = True
        else:
            if fresh:
                lines.append([])
            lines[-1].append(Token(text, path, line, space))
            space = fresh = False
        if kind in ("comment", "string"):
            line += text.count("\n")
        last = end
    return lines


def lex(text: str, at: Token | None = None) -> list[Token]:
    """The tokens of a piece of text, placed where `at` stands."""
    path, line, start = (at.path, at.line, at.start) if at else ("", 0, 0)
    return [Token(token.text, path, line, token.space, False, start) for token in written(encode(text))]


def written(data: bytes, start: int = 0, end: int | None = None) -> Iterator[Token]:
    """The tokens of `data[start:end]`, with offsets in place of lines."""
    last = -1
    for _, text, first, stop in scan(data, start, end):
        yield Token(text, "", 0, first > last, False, first)
        last = stop


def is_name(text: str) -> bool:
    return text.isidentifier() or ("$" in text and text.replace("$", "_").isidentifier())


def text_at(tokens: Tokens, index: int) -> str:
    return tokens[index].text if 0 <= index < len(tokens) else ""


def words(tokens: Tokens) -> tuple[str, ...]:
    return tuple(token.text for token in tokens)


def needs_space(left: str, right: Token) -> bool:
    if right.space:
        return True
    end, start = left[-1], right.text[0]
    if end in _OPERATORS and start in _OPERATORS:
        return (left, right.text) not in _ONE_OPERATOR
    return (end.isalnum() or end == "_") and (start.isalnum() or start in "_.\"'") and right.text != "."


def spell(tokens: Tokens) -> str:
    """The tokens as one line of text."""
    parts: list[str] = []
    for token in tokens:
        if parts and needs_space(parts[-1], token):
            parts.append(" ")
        parts.append(token.text)
    return "".join(parts)


def compact(tokens: Tokens) -> str:
    """The same text for any layout: spaces stand only between words and after commas."""
    return re.sub(r"(?<=[^\w,]) | (?=\W)", "", " ".join(words(tokens)))


def closing(tokens: Tokens, index: int) -> int:
    """Where the bracket at `index` closes; the last token if it never does."""
    depth = 0
    for at in range(index, len(tokens)):
        text = tokens[at].text
        if text in OPENERS:
            depth += 1
        elif text in CLOSERS:
            depth -= 1
            if depth == 0:
                return at
    return len(tokens) - 1


def unclosed(tokens: Tokens) -> Token | None:
    """The first bracket that is found to have no partner."""
    waiting: list[Token] = []
    for token in tokens:
        if token.text in OPENERS:
            waiting.append(token)
        elif token.text in CLOSERS:
            opener = waiting.pop() if waiting else token
            if opener.text + token.text not in ("()", "[]", "{}"):
                return opener
    return waiting[-1] if waiting else None


def opening(tokens: Tokens, index: int) -> int:
    """The bracket that is open just before `index`, or -1."""
    depth = 0
    for at in range(index - 1, -1, -1):
        text = tokens[at].text
        if text in CLOSERS:
            depth += 1
        elif text in OPENERS:
            if depth == 0:
                return at
            depth -= 1
    return -1


def openings(tokens: Tokens) -> list[int]:
    """The `opening` of every index, in one pass."""
    found, open_ = [], [-1]
    for at, token in enumerate(tokens):
        found.append(open_[-1])
        if token.text in OPENERS:
            open_.append(at)
        elif token.text in CLOSERS and len(open_) > 1:
            open_.pop()
    return found


def closing_angle(tokens: Tokens, index: int) -> int | None:
    """Where the `<` at `index` closes, or None if it is a comparison."""
    depth, at = 1, index + 1
    while at < len(tokens):
        text = tokens[at].text
        if text in OPENERS:
            at = closing(tokens, at)
        elif text == "<" and is_name(tokens[at - 1].text):
            depth += 1
        elif text in _ANGLES:
            depth -= _ANGLES[text]
            if depth <= 0:
                return at
        elif text in CLOSERS or text in (";", "<<<"):
            break
        at += 1
    return None


def inside_angles(tokens: Tokens, start: int, end: int) -> list[Token]:
    """What stands between the `<` at `start` and its `>`, which may be the end of a `>>`."""
    inner = list(tokens[start + 1 : end])
    missing, at = 0, 0
    while at < len(inner):
        text = inner[at].text
        if text in OPENERS:
            at = closing(inner, at)
        missing += (text == "<" and is_name(text_at(inner, at - 1))) - _ANGLES.get(text, 0)
        at += 1
    return inner + [tokens[end].but(">")] * missing


def outermost(tokens: Tokens, start: int = 0, end: int | None = None) -> Iterator[int]:
    """The positions outside brackets and template arguments. A group is given by its opener."""
    at, end = start, len(tokens) if end is None else end
    while at < end:
        yield at
        text = tokens[at].text
        if text in OPENERS:
            at = closing(tokens, at)
        elif text == "<" and is_name(before := text_at(tokens, at - 1)) and before != "operator":
            at = closing_angle(tokens, at) or at
        at += 1


def split(tokens: Tokens, separator: str = ",") -> list[Tokens]:
    """The parts of a list."""
    cuts = [at for at in outermost(tokens) if tokens[at].text == separator]
    bounds = zip([-1, *cuts], [*cuts, len(tokens)], strict=True)
    return [tokens[start + 1 : end] for start, end in bounds] if tokens else []


def listed(text: str) -> list[str]:
    """The arguments in the `(` or `<` that a text starts with."""
    tokens = lex(text)
    if text_at(tokens, 0) == "<" and (end := closing_angle(tokens, 0)):
        return [spell(it) for it in split(inside_angles(tokens, 0, end))]
    return [spell(it) for it in split(tokens[1 : closing(tokens, 0)])] if text_at(tokens, 0) == "(" else []


def statements(tokens: Tokens, start: int = 0) -> Iterator[tuple[int, int]]:
    """The spans between `;`, `{` and `}` from `start` on, each with the token that ends it.

    The head of a `for` is one span, and so is a statement with an initialiser list.
    """
    at = start
    while at < len(tokens):
        text = tokens[at].text
        if text in OPENERS and not (text == "{" and opens_block(tokens, at)):
            end = closing(tokens, at)
            # A lambda among the arguments has statements of its own.
            if not any(tokens[i].text == "{" and opens_block(tokens, i) for i in range(at + 1, end)):
                at = end
        elif text in (";", "{", "}"):
            yield start, at + 1
            start = at + 1
        at += 1


def opens_block(tokens: Tokens, index: int) -> bool:
    """Whether the `{` at `index` starts statements or members, not an initialiser list."""
    if text_at(tokens, index - 1) in (")", "else", "do", "try", ";", "}", ":", "const", "noexcept", ""):
        return True
    at = index + 1
    while at < len(tokens) and tokens[at].text != "}":
        if tokens[at].text == ";":
            return True
        if tokens[at].text == "{" and tokens[at - 1].text == ")":
            return True
        at = (closing(tokens, at) if tokens[at].text in OPENERS else at) + 1
    return False

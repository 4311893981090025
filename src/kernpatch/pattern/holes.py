"""The holes of a pattern or template, and spellings of them that a parser accepts."""

import re
from collections.abc import Iterator
from itertools import islice, product
from typing import NamedTuple

from kernpatch.model.source import Language, encode
from kernpatch.pattern.errors import PatternError
from kernpatch.pattern.layout import lexer

HOLE = re.compile(
    r"\\\$|\$\{(?P<braced>[A-Z_][A-Z0-9_]*)\}|(?P<sigil>\$\$\$|\$(?=[A-Z_]))(?P<name>[A-Z_][A-Z0-9_]*)?"
)
PLACEHOLDER = re.compile(r"kp(?P<count>[1n])_(?P<name>[A-Z0-9_]+?)_pk")
_MAX_SPELLINGS = 48
_BEFORE_STATEMENT = ("", "{", "}", ";", ")", ":", "else", "do")


class Hole(NamedTuple):
    name: str  # without the `$`; unnamed holes are numbered `_1`, `_2`, ...
    many: bool
    start: int  # in bytes, with what was added to make it parse
    end: int
    in_tuple: bool = False  # `($$$ITEMS)`, parsed with a comma after it


def with_placeholders(text: str) -> str:
    """`text` with a name that every language accepts for each hole."""
    unnamed = 0

    def placeholder(found: re.Match[str]) -> str:
        nonlocal unnamed
        if found.group() == "\\$":
            return "$"
        name = found["braced"] or found["name"] or "_"
        if name.startswith("_"):
            name = f"_{(unnamed := unnamed + 1)}"
        return f"kp{'n' if found['sigil'] == '$$$' else '1'}_{name}_pk"

    if wrong := re.search(r"(?<![$\\])\$\$[A-Z_]\w*", text):
        raise PatternError(
            f"`{wrong.group()}` has two dollar signs; write one for a node or three for several"
        )
    return HOLE.sub(placeholder, text)


def names_in(text: str) -> list[str]:
    """The names of the holes in a recipe's `text`, in order; `_` for an unnamed one."""
    names = (found["name"] for found in PLACEHOLDER.finditer(with_placeholders(text)))
    return ["_" if name.startswith("_") else name for name in names]


def readable(text: str) -> str:
    """The reverse of `with_placeholders`, for messages."""
    return PLACEHOLDER.sub(
        lambda found: ("$$$" if found["count"] == "n" else "$") + re.sub(r"^_\d+", "_", found["name"]), text
    )


def spellings(language: Language, text: str) -> Iterator[tuple[str, list[Hole]]]:
    """Ways to write `text`, likeliest first. A hole that stands for a statement needs a `;`, and so on."""
    words = [f for f in lexer(language).finditer(text) if f.lastgroup in ("word", "other", "string")]
    places: list[tuple[re.Match[str], re.Match[str]]] = []
    choices = []
    for index, word in enumerate(words):
        if hole := PLACEHOLDER.fullmatch(word.group()):
            before = [found.group() for found in words[max(index - 2, 0) : index]]
            following = words[index + 1] if index + 1 < len(words) else None
            apart = following is not None and "\n" in text[word.end() : following.start()]
            after = following.group() if following else ""
            places.append((word, hole))
            choices.append(_choices(language, hole["count"] == "n", ["", *before], after, apart))
    last_resort = tuple(options[-1] for options in choices)
    for picked in dict.fromkeys([*islice(product(*choices), _MAX_SPELLINGS), last_resort]):
        spelt, holes, done = "", [], 0
        for (word, hole), spelling in zip(places, picked, strict=True):
            spelt += text[done : word.start()]
            start = len(encode(spelt))
            spelt += spelling.replace("@", word.group())
            in_tuple = spelling == "@,"
            holes.append(
                Hole(hole["name"], hole["count"] == "n", start, len(encode(spelt)) - in_tuple, in_tuple)
            )
            done = word.end()
        yield spelt + text[done:], holes


def _choices(language: Language, many: bool, before: list[str], after: str, apart: bool) -> tuple[str, ...]:
    previous = before[-1]
    if many and (previous, after) == ("(", ")"):
        if before[-2] in ("asm", "volatile", "__asm__", "__volatile__"):
            return ('"@"',)
        if language != "cuda" and before[-2] in ("", ",", "(", "[", "=", ":", "return", "in"):
            return ("@,", "@")
    if language == "python":
        return ("@", "**@") if previous in ("{", ",") and after in (",", ")", "}") else ("@",)
    if many and before[-2:] == ["for", "("] and after == ")":
        return ("@;;",)
    starts = previous in _BEFORE_STATEMENT or bool(PLACEHOLDER.fullmatch(previous))
    code_follows = (many or apart) and (after[:1].isalpha() or after in ("_", "{", "*", "#"))
    if language == "cuda":
        ends = after in ("", "}", "else", "while") or code_follows
        return ("@;", "@") if starts and ends else ("@",)
    if starts and code_follows:
        return ("@;", "@", "@!();")
    if many and previous in ("{", ",", "}") and after in ("}", ","):
        return ("@", "@ => ()", "@: T", "@!();")
    return ("@",)

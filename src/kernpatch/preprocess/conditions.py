"""Whether an `#if` arm is taken: yes, no, or None where that depends on a macro which is not known."""

import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from kernpatch.syntax.document import Arm, Document

# What is known of a macro. "defined" leaves its value open, and "unknown" also whether it has one.
Setting = int | Literal["defined", "undefined", "unknown"]
Settings = Callable[[str], Setting]

_INTEGER = re.compile(r"(0[xX][\da-fA-F]+|0[bB][01]+|\d+)[uUlL]*")
_ESCAPES = {"\\0": 0, "\\n": 10, "\\t": 9}


def _divide(a: int, b: int) -> int:
    # Zero may divide in the arm of `&&` or `?:` that C never evaluates.
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_LEVELS: list[dict[str, Callable[[int, int], int]]] = [
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge},
    {"<<": lambda a, b: a << (b & 63), ">>": lambda a, b: a >> (b & 63)},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _divide, "%": lambda a, b: a - b * _divide(a, b)},
]
_BINARY = {sign: (level, apply) for level, signs in enumerate(_LEVELS) for sign, apply in signs.items()}
_UNARY: dict[str, Callable[[int], int]] = {
    "!": operator.not_,
    "~": operator.invert,
    "-": operator.neg,
    "+": operator.pos,
}
_SPELLED = {"and": "&&", "or": "||", "not": "!", "true": "1", "false": "0"}


def deciding_arms(document: Document, offset: int) -> Iterator[tuple[Arm, bool]]:
    """The arms that decide whether `offset` is compiled, each with what its condition has to come to."""
    for conditional in document.conditionals:
        if conditional.span[0] <= offset < conditional.span[1]:
            yield from ((a, offset < a.body[1]) for a in conditional.arms if a.directive[0] <= offset)


def holds(keyword: str, condition: Sequence[str], settings: Settings) -> bool | None:
    """Whether the condition after `#if`, `#ifdef`, `#else` or the like is met. None also if it is malformed."""
    if keyword.endswith("def"):
        condition = ["!"] * keyword.endswith("ndef") + ["defined", condition[0] if condition else ""]
    value = 1 if keyword == "else" else evaluate(condition, settings)
    return None if value is None else bool(value)


def _apply(sign: str, left: int | None, right: int | None) -> int | None:
    if left is not None and right is not None:
        return int(_BINARY[sign][1](left, right))
    if sign == "&&" and 0 in (left, right):
        return 0
    return 1 if sign == "||" and (left or right) else None


def evaluate(texts: Sequence[str], settings: Settings | None = None) -> int | None:
    """The value of an integer expression, or None. Without `settings`, it may hold no name."""
    rest = [_SPELLED.get(word, word) for word in reversed(texts)]

    def take(word: str) -> bool:
        return bool(rest and rest[-1] == word and rest.pop())

    def operand() -> int | None:
        word = rest.pop()
        if word in _UNARY:
            value = operand()
            return None if value is None else int(_UNARY[word](value))
        if word == "(":
            value = conditional()
            rest.pop()
            return value
        if found := _INTEGER.fullmatch(word.replace("'", "") if word[0].isdigit() else word):
            digits = found[1]
            return int(digits, 8 if digits[0] == "0" and digits.isdigit() else 0)
        if word[0] == "'":
            return _ESCAPES.get(word[1:-1], ord(word[-2]))
        if settings is None or not word.isidentifier():
            raise ValueError(word)
        depth = int(take("("))
        if word == "defined":
            setting = settings(texts[-len(rest)])  # as written: a project may define `true`
            rest.pop()
            value = None if setting == "unknown" else int(setting != "undefined")
        else:
            setting = settings(word)
            value = setting if isinstance(setting, int) else 0 if setting == "undefined" else None
        while depth:
            depth += {"(": 1, ")": -1}.get(rest.pop(), 0)
        return value

    def binary(lowest: int) -> int | None:
        value = operand()
        while rest and rest[-1] in _BINARY and _BINARY[rest[-1]][0] >= lowest:
            sign = rest.pop()
            value = _apply(sign, value, binary(_BINARY[sign][0] + 1))
        return value

    def conditional() -> int | None:
        value = binary(0)
        if not take("?"):
            return value
        first = conditional()
        take(":")
        second = conditional()
        return None if value is None and first != second else first if value else second

    try:
        value = conditional()
    except (IndexError, ValueError, RecursionError):
        return None
    return None if rest else value

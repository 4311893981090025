"""Integer constant expressions, as `#if` and template arguments hold them."""

import operator
import re
from collections.abc import Callable, Sequence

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


def evaluate(words: Sequence[str], unknown: int | None = None) -> int | None:
    """The value, or None if this is no constant. Names, and calls of them, count as `unknown`."""
    rest = [_SPELLED.get(word, word) for word in reversed(words)]

    def take(word: str) -> bool:
        return bool(rest and rest[-1] == word and rest.pop())

    def operand() -> int:
        word = rest.pop()
        if word in _UNARY:
            return int(_UNARY[word](operand()))
        if word == "(":
            value = conditional()
            rest.pop()
            return value
        if found := _INTEGER.fullmatch(word.replace("'", "") if word[0].isdigit() else word):
            digits = found[1]
            return int(digits, 8 if digits[0] == "0" and digits.isdigit() else 0)
        if word[0] == "'":
            return _ESCAPES.get(word[1:-1], ord(word[-2]))
        if unknown is None or not word.isidentifier():
            raise ValueError(word)
        depth = int(take("("))
        while depth:
            depth += {"(": 1, ")": -1}.get(rest.pop(), 0)
        return unknown

    def binary(lowest: int) -> int:
        value = operand()
        while rest and rest[-1] in _BINARY and _BINARY[rest[-1]][0] >= lowest:
            level, apply = _BINARY[rest.pop()]
            value = int(apply(value, binary(level + 1)))
        return value

    def conditional() -> int:
        value = binary(0)
        if not take("?"):
            return value
        first = conditional()
        take(":")
        second = conditional()
        return first if value else second

    try:
        value = conditional()
    except (IndexError, ValueError, RecursionError):
        return None
    return None if rest else value

"""The value of a constant expression of integers, where the unit's own constants and functions give it."""

import re
from collections.abc import Mapping
from functools import lru_cache

from kernpatch.preprocess.conditions import evaluate
from kernpatch.preprocess.tokens import (
    Tokens,
    closing,
    closing_angle,
    inside_angles,
    is_name,
    lex,
    outermost,
    split,
    text_at,
    words,
)
from kernpatch.syntax.tokens import word_set
from kernpatch.validate.cuda.source.declarations import Declaration, declared_name
from kernpatch.validate.cuda.source.deduction import Named, template_parameters

# Of each scalar type, the one spelling that stands for it, and its size.
_SCALARS = {
    spelling: (spellings[0], size)
    for size, listed in {
        1: "bool, int8_t, uint8_t, __nv_fp8_e4m3, __nv_fp8_e5m2",
        2: "__half half, __nv_bfloat16 nv_bfloat16, Half, BFloat16, short int16_t, uint16_t",
        4: "float, int int32_t, unsigned uint32_t",
        8: "double, long int64_t, uint64_t size_t",
    }.items()
    for spellings in map(str.split, listed.split(","))
    for spelling in spellings
}
_INTEGER = re.compile(r"int|long|unsigned|size_t|u?int(32|64)_t")
_DEEPEST = 8
_OPERATORS = word_set("+ - * / % ? << >> & | ^ && || == != <= >= >")
_AFTER_TYPE = word_set("* & && const volatile __restrict __restrict__")

Given = Mapping[str, Tokens]


class _Unknown(Exception):
    pass


def value(tokens: Tokens, named: Named, given: Given | None = None) -> int | None:
    """`given` has the words that some of its names stand for."""
    try:
        return _Reader(named, 0).number(_with(tokens, given or {}))
    except _Unknown:
        return None


def literal_value(tokens: Tokens) -> int | None:
    """The value of an expression that names nothing of the unit's. It may be negative."""
    try:
        return _Reader(lambda name: [], 0).signed(tokens)
    except _Unknown:
        return None


@lru_cache(maxsize=4096)
def grouped(text: str) -> str:
    """A value or a type, as it has to be written in the place of a name."""
    return f"({text})" if _needs_parentheses(lex(text)) else text


def _needs_parentheses(tokens: Tokens) -> bool:
    outer = list(outermost(tokens))
    while outer and tokens[outer[-1]].text in _AFTER_TYPE:
        outer.pop()
    return any(
        tokens[at].text in _OPERATORS or (tokens[at].text == "<" and closing_angle(tokens, at) is None)
        for at in outer
    )


def _with(tokens: Tokens, given: Given) -> Tokens:
    def part(at: int) -> Tokens:
        meant = given.get(tokens[at].text) if text_at(tokens, at - 1) not in ("::", ".") else None
        if meant is None:
            return [tokens[at]]
        return [*lex("("), *meant, *lex(")")] if _needs_parentheses(meant) else meant

    return [token for at in range(len(tokens)) for token in part(at)]


def canonical(argument: Tokens, named: Named) -> int | str:
    """Equal for template arguments that are the same number or the same scalar type."""
    try:
        return _scalar(argument)[0]
    except _Unknown:
        return " ".join(words(argument)) if (number := value(argument, named)) is None else number


def _scalar(type_: Tokens) -> tuple[str, int]:
    texts = words(type_)
    if not texts or texts[-1] not in _SCALARS or texts[-2:-1] not in ((), ("::",)):
        raise _Unknown
    return _SCALARS[texts[-1]]


class _Reader:
    def __init__(self, named: Named, depth: int) -> None:
        if depth > _DEEPEST:
            raise _Unknown
        self._named, self._depth = named, depth

    def number(self, tokens: Tokens) -> int:
        # Signs and widths are not followed, and a negative number is where they matter.
        if (found := self.signed(tokens)) < 0:
            raise _Unknown
        return found

    def signed(self, tokens: Tokens) -> int:
        texts, at = [], 0
        while at < len(tokens):
            text, at = self._term(tokens, at) if is_name(tokens[at].text) else (tokens[at].text, at + 1)
            texts.append(text)
        if (found := evaluate(texts)) is None:
            raise _Unknown
        return found

    def _term(self, tokens: Tokens, at: int) -> tuple[str, int]:
        """What the name at `at` comes to, with its qualifiers and arguments, and where that ends."""
        owner = ""
        while text_at(tokens, at + 1) == "::":
            owner, at = tokens[at].text, at + 2
        name, at = text_at(tokens, at), at + 1
        if name in ("true", "false", "and", "or", "not"):
            return name, at
        found = [it for it in self._named(name) if _is_in(it, owner)]
        written: list[Tokens] = []
        templated = not found or found[0].template
        if templated and text_at(tokens, at) == "<" and (end := closing_angle(tokens, at)):
            written, at = split(inside_angles(tokens, at, end)), end + 1
        member = name == "is_same" and words(tokens[at : at + 2]) == ("::", "value")  # else it is a type
        if (member or name == "is_same_v") and len(written) == 2:
            return str(int(_scalar(written[0]) == _scalar(written[1]))), at + 2 * member
        if text_at(tokens, at) != "(":
            return str(self._constant(name, owner, found)), at
        end = closing(tokens, at)
        return str(self._call(name, found, written, split(tokens[at + 1 : end]))), end + 1

    def _constant(self, name: str, owner: str, found: list[Declaration]) -> int:
        found = found or [it for it in self._named(owner) if "enum" in it.head and it.body_at]
        if len(found) != 1 or found[0].template is not None:
            raise _Unknown
        declaration, inner = found[0], _Reader(self._named, self._depth + 1)
        tokens, body = declaration.tokens, declaration.body_at
        if "enum" in declaration.head and body:
            number = -1
            for item in filter(None, split(tokens[body + 1 : closing(tokens, body)])):
                number = inner.number(item[2:]) if len(item) > 2 else number + 1
                if item[0].text == name:
                    return number
        elif declaration.names == (name,) and declaration.on_device:
            at = declaration.name_at
            if text_at(tokens, at + 1) == "=" and _holds_integer(tokens[:at]):
                return inner.number(tokens[at + 2 : -1])
        raise _Unknown

    def _call(self, name: str, found: list[Declaration], written: list[Tokens], passed: list[Tokens]) -> int:
        if name == "sizeof" and len(passed) == 1:
            return _scalar(passed[0])[1]
        if name in ("max", "min") and passed and not found:
            return (max if name == "max" else min)(map(self.number, passed))
        type_ = words(written[0]) if name == "static_cast" and written else (name,)
        if len(passed) == 1 and all(map(_INTEGER.fullmatch, type_)):
            return self.number(passed[0])
        if len(found) != 1 or "constexpr" not in found[0].head or not found[0].body_at:
            raise _Unknown
        function = found[0]
        given = dict(zip((it.name for it in template_parameters(function)), written, strict=False))
        if function.kind != "function" or len(function.parameters) != len(passed):
            raise _Unknown
        for parameter, argument in zip(function.parameters, passed, strict=True):
            if (at := declared_name(parameter)) is None or not _holds_integer(parameter[:at]):
                raise _Unknown
            given[parameter[at].text] = argument
        body = _with(function.tokens[function.body_at :], given)
        result = _Reader(self._named, self._depth + 1)._returned(body)
        if result is None or not _holds_integer(function.tokens[: function.name_at]):
            raise _Unknown
        return int(bool(result)) if text_at(function.tokens, function.name_at - 1) == "bool" else result

    def _returned(self, tokens: Tokens) -> int | None:
        """What these statements return. None if they run to their end."""
        if not tokens:
            return None
        first, end = tokens[0].text, statement_end(tokens, 0)
        taken: Tokens = []
        if first == "return":
            return self.number(tokens[1 : end - 1])
        if first == "{":
            taken = tokens[1 : end - 1]
        elif first == "if":
            start = 1 + (text_at(tokens, 1) == "constexpr")
            arm = closing(tokens, start) + 1
            middle = statement_end(tokens, arm)
            taken = tokens[arm:middle] if self.number(tokens[start:arm]) else tokens[middle + 1 : end]
        elif first in ("const", "constexpr") and (at := declared_name(tokens[:end])):
            if text_at(tokens, at + 1) != "=" or not _holds_integer(tokens[:at]):
                raise _Unknown
            return self._returned(_with(tokens[end:], {tokens[at].text: tokens[at + 2 : end - 1]}))
        elif first != "static_assert":
            raise _Unknown
        result = self._returned(taken)
        return self._returned(tokens[end:]) if result is None else result


def statement_end(tokens: Tokens, at: int) -> int:
    """The position after the block, `if` or simple statement that starts at `at`."""
    if text_at(tokens, at) == "{":
        return closing(tokens, at) + 1
    if text_at(tokens, at) == "if":
        end = statement_end(tokens, closing(tokens, at + 1 + (text_at(tokens, at + 1) == "constexpr")) + 1)
        return statement_end(tokens, end + 1) if text_at(tokens, end) == "else" else end
    return next((it + 1 for it in outermost(tokens, at) if tokens[it].text == ";"), len(tokens))


def _is_in(declaration: Declaration, owner: str) -> bool:
    return not owner or owner in (*declaration.namespaces, declaration.name)


def _holds_integer(type_: Tokens) -> bool:
    return {"float", "double", "half", "__half", "*"}.isdisjoint(words(type_))

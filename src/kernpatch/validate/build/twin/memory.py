"""Whatever depends on how many bytes a value has: `sizeof`, pointer casts, unions, dynamic shared memory.

The rules are in include/twin.h, since they need types. This module hands each such expression to them.
"""

import re
from collections.abc import Callable

from kernpatch.validate.build.source.declarations import (
    QUALIFIERS,
    TYPE_WORDS,
    Declaration,
    declarations,
    declared_name,
)
from kernpatch.validate.build.source.tokens import (
    Token,
    Tokens,
    closing,
    closing_angle,
    inside_angles,
    is_name,
    lex,
    outermost,
    spell,
    statements,
    text_at,
    words,
)
from kernpatch.validate.build.twin.functions import TYPES

_CASTS = ("reinterpret_cast", "static_cast")
_PREFIXES = frozenset(("*", "&", "-", "+", "!", "~", "++", "--", "::"))
_CARRIER = re.compile(r"u?int[24]|float[24]|char|u?int8_t")
_SIZES = {"float": 4, "double": 8}
_NULL = ("0", "NULL", "nullptr")
_BEFORE_OPERAND = ("return", "else", "case")


def _pointer_type(tokens: Tokens) -> bool:
    """Whether the inside of a pair of parentheses is a pointer or reference type."""
    texts = [tokens[at].text for at in outermost(tokens) if tokens[at].text not in QUALIFIERS]
    return len(texts) > 1 and texts[-1] in ("*", "&") and (is_name(texts[0]) or texts[0] == "::")


def _operand_end(tokens: Tokens, at: int) -> int:
    """The end of the operand of a cast, which starts at `at`."""
    while at < len(tokens):
        if tokens[at].text in _PREFIXES:
            at += 1
        elif tokens[at].text == "(" and _pointer_type(tokens[at + 1 : (end := closing(tokens, at))]):
            at = end + 1
        else:
            break
    at += text_at(tokens, at) != "("
    while at < len(tokens):
        text = tokens[at].text
        if text in ("(", "["):
            at = closing(tokens, at) + 1
            at += text == "(" and is_name(text_at(tokens, at))  # that was a cast: `(size_t)p`
        elif text in (".", "->", "::"):
            at += 2
        elif text in ("++", "--"):
            at += 1
        elif text == "<" and text_at(tokens, (close := closing_angle(tokens, at) or -2) + 1) in ("(", "::"):
            at = close + 1
        else:
            break
    return at


def _cast_at(tokens: Tokens, at: int) -> tuple[Tokens, int, int] | None:
    """The type of the pointer cast that starts at `at`, and where its operand starts and ends."""
    text, before = tokens[at].text, text_at(tokens, at - 1)
    if text in _CASTS and (close := closing_angle(tokens, at + 1)):
        type_ = inside_angles(tokens, at + 1, close)
        if text == "reinterpret_cast" or (_pointer_type(type_) and type_[-1].text != "&"):
            return type_, close + 1, closing(tokens, close + 1) + 1
    elif text == "(" and (not is_name(before) or before in _BEFORE_OPERAND):
        end = closing(tokens, at)
        after = text_at(tokens, end + 1)
        starts_operand = after in ("(", "&", "*") or (
            is_name(after) and after not in (*_NULL, "const", "noexcept")
        )
        if starts_operand and before not in (">", "]") and _pointer_type(tokens[at + 1 : end]):
            return tokens[at + 1 : end], end + 1, _operand_end(tokens, end + 1)
    return None


class Memory:
    """Rewrites the declarations of one cut."""

    def __init__(self, found: list[Declaration], scale: int, is_type: Callable[[str], bool]) -> None:
        self._scale = scale
        self._is_type = is_type
        self._shared = {d.name for d in found if d.kind == "variable" and {"extern", "__shared__"} <= d.head}
        self._global_pools = {
            name for name in self._shared if all(_only_cast(d.tokens, name) for d in found if d.name != name)
        }

    def rewrite(self, declaration: Declaration) -> list[Token]:
        tokens, shared = self._pools(declaration)
        tokens = _packed(tokens, declaration)
        tokens = _follow_casts(tokens, shared)
        return self._expressions(tokens, shared)

    def _pools(self, declaration: Declaration) -> tuple[list[Token], dict[str, str]]:
        """Shared memory that is only ever cast becomes a pool, with room for any type at any offset."""
        tokens = list(declaration.tokens)
        shared = dict.fromkeys(self._shared, "shared")
        for start, end in reversed(list(statements(tokens)) if "__shared__" in declaration.uses else []):
            texts = words(tokens[start:end])
            if "extern" in texts and "__shared__" in texts and "[" in texts:
                at = start + texts.index("[") - 1
                name = tokens[at].text
                type_ = [t for t in tokens[start:at] if is_name(t.text) and t.text not in QUALIFIERS]
                type_ = [
                    t for t in type_ if not t.text.startswith(("__align", "alignas", "__attr", "aligned"))
                ]
                bytes_ = type_[-1].text in ("char", "uint8_t", "int8_t", "byte")
                local = declaration.kind != "variable"
                if bytes_ or (_only_cast(tokens[end:], name) if local else name in self._global_pools):
                    element = "char" if bytes_ else spell(type_)
                    pool = f"extern __shared__ __align__(16) kp::carrier<{element}, {self._scale}, true>"
                    if "sizeof" not in texts[: texts.index(name)] or bytes_:
                        tokens[start:at] = lex(pool, tokens[start])
                casts = sum(_root(tokens, cast[1]) == name for cast in _casts(tokens[: len(tokens)]))
                shared[name] = "shared_offset" if casts == 1 else "shared"
        return tokens, shared

    def _expressions(self, tokens: Tokens, shared: dict[str, str]) -> list[Token]:
        out: list[Token] = []
        at = 0
        while at < len(tokens):
            token = tokens[at]
            if token.text == "static_assert":  # it held in the kernel itself
                out += lex("static_assert(true)", token)
                at = closing(tokens, at + 1) + 1
            elif token.text == "sizeof" and text_at(tokens, at + 1) != "...":
                end = (
                    closing(tokens, at + 1) + 1
                    if tokens[at + 1].text == "("
                    else _operand_end(tokens, at + 1)
                )
                out += self._size(tokens[at + 1 : end], token)
                at = end
            elif cast := _cast_at(tokens, at):
                type_, start, at = cast
                origin = shared.get(_root(tokens, start), "anywhere")
                if origin == "shared_offset" and {"+", "["}.isdisjoint(words(tokens[start:at])):
                    origin = "shared"
                out += [*lex("kp::Cast<", token), *self._expressions(type_, shared)]
                out += lex(f">::template of<kp::{origin}>(", token)
                out += [*self._expressions(tokens[start:at], shared), tokens[at - 1].but(")")]
            else:
                out.append(token)
                at += 1
        return out

    def _size(self, operand: Tokens, at: Token) -> list[Token]:
        inner = operand[1:-1] if operand[0].text == "(" else operand
        if len(inner) == 1 and inner[0].text in _SIZES:
            return [at.but(f"{_SIZES[inner[0].text]}UL")]
        top = [inner[place].text for place in outermost(inner)]
        name = next((text for text in reversed(top) if is_name(text) and text not in QUALIFIERS), "")
        typed = name in TYPE_WORDS or top[0] in QUALIFIERS or (self._is_type(name) and top[-1] != "(")
        inside = [*inner] if typed else [*lex("decltype(", at), *inner, at.but(")")]
        return [*lex("(kp::size<", at), *inside, *lex(">)", at)]


def _casts(tokens: Tokens) -> list[tuple[Tokens, int, int]]:
    return [cast for at in range(len(tokens)) if (cast := _cast_at(tokens, at))]


def _root(tokens: Tokens, at: int) -> str:
    """The name that an address starts from."""
    while text_at(tokens, at) in ("(", "&"):
        cast = _cast_at(tokens, at)
        at = cast[1] if cast else at + 1
    return text_at(tokens, at)


def _only_cast(tokens: Tokens, name: str) -> bool:
    uses = sum(token.text == name for token in tokens)
    casts = {
        next(i for i in range(c[1], len(tokens)) if tokens[i].text == name)
        for c in _casts(tokens)
        if uses and _root(tokens, c[1]) == name
    }
    return uses == len(casts)


def _packed(tokens: list[Token], declaration: Declaration) -> list[Token]:
    """In a template that copies its elements in and out of an `int4`, that `int4` grows with them."""
    first = words(declaration.template[0]) if declaration.template else ()
    if len(first) != 2 or first[0] not in ("class", "typename") or "memcpy" not in declaration.uses:
        return tokens
    wide = {
        name: f"kp::carrier<{name}, kp::scale<{first[1]}>>" for name in ("int4", "uint4", "int2", "uint2")
    }
    return [
        new for token in tokens for new in (lex(wide[token.text], token) if token.text in wide else [token])
    ]


def _follow_casts(tokens: list[Token], shared: dict[str, str]) -> list[Token]:
    """A local `int4` or `char*` takes the type of the cast that it is set from, which may be a carrier.

    Pointers that are set from shared memory are added to `shared`.
    """
    carried = set(shared)
    dropped: set[int] = set()
    for start, end in statements(tokens):
        statement = tokens[start:end]
        equals = next((at for at in outermost(statement) if statement[at].text == "="), None)
        if equals is None or declared_name(statement[:equals]) != equals - 1:
            continue
        name, value = statement[equals - 1].text, statement[equals + 1 :]
        types = [
            at
            for at in range(equals - 1)
            if is_name(statement[at].text) and statement[at].text not in QUALIFIERS
        ]
        if statement[equals - 2].text in ("*", "__restrict__") and _root(value, 0) in shared:
            shared.setdefault(name, "shared")
        texts = words(value)
        follows = any(_CARRIER.fullmatch(token.text) for cast in _casts(value) for token in cast[0])
        follows = follows or _root(value, text_at(value, 0) == "*") in carried
        simple = "," not in [texts[at] for at in outermost(value)] and texts[0] != "{"
        if follows and simple and types and _CARRIER.fullmatch(statement[types[-1]].text):
            if statement[types[-1]].text[-1] in "24" or statement[types[-1] + 1].text == "*":
                tokens[start + types[-1]] = statement[types[-1]].but("auto")
                dropped.update(start + at for at in types[:-1])
                carried.add(name)
    return [token for at, token in enumerate(tokens) if at not in dropped]


def mixed_union(tokens: Tokens, is_integer: Callable[[str], bool]) -> Token | None:
    """A union through which floating-point data may be seen as something else."""
    for at, token in enumerate(tokens):
        if token.text == "union":
            start = next((i for i in range(at, len(tokens)) if tokens[i].text in ("{", ";")), at)
            body = tokens[start + 1 : closing(tokens, start)] if tokens[start].text == "{" else []
            if "TempStorage" not in words(body) and len(_widths(body, is_integer)) > 1:
                return token
    return None


def _widths(body: Tokens, is_integer: Callable[[str], bool]) -> set[str]:
    widths: set[str] = set()
    for member in declarations(body):
        if member.kind == "type":
            widths |= _widths([token for inner in member.members() for token in inner.tokens], is_integer)
        elif member.kind == "variable":
            name = next((t.text for t in member.tokens if is_name(t.text) and t.text not in QUALIFIERS), "")
            twin = TYPES.get(name, "")
            floating = "half" if "16" in twin else "float" if twin else name
            widths.add("integer" if is_integer(name) else floating)
    return widths

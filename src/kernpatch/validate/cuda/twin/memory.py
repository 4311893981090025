"""Whatever depends on how many bytes a value has: `sizeof`, pointer casts, dynamic shared memory.

The rules are in include/twin.h, since they need types. This module hands each such expression to them.
"""

import re
from collections import Counter
from collections.abc import Callable

from kernpatch.preprocess.tokens import (
    Token,
    Tokens,
    closing,
    closing_angle,
    inside_angles,
    is_name,
    lex,
    opening,
    outermost,
    spell,
    statements,
    text_at,
    words,
)
from kernpatch.validate.cuda.source.declarations import (
    ATTRIBUTES,
    QUALIFIERS,
    TYPE_WORDS,
    Declaration,
    declared_name,
)
from kernpatch.validate.cuda.twin.casts import (
    cast_at,
    casts,
    operand_end,
    pointer_aliases,
    root,
    with_named_casts,
)

_CARRIER = re.compile(r"u?int[24]?|float[24]|char|unsigned|u?int(8|32)_t")
_BYTE = re.compile(r"\b(char|u?int8_t|byte)$")
_SIZES = {"float": 4, "double": 8}


class Memory:
    """Rewrites the declarations of one cut."""

    def __init__(self, found: list[Declaration], scale: int, is_type: Callable[[str], bool]) -> None:
        self._scale = scale
        self._is_type = is_type
        self._shared = {d.name for d in found if d.kind == "variable" and {"extern", "__shared__"} <= d.head}
        self._names = Counter(d.name for d in found)
        self._all = [token for d in found if d.name not in self._shared for token in d.tokens]
        self._aliases = pointer_aliases(self._all)

    def rewrite(self, declaration: Declaration) -> list[Token]:
        tokens, shared = self._pools(declaration)
        tokens = _packed(tokens, declaration)
        if self._names[declaration.name] == 1:
            tokens = _typed(tokens, declaration)
        tokens = _follow_casts(tokens, shared)
        return self._expressions(tokens, shared)

    def _pools(self, declaration: Declaration) -> tuple[list[Token], dict[str, str]]:
        """Shared memory that is only ever cast becomes a pool, with room for any type at any offset."""
        tokens = with_named_casts(declaration.tokens, self._aliases)
        shared = dict.fromkeys(self._shared, "shared")
        for start, end in reversed(list(statements(tokens)) if "__shared__" in declaration.uses else []):
            texts = words(tokens[start:end])
            if not {"extern", "__shared__", "["} <= set(texts):
                continue
            at = start + texts.index("[") - 1
            name, element = tokens[at].text, _element(tokens[start:at])
            local = declaration.kind != "variable"
            scope = tokens[end : closing(tokens, opening(tokens, start))] if local else self._all
            uses = [place for place, token in enumerate(scope) if token.text == name]
            cast = [found for found in casts(scope) if root(scope, found[1]) == name]
            only_cast = all(any(first <= place < last for _, first, last in cast) for place in uses)
            indexed = all(text_at(scope, i + 1) == "[" and text_at(scope, i - 1) != "&" for i in uses)
            if uses and (only_cast or (_BYTE.search(element) and not indexed)):
                pool = f"extern __shared__ __align__(16) _kp::carrier<{element}, {self._scale}, true>"
                tokens[start:at] = lex(pool, tokens[start])
            shared[name] = "shared_offset" if len(cast) == 1 else "shared"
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
                    closing(tokens, at + 1) + 1 if tokens[at + 1].text == "(" else operand_end(tokens, at + 1)
                )
                out += self._size(tokens[at + 1 : end], token)
                at = end
            elif cast := cast_at(tokens, at):
                type_, start, at = cast
                origin = shared.get(root(tokens, start), "anywhere")
                if origin == "shared_offset" and {"+", "["}.isdisjoint(words(tokens[start:at])):
                    origin = "shared"
                out += [*lex("_kp::Cast<", token), *self._expressions(type_, shared)]
                out += lex(f">::template of<_kp::{origin}>(", token)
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
        typed = (
            name in TYPE_WORDS or top[0] in (*QUALIFIERS, "_kp") or (self._is_type(name) and top[-1] != "(")
        )
        inside = [*inner] if typed else [*lex("decltype(", at), *inner, at.but(")")]
        return [*lex("(_kp::size<", at), *inside, *lex(">)", at)]


def _element(head: Tokens) -> str:
    """The type in `extern __shared__ __align__(16) char`."""
    kept, at = [], 0
    while at < len(head):
        if head[at].text in ATTRIBUTES:
            at = closing(head, at + 1)
        elif head[at].text not in QUALIFIERS:
            kept.append(head[at])
        at += 1
    return spell(kept)


def _packed(tokens: list[Token], declaration: Declaration) -> list[Token]:
    """In a template that copies its elements in and out of an `int4`, that `int4` grows with them."""
    first = words(declaration.template[0]) if declaration.template else ()
    if len(first) != 2 or first[0] not in ("class", "typename") or "memcpy" not in declaration.uses:
        return tokens
    wide = {
        name: f"_kp::carrier<{name}, _kp::scale<{first[1]}>>" for name in ("int4", "uint4", "int2", "uint2")
    }
    return [
        new for token in tokens for new in (lex(wide[token.text], token) if token.text in wide else [token])
    ]


def _typed(tokens: list[Token], function: Declaration) -> list[Token]:
    """A device function's `void*` parameters made deduced, so that its casts know what they are given."""
    if (
        function.kind != "function"
        or function.is_kernel
        or function.template == []
        or len(function.names) > 1
    ):
        return tokens
    function = function.rewritten(tokens)
    inside = range(function.parameters_at, closing(tokens, function.parameters_at))
    places = [at for at in inside if words(tokens[at : at + 2]) == ("void", "*")]
    if not places or any("=" in words(parameter) for parameter in function.parameters):
        return tokens
    tokens = [token.but(f"kp_Pointee{at}") if at in places else token for at, token in enumerate(tokens)]
    added = ", ".join(f"class kp_Pointee{at} = void" for at in places)
    if function.template is None:
        return [*lex(f"template <{added}>", tokens[0]), *tokens]
    end = closing_angle(tokens, 1) or 0
    return [*tokens[:2], *inside_angles(tokens, 1, end), *lex(f", {added}>", tokens[0]), *tokens[end + 1 :]]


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
        if statement[equals - 2].text in ("*", "__restrict__") and root(value, 0) in shared:
            shared.setdefault(name, "shared")
        texts = words(value)
        follows = any(_CARRIER.fullmatch(token.text) for cast in casts(value) for token in cast[0])
        follows = follows or root(value, text_at(value, 0) == "*") in carried
        simple = "," not in [texts[at] for at in outermost(value)] and texts[0] != "{"
        type_ = statement[types[-1]].text if types else ""
        if (
            follows
            and simple
            and _CARRIER.fullmatch(type_)
            and (type_[-1] in "24" or "*" in words(statement[:equals]))
        ):
            tokens[start + types[-1]] = statement[types[-1]].but("auto")
            dropped.update(start + at for at in types[:-1])
            carried.add(name)
    return [token for at, token in enumerate(tokens) if at not in dropped]

"""Finding pointer casts and their operands among tokens."""

from kernpatch.preprocess.tokens import (
    Token,
    Tokens,
    closing,
    closing_angle,
    inside_angles,
    is_name,
    lex,
    outermost,
    statements,
    text_at,
)
from kernpatch.validate.cuda.source.declarations import QUALIFIERS

_CASTS = ("reinterpret_cast", "static_cast")
_PREFIXES = frozenset(("*", "&", "-", "+", "!", "~", "++", "--", "::"))
_NULL = ("0", "NULL", "nullptr")
_BEFORE_OPERAND = ("return", "else", "case")


def _pointer_type(tokens: Tokens) -> bool:
    """Whether the inside of a pair of parentheses is a pointer or reference type."""
    texts = [tokens[at].text for at in outermost(tokens) if tokens[at].text not in QUALIFIERS]
    return len(texts) > 1 and texts[-1] in ("*", "&") and (is_name(texts[0]) or texts[0] == "::")


def operand_end(tokens: Tokens, at: int) -> int:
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


def cast_at(tokens: Tokens, at: int) -> tuple[Tokens, int, int] | None:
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
            return tokens[at + 1 : end], end + 1, operand_end(tokens, end + 1)
    return None


def casts(tokens: Tokens) -> list[tuple[Tokens, int, int]]:
    return [cast for at in range(len(tokens)) if (cast := cast_at(tokens, at))]


def root(tokens: Tokens, at: int) -> str:
    """The name that an address starts from."""
    while text_at(tokens, at) in ("(", "&"):
        cast = cast_at(tokens, at)
        at = cast[1] if cast else at + 1
    return text_at(tokens, at)


def pointer_aliases(tokens: Tokens) -> set[str]:
    """The names from `typedef int4* P;` and `using P = int4*;`."""
    names = set()
    for start, end in statements(tokens):
        texts = [t.text for t in tokens[start:end] if t.text not in QUALIFIERS or t.text == "typedef"]
        if "typedef" in texts and texts[-3:-2] == ["*"]:
            names.add(texts[-2])
        elif texts[0] == "using" and texts[-2:] == ["*", ";"]:
            names.add(texts[1])
    return names


def with_named_casts(tokens: Tokens, aliases: set[str]) -> list[Token]:
    """`(P)x` and `P(x)` as `reinterpret_cast<P>(x)`, where `P` is a pointer type."""
    out = list(tokens)
    for at in range(len(out) - 2, 0, -1):
        if out[at].text not in aliases:
            continue
        cast, before, after = lex(f"reinterpret_cast<{out[at].text}>", out[at]), out[at - 1], out[at + 1]
        operand = is_name(text_at(out, at + 2)) or text_at(out, at + 2) in ("(", "&", "*")
        if after.text == "(" and not is_name(before.text) and before.text not in (";", "{", "}", "::"):
            out[at : at + 1] = cast
        elif (before.text, after.text) == ("(", ")") and operand and text_at(out, at - 2) != "sizeof":
            end = operand_end(out, at + 2)
            out[at - 1 : end] = [*cast, before, *out[at + 2 : end], after]
    return out

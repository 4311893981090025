"""A declaration's types, literals, math calls and inline PTX, widened."""

import re
from collections.abc import Mapping

from kernpatch.preprocess.tokens import Token, Tokens, closing, closing_angle, lex, spell, text_at
from kernpatch.validate.cuda.mathcalls import own_names
from kernpatch.validate.cuda.program import PROMOTING
from kernpatch.validate.cuda.ptx import mark
from kernpatch.validate.cuda.signature import TWIN_PREFIX
from kernpatch.validate.cuda.source.unit import Cut
from kernpatch.validate.cuda.twin.constants import in_full
from kernpatch.validate.cuda.twin.functions import definitions

REFUSAL = "no twin "  # as in include/twin.h
_SUFFIXED = re.compile(
    r"((?:\d[\d']*\.[\d']*|\.\d[\d']*|\d[\d']*(?=[eE]))(?:[eE][+-]?\d+)?|0[xX].*[pP][+-]?\d+)[fF]"
)
_RENAMED = {"float": "double", "memcpy": "_kp::copy", "memset": "_kp::fill", "__builtin_memcpy": "_kp::copy"}
_RENAMED |= {"__pipeline_memcpy_async": "_kp::copy", "__builtin_assume_aligned": "_kp::aligned"}
# Inline PTX that knows how wide a float is, or moves bytes that may be floats.
_WIDTH_BOUND = re.compile(r'"[=+]?f"|\.(b?f16|f32|tf32)|\b(ld|st|cp|ldmatrix|stmatrix|w?g?mma|atom|red)\.')
_APPROXIMATE = re.compile(
    r'"(\w+)\.approx(?:\.ftz)?\.f32\s+%0,\s*%1;(?:\\[nt]|\s)*"\s*:\s*"=f"\s*\((.*)\)\s*:\s*"f"\s*\((.*)\)'
)
_EXACT = {
    "ex2": "exp2",
    "lg2": "log2",
    "rcp": "1.0 / ",
    **{name: name for name in ["tanh", "sin", "cos", "sqrt", "rsqrt"]},
}


def refusal(reason: str, at: Token) -> list[Token]:
    """A statement that rules out the twin if it is compiled into the kernel."""
    return lex(mark(REFUSAL + reason), at)


def plain_forms(cut: Cut) -> dict[str, str]:
    """`expf` and `__expf` to `exp`, where that name can mean nothing else.

    The twins of two versions that differ only in precision are then one text, and are compiled once.
    """
    taken = own_names(cut)
    forms = {form: name for name in PROMOTING - taken for form in (f"{name}f", f"__{name}f")}
    return {form: name for form, name in forms.items() if form in definitions() and form not in taken}


def widen(tokens: Tokens, absent: str | None, plain: Mapping[str, str]) -> list[Token]:
    """`absent` is "float" or "double", if the kernel was given no such type.

    Literals lose their `f` and so mean what they say, whichever of the two versions had one.
    """
    out: list[Token] = []
    replaced = definitions()
    comparing = 0  # the end of an `is_same<...>`
    at = 0
    while at < len(tokens):
        token, text = tokens[at], tokens[at].text
        if text in ("is_same", "is_same_v") and text_at(tokens, at + 1) == "<":
            comparing = closing_angle(tokens, at + 1) or 0
        if text in ("asm", "__asm__", "__asm"):
            start = next((i for i in range(at, len(tokens)) if tokens[i].text == "("), at)
            end = closing(tokens, start)
            if (statement := _assembly(tokens[start + 1 : end], token)) is not None:
                out += statement
                at = end + 1
                continue
        if text == absent and at < comparing:
            out.append(token.but("_kp::Other"))
        elif text in _RENAMED and text_at(tokens, at - 1) not in (".", "->"):
            while text != "float" and text_at(out, len(out) - 1) in ("::", "std"):
                out.pop()
            out.append(token.but(_RENAMED[text]))
        elif text in replaced:
            out.append(token.but(plain.get(text, TWIN_PREFIX + text)))
        elif text[0].isdigit() or text[0] == ".":
            suffixed = _SUFFIXED.fullmatch(text)
            out.append(token.but(in_full(suffixed[1] if suffixed else text)))
        else:
            out.append(token)
        at += 1
    return out


def _assembly(operands: Tokens, at: Token) -> list[Token] | None:
    """What stands for an `asm` statement, without its semicolon; None if it can stay."""
    text = spell(operands)
    if (found := _APPROXIMATE.fullmatch(text)) and found[1] in _EXACT:
        function = _EXACT[found[1]]
        return widen(
            lex(f"({found[2]}) = {'::' * function.isalnum()}{function}(double({found[3]}))", at), None, {}
        )
    if _WIDTH_BOUND.search(text):
        return refusal("it has inline PTX that depends on the width of its data", at)[:-1]
    return None

"""Types in which floating-point data lies beside, or over, other data."""

import re
from collections.abc import Sequence

from kernpatch.preprocess.tokens import Token, Tokens, closing, is_name, words
from kernpatch.validate.cuda.source.declarations import QUALIFIERS, Declaration, declarations
from kernpatch.validate.cuda.source.headers import STAND_IN
from kernpatch.validate.cuda.twin.functions import TYPES

_INTEGER = re.compile(r"u?(int|char|short|long|longlong)\d*(_t)?|unsigned|signed|bool|size_t")
_BYTES = frozenset(("char", "int8_t", "uint8_t", "uint16_t"))


def is_packed_block(declaration: Declaration) -> bool:
    """Whether this is a storage format, such as quantised weights: plain data with an array of bytes."""
    members = declaration.members()
    plain = declaration.template is None and all(member.kind != "function" for member in members)
    return plain and any("[" in words(m.tokens) and not _BYTES.isdisjoint(m.uses) for m in members)


def mixed_union(tokens: Tokens) -> Token | None:
    """A union through which floating-point data may be seen as something else."""
    for at, token in enumerate(tokens):
        if token.text == "union":
            start = next((i for i in range(at, len(tokens)) if tokens[i].text in ("{", ";")), at)
            body = tokens[start + 1 : closing(tokens, start)] if tokens[start].text == "{" else []
            if "TempStorage" not in words(body) and len(_widths(body)) > 1:
                return token
    return None


def holding_unions(found: Sequence[Declaration]) -> dict[str, Token]:
    """The types and variables that are or hold such a union, each with that union."""
    data = [it for it in found if it.kind != "function" and not it.at.path.startswith(STAND_IN)]
    held = {name: union for it in data if (union := mixed_union(it.tokens)) for name in it.names}
    waiting = list(held)
    for name in waiting:
        for holder in (other for it in data if name in it.uses for other in it.names if other not in held):
            held[holder] = held[name]
            waiting.append(holder)
    return held


def without_bits(stand_in: Declaration) -> Declaration:
    """PyTorch's half types without the field that has their bits, which a double would not fit."""
    members = stand_in.members()
    unions = [it for it in members if it.kind == "type" and "union" in it.head]
    return (
        stand_in.with_members([it.members()[0] if it in unions else it for it in members])
        if unions
        else stand_in
    )


def _widths(body: Tokens) -> set[str]:
    widths: set[str] = set()
    for member in declarations(body):
        if member.kind == "type":
            widths |= _widths([token for inner in member.members() for token in inner.tokens])
        elif member.kind == "variable":
            name = next((t.text for t in member.tokens if is_name(t.text) and t.text not in QUALIFIERS), "")
            twin = TYPES.get(name, "")
            floating = "half" if "16" in twin else "float" if twin else name
            widths.add("integer" if _INTEGER.fullmatch(name) else floating)
    return widths

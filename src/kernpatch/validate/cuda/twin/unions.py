"""Types in which floating-point data lies beside, or over, other data."""

import re

from kernpatch.preprocess.tokens import Token, Tokens, closing, is_name, words
from kernpatch.validate.cuda.source.declarations import QUALIFIERS, Declaration, declarations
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

"""Texture fetches, compiled to a function of the handle and the coordinates; see include/textures.h."""

import re
from dataclasses import replace

from kernpatch.preprocess.tokens import words
from kernpatch.validate.cuda.source.headers import STAND_IN, bundled
from kernpatch.validate.cuda.source.unit import Cut
from kernpatch.validate.cuda.types import TEXTURE, CType

HEADER = f"{STAND_IN}/textures.h"
_FETCH = re.compile(r"tex1Dfetch|tex([123]D|[12]DLayered)(Lod)?")
_DECLARED = re.compile(r"(?:const |volatile )*(\w+)(?: \[[^]]*\])*(?: , (?=\w+ [,;[]))?")


def stand_ins(cut: Cut) -> str:
    """What replaces the cut's fetches. Empty if it has none."""
    renames = [f"#define {name} kp_{name}" for name in sorted(filter(_FETCH.fullmatch, cut.uses))]
    return "\n".join([bundled("textures.h").data.decode(), *renames]) if renames else ""


def handle_names(cut: Cut) -> frozenset[str]:
    """The names that are declared as texture objects. To the compiler those are plain integers."""
    types, names = {TEXTURE, "CUtexObject"}, set()
    for declaration in cut.own:
        if declaration.uses.isdisjoint(types):
            continue
        if declaration.kind == "alias":
            types.update(declaration.names)
        text = " ".join(words(declaration.tokens))
        for type_ in re.finditer(rf"\b(?:{'|'.join(types)}) ", text):
            at = type_.end()
            while found := _DECLARED.match(text, at):
                names.add(found[1])
                at = found.end()
    return frozenset(names)


def marked(name: str, type_: CType, handles: frozenset[str]) -> CType:
    """The type of `name`, with each texture object in it spelled as one."""
    if type_.kind == "struct":
        fields = (replace(field, type=marked(field.name, field.type, handles)) for field in type_.fields)
        return replace(type_, fields=tuple(fields))
    if type_.kind == "array" and type_.element:
        return replace(type_, element=marked(name, type_.element, handles))
    return replace(type_, spelling=TEXTURE) if name in handles and type_.dtype == "uint64" else type_

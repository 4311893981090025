"""Parameter types as the compiler resolved them. It writes them into the PTX; see include/prelude.h."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from kernpatch.preprocess.tokens import Tokens, spell
from kernpatch.validate.cuda.source.declarations import Declaration, declared_name
from kernpatch.validate.cuda.source.unit import Cut
from kernpatch.validate.cuda.types import CType, Field

TWIN_PREFIX = "kp_"  # a twin renames what it replaces
# Of vectors, and of PyTorch's `TensorInfo`, whose headers may be outside the cut.
_LIBRARY_FIELDS = ("x", "y", "z", "w", "data", "sizes", "strides", "dims")
_ITEMS = ("_M_elems", "__elems_")  # of the real `array`s; that of the stand-in is `items`
_LIBRARY_STRUCTS = {
    "array": _ITEMS,
    "cudaExtent": ("width", "height", "depth"),
    "cudaPitchedPtr": ("ptr", "pitch", "xsize", "ysize"),
    "pair": ("first", "second"),
    "KeyValuePair": ("key", "value"),
}
_COMPLEX = re.compile(r"(?:\w+::)+complex<(?:float|double)>")
# Classes that are one number. In a twin all but the 8-bit ones hold a double.
_NUMBERS = {
    "__half": "float16",
    "__nv_bfloat16": "bfloat16",
    "c10::Half": "float16",
    "c10::BFloat16": "bfloat16",
    "_kp::Float16": "float16",
    "_kp::BFloat16": "bfloat16",
    "__nv_fp8_e4m3": "float8_e4m3fn",
    "__nv_fp8_e5m2": "float8_e5m2",
}


def parameter_names(kernel: Declaration, count: int) -> list[str]:
    """An unnamed parameter is `arg2`, by its place from 0; the members of a pack are numbered."""
    names = []
    for place, parameter in enumerate(kernel.parameters):
        at = declared_name(parameter)
        name = f"arg{place}" if at is None else parameter[at].text
        if any(token.text == "..." for token in parameter):
            names += [f"{name}{n}" for n in range(count - len(kernel.parameters) + 1)]
        else:
            names.append(name)
    return names


def symbols(cut: Cut) -> list[Declaration]:
    """The variables in device memory that have no initialiser."""
    return [
        variable
        for variable in cut.own
        if variable.kind == "variable" and variable.template is None and "extern" not in variable.head
        if not variable.head.isdisjoint(("__constant__", "__device__", "__managed__"))
        if "__shared__" not in variable.head
        and all(token.text not in ("=", "{") for token in variable.tokens)
    ]


def symbol_names(variables: Iterable[Declaration]) -> list[str]:
    return ["::".join((*variable.namespaces, name)) for variable in variables for name in variable.names]


def fields_probe(cut: Cut) -> str:
    """`_kp::Fields`, which knows every name that a field can have in this cut."""
    used = (name for struct, fields in _LIBRARY_STRUCTS.items() if struct in cut.uses for name in fields)
    names = dict.fromkeys(
        (*_LIBRARY_FIELDS, *used, *(it for d in cut.declarations for it in _field_names(d)))
    )
    probes = "".join(f"KP_FIELD({number}, {name})\n" for number, name in enumerate(names))
    calls = "".join(f"try{number}<T>(v, 0);" for number in range(len(names)))
    visit = f"template <class T, class V> static KP_FN void visit(V& v) {{ {calls} }}"
    return f"namespace _kp {{ struct Fields {{\n{probes}{visit}\n}}; }}"


@lru_cache(maxsize=4096)
def _field_names(declaration: Declaration) -> tuple[str, ...]:
    members = declaration.members()
    fields = (it for it in members if it.kind in ("variable", "type") and "static" not in it.head)
    nested = (it for it in members if it.kind == "type")
    return *(name for it in fields for name in it.names), *(
        name for it in nested for name in _field_names(it)
    )


def description_probe(cut: Cut, kernel: Tokens, number: int) -> str:
    """For one of the kernels in a source."""
    tags = [f"decltype(_kp::pointer_to(&{spell(kernel)}))()"]
    tags += [f"_kp::Tag<decltype({name})>()" for name in symbol_names(symbols(cut))]
    describe = f"_kp::describe<_kp::Fields, {{}}>({', '.join(tags)})"
    size = describe.replace("{}", "0", 1) + ".size"
    return f"__device__ _kp::Writer<_kp::Fields, {size}> kp_signature{number} = {describe.replace('{}', size, 1)};"


def described_types(ptx: str, number: int) -> list[CType]:
    """The types of the parameters, then of the symbols."""
    found = re.search(rf" kp_signature{number}\[\d+\] = \{{([^}}]*)\}}", ptx)
    if found is None:  # all zeros, so there is no initialiser
        return []
    text = bytes(map(int, found[1].split(","))).partition(b"\0")[0].decode(errors="replace")
    return [_type(item) for item in json.loads(f"[{text.rstrip(',')}]")]


def _type(item: Sequence[Any]) -> CType:
    kind, pretty, size, *rest = item
    spelling = pretty.partition("T = ")[2].removesuffix("]").replace("kp_unnamed::", "")
    if kind in ("pointer", "const"):
        return CType(
            "pointer", spelling, size, element=_type(rest[0]) if rest else None, const=kind == "const"
        )
    if kind == "array":
        return CType("array", spelling, size, element=_type(rest[0]))
    if _COMPLEX.fullmatch(spelling):  # its fields are private
        part = CType("scalar", "double" if size == 16 else "float", size // 2, f"float{4 * size}")
        return CType(
            "struct", spelling, size, fields=(Field("real", 0, part), Field("imag", part.size, part))
        )
    if kind in ("opaque", "empty"):
        return CType("opaque" if kind == "opaque" else "struct", spelling, size)
    if kind != "struct":
        return CType("scalar", spelling, size, "bool" if kind == "bool" else f"{kind}{8 * size}")
    if spelling in _NUMBERS:
        return CType("scalar", spelling, size, "float64" if size == 8 else _NUMBERS[spelling])
    fields: list[Field] = []
    for name, offset, inner in sorted(rest, key=lambda field: field[1]):
        # Of members that overlap, as in a union, the first stands for all.
        if not fields or offset >= fields[-1].offset + fields[-1].type.size:
            fields.append(
                Field("items" if name in _ITEMS else name.removeprefix(TWIN_PREFIX), offset, _type(inner))
            )
    return CType("struct" if fields or size == 1 else "opaque", spelling, size, fields=tuple(fields))


def leaves(types: Iterable[CType]) -> Iterator[CType]:
    """The scalars and untyped pointers that these types are made of or point to."""
    for type_ in types:
        inner = [type_.element] if type_.element else [field.type for field in type_.fields]
        yield from leaves(inner) if inner else [type_]

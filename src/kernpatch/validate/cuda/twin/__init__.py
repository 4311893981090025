"""The high-precision twin: the same kernel with every floating type widened to double."""

import re
from collections.abc import Mapping
from dataclasses import replace

from kernpatch.preprocess.tokens import Token, words
from kernpatch.validate.cuda import ptx
from kernpatch.validate.cuda.compile import Compiler
from kernpatch.validate.cuda.signature import TWIN_PREFIX, leaves
from kernpatch.validate.cuda.source.declarations import Declaration, names_used
from kernpatch.validate.cuda.source.headers import STAND_IN, bundled
from kernpatch.validate.cuda.source.unit import Cut
from kernpatch.validate.cuda.twin.functions import TYPES, definitions
from kernpatch.validate.cuda.twin.memory import Memory
from kernpatch.validate.cuda.twin.numbers import REFUSAL, plain_forms, refusal, widen
from kernpatch.validate.cuda.twin.overloads import merge
from kernpatch.validate.cuda.twin.unions import holding_unions, is_packed_block, mixed_union, without_bits
from kernpatch.validate.cuda.types import Binary, BuildError, CType

_UNWIDENED = {
    r"\b(w?mma|wgmma)\.": "it uses tensor cores, whose types are fixed",
    r"\b(tex|tld4|suld|sust)\.": "it uses textures or surfaces, whose types are fixed",
}
_UNION = "it has a union of floating-point and other data"
_NARROW = re.compile(r"\.(f32|b?f16(x2)?)\b")
_CUDA_TYPE = re.compile(
    r"u?(int|char|short|long|longlong|double)\d+(_t)?|uint|\w+_t|dim3|__nv_\w+|__half2?_raw"
)
# The double forms of these start from an estimate in float.
_ESTIMATING = re.compile(r"r?cbrtf?|erff?|(__|h2?)?tanh(f|_approx)?|jnf?")
_STILL_NARROW = r"cvt\.rn\.f32\.f64|\b(?:add|sub|mul|fma|div)(?:\.\w+)*\.(?:f32|b?f16)"


def build_twin(compiler: Compiler, cut: Cut, original: Binary) -> Binary:
    """Raises `BuildError("twin")`, with the reason, where the result might compute something else."""
    code = ptx.instructions(original)
    for pattern, reason in _UNWIDENED.items():
        if re.search(pattern, code):
            raise BuildError("twin", reason)
    scalars = list(leaves(_types(original)))
    dtypes = {scalar.dtype for scalar in scalars}
    halves = not dtypes.isdisjoint(("float16", "bfloat16")) or re.search(r"\.b?f16", code) is not None
    if not halves and "float32" not in dtypes and not _narrow_in(cut, original):
        raise BuildError("twin", "it has no floating type narrower than double")
    double = 2 if "float64" not in dtypes else 0 if "float32" in dtypes else 1
    scale = 4 if halves else 2
    untyped = any(scalar.kind == "pointer" for scalar in scalars)
    wide = _widened(cut, original, scale, double, untyped)
    names = sorted(name for name in cut.uses & definitions().keys() if TWIN_PREFIX + name in wide.uses)
    preamble = [
        f"#define KP_DOUBLE {double}",
        f"#define KP_DOUBLE_LIMITS KP_LIMITS_float{64 if double == 1 else 32}",
        f"#define KP_UNTYPED {int(untyped)}",
        bundled("twin.h").data.decode(),
        *(definitions()[name] for name in names),
    ]
    try:
        twin = compiler.binary(wide, "\n".join(preamble))
    except BuildError as error:
        if error.kind != "compile":
            raise
        first = error.message.splitlines()[0]
        if "_kp::Carrier" in first or "atomicCAS" in first:
            raise BuildError(
                "twin", f"it views floating-point memory as integers ({first.partition(': ')[0]})"
            ) from None
        raise BuildError("twin", f"it does not compile in double: {first.replace(TWIN_PREFIX, '')}") from None
    _check(twin, cut)
    return replace(twin, shared_scale=scale)


def _types(binary: Binary) -> list[CType]:
    return [parameter.type for parameter in binary.parameters] + [symbol.type for symbol in binary.symbols]


def _narrow_in(cut: Cut, original: Binary) -> bool:
    """Whether float is at work in the kernel. The double forms of `exp` and others use some too."""
    compiled = ptx.places(original)
    used = [d for d in cut.own if d.kind != "function" or any(token.place in compiled for token in d.tokens)]
    named = names_used(cut.expression).union(*(declaration.uses for declaration in used))
    literals = any(re.fullmatch(r"[\d.].*[fF]", token.text) for d in used for token in d.tokens)
    return _NARROW.search(original.ptx) is not None and (
        literals or not named.isdisjoint(("float", *definitions()))
    )


def _widened(cut: Cut, original: Binary, scale: int, double: int, untyped: bool) -> Cut:
    types = {name for d in cut.declarations for name in _type_names(d)}

    def is_type(name: str) -> bool:
        return name in types or name in TYPES or _CUDA_TYPE.fullmatch(name) is not None

    absent = {2: "double", 1: "float"}.get(double)
    plain = plain_forms(cut)
    unpacked = [without_bits(it) if it.at.path.startswith(STAND_IN) else it for it in cut.declarations]
    merged = merge(unpacked, ptx.places(original))
    unions = holding_unions([it for it in merged if not (untyped and is_packed_block(it))])
    if named := sorted(names_used(cut.expression) & unions.keys()):
        raise BuildError("twin", f"{_UNION} ({unions[named[0]].path}:{unions[named[0]].line})")
    memory = Memory(merged, scale, is_type)
    found = []
    for declaration in merged:
        if untyped and is_packed_block(declaration):  # it lies over raw bytes, which both are given alike
            found.append(_stored_narrow(declaration, cut))
            continue
        tokens = _guarded(declaration, memory.rewrite(declaration), unions)
        found.append(declaration.rewritten(widen(tokens, absent, plain)))
    return Cut(cut.kernel, widen(cut.expression, None, {}), found)


def _stored_narrow(block: Declaration, cut: Cut) -> Declaration:
    """The struct with its aliases, such as `ggml_half`, spelled out, since those are widened."""
    aliases = {
        d.name: d.tokens[1].text
        for d in cut.own
        if d.kind == "alias" and len(d.tokens) == 4 and d.name_at == 2
    }
    narrow = {name: type_ for name, type_ in aliases.items() if type_ in TYPES or type_ == "float"}
    return block.rewritten([token.but(narrow.get(token.text, token.text)) for token in block.tokens])


def _type_names(declaration: Declaration) -> list[str]:
    """The names in a declaration that stand for types, local ones too."""
    names = list(declaration.names) if declaration.kind in ("type", "alias") else []
    texts = words(declaration.tokens)
    for at, text in enumerate(texts[:-1]):
        if text in ("typename", "class", "struct", "union", "using", "enum"):
            names.append(texts[at + 1])
        elif text == "typedef" and ";" in texts[at:]:
            names.append(texts[texts.index(";", at) - 1])
    return names


def _guarded(declaration: Declaration, tokens: list[Token], unions: Mapping[str, Token]) -> list[Token]:
    """The tokens, with a refusal in a function that does what no twin can follow."""
    if declaration.at.path.startswith(STAND_IN):
        return tokens
    runs = declaration.kind == "function" and declaration.body_at is not None
    named = (unions[name] for name in sorted(declaration.uses & unions.keys()))
    # A header may have such a type for code that this kernel never calls.
    if runs and (union := mixed_union(declaration.tokens) or next(named, None)):
        at, reason = union, _UNION
    elif not declaration.uses.isdisjoint(("memcpy_async", "malloc", "alloca")):
        at, reason = declaration.at, "it moves memory by its size in bytes"
    else:
        return tokens
    function = declaration.rewritten(tokens)
    if function.kind != "function" or function.body_at is None:
        raise BuildError("twin", f"{reason} ({at.path}:{at.line})")
    return [*tokens[: function.body_at + 1], *refusal(reason, at), *tokens[function.body_at + 1 :]]


def _check(twin: Binary, cut: Cut) -> None:
    narrowing = "" if any(map(_ESTIMATING.fullmatch, cut.uses)) else f"|{_STILL_NARROW}"
    if found := re.search(rf"// kernpatch: {REFUSAL}(.*){narrowing}", twin.ptx):
        reason = found[1] or "it calls a function that has no double form"
        place = ptx.line_at(twin, found.start())
        raise BuildError("twin", reason + (f" ({place[0]}:{place[1]})" if place else ""))

"""The types that PyTorch's `AT_DISPATCH_*` macros give `scalar_t` and `index_t`."""

from kernpatch.preprocess.tokens import Tokens, closing, text_at, words
from kernpatch.validate.cuda.source.blocks import enclosing

_FLOATING = ("float", "double")
_REDUCED = ("at::Half", "at::BFloat16")
_INTEGRAL = ("int", "long", "short", "signed char", "unsigned char")
# By a part of the macro's name. The first that it has counts.
_GROUPS = {
    "INDEX_TYPES": ("int", "int64_t"),
    "REDUCED_FLOATING": _REDUCED,
    "FLOATING_TYPES_AND_HALF": (*_FLOATING, "at::Half"),
    "FLOATING": _FLOATING,
    "INTEGRAL": _INTEGRAL,
    "ALL_TYPES_AND_HALF": (*_FLOATING, "at::Half", *_INTEGRAL),
    "ALL_TYPES": (*_FLOATING, *_INTEGRAL),
}
_NAMED = dict(
    zip(
        ("Float", "Double", "Half", "BFloat16", "Int", "Long", "Short", "Char", "Byte", "Bool"),
        (*_FLOATING, *_REDUCED, *_INTEGRAL, "bool"),
        strict=True,
    )
)


def dispatched(scope: Tokens, at: int, name: str) -> list[str]:
    """What `name` can be at `at`. Empty if no macro around it says."""
    for start in enclosing(scope, at, "(") if name in ("scalar_t", "index_t") else ():
        macro = text_at(scope, start - 1)
        if macro.startswith("AT_DISPATCH") and ("INDEX_TYPES" in macro) == (name == "index_t"):
            listed = _outside_the_body(scope, start)
            groups = (next((it for key, it in _GROUPS.items() if key in word), ()) for word in listed)
            named = (_NAMED.get(word.removeprefix("k")) for word in listed if name == "scalar_t")
            found = [*(it for group in groups for it in group), *filter(None, named)]
            return list(dict.fromkeys(found or _FLOATING))
    return []


def _outside_the_body(scope: Tokens, start: int) -> list[str]:
    """The macro's name and the words before its lambda. `AT_DISPATCH_V2` lists its types after that."""
    opened = next((at for at in range(start, len(scope)) if scope[at].text == "{"), start)
    found = [*words(scope[start - 1 : opened])]
    if found[0] == "AT_DISPATCH_V2":
        found += words(scope[closing(scope, opened) : closing(scope, start)])
    return [it for it in found if it.isidentifier()]

"""A kernel's name from its symbol."""

import ctypes
import re
from functools import cache, lru_cache

_UNNAMED = re.compile(r"\(anonymous namespace\)::|kp_unnamed::|\[abi:\w+\]")  # compilers disagree on these


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libstdc++.so.6")


@lru_cache(maxsize=4096)
def demangled(symbol: str) -> str:
    """`ops::scale<float, 4>`, without its return type and parameters."""
    demangle = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, *[ctypes.c_void_p] * 3)(
        ("__cxa_demangle", _library())
    )
    if not symbol.startswith("_Z") or not (found := demangle(symbol.encode(), None, None, None)):
        return symbol
    text = _UNNAMED.sub("", ctypes.string_at(found).decode()).removeprefix("void ")
    _library().free(ctypes.c_void_p(found))
    depth = 0
    for at in reversed(range(len(text))):
        depth += (text[at] == ")") - (text[at] == "(")
        if not depth:
            return text[:at] if text[at] == "(" else text
    return text

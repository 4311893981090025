"""What a name probably is, going by the file's own definitions and by common spelling."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Literal

from kernpatch.syntax.cuda.heads import is_head
from kernpatch.syntax.tokens import word_set

PRIMITIVES = word_set("void bool char short int long float double signed unsigned auto")
SPECIFIERS = word_set(
    "const constexpr consteval constinit volatile static extern inline explicit virtual friend mutable "
    "register thread_local typedef typename struct class union enum restrict __restrict __restrict__ "
    "__host__ __device__ __global__ __shared__ __constant__ __managed__ __forceinline__ __forceinline "
    "__noinline__ __inline__ __inline"
)
_ATTRIBUTES = word_set(
    "__align__ __builtin_align__ __launch_bounds__ __cluster_dims__ __maxnreg__ __block_size__ "
    "__inline_hint__ __device_builtin__ __cudart_builtin__ __nv_pure__ __attribute__ __declspec alignas "
    "__stdcall __cdecl"
)
_MACRO = re.compile(
    r"_*[A-Z][A-Z0-9]*_[A-Z0-9_]*|[A-Z][A-Z0-9]+|__\w+__|_Pragma|__pragma|typeid|va_arg|_[A-Z][a-z]\w*_"
)
_ATTRIBUTE = re.compile(
    r"[A-Z0-9_]*(?:INLINE|API|EXPORT|RESTRICT|NOEXCEPT|CONSTEXPR|UNUSED|NODISCARD|HOSTDEVICE|(?:^|_)(?:DEVICE|HOST|HD)"
    r"|LAUNCH_BOUNDS\w*|ALIGN(?:ED|AS)?|APIENTRY|APICALL)_*|_[A-Z][a-z]\w*_"
)
_TYPE = re.compile(
    r"\w*(?:_t|_T|[_a-z]Type|_type|TYPE|TYPENAME)|type|floatX|dim3|(?:__)?(?:nv_|hip_)?(?:half|bfloat16)2?"
    r"|u?(?:char|short|int|long|longlong)[1-4]?|(?:float|double)[1-4]|[uif](?:8|16|32|64)|__nv_fp\w+"
)
_DECLARING = re.compile(r"TYPE|VEC|ARRAY|DECL|PTR|_OF\b|SHARED|ALIGN|ATTR")
_LIKELY_TYPE = re.compile(r"[A-Z]\d?|[A-Z]\w*[a-z]\w*|T_\w+")
_DECLARED = [  # apart, because a pattern that starts with a literal is searched much faster
    *(
        re.compile(word + rb"\s++(\w++)(?!\s*::)")
        for word in (b"typename", b"class", b"struct", b"using", b"enum")
    ),
    re.compile(rb"typedef[^;{]{0,400}?\b(\w++)\s*;"),
]
_WORD = re.compile(r"[A-Za-z_]\w*")
_ARGUMENTS = re.compile(r"\([^()]*\)|<[^<>]*>|\[\[[^\]]*\]\]")
_SPACES = frozenset(["__global__", "__device__", "__host__"])

Space = Literal["kernel", "device", "both", "host"]


class Vocabulary:
    def __init__(self, flat: bytes, definitions: Callable[[str], Sequence[str]]) -> None:
        """`definitions` gives the bodies of the file's macros of one name."""
        self._flat = flat
        self._definitions = definitions
        self._expansions: dict[str, frozenset[str]] = {}

    def is_macro(self, name: str) -> bool:
        return name not in SPECIFIERS and bool(_MACRO.fullmatch(name) or self._definitions(name))

    def is_head(self, name: str, called: bool) -> bool | None:
        """Whether `name` takes the next statement for its body. None if nothing shows it."""
        return is_head(name, called, self._definitions)

    def ends_before(self, name: str, given: str | None, following: str) -> bool:
        """Whether a macro that starts a statement in a block is no part of the code after it.

        `given` is the text in its parentheses, and `following` that code's first word or sign.
        """
        if not self.is_macro(name) or self.is_attribute(name) or following in ("noexcept", "override"):
            return False
        bodies = self._definitions(name)
        if self.is_head(name, given is not None):
            return given is not None or bool(bodies)
        if bodies or given is None or not following.isidentifier():
            whole = (body.endswith(";") or (body[:1] == "{" and body[-1] == "}") for body in bodies)
            return bool(bodies) and following.isidentifier() and all(whole)
        types = [name, following, *_WORD.findall(given)]  # `VECTOR(float, 4) v(0);` declares
        declares = any(w in PRIMITIVES or w in SPECIFIERS or self.is_type(w, likely=True) for w in types)
        return not declares and not _DECLARING.search(name)

    def is_attribute(self, name: str) -> bool:
        """Whether `name` is known to add nothing to a declaration but specifiers."""
        if name in _ATTRIBUTES:
            return True
        if not self._definitions(name):
            return _ATTRIBUTE.fullmatch(name) is not None
        words = self._expansion(name)
        return bool(words) and all(
            w in SPECIFIERS or w in _ATTRIBUTES or _ATTRIBUTE.fullmatch(w) for w in words
        )

    def is_type(self, name: str, *, likely: bool = False) -> bool:
        name = name.rpartition(":")[2]
        if _TYPE.fullmatch(name) or (likely and _LIKELY_TYPE.fullmatch(name)) or name in self._types:
            return True
        bodies = self._definitions(name)
        return bool(bodies) and all(
            w in PRIMITIVES or _TYPE.fullmatch(w) for b in bodies for w in b.split() or [""]
        )

    def space(self, head: str) -> Space:
        """Where a function runs, given the code before its name."""
        found = {space for word in _words(head) for name in self._expansion(word) for space in _spelt(name)}
        if "__global__" in found:
            return "kernel"
        return "host" if "__device__" not in found else "both" if "__host__" in found else "device"

    def _expansion(self, name: str) -> frozenset[str]:
        """The words that `name` can expand to, under any of its definitions, without those in arguments."""
        if name not in self._expansions:
            seen, waiting, words = {name}, [name], set()
            while waiting:
                word = waiting.pop()
                bodies = () if word in SPECIFIERS else self._definitions(word)
                if not bodies:
                    words.add(word)
                for body in bodies:
                    fresh = {"{"} if ";" in body or "{" in body else set(_words(body)) - seen
                    seen |= fresh
                    waiting += fresh
            self._expansions[name] = frozenset(words)
        return self._expansions[name]

    @cached_property
    def _types(self) -> set[str]:
        return {name.decode() for pattern in _DECLARED for name in pattern.findall(self._flat)}


def _words(code: str) -> list[str]:
    for _ in range(4):
        code = _ARGUMENTS.sub(" ", code)
    return _WORD.findall(code)


def _spelt(word: str) -> Iterable[str]:
    """The execution spaces in a keyword, or in a macro from another file such as `C10_HOST_DEVICE`."""
    if word in _SPACES or not word.isupper():
        return _SPACES & {word}
    parts = word.strip("_").split("_")
    if parts[-1] in ("T", "TYPE", "PTR", "API", "ID", "INFO"):
        return ()
    if parts[-1] in ("GLOBAL", "KERNEL"):
        return ("__global__",)
    if {"HD", "HOSTDEVICE", "HDINLINE"} & {*parts} or word in ("EIGEN_DEVICE_FUNC", "KOKKOS_INLINE_FUNCTION"):
        return ("__host__", "__device__")
    if {"DEVICE", "DINLINE"} & {*parts} or ({"D", "DEV"} & {*parts} and "INLINE" in parts):
        return ("__host__", "__device__") if "HOST" in parts else ("__device__",)
    return ()

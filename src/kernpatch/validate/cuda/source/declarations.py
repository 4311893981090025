"""Preprocessed code as a list of declarations, each with the names that it declares and uses.

Tokens are enough for this, and unlike a parser they cope with types that nobody has declared.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Literal

from kernpatch.preprocess.tokens import (
    PRAGMA,
    Token,
    Tokens,
    closing,
    closing_angle,
    inside_angles,
    is_name,
    outermost,
    split,
    text_at,
    words,
)
from kernpatch.syntax.tokens import word_set
from kernpatch.validate.cuda.source.expansions import LONGEST_KEPT

Kind = Literal["function", "type", "variable", "alias", "using", "pragma", "instantiation", "other"]

CLASS_KEYS = frozenset(("struct", "class", "union", "enum"))
ACCESS = frozenset(("public", "private", "protected"))
ATTRIBUTES = word_set(
    "__launch_bounds__ __attribute__ __declspec __align__ alignas decltype __cluster_dims__ __maxnreg__ "
    "__builtin_align__ noexcept requires typeof __typeof__"
)
TYPE_WORDS = word_set("void bool char short int long float double signed unsigned auto")
QUALIFIERS = word_set(
    "const volatile __restrict__ __restrict __grid_constant__ struct class enum union typename register "
    "static extern inline constexpr mutable typedef __shared__ __constant__ __device__ __managed__"
)
SPECIFIERS = word_set("static inline constexpr __device__ __host__ __inline__ __forceinline__ __noinline__")
_AFTER_PARAMETERS = word_set("const volatile noexcept override final throw try requires __attribute__")
_BEFORE_A_RESULT = word_set(") const noexcept mutable &")  # as in `auto f() const -> Ray`
_ALIKE_KEPT = 16
_STARTERS = word_set("template namespace typedef using struct class static extern __global__ __device__")


@dataclass(frozen=True, eq=False)
class Declaration:
    tokens: Tokens
    kind: Kind
    names: tuple[str, ...]  # a function's own name comes first
    scope: tuple[str, ...] = ()  # the heads of the blocks around it: `namespace at`, `extern "C"`
    start: int = 0  # its position among all tokens
    name_at: int = 0  # these three are positions in `tokens`
    parameters_at: int = 0
    body_at: int | None = None
    # The same tokens as they were first met, perhaps in another unit. What is worked out for one serves all.
    _first: "Declaration | None" = field(default=None, init=False, repr=False)

    @property
    def name(self) -> str:
        return self.names[0] if self.names else ""

    @property
    def at(self) -> Token:
        return self.tokens[self.name_at]

    @cached_property
    def namespaces(self) -> tuple[str, ...]:
        return tuple(head.split()[-1] for head in self.scope if head.startswith("namespace "))

    @property
    def qualified(self) -> str:
        return "::".join((*self.namespaces, self.name))

    @cached_property
    def head(self) -> frozenset[str]:
        """The words before the name."""
        if self._first:
            return self._first.head
        return frozenset(token.text for token in self.tokens[: self.name_at])

    @property
    def is_kernel(self) -> bool:
        return self.kind == "function" and "__global__" in self.head

    @property
    def on_device(self) -> bool:
        """Whether device code can use it."""
        if self.kind == "function":
            return not self.head.isdisjoint(("__global__", "__device__", "constexpr", "consteval"))
        if self.kind == "variable":
            usable = ("__device__", "__constant__", "__shared__", "__managed__", "constexpr", "const")
            return not self.head.isdisjoint(usable)
        return self.kind not in ("instantiation", "other")

    @cached_property
    def uses(self) -> frozenset[str]:
        return self._first.uses if self._first else names_used(self.tokens)

    @cached_property
    def words(self) -> tuple[str, ...]:
        return self._first.words if self._first else words(self.tokens)

    @cached_property
    def parameters(self) -> Sequence[Tokens]:
        inside = self.tokens[self.parameters_at + 1 : closing(self.tokens, self.parameters_at)]
        return [] if [token.text for token in inside] == ["void"] else split(inside)

    @cached_property
    def parameter_uses(self) -> frozenset[str]:
        if self._first:
            return self._first.parameter_uses
        return names_used([token for parameter in self.parameters for token in parameter])

    @cached_property
    def template(self) -> Sequence[Tokens] | None:
        """The template parameters: none for an explicit specialisation, None if it is no template."""
        at = 2 if self.tokens[0].text == "extern" else 0
        if text_at(self.tokens, at) != "template" or text_at(self.tokens, at + 1) != "<":
            return None
        end = closing_angle(self.tokens, at + 1)
        return None if end is None else split(inside_angles(self.tokens, at + 1, end))

    def placed(self, scope: tuple[str, ...], start: int) -> "Declaration":
        places = self.name_at, self.parameters_at, self.body_at
        found = Declaration(self.tokens, self.kind, self.names, scope, start, *places)
        object.__setattr__(found, "_first", self)
        return found

    def rewritten(self, tokens: Tokens) -> "Declaration":
        return replace(_describe(tokens), scope=self.scope, start=self.start)

    def members(self) -> list["Declaration"]:
        if self.kind != "type" or self.body_at is None or "enum" in self.head:
            return []
        return list(declarations(self.tokens[self.body_at + 1 : closing(self.tokens, self.body_at)]))

    def with_members(self, members: Sequence["Declaration"]) -> "Declaration":
        assert self.body_at is not None
        inner = [token for member in members for token in member.tokens]
        end = closing(self.tokens, self.body_at)
        return replace(self, tokens=[*self.tokens[: self.body_at + 1], *inner, *self.tokens[end:]])


def names_used(tokens: Tokens) -> frozenset[str]:
    """The names that are no members. One with a qualifier is given both ways: `std::max` and `max`."""
    used, before, qualifier = set(), "", ""
    for token in tokens:
        text = token.text
        is_member = before == "." or (before == "->" and qualifier not in _BEFORE_A_RESULT)
        if not is_member and is_name(text):
            used.add(text)
            if before == "::":
                used.add(f"{qualifier}::{text}")
        qualifier, before = before, text
    return frozenset(used)


def declared_name(tokens: Tokens) -> int | None:
    """Where the name stands in one parameter or declarator; None if it is only a type."""
    found, typed = None, False
    for at in outermost(tokens):
        text = tokens[at].text
        if text in ("=", "[", ":", ";") or (text == "{" and found is not None):
            break
        if text == "(" and text_at(tokens, at - 1) not in ATTRIBUTES:
            if text_at(tokens, at + 1) in ("*", "&"):
                inner = (i for i in range(at, closing(tokens, at)) if is_name(tokens[i].text))
                return next((i for i in inner if tokens[i].text not in QUALIFIERS), None)
            break
        if text in TYPE_WORDS or text in ("decltype", "{"):
            typed, found = True, None
        elif is_name(text) and text not in QUALIFIERS and text not in ATTRIBUTES:
            if typed and "::" not in (text_at(tokens, at - 1), text_at(tokens, at + 1)):
                found = at
            typed = True
    return found


def declared_names(tokens: Tokens) -> list[str]:
    """The names in `const float a = 1, *b;`."""
    names = []
    for count, part in enumerate(split(tokens)):
        part = [tokens[0].but("int"), *part] if count else part
        if (at := declared_name(part)) is not None:
            names.append(part[at].text)
    return names


def declarations(tokens: Tokens) -> Iterator[Declaration]:
    scope: tuple[str, ...] = ()
    depths: list[int] = []
    at = 0
    while at < len(tokens):
        text = tokens[at].text
        if text == "}" and depths:
            scope = scope[: depths.pop()]
        elif opened := _scope(tokens, at):
            depths.append(len(scope))
            scope, at = scope + opened[0], opened[1]
        elif text not in (";", "}"):
            found = _starting(tokens, at)
            yield found.placed(scope, at)
            at += len(found.tokens) - 1
        at += 1


def _starting(tokens: Tokens, at: int) -> Declaration:
    """Read once, for a header's declarations are the same in most of the units that include it."""
    known = _met(tokens[at])
    for found, following in tuple(known):
        end = at + len(found.tokens)
        if tokens[at:end] == found.tokens and text_at(tokens, end) == following:
            return found
    end = _end(tokens, at) + 1
    found = _describe(tokens[at:end])
    if end - at <= LONGEST_KEPT:
        known[:] = [(found, text_at(tokens, end)), *known[: _ALIKE_KEPT - 1]]
    return found


@lru_cache(maxsize=30_000)
def _met(first: Token) -> list[tuple[Declaration, str]]:
    """The declarations that start with this token, each with the word after it. A macro may make many."""
    return []


def _scope(tokens: Tokens, at: int) -> tuple[tuple[str, ...], int] | None:
    """The heads of the namespace or linkage block that starts at `at`, and its `{`."""
    if tokens[at].text == "extern" and text_at(tokens, at + 2) == "{":
        return (f"extern {tokens[at + 1].text}",), at + 2
    inline = tokens[at].text == "inline"
    if text_at(tokens, at + inline) != "namespace":
        return None
    names: list[str] = []
    for end in range(at + inline + 1, len(tokens)):
        text = tokens[end].text
        if text == "{":
            # An unnamed namespace would put a hash of the file into every mangled name.
            heads = tuple(f"{'inline ' * inline}namespace {name}" for name in names)
            return heads or ("inline namespace kp_unnamed",), end
        if text in ("=", ";"):
            break
        if is_name(text):
            names.append(text)
    return None


def _end(tokens: Tokens, start: int) -> int:
    """The last token of the declaration that starts at `start`."""
    first = tokens[start].text
    if first in ACCESS and text_at(tokens, start + 1) == ":":
        return start + 1
    if first == PRAGMA:
        return closing(tokens, start + 1)
    if first.isupper() and text_at(tokens, start + 1) == "(":
        end = closing(tokens, start + 1)  # a macro from a missing header, used without a semicolon
        if text_at(tokens, end + 1) in _STARTERS:
            return end
    called = assigned = initialisers = False
    for at in outermost(tokens, start):
        text, before = tokens[at].text, text_at(tokens, at - 1)
        if text == ";":
            return at
        if text == "}":
            return at - 1
        if text == "=" and before != "operator":
            assigned = True
        elif text == "(":
            called = called or before not in ATTRIBUTES
        elif text == ":" and called:
            initialisers = True
        elif (
            text == "{" and called and not assigned and not (initialisers and before not in (")", "}", "..."))
        ):
            return closing(tokens, at)
    return len(tokens) - 1


def _describe(tokens: Tokens) -> Declaration:
    first = tokens[0].text
    if first == PRAGMA:
        return Declaration(tokens, "pragma", ())
    if first in ("static_assert", "asm") or first in ACCESS:
        return Declaration(tokens, "other", ())
    top = list(outermost(tokens))
    if "template" in (first, text_at(tokens, 1)) and "<" not in (text_at(tokens, 1), text_at(tokens, 2)):
        return replace(_function(tokens, top) or Declaration(tokens, "other", ()), kind="instantiation")
    while len(top) > 2 and tokens[top[0]].text == "template":
        top = top[2:]
    lead = [tokens[at].text for at in top]
    if lead[:2] == ["using", "namespace"]:
        return Declaration(tokens, "using", (tokens[-2].text,))
    if lead[0] in ("using", "namespace", "concept") and len(top) > 2:
        at = top[1] if "=" in lead else top[-2]
        return Declaration(tokens, "alias", (tokens[at].text,), name_at=at)
    if "typedef" not in lead and (function := _function(tokens, top)):
        return function
    return _type(tokens, top, lead) or _variable(tokens, top, "alias" if "typedef" in lead else "variable")


def _function(tokens: Tokens, top: list[int]) -> Declaration | None:
    for count, at in enumerate(top):
        text = tokens[at].text
        if text in ("=", "{"):
            return None
        if text == "operator":
            name = count
            at = next((i for i in range(at + 2, len(tokens)) if tokens[i].text == "("), at)
            at += text_at(tokens, at) == "(" and text_at(tokens, at - 1) == "("
        elif text == "(" and count:
            name = count - 1 - (tokens[top[count - 1]].text == "<")
            word, after = tokens[top[name]].text, text_at(tokens, closing(tokens, at) + 1)
            if word in ATTRIBUTES or (is_name(after) and after not in _AFTER_PARAMETERS):
                continue
            inside = text_at(tokens, at + 1)
            if not is_name(word) or word in TYPE_WORDS or inside in ("*", "&", "-") or inside[:1].isdigit():
                return None
        else:
            continue
        names = [tokens[top[name]].text]
        owner = name - (name > 0 and tokens[top[name - 1]].text == "~")
        if owner > 1 and tokens[top[owner - 1]].text == "::":
            names.append(tokens[top[owner - 2 - (tokens[top[owner - 2]].text == "<")]].text)
        bodies = [i for i in top if i > at and tokens[i].text == "{"]
        body = bodies[-1] if bodies else None
        return Declaration(
            tokens, "function", tuple(names), name_at=top[name], parameters_at=at, body_at=body
        )
    return None


def _type(tokens: Tokens, top: list[int], lead: list[str]) -> Declaration | None:
    key = next((count for count, text in enumerate(lead) if text in CLASS_KEYS), None)
    if key is None or "=" in lead[: lead.index("{") if "{" in lead else None]:
        return None
    stop = next((count for count in range(key, len(lead)) if lead[count] in (":", "{")), len(lead))
    skipped = CLASS_KEYS | ATTRIBUTES | {"final"}
    tags = [at for at in top[key:stop] if is_name(tokens[at].text) and tokens[at].text not in skipped]
    if "{" not in lead:
        named = len(tags) == 1 and "typedef" not in lead
        return Declaration(tokens, "type", (tokens[tags[0]].text,), name_at=tags[0]) if named else None
    body = top[lead.index("{")]
    end = closing(tokens, body)
    names = [tokens[at].text for at in tags]
    names += declared_names([tokens[end].but("int"), *tokens[end + 1 :]])
    if lead[key] == "enum" and text_at(tokens, top[key] + 1) not in CLASS_KEYS:
        names += [tokens[at].text for at in range(body + 1, end) if tokens[at - 1].text in ("{", ",")]
    return Declaration(tokens, "type", tuple(names), name_at=tags[-1] if tags else body, body_at=body)


def _variable(tokens: Tokens, top: list[int], kind: Kind) -> Declaration:
    rest = tokens[top[0] :]
    at = declared_name(rest)
    if at is not None:
        return Declaration(tokens, kind, tuple(declared_names(rest)), name_at=top[0] + at)
    owners = [at for at in top if is_name(tokens[at].text) and text_at(tokens, at + 1) in ("::", "<")]
    if owners:  # a static member, defined outside its class
        return Declaration(tokens, kind, (tokens[owners[-1]].text,), name_at=owners[-1])
    return Declaration(tokens, "other", ())

"""Overloads and specialisations for float and for double, which a twin makes one."""

from collections.abc import Sequence

from kernpatch.preprocess.tokens import Line, closing, words
from kernpatch.validate.cuda.source.declarations import Declaration, declared_name
from kernpatch.validate.cuda.twin.numbers import refusal

_SPECIFIERS = ("const", "__restrict__", "__restrict")


def merge(found: Sequence[Declaration], compiled: frozenset[Line]) -> list[Declaration]:
    """Of each such pair, the one that the kernel uses: `compiled` has its lines."""
    kept: dict[object, Declaration] = {}
    for declaration in found:
        if members := declaration.members():
            declaration = declaration.with_members(merge(members, compiled))
        key = _identity(declaration) or declaration
        other = kept.setdefault(key, declaration)
        if other is not declaration:
            kept[key] = _choose(other, declaration, compiled)
    return list(kept.values())


def _identity(declaration: Declaration) -> tuple[object, ...] | None:
    """What two declarations share if they collide."""
    tokens, start = declaration.tokens, declaration.name_at
    if declaration.kind == "function" and declaration.body_at is not None:
        types = []
        for parameter in declaration.parameters:
            texts = words(parameter[: declared_name(parameter)])
            by_value = "*" not in texts and "&" not in texts
            types.append(_widened([text for text in texts if not (by_value and text in _SPECIFIERS)]))
        end = closing(tokens, declaration.parameters_at)
        rest = words(tokens[end + 1 : declaration.body_at])
        name = _widened(words(tokens[start : declaration.parameters_at]))
        # Two templates may differ in their result alone, and two specialisations in their class.
        head = _widened(words(tokens[:start])) if declaration.template or len(declaration.names) > 1 else ()
        return declaration.scope, declaration.template == [], head, name, tuple(types), rest[:1] == ("const",)
    if declaration.template is not None and declaration.kind in ("type", "variable"):
        texts = words(tokens[start : declaration.body_at])
        end = next((at for at, text in enumerate(texts) if text in (":", "=", ";")), len(texts))
        defined = declaration.body_at is not None or "=" in texts
        return (declaration.scope, _widened(texts[:end])) if defined and "<" in texts[:end] else None
    return None


def _widened(texts: Sequence[str]) -> tuple[str, ...]:
    return tuple("double" if text == "float" else text for text in texts)


def _choose(a: Declaration, b: Declaration, compiled: frozenset[Line]) -> Declaration:
    used = [d for d in (a, b) if any(token.place in compiled for token in d.tokens)]
    chosen = used[0] if len(used) == 1 else max((a, b), key=lambda d: words(d.tokens).count("float"))
    if len(used) == 2 and chosen.kind == "function" and chosen.body_at is not None and _gist(a) != _gist(b):
        at = chosen.body_at + 1
        stop = refusal(f"it uses two forms of `{a.name}`, for float and for double, that differ", chosen.at)
        return chosen.rewritten([*chosen.tokens[:at], *stop, *chosen.tokens[at:]])
    return chosen


def _gist(function: Declaration) -> list[str]:
    """The body without what tells float from double: `expf(x) * 2.0f` and `exp(v) * 2.0` have the same."""
    names = [p[at].text for p in function.parameters if (at := declared_name(p)) is not None]
    texts = _widened(words(function.tokens[function.body_at :]))
    return [str(names.index(text)) if text in names else text.lstrip("_").rstrip("fF") for text in texts]

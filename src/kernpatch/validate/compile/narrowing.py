"""Integers that a patch makes narrower. They go wrong only at sizes far past those of most cases."""

import re
from collections import defaultdict

_WORD = r"(?:(?:un)?signed|char|short|int|long|u?int\d+_t|s?size_t|ptrdiff_t|u?intptr_t|uint|ushort|uchar)"
_TYPE = rf"(?:std\s*::\s*)?\b{_WORD}(?:\s+{_WORD})*\b"
_DECLARED = re.compile(rf"({_TYPE})(?:\s+const)?\s+(\w+)\s*[=;,)\[]")
_DECORATION = re.compile(rf"\bstatic_cast\s*<\s*{_TYPE}\s*>|{_TYPE}|[()\s]")
_LONG_LITERAL = re.compile(r"\b(\d+)[uU]?[lL]{1,2}[uU]?\b")


def narrowed(before: str, after: str) -> str | None:
    """What is narrowed between two preprocessed sources, if anything is."""
    old, new = _declared(before), _declared(after)
    for name, bits in new.items():
        had = old.get(name, [])
        if len(had) == len(bits) and (pair := _first_lower(sorted(had), sorted(bits))):
            return f"`{name}` is narrowed from {pair[0]} to {pair[1]} bits"
    lines = dict.fromkeys(before.splitlines())
    earlier = {_bare(line): _widths(line) for line in lines}
    for line in after.splitlines():
        if (
            line not in lines
            and (was := earlier.get(_bare(line))) is not None
            and _lost_bits(was, _widths(line))
        ):
            return f"`{line.strip()}` computes in narrower integers than it did"
    return None


def _bits(spelling: str) -> int:
    if exact := re.search(r"int(\d+)_t", spelling):
        return int(exact[1])
    return (
        8
        if "char" in spelling
        else 16
        if "short" in spelling
        else 64
        if re.search("long|_t", spelling)
        else 32
    )


def _declared(source: str) -> dict[str, list[int]]:
    found = defaultdict(list)
    for spelling, name in _DECLARED.findall(source):
        found[name].append(_bits(spelling))
    return found


def _bare(line: str) -> str:
    """The line without its integer types and casts."""
    return _DECORATION.sub("", _LONG_LITERAL.sub(r"\1", line))


def _widths(line: str) -> list[int]:
    return [*map(_bits, re.findall(_TYPE, line)), *(64 for _ in _LONG_LITERAL.findall(line))]


def _first_lower(old: list[int], new: list[int]) -> tuple[int, int] | None:
    return next(((a, b) for a, b in zip(old, new, strict=True) if b < a), None)


def _lost_bits(old: list[int], new: list[int]) -> bool:
    if len(old) == len(new):
        return _first_lower(old, new) is not None
    return new.count(64) < old.count(64) or sum(bits < 32 for bits in new) > sum(bits < 32 for bits in old)

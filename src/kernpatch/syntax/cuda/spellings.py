"""Patches for valid C++ that the grammar lacks. They are tried only on code that has errors."""

import re
from collections.abc import Iterator, Sequence

from kernpatch.syntax.cuda.masks import ATTRIBUTE
from kernpatch.syntax.node import Span
from kernpatch.syntax.treesitter import Patch

# Group 1 of each pattern is replaced.
_SPELLINGS = [
    (re.compile(pattern), text, kind)
    for pattern, text, kind in [
        (rb"(<<\s+<|<\s+<<)", b"<<<", None),  # what Visual Studio makes of a launch
        (rb"<\s*<\s*<[^;]{0,400}?(>>\s+>|>\s+>>)\s*\(", b">>>", None),
        (rb"=\s*()\{\s*\}\s*[,)]", b"T", None),  # a default argument
        (rb"(typename\s+\w++)(?=(?:::\w++|<[^;()]{0,200}>){1,8}+\s*[({](?!\s*[*&]))", b"a", None),
        (rb"new\s+(const)\b", b" ", "type_qualifier"),
        (rb"new\s[\w\s:<>]{0,200}?(\*[\s*]*)\[", b" ", "abstract_pointer_declarator"),
        (rb"template\s+(?:class|struct)\s[^;{}]{0,400}>\s*();", b" a", None),
        (rb"\)\s*(=\s*delete)\s*;", b" ", "delete_method_clause"),
        (rb"friend\s+((?:\s*(?:constexpr|inline|__device__|__host__|__forceinline__)\b)+)", b" ", ATTRIBUTE),
        (rb"(extern)\s+[A-Z][A-Z0-9_]+\s*\([^;]{0,400}\)\s*(?:;|\Z)", b"a;", ATTRIBUTE),
        (rb"\b[A-Z_]{3,}\s+(friend)\b", b" ", ATTRIBUTE),
        (rb"<[^;{}]{0,400}?\s(>=)\s", b"<=", ">="),  # in template arguments
        (rb"(?:[.;{}]|->|return)\s*(operator\s*(?:\+\+|--|\s\w+))\s*\(\d?\)\s*[;,)]", b"a", "identifier"),
        (rb"\[()::", b" ", None),  # or `[:` is one token
        (rb"enum\s*(:[\w\s]+)\{", b" ", "base_class_clause"),
        (rb"\}\s*(typedef)\s+\w+\s*;", b" ", "storage_class_specifier"),
        (rb":\s*\d+\s*,\s*():", b"a", None),  # a bit field without a name
        (rb'"\s*:():', b" ", None),  # in `asm`
    ]
]


def spellings(flat: bytes, ranges: Sequence[Span]) -> Iterator[list[Patch]]:
    """The patches for each spelling."""
    for pattern, text, kind in _SPELLINGS:
        yield [
            Patch(*found.span(1), text, kind) for span in ranges for found in pattern.finditer(flat, *span)
        ]

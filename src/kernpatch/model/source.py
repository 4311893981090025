"""A source file as bytes. Every offset in kernpatch counts these bytes, a BOM included."""

import re
from array import array
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import cached_property
from io import BytesIO
from itertools import accumulate
from typing import Literal

from msgspec import Struct

Language = Literal["cuda", "rust", "python"]

_CUDA = (".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".inl", ".hip", ".maca", ".mu")
EXTENSIONS: Mapping[str, Language] = {**dict.fromkeys(_CUDA, "cuda"), ".rs": "rust", ".py": "python"}
_INDENT = re.compile(rb"[ \t]+")


def language_of(path: str, extensions: Mapping[str, Language] = EXTENSIONS) -> Language | None:
    return extensions.get(path[path.rfind(".") :].lower())


def quoted(path: str) -> str:
    """For a place between double quotes, on one line."""
    return re.sub(r'["\\\x00-\x1f]', lambda found: f"\\{ord(found[0]):03o}", path)


def unquoted(text: str) -> str:
    return re.sub(r"\\([0-7]{3}|\\)", lambda it: chr(int(it[1], 8)) if it[1].isdigit() else it[1], text)


def decode(data: bytes) -> str:
    """Text that `encode` turns back into the same bytes, whatever their encoding."""
    return data.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


class Source(Struct, frozen=True, dict=True):
    path: str  # relative to the root, with forward slashes
    data: bytes
    language: Language

    @cached_property
    def line_starts(self) -> Sequence[int]:
        return array("L", accumulate(map(len, BytesIO(self.data + b" ")), initial=0))[:-1]

    def line(self, offset: int) -> int:
        """The line that holds `offset`, counted from 1."""
        return bisect_right(self.line_starts, offset)

    def newline(self, offset: int) -> bytes:
        """The ending of the line that holds `offset`, or of the one before if it has none."""
        end = self.data.find(b"\n", offset)
        if end < 0:
            end = self.data.rfind(b"\n")
        return b"\r\n" if end > 0 and self.data[end - 1] == 13 else b"\n"

    def indent(self, offset: int) -> str:
        """The white space that starts the line that holds `offset`."""
        found = _INDENT.match(self.data, self.data.rfind(b"\n", 0, offset) + 1)
        return decode(found.group()) if found else ""

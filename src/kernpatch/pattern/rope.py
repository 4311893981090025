"""New code as pieces, so that what a rewrite keeps stays out of its edits, byte for byte."""

from collections.abc import Iterator
from typing import TypeAlias

from kernpatch.model.outcome import Edit
from kernpatch.pattern.layout import fuses
from kernpatch.syntax.document import Document, Span

# New bytes, a stretch of the file, or more pieces.
Piece: TypeAlias = "bytes | Span | list[Piece]"


def flattened(
    document: Document, pieces: list[Piece], start: int = 0, end: int = 0
) -> Iterator[bytes | Span]:
    """The pieces in order, with a space wherever two tokens would run together, as in `- -x`.

    `start` and `end` are where they go in the file, if that is known.
    """
    data, language = document.source.data, document.language
    last, position = data[start - 1 : start] if end else b"", start
    stack = pieces[::-1]
    while stack:
        piece = stack.pop()
        if isinstance(piece, list):
            stack.extend(reversed(piece))
        elif isinstance(piece, bytes):
            if piece:
                yield (
                    b" " + piece
                    if fuses(language, last, piece) and not _after_escape(data, position)
                    else piece
                )
                last, position = piece[-1:], -1
        elif piece[0] < piece[1]:
            if piece[0] != position and fuses(language, last, data[piece[0] : piece[0] + 1]):
                yield b" "
            yield piece
            last, position = data[piece[1] - 1 : piece[1]], piece[1]
    if end and position != end and fuses(language, last, data[end : end + 1]):
        yield b" "


def _after_escape(data: bytes, position: int) -> bool:
    """Embedded code may follow the `\\n` of its host's string."""
    return position > 1 and data[position - 2] == ord("\\")


def joined(document: Document, pieces: list[Piece]) -> bytes:
    data = document.source.data
    return b"".join(p if isinstance(p, bytes) else data[p[0] : p[1]] for p in flattened(document, pieces))


def edits_for(document: Document, pieces: list[Piece], start: int, end: int) -> list[Edit]:
    """The edits that turn `start:end` into `pieces`."""
    data, edits, done = document.source.data, [], start
    pending: list[bytes] = []
    for piece in (*flattened(document, pieces, start, end), (end, end)):
        if isinstance(piece, bytes):
            pending.append(piece)
        elif piece[0] < done or piece[1] > end:
            pending.append(data[piece[0] : piece[1]])
        else:
            if (text := b"".join(pending)) != data[done : piece[0]]:
                edits.append(Edit(document.path, done, piece[0], text))
            pending, done = [], piece[1]
    return edits

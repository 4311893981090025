"""Edits to a list with commas, in any language, that keep its layout and its comments."""

import re
from collections.abc import Sequence

from kernpatch import Edit, Node, delete
from kernpatch_codemods.change_signature.request import Blocked

_LINE_END = re.compile(rb"(?:[ \t]*(?=,))?(,?)([ \t]*(?://|#)[^\r\n]*|)[ \t]*(?=\r?\n)")


def starts_line(node: Node) -> bool:
    data = node.document.source.data
    return not data[data.rfind(b"\n", 0, node.start) + 1 : node.start].strip()


def _line_end(item: Node) -> re.Match[bytes] | None:
    """The comma and the comment after an item that ends its line."""
    return _LINE_END.match(item.document.source.data, item.end)


def _gap(item: Node) -> str:
    """What goes before a new neighbour: a new line, where each item has its own."""
    items = [it for it in item.parent.children if it.role == item.role] if item.parent else [item]
    last = items[-1]
    return (
        f"\n{last.document.source.indent(last.start)}" if all(map(starts_line, items[1:] or items)) else " "
    )


def require_plain(item: Node) -> None:
    listing = item.parent or item
    document = listing.document
    if not document.macro_at(item.start) and document.directives_in(listing.start, listing.end):
        raise Blocked(item, "this list depends on `#if`")


def insert_after(item: Node, text: str) -> list[Edit]:
    require_plain(item)
    document, end = item.document, _line_end(item)
    if end is None or not end[2] or _gap(item) == " ":
        return [document.insert(item.end, f",{_gap(item)}{text}")]
    comma = [] if end[1] else [document.insert(item.end, ",")]
    return [*comma, document.insert(end.end(), f"{_gap(item)}{text}{end[1].decode()}")]


def insert_before(item: Node, text: str) -> list[Edit]:
    require_plain(item)
    return [item.document.insert(item.start, f"{text},{_gap(item)}")]


def insert(listing: Node, items: Sequence[Node], position: int, text: str) -> list[Edit]:
    """`listing` ends in the closing bracket."""
    if not items:
        start = listing.start + len(listing.text.encode().rpartition(b"(")[0]) + 1
        return [listing.document.edit(start, listing.end - 1, text)]
    return insert_after(items[position - 1], text) if position else insert_before(items[0], text)


def remove(item: Node) -> list[Edit]:
    """A comment on the item's own line goes with it."""
    require_plain(item)
    document, end, edits = item.document, _line_end(item), delete(item)
    if not (end and end[2] and starts_line(item)):
        return edits
    data = document.source.data
    start, stop = data.rfind(b"\n", 0, item.start) + 1, data.index(b"\n", end.end()) + 1
    return [*(it for it in edits if it.end <= start), Edit(document.path, start, stop, b"")]


def move(item: Node, into: Node, prefix: str = "") -> list[Edit]:
    """Writes `item` in the place of `into`. Its comment comes along, if both have lines of their own."""
    require_plain(item)
    document = into.document
    text = prefix.encode() + item.document.source.data[item.start : item.end]
    edits = [Edit(document.path, into.start, into.end, text)] if prefix or item is not into else []
    own, other = _line_end(item), _line_end(into)
    if own and other and own[2] != other[2] and starts_line(item) and starts_line(into):
        edits.append(Edit(document.path, *other.span(2), own[2]))
    elif item is not into and own and own[2] and not other and starts_line(item) and starts_line(into):
        raise Blocked(item, "its comment could not move with it")
    return edits

"""The token trees of macro calls and `macro_rules!` bodies, parsed again as code when they are first visited."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby, pairwise

from kernpatch.syntax.node import Node, Span
from kernpatch.syntax.pieces import Opaque
from kernpatch.syntax.treesitter import Masked, Patch, SitterNode, Tree

_CALL = re.compile(rb"!\s*+[(\[{]")
_CALL_OR_RULE = re.compile(rb"(?:!|=>)\s*+[(\[{]")
_MACROS = ("macro_invocation", "macro_rule")
_SEPARATORS = (",", ";", "=>"), (":", "=", "%")
_REPETITION = re.compile(rb"\$\(|\(|\)(?:\s*+[,;|]?\s*+[*+?])?")
_STATIC_REF = re.compile(rb"static\s+(ref)\b")
_PASTED = re.compile(rb"\[<[\w\s$:]*+>\]|\$(?<=[:.]\$)\w+")  # names where the grammar takes no metavariable
_MAX_LEVELS = 24  # each level parses its content once more

_Context = tuple[bytes, bytes]
_ARGUMENTS = b"f(", b");"
_ARRAY = b"[", b"];"
_BLOCK = b"{", b"}"
_PATTERN = b"match x {", b" => 0 }"
_TYPE = b"type T = (", b",);"


def open_macro(tree: SitterNode) -> None:
    """Turn a token tree into code, if it is a macro's. Calls that stay tokens join the document's `opaque`."""
    if tree.parent and tree.parent.kind in _MACROS and not tree.damaged:
        level = sum(outer.kind in _MACROS for outer in tree.parent.ancestors())
        tree.document.opaque.update(_open(tree.tree.masked, tree, level))


def opaque_finder(masked: Masked, ranges: Sequence[Span]) -> Opaque | None:
    """What finds the calls that stay tokens in these parts of a piece. None if they hold no macro."""
    for low, high in ranges:
        if _CALL.search(masked.flat, low, high) or masked.flat.find(b"macro_rules", low, high) >= 0:
            return partial(_opaque_in, masked, ranges)
    return None


def _opaque_in(masked: Masked, ranges: Sequence[Span], start: int, end: int) -> list[Span]:
    document = masked.document
    # A descent opens each macro on its way: those around `start`, and those that begin before `end`.
    for low, high in ranges:
        if low <= start < high:
            document.node_at(start)
        for found in _CALL_OR_RULE.finditer(masked.flat, max(low, start), min(high, end)):
            document.node_at(found.end() - 1)
    return [span for span in document.opaque if span[0] <= end and start < span[1]]


def _open(masked: Masked, tree: SitterNode, level: int) -> list[Span]:
    if level >= _MAX_LEVELS:
        return [(tree.start, tree.end)]
    first, *tokens, last = tree.parts
    if not tokens:
        return []
    is_rule = tree.role == "right"
    contexts = (_BLOCK, _ARGUMENTS, _TYPE) if is_rule or first.kind == "{" else (_ARGUMENTS, _ARRAY, _BLOCK)
    opaque: list[Span] = []
    parts = _code(masked, tree, first.end, last.start, contexts)
    if parts is None:
        parts = list(_runs(masked, tree, tokens, _SEPARATORS, opaque, level))
    tree.parts = [first, *parts, last]
    return opaque


def _runs(
    masked: Masked,
    tree: Node,
    tokens: list[Node],
    separators: Sequence[Sequence[str]],
    opaque: list[Span],
    level: int,
) -> Iterator[Node]:
    """`tokens` with each run between separators as code, where it is code: `"key": value(), ...`"""
    for is_separator, group in groupby(tokens, lambda token: token.kind in separators[0]):
        run = list(group)
        start, end = run[0].start, run[-1].end
        if is_separator:
            yield from run
        elif code := _code(masked, tree, start, end, (_BLOCK, _PATTERN, _TYPE)):
            yield from code
        elif separators[1:]:
            yield from _runs(masked, tree, run, separators[1:], opaque, level)
        else:
            for before, token in pairwise([tree, *run]):
                if before.kind == "identifier" and token.kind == "token_tree" and token.parts[0].kind == "(":
                    opaque.append((start, token.end))
                if isinstance(token, SitterNode) and token.kind == "token_tree":
                    opaque += _open(masked, token, level + 1)
            yield from run


def _code(
    masked: Masked, parent: Node, start: int, end: int, contexts: Sequence[_Context]
) -> list[Node] | None:
    patches = _repetitions(masked.flat, start, end)
    patches += [Patch(*found.span(1), b"   ") for found in _STATIC_REF.finditer(masked.flat, start, end)]
    patches += [
        Patch(*found.span(), b"a" * len(found[0])) for found in _PASTED.finditer(masked.flat, start, end)
    ]
    for before, after in contexts:
        tree = Tree(masked, start, end, patches, before, after)
        if tree.raw.has_error:
            continue
        opening = len(before) - 1
        bracket = tree.raw.descendant_for_byte_range(opening, opening + 1)
        if bracket and bracket.parent:
            nodes = tree.nodes(parent, bracket.parent)
            if (before, after) == _PATTERN:
                nodes = [part for arm in nodes for part in arm.parts]
            for node in nodes:
                assert isinstance(node, SitterNode)
                node.parent, node.role = parent, None
            return nodes
    return None


def _repetitions(flat: bytes, start: int, end: int) -> list[Patch]:
    """`$(x),*` is read as `x`."""
    if flat.find(b"$(", start, end) < 0:
        return []
    patches, opened = [], []
    for found in _REPETITION.finditer(flat, start, end):
        if found[0].endswith(b"("):
            opened.append(found)
        elif opened and (opening := opened.pop())[0] == b"$(":
            patches += [Patch(*mark.span(), b" " * len(mark[0])) for mark in (opening, found)]
    return patches

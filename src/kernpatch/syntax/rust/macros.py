"""The token trees of macro calls and `macro_rules!` bodies, parsed again as code and put in their place."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from kernpatch.syntax.node import Node, Span
from kernpatch.syntax.treesitter import Masked, Patch, SitterNode, Tree, smallest

_CALL = re.compile(rb"!\s*+[(\[{]")
_CALL_OR_RULE = re.compile(rb"(?:!|=>)\s*+[(\[{]")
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


def open_macros(masked: Masked, nodes: Sequence[Node], start: int, end: int) -> list[Span]:
    """Turn the token trees under `nodes` into code. Returns the calls that stay tokens."""
    opaque: list[Span] = []
    around: list[Node] = []
    opening = _CALL if masked.flat.find(b"macro_rules", start, end) < 0 else _CALL_OR_RULE
    for found in opening.finditer(masked.flat, start, end):
        while around and around[-1].end < found.end():
            around.pop()
        token = smallest(around[-1:] or nodes, found.end() - 1, found.end())
        tree = token and token.parent
        if not isinstance(tree, SitterNode) or tree.kind != "token_tree" or not tree.parent:
            continue
        if tree.parent.kind in ("macro_invocation", "macro_rule") and not tree.damaged:
            opaque += _open(masked, tree, len(around))
            around.append(tree)
    return opaque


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

"""Parses one declaration or macro body, with the masks and repairs that it turns out to need."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from kernpatch.syntax.cuda.masks import ATTRIBUTE, MASKS, Tokens
from kernpatch.syntax.cuda.misparses import UNWRAP, casts, headed, misparses, stray_elses
from kernpatch.syntax.cuda.spellings import spellings
from kernpatch.syntax.cuda.vocabulary import Vocabulary
from kernpatch.syntax.limits import MAX_REPAIRED
from kernpatch.syntax.node import Built, Node
from kernpatch.syntax.pieces import Parsed
from kernpatch.syntax.treesitter import Masked, Patch, SitterNode, Tree, smallest

_ROUNDS = 4  # repairing `a < b && c < d && e > -1` takes two


class Context(NamedTuple):
    """What the parser reads around a piece."""

    before: bytes
    after: bytes
    bracket: int = -1  # where in `before` the bracket that holds the piece stands


FILE = Context(b"", b"\n")
CLASS = Context(b"struct S{", b"\n};")
STATEMENTS = Context(b"{", b"}")
BLOCK = Context(b"{", b";}")
EXPRESSION = Context(b"int v=(", b");")
LIST = Context(b"int v={", b"};")
SPECIFIERS = Context(b"{", b" int v;}")
TYPE = Context(b"{", b" v;}")
ELSE = Context(b"{if(v);", b";}", 0)
CASES = Context(b"{switch(v){", b";}}")


def parse_piece(
    masked: Masked,
    start: int,
    end: int,
    parent: Node,
    words: Vocabulary,
    contexts: Sequence[Context],
    fixed: Sequence[Patch] = (),
) -> Parsed:
    """The code from `start` to `end`, in the first of `contexts` that fits it. `fixed` blanks a body."""
    ranges = [(start, fixed[0].start), (fixed[0].end, end)] if fixed else [(start, end)]
    patches = [*fixed, *(patch for span in ranges for patch in casts(masked.flat, *span, words))]
    in_block = contexts[0] == STATEMENTS
    heads = (
        [] if fixed else list(headed(masked.flat, start, end, words, in_block=in_block or BLOCK in contexts))
    )
    patches += heads
    masks: list[list[Patch]] | None = None
    attempts = []
    for context in contexts:
        parse = partial(Tree, masked, start, end, before=context.before, after=context.after)
        tree, used = parse(patches), patches
        if tree.raw.has_error and sum(b - a for a, b in ranges) <= MAX_REPAIRED:
            if masks is None:
                tokens = Tokens(masked.flat, ranges, words, {head.start for head in heads}, in_block=in_block)
                found = (*(list(mask(tokens)) for mask in MASKS), *spellings(masked.flat, ranges))
                masks = list(filter(None, found))
            tree, used = _with_masks(parse, tree, patches, masks)
        attempts.append((_damage(tree), tree, used, parse, context))
        if not tree.raw.has_error:
            break
    damage, tree, used, parse, context = min(attempts, key=lambda attempt: attempt[0])
    for _ in range(_ROUNDS):
        repairs = [patch for span in ranges for patch in misparses(tree, *span, words)]
        repairs = sorted({*repairs} - {*used}, key=lambda patch: patch[:3])
        if not repairs or _damage(repaired := parse(used + repairs)) > damage:
            break
        tree, used = repaired, used + repairs
        if all(patch.kind != "<" for patch in repairs):
            break
    nodes = _content(tree, parent, context)
    for patch in tree.patches:
        if patch.kind:
            _relabel(masked, nodes, patch)
    strays = [masked.place(*span) for low, high in ranges for span in stray_elses(tree, low, high)]
    return Parsed(nodes, tree.unparsed() + strays)


def _damage(tree: Tree) -> int:
    return sum(end - start + 20 for start, end in tree.errors())


def _with_masks(
    parse: "partial[Tree]", plain: Tree, patches: list[Patch], masks: list[list[Patch]]
) -> tuple[Tree, list[Patch]]:
    """All masks at once; if errors remain, without each that does no good."""
    if not masks:
        return plain, patches
    used = patches + [patch for mask in masks for patch in mask]
    best = parse(used)
    for mask in masks if len(masks) > 1 else ():
        if not best.raw.has_error:
            break
        dropped = set(mask)
        fewer = [patch for patch in used if patch not in dropped]
        if _damage(tree := parse(fewer)) < _damage(best):
            best, used = tree, fewer
    return (best, used) if _damage(best) < _damage(plain) else (plain, patches)


def _content(tree: Tree, parent: Node, context: Context) -> list[Node]:
    return tree.content(parent, context.bracket % len(context.before) if context.before else None)


def _relabel(masked: Masked, nodes: list[Node], patch: Patch) -> None:
    """Give the node that stands for a patch its true kind, or add one where the parser saw a blank."""
    start, end = masked.place(patch.start, patch.end)
    node = smallest(nodes, start, end)
    while (
        patch.kind == ATTRIBUTE
        and node
        and node.parent
        and (node.parent.start, node.parent.end) == (start, end)
    ):
        if not isinstance(node.parent, SitterNode):
            break
        node = node.parent  # the whole of the stand-in
    if not isinstance(node, SitterNode) or not patch.kind:
        return
    if patch.kind == UNWRAP:
        comma = node.parent
        if comma and comma.kind == "comma_expression" and isinstance(outer := comma.parent, SitterNode):
            outer.swap(comma, node)
            node.parent, node.role = outer, None
        return
    target: SitterNode | Built = node
    if (node.start, node.end) != (start, end):
        if not patch.text.isspace():
            return
        target = Built(masked.document, patch.kind, start, end, node)
        node.parts = sorted([*node.parts, target], key=lambda part: part.start)
    target.kind = patch.kind
    target.parts = []
    if patch.kind == ATTRIBUTE and masked.flat[patch.end - 1] == ord(")"):
        call = Tree(masked, patch.start, patch.end, (), EXPRESSION.before, EXPRESSION.after)
        inside = _content(call, target, EXPRESSION)
        if not call.raw.has_error:
            target.parts = inside

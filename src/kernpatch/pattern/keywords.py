"""Python keyword arguments match in any order: the pattern is written anew in the order of the code."""

from collections.abc import Iterator
from itertools import pairwise

from kernpatch.pattern.effects import side_effect
from kernpatch.pattern.forms import Shape
from kernpatch.pattern.holes import readable
from kernpatch.pattern.matcher import Match


def in_code_order(match: Match) -> str | None:
    """The text of a pattern that fits the code of an `any_order` match as it stands.

    None if a `$$$` would lie on both sides of a keyword, or if the order of side effects could change.
    """
    order = [index for shape in match.form.shapes for index in _tokens(shape, match)]
    spans = [span for index in order if (span := match.spans[index]) and match.form.tokens[index].text != ","]
    if any(first[1] > second[0] for first, second in pairwise(spans)):
        return None
    moved = (match.form.tokens[index].hole for at, index in enumerate(order) if at != index)
    captured = (
        node for hole in moved if hole and hole.name in match.captures for node in match[hole.name].nodes
    )
    if sum(side_effect(node) is not None for node in captured) > 1:
        return None
    tokens = [match.form.tokens[index] for index in order]
    texts = (token.text.lstrip("*") if token.hole else token.text.replace("$", "\\$") for token in tokens)
    return readable("".join(token.gap + text for token, text in zip(tokens, texts, strict=True))).strip()


def _tokens(shape: Shape, match: Match) -> Iterator[int]:
    """The indexes of its tokens, with the arguments of each call in the order in which the code has them."""
    if shape.token >= 0:
        yield shape.token
    parts = [list(_tokens(part, match)) for part in shape.parts]
    if shape.kind == "Call":
        slots = [
            i for i in range(2, len(parts) - 1) if shape.parts[i].key != "," and match.spans[parts[i][0]]
        ]
        for slot, part in zip(
            slots, sorted((parts[i] for i in slots), key=lambda p: match.spans[p[0]] or ()), strict=True
        ):
            parts[slot] = part
    yield from (index for part in parts for index in part)

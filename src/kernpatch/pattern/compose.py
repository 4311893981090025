"""Rewriting all the matches in a document: nested ones from the inside out."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from kernpatch.model.outcome import Edit
from kernpatch.pattern.effects import side_effect
from kernpatch.pattern.errors import CannotEdit
from kernpatch.pattern.matcher import Match
from kernpatch.pattern.placing import rewrite
from kernpatch.pattern.render import Rewrite, Speller
from kernpatch.pattern.rope import edits_for, joined
from kernpatch.pattern.search import shortened
from kernpatch.pattern.template import Template, changed_counts
from kernpatch.syntax.node import Node


class Composition(Struct):
    changes: list[tuple[list[Edit], list[Match]]] = []  # edits, and the matches they serve
    conflicts: list[tuple[list[Edit], list[Match]]] = []  # their edits overlap
    refused: list[tuple[Match, str]] = []


def compose(
    template: Template, matches: Sequence[Match], *, allow_effects: bool = False, spell: Speller | None = None
) -> Composition:
    """The edits that replace each of `matches`, which lie in one document, with `template`."""
    outcome = Composition()
    done: list[Rewrite] = []  # disjoint, in source order
    effects: dict[Node, Node | None] = {}  # of the matches, once rewritten
    for match in sorted(matches, key=lambda match: (match.end, -match.start)):
        first = len(done)
        while first and done[first - 1].end > match.start:
            first -= 1
        nested, rivals = _split(match, done[first:]) if first < len(done) else ([], [])
        try:
            if not allow_effects:
                require_same_effects(template, match, effects)
            result = rewrite(template, match, nested, spell)
        except CannotEdit as error:
            outcome.refused.append((match, str(error)))
            continue
        if _changes_nothing(template, result):
            continue
        if rivals:
            outcome.conflicts += [([_whole_edit(one)], [one.match]) for one in (rivals[0], result)]
            return outcome
        done[first:] = [result]
        if not allow_effects:
            _note_effects(template, match, effects)
    for result in done:
        edits = edits_for(result.match.node.document, result.placed, result.head, result.end)
        outcome.changes += [(edits, sorted(_served(result), key=lambda match: match.start))] if edits else []
    return outcome


def _split(match: Match, inside: list[Rewrite]) -> tuple[list[Rewrite], list[Rewrite]]:
    """The rewrites that lie in `match`'s captures, and those that claim some of its own tokens."""
    holes = [span for span, token in zip(match.spans, match.form.tokens, strict=True) if span and token.hole]
    nested, rivals, stack = [], [], inside[::-1]
    while stack:
        inner = stack.pop()
        if any(start <= inner.start and inner.end <= end for start, end in holes):
            nested.append(inner)
        elif inner.match.form is not match.form and match.start <= inner.start:
            # Of two patterns in a list, the one that takes in more wins.
            stack += sorted(inner.inner, key=lambda rewrite: -rewrite.start)
        else:
            rivals.append(inner)
    return nested, rivals


def require_same_effects(template: Template | None, match: Match, known: dict[Node, Node | None]) -> None:
    """Refuse to evaluate a capture with side effects more or less often. No template drops them all."""
    form = template.form_for(match.form, match.node) if template else None
    for name, verb in changed_counts(match.form, form).items():
        _require_pure(match, name, f"the {'template' if template else 'deletion'} {verb}", known)


def require_repeatable(template: Template, match: Match, holder: Node) -> None:
    """Refuse to insert code beside `holder` that evaluates a capture with side effects again, or unguarded."""
    for name in changed_counts(None, template.form("statements")):
        _require_pure(match, name, "the inserted code repeats", {})
        if _is_guarded(match.node, holder):
            raise CannotEdit(f"it runs only under a condition, and the inserted `${name}` would always run")


def _is_guarded(node: Node, holder: Node) -> bool:
    while node is not holder and (parent := node.parent) is not None:
        if parent.kind in ("conditional_expression", "IfExp") and node.role not in ("condition", "test"):
            return True
        short = parent.kind in ("binary_expression", "BooleanOperation") and node.role == "right"
        if short and parent.parts[1].text in ("&&", "||", "and", "or"):
            return True
        node = parent
    return False


def _require_pure(match: Match, name: str, deed: str, known: dict[Node, Node | None]) -> None:
    for node in match[name].nodes:
        if (effect := side_effect(node, known)) is not None:
            hole = "$_" if name.startswith("_") else f"${name}"
            what = " is a macro parameter, which" if effect.kind == "identifier" else ""
            raise CannotEdit(
                f"{deed} `{hole}`, and `{shortened(effect.text)}`{what} may have side effects; "
                "`allow_side_effects: true` accepts that"
            )


def _note_effects(template: Template, match: Match, known: dict[Node, Node | None]) -> None:
    form = template.form_for(match.form, match.node)
    if changed_counts(match.form, form) and len(match.nodes) == 1:
        own = match.node if any(side_effect(shape.node) for shape in form.shapes) else None
        captured = (side_effect(node, known) for name in set(template.names) for node in match[name].nodes)
        known[match.node] = own or next(filter(None, captured), None)


def _changes_nothing(template: Template, result: Rewrite) -> bool:
    """Whether it only copies its match, leaving aside the rewrites inside it."""
    document = result.match.node.document
    if not result.all_kept:
        return False
    if result.inner:
        result = rewrite(template, result.match, [])
    return joined(document, result.placed) == document.source.data[result.head : result.end]


def _whole_edit(result: Rewrite) -> Edit:
    document = result.match.node.document
    return Edit(document.path, result.head, result.end, joined(document, result.placed))


def _served(result: Rewrite) -> Iterator[Match]:
    stack = [result]
    while stack:
        yield (one := stack.pop()).match
        stack += one.inner

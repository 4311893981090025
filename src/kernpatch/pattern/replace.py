"""Replacing one node or match, for codemods."""

from functools import lru_cache

from kernpatch.model.outcome import Edit
from kernpatch.model.source import Language
from kernpatch.pattern.compose import compose
from kernpatch.pattern.delete import delete
from kernpatch.pattern.errors import CannotEdit, PatternError
from kernpatch.pattern.forms import Form, Shape, Token
from kernpatch.pattern.holes import Hole
from kernpatch.pattern.matcher import Capture, Match
from kernpatch.pattern.statements import is_statement
from kernpatch.pattern.template import Template
from kernpatch.pattern.view import core
from kernpatch.syntax.node import Node


def replace(target: Node | Match, text: str) -> list[Edit]:
    """Edits that put `text` in the place of `target`, with the parentheses or braces that the place needs.

    For a `Match`, `text` is a template: `$X` is filled in, in parentheses if it needs them. Raises `CannotEdit`.
    """
    if not text.strip():
        return delete(*(target.nodes if isinstance(target, Match) else [target]))
    match = target if isinstance(target, Match) else _match_of(target)
    template = _template(match.node.document.language, text if match is target else text.replace("$", "\\$"))
    try:
        outcome = compose(template, [match], allow_effects=match is not target)
    except PatternError as error:
        raise CannotEdit(str(error)) from None
    if outcome.refused:
        raise CannotEdit(outcome.refused[0][1])
    return [edit for edits, _ in outcome.changes for edit in edits]


@lru_cache(maxsize=256)
def _template(language: Language, text: str) -> Template:
    return Template(language, text)


def _match_of(node: Node) -> Match:
    hole, statement = Hole("_1", False, 0, 0), is_statement(node)
    node = node if statement else core(node)
    form = Form("statements" if statement else "expression", [Shape("$", node, token=0, hole=hole)])
    form.tokens.append(Token("$_", "", node, hole))
    capture = Capture(node.document, node.start, node.end, (node,))
    return Match((node,), node.start, node.end, {hole.name: capture}, form, [(node.start, node.end)])

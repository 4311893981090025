"""Templates, and which of their tokens are the pattern's own tokens, kept."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice

from msgspec import Struct

from kernpatch.model.source import Language
from kernpatch.pattern.errors import PatternError
from kernpatch.pattern.forms import LANGUAGE_NAMES, MAX_LENGTH, Form, Place, Shape, Token, each_form
from kernpatch.pattern.holes import PLACEHOLDER, names_in, with_placeholders
from kernpatch.pattern.layout import code_of, indent_step, tidy
from kernpatch.pattern.matcher import Match
from kernpatch.pattern.search import Pattern, shortened
from kernpatch.pattern.statements import as_statement, is_statement, neighbours
from kernpatch.syntax.node import Node

_QUALIFIERS = re.compile(r"""(?:[\w\s"*&]++(?:\((?:[^()]|\([^()]*\))*\))?)+""")
_NOT_RUN_HERE = (
    "sizeof_expression",
    "alignof_expression",
    "decltype",
    "function_definition",
    "function_item",
    "FunctionDef",
)


class Step(Struct):
    """One token of the output."""

    token: Token
    gap: str
    origin: int | None = None  # the index, among the matched tokens, of the same token
    slot: int | None = None  # the same, or that of the token whose place it takes


class Template:
    """Code in which `$X` stands for a capture. Raises `PatternError`."""

    def __init__(self, language: Language, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise PatternError(f"it is longer than the limit of {MAX_LENGTH} characters")
        self.language = language
        self.text = tidy(text)
        self.names = names_in(text)
        self.indent_step = indent_step(self.text)
        self._forms: dict[Place, Form | None] = {}
        self._plans: dict[object, list[Step]] = {}
        self._patterns: dict[Form, Pattern] = {}
        self._repeats: dict[tuple[Form, Form], tuple[bool, bool]] = {}

    def form(self, place: Place) -> Form | None:
        if place not in self._forms:
            forms = each_form(self.language, self.text, place)
            also = "expression" if self.language == "python" and place == "statements" else place
            self._forms[place] = next((form for form in forms if form.place in (place, also)), None)
            if place == "statements" and not code_of(self.language, self.text):
                self._forms[place] = Form(place, tail=with_placeholders(self.text))  # only a comment
        return self._forms[place]

    def form_for(self, pattern: Form, node: Node) -> Form:
        """The reading of this template that suits a match of `pattern` at `node`."""
        if pattern.place == "expression" and (found := self.form("expression")):
            return found
        places: Sequence[Place] = ("item", "expression", "statements")
        if pattern.place == "statements" or (pattern.place == "expression" and as_statement(node)):
            places = ("statements", "item")
        for place in places:
            if found := self.form(place):
                return found
        if len(pattern.tokens) == 1 and not self.names and _QUALIFIERS.fullmatch(self.text):
            return self._verbatim(pattern.tokens[0].node)  # a keyword becomes `static inline`, say
        raise PatternError(f"`{shortened(self.text)}` does not parse as {LANGUAGE_NAMES[self.language]}")

    def _verbatim(self, node: Node) -> Form:
        self._forms["item"] = form = Form("item", tokens=[Token(with_placeholders(self.text), "", node)])
        return form

    def as_pattern(self, form: Form) -> Pattern | None:
        """The pattern that this template's results match. None if it would match any code."""
        if all(shape.hole for shape in form.shapes):
            return None
        if form not in self._patterns:
            self._patterns[form] = Pattern(self.language, self.text, [form])
        return self._patterns[form]

    def plan(self, form: Form, matched: Sequence[Token], empty: frozenset[str] = frozenset()) -> list[Step]:
        """The tokens to put out, paired with those of the `matched` tokens that they keep or replace.

        `empty` names the holes that stand for nothing.
        """
        key = (form, empty, *matched)
        if key not in self._plans:
            self._plans[key] = steps = _without_empty(form, empty)
            _align(steps, matched)
        return self._plans[key]

    def is_applied(self, pattern: Pattern, match: Match) -> bool:
        """Whether `match` is itself part of this template's result, as `f(x)` is in `CHECK(f(x))`."""
        form = self.form_for(match.form, match.node)
        if not form.shapes or (form.place != "expression" and len(match.form.tokens) == 1 and not self.names):
            return self._surrounds(match)
        own = self.as_pattern(form)
        if own is None:
            return False
        if (match.form, form) not in self._repeats:
            within = any(pattern.matches(shape.node) for shape in form.shapes)
            self._repeats[match.form, form] = within, own.match(match.form.shapes[0].node) is not None
        within, matches_every_site = self._repeats[match.form, form]
        if not within:
            return False
        bare = match.form.shapes[0].hole is not None and len(match.form.tokens) == 1
        for outer in islice(_self_and_ancestors(match.node), 2 * form.depth + 4):
            earlier = neighbours(outer, -1) if len(form.shapes) > 1 and is_statement(outer) else iter(())
            for first in (outer, *islice(earlier, _reach(form.shapes))):
                found = own.match(first, loose=True)
                if found is None or found.start > match.start or found.end < match.end:
                    continue
                if matches_every_site and (found.start, found.end) == (match.start, match.end):
                    continue  # swapping two arguments looks the same before and after
                holes = (span for span, t in zip(found.spans, form.tokens, strict=True) if span and t.hole)
                holder = next((s for s in holes if s[0] <= match.start and match.end <= s[1]), None)
                if holder is None or (bare and holder == (match.start, match.end)):
                    return True
        return False

    def computes_within(self, match: Match) -> bool:
        """Whether it only puts an operator beside a capture, as `f($X * 2)` does. Any code may look like that."""
        form = self.form_for(match.form, match.node)
        owners = (token.node.parent for token in form.tokens if token.hole)
        return [shape.kind for shape in form.shapes] == [shape.kind for shape in match.form.shapes] and any(
            owner is not None and owner.kind in ("binary_expression", "BinaryOperation") for owner in owners
        )

    def _surrounds(self, match: Match) -> bool:
        document, word = match.node.document, match.text
        head, found, tail = self.text.partition(word)
        reach = 4 * len(self.text)
        before = "".join(document.text(max(match.start - reach, 0), match.start).split())
        after = "".join(document.text(match.end, match.end + reach).split())
        return (
            bool(found) and before.endswith("".join(head.split())) and after.startswith("".join(tail.split()))
        )


@lru_cache(maxsize=256)
def changed_counts(pattern: Form | None, template: Form | None) -> dict[str, str]:
    """The captures that would be evaluated more or less often than before: "repeats" or "drops", by name."""
    before, after = _evaluations(pattern), _evaluations(template)
    changed = (name for name in before | after if before[name] != after[name])
    return {name: "repeats" if after[name] > before[name] else "drops" for name in changed}


def _self_and_ancestors(node: Node) -> Iterator[Node]:
    yield node
    yield from node.ancestors()


def _reach(shapes: Sequence[Shape]) -> int:
    return 200 if any(shape.hole and shape.hole.many for shape in shapes) else len(shapes)


def _evaluations(form: Form | None) -> Counter[str]:
    counts: Counter[str] = Counter()
    if form is None:
        return counts
    start = form.shapes[0].node.start if form.shapes else 0
    for token in form.tokens:
        if token.hole and not any(
            a.kind in _NOT_RUN_HERE and a.start >= start for a in token.node.ancestors()
        ):
            counts[token.hole.name] += 1
    return counts


def _without_empty(form: Form, empty: frozenset[str]) -> list[Step]:
    """The template's tokens without the `$$$` holes that stand for nothing, and without their commas."""
    steps: list[Step] = []
    gap: str | None = None
    tokens = iter(enumerate(form.tokens))
    for index, token in tokens:
        if token.hole is None or token.hole.name not in empty or _needs_filler(token):
            steps.append(Step(token, token.gap if gap is None else gap))
            gap = None
        elif steps and steps[-1].token.text == ",":
            steps.pop()
        elif index + 1 < len(form.tokens) and form.tokens[index + 1].text == ",":
            next(tokens)
            gap = token.gap if gap is None else gap
        elif not steps or steps[-1].token.text == ":":
            gap = token.gap if gap is None else gap
        elif index + 1 < len(form.tokens) and not token.statement and "," in form.tokens[index + 1].gap:
            gap = ""
    return steps


def _needs_filler(token: Token) -> bool:
    """An empty hole that is a whole Python block, or the unbraced body of an `if`."""
    statement = as_statement(token.node) if token.statement else None
    if statement is None or statement.parent is None:
        return False
    alone = not any(next(neighbours(statement, step), None) for step in (1, -1))
    if statement.document.language == "python":
        return alone
    return statement.parent.kind.endswith(("_clause", "_loop")) or statement.role in ("body", "consequence")


def _align(steps: list[Step], matched: Sequence[Token]) -> None:
    from difflib import SequenceMatcher

    def key(token: Token) -> str:
        return PLACEHOLDER.sub(r"$\g<name>", token.text) if token.hole is None else f"${token.hole.name}"

    old, new = [key(token) for token in matched], [key(step.token) for step in steps]
    pairs = zip(old, new, strict=False)
    if len(old) == len(new) and all(a == b or not {a[0], b[0]} & set("()[]{},;") for a, b in pairs):
        blocks = [("replace", 0, len(old), 0, len(new))]
    else:
        blocks = list(SequenceMatcher(None, old, new, autojunk=False).get_opcodes())
    for _, old_start, old_end, new_start, new_end in blocks:
        if old_end - old_start == new_end - new_start:
            for index, step in enumerate(steps[new_start:new_end], old_start):
                step.slot = index
                step.origin = index if old[index] == key(step.token) else None

"""What a pattern step does to its matches: replace them, delete them or insert beside them."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Sequence

from msgspec import Struct

from kernpatch.model.outcome import Edit
from kernpatch.pattern.compose import compose, require_repeatable, require_same_effects
from kernpatch.pattern.delete import deletable, delete
from kernpatch.pattern.errors import CannotEdit, PatternError
from kernpatch.pattern.fill import fill_code
from kernpatch.pattern.forms import LANGUAGE_NAMES
from kernpatch.pattern.insert import already_beside, holder_of, insert_beside, is_decoration
from kernpatch.pattern.matcher import Match
from kernpatch.pattern.render import Speller
from kernpatch.pattern.search import Pattern, shortened
from kernpatch.pattern.statements import block_of, is_statement, neighbours
from kernpatch.pattern.template import Template
from kernpatch.steps.schema import PatternKeys
from kernpatch.syntax.node import Node

Found = Sequence[tuple[Pattern, Match]]


class Result(Struct):
    changes: list[tuple[list[Edit], list[Match]]] = []  # in source order
    refused: list[tuple[Match, str]] = []
    present: list[Match] = []
    doubtful: list[Match] = []  # in the template's form, perhaps by chance


class Action(ABC):
    summary: str  # what a report says about each site
    deletes = False
    results: Sequence[Pattern] = ()  # what finished sites look like, if they need not match the pattern

    def __init__(self, keys: PatternKeys, spell: Speller | None) -> None:
        self.once = keys.once
        self.allow_effects = keys.allow_side_effects
        self.spell = spell

    @abstractmethod
    def apply(self, found: Found) -> Result: ...


class Replace(Action):
    def __init__(
        self, keys: PatternKeys, spell: Speller | None, patterns: Sequence[Pattern], template: Template
    ) -> None:
        super().__init__(keys, spell)
        self.template = template
        self.summary = f"replace with `{shortened(template.text)}`"
        firsts = [pattern.forms[0] for pattern in patterns]
        forms = dict.fromkeys(template.form_for(form, form.shapes[0].node) for form in firsts)
        if any(form.place == "item" for pattern in patterns for form in pattern.forms[1:]):
            forms |= dict.fromkeys(
                filter(None, [template.form("item")])
            )  # a parameter as well as a declaration
        self.results = [own for form in forms if (own := template.as_pattern(form))]
        self.deletes = not self.results

    def apply(self, found: Found) -> Result:
        matches, doubtful = [], []
        for pattern, match in found:
            if self.once or not self.template.is_applied(pattern, match):
                matches.append(match)
            elif self.template.computes_within(match):
                doubtful.append(match)
        done = compose(self.template, matches, allow_effects=self.allow_effects, spell=self.spell)
        return Result(done.conflicts or done.changes, done.refused, doubtful=doubtful)


class Delete(Action):
    summary = "delete"
    deletes = True

    def apply(self, found: Found) -> Result:
        result = Result()
        groups: list[tuple[list[Node], list[Match]]] = []
        for _, match in found:
            try:
                if not self.allow_effects:
                    require_same_effects(None, match, {})
                nodes = [deletable(node) for node in match.nodes if node.kind != ","]
            except CannotEdit as error:
                result.refused.append((match, str(error)))
                continue
            if groups and _are_together(groups[-1][0][-1], nodes[0]):
                groups[-1][0].extend(node for node in nodes if node.end > groups[-1][0][-1].end)
                groups[-1][1].append(match)
            else:
                groups.append((nodes, [match]))
        for nodes, matches in groups:
            try:
                result.changes.append((delete(*nodes), matches))
            except CannotEdit as error:
                result.refused += ((match, str(error)) for match in matches)
        return result


def _are_together(first: Node, second: Node) -> bool:
    """Whether deleting one bears on how the other goes: they share a comma or a line, or may empty a block."""
    data = first.document.source.data
    if second.start < first.end or data.find(b"\n", first.end, second.start) < 0:
        return True
    if not is_statement(first):
        return first.parent is second.parent
    block = block_of(first)
    needs_one = block is not None and block.kind in ("IndentedBlock", "case_statement", "macro_body")
    return needs_one and next(neighbours(first, 1), None) is second


class Insert(Action):
    def __init__(
        self, keys: PatternKeys, spell: Speller | None, before: Template | None, after: Template | None
    ) -> None:
        super().__init__(keys, spell)
        self.sides = [(template, template is after) for template in (before, after) if template]
        self.summary = " and ".join(
            f"insert `{shortened(t.text)}` {'after' if a else 'before'}" for t, a in self.sides
        )

    def apply(self, found: Found) -> Result:
        result = Result()
        wanted: list[tuple[Match, list[tuple[Node, bool, str]]]] = []
        for _, match in found:
            try:
                wanted.append((match, list(self._insertions(match))))
            except CannotEdit as error:
                result.refused.append((match, str(error)))
        texts: dict[tuple[Node, bool], dict[str, None]] = {}
        for _, insertions in wanted:
            for holder, after, text in insertions:
                texts.setdefault((holder, after), {})[text] = None
        code = {place: "\n".join(lines) for place, lines in texts.items()}
        done = {} if self.once else {p: s for p in code if (s := already_beside(p[0], code[p], after=p[1]))}
        inserted = sorted(done.values())
        groups: dict[Node, tuple[dict[tuple[Node, bool], str], list[Match]]] = {}
        for match, insertions in wanted:
            index = bisect_right(inserted, (match.start, float("inf"))) - 1
            if index >= 0 and match.end <= inserted[index][1]:
                continue  # this is what an earlier run inserted
            missing = {
                (holder, after): code[holder, after]
                for holder, after, _ in insertions
                if (holder, after) not in done
            }
            if missing:
                places, matches = groups.setdefault(insertions[0][0], ({}, []))
                places |= missing
                matches.append(match)
            else:
                result.present.append(match)
        self._edit(groups, result)
        return result

    def can_fill(self, match: Match) -> bool:
        return all(name in match.captures for template, _ in self.sides for name in template.names)

    def _insertions(self, match: Match) -> Iterator[tuple[Node, bool, str]]:
        for template, after in self.sides:
            holder = holder_of(match.nodes[-1 if after else 0], after=after)
            if not self.allow_effects:
                require_repeatable(template, match, holder)
            plain = not template.names and self.spell is None
            yield (
                holder,
                after,
                template.text.replace("\\$", "$") if plain else fill_code(template, match, self.spell),
            )

    def _edit(
        self, groups: dict[Node, tuple[dict[tuple[Node, bool], str], list[Match]]], result: Result
    ) -> None:
        taken: set[tuple[Node, bool]] = set()
        # Inner statements first, so that text put after both ends up in that order.
        for first in sorted(groups, key=lambda node: (node.end, -node.start)):
            places, matches = groups[first]
            places = {place: text for place, text in places.items() if place not in taken}
            taken |= set(places)
            try:
                holders = dict.fromkeys(holder for holder, _ in places)
                edits = [
                    e
                    for h in holders
                    for e in insert_beside(h, places.get((h, False)), places.get((h, True)))
                ]
            except CannotEdit as error:
                result.refused += ((match, str(error)) for match in matches)
            else:
                result.changes.append((edits, matches))


def check_insertion(template: Template) -> Template:
    if not template.text:
        raise PatternError("there is nothing to insert")
    if template.form("statements") is None and not is_decoration(template.language, template.text):
        raise PatternError(
            f"`{shortened(template.text)}` does not parse as {LANGUAGE_NAMES[template.language]} statements"
        )
    return template

"""What differs between two versions of a unit. Tokens are compared after preprocessing, so comments and
layout are no change, and a changed macro shows where it is used."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from itertools import chain, groupby
from typing import TypeVar

from kernpatch.preprocess.includes import File
from kernpatch.preprocess.tokens import Line, Token, Tokens, text_at, words
from kernpatch.validate.cuda.configurations import live_rows
from kernpatch.validate.cuda.source.declarations import Declaration, declarations
from kernpatch.validate.cuda.source.unit import Cut, Unit

T = TypeVar("T")
_ENDS = (";", "{", "}")
_MOST_TOKENS = 2000  # of a hunk that is compared token by token


def hunks(old: Sequence[T], new: Sequence[T]) -> Iterator[tuple[int, int, int, int]]:
    """The ranges of `old` and `new` that differ."""
    shorter = min(len(old), len(new))
    start = next((at for at in range(shorter) if old[at] != new[at]), shorter)
    tail = next((at for at in range(shorter - start) if old[-1 - at] != new[-1 - at]), shorter - start)
    middle = old[start : len(old) - tail], new[start : len(new) - tail]
    for kind, *bounds in SequenceMatcher(None, *middle, autojunk=len(middle[1]) > _MOST_TOKENS).get_opcodes():
        if kind != "equal":
            a, b, c, d = (start + bound for bound in bounds)
            yield a, b, c, d


def changed_tokens(old: Tokens, new: Tokens) -> tuple[set[int], set[int]]:
    """The positions in `old` of code that is gone with nothing in its place, and those that are new in `new`."""
    (old_lines, old_starts), (new_lines, new_starts) = _by_line(old), _by_line(new)
    gone: set[int] = set()
    come: set[int] = set()
    for a, b, c, d in hunks(old_lines, new_lines):
        i, j, k, m = old_starts[a], old_starts[b], new_starts[c], new_starts[d]
        if b == a or d == c or max(j - i, m - k) > _MOST_TOKENS:
            gone.update(range(i, j))
            come.update(range(k, m))
            continue
        for e, f, g, h in hunks(words(old[i:j]), words(new[k:m])):
            removed = words(old[i + e : i + f])
            if removed.count(";") > words(new[k + g : k + h]).count(";"):
                gone.update(range(i + e, i + f))
                come.update(range(k + g, k + h))
            else:  # what is cut from a statement changes that statement
                come.update(range(k + g, k + h) or [min(k + g, m - 1)])
    return gone, come


def edited(old: Tokens, new: Tokens) -> tuple[dict[Line, tuple[str, ...]], dict[Line, tuple[str, ...]]]:
    """For each version, the lines of the statements that differ, with their words."""
    (old_lines, old_starts), (new_lines, new_starts) = _by_line(old), _by_line(new)
    gone: dict[Line, tuple[str, ...]] = {}
    come: dict[Line, tuple[str, ...]] = {}
    for a, b, c, d in hunks(old_lines, new_lines):
        for tokens, start, end, found in (
            (old, old_starts[a], old_starts[b], gone),
            (new, new_starts[c], new_starts[d], come),
        ):
            while 0 < start < end and tokens[start - 1].text not in _ENDS:
                start -= 1
            while start < end < len(tokens) and tokens[end - 1].text not in _ENDS:
                end += 1
            for place, line in groupby(tokens[start:end], key=lambda token: token.place):
                found[place] = (*found.get(place, ()), *words(list(line)))
    return gone, come


def _by_line(tokens: Tokens) -> tuple[list[tuple[str, ...]], list[int]]:
    lines = [
        tuple(token.text for token in line) for _, line in groupby(tokens, key=lambda token: token.place)
    ]
    starts = [0]
    for line in lines:
        starts.append(starts[-1] + len(line))
    return lines, starts


@dataclass(frozen=True)
class Side:
    """One version of a unit, seen against the other."""

    unit: Unit
    other: Unit | None
    is_after: bool

    @cached_property
    def differing(self) -> dict[int, Declaration]:
        """The declarations that the other version does not have, by where they start."""
        there = {(d.scope, d.words) for d in self.other.index.all} if self.other else set()
        return {d.start: d for d in self.unit.index.all if (d.scope, d.words) not in there}

    @cached_property
    def differs_on_the_host(self) -> bool:
        """Whether any of those is more than a function for the GPU, so that a launch may depend on it."""
        return not all(
            it.kind == "function" and it.on_device and not {"__host__", "constexpr"}.intersection(it.head)
            for it in self.differing.values()
        )

    def changed(
        self, declaration: Declaration, opposite: "Side | None", whole: bool = False, alias: str | None = None
    ) -> set[int]:
        """The positions in a declaration, as it is cut or `whole`, that this side answers for.

        `alias` is its name in the other version, if it was renamed.
        """
        if declaration.start not in self.differing or declaration.kind in ("using", "pragma"):
            return set()
        mine, name = declaration.tokens, alias or declaration.name
        rivals = [d for d in opposite.differing.values() if d.name == name] if opposite else []
        if opposite is None or not rivals:
            # Whatever used a declaration that is gone has changed too, and answers for it.
            return set(range(len(mine))) if self.is_after else set()
        texts = words(mine)
        rival = max(rivals, key=lambda d: SequenceMatcher(None, texts, words(d.tokens)).quick_ratio())
        theirs = (rival if whole else opposite.unit.cut_form(rival)).tokens
        return changed_tokens(theirs, mine)[1] if self.is_after else changed_tokens(mine, theirs)[0]


@dataclass(frozen=True)
class Skipped:
    """A changed line in an `#if` arm that is not taken."""

    line: Line
    guard: Token
    arm: Tokens
    names: frozenset[str]  # the macros and declarations in that arm that hold the line

    def concerns(self, unit: Unit, cut: Cut) -> bool:
        if any(holds(declaration, self.line) for declaration in cut.own):
            return True
        macros = {macro.name.text for declaration in cut.own for macro in unit.macros_in(declaration)}
        return not self.names.isdisjoint(macros | {name for d in cut.own for name in d.names})


def hollowed(unit: Unit, cut: Cut, names: Container[str]) -> Iterator[Line]:
    """The code that an `#if` takes out of those of these functions that it leaves empty.

    A call of one that comes or goes changes no PTX here, but does in another build.
    """
    for it in cut.own:
        if it.name in names and it.body_at is not None and words(it.tokens[it.body_at :]) == ("{", "}"):
            rows = (row for arm in unit.preprocessed.arms.values() for row in arm if row[0].text != "#")
            yield from (row[0].place for row in rows if holds(it, row[0].place))


def holds(declaration: Declaration, line: Line) -> bool:
    return declaration.tokens[0].place <= line <= declaration.tokens[-1].place


def changed_lines(old: Sequence[File], new: Sequence[File]) -> tuple[list[Tokens], list[Tokens]]:
    """The lines of a file that were only removed, and those that are new, before preprocessing."""
    gone: list[Tokens] = []
    come: list[Tokens] = []
    # Statements come first, since a change of layout moves the ends of lines.
    then, now = ([*_statements(row for it in files for row in live_rows(it))] for files in (old, new))
    for i, j, k, m in hunks(*([words([*chain(*rows)]) for rows in side] for side in (then, now))):
        before, after = [*chain(*then[i:j])], [*chain(*now[k:m])]
        for a, b, c, d in hunks([*map(words, before)], [*map(words, after)]):
            if words([*chain(*before[a:b])]) != words([*chain(*after[c:d])]):
                gone += before[a:b] if all(map(_is_conditional, after[c:d])) else []
                come += after[c:d]
    return gone, come


def _statements(rows: Iterable[Tokens]) -> Iterator[list[Tokens]]:
    """The directives, and the code between `;`, `{` and `}`. Each is given as its parts of lines."""
    parts: list[Tokens] = []
    for row in rows:
        if row[0].text == "#":
            yield from filter(None, (parts, [row]))
            parts = []
            continue
        start = 0
        for end in (at + 1 for at, it in enumerate(row) if it.text in _ENDS):
            yield [*parts, row[start:end]]
            parts, start = [], end
        parts += filter(None, [row[start:]])
    yield from filter(None, [parts])


def _is_conditional(line: Tokens) -> bool:
    return line[0].text == "#" and text_at(line, 1).startswith(("if", "el", "endif"))


def skipped(unit: Unit, lines: Sequence[Tokens]) -> list[Skipped]:
    """Those of `lines` that the preprocessor left out of the unit."""
    found = []
    arms: dict[Line, tuple[Tokens, list[Declaration]]] = {}
    for line in lines:
        if guard := unit.preprocessed.inactive.get(line[0].place):
            if guard.place not in arms:
                arm = unit.preprocessed.arms[guard.place]
                code = [token for row in arm if row[0].text != "#" for token in row]
                arms[guard.place] = [token for row in arm for token in row], list(declarations(code))
            tokens, declared = arms[guard.place]
            names = {name for d in declared if holds(d, line[0].place) for name in d.names}
            if text_at(line, 1) == "define":
                names = {text_at(line, 2)}
            found.append(Skipped(line[0].place, guard, tokens, frozenset(names)))
    return found

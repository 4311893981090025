"""Whether changed code is compiled into a kernel, and which lines show that it ran.

Line information alone cannot tell: `float sum = 0;` has no instruction, and neither has a discarded branch.
Where that is in doubt, the kernel is compiled once more with a mark before each changed statement.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from kernpatch.validate.build import ptx
from kernpatch.validate.build.compile import Compiler
from kernpatch.validate.build.source.declarations import Declaration, declared_name, declared_names
from kernpatch.validate.build.source.tokens import (
    PRAGMA,
    Tokens,
    closing,
    lex,
    opening,
    statements,
    text_at,
    words,
)
from kernpatch.validate.build.source.unit import Cut
from kernpatch.validate.build.types import Binary, BuildError, Line

_TELLING = 40  # tokens, which tell apart the statements on one line
_HEADS = ("if", "for", "while", "switch", PRAGMA)
_NO_DECLARATION = (*_HEADS, "return", "else", "case", "goto", "delete", "do", "}")


@dataclass(frozen=True)
class _Part:
    """A function, or a declaration that makes no code, at any depth of classes."""

    top: Declaration
    offset: int  # of its tokens in those of `top`
    declaration: Declaration

    @property
    def tokens(self) -> Tokens:
        return self.declaration.tokens

    @property
    def runs(self) -> bool:
        function = self.declaration
        return (
            function.kind == "function" and function.body_at is not None and "constexpr" not in function.head
        )

    def in_members(self, at: int) -> bool:
        """Whether `at` belongs to one of the members, which are parts of their own."""
        found = self.declaration
        return found.kind == "type" and "enum" not in found.head and at > (found.body_at or 0)

    @cached_property
    def spans(self) -> list[tuple[int, int]]:
        return list(statements(self.tokens, (self.declaration.body_at or 0) + 1))

    def statement(self, at: int) -> "_Statement":
        """The statement that holds `at`, without the `if (...)` before it. The head stands for the function."""
        body = self.declaration.body_at or 0
        if at <= body or not self.spans:
            return self.entry
        start, end = self.spans[max(bisect_right(self.spans, at, key=lambda span: span[0]) - 1, 0)]
        place = start
        while place < end - 1:
            text = self.tokens[place].text
            if text in _HEADS:
                after = closing(self.tokens, place + 1 + (text_at(self.tokens, place + 1) == "constexpr")) + 1
            elif text in ("case", "default"):
                after = next((i for i in range(place, end) if self.tokens[i].text == ":"), place) + 1
            elif text == "else":
                after = place + 1
            else:
                break
            if at < after and text in _HEADS:
                return _Statement(self, start, after)
            place = after
            start = start if text == PRAGMA else place
        return _Statement(self, min(start, end - 1), end)

    @property
    def entry(self) -> "_Statement":
        body = (self.declaration.body_at or 0) + 1
        return _Statement(self, body, body)


@dataclass(frozen=True)
class _Statement:
    part: _Part
    start: int
    end: int

    @property
    def tokens(self) -> Tokens:
        return self.part.tokens[self.start : self.end]


Site = tuple[Line, tuple[str, ...]]  # a line, and the words of one of the statements on it


@dataclass(frozen=True)
class Finding:
    site: Site
    evidence: frozenset[Line] | None  # None if the line is not compiled into the kernel
    unused: bool  # nor is anything else of its function

    @property
    def line(self) -> Line:
        return self.site[0]


def _parts(top: Declaration, declaration: Declaration, offset: int) -> Iterator[_Part]:
    yield _Part(top, offset, declaration)
    for member in declaration.members():
        yield from _parts(top, member, offset + (declaration.body_at or 0) + 1 + member.start)


class Evidence:
    def __init__(self, compiler: Compiler, cut: Cut, binary: Binary) -> None:
        self._compiler = replace(compiler, machine_code=False)
        self._cut = cut
        self._compiled = ptx.places(binary)
        self._parts = [part for top in cut.own for part in _parts(top, top, 0)]

    def findings(self, changed: Mapping[Declaration, set[int]], same_code: bool) -> list[Finding]:
        """One for each changed statement on each line. `same_code` says that the change left the PTX as it was."""
        sites: dict[tuple[Line, Declaration, _Statement | _Part], set[_Statement]] = {}
        for top, positions in changed.items():
            parts = [part for part in self._parts if part.top is top]
            for at in sorted(positions):
                part = next(p for p in reversed(parts) if p.offset <= at < p.offset + len(p.tokens))
                statement = part.statement(at - part.offset) if part.runs else None
                key = top.tokens[at].place, top, statement or part
                if key not in sites:
                    sites[key] = {statement} if statement else self._uses(part, set())
        wanted = {found for site in sites.values() for s in site for found in (s, s.part.entry)}
        doubtful = [s for s in wanted if same_code or not self._plainly_compiled(s)]
        live = wanted - set(doubtful) | self._marked(doubtful, same_code)
        findings = []
        for (line, top, holder), site in sites.items():
            shown = frozenset(
                place for statement in site & live for place in self._shown_by(statement, set())
            )
            # Where the code did change, a declaration that nothing is seen to use may still be the cause.
            compiled = bool(site & live) or not (site or same_code)
            unused = not compiled and live.isdisjoint(s.part.entry for s in site) and not top.is_kernel
            findings.append(
                Finding(
                    (line, words(holder.tokens[:_TELLING])),
                    (frozenset([line]) & shown or shown) if compiled else None,
                    unused,
                )
            )
        return findings

    def _code(self, tokens: Tokens) -> set[Line]:
        return {token.place for token in tokens} & self._compiled

    def _plainly_compiled(self, statement: _Statement) -> bool:
        tokens = statement.part.tokens
        if statement.start == statement.end:
            return bool(self._code(tokens))
        if tokens[statement.start - 1].text not in (";", "{", "}"):
            return False  # the code on its line may be that of its `if`
        block = opening(tokens, statement.start)
        head = tokens[block].place
        return bool(self._code(tokens[block : closing(tokens, block)]) - {head})

    def _uses(self, part: _Part, seen: set[_Part]) -> set[_Statement]:
        """The statements that use a declaration, directly or through other declarations."""
        seen.add(part)
        names = set(part.declaration.names or part.top.names)
        found: set[_Statement] = set()
        if not names.isdisjoint(words(self._cut.expression)):
            found.update(p.entry for p in self._parts if p.declaration is self._cut.kernel)
        for user in self._parts:
            places = [at for at, token in enumerate(user.tokens) if token.text in names]
            if places and user is not part and user.runs:
                found.update(map(user.statement, places))
            elif places and user not in seen and not user.in_members(places[0]):
                found |= self._uses(user, seen)
        if not found and part.declaration.kind == "variable" and part.declaration is not part.top:
            # A field that nothing names still takes room.
            found = self._uses(next(p for p in self._parts if p.declaration is part.top), seen)
        return found

    def _shown_by(self, statement: _Statement, seen: set[_Statement]) -> set[Line]:
        """The statement's own lines, else those that use what it declares, else those of its block."""
        seen.add(statement)
        if own := self._code(statement.tokens) or self._readers(statement):
            return own
        tokens, at = statement.part.tokens, statement.start
        while (at := opening(tokens, at)) >= 0:
            head = next((start for start, end in statement.part.spans if end == at + 1), 0)
            end = closing(tokens, at)
            if around := self._code(tokens[at + 1 : end]) or self._code(tokens[head : end + 1]):
                return around
        callers = self._uses(statement.part, set()) - seen
        return {place for caller in callers for place in self._shown_by(caller, seen)}

    def _readers(self, statement: _Statement) -> set[Line]:
        names = _declared(statement.tokens)
        part = statement.part
        end = closing(part.tokens, opening(part.tokens, statement.start))
        lines: set[Line] = set()
        for start, stop in part.spans if names else ():
            tokens = part.tokens[start:stop]
            if statement.end <= start < end and not names.isdisjoint(words(tokens)):
                code = self._code(tokens)
                lines |= code
                names |= set() if code else _declared(tokens)
        return lines

    def _marked(self, doubtful: Sequence[_Statement], same_code: bool) -> set[_Statement]:
        """Those of the statements that the compiler keeps."""
        marks: dict[Declaration, list[tuple[int, str]]] = defaultdict(list)
        doubtful = sorted(doubtful, key=lambda s: (s.part.top.start, s.part.offset + s.start, s.end))
        for number, statement in enumerate(doubtful):
            at = _before(statement)
            call = f"kp::mark<{number}>()"
            whole = statement.part.tokens[at - 1].text in (";", "{", "}", ":")
            marks[statement.part.top].append(
                (statement.part.offset + at, f"{call};" if whole else f"if ({call}); else")
            )
        if not marks:
            return set()
        marked = []
        for declaration in self._cut.declarations:
            tokens = list(declaration.tokens)
            for at, text in sorted(marks.get(declaration, ()), reverse=True):
                tokens[at:at] = lex(text, tokens[at])
            marked.append(declaration.rewritten(tokens) if declaration in marks else declaration)
        try:
            binary = self._compiler.binary(replace(self._cut, declarations=marked))
        except BuildError:
            return {s for s in doubtful if not same_code and self._code(s.part.tokens)}
        return {doubtful[int(number)] for number in ptx.marks(binary.ptx) if number.isdigit()}


def _before(statement: _Statement) -> int:
    """Where a mark for the statement can stand."""
    tokens, at = statement.part.tokens, statement.start
    if statement.start < statement.end:
        if tokens[at].text == "}":  # nothing reaches the end of a block that returns
            return opening(tokens, at) + 1
        if tokens[at].text == "while" and text_at(tokens, (block := opening(tokens, at - 1)) - 1) == "do":
            return block + 1 if tokens[at - 1].text == "}" else at
    return at


def _declared(tokens: Tokens) -> set[str]:
    if not tokens or tokens[0].text in _NO_DECLARATION:
        return set()
    if tokens[0].text == "using":
        return {text_at(tokens, 1)}
    at = declared_name(tokens)
    plain = at is not None and all(
        token.text not in (".", "->", "+=", "-=", "*=", "/=") for token in tokens[:at]
    )
    return set(declared_names(tokens)) if plain else set()

"""Whether changed code is compiled into a kernel, and which lines show that it ran.

Line information alone cannot tell: `float sum = 0;` has no instruction, and neither has a discarded branch.
Where that is in doubt, the kernel is compiled once more with a mark before each changed statement.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import count, groupby
from operator import itemgetter

from kernpatch.preprocess.tokens import Line, Token, Tokens, closing, lex, opening, words
from kernpatch.validate.cuda import ptx
from kernpatch.validate.cuda.compile import Compiler
from kernpatch.validate.cuda.source.declarations import Declaration
from kernpatch.validate.cuda.source.headers import STAND_IN
from kernpatch.validate.cuda.source.unit import Cut
from kernpatch.validate.cuda.types import Binary, BuildError
from kernpatch.validate.select.statements import Part, Statement, declared, mark_position, parts_of

_MARKS = f"{STAND_IN}/marks"  # the file that marks seem to come from, one on each line
_TELLING = 40  # tokens, which tell apart the statements on one line
Site = tuple[Line, tuple[str, ...]]  # a line, and the words of one of the statements on it


@dataclass(frozen=True)
class Finding:
    site: Site
    evidence: frozenset[Line] | None  # None if the line is not compiled into the kernel
    unused: bool  # nor is anything else of its function

    @property
    def line(self) -> Line:
        return self.site[0]


class _Outline:
    """What the tokens of a cut tell, which is the same for many instantiations."""

    def __init__(self, own: Sequence[Declaration], named: frozenset[str]) -> None:
        """`named` are the declarations that the template arguments name."""
        self._named = named
        self._parts = [part for top in own for part in _parts(top)]
        self._mentions: dict[str, list[tuple[int, int]]] = defaultdict(list)  # the part, and the place in it
        for number, part in enumerate(self._parts):
            for at, token in enumerate(part.tokens):
                self._mentions[token.text].append((number, at))
        self.uses, self._naming = cache(self._uses), cache(self._named_by)
        self.sites = cache(self._sites)

    def _sites(self, top: Declaration, positions: frozenset[int]) -> list[tuple[Site, set[Statement]]]:
        """Each changed statement on each line, with the statements whose code would hold it."""
        found: dict[tuple[Line, Statement | Part], set[Statement]] = {}
        for at in sorted(positions):
            part = next(p for p in reversed(_parts(top)) if p.offset <= at < p.offset + len(p.tokens))
            statement = part.statement(at - part.offset) if part.runs else None
            found[top.tokens[at].place, statement or part] = {statement} if statement else self.uses(part)
        return [((line, words(holder.tokens[:_TELLING])), it) for (line, holder), it in found.items()]

    def _uses(self, part: Part) -> set[Statement]:
        """The statements that use a declaration, directly or through other declarations."""
        found: set[Statement] = set()
        seen, waiting = {part}, [part]
        while waiting:
            statements, users = self._naming(waiting.pop())
            found |= statements
            waiting += users - seen
            seen |= users
        return found

    def _named_by(self, part: Part) -> tuple[set[Statement], set[Part]]:
        """The statements and the other declarations that name it."""
        names = set(part.declaration.names or part.top.names)
        found: set[Statement] = set()
        users: set[Part] = set()
        if not names.isdisjoint(self._named):
            found.update(p.entry for p in self._parts if p.runs and p.declaration.is_kernel)
        for number, group in groupby(
            sorted(it for name in names for it in self._mentions[name]), itemgetter(0)
        ):
            user, places = self._parts[number], [at for _, at in group]
            if user is not part and user.runs:
                found.update(map(user.statement, places))
            elif user is not part and not user.in_members(places[0]):
                users.add(user)
        if not (found or users) and part.declaration.kind == "variable" and part.declaration is not part.top:
            # A field that nothing names still takes room.
            users.add(next(p for p in self._parts if p.declaration is part.top))
        return found, users


_outline = lru_cache(maxsize=16)(_Outline)


@lru_cache(maxsize=4096)
def _parts(top: Declaration) -> list[Part]:
    return list(parts_of(top, top, 0))


class Evidence:
    def __init__(self, compiler: Compiler, cut: Cut, binary: Binary) -> None:
        self._compiler = compiler
        self._cut = cut
        self._compiled = ptx.places(binary)
        own = tuple(cut.own)
        names = frozenset(name for top in own for part in _parts(top) for name in part.declaration.names)
        self._outline = _outline(own, names.intersection(words(cut.expression)))
        self._near, self._through_callers = cache(self._lines_near), cache(self._lines_of_callers)

    def findings(
        self, changed: Mapping[Declaration, frozenset[int]], same_code: bool, known: Set[Site] = frozenset()
    ) -> list[Finding]:
        """One for each changed statement on each line. `same_code` says that the PTX is as it was.

        Other kernels compile what is `known`. If that is all, it is enough that some of it has instructions.
        """
        sites = [
            (top, *it) for top, positions in changed.items() for it in self._outline.sites(top, positions)
        ]
        if same_code and all(key in known for _, key, _ in sites):
            lines = ((key, self._code([t for s in site for t in s.tokens])) for _, key, site in sites)
            if plain := [Finding(key, frozenset(code), False) for key, code in lines if code]:
                return plain
        wanted = {found for _, _, site in sites for s in site for found in (s, s.part.entry)}
        doubtful = {s for s in wanted if same_code or not self._plainly_compiled(s)}
        live = wanted - doubtful | self._kept(wanted, doubtful, same_code)
        kernels = [it for it in self._cut.own if it.is_kernel and it.body_at is not None]
        sole = kernels if len(kernels) == 1 else ()  # else each specialisation answers for itself
        findings = []
        for top, key, site in sites:
            places = (self._near(s) or self._through_callers(s.part) for s in site & live)
            shown = frozenset[Line]().union(*places)
            # Where the code did change, a declaration that nothing is seen to use may still be the cause.
            compiled = bool(site & live) or not (site or same_code)
            unused = not compiled and live.isdisjoint(s.part.entry for s in site) and top not in sole
            findings.append(Finding(key, (frozenset(key[:1]) & shown or shown) if compiled else None, unused))
        return findings

    def _code(self, tokens: Tokens) -> set[Line]:
        return {token.place for token in tokens} & self._compiled

    def _plainly_compiled(self, statement: Statement) -> bool:
        tokens = statement.part.tokens
        if statement.start == statement.end:
            return bool(self._code(tokens))
        if tokens[statement.start - 1].text not in (";", "{", "}"):
            return False  # the code on its line may be that of its `if`
        block = opening(tokens, statement.start)
        head = tokens[block].place
        return bool(self._code(tokens[block : closing(tokens, block)]) - {head})

    def _lines_near(self, statement: Statement) -> set[Line]:
        """The statement's own lines, else those that use what it declares, else those of its block."""
        if own := self._code(statement.tokens) or self._readers(statement):
            return own
        tokens, at = statement.part.tokens, statement.start
        while (at := opening(tokens, at)) >= 0:
            head = next((start for start, end in statement.part.spans if end == at + 1), 0)
            end = closing(tokens, at)
            if around := self._code(tokens[at + 1 : end]) or self._code(tokens[head : end + 1]):
                return around
        return set()

    def _lines_of_callers(self, part: Part) -> set[Line]:
        """For a function that has no instructions of its own."""
        lines: set[Line] = set()
        seen, waiting = {part}, [part]
        while waiting:
            for caller in self._outline.uses(waiting.pop()):
                lines |= (near := self._near(caller))
                if not (near or caller.part in seen):
                    seen.add(caller.part)
                    waiting.append(caller.part)
        return lines

    def _readers(self, statement: Statement) -> set[Line]:
        names = declared(statement.tokens)
        part = statement.part
        end = closing(part.tokens, opening(part.tokens, statement.start))
        lines: set[Line] = set()
        for start, stop in part.spans if names else ():
            tokens = part.tokens[start:stop]
            if statement.end <= start < end and not names.isdisjoint(words(tokens)):
                code = self._code(tokens)
                lines |= code
                names |= set() if code else declared(tokens)
        return lines

    def _kept(self, wanted: set[Statement], doubtful: set[Statement], same_code: bool) -> set[Statement]:
        """Those of the doubtful statements that the compiler keeps."""
        if not doubtful:
            return set()
        # With all of them marked, siblings have the same source, and can share a job.
        for statements in (wanted, doubtful)[wanted == doubtful :]:
            with suppress(BuildError):
                return self._marked(statements) & doubtful
        return {s for s in doubtful if not same_code and self._code(s.part.tokens)}

    def _marked(self, statements: set[Statement]) -> set[Statement]:
        places = {s: (s.part.top, s.part.offset + mark_position(s)) for s in statements}
        marks: dict[Declaration, dict[int, int]] = defaultdict(dict)
        numbers: set[int] = set()
        for top, at in sorted(set(places.values()), key=lambda it: (it[0].start, it[1], it[0].name)):
            # By its place in the unit, so that kernels mark a common function alike.
            marks[top][at] = next(it for it in count(top.start + at) if it not in numbers)
            numbers.add(marks[top][at])
        marked = [
            _with_marks(it, tuple(marks[it].items())) if it in marks else it for it in self._cut.declarations
        ]
        binary = replace(self._compiler, machine_code=False).binary(replace(self._cut, declarations=marked))
        kept = set(ptx.marks(binary.ptx))
        return {s for s, (top, at) in places.items() if str(marks[top][at]) in kept}


@lru_cache(maxsize=1024)
def _with_marks(declaration: Declaration, marks: tuple[tuple[int, int], ...]) -> Declaration:
    """`marks` are positions in order, each with its number."""
    tokens = list(declaration.tokens)
    for at, number in reversed(marks):
        call = f"_kp::mark<{number}>()"
        whole = tokens[at - 1].text in (";", "{", "}", ":")
        tokens[at:at] = lex(f"{call};" if whole else f"if ({call}); else", Token("", _MARKS, number + 1))
    return declaration.rewritten(tokens)

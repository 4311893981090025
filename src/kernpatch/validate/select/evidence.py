"""Whether changed code is compiled into a kernel, and which lines show that it ran.

Line information alone cannot tell: `float sum = 0;` has no instruction, and neither has a discarded branch.
Where that is in doubt, the kernel is compiled once more with a mark before each changed statement.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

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


class Evidence:
    def __init__(self, compiler: Compiler, cut: Cut, binary: Binary) -> None:
        self._compiler = compiler
        self._cut = cut
        self._compiled = ptx.places(binary)
        self._parts = [part for top in cut.own for part in parts_of(top, top, 0)]

    def findings(self, changed: Mapping[Declaration, set[int]], same_code: bool) -> list[Finding]:
        """One for each changed statement on each line. `same_code` says that the PTX is as it was."""
        sites: dict[tuple[Line, Declaration, Statement | Part], set[Statement]] = {}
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
            places = (self._shown_by(s, set()) for s in site & live)
            shown = frozenset[Line]().union(*places)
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

    def _plainly_compiled(self, statement: Statement) -> bool:
        tokens = statement.part.tokens
        if statement.start == statement.end:
            return bool(self._code(tokens))
        if tokens[statement.start - 1].text not in (";", "{", "}"):
            return False  # the code on its line may be that of its `if`
        block = opening(tokens, statement.start)
        head = tokens[block].place
        return bool(self._code(tokens[block : closing(tokens, block)]) - {head})

    def _uses(self, part: Part, seen: set[Part]) -> set[Statement]:
        """The statements that use a declaration, directly or through other declarations."""
        seen.add(part)
        names = set(part.declaration.names or part.top.names)
        found: set[Statement] = set()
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

    def _shown_by(self, statement: Statement, seen: set[Statement]) -> set[Line]:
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

    def _marked(self, doubtful: Iterable[Statement], same_code: bool) -> set[Statement]:
        """Those of the statements that the compiler keeps."""
        ordered = _in_order(doubtful)
        if not ordered:
            return set()
        try:
            binary = self._with_marks(ordered)
        except BuildError:
            return {s for s in ordered if not same_code and self._code(s.part.tokens)}
        return {ordered[int(number)] for number in ptx.marks(binary.ptx) if number.isdigit()}

    def _with_marks(self, ordered: Sequence[Statement]) -> Binary:
        marks: dict[Declaration, list[tuple[int, Tokens]]] = defaultdict(list)
        for number, statement in enumerate(ordered):
            at = mark_position(statement)
            call = f"_kp::mark<{number}>()"
            whole = statement.part.tokens[at - 1].text in (";", "{", "}", ":")
            mark = lex(f"{call};" if whole else f"if ({call}); else", Token("", _MARKS, number + 1))
            marks[statement.part.top].append((statement.part.offset + at, mark))
        marked = []
        for declaration in self._cut.declarations:
            tokens = list(declaration.tokens)
            for at, inserted in sorted(marks.get(declaration, ()), reverse=True):
                tokens[at:at] = inserted
            marked.append(declaration.rewritten(tokens) if declaration in marks else declaration)
        compiler = replace(self._compiler, machine_code=False)
        return compiler.binary(replace(self._cut, declarations=marked))


def _in_order(found: Iterable[Statement]) -> list[Statement]:
    return sorted(found, key=lambda s: (s.part.top.start, s.part.offset + s.start, s.end))

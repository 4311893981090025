"""Cuts a language with braces into declarations, at the speed of a regular expression."""

import re
from abc import ABC, abstractmethod
from functools import cached_property, partial

from kernpatch.syntax.limits import MAX_DECLARATION, MAX_REPAIRED
from kernpatch.syntax.node import Built, Span, holder
from kernpatch.syntax.pieces import BLOCKS, Container, Parsed
from kernpatch.syntax.treesitter import Masked, Patch, SitterNode

_STOPS = bytes.maketrans(b"{}", b";;")
_CODE = re.compile(rb"\S")
_ROUND = bytes.maketrans(b"[]", b"()")
_NO_BRACKETS = bytes(set(range(256)) - set(b"()[]"))
_LONG_BLOCK = 600  # bytes; each parse has a fixed cost, so shorter blocks are parsed whole
_STATEMENTS = 250  # and short statements in groups of this size
_HEADER = 1000  # bytes before a brace in which its keyword is looked for
_MAX_LEVELS = 40


class Outline(ABC):
    """When in doubt it does not cut: two declarations in one piece parse as well as apart."""

    GOES_ON: re.Pattern[bytes]  # what, after a `}`, belongs to the same declaration
    AFTER_SEMICOLON = re.compile(rb"\s*+(?:else|while)\b")
    HEADER: re.Pattern[bytes]  # what stands before the brace of a body of declarations
    BODIES: tuple[str, ...]  # the kinds of those bodies, and of a block, which is cut into statements if long

    def __init__(self, masked: Masked) -> None:
        self.masked = masked
        self._bodies: dict[int, int] = {}  # the start of a piece, and the brace that may open such a body

    @abstractmethod
    def parse(self, start: int, end: int, owner: Container, patches: list[Patch]) -> Parsed: ...

    def ends_statement(self, end: int) -> bool:
        """Whether a block may be cut after the piece that ends here."""
        return True

    def root(self, kind: str) -> Container:
        size = len(self.masked.flat)
        return self._container(kind, (0, size), self._cut(0, size), 0)

    @cached_property
    def strays(self) -> list[Span]:
        return [self.masked.place(at, at + 1) for at in self._braces[1]]

    def closing(self, opening: int) -> int | None:
        """The partner of an opening brace."""
        return self._braces[0].get(opening)

    @cached_property
    def _braces(self) -> tuple[dict[int, int], list[int]]:
        """The partner of each opening brace, and the braces without one."""
        flat = self.masked.flat
        closing, opened, strays = {}, [], []
        at, find = -1, flat.replace(b"}", b"{").find  # many times faster than a regular expression
        while (at := find(123, at + 1)) >= 0:
            if flat[at] == 123:
                opened.append(at)
            elif opened:
                closing[opened.pop()] = at
            else:
                strays.append(at)
        return closing, sorted(strays + opened)

    @cached_property
    def _stops(self) -> bytes:
        """The code with a `;` for each brace, so that one `find` sees all three."""
        return self.masked.flat.translate(_STOPS)

    def _cut(self, start: int, end: int) -> list[Span]:
        flat, closing = self.masked.flat, self._braces[0]
        next_code, next_stop, goes_on = _CODE.search, self._stops.find, self.AFTER_SEMICOLON.match
        pieces = []
        while first := next_code(flat, start, end):
            start = at = first.start()
            depth, longest = 0, _LONG_BLOCK
            while (here := next_stop(59, at, end)) >= 0:
                before = flat[at:here]
                if brackets := before.translate(_ROUND, _NO_BRACKETS):
                    depth += 2 * brackets.count(40) - len(brackets)
                at = here + 1
                if flat[here] == 59:
                    if depth <= 0 and not goes_on(flat, at, end):
                        break
                    continue
                if flat[here] == 125:  # a `}` too many
                    break
                header = depth <= 0 and self.HEADER.search(before[-_HEADER:])
                if here not in closing:
                    at = at if header else flat.find(b"\n}", at, end) + 2
                    at = at if at > here else end
                    break
                at = closing[here] + 1
                if header or (depth <= 0 and at - here > longest):
                    self._bodies[start], longest = here, at - here
                if depth <= 0 and not self.GOES_ON.match(flat, at, end):
                    break
            else:
                at = start + len(flat[start:end].rstrip())
            pieces.append((start, at))
            start = at
        return pieces

    def _container(self, kind: str, span: Span, pieces: list[Span], level: int) -> Container:
        masked = self.masked
        if masked.origin or masked.escapes:
            placed = [masked.place(*piece) for piece in pieces]
            local = dict(zip(placed, pieces, strict=True))
            parser = lambda start, end, owner: self._parse(*local[start, end], owner, level)  # noqa: E731
            return Container(masked.document, kind, masked.place(*span), placed, parser)
        return Container(masked.document, kind, span, pieces, partial(self._parse, level=level))

    def _parse(self, start: int, end: int, owner: Container, level: int) -> Parsed:
        if (
            start in self._bodies
            and level < _MAX_LEVELS
            and (parsed := self._hollow(start, end, owner, level))
        ):
            return parsed
        # Recovery from errors is slow, and certain where a brace has no partner.
        unbalanced = end - start > MAX_REPAIRED and any(start <= at < end for at in self._braces[1])
        if unbalanced or end - start > MAX_DECLARATION:
            span = self.masked.place(start, end)
            return Parsed([Built(self.masked.document, "ERROR", *span, owner)], [span])
        return self.parse(start, end, owner, [])

    def _hollow(self, start: int, end: int, owner: Container, level: int) -> Parsed | None:
        """A namespace, class, impl or block whose members wait until they are visited."""
        opening = self._bodies[start]
        closing = self._braces[0][opening]
        if end - closing + opening - start > MAX_DECLARATION:
            return None
        parsed = self.parse(start, end, owner, [Patch(opening + 1, closing, b" ")])
        span = self.masked.place(opening, closing + 1)
        hollow = holder(parsed.nodes, span[0])
        while hollow and not (hollow.kind in self.BODIES and (hollow.start, hollow.end) == span):
            hollow = hollow.part_at(span[0])
        if not isinstance(hollow, SitterNode):
            return None
        if not isinstance(parent := hollow.parent, SitterNode) or parent.kind == "switch_statement":
            return None
        pieces = self._cut(opening + 1, closing)
        if hollow.kind in BLOCKS:
            pieces = self._grouped(pieces)
        body = self._container(hollow.kind, (opening, closing + 1), pieces, level + 1)
        body.add_braces(self.masked.place(opening, opening + 1), self.masked.place(closing, closing + 1))
        body.parent, body.role = parent, hollow.role
        parent.swap(hollow, body)
        hollow.tree.inner = body
        return Parsed(parsed.nodes, parsed.unparsed, body, parsed.opaque)

    def _grouped(self, pieces: list[Span]) -> list[Span]:
        groups: list[Span] = []
        for start, end in pieces:
            if groups and (end - groups[-1][0] <= _STATEMENTS or not self.ends_statement(groups[-1][1])):
                start = groups.pop()[0]
            groups.append((start, end))
        return groups

"""Makes every `#if` arm visible.

Arms that hold whole statements stand one after the other in the file's tree. Of the others, only one can:
the rest are parsed in further views of the file, each with another choice of arms.
Arms of one statement each that are the body of a loop become a block, with the `#if` and `#endif` for braces.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from msgspec import Struct

from kernpatch.syntax.cuda.heads import is_head, last_word
from kernpatch.syntax.cuda.lexing import Directive
from kernpatch.syntax.document import Document
from kernpatch.syntax.limits import MAX_VIEWS
from kernpatch.syntax.node import Node, Span, touching
from kernpatch.syntax.pieces import Container

_OPENS = (b"if", b"ifdef", b"ifndef")
_CONTINUES = (b"elif", b"else", b"elifdef", b"elifndef")
_NEVER = re.compile(rb"\s*\(?(?:0|false)\)?\s*(?:$|/[/*])")
_MACRO_CALL = re.compile(rb"(?:^|[\n;})])[ \t]*[A-Z][A-Z0-9_]+\s*\([^;{}]*\)\Z")
_ONE_STATEMENT = re.compile(rb"(?!(?:if|else)\b)[\w*][^;{}]*;")
_CODE = re.compile(rb"\S")
_NEAR = 400  # bytes searched for the code beside a directive, at a time
_MAX_DEPTH = 64


class Branch(Struct, eq=False):
    directive: Directive
    end: int
    outer: "Branch | None"
    view: int | None = 0  # the first view that shows it

    @property
    def start(self) -> int:
        return self.directive.end


class Group(Struct, eq=False):
    """An `#if` up to its `#endif`."""

    branches: list[Branch]
    end: int
    exclusive: bool = False
    default: Branch | None = None
    shown: list[Branch | None] = []  # by view


class Stretch(NamedTuple):
    """Code that the first view hides."""

    start: int
    end: int
    view: int | None  # None past the limit on views


class Arms:
    def __init__(self, data: bytes, flat: bytes, directives: Sequence[Directive]) -> None:
        self.groups: list[Group] = []  # in the order in which they open
        self._data = data
        self._flat = flat
        self._first = bytearray(flat)
        self._braces: dict[int, int] = {}
        self._owners: list[tuple[int, Branch | None]] = []  # from each offset on, the innermost branch
        self._read(directives)
        if self._braces:
            braced = bytearray(flat)
            for at, brace in self._braces.items():
                braced[at] = brace
            self._flat = bytes(braced)
        self.stretches = self._plan() if any(group.exclusive for group in self.groups) else []

    def view(self, number: int) -> bytes:
        if number == 0:
            return bytes(self._first) if self.stretches else self._flat
        flat = bytearray(self._flat)
        for group in self.groups:
            if group.exclusive:
                _hide(flat, group, group.shown[number])
        return bytes(flat)

    def _read(self, directives: Sequence[Directive]) -> None:
        stack: list[Group] = []
        size = len(self._flat)
        for directive in directives:
            if directive.keyword in _OPENS:
                stack.append(
                    Group([Branch(directive, size, stack[-1].branches[-1] if stack else None)], size)
                )
                self.groups.append(stack[-1])
            elif stack and directive.keyword in _CONTINUES:
                last = stack[-1].branches[-1]
                last.end = directive.start
                stack[-1].branches.append(Branch(directive, size, last.outer))
            elif stack and directive.keyword == b"endif":
                group = stack.pop()
                group.branches[-1].end, group.end = directive.start, directive.end
                if len(stack) < _MAX_DEPTH:
                    self._judge(group, directive)
            else:
                continue
            self._owners.append((directive.start, stack[-1].branches[-1] if stack else None))

    def _judge(self, group: Group, endif: Directive) -> None:
        live = [b for b in group.branches if not _NEVER.match(self._data, b.directive.rest, b.start)]
        if len(live) == len(group.branches) == 1:
            return
        bodies = [body for b in group.branches if (body := self._first[b.start : b.end].strip())]
        if len(bodies) < 2 and len(live) == len(group.branches):
            return
        start = group.branches[0].directive.start
        brace_follows = (after := _CODE.search(self._first, group.end, group.end + _NEAR)) and after[
            0
        ] == b"{"
        before = self._before(start)
        always = group.branches[-1].directive.keyword == b"else" and len(bodies) == len(live) == len(
            group.branches
        )
        if always and all(map(_ONE_STATEMENT.fullmatch, bodies)) and _ends_in_head(before):
            for at, brace in ((start, ord("{")), (endif.rest - 1, ord("}"))):
                self._first[at] = self._braces[at] = brace
            return
        if _ends_statement(before) and not brace_follows and all(map(_is_whole, bodies)):
            return
        group.exclusive = True
        group.default = next((b for b in live if self._first[b.start : b.end].strip()), None)
        _hide(self._first, group, group.default)

    def _before(self, end: int) -> bytearray:
        for start in range(end - _NEAR, max(end - 50 * _NEAR, -_NEAR), -_NEAR):
            if self._first[max(start, 0) : start + _NEAR].strip():
                return self._first[max(start - _NEAR, 0) : start + _NEAR].rstrip()
        return bytearray()

    def _plan(self) -> list[Stretch]:
        branches = [branch for group in self.groups for branch in group.branches]
        for branch in branches:
            branch.view = None
        for number in range(MAX_VIEWS):
            wanted: set[Branch | None] = set()
            for branch in reversed(branches if number else []):
                if branch.view is None or branch in wanted:
                    wanted |= {branch, branch.outer}
            if number and not wanted:
                break
            visible: set[Branch | None] = {None}
            for group in self.groups:
                choice = next((branch for branch in group.branches if branch in wanted), group.default)
                group.shown.append(choice)
                for branch in group.branches:
                    if branch.outer in visible and (branch is choice or not group.exclusive):
                        visible.add(branch)
                        branch.view = number if branch.view is None else branch.view
        stretches: list[Stretch] = []
        ends = [*(start for start, _ in self._owners[1:]), len(self._flat)]
        for (start, owner), end in zip(self._owners, ends, strict=True):
            if owner and owner.view != 0 and (code := _CODE.search(self._flat, start, end)):
                stretches.append(
                    Stretch(code.start(), start + len(self._flat[start:end].rstrip()), owner.view)
                )
        return stretches


def _hide(flat: bytearray, group: Group, shown: Branch | None) -> None:
    for branch in group.branches:
        if branch is not shown:
            flat[branch.start : branch.end] = b" " * (branch.end - branch.start)


def _ends_statement(code: bytearray) -> bool:
    return not code or code[-1] in b";{}:" or _MACRO_CALL.search(code[-_NEAR:]) is not None


def _ends_in_head(code: bytearray) -> bool:
    return bool(is_head(*last_word(code, len(code)), lambda _: ()))


def _is_whole(body: bytearray) -> bool:
    if body.count(b"{") != body.count(b"}") or body.count(b"(") != body.count(b")"):
        return False
    return _ends_statement(body) and body.find(b"}") >= body.find(b"{") and not body.startswith(b"else")


class ArmRoot(Node):
    """The nodes of another view that start in one hidden stretch. Their parents are those of that view."""

    __slots__ = ("_parts", "document", "end", "kind", "parent", "start", "view")

    def __init__(self, document: Document, span: Span, view: Container) -> None:
        self.document = document
        self.kind = "preproc_arm"
        self.start, self.end = span
        self.parent = None
        self.view = view
        self._parts: list[Node] | None = None

    @property
    def parts(self) -> list[Node]:
        if self._parts is None:
            self._parts = []
            outer: Node | None = self.view
            while outer is not None:
                near = self._near(outer)
                self._parts[:0] = [node for node in near if self.start <= node.start < self.end]
                outer = next((node for node in near if node.start < self.start < node.end), None)
        return self._parts

    def _near(self, outer: Node) -> Sequence[Node]:
        if isinstance(outer, Container):
            return [
                node for piece in touching(outer.pieces, self.start, self.end) for node in piece.parsed.nodes
            ]
        return touching(outer.parts, self.start, self.end)

    @property
    def named(self) -> bool:
        return True

    @property
    def role(self) -> None:
        return None

    @property
    def damaged(self) -> bool:
        return bool(self.document.unparsed_in(self.start, self.end))

    def walk(self) -> Iterator[Node]:
        return takewhile(lambda node: node.start < self.end, super().walk())  # the rest is in the file's tree

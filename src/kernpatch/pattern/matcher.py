"""Comparing one form of a pattern with the code at one node."""

from collections.abc import Mapping, Sequence
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

from msgspec import Struct

from kernpatch.model.source import encode
from kernpatch.pattern.errors import CannotEdit
from kernpatch.pattern.forms import Form, Shape
from kernpatch.pattern.leeway import (
    DECLARATORS,
    MODIFIERS,
    in_pattern_order,
    may_omit,
    takes_declarator,
    trimmed,
)
from kernpatch.pattern.names import means
from kernpatch.pattern.statements import (
    as_statement,
    block_of,
    is_statement,
    lacks_semicolon,
    run_from,
    siblings,
)
from kernpatch.pattern.view import (
    PARENTHESES,
    core,
    is_leaf,
    is_member,
    keys_of,
    kind_of,
    leaf_key,
    parts_of,
    without_parentheses,
    without_std,
)
from kernpatch.syntax.document import Document, Span
from kernpatch.syntax.node import Node

MAX_STEPS = 300_000
_NEAR_RUN = 32


class Capture(NamedTuple):
    """What a hole stands for: one node, several with their commas, or part of a name or string."""

    document: Document
    start: int
    end: int
    parts: Sequence[Node]

    @property
    def nodes(self) -> list[Node]:
        return [core(part) for part in self.parts if part.named]

    @property
    def node(self) -> Node:
        return self.nodes[0]

    @property
    def text(self) -> str:
        return self.document.text(self.start, self.end)


class Match(Struct, eq=False):
    """A place where a pattern fits. `match["X"]` is what `$X` stands for."""

    nodes: Sequence[Node]  # one, or a run of statements
    start: int
    end: int
    captures: dict[str, Capture]
    form: Form
    spans: list[Span | None]  # where each of the form's tokens stands; None for an empty `$$$` and its comma

    @property
    def node(self) -> Node:
        return self.nodes[0]

    @property
    def text(self) -> str:
        return self.node.document.text(self.start, self.end)

    def __getitem__(self, name: str) -> Capture:
        return self.captures[name]


def match_at(
    form: Form,
    node: Node,
    bound: Mapping[str, Capture] | None = None,
    loose: bool = False,
    lenient: bool = False,
    any_order: bool = False,
) -> Match | None:
    """The match that starts with `node`. `loose` lets the code have parentheses that the pattern lacks,
    and `lenient`, for a pattern of one node, optional parts such as `const` or an `else`.
    With `any_order`, its Python keyword arguments may stand anywhere, and the match's spans are out of order.

    Raises `CannotEdit` if there are too many ways to try.
    """
    shapes, first, bound = form.shapes, form.shapes[0], bound or {}
    if form.place == "statements":
        if (own := as_statement(node)) is not None and (own.start, own.end) == (node.start, node.end):
            node = own
        if not is_statement(node) and first.kind != kind_of(node):
            return None
    elif is_member(node) or (len(shapes) == 1 and core(node) is not node and node.kind != "type_qualifier"):
        return None
    if (
        node.kind == "number_literal"
        and len(form.tokens) == 1
        and node.text in (f"-{first.key}", f"+{first.key}")
    ):
        # The grammar takes the sign for part of the number.
        return Match((node,), node.start + 1, node.end, dict(bound), form, [(node.start + 1, node.end)])
    if len(shapes) == 1 and not _is_many(first):
        return _match_nodes(form, (node,), bound, loose, lenient, any_order)
    if _is_many(first) and any(is_statement(other) for other in islice(siblings(node, -1), 1)):
        return None
    opening = (
        (dict(bound),)
        if first.hole
        else _Matcher(form, node, loose).run((shapes[:1], 0, (node,), 0, None), dict(bound))
    )
    if not opening:
        return None
    run = run_from(node) if form.place == "statements" else chain([node], siblings(node, 1))
    if not any(map(_is_many, shapes)):
        return _match_nodes(form, list(islice(run, len(shapes))), bound, loose)
    if not _may_go_on(form, node, opening[0]):
        return None
    near = list(islice(run, _NEAR_RUN))  # most runs are short, and a block can be very long
    found = None if _is_many(shapes[-1]) else _match_nodes(form, near, bound, loose)
    return found or _match_nodes(form, [*near, *run], bound, loose)


def _may_go_on(form: Form, node: Node, captures: Mapping[str, Capture]) -> bool:
    """False if the rest of the block lacks a word that the run needs. Each start would walk all of it to fail."""
    block = block_of(node)
    if block is None or form.shapes[0].hole:
        return True
    data, stack = node.document.source.data, list(form.shapes[1:])
    while stack:
        shape = stack.pop()
        stack += shape.parts
        word = shape.key if shape.kind == "leaf" and shape.regex is None else ""
        if shape.hole and shape.hole.name[0] != "_" and shape.hole.name in captures:
            word = captures[shape.hole.name].text
        if word.isidentifier() and data.find(encode(word), node.end, block.end) < 0:
            return False
    return True


def _is_many(shape: Shape) -> bool:
    return shape.hole is not None and shape.hole.many


def _match_nodes(
    form: Form,
    nodes: Sequence[Node],
    bound: Mapping[str, Capture],
    loose: bool,
    lenient: bool = False,
    any_order: bool = False,
) -> Match | None:
    matcher = _Matcher(form, nodes[0], loose, lenient)
    matcher.any_order = any_order
    found = matcher.run((form.shapes, 0, nodes, 0, None), dict(bound))
    spans = [span for span in matcher.spans if span is not None] if found else None
    if not found or not spans:
        return None
    return Match(nodes[: matcher.used], spans[0][0], spans[-1][1], found[0], form, matcher.spans)


# Shapes from an index on, the nodes that they must match from an index on, and what is left to do after them.
Work = tuple[Sequence[Shape], int, Sequence[Node], int, Any]


class _Matcher:
    """Walks both trees without recursion; only a `$$$` whose length is open branches."""

    __slots__ = ("any_order", "document", "lenient", "loose", "spans", "steps", "used")

    def __init__(self, form: Form, node: Node, loose: bool, lenient: bool = False) -> None:
        self.any_order = False
        self.document = node.document
        self.lenient = lenient
        self.loose = loose
        self.spans: list[Span | None] = [None] * len(form.tokens)
        self.steps = 0
        self.used = 0

    def run(self, work: Work | None, captures: dict[str, Capture]) -> tuple[dict[str, Capture]] | None:
        while work is not None:
            shapes, i, nodes, j, rest = work
            if i == len(shapes):
                if rest is None:
                    self.used = j  # a run may be followed by more
                elif j < len(nodes):
                    return None
                work = rest
                continue
            shape = shapes[i]
            if shape.hole is not None and shape.hole.many:
                return self.branch(work, captures)
            if j == len(nodes) or (shape.key == "," and nodes[j].kind != ","):
                if not self.absent(shapes, i, nodes):
                    return None
                if shape.key == ",":
                    return self.take(work, i + 1, j, i + 2, captures)
                work = (shapes, i + 1, nodes, j, rest)
                continue
            node = nodes[j]
            if node.kind in MODIFIERS and shape.key != node.kind and may_omit(shape, node):
                work = (shapes, i, nodes, j + 1, rest)
                continue
            work = (shapes, i + 1, nodes, j + 1, rest)
            if shape.hole is not None:
                if node.kind in DECLARATORS and not takes_declarator(shape, node, self.lenient):
                    return None
                end = node.end
                if (
                    node.role == "initializer"
                    and node.kind == "declaration"
                    and [s.key for s in shapes[i + 1 : i + 2]] == [";"]
                ):
                    end = node.parts[-2].end  # in `for ($INIT; ...)`, a declaration holds its own `;`
                    work = (shapes, i + 1, [node.parts[-1], *nodes[j + 1 :]], 0, rest)
                capture = Capture(self.document, node.start, end, (node,))
                if not node.named or not self.bind(shape, capture, captures):
                    return None
                continue
            node = core(node)
            if self.loose and shape.kind not in PARENTHESES:
                node = without_parentheses(node)
            start = node.start
            if node.kind == "qualified_identifier":
                if shape.kind != node.kind:
                    node = without_std(node) or node
                elif node.parts[0].kind == "::" and shape.parts[0].key != "::":
                    node = node.parts[1]  # `::cub::Sum` is `cub::Sum`
            elif (
                self.lenient
                and node.kind in ("generic_function", "template_function")
                and shape.kind != node.kind
            ):
                node = node.parts[0]
            elif self.lenient and shape.kind == "field_initializer" and not node.parts:
                work = (shape.parts[::2], 0, (node, node), 0, work)  # `a` is short for `a: a`
                continue
            if shape.token >= 0:
                if not self.leaf(shape, node, captures):
                    return None
                self.spans[shape.token] = (start, node.end)
            elif shape.kind == "init_declarator" and j + 2 < len(nodes) and nodes[j + 1].kind == "=":
                # A member's value is not grouped with its name.
                work = (shape.parts, 0, nodes[j : j + 3], 0, (shapes, i + 1, nodes, j + 3, rest))
            elif shape.kind != kind_of(node):
                if (
                    shape.kind != "expression_statement"
                    or node.parent is None
                    or node.parent.kind != "macro_body"
                ):
                    return None
                work = (shape.parts, 0, [node], 0, work)  # `#define STEP step()` is a statement too
            elif start != node.start:
                return self.qualified(shape, node, start, work, captures)
            else:
                parts = trimmed(shape, node, self.fits) if self.lenient else parts_of(node)
                if self.any_order and node.kind == "Call":
                    parts = in_pattern_order(shape, parts)
                work = (shape.parts, 0, parts, 0, work)
        return (captures,)

    def qualified(
        self, shape: Shape, node: Node, start: int, work: Work, captures: dict[str, Capture]
    ) -> tuple[dict[str, Capture]] | None:
        """`std::min<T>` for `min<$T>`: the `std::` goes with the first token."""
        first = shape.parts[0]
        found = None if first.hole else self.run((shape.parts, 0, parts_of(node), 0, work), captures)
        if found and first.token >= 0:
            self.spans[first.token] = (start, node.parts[0].end)
        return found

    def absent(self, shapes: Sequence[Shape], i: int, nodes: Sequence[Node]) -> bool:
        """Whether the code can do without this token: the comma before an empty `$$$`, or a macro's last `;`."""
        shape = shapes[i]
        if shape.key == ",":
            following = shapes[i + 1].hole if i + 1 < len(shapes) else None
            allowed = following is not None and following.many
        else:
            parent = nodes[0].parent if nodes else None
            allowed = shape.key == ";" and parent is not None and lacks_semicolon(parent)
        if allowed:
            self.spans[shape.token] = None
        return allowed

    def fits(self, shape: Shape, node: Node) -> bool:
        return self.run(((shape,), 0, (node,), 0, None), {}) is not None

    def branch(self, work: Work, captures: dict[str, Capture]) -> tuple[dict[str, Capture]] | None:
        """Try each length for a `$$$`, shortest first."""
        shapes, i, nodes, j, rest = work
        comma = i + 1 < len(shapes) and shapes[i + 1].key == ","
        after_comma = i > 0 and shapes[i - 1].key == "," and self.spans[shapes[i - 1].token] is not None
        if comma:
            self.spans[shapes[i + 1].token] = None
            if found := self.take(work, i, j, i + 2, captures):
                return found
        later = shapes[i + 1 :]
        if not later or (rest is not None and not any(s.key == ";" or _is_many(s) for s in later)):
            ends: Sequence[int] = [len(nodes) - len(later)]
        else:
            ends = range(j, len(nodes) + 1)
        for end in ends:
            if end < j or (end == j and (comma or after_comma)):
                continue
            if end > j and (nodes[j].kind == "," or nodes[end - 1].kind == ","):
                continue
            if found := self.take(work, i, end, i + 1, captures):
                return found
        return None

    def take(
        self, work: Work, hole: int, end: int, following: int, captures: dict[str, Capture]
    ) -> tuple[dict[str, Capture]] | None:
        """Give the `$$$` at index `hole` the nodes up to `end`, and go on with the shape at `following`."""
        shapes, _, nodes, j, rest = work
        self.steps += 1 + (end - j) // 64
        if self.steps > MAX_STEPS:
            raise CannotEdit("there are too many ways to fit the pattern's `$$$` holes here")
        parts = nodes[j:end]
        span = (parts[0].start, parts[-1].end) if parts else (0, 0)
        captures = dict(captures)
        if not self.bind(shapes[hole], Capture(self.document, *span, parts), captures):
            return None
        return self.run((shapes, following, nodes, end, rest), captures)

    def bind(self, shape: Shape, capture: Capture, captures: dict[str, Capture]) -> bool:
        assert shape.hole is not None
        self.spans[shape.token] = (capture.start, capture.end) if capture.parts else None
        name = shape.hole.name
        if name not in captures or name[0] == "_":
            captures[name] = capture
            return True
        return self.same(captures[name], capture)

    def same(self, a: Capture, b: Capture) -> bool:
        if not a.parts or not b.parts:
            return a.text == b.text
        strip = without_parentheses if self.loose else core
        left, right = [strip(part) for part in a.parts], [strip(part) for part in b.parts]
        if len(left) != len(right) or is_leaf(left[0]) != is_leaf(right[0]):
            return False
        if left[-1].parts and right[-1].parts and len(parts_of(left[-1])) != len(parts_of(right[-1])):
            return False
        return all(x == y for x, y in zip_longest(keys_of(left), keys_of(right)))

    def leaf(self, shape: Shape, node: Node, captures: dict[str, Capture]) -> bool:
        if shape.regex is not None:
            return is_leaf(node) and self.inner_holes(shape, node, captures)
        if shape.kind == "name":
            return means(node, shape.key)
        return is_leaf(node) and leaf_key(node) == shape.key

    def inner_holes(self, shape: Shape, node: Node, captures: dict[str, Capture]) -> bool:
        assert shape.regex is not None
        raw = self.document.source.data[node.start : node.end].decode("utf-8", "surrogateescape")
        found = shape.regex.fullmatch(leaf_key(node) if raw == node.text else raw)
        for name in found.groupdict() if found else ():
            assert found is not None
            start, end = (node.start + len(encode(raw[:index])) for index in found.span(name))
            capture = Capture(self.document, start, end, ())
            if captures.setdefault(name, capture).text != capture.text and name[0] != "_":
                return False
        return found is not None

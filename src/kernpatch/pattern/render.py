"""Filling a template at one match so that the result means what the template says."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

from msgspec import Struct

from kernpatch.pattern.checks import (
    check_argument_order,
    check_what_goes,
    keep_sets,
    keep_tuples,
    protect_macro_arguments,
)
from kernpatch.pattern.errors import CannotEdit
from kernpatch.pattern.forms import Form, Token
from kernpatch.pattern.gaps import Gaps, Writer
from kernpatch.pattern.layout import loose
from kernpatch.pattern.leeway import DECLARATORS
from kernpatch.pattern.macros import (
    expanded_level,
    require_whole_conditionals,
)
from kernpatch.pattern.matcher import Capture, Match
from kernpatch.pattern.precedence import LIST_ITEM, TIGHT, Binding, binding, place_of
from kernpatch.pattern.rope import Piece, joined
from kernpatch.pattern.statements import (
    as_statement,
    before_else,
    ends_in_block,
    gives_value,
    is_statement,
    is_tail,
    is_unbraced_slot,
    lacks_semicolon,
    takes_else,
)
from kernpatch.pattern.template import Step, Template
from kernpatch.pattern.view import PARENTHESES, core
from kernpatch.syntax.node import Node

MAX_GROWTH = 1 << 20
_OPENERS = ("(", "[", "{", ",", "<", "<<<", "|")
_CLOSERS = (")", "]", "}", ",", ">", ">>>", "|")
_ONLY_IN_LISTS = (
    "Arg",
    "Slice",
    "StarredElement",
    "DictElement",
    "parameter_pack_expansion",
    "initializer_list",
)
Speller = Callable[[str, Match], str]


class Rewrite(Struct, eq=False):
    """A match and what takes its place."""

    match: Match
    start: int
    end: int
    pieces: list[Piece] = []
    binding: Binding = TIGHT
    statements: int | None = None  # how many it is, if it is statements
    takes_else: bool = False
    closed: bool = False  # it ends in a block, as `if` and `for` do
    all_kept: bool = False  # the template has the pattern's tokens and no others
    size: int = 0
    inner: list["Rewrite"] = []  # the rewrites composed into it
    # What its place adds: parentheses or braces. They may start earlier, at `head`.
    head: int = 0
    before: list[Piece] = []
    after: list[Piece] = []

    @property
    def placed(self) -> list[Piece]:
        return [self.before, self.pieces, self.after]


class Renderer:
    """Renders the template for one match. `nested` are the finished rewrites inside its captures."""

    def __init__(
        self, template: Template, form: Form, writer: Writer, nested: Sequence[Rewrite], spell: Speller | None
    ) -> None:
        self.match = match = writer.match
        self.template = template
        self.form = form
        self.writer = writer
        self.document = writer.document
        self.language = self.document.language
        self.nested = nested
        self.spell = spell
        self.tokens = [token for token, span in zip(match.form.tokens, match.spans, strict=True) if span]
        self.spans = [span for span in match.spans if span]
        self.result = Rewrite(match, match.start, match.end, head=match.start)
        self.used: dict[Rewrite, None] = {}
        self.quirks: set[str] = set()

    def include_semicolon(self, statement: Node) -> None:
        """Statements take the place of an expression's whole statement."""
        last = statement.parts[-1] if statement.parts else statement
        if last.kind == ";" and last.start >= self.match.end:
            self.tokens.append(self.match.form.semicolon)
            self.spans.append((last.start, last.end))
            self.result.end = last.end

    def render(self) -> tuple[Rewrite, list[str]]:
        """The rewrite, not yet fitted to its place, and the comments that it had no place for."""
        result = self.result
        empty = frozenset(name for name, it in self.match.captures.items() if it.start == it.end)
        self.steps = steps = self.template.plan(self.form, self.tokens, empty)
        self.gaps = Gaps(self.writer, steps, self.tokens, self.spans)
        result.all_kept = len(steps) == len(self.tokens) and all(step.origin is not None for step in steps)
        roots = self.form.shapes
        if self.form.place == "statements":
            result.statements = len(roots)
            result.takes_else = bool(roots) and self.language == "cuda" and takes_else(roots[-1].node)
            result.closed = bool(roots) and ends_in_block(roots[-1].node)
        elif roots and not roots[0].hole:
            result.binding = binding(roots[0].node)
        self.rendered: list[Piece] = []
        for number, step in enumerate(steps):
            self.rendered.append(self.gaps.before(number) if number else b"")
            self.rendered.append(self.hole(number, step) if step.token.hole else self.literal(number, step))
        if self.language != "cuda":
            keep_tuples(self.match, steps, self.rendered)
        if self.language == "cuda":
            check_what_goes(self.match, steps, self.tokens, self.spans)
            protect_macro_arguments(self.match, steps, self.rendered)
        elif self.language == "python":
            check_argument_order(self.match, steps)
            keep_sets(self.match, steps)
        result.pieces, result.inner = self.rendered, list(self.used)
        result.size += len(self.template.text)
        if self.quirks:
            result.binding = Binding(result.binding.level, result.binding.quirks | self.quirks)
        if result.size > MAX_GROWTH + 64 * (result.end - result.start):
            raise CannotEdit("repeating its captures would make the code larger than the limit of 1 MB")
        return result, self.gaps.orphans()

    def literal(self, number: int, step: Step) -> Piece:
        token, previous = step.token, self.steps[number - 1] if number else None
        hole = (
            previous.token.hole if previous and token.text == ";" and not previous.token.statement else None
        )
        if previous and hole and self.holds_statements(self.match[hole.name], previous.token):
            return b""  # `$S;`, where the statement has its own
        if step.origin is not None:
            # A kept name brings its `std::` along, unless the template gives it another owner.
            owned = (
                previous is not None and previous.origin is None and previous.token.text in ("::", ".", "->")
            )
            if not owned:
                return self.spans[step.origin]
        if self.spell is not None and token.node.kind in ("Name", "Attribute") and token.node.role != "attr":
            return self.writer.new(self.spell(token.text, self.match))
        return self.writer.new(token.text)

    def holds_statements(self, capture: Capture, token: Token) -> bool:
        if not capture.parts or not is_statement(capture.parts[0]):
            return False
        return token.statement or (
            not (self.language == "rust" and core(capture.parts[0]).kind.endswith("expression"))
            and not is_tail(capture.parts[0])
        )

    def hole(self, number: int, step: Step) -> Piece:
        token = step.token
        assert token.hole is not None
        name, capture = token.hole.name, self.match[token.hole.name]
        start, end = (capture.start, capture.end) if step.origin is None else self.spans[step.origin]
        if start == end:
            return (b"pass" if self.language == "python" else b"{}") if token.statement else b""
        if step.origin is None:
            require_whole_conditionals(self.document, start, end)
        piece, whole = self.copy(start, end)
        first, last = self.gaps.with_comments.get(name) or (start, end)
        piece = [(first, start), piece] if first < start else piece
        statements = self.holds_statements(capture, token)
        if self.language == "python" and statements and number and "\n" not in step.gap:
            piece = self.open_suite(capture, piece)
        elif self.document.source.data.find(b"\n", first, end) >= 0 or (whole and whole.statements):
            old, last_line = self.document.source.indent(start), self.document.source.indent(end - 1)
            piece = self.writer.shifted(piece, old, self.writer.indent)
            if (
                last_line.startswith(old) and not statements
            ):  # what follows goes on from the capture's last line
                self.writer.indent += last_line[len(old) :]
            elif not statements:
                self.writer.indent = last_line
        if comment := self.gaps.carried.pop(name, None):
            piece = [self.writer.new(comment), piece]
        if statements:
            return [self.as_statements(number, capture, piece, whole), (end, last) if end < last else b""]
        if not capture.parts:
            return piece
        piece = self.as_expression(number, name, capture, piece, whole)
        kept = None if step.origin is None else self.tokens[step.origin].hole
        if token.hole.in_tuple and len(capture.nodes) == 1 and not (kept and kept.in_tuple):
            return [piece, b","]
        needs_semicolon = token.statement and token.text.endswith(";")
        return [piece, b";"] if needs_semicolon else piece

    def copy(self, start: int, end: int) -> tuple[Piece, Rewrite | None]:
        """`start:end` with the rewrites in it, and the one that is all of it, which has no place yet."""
        self.result.size += end - start
        pieces: list[Piece] = []
        done = start
        for index in range(bisect_left(self.nested, start, key=lambda inner: inner.start), len(self.nested)):
            inner = self.nested[index]
            if inner.end > end:
                break
            self.used[inner] = None
            self.result.size += inner.size - (inner.end - inner.start)
            if (inner.start, inner.end) == (start, end):
                return inner.pieces, inner
            pieces += [(done, max(inner.head, done)), inner.placed]
            done = inner.end
        return ([*pieces, (done, end)] if pieces else self.writer.old(start, end)), None

    def open_suite(self, capture: Capture, piece: Piece) -> Piece:
        """Python statements after a template's one-line `if x:` may need lines of their own."""
        writer, old = self.writer, self.document.source.indent(capture.start)
        text = joined(self.document, [piece])
        if b"\n" not in joined(self.document, [self.rendered[-1]]) and (
            b"\n" in text or any(part.field("body") for part in capture.parts)
        ):
            writer.indent += writer.local(" " * writer.step, {})[len(writer.base) :]
            self.rendered[-1] = writer.new(f"\n{writer.indent}")
        return writer.shifted(piece, old, writer.indent) if b"\n" in text else piece

    def as_statements(self, number: int, capture: Capture, piece: Piece, whole: Rewrite | None) -> Piece:
        token, last = self.steps[number].token, capture.parts[-1]
        slot = as_statement(token.node)
        if slot is None and not (len(self.steps) == 1 or self.steps[number].origin is not None):
            raise CannotEdit(
                f"`${token.hole and token.hole.name}` is a statement, but the template needs an expression"
            )
        count = whole.statements if whole and whole.statements is not None else len(capture.nodes)
        ends_template = number == len(self.steps) - 1
        follows = not ends_template and self.steps[number + 1].token.text != "}"
        if self.language == "rust" and follows and is_tail(last):
            if gives_value(last):
                raise CannotEdit(
                    "the captured statements end in their block's value, so nothing can follow them"
                )
            piece = piece if last.kind == "expression_statement" else [piece, b";"]
        elif self.language == "cuda" and lacks_semicolon(last):
            piece = [piece, b";"]
        dangles = self.language == "cuda" and (whole.takes_else if whole else takes_else(last))
        if slot is not None and is_unbraced_slot(slot) and (count != 1 or (dangles and before_else(slot))):
            return [self.writer.new("{ "), piece, self.writer.new(" }")]
        if any(shape.node is slot for shape in self.form.shapes) or len(self.steps) == 1:
            self.result.statements = (self.result.statements or 1) + count - 1
        self.result.closed |= ends_template and ends_in_block(last)
        self.result.takes_else |= dangles and ends_template
        return piece

    def as_expression(
        self, number: int, name: str, capture: Capture, piece: Piece, whole: Rewrite | None
    ) -> Piece:
        steps, token = self.steps, self.steps[number].token
        nodes = capture.nodes
        if len(nodes) == 1 and nodes[0].kind in DECLARATORS and token.node.role != "declarator":
            raise CannotEdit(f"`${name}` is `{nodes[0].text[:40]}`, but the template needs a name there")
        if len(nodes) != 1 or nodes[0].kind in _ONLY_IN_LISTS:
            self.check_list(number, name, nodes)
            return piece
        node, place = nodes[0], place_of(token.node)
        own = whole.binding if whole else self.binding_of(node, place, len(steps) == 1)
        if whole and whole.statements is not None:
            return [self.writer.new("{ "), piece, self.writer.new(" }")]  # only Rust gets here
        if len(steps) == 1 and self.form.place != "statements":
            self.result.binding = own
            return piece
        broken = self.language == "python" and not token.brackets and self.tokens_were_bracketed(capture)
        if not own.fits(place) or broken:
            return [b"(", piece, b")"]
        if own.quirks and self.language == "rust":
            self.inherit(number, own.quirks)
        return piece

    def inherit(self, number: int, quirks: frozenset[str]) -> None:
        """The quirks of a Rust capture that show at the surface of the whole replacement."""
        following = self.steps[number + 1].token.text if number + 1 < len(self.steps) else None
        if "struct" in quirks and not self.steps[number].token.brackets:
            self.quirks.add("struct")
        if "ends with cast" in quirks and following is None:
            self.quirks.add("ends with cast")
        if number == 0 and (
            "starts with block" in quirks or ("block" in quirks and following not in (".", "?"))
        ):
            self.quirks.add("starts with block")

    def binding_of(self, node: Node, place: Binding, is_root: bool) -> Binding:
        """How `node` binds. Where it stood tightly enough before, it needs no closer look."""
        if self.language == "cuda":
            if place.level <= LIST_ITEM and not is_root and node.kind != "comma_expression":
                return TIGHT
            was = place_of(node)
            if not is_root and was.level >= place.level and was.quirks >= place.quirks:
                return TIGHT
            own = binding(node)
            return Binding(max(min(own.level, expanded_level(node)), was.level), own.quirks)
        own = binding(node)
        return Binding(own.level, own.quirks - {"field"}) if node.role == "function" else own

    def tokens_were_bracketed(self, capture: Capture) -> bool:
        """Whether a Python capture has line breaks that relied on the pattern's brackets."""
        index = next((i for i, span in enumerate(self.spans) if span[0] == capture.start), None)
        return (index is None or self.tokens[index].brackets > 0) and loose("python", capture.text, "\n")

    def check_list(self, number: int, name: str, nodes: Sequence[Node]) -> None:
        """Several items, `*args` or `key=value` can stand only in a list."""
        steps, step = self.steps, self.steps[number]
        if step.origin is not None and self.is_between_same(number):
            return
        owner = step.token.node.parent
        while owner is not None and core(owner) is step.token.node:
            owner = owner.parent
        kind = owner.kind if owner else ""
        if len(nodes) == 1 and kind in ("init_declarator", "assignment_expression", "return_statement"):
            return  # `{1, 2}`
        opened = number == 0 or steps[number - 1].token.text in _OPENERS
        closed = number == len(steps) - 1 or steps[number + 1].token.text in _CLOSERS
        keywords = any(node.kind == "Arg" and node.parts[0].kind != "*" for node in nodes)
        if (
            not (opened and closed)
            or (len(steps) == 1 and self.match.form.place != "item")
            or (kind in PARENTHESES and (len(nodes) == 1 or self.language != "cuda"))
            or (keywords and kind not in ("Call", "Arg", "ClassDef"))
            or (kind != "Subscript" and any(node.kind == "Slice" for node in nodes))
        ):
            what = (
                "several items" if len(nodes) > 1 else f"`{nodes[0].text[:40]}`" if nodes else "punctuation"
            )
            raise CannotEdit(f"`${name}` is {what}, but the template needs one expression there")

    def is_between_same(self, number: int) -> bool:
        """Whether a kept capture has its old neighbours, in the same kind of node."""
        step = self.steps[number]
        assert step.origin is not None
        old, new = self.tokens[step.origin].node.parent, step.token.node.parent
        return old is not None and new is not None and old.kind == new.kind and len(self.steps) > 1

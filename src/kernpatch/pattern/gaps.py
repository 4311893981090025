"""The white space and comments between the tokens of a replacement. The file's own are kept where they can be."""

import re
from collections.abc import Sequence

from kernpatch.model.source import decode, encode
from kernpatch.pattern.errors import CannotEdit
from kernpatch.pattern.forms import Token
from kernpatch.pattern.holes import PLACEHOLDER
from kernpatch.pattern.layout import code_of, fit_macro, indent_unit, lex, line_end, line_start, map_lines
from kernpatch.pattern.matcher import Match
from kernpatch.pattern.rope import Piece, joined
from kernpatch.pattern.statements import is_unbraced_slot
from kernpatch.pattern.template import Step
from kernpatch.syntax.document import Span

_PLAIN = re.compile(r"[ -!#-&(-\[\]-z|~]*")  # needs no escape in any host string
_CONDITIONAL = re.compile(r"\n[ \t]*#[ \t]*(?:if|el|endif)")
_CLOSERS = (")", "]", "}", ">")


class Writer:
    """Turns a template's text into bytes for one site, and tracks the indentation of the line being written."""

    def __init__(self, match: Match, step: int) -> None:
        self.match = match
        self.document = match.node.document
        self.step = step
        self.extra = ""  # added to every line, inside new braces
        self._indent: str | None = None

    @property
    def base(self) -> str:
        return self.document.source.indent(self.match.start) + self.extra

    @property
    def indent(self) -> str:
        return self.base if self._indent is None else self._indent

    @indent.setter
    def indent(self, value: str) -> None:
        self._indent = value

    def new(self, text: str) -> bytes:
        """Text from the template, with the holes in its names, strings and comments filled in."""
        if "_pk" in text:
            text = PLACEHOLDER.sub(lambda found: self.match[found["name"]].text, text)
        if _PLAIN.fullmatch(text) and "//" not in text:
            return text.encode()
        return self.document.insert(self.match.start, fit_macro(self.document, self.match.start, text)).text

    def old(self, start: int, end: int) -> Piece:
        return start, end

    def local(self, written: str, known: dict[str, str]) -> str:
        """A template's indentation in the file's terms."""
        if written in known:
            return self.extra + known[written]
        levels, rest = divmod(len(written), self.step)
        return self.base + (indent_unit(self.match.node) * levels if levels else "") + " " * rest

    def gap(self, text: str, known: dict[str, str]) -> bytes:
        if "\n" in text:
            head, *lines = text.split("\n")
            for index, line in enumerate(lines):
                code = line.lstrip(" \t")
                if code or index == len(lines) - 1:
                    self.indent = self.local(line[: len(line) - len(code)], known)
                    lines[index] = self.indent + code
            text = "\n".join([head, *lines])
        return self.new(text)

    def shifted(self, piece: Piece, old: str, new: str) -> Piece:
        """`piece` with its later lines moved from one indentation to another."""
        if old == new:
            return piece
        text = decode(joined(self.document, [piece])) + "x"  # so that a last, blank line moves too

        def move(head: str) -> str:
            return new + head[len(old) :] if head.startswith(old) else head

        return encode(map_lines(self.document.language, text, move)[:-1])


class Gaps:
    """Hands out the gaps between a match's tokens. What is left over must hold nothing but comments."""

    def __init__(
        self, writer: Writer, steps: Sequence[Step], tokens: Sequence[Token], spans: Sequence[Span]
    ) -> None:
        self.writer = writer
        self.document = writer.document
        self.steps = steps
        self.tokens = tokens
        self.spans = spans = list(spans)
        self.with_comments: dict[
            str, Span
        ] = {}  # captured statements, with the comments that go where they go
        for index, token in enumerate(tokens):
            if token.statement and token.hole and (wider := self._take_comments(index, token.hole.name)):
                self.with_comments[token.hole.name] = spans[index] = wider
        self.left = {
            index: self.document.text(spans[index - 1][1], spans[index][0])
            for index in range(1, len(spans))
            if spans[index - 1][1] < spans[index][0]
        }
        self.known = {
            token.gap.rpartition("\n")[2]: self.document.source.indent(span[0])
            for token, span in zip(tokens[1:], spans[1:], strict=True)
            if "\n" in token.gap and line_start(self.document, span[0]) is not None
        }
        if self.document.language == "cuda" and any(_CONDITIONAL.search(gap) for gap in self.left.values()):
            # Only one arm is in the tree, so the others can follow nothing but a change of names.
            kept = (
                step.slot == i and (step.origin == i or not step.token.hole) for i, step in enumerate(steps)
            )
            if len(steps) != len(tokens) or not all(kept):
                raise CannotEdit("the match is split by an `#if`")
        self.carried = self._carried_comments() if any("/*" in gap for gap in self.left.values()) else {}

    def _take_comments(self, index: int, name: str) -> Span | None:
        """The captured statements with the comment lines above them and the comment that ends their last line."""
        document, steps, (start, end) = self.document, self.steps, self.spans[index]
        uses = [n for n, step in enumerate(steps) if step.token.hole and step.token.hole.name == name]
        unbraced = any(
            is_unbraced_slot(t.node) for t in (self.tokens[index], *(steps[n].token for n in uses))
        )
        if not uses or unbraced or sum(t.hole is not None and t.hole.name == name for t in self.tokens) > 1:
            return None
        match = self.writer.match
        starts_line = all(
            "\n" in steps[n].gap if n else line_start(document, match.start) is not None for n in uses
        )
        ends_line = all(
            "\n" in steps[n + 1].gap if n + 1 < len(steps) else line_end(document, match.end) is not None
            for n in uses
        )
        if starts_line and index:
            above = document.comments_in(self.spans[index - 1][1], start)
            first = next((a for a, _ in above if a < start and line_start(document, a) is not None), start)
            start = start if code_of(document.language, document.text(first, start)) else first
        if ends_line and index + 1 < len(self.spans):
            end = line_end(document, end) or end
        return (start, end) if (start, end) != self.spans[index] else None

    def _carried_comments(self) -> dict[str, str]:
        """A comment such as `/*alpha=*/` goes with the capture after it, when that moves."""
        moved = {step.token.hole.name for step in self.steps if step.token.hole and step.origin is None}
        moved -= {step.token.hole.name for step in self.steps if step.token.hole and step.origin is not None}
        carried = {}
        for index, gap in self.left.items():
            hole, found = self.tokens[index].hole, re.fullmatch(r"(\s*)(/\*[^\n]*\*/ ?)", gap)
            if hole and hole.name in moved and hole.name not in carried and found:
                self.left[index], carried[hole.name] = found.groups()
        return carried

    def before(self, number: int) -> Piece:
        """What stands between the steps `number - 1` and `number`."""
        previous, step = self.steps[number - 1], self.steps[number]
        if (
            step.slot is not None
            and previous.slot == step.slot - 1
            and self._keeps(step.slot, previous, step)
        ):
            return self._take(step.slot, previous, step)
        for index in (None if previous.origin is None else previous.origin + 1, step.origin):
            if index is not None and self._moves(index, previous, step):
                return self._take(index, previous, step)
        if step.gap == " " and previous.token.text == "," and self._has_an_item_a_line(number):
            return self.writer.new(f"\n{self.writer.indent}")
        return self.writer.gap(step.gap, self.known) if step.gap else b""

    def _closes_same_list(self, index: int, step: Step) -> bool:
        old, new = self.tokens[index].node.parent, step.token.node.parent
        return step.token.text in _CLOSERS and old is not None and new is not None and old.kind == new.kind

    def _has_an_item_a_line(self, number: int) -> bool:
        """Whether the list around this step ends, in the file, with a comma and a closer on a line of its own."""
        owner = self.steps[number - 1].token.node.parent
        closer = next(
            (step for step in self.steps[number:] if owner and step.token.node is owner.parts[-1]), None
        )
        if closer is None or closer.origin is None or not self._closes_same_list(closer.origin, closer):
            return False
        return bool(re.match(r",[ \t\r]*\n", self.left.get(closer.origin, "")))

    def _keeps(self, index: int, previous: Step, step: Step) -> bool:
        gap, written = self.left.get(index, ""), self.tokens[index].gap
        if not gap and self.spans[index - 1][1] < self.spans[index][0]:
            return not step.gap.strip()  # its comment has moved
        if not self._fits(index, step):
            return False
        if "\n" in step.gap and "\n" not in gap:
            return "\n" in written and not self._adds_lines()
        other_closer = step.token.text in _CLOSERS and not self._closes_same_list(index, step)
        if other_closer and step.origin is None and "\n" not in step.gap and not gap.strip(", \t\r\n"):
            return False
        both_kept = previous.origin is not None and step.origin is not None
        old, new = (
            (self.tokens[index - 1].text, self.tokens[index].text),
            (previous.token.text, step.token.text),
        )
        same_style = bool(written) == bool(step.gap) and ("," in old) == ("," in new)
        return both_kept or same_style or bool(gap.strip(" "))

    def _moves(self, index: int, previous: Step, step: Step) -> bool:
        """Whether a gap that holds a comment or line break can stay with one of its two tokens."""
        gap = self.left.get(index, "")
        if not gap.strip(" \t") or not self._fits(index, step):
            return False
        if step.origin == index and self._closes_same_list(index, step):
            return True
        if code_of(self.document.language, gap):
            return False
        if "\n" in step.gap or "\n" not in gap:
            return ("\n" in gap) == ("\n" in step.gap) and bool(step.gap) == bool(self.tokens[index].gap)
        owners = (token.node.parent for token in (self.tokens[index - 1], previous.token))
        other_list = self.tokens[index - 1].text == "," and len({n.kind for n in owners if n}) > 1
        opens = self.tokens[index - 1].text in ("(", "[") or self.tokens[index].text in (")", "]", ".")
        opens |= other_list
        if opens and not lex(self.document.language, gap, "comment"):
            return self.tokens[index].text == "." == step.token.text
        return bool(step.gap) == bool(self.tokens[index].gap)

    def _fits(self, index: int, step: Step) -> bool:
        gap = self.left.get(index, "")
        if step.gap.strip(", \t\n") and "".join(step.gap.split()) not in "".join(gap.split()):
            return False  # the template has a comment or directive of its own here
        if self.document.language == "python" and "\n" in gap and not step.token.brackets:
            # Outside brackets, a line break ends the statement.
            return (
                not self.tokens[index].brackets
                and step.token.statement >= self.tokens[index].statement
                and (step.origin == index or "\n" in step.gap or step.token.statement)
            )
        return True

    def _adds_lines(self) -> bool:
        pairs = zip(self.steps, self.steps[1:], strict=False)
        return any(
            "\n" in b.gap and (b.slot is None or a.slot != b.slot - 1 or "\n" not in self.tokens[b.slot].gap)
            for a, b in pairs
        )

    def _take(self, index: int, previous: Step, step: Step) -> Piece:
        gap, (start, end) = self.left.pop(index, ""), (self.spans[index - 1][1], self.spans[index][0])
        piece: Piece = (start, end)
        if "," in gap and code_of(self.document.language, gap) == [","]:
            if not self._closes_same_list(index, step) or previous.token.text in ("(", "[", "{"):
                piece = self.writer.new(gap.replace(",", "", 1))
        elif len(gap) < end - start and "/*" not in gap and b"/*" in self.document.source.data[start:end]:
            piece = self.writer.new(gap)
        if gap.startswith("/*") and step.gap and not self.tokens[index].gap:
            piece = [b" ", piece]
        if "\n" not in gap:
            return piece
        source, writer = self.document.source, self.writer
        old_indent = source.indent(end)
        if "\n" in step.gap and (step.gap != self.tokens[index].gap or step.origin is None or writer.extra):
            writer.indent = writer.local(step.gap.rpartition("\n")[2], self.known)
        elif "\n" in step.gap:
            writer.indent = old_indent
        else:  # the template is silent on this line break, so it moves with the line before
            above, now = source.indent(start), writer.indent
            moved = (
                now != above
                and old_indent.startswith(above)
                and source.line(start) == source.line(self.spans[index - 1][0])
            )
            writer.indent = now + old_indent[len(above) :] if moved else writer.extra + old_indent
        return writer.shifted(piece, old_indent, writer.indent)

    def orphans(self) -> list[str]:
        """The comments in the gaps that were not kept."""
        comments = [comment.strip() for comment in self.carried.values()]
        for gap in self.left.values():
            if not gap.strip():
                continue
            if hidden := [word for word in code_of(self.document.language, gap) if word not in ",;\\"]:
                what = "a preprocessor directive" if hidden[0] == "#" else f"`{''.join(hidden)[:40]}`"
                raise CannotEdit(f"the match holds {what}, which the template has no place for")
            comments += lex(self.document.language, gap, "comment")
        return comments

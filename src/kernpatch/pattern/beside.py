"""Laying out code before and after a statement, in the local indentation. An empty text inserts nothing."""

import re
from itertools import pairwise

from kernpatch.model.outcome import Edit
from kernpatch.pattern.layout import (
    ends_in_comment,
    indent_text,
    indent_unit,
    line_end,
    line_start,
    skip_blanks,
    skip_blanks_back,
)
from kernpatch.pattern.statements import block_of, head_of_slot, siblings, statements_in
from kernpatch.syntax.document import Span
from kernpatch.syntax.node import Node

_COMPOUND = re.compile(r"@|(?:if|for|while|with|try|def|class|async)\b")


def _needs_own_line(statement: Node, text: str) -> bool:
    return "\n" in text or text.startswith("#") or ends_in_comment(statement.document.language, text)


def in_block(statement: Node, span: Span, before: str, after: str) -> list[Edit]:
    """Insert where the block takes any number of statements. `span` is the statement with what belongs to it."""
    document, (start, end) = statement.document, span
    data, indent = document.source.data, document.source.indent(start)
    first, last = line_start(document, start) is not None, line_end(document, end)
    edits = []
    if before:
        body, own_line = indent_text(statement, before, indent), _needs_own_line(statement, before)
        if first and (last is not None or own_line):
            edits.append(document.insert(start, f"{body}\n{indent}"))
        elif own_line:
            edits.append(document.edit(skip_blanks_back(data, start), start, f"\n{indent}{body}\n{indent}"))
        else:
            edits.append(document.insert(start, f"{body} "))
    if after:
        body, own_line = indent_text(statement, after, indent), _needs_own_line(statement, after)
        if last is not None and (first or own_line):
            edits.append(document.insert(last, f"\n{indent}{body}"))
        elif own_line:
            edits.append(document.edit(end, skip_blanks(data, end), f"\n{indent}{body}\n{indent}"))
        else:
            edits.append(document.insert(end, f" {body}"))
    return edits


def enclosed(
    statement: Node,
    before: str,
    after: str,
    opener: str = "{ ",
    closer: str = " }",
    *,
    semicolon: bool = False,
) -> list[Edit]:
    """Put `statement` and the new code in a block, without starting new lines."""
    document = statement.document
    indent = document.source.indent(statement.start)

    def inline(text: str) -> str:
        opening = f"\n{indent}" if text.startswith("#") else ""
        closing = f"\n{indent}" if ends_in_comment(document.language, text) else ""
        return opening + indent_text(statement, text, indent) + closing

    head = opener + (f"{inline(before)} " if before else "")
    tail = ";" * semicolon + (f" {inline(after)}" if after else "") + closer
    return [document.insert(statement.start, head), document.insert(statement.end, tail)]


def brace_places(statement: Node, start: int) -> tuple[Edit, Edit] | None:
    """The braces for a body that stands on its own lines, laid out as people write them."""
    document, data = statement.document, statement.document.source.data
    head, last = head_of_slot(statement), line_end(document, statement.end)
    if head is None or last is None or line_start(document, start) is None:
        return None
    if re.search(rb"#[ \t]*(?!pragma)[a-z]", data[head[1] : start]):
        return None
    opener = document.insert(head[1], " {")
    following = next(siblings(statement, 1), None) if statement.role else None  # an `else` or a `while`
    if following is not None and not data[last : following.start].strip(b" \t\r\n\\"):
        return opener, document.insert(following.start, "} ")
    return opener, document.insert(last, f"\n{document.source.indent(head[0])}}}")


def braced(statement: Node, span: Span, before: str, after: str) -> list[Edit]:
    """Insert where only one statement can stand."""
    document = statement.document
    if braces := brace_places(statement, span[0]):
        return [braces[0], *in_block(statement, span, before, after), braces[1]]
    if "\n" not in before + after or "\n" in statement.text:
        return enclosed(statement, before, after)
    outer = document.source.indent(statement.start)
    inner = outer + indent_unit(statement)
    head, tail = (text and f"\n{inner}{indent_text(statement, text, inner)}" for text in (before, after))
    return [
        document.insert(statement.start, f"{{{head}\n{inner}"),
        document.insert(statement.end, f"{tail}\n{outer}}}"),
    ]


def insert_in_python(statement: Node, before: str, after: str) -> list[Edit]:
    document, block, line = statement.document, block_of(statement), statement.parent
    assert block is not None
    assert line is not None
    if line is block and block.kind != "SimpleStatementSuite":
        return in_block(statement, (statement.start, statement.end), before, after)
    if line is not block and len(line.children) == 1:
        return in_block(statement, (line.start, line.end), before, after)
    if any(_needs_own_line(statement, text) or _COMPOUND.match(text) for text in (before, after)):
        return _unfolded(statement, line, before, after)
    edits = [document.insert(statement.start, f"{before}; "), document.insert(statement.end, f"; {after}")]
    return [edit for edit, text in zip(edits, (before, after), strict=True) if text]


def _unfolded(statement: Node, line: Node, before: str, after: str) -> list[Edit]:
    """Give each statement of a shared line its own, to make room for lines beside `statement`."""
    document = statement.document
    indent, run = document.source.indent(statement.start), statements_in(line)
    edits = []
    if line.kind == "SimpleStatementSuite" and line.parent is not None:
        indent = document.source.indent(line.parent.start) + indent_unit(statement)
        blank = skip_blanks_back(document.source.data, run[0].start)
        edits.append(document.edit(blank, run[0].start, f"\n{indent}"))
    edits += (document.edit(a.end, b.start, f"\n{indent}") for a, b in pairwise(run))
    if before:
        edits.append(document.insert(statement.start, f"{indent_text(statement, before, indent)}\n{indent}"))
    if after:
        end = line_end(document, statement.end) or statement.end
        edits.append(document.insert(end, f"\n{indent}{indent_text(statement, after, indent)}"))
    return edits

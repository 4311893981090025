"""Under which loops and conditions C++ code runs, and what runs after it.

`KERNEL_LOOP(i, n) { ... }` parses as a call and then a block. Here the macro is the `Head` of that block.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from kernpatch.analysis.arms import arms_around
from kernpatch.analysis.expressions import arguments, callee, operator
from kernpatch.analysis.facts import remembered, unit_of
from kernpatch.analysis.scopes import LOOPS
from kernpatch.analysis.symbols import Symbols
from kernpatch.analysis.text import macro_code
from kernpatch.syntax.cuda.heads import LOOP_NAME
from kernpatch.syntax.document import Document, Function, overlapping
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_SEQUENCES = ("compound_statement", "case_statement", "macro_body", "labeled_statement")
_BRANCHES = ("if_statement", "switch_statement", "conditional_expression")
_JUMPS = ("return_statement", "break_statement", "continue_statement", "goto_statement")
_JUMP = re.compile(rb"return|break|continue|goto")
_WORD = re.compile(r"(?<![\w.])(?<!->)[A-Za-z_]\w*")
_INDEX = re.compile(r"\bfor\s*\([^;=]*?(\w+)\s*(?:=|:\s)")
_COMPLETE = re.compile(r"(?:[;}]|\}\s*while\s*\([^()]*\))\Z")
# A call that starts a statement and is followed by a block or a name instead of a semicolon.
_HEAD = re.compile(rb"[;{}\n][ \t]*([A-Za-z_]\w*)[ \t]*\((?:[^;{}()]|\([^;{}()]*\))*\)\s*[{\w]")
_KEYWORDS = {"if", "switch", "catch", "return", "__launch_bounds__", "__align__", "__attribute__"}


class Head(NamedTuple):
    """A macro that stands for the head of a loop or an `if`."""

    use: Node  # the call, or the bare name
    repeats: bool
    indices: tuple[str, ...]  # the variables that it steps
    words: frozenset[str] | None  # the other names in its body, through further macros; None if out of sight


class Guard(NamedTuple):
    """What decides whether, or how often, some code runs."""

    test: Node  # a condition, or the use of a macro
    owner: Node  # the statement or expression that it is part of; for a macro, the statement after it
    repeats: bool
    head: Head | None = None


class Exit(NamedTuple):
    """A `return`, `break`, `continue` or `goto`, maybe in a macro, with the code that it can cut short."""

    jump: Node
    start: int
    end: int

    def skips(self, node: Node) -> bool:
        return self.start <= node.start < self.end and not self.jump.contains(node)


def head_of(project: Project, statement: Node) -> Head | None:
    """The macro that governs `statement`, read by its body where that is in sight, else by its name."""
    block = statement.parent
    return _heads(project, block).get(statement) if block and block.kind in _SEQUENCES else None


def head_words(document: Document) -> set[str]:
    """The names in a file that may be heads with arguments. Nothing is parsed."""
    return {name.decode() for name in _HEAD.findall(document.source.data, *document.span)} - _KEYWORDS


def guards(project: Project, node: Node) -> Iterator[Guard]:
    """The guards around `node` in its function or macro, innermost first. Jumps are among the `exits`."""
    while (outer := node.parent) is not None and outer.kind != "function_definition":
        if head := head_of(project, node):
            yield Guard(head.use, node, head.repeats, head)
            outer = head.use.parent or outer  # in `if (a) LOOP(i, n) { }`, the parser ends the `if` early
        elif other := _in_other_build(node):
            yield Guard(other.field("condition") or other, node, other.kind in LOOPS)
        elif outer.kind in LOOPS:
            if node.role not in ("initializer", "right"):  # these run once
                yield Guard(outer.field("condition") or outer.field("right") or outer.parts[0], outer, True)
        elif outer.kind in _BRANCHES:
            if (test := outer.field("condition")) and test is not node:
                yield Guard(test, outer, False)
        elif node.role == "right" and operator(outer) in ("&&", "||"):
            yield Guard(outer.children[0], outer, False)
        yield from _opened_otherwise(node)
        node = outer


def loops(project: Project, node: Node) -> list[Node]:
    """The loops that hold `node` and repeat it, innermost first. A macro's loop is the statement after it."""
    return [guard.owner for guard in guards(project, node) if guard.repeats and guard.owner.contains(node)]


@remembered
def exits(project: Project, function: Function) -> Sequence[Exit]:
    """The function's jumps, in order."""
    found = []
    document, body = function.body.document, function.body
    macro = document.macro_at(body.start)
    for word in _JUMP.finditer(document.source.data, body.start, body.end):
        jump = document.node_at(word.start())
        if not jump or jump.kind not in _JUMPS or jump.start != word.start():
            continue
        if document.function_at(jump.start) is not function or document.macro_at(jump.start) is not macro:
            continue
        scope = jump.enclosing("lambda_expression") or body
        if jump.kind in ("return_statement", "goto_statement"):
            around = [loop for loop in loops(project, jump) if scope.contains(loop)]
            found.append(Exit(jump, around[-1].start if around else jump.end, scope.end))
        elif target := _left_by(project, jump):
            rounds = target.repeats and jump.kind == "break_statement"
            found.append(Exit(jump, target.owner.start if rounds else jump.end, target.owner.end))
    for use in _jumping_macros(project, function):
        around = loops(project, use)
        found.append(Exit(use, around[-1].start if around else use.end, body.end))
    return sorted(found, key=lambda it: it.jump.start)


def _jumping_macros(project: Project, function: Function) -> Iterator[Node]:
    """The uses of macros that may leave the code around them."""
    document, body = function.body.document, function.body
    names = unit_of(project, document).macros_with("return", "goto", "break", "continue")
    for name in (it for it in body.find("identifier") if it.text in names) if names else ():
        words = macro_words(project, document, name.text)
        if words & {"return", "goto"} or not words & {"for", "while", "switch"}:
            yield name.parent if name.role == "function" and name.parent else name


def loop_tests(project: Project, loop: Node) -> list[Node]:
    """A loop's condition; for an endless loop, the tests that break out of it."""
    condition = loop.field("condition")
    if condition is not None and condition.text.strip("() ") not in ("true", "1"):
        return [condition]
    found = []
    for jump in loop.find("break_statement") if loop.kind in LOOPS and loop.kind != "for_range_loop" else ():
        target = _left_by(project, jump)
        if target and target.owner is loop and not (nearest := next(guards(project, jump))).repeats:
            found.append(nearest.test)
    return found


def following(project: Project, node: Node) -> Iterator[Node]:
    """The statements that run after `node`, to the end of its function or macro.

    A lambda that is passed to a call, as in a dispatch macro, counts as run by that call.
    """
    other_arms = [(arm.body[1], whole.span[1]) for whole, arm in arms_around(node.document, node.start)]
    left: Node | None = None  # the loop or `switch` that a jump leaves
    while (parent := node.parent) is not None and parent.kind != "function_definition":
        if parent.kind == "lambda_expression" and not parent.enclosing("argument_list"):
            return
        if parent.kind in _SEQUENCES and (left is None or node.contains(left)):
            for statement in _later(parent, node):
                if any(start <= statement.start < end for start, end in other_arms):
                    continue
                if statement.kind in ("break_statement", "continue_statement"):
                    if (target := _left_by(project, statement)) is None:
                        return
                    left = target.owner
                    break
                yield statement
                if statement.kind in ("return_statement", "goto_statement", "throw_statement"):
                    return
        node = parent


def _in_other_build(statement: Node) -> Node | None:
    """The loop or `if` that heads `statement` in an `#if` arm which the file's tree does not have."""
    document, block = statement.document, statement.parent
    if block is None or block.kind != "compound_statement" or not document.alternatives:
        return None
    end = document.head_before(statement.start, surely=True)
    last = document.node_at(end - 1) if end and overlapping(document.alternatives, end - 1, end) else None
    return last and (last if last.kind in LOOPS else last.enclosing(*LOOPS, "if_statement"))


def _opened_otherwise(block: Node) -> Iterator[Guard]:
    """Where a block's brace stands in an `#if` arm, the heads that the other arms give it."""
    document = block.document
    is_block = block.kind == "compound_statement" and document.alternatives
    for whole, own in arms_around(document, block.start) if is_block else ():
        for arm in (it for it in whole.arms if it is not own and block.end > whole.span[1]):
            brace = document.source.data.rfind(b"{", *arm.body)
            other = document.node_at(brace) if brace >= 0 else None
            if owner := other and other.enclosing(*LOOPS, *_BRANCHES):
                yield Guard(owner.field("condition") or owner, block, owner.kind in LOOPS)


def _later(sequence: Node, node: Node) -> Iterator[Node]:
    parts = sequence.parts
    for index in range(bisect_right(parts, node.start, key=lambda part: part.start), len(parts)):
        if (sibling := parts[index]).named:
            yield from sibling.children if sibling.kind == "case_statement" else [sibling]


def _left_by(project: Project, jump: Node) -> Guard | None:
    """The loop or `switch` of a `break` or `continue`."""
    switch = "switch_statement" if jump.kind == "break_statement" else None
    return next((g for g in guards(project, jump) if g.repeats or g.owner.kind == switch), None)


@remembered
def _heads(project: Project, block: Node) -> Mapping[Node, Head]:
    found, data = {}, block.document.source.data
    for before, statement in pairwise(block.children):
        if data[before.end - 1] in b";}":
            continue
        while before.kind.endswith(("_statement", "_loop", "else_clause")) and before.children:
            before = before.children[-1]
        used = before.parent is not None and before.parent.kind == "expression_statement"
        if used and (head := _read(project, before, statement)):
            found[statement] = head
    return found


def _read(project: Project, use: Node, statement: Node) -> Head | None:
    name, given = callee(use) or use.text, arguments(use)
    first = tuple(argument.text for argument in given if argument.kind == "identifier")[:1]
    macros = project.index(Symbols).macros(use.document, name)
    block = statement.kind == "compound_statement"
    if not macros:
        repeats = bool(LOOP_NAME.search(name)) and (block or use.kind == "call_expression")
        heads = repeats or block or _is_laid_out_as_body(use, statement)
        return Head(use, repeats, first if repeats else (), None) if heads else None
    indices, stepped = [], set()
    for macro in macros:
        written = dict(zip(macro.parameters or (), (argument.text for argument in given), strict=False))
        for index in _INDEX.findall(macro_code(macro)):
            indices.append(written.get(index, index))
            stepped.add(index)
    words = macro_words(project, use.document, name, heading=True)
    repeats = any(word in ("for", "while") or (word.isupper() and LOOP_NAME.search(word)) for word in words)
    passed_on = block and any(word.isupper() for word in words)  # to a macro that is out of sight
    if not (repeats or passed_on or words & {"if", "switch"}):
        return None
    others = macro_words(project, use.document, name) - stepped
    return Head(use, repeats, tuple(indices) or (first if repeats else ()), others)


def _is_laid_out_as_body(use: Node, statement: Node) -> bool:
    """Whether a statement that may be a macro's body stands on the macro's line, or further in."""
    source = use.document.source
    inside = statement.line == source.line(use.end) or source.indent(statement.start) > source.indent(
        use.start
    )
    return inside and use.document.head_before(statement.start) is not None


@remembered
def macro_words(project: Project, document: Document, name: str, *, heading: bool = False) -> frozenset[str]:
    """The free names in a macro, through further macros. With `heading`, whole statements do not count."""
    symbols, found, queue = project.index(Symbols), set(), [name]
    for word in queue:
        macros = symbols.macros(document, word)
        if not macros:
            found.add(word)
        for macro in macros:
            code = macro_code(macro)
            if not (heading and _COMPLETE.search(code)):
                queue += set(_WORD.findall(code)).difference(macro.parameters or (), queue)
    return frozenset(found)

"""Putting statements before or after a statement."""

import re
from itertools import islice, zip_longest

from kernpatch.model.outcome import Edit
from kernpatch.model.source import Language
from kernpatch.pattern.beside import braced, enclosed, in_block, insert_in_python
from kernpatch.pattern.errors import CannotEdit
from kernpatch.pattern.layout import (
    code_of,
    fit_macro,
    lexer,
    line_end,
    line_start,
    skip_blanks,
    tidy,
)
from kernpatch.pattern.macros import require_own_ends
from kernpatch.pattern.statements import (
    LOOPS,
    as_statement,
    attributes_of,
    executed_beside,
    gives_value,
    heads_next,
    is_statement,
    is_tail,
    is_unbraced_slot,
    is_whole_macro,
    lacks_semicolon,
    siblings,
)
from kernpatch.syntax.document import Span
from kernpatch.syntax.node import Node

HEADS_NEXT = "it ends in a macro that takes the next statement for its body"
_OWN_SCOPE = ("closure_expression", "Lambda", "ListComp", "SetComp", "DictComp", "GeneratorExp")
_JUMPS = {f"{word}_statement" for word in ("return", "break", "continue", "goto", "throw")}
_JUMPS |= {
    "return_expression",
    "break_expression",
    "continue_expression",
    "Return",
    "Raise",
    "Break",
    "Continue",
}
_HEADED = LOOPS | {
    "if_statement",
    "switch_statement",
    "if_expression",
    "match_expression",
    "If",
    "With",
    "Match",
}
_DEFINITIONS = ("function_definition", "function_item", "FunctionDef")
_DECLARES = re.compile(
    r"(?:^|[;}])\s*(?!return|else|goto|delete|throw)[\w:]+(?:<[^;]*>)?[\s*&]+[\w\s*&]+[=({;\[]"
)
_UNROLL = re.compile(r"#[ \t]*pragma[ \t]+(?:no)?unroll\b[^\r\n/]*")
_LOOP_PRAGMA = re.compile(
    rb"[ \t]*(?:#[ \t]*pragma[ \t]+(?:unroll|nounroll|omp|acc|GCC|clang|ivdep)\b|_Pragma\b)"
)


def insert_before(statement: Node, text: str) -> list[Edit]:
    """Edits that put the statements `text` before `statement`, or before the statement that holds it.

    There are none if `text` stands there already. Raises `CannotEdit`.
    """
    holder = holder_of(statement, after=False)
    return [] if already_beside(holder, text, after=False) else insert_beside(holder, text, None)


def insert_after(statement: Node, text: str) -> list[Edit]:
    """Edits that put the statements `text` after `statement`, or after the statement that holds it.

    There are none if `text` stands there already. Raises `CannotEdit`.
    """
    holder = holder_of(statement, after=True)
    return [] if already_beside(holder, text, after=True) else insert_beside(holder, None, text)


def holder_of(node: Node, *, after: bool) -> Node:
    """The statement, or the value of a `match` arm, beside which code runs just before or after `node`."""
    holder = as_statement(node) or node
    own = holder
    while not _can_hold(holder):
        parent = holder.parent
        if parent is None or holder.kind in ("match_pattern", "ERROR"):
            raise CannotEdit("it is not inside a statement")
        if parent.kind in _OWN_SCOPE:
            raise CannotEdit("it is inside a closure or comprehension that holds no statements")
        if parent.kind in LOOPS and holder.role not in ("initializer", "iter", "value", "right"):
            raise CannotEdit("it is in the head of a loop, where no statement can run each time")
        if parent.kind in _HEADED and (after or _is_later_branch(parent)):
            raise CannotEdit("it is in a condition, so a statement beside it would run at another time")
        if parent.kind in _DEFINITIONS and holder.role != "body":
            raise CannotEdit("it is in a function's head, not in a statement")
        holder = parent
    last = holder.children[0] if holder.kind == "expression_statement" and holder.children else holder
    if after and last.kind in _JUMPS:
        raise CannotEdit(f"nothing after this `{code_of(holder.document.language, last.text)[0]}` would run")
    if (
        is_whole_macro(holder)
        and own is not holder
        and not holder.kind.endswith(("statement", "declaration"))
    ):
        raise CannotEdit("it is part of a macro that is an expression")
    return holder


def _can_hold(node: Node) -> bool:
    parent = node.parent
    if parent is not None and parent.kind == "unsafe_block":
        return False
    if parent is not None and parent.parent is not None and parent.parent.kind == "unsafe_block":
        return is_statement(node) and not (is_tail(node) and len(parent.children) == 1)  # `unsafe { f() }?;`
    return is_statement(node) or _is_arm(node)


def _is_arm(node: Node) -> bool:
    return node.role == "value" and node.parent is not None and node.parent.kind == "match_arm"


def _is_later_branch(node: Node) -> bool:
    """An `elif`, or Rust's `else if`. In C, that is a statement of its own."""
    in_else = node.parent is not None and node.parent.kind == "else_clause"
    return node.role == "orelse" or (in_else and node.kind == "if_expression")


def as_statements(statement: Node, text: str) -> str:
    """`text` with the `;` that it may lack."""
    language, text = statement.document.language, tidy(text)
    code = [found for found in lexer(language).finditer(text) if found.lastgroup not in (None, "comment")]
    if (
        language == "python"
        or not code
        or code[-1].group() in ";}\n"
        or is_decoration(statement.document.language, text)
    ):
        return text
    if text.rpartition("\n")[2].lstrip().startswith("#"):
        return text
    return f"{text[: code[-1].end()]};{text[code[-1].end() :]}"


def is_decoration(language: Language, text: str) -> bool:
    """Comments, pragmas, attributes and decorators: they need no braces."""
    return all(
        line.lstrip().startswith(("#", "_Pragma", "@")) or not code_of(language, line)
        for line in re.sub(r"(?s)/\*.*?\*/", "", text).split("\n")
    )


def already_beside(statement: Node, text: str, *, after: bool) -> Span | None:
    """The stretch next to `statement` that is `text` already, whatever its layout."""
    document = statement.document
    text = fit_macro(document, statement.start, as_statements(statement, text))
    kinds = ("string", "word", "other") + (
        ("comment",) if is_decoration(statement.document.language, text) else ()
    )

    def pieces(code: str) -> list[str]:
        found = lexer(document.language).finditer(code)
        return [
            "".join(one.group().split()) for one in found if one.lastgroup in kinds and one.group() != ";"
        ]

    if text.startswith(("@", "#[")):
        marks = (*statement.fields("decorators"), *attributes_of(statement))
        if any(pieces(mark.text) == pieces(text) for mark in marks):
            return statement.start, statement.start
    if not after and text.split() == ["#pragma", "unroll"] and _unrolling(statement):
        return statement.start, statement.start
    wanted, step = pieces(text), 1 if after else -1
    if "comment" in kinds:
        first, last = extent(statement, "") if after else (statement.start, statement.end)
        reach = 4 * len(text) + 400
        if after:
            trailing = line_end(document, last) or last
            starts = (pieces(document.text(at, min(at + reach, document.span[1]))) for at in (last, trailing))
            return (last, last) if any(found[: len(wanted)] == wanted for found in starts) else None
        previous = next(siblings(statement, -1), None)
        start = max(first - reach, previous.start if previous else 0, document.span[0])
        return (first, first) if pieces(document.text(start, first))[-len(wanted) :] == wanted else None
    run: list[Node] = []
    found: list[str] = []
    for node in islice(executed_beside(statement, step), len(wanted) + 8):
        if node.kind != "attribute_item":
            run.append(node)
            found += pieces(node.text)[::step]
            if len(found) >= len(wanted):
                break
    wanted = pieces(re.sub(r"(?m)^[ \t]*#.*$", "", text))[::step]
    if not run or any(a != b for a, b in islice(zip_longest(wanted, found), len(wanted))):
        return None
    whole = len(found) == len(wanted) or "#" in text
    return (min(run[0].start, run[-1].start), max(run[0].end, run[-1].end)) if whole else None


def _unrolling(statement: Node) -> str | None:
    """The `#pragma unroll` above a loop. A loop can have only one."""
    found = _UNROLL.search(statement.document.text(extent(statement, "")[0], statement.start))
    return found and found.group().strip(" \\")


def extent(statement: Node, text: str) -> Span:
    """The statement with the attributes and loop pragmas that must stay right before it, and a `struct`'s `;`."""
    document, start, end = statement.document, statement.start, statement.end
    data = document.source.data
    if statement.kind.endswith("_specifier") and data[skip_blanks(data, end) :][:1] == b";":
        end = skip_blanks(data, end) + 1
    if text and is_decoration(statement.document.language, text):
        return start, end
    start = min([start, *(attribute.start for attribute in attributes_of(statement))])
    while document.language == "cuda" and (line := line_start(document, start)):
        above = data.rfind(b"\n", 0, line - 1) + 1
        if not _LOOP_PRAGMA.match(data, above):
            break
        start = skip_blanks(data, above)
    return start, end


def insert_beside(statement: Node, before: str | None, after: str | None) -> list[Edit]:
    """Edits that put code on either side of `statement`, with one pair of braces if it needs them."""
    document = statement.document
    if before and _UNROLL.match(before) and (pragma := _unrolling(statement)):
        raise CannotEdit(f"the loop has `{pragma}` already")
    before, after = (
        fit_macro(document, statement.start, as_statements(statement, t)) if t else ""
        for t in (before, after)
    )
    span = extent(statement, before or after)
    if document.language == "python":
        return insert_in_python(statement, before, after)
    if is_decoration(document.language, f"{before}\n{after}"):
        return in_block(statement, span, before, after)
    if heads_next(statement) and (after or is_unbraced_slot(statement)):
        raise CannotEdit(HEADS_NEXT)
    if is_unbraced_slot(statement):
        require_own_ends(document, *span)
    conditions = "".join(f"{a.text}\n" for a in attributes_of(statement) if a.text.startswith("#[cfg("))
    before, after = (text and conditions + text for text in (before, after))
    if _is_arm(statement):
        whole = statement.enclosing("match_expression")
        if after and (whole is None or (own := as_statement(whole)) is None or gives_value(own)):
            raise CannotEdit("it gives its `match` arm's value, so no statement can follow it")
        return enclosed(statement, before, after, semicolon=bool(after))
    if after and gives_value(statement):
        raise CannotEdit("it gives its block's value, so no statement can follow it")
    opened = lacks_semicolon(statement)
    declares = statement.kind in ("declaration", "function_definition", "template_declaration")
    whole_macro = is_whole_macro(statement) and not declares
    if opened and (whole_macro or is_unbraced_slot(statement)):
        require_statement_uses(statement)
        return enclosed(statement, before, after, "do { ", " } while (0)", semicolon=True)
    # A jump to a later `case` may not cross a declaration.
    under_case = statement.parent is not None and statement.parent.kind == "case_statement" and not declares
    if whole_macro or is_unbraced_slot(statement) or (under_case and _DECLARES.search(before + after)):
        return braced(statement, span, before, after)
    if after and (opened or (is_tail(statement) and statement.kind != "expression_statement")):
        edits = in_block(statement, span, before, after.removesuffix(";") if opened else after)
        return [document.insert(statement.end, ";"), *edits]
    return in_block(statement, span, before, after)


def require_statement_uses(statement: Node) -> None:
    """Refuse to turn a macro into statements if this file uses its value."""
    document = statement.document
    macro, data = document.macro_at(statement.start), document.source.data
    for offset in document.find_words(macro.name) if macro else ():
        use = document.node_at(offset)
        if use is not None and use.kind == "identifier" and use.start == offset and use.parent is not None:
            whole = use.parent if use.role == "function" else use
            if as_statement(whole) is None and data[offset - 1 : offset] != b"#":
                raise CannotEdit(f"the value of the macro `{use.text}` is used on line {use.line}")

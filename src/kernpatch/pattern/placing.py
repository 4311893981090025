"""Fitting a rendered template into the code around its match."""

from kernpatch.model.source import decode
from kernpatch.pattern.beside import brace_places
from kernpatch.pattern.errors import CannotEdit
from kernpatch.pattern.forms import Form
from kernpatch.pattern.gaps import Writer
from kernpatch.pattern.insert import HEADS_NEXT, extent, require_statement_uses
from kernpatch.pattern.layout import (
    code_of,
    ends_in_comment,
    indent_unit,
    line_end,
    line_start,
    loose,
    skip_blanks_back,
)
from kernpatch.pattern.macros import require_own_ends
from kernpatch.pattern.matcher import Match
from kernpatch.pattern.precedence import ATOM, UNARY, Binding, place_of
from kernpatch.pattern.render import Renderer, Rewrite, Speller
from kernpatch.pattern.rope import joined
from kernpatch.pattern.statements import (
    LOOPS,
    as_statement,
    attributes_of,
    before_else,
    block_of,
    gives_value,
    head_of_slot,
    heads_next,
    is_tail,
    is_unbraced_slot,
    is_whole_macro,
    lacks_semicolon,
    neighbours,
)
from kernpatch.pattern.stencil import spelling_of
from kernpatch.pattern.template import Template
from kernpatch.pattern.view import core, is_leaf
from kernpatch.preprocess.arguments import in_macro_argument
from kernpatch.syntax.node import Node

_NAMES_ONLY = ("declarator", "name", "pattern")
_ASSIGNABLE = ("Name", "Attribute", "Subscript", "Tuple", "List", "Parenthesized")
_BRACKETED = ("Parenthesized", "Arg", "SubscriptElement", "List", "Set", "Dict", "ListComp", "DictComp")


def rewrite(template: Template, match: Match, nested: list[Rewrite], spell: Speller | None = None) -> Rewrite:
    """What takes the place of `match`. Raises `CannotEdit`."""
    form = template.form_for(match.form, match.node)
    writer = Writer(match, template.indent_step)
    spelling = None if nested else spelling_of(template, form, match)
    if spelling and (result := spelling.recall(template)):
        _place_expression(writer, form, result)
        return result
    require_own_ends(match.node.document, match.start, match.end)
    renderer = Renderer(template, form, writer, nested, spell)
    as_statements = form.place == "statements" or match.form.place == "statements"
    statement = as_statement(match.node) if as_statements else None
    if statement is not None:
        renderer.include_semicolon(statement)
        if "\n" in template.text and _gets_new_block(statement, form):
            writer.extra = indent_unit(statement)
    elif form.place == "statements" and not _is_rust_value(form, match) and match.form.place != "statements":
        raise CannotEdit("the template is a statement, but the match is part of an expression")
    result, orphans = renderer.render()
    if spelling:
        spelling.remember(result)
    _add_decorations(writer, form, result)
    if orphans:
        _add_comments(writer, result, orphans, statement is not None)
    if statement is not None:
        _require_same_definition(form, match)
        if template.language == "cuda":
            _place_c(writer, form, result, statement)
        else:
            (_place_rust if template.language == "rust" else _place_python)(writer, result, statement)
    elif result.statements is not None and _is_rust_value(form, match):
        result.before, result.after = [b"{ "], [b" }"]
    elif match.form.place == "statements":
        if result.statements != 1:
            raise CannotEdit("only one declaration can stand in the head of a loop")
    else:
        _place_expression(writer, form, result)
    return result


def _is_rust_value(form: Form, match: Match) -> bool:
    return match.node.document.language == "rust" and bool(form.tokens) and form.tokens[-1].text != ";"


def _gets_new_block(statement: Node, form: Form) -> bool:
    """Whether a template of several lines needs a block opened on the line of the statement that it replaces."""
    block = block_of(statement)
    if block is not None and block.kind == "SimpleStatementSuite":
        return True
    own_line = line_start(statement.document, statement.start) is not None
    return is_unbraced_slot(statement) and len(form.shapes) != 1 and not own_line


def _add_decorations(writer: Writer, form: Form, result: Rewrite) -> None:
    """The comments and directives before and after the template's code, unless they stand there already."""
    head, tail = form.tokens[0].gap if form.tokens else "", form.tail
    if not head.strip() and not tail.strip():
        return
    document, data = writer.document, writer.document.source.data
    writer.indent = writer.base
    before, after = writer.gap(head, {}), writer.gap(tail, {})
    if _squashed(data[max(result.start - 4 * len(before) - 200, 0) : result.start]).endswith(
        _squashed(before)
    ):
        before = b""
    if _squashed(data[result.end : result.end + 4 * len(after) + 200]).startswith(_squashed(after)):
        after = b""
    if before.startswith(b"#") and document.language == "cuda" and line_start(document, result.start) is None:
        before = writer.new(f"\n{writer.base}") + before
    if after and ends_in_comment(document.language, decode(after)) and line_end(document, result.end) is None:
        if document.language == "python" and not _in_brackets(result.match.node):
            raise CannotEdit("the template ends in a comment, but more code follows on this line")
        after += writer.new(f"\n{writer.base}")
    result.pieces = [before, *result.pieces, after]


def _squashed(data: bytes) -> bytes:
    return b"".join(data.replace(b"\\", b"").split())


def _add_comments(writer: Writer, result: Rewrite, comments: list[str], is_statement: bool) -> None:
    """Comments that lost their place go before the replacement."""
    document, node = writer.document, result.match.node
    indent = writer.base + ("" if is_statement or line_start(document, result.start) else indent_unit(node))
    text = "".join(
        f"{comment} " if comment.startswith("/*") else f"{comment}\n{indent}" for comment in comments
    )
    if (
        document.language == "python"
        and line_start(document, result.start) is None
        and not _in_brackets(node)
    ):
        if is_statement:
            raise CannotEdit("a comment in the match would have no place on this shared line")
        result.pieces = [writer.new(f"(  {text}"), result.pieces, b")"]
        result.binding = result.binding._replace(level=ATOM, quirks=frozenset())
    else:
        result.pieces = [writer.new(text), *result.pieces]


def _in_brackets(node: Node) -> bool:
    return node.enclosing(*_BRACKETED) is not None


def _place_expression(writer: Writer, form: Form, result: Rewrite) -> None:
    node, document = result.match.node, writer.document
    root = core(form.shapes[0].node) if form.shapes else None
    if is_leaf(node) and node.parent is not None and root is not None:
        if node.parent.kind == "shorthand_field_initializer":
            result.before = [(node.start, node.end), b": "]
        elif (
            node.role in _NAMES_ONLY
            and form.place == "expression"
            and not is_leaf(root)
            and "identifier" not in root.kind
            and root.kind != "Attribute"
        ):
            raise CannotEdit("it is declared here, where only a name can stand")
    wrap = (result.binding.level < ATOM or bool(result.binding.quirks)) and not _fits(result, node)
    if document.language == "cuda" and not wrap and _adds_bare_comma(writer, form, result):
        if form.place != "expression" or "type" in node.kind:
            raise CannotEdit("its comma would split an argument of the macro around it")
        wrap = True
    elif document.language == "python":
        if root is not None and root.kind not in _ASSIGNABLE and _is_assigned(node):
            raise CannotEdit("it is assigned to, and the replacement cannot be")
        wrap |= _check_python(writer, result)
    elif document.language == "rust" and node.parent is not None and node.parent.end == node.end:
        # `for` and `if` need no `;` as statements, but what replaces them may.
        open_ended = node.parent.kind == "expression_statement" and not is_tail(node.parent)
        if open_ended and "block" not in result.binding.quirks:
            result.after = [b";"]
    if wrap:
        result.before, result.after = [*result.before, b"("], [b")", *result.after]


def _is_assigned(node: Node) -> bool:
    while node.parent is not None and node.parent.kind in ("Element", "Tuple", "List", "Parenthesized"):
        node = node.parent
    return node.role == "target"


def _fits(result: Rewrite, node: Node) -> bool:
    place = Binding(UNARY) if node.kind == "number_literal" and result.start > node.start else place_of(node)
    if node.kind == "field_expression":
        place = place._replace(quirks=place.quirks - {"field"})
    return result.binding.fits(place)


def _adds_bare_comma(writer: Writer, form: Form, result: Rewrite) -> bool:
    if not any(token.hole or token.text == "," for token in form.tokens):
        return False
    angled = any(token.text in ("<", "<<<", "{", "[") for token in form.tokens)
    if not (angled or any(token.hole and not token.brackets for token in form.tokens)):
        return False
    if result.size > 20_000 or not loose("cuda", decode(joined(writer.document, result.pieces)), ",", "("):
        return False
    return not loose("cuda", result.match.text, ",", "(") and in_macro_argument(result.match.node)


def _check_python(writer: Writer, result: Rewrite) -> bool:
    """Whether the replacement needs parentheses to go on over several lines."""
    node = result.match.node
    if result.size > 20_000:
        return False
    text = decode(joined(writer.document, result.pieces))
    if (string := node.enclosing("FormattedString")) is not None:
        quote = string.text[-3:] if string.text[-3:] in ('"""', "'''") else string.text[-1]
        if any(text.count(sign) > result.match.text.count(sign) for sign in (quote, "\\", "\n", "#")):
            raise CannotEdit("the replacement has a quote or line break that this f-string cannot hold")
        return text.startswith("{")
    return loose("python", text.lstrip(), "\n") and not _in_brackets(node) and not text.startswith("#")


def _require_same_definition(form: Form, match: Match) -> None:
    """What a definition's pattern left out, such as `static` or `pub`, stays before the template's first token."""
    old, new = match.form.shapes[0], form.shapes[0] if form.shapes else None
    if match.start > match.node.start and old.parts and (new is None or new.kind != old.kind):
        left = " ".join(match.node.document.text(match.node.start, match.start).split())
        raise CannotEdit(f"`{left[:40]}` would stand before the template, which starts with something else")


def _declares_under_case(form: Form, match: Match) -> bool:
    """A jump to a later `case` may not cross a new declaration."""
    statement = as_statement(match.node)
    if statement is None or statement.parent is None or statement.parent.kind != "case_statement":
        return False
    declares = any(shape.kind == "declaration" for shape in form.shapes)
    return declares and not any(node.kind == "declaration" for node in match.nodes)


def _place_c(writer: Writer, form: Form, result: Rewrite, statement: Node) -> None:
    document, last = writer.document, as_statement(result.match.nodes[-1]) or statement
    several = result.statements != 1
    if heads_next(last) and not result.all_kept and (several or last.kind != "expression_statement"):
        raise CannotEdit(HEADS_NEXT)
    if statement.kind in LOOPS and extent(statement, "")[0] < statement.start:
        first = code_of("cuda", decode(joined(document, result.pieces)[:400]))[:1]
        if first not in (["for"], ["while"], ["do"], ["#"]):
            raise CannotEdit("the `#pragma` above it needs a loop, and the template does not start with one")
    if lacks_semicolon(last):
        text = joined(document, result.pieces)
        declares = statement.kind == "declaration"
        alone = is_whole_macro(statement) or is_unbraced_slot(statement)
        if alone and not declares and (several or result.takes_else or not text.endswith(b";")):
            require_statement_uses(statement)
            result.before, result.after = [writer.new("do { ")], [writer.new(" } while (0)")]
        else:
            result.pieces = [text.removesuffix(b";")]
    elif (
        is_whole_macro(statement) and several and statement.kind.endswith("_statement")
    ) or _declares_under_case(form, result.match):
        result.before, result.after = [writer.new("{ ")], [writer.new(" }")]
    elif is_unbraced_slot(statement) and (several or (result.takes_else and before_else(statement))):
        braces = brace_places(statement, statement.start)
        if writer.extra:
            outer = document.source.indent(statement.start)
            result.before, result.after = [writer.new(f"{{\n{writer.base}")], [writer.new(f"\n{outer}}}")]
        elif braces and (head := head_of_slot(statement)):
            result.head = braces[0].start
            result.before = [braces[0].text, (result.head, result.start)]
            result.after = [writer.new(f"\n{document.source.indent(head[0])}}}")]
        else:
            comment = ends_in_comment("cuda", decode(joined(document, result.pieces)))
            result.before, result.after = (
                [writer.new("{ ")],
                [writer.new(f"\n{writer.base}}}" if comment else " }")],
            )


def _place_rust(writer: Writer, result: Rewrite, statement: Node) -> None:
    last = as_statement(result.match.nodes[-1]) or statement
    text = joined(writer.document, result.pieces)
    if gives_value(last) and (text.endswith(b";") or not result.statements) and b"return" not in text:
        raise CannotEdit("it gives its block's value, and the template gives none")
    if result.statements != 1 and any(a.text.startswith("#[cfg(") for a in attributes_of(statement)):
        raise CannotEdit("its `#[cfg]` would cover only the first of the template's statements")
    had_semicolon = writer.document.source.data[result.end - 1] == ord(";")
    ended = text.endswith(b";") or result.closed or ends_in_comment("rust", decode(text))
    if result.statements and not ended and (had_semicolon or not is_tail(last)):
        result.pieces = [*result.pieces, b";"]


def _place_python(writer: Writer, result: Rewrite, statement: Node) -> None:
    document, block = writer.document, block_of(statement)
    last = as_statement(result.match.nodes[-1]) or statement
    others = [next(neighbours(statement, -1), None), next(neighbours(last, 1), None)]
    if result.statements == 0 and not any(others):
        result.pieces = [b"pass  " if result.pieces else b"pass", result.pieces]
    text = decode(joined(document, result.pieces)) if result.size < 20_000 else "\n"
    if not (loose("python", text, "\n") or result.closed):
        return
    if line_start(document, result.start) is not None and line_end(document, result.end) is not None:
        return
    if block is None or block.kind != "SimpleStatementSuite" or any(others):
        raise CannotEdit("it shares its line with other statements, and the template needs lines of its own")
    result.head = skip_blanks_back(document.source.data, result.start)
    result.before = [writer.new(f"\n{writer.base if writer.extra else writer.base + indent_unit(statement)}")]

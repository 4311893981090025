"""Removing statements and list items, with their separators and the lines that they leave empty."""

from collections.abc import Sequence

from kernpatch.model.outcome import Edit
from kernpatch.pattern.errors import CannotEdit
from kernpatch.pattern.insert import require_statement_uses
from kernpatch.pattern.layout import line_start, skip_blanks, skip_blanks_back
from kernpatch.pattern.macros import require_whole_conditionals
from kernpatch.pattern.statements import (
    as_statement,
    attributes_of,
    block_of,
    gives_value,
    is_unbraced_slot,
    is_whole_macro,
    lacks_semicolon,
    neighbours,
    siblings,
    statements_in,
)
from kernpatch.syntax.document import Document, Span
from kernpatch.syntax.node import Node
from kernpatch.syntax.tokens import word_set

_LISTS = word_set(
    """argument_list initializer_list parameter_list template_argument_list template_parameter_list
    enumerator_list field_initializer_list lambda_capture_specifier kernel_call_syntax arguments parameters
    array_expression tuple_expression type_arguments type_parameters use_list token_tree enum_variant_list
    field_declaration_list match_block closure_parameters Call List Set Dict Tuple Parameters ClassDef Import
    ImportFrom"""
)
_OPTIONAL = word_set(
    """type_qualifier storage_class_specifier launch_bounds attribute_specifier attribute_declaration
    virtual_specifier mutable_specifier visibility_modifier attribute_item attribute_macro Decorator else_clause Else
    __device__ __host__ __forceinline__ __noinline__"""
)


def delete(*nodes: Node) -> list[Edit]:
    """Edits that remove statements, list items or qualifiers. Comments around them stay.

    Pass neighbours together, so that the last comma goes and an emptied Python block gets its `pass`.
    Raises `CannotEdit` for code whose value is used.
    """
    chosen = {deletable(node) for node in nodes}
    imports = {node.parent for node in chosen if node.kind == "ImportAlias"}
    chosen |= {whole for whole in imports if whole and chosen.issuperset(whole.fields("names"))}
    sets = {n.parent for n in chosen if n.parent and n.parent.kind == "Set"}
    chosen |= (emptied := {whole for whole in sets if chosen.issuperset(whole.children)})
    targets = sorted(chosen, key=lambda node: (node.start, -node.end))
    kept: list[Node] = []
    for node in targets:
        if not kept or node.start >= kept[-1].end:
            kept.append(node)
    if not kept:
        return []
    document, gone = kept[0].document, set(kept)
    edits: list[Edit] = []
    spans: list[Span] = []
    for node in kept:
        if node in emptied:  # `{}` would be a dict
            edits.append(document.replace(node, "set()"))
            gone.remove(node)
        elif (filler := _filler(node, gone)) is not None:
            edits.append(document.replace(node, filler))
        else:
            spans += _with_separator(node, gone)
    for parent in {node.parent for node in gone if node.parent and node.parent.kind in _LISTS}:
        spans += _last_comma(parent, gone)
    edits += (Edit(document.path, *span, b"") for span in _with_blanks(document, spans))
    return sorted(edits)


def deletable(node: Node) -> Node:
    """The statement, item or qualifier that has to go for `node` to go."""
    require_whole_conditionals(node.document, node.start, node.end)
    if statement := as_statement(node):
        if gives_value(statement):
            raise CannotEdit("it gives its block's value")
        if is_whole_macro(statement) and lacks_semicolon(statement):
            require_statement_uses(statement)
        return statement
    found = node
    while (parent := found.parent) is not None:
        if found.kind in _OPTIONAL:
            return found
        if (
            parent.kind in _LISTS
            and found.named
            and found.role not in ("func", "name", "body", "module", "length")
        ):
            return found
        if (parent.start, parent.end) != (found.start, found.end):
            break
        found = parent
    raise CannotEdit("its value is used, so it cannot be deleted")


def _filler(node: Node, gone: set[Node]) -> str | None:
    """What has to stand in for a statement that its place cannot do without."""
    if as_statement(node) is not node:
        return None
    if is_unbraced_slot(node):
        return "(void)0" if lacks_semicolon(node) else "{}"
    block = block_of(node)
    assert block is not None
    needs_one = block.kind in ("IndentedBlock", "SimpleStatementSuite") or (
        block.kind == "case_statement" and not any(part.named for part in siblings(block, 1))
    )
    if needs_one and not next(neighbours(node, -1), None) and gone.issuperset(statements_in(block)):
        return ";" if block.kind == "case_statement" else "pass"
    return None


def _with_separator(node: Node, gone: set[Node]) -> list[Span]:
    document, data = node.document, node.document.source.data
    start = min([node.start, *(attribute.start for attribute in attributes_of(node))])
    spans = [(start, node.end)]
    following = next(siblings(node, 1), None)
    if following is not None and following.kind in (",", ";"):
        spans.append((following.start, following.end))
    elif document.language == "python":
        for part in siblings(node, -1):  # the last statement of a line takes the `;` before it
            if part.kind == ";":
                spans.append((part.start, part.end))
            elif part not in gone:
                break
    while node.kind.startswith(("for_", "while_")) and (line := line_start(document, start)):
        start = skip_blanks(data, data.rfind(b"\n", 0, line - 1) + 1)
        if data[start:line].split()[:2] not in ([b"#pragma", b"unroll"], [b"#pragma", b"omp"]):
            break
        spans.append((start, skip_blanks_back(data, line, b" \t\r\n")))
    return spans


def _last_comma(parent: Node, gone: set[Node]) -> list[Span]:
    """The comma after the last item that stays, if the list had no trailing comma."""
    items = [part for part in parent.parts if part.named and part.role not in ("func", "name", "body")]
    staying = [item for item in items if item not in gone]
    if parent.kind == "Tuple" and not staying and parent.parts[0].kind != "(":
        raise CannotEdit("nothing would be left of the tuple")
    if not staying or items[-1] not in gone or (len(staying) == 1 and "tuple" in parent.kind.lower()):
        return []
    last, comma = next(siblings(items[-1], 1), None), next(siblings(staying[-1], 1), None)
    if comma is None or comma.kind != "," or (last is not None and last.kind == ","):
        return []
    return [(comma.start, comma.end)]


def _with_blanks(document: Document, spans: Sequence[Span]) -> list[Span]:
    """Widen the spans over the white space that they would leave behind."""
    data = document.source.data
    merged: list[Span] = []
    for start, end in sorted(set(spans)):
        if merged and not data[merged[-1][1] : start].strip(b" \t"):
            start = merged.pop()[0]
        merged.append((start, end))
    widened: list[Span] = []
    for start, end in merged:
        line, after = line_start(document, start), skip_blanks(data, end)
        ending = next((e for e in (b"\n", b"\r\n", b"\\\n", b"\\\r\n") if data.startswith(e, after)), b"")
        in_macro = line is not None and data[max(line - 3, 0) : line].rstrip().endswith(b"\\")
        if line is not None and in_macro and not ending.startswith(b"\\"):
            # The last line of a `#define`: the line before must not go on into the code that follows.
            start = skip_blanks_back(data, line, b" \t\r\n\\") if ending else start
        elif line is not None and (ending or after == len(data)):
            start, end = line, after + len(ending)
        elif line is not None and data[after : after + 1] in b")]" and b"," not in data[start:end]:
            start = _back_to_code(document, start)
        elif line is None and (ending or data[after : after + 1] in b")]>;," or data[start] == ord(",")):
            start = skip_blanks_back(data, start)
        else:
            end = after
        while widened and start <= widened[-1][1]:
            start = min(start, widened.pop()[0])
        widened.append((start, end))
    return widened


def _back_to_code(document: Document, offset: int) -> int:
    """The end of the code on the lines above, unless a comment or directive stands there."""
    data = document.source.data
    end = skip_blanks_back(data, offset, b" \t\r\n")
    above = data[data.rfind(b"\n", 0, end) + 1 : end]
    return offset if b"//" in above or b"#" in above or above.endswith(b"\\") else end

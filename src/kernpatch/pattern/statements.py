"""Statements and their neighbours, the same way in every language."""

import re
from bisect import bisect_left
from collections.abc import Iterator

from kernpatch.syntax.document import Span
from kernpatch.syntax.node import Node

PYTHON_BLOCKS = frozenset({"Module", "IndentedBlock", "SimpleStatementSuite"})
BLOCKS = PYTHON_BLOCKS | {
    *("compound_statement", "translation_unit", "declaration_list", "field_declaration_list"),
    *("case_statement", "macro_body", "block", "source_file"),
}
RUST_BLOCK_LIKE = frozenset(
    {"block", "unsafe_block", "async_block", "const_block"}
    | {f"{word}_expression" for word in ("if", "match", "while", "loop", "for")}
)
LOOPS = frozenset(
    {"for_statement", "for_range_loop", "while_statement", "do_statement", "For", "While"}
    | {"for_expression", "while_expression", "loop_expression"}
)
_CONTROL = LOOPS | {"if_statement", "else_clause", "switch_statement", "labeled_statement"}
_SEQUENCES = ("compound_statement", "case_statement", "macro_body")
_OTHER_ARM = re.compile(rb"\n[ \t]*#[ \t]*el")
_CONDITIONAL = re.compile(rb"\n[ \t]*#[ \t]*(?:if|el|endif)")


def is_unbraced_slot(node: Node) -> bool:
    """Whether `node` stands where C takes exactly one statement, as the body of an `if` does."""
    return _is_child_body(node) or _hidden_head(node) is not None


def _is_child_body(node: Node) -> bool:
    parent = node.parent
    if parent is None or parent.kind not in _CONTROL or not node.named or node.document.language != "cuda":
        return False
    if parent.kind in ("else_clause", "labeled_statement"):
        return node.role != "label"
    return node.role in ("body", "consequence")


def _hidden_head(node: Node) -> int | None:
    """The end of a head that the tree does not show above `node`: a macro, or one in another `#if` arm."""
    listed = node.parent is not None and node.parent.kind in _SEQUENCES and node.role is None
    return (
        node.document.head_before(node.start)
        if listed and node.named and node.kind != "declaration"
        else None
    )


def head_of_slot(statement: Node) -> Span | None:
    """The start and the end of what takes an unbraced `statement` for its body."""
    head, end = next(siblings(statement, -1), None), _hidden_head(statement)
    if head is None or statement.parent is None:
        return None
    if end is not None:
        return min(head.start, end), end
    return (statement.parent.start, head.end) if _is_child_body(statement) else None


def heads_next(statement: Node) -> bool:
    """Whether `statement` ends in a macro whose body the tree has as the next statement."""
    if statement.document.language != "cuda" or statement.text.endswith((";", "}")):
        return False
    if statement.document.head_before(statement.end, surely=True):
        return True
    while statement.parent is not None and statement.parent.end == statement.end:
        statement = statement.parent
    following = next(siblings(statement, 1), None)
    return following is not None and _hidden_head(following) == statement.end


def is_statement(node: Node) -> bool:
    """Statements, declarations and items. In Python, each of the statements on a line."""
    parent = node.parent
    if parent is None or not node.named or node.kind == "SimpleStatementLine":
        return False
    if parent.kind == "field_declaration_list" and node.document.language == "rust":
        return False
    if parent.kind in BLOCKS or parent.kind == "SimpleStatementLine":
        return node.role != "value" and node.kind != "label"
    if parent.kind == "token_tree":
        return node.kind in ("expression_statement", "let_declaration") or node.kind.endswith("_item")
    return _is_child_body(node)


def is_whole_statement(node: Node) -> bool:
    """A statement that is more than an expression in a statement's place, such as a Rust block's value."""
    if node.document.language == "python":
        return is_statement(node) and node.kind != "Expr"
    if node.kind == "expression_statement" and len(node.parts) == 1:
        return False
    return is_statement(node) and node.kind.endswith(
        ("statement", "declaration", "definition", "_item", "_loop")
    )


def statement_of(node: Node) -> Node | None:
    """The innermost statement that is or holds `node`."""
    found: Node | None = node
    while found is not None and not is_statement(found):
        found = found.parent
    return found


def as_statement(node: Node) -> Node | None:
    """The statement that consists of `node` alone, such as `f(x);` for the call."""
    while not is_statement(node):
        parent = node.parent
        if node.kind == "SimpleStatementLine" and len(node.children) == 1:
            return node.children[0]
        if parent is None or not (
            parent.kind in ("expression_statement", "Expr")
            or (parent.kind in ("template_declaration", "linkage_specification") and parent.end == node.end)
        ):
            return None
        node = parent
    return node


def block_of(statement: Node) -> Node | None:
    parent = statement.parent
    return parent.parent if parent is not None and parent.kind == "SimpleStatementLine" else parent


def statements_in(block: Node) -> list[Node]:
    lines = (part.children if part.kind == "SimpleStatementLine" else [part] for part in block.parts)
    return [node for line in lines for node in line if is_statement(node)]


def index_in_parent(node: Node) -> int:
    assert node.parent is not None
    return bisect_left(node.parent.parts, node.start, key=lambda part: part.start)


def siblings(node: Node, step: int) -> Iterator[Node]:
    """The parts of the parent after `node` (step 1) or before it (step -1), nearest first."""
    if node.parent is not None:
        parts = node.parent.parts
        for index in range(index_in_parent(node) + step, len(parts) if step > 0 else -1, step):
            yield parts[index]


def neighbours(statement: Node, step: int) -> Iterator[Node]:
    """The statements of the same block after `statement` (step 1) or before it (step -1), nearest first."""
    parent = statement.parent
    if parent is None or is_unbraced_slot(statement):
        return
    for level in (statement, parent) if parent.kind == "SimpleStatementLine" else (statement,):
        for part in siblings(level, step):
            if part.kind == "SimpleStatementLine":
                yield from part.children[::step]
            elif is_statement(part):
                yield part


def executed_beside(statement: Node, step: int) -> Iterator[Node]:
    """The `neighbours` that are compiled with `statement`: not those in another arm of its `#if`, nor a bare `;`."""
    document, near = statement.document, statement
    other_arms: list[tuple[int, int]] | None = None
    for other in neighbours(statement, step):
        gap = (near.end, other.start) if step > 0 else (other.end, near.start)
        if (
            other_arms is None
            and document.language == "cuda"
            and _OTHER_ARM.search(document.source.data, *gap)
        ):
            other_arms = [
                arm.body
                for conditional in document.conditionals
                if conditional.span[0] <= statement.start < conditional.span[1]
                for arm in conditional.arms
                if not arm.body[0] <= statement.start < arm.body[1]
            ]
        near = other
        empty = other.end - other.start == 1 and other.text == ";"
        if not empty and not any(start <= other.start < end for start, end in other_arms or ()):
            yield other


def run_from(statement: Node) -> Iterator[Node]:
    """`statement` and those after it, up to the next `#if`, `#else` or `#endif`."""
    yield statement
    document = statement.document
    for following in neighbours(statement, 1):
        if document.language == "cuda" and _CONDITIONAL.search(
            document.source.data, statement.end, following.start
        ):
            return
        yield (statement := following)


def attributes_of(statement: Node) -> list[Node]:
    """Rust's `#[...]` items that belong to `statement`, in order."""
    found = []
    if statement.document.language == "rust":
        for part in siblings(statement, -1):
            if part.kind != "attribute_item":
                break
            found.append(part)
    return found[::-1]


def is_tail(statement: Node) -> bool:
    """Whether this is the expression that gives a Rust block its value."""
    if statement.parent is None or statement.parent.kind != "block" or next(neighbours(statement, 1), None):
        return False
    if statement.kind == "expression_statement":
        return statement.parts[-1].kind != ";"
    return not statement.kind.endswith(("_item", "_declaration", "_statement", "_definition"))


def gives_value(statement: Node) -> bool:
    """Whether this is a Rust tail expression whose value may be more than `()`."""
    while is_tail(statement):
        own = statement.parts[0] if statement.kind == "expression_statement" else statement
        if _is_unit(own):
            return False
        assert statement.parent is not None
        owner = statement.parent
        while not is_statement(owner) and owner.parent is not None:
            owner = owner.parent
            if owner.kind == "function_item":
                return owner.field("return_type") is not None
            if owner.kind in LOOPS or _is_unit(owner):
                return False
            if owner.kind not in (*RUST_BLOCK_LIKE, *_BRANCHES) or owner.kind == "async_block":
                return True
        if owner.kind == "expression_statement" and owner.parts[-1].kind == ";":
            return owner.parts[0].kind in ("if_expression", "match_expression") and not _all_unit(owner)
        statement = owner
    return False


_BRANCHES = ("else_clause", "match_arm", "match_block", "expression_statement")


def _is_unit(node: Node) -> bool:
    if node.kind == "if_expression":
        return node.field("alternative") is None
    return node.kind in (
        "for_expression",
        "while_expression",
        "assignment_expression",
        "compound_assignment_expr",
    )


def _all_unit(statement: Node) -> bool:
    """The branches of a discarded `if` or `match` must still agree on a type. One empty-handed branch settles it."""
    blocks = (node for node in statement.find("block") if statement_of(node) is statement)
    return any(not block.children or not is_tail(block.children[-1]) for block in blocks)


def lacks_semicolon(statement: Node) -> bool:
    """Whether this ends a `#define` and leaves its `;` to the macro's user."""
    node = statement
    while node.parent is not None and node.parent.end == statement.end and node.kind != "macro_body":
        node = node.parent
    if node.kind != "macro_body" and (node.parent is None or node.parent.kind != "macro_body"):
        return False
    last = statement
    while last.parts:
        last = last.parts[-1]
    closes_block = last.kind == "}" and last.parent is not None and last.parent.kind in BLOCKS
    return last.kind != ";" and not closes_block


def is_whole_macro(statement: Node) -> bool:
    parent = statement.parent
    return parent is not None and parent.kind == "macro_body" and len(parent.children) == 1


def takes_else(statement: Node) -> bool:
    """Whether an `else` put after this C statement would attach to an `if` inside it."""
    node = statement
    while node.kind in _CONTROL and node.kind != "do_statement":
        if node.kind == "if_statement" and node.field("alternative") is None:
            return True
        node = node.parts[-1]
    return False


def before_else(statement: Node) -> bool:
    """Whether an `else` follows this C statement."""
    node = statement
    while node.parent is not None and node.parent.kind in _CONTROL:
        if node.role == "consequence" and node.parent.field("alternative") is not None:
            return True
        if node.parent.end != node.end:
            break
        node = node.parent
    return False


def ends_in_block(statement: Node) -> bool:
    """Whether this Rust or Python statement ends with a body or bracket of its own, as `if` and `#[inline]` do."""
    node = statement.parts[-1] if statement.kind == "expression_statement" else statement
    if node.kind.endswith("attribute_item"):
        return True
    return node.kind in RUST_BLOCK_LIKE or (
        node.field("body") is not None and node.kind != "struct_expression"
    )

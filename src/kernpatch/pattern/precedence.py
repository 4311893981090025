"""How tightly an expression binds, and how tightly the place where it stands needs it to."""

import re
from typing import NamedTuple

from kernpatch.pattern.statements import RUST_BLOCK_LIKE, is_statement
from kernpatch.syntax.node import Node

LIST_ITEM = 2  # anything but a comma expression, in C
UNARY = 16
ATOM = 18


class Binding(NamedTuple):
    """For an expression, its level and its quirks. For a place, the lowest level and the quirks it rules out."""

    level: int
    quirks: frozenset[str] = frozenset()

    def fits(self, place: "Binding") -> bool:
        return self.level >= place.level and not self.quirks & place.quirks


TIGHT = Binding(ATOM)


def _levels(rows: dict[int, str]) -> dict[str, int]:
    return {word: level for level, words in rows.items() for word in words.split()}


_ARITHMETIC = {12: "<< >>", 13: "+ -", 14: "* / % // @"}
_OPERATORS = {
    "cuda": _levels(
        {4: "|| or", 5: "&& and", 6: "| bitor", 7: "^ xor", 8: "& bitand", 9: "== != not_eq", 10: "< <= > >="}
        | {11: "<=>", **_ARITHMETIC}
    ),
    "rust": _levels({4: "||", 5: "&&", 6: "== != < <= > >=", 7: "|", 8: "^", 9: "&", **_ARITHMETIC}),
    "python": _levels({4: "or", 5: "and", 8: "|", 9: "^", 10: "&", 16: "**", **_ARITHMETIC}),
}
_KINDS = {
    "cuda": _levels(
        {
            1: "comma_expression",
            2: "assignment_expression throw_statement",
            3: "conditional_expression",
            8: "parameter_declaration",  # `a * b` or `a & b`, read as a type among template arguments
            UNARY: "unary_expression pointer_expression cast_expression sizeof_expression new_expression "
            "delete_expression co_await_expression",
        }
    ),
    "rust": _levels(
        {
            1: "closure_expression return_expression break_expression yield_expression",
            2: "assignment_expression compound_assignment_expr",
            3: "range_expression",
            15: "type_cast_expression",
            UNARY: "unary_expression reference_expression",
        }
    ),
    "python": _levels({1: "Yield NamedExpr", 2: "Lambda", 3: "IfExp", 7: "Comparison", 17: "Await"}),
}
_BINARY = ("binary_expression", "BinaryOperation", "BooleanOperation")
_RUST_POSTFIX = _levels(
    {ATOM: "call_expression field_expression index_expression try_expression await_expression"}
)
_RUST_OPERATIONS = {*_KINDS["rust"], *_RUST_POSTFIX, "binary_expression", "generic_function", "let_condition"}
_C_OPEN = {"parenthesized_expression", "expression_statement", "condition_clause", "return_statement"}
_C_OPEN |= {"for_statement", "comma_expression"}
_LESS = re.compile(rb"\s*<(?!=)")
_METHOD = re.compile(rb"\s*(?:\?|\.(?!\.))")


def _operator(node: Node) -> str:
    operator = node.field("operator")
    return operator.text if operator else ""


def _binary_level(node: Node) -> int:
    return _OPERATORS[node.document.language].get(_operator(node), 15)


def binding(node: Node) -> Binding:
    """How tightly `node` holds together."""
    language = node.document.language
    level = _binary_level(node) if node.kind in _BINARY else _KINDS[language].get(node.kind, ATOM)
    return {"cuda": _c_binding, "rust": _rust_binding, "python": _python_binding}[language](node, level)


def place_of(node: Node) -> Binding:
    """What an expression must be to stand where `node` stands, without parentheses."""
    parent = node.parent
    if parent is None:
        return Binding(0)
    language = node.document.language
    return {"cuda": _c_place, "rust": _rust_place, "python": _python_place}[language](node, parent)


def _c_binding(node: Node, level: int) -> Binding:
    kind = node.kind
    if kind == "binary_expression" and _operator(node) in (">", ">>", ">="):
        return Binding(level, frozenset({"greater"}))
    if (kind == "number_literal" and node.text[0] in "+-") or (
        kind == "update_expression" and not node.parts[0].named
    ):
        level = UNARY
    elif kind == "call_expression" and re.fullmatch(r"\(\s*[\w:]+\s*\)", node.document.text(*_head(node))):
        level = UNARY  # `(T)(x)` may be a cast
    elif level in (14, UNARY):
        # `(n) - 1` may be a subtraction, though the parser reads a cast.
        first = node
        while first.kind == "binary_expression":
            first = first.parts[0]
        if first.kind == "cast_expression" and not any(first.parts[1].find("primitive_type", "*")):
            sign = chr(node.document.source.data[first.parts[-1].start])
            if sign in "+-*&" and first.parts[1].text.isidentifier():
                level = min(level, _OPERATORS["cuda"][sign])
    return Binding(level)


def _head(call: Node) -> tuple[int, int]:
    callee = call.parts[0]
    return callee.start, callee.end if callee.kind == "parenthesized_expression" else callee.start


def _c_place(node: Node, parent: Node) -> Binding:
    if parent.kind == "type_descriptor" and len(parent.parts) == 1 and parent.parent is not None:
        node, parent = parent, parent.parent  # a name among template arguments is read as a type
    kind, role = parent.kind, node.role
    if kind == "binary_expression":
        return Binding(_binary_level(parent) + (role == "right"))
    if kind == "assignment_expression":
        return Binding(4 if role == "left" else LIST_ITEM)
    if kind == "conditional_expression":
        return Binding({"condition": 4, "consequence": 0}.get(role or "", LIST_ITEM))
    if kind == "template_argument_list":
        return Binding(3, frozenset({"greater"}))
    if kind == "macro_body":
        return Binding(binding(node).level)  # its uses were written for what stands there now
    if kind in _C_OPEN or role == "type":
        return Binding(0)
    if kind in ("call_expression", "subscript_expression", "field_expression", "update_expression"):
        return TIGHT if node.start == parent.start else Binding(UNARY)
    if kind == "sizeof_expression":
        return TIGHT
    return Binding(UNARY if _KINDS["cuda"].get(kind) == UNARY else LIST_ITEM)


def _rust_binding(node: Node, level: int) -> Binding:
    quirks = set()
    if node.kind in RUST_BLOCK_LIKE:
        quirks.add("block")
    elif node.kind == "field_expression":
        quirks.add("field")
    first = last = node
    while first.kind in _RUST_OPERATIONS:
        first = first.parts[0]
    if first is not node and first.kind in RUST_BLOCK_LIKE:
        quirks.update(() if _METHOD.match(node.document.source.data, first.end) else ["starts with block"])
    while last.kind in _RUST_OPERATIONS and last.kind != "type_cast_expression":
        last = last.parts[-1]
    if last.kind == "type_cast_expression":
        quirks.add("ends with cast")
    if node.document.source.data.find(b"{", node.start, node.end) >= 0:
        stack = [node]
        while stack:
            part = stack.pop()
            if part.kind == "struct_expression":
                quirks.add("struct")
            stack.extend(part.children if part.kind in _RUST_OPERATIONS else ())
    return Binding(level, frozenset(quirks))


def _rust_place(node: Node, parent: Node) -> Binding:
    kind, level, quirks = parent.kind, 0, set()
    if kind == "binary_expression":
        level = _binary_level(parent)
        level += node.role == "right" or level == 6  # comparisons do not chain
    elif kind in _RUST_POSTFIX:
        level = ATOM if node.start == parent.start else 0
        if kind == "call_expression" and node.kind != "field_expression":
            quirks.add("field")  # `(a.f)(x)` is no method call
    elif kind in ("assignment_expression", "compound_assignment_expr"):
        level = 3 if node.role == "left" else 0
    elif kind in ("range_expression", "let_condition", "let_chain"):
        level = 4 if kind == "range_expression" else 6
    elif _KINDS["rust"].get(kind, 0) >= 15 and node.role != "type":
        level = _KINDS["rust"][kind]
    data = node.document.source.data
    if _LESS.match(data, node.end) and kind in _RUST_OPERATIONS:
        quirks.add("ends with cast")  # `a as usize < b` starts a generic type
    top = node
    for _ in range(64):
        if top.parent is None or top.parent.kind not in (*_RUST_OPERATIONS, "let_chain"):
            break
        top = top.parent
    outer = top.parent.kind if top.parent else ""
    if outer in RUST_BLOCK_LIKE and top.role in ("condition", "value"):
        quirks.add("struct")
    if top.start == node.start and (outer in ("expression_statement", "match_arm") or is_statement(top)):
        quirks.add("starts with block")  # the statement would end with the block
        if top is not node and not _METHOD.match(data, node.end):
            quirks.add("block")
    return Binding(level, frozenset(quirks))


def _python_binding(node: Node, level: int) -> Binding:
    if node.kind == "UnaryOperation":
        level = 6 if _operator(node) == "not" else 15
    elif node.kind in ("Tuple", "GeneratorExp") and node.parts and node.parts[0].kind != "(":
        level = int(node.kind != "Tuple")
    elif node.kind == "Integer" and node.text.isdigit():
        return Binding(ATOM, frozenset({"integer"}))
    return Binding(level, frozenset({node.kind} if level in (1, 2) else ()))


def _python_place(node: Node, parent: Node) -> Binding:
    kind, role = parent.kind, node.role
    if kind in _BINARY:
        level = _binary_level(parent)
        if _operator(parent) == "**":
            return Binding(17 if role == "left" else 15)
        return Binding(level + (role == "right"))
    if kind == "UnaryOperation":
        return Binding(binding(parent).level)
    if kind in ("Call", "Subscript", "Attribute", "Await") and role in ("func", "value", "expression"):
        return Binding(ATOM, frozenset({"integer"} if kind == "Attribute" else ()))
    if kind in ("Comparison", "ComparisonTarget", "StarredElement", "StarredDictElement"):
        return Binding(8)
    if kind in ("CompFor", "CompIf") or (kind == "IfExp" and role != "orelse"):
        return Binding(0 if role == "target" else 4)
    if kind == "Parenthesized":
        return Binding(0)
    if kind in ("Assign", "AugAssign", "AnnAssign", "AssignTarget", "Expr"):
        return Binding(0, frozenset({"NamedExpr", "GeneratorExp"}))
    if kind in ("Return", "For", "Index", "Yield", "Del"):
        return Binding(0, frozenset({"NamedExpr", "GeneratorExp", "Yield"}))
    if kind == "FormattedStringExpression":
        return Binding(3)
    if kind in ("If", "While") or (kind == "Arg" and parent.start == node.start):
        alone = kind == "Arg" and parent.parent is not None and len(parent.parent.parts) == 4
        return Binding(1, frozenset({"Yield"} if alone else {"Yield", "GeneratorExp"}))
    return Binding(2)

"""Trees as the matcher sees them: without the wrappers and spellings that do not change what code is."""

import re
from collections.abc import Iterator, Sequence

from kernpatch.pattern.statements import BLOCKS, PYTHON_BLOCKS, statements_in
from kernpatch.syntax.node import Node

PARENTHESES = ("parenthesized_expression", "Parenthesized")
_STRINGS = frozenset(
    {"string_literal", "raw_string_literal", "char_literal", "SimpleString", "FormattedString"}
)
_CLOSERS = (")", "]", "}", ">", "|")
_PLAIN_STRING = re.compile(r"(\w*)'([^'\"\\]*)'")
# The grammars name the same construct by where it stands.
_SAME_KIND = {
    "template_type": "template_function",
    "template_method": "template_function",
    "field_declaration": "declaration",
    "scoped_type_identifier": "scoped_identifier",
    "SimpleStatementSuite": "IndentedBlock",
}


_CALL_AS_TYPE = {"type_descriptor": "call_expression", "parameter_list": "argument_list"}


def kind_of(node: Node) -> str:
    if node.kind in _CALL_AS_TYPE and _is_call_as_type(node):
        return _CALL_AS_TYPE[node.kind]
    return _SAME_KIND.get(node.kind, node.kind)


def _is_call_as_type(node: Node) -> bool:
    """In `Tile<half_of(N)>`, the parser reads the call as a function type."""
    whole = node.parent.parent if node.kind == "parameter_list" and node.parent else node
    if whole is None or whole.parent is None or whole.parent.kind != "template_argument_list":
        return False
    return [part.kind for part in whole.parts] == ["type_identifier", "abstract_function_declarator"]


def kinds_like(kind: str) -> frozenset[str]:
    pairs = (*_SAME_KIND.items(), *_CALL_AS_TYPE.items())
    return frozenset({kind, *(other for other, same in pairs if same == kind)})


def core(node: Node) -> Node:
    """`node` without wrappers that add no text, such as the `Arg` around a Python argument."""
    while node.kind not in BLOCKS and len(parts := node.parts) == 1 and node.kind not in _STRINGS:
        if parts[0].end - parts[0].start != node.end - node.start and node.kind != "SimpleStatementLine":
            break
        node = parts[0]
    return node


def is_leaf(node: Node) -> bool:
    return node.kind in _STRINGS or (node.kind not in BLOCKS and not node.parts)


def leaf_key(node: Node) -> str:
    """What two leaves must share to be the same code."""
    if not node.named and not node.kind[-1].isalnum() and node.kind[-1] != "_":
        return node.kind  # `<< <` is `<<<`
    text = node.text
    if node.kind == "SimpleString" and (plain := _PLAIN_STRING.fullmatch(text)):
        return f'{plain[1]}"{plain[2]}"'
    return text if node.kind in _STRINGS or text.isalnum() else " ".join(text.split())


def parts_of(node: Node) -> Sequence[Node]:
    """What stands directly below `node`, without a trailing comma."""
    kind, parts = node.kind, node.parts
    if kind in PYTHON_BLOCKS:
        return statements_in(node)
    if kind in ("FunctionDef", "Lambda", "sizeof_expression"):
        opened = ("Parameters", "parenthesized_expression")
        parts = [inner for part in parts for inner in (part.parts if part.kind in opened else [part])]
        return [a for a, b in zip(parts, [*parts[1:], node], strict=True) if (a.kind, b.kind) != (",", ")")]
    if len(parts) > 2 and parts[-2].kind == "," and parts[-1].kind in _CLOSERS and kind != "Subscript":
        return [*parts[:-2], parts[-1]]
    return parts


def keys_of(nodes: Sequence[Node]) -> Iterator[str]:
    """The tokens of `nodes`, for telling whether two captures hold the same code."""
    stack = list(reversed(nodes))
    while stack:
        node = stack.pop()
        if is_leaf(node):
            yield leaf_key(node)
        else:
            stack.extend(reversed(parts_of(node)))


def without_parentheses(node: Node) -> Node:
    while (node := core(node)).kind in PARENTHESES and len(node.parts) == 3:
        node = node.parts[1]
    return node


def dotted_name(node: Node) -> str | None:
    """`a.b.c`, if the Python `node` is that and no more."""
    names = []
    while node.kind == "Attribute":
        names.append(node.parts[-1].text)
        node = node.parts[0]
    return ".".join([node.text, *reversed(names)]) if node.kind == "Name" else None


def is_member(node: Node) -> bool:
    """Whether `node` only means something with what precedes it: the `f` of `a.f`, `ns::f` or `g(f=1)`.

    So does one word of `unsigned long`, and the `volatile` of an `asm`.
    """
    role, parent = node.role, node.parent
    if parent is not None and parent.kind in ("sized_type_specifier", "gnu_asm_qualifier"):
        return parent.kind == "gnu_asm_qualifier" or len(parent.parts) > 1
    if role == "name" and node.parent is not None:
        owner = node.parent
        if owner.kind in ("template_function", "template_type"):
            return owner.role == "name" and is_member(owner)
        if owner.kind in ("qualified_identifier", "scoped_identifier", "scoped_type_identifier"):
            return owner.enclosing("use_declaration") is None  # there, it brings in the bare name
    return role in ("attr", "keyword") or node.kind == "field_identifier" or node.kind == "template_method"


def without_std(node: Node) -> Node | None:
    """The `f` of `::f`, `std::f` or `cuda::std::f`."""
    scopes = []
    while node.kind == "qualified_identifier":
        scopes += [scope.text for scope in node.fields("scope")]
        node = node.parts[-1]
    return node if scopes in ([], ["std"], ["cuda", "std"]) else None

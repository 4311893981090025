"""Function definitions: where they are, what they are called and where they run."""

import re
from collections.abc import Iterator

from kernpatch.syntax.cuda.arms import ArmRoot
from kernpatch.syntax.cuda.vocabulary import Space, Vocabulary
from kernpatch.syntax.document import Function
from kernpatch.syntax.node import Node, Span
from kernpatch.syntax.outline import Outline
from kernpatch.syntax.pieces import BLOCK
from kernpatch.syntax.tokens import COMMENT, word_set

_CLASSES = ("struct_specifier", "class_specifier", "union_specifier")
_HOLDERS = word_set(
    "translation_unit macro_body namespace_definition linkage_specification declaration_list "
    "template_declaration field_declaration_list field_declaration friend_declaration declaration "
    "type_definition function_definition labeled_statement attributed_statement"
).union(_CLASSES)
_LOCAL_CLASS = re.compile(rb"struct\b|class\b|union\b")
_BODY = re.compile(rb"\)\s*+(?:(?:const|noexcept|override)\s*+)*+\{")
_TYPE_OR_SPACE = re.compile(rb"(?:^|[^\w\s<(,]|\w\s)\s*+(?:struct|class|union|enum|namespace)\b")
_COMMENT = re.compile(COMMENT.decode())
_TEMPLATE_ARGUMENTS = re.compile(r"<[^<>]*>")


def function_nodes(top: Node) -> Iterator[Node]:
    """Function bodies are searched only where a class may be defined in them."""
    if isinstance(top, ArmRoot):
        nodes = (node for part in top.parts for node in (*part.ancestors(), *function_nodes(part)))
        yield from (
            n for n in nodes if n.kind == "function_definition" and top.start <= _name(n)[0].start < top.end
        )
        return
    stack = [top]
    while stack:
        node = stack.pop()
        if node.kind == "function_definition":
            yield node
        if node.kind in _HOLDERS:
            stack += node.members
        elif node.kind == BLOCK:
            for found in _LOCAL_CLASS.finditer(node.document.source.data, node.start, node.end):
                if (local := node.descend(*found.span())).kind in _CLASSES:
                    yield from local.find("function_definition")
        elif node.kind in ("ERROR", "expression_statement"):  # after an error, or in a macro's argument
            yield from node.find("function_definition")


def local_spans(outline: Outline) -> Iterator[Span]:
    """Function bodies with their parameters, in the masked copy, where the text leaves no doubt."""
    flat, done = outline.masked.flat, 0
    while found := _BODY.search(flat, done):
        last, opening = found.start(), found.end() - 1
        head = max(done, *(flat.rfind(mark, done, last) + 1 for mark in b";{}"))
        closing, done = outline.closing(opening), found.end()
        if closing and not _TYPE_OR_SPACE.search(flat[head:last]):  # `struct __align__(8) {`
            first, done = flat.rfind(b"(", head, last), closing + 1
            yield first if first >= 0 and flat.find(b")", first) == last else opening, closing


def describe(node: Node, words: Vocabulary) -> Function | None:
    body = node.field("body") or next(
        (part.field("body") for part in node.members if part.kind == "try_statement"), None
    )
    name, listed = _name(node)
    if body is None or listed is None:
        return None
    written = name.document.text(name.start, listed.start).strip() if "operator" in name.text else name.text
    qualified = _plain(written)
    scopes = []
    template: list[Node] = []
    for outer in node.ancestors():
        if outer.kind == "template_declaration" and (parameters := outer.field("parameters")):
            template[:0] = parameters.children
        elif outer.kind in (*_CLASSES, "namespace_definition") and (label := outer.field("name")):
            scopes.append(_plain(label.text))
    last = qualified[qualified.rfind("::", 0, len(qualified.partition("operator")[0])) + 1 :].lstrip(":")
    space = space_of(node, name.start, words)
    return Function(
        last,
        "::".join([*reversed(scopes), qualified.lstrip(":")]),
        node,
        body,
        listed.children,
        template,
        space,
    )


def space_of(node: Node, end: int, words: Vocabulary) -> Space:
    """Where a function or lambda runs, going by its text up to `end`."""
    head = node.document.text(node.start, end)
    return words.space(_COMMENT.sub(" ", head))


def _name(function: Node) -> tuple[Node, Node | None]:
    """The declarator that names `function`, and its parameter list."""
    node, listed = function.field("declarator") or function, None
    while node.kind.endswith("declarator") and node.children:
        inner = node.field("declarator") or node.children[-1]
        if node.kind == "function_declarator":
            listed = node.field("parameters")
            if inner.kind == "function_declarator":  # a macro makes the name: `void NAME(add)(int n)`
                return inner, listed
        node = inner
    if listed is None:  # `operator float()`
        listed = next(node.find("parameter_list"), None) if node is not function else None
    return node, listed


def _plain(name: str) -> str:
    name, operator, symbol = (
        name.partition("operator") if re.search(r"\boperator\b", name) else (name, "", "")
    )
    while (shorter := _TEMPLATE_ARGUMENTS.sub("", name)) != name:
        name = shorter
    return re.sub(r"[\s\\]+", "", name) + operator + symbol

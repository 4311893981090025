"""Parsing a pattern or template: a fragment is tried in each place where it could stand."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Literal

from msgspec import Struct

from kernpatch.model.source import Language, Source, decode, encode
from kernpatch.pattern.errors import PatternError
from kernpatch.pattern.holes import PLACEHOLDER, Hole, spellings, with_placeholders
from kernpatch.pattern.layout import code_of, lexer, tidy
from kernpatch.pattern.statements import BLOCKS, is_statement, statements_in
from kernpatch.pattern.view import core, dotted_name, is_leaf, kind_of, leaf_key, parts_of
from kernpatch.syntax import parse
from kernpatch.syntax.node import Node
from kernpatch.syntax.tokens import word_set

MAX_LENGTH = 20_000
MAX_DEPTH = 100

Place = Literal["expression", "statements", "item"]
_CONTEXTS: dict[Language, list[tuple[Place, str, str]]] = {
    "cuda": [
        ("expression", "void kp() { kp = (\n", "\n); }"),
        ("statements", "void kp() {\n", "\n}"),
        ("statements", "", "\n"),
        ("statements", "struct kp {\n", "\n};"),
        ("item", "void kp(\n", "\n);"),
        ("item", "using kp =\n", "\n;"),
        ("item", "int kp[] = {\n", "\n};"),
        ("item", "struct ", " kp {};"),
        ("item", "__global__ void\n", "\nkp() {}"),
    ],
    "rust": [
        ("expression", "fn kp() { (\n", "\n); }"),
        ("statements", "fn kp() {\n", "\n}"),
        ("item", "type Kp =\n", "\n;"),
        ("item", "fn kp(\n", "\n) {}"),
        ("item", "fn kp() { Kp {\n", "\n} }"),
        ("item", "struct Kp {\n", "\n}"),
        ("item", "fn kp() { match kp {\n", "\n} }"),
        ("item", "fn kp() { kp(\n", "\n) }"),
    ],
    "python": [
        ("statements", "", "\n"),
        ("item", "kp(\n", "\n)\n"),
        ("item", "", "\ndef kp(): pass\n"),
        ("item", "{\n", "\n}\n"),
        ("item", "def kp(\n", "\n): pass\n"),
    ],
}
# tree-sitter reads a keyword as a name wherever the keyword itself cannot stand.
_KEYWORDS = {
    "cuda": word_set(
        "return break continue if else for while do switch goto throw asm static_assert __launch_bounds__ "
        "alignas __attribute__ case"
    ),
    "rust": word_set("let fn use else impl struct mod in"),
    "python": word_set(""),
}
LANGUAGE_NAMES = {"cuda": "CUDA C++", "rust": "Rust", "python": "Python"}


class Shape(Struct, eq=False):
    """A node of a pattern: a hole, a leaf, or something with parts."""

    kind: str
    node: Node
    parts: "Sequence[Shape]" = ()
    token: int = -1  # its index among the form's tokens, for holes and leaves
    key: str = ""  # a leaf's text
    hole: Hole | None = None
    regex: re.Pattern[str] | None = None  # a leaf with holes in it, such as `"$FORMAT"`


class Token(Struct, eq=False):
    text: str
    gap: str  # the white space and comments before it
    node: Node
    hole: Hole | None = None
    statement: bool = False  # a hole that stands for statements
    brackets: int = 0  # how many are open around it


class Form(Struct, eq=False, dict=True):
    """One way to read a fragment."""

    place: Place
    shapes: list[Shape] = []
    tokens: list[Token] = []
    tail: str = ""  # comments after the last token
    depth: int = 0

    @cached_property
    def semicolon(self) -> Token:
        """The `;` after an expression that is a whole statement."""
        return Token(";", "", self.tokens[0].node)


def forms_of(language: Language, text: str) -> list[Form]:
    """The ways to read `text`, likeliest first; none if it does not parse."""
    if len(text) > MAX_LENGTH:
        raise PatternError(f"it is longer than the limit of {MAX_LENGTH} characters")
    if language == "python" and re.match(r"\s*[a-zA-Z_]\w*=[^=\s]", text):
        # Without spaces, `name=value` is a keyword argument.
        return list(islice(each_form(language, text, "item"), 1)) or list(
            islice(each_form(language, text), 1)
        )
    forms: list[Form] = []
    for form in each_form(language, text):
        forms.append(form)
        if form.place == "expression" or language == "python" or text.rstrip().endswith(";"):
            break
    return forms


def each_form(language: Language, text: str, *places: Place) -> Iterator[Form]:
    code = with_placeholders(tidy(text))
    for place, prefix, suffix in _CONTEXTS[language]:
        if (
            places
            and place not in places
            and (language, place, *places) != ("python", "statements", "expression")
        ):
            continue
        endings = ("", ";") if place == "statements" and language != "python" else ("",)
        tries = ((spelt, holes, ending) for spelt, holes in spellings(language, code) for ending in endings)
        for spelt, holes, ending in tries:
            form = _read(language, place, prefix, _with_ending(language, spelt, ending), suffix, holes)
            if form is not None:
                yield form
                break


def _with_ending(language: Language, text: str, ending: str) -> str:
    code = [
        found for found in lexer(language).finditer(text) if found.lastgroup not in ("comment", "newline")
    ]
    end = code[-1].end() if code else 0
    return text[:end] + ending + text[end:]


def _read(
    language: Language, place: Place, prefix: str, text: str, suffix: str, holes: list[Hole]
) -> Form | None:
    data = encode(prefix + text + suffix)
    document = parse(Source(f"<{language} pattern>", data, language))
    start, end = len(prefix), len(data) - len(suffix)
    if document.unparsed or not document.roots or document.roots[0].damaged:
        return None
    nodes = _nodes_within(document.roots[0], start, end)
    if not nodes or (place != "statements" and len(nodes) > 1 and not any(n.kind == "," for n in nodes)):
        return None
    if place == "statements":
        nodes = [node for node in nodes if node.named]
        if not nodes or not all(is_statement(node) for node in nodes) or _is_unfinished(nodes[-1]):
            return None
        if language == "python" and [node.kind for node in nodes] == ["Expr"] and not text.endswith(";"):
            place, nodes = "expression", [core(nodes[0])]
    elif place == "expression" and (len(nodes) > 1 or not nodes[0].named or _is_no_expression(nodes[0])):
        return None
    if place == "item" and nodes[0].kind == "binary_expression" and _is_no_expression(nodes[0]):
        return None
    form = Form(place)
    builder = _Builder(
        form, data, start, [h._replace(start=h.start + start, end=h.end + start) for h in holes]
    )
    form.shapes = builder.shapes(nodes, 1)
    form.tail = decode(data[builder.done : end])
    words = (token.text for token in form.tokens if token.node.kind in ("identifier", "type_identifier"))
    if builder.holes or _KEYWORDS[language].intersection(words):
        return None
    return form


def _nodes_within(root: Node, start: int, end: int) -> list[Node]:
    """The largest nodes that lie in `start:end`, if they are siblings and no other node reaches into it."""
    node = root
    while True:
        parts = statements_in(node) if node.kind == "Module" else node.parts
        touching = [part for part in parts if part.start < end and part.end > start]
        inside = [part for part in touching if start <= part.start and part.end <= end]
        if len(inside) == len(touching):
            return inside
        if len(touching) > 1:
            return []
        node = touching[0]


def _is_unfinished(statement: Node) -> bool:
    """A C statement without its `;`, which the parser lets pass as a macro."""
    types = (statement, *(part for part in statement.parts[-2:-1] if part.role == "type"))
    if any(node.kind in ("sized_type_specifier", "primitive_type") for node in types):
        return True  # `long long` is a type, though the parser takes `long long;`
    if statement.document.language != "cuda" or statement.kind.endswith("_specifier"):
        return False
    return not statement.text.endswith((";", "}", ":"))


def _is_no_expression(node: Node) -> bool:
    if node.kind == "binary_expression":  # `T* p = q`
        if node.document.language == "cuda" and re.fullmatch(
            r"[\w:]+(?:[*&] +| +[*&])[A-Za-z_]\w*", node.text
        ):
            return True  # nobody spaces a product like `T* p`
        return node.parts[-1].kind == "assignment_expression" or node.parts[0].text in (
            "float",
            "double",
            "int",
        )
    return node.kind in ("compound_statement", "type_descriptor")


class _Builder:
    def __init__(self, form: Form, data: bytes, start: int, holes: list[Hole]) -> None:
        self.form = form
        self.data = data
        self.done = start
        self.holes = {hole.start: hole for hole in holes}
        self.brackets = 0

    def shapes(self, nodes: Sequence[Node], depth: int) -> list[Shape]:
        if depth > MAX_DEPTH:
            raise PatternError(f"it nests deeper than the limit of {MAX_DEPTH}")
        self.form.depth = max(self.form.depth, depth)
        found = []
        for node in nodes:
            if node.end <= self.done:
                continue  # added to make a hole parse
            if shape := self.hole(node, nodes):
                found.append(shape)
            elif is_leaf(node := core(node)) or _is_plain_name(node):
                found.append(self.leaf(node))
            else:
                parts = self.shapes(parts_of(node), depth + 1)
                found.append(Shape(kind_of(node), node, parts))
        return found

    def hole(self, node: Node, siblings: Sequence[Node]) -> Shape | None:
        hole = self.holes.get(node.start)
        if hole is None or (node.kind in BLOCKS and node.kind != "case_statement"):
            return None
        ended = hole.many and node.kind == "expression_statement" and node.end == hole.end + 1  # `$$$BODY;`
        spread = node.end <= hole.end and any(other.end == hole.end for other in siblings)
        if not (ended or spread or (node.kind == "match_arm" and node.end == hole.end + 1)):
            return None
        del self.holes[node.start]
        statement = is_statement(node)
        token = self.add(node.start, max(node.end, hole.end), core(node), hole)
        self.form.tokens[token].statement = statement
        self.done += hole.in_tuple
        return Shape("$", node, token=token, hole=hole)

    def leaf(self, node: Node) -> Shape:
        self.brackets -= node.kind in (")", "]", "}")
        token = self.add(node.start, node.end, node, None)
        self.brackets += node.kind in ("(", "[", "{")
        key = dotted_name(node) or leaf_key(node)
        kind = "name" if node.kind in ("Name", "Attribute") else "leaf"
        return Shape(kind, node, token=token, key=key, regex=_leaf_regex(key))

    def add(self, start: int, end: int, node: Node, hole: Hole | None) -> int:
        text, gap = decode(self.data[start:end]), decode(self.data[self.done : start])
        self.form.tokens.append(Token(text, gap, node, hole, brackets=self.brackets))
        self.done = end
        return len(self.form.tokens) - 1


def _is_plain_name(node: Node) -> bool:
    """A dotted Python name counts as one token, because an import can spell it any other way."""
    return node.kind == "Attribute" and dotted_name(node) is not None and not PLACEHOLDER.search(node.text)


def _leaf_regex(key: str) -> re.Pattern[str] | None:
    if not PLACEHOLDER.search(key):
        return None
    seen: set[str] = set()
    anything = ".*" if key[-1] in "\"'#" else r"\w+"

    def group(found: re.Match[str]) -> str:
        name, repeated = found["name"], found["name"] in seen
        seen.add(name)
        return f"(?P={name})" if repeated else f"(?P<{name}>{anything})"

    if len(PLACEHOLDER.findall(key)) > 3:
        raise PatternError("a name or string can hold at most three holes")
    return re.compile(PLACEHOLDER.sub(group, re.escape(key)), re.DOTALL)


def hidden_code(language: Language, form: Form) -> str:
    """Code between the tokens that is not in the tree, such as a directive."""
    gaps = (code_of(language, gap) for gap in (*(token.gap for token in form.tokens), form.tail))
    return next(("".join(words) for words in gaps if set(words) - {",", ";"}), "")

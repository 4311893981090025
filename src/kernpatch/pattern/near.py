"""Code that is no match, but that a pattern's author may well have meant. Reports list it."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from msgspec.structs import replace

from kernpatch.model.source import decode, encode
from kernpatch.pattern.errors import CannotEdit
from kernpatch.pattern.forms import Form, Shape
from kernpatch.pattern.holes import PLACEHOLDER, Hole
from kernpatch.pattern.imports import Binding, rust_bindings
from kernpatch.pattern.matcher import Capture, Match, match_at
from kernpatch.pattern.search import Pattern
from kernpatch.syntax.document import Document
from kernpatch.syntax.node import Node

IMPORTS = ("Import", "ImportFrom")
_DECLARATIONS = ("declaration", "let_declaration", "use_declaration", "struct_expression", *IMPORTS)
_USE = re.compile(rb"\buse\s+[\w\s:{},*]++;")
_DIRECTIVE = re.compile(rb"[ \t]*#[ \t]*(?:if|ifdef|ifndef|elif|pragma|define|undef)\b")


def near_misses(pattern: Pattern, document: Document, matches: Sequence[Match]) -> list[Match]:
    """Declarations with more than the pattern has, and calls that are spelt another way."""
    if document.language != pattern.language or not pattern.may_match(document.source.data):
        return []
    form = pattern.forms[0]
    root, found = form.shapes[0], list[Match]()
    if len(form.shapes) == 1 and root.kind in _DECLARATIONS:
        matched = {match.node for match in matches}
        for node in pattern.candidates(document):
            if node not in matched and (near := _tried(pattern, node) or _in_use_list(form, node)):
                found.append(near)
    elif pattern.has_keywords and len(form.shapes) == 1:
        found += filter(None, (match_at(form, node, any_order=True) for node in pattern.candidates(document)))
    elif pattern.language != "python" and len(form.shapes) == 1:
        found += _other_spellings(pattern, document)
    taken = {match.start for match in matches}
    return list({near.start: near for near in found if near.start not in taken}.values())


def outside_the_tree(pattern: Pattern, document: Document) -> Iterator[tuple[int, str]]:
    """Where a pattern that is one name or type stands in text that has no nodes, with the reason."""
    form, data = pattern.forms[0], document.source.data
    if pattern.language != "cuda" or (len(form.tokens) > 1 and form.shapes[0].kind != "sized_type_specifier"):
        return
    words = [token.text for token in form.tokens]
    if any(token.hole for token in form.tokens) or not words[0].isidentifier():
        return
    for offset in document.find_words(words[0]):
        node, macro = document.node_at(offset), document.macro_at(offset)
        if node is not None and node.kind == "identifier" and re.search(r"[\s*&]", node.text):
            own = [word for word in re.findall(r"\w+", node.text) if word not in ("const", "volatile")]
            if own == words:
                yield offset, "it is part of a type that is passed to a macro; use `text` there"
        elif _DIRECTIVE.match(data, data.rfind(b"\n", 0, offset) + 1) and document.directives_in(
            offset, offset + 1
        ):
            in_body = macro is not None and offset >= macro.body_span[0]
            if not in_body and not document.comments_in(offset, offset + 1):
                yield offset, "it stands in a directive; use `text` there"


def imported_names(near: Match) -> list[Match]:
    """Of `import os, cupy`, the parts that have to go when `import cupy` goes."""
    if near.node.kind not in IMPORTS:
        return []
    document, hole, last = near.node.document, near.form.shapes[0].parts[-1].hole, near.spans[-1]
    return [
        replace(
            near,
            nodes=(name,),
            start=name.start,
            end=name.end,
            captures=near.captures
            | ({hole.name: Capture(document, name.start, name.end, (name,))} if hole else {}),
        )
        for name in near.node.fields("names")
        if hole or (last and name.end == last[1])
    ]


def _tried(pattern: Pattern, node: Node) -> Match | None:
    try:
        return pattern.match(node, lenient=True)
    except CannotEdit:
        return None


def _in_use_list(form: Form, node: Node) -> Match | None:
    wanted = form.shapes[0].node
    if {node.kind, wanted.kind} != {"use_declaration"}:
        return None
    paths = {path for _, path in rust_bindings(node.text)}
    if all(path in paths for _, path in rust_bindings(wanted.text)):
        return Match((node,), node.start, node.end, {}, form, [])
    return None


def _other_spellings(pattern: Pattern, document: Document) -> Iterator[Match]:
    """Calls with template arguments that the pattern lacks, or with another Rust path to the same item."""
    form = pattern.forms[0]
    chain = [form.shapes[0]]
    while chain[-1].kind in ("call_expression", "generic_function", "macro_invocation"):
        chain.append(chain[-1].parts[0])
    head, data = chain[-1], document.source.data
    name = (head.parts[-1] if head.parts else head).key
    if not name.isidentifier() or PLACEHOLDER.search(name):
        return
    if len(chain) == 2 and re.search(rb"%b\s*(?:::\s*)?<(?!\s*<)" % encode(name), data):
        yield from filter(None, (_tried(pattern, node) for node in pattern.candidates(document)))
    if head.kind != "scoped_identifier" or PLACEHOLDER.search(head.node.text):
        return
    wanted, uses = _path(head.node), _uses(document)
    words = {wanted.split("::")[-2]} | {
        alias for alias, path in uses if alias != "*" and path.endswith(tuple(wanted.split("::")[-2:]))
    }
    for offset in document.find_words(*words):
        node = document.node_at(offset)
        while node is not None and node.parent is not None and node.parent.kind == "scoped_identifier":
            node = node.parent
        if node is None or _path(node) == wanted or node.enclosing("use_declaration"):
            continue
        first, separator, rest = _path(node).partition("::")
        meanings = [path + separator + rest for alias, path in uses if alias == first] or [_path(node)]
        if any(f"::{meaning}".endswith(f"::{wanted}") for meaning in meanings):
            outer = [node, *node.ancestors()][len(chain) - 1 : len(chain)]
            if outer and (found := _rest_matches(form, head, outer[0])):
                yield found


def _rest_matches(form: Form, head: Shape, node: Node) -> Match | None:
    """The match at `node`, whatever stands in the place of `head`."""
    last = head.parts[-1]

    def opened(shape: Shape) -> Shape:
        if shape is head:
            return Shape("$", head.node, token=last.token, hole=Hole("_0", False, 0, 0))
        return replace(shape, parts=[opened(shape.parts[0]), *shape.parts[1:]])

    return match_at(replace(form, shapes=[opened(form.shapes[0])]), node, lenient=True)


def _path(node: Node) -> str:
    return "".join(node.text.split())


@lru_cache(maxsize=2)
def _uses(document: Document) -> list[Binding]:
    texts = (decode(text) for text in _USE.findall(document.source.data))
    return [binding for text in texts if _is_balanced(text) for binding in rust_bindings(text)]


def _is_balanced(text: str) -> bool:
    return text.count("{") == text.count("}") and text.find("{") <= text.find("}")

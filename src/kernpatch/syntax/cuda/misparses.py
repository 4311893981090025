"""Code that parses without an error but wrongly, because the grammar cannot tell a type from a value.

A regular expression finds each candidate, and the tree says whether it went wrong.
"""

import re
from collections.abc import Iterator
from itertools import chain, islice

import tree_sitter

from kernpatch.syntax.cuda.heads import last_word
from kernpatch.syntax.cuda.vocabulary import Vocabulary
from kernpatch.syntax.node import Span
from kernpatch.syntax.treesitter import Patch, Tree

UNWRAP = "unwrap"  # a patch's kind: the node in its place replaces its parent

_IN_PARENTHESES = re.compile(rb"\(\s*+([A-Za-z_][\w:]*+)\s*+\)\s*+(\((?!\s*\))|[-+*&](?![=&>]))")
_AFTER_NAME = re.compile(rb"(?<!return)(?<=[\w\]])\s*\Z")
_STATEMENT = (
    rb"\s*+(?!(?:if|for|while|switch|return|else|catch)\b)"
    rb"(?:(?:[\w:]++(?:<[^;(){}]*>)?[\s*&]++){1,6}(\w++)\s*+[(,]|(\w++)\s*+\([^;{}]*\)\s*+\{)"
)
_FIRST_STATEMENT = re.compile(_STATEMENT)
_NEXT_STATEMENT = re.compile(rb"[;{}]" + _STATEMENT)
_HEADED = (
    rb"(?=\s*+(?!(?:if|for|while|switch|return|else|do)\b)([A-Za-z_]\w*+)"
    rb"\s*+(\((?:[^;{}()]++|\((?:[^;{}()]++|\([^;{}()]*+\))*+\))*+\))?+"
    rb"\s*+([A-Za-z_]\w*+|[*({]|\+\+|--))"
)
_FIRST_HEADED = re.compile(_HEADED)
_NEXT_HEADED = re.compile(rb"(?:[;{})]|else\b)" + _HEADED)
_TEMPLATED = rb"\s*+([\w:]++)(<)[^;(){}|=]{1,300}>[\s*&]*+\w++\s*+(?=[=;(\[])"
_FIRST_TEMPLATED = re.compile(_TEMPLATED)
_NEXT_TEMPLATED = re.compile(rb"[;{}]" + _TEMPLATED)
_LESS = re.compile(rb"<(?<!<<)(?![<=])(?=[^;{}]{0,300}?(?:(?:&&|\|\||\?)[^;{}>]{0,300}+>|>\s*+[-+]))")
_BUILT_IN_ARGUMENT = re.compile(rb"\((?<=\w\()\s*+(float|double|bool|char|int|u?int\d+_t|size_t)\s*+\)\s*+;")
_LOGIC = re.compile(rb"&&(?!\s*[>,.])|\|\||\?")
_SIGN = re.compile(rb"\s*[-+]")
_ELSE = re.compile(rb"else\b")
_MAX_ELSES = 256  # more in one piece are a chain, in which each look-up costs its depth
_NEAR = 4000  # bytes searched for a use of a name as a value
_NAMES = ("type_identifier", "qualified_identifier", "template_type")


def casts(flat: bytes, start: int, end: int, words: Vocabulary) -> Iterator[Patch]:
    """`(T)(a + b)` is no call and `(T)-x` no difference. This needs no tree."""
    for found in _IN_PARENTHESES.finditer(flat, start, end):
        at = found.start()
        if not _AFTER_NAME.search(flat, max(at - 8, start), at) and words.is_type(
            found[1].decode(), likely=found[2] == b"("
        ):
            yield Patch(found.start(1), found.start(1), b"const ")


def headed(flat: bytes, start: int, end: int, words: Vocabulary, *, in_block: bool) -> Iterator[Patch]:
    """`ON_THREAD(0) step(y);` declares no `step`. This needs no tree."""
    body = start if in_block else flat.find(b"{", start, end)
    if body < 0:
        return
    for found in chain([_FIRST_HEADED.match(flat, body, end)], _NEXT_HEADED.finditer(flat, body, end)):
        if found and (found[2] or found[1].isupper()) and found[3] != b"else":
            given = found[2].decode("latin-1") if found[2] else None
            after_cast = found[0] == b")" and not words.is_head(*last_word(flat, found.end()))
            name, following = found[1].decode(), found[3].decode()
            second = following == "{" and found[0] == b")" and given is not None and words.is_macro(name)
            if not after_cast and (second or words.ends_before(name, given, following)):
                at = found.end(2 if found[2] else 1)
                yield Patch(at, at, b";")


def misparses(tree: Tree, start: int, end: int, words: Vocabulary) -> Iterator[Patch]:
    flat = tree.masked.flat
    for found in chain(
        [_FIRST_STATEMENT.match(flat, start, end)], _NEXT_STATEMENT.finditer(flat, start, end)
    ):
        if found and found[1]:
            yield from _variables(tree, tree.raw_at(found.start(1)))
        elif found:
            yield from _loop_macro(tree, tree.raw_at(found.start(2)))
    code = flat[start:end]  # a look for one byte is much faster than a search that finds nothing
    angled = b"<" in code and b">" in code
    templated = chain([_FIRST_TEMPLATED.match(flat, start, end)], _NEXT_TEMPLATED.finditer(flat, start, end))
    for found in templated if angled else ():
        less = tree.raw_at(found.start(2)).parent if found else None
        if found and less and less.type == "binary_expression":  # `tile<32> t = ...;` compares nothing
            yield Patch(found.start(1), found.start(1), b"const ")
    for found in _BUILT_IN_ARGUMENT.finditer(flat, start, end):
        around = tree.raw_at(found.start()).parent
        if around and around.type == "parenthesized_declarator":  # `LAUNCH(float);` declares no variable
            yield Patch(*found.span(1), b"a", "identifier")
    for found in _LESS.finditer(flat, start, end) if angled else ():
        if _is_comparison(tree, found.start()):
            yield Patch(*found.span(), b"<=", "<")
    for found in _IN_PARENTHESES.finditer(flat, start, end) if b":" in code else ():
        if b":" in found[1] and found[2] != b"(" and not words.is_type(found[1].decode()):
            cast = tree.raw_at(found.start()).parent
            if cast and cast.type == "cast_expression":  # `(Tile::N) * x`
                yield Patch(found.start(1), found.start(1), b"0,")
                yield Patch(*found.span(1), found[1], UNWRAP)


def stray_elses(tree: Tree, start: int, end: int) -> Iterator[Span]:
    """An `else` without an `if` passes for the name of a type."""
    for found in islice(_ELSE.finditer(tree.masked.flat, start, end), _MAX_ELSES):
        token = tree.raw_at(found.start())
        if token.type.endswith("identifier") and token.text == b"else":
            yield found.span()


def _variables(tree: Tree, name: tree_sitter.Node) -> Iterator[Patch]:
    """`dim3 g(n, m);` declares no function. A leading number in the list tells the parser so."""
    declaration = name.parent
    while declaration and declaration.type.endswith("declarator"):
        declaration = declaration.parent
    if (
        not declaration
        or declaration.type != "declaration"
        or not (kind := declaration.child_by_field_name("type"))
    ):
        return
    for declarator in declaration.children_by_field_name("declarator"):
        while declarator.type in ("pointer_declarator", "reference_declarator"):
            declarator = declarator.children[-1]
        listed = declarator.child_by_field_name("parameters")
        if not listed or not listed.named_child_count or declarator.children[0].type != "identifier":
            continue
        is_variable = kind.text == b"dim3" or (kind.text != b"void" and _is_local(declaration))
        if is_variable and all(map(_can_be_value, listed.named_children)):
            at = tree.local(listed)[0] + 1
            yield Patch(at, at, b"0,")


def _is_local(node: tree_sitter.Node) -> bool:
    return node.parent is not None and node.parent.type in (
        "compound_statement",
        "case_statement",
        "labeled_statement",
    )


def _can_be_value(parameter: tree_sitter.Node) -> bool:
    declarator = parameter.child_by_field_name("declarator")
    if parameter.type != "parameter_declaration" or parameter.children[0].type not in _NAMES:
        return False
    return not declarator or (
        declarator.type != "identifier" and not (declarator.text or b"").endswith((b"*", b"&"))
    )


def _loop_macro(tree: Tree, name: tree_sitter.Node) -> Iterator[Patch]:
    """`KERNEL_LOOP(i, n) { ... }` in a function defines no function."""
    declarator = name.parent
    definition = declarator and declarator.parent
    if declarator and definition and definition.type == "function_definition" and _is_local(definition):
        at = tree.local(declarator)[1]
        yield Patch(at, at, b";")


def _is_comparison(tree: Tree, at: int) -> bool:
    """`i < n && j > -1` names no template."""
    arguments = tree.raw_at(at).parent
    if not arguments or arguments.type != "template_argument_list" or not (name := arguments.prev_sibling):
        return False
    flat, after = tree.masked.flat, tree.local(arguments)[1]
    logic, signed = _LOGIC.search(flat, at, after), _SIGN.match(flat, after)
    if not logic and not signed:
        return False
    if (logic and signed) or (flat[at - 1 : at].isspace() and flat[at + 1 : at + 2].isspace()):
        return True
    as_value = rb"\b" + re.escape(name.text or b"") + rb"\s*[-+=;,)\]]"
    return re.compile(as_value).search(flat, max(at - _NEAR, 0), at + _NEAR) is not None

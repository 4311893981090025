"""Finding a pattern's matches in a document, parsing as little of it as possible."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kernpatch.model.source import Language, encode
from kernpatch.pattern.errors import CannotEdit, PatternError
from kernpatch.pattern.forms import LANGUAGE_NAMES, Form, Shape, forms_of, hidden_code
from kernpatch.pattern.holes import PLACEHOLDER, names_in, readable
from kernpatch.pattern.keywords import in_code_order
from kernpatch.pattern.layout import code_of, without_comments
from kernpatch.pattern.matcher import Capture, Match, match_at
from kernpatch.pattern.names import aliases
from kernpatch.pattern.statements import BLOCKS, PYTHON_BLOCKS, is_whole_statement, statement_of
from kernpatch.pattern.view import kinds_like
from kernpatch.syntax.document import Document, Span, overlapping
from kernpatch.syntax.node import Node

_MAX_OPEN_HOLES = 30
_NO_CODE = PYTHON_BLOCKS | {"SimpleStatementLine"}
_NEAR = 200  # damage this many bytes on, in the same statement, may be what spoilt a match


class Search(NamedTuple):
    matches: list[Match]  # in source order, outer before inner
    unseen: list[tuple[int, str]]  # offsets where it might match but could not be tried, with the reason


class Pattern:
    """Code with holes: `$X` is one node, `$$$ARGS` several, `$_` unnamed. Raises `PatternError`."""

    def __init__(self, language: Language, text: str, forms: list[Form] | None = None) -> None:
        self.language = language
        self.text = text
        self.forms = forms or _checked_forms(language, text)
        self.names = frozenset(names_in(without_comments(language, text))) - {"_"}
        first = self.forms[0]
        self.literals = _literals(first.shapes)  # all of these stand in every match
        self.needles = [encode(text) for text in (*self.literals, *_fragments(first.shapes))]
        self.has_keywords = language == "python" and any(t.node.role == "keyword" for t in first.tokens)
        self._orders: dict[str, list[Form]] = {}
        self._anchors = _literals(first.shapes[:1])[:4]
        self._reach = 2 * max(form.depth for form in self.forms) + 4
        roots = [form.shapes[0] for form in self.forms]
        self._any_statement = None  # a lone `$X`, narrowed by `kind`, may be a statement
        if first.place == "expression" and first.shapes[0].hole and not first.shapes[0].hole.many:
            self._any_statement = Form(
                "statements", first.shapes, [replace(first.tokens[0], statement=True)], depth=1
            )
        self._kinds = None
        if all(shape.parts and shape.kind != "template_function" for shape in roots):
            self._kinds = frozenset(kind for shape in roots for kind in kinds_like(shape.kind))
            if first.place == "statements":  # the same statement, with or without its wrapper
                self._kinds |= {"expression_statement", "Expr", roots[0].parts[0].kind}

    def __repr__(self) -> str:
        return f"Pattern({self.language!r}, {self.text!r})"

    def may_match(self, data: bytes) -> bool:
        """False if a file with these bytes lacks one of the pattern's tokens."""
        return all(needle in data for needle in self.needles)

    def match(
        self,
        node: Node,
        bound: Mapping[str, Capture] | None = None,
        *,
        loose: bool = False,
        lenient: bool = False,
    ) -> Match | None:
        """The match that is `node`, or starts with it. Holes named in `bound` must hold the same code again."""
        if self._any_statement is not None and is_whole_statement(node):
            return match_at(self._any_statement, node, bound, loose)
        if node.kind in _NO_CODE:
            return None
        if (self._kinds is None or node.kind in self._kinds) and node.parent is not None:
            for form in self.forms:
                if found := match_at(form, node, bound, loose, lenient):
                    return found
            return self._reordered(node, bound, loose) if self.has_keywords else None
        return None

    def _reordered(self, node: Node, bound: Mapping[str, Capture] | None, loose: bool) -> Match | None:
        """The match of this pattern with its keyword arguments written in the code's order."""
        found = match_at(self.forms[0], node, bound, loose, any_order=True)
        text = in_code_order(found) if found else None
        if text is None:
            return None
        if text not in self._orders:
            self._orders[text] = forms_of(self.language, text)
        return next(filter(None, (match_at(form, node, bound, loose) for form in self._orders[text])), None)

    def matches(self, scope: Node | Document) -> list[Match]:
        """Every match in `scope`, nested ones too, in source order."""
        if isinstance(scope, Node):
            return self._try_all(scope.walk(), self.match).matches
        return self.search(scope).matches

    def search(self, document: Document, *, loose: bool = False) -> Search:
        """The matches, found from the pattern's rarest token, and the places that could not be read."""
        data = document.source.data
        if document.language != self.language or not self.may_match(data):
            return Search([], [])
        anchor, offsets, nodes = self._anchored(document)
        found = self._try_all(nodes, lambda node: self.match(node, loose=loose))
        unread = (
            self._unread(document, offsets, found.matches)
            if anchor
            else [start for start, _ in document.unparsed]
        )
        found.unseen.extend((offset, "the code here could not be parsed") for offset in unread)
        return found

    def candidates(self, document: Document) -> Iterable[Node]:
        """The nodes that a search tries."""
        return self._anchored(document)[2]

    def _anchored(self, document: Document) -> tuple[str | None, Sequence[int], Iterable[Node]]:
        """The rarest token, where it stands, and the nodes around those places."""
        data = document.source.data
        words = self._anchors or self.literals[:4]
        words = [word for word in words if len(word) > 2 or word == words[0]]  # `x` and `(` are never rare
        anchor = (
            min(words, key=lambda word: data.count(encode(word))) if words[1:] else next(iter(words), None)
        )
        other_names = aliases(document, anchor) if anchor and self.language == "python" else []
        offsets = document.find_words(anchor, *other_names) if anchor else []
        if anchor is None:
            nodes: Iterable[Node] = (node for root in document.roots for node in root.walk())
        elif self._anchors:
            nodes = self._around(document, offsets)
        else:
            nodes = (node for root in document.roots_with(anchor, *other_names) for node in root.walk())
        return anchor, offsets, nodes

    def _around(self, document: Document, offsets: Iterable[int]) -> Iterable[Node]:
        """The nodes that are close enough above one of `offsets` to be a match."""
        found: dict[Node, None] = {}
        kinds = self._kinds
        for offset in offsets:
            node = document.node_at(offset)
            for _ in range(self._reach):
                if node is None:
                    break
                if kinds is None or node.kind in kinds:
                    found[node] = None
                node = node.parent
        return found

    def _try_all(self, nodes: Iterable[Node], match: Callable[[Node], Match | None]) -> Search:
        found: dict[tuple[int, int], Match] = {}
        unseen = []
        word = self.forms[0].shapes[0].key if len(self.forms[0].tokens) == 1 else ""
        for node in nodes:
            try:
                # A keyword such as `__global__` is no named node, so no walk comes by it.
                keywords = (
                    [part for part in node.parts if part.kind == word and not part.named]
                    if word and node.kind not in BLOCKS
                    else []
                )
                for candidate in (node, *keywords):
                    if one := match(candidate):
                        found.setdefault((one.start, -one.end), one)
            except CannotEdit as error:
                unseen.append((node.start, str(error)))
        return Search([found[key] for key in sorted(found)], unseen)

    def _unread(self, document: Document, offsets: Iterable[int], matches: list[Match]) -> Iterator[int]:
        """Those of `offsets` where code that could not be parsed may hide a match."""
        matched: list[Span] = []
        for match in matches:
            matched += [(match.start, match.end)] if not matched or match.start >= matched[-1][1] else []
        complete: dict[Span, bool] = {}
        for offset in offsets:
            if overlapping(matched, offset, offset):
                continue
            node = document.node_at(offset)
            statement = statement_of(node) if node else None
            end = (
                max(offset + 1, statement.end) if statement and node and node.start == offset else offset + 1
            )
            for start, stop in document.unparsed_in(offset, min(end, offset + _NEAR))[:1]:
                span = (min(start, statement.start if statement else offset), max(stop, end))
                if span not in complete:
                    code = "".join(code_of(self.language, document.text(*span)))
                    complete[span] = all(word in code for word in self.literals if word[0].isalnum())
                if complete[span] and not document.comments_in(offset, offset + 1):
                    yield offset


def _literals(shapes: list[Shape]) -> list[str]:
    """The tokens that a match must spell the same way, words first and longest first."""
    found, stack = set(), list(shapes)
    while stack:
        shape = stack.pop()
        stack.extend(shape.parts)
        if shape.regex is not None or shape.key in ("", ",", ";"):
            continue
        if shape.kind == "name":
            found.add(shape.key.rpartition(".")[2])  # an import may give the rest another name
        elif shape.key[-1] in "\"'" or " " in shape.key:
            found.update(re.findall(r"(?<![\\\w])[A-Za-z_]\w*+(?=[\s\"']|$)", shape.key, re.ASCII)[-1:])
        else:
            found.add({"<<<": "<<", ">>>": ">>"}.get(shape.key, shape.key))
    return sorted(found, key=lambda word: (not word[-1].isalnum() and word[-1] != "_", -len(word), word))


def _fragments(shapes: Sequence[Shape]) -> Iterator[str]:
    """The fixed parts of names that have holes in them."""
    for shape in shapes:
        yield from _fragments(shape.parts)
        if shape.regex is not None and shape.key.isidentifier():
            yield from PLACEHOLDER.sub(" ", shape.key).split()


def _checked_forms(language: Language, text: str) -> list[Form]:
    code = code_of(language, text)
    if not code:
        raise PatternError("the pattern holds no code; to find a comment, use `text`")
    if language == "cuda" and re.search(r"(?m)^\s*#", text):
        raise PatternError("a directive can be matched only alone, as a step's one `match`")
    forms = forms_of(language, text)
    if not forms:
        raise PatternError(
            f"`{shortened(text)}` does not parse as {LANGUAGE_NAMES[language]}{_hint(code, text)}"
        )
    if hidden := hidden_code(language, forms[0]):
        raise PatternError(f"a pattern cannot match `{readable(hidden)}`, which the parser skips; use `text`")
    if language != "rust" and (
        small := next((t for t in forms[0].tokens if re.match(r"\$[a-z]", t.text)), None)
    ):
        raise PatternError(f"`{small.text}` is no hole; write its name in capitals: `{small.text.upper()}`")
    if sum(bool(token.hole and token.hole.many) for token in forms[0].tokens) > _MAX_OPEN_HOLES:
        raise PatternError(f"it has more than the limit of {_MAX_OPEN_HOLES} `$$$` holes")
    return forms


def shortened(text: str, length: int = 60) -> str:
    text = " ".join(text[: 4 * length].split())
    return text if len(text) <= length else text[: length - 3] + "..."


def _hint(code: list[str], text: str) -> str:
    for opener, closer in ("()", "[]", "{}"):
        if code.count(opener) != code.count(closer):
            return f": it has {code.count(opener)} `{opener}` and {code.count(closer)} `{closer}`"
    if small := re.search(r"\$[a-z]\w*", text):
        return f"; write a hole's name in capitals: `{small.group().upper()}`"
    if "..." in text:
        return "; write `$$$` for any number of arguments or statements"
    return "; a pattern is a whole expression, statement, declaration or type"

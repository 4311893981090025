"""Patches that make uses of macros parse. They are tried only on code that has errors."""

import re
from collections.abc import Callable, Iterator

from kernpatch.syntax.cuda.vocabulary import PRIMITIVES, SPECIFIERS, Vocabulary
from kernpatch.syntax.tokens import Token, scan, word_set
from kernpatch.syntax.treesitter import Patch

ATTRIBUTE = "attribute_macro"

_STATEMENTS = word_set("for while do if switch return break continue goto case default try throw asm")
_DECLARATIONS = word_set("template namespace using typedef static_assert public private protected")
_KEYWORDS = (
    _STATEMENTS | _DECLARATIONS | {"else", "new", "delete", "sizeof", "operator", "final", "and", "or", "not"}
)
_NO_VALUES = (
    PRIMITIVES
    | SPECIFIERS
    | _KEYWORDS
    | {
        f"{name}_t"  # keywords to the grammar
        for name in (
            "size",
            "ssize",
            "ptrdiff",
            "intptr",
            "uintptr",
            "char8",
            "char16",
            "char32",
            "nullptr",
            "max_align",
        )
    }
    | {f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)
_ON_ITS_OWN = re.compile(r"BEGIN|END|PUSH|POP|PRAGMA|UNROLL|LOOP|EACH|^FOR|_FOR|ragma$")
_BLANK_LINE = re.compile(rb"\n[ \t\r]*\n")
_AROUND_ATTRIBUTES = {("(", "*"), ("struct", "{"), ("union", "{")}
_PAIRS = {")": "(", "]": "[", "}": "{"}
_IN_TEMPLATE = 200  # tokens searched for the `>` that closes template arguments


class Tokens:
    """The tokens of a piece. Indexes just outside it give an empty token."""

    def __init__(
        self,
        flat: bytes,
        ranges: list[tuple[int, int]],
        vocabulary: Vocabulary,
        heads: set[int],
        *,
        in_block: bool,
    ) -> None:
        self.heads = heads  # the ends of the macros that have been given a semicolon already
        self.in_block = in_block
        self.flat = flat
        self.ranges = ranges
        self.words = vocabulary
        self.items = [token for span in ranges for token in scan(flat, *span)]
        self.partner: dict[int, int] = {}
        self._nothing = Token("", "", ranges[-1][1], ranges[-1][1])
        opened: list[int] = []
        for index, token in enumerate(self.items):
            if token.text in ("(", "[", "{"):
                opened.append(index)
            elif opened and _PAIRS.get(token.text) == self.items[opened[-1]].text:
                self.partner[index] = opening = opened.pop()
                self.partner[opening] = index
        self._first_brace = next((i for i, token in enumerate(self.items) if token.text == "{"), -1)
        self.macros = [
            i
            for i, t in enumerate(self.items)
            if t.kind == "name" and (vocabulary.is_macro(t.text) or self._in_list(i))
        ]

    def __getitem__(self, index: int) -> Token:
        return self.items[index] if 0 <= index < len(self.items) else self._nothing

    def _in_list(self, index: int) -> bool:
        """`X(a) X(b)`, where `X` is a macro's parameter."""
        name = self[index].text
        if self[index + 1].text != "(" or name in _KEYWORDS:
            return False
        after, before = self.call_end(index) + 1, self.partner.get(index - 1, -1) - 1
        return self[after].text == name or (self[index - 1].text == ")" and self[before].text == name)

    def is_in_block(self, index: int) -> bool:
        """Whether braces are open at `index`. Bodies of classes and namespaces are blank here."""
        return self.in_block or self.partner.get(self._first_brace, -1) > index > self._first_brace

    def call_end(self, index: int) -> int:
        """The last token of the name at `index` with its arguments, if it has any."""
        return self.partner.get(index + 1, index) if self[index + 1].text == "(" else index

    def template_end(self, index: int) -> int:
        """Likewise for template arguments."""
        if self[index + 1].text != "<":
            return index
        depth = 0
        for at in range(index + 1, index + _IN_TEMPLATE):
            text = self[at].text
            depth += (text == "<") - (len(text) if text in (">", ">>", ">>>") else 0)
            if depth <= 0 or text in (";", "{", "}", ""):
                return at if depth <= 0 else index
        return index

    def patch(self, first: int, last: int, text: bytes, kind: str | None = None) -> Patch:
        return Patch(self[first].start, self[last].end, text, kind)

    def after(self, index: int, text: bytes) -> Patch:
        return Patch(self[index].end, self[index].end, text)


def _statement_macros(tokens: Tokens) -> dict[int, int]:
    """The first and last token of each macro that is a statement without a semicolon."""
    found: dict[int, int] = {}
    ended = -1
    for index in tokens.macros:
        name, before = tokens[index].text, tokens[index - 1].text
        head = tokens[tokens.partner.get(index - 1, -1) - 1].text if before == ")" else ""
        if index - 1 != ended and before not in (";", "{", "}", ":", "else") and head not in _STATEMENTS:
            continue
        last = tokens.call_end(index)
        following = tokens[last + 1]
        gap = tokens.flat[tokens[last].end : following.start]
        if tokens[last].end in tokens.heads:
            alone = True
        elif following.text == "}":
            opening = tokens.partner.get(last + 1, 0)
            alone = before != "{" or tokens[opening - 1].text in (")", "else", "do", ":", ";", "}", "")
        elif following.text == "{":
            alone = bool(_ON_ITS_OWN.search(name)) or (last > index and tokens.is_in_block(index))
        elif following.text in _STATEMENTS | _DECLARATIONS | {"", "else"}:
            alone = True
        elif (
            following.kind != "name" and following.text not in ("::", "[", "~")
        ) or tokens.words.is_attribute(name):
            alone = False
        elif last > index:
            alone = b"\n" in gap or following.text == name or bool(_ON_ITS_OWN.search(name))
        else:
            alone = following.kind == "name" and bool(
                _BLANK_LINE.search(gap) or (b"\n" in gap and _ON_ITS_OWN.search(name))
            )
        if alone:
            found[index] = ended = last
    return found


def statement_macros(tokens: Tokens) -> Iterator[Patch]:
    """`INSTANTIATE(float)` on a line of its own gets its semicolon."""
    for first, last in _statement_macros(tokens).items():
        if tokens[last].end in tokens.heads:
            continue
        is_body = tokens[tokens.partner.get(first - 1, -1) - 1].text == "if"
        hides_if = tokens[last + 1].text == "else" and not is_body
        yield tokens.after(last, b";if(v);" if hides_if else b";")


def attribute_macros(tokens: Tokens) -> Iterator[Patch]:
    """In a run of names, what is more than a type and a declarator is an attribute: `HOST_DEVICE T f(`."""
    statements = _statement_macros(tokens)
    index = 0
    while index < len(tokens.items):
        if index in statements:
            index = statements[index] + 1
            continue
        units, end = _run(tokens, index)
        yield from _attributes_in(tokens, units)
        index = max(end, index + 1)
        if (
            units
            and tokens[units[-1][0] + 1].text == "("
            and not tokens.words.is_attribute(tokens[units[-1][0]].text)
        ):
            index = min(index, units[-1][0] + 2)  # parameters have attributes too


def _run(tokens: Tokens, index: int) -> tuple[list[tuple[int, int]], int]:
    """The first and last token of each name in the run that starts at `index`, and where the run ends."""
    units: list[tuple[int, int]] = []
    while (token := tokens[index]).kind == "name" and token.text not in _KEYWORDS - {"typedef"}:
        last = index
        if token.text == "decltype" or token.text == "alignas" or tokens.words.is_macro(token.text):
            last = tokens.call_end(index)
        if last == index:
            last = tokens.template_end(index)
            while (
                tokens[last + 1].text == "::"
                and tokens[last + 2].kind == "name"
                and token.text not in SPECIFIERS
            ):
                last = tokens.template_end(last + 2)
        if token.text not in SPECIFIERS:
            if token.text in PRIMITIVES and units and tokens[units[-1][0]].text in PRIMITIVES:
                units.pop()
            units.append((index, last))
        index = last + 1
        typed = units and (
            tokens[units[-1][0]].text in PRIMITIVES
            or tokens.words.is_type(tokens[units[-1][0]].text, likely=True)
        )
        while typed and tokens[index].text in ("*", "&", "&&"):
            index += 1
    return units, index


def _attributes_in(tokens: Tokens, units: list[tuple[int, int]]) -> Iterator[Patch]:
    words = tokens.words
    rest = []
    for first, last in units:
        before, following = tokens[first - 1], tokens[last + 1]
        in_declaration = (
            following.kind == "name"
            or following.text == "~"
            or (
                following.text in ("{", ";", "=")
                and before.text in (")", "]")
                and (last > first or following.text == "{")
            )
        )
        in_declaration |= (before.text, following.text) in _AROUND_ATTRIBUTES
        if in_declaration and words.is_attribute(tokens[first].text):
            if tokens[first].text not in ("alignas", "__attribute__") or before.text not in (")", "]"):
                yield _attribute(tokens, first, last)
        else:
            rest.append((first, last))
    # Counted from the end, since a last name that has arguments is the declarator if a body follows.
    surplus = len(rest) - 2
    if (
        rest
        and tokens[rest[0][0] - 1].text in ("struct", "class", "union")
        and tokens[rest[-1][1] + 1].text in ("{", ":")
    ) or (
        rest and (tokens[rest[-1][1] + 1].text in ("operator", "~") or tokens[rest[-1][0]].text in PRIMITIVES)
    ):
        surplus += 1
    candidates = [unit for unit in rest if words.is_macro(tokens[unit[0]].text)]
    candidates.sort(key=lambda unit: words.is_type(tokens[unit[0]].text, likely=True))
    masked = dict(candidates[: max(surplus, 0)])
    yield from (_attribute(tokens, first, last) for first, last in masked.items())
    rest = [unit for unit in rest if unit[0] not in masked]
    if len(rest) == 2 and tokens[rest[0][0] + 1].text == "(" and tokens[rest[0][0]].text != "decltype":
        yield tokens.patch(*rest[0], b"T ", "type_identifier")  # `VECTOR(float, 4) v`


def _attribute(tokens: Tokens, first: int, last: int) -> Patch:
    before = tokens[first - 1]
    leads = before.text in ("", ";", "{", "}", ":", "(", ",", ">") or before.kind == "string"
    leads = (leads or before.text == ")") and (
        tokens[last + 1].kind == "name" or tokens[last + 1].text == "~"
    )
    if leads and tokens[last + 1].text in ("struct", "class", "union") and tokens[last + 3].text == "{":
        return tokens.patch(first, last, b"a;", ATTRIBUTE)
    # A leading one needs a stand-in, or the declaration would start after it.
    return tokens.patch(first, last, b"__attribute__((a))" if leads else b" ", ATTRIBUTE)


def lambda_attributes(tokens: Tokens) -> Iterator[Patch]:
    """`[=] __device__ (int i) {`"""
    for index, token in enumerate(tokens.items):
        if token.text != "]" or tokens[tokens.partner.get(index, 0) - 1].text in (")", "]"):
            continue
        for _ in ("before the parameters", "after them"):
            while (name := tokens[index + 1].text) in ("__device__", "__host__") or (
                tokens[index + 1].kind == "name" and tokens.words.is_macro(name) and name != "__attribute__"
            ):
                index += 1
                yield tokens.patch(index, index, b" ", ATTRIBUTE)
            if tokens[index + 1].text != "(":
                break
            index = tokens.call_end(index)


def macro_arguments(tokens: Tokens) -> Iterator[Patch]:
    """A macro also takes types, operators, statements or nothing."""
    for index in tokens.macros:
        closing = tokens.call_end(index)
        if closing <= index + 2 or tokens[index].text.startswith("__attribute"):
            continue
        if tokens[index - 1].text in PRIMITIVES or (
            tokens[closing + 1].text == "{" and tokens[index - 1].kind == "name"
        ):
            continue  # a function whose name is a macro's parameter
        first = at = index + 2
        is_statement = False
        while at <= closing:
            text = tokens[at].text
            if text == "," or at == closing:
                yield from _argument(tokens, first, at - 1, is_statement)
                first, is_statement = at + 1, False
            elif text == ";" or text in _STATEMENTS - {"default"}:
                is_statement = True
            elif text == "<<<":
                at = next((i for i in range(at, closing) if tokens[i].text == ">>>"), at)
            elif text in ("(", "[", "{"):
                at = max(at, min(tokens.partner.get(at, at), closing - 1))
            elif tokens[at].kind == "name":
                at = min(tokens.template_end(at), closing - 1)
            at += 1


def _argument(tokens: Tokens, first: int, last: int, is_statement: bool) -> Iterator[Patch]:
    if last < first:
        yield tokens.after(last, b"a")
    elif is_statement and last > first:
        yield from (tokens.after(first - 1, b"{"), tokens.after(last, b";}"))
    elif _is_no_expression(tokens, first, last):
        yield tokens.patch(first, last, b"a", "identifier")


def _is_no_expression(tokens: Tokens, first: int, last: int) -> bool:
    head, tail = tokens[first], tokens[last]
    if first == last:
        return (
            head.kind == "punctuation"
            or head.text in _NO_VALUES
            or (
                head.kind == "number"
                and not re.fullmatch(r"0[xX][\w'.+-]+|[\d'.]+(?:[eE][-+]?\d+)?[uUlLfF]*", head.text)
            )
        )
    if tail.text in (")", "}"):
        return False
    declares = head.text in PRIMITIVES | SPECIFIERS and tokens[first + 1].text not in ("(", "{")
    return declares or tail.text in ("*", "&", "&&")


def macros_beside_strings(tokens: Tokens) -> Iterator[Patch]:
    """`"line " STR(__LINE__)` is one string."""
    for index, token in enumerate(tokens.items):
        if token.kind == "string" and tokens[index + 1].kind == "name" and tokens[index - 1].text != "extern":
            yield tokens.after(index, b' ""')  # the grammar wants a string in second place
    for index in tokens.macros:
        last = tokens.call_end(index)
        before, following = tokens[index - 1], tokens[last + 1]
        linkage = tokens[index - 2].text == "extern"
        if last > index and not linkage and "string" in (before.kind, following.kind):
            yield tokens.patch(index, last, b'""', ATTRIBUTE)


MASKS: list[Callable[[Tokens], Iterator[Patch]]] = [
    lambda_attributes,
    statement_macros,
    macros_beside_strings,
    attribute_macros,
    macro_arguments,
]

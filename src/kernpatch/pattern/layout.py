"""Lines, indentation and comments, as far as text alone shows them."""

import re
from collections.abc import Callable
from functools import cache
from textwrap import dedent

from kernpatch.model.source import Language
from kernpatch.pattern.errors import CannotEdit
from kernpatch.syntax.document import Document
from kernpatch.syntax.node import Node

_SLASHES = r"//[^\r\n]*|/\*.*?\*/"
_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_CHAR = r"'(?:[^'\\\n]|\\.[^'\n]{0,8})'"
_COMMENTS = {"cuda": _SLASHES, "rust": _SLASHES, "python": r"#[^\r\n]*"}
_STRINGS = {
    "cuda": rf'R"(?P<tag>[^\s()]{{0,16}})\(.*?\)(?P=tag)"|{_QUOTED}|{_CHAR}',
    "rust": rf'b?r(?P<tag>#*)".*?"(?P=tag)|{_QUOTED}|{_CHAR}',
    "python": rf"(?P<tag>\"\"\"|''')(?:\\.|.)*?(?P=tag)|{_QUOTED}|'(?:[^'\\]|\\.)*+'",
}
_CONTINUATION = re.compile(r"[ \t]*\\\r?\n")
_LINE_TAIL = {
    "cuda": rb"(?:[ \t]*+/\*(?:[^*]|\*(?!/))*+\*/)*+(?:[ \t]*+//(?:\\\r?\n|[^\r\n])*+)?",
    "rust": rb"(?:[ \t]*+/\*(?:[^*]|\*(?!/))*+\*/)*+(?:[ \t]*+//[^\r\n]*+)?",
    "python": rb"(?:[ \t]*+;)?(?:[ \t]*+#[^\r\n]*+)?",
}
BOM = b"\xef\xbb\xbf"


@cache
def lexer(language: Language) -> re.Pattern[str]:
    """Splits code into the groups `comment`, `string`, `word` and `other`, and line breaks."""
    return re.compile(
        rf"(?P<comment>{_COMMENTS[language]})|(?P<string>{_STRINGS[language]})|(?P<word>\w+)"
        r"|\\\r?\n|(?P<newline>\n)|(?P<other>\S)",
        re.DOTALL,
    )


def lex(language: Language, text: str, *kinds: str) -> list[str]:
    """The pieces of `text` that are of one of the lexer's `kinds`."""
    return [found.group() for found in lexer(language).finditer(text) if found.lastgroup in kinds]


def code_of(language: Language, text: str) -> list[str]:
    """`text` without its layout and comments, for comparing."""
    return lex(language, text, "string", "word", "other")


def without_comments(language: Language, text: str) -> str:
    return lexer(language).sub(lambda found: " " if found.lastgroup == "comment" else found.group(), text)


def loose(language: Language, text: str, what: str, brackets: str = "([{") -> bool:
    """Whether `what`, a comma or a line break, stands in `text` outside strings and these `brackets`."""
    if what not in text:
        return False
    closers = brackets.translate(str.maketrans("([{", ")]}"))
    depth = 0
    for piece in lex(language, text, "other", "newline"):
        depth += (piece in brackets) - (piece in closers)
        if piece == what and not depth:
            return True
    return False


def tidy(text: str) -> str:
    """Code as a recipe gives it, without common indentation and outer white space."""
    return dedent(text.replace("\r\n", "\n")).strip()


def join_lines(text: str) -> str:
    """The text of a `#define` without its line continuations."""
    return _CONTINUATION.sub("\n", text)


def map_lines(language: Language, text: str, change: Callable[[str], str]) -> str:
    """Apply `change` to each line after the first, unless it is blank or goes on with a string."""
    if "\n" not in text:
        return text
    kept: set[int] = set()
    for found in lexer(language).finditer(text):
        if found.lastgroup == "string":
            kept.update(found.start() + inner.end() for inner in re.finditer("\n", found.group()))
    return re.sub(
        r"(?<=\n)[ \t]*\S", lambda head: head.group() if head.start() in kept else change(head.group()), text
    )


def indent_step(text: str) -> int:
    """How many columns one level of indentation takes in a recipe's code."""
    return min((len(found) for found in re.findall(r"\n([ \t]+)\S", text)), default=4)


def indent_text(place: Node, text: str, indent: str) -> str:
    """A recipe's `text` with its later lines indented like the code at `place`."""
    if "\n" not in text:
        return text
    step, unit = indent_step(text), indent_unit(place)

    def local(head: str) -> str:
        return indent + unit * ((len(head) - 1) // step) + " " * ((len(head) - 1) % step) + head[-1]

    return map_lines(place.document.language, text, local)


def indent_unit(place: Node) -> str:
    """One level of indentation as the code around `place` writes it."""
    source = place.document.source
    below = re.compile(rb"[{:][ \t]*\r?\n([ \t]+)\S").search(source.data, place.start, place.end)
    outer = source.indent(place.start)
    if (
        below
        and place.document.source.data.find(b"\n", place.start, below.start()) < 0
        and len(below.group(1)) > len(outer)
    ):
        return below.group(1).decode()[len(outer) :]
    for node in place.ancestors():
        if node.parent is not None and node.kind in ("compound_statement", "block", "IndentedBlock"):
            first = next((part for part in node.parts if part.named), None)
            around, inner = source.indent(node.parent.start), source.indent(first.start) if first else ""
            if len(inner) > len(around) and inner.startswith(around):
                return inner[len(around) :]
    return "\t" if "\t" in outer else "    "


def skip_blanks_back(data: bytes, offset: int, blanks: bytes = b" \t") -> int:
    while offset and data[offset - 1] in blanks:
        offset -= 1
    return offset


def skip_blanks(data: bytes, offset: int, blanks: bytes = b" \t") -> int:
    while offset < len(data) and data[offset] in blanks:
        offset += 1
    return offset


def line_start(document: Document, offset: int) -> int | None:
    """Where the line starts, if only blanks stand before `offset` on it."""
    data = document.source.data
    start = skip_blanks_back(data, offset)
    return start if start == 0 or data[start - 1] == 10 or (start == 3 and data[:3] == BOM) else None


def line_end(document: Document, offset: int) -> int | None:
    """Where the line's code and comments end, if no more code follows `offset` on it."""
    found = _line_tail(document.language).match(document.source.data, offset)
    return found.end(1) if found and found.end(1) <= document.span[1] else None


@cache
def _line_tail(language: Language) -> re.Pattern[bytes]:
    return re.compile(b"(" + _LINE_TAIL[language] + rb")[ \t]*\\?(?:\r?\n|\Z)")


def ends_in_comment(language: Language, text: str) -> bool:
    """Whether code put straight after `text` would become part of a line comment or directive."""
    comments = lex(language, text, "comment")
    if comments and not comments[-1].startswith("/*") and text.endswith(comments[-1]):
        return True
    return language == "cuda" and text.rpartition("\n")[2].lstrip().startswith("#")


def fit_macro(document: Document, offset: int, text: str) -> str:
    """`text` as it can stand at `offset`. A `#define` holds neither line comments nor directives."""
    if document.language != "cuda" or not ("//" in text or "#" in text) or not document.macro_at(offset):
        return text
    text = re.sub(r'(?m)^([ \t]*)#[ \t]*pragma[ \t]+([^"\\\n]*)$', r'\1_Pragma("\2")', text)
    if re.search(r"(?m)^[ \t]*#[ \t]*(if|ifn?def|else|elif|endif|include|define|undef|pragma)\b", text):
        raise CannotEdit("a directive cannot stand inside a `#define`")

    def block(found: re.Match[str]) -> str:
        piece = found.group()
        return f"/*{piece[2:].replace('*/', '* /')} */" if piece.startswith("//") else piece

    return lexer("cuda").sub(block, text)


def fuses(language: Language, left: bytes, right: bytes) -> bool:
    """Whether the last byte of `left` and the first of `right` would be read as one token."""
    pair = left[-1:] + right[:1]
    return pair in _FUSING[language] or (len(pair) == 2 and pair.replace(b"_", b"a").isalnum())


_FUSING = {
    "cuda": {b"--", b"++", b"&&", b"/*", b"//", b"::", b"<<", b">=", b"*="},
    "rust": {b"/*", b"//", b"::", b"<-", b">=", b"||"},
    "python": set[bytes](),
}

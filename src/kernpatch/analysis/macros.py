"""C macros and includes, read from the text alone: following a name must not cost a parse."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from kernpatch.model.source import decode, encode
from kernpatch.syntax.document import Arm, Document
from kernpatch.syntax.project import Project
from kernpatch.syntax.tokens import COMMENT, Token, scan

_SKIPPED = re.compile(COMMENT + rb'|"(?:[^"\\\n]|\\.)*+"|' + rb"'(?:[^'\\\n]|\\.){1,4}'", re.DOTALL)
_DIRECTIVE = re.compile(rb"^(?:\xef\xbb\xbf)?[ \t]*#[^\n\\]*+(?:\\[ \t\r]*+\n?[^\n\\]*+)*+", re.MULTILINE)
_DEFINE = re.compile(rb"#[ \t]*define[ \t]+(\w+)(?:\(([^)]*)\))?")
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)', re.MULTILINE)
_BY_REFERENCE = re.compile(rb"\b(\w++)\s*\((?=[^(){};]*?\b(?:int|unsigned|uint|dim3|\w+_t)\s*&\s*\w+\s*[,)])")
_TYPEDEF = re.compile(rb"typedef\s([^;{}()]+?)\b(\w+)\s*;|using\s+(\w+)\s*=([^;{}]+);")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_MAX_DEPTH = 48
_MAX_TOKENS = 200_000  # each level of macros can multiply the text


@dataclass(frozen=True, eq=False)
class Define:
    unit: "Unit"
    name: str
    parameters: tuple[str, ...] | None
    start: int  # of its body
    end: int

    @cached_property
    def tokens(self) -> list[Token]:
        return list(scan(self.unit.data, self.start, self.end))

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(token.text for token in self.tokens)


class Unit:
    """The text of one CUDA document, with comments blanked."""

    def __init__(self, units: "Units", document: Document) -> None:
        self.units = units
        self.document = document
        self.embedded = document.source.language != "cuda"
        self._raw = encode(document.code()) if self.embedded else document.source.data
        self._held: dict[str, bool] = {}
        self._macros_with: dict[tuple[str, ...], set[str]] = {}

    @cached_property
    def data(self) -> bytes:
        return _SKIPPED.sub(lambda m: b" " * len(m[0]) if m[0].startswith(b"/") else m[0], self._raw)

    @cached_property
    def code(self) -> bytes:
        """`data` with the directives blanked too."""
        return _DIRECTIVE.sub(lambda found: b" " * len(found[0]), self.data)

    def holds(self, word: str) -> bool:
        if word not in self._held:
            self._held[word] = encode(word) in self._raw
        return self._held[word]

    def offset(self, token: Token) -> int:
        """Where a token of `data` stands in the file. A string's escapes shift columns, but not lines."""
        if not self.embedded:
            return token.start
        starts = self.document.source.line_starts
        line = starts[min(self._raw.count(b"\n", 0, token.start), len(starts) - 1)]
        places = self.document.find_words(token.text)
        return next((at for at in places if at >= line), self.document.span[0])

    @cached_property
    def defines(self) -> dict[str, list[Define]]:
        found = defaultdict(list)
        for line in _DIRECTIVE.finditer(self.data) if self.holds("define") else ():
            if head := _DEFINE.search(self.data, *line.span()):
                names = None if head[2] is None else tuple(re.findall(r"\w*\.\.\.|\w+", decode(head[2])))
                found[decode(head[1])].append(Define(self, decode(head[1]), names, head.end(), line.end()))
        return dict(found)

    @cached_property
    def included(self) -> list["Unit"]:
        names = (decode(name) for name in _INCLUDE.findall(self._raw))
        return [unit for name in names if (unit := self.units.header(name, self.document.path))]

    @cached_property
    def visible(self) -> list["Unit"]:
        """This unit, then everything that it includes, nearest first."""
        found, seen = [self], {self}
        for unit in found:
            found.extend(new for new in dict.fromkeys(unit.included) if new not in seen)
            seen.update(unit.included)
        return found

    @cached_property
    def macros(self) -> dict[str, list[Define]]:
        """The definitions of each visible macro, from the nearest file that has any."""
        return {name: found for unit in reversed(self.visible) for name, found in unit.defines.items()}

    def macro(self, name: str, offset: int) -> Define | None:
        """The definition in force at `offset`: the last one before it, else a header's first."""
        found = self.macros.get(name)
        if not found:
            return None
        return next((d for d in reversed(found) if d.unit is self and d.start <= offset), found[0])

    def macros_with(self, *words: str) -> set[str]:
        """The visible macros whose expansion holds one of `words`."""
        if words not in self._macros_with:
            found = self._macros_with[words] = set()
            new = set(words)
            while new:
                users = (
                    unit.users.get(word, ()) for word in new for unit in self.visible if unit.holds(word)
                )
                new = {name for names in users for name in names} - found
                found |= new
        return self._macros_with[words]

    @cached_property
    def reference_takers(self) -> set[str]:
        """The functions that seem to take a number or a `dim3` by reference."""
        return {decode(name) for name in _BY_REFERENCE.findall(self.code)}

    @cached_property
    def users(self) -> dict[str, list[str]]:
        """For each word, this unit's macros that hold it."""
        found = defaultdict(list)
        for name, defines in self.defines.items():
            for define in defines:
                for word in set(re.findall(rb"[A-Za-z_]\w*|<<<", self.data[define.start : define.end])):
                    found[decode(word)].append(name)
        return found

    def compiles(self, unit: "Unit", offset: int) -> bool:
        """Whether `offset` of a visible unit is compiled if the build defines no macro. Reads only
        conditions that test one macro; any other counts as true."""
        for conditional in unit.document.conditionals if not unit.embedded else ():
            if conditional.span[0] <= offset < conditional.span[1]:
                taken = next((arm for arm in conditional.arms if self._is_taken(arm, unit)), None)
                if taken is None or not taken.body[0] <= offset < taken.body[1]:
                    return False
        return True

    def _is_taken(self, arm: Arm, unit: "Unit") -> bool:
        test = re.fullmatch(r"(!?)\s*(defined\b)?[\s(]*(\w+)[\s)]*", arm.condition.strip())
        if arm.keyword == "else" or test is None or test[3] in ("__CUDACC__", "__cplusplus", "__CUDA_ARCH__"):
            return arm.keyword != "ifndef"
        earlier = [
            d for d in self.macros.get(test[3], ()) if d.unit is not unit or d.start < arm.directive[0]
        ]
        by_value = arm.keyword in ("if", "elif") and not test[2]
        value = spell(earlier[-1].tokens) if earlier else test[3] if test[3].isdigit() else "0"
        return (value != "0" if by_value else bool(earlier)) != (arm.keyword == "ifndef" or bool(test[1]))

    def aliases(self, name: str, *, default_build: bool = False) -> list[str]:
        """What a `typedef`, `using` or `#define` makes of a type's name. `#if` arms can give several."""
        found = self._aliases(name)
        if default_build and len(found) > 1:
            found = [alias for alias in found if self.compiles(*alias[1:])] or found
        return [alias[0] for alias in found]

    def _aliases(self, name: str) -> list[tuple[str, "Unit", int]]:
        if name in self.macros:
            return [(spell(d.tokens), d.unit, d.start) for d in self.macros[name] if d.parameters is None]
        tables = (unit.typedefs for unit in self.visible if unit.holds("typedef") or unit.holds("using"))
        return next((table[name] for table in tables if name in table), [])

    @cached_property
    def typedefs(self) -> dict[str, list[tuple[str, "Unit", int]]]:
        found = defaultdict(list)
        for each in _TYPEDEF.finditer(self.code):
            found[decode(each[2] or each[3])].append((decode(each[1] or each[4]).strip(), self, each.start()))
        return found

    def resolve_type(
        self, spelling: str, known: Callable[[str], object], *, default_build: bool = False
    ) -> list[str]:
        """Every type that `spelling` may stand for, following aliases until `known` accepts one."""
        found, pending = [], [(spelling, 0)]
        while pending:
            text, depth = pending.pop(0)
            name = re.fullmatch(r"\s*(?:(?:const|static|constexpr)\s+)*(\w+)(\W.*)?", text, re.DOTALL)
            aliases = (
                self.aliases(name[1], default_build=default_build)
                if name and depth < 4 and not known(text)
                else []
            )
            pending.extend((alias + (name[2] or ""), depth + 1) for alias in aliases if name)
            if not aliases:
                found.append(text)
        return list(dict.fromkeys(found))


class Units:
    """The units of a project: `project.index(Units)`."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._units: dict[Document, Unit] = {}

    def of(self, document: Document) -> Unit:
        if document not in self._units:
            self._units[document] = Unit(self, document)
        return self._units[document]

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in self.project.snapshot.paths:
            found[posixpath.basename(path)].append(path)
        return found

    def header(self, name: str, includer: str) -> Unit | None:
        """The file beside the includer, else the nearest one whose path ends in `name`."""
        paths = self._by_name.get(posixpath.basename(name), [])
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(includer), name))
        paths = [beside] if beside in paths else [p for p in paths if f"/{p}".endswith(f"/{name}")]
        best = max(paths, key=lambda path: len(posixpath.commonprefix([path, includer])), default=None)
        document = self.project.document(best) if best else None
        return self.of(document) if document and document.language == "cuda" else None


def spell(tokens: Sequence[Token]) -> str:
    """Tokens as text, with spaces only between words and after commas."""
    return re.sub(r"(?<=[^\w,]) | (?=\W)", "", " ".join(token.text for token in tokens))


def closing(tokens: Sequence[Token], opener: int) -> int:
    """The index of the bracket that closes the one at `opener`, or of the last token."""
    pair, depth = (tokens[opener].text, _CLOSERS[tokens[opener].text]), 0
    for index in range(opener, len(tokens)):
        if tokens[index].text in pair:
            depth += 1 if tokens[index].text == pair[0] else -1
            if depth == 0:
                return index
    return len(tokens) - 1


def split(tokens: Sequence[Token], *, angles: bool = False) -> list[list[Token]]:
    """A list's items. With `angles`, `<` and `>` are brackets too."""
    items: list[list[Token]] = [[]]
    depth = 0
    for token in tokens:
        if token.text == "," and depth <= 0:
            items.append([])
            continue
        depth += (token.text in _CLOSERS) - (token.text in _CLOSERS.values())
        if angles and token.text in ("<", ">", ">>", ">>>"):
            depth += 1 if token.text == "<" else -len(token.text)
        items[-1].append(token)
    return items if tokens else []


class Expander:
    """Expands the macros that are in force at one place of a unit."""

    def __init__(self, unit: Unit, offset: int) -> None:
        self.unit = unit
        self.offset = offset
        self.used: list[Define] = []
        self._budget = _MAX_TOKENS

    def expand(self, tokens: Sequence[Token], active: frozenset[str] = frozenset()) -> list[Token]:
        out: list[Token] = []
        index = 0
        while index < len(tokens):
            token, index = tokens[index], index + 1
            define = self._define(token, active)
            arguments: list[list[Token]] = []
            if define and define.parameters is not None:
                if index < len(tokens) and tokens[index].text == "(":
                    end = closing(tokens, index)
                    arguments, index = split(tokens[index + 1 : end]), end + 1
                else:
                    define = None
            if define is None:
                out.append(token)
                continue
            self.used.append(define)
            body = list(self._substitute(define, arguments, active))
            self._budget -= len(body) + 1
            out.extend(self.expand(body, active | {define.name}))
        return out

    def _define(self, token: Token, active: frozenset[str]) -> Define | None:
        if token.kind != "name" or token.text in active or len(active) > _MAX_DEPTH or self._budget < 0:
            return None
        # Portability headers redefine CUDA's own words, such as `__global__`, for other compilers.
        reserved = token.text.startswith("__") or token.text in ("half", "nv_bfloat16", "const", "inline")
        return None if reserved else self.unit.macro(token.text, self.offset)

    def _substitute(
        self, define: Define, given: list[list[Token]], active: frozenset[str]
    ) -> Iterator[Token]:
        values: dict[str, list[Token]] = {}
        for index, name in enumerate(define.parameters or ()):
            if name.endswith("..."):
                comma = Token("punctuation", ",", 0, 0)
                values[name[:-3] or "__VA_ARGS__"] = [t for a in given[index:] for t in (comma, *a)][1:]
            else:
                values[name] = given[index] if index < len(given) else []
        out: list[Token] = []
        texts = ["", *(token.text for token in define.tokens), ""]
        joinable = False
        for before, token, after in zip(texts, define.tokens, texts[2:], strict=False):
            if token.text in ("#", "##"):
                continue
            piece = values.get(token.text, [token])
            if before == "#":
                piece = [token._replace(kind="string", text=f'"{spell(piece)}"')]
            elif token.text in values and "##" not in (before, after):
                piece = self.expand(piece, active | {f" {len(active)}"})  # the odd name counts the depth
            if before == "##" and out and out[-1].text == ",":
                del out[len(out) - (not piece) :]  # `, ##__VA_ARGS__` drops the comma before nothing
            elif before == "##" and joinable and piece:
                left = out.pop()
                piece = [left._replace(text=left.text + piece[0].text), *piece[1:]]
            joinable = bool(piece) or (before == "##" and joinable)
            out.extend(piece)
        return iter(out)

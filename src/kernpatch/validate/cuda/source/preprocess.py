"""The C preprocessor, over a snapshot. CUDA's own headers are only noted: the compiler reads those."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from kernpatch.preprocess.conditions import holds
from kernpatch.preprocess.includes import File
from kernpatch.preprocess.macros import Expander, Macro, PreprocessError, Span
from kernpatch.preprocess.tokens import (
    PRAGMA,
    Line,
    Token,
    Tokens,
    closing,
    lex,
    logical_lines,
    spell,
    text_at,
    words,
)
from kernpatch.validate.cuda.source import expansions
from kernpatch.validate.cuda.source.headers import Headers, Outside

_DEEPEST = 60
_MOST_TOKENS = 8_000_000  # of a unit
_PRAGMAS = ("unroll", "nv_unroll", "pack")  # the others change no code


@dataclass
class Preprocessed:
    tokens: list[Token] = field(default_factory=list)
    used: list[tuple[int, Macro]] = field(default_factory=list)  # macros met, by position in `tokens`
    macros: dict[str, Macro] = field(default_factory=dict)  # as they stand at the end
    files: set[str] = field(default_factory=set)
    outside: dict[str, Outside] = field(default_factory=dict)  # headers that were not read, in order
    inactive: dict[Line, Token] = field(default_factory=dict)  # skipped lines, with their `#if`
    errors: list[str] = field(default_factory=list)  # `#error` directives that were reached
    arms: dict[Line, list[Tokens]] = field(default_factory=dict)  # the skipped lines of each `#if`
    made: list[Span] = field(default_factory=list)

    def expand(self, text: str) -> list[Token]:
        return Expander(self.macros.get).expanded(lex(text))


@dataclass
class _Conditional:
    start: Token
    active: bool
    done: bool  # no later arm may be taken


def preprocess(files: Iterable[File], headers: Headers, defines: Iterable[str]) -> Preprocessed:
    reader = _Reader(headers)
    reader.result.macros.update((it.name.text, it) for it in map(expansions.passed, defines) if it)
    for file in files:
        reader.read(file, 0)
    return reader.result


class _Reader:
    def __init__(self, headers: Headers) -> None:
        self.result = Preprocessed()
        self._headers = headers
        self._expander = Expander(self.result.macros.get)
        self._once: set[str] = set()
        self._text: list[Token] = []  # waits here, since a macro call may span lines and `#if` arms

    def read(self, file: File, depth: int) -> None:
        again = file.path in self.result.files
        self.result.files.add(file.path)
        open_: list[_Conditional] = []
        for line in logical_lines(file.path, file.data):
            directive = text_at(line, 1) if line[0].text == "#" else None
            skipping = open_[-1] if open_ and not open_[-1].active else None
            if directive in ("if", "ifdef", "ifndef"):
                active = skipping is None and self._holds(line, file)
                open_.append(
                    _Conditional(skipping.start if skipping else line[0], active, active or bool(skipping))
                )
            elif directive in ("elif", "elifdef", "elifndef", "else", "endif"):
                if not open_:
                    raise PreprocessError(line[0], f"`#{directive}` without `#if`")
                if directive == "endif":
                    open_.pop()
                else:
                    arm = open_[-1]
                    arm.active = not arm.done and (directive == "else" or self._holds(line, file))
                    arm.done |= arm.active
            elif skipping and again:
                pass  # the first reading says what is left out: a second may only meet the include guard
            elif skipping:
                self.result.arms.setdefault(skipping.start.place, []).append(line)
                for number in range(line[0].line, line[-1].line + 1):
                    self.result.inactive[file.path, number] = skipping.start
            elif directive is None:
                self._text += line
            elif len(line) > 2:
                self._directive(line, file, depth)
        if open_:
            raise PreprocessError(open_[-1].start, "`#if` without `#endif`")
        self._flush()

    def _flush(self) -> None:
        if self._text:
            result, start = self.result, len(self.result.tokens)
            found, self._text = expansions.expansion(self._text, result.macros), []
            result.tokens += found.tokens
            if found.made and len(result.tokens) > _MOST_TOKENS:
                raise PreprocessError(use := found.made[-1][2], f"`{use.text}` expands to too much code")
            result.used += [(start + at, macro) for at, macro in found.used]
            result.made += [(start + first, start + end, use) for first, end, use in found.made]

    def _directive(self, line: Tokens, file: File, depth: int) -> None:
        kind, first = line[1].text, line[2]
        if kind == "pragma":
            if first.text == "once":
                self._once.add(file.path)
            elif first.text in _PRAGMAS:
                self._text += [first.but(PRAGMA), first.but("("), *line[2:], first.but(")")]
            return
        self._flush()
        if kind == "define":
            self.result.macros[first.text] = expansions.parsed(tuple(line[2:]))
        elif kind == "undef":
            self.result.macros.pop(first.text, None)
        elif kind == "error":
            self.result.errors.append(f"{first.path}:{first.line}: #error {spell(line[2:])}")
        elif kind == "include":
            name, found = self._find(line[2:], file)
            if not isinstance(found, File):
                self.result.outside.setdefault(name, found)
                for tokens in map(lex, self._headers.announced(name) if found == "cuda" else ()):
                    self.result.macros.setdefault(tokens[0].text, expansions.parsed(tuple(tokens)))
            elif depth > _DEEPEST:
                raise PreprocessError(first, f"`{name}` includes itself without end")
            elif found.path not in self._once:
                self.read(found, depth + 1)

    def _find(self, tokens: Tokens, file: File) -> tuple[str, File | Outside]:
        if tokens and tokens[0].text[0] not in '"<':
            tokens = self._expander.expanded(tokens)
        text = "".join(words(tokens))
        quoted = text.startswith('"')
        name = text[1:].partition('"' if quoted else ">")[0]
        return name, self._headers.for_compiler(name, file.path, quoted)

    def _holds(self, line: Tokens, file: File) -> bool:
        kind, tokens, macros = line[1].text, line[2:], self.result.macros
        own = None if kind.endswith("def") else "__has_include"  # which `defined` may ask about
        if own:
            # Twice, because a macro may itself expand to `__has_include(...)`.
            tokens = self._queries(expansions.expansion(self._queries(tokens, file), macros).tokens, file)
        answer = holds(kind, words(tokens), lambda name: 0 if name in macros or name == own else "undefined")
        if answer is None:
            raise PreprocessError(line[0], f"cannot evaluate `{spell(line)}`")
        return answer

    def _queries(self, tokens: Tokens, file: File) -> list[Token]:
        """The condition with `__has_include` answered."""
        out, at = [], 0
        while at < len(tokens):
            token = tokens[at]
            if token.text == "__has_include" and text_at(tokens, at + 1) == "(":
                end = closing(tokens, at + 1)
                found = self._find(tokens[at + 2 : end], file)[1]
                token, at = token.but(str(int(found != "missing"))), end
            out.append(token)
            at += 1
        return out

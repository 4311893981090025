"""Macro definitions and their expansion."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from kernpatch.preprocess.tokens import PRAGMA, Token, Tokens, lex, text_at, words

_MOST_TOKENS = 5_000_000

Span = tuple[int, int, Token]  # of the tokens that one use of a macro made, and that use


class PreprocessError(Exception):
    def __init__(self, at: Token, cause: str) -> None:
        super().__init__(f"{at.path}:{at.line}: {cause}")


@dataclass(frozen=True, eq=False)
class Macro:
    name: Token
    parameters: tuple[str, ...] | None  # None for a macro without parentheses
    variadic: bool
    body: Tokens

    @classmethod
    def parse(cls, tokens: Tokens) -> "Macro":
        """From the tokens after `#define`."""
        if text_at(tokens, 1) != "(" or tokens[1].space:
            return cls(tokens[0], None, False, tokens[1:])
        end = next((at for at, token in enumerate(tokens) if token.text == ")"), len(tokens))
        names = [token.text for token in tokens[2:end] if token.text not in (",", "...")]
        variadic = tokens[end - 1].text == "..."
        if variadic and tokens[end - 2].text in ("(", ","):
            names.append("__VA_ARGS__")
        return cls(tokens[0], tuple(names), variadic, tokens[end + 1 :])

    @classmethod
    def defined(cls, define: str) -> "Macro | None":
        """From the `NAME` or `NAME=VALUE` of a `-D`."""
        name, equals, value = define.partition("=")
        tokens = lex(f"{name} {value if equals else 1}")
        return cls.parse(tokens) if tokens else None

    @cached_property
    def keeps_lines(self) -> bool:
        """A macro that defines functions is code in its own right, so faults and coverage name its lines.

        What any other macro makes counts as written where it is used.
        """
        texts = {token.text for token in self.body}
        return "{" in texts and not texts.isdisjoint(("__global__", "__device__"))


class Expander:
    def __init__(self, macro_named: Callable[[str], Macro | None], most_tokens: int = _MOST_TOKENS) -> None:
        self._macro_named = macro_named
        self._most_tokens = most_tokens  # each level of macros can multiply the text
        self._active: set[str] = set()
        self._count = 0

    def expand(self, tokens: Tokens, out: list[Token], used: list[tuple[int, Macro]]) -> list[Span]:
        """Append the expansion to `out`, and each macro met to `used` with its position in `out`.

        Returns the spans of `out` that the macros used in `tokens` made.
        """
        spans: list[Span] = []
        macro_named, active = self._macro_named, self._active
        pending: list[Token | Macro] = list(reversed(tokens))  # a Macro marks the end of its expansion
        while pending:
            token = pending.pop()
            if isinstance(token, Macro):
                active.discard(token.name.text)
                spans[-1] = spans[-1][0], len(out), spans[-1][2]
            elif token.final or (macro := macro_named(token.text)) is None:
                out.append(token if token.text[0] != "_" else _builtin(token, out))
            elif token.text in active or _is_queried(out):
                out.append(token._replace(final=True))
            else:
                outermost = not active or not spans
                arguments = [] if macro.parameters is None else self._arguments(macro, pending)
                if arguments is None:
                    out.append(token)
                    continue
                inner: list[tuple[int, Macro]] = [(0, macro)]
                body = self._substitute(macro, token, arguments, inner)
                used.extend((len(out), met) for _, met in inner)
                self._count += len(body)
                if self._count > self._most_tokens:
                    raise PreprocessError(token, f"`{token.text}` expands to too much code")
                spans += [(len(out), len(out), token)] * outermost
                active.add(token.text)
                pending.append(macro)
                pending.extend(reversed(body))
        return spans

    def expanded(self, tokens: Tokens) -> list[Token]:
        out: list[Token] = []
        self.expand(tokens, out, [])
        return out

    def _arguments(self, macro: Macro, pending: list[Token | Macro]) -> list[list[Token]] | None:
        """Take a call's arguments off `pending`. None, with nothing taken, if no whole call follows."""
        arguments: list[list[Token]] = [[]]
        count, depth = len(macro.parameters or ()), 0
        active = set(self._active)
        for at in range(len(pending) - 1, -1, -1):
            token = pending[at]
            if isinstance(token, Macro):
                active.discard(token.name.text)
                continue
            if depth == 0:
                if token.text != "(":
                    return None
                depth = 1
                continue
            depth += (token.text == "(") - (token.text == ")")
            if depth == 0:
                self._active &= active
                del pending[at:]
                return arguments + [[]] * (count - len(arguments))
            if token.text == "," and depth == 1 and not (macro.variadic and len(arguments) == count):
                arguments.append([])
            else:
                arguments[-1].append(token._replace(final=True) if token.text in active else token)
        return None

    def _substitute(
        self, macro: Macro, use: Token, arguments: list[list[Token]], used: list[tuple[int, Macro]]
    ) -> list[Token]:
        raw = dict(zip(macro.parameters or (), arguments, strict=False))
        body = (
            _optional_parts(macro.body, bool(arguments and arguments[-1])) if macro.variadic else macro.body
        )
        expanded: dict[str, list[Token]] = {}
        out: list[Token] = []
        empty = False  # the left side of a `##` gave no token
        texts = ["", "", *(token.text for token in body), ""]
        for token, earlier, before, after in zip(body, texts, texts[1:], texts[3:], strict=False):
            text = token.text
            if text == "##" or (text == "#" and after in raw):
                continue
            place = token if macro.keeps_lines else use
            pasted = before == "##" or (before == "#" and earlier == "##")
            if text not in raw:
                stays = token.line == place.line and token.path == place.path
                part = [
                    token if stays else Token(text, place.path, place.line, token.space, False, token.start)
                ]
            elif before == "#":
                part = [place.but(_stringify(raw[text]))]
            elif pasted or after == "##":
                part = raw[text]
            else:
                if text not in expanded:
                    self.expand(raw[text], expanded.setdefault(text, []), used)
                part = expanded[text]
            if text in raw and part:
                part = [part[0]._replace(space=token.space), *part[1:]]
                if macro.keeps_lines:
                    part = [piece._replace(path=place.path, line=place.line) for piece in part]
            if pasted and earlier == "," and text in raw:
                if not part:
                    out.pop()  # GNU's `, ## __VA_ARGS__`
            elif pasted and part and out and not empty:
                left = out.pop()
                part = lex(left.text + part[0].text, left) + part[1:]
            empty = not part and (empty or not pasted)
            out += part
        if out:
            out[0] = out[0]._replace(space=use.space)
        return out


def _is_queried(out: list[Token]) -> bool:
    """Whether the next name is the operand of a `defined` that came out of a macro."""
    return text_at(out, len(out) - 1 - (text_at(out, len(out) - 1) == "(")) == "defined"


def _builtin(token: Token, out: list[Token]) -> Token:
    if token.text == "__LINE__":
        # After the file's name it only words a message, and code that moves would seem to change.
        told = text_at(out, len(out) - 1) == "," and _quote(token.path) in words(out[-4:])
        return token.but("0" if told else str(token.line))
    if token.text == "__FILE__":
        return token.but(_quote(token.path))
    return token.but(PRAGMA) if token.text == "_Pragma" else token


def _optional_parts(body: Tokens, wanted: bool) -> Tokens:
    """The body with each `__VA_OPT__(...)` resolved."""
    out, depth = [], 0
    for at, token in enumerate(body):
        if depth or text_at(body, at - 1) == "__VA_OPT__":
            inside = depth > 0
            depth += (token.text == "(") - (token.text == ")")
            if wanted and inside and depth:
                out.append(token)
        elif token.text != "__VA_OPT__":
            out.append(token)
    return out


def _quote(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _stringify(tokens: Tokens) -> str:
    spaced = (" " * (at > 0 and token.space) + token.text for at, token in enumerate(tokens))
    return _quote("".join(spaced))
